"""Which variables trade off against a slab's coefficients, and so must move with them.

They are those that the model adds to a linear function of the coefficients, or multiplies with
its exponential: an intercept, a covariate's effect, group effects, cut points, a baseline rate. So
are the means of those. Any choice leaves the chain exact.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform
from pymc.logprob.utils import replace_rvs_by_values
from pytensor import scalar
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor

from pymc_dpp.distributions.selection.dependants import DependantRV, is_subset
from pymc_dpp.ops.graphs import present_shape
from pymc_dpp.steps.dependants.coordinates import Coordinate, as_it_is, common_level, untransformed
from pymc_dpp.steps.terms import children_of, depends_on, parents_of

MOST_COMPANIONS, _MOST_SCALES = 64, 8
"""Numbers, not variables. Of a variable that does not fit, only the common level moves."""
_ELEMENTWISE = LogTransform | LogOddsTransform | IntervalTransform
_SUMS = scalar.Add | scalar.Sub | scalar.Switch
_PRODUCTS = scalar.Mul | scalar.TrueDiv
_LINEAR = _SUMS | _PRODUCTS | scalar.Neg | scalar.Cast | scalar.Identity | scalar.Second


class Companions(NamedTuple):
    coordinates: list[Coordinate]
    exclusive: list[Any]
    """The variables that need no other step. NUTS goes on moving the others with their scales."""
    scales: list[Coordinate]
    """The likelihood's other parameters, such as its noise. The search moves them."""
    hypers: list[Any]
    """Scalars that need no other step either: those that set the slabs' widths, and dispersions."""


class _Use(NamedTuple):
    linear: bool
    scaled: bool


def companions_of(model: Any, slabs: list[Any], subset: Any) -> Companions:
    hanging = [rv for rv in model.free_RVs if isinstance(rv.owner.op, DependantRV) or is_subset(rv)]
    family = [rv for rv in hanging if rv is subset or subset in parents_of(model, rv)]
    barred = {*hanging, *(parent for rv in family for parent in _read_by(model, rv))}
    free = [rv for rv in model.free_RVs if rv.dtype.startswith("float") and rv not in barred]
    uses: dict[Any, _Use] = {}
    sources, terms = list(slabs), _Terms(model, free)
    while free and sources:
        found = {rv: use for rv, use in terms.meeting(sources) if rv not in uses}
        uses |= {rv: use for rv, use in found.items() if use.linear or rv not in terms.dispersions}
        sources = [rv for rv, use in found.items() if use.linear]

    coordinates, exclusive, room = [], [], float(MOST_COMPANIONS)
    for rv in sorted(uses, key=lambda rv: (_size(rv), model.free_RVs.index(rv))):
        (linear, scaled), transform = uses[rv], model.rvs_to_transforms[rv]
        bounded = isinstance(transform, _ELEMENTWISE)
        if not 0 < _size(rv) <= room:
            coordinates += [common_level(model, rv)] * (linear and transform is None)
            continue
        room -= _size(rv)
        natural = linear and bounded and not parents_of(model, rv)
        coordinates.append((untransformed if natural else as_it_is)(model, rv))
        if linear and not scaled and transform is None and set(parents_of(model, rv)) <= set(uses):
            exclusive.append(rv)
    observed = [rv for rv in children_of(model, slabs) if rv not in model.free_RVs]
    beside = {parent for rv in observed for parent in parents_of(model, rv)}
    beside -= {*uses, *terms.multipliers, *(p for rv in uses for p in parents_of(model, rv))}
    scales = [rv for rv in free if rv in beside and _size(rv) <= _MOST_SCALES / len(beside)]
    widths = widths_of(model, slabs)
    widths = [rv for rv in widths if set(children_of(model, [rv])) <= {rv, *slabs}]
    hypers = [
        rv
        for rv in model.free_RVs
        if (rv in widths or (rv in scales and rv in terms.dispersions))
        and not (rv.ndim or parents_of(model, rv))
        and isinstance(model.rvs_to_transforms[rv], _ELEMENTWISE | None)
    ]
    return Companions(coordinates, exclusive, [as_it_is(model, rv) for rv in scales], hypers)


def widths_of(model: Any, slabs: list[Any]) -> list[Any]:
    """The continuous variables that only the slabs read, directly or through each other."""
    found: list[Any] = []
    read = {parent for slab in slabs for parent in parents_of(model, slab)}
    for rv in reversed(model.free_RVs):  # children first
        if (
            rv in read
            and rv.dtype.startswith("float")
            and not isinstance(rv.owner.op, DependantRV)
            and isinstance(model.rvs_to_transforms[rv], _ELEMENTWISE | None)
            and set(children_of(model, [rv])) <= {rv, *slabs, *found}
        ):
            found.append(rv)
            read.update(parents_of(model, rv))
    return found


