"""A step's side of the corrected draws: their levels of trust, and the centre of the stand-ins."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pymc.blocking import PointType

from pymc_dpp._compiled.arrays import Floats, Ints, Numbers
from pymc_dpp._compiled.callback import log_rest
from pymc_dpp.finite.mcmc.chain import Run
from pymc_dpp.finite.mcmc.local import LocalChain
from pymc_dpp.finite.mcmc.moves.pool import Pool
from pymc_dpp.finite.mcmc.plan import Plan
from pymc_dpp.selection.correction import KEPT, Schedule, run_corrected
from pymc_dpp.selection.slab import Trust
from pymc_dpp.selection.transport import Transport, lay_out
from pymc_dpp.steps.dependants.base import draw_one
from pymc_dpp.steps.dependants.coordinates import Coordinates
from pymc_dpp.steps.dependants.slab import Slabs
from pymc_dpp.steps.subsets.split import Split

_TRUSTS = (1.0, 1.0), (1.0, 0.0), (0.5, 0.5), (0.15, 0.15), (0.0, 0.0)
_LEAST_WORK, _MOST_WORK, _OWN_WORK = 6e4, 1e6, 4e3
"""Nanoseconds, roughly: for a draw's proposals, and for each beside its call to the terms."""
_FEWEST_PROPOSALS, _SHORTEST_RUN = 2, 3
_AIMED_ACCEPTANCE, _ALL_REJECTED = 0.4, 0.05
"""Of a proposal, and how often a draw may accept none."""
_SLOWEST_RATE = 0.3
"""Of adaptation, which must follow each new stand-in."""
_GOOD_FIT = 0.3
"""While a stand-in's fresh normals are accepted so often, none needs to move alone."""
_MOST_DRAWS, _MOST_DRAWS_AT_WALLS = 100, 10
_FAR_OUT_SHARE, _SINGLY_AT_WALLS = 0.5, 0.5
_TRIAL_DRAWS, _LATEST_DRAWS = 16, 32
_FIRST_BRACKET, _JUMPS_PER_BRACKET, _BRACKET_RATE = 4.0, 9.0, 0.3


@dataclass
class Level:
    """What tuning has learnt about the proposals at one level of trust."""

    trust: Trust
    run: float = 8.0
    """The most moves in a proposal."""
    acceptance: float = 0.5
    travel: float = 0.5
    """The number of items that a proposal changes, on average."""
    fit: float = 0.0
    """The acceptance of proposals whose normals are all fresh."""
    adaptations: int = 0

    def adapt(self, means: Floats, longest: float) -> None:
        """From those of `run_corrected`, over its draws."""
        _, acceptance, travel, afresh, accepted_afresh = means
        self.adaptations += 1
        rate = max(self.adaptations**-0.5, _SLOWEST_RATE)
        self.acceptance += rate * (acceptance - self.acceptance) / 2
        self.travel += rate * (travel - self.travel) / 2
        self.fit += rate * (accepted_afresh / afresh - self.fit) / 2 if afresh else 0.0
        run = self.run * np.exp(2 * rate * (acceptance - _AIMED_ACCEPTANCE))
        self.run = max(min(run, longest), _SHORTEST_RUN)


@dataclass
class CorrectionState:
    levels: list[Level]
    far_out: Level | None = None
    """For separated levels of a factor, if there are any."""
    brackets: Floats = field(default_factory=lambda: np.array(_FIRST_BRACKET))
    """Of the hyperparameters' slices."""
    total: Floats = field(default_factory=lambda: np.zeros(()))
    count: int = 0
    latest: deque[Floats] = field(default_factory=lambda: deque(maxlen=_LATEST_DRAWS))
    """These three are of the coordinates in this window of tuning."""


