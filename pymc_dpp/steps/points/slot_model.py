"""A model as its slots see it: the variables with a row for each, and their density."""

from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.blocking import PointType
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import CircularTransform, LogTransform
from pymc.pytensorf import find_rng_nodes
from pytensor.compile import Mode
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, explicit_graph_inputs

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.distributions.points.slots import (
    ACTIVE,
    MOST_SLOTS,
    Angle,
    ByRow,
    in_use,
    is_on_slots,
    is_pattern,
    logp_in_use,
)
from pymc_dpp.distributions.selection.dependants import dependants_in, hangs_on, is_subset
from pymc_dpp.distributions.selection.slab import SlabRV
from pymc_dpp.ops.graphs import is_fixed, present_shape
from pymc_dpp.ops.native.function import NativeCallback, NativeFunction
from pymc_dpp.ops.native.mixtures import with_sparse_mixtures
from pymc_dpp.ops.points import SlotsRV
from pymc_dpp.ops.random import HostRV
from pymc_dpp.points.mcmc.slots import Layout
from pymc_dpp.steps.reader import Reader, as_list
from pymc_dpp.steps.subsets.split import free_size
from pymc_dpp.steps.terms import children_of, depends_on, parameters_of

_MOST_OTHERS = 16
"""Numbers beside the rows that move with them. NUTS does better on more."""
_STOCK = 64
_NO_BOX, _NO_EDGES = np.empty((2, 0)), np.empty((0, 2, 2))


class Members(NamedTuple):
    """The variables that move with a subset of slots. A pattern is its own subset."""

    subset: Any
    by_slot: dict[Any, int]
    """Each with the axis that runs over the slots."""
    others: list[Any]

    @property
    def variables(self) -> list[Any]:
        return list(dict.fromkeys([self.subset, *self.by_slot, *self.others]))


def _is_plain_slab(variable: Any) -> bool:
    """Without `groups`, so that it has one coefficient for each slot."""
    op = variable.owner.op
    return isinstance(op, SlabRV) and op.dist_params(variable.owner)[2].type.shape == (0,)


def members_of(model: Any, subset: Any, available: list[Any]) -> Members | None:
    """None if the usual steps must serve: the subset moves with other things than rows."""
    if subset not in available or not (is_subset(subset) or is_pattern(subset)):
        return None
    points = [rv for rv in available if is_on_slots(rv) and hangs_on(rv) is subset]
    slabs = [rv for rv in dependants_in(model) if hangs_on(rv) is subset]
    if is_pattern(subset):
        points = [_checked_pattern(subset)]
    elif not points or free_size(model, subset) is not None or not all(map(_is_plain_slab, slabs)):
        return None
    by_slot, n_slots = dict.fromkeys(points + slabs, 0), present_shape(points[0])[0]
    # The priors of subsets, patterns and coefficients are no part of the compiled density.
    apart = [*filter(is_subset, model.basic_RVs), *filter(is_pattern, model.free_RVs)]
    apart += set(dependants_in(model)) - set(slabs)
    related = set(ancestors(children_of(model, [subset, *by_slot]))) - set(ancestors(apart))
    rest = {}
    for rv in available:
        if rv in related and rv.dtype.startswith("float") and not isinstance(rv.owner.op, HostRV):
            shape = present_shape(rv)
            batch = shape[: rv.ndim - rv.owner.op.ndim_supp]
            transform = model.rvs_to_transforms[rv]
            by_entry = transform is None or (transform.ndim_supp or 0) <= rv.owner.op.ndim_supp
            if by_entry and n_slots in batch:
                by_slot[rv] = batch.index(n_slots)
            elif None not in shape:
                rest[rv] = int(np.prod(shape))  # type: ignore[arg-type]
    ranked = sorted(rest, key=rest.__getitem__)
    fits = np.cumsum([rest[rv] for rv in ranked]) <= _MOST_OTHERS
    # A pattern comes first, and parents before their children.
    in_order = {rv: by_slot[rv] for rv in [subset, *model.free_RVs] if rv in by_slot}
    return Members(subset, in_order, ranked[: fits.sum()])


def _checked_pattern(pattern: Any) -> Any:
    shape = present_shape(pattern)
    if len(shape) != 2 or not 1 < (shape[0] or 0) <= MOST_SLOTS:
        raise ValueError(
            f"To be sampled, `{pattern.name}` must be one pattern with a `max_points` of 2 to "
            f"{MOST_SLOTS:,}, but its shape is {shape}."
        )
    return pattern


