"""The limits of the Hermite, Laguerre and Jacobi ensembles."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.optimize import elementwise

from pymc_dpp._compiled.arrays import Floats


def angle_of(x: Any, low: Any, high: Any) -> Floats:
    """The θ in [0, π] with x = centre - radius cos θ, in which a square-root edge is smooth."""
    return 2 * np.arctan2(np.sqrt(np.maximum(x - low, 0)), np.sqrt(np.maximum(high - x, 0)))


class BoundedLaw(stats.rv_continuous):
    def _ppf(self, q: Floats, *shapes: Floats) -> Floats:
        """On whole arrays, where `rv_continuous` would solve for one quantile at a time."""

        def excess(x: Floats, q: Floats, *shapes: Floats) -> Floats:
            return self.cdf(x, *shapes) - q

        return elementwise.find_root(excess, self._get_support(*shapes), args=(q, *shapes)).x


def _arc_over_x(x: Any, low: Any, high: Any) -> Floats:
    """The integral up to x of √((high - t)(t - low)) / t."""
    angle = angle_of(x, low, high)
    turn = np.arctan2(np.sqrt(high) * np.sin(angle / 2), np.sqrt(low) * np.cos(angle / 2))
    arc = ((high - low) * np.sin(angle) + (high + low) * angle) / 2
    return arc - 2 * np.sqrt(low * high) * turn


class Semicircle(BoundedLaw):
    """Wigner's law on [-2, 2], with variance 1.

    For a `HermiteEnsemble`, `loc` is its `mu` and `scale` its `spread`.

    Parameters
    ----------
    loc, scale : float, optional
        As in SciPy.

    Examples
    --------
    >>> print(semicircle(loc=10, scale=3).std().round(6))
    3.0

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §5.5.2, on equilibrium measures, of which this is one.
    """

    def _pdf(self, x: Floats) -> Floats:
        return stats.semicircular.pdf(x, scale=2)

    def _cdf(self, x: Floats) -> Floats:
        return stats.semicircular.cdf(x, scale=2)


class MarchenkoPastur(BoundedLaw):
    """The spectrum of the covariance of m observations of n variables; `ratio` = n / m ≤ 1.

    For a `LaguerreEnsemble`, m = n - 1 + 2 alpha / β and `scale` = theta β m / 2.

    Parameters
    ----------
    ratio : float
        Above 0, and at most 1.
    loc, scale : float, optional
        As in SciPy.

    Examples
    --------
    >>> print(*marchenko_pastur(0.25).support())
    0.25 2.25

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §5.5.2, on equilibrium measures, of which this is one.
    """

    def _argcheck(self, ratio: Floats) -> Any:
        return (ratio > 0) & (ratio <= 1)

    def _get_support(self, ratio: Floats) -> tuple[Floats, Floats]:
        root = np.sqrt(abs(ratio))
        return (1 - root) ** 2, (1 + root) ** 2

    def _pdf(self, x: Floats, ratio: Floats) -> Floats:
        low, high = self._get_support(ratio)
        return np.sqrt((high - x) * _share(x, low)) / (2 * np.pi * ratio)

    def _cdf(self, x: Floats, ratio: Floats) -> Floats:
        return _arc_over_x(x, *self._get_support(ratio)) / (2 * np.pi * ratio)


class Wachter(BoundedLaw):
    """The limit of a `JacobiEnsemble`, whose shapes are `a` and `b` times β n / 2.

    Parameters
    ----------
    a, b : float
        Both ≥ 0. At 0 and 0 it is the arcsine law.
    loc, scale : float, optional
        As in SciPy.

    Examples
    --------
    >>> print(wachter(1, 1).cdf(0.5).round(6))
    0.5

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §5.5.2, on equilibrium measures, of which this is one.
    """

    def _argcheck(self, a: Floats, b: Floats) -> Any:
        return (a >= 0) & (b >= 0)

    def _get_support(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        return _lower_edge(a, b), 1 - _lower_edge(b, a)

    def _pdf(self, x: Floats, a: Floats, b: Floats) -> Floats:
        shares = _share(x, _lower_edge(a, b)) * _share(1 - x, _lower_edge(b, a))
        return (2 + a + b) * np.sqrt(shares) / (2 * np.pi)

    def _cdf(self, x: Floats, a: Floats, b: Floats) -> Floats:
        low, high = self._get_support(a, b)
        mirrored = _arc_over_x(1 - low, 1 - high, 1 - low) - _arc_over_x(1 - x, 1 - high, 1 - low)
        return (2 + a + b) * (_arc_over_x(x, low, high) + mirrored) / (2 * np.pi)


def _lower_edge(a: Floats, b: Floats) -> Floats:
    return (a / (np.sqrt(abs((1 + a) * (1 + a + b))) + np.sqrt(abs(1 + b)))) ** 2


def _share(x: Floats, edge: Floats) -> Floats:
    """(x - edge) / x², which is infinite at a hard edge."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(x > 0, np.maximum(x - edge, 0) / x / x, np.inf)


semicircle = Semicircle(momtype=0, a=-2, b=2, name="semicircle")
marchenko_pastur = MarchenkoPastur(momtype=0, name="marchenko_pastur")
wachter = Wachter(momtype=0, name="wachter")
