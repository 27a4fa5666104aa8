"""How many moves make a draw, and which items to propose. Learnt from draws, not the clock."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_dpp.linalg.arrays import Floats, Ints, Subsets

_LARGEST_WHOLE_POOL = 400
_LAGS = 8


@dataclass(frozen=True, eq=False)
class Plan:
    moves: int
    favour: Floats
    """How often to propose each item. It sums to 1."""
    typical_size: float

    @cached_property
    def pool_size(self) -> int:
        wanted = int(100 + 2 * self.typical_size)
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
        return 100 + self.pool_size * (1 + self.typical_size / 4)

    @property
    def moves_per_pool(self) -> int:
        return 2 * self.pool_size


class Tuner:
    """Adapts a `Plan` in windows that double in length."""

    def __init__(
        self, prior_inclusion: Floats, size: int, tune: int, moves: int | None, budget: float
    ) -> None:
        self._base = (_shares(prior_inclusion) + 1 / len(prior_inclusion)) / 2
        self._fixed_moves, self._budget = moves, budget
        self.plan = Plan(moves or 8 * (size + 2), self._base, size)
        self._remaining = tune
        self._window: list[Ints] = []
        self._length = min(max(tune // 31, 16), tune)

    @property
    def room(self) -> int | None:
        """The draws until the plan may next change, or None once it is final."""
        return self._length - len(self._window) if self._remaining else None

    def record(self, draws: Subsets) -> None:
        if not self._remaining:
            return
        self._window += draws.to_list()
        if len(self._window) < self._length:
            return
        self._remaining -= self._length
        self._adapt(Subsets.from_list(self._window))
        self._window = []
        self._length = 2 * self._length if self._remaining >= 6 * self._length else self._remaining

    def _adapt(self, window: Subsets) -> None:
        n_draws = len(window.sizes)
        frequencies = np.bincount(window.items, minlength=len(self._base)) / n_draws
        favour = (self._base + _shares(frequencies)) / 2 if len(window.items) else self._base
        plan = Plan(self.plan.moves, favour, float(window.sizes.mean()))
        if self._fixed_moves is None:
            moves = self.plan.moves * _relaxation_time(window, frequencies)
            moves *= 0.9 if not self._remaining else 0.4
            fewest = 2 + plan.typical_size
            most = max(self._budget / plan.cost, 4 * fewest)
            plan = replace(plan, moves=int(np.clip(moves, fewest, most)))
        self.plan = plan


def _shares(weights: Floats) -> Floats:
    return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))


def _relaxation_time(window: Subsets, frequencies: Floats) -> float:
    """In draws, for the slowest of the size and the items that were often both in and out."""
    n_draws = len(window.sizes)
    varying = np.flatnonzero(np.minimum(frequencies, 1 - frequencies) * n_draws >= 4)
    series = np.zeros((n_draws, len(varying) + 1))
    watched = np.isin(window.items, varying)
    series[window.owners[watched], varying.searchsorted(window.items[watched])] = 1.0
    series[:, -1] = window.sizes
    series -= series.mean(axis=0)
    series = series[:, series.any(axis=0)]
    if not series.size:
        return 2.5
    lags = range(1, min(_LAGS, n_draws // 4) + 1)
    covariances = sum((series[lag:] * series[:-lag]).sum(axis=0) for lag in lags)
    time = max(float(np.max(1 + 2 * covariances / (series**2).sum(axis=0))), 1.1)
    return 1 / np.arctanh(1 / time)
