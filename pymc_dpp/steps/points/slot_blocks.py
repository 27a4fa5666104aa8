"""One draw of a subset of slots, or of an unobserved pattern, with all that belongs to it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import scipy
from pymc.blocking import PointType

from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints
from pymc_dpp._compiled.callback import call_table
from pymc_dpp._compiled.jit import compiled
from pymc_dpp._compiled.stream import new_stream
from pymc_dpp.distributions.points.slots import in_use
from pymc_dpp.finite.density import Density
from pymc_dpp.linalg.minors import Definite
from pymc_dpp.ops.graphs import present_shape
from pymc_dpp.ops.native.function import NativeCallback
from pymc_dpp.points.mcmc.slot_tuning import SlotTuner
from pymc_dpp.points.mcmc.slots import SubsetPrior, run_slots
from pymc_dpp.steps.base import SLOTS_LOGP, SPARE_SLOTS
from pymc_dpp.steps.dependants.base import ImpossibleStart
from pymc_dpp.steps.points.slot_model import Members, SlotModel, log_independent
from pymc_dpp.steps.reader import PointFunction, Reader, as_list
from pymc_dpp.steps.subsets.methods import FROM_START
from pymc_dpp.steps.terms import parameters_of

_PRIOR_DRAWS, _PROBES, _MOVES_TO_START = 32, 6, 20_000
_SAME = 1e-9
"""Log-densities this close, for their size, differ only by rounding."""
_ACCEPTED_RUNS, _RATE = 0.6, 0.1
_PROPOSAL_COST, _RUN_COST = 200, 3e5
"""Of a move without its density, and of a pattern's exact density, in about nanoseconds."""


@dataclass
class _State:
    tune: int
    tuner: SlotTuner | None = None
    whole: Any = None
    """For each variable with a slot's length, whether other terms read its spare rows."""
    stocks: dict[int, list[Floats]] = field(default_factory=dict)
    """Draws from their priors that are yet to be used."""
    first_size: int = 0
    is_drawing: bool = False
    run_length: float = 10.0
    """The mean number of moves between two calls of a pattern's exact density."""


@compiled
def _density(table: Ints) -> float:
    """NaN stays NaN."""
    return float(call_table(table))


