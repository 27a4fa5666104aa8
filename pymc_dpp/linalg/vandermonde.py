"""The Vandermonde determinant in several dimensions: det[xᵢ^kⱼ] over the first n multi-indices."""

from functools import lru_cache
from itertools import count, islice, product

import numpy as np
from scipy.linalg import lapack

from pymc_dpp.linalg.arrays import Floats, Ints
from pymc_dpp.linalg.jit import compiled
from pymc_dpp.linalg.recurrence import Recurrence, fill_point
from pymc_dpp.linalg.stieltjes import stieltjes


@lru_cache(maxsize=32)
def first_degrees(n: int, dimension: int) -> Ints:
    """n multi-indices, by their largest entry and then in lexicographic order. Do not write."""
    if dimension == 1:
        return np.arange(n)[:, None].copy()
    ordered = (
        degrees
        for top in count()
        for degrees in product(range(top + 1), repeat=dimension)
        if top in degrees
    )
    return np.array(list(islice(ordered, n)))


def has_ties(points: Floats) -> bool:
    return len(np.unique(points, axis=0)) < len(points)


def log_vandermonde(points: Floats) -> tuple[float, Floats]:
    """The log of its absolute value, and the gradient of that.

    Monomials would lose every digit. Polynomials that are orthonormal over the points' own
    coordinates give the same determinant, but for their leading coefficients.
    """
    degrees, gradient = first_degrees(*points.shape), np.zeros(points.shape)
    tops = degrees.max(axis=0)
    recurrence = Recurrence(*np.zeros((2, len(tops), tops.max() + 1)))
    log_leading = _fit(np.ascontiguousarray(points.T), degrees, tops, *recurrence)
    if not np.isfinite(log_leading):  # too few different values along an axis
        return -np.inf, gradient
    rows, log_scales = recurrence.products(points[None], degrees[None])
    factors, swaps, singular = lapack.dgetrf(rows[0].T, overwrite_a=True)
    pivots = np.abs(factors.diagonal())
    if singular or (pivots.min() < 1e-9 and has_ties(points)):
        return -np.inf, gradient
    inverse = lapack.dgetri(factors, swaps, lwork=64 * len(points), overwrite_lu=True)[0]
    _pull_back(*recurrence, points, degrees, tops, np.ascontiguousarray(inverse), gradient)
    return np.log(pivots).sum() + log_scales.sum() - log_leading, gradient


@compiled
def _fit(coordinates: Floats, degrees: Ints, tops: Ints, centres: Floats, links: Floats) -> float:
    """Write the recurrences, and return the log of the product of all leading coefficients."""
    total, even, logs = 0.0, np.zeros(len(degrees)), np.zeros(links.shape[1])
    for axis in range(len(tops)):
        entries = stieltjes(coordinates[axis], even, tops[axis] + 1)[0]
        for j in range(tops[axis]):
            centres[axis, j], links[axis, j + 1] = entries[2 * j], np.sqrt(entries[2 * j + 1])
            logs[j + 1] = logs[j] - np.log(links[axis, j + 1])
        for j in range(len(degrees)):
            total += logs[degrees[j, axis]]
    return total


@compiled
def _pull_back(
    centres: Floats,
    links: Floats,
    points: Floats,
    degrees: Ints,
    tops: Ints,
    weights: Floats,
    gradient: Floats,
) -> None:
    """The gradient of Σ weights × `Recurrence.products`, with the scales held fixed."""
    tables, slopes = np.zeros(links.shape), np.zeros(links.shape[1])
    for i in range(len(points)):
        fill_point(centres, links, points[i], tops, tables)
        for axis in range(len(tops)):
            previous = total = 0.0
            for j in range(tops[axis]):
                rise = (points[i, axis] - centres[axis, j]) * slopes[j] + tables[axis, j]
                slopes[j + 1] = (rise - links[axis, j] * previous) / links[axis, j + 1]
                previous = slopes[j]
            for j in range(len(degrees)):
                term = weights[i, j] * slopes[degrees[j, axis]]
                for other in range(len(tops)):
                    if other != axis:
                        term *= tables[other, degrees[j, other]]
                total += term
            gradient[i, axis] = total
