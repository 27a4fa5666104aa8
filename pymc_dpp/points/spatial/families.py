"""The four families of stationary kernels (Lavancier, Møller and Rubak 2015)."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats

FAMILIES = ("gaussian", "matern", "cauchy", "bessel")
WITH_SMOOTHNESS = ("matern", "cauchy")


def ball_volume(dimension: int) -> float:
    return math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)


def sphere_areas(dimension: int, radii: Floats) -> Floats:
    return dimension * ball_volume(dimension) * radii ** (dimension - 1)


def log_unit_integral(family: str, dimension: int, smoothness: Any, gammaln: Any) -> Any:
    """Of the correlation over all space, at a length-scale of 1; in NumPy or PyTensor."""
    half = dimension / 2
    gaussian = np.float64(half * math.log(math.pi))
    if family == "gaussian":
        return gaussian
    if family == "bessel":
        return np.float64(-math.log(ball_volume(dimension)) - half * math.log(half / math.pi**2))
    ratio = gammaln(smoothness + half) - gammaln(smoothness)
    return gaussian + (np.log(2.0**dimension) + ratio if family == "matern" else -ratio)


def _matern(smoothness: float, t: Floats) -> Floats:
    with np.errstate(all="ignore"):
        t = np.asarray(t)
        logs, close = np.full(t.shape, -1000.0), t < 30 + 12 * math.sqrt(smoothness)
        own = t[close]  # the Bessel function is slow, and the rest is below 1e-12
        logs[close] = np.log(2 * scipy.special.kve(smoothness, own)) - own
        logs[close] += smoothness * np.log(own / 2)
        # The Bessel function overflows only where the first term of the series is enough.
        near = np.exp(-t * t / (4 * max(smoothness - 1, 1)))
        return np.where(np.isfinite(logs), np.exp(logs - math.lgamma(smoothness)), near)


def _ball_transform(dimension: int, z: Floats) -> Floats:
    """The mean of cos(z u₁) over the unit ball."""
    z = np.maximum(z, 1e-100)
    if dimension == 2:
        return 2 * scipy.special.j1(z) / z
    return np.sin(z) / z if dimension == 1 else 3 * scipy.special.spherical_jn(1, z) / z


class StationaryKernel(NamedTuple):
    """K(x, y) = intensity × correlation(‖x − y‖). A length-scale of 0 gives the Poisson process."""

    family: str
    dimension: int
    intensity: float
    lengthscale: float
    smoothness: float = 1.0

    @property
    def integral(self) -> float:
        """Of the correlation over all space."""
        unit = log_unit_integral(self.family, self.dimension, self.smoothness, math.lgamma)
        return math.exp(unit) * self.lengthscale**self.dimension

    @property
    def peak(self) -> float:
        """The spectrum at 0, where it is greatest. The law exists if this is at most 1."""
        return self.intensity * self.integral

    @property
    def bandwidth(self) -> float:
        """The frequency beyond which the spectrum is 0."""
        if self.family != "bessel" or not self.lengthscale:
            return math.inf
        return math.sqrt(self.dimension / 2) / (math.pi * self.lengthscale)

    def with_repulsion(self, repulsion: float) -> "StationaryKernel":
        largest = self._replace(lengthscale=1.0).peak ** (-1 / self.dimension)
        return self._replace(lengthscale=repulsion * largest)

    def correlation(self, distances: Any) -> Floats:
        if not self.lengthscale:
            return np.equal(distances, 0) * 1.0
        t = np.minimum(np.divide(distances, self.lengthscale), 1e100)
        if self.family == "gaussian":
            return np.exp(-t * t)
        if self.family == "matern":
            return _matern(self.smoothness, t)
        if self.family == "cauchy":
            return np.exp(-(self.smoothness + self.dimension / 2) * np.log1p(t * t))
        return _ball_transform(self.dimension, math.sqrt(2 * self.dimension) * t)

    def spectrum(self, frequencies: Any) -> Floats:
        """The Fourier transform of K, at the lengths of frequencies in cycles per unit."""
        k = 2 * np.pi * self.lengthscale * np.asarray(frequencies)
        if self.family == "gaussian":
            return self.peak * np.exp(-k * k / 4)
        if self.family == "matern":
            return self.peak * np.exp(-(self.smoothness + self.dimension / 2) * np.log1p(k * k))
        if self.family == "cauchy":
            return self.peak * _matern(self.smoothness, k)
        return self.peak * np.less(frequencies, self.bandwidth)
