"""Real symmetric kernels, weighted and conditioned through their spectrum."""

from functools import cached_property
from typing import Any

import numpy as np

from pymc_dpp.finite.density import Density
from pymc_dpp.finite.fixed_size import GivenSize, SpectralGivenSize
from pymc_dpp.finite.mixture import Mixture, NuggetMixture
from pymc_dpp.finite.weighted import WeightedKernel
from pymc_dpp.kernels.convert import as_kernel
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.arrays import NO_ITEMS, Floats, Subsets, log_or_minus_inf
from pymc_dpp.linalg.inverses import definite_gradient
from pymc_dpp.linalg.polynomials import selection_table
from pymc_dpp.linalg.spectrum import Spectrum, weighted_spectrum

_STEEP = np.log(1e11)


class WeightedSymmetric(WeightedKernel):
    recomputed = ("spectrum", "_nugget_factor", "given_any_size")

    @cached_property
    def spectrum(self) -> Spectrum:
        """With a nugget this needs the dense matrix, so draws and normalisers never ask for it."""
        kernel = self.kernel
        kernel = kernel if kernel.nugget is None else as_kernel(kernel.to_dense(), "L")
        if kernel.nugget is None:
            return kernel.spectrum(self.log_weights, self.include)
        free = np.flatnonzero(self.log_weights > -np.inf)  # a diagonal matrix
        return Spectrum(self.log_weights[free], np.eye(kernel.n_items).take(free, axis=1))

    @cached_property
    def rank(self) -> int:  # type: ignore[override]
        if self.kernel.nugget is None:
            return self.spectrum.rank
        independent = (self.kernel.nugget > 0) & (self.log_weights > -np.inf)
        others = np.where(independent | (self.log_weights == -np.inf), -np.inf, 0.0)
        forced = self.include[self.kernel.nugget[self.include] == 0]
        rank = 0
        if (others == 0).any():
            rank = weighted_spectrum(self.kernel.factor, others, forced).rank
        return int(independent.sum()) + rank

    def _own_columns(self, lengths: Floats | float) -> Floats:
        """A feature for each included item that no other item has."""
        own = np.zeros((self.kernel.n_items, len(self.include)))
        own[self.include, np.arange(len(self.include))] = lengths
        return own

    @cached_property
    def _nugget_factor(self) -> Floats:
        """The factor, with the nuggets of the included items."""
        assert self.kernel.nugget is not None
        own = self._own_columns(np.sqrt(self.kernel.nugget[self.include]))
        return np.hstack([self.kernel.factor, own]) if own.size else self.kernel.factor

    def at_scale(self, log_scale: float) -> Mixture | NuggetMixture:
        if self.kernel.nugget is None:
            return Mixture(self.spectrum, self.spectrum.log_values + log_scale)
        log_weights = self.log_weights + log_scale
        logits = log_weights + log_or_minus_inf(self.kernel.nugget)
        log_weights -= np.logaddexp(0.0, logits)
        spectrum = weighted_spectrum(self._nugget_factor, log_weights, self.include)
        return NuggetMixture(Mixture(spectrum, spectrum.log_values), logits)

    def at_size(self, size: int) -> GivenSize:
        if self.kernel.nugget is None:
            return SpectralGivenSize(self.spectrum, size)
        return super().at_size(size)

    def density(self, log_scale: float, log_normaliser: float, size: int | None) -> Density:
        steady = None
        if self.kernel.nugget is None:
            if size is None and self.spectrum.log_dropped + log_scale > np.log(1e-3):
                raise ValueError(
                    "`L` has directions too small beside its largest to resolve in double "
                    "precision, yet large enough to matter at this scale. Bring the columns of "
                    "its features, or its eigenvalues, to closer sizes."
                )
            steady = self._flattened(log_scale, size)
        weights, unit = self.item_weights(log_scale), self.kernel.unit
        return Density(
            weights, unit, log_normaliser, self.include, *self.sizes(size), steady=steady
        )

    def _flattened(self, log_scale: float, size: int | None) -> Density | None:
        """A better conditioned form, if typical subsets are nearly singular.

        Their minors would drown in rounding. But an eigenvector whose odds of being chosen
        exceed 1e8 is all but sure, so capping them there changes the law by about 1e-8.
        """
        logits = self.spectrum.log_values + log_scale
        count = int((logits > -3).sum()) if size is None else size
        if not count or logits.max() - (edge := np.sort(logits)[-count]) < _STEEP:
            return None
        even = np.where(self.kernel.log_diagonal > -np.inf, 0.0, -np.inf)
        unit = np.sort(weighted_spectrum(self.kernel.factor, even, NO_ITEMS).log_values)
        if unit[-1] - unit[-min(count + len(self.include), len(unit))] < _STEEP:
            return None  # only the weights are steep, and they stay out of the minors
        if size is None:
            logits = logits.clip(max=np.log(1e8) + max(edge, 0.0))
            log_normaliser = np.logaddexp(0.0, logits).sum()
        else:
            logits = (logits - edge).clip(max=np.log(1e8))
            log_normaliser = selection_table(logits, size)[1][-1]
        features = self.spectrum.vectors * np.exp(logits / 2)
        kernel = LowRank(np.hstack([features, self._own_columns(1.0)]))
        return Density(
            kernel.log_diagonal, kernel.unit, log_normaliser, self.include, *self.sizes(size)
        )

    @cached_property
    def given_any_size(self) -> Density:
        """P(S | its size), for a k-DPP whose k is a variable."""
        log_values, log_included = self.log_weights[self.log_weights > -np.inf], 0.0
        if not self.kernel.unit.is_identity:
            log_values, log_included = self.spectrum.log_values, self.spectrum.log_included
        log_sizes = np.pad(-selection_table(log_values, self.rank)[1], (len(self.include), 1))
        weights, unit = self.item_weights(0.0), self.kernel.unit
        return Density(weights, unit, log_included, self.include, *self.sizes(None), log_sizes)

    def minors_gradient(self, subsets: Subsets, weights: Floats) -> Any:
        return definite_gradient(self.kernel.unit, self.kernel.log_diagonal, subsets, weights)
