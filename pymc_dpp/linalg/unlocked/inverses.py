"""Determinants, inverses and ranks of whole matrices."""

import numpy as np

from pymc_dpp._checks import errors
from pymc_dpp._checks.tolerances import NEAR_UNDERFLOW
from pymc_dpp._compiled.arrays import Bools, Floats, Ints
from pymc_dpp._compiled.jit import compiled, inner, routine
from pymc_dpp.linalg.unlocked.lapack import (
    UPPER,
    by_lu,
    mirror,
    potrf,
    potri,
    symmetric_part,
    symmetric_product,
)

MOST_SENSITIVE = 1e4
"""Per item. Beyond it, (I - K)⁻¹ would swamp the small entries of a likelihood kernel."""
_SPARSE = 16

is_clear = inner(errors.is_clear)


@routine
def gauss_jordan(block: Floats, size: int, swaps: Ints) -> tuple[float, bool]:
    """Invert the leading block in place. Its entries must be scaled to about 1.

    Gives the log-size of the determinant, and whether that is positive.
    """
    log_size, product = 0.0, 1.0
    for step in range(size):
        best = step
        for row in range(step + 1, size):
            if abs(block[row, step]) > abs(block[best, step]):
                best = row
        swaps[step], source = best, block[step]
        if best != step:
            product = -product
            for index in range(size):
                source[index], block[best, index] = block[best, index], source[index]
        pivot = source[step]
        if not abs(pivot) > NEAR_UNDERFLOW:
            return -np.inf, False
        product *= pivot
        if abs(product) < np.sqrt(NEAR_UNDERFLOW):
            log_size, product = log_size + np.log(abs(product)), np.sign(product)
        source[step], reciprocal = 1.0, 1 / pivot
        for row in range(size):
            if row != step:
                target = block[row]
                multiple, target[step] = target[step] * reciprocal, 0.0
                for index in range(size):
                    target[index] -= multiple * source[index]
        for index in range(size):
            source[index] *= reciprocal
    for step in range(size - 1, -1, -1):
        other = swaps[step]
        for row in range(size if other != step else 0):
            block[row, step], block[row, other] = block[row, other], block[row, step]
    return log_size + np.log(abs(product)), product > 0


@routine
def count_pivots(block: Floats, size: int, noise: float, most: int) -> tuple[int, float]:
    """The number above the noise, up to `most`, and the last of them. Pivoting is complete."""
    last = 1.0
    for count in range(min(size, most)):
        largest, top, place = noise, -1, -1
        for row in range(size):
            for column in range(size):
                if abs(block[row, column]) > largest:
                    largest, top, place = abs(block[row, column]), row, column
        if top < 0:
            return count, last
        last, source = largest, block[top]
        for row in range(size):
            if row != top:
                multiple, target = block[row, place] / source[place], block[row]
                for index in range(size):
                    target[index] -= multiple * source[index]
                target[place] = 0.0
        for index in range(size):
            source[index] = 0.0
    return min(size, most), last


@compiled
def invert(matrix: Floats, shift: Floats) -> tuple[float, Floats, float]:
    """The log-determinant, inverse and sensitivity of matrix + diag(shift). `shift` broadcasts.

    The inverse is transposed, as a gradient is. Without a positive determinant, the first two
    results are 0 and the sensitivity is infinite.
    """
    size = len(matrix)
    work, is_symmetric = symmetric_part(matrix)
    for item in range(size):
        work[item, item] += shift[item % len(shift)]
    log_det = sensitivity = 0.0
    if size and is_symmetric and not potrf((UPPER, size, work, size)):
        for item in range(size):
            log_det += 2 * np.log(work[item, item])
        potri((UPPER, size, work, size))
        mirror(work)
        for item in range(size):
            sensitivity += (matrix[item, item] + shift[item % len(shift)]) * work[item, item]
    else:
        work = matrix.copy()
        for item in range(size):
            work[item, item] += shift[item % len(shift)]
        log_det, phase, work, sensitivity = by_lu(work, True)
        sensitivity = sensitivity if phase.real > 0 else np.inf
    if abs(log_det) < np.inf and sensitivity < np.inf:
        return log_det, work, sensitivity
    return 0.0, np.zeros((size, size)), np.inf


