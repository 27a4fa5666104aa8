"""Whether a matrix is a kernel, and its rank."""

import numpy as np

from pymc_dpp._checks.tolerances import NEGLIGIBLE, RANK_NOISE, UNSEEN
from pymc_dpp._compiled.arrays import Bools, Floats, Ints
from pymc_dpp._compiled.jit import compiled, inner
from pymc_dpp.linalg.unlocked.inverses import count_pivots, gauss_jordan, is_clear
from pymc_dpp.linalg.unlocked.lapack import BLOCK, NO_VECTORS, UPPER, potrf, syev, symmetric_part

DEFINITE, ENUMERATED, INVALID, UNDECIDED = range(4)
"""Valid by its symmetric part; valid by all its minors; not valid; too large to enumerate."""
MOST_ENUMERATED = 16


@compiled
def _balance(matrix: Floats, sizes: Floats) -> float:
    """Raise the diagonal `sizes` until they bound every entry. Gives the scaled asymmetry."""
    count, top = len(matrix), 0.0
    for item in range(count):
        top = max(top, abs(sizes[item]))
    for item in range(count):
        if sizes[item] < 0:  # it may be a zero that cancelled badly
            sizes[item] = top
        elif sizes[item] == 0:
            for other in range(count):
                sizes[item] = max(sizes[item], abs(matrix[item, other]), abs(matrix[other, item]))
            sizes[item] = sizes[item] if sizes[item] > 0 else 1.0
    scales, growth, asymmetry = np.empty(count), np.ones(count), 0.0
    for item in range(count):
        scales[item] = 1 / np.sqrt(sizes[item])
    for row in range(count):
        for column in range(row):
            scale, one, other = (
                scales[row] * scales[column],
                matrix[row, column],
                matrix[column, row],
            )
            largest = scale * max(abs(one), abs(other))
            growth[row], growth[column] = max(growth[row], largest), max(growth[column], largest)
            asymmetry = max(asymmetry, scale * abs(one - other))
    for item in range(count):
        sizes[item] *= growth[item]
    return asymmetry


@compiled
def _scale_upper(matrix: Floats, sizes: Floats) -> float:
    """Gives the mean sum of a row's sizes, which is near the largest eigenvalue."""
    scales, total = np.empty(len(sizes)), 0.0
    for item in range(len(sizes)):
        scales[item] = 1 / np.sqrt(sizes[item])
    for row in range(len(sizes)):
        entries, others = matrix[row, row:], scales[row:]
        for index in range(len(entries)):
            entries[index] *= others[0] * others[index]
            total += abs(entries[index])
    return 2 * total / len(sizes)


@compiled
def _scaled_block(matrix: Floats, sizes: Floats, items: Ints) -> Floats:
    block, scales = np.empty((len(items), len(items))), np.empty(len(items))
    for index, item in enumerate(items):
        scales[index] = 1 / np.sqrt(sizes[item]) if sizes[item] > 0 else 0.0
    for row, first in enumerate(items):
        for column, second in enumerate(items):
            block[row, column] = matrix[first, second] * scales[row] * scales[column]
    return block


@compiled
def _has_negative_minor(matrix: Floats, sizes: Floats) -> bool:
    items, swaps = np.empty(len(matrix), np.int64), np.empty(len(matrix), np.int64)
    for code in range(2 ** len(matrix)):
        size = 0
        for item in range(len(matrix)):
            items[size] = item
            size += (code >> item) & 1
        log_size, is_positive = gauss_jordan(
            _scaled_block(matrix, sizes, items[:size]), size, swaps
        )
        if not is_positive and log_size > np.log(NEGLIGIBLE):
            return True
    return False


