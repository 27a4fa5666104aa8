"""Polynomial potentials: their checks, their wells, and their orthogonal polynomials."""

from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial, polynomial

from pymc_dpp._checks.errors import NoSuchLaw, Unresolved
from pymc_dpp._checks.inputs import as_floats
from pymc_dpp._checks.tolerances import AGREEING_GRIDS, FLAT_CURVATURE, MOST_POTENTIAL_ROUNDING
from pymc_dpp._compiled.arrays import EPS, Floats
from pymc_dpp.points.orthogonal.recurrence import Recurrence, stieltjes

_NEGLIGIBLE = 40.0
"""Minus the log of a density ratio that counts as nothing."""
UNRESOLVED = (
    "Floating point cannot resolve `potential`: its wells are too narrow for their distance, or a "
    "term is too small beside the others. Lower the ridges, or drop that term if the degree stays "
    "even."
)


def as_coefficients(potential: Any) -> Floats:
    """From degree 0 up on the last axis, without the highest degrees that are 0 throughout."""
    if isinstance(potential, np.poly1d):
        potential = potential.coefficients[::-1]
    elif hasattr(potential, "convert"):  # a NumPy series in any basis, on any domain
        potential = potential.convert(kind=Polynomial).coef
    coefficients = as_floats(potential, "potential")
    if not coefficients.ndim or not coefficients.size:
        raise ValueError("`potential` must list the coefficients of V, from degree 0 up.")
    degrees = set()
    for row in coefficients.reshape(-1, coefficients.shape[-1]):
        degree = int(np.flatnonzero(row).max(initial=0))
        if degree % 2 or not degree or row[degree] < 0:
            raise NoSuchLaw(
                "`potential` must have an even degree of 2 or more and a positive leading "
                f"coefficient, or it confines nothing. Its highest term is {row[degree]:g} "
                f"x^{degree}. Coefficients run from degree 0 up."
            )
        degrees.add(degree)
    return coefficients[..., : max(degrees) + 1]


def as_hermite(math: Any, coefficients: Any) -> tuple[Any, Any]:
    """mu and sigma of a quadratic potential."""
    linear, square = coefficients[..., 1], coefficients[..., 2]
    return -linear / (2 * square), 1 / math.sqrt(2 * square)


def substituted(coefficients: Floats, centre: float, scale: float) -> Floats:
    """Those of V(centre + scale t). In rational arithmetic, since the sums cancel far from 0."""
    terms, shift = [Fraction(c) for c in coefficients], Fraction(centre)
    for done in range(len(terms) - 1):
        for power in range(len(terms) - 2, done - 1, -1):
            terms[power] += shift * terms[power + 1]
    return np.array([float(term * Fraction(scale) ** power) for power, term in enumerate(terms)])


def recentred(potential: Floats) -> tuple[Floats, Floats]:
    """For a batch: a centre, and the coefficients around it, whose sum does not cancel."""
    centres, terms = np.zeros(potential.shape[:-1]), potential.copy()
    for index in np.ndindex(centres.shape):
        row = np.trim_zeros(potential[index], "b")
        if len(row) > 2 and np.isfinite(row).all():
            centres[index] = centre = -row[-2] / ((len(row) - 1) * row[-1])
            terms[index] = substituted(potential[index], centre, 1.0)
    return centres, terms


def real_roots(coefficients: Floats) -> Floats:
    roots = polynomial.polyroots(coefficients)
    return np.sort(roots[roots.imag == 0].real)


def negative_intervals(coefficients: Floats) -> Floats:
    """Where a polynomial that is positive at both infinities is negative, as rows (from, to)."""
    pairs = pairwise(real_roots(coefficients))
    found = [pair for pair in pairs if polynomial.polyval(np.mean(pair), coefficients) < 0]
    return np.reshape(found, (-1, 2))


