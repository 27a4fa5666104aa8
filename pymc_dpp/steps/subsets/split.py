"""A model as one subset sees it: a prior, the evidence of what hangs on it, and other terms.

If a k-DPP's k is a free variable, neither could move alone, so the subset's step moves both.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType
from pytensor.graph.replace import graph_replace

from pymc_dpp._compiled.arrays import Floats, Ints, Numbers
from pymc_dpp.distributions.selection.dependants import (
    arguments_of,
    dependants_in,
    hangs_on,
    is_subset,
)
from pymc_dpp.distributions.selection.heredity import has_fixed_arguments, rules_on
from pymc_dpp.distributions.selection.inclusion import InclusionRV
from pymc_dpp.distributions.subsets.laws import ProjectionDPPRV, SpanningTreeRV
from pymc_dpp.finite.mcmc.heredity import NO_REQUIREMENTS
from pymc_dpp.finite.mcmc.marginals import conditioned_inclusion
from pymc_dpp.finite.mcmc.target import Target
from pymc_dpp.finite.processes.base import FiniteProcess
from pymc_dpp.finite.processes.ensembles import FrozenKDPP
from pymc_dpp.finite.processes.trees import FrozenSpanningTree
from pymc_dpp.finite.solvers.spectral import SpectralSolver
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.ops.graphs import evaluate, is_fixed
from pymc_dpp.ops.native.function import NativeCallback, NativeFunction
from pymc_dpp.ops.native.sparse_dot import with_sparse_products
from pymc_dpp.ops.points import SlotsRV
from pymc_dpp.selection.slab import Trust
from pymc_dpp.steps.dependants import regression, slab  # noqa: F401 (they register themselves)
from pymc_dpp.steps.dependants.base import families_on
from pymc_dpp.steps.dependants.coordinates import Coordinates
from pymc_dpp.steps.reader import Reader, as_list
from pymc_dpp.steps.terms import children_of, depends_on, parameters_of, terms_on

type Row = tuple[int, ...]
"""The index of one subset in a batch."""


class BoundTerms:
    """Terms compiled for loops to call, with their other inputs read from a point."""

    def __init__(self, total: Any, indicators: Any, coordinates: Coordinates | None = None) -> None:
        self._coordinates = coordinates = coordinates or Coordinates([])
        total = with_sparse_products(coordinates.substitute(total), coordinates.arguments)
        self._native = NativeFunction(total, [indicators, *coordinates.arguments])
        self._read = Reader(self._native.inputs, as_list)
        self.names = self._read.names
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}  # it holds addresses

    def reset(self) -> None:
        self._read.reset()
        self._last: tuple[list[Numbers], NativeCallback] | None = None

    def __call__(self, point: PointType, indicators: Numbers, row: Row = ()) -> NativeCallback:
        inputs, last = self._read(point), self._last
        if last is None or last[0] is not inputs or row or last[1].has_failed:
            shapes, before = self._coordinates.shapes(point), last[1] if last else None
            callback = NativeCallback(self._native, indicators, row, shapes, inputs, before)
            last = self._last = inputs, callback
        return last[1]


class Split:
    """It gives the subset's `Target` at any point. The subset may be fixed, as after `pm.do`."""

    def __init__(self, model: Any, subset: Any) -> None:
        families, tallies = families_on(model, subset), _tallies(model, subset)
        self.dependants = [kind(model, subset, variables) for kind, variables in families]
        self.tally_name = model.rvs_to_values[tallies[0]].name if tallies else None
        self.name = self.size_name = self.builder = size = None
        if subset in model.free_RVs:
            indicators, size = model.rvs_to_values[subset], free_size(model, subset)
            self.name, self.builder = indicators.name, subset.owner.op.builder
            self._read_prior: Reader[Any] = Reader(parameters_of(model, subset), as_list)
            self.variables = [subset] if size is None else [subset, size]
        else:
            indicators, self.variables = pt.lvector("fixed indicators"), []
            self._read_prior = Reader(model.replace_rvs_by_values([subset]), _certain)
        self.variables += [rv for dependant in self.dependants for rv in dependant.variables]
        parts = [part for dependant in self.dependants for part in dependant.coordinates]
        moved = [*self.variables, *(model.values_to_rvs[part.value] for part in parts)]
        accounted = [rv for dependant in self.dependants for rv in dependant.accounted]
        rules, self._requirements = list[Any](), NO_REQUIREMENTS
        # The chains on bases know nothing of heredity, so for them it is a term like any other.
        if self.name and not isinstance(subset.owner.op, ProjectionDPPRV | SpanningTreeRV):
            rules, self._requirements = rules_on(model, subset)
        terms = terms_on(model, moved, but=[subset, *accounted, *rules, *tallies])
        if size is not None:
            self.size_name = model.rvs_to_values[size].name
            count = {model.rvs_to_values[size]: indicators.sum()}
            terms = [graph_replace(term, count, strict=False) for term in terms]
        continuous = [model.rvs_to_values[rv] for rv in moved if rv not in (subset, size)]
        outer = [term for term in terms if depends_on(term, continuous)]
        inner = [term for term in terms if term not in outer]
        self._rest = BoundTerms(pt.add(0.0, *inner), indicators) if inner else None
        self.coordinates = self._outer = None
        if outer or not all(dependant.exact for dependant in self.dependants):
            self.coordinates = Coordinates(parts)
            """Of what hangs on the subset, if the evidence leaves out terms that read it."""
            unaccounted = [p for p in parts if model.values_to_rvs[p.value] not in accounted]
            total = pt.add(0.0, *outer) - pt.add(0.0, *(p.log_jacobian for p in unaccounted))
            self._outer = BoundTerms(total, indicators, self.coordinates)
        bound = filter(None, [self._rest, self._outer])
        self._readers: list[Any] = [self._read_prior, *bound, *self.dependants]
        self.reads = {name for reader in self._readers for name in reader.names}
        """The other value variables on which the block's law depends."""
        own = {model.rvs_to_values[variable].name for variable in self.variables}
        self.moves_alone = all(part.value.name in own for part in parts)
        """Whether no other step moves its coordinates."""
        self.variables += tallies
        if any(own.intersection(dependant.names) for dependant in self.dependants):
            raise NotImplementedError(
                f"What hangs on `{subset.name}` cannot be integrated out, since its prior or data "
                "depend on a variable that moves with the subset. Give them a common parent."
            )

    def reset(self) -> None:
        for reader in self._readers:
            reader.reset()

    def prior(self, point: PointType, row: Row = ()) -> FiniteProcess:
        read = self._read_prior(point)
        return read if self.builder is None else self.builder.process(read, row)

    def members(self, point: PointType, row: Row = ()) -> Ints:
        if self.name is None:
            return self.prior(point).density.include
        return np.flatnonzero(point[self.name][row])

    def target(self, point: PointType, row: Row = (), trust: Trust = Trust()) -> Target:  # noqa: B008
        prior = scored = self.prior(point, row)
        evidence = tuple(piece for one in self.dependants for piece in one.evidence(point, trust))
        if evidence and isinstance(prior, FrozenSpanningTree):
            scored = prior.dense  # coefficients on the edges need Gram matrices anyway
        if self.size_name is None:
            density = scored.density.stable_form or scored.density
        elif isinstance(prior.solver, SpectralSolver):
            density = prior.solver.given_any_size
        else:
            raise NotImplementedError(
                f"The free `k` of `{self.name}` needs a KDPP with a real symmetric kernel. Use an "
                "LEnsemble, with the law of `k` as its `size_prior`."
            )
        rest = self._rest(point, self._indicators(point), row) if self._rest else None
        return Target(prior, density, evidence, rest, self._requirements)

    def outer_terms(self, point: PointType) -> NativeCallback:
        """The terms that the target omits, since they read what is integrated out."""
        assert self._outer is not None
        return self._outer(point, self._indicators(point))

    def _indicators(self, point: PointType) -> Numbers:
        return np.zeros(self.prior(point).n_items) if self.name is None else point[self.name]