class SlotBlock(ABC):
    """Moves with the spare rows integrated out, and then draws those from their prior.

    That is a Gibbs step only if no term reads a spare row, so each draw checks that none did.
    """

    _how_to_mask: str

    def __init__(self, model: Any, members: Members, moves: int | None) -> None:
        self.variables, self._moves = members.variables, moves
        self._model = SlotModel(model, members)
        self.name = self._model.name
        self.reset(0)

    def reset(self, tune: int) -> None:
        self._state = _State(tune)
        self._model.reset()
        self._cells: list[Ints] = []

    def get_state(self) -> _State:
        return self._state

    def set_state(self, state: _State) -> None:
        self.reset(0)
        self._state = state

    @property
    def _tuner(self) -> SlotTuner:
        assert self._state.tuner is not None
        return self._state.tuner

    @abstractmethod
    def _prior(self, point: PointType) -> tuple[SubsetPrior, int]:
        """With the number of slots that can be used, or -1 if the size is fixed."""

    @abstractmethod
    def _check_start(self, point: PointType) -> None: ...

    @abstractmethod
    def _with_slots(self, rng: np.random.Generator, point: PointType, every: bool) -> PointType:
        """The point with every slot in use, or else with some at random."""

    def advance(self, rng: np.random.Generator, point: PointType) -> tuple[PointType, Any]:
        state, (prior, most) = self._state, self._prior(point)
        self._cells = self._cells or self._model.cells(point)
        if state.tuner is None:
            point, state.is_drawing = self._begin(rng, point, prior), True
        tuner, density = self._tuner, self._model.bind(point, state.whole)
        logp, acceptance, log_ratio = self._move(rng, point, density)
        stats = {"acceptance": acceptance, "moves": tuner.moves, SLOTS_LOGP: logp + log_ratio}
        tuner.record(rng, density.indicators, density.coordinates, logp + log_ratio)
        if self._redraw_spare_rows(rng, point, density, logp):
            self._new_tuner(rng, self._point(point, density), tuner.remaining)
        size = int(density.indicators.sum())
        stats[SPARE_SLOTS] = most - size if most >= 0 else np.nan
        stats |= {"size": size, FROM_START: abs(size - state.first_size)}
        return self._point(point, density), stats

    def _move(
        self, rng: np.random.Generator, point: PointType, density: NativeCallback
    ) -> tuple[float, float, float]:
        """What `run_slots` returns, and the log of the true density over the compiled one."""
        return *self._run(rng, self._prior(point)[0], density, self._tuner.moves), 0.0

    def _run(
        self, rng: np.random.Generator, prior: SubsetPrior, density: NativeCallback, moves: int
    ) -> tuple[float, float]:
        tuner = self._tuner
        result = run_slots(
            new_stream(rng),
            prior,
            tuner.layout,
            tuner.proposals,
            tuner.log,
            density.table,
            density.indicators,
            density.coordinates,
            moves,
            tuner.remaining > 0,
        )
        density.raise_failure()
        return result

    def _cost(self, density: NativeCallback) -> float:
        """Of a move."""
        return _PROPOSAL_COST + density.cost

    def _point(self, point: PointType, density: NativeCallback) -> PointType:
        arrays = zip(self._model.keys, self._model.values(point, density.coordinates), strict=True)
        values = {key: array.astype(point[key].dtype) for key, array in arrays}
        return point | values | {self.name: density.indicators.copy()}

    def _begin(self, rng: np.random.Generator, point: PointType, prior: SubsetPrior) -> PointType:
        self._check_start(point)
        state = self._state
        state.whole = np.zeros(len(self._model.columns), dtype=bool)
        state.first_size = int(point[self.name].sum())
        self._new_tuner(rng, point, state.tune)
        density = self._model.bind(point, state.whole)
        if self._run(rng, prior, density, 0)[0] == -np.inf:
            self._find_start(rng, prior, density)
        point = self._point(point, density)
        for _ in range(_PROBES):  # a start of zeros would hide who reads what
            moved = {key: rng.normal(point[key], 0.1) for key in self._model.keys}
            moved = {key: np.asarray(value, point[key].dtype) for key, value in moved.items()}
            density = self._model.bind(self._with_slots(rng, point | moved, False), state.whole)
            density.indicators[rng.integers(len(density.indicators))] = 0
            if np.isfinite(logp := _density(density.table)):
                self._redraw_spare_rows(rng, point, density, logp)
        if state.whole.any():
            self._new_tuner(rng, point, state.tune)
        return point

    def _find_start(
        self, rng: np.random.Generator, prior: SubsetPrior, density: NativeCallback
    ) -> None:
        if self._run(rng, prior, density, _MOVES_TO_START)[0] == -np.inf:
            raise ImpossibleStart(
                f"No value of `{self.name}` and its points was found that the model allows. "
                f"Spare slots must affect nothing: {self._how_to_mask}. Check the data for missing "
                "values, or give `initvals`; `model.debug()` names the term."
            )

    def _new_tuner(self, rng: np.random.Generator, point: PointType, tune: int) -> None:
        state, full = self._state, self._with_slots(rng, point, True)
        rows = []
        for number, column in enumerate(self._model.columns):
            draws: list[Floats] = []
            try:
                while len(draws) < _PRIOR_DRAWS:
                    draws += column.draw(rng, full)
            except NotImplementedError:  # it has no forward draws
                state.whole[number] = True
            if not state.whole[number]:
                rows.append(np.nan_to_num(np.vstack(draws[:_PRIOR_DRAWS]), posinf=700, neginf=-700))
        layout = self._model.layout(point, state.whole)
        cost = self._cost(self._model.bind(point, state.whole))
        size = int(point[self.name].sum())
        state.tuner = SlotTuner(layout, np.hstack(rows), size, cost, tune, self._moves)

    def _redraw_spare_rows(
        self, rng: np.random.Generator, point: PointType, density: NativeCallback, logp: float
    ) -> bool:
        """Returns whether a variable has turned out not to belong to the slots."""
        state, values, spare = self._state, density.coordinates, density.indicators == 0
        for number in np.flatnonzero(~state.whole).tolist() if spare.any() else ():
            column, cells = self._model.columns[number], self._cells[number][spare]
            if not state.stocks.get(number):
                state.stocks[number] = column.draw(rng, self._point(point, density))
            before, drawn = values[cells], state.stocks[number].pop()[spare]
            values[cells] = np.where(np.isfinite(drawn), drawn, before)
            change = _density(density.table) - logp
            density.raise_failure()
            if not abs(change) <= _SAME * (1 + abs(logp)):
                values[cells] = before  # NaN is a rejection, as from 0 times an overflow
                if not np.isnan(change):
                    self._give_up(number)
                    return True
        return False

    def _give_up(self, number: int) -> None:
        state, column = self._state, self._model.columns[number]
        if column.must_be_by_slot or (state.is_drawing and not self._tuner.remaining):
            raise ValueError(
                f"A term of the model depends on rows of `{column.name}` whose slots are not in "
                f"use. To mask them, {self._how_to_mask}."
            )
        state.whole[number] = True


