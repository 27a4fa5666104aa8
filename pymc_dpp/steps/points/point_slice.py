"""The step method for points that NUTS cannot move: past each other, or over a nodal surface."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType, StatsType
from pymc.distributions.discrete import Categorical
from pymc.distributions.transforms import ZeroSumTransform
from pymc.logprob.transforms import LogTransform, SimplexTransform
from pymc.model import Model
from pymc.pytensorf import compile
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, explicit_graph_inputs

from pymc_dpp._checks.tolerances import UNTIE
from pymc_dpp._compiled.arrays import Floats, Ints, Numbers
from pymc_dpp.distributions.points.transforms import laws_of
from pymc_dpp.ops.graphs import present_shape
from pymc_dpp.ops.points import EnsembleRV
from pymc_dpp.ops.random import HostRV
from pymc_dpp.points.ensemble import Cloud
from pymc_dpp.points.line.circular import FrozenCircular
from pymc_dpp.points.mcmc.clouds import PROJECTIONS, CloudChain
from pymc_dpp.points.mcmc.tuning import MOST_POINTS_TOGETHER
from pymc_dpp.steps.base import BlockStep
from pymc_dpp.steps.points.target import PointTarget, Row, impossible_start
from pymc_dpp.steps.reader import Reader
from pymc_dpp.steps.terms import children_of, depends_on, parameters_of, parents_of, terms_on

_SWEEPS = 2
_MOST_SHRINKS = 100
_MOST_STEPS_OUT = 16


class _Attachment(NamedTuple):
    """A way in which a variable may belong to the points."""

    number: int
    axis: int | None
    """That with an entry for each point; None if the values are themselves numbers of points."""

    def reordered(self, array: Numbers, row: Row, order: Ints) -> Numbers:
        result, own = array.copy(), array[row]
        if self.axis is None:
            result[row] = np.argsort(order)[own]
        else:
            result[row] = own.take(order, axis=self.axis - len(row))
        return result


def _ways_to_attach(model: Any, other: Any, shape: tuple[Any, ...]) -> list[int | None]:
    """Only those under which reordering preserves volume, so that any of them is a valid move."""
    *batch, n = shape
    lengths, transform = present_shape(other), model.rvs_to_transforms[other]
    if isinstance(other.owner.op, HostRV) or list(lengths[: len(batch)]) != batch:
        return []
    if transform and transform.ndim_supp != 0 and not _is_linear(transform):
        return []
    ways: list[int | None] = [k for k in range(len(batch), other.ndim) if lengths[k] == n]
    if isinstance(other.owner.op, Categorical) and present_shape(other.owner.inputs[-1])[-1] == n:
        ways.append(None)
    return ways


def _is_linear(transform: Any) -> bool:
    """Whether it drops an entry, in such a way that a reordering acts linearly on the rest."""
    return isinstance(transform, SimplexTransform | ZeroSumTransform)


class SortedBlock:
    """The points move in no order, each with its attachments, and are sorted to be judged."""

    def __init__(self, model: Any, variable: Any, moves: int | None) -> None:
        self.variables, self._moves = [variable], moves or _SWEEPS
        self._is_circular = set(laws_of(variable)) == {FrozenCircular}
        children = [v for v in model.basic_RVs + model.potentials if depends_on(v, [variable])]
        related, movers = set(ancestors(children)) - {variable}, [variable]
        shape = present_shape(variable)
        self._attachments: list[_Attachment] = []
        for other in model.free_RVs:
            if other in related and (ways := _ways_to_attach(model, other, shape)):
                self._attachments += [_Attachment(len(movers), way) for way in ways]
                movers.append(other)

        values = [model.rvs_to_values[mover] for mover in movers]
        logp = pt.add(0, *terms_on(model, movers, but=[]))
        arrays, forward, backward = [], [], []
        for mover, value in zip(movers, values, strict=True):
            transform, inputs = model.rvs_to_transforms[mover], mover.owner.inputs
            if transform and mover is variable:
                logp -= transform.log_jac_det(value, *inputs).sum()
            if transform and (mover is variable or _is_linear(transform)):
                arrays.append(array := mover.type.clone(dtype="float64")())
                image = transform.forward(array, *inputs).astype(value.dtype)
                forward.append(value.type.filter_variable(image))
                backward.append(transform.backward(value, *inputs).astype("float64"))
            else:
                arrays.append(array := value.type())
                forward.append(array)
                backward.append(value)
        logp = graph_replace(logp, dict(zip(values, forward, strict=True)))
        others = [value for value in explicit_graph_inputs([logp]) if value not in arrays]
        self._keys, self._other_keys = [v.name for v in values], [v.name for v in others]
        self._logp = compile([*arrays, *others], logp, trust_input=True)
        self._forward, self._backward = compile(arrays, forward), compile(values, backward)
        self.reset(0)

    def reset(self, tune: int) -> None:
        self._width: float | None = 2 * np.pi if self._is_circular else None

    def get_state(self) -> Any:
        return self._width

    def set_state(self, state: Any) -> None:
        self._width = state

    def advance(self, rng: np.random.Generator, point: PointType) -> tuple[PointType, int]:
        """The new point, and how many moves changed the order."""
        arrays = start = self._backward(*[point[key] for key in self._keys])
        others = [np.asarray(point[key]) for key in self._other_keys]
        if not (logp := float(self._logp(*arrays, *others))) > -np.inf:
            raise impossible_start(self.variables[0].name)
        self._width = self._width or float(np.ptp(arrays[0])) or 1.0
        crossings = 0
        for _ in range(self._moves):
            for row in np.ndindex(arrays[0].shape[:-1]):
                arrays, logp, count = self._sweep(rng, arrays, others, logp, row)
                crossings += count
        moved = zip(self._keys, self._forward(*arrays), arrays, start, strict=True)
        new = {key: value for key, value, now, then in moved if now is not then}
        return {**point, **new}, crossings

    def _sweep(
        self, rng: np.random.Generator, arrays: list[Any], others: list[Any], logp: float, row: Row
    ) -> tuple[list[Any], float, int]:
        """Each point alone, and then runs of neighbours, which repulsion or the data may bind.

        Proposal. Shift one point, or a run, by an amount that `_slice` draws. Then sort, and
        renumber the attachments likewise. A single point is followed by its tag in a random
        permutation, so it is the same point after passing others. A run is chosen uniformly and may
        pass no other point, so the way back chooses it with the same chance.

        Acceptance. The ratio is 1, since a shift is drawn from under the model's whole density.
        Shifts add up, and both they and the renumbering preserve volume, so each move is slice
        sampling along a line, and is reversible. Which attachments follow is drawn whatever the
        state: any choice keeps the target, and a wrong one only shortens the moves.
        """
        n, attached = arrays[0].shape[-1], self._attachments
        if rng.random() < 0.5:  # a length of n may be a coincidence
            attached = [attachment for attachment in attached if rng.random() < 0.5]
        tags, crossings = rng.permutation(n), 0

        def shifted(group: Any, shift: float) -> tuple[float, Any]:
            points = arrays[0][row] + shift * group
            if self._is_circular:
                points %= 2 * np.pi
            order, trial = points.argsort(), [arrays[0].copy(), *arrays[1:]]
            trial[0][row] = points[order]
            if crossed := bool((order[1:] < order[:-1]).any()):
                for one in attached:
                    trial[one.number] = one.reordered(trial[one.number], row, order)
            return float(self._logp(*trial, *others)), (trial, order, crossed)

        def move(group: Any, keeps_neighbours: bool) -> None:
            nonlocal arrays, logp, tags, crossings

            def judge(shift: float) -> tuple[float, Any]:
                if keeps_neighbours and not self._has_room(arrays[0][row], group, shift):
                    return -np.inf, None
                return shifted(group, shift)

            if found := _slice(rng, judge, logp, self._width, self._is_circular):
                logp, (arrays, order, crossed) = found
                tags, crossings = tags[order], crossings + crossed

        for tag in range(n):  # by tag, since a scan by place would skip some and repeat others
            move(tags == tag, False)
        for length in {n, *(2 ** np.arange(1, (n - 1).bit_length()))} - {1}:
            first = rng.integers(n if self._is_circular else n - length + 1)
            move((np.arange(n) - first) % n < length, True)
        return arrays, logp, crossings

    def _has_room(self, points: Floats, group: Any, shift: float) -> bool:
        """Whether a run would pass no other point, and so still be a run."""
        moved = points + shift * group
        around = moved[0] + 2 * np.pi if self._is_circular else np.inf
        return bool((moved[1:] > moved[:-1]).all() and moved[-1] < around)


def _slice(
    rng: np.random.Generator,
    judge: Callable[[float], tuple[float, Any]],
    logp: float,
    width: Any,
    is_period: bool,
) -> tuple[float, Any] | None:
    """The verdict on a shift from 0, drawn by stepping out and shrinking (Neal 2003).

    Draw a level uniformly under the density, and place a bracket of `width` at random around 0.
    Widen it while its ends are above the level, by steps whose limit is split at random between the
    two. On a circle it is one turn. Then draw from it uniformly, and shrink it to each miss. The
    shift that is found would have built the same bracket with the same chance, so the update is
    reversible. None, after too many misses, leaves the points as they are.
    """
    level, left = logp - rng.standard_exponential(), -width * rng.random()
    right = left + width
    if not is_period:
        to_left = rng.integers(_MOST_STEPS_OUT)
        for _ in range(to_left):
            if not judge(left)[0] > level:
                break
            left -= width
        for _ in range(_MOST_STEPS_OUT - 1 - to_left):
            if not judge(right)[0] > level:
                break
            right += width
    for _ in range(_MOST_SHRINKS):
        shift = left + (right - left) * rng.random()
        if (verdict := judge(shift))[0] > level:
            return verdict
        left, right = (shift, right) if shift < 0 else (left, shift)
    return None


@dataclass
class _CloudState:
    tune: int
    draws: int = 0
    width: float = 0.0
    """Of a slice's first box: twice the widest range that tuning has seen, `start` included."""
    start: Floats | None = None
    """The first points. A single one has no range of its own."""
    axes: dict[Row, Floats] = field(default_factory=dict)