def _tallies(model: Any, subset: Any) -> list[Any]:
    """The variable of `track_inclusion`, if there is one. The block fills it."""
    hanging = [variable for variable in dependants_in(model) if hangs_on(variable) is subset]
    tallies = [variable for variable in hanging if isinstance(variable.owner.op, InclusionRV)]
    for child in set(children_of(model, tallies)).difference(tallies):
        raise ValueError(
            f"`{child.name}` depends on `{tallies[0].name}`, which is only the sampler's "
            "estimate. Let it depend on the subset."
        )
    ops = (child.owner.op for child in children_of(model, [subset]) if child.owner)
    if tallies and any(isinstance(op, SlotsRV) for op in ops):
        raise ValueError(
            f"`track_inclusion` does not apply to `{subset.name}`, whose items are slots: their "
            "numbering is arbitrary. Leave it out, and count them by the subset's sum."
        )
    return tallies


def _certain(indicators: Numbers) -> FiniteProcess:
    members, identity = np.flatnonzero(indicators), LowRank(np.empty((len(indicators), 0)), 1.0)
    return FrozenKDPP(identity, len(members), include=members, exclude=indicators == 0)


def free_size(model: Any, subset: Any) -> Any:
    """The free variable that is the subset's k, or None. Other random supports are refused."""
    arguments, size = arguments_of(subset), None
    for name in arguments.keys() & {"k", "include", "exclude"}:
        argument = arguments[name]
        if is_fixed(argument) or not depends_on(argument, model.free_RVs):
            continue
        others = [other for key, other in arguments.items() if key != name]
        others += [rv for rv in model.free_RVs if is_subset(rv) and rv is not subset]
        plain = argument in model.free_RVs and not argument.ndim and argument.dtype == "int64"
        if name != "k" or not plain or any(depends_on(other, [argument]) for other in others):
            raise NotImplementedError(
                f"`{name}` of the unobserved `{subset.name}` is random, and cannot move alone. "
                "It moves with the subset only if it is a `k` that is itself a scalar discrete "
                "variable, on which no other argument or subset depends. Otherwise use an "
                "LEnsemble, with a `size_prior` for the size or a Potential for the members."
            )
        size = argument
    return size