class Potential:
    """V(centre + scale t) = floor + U(t), where U is least, and 0, at t = 0."""

    def __init__(self, coefficients: Floats) -> None:
        coefficients = np.trim_zeros(coefficients, "b")
        self.degree = degree = len(coefficients) - 1
        middle = -coefficients[-2] / (degree * coefficients[-1])
        self.scale = float(coefficients[-1] ** (-1 / degree))
        rough = substituted(coefficients, middle, self.scale)
        rough[0] = 0.0
        level = polynomial.polyroots(polynomial.polyder(rough)).real
        self.centre = float(middle + self.scale * level[polynomial.polyval(level, rough).argmin()])
        self.coefficients = substituted(coefficients, self.centre, self.scale)
        """Those of U."""
        self.floor, self.coefficients[0] = float(self.coefficients[0]), 0.0
        self.slope = polynomial.polyder(self.coefficients)
        self.curvature: Any = polynomial.polyder(self.slope)

    def __call__(self, t: Any) -> Any:
        return polynomial.polyval(t, self.coefficients)

    def below(self, level: float) -> Floats:
        """The intervals of t on which U < level."""
        found = negative_intervals(np.append(-level, self.coefficients[1:]))
        if not np.diff(found).any():  # there is one around 0, unless rounding has lost it
            raise Unresolved(UNRESOLVED)
        return found

    def ridges(self) -> Floats:
        """The intervals of t on which U is concave. Without any, the ensemble is log-concave."""
        found = negative_intervals(self.curvature)
        depths = -polynomial.polyval(found.mean(axis=1), self.curvature)
        rounding = FLAT_CURVATURE * polynomial.polyval(abs(found).max(axis=1), abs(self.curvature))
        return found[depths > rounding]

    def reach(self, n: int, beta: float) -> Floats:
        """Intervals of t outside which none of n points is ever found.

        The others push a point with at most β n log(distance / size of the cloud), which a
        higher U outweighs.
        """
        push = beta * n / 2
        core = self.below(push + 1)
        size, level = np.diff(core).max(), push + _NEGLIGIBLE
        span = np.ptp(polynomial.polyroots(self.slope).real) + np.ptp(core)
        for _ in range(3):
            level = push * (1 + 2 * np.log(4 * span / size)) + _NEGLIGIBLE
            span = np.ptp(self.below(level))
        if self.rounding(level) > MOST_POTENTIAL_ROUNDING:
            raise Unresolved(UNRESOLVED)
        return self.below(level)

    def rounding(self, level: float) -> float:
        """The error in U at the wells that may lie below a level."""
        wells = polynomial.polyroots(self.slope).real
        errors = EPS * polynomial.polyval(abs(wells), abs(self.coefficients))
        return float(errors[self(wells) - 8 * errors < level].max(initial=0))


class OrthogonalSystem(NamedTuple):
    """The β = 2 ensemble of 2U / β, whose points spread as those of the β-ensemble of U do."""

    log_norms: float
    """The sum of the logs of the squared norms of the first n monic polynomials."""
    nodes: Floats
    """Evenly spaced, in a row for each interval."""
    occupancy: Floats
    """The mean number of points at each node of the grid."""
    entries: Floats
    """Of the polynomials' recurrence, as `stieltjes` gives them."""
    log_mass: float

    @property
    def recurrence(self) -> Recurrence:
        links = np.sqrt(np.append(0.0, self.entries[1::2]))
        return Recurrence(self.entries[None, ::2].copy(), links[None])

    def typical(self, n: int) -> Floats:
        """Quantiles of the density; off centre, or one would lie between two equal wells."""
        below = self.occupancy.cumsum() - self.occupancy / 2
        return np.interp(np.arange(n) + 0.45, below, self.nodes.ravel())


def determinantal(potential: Potential, n: int, beta: float = 2.0) -> OrthogonalSystem:
    """By the trapezoidal rule, on grids that are refined until two agree."""
    # The weight's tails are longer than those of exp(-U) by β / 2.
    reach, last = potential.reach(n, beta if beta <= 2 else beta * (1 + 40 / n)), None
    tolerance = n * (AGREEING_GRIDS + 2 / beta * potential.rounding(potential(reach).max()))
    for doubling in range(9):
        count = (2 * n + 64) * 2**doubling
        nodes = np.linspace(reach[:, 0], reach[:, 1], count, axis=1).ravel()
        log_weights = np.log(np.diff(reach) / (count - 1)).repeat(count)
        log_weights -= 2 / beta * potential(nodes)
        top = log_weights.max()
        entries, log_mass, occupancy = stieltjes(nodes, log_weights - top, n)
        with np.errstate(divide="ignore", invalid="ignore"):  # a grid too coarse for n points
            terms = np.arange(n - 1, 0, -1) * np.log(entries[1::2])
            log_norms = float(n * (log_mass + top) + terms.sum())
            # The grid's error falls exponentially, so the finer one is far better than this.
            if last is not None and abs(log_norms - last) < tolerance:
                grid = nodes.reshape(-1, count)
                return OrthogonalSystem(log_norms, grid, occupancy, entries, log_mass + top)
        last = log_norms
    raise Unresolved(UNRESOLVED)
