"""The equilibrium measure of a polynomial potential, on any number of intervals."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, polynomial
from scipy import optimize, special

from pymc_dpp._checks.inputs import as_count, as_positive
from pymc_dpp._checks.tolerances import (
    CLOSED_GAP,
    EDGE_RESIDUAL,
    EDGE_STEP,
    EULER_LAGRANGE,
    FLAT_EDGE,
)
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.limits.classical import BoundedLaw, angle_of
from pymc_dpp.limits.edge import tracy_widom
from pymc_dpp.points.line.potential import (
    Potential,
    as_coefficients,
    determinantal,
    real_roots,
    substituted,
)

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(200)
_ANGLES, _ANGLE_WEIGHTS = np.pi / 2 * (1 + _NODES), np.pi / 2 * _WEIGHTS
_GUIDE_POINTS = 300


class Cuts:
    """The intervals, or cuts, that hold the measure of W: trial `edges`, and the terms of W'.

    With R the monic polynomial whose roots are the edges, the density is |h| √|R| / 2π, where h is
    the polynomial part of W' / √R. The edges make W' - h √R decay as 2 / z, and make the effective
    potential, whose slope is h √R, the same on all cuts.
    """

    def __init__(self, slope: Floats, edges: Floats) -> None:
        self.slope, self.edges, count = slope, edges, len(edges) // 2
        orders = np.arange(len(slope) + 1)
        series = slope[::-1]  # of W' / √R, in falling powers of z
        for edge in edges:
            series = np.convolve(series, special.binom(-0.5, orders) * (-edge) ** orders)
        split = len(slope) - count
        self.h, self._tail = series[:split][::-1], series[split : split + count + 1]

    def force(self, x: Any) -> Any:
        """Off the cuts, the slope of the effective potential. On them, 2π times the density."""
        differences = np.asarray(x)[..., None] - self.edges
        sign = (-1) ** ((differences < 0).sum(axis=-1) // 2)
        return sign * polynomial.polyval(x, self.h) * np.sqrt(abs(differences).prod(axis=-1))

    def integral(self, low: float, high: float) -> float:
        radius = (high - low) / 2
        forces = self.force(low + radius * (1 - np.cos(_ANGLES)))
        return radius * (forces * np.sin(_ANGLES)) @ _ANGLE_WEIGHTS

    def residuals(self) -> Floats:
        gaps = [self.integral(*gap) for gap in self.edges[1:-1].reshape(-1, 2)]
        return np.concatenate([self._tail[:-1], self._tail[-1:] - 2, gaps])

    def correction(self) -> Floats | None:
        """Edges for one more cut, if a density is negative or a lower place lies empty."""
        roots = real_roots(self.h) if len(self.h) > 1 else np.empty(0)
        for low, high in pairwise(roots):
            middle, radius = (low + high) / 2, (high - low) / np.sqrt(2)
            on_a_cut = np.searchsorted(self.edges, middle) % 2
            if on_a_cut and self.force(middle) * np.ptp(self.edges) < -EULER_LAGRANGE:
                return np.array([middle - radius, middle + radius])
        for root in roots:
            place = np.searchsorted(self.edges, root)
            edge = self.edges[max(place - 1, 0)]
            if place % 2 == 0 and (depth := -self.integral(edge, root)) > EULER_LAGRANGE:
                radius = abs(root - edge) * min(np.sqrt(depth), 1) / 10
                return np.array([root - radius, root + radius])
        return None


def _solve_cuts(slope: Floats, guesses: list[Floats]) -> Cuts:
    """The solution that passes the Euler–Lagrange conditions, which only the true one does."""
    for edges in guesses:
        for _ in slope:
            if len(edges) > len(slope) + 1:
                break
            found = optimize.root(
                lambda e: Cuts(slope, np.sort(e)).residuals(), edges, tol=EDGE_STEP
            )
            cuts = Cuts(slope, np.sort(found.x))
            masses = np.array([cuts.integral(*cut) for cut in cuts.edges.reshape(-1, 2)])
            error = max(abs(masses.sum() / (2 * np.pi) - 1), abs(found.fun).max())
            if not error < EDGE_RESIDUAL:
                break
            if len(closed := np.flatnonzero(np.diff(cuts.edges)[1::2] < CLOSED_GAP)):
                edges = np.delete(cuts.edges, 2 * closed[0] + np.array([1, 2]))
            elif (extra := cuts.correction()) is not None:
                edges = np.sort(np.append(cuts.edges, extra))
            elif (masses > 0).all():
                return cuts
            else:
                break
    raise ArithmeticError(
        "The edges for this `potential` could not be found. That happens where a cut is about to "
        "open or close: change a coefficient slightly."
    )


class EquilibriumMeasure(BoundedLaw):
    """What `equilibrium` returns. `edges` has a row (from, to) for each part of the support.

    Examples
    --------
    >>> print(equilibrium([0, 0, 0.5]).var().round(6))
    1.0
    """

    def __init__(
        self, cuts: Cuts, centre: float, radius: float, n: int, beta: float, **options: Any
    ) -> None:
        self._cuts, self._centre, self._radius, self._n, self._beta = cuts, centre, radius, n, beta
        self.edges = centre + radius * cuts.edges.reshape(-1, 2)
        self._masses = [
            Chebyshev.interpolate(self._per_angle, 200, [0, np.pi], args=(cut,)).integ(lbnd=0)
            for cut in self.edges
        ]
        bounds = {"a": self.edges[0, 0], "b": self.edges[-1, 1], "name": "equilibrium"}
        super().__init__(**options | bounds)

    def _updated_ctor_param(self) -> dict[str, Any]:
        """SciPy builds a copy from these when it freezes a distribution."""
        own = {
            name: getattr(self, f"_{name}") for name in ("cuts", "centre", "radius", "n", "beta")
        }
        return dict(super()._updated_ctor_param()) | own

    def _pdf(self, x: Floats) -> Floats:
        force = self._cuts.force((x - self._centre) / self._radius)
        on_a_cut = np.searchsorted(self.edges.ravel(), x) % 2
        return on_a_cut * abs(force) / (2 * np.pi * self._radius)

    def _per_angle(self, angles: Floats, cut: Floats) -> Floats:
        return self._pdf(_place(angles, cut)) * np.sin(angles) * np.ptp(cut) / 2

    def _cdf(self, x: Floats) -> Floats:
        parts = [m(angle_of(x, *cut)) for m, cut in zip(self._masses, self.edges, strict=True)]
        return np.sum(parts, axis=0).clip(0, 1)

    def _munp(self, order: int) -> float:
        terms = [
            _place(_ANGLES, cut) ** order * self._per_angle(_ANGLES, cut) for cut in self.edges
        ]
        return float(np.sum(terms, axis=0) @ _ANGLE_WEIGHTS)

    def largest_point(self) -> Any:
        """The Tracy–Widom law, shifted and scaled to the largest of the n points, at β = 2."""
        if self._beta != 2:
            raise NotImplementedError("The Tracy–Widom law is available for `beta` = 2 only.")
        *others, edge = self._cuts.edges
        h = polynomial.polyval(edge, self._cuts.h)
        steepness = h * np.sqrt(np.prod(edge - np.array(others))) / 2
        if steepness < FLAT_EDGE:
            raise ValueError("The density of this `potential` has no square-root edge.")
        scale = self._radius * (steepness * self._n) ** (-2 / 3)
        return tracy_widom(loc=self.edges[-1, 1], scale=scale)


def _place(angles: Floats, cut: Floats) -> Floats:
    return cut.mean() - np.ptp(cut) / 2 * np.cos(angles)


def equilibrium(potential: Any, n: int = 1, beta: float = 2) -> EquilibriumMeasure:
    """The law that the histogram of `BetaEnsemble(n, beta, potential)` follows when n is large.

    It depends on W = 2 V / (β n) alone, so by default `potential` is W itself. Any number of
    wells is allowed.

    Parameters
    ----------
    potential : array or numpy.polynomial.Polynomial
        The coefficients of V from degree 0 up.
    n : int, default 1
    beta : float, default 2

    Examples
    --------
    >>> equilibrium([0, 0, -2, 0, 0.25]).edges ** 2
    array([[6., 2.],
           [2., 6.]])

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §5.5.2.
    """
    n, beta = as_count(n, "n"), float(as_positive(beta, "beta", 0))
    coefficients = as_coefficients(potential) * (2 / (beta * n))
    if coefficients.ndim > 1:
        raise ValueError("`potential` must be one polynomial, not a batch.")
    rough = _rough_edges(Potential(coefficients * _GUIDE_POINTS))
    centre, radius = (rough[0] + rough[-1]) / 2, (rough[-1] - rough[0]) / 2
    slope: Any = polynomial.polyder(substituted(coefficients, centre, radius))
    cuts = _solve_cuts(slope, [(rough - centre) / radius, np.array([-1.0, 1.0])])
    return EquilibriumMeasure(cuts, centre, radius, n, beta)


def _rough_edges(potential: Potential) -> Floats:
    """Where the exact density of a few hundred points, at β = 2, rises and falls."""
    found = determinantal(potential, _GUIDE_POINTS)
    occupied = found.occupancy > 1e-2 * found.occupancy.max()
    return potential.centre + potential.scale * found.nodes.ravel()[1:][np.diff(occupied)]
