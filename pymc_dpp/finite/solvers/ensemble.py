"""What the solvers of laws with P(S) ∝ det L_S share: the conditions and the scale."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.tolerances import SIZE_SLACK, UNIT_NOISE
from pymc_dpp._compiled.arrays import Floats, Ints, Subsets, log_or_minus_inf
from pymc_dpp.finite.density import Density, Minors
from pymc_dpp.finite.sizes import solve_scale
from pymc_dpp.finite.solvers.base import Solver
from pymc_dpp.finite.solvers.samplers import Sampler
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.linalg.spectrum import Spectrum

_CLEAR_CHANCE = 1e-4
"""A size this likely has eleven digits above the noise of a Fourier transform."""


class EnsembleSolver(Solver, ABC):
    """The law of scale · diag(quality) L diag(quality), given that subsets hold `include`.

    Either `expected_size` sets the scale, or `k` fixes the size. An excluded item has quality 0.
    """

    def __init__(
        self,
        kernel: Kernel,
        quality: Floats,
        include: Ints,
        *,
        scale: float = 1.0,
        expected_size: float | None = None,
        k: int | None = None,
    ) -> None:
        self.kernel, self.quality, self.include, self._scale = kernel, quality, include, scale
        self.n_items, self.expected_size, self.k = kernel.n_items, expected_size, k
        self.log_weights = kernel.log_diagonal + 2 * log_or_minus_inf(quality)
        self.log_weights[include] = -np.inf
        self._check()

    @abstractmethod
    def _check(self) -> None:
        """Refuse arguments that give no law, as cheaply as the kernel allows."""

    @cached_property
    @abstractmethod
    def rank(self) -> int:
        """The most items that can join the included ones."""

    @property
    def _least_rank(self) -> int:
        """What the size asks of `rank`. A mean is below the largest size."""
        given = len(self.include)
        if self.k is not None:
            if self.k < given:
                raise NoSuchLaw(f"`k` is {self.k}, but `include` names {given} items.")
            return self.k - given
        if self.expected_size is not None and self.expected_size <= given:
            raise NoSuchLaw(
                f"`expected_size` is {self.expected_size:g}, but must exceed the {given} "
                "included items."
            )
        return 0 if self.expected_size is None else int(self.expected_size) + 1 - given

    def _require_rank(self, rank: int | None = None) -> None:
        least, rank = self._least_rank, self.rank if rank is None else rank
        if least <= max(rank, 0):
            return
        error = NoSuchLaw if least > len(self.free_items) else self._rank_error(least)
        rank += len(self.include)
        if self.k is not None:
            raise error(
                f"`k` is {self.k}, but the numerical rank of `L` on the allowed items is "
                f"{rank}. Lower `k`, or add to the diagonal of `L`."
            )
        raise error(
            f"`expected_size` is {self.expected_size:g}, but must lie below the numerical rank "
            f"of `L`, {rank}. Lower it, or add to the diagonal of `L`."
        )

    @abstractmethod
    def _rank_error(self, size: int) -> type[ValueError]:
        """The error for `size` free items, which is more than the numerical rank allows."""

    @abstractmethod
    def at_scale(self, log_scale: float) -> Sampler: ...

    @property
    @abstractmethod
    def minors(self) -> Minors: ...

    @property
    def free_items(self) -> Ints:
        return np.flatnonzero(self.log_weights > -np.inf)

    @cached_property
    def spectrum(self) -> Spectrum:
        """Of the kernel given `include`, without any nugget."""
        return self.kernel.spectrum(self.log_weights, self.include)

    @cached_property
    def _log_nuggets(self) -> Floats:
        return self.log_weights + log_or_minus_inf(self.kernel.nugget)

    @cached_property
    def _even_nugget(self) -> float | None:
        """The log of the weighted nugget, if all free items have the same."""
        logs = np.empty(0) if self.kernel.nugget is None else self._log_nuggets[self.free_items]
        is_even = len(logs) and logs.min() > -np.inf and np.ptp(logs) < UNIT_NOISE
        return float(logs[0]) if is_even else None

    def _split(self, log_scale: float) -> tuple[Spectrum, Floats | None, Floats]:
        """A sampler's spectrum and coins at this scale, and the logs of the scaled eigenvalues.

        A nugget d makes an item's coin, and leaves it 1 / (1 + d) of its weight. If that is the
        same for all, no eigenvector moves, and one spectrum serves every scale.
        """
        if self.kernel.nugget is None:
            return self.spectrum, None, self.spectrum.log_values + log_scale
        coins = self._log_nuggets + log_scale
        if self._even_nugget is not None:
            shift = log_scale - np.logaddexp(0.0, self._even_nugget + log_scale)
            return self.spectrum, coins, self.spectrum.log_values + shift
        log_weights = self.log_weights + log_scale - np.logaddexp(0.0, coins)
        spectrum = self.kernel.spectrum(log_weights, self.include)
        return spectrum, coins, spectrum.log_values

    def _mean_size_at(self, log_scale: float) -> float:
        return self.at_scale(log_scale).mean_size

    def solve_scale(self, mean_size: float, slack: float = 0.0) -> float:
        """The log-scale at which so many items join the included ones, on average."""
        self._require_rank()
        top = self.log_weights.max()
        guess = 0.0
        if top > -np.inf:  # the mean size is near the trace, while both are small
            guess = np.log(max(mean_size, slack / 2) / np.exp(self.log_weights - top).sum()) - top
        return solve_scale(self._mean_size_at, mean_size, float(guess), slack)

    @cached_property
    def log_scale(self) -> float:
        if self.expected_size is None:
            return float(log_or_minus_inf(self._scale))
        return self.solve_scale(self.expected_size - len(self.include))

    @cached_property
    def sampler(self) -> Sampler:
        self._require_rank()
        if self.k is None:
            return self.at_scale(self.log_scale)
        return self._at_size(self.k - len(self.include))

    def _at_size(self, size: int) -> Sampler:
        log_scale = self.solve_scale(size, SIZE_SLACK)
        return replace(self.at_scale(log_scale), size=size, log_tilt=log_scale)

    def require_all_sizes(self) -> None:
        """Refuse a kernel too large for `log_polynomials`."""

    @property
    def work_per_size(self) -> float:
        """Of `log_polynomials`, in operations."""
        return float(self.n_items**3)

    def log_polynomials(self, count: int) -> Floats:
        """The log of the sum of the minors of 0, 1, ..., `count` items beside the included ones.

        The scale that makes one size likely also gives the sizes around it.
        """
        logs = np.full(count + 1, np.nan)
        for size in range(count + 1):
            if np.isnan(logs[size]):
                try:
                    law = self._at_size(size)
                    logs[size] = law.log_normaliser
                except NoSuchLaw:
                    logs[size] = -np.inf
                    continue
                chances = law.all_sizes[: count + 1]
                near = size + 1 + np.flatnonzero(chances[size + 1 :] > _CLEAR_CHANCE)
                logs[near] = law.log_total + np.log(chances[near]) - near * law.log_tilt
        return logs

    @cached_property
    def density(self) -> Density:
        log_normaliser = partial(getattr, self.sampler, "log_normaliser")
        return self._with_stable_form(self._density(self.rank, log_normaliser))

    def _with_stable_form(self, density: Density) -> Density:
        return density

    def _density(self, rank: int, log_normaliser: float | Callable[[], float]) -> Density:
        given = len(self.include)
        sizes = (given, given + rank) if self.k is None else (self.k, self.k)
        weights = self.item_weights(self.log_scale)
        return Density(weights, self.minors, log_normaliser, self.include, *sizes)

    def item_weights(self, log_scale: float) -> Floats:
        log_weights = self.log_weights + log_scale
        log_weights[self.include] = 0.0  # theirs would only cancel
        return log_weights

    def gradient(self, name: str, subsets: Subsets, weights: Floats) -> Any:
        sampler = self.sampler
        per_log_scale = per_size = 0.0
        if name == "scale" or self.expected_size is not None:
            per_log_scale = float(weights @ (subsets.sizes - len(self.include) - sampler.mean_size))
        if name == "scale":
            return per_log_scale / self._scale if self._scale else 0.0
        if self.expected_size is not None:
            per_size = per_log_scale / sampler.size_covariances.sum()
        if name == "expected_size":
            return per_size
        if name != "quality":
            return super().gradient(name, subsets, weights)
        counts = np.bincount(subsets.items, weights[subsets.owners], self.n_items)
        excess = counts - weights.sum() * self.inclusion_probabilities()
        if per_size:  # whatever raises the mean size lowers the scale that was solved for
            excess -= per_size * sampler.size_covariances
        return 2 * excess / np.where(self.quality > 0, self.quality, np.inf)
