"""An orthonormal basis of the directions that the items taken so far do not span."""

import numpy as np

from pymc_dpp.linalg.arrays import Floats, Ints
from pymc_dpp.linalg.jit import inner


@inner
def reset(basis: Floats) -> None:
    for row in range(len(basis)):
        for column in range(len(basis)):
            basis[row, column] = row == column


@inner
def gather(vectors: Floats, item: int, chosen: Ints, row: Floats) -> float:
    """Copy an item's entries in the chosen eigenvectors, and return their squared length."""
    length = 0.0
    for axis in range(len(row)):
        row[axis] = vectors[np.uint64(item), np.uint64(chosen[axis])]
        length += row[axis] ** 2
    return length


@inner
def project(basis: Floats, n_left: int, row: Floats, coordinates: Floats) -> float:
    """Find a row's coordinates in the first `n_left` basis vectors, and their squared length."""
    length = 0.0
    for pair in range(0, n_left, 2):  # two at a time, to read the row half as often
        first, second = basis[pair], basis[min(pair + 1, n_left - 1)]
        one = two = 0.0
        for axis in range(len(row)):
            one += first[axis] * row[axis]
            two += second[axis] * row[axis]
        coordinates[pair], coordinates[pair + 1] = one, two
        length += one * one + (two * two if pair + 1 < n_left else 0.0)
    return length


@inner
def shrink(basis: Floats, n_left: int, coordinates: Floats, length: float, taken: Floats) -> None:
    """Reflect the direction with these coordinates out of the basis, and into `taken`."""
    last = n_left - 1
    scale = (1.0 if coordinates[last] >= 0 else -1.0) / np.sqrt(length)
    for axis in range(len(taken)):
        taken[axis] = 0.0
    for index in range(n_left):
        coordinates[index] *= scale
        weight = coordinates[index]
        for axis in range(len(taken)):
            taken[axis] += weight * basis[index, axis]
    mirror, stretch = basis[last], 1 / (1 + coordinates[last])
    for axis in range(len(taken)):
        mirror[axis] = (mirror[axis] + taken[axis]) * stretch
    for index in range(last):
        weight = coordinates[index]
        for axis in range(len(taken)):
            basis[index, axis] -= weight * mirror[axis]
