"""Radial functions as tables: from their spectra, and into matrices."""

import math
import threading

import cachetools
import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.jit import compiled, inner
from pymc_dpp.points.cubature import legendre
from pymc_dpp.points.spatial.families import sphere_areas

STEP = 1 / 16
"""Row i of a table holds its functions at the distance (i − 1) × STEP."""


def distances_of(rows: int) -> Floats:
    return abs(np.arange(rows) - 1.0) * STEP


@cachetools.cached(cachetools.LRUCache(2**27, lambda shell: shell[1].nbytes), lock=threading.Lock())
def hankel(dimension: int, rows: int, low: float, high: float) -> tuple[Floats, Floats]:
    """Frequencies in a shell, and the matrix that takes a spectrum there to its table."""
    nodes, weights = legendre(math.ceil(2 * (high - low) * rows * STEP) + 12)
    frequencies = low + (high - low) * nodes
    phases = 2 * np.pi * np.outer(distances_of(rows), frequencies)
    waves = (np.cos, scipy.special.j0, lambda z: np.sinc(z / np.pi))[dimension - 1](phases)
    return frequencies, waves * (high - low) * weights * sphere_areas(dimension, frequencies)


@inner
def cubic_weights(t: float) -> tuple[float, float, float, float]:
    """Lagrange's, for values at -1, 0, 1 and 2."""
    outer, middle = t * (t - 1) * (1 / 6), (t + 1) * (t - 2) / 2
    return outer * (2 - t), middle * (t - 1), -middle * t, outer * (t + 1)


@inner
def _stencil(
    first: Floats, i: int, second: Floats, j: int
) -> tuple[int, float, float, float, float]:
    """The first of four rows around a pair's distance, and their weights in a cubic."""
    square = 0.0
    for axis in range(first.shape[1]):
        square += (first[i, axis] - second[j, axis]) ** 2
    place = np.sqrt(square) / STEP
    row = int(place)
    a, b, c, d = cubic_weights(place - row)
    return row, a, b, c, d


@compiled
def spread(
    table: Floats, first: Floats, second: Floats, left: Floats, right: Floats, upper: bool
) -> Floats:
    """The matrix Σₖ (leftᵢ rightⱼ)ᵏ⁺¹ tableₖ(‖firstᵢ − secondⱼ‖), or its upper triangle."""
    matrix = np.zeros((len(first), len(second)))
    for i in range(len(first)):
        for j in range(i if upper else 0, len(second)):
            row, a, b, c, d = _stencil(first, i, second, j)
            total = 0.0
            for k in range(table.shape[1] - 1, -1, -1):
                total += a * table[row, k] + b * table[row + 1, k]
                total += c * table[row + 2, k] + d * table[row + 3, k]
                total *= left[i] * right[j]
            matrix[i, j] = total
    return matrix


@compiled
def collect(
    slopes: Floats,
    table: Floats,
    first: Floats,
    second: Floats,
    left: Floats,
    right: Floats,
    upper: bool,
) -> tuple[Floats, Floats]:
    """From the gradient in `spread`'s matrix, those in the table and in log `left`.

    With `upper`, the matrix is symmetric and `right` is `left`.
    """
    in_table, in_left = np.zeros(table.shape), np.zeros(len(first))
    for i in range(len(first)):
        for j in range(i if upper else 0, len(second)):
            row, a, b, c, d = _stencil(first, i, second, j)
            slope, total = slopes[i, j] * (2 if upper and j > i else 1), 0.0
            for k in range(table.shape[1]):
                slope *= left[i] * right[j]
                value = a * table[row, k] + b * table[row + 1, k]
                total += (k + 1) * slope * (value + c * table[row + 2, k] + d * table[row + 3, k])
                in_table[row, k] += a * slope
                in_table[row + 1, k] += b * slope
                in_table[row + 2, k] += c * slope
                in_table[row + 3, k] += d * slope
            in_left[i] += total
            if upper:
                in_left[j] += total
    return in_table, in_left
