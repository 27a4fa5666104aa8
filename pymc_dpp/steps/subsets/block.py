"""A subset variable with all that hangs on it, as one block of a Gibbs sampler."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from pymc.blocking import PointType

from pymc_dpp._compiled.arrays import Numbers, Subsets
from pymc_dpp.finite.mcmc.chain import Chain, ExactDraws
from pymc_dpp.finite.mcmc.local import LocalChain
from pymc_dpp.finite.mcmc.plan import LARGEST_WHOLE_POOL
from pymc_dpp.finite.mcmc.search.modes import is_far_better
from pymc_dpp.finite.mcmc.target import Target
from pymc_dpp.finite.mcmc.tuning import Effort, Tuner
from pymc_dpp.selection.slab import Trust
from pymc_dpp.steps.subsets.correction import Correction, Level
from pymc_dpp.steps.subsets.search import Search, Tuning, rows_of, valid_start
from pymc_dpp.steps.subsets.split import Row, Split

type MakeChain = Callable[[Target], Chain]

# Where other steps take turns, a draw costs more than a few hundred moves do anyway. Slow mixing
# is then more likely their doing, and thousands of moves would not cure it.
_ALONE, _SHARED = Effort(least=6e3, most=2e6, exploration=5e4), Effort(least=6e4, most=4e5)
_LEAST_UNDER_TERMS = 4e4
"""Other terms can hide a slow item from tuning, since proposals know nothing of them."""
_MOST_AHEAD, _MOST_CELLS_AHEAD, _MOST_WORK_AHEAD = 256, 2**17, 3e7
_DRAWS_PER_ROUND = 32
"""Corrected draws share a random pool, as far as the pools of so many still add up to all items."""
_MISSED, _FEWEST_EXPECTED = 0.1, 8
"""The odds of modes that count as missed, and their draws: fewer may fail to come by chance."""
_MOST_CHAINS = 32
"""Kept for stand-ins that recur."""


class Draw(NamedTuple):
    values: dict[str, Numbers]
    acceptance: float
    size: int
    moves: int
    from_start: int
    missed_odds: float


@dataclass
class _State:
    tune: int
    rows: dict[Row, Tuning] = field(default_factory=dict)
    start: Numbers | None = None
    ahead: list[Draw] = field(default_factory=list)
    """Draws that are made already, last first. They follow `last`."""
    last: list[bytes] = field(default_factory=list)


class SubsetBlock:
    def __init__(
        self, split: Split, make_chain: MakeChain, moves: int | None, one_call: bool
    ) -> None:
        """`one_call` says that it serves a single `pm.sample`, within which no data change."""
        self._split, self._make_chain = split, make_chain
        self.name, self.variables = split.name, split.variables
        self._moves = 1 if split.name is None else moves
        self._correction = Correction(split, split.coordinates) if split.coordinates else None
        moved = [part.value.name for part in split.coordinates.parts] if split.coordinates else []
        self._carried: list[str] = [*filter(None, [split.name]), *moved]
        """The values on which the next draw depends, if nothing else bears on the block."""
        free_of_others = not split.reads and split.moves_alone
        self._alone = free_of_others and (split.name is None or split.variables[0].ndim == 1)
        self._stands_still = self._alone and self._correction is None
        self._one_call, self._is_lasting = one_call, False
        self.reset(tune=0)

    def reset(self, tune: int) -> None:
        self._state = _State(tune)
        if self._one_call and self._is_lasting:  # the next chain has the same target
            return
        self._chains: dict[tuple[Any, ...], Chain] = {}
        self._split.reset()
        for dependant in self._split.dependants:
            dependant.state = None
        if self._correction is not None:
            self._correction.reset()

    @property
    def _tuned(self) -> list[Any]:
        return [*self._split.dependants, *filter(None, [self._correction])]

    def get_state(self) -> list[Any]:
        return [self._state, *(part.state for part in self._tuned)]

    def set_state(self, state: list[Any]) -> None:
        self.reset(tune=0)
        self._state, *others = state
        for part, own in zip(self._tuned, others, strict=True):
            part.state = own

    def advance(self, rng: np.random.Generator, point: PointType) -> Draw:
        state = self._state
        if not state.rows:
            point = self._begin(rng, point)
        if not self._alone:
            return self._in_turn(rng, point)
        # Nothing else bears on this block, so one compiled call can make many draws ahead.
        if not state.ahead or state.last != [point[name].tobytes() for name in self._carried]:
            state.ahead = self._draws(rng, point, ())[::-1]
        draw = state.ahead.pop()
        state.last = [draw.values[name].tobytes() for name in self._carried]
        return draw

    def _in_turn(self, rng: np.random.Generator, point: PointType) -> Draw:
        draws = []
        for row in self._state.rows:
            draws += self._draws(rng, point, row)
            point = point | draws[-1].values
        _, shares, sizes, moves, _, odds = zip(*draws, strict=True)
        share = sum(shares) / len(shares)
        return Draw(point, share, sum(sizes), sum(moves), draws[-1].from_start, max(odds))

    def _chain(self, point: PointType, row: Row, trust: Trust = Trust()) -> Chain:  # noqa: B008
        """Its Gram matrices are kept for as long as the prior and the evidence stand still."""
        target = self._split.target(point, row, trust)
        if (key := (row, target.density, *target.evidence)) not in self._chains:
            recur = self._correction is not None and target.n_items <= LARGEST_WHOLE_POOL
            if len(self._chains) >= (_MOST_CHAINS if recur else max(len(self._state.rows), 1)):
                del self._chains[next(iter(self._chains))]
            self._chains[key] = self._make_chain(target)
        self._chains[key].target = target
        return self._chains[key]

    def _begin(self, rng: np.random.Generator, point: PointType) -> PointType:
        state, split = self._state, self._split
        point = valid_start(split, self._correction, rng, point)
        state.start = None if self.name is None else point[self.name].copy()
        for row in rows_of(split, point):
            chain = self._chain(point, row)
            effort = _ALONE if self._alone else _SHARED
            if not chain.target.evidence or self._correction is not None:
                effort = effort._replace(exploration=0.0)
            if chain.target.rest is not None or self._correction is not None:
                effort = effort._replace(least=max(effort.least, _LEAST_UNDER_TERMS))
            moves = 1 if isinstance(chain, ExactDraws) else self._moves
            tuner = Tuner(chain.target.prior.rough_inclusion(), state.tune, moves, effort)
            if self._stands_still:
                self._is_lasting, tuner.plan = True, replace(tuner.plan, lasting=True)
                if isinstance(chain, LocalChain):
                    chain.store_grams()
            tuner.limit(chain)
            if split.tally_name is not None and self._correction is None:
                tuner.plan = replace(tuner.plan, smoothing=np.zeros(chain.target.n_items))
            state.rows[row] = Tuning(tuner)
        if self._correction is not None:
            best, weight = self._correction.optimum(rng, point, split.members(point))
            self._correction.recentre(best if weight > -np.inf else point, on_window=False)
            point = best if weight > -np.inf and state.tune else point
        for row in state.rows if self._correction is not None or not state.tune else ():
            here = Subsets.single(split.members(point, row))
            point = self._search(rng, point, row, here, thorough=not state.tune)
        return point

    def _draws(self, rng: np.random.Generator, point: PointType, row: Row) -> list[Draw]:
        split, tuning, correction = self._split, self._state.rows[row], self._correction
        tuner, level = tuning.tuner, correction.choose(rng) if correction else None
        chain, plan = self._chain(point, row, level.trust if level else Trust()), tuner.plan
        looks = tuner.looks_per_draw(chain)
        count = self._count(chain, tuner, looks, level) if self._alone else 1
        if correction is not None:
            assert level is not None
            assert isinstance(chain, LocalChain)
            run, columns = correction.run(rng, point, chain, plan, level, count, tuner.room > 0)
            subsets = run.subsets
        else:
            run, columns = chain.run(rng, split.members(point, row), plan, count * looks), {}
            subsets = run.subsets.take(np.arange(count * looks) % looks == looks - 1)
            for dependant in split.dependants:
                columns |= dependant.draw(rng, subsets)
        if self.name is not None:
            rows = columns[self.name] = subsets.to_indicators(chain.target.n_items)
            if row:
                columns[self.name] = point[self.name][None].copy()
                columns[self.name][0][row] = rows[0]
        if split.tally_name is not None:
            columns[split.tally_name] = (
                subsets.to_indicators(chain.target.n_items).astype(float)
                if run.inclusion is None
                else run.inclusion[looks - 1 :: looks]
            )
        if split.size_name is not None:
            columns[split.size_name] = subsets.sizes
        values = [{name: rows[i, ...] for name, rows in columns.items()} for i in range(count)]
        if tuning.watch is not None and tuning.watch.unvisited:
            tuning.watch.record(split.target(point, row), run.subsets)
        if (window := tuner.record(run.subsets, count)) is not None:
            moved = self._adapt(rng, point | values[-1], row, window)
            # A draw made ahead must not carry other steps' values, which will be stale by then.
            values[-1] = {name: moved[name] for name in columns} if self._alone else moved
        shares = run.acceptance.reshape(count, looks).mean(axis=1).tolist()
        away = [0] * count
        if self.name is not None:
            indicators = np.array([one[self.name] for one in values]) != self._state.start
            away = indicators.reshape(count, -1).sum(axis=1).tolist()
        moves, odds = repeat(looks * plan.moves), repeat(tuning.missed_odds)
        return list(map(Draw, values, shares, subsets.sizes.tolist(), moves, away, odds))

    def _count(self, chain: Chain, tuner: Tuner, looks: int, level: Level | None) -> int:
        plan, most = tuner.plan, _MOST_AHEAD
        if level is not None and self._correction is not None:
            most = self._correction.draws_in_a_row(level)
            if not plan.has_whole_pool:
                most = min(most, max(_DRAWS_PER_ROUND * plan.pool_size // chain.target.n_items, 1))
        affordable = int(_MOST_WORK_AHEAD / (looks * plan.moves * chain.move_cost(plan)))
        cells = _MOST_CELLS_AHEAD // chain.target.n_items
        return min(tuner.room or most, most, 1 + cells, 1 + affordable)

    def _adapt(
        self, rng: np.random.Generator, point: PointType, row: Row, window: Subsets
    ) -> PointType:
        tuning = self._state.rows[row]
        tuning.windows += 1
        if self._correction is not None:
            self._correction.recentre(point, on_window=True)
        missed = tuning.missed_odds > max(_MISSED, _FEWEST_EXPECTED / len(window.sizes))
        most = np.inf if self._correction is None else self._correction.most_moves(point)
        tuning.tuner.adapt(chain := self._chain(point, row), window, missed, most)
        tuner, thorough = tuning.tuner, tuning.windows == 1
        if not self._stands_still and tuner.remaining and tuner.in_last_window:
            # A target that follows other variables or a stand-in is searched again when settled.
            # Among many items that is slow, and a stand-in alone must first have gone far.
            thorough |= not self._alone or tuner.plan.has_whole_pool
            thorough |= is_far_better(chain.target, window.to_list()[-1], tuning.searched)
        return self._search(rng, point, row, window, thorough)

    def _search(
        self, rng: np.random.Generator, point: PointType, row: Row, window: Subsets, thorough: bool
    ) -> PointType:
        search = Search(self._split, self._correction, self._chain, self._state.rows[row], row)
        return search.run(rng, point, window, thorough)