class CloudBlock:
    """Points in no order. If nothing depends on them, each draw is exact."""

    def __init__(self, model: Any, variable: Any, moves: int | None) -> None:
        self.variables, self._moves = [variable], moves or _SWEEPS
        value, op, laws = model.rvs_to_values[variable], variable.owner.op, laws_of(variable)
        margin = UNTIE * float(np.finfo(value.dtype).eps)  # nearer would not survive the transform
        lower, upper = min(law.lower for law in laws), max(law.upper for law in laws)
        self._key, self._bounds = value.name, (lower + margin, upper - margin)
        # Any other law is scored as one more of the model's terms.
        self._law = None
        if isinstance(op, EnsembleRV) and (
            _is_alone(model, variable) or (op.frozen in PROJECTIONS and op.point_shape != (1,))
        ):
            build = partial(op.frozen.of_shape, op.n, op.point_shape)
            self._law = Reader(parameters_of(model, variable), build)
        self._target = PointTarget(model, variable, with_prior=not self._law)
        self.reset(0)

    def reset(self, tune: int) -> None:
        self._state = _CloudState(tune)
        self._target.inputs.reset()
        if self._law:
            self._law.reset()

    def get_state(self) -> _CloudState:
        return self._state

    def set_state(self, state: _CloudState) -> None:
        self._state = state

    def advance(self, rng: np.random.Generator, point: PointType) -> tuple[PointType, int]:
        """The new point, and how many rows changed places."""
        value, law, swaps = point[self._key], self._law and self._law(point), 0
        if law and not self._target.has_terms:
            points = law.draw(rng, value.shape[:-2], value.dtype).astype(float)
        else:
            points = self._target.backward(value)
            swaps = self._move(rng, point, points, law.unbatched() if law else None)
        return {**point, self._key: self._target.forward(points[None])[0]}, swaps

    def _move(self, rng: np.random.Generator, point: PointType, points: Floats, laws: Any) -> int:
        state, swaps = self._state, 0
        if state.draws <= state.tune:
            state.start = points.copy() if state.start is None else state.start
            side, seen = self._bounds[1] - self._bounds[0], np.append(state.start, points, axis=-2)
            spread = side if side < np.inf else np.ptp(seen, axis=-2).max()
            state.width = max(state.width, 2 * float(spread)) or 1.0
        state.draws += 1
        is_due = state.draws in {state.tune * quarters // 4 for quarters in (1, 2, 3)}
        for row, law in np.ndenumerate(np.broadcast_to(laws, points.shape[:-2])):
            callback, working = self._target.bind(point, points, row)
            chain = CloudChain(law, working, self._bounds, rng, callback)
            if chain.rest == -np.inf or (law and not law.supports(working)):
                raise impossible_start(self.variables[0].name)
            if is_due and working.size <= MOST_POINTS_TOGETHER:
                state.axes[row] = chain.principal_axes(state.width)
            for _ in range(self._moves):
                swaps += chain.sweep(state.width)
                if row in state.axes and len(state.axes[row]):
                    chain.walk(state.axes[row])
            points[row] = working
        return swaps


def _is_cloud(variable: Any) -> bool:
    return any(issubclass(law, Cloud) for law in laws_of(variable))


def _is_alone(model: Any, variable: Any) -> bool:
    return model is not None and not terms_on(model, [variable], [variable])


def _has_nodal_surfaces(variable: Any) -> bool:
    """On a line, the places where two points meet are such surfaces too."""
    *_, n, dimension = present_shape(variable)
    return n != 1 and (dimension == 1 or not set(laws_of(variable)).isdisjoint(PROJECTIONS))


def _external_nuts_is_named() -> bool:
    """`pm.sample` would refuse its `nuts_sampler` beside this step, and tells no step of it."""
    return any(
        frame.f_locals.get("nuts_sampler") not in (None, "pymc")
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__") == "pymc.sampling.mcmc"
    )


class PointSlice(BlockStep):
    """Slice sampling of one point at a time, across the borders at which NUTS stops.

    Sorted points pass each other, and angles pass 0. Either changes the points' numbers. So
    variables with an entry for each point, such as a mixture's weights, and `pm.Categorical`
    allocations to the points are renumbered in the same move, which the whole model accepts or
    rejects. Points in no order cross the surfaces on which their density is 0, and swap rows. Where
    tuning finds that a likelihood ties them together, they also move along its principal axes.

    A bare `pm.sample()` chooses it for a `FourierEnsemble`, a `MultivariateJacobiEnsemble`, a
    `GaussianKDPP` on a line, and a `CircularEnsemble` on which other terms depend. It also takes
    any points in no order on which nothing depends, and draws them exactly. For sorted points it
    takes turns with their usual step, where each has a positive parameter of its own, such as a
    mixture component's width.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all the ensembles that it can move.
    moves : int, default 2
        Sweeps per draw.
    model : Model, optional
        By default the one in context.
    rng : int or Generator, optional
        `pm.sample` replaces it with each chain's own.

    Examples
    --------
    >>> import pymc as pm
    >>> from pymc_dpp import CircularEnsemble
    >>> with pm.Model():
    ...     angles = CircularEnsemble("angles", 2)
    ...     idata = pm.sample(50, tune=10, chains=1, step=PointSlice([angles]), quiet=True)
    >>> idata.posterior["angles"].shape
    (1, 50, 2)

    References
    ----------
    Neal, R. M. (2003). Slice sampling. *The Annals of Statistics* 31(3), 705–767.
    """

    name = "point_slice"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"point_crossings": (np.int64, [])}

    @classmethod
    def takes(cls, variable: Any) -> bool:
        return bool(laws_of(variable))

    def make_blocks(self, model: Any, variables: list[Any], moves: int | None) -> list[Any]:
        for variable in variables:
            if not self.takes(variable):
                raise ValueError(
                    f"`vars` holds `{variable.name}`, but PointSlice moves only laws on a fixed "
                    "number of points. Leave it out of `vars`."
                )
        return [(CloudBlock if _is_cloud(v) else SortedBlock)(model, v, moves) for v in variables]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        if not laws_of(var):
            return Competence.INCOMPATIBLE
        model = Model.get_context(error_if_none=False)
        if _is_cloud(var):
            is_exact = isinstance(var.owner.op, EnsembleRV) and _is_alone(model, var)
            suits = (is_exact or _has_nodal_surfaces(var)) and not _external_nuts_is_named()
        else:
            suits = set(laws_of(var)) == {FrozenCircular} and not _is_alone(model, var)
        return Competence.IDEAL if suits else Competence.INCOMPATIBLE

    @classmethod
    def helps(cls, model: Any, variable: Any) -> bool:
        """Whether each point has a scale of its own, so that their order may have several modes."""
        if not cls.takes(variable) or _is_cloud(variable):
            return False
        shape, children = present_shape(variable), children_of(model, [variable])
        return any(
            isinstance(model.rvs_to_transforms[other], LogTransform)
            and _ways_to_attach(model, other, shape)
            for child in children
            if child is not variable
            for other in parents_of(model, child)
        )

    def advance(self, point: PointType) -> tuple[PointType, StatsType]:
        crossings = 0
        for block in self._blocks:
            point, count = block.advance(self.rng, point)
            crossings += count
        return point, [{"point_crossings": crossings}]


STEP_METHODS.append(PointSlice)
