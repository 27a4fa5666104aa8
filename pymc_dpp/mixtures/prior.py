"""The prior of a mixture, and the units that it takes from the data."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from pymc_dpp._checks.inputs import describe
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.points.determinants.gaussian_gram import log_mean_gram

CONCENTRATION = 2.0
"""The shape of each mass's Gamma law, and so the Dirichlet parameter of the weights."""
SPREAD = 2.2
"""The standard deviation of a mean taken at random, in standard units."""
_REACH = 8.0
"""The default length-scale, times the number of means that lie along a side."""
NU_SHAPE, NU_RATE = 2.0, 0.1
"""Of the Gamma prior on a Student-t's degrees of freedom."""
TYPICAL_VARIANCE = 0.5
"""Of a component, in standard units. Its prior is weak."""
_LEAST_WIDTH, _LEAST_WIDTH_WITH_TIES = 1e-3, 0.02
"""Of a component, in standard units."""
_FAR, _TOO_FAR = 3.0, 1e5
SIGMA, LENGTHSCALE, MEANS_CONSTANT, EXCESS_CONSTANT = range(4)
"""The rows of `Prior.by_size`."""


class Units(NamedTuple):
    centre: Floats
    scale: Floats
    floor: Floats
    """The least variance of a component along each column, in standard units."""


def units_of(rows: Floats, index: pd.Index | None, columns: pd.Index | None) -> Units:
    n, d = rows.shape
    units = Units(np.zeros(d), np.ones(d), np.full(d, _LEAST_WIDTH**2))
    for axis, values in enumerate(rows.T if n else ()):
        name = "`observed`" if d == 1 else f"Column {describe(columns, axis)} of `observed`"
        if np.ptp(values) <= 1e-13 * np.abs(values).max():
            raise ValueError(
                f"{name} is constant, so it has no scale and no clusters. "
                + ("Leave it out." if d > 1 < n else "It needs rows that differ.")
            )
        bulk = _without_outliers(np.sort(values))
        centre, extent = bulk.mean(), np.ptp(bulk)
        scale = extent * ((bulk - centre) / extent).std()
        if not 1e-100 < scale < 1e100:
            raise ValueError(f"{name} has a scale of {scale:.1g}. Use units that bring it near 1.")
        standard = (values - centre) / scale
        if abs(standard[row := int(np.abs(standard).argmax())]) > _TOO_FAR:
            raise ValueError(
                f"{name} has an outlier in row {describe(index, row)}: {values[row]:g} lies more "
                f"than {_TOO_FAR:,.0f} standard deviations from the other rows. Correct that row, "
                "or leave it out."
            )
        units.centre[axis], units.scale[axis] = centre, scale
        units.floor[axis] = _least_width(standard) ** 2
    return units


def _without_outliers(ordered: Floats) -> Floats:
    """A few far rows must not set the scale, but a far cluster must, however small its share."""
    few = 1 + math.isqrt(len(ordered)) // 3
    low, high = ordered[min(few, len(ordered) - 1)], ordered[-1 - min(few, len(ordered) - 1)]
    if high <= low or len(ordered) < 8:
        return ordered
    margin = _FAR * (high - low)
    return ordered[(ordered >= low - margin) & (ordered <= high + margin)]


def _least_width(values: Floats) -> float:
    """Tied values reward a component for shrinking onto them, without end.

    On a grid of step h, components of width w that sit on the grid gain about 2 exp(-2π²w²/h²) a
    row over a smooth density. This is the width at which all the rows together gain 1.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == len(values):
        return _LEAST_WIDTH
    step = np.quantile(np.diff(distinct), 0.25)  # the tails of a grid have holes
    width = step * np.sqrt(np.log(2 * counts[counts > 1].sum()) / 2) / np.pi
    return max(width, _LEAST_WIDTH_WITH_TIES)


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """The arrays have an entry for each number of components, from 0 to the number of slots."""

    units: Units
    sizes: Floats
    """Their probabilities."""
    sigmas: Floats
    lengthscales: Floats

    @classmethod
    def build(cls, units: Units, sizes: Floats, lengthscale: float | None) -> "Prior":
        """Repulsion pushes means outwards, so `sigma` gives way, and the spread stays the same."""
        k, d = np.arange(len(sizes)).clip(1), len(units.scale)
        lengthscales = (
            _REACH / k ** (1 / min(d, 2)) if lengthscale is None else np.full(len(k), lengthscale)
        )
        sigmas = [_sigma_for(*law, d) for law in zip(lengthscales, k, strict=True)]
        return cls(units, sizes, np.array(sigmas), lengthscales)

    @property
    def n_slots(self) -> int:
        return len(self.sizes) - 1

    @property
    def dimension(self) -> int:
        return len(self.units.scale)

    @property
    def degrees(self) -> float:
        """Each excess of a covariance over the floor is inverse Wishart(degrees, Ψ)."""
        return self.dimension + 2.0

    @property
    def scale_degrees(self) -> float:
        """Ψ is Wishart(scale_degrees, I / scale_rate)."""
        return self.dimension + 9.0

    @property
    def scale_rate(self) -> float:
        return self.scale_degrees / (self.degrees * TYPICAL_VARIANCE)

    @cached_property
    def by_size(self) -> Floats:
        """For compiled code. A last column of -∞ rules out one component more than the slots."""
        table = np.full((4, self.n_slots + 2), -np.inf)
        for k in range(self.n_slots + 1):
            constants = self._means_constant(k), self.excess_constant(k)
            table[:, k] = self.sigmas[k], self.lengthscales[k], *constants
        return table

    def _means_constant(self, k: int) -> float:
        """The log of P(k), times the constant in the density of k unordered means."""
        if not self.sizes[k]:
            return -np.inf
        sigma, d = self.sigmas[k], self.dimension
        result = (
            np.log(self.sizes[k]) + math.lgamma(k + 1) - k * d * np.log(2 * np.pi * sigma**2) / 2
        )
        ratio = self.lengthscales[k] / sigma
        return float(result - log_mean_gram(ratio, k, d)[0] if ratio else result)

    def excess_constant(self, k: int) -> float:
        """The log of the constant in the density of k excesses W, with Ψ integrated out.

        That is Π|W|^(-(degrees + d + 1)/2) |scale_rate I + ΣW⁻¹|^(-(scale_degrees + k degrees)/2).
        """
        d, own, common = self.dimension, self.degrees / 2, self.scale_degrees / 2
        logs = scipy.special.multigammaln(np.array([common + k * own, own, common]), d)
        return float(logs @ [1, -k, -1] + common * d * np.log(self.scale_rate))


def _sigma_for(lengthscale: float, k: int, d: int) -> float:
    """The means' sum of squares has the mean σ² (k d + σ ∂ log Z / ∂σ), for the normaliser Z."""

    def excess(sigma: float) -> float:
        ratio = lengthscale / sigma
        return sigma**2 * (1 - ratio * log_mean_gram(ratio, k, d)[1] / (k * d)) - SPREAD**2

    if not lengthscale or k == 1 or excess(SPREAD) <= 0:
        return SPREAD
    return float(scipy.optimize.brentq(excess, SPREAD / (k + 1), SPREAD, rtol=1e-9))
