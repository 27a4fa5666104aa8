"""How many moves make a draw, and which items to propose. Learnt from draws, not the clock."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_dpp._checks.tolerances import RIDGE
from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints, Subsets, row_blocks
from pymc_dpp.finite.mcmc.chain import Chain
from pymc_dpp.finite.mcmc.evidence import Evidence
from pymc_dpp.finite.mcmc.plan import LARGEST_WHOLE_POOL, Plan
from pymc_dpp.finite.mcmc.target import Target
from pymc_dpp.linalg.autocorrelation import autocorrelation_times

_MOST_WATCHED = 256
_TO_ADD, _TO_SWAP, _SHORTLIST_SHARE = 64, 8, 0.15
_SCREENING = 1e8
"""Nanoseconds, roughly, that a pass over all items may spend on the rest of the model."""
_LEAST_TALLIED = 1.2e5
"""A tally gains from every move, so cheap ones go on until they outweigh a draw's other costs."""
_TURNS_WHEN_STILL = 10
_STUCK, _MISSING = 4.0, 16.0
"""The relaxation time, in looks, assumed of a window that stood still, or missed a mode."""


class Effort(NamedTuple):
    """Work per draw, in about nanoseconds."""

    least: float
    most: float
    exploration: float = 0.0
    """The least in early windows: a short run may never meet a second mode, and look fast."""


class Tuner:
    """Adapts a `Plan` in windows that double in length."""

    def __init__(self, inclusion: Floats, tune: int, moves: int | None, effort: Effort) -> None:
        self._base = (_shares(inclusion) + 1 / len(inclusion)) / 2
        self._fixed, self._effort = moves is not None, effort
        size = float(inclusion.sum())
        self.plan = Plan(moves or int(8 * (size + 2)), self._base, size)
        self.remaining, self._length = tune, min(max(tune // 31, 16), tune)
        """The draws of tuning from the start of this window on."""
        self._window: list[Subsets] = []
        self._filled, self._slowest = 0, 0.0

    @property
    def room(self) -> int:
        """The draws until the plan may next change, or 0 once it is final."""
        return self._length - self._filled

    @property
    def in_last_window(self) -> bool:
        return self._length == self.remaining

    def limit(self, chain: Chain) -> None:
        """Bring the first plan within the effort."""
        if not self._fixed:
            moves = min(self.plan.moves, self._most_moves(chain, self.plan))
            self.plan = replace(self.plan, moves=int(moves))

    def looks_per_draw(self, chain: Chain) -> int:
        """Runs of `plan.moves` moves to make for each draw. `record` takes them all."""
        if self._fixed or self.in_last_window or len(self._base) > LARGEST_WHOLE_POOL:
            return 1
        work = self.plan.moves * chain.move_cost(self.plan)
        return int(np.clip(self._effort.exploration / work, 1, 8))

    def record(self, looks: Subsets, n_draws: int) -> Subsets | None:
        """Returns the window, if that is now full. `adapt` must then follow."""
        if not self.remaining:
            return None
        self._window.append(looks)
        self._filled += n_draws
        if self.room:
            return None
        window, doubled = Subsets.join(self._window), 2 * self._length
        self.remaining -= self._length
        self._length = doubled if self.remaining >= 2.5 * doubled else self.remaining
        self._window, self._filled = [], 0
        return window

    def adapt(self, chain: Chain, window: Subsets, missed_modes: bool, most: float) -> None:
        """A draw can make no more than `most` moves, whatever the plan asks."""
        counts = np.bincount(window.items, minlength=len(self._base))
        plan = replace(self.plan, typical_size=window.sizes.mean())
        if plan.smoothing is not None:  # the time spent in is the better estimate for sure items
            plan = replace(plan, smoothing=1 - counts / len(window.sizes))
        if not self._fixed:
            looks = _relaxation_time(window, counts) or self._when_still(chain, plan)
            looks = max(looks, _MISSING * missed_modes)
            # A window spent in one mode looks fast, so the estimate may fall only slowly.
            self._slowest = max(min(plan.moves, most) * looks, 0.6 * self._slowest)
            plan = replace(plan, moves=int(self._slowest) + 1)  # it decides on the kind of pool
            plan = replace(plan, moves=self._moves(chain, plan, most))
        proposal = (self._base + 3 * _shares(counts)) / 4
        if not plan.has_whole_pool:
            members = window.items[window.offsets[-2] :]
            found = [screen(piece, members) for piece in chain.terms]
            unseen = np.concatenate([_screen_rest(chain.target, members), *found])
            np.add.at(proposal, unseen, _SHORTLIST_SHARE / max(len(unseen), 1))
        self.plan = replace(plan, proposal=_shares(proposal))

    def _when_still(self, chain: Chain, plan: Plan) -> float:
        """More blind moves may find a way out. Informed ones have weighed every way already."""
        if chain.target.rest is not None:
            return _STUCK
        return min(_STUCK, _TURNS_WHEN_STILL * (2 + plan.typical_size) / plan.moves)

    def _moves(self, chain: Chain, plan: Plan, most: float) -> int:
        cost, most = chain.move_cost(plan), min(self._most_moves(chain, plan), most)
        moves = max(0.85 * self._slowest, self._effort.least / cost)
        if self.remaining:
            moves = min(moves, most) / 2.5
        elif plan.smoothing is not None and len(self._base) <= LARGEST_WHOLE_POOL:
            moves = max(3 * moves, _LEAST_TALLIED / cost)
        return int(min(max(moves, 2 + plan.typical_size), most))

    def _most_moves(self, chain: Chain, plan: Plan) -> float:
        """A few turns for each member are granted to a large subset, but not to costly terms."""
        work = max(self._effort.most, 4 * (2 + plan.typical_size) * chain.own_cost(plan))
        return max(work / chain.move_cost(plan), 2.0)


def _shares(weights: Floats | Ints) -> Floats:
    return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))


