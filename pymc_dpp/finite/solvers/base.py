"""What a frozen process asks of the level below it."""

from functools import cached_property
from typing import Any

import numpy as np

from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints, Subsets
from pymc_dpp.finite.density import Density
from pymc_dpp.finite.exact.intermediate import BLOCK_METHODS, BlockSampler
from pymc_dpp.finite.exact.sketch import entries_of
from pymc_dpp.finite.exact.spectral import SPECTRAL_METHODS
from pymc_dpp.finite.solvers.samplers import Sampler, without_caches
from pymc_dpp.linalg.minors import Definite
from pymc_dpp.linalg.structured import DiagPlusLowRank

FACTORED_METHODS = (*SPECTRAL_METHODS, "sequential")


class Solver:
    """Computes with one law on the subsets of `n_items` items, which are plain numbers here.

    Whatever is costly is a cached property, which waits until it is first needed. A solver has a
    `density`, and either a `sampler` or its own form of each method that reads one.
    """

    n_items: int
    include: Ints = NO_ITEMS
    """The items that `sampler` leaves out, since every subset holds them."""
    k: int | None = None
    """The size on which the law is conditioned, if any."""

    __getstate__ = without_caches

    @cached_property
    def density(self) -> Density:
        raise NotImplementedError

    @cached_property
    def sampler(self) -> Sampler:
        raise NotImplementedError

    def gradient(self, name: str, subsets: Subsets, weights: Floats) -> Any:
        """Of Σ weight · logp in the argument `name`, where `ops/subsets` has no graph for that.

        Every subset must be possible.
        """
        raise NotImplementedError(f"This law has no gradient in `{name}`.")

    @property
    def methods(self) -> tuple[str, ...]:
        has_likelihood_kernel = isinstance(self.density.minors, Definite)
        return FACTORED_METHODS + BLOCK_METHODS * has_likelihood_kernel

    @cached_property
    def blocks(self) -> BlockSampler:
        density = self.density.stable_form or self.density
        assert isinstance(density.minors, Definite)
        size = density.largest - len(density.include)
        entries = entries_of(density.log_weights, density.minors, density.include)
        return BlockSampler(entries, size if density.smallest == density.largest else None)

    def draw(self, rng: np.random.Generator, n_draws: int, method: str = "auto") -> Subsets:
        source = self.blocks if method in BLOCK_METHODS else self.sampler
        free, include = source.draw(rng, n_draws, method), self.include
        if not len(include):
            return free
        draws = np.arange(n_draws + 1)
        keys = np.append(
            free.owners * self.n_items + free.items, draws[:-1, None] * self.n_items + include
        )
        return Subsets(np.sort(keys) % self.n_items, free.offsets + draws * len(include))

    def start(self, rng: np.random.Generator) -> Ints:
        return self.draw(rng, 1).items

    def require_resolved_sizes(self) -> None:
        """Raise if rounding has cut sizes off the law, as it does differently for each kernel."""

    def inclusion_probabilities(self) -> Floats:
        return self._with_included(self.sampler.inclusion_probabilities())

    def rough_inclusion(self) -> Floats:
        return self._with_included(self.sampler.rough_inclusion())

    def _with_included(self, probabilities: Floats) -> Floats:
        probabilities = probabilities.clip(0.0, 1.0)
        probabilities[self.include] = 1.0
        return probabilities

    def size_probabilities(self) -> Floats:
        density, given = self.density, len(self.include)
        free = self.sampler.size_probabilities()[: density.largest - given + 1]
        probabilities = np.zeros(self.n_items + 1)
        probabilities[given : given + len(free)] = free
        probabilities[: density.smallest] = 0.0
        return probabilities

    def moments(self, values: Floats) -> tuple[float, float]:
        """The mean and variance of the sum of `values` over the subset."""
        free = values.copy()
        free[self.include] = 0.0
        mean, variance = self.sampler.moments(free)
        return float(mean + values[self.include].sum()), max(float(variance), 0.0)

    def marginal(self) -> DiagPlusLowRank | None:
        """The marginal kernel as a diagonal plus a thin product, or None if the law has none."""
        if (kernel := self.sampler.marginal) is None:
            return None
        main = kernel.main.copy()
        main[self.include] = 1.0
        return DiagPlusLowRank(main, kernel.left, kernel.right)

    def quick_mode(self, size: int | None) -> Ints | None:
        """The greedy mode, if it can be found and trusted without `density`."""
        return None