class Column:
    """A variable with a row for each slot. It draws all rows from their prior, as spare ones."""

    def __init__(self, model: Any, variable: Any, axis: int) -> None:
        self.name, self.key, self.axis = variable.name, model.rvs_to_values[variable].name, axis
        self.must_be_by_slot = isinstance(variable.owner.op, HostRV)
        transform = model.rvs_to_transforms[variable]
        transform = transform.each if isinstance(transform, ByRow) else transform
        self.logged = isinstance(transform, LogTransform)
        self.lowest = -np.inf
        if isinstance(transform, CircularTransform):
            self.lowest = 0.0 if isinstance(transform, Angle) else -np.pi
        inputs = list(model.replace_rvs_by_values(variable.owner.inputs))
        op = variable.owner.op
        drawn = variable.owner.clone_with_new_inputs(inputs).outputs[variable.index]
        if is_on_slots(variable):
            alone = op.frozen.alone(inputs[3:], pt.ones((), "float64"))
            count = _STOCK if all(map(is_fixed, alone)) else 1
            many = SlotsRV(op.frozen, op.n_slots * count, op.point_shape)
            drawn = many(pt.zeros(many.n_slots), *alone, rng=inputs[0], return_next_rng=True)[1]
            drawn = drawn.reshape((-1, op.n_slots, *op.point_shape))
        elif list(explicit_graph_inputs([drawn])):
            drawn = drawn[None]
        else:
            drawn = change_dist_size(drawn, _STOCK, expand=True)
        drawn = drawn if transform is None else transform.forward(drawn, *inputs)
        own = {rng: pt.random.shared_rng(seed=None) for rng in find_rng_nodes([drawn])}
        drawn = graph_replace(drawn, own)
        parents = list(explicit_graph_inputs([drawn]))
        self._names, self._rngs = [parent.name for parent in parents], list(own.values())
        self._draw = pytensor.function(parents, drawn, Mode("py", None), trust_input=True)

    def draw(self, rng: np.random.Generator, point: PointType) -> list[Floats]:
        """One draw or, if no variable bears on them, many."""
        for own in self._rngs:
            own.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
        with np.errstate(all="ignore"):  # the log of a draw that has underflowed
            return list(map(self.as_rows, self._draw(*[point[name] for name in self._names])))

    def as_rows(self, array: Any) -> Any:
        """With the slots on the first axis, and a column for each number in a row."""
        return array.swapaxes(0, self.axis).reshape(array.shape[self.axis], -1)


class PatternColumn(Column):
    """Its draws are uniform in the window. They serve as proposals, and no term reads them."""

    def __init__(self, model: Any, pattern: Any) -> None:
        self.name, self.key, self.axis = pattern.name, model.rvs_to_values[pattern].name, 0
        self.must_be_by_slot, self.logged, self.lowest = True, False, -np.inf
        self.window, self.n_slots = pattern.owner.op.window, int(present_shape(pattern)[0] or 0)

    def draw(self, rng: np.random.Generator, point: PointType) -> list[Floats]:
        window, count = self.window, _STOCK * self.n_slots
        kept = np.empty((0, window.dimension))
        while len(kept) < count:
            points = rng.uniform(window.low, window.high, (count, window.dimension))
            kept = np.vstack([kept, points[window.contains(points)]])
        return np.split(kept[:count], _STOCK)

    def bounds(self) -> tuple[Floats, Floats]:
        """The `box` and the `edges` of a `Layout`."""
        box, polygon = np.array([self.window.low, self.window.high]), self.window.polygon
        if polygon is None:
            return box, _NO_EDGES
        rings = [
            np.array(ring.coords) for ring in getattr(polygon.boundary, "geoms", [polygon.boundary])
        ]
        return box, np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings])