class Correction:
    def __init__(self, split: Split, coordinates: Coordinates) -> None:
        self._split, self._coordinates = split, coordinates
        self._has_stand_in = not all(dependant.exact for dependant in split.dependants)
        self._slabs = [one for one in split.dependants if isinstance(one, Slabs)]
        self.has_random_width = any(one.widths for one in self._slabs)
        self.reset()

    def reset(self) -> None:
        trusts = _TRUSTS if self._has_stand_in else _TRUSTS[:1]
        self.state = CorrectionState([Level(Trust(*powers)) for powers in trusts])
        self._transports: WeakKeyDictionary[LocalChain, tuple[Plan, Transport]]
        self._transports = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_transports": {}}

    def log_terms(self, point: PointType, members: Ints) -> float:
        terms = self._split.outer_terms(point)
        terms.indicators[members], terms.coordinates[:] = 1, self._coordinates.read(point)
        result = log_rest(terms.table)
        terms.raise_failure()
        terms.indicators[:] = terms.coordinates[:] = 0
        return result

    def choose(self, rng: np.random.Generator) -> Level:
        """Mostly one whose proposals change the subset most. None is left out.

        The one for walls has a fixed share, since only it can bring in what lies beyond them.
        """
        levels, far_out = self.state.levels, self.state.far_out
        if far_out is not None and rng.random() < _FAR_OUT_SHARE:
            return far_out
        scores = np.array([(one.travel + one.acceptance / 20) ** 2 + 1e-12 for one in levels])
        scores[0] /= 1.02 - levels[0].acceptance ** 2  # a good fit needs little help
        cumulative = (scores / scores.sum() + 0.02).cumsum()
        return levels[cumulative.searchsorted(rng.random() * cumulative[-1])]

    def draws_in_a_row(self, level: Level) -> int:
        """A poor level would hold the chain still for that long, as most do far from a wall."""
        most = _MOST_DRAWS if self.state.far_out is None else _MOST_DRAWS_AT_WALLS
        earned = most * level.acceptance**4 + 4 * min(level.travel, 1.0)
        return int(2 + min(earned, 2 * level.adaptations**2))

    def most_moves(self, point: PointType) -> float:
        """That a draw can make."""
        levels = filter(None, [*self.state.levels, self.state.far_out])
        return self._proposals_in(_MOST_WORK, point) * max(level.run for level in levels)

    def _proposals_in(self, work: float, point: PointType) -> int:
        return max(int(work / (_OWN_WORK + self._split.outer_terms(point).cost)), _FEWEST_PROPOSALS)

    def _schedule(
        self, point: PointType, level: Level, moves: int, each: float, n_hypers: int
    ) -> Schedule:
        """For a draw of about `moves` moves.

        `each` moves cost as much as the rest of a proposal, so a shorter run would save little.
        """
        state, most = self.state, self._proposals_in(_MOST_WORK, point)
        fewest = np.log(_ALL_REJECTED) / np.log(min(max(1 - level.acceptance, 1e-3), 0.86))
        if level.fit < 0.8:
            fewest = max(fewest, self._proposals_in(_LEAST_WORK, point))
        count = min(int(max(fewest, moves / level.run) + 0.7), most)
        length = int(min(level.run, max(-(-moves // count), each)))
        singly = 1 - max(one.fit for one in state.levels) / _GOOD_FIT
        singly = max(singly, 0.0 if state.far_out is None else _SINGLY_AT_WALLS)
        brackets = state.brackets + np.zeros(n_hypers)
        return Schedule(count, length, level.acceptance, singly, most, brackets)

    def run(
        self,
        rng: np.random.Generator,
        point: PointType,
        chain: LocalChain,
        plan: Plan,
        level: Level,
        n_draws: int,
        tuning: bool,
    ) -> tuple[Run, dict[str, Numbers]]:
        """The draws share one pool, so among many items ask for few at a time."""
        members, terms = self._split.members(point), self._split.outer_terms(point)
        pool, values = chain.pool(rng, members, plan), self._coordinates.read(point)
        transport, each = self._transport(chain, plan, pool), terms.cost / chain.move_cost(plan)
        hypers, start = transport.places[len(transport.centres) :], chain.positions(pool, members)
        schedule = self._schedule(point, level, plan.moves, each, len(hypers))
        subsets, rows, means, by_position = run_corrected(
            rng, pool, transport, terms, start, values, schedule, n_draws
        )
        for callback in filter(None, [terms, chain.target.rest]):
            callback.raise_failure()
        if tuning:
            # Beyond this, more proposals serve better: only they can cross to a misjudged mode.
            level.adapt(means.mean(axis=0), longest=max(8 * (2 + plan.typical_size), 3 * each))
            state = self.state
            state.total, state.count = state.total + rows.sum(axis=0), state.count + n_draws
            state.latest.extend(rows)
            jumps = np.abs(np.diff(rows[:, hypers], axis=0, prepend=values[None, hypers]))
            change = _JUMPS_PER_BRACKET * jumps.mean(axis=0) - state.brackets
            state.brackets = state.brackets + _BRACKET_RATE * change
        inclusion = np.zeros((n_draws, chain.target.n_items))
        inclusion[:, pool.items] = by_position
        run = Run(subsets, means[:, KEPT], inclusion)
        return run, self._coordinates.values(rows, point)

    def _transport(self, chain: LocalChain, plan: Plan, pool: Pool) -> Transport:
        last = self._transports.get(chain)
        if last is None or last[0] is not plan or not plan.has_whole_pool:
            parts = [dependant.coefficients() for dependant in self._split.dependants]
            last = self._transports[chain] = plan, lay_out(parts, pool, plan.proposal)
        return last[1]

    def recentre(self, point: PointType, on_window: bool) -> None:
        """Fit the stand-ins around the mean of the window, or else around the point."""
        state, draws = self.state, self._coordinates.read(point)[None]
        if on_window:  # the latest draws show the spread
            draws = state.latest - np.mean(state.latest, axis=0) + state.total / state.count
        arrays = iter(self._coordinates.split(draws, point))
        for dependant in self._split.dependants:
            own = [next(arrays).reshape(len(draws), -1) for _ in dependant.coordinates]
            dependant.adapt(point, np.hstack(own))
        state.total, state.count = np.zeros(()), 0
        state.latest.clear()
        has_walls = any(one.has_walls for one in self._slabs)
        state.far_out = (state.far_out or Level(Trust(far_out=True))) if has_walls else None

    def optimum(
        self, rng: np.random.Generator, point: PointType, members: Ints
    ) -> tuple[PointType, float]:
        """Likely values given a subset, and the log of the mean weight that the target omits."""
        dependants, log_terms = self._split.dependants, partial(self.log_terms, members=members)
        exact = [dependant for dependant in dependants if dependant.exact]
        for dependant in exact:
            dependant.evidence(point, Trust())
        if not self._has_stand_in:
            trials = [point | draw_one(exact, rng, members) for _ in range(_TRIAL_DRAWS)]
            weights = np.array(list(map(log_terms, trials)))
            return trials[weights.argmax()], float(np.logaddexp.reduce(weights))
        point, total = point | draw_one(exact, rng, members), 0.0
        for dependant in dependants:
            point, missed = dependant.optimum(point, members)
            total += missed
        return point, total if log_terms(point) > -np.inf else -np.inf
