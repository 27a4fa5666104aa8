"""How many moves make a draw, and which items to propose. Learnt from draws, not the clock."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp.linalg.arrays import Floats, Ints, Subsets

_LARGEST_WHOLE_POOL = 400
_MOST_WATCHED = 256
_SHORTLIST_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Plan:
    moves: int
    favour: Floats
    """How often to propose each item. It sums to 1."""
    typical_size: float

    @cached_property
    def pool_size(self) -> int:
        wanted = int(128 + 2 * self.typical_size)
        whole = len(self.favour) <= max(_LARGEST_WHOLE_POOL, 2 * wanted)
        return len(self.favour) if whole else wanted

    @cached_property
    def pool_rates(self) -> Floats | None:
        """An item joins a pool if a Poisson count with this mean is positive. None: always."""
        return None if self.pool_size == len(self.favour) else self.favour * self.pool_size

    @cached_property
    def cumulative_rates(self) -> Floats:
        return (self.favour * self.pool_size).cumsum()

    @property
    def cost(self) -> float:
        """The work of a move, in about nanoseconds."""
        return 100 + self.pool_size * (1 + self.typical_size / 8)

    @property
    def moves_per_pool(self) -> int:
        return 3 * self.pool_size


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
        self._remaining, self._length = tune, min(max(tune // 31, 16), tune)
        self._window: list[Subsets] = []
        self._filled, self._slowest = 0, 0.0

    @property
    def room(self) -> int:
        """The draws until the plan may next change, or 0 once it is final."""
        return self._length - self._filled

    @property
    def looks_per_draw(self) -> int:
        """Runs of `plan.moves` moves to make for each draw. `record` takes them all."""
        if self._fixed or self._length == self._remaining or self.plan.pool_rates is not None:
            return 1
        return int(np.clip(self._effort.exploration / (self.plan.moves * self.plan.cost), 1, 8))

    def record(self, looks: Subsets, n_draws: int, shortlist: Callable[[Ints], Ints]) -> None:
        if not self._remaining:
            return
        self._window.append(looks)
        self._filled += n_draws
        if not self.room:
            self._remaining -= self._length
            self._adapt(Subsets.join(self._window), shortlist)
            doubled = 2 * self._length
            self._length = doubled if self._remaining >= 2.5 * doubled else self._remaining
            self._window, self._filled = [], 0

    def _adapt(self, window: Subsets, shortlist: Callable[[Ints], Ints]) -> None:
        counts = np.bincount(window.items, minlength=len(self._base))
        favour = (self._base + 3 * _shares(counts)) / 4
        if self.plan.pool_rates is not None:
            unseen = shortlist(window.items[window.offsets[-2] :])
            np.add.at(favour, unseen, _SHORTLIST_SHARE / max(len(unseen), 1))
        plan = Plan(self.plan.moves, _shares(favour), window.sizes.mean())
        if not self._fixed:
            # A window spent in one mode looks fast, so the estimate may fall only slowly.
            relaxation = plan.moves * _relaxation_time(window, counts)
            self._slowest = max(relaxation, 0.6 * self._slowest)
            fewest = 2 + plan.typical_size
            moves = max(0.85 * self._slowest, self._effort.least / plan.cost)
            moves = min(moves, max(self._effort.most / plan.cost, 4 * fewest))
            plan = replace(plan, moves=int(max(moves / 2.5 if self._remaining else moves, fewest)))
        self.plan = plan


def _shares(weights: Floats | Ints) -> Floats:
    return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))


def _relaxation_time(window: Subsets, counts: Ints) -> float:
    """In looks, for the slowest of the size and the items that were often both in and out.

    At m moves a draw, a chain that relaxes in t moves gives an ESS of tanh(m / t) a draw.
    """
    n_looks = len(window.sizes)
    rarer = np.minimum(counts, n_looks - counts)
    watched = np.flatnonzero(rarer >= max(4, n_looks / 200))
    watched = np.sort(watched[np.argsort(-rarer[watched], kind="stable")[:_MOST_WATCHED]])
    series = np.zeros((len(watched) + 1, n_looks))
    seen = np.isin(window.items, watched)
    series[watched.searchsorted(window.items[seen]), window.owners[seen]] = 1.0
    series[-1] = window.sizes
    series -= series.mean(axis=1, keepdims=True)
    series = series[series.any(axis=1)]
    if not len(series):  # stuck, or rightly constant: either way more moves tell more
        return 4.0
    length = scipy.fft.next_fast_len(n_looks + n_looks // 2, real=True)
    covariances = scipy.fft.irfft(np.abs(scipy.fft.rfft(series, length)) ** 2, length)
    pairs = covariances[:, : max(n_looks // 8, 1) * 2].reshape(len(series), -1, 2).sum(axis=2)
    sums = np.minimum.accumulate(pairs.clip(min=0.0), axis=1).sum(axis=1)  # Geyer 1992
    noise = np.sqrt(16 * np.log(len(series)) / n_looks)  # what the largest gains by chance
    time = max(float(np.max(2 * sums / covariances[:, 0] - 1)) - noise, 1.1)
    return float(1 / np.arctanh(1 / time))
