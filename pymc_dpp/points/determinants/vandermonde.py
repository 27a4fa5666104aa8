"""Vandermonde determinants in several dimensions: of the first n powers, or of n waves."""

from functools import lru_cache
from itertools import count, islice, product

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints, Numbers
from pymc_dpp._compiled.jit import compiled
from pymc_dpp.points.orthogonal.recurrence import fill_point, multiply, stieltjes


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


@lru_cache(maxsize=32)
def first_frequencies(n: int, dimension: int) -> Floats:
    """n points of a unit lattice, in pairs ±k about its centre, the nearest first. Do not write.

    For an even n the centre lies halfway between points on some axes: as many as make the set
    smallest. So it is a whole cube if n is a power m^dimension.
    """
    choices = [0] if n % 2 else range(1, min(dimension, n.bit_length()) + 1)
    sets = [_nearest_frequencies(n, dimension, halved) for halved in choices]
    return min(sets, key=lambda one: (abs(one).max(), (one**2).sum()))


def _nearest_frequencies(n: int, dimension: int, halved: int) -> Floats:
    """Among those of the smallest cube that holds n. The first `halved` axes are half-integers."""
    side = max(int(n ** (1 / dimension)) - 1, 1)
    while (even := side - side % 2) ** halved * (odd := side - 1 + side % 2) ** (
        dimension - halved
    ) < n:
        side += 1
    kept: Numbers = np.zeros((1, 0))
    for length in [even] * halved + [odd] * (dimension - halved):
        line = np.arange(length)[::-1] - (length - 1) / 2
        rows = np.column_stack([kept.repeat(length, axis=0), np.tile(line, len(kept))])
        rows = rows[rows[:, :-1].any(axis=1) | (rows[:, -1] >= 0)]  # one of each pair
        kept = rows[np.argsort((rows**2).sum(axis=1), kind="stable")[: (n + 1) // 2]]
    return np.stack([kept, -kept], axis=1).reshape(-1, dimension)[n % 2 :]


@compiled
def has_ties(points: Floats) -> bool:
    for i in range(len(points)):
        for j in range(i):
            axis = 0
            while axis < points.shape[1] and points[i, axis] == points[j, axis]:
                axis += 1
            if axis == points.shape[1]:
                return True
    return False


@compiled
def log_vandermonde(points: Floats, degrees: Ints) -> tuple[float, Floats]:
    """The log of its absolute value, and the gradient of that.

    Monomials would lose every digit. Polynomials that are orthonormal over the points' own
    coordinates give the same determinant, but for their leading coefficients.
    """
    (n, dimension), gradient = points.shape, np.zeros(points.shape)
    tops, length = np.zeros(dimension, np.int64), 1
    for axis in range(dimension):
        for j in range(n):
            tops[axis] = max(tops[axis], degrees[j, axis])
        length = max(length, tops[axis] + 1)
    centres, links = np.zeros((dimension, length)), np.zeros((dimension, length))
    value = -fit_recurrence(points, degrees, tops, centres, links)
    # Not `isfinite`, which numba computes as x - x, and then simplifies.
    if not abs(value) < np.inf or has_ties(points):  # too few different values along an axis
        return -np.inf, gradient
    tables, rows = np.zeros(links.shape), np.empty((n, n))
    for i in range(n):
        value += fill_point(centres, links, points[i], tops, tables)
        multiply(tables, degrees, rows[i])
    value += np.linalg.slogdet(rows.T)[1]
    if not value > -np.inf:
        return -np.inf, gradient
    _pull_back(centres, links, points, degrees, tops, np.linalg.inv(rows.T), gradient)
    return value, gradient


@compiled
def fit_recurrence(
    points: Floats, degrees: Ints, tops: Ints, centres: Floats, links: Floats
) -> float:
    """Write the recurrences, and return the log of the product of all leading coefficients."""
    total, even, logs = 0.0, np.zeros(len(degrees)), np.zeros(links.shape[1])
    coordinates = np.zeros(len(points))
    for axis in range(len(tops)):
        for i in range(len(points)):
            coordinates[i] = points[i, axis]
        entries = stieltjes(coordinates, even, tops[axis] + 1)[0]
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
    """The gradient of Σ weights × the rows of products, with the scales held fixed."""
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


@compiled
def log_waves(points: Floats, frequencies: Floats) -> tuple[float, Floats]:
    """log |det exp(2πi kⱼ·xᵢ)| and its gradient. With pairs ±k, cos + sin gives the same."""
    (n, dimension), gradient = points.shape, np.zeros(points.shape)
    rows, slopes = np.empty((n, n)), np.empty((n, n))
    for i in range(n):
        for j in range(n):
            angle = 0.0
            for axis in range(dimension):
                angle += 2 * np.pi * frequencies[j, axis] * points[i, axis]
            if not abs(angle) < np.inf:
                return -np.inf, gradient
            cos, sin = np.cos(angle), np.sin(angle)
            rows[i, j], slopes[i, j] = cos + sin, 2 * np.pi * (cos - sin)
    value = np.linalg.slogdet(rows.T)[1]
    if not value > -np.inf or has_ties(points):
        return -np.inf, gradient
    inverse = np.linalg.inv(rows.T)
    for i in range(n):
        for j in range(n):
            for axis in range(dimension):
                gradient[i, axis] += inverse[i, j] * slopes[i, j] * frequencies[j, axis]
    return value, gradient
