"""An L-ensemble whose size has another law: a prior, or its own without the size 0."""

from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import scipy

from pymc_dpp._checks.errors import NoSuchLaw, Unresolved
from pymc_dpp._checks.tolerances import NEGLIGIBLE_SHARE, SIZE_SLACK
from pymc_dpp._compiled.arrays import Bools, Floats, Ints, Subsets
from pymc_dpp.finite.density import Density
from pymc_dpp.finite.solvers.base import Solver
from pymc_dpp.finite.solvers.ensemble import EnsembleSolver
from pymc_dpp.finite.solvers.samplers import accepted
from pymc_dpp.finite.solvers.spectral import LazySolver, SpectralSolver
from pymc_dpp.kernels.base import Kernel

_FREE_WORK, _LOG_UNDERFLOW = 3e7, 745.0
"""Past so many operations, some 30 ms, sizes whose probability rounds to 0 are left out."""
_LIKELY, _FEW = 3.0, 16
"""Starts keep near the first size that is within so many nats of the prior's mode."""
_MOST_LOST = 1e-3
_MOST_KEPT = 32
_LEAST_MEAN_SIZE, _LEAST_ACCEPTANCE = 0.5, 1e-5


class SizePriorSolver(Solver):
    """A mixture of k-DPPs on one kernel: P(S) = π(|S|) det L_S / e_|S|(L).

    Sizes count the included items. `log_prior` has an entry for each from 0 to M.
    """

    def __init__(
        self,
        kind: type[EnsembleSolver],
        kernel: Kernel,
        quality: Floats,
        include: Ints,
        log_prior: Floats,
    ) -> None:
        self.kernel, self.quality, self.include = kernel, quality, include
        self.n_items, self._log_prior = kernel.n_items, log_prior
        kind = SpectralSolver if kind is LazySolver else kind  # the eigenvalues are needed anyway
        self._make = partial(kind, kernel, quality, include)
        # No law at one scale is ever used, so take one at which no rounding matters.
        top = (kernel.log_diagonal + 2 * np.log(quality.clip(1e-150))).max()
        self._base = self._make(scale=float(np.exp(-top.clip(-700, 700))))
        self._base.require_all_sizes()
        self._require_weight(log_prior[len(include) :][: len(self._base.free_items) + 1])

    def _require_weight(self, log_prior: Floats) -> None:
        if log_prior.max() == -np.inf:
            given = len(self.include)
            raise NoSuchLaw(
                f"`size_prior` gives no weight to any size that `L` allows, from {given} to "
                f"{given + len(log_prior) - 1}. Sizes count the items in `include`."
            )

    @property
    def methods(self) -> tuple[str, ...]:
        return self._base.methods

    @cached_property
    def at_size(self) -> Any:
        """size -> the k-DPP's solver. They all share the kernel's factorisation."""
        make = self._make
        return lru_cache(_MOST_KEPT)(lambda size: make(k=size))

    @cached_property
    def log_totals(self) -> Floats:
        """The log of the sum of the minors of each size, up to the largest that is kept."""
        given, rank = len(self.include), self._base.rank
        self._require_weight(prior := self._log_prior[given:][: rank + 1])
        needed = np.flatnonzero(prior > prior.max() - _LOG_UNDERFLOW)[-1]
        free = int(_FREE_WORK / max(self._base.work_per_size, 1))
        count = min(np.flatnonzero(prior > -np.inf)[-1] + 1, max(needed, free), rank)
        return np.append(np.full(given, -np.inf), self._base.log_polynomials(int(count)))

    @cached_property
    def log_sizes(self) -> Floats:
        """The law of the size."""
        allowed = self.log_totals > -np.inf
        logs = np.where(allowed, self._log_prior[: len(allowed)], -np.inf)
        self._require_weight(logs[len(self.include) :])
        return logs - np.logaddexp.reduce(logs)

    @cached_property
    def density(self) -> Density:
        sizes, given = np.flatnonzero(self.log_sizes > -np.inf), len(self.include)
        # A common factor on the items changes nothing. This one keeps the moves' odds near 1.
        allowed = np.flatnonzero(self.log_totals > -np.inf)
        pair = allowed[: allowed.searchsorted(self.log_sizes.argmax()) + 2][-2:]
        log_scale = -np.diff(self.log_totals[pair]).sum() / max(int(np.ptp(pair)), 1)
        log_sizes = np.full(sizes[-1] + 2, -np.inf)
        log_sizes[sizes] = (
            self.log_sizes[sizes] - self.log_totals[sizes] - log_scale * (sizes - given)
        )
        weights, ends = self._base.item_weights(log_scale), (int(sizes[0]), int(sizes[-1]))
        return Density(weights, self._base.minors, 0.0, self.include, *ends, log_sizes)

    def require_resolved_sizes(self) -> None:
        base, given = self._base, len(self.include)
        if not isinstance(base, SpectralSolver):
            return
        prior = scipy.special.softmax(self._log_prior[given:][: len(base.free_items) + 1])
        if prior[base.rank + 1 :].sum() > _MOST_LOST and base.has_hidden_rank():
            raise Unresolved(
                f"`size_prior` has weight above {base.rank + given} items, where the eigenvalues "
                "of `L` are lost in rounding. Add to the diagonal of `L`, or keep the prior lower."
            )

    def size_probabilities(self) -> Floats:
        return np.pad(np.exp(self.log_sizes), (0, self.n_items + 1 - len(self.log_sizes)))

    @cached_property
    def _common_sizes(self) -> Floats:
        """Their probabilities, without a tail that no sum or draw would notice."""
        chances = np.exp(self.log_sizes)
        return np.trim_zeros(np.where(chances > NEGLIGIBLE_SHARE, chances, 0.0), "b")

    @cached_property
    def _small_sizes(self) -> Floats:
        """The same for the smallest likely ones. A heavy tail reaches far beyond any posterior."""
        first = np.argmax(self.log_sizes > self.log_sizes.max() - _LIKELY)
        chances = self._common_sizes[: 2 * first + _FEW + 1]
        return chances / chances.sum()

    def draw(self, rng: np.random.Generator, n_draws: int, method: str = "auto") -> Subsets:
        sizes = rng.choice(len(self._common_sizes), n_draws, p=self._common_sizes)
        offsets = np.append(0, sizes.cumsum())
        items = np.empty(offsets[-1], np.int64)
        for size in np.unique(sizes).tolist():
            places = offsets[:-1][sizes == size, None] + np.arange(size)
            items[places.ravel()] = self.at_size(size).draw(rng, len(places), method).items
        return Subsets(items, offsets)

    def start(self, rng: np.random.Generator) -> Ints:
        return self.at_size(int(rng.choice(len(self._small_sizes), p=self._small_sizes))).start(rng)

    def inclusion_probabilities(self) -> Floats:
        chances = self._common_sizes
        if isinstance(self._base, SpectralSolver):
            free = self._base.eigenvalues.inclusion_probabilities(chances[len(self.include) :])
            return self._with_included(free)
        sizes = np.flatnonzero(chances)
        return chances[sizes] @ [self.at_size(k).inclusion_probabilities() for k in sizes.tolist()]

    def rough_inclusion(self) -> Floats:
        sizes = np.flatnonzero(self._small_sizes)
        typical = sizes[
            sizes.searchsorted(sizes @ self._small_sizes[sizes]).clip(0, len(sizes) - 1)
        ]
        return self.at_size(int(typical)).rough_inclusion()

    def moments(self, values: Floats) -> tuple[float, float]:
        sizes = np.flatnonzero(self._common_sizes)
        means, variances = np.transpose([self.at_size(k).moments(values) for k in sizes.tolist()])
        mean = float((chances := self._common_sizes[sizes]) @ means)
        return mean, float(chances @ (variances + (means - mean) ** 2))

    def marginal(self) -> None:
        return None

    def gradient(self, name: str, subsets: Subsets, weights: Floats) -> Any:
        if name == "size_prior":
            return self._prior_gradient(subsets.sizes, weights)
        parts = []
        for size in np.unique(subsets.sizes).tolist() or [self.density.smallest]:
            own = subsets.sizes == size
            parts.append(self.at_size(size).gradient(name, subsets.take(own), weights[own]))
        return sum(parts)

    def _prior_gradient(self, sizes: Ints, weights: Floats) -> Floats:
        """In the weight of each size from 0 to M."""
        prior, allowed = np.exp(self._log_prior), np.ones(self.n_items + 1, dtype=bool)
        allowed[: len(self.log_totals)] = self.log_totals > -np.inf
        allowed[len(self.include) + self._base.rank + 1 :] = False
        counts = np.bincount(sizes, weights / prior[sizes], len(prior))
        return counts - allowed * weights.sum() / prior[allowed].sum()