@compiled
def inspect(matrix: Floats, floor: Floats) -> tuple[Floats, float, int, bool]:
    """Each item's size, the noise beside those, the verdict, and whether the matrix is symmetric.

    No size is below `floor`, which broadcasts. Negative eigenvalues that rounding could explain
    measure the noise. A valid matrix of clean entries costs one Cholesky factorisation.
    """
    count = len(matrix)
    work, is_symmetric = symmetric_part(matrix)
    sizes, is_plain = np.empty(count), is_symmetric
    for item in range(count):
        least = floor[item % len(floor)]
        sizes[item] = max(matrix[item, item], least) if least > 0 else matrix[item, item]
        is_plain &= sizes[item] > 0
    if not is_plain:
        is_symmetric = _balance(matrix, sizes) <= UNSEEN
    top = _scale_upper(work, sizes)
    if not top < np.inf:
        return np.ones(count), RANK_NOISE, INVALID, is_symmetric
    for item in range(count):
        work[item, item] += RANK_NOISE * max(top, 1.0)
    if not count or not potrf((UPPER, count, work, count)):
        return sizes, RANK_NOISE, DEFINITE, is_symmetric
    work, values, space = symmetric_part(matrix)[0], np.empty(count), np.empty(BLOCK * count)
    _scale_upper(work, sizes)
    syev((NO_VECTORS, UPPER, count, work, count, values, space, len(space)))
    if values[0] >= -UNSEEN * max(values[-1], 1.0):
        return sizes, max(RANK_NOISE, -2 * values[0]), DEFINITE, is_symmetric
    if is_symmetric:
        return sizes, RANK_NOISE, INVALID, True
    if count > MOST_ENUMERATED:
        return sizes, RANK_NOISE, UNDECIDED, False
    return sizes, RANK_NOISE, INVALID if _has_negative_minor(matrix, sizes) else ENUMERATED, False


@compiled
def rank(
    matrix: Floats, sizes: Floats, allowed: Bools, noise: float, needed: int
) -> tuple[int, bool]:
    """On the allowed items, counted up to `needed`; and whether no more can hide in the noise."""
    items, count = np.empty(len(allowed), np.int64), 0
    for item in range(len(allowed)):
        items[count] = item
        count += allowed[item]
    found, last = 0, 1.0
    for size in (2 * needed + 8, count):  # a few items, taken evenly, are most often enough
        size = min(size, count)
        picks = np.empty(size, np.int64)
        for index in range(size):
            picks[index] = items[index * count // size]
        found, last = count_pivots(_scaled_block(matrix, sizes, picks), size, noise, needed)
        if found == needed or size == count:
            break
    return found, found == count or is_clear(last, noise)


@compiled
def whitening(features: Floats, noise: float) -> tuple[Floats, int, bool]:
    """T such that `features @ T` is well conditioned, with zero columns past the rank; the rank;
    and whether no more can hide in the noise.

    Gram-Schmidt takes the longest row among those that are clearly outside the span so far. So
    neither the units of the columns nor the lengths of the rows decide the rank.
    """
    n_items, width = features.shape
    units, change = np.zeros(width), np.zeros((width, width))
    for item in range(n_items):
        for column in range(width):
            units[column] = max(units[column], abs(features[item, column]))
    for column in range(width):
        units[column] = 1 / units[column] if units[column] > 0 else 0.0
    rows, squares = np.empty((n_items, width)), np.zeros(n_items)
    for item in range(n_items):
        for column in range(width):
            rows[item, column] = features[item, column] * units[column]
            squares[item] += rows[item, column] ** 2
    whole, axes, least = squares.copy(), np.zeros((width, width)), 1.0
    for step in range(width):
        best, longest = -1, 0.0
        for item in range(n_items):
            if squares[item] > max(longest, noise**2 * whole[item]):
                best, longest = item, squares[item]
        if best < 0:
            return change, step, is_clear(np.sqrt(least), noise)
        axis, least = axes[step], min(least, longest / whole[best])
        for column in range(width):
            axis[column] = rows[best, column] / np.sqrt(longest)
        for earlier in range(step):  # once is not enough after cancellation
            _remove(axis, axes[earlier])
        length = np.sqrt(_remove(axis, np.zeros(width)))
        for column in range(width):
            axis[column] /= length
            change[column, step] = units[column] * axis[column] / np.sqrt(longest)
        for item in range(n_items if step + 1 < width else 0):
            squares[item] = _remove(rows[item], axis)
    return change, width, True


@inner
def _remove(row: Floats, axis: Floats) -> float:
    """Take a unit axis out of the row, and give the squared length that is left."""
    overlap = square = 0.0
    for index in range(len(row)):
        overlap += row[index] * axis[index]
    for index in range(len(row)):
        row[index] -= overlap * axis[index]
        square += row[index] ** 2
    return square