def _relaxation_time(window: Subsets, counts: Ints) -> float:
    """In looks, for the slowest of the size and the items that were often both in and out.

    At m moves a draw, a chain that relaxes in t moves gives an ESS of tanh(m / t) a draw. It is 0
    if none of them changed.
    """
    n_looks = len(window.sizes)
    rarer = np.minimum(counts, n_looks - counts)
    watched = np.flatnonzero(rarer >= max(4, n_looks / 200))
    watched = np.sort(watched[np.argsort(-rarer[watched], kind="stable")[:_MOST_WATCHED]])
    series = np.zeros((len(watched) + 1, n_looks))
    seen = np.isin(window.items, watched)
    series[watched.searchsorted(window.items[seen]), window.owners[seen]] = 1.0
    series[-1] = window.sizes
    series = series[np.ptp(series, axis=1) > 0]
    if not len(series):
        return 0.0
    noise = np.sqrt(16 * np.log(len(series)) / n_looks)  # what the largest gains by chance
    times = (autocorrelation_times(series) - noise).clip(min=1.1)
    spreads = 2 * series.std(axis=1)  # a rare item needs fewer effective draws for the same error
    return float(np.max(np.sqrt(spreads.clip(max=1.0)) / np.arctanh(1 / times)))


def screen(term: Evidence, members: Ints) -> Ints:
    """The items that explain most of the response beside the members, or in place of one.

    Among 100,000 items, random pools meet a given one only once in hundreds of draws. An item of
    several columns is judged by its best.
    """
    if term.response is None:
        return NO_ITEMS
    members = term.columns_of(members)
    ridge = RIDGE * np.eye(len(members))
    whiten = np.linalg.inv(np.linalg.cholesky(term.gram.block(members) + ridge))
    # Row 0 leaves all members in. Each other row is the direction that one of them alone adds.
    lost = np.vstack([np.zeros(len(members)), (whiten / np.linalg.norm(whiten, axis=0)).T])
    fitted = whiten @ term.response[members]
    others = np.setdiff1d(np.arange(len(term.response)), members, assume_unique=True)
    explained = np.empty((len(lost), len(others)), dtype=np.float32)
    for part in row_blocks(len(others), 1000):
        coordinates = whiten @ term.gram.cross(members, others[part])
        along = lost @ coordinates
        distances = 1 - np.square(coordinates).sum(axis=0) + along**2
        alignments = term.response[others[part]] - fitted @ coordinates
        alignments = alignments + along * (lost @ fitted)[:, None]
        explained[:, part] = np.abs(alignments) / np.sqrt(distances.clip(RIDGE))
    ranked = np.argsort(-explained, axis=1)
    best = others[np.union1d(ranked[0, :_TO_ADD], ranked[1:, :_TO_SWAP])]
    return np.unique(term.items_of(best))


def _screen_rest(target: Target, members: Ints) -> Ints:
    """The items whose joining the rest of the model likes best."""
    others = np.setdiff1d(np.arange(target.n_items), members)
    if target.rest is None or len(others) * (target.rest.cost + 10 * len(members)) > _SCREENING:
        return NO_ITEMS
    trials = np.column_stack([np.broadcast_to(members, (len(others), len(members))), others])
    gains = target.probe_rest(Subsets(trials.ravel(), np.arange(len(others) + 1) * trials.shape[1]))
    best = np.argsort(-gains, kind="stable")[:_TO_ADD]
    return others[best[gains[best] > np.median(gains)]]