class NonEmptySolver(Solver):
    """`base`, which includes no item by force, given that its subset is not empty."""

    def __init__(self, base: EnsembleSolver) -> None:
        self.base, self.n_items = base, base.n_items
        self.kernel, self.quality = base.kernel, base.quality
        if base.log_scale == -np.inf or not len(base.free_items) or not base.density.largest:
            raise NoSuchLaw("`nonempty` has probability zero: `L` gives only the empty subset.")

    @property
    def methods(self) -> tuple[str, ...]:
        return self.base.methods

    @cached_property
    def _chance(self) -> float:
        """Of the condition."""
        if not (chance := -np.expm1(-self.base.sampler.log_normaliser)) > 0:
            raise Unresolved("The chance of `nonempty` is lost in rounding. Raise `scale`.")
        return float(chance)

    def _log_normaliser(self) -> float:
        return self.base.sampler.log_normaliser + float(np.log(self._chance))

    @cached_property
    def density(self) -> Density:
        density = self.base.density
        if (stable := density.stable_form) is not None:  # whose subsets are all but never empty
            stable = replace(stable, smallest=1)
        return replace(density, smallest=1, log_normaliser=self._log_normaliser, stable_form=stable)

    @cached_property
    def _proposal(self) -> tuple[EnsembleSolver, float]:
        """A law at c ≥ 1 times the scale, whose subsets are often not empty, and log c."""
        base = self.base
        if base.rough_inclusion().sum() > _LEAST_MEAN_SIZE / 4:
            return base, 0.0
        log_scale = max(base.solve_scale(_LEAST_MEAN_SIZE, SIZE_SLACK), base.log_scale)
        law = type(base)(base.kernel, base.quality, base.include, scale=np.exp(log_scale))
        boost = log_scale - base.log_scale
        if not base.kernel.is_definite:  # it may have no subsets of one item, which are all kept
            acceptance = np.exp(boost + self._log_normaliser() - law.sampler.log_normaliser)
            if acceptance < _LEAST_ACCEPTANCE:
                raise Unresolved("Subsets that are `nonempty` are too rare to draw. Raise `scale`.")
        return law, boost

    def draw(self, rng: np.random.Generator, n_draws: int, method: str = "auto") -> Subsets:
        """By rejection. A proposal that is not empty is kept with chance c^(1 - size)."""
        law, boost = self._proposal

        def keeps(sizes: Ints) -> Bools:
            return (sizes > 0) & (rng.standard_exponential(len(sizes)) >= boost * (sizes - 1))

        return accepted(partial(law.draw, rng, method=method), keeps, n_draws, self.n_items)

    def inclusion_probabilities(self) -> Floats:
        return self._with_included(self.base.inclusion_probabilities() / self._chance)

    def rough_inclusion(self) -> Floats:
        rough = self.base.rough_inclusion()
        return self._with_included(rough / -np.expm1(-rough.sum()))

    def size_probabilities(self) -> Floats:
        probabilities = self.base.size_probabilities()
        probabilities[0] = 0.0
        return probabilities / probabilities.sum()

    def moments(self, values: Floats) -> tuple[float, float]:
        (mean, variance), chance = self.base.moments(values), self._chance
        return mean / chance, max(variance / chance - (mean / chance) ** 2 * (1 - chance), 0.0)

    def marginal(self) -> None:
        return None

    def gradient(self, name: str, subsets: Subsets, weights: Floats) -> Any:
        """-log(1 - P(∅)) has the gradient of log P(∅), times the odds of the empty subset."""
        with_empty = Subsets(subsets.items, np.append(subsets.offsets, len(subsets.items)))
        odds = (1 - self._chance) / self._chance
        return self.base.gradient(name, with_empty, np.append(weights, odds * weights.sum()))
