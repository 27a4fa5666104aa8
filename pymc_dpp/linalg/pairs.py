"""Sums of log-distances over the pairs of points on a circle or in a plane, with their gradients.

They take O(n) memory, and one logarithm for many pairs.
"""

import numpy as np

from pymc_dpp.linalg.arrays import Floats
from pymc_dpp.linalg.gaps import log_distances
from pymc_dpp.linalg.jit import compiled


@compiled
def log_chords(angles: Floats) -> tuple[float, Floats]:
    n, total = len(angles), 0.0
    sines, cosines, chords, gradient = np.empty(n), np.empty(n), np.empty(n), np.zeros(n)
    for i in range(n):
        sines[i], cosines[i] = np.sin(angles[i] / 2), np.cos(angles[i] / 2)
        for j in range(i):
            half = sines[i] * cosines[j] - cosines[i] * sines[j]
            if abs(half) < 1e-3:  # that difference has lost digits
                half = np.sin((angles[i] - angles[j]) / 2)
            chords[j] = 2 * half
            push = (cosines[i] * cosines[j] + sines[i] * sines[j]) / chords[j]
            gradient[i] += push
            gradient[j] -= push
        total += log_distances(chords[:i], 0.0)
    return total, gradient


@compiled
def log_squared_distances(points: Floats) -> tuple[float, Floats]:
    total, squares, gradient = 0.0, np.empty(len(points)), np.zeros(points.shape)
    for i in range(len(points)):
        for j in range(i):
            across, up = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            squares[j] = across * across + up * up
            push = 2 / squares[j]
            gradient[i, 0] += push * across
            gradient[i, 1] += push * up
            gradient[j, 0] -= push * across
            gradient[j, 1] -= push * up
        total += log_distances(squares[:i], 0.0)
    return total, gradient