@compiled
def complex_log_det(real: Floats, imaginary: Floats) -> tuple[float, float]:
    """The two parts of log det(I + real + i imaginary)."""
    matrix = np.empty(real.shape, np.complex128)
    for row in range(len(real)):
        for column in range(len(real)):
            matrix[row, column] = complex(real[row, column], imaginary[row, column])
        matrix[row, row] += 1
    log_size, phase, _, _ = by_lu(matrix, False)
    return log_size, np.arctan2(phase.imag, phase.real)


@compiled
def sandwich(outer: Floats, middle: Floats) -> Floats:
    """`outer @ middle.T @ outer`. The gradient of a few small minors is a sparse `middle`."""
    size, count = len(outer), 0
    for entry in middle.ravel():
        count += entry != 0
    if count * _SPARSE < size * size:
        product = np.zeros((size, size))
        for row in range(size):
            source = outer[row]
            for column in range(size):
                if middle[row, column] != 0:
                    entry, target = middle[row, column], product[column]
                    for index in range(size):
                        target[index] += entry * source[index]
    else:
        product = np.dot(middle.T, outer)
    if symmetric_part(outer)[1] and symmetric_part(middle)[1]:
        return symmetric_product(outer, product)
    return np.dot(outer, product)


@compiled
def squared(matrix: Floats) -> Floats:
    return (
        symmetric_product(matrix, matrix) if symmetric_part(matrix)[1] else np.dot(matrix, matrix)
    )


@compiled
def _likely_subset(marginal: Floats) -> Bools:
    """Decide each item the more probable way, given the earlier ones. No pivot is below 1/2."""
    work, chosen = marginal.copy(), np.empty(len(marginal), np.bool_)
    for item in range(len(work)):
        chosen[item] = work[item, item] > 0.5
        pivot, source = work[item, item] - (0.0 if chosen[item] else 1.0), work[item, item:]
        for row in range(item + 1, len(work)):
            multiple, target = work[row, item] / pivot, work[row, item:]
            for index in range(len(source)):
                target[index] -= multiple * source[index]
    return chosen


@compiled
def odds(marginal: Floats) -> tuple[float, Floats, Floats, Bools, Floats, bool]:
    """A marginal kernel K as log P(R), and a matrix whose minor on S Δ R is P(S) / P(R).

    R is empty unless K has an eigenvalue near 1. With B holding the rows of K for R and of I - K
    for the others, the results are log det B, B⁻¹ - I, B⁻¹, R, the least scale of each item's
    rounding errors, and whether K is symmetric.
    """
    size, one = len(marginal), np.ones(1)
    flips, rest = np.zeros(size, np.bool_), np.empty((size, size))
    for attempt in range(2):
        for row in range(size):
            sign = 1.0 if flips[row] else -1.0
            for column in range(size):
                rest[row, column] = sign * marginal[row, column]
            rest[row, row] -= flips[row]
        log_det, inverse, sensitivity = invert(rest, one)
        total = sensitivity
        for item in range(size):
            total += abs(inverse[item, item])  # K's rounding stays, however small I - K is
        if attempt or total < MOST_SENSITIVE * size:
            break
        flips = _likely_subset(marginal)
    ratios, floor = inverse.copy(), np.empty(size)
    for row in range(size):
        entry = 0.0  # as a product, so that a rare item keeps its digits
        for column in range(size):
            entry -= rest[row, column] * inverse[row, column]
        ratios[row, row] = entry if sensitivity < np.inf else np.nan
        floor[row] = 1.0 if flips[row] else abs(marginal[row, row])
    return log_det, ratios, inverse, flips, floor, symmetric_part(marginal)[1]
