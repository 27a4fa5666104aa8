"""A kernel with its qualities and conditions applied, at any overall scale."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq

from pymc_dpp.finite.density import Density
from pymc_dpp.finite.items import as_items
from pymc_dpp.finite.mixture import FixedSizeMixture, Mixture
from pymc_dpp.finite.nugget import FixedSizeNuggetMixture, NuggetMixture
from pymc_dpp.kernels.convert import as_kernel
from pymc_dpp.kernels.inputs import agreed_labels, as_floats, describe, item_labels
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.arrays import NO_ITEMS, Floats, log_or_minus_inf, normalise_rows
from pymc_dpp.linalg.minors import UnitMatrix
from pymc_dpp.linalg.polynomials import selection_table
from pymc_dpp.linalg.spectrum import Spectrum, weighted_spectrum

_STEEP = np.log(1e11)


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

    def density(self, log_scale: float, log_normaliser: float, size: int | None) -> Density:
        """The law at a scale, with `size` free items or any number."""
        given = len(self.include)
        sizes = (given, given + self.rank) if size is None else (given + size, given + size)
        flat = self._flattened(log_scale, size) if self.kernel.nugget is None else None
        steady = Density(*flat, self.include, *sizes) if flat else None
        log_weights = self.log_weights + log_scale
        log_weights[self.include] = 0.0  # theirs would only cancel
        unit = self.kernel.unit
        return Density(log_weights, unit, log_normaliser, self.include, *sizes, steady=steady)

    def _flattened(
        self, log_scale: float, size: int | None
    ) -> tuple[Floats, UnitMatrix, float] | None:
        """A better conditioned form, if typical subsets are nearly singular.

        Their minors would drown in rounding. But an eigenvector whose odds of being chosen
        exceed 1e8 is all but sure, so capping them there changes the law by about 1e-8.
        """
        logits = self.spectrum.log_values + log_scale
        count = int((logits > -3).sum()) if size is None else size
        if not count:
            return None
        edge = np.sort(logits)[-count]
        if logits.max() - edge < _STEEP:
            return None
        even = np.where(self.kernel.log_diagonal > -np.inf, 0.0, -np.inf)
        unit = np.sort(weighted_spectrum(self.kernel.factor, even, NO_ITEMS).log_values)
        if unit[-1] - unit[-min(count + len(self.include), len(unit))] < _STEEP:
            return None  # only the weights are steep, and they stay out of the minors
        logits = logits.clip(max=np.log(1e8) + (edge if size else max(edge, 0.0)))
        if size:
            logits -= edge
        own = np.zeros((self.kernel.n_items, len(self.include)))
        own[self.include, np.arange(len(self.include))] = 1.0
        kernel = LowRank(np.hstack([self.spectrum.vectors * np.exp(logits / 2), own]))
        normaliser = selection_table(logits, size)[1][-1] if size else np.logaddexp(0, logits).sum()
        return kernel.log_diagonal, kernel.unit, float(normaliser)

    @cached_property
    def given_any_size(self) -> Density:
        """P(S | its size), for a k-DPP whose k is a variable."""
        if self.kernel.unit.is_identity:
            log_values, log_included = self.log_weights[self.log_weights > -np.inf], 0.0
        else:
            spectrum = self.spectrum if self.kernel.nugget is None else self._dense_spectrum()
            log_values, log_included = spectrum.log_values, spectrum.log_included
        log_weights = self.log_weights.copy()
        log_weights[self.include] = 0.0
        given, rank = len(self.include), len(log_values)
        log_sizes = np.pad(-selection_table(log_values, rank)[1], (given, 1))
        unit = self.kernel.unit
        return Density(
            log_weights, unit, log_included, self.include, given, given + rank, log_sizes
        )

    def _dense_spectrum(self) -> Spectrum:
        """Every size at once needs every eigenvalue."""
        return as_kernel(self.kernel.to_dense(), "L").spectrum(self.log_weights, self.include)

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
