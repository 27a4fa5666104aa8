"""A kernel with its qualities and conditions applied, at any overall scale."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq

from pymc_dpp.finite.items import as_items
from pymc_dpp.finite.mixture import FixedSizeMixture, Mixture
from pymc_dpp.finite.nugget import FixedSizeNuggetMixture, NuggetMixture
from pymc_dpp.kernels.convert import as_kernel
from pymc_dpp.kernels.inputs import agreed_labels, as_floats, describe, item_labels
from pymc_dpp.linalg.arrays import Floats, log_or_minus_inf, normalise_rows
from pymc_dpp.linalg.spectrum import Spectrum, weighted_spectrum


class WeightedKernel:
    """diag(quality) L diag(quality) on the items not excluded, given the included ones."""

    def __init__(self, L: Any, quality: Any, include: Any, exclude: Any) -> None:
        self.kernel = kernel = as_kernel(L, "L")
        self.labels = kernel.labels
        self.log_weights = kernel.log_diagonal.copy()
        if quality is not None:
            self.log_weights += 2 * log_or_minus_inf(self._checked(quality))
        self.include = as_items(include, "include", kernel.n_items, self.labels)
        self.log_weights[as_items(exclude, "exclude", kernel.n_items, self.labels)] = -np.inf
        if len(barred := self.include[self.log_weights[self.include] == -np.inf]):
            raise ValueError(
                f"`include` has probability zero: item {describe(self.labels, barred[0])} is in "
                "`exclude`, or has a zero in `quality` or on the diagonal of `L`."
            )
        self.log_weights[self.include] = -np.inf

    def _checked(self, quality: Any) -> Floats:
        values = as_floats(quality, "quality", ndim=1)
        if len(values) != self.kernel.n_items:
            raise ValueError(
                f"`quality` has {len(values)} entries, but `L` has {self.kernel.n_items} items."
            )
        if (values < 0).any():
            raise ValueError(f"`quality` must not be negative, but it holds {values.min():g}.")
        labels = item_labels(quality, 0, "quality")
        self.labels = agreed_labels({"`L`": self.labels, "`quality`": labels})
        return values

    def item_weights(self, log_scale: float) -> Floats:
        """Log-weights for a `Density`. Those of included items would only cancel."""
        log_weights = self.log_weights + log_scale
        log_weights[self.include] = 0.0
        return log_weights

    @cached_property
    def spectrum(self) -> Spectrum:
        return self.kernel.spectrum(self.log_weights, self.include)

    @cached_property
    def rank(self) -> int:
        """The most items that can join the included ones."""
        if self.kernel.nugget is None:
            return self.spectrum.rank
        independent = (self.kernel.nugget > 0) & (self.log_weights > -np.inf)
        others = np.where(independent | (self.log_weights == -np.inf), -np.inf, 0.0)
        forced = self.include[self.kernel.nugget[self.include] == 0]
        rank = 0
        if (others == 0).any():
            rank = weighted_spectrum(self.kernel.factor, others, forced).rank
        return int(independent.sum()) + rank

    @cached_property
    def _nugget_factor(self) -> tuple[Floats, Floats]:
        """The factor with a column for the nugget of each included item, and its rows' lengths."""
        assert self.kernel.nugget is not None
        own = np.zeros((self.kernel.n_items, len(self.include)))
        own[self.include, np.arange(len(self.include))] = self.kernel.nugget[self.include] ** 0.5
        factor = np.hstack([self.kernel.factor, own])
        return factor, normalise_rows(factor)

    def at_scale(self, log_scale: float) -> Mixture | NuggetMixture:
        if self.kernel.nugget is None:
            return Mixture(self.spectrum, self.spectrum.log_values + log_scale)
        factor, lengths = self._nugget_factor
        log_weights = self.log_weights + log_scale
        logits = log_weights + log_or_minus_inf(self.kernel.nugget)
        log_weights += 2 * log_or_minus_inf(lengths) - np.logaddexp(0.0, logits)
        spectrum = weighted_spectrum(factor, log_weights, self.include)
        return NuggetMixture(Mixture(spectrum, spectrum.log_values), logits)

    def at_size(self, size: int) -> FixedSizeMixture | FixedSizeNuggetMixture:
        if self.kernel.nugget is None:
            return FixedSizeMixture(self.spectrum, size)
        likely = float(np.clip(size, 0.25, self.rank - 0.25))
        log_scale = self.solve_scale(likely, tolerance=0.01) if self.rank else 0.0
        tilted = self.at_scale(log_scale)
        assert isinstance(tilted, NuggetMixture)
        return FixedSizeNuggetMixture(tilted, log_scale, size)

    def solve_scale(self, mean_size: float, tolerance: float = 1e-13) -> float:
        """The log-scale at which so many items join the included ones, on average."""

        def excess(log_scale: float) -> float:
            return self.at_scale(log_scale).mean_size - mean_size

        # The mean size is below the trace, so this is below the root.
        low = np.log(mean_size) - np.logaddexp.reduce(self.log_weights) - 1.0
        for width in 2.0 ** np.arange(1, 12):
            if excess(low + width) >= 0:
                return float(brentq(excess, low, low + width, xtol=tolerance))
            low += width
        raise ValueError(f"`expected_size` is too close to the rank of `L`, {self.rank}.")