def _read_by(model: Any, variable: Any) -> list[Any]:
    """Its parents, and what bounds them: a transformed value moves with its bounds."""
    read = parents_of(model, variable)
    for parent in read:
        if isinstance(model.rvs_to_transforms[parent], IntervalTransform):
            read += [other for other in parents_of(model, parent) if other not in read]
    return read


def _size(variable: Any) -> float:
    return math.prod(math.inf if n is None else n for n in present_shape(variable))


class _Terms:
    """The model's terms as graphs of the variables, with no elementwise transform in the way."""

    def __init__(self, model: Any, free: list[Any]) -> None:
        self._model = model
        self._transforms = {
            rv: None if isinstance(transform, _ELEMENTWISE) else transform
            for rv, transform in model.rvs_to_transforms.items()
        }
        self._free = {model.rvs_to_values[rv]: rv for rv in free}
        self._seen: set[Any] = set()
        self.multipliers: set[Any] = set()
        self.dispersions: set[Any] = set()
        """Alone in a log-gamma function. Unlike a noise, they change the curvature little."""

    def meeting(self, sources: list[Any]) -> Iterator[tuple[Any, _Use]]:
        model = self._model
        owners = [rv for rv in children_of(model, sources) if rv not in self._seen]
        self._seen.update(owners)
        owners = [rv for rv in owners if not isinstance(rv.owner and rv.owner.op, DependantRV)]
        read = {rv for owner in owners for rv in [owner, *parents_of(model, owner)]}
        if read.difference(sources).isdisjoint(self._free.values()):
            return  # building the terms is slow, and there is nothing to find in them
        values = {"rvs_to_values": model.rvs_to_values, "rvs_to_transforms": self._transforms}
        graphs = replace_rvs_by_values([rv for rv in owners if rv in model.potentials], **values)
        if rvs := [rv for rv in owners if rv not in model.potentials]:
            graphs = [*graphs, *transformed_conditional_logp(rvs, jacobian=False, **values)]
        own = [model.rvs_to_values[rv] for rv in sources]
        linear, exponential = set(own), set()
        for node in toposort(graphs):
            op = _scalar_op(node)
            if not getattr(node.outputs[0], "dtype", "").startswith("float"):
                continue
            if isinstance(op, scalar.GammaLn) and not depends_on(node.inputs[0], own):
                self.dispersions.update(self._among(node.inputs[0]))
            if inside := linear.intersection(node.inputs):
                if isinstance(op, scalar.Exp):
                    exponential.update(node.outputs)
                elif op is None or isinstance(op, _LINEAR):
                    linear.update(node.outputs)
                if _is_sum(node):
                    for operand in node.inputs:
                        yield from () if operand in inside else self._summands(operand)
            elif (inside := exponential.intersection(node.inputs)) and (
                op is None or isinstance(op, _PRODUCTS)
            ):
                exponential.update(node.outputs)
                for operand in node.inputs if op else ():
                    if operand not in inside and len(factors := self._among(operand)) == 1:
                        yield factors[0], _Use(linear=False, scaled=False)

    def _among(self, graph: Any) -> list[Any]:
        if not getattr(graph, "dtype", "").startswith("float"):
            return []
        return [self._free[value] for value in ancestors([graph]) if value in self._free]

    def _summands(self, graph: Any) -> Iterator[tuple[Any, _Use]]:
        if graph in self._free:
            yield self._free[graph], _Use(linear=True, scaled=False)
            return
        if not (variables := self._among(graph)):
            return
        op, operands = _scalar_op(graph.owner), [x for x in graph.owner.inputs if self._among(x)]
        if op is not None and not isinstance(op, _LINEAR):
            if len(variables) == 1:
                yield variables[0], _Use(linear=False, scaled=False)
        elif _is_sum(graph.owner) or len(operands) == 1:
            for operand in operands:
                yield from self._summands(operand)
        else:  # a product, such as a scale times standardised effects: the unbounded factors
            self.multipliers.update(variables)
            for rv, use in (found for operand in operands for found in self._summands(operand)):
                if use.linear and not isinstance(self._model.rvs_to_transforms[rv], _ELEMENTWISE):
                    yield rv, _Use(linear=True, scaled=True)


def _scalar_op(node: Any) -> Any:
    return node.op.scalar_op if isinstance(node.op, Elemwise) else None


def _is_sum(node: Any) -> bool:
    joins = Join | MakeVector | IncSubtensor | AdvancedIncSubtensor
    return isinstance(_scalar_op(node), _SUMS) or isinstance(node.op, joins)