class SubsetSlots(SlotBlock):
    """Slots that a determinantal subset fills."""

    def __init__(self, model: Any, members: Members, moves: int | None) -> None:
        self._builder = members.subset.owner.op.builder
        self._read_prior = Reader(parameters_of(model, members.subset), as_list)
        super().__init__(model, members, moves)
        self._how_to_mask = (
            f"multiply each slot's term by its entry in `{self.name}`, or choose it with `pt.where`"
        )

    def reset(self, tune: int) -> None:
        super().reset(tune)
        self._read_prior.reset()
        self._last_prior: tuple[Any, SubsetPrior, int] | None = None

    def _prior(self, point: PointType) -> tuple[SubsetPrior, int]:
        values = self._read_prior(point)
        if self._last_prior is None or self._last_prior[0] is not values:
            density = self._builder.process(values).density
            most = int((density.log_weights > -np.inf).sum())
            prior = self._as_prior(density.stable_form or density)
            self._last_prior = values, prior, most if density.smallest < density.largest else -1
        return self._last_prior[1:]

    def _as_prior(self, density: Density) -> SubsetPrior:
        if not isinstance(density.minors, Definite):
            raise NotImplementedError(
                f"The slots `{self.name}` need a real symmetric kernel. Use an LEnsemble or a KDPP "
                "on one, such as `np.eye(slots)`."
            )
        slots = np.arange(0 if density.minors.is_identity else len(density.log_weights))
        log_sizes = np.full(len(density.log_weights) + 1, -np.inf)
        sizes = slice(density.smallest, density.largest + 1)
        log_sizes[sizes] = density.log_sizes[sizes] if len(density.log_sizes) else 0.0
        gram = np.ascontiguousarray(density.minors.block(slots))
        return SubsetPrior(density.log_weights, log_sizes, density.include, gram)

    def _check_start(self, point: PointType) -> None:
        start, law = point[self.name], self._builder.process(self._read_prior(point)).density
        if not (np.isin(start, (0, 1)).all() and law.allows(np.flatnonzero(start))):
            raise ImpossibleStart(
                f"The `initvals` of `{self.name}` must be 0s and 1s that its prior allows."
            )

    def _with_slots(self, rng: np.random.Generator, point: PointType, every: bool) -> PointType:
        indicators = point[self.name].copy()
        process = self._builder.process(self._read_prior(point))
        indicators[slice(None) if every else process.start(rng)] = 1
        return point | {self.name: indicators}