class SlotModel:
    """The terms that the members bear on, but for the subset's own and those of spare rows.

    A variable may have a slot's length by chance. So each has a flag, which counts all its rows.
    A pattern's points count as independent here: see `log_independent`.
    """

    def __init__(self, model: Any, members: Members) -> None:
        subset, by_slot, others = members
        indicators, moved = model.rvs_to_values[subset], [*by_slot, *others]
        if is_pattern(subset):
            indicators = pt.lvector(subset.name + ACTIVE, shape=present_shape(subset)[:1])
        values = [model.rvs_to_values[rv] for rv in moved]
        self.name, self.keys = indicators.name, [value.name for value in values]
        self.columns = [
            PatternColumn(model, rv) if rv is subset else Column(model, rv, axis)
            for rv, axis in by_slot.items()
        ]
        whole = {rv: pt.dscalar() for rv in by_slot}
        points = list(filter(is_on_slots, by_slot))
        owners = [rv for rv in children_of(model, members.variables) if rv not in (subset, *points)]
        terms = [_points_term(model, rv, indicators) for rv in points]
        terms += [log_independent(model, subset)] if is_pattern(subset) else []
        for owner, term in zip(
            owners, model.logp(owners, sum=False) if owners else [], strict=True
        ):
            term = pt.as_tensor(term, allow_xtensor_conversion=True)
            if owner in by_slot and not isinstance(owner.owner.op, SlabRV):
                counted = pt.shape_padright(
                    indicators + whole[owner], term.ndim - 1 - by_slot[owner]
                )
                term = pt.switch(counted, term, 0)
            if depends_on(term, [indicators, *values]):
                terms.append(term.sum())
        arguments = [pt.tensor(v.name, dtype="float64", shape=v.type.shape) for v in values]
        forms = {}
        for rv, value, argument in zip(moved, values, arguments, strict=True):
            form = argument * indicators if isinstance(rv.owner.op, SlabRV) else argument
            form = pt.switch(indicators[:, None], form, np.nan) if rv is subset else form
            forms[value] = value.type.filter_variable(form.astype(value.dtype))
        total = graph_replace(pt.add(np.zeros(()), *terms), forms, strict=False)
        arguments = [indicators, *arguments, *whole.values()]
        self._native = NativeFunction(with_sparse_mixtures(total), arguments)
        self._read = Reader(self._native.inputs, as_list)
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}  # it holds addresses

    def reset(self) -> None:
        self._read.reset()
        self._last: tuple[list[Any], NativeCallback] | None = None

    def bind(self, point: PointType, whole: Any) -> NativeCallback:
        """The compiled density, with its arrays set to the point."""
        inputs, last = self._read(point), self._last
        if last is None or last[0] is not inputs or last[1].has_failed:
            shapes = [*(point[key].shape for key in self.keys), *[()] * len(whole)]
            before = last[1] if last else None
            callback = NativeCallback(self._native, point[self.name], (), shapes, inputs, before)
            last = self._last = inputs, callback
        last[1].indicators[:] = point[self.name]
        last[1].coordinates[:] = np.concatenate([*(point[k].ravel() for k in self.keys), whole])
        return last[1]

    def values(self, point: PointType, numbers: Any, count: int | None = None) -> list[Any]:
        """Numbers that lie end to end, in the shapes of the first `count` variables."""
        arrays, start = [], 0
        for key in self.keys[:count]:
            arrays.append(numbers[start : start + point[key].size].reshape(point[key].shape))
            start += point[key].size
        return arrays

    def cells(self, point: PointType) -> list[Ints]:
        """For each column, where its rows lie."""
        places = np.arange(sum(point[key].size for key in self.keys))
        arrays = self.values(point, places, len(self.columns))
        return [column.as_rows(array) for column, array in zip(self.columns, arrays, strict=True)]

    def layout(self, point: PointType, whole: Any) -> Layout:
        kept = np.flatnonzero(~whole)
        blocks = [self.cells(point)[number] for number in kept]
        cells, widths = np.ascontiguousarray(np.hstack(blocks)), [b.shape[1] for b in blocks]
        first = self.columns[0]
        return Layout(
            cells,
            np.setdiff1d(np.arange(sum(point[key].size for key in self.keys)), cells),
            np.arange(len(kept)).repeat(widths),
            np.repeat([self.columns[number].logged for number in kept], widths),
            np.repeat([self.columns[number].lowest for number in kept], widths),
            *(first.bounds() if isinstance(first, PatternColumn) else (_NO_BOX, _NO_EDGES)),
        )


def _points_term(model: Any, variable: Any, indicators: Any) -> Any:
    value, transform = model.rvs_to_values[variable], model.rvs_to_transforms[variable]
    parameters = parameters_of(model, variable)
    if transform is None:
        return logp_in_use(variable.owner.op, value, *parameters)
    jacobian = pt.switch(indicators, transform.each.log_jac_det(value), 0).sum()
    return logp_in_use(variable.owner.op, transform.backward(value), *parameters) + jacobian


def log_independent(model: Any, pattern: Any) -> Any:
    """Σ log ρ(x): a Poisson process's log-density at the same intensity, but for a constant."""
    value = model.rvs_to_values[pattern]
    points = value[pt.flatnonzero(in_use(value))]
    return pt.log(pattern.owner.op.intensity_at(points, *parameters_of(model, pattern))).sum()