def has_fixed_size(subset: Any) -> bool:
    if not is_subset(subset):
        return False
    builder, arguments = subset.owner.op.builder, arguments_of(subset)
    if "k" in arguments:
        return is_fixed(arguments["k"])
    has_k = "k" in builder.constants or issubclass(builder.frozen, FrozenKDPP)
    return has_k or builder.size is not None


def taken_along(model: Any, subset: Any) -> list[Any]:
    """Variables of PyMC's own that the subset's step moves, and that need no other step."""
    size = free_size(model, subset) if subset in model.free_RVs else None
    families = families_on(model, subset)
    others = [rv for kind, own in families for rv in kind.taken_along(model, subset, own)]
    return others if size is None else [size, *others]


def prior_inclusion(model: Any, subset: Any) -> Floats | None:
    """Under any `Heredity`. None where they would need an integral, or cannot be found."""
    op, (rules, requirements) = subset.owner.op, rules_on(model, subset)
    others = [one for one in model.potentials if one not in rules and depends_on(one, [subset])]
    if others or subset.ndim != 1 or op.builder.has_costly_normaliser:
        return None
    if not has_fixed_arguments(subset):
        return None
    prior = op.builder.process(list(map(evaluate, op.dist_params(subset.owner))))
    return conditioned_inclusion(prior, requirements)