class PatternSlots(SlotBlock):
    """The rows of a `SpatialDPP`, whose density f is too slow to be asked at every move.

    Proposal. A run of moves of random length, under the model with a Poisson process of the same
    intensity, and density g, in the pattern's place. Each move is reversible there, and so is the
    run. Its ratio is therefore f(new) g(old) / (f(old) g(new)), and the likelihood cancels.

    Any k of the M slots are as likely to hold the points, in any order. That gives a subset the
    weight (M - k)! / M!.
    """

    def __init__(self, model: Any, members: Members, moves: int | None) -> None:
        super().__init__(model, members, moves)
        pattern, self._points = members.subset, self._model.columns[0]
        self._window, n_slots = pattern.owner.op.window, present_shape(pattern)[0] or 0
        log_sizes = scipy.special.gammaln(n_slots + 1.0 - np.arange(n_slots + 1))
        self._law = SubsetPrior(np.zeros(n_slots), log_sizes, NO_ITEMS, np.empty((0, 0)))
        exact = model.logp([pattern], sum=False)[0].sum()
        self._log_ratio = PointFunction([exact - log_independent(model, pattern)])
        self._how_to_mask = f"index each variable by `dpp.in_use({pattern.name})`"

    def advance(self, rng: np.random.Generator, point: PointType) -> tuple[PointType, Any]:
        indicators = in_use(point[self._points.key]).astype(np.int64)
        point, stats = super().advance(rng, point | {self.name: indicators})
        del point[self.name]
        return point, stats

    def _prior(self, point: PointType) -> tuple[SubsetPrior, int]:
        return self._law, len(self._law.log_weights)

    def _cost(self, density: NativeCallback) -> float:
        return super()._cost(density) + _RUN_COST / self._state.run_length

    def _point(self, point: PointType, density: NativeCallback) -> PointType:
        point = super()._point(point, density)
        point[self._points.key][density.indicators == 0] = np.nan
        return point

    def _check_start(self, point: PointType) -> None:
        if not self._window.contains(point[self._points.key][point[self.name] > 0]).all():
            raise ImpossibleStart(
                f"The `initvals` of `{self._points.name}` must be points in the window, and rows "
                "of NaN."
            )

    def _with_slots(self, rng: np.random.Generator, point: PointType, every: bool) -> PointType:
        points = self._points.draw(rng, point)[0].astype(point[self._points.key].dtype)
        indicators = (every | (rng.random(len(points)) < rng.random())).astype(np.int64)
        return point | {self.name: indicators, self._points.key: points}

    def _begin(self, rng: np.random.Generator, point: PointType, prior: SubsetPrior) -> PointType:
        # A term that reads every row is NaN until all are in use. The search must not end there.
        log_sizes = np.append(prior.log_sizes[:-1], 0.0 if point[self.name].all() else -np.inf)
        point = super()._begin(rng, point, prior._replace(log_sizes=log_sizes))
        empty = point | {self._points.key: np.full_like(point[self._points.key], np.nan)}
        for column in compress(self._model.columns[1:], ~self._state.whole[1:]):
            if np.isnan(column.draw(rng, empty)[0]).any():
                raise ValueError(
                    f"The prior of `{column.name}` reads the spare rows of `{self._points.name}`, "
                    "which are NaN. Give it any point in their place, as in "
                    f"`pt.where(dpp.in_use({self._points.name})[:, None], {self._points.name}, 0)`."
                )
        return point

    def _move(
        self, rng: np.random.Generator, point: PointType, density: NativeCallback
    ) -> tuple[float, float, float]:
        state, tuner, key, values = self._state, self._tuner, self._points.key, density.coordinates
        points, log_ratio = point[key], float(self._log_ratio(point)[0])
        logp, changes, left = self._run(rng, self._law, density, 0)[0], 0.0, tuner.moves
        while left:
            length = min(1 + int(rng.exponential(state.run_length)), left)
            before, left = (density.indicators.copy(), values.copy()), left - length
            new_logp, share = self._run(rng, self._law, density, length)
            moved = np.where(density.indicators[:, None], values[self._cells[0]], np.nan)
            moved, new_ratio = moved.astype(points.dtype), log_ratio
            if moved.tobytes() != points.tobytes():
                new_ratio = float(self._log_ratio(point | {key: moved})[0])
            accepts = new_ratio + rng.exponential() > log_ratio or not log_ratio > -np.inf
            if accepts:
                points, logp, log_ratio = moved, new_logp, new_ratio
                changes += share * length
            else:
                density.indicators[:], values[:] = before
            if tuner.remaining:
                growth = np.exp(_RATE * (accepts - _ACCEPTED_RUNS))
                state.run_length = min(max(state.run_length * growth, 1.0), tuner.moves)
        tuner.cost = self._cost(density)
        return logp, changes / tuner.moves, log_ratio
