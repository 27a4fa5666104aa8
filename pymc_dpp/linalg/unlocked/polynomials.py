"""The polynomial det(I + t A), whose coefficient eₖ is the sum of A's minors of k items.

A symmetric matrix is made tridiagonal, which needs no eigenvalues and so cannot mind repeated ones.
Any other kernel is averaged around a circle of complex t, whose radius makes the size k likely.
"""

import numpy as np

from pymc_dpp._checks.tolerances import (
    FEW_ROUNDINGS,
    LEAST_SIZE_CHANCE,
    LOG_SCALE_ERROR,
    NEAR_UNDERFLOW,
    NEGLIGIBLE_SIZE,
    RANK_NOISE,
    SIZE_SLACK,
    UNGRADED,
)
from pymc_dpp._compiled.arrays import Floats, Ints, Numbers
from pymc_dpp._compiled.jit import compiled
from pymc_dpp.linalg.unlocked.lapack import (
    BLOCK,
    UPPER,
    by_lu,
    orgtr,
    symmetric_part,
    symmetric_product,
    sytrd,
)

LONGEST_STEP, MOST_STEPS = 8.0, 150
"""Of the search for a log-scale."""
_COMPLEX_STEP = 1e-30


@compiled
def circle_points(size: int, n_items: int) -> int:
    """So many that the sizes which alias `size` have a chance below 1e-16, even in pairs.

    An odd number keeps t off the negative axis, where the determinant has its roots.
    """
    return min(24 + int(12 * np.sqrt(size)), n_items + 1) | 1


@compiled
def _at(
    scale: complex, main: Floats, left: Floats, right: Floats, inverting: bool
) -> tuple[float, complex, Numbers, float]:
    """`by_lu` for I + scale · A. A thin kernel's inverse is that of Woodbury's small matrix."""
    n_items, width = left.shape
    weighted, log_size, product = np.empty(left.shape, np.complex128), 0.0, 1.0 + 0.0j
    for item in range(n_items):
        factor = 1 + scale * main[item] if len(main) else 1.0 + 0.0j
        product *= factor
        if not NEAR_UNDERFLOW < product.real**2 + product.imag**2 < 1 / NEAR_UNDERFLOW:
            log_size, product = log_size + np.log(abs(product)), product * (1 / abs(product))
        weight = _quotient(scale, factor) if width else scale
        for column in range(width):
            weighted[item, column] = weight * left[item, column]
    if len(right) and width:
        weighted = np.dot(right.T, weighted.view(np.float64)).view(np.complex128)
    core = weighted[:width]
    for item in range(width):
        core[item, item] += 1
    log_core, phase, inverse, sensitivity = by_lu(core, inverting)
    log_size += log_core + np.log(abs(product))
    return log_size, phase * product * (1 / abs(product)), inverse, sensitivity


@compiled
def _quotient(above: complex, below: complex) -> complex:
    """Numba's own raises at 0."""
    return above * below.conjugate() * (1 / (below.real**2 + below.imag**2))


@compiled
def _reduce(left: Floats, right: Floats, size: float) -> Floats:
    """The reflectors, then their factors, the diagonal and the band of a tridiagonal form.

    Its errors are those of the heaviest item. So it has no columns unless subsets of this size need
    no much lighter ones, and the matrix is dense and symmetric.
    """
    count = 0 if len(right) else len(left)
    top, heavy, present = 0.0, 0, 0
    for item in range(count):
        top = max(top, left[item, item])
    for item in range(count):
        heavy, present = (
            heavy + (left[item, item] > UNGRADED * top),
            present + (left[item, item] > 0),
        )
    if not 0 < top < np.inf or heavy < min(size + 1, present):
        return np.zeros((3, 0))
    work, is_symmetric = symmetric_part(left)
    if not is_symmetric:
        return np.zeros((3, 0))
    form, space = np.zeros((count + 3, count)), np.empty(BLOCK * count)
    for row in range(count):
        for column in range(row, count):
            form[row, column] = work[row, column]
    sytrd((UPPER, count, form, count, form[-2], form[-1], form[-3], space, len(space)))
    return form


@compiled
def _along_band(form: Floats, scale: float) -> tuple[float, float]:
    """The log-determinant at this scale, and the mean size, which is its slope in the log-scale."""
    log_det, mean, pivot, slope, coupling = 0.0, 0.0, 1.0, 0.0, 0.0
    for item in range(form.shape[1]):
        own, taken = scale * form[-2, item], coupling / pivot
        pivot, slope = 1 + own - taken, own - taken * (2 - slope / pivot)
        log_det, mean = log_det + np.log(abs(pivot)), mean + slope / pivot
        coupling = (scale * form[-1, item]) ** 2
    return log_det, mean


@compiled
def _solve(
    main: Floats, left: Floats, right: Floats, form: Floats, mean_size: float
) -> tuple[float, bool]:
    """By secants on the log of the mean size, inside a bracket once there is one."""
    trace = 0.0
    for entry in main:
        trace += abs(entry)
    for item in range(len(left)):
        for column in range(left.shape[1] if len(right) else 0):
            trace += abs(left[item, column] * right[item, column])
        trace += 0.0 if len(right) else abs(left[item, item])
    for entry in left.ravel()[: left.size * (trace == 0)]:  # a skew matrix
        trace += abs(entry)
    guess = np.log(mean_size / trace)
    if not abs(guess) < np.inf:
        return 0.0, False
    here, low, high, before, last_gap = guess, -np.inf, np.inf, np.nan, np.nan
    for _ in range(MOST_STEPS):
        if form.size:
            mean = _along_band(form, np.exp(here))[1]
        else:
            phase = _at(
                np.exp(here) * complex(1, _COMPLEX_STEP),
                main,
                left,
                right,
                np.bool_(False),  # type: ignore[arg-type]
            )[1]
            mean = phase.imag / phase.real / _COMPLEX_STEP
        gap = np.log(mean / mean_size) if mean > 0 else 1.0  # rounding has taken over
        low, high = (here, high) if gap < 0 else (low, here)
        if abs(gap) < FEW_ROUNDINGS or high - low < LOG_SCALE_ERROR * max(abs(here), 1):
            return (here, True) if abs(gap) < NEGLIGIBLE_SIZE else (guess, False)
        slope = (gap - last_gap) / (here - before) if before == before else 1.0
        step = -gap / max(slope, abs(gap) / LONGEST_STEP)
        if abs(step) < LOG_SCALE_ERROR and abs(gap) < NEGLIGIBLE_SIZE:
            return here + step, True
        before, last_gap = here, gap
        here = here + step if low < here + step < high else (low + high) / 2
    return guess, False


@compiled
def find_scale(main: Floats, left: Floats, right: Floats, mean_size: float) -> tuple[float, bool]:
    """The log-scale at which subsets have this mean size, and whether there is one."""
    return _solve(main, left, right, _reduce(left, right, mean_size), mean_size)


@compiled
def _leading(diagonal: Floats, band: Floats, scale: float, degree: int) -> Floats:
    """Row i holds the coefficients for the first i items of the scaled tridiagonal matrix."""
    table = np.zeros((len(diagonal) + 1, degree + 1))
    table[0, 0] = 1.0
    for item in range(len(diagonal)):
        own, coupling = scale * diagonal[item], (scale * band[item - 1]) ** 2 if item else 0.0
        table[item + 1, 0] = 1.0
        for power in range(1, min(degree, item + 1) + 1):
            gain = own * table[item, power - 1]
            gain -= coupling * table[item - 1, power - 2] if power > 1 else 0.0
            table[item + 1, power] = table[item, power] + gain
    return table


@compiled
def _by_band(form: Floats, sizes: Ints, logs: Floats, sensitivities: Floats, tilts: Floats) -> bool:
    """False if the coefficients overflow. The tilt, common to all sizes, brings the last near 1."""
    count, degree, trace = form.shape[1], 1, 0.0
    for size in sizes:
        degree = max(degree, min(size, count))
    for entry in form[-2]:
        trace += entry
    tilt, found = _solve(form[-2], form[:0], form[:0], form, degree - SIZE_SLACK)
    tilt = tilt if found else -np.log(RANK_NOISE * trace)
    tilt -= _along_band(form, np.exp(tilt))[0] / degree
    sums = _leading(form[-2], form[-1], np.exp(tilt), degree)[-1]
    for index, size in enumerate(sizes):
        if 0 < size <= count and not abs(sums[size]) < np.inf:
            return False
        tilts[index] = tilt
        if 0 < size <= count and sums[size] > 0 and sums[size - 1] > 0:
            logs[index] = np.log(sums[size]) - size * tilt
            slopes = np.exp(tilt) * sums[size - 1] / sums[size] * (count - size + 1)
            sensitivities[index] = trace / count * slopes
    return True


@compiled
def _term(
    main: Floats, left: Floats, right: Floats, size: int, tilt: float, point: int, inverting: bool
) -> tuple[complex, float, complex, Numbers, float]:
    """A point of the circle, and its part of eₖ as a log-size and a factor; then as `_at`.

    Each point above the real axis stands for its conjugate too.
    """
    count = circle_points(size, len(left))
    angle, turned = 2 * np.pi * point / count, -2 * np.pi * (point * size % count) / count
    scale = np.exp(tilt) * complex(np.cos(angle), np.sin(angle))
    log_size, phase, inverse, sensitivity = _at(scale, main, left, right, inverting)
    factor = phase * complex(np.cos(turned), np.sin(turned)) * ((2 if point else 1) / count)
    return scale, log_size - size * tilt, factor, inverse, sensitivity


@compiled
def log_polynomials(
    main: Floats, left: Floats, right: Floats, sizes: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """log eₖ for each of `sizes`, and its sensitivity; then what the gradient needs.

    Where eₖ is 0 or out of reach, the log is 0 and the sensitivity infinite.
    """
    logs, sensitivities = np.zeros(len(sizes)), np.zeros(len(sizes))
    tilts, largest = np.zeros(len(sizes)), 0
    for index, size in enumerate(sizes):
        sensitivities[index], largest = np.inf if size else 0.0, max(largest, size)
    form = _reduce(left, right, float(largest))
    if form.size and _by_band(form, sizes, logs, sensitivities, tilts):
        return logs, sensitivities, tilts, form
    for index, size in enumerate(sizes):
        if not 0 < size <= len(left):
            continue
        tilts[index], found = _solve(main, left, right, form[:0], size - SIZE_SLACK)
        top, chance, sensitivity = 0.0, 0.0, np.inf
        for point in range(circle_points(size, len(left)) // 2 + 1 if found else 0):
            _, log_size, factor, _, own = _term(
                main, left, right, size, tilts[index], point, point == 0
            )
            top, sensitivity = (top, sensitivity) if point else (log_size, own)
            chance += factor.real * np.exp(log_size - top)
        if chance > LEAST_SIZE_CHANCE:
            logs[index], sensitivities[index] = top + np.log(chance), sensitivity
    count = 0 if len(right) else len(left)
    return logs, sensitivities, tilts, np.zeros((count + 3, count))


@compiled
def _band_gradient(form: Floats, sizes: Ints, tilt: float, weights: Floats) -> Floats:
    """The adjugate of a tridiagonal matrix joins its leading and trailing determinants."""
    count, degree, scale = form.shape[1], 1, np.exp(tilt)
    for index, size in enumerate(sizes):
        degree = max(degree, size if weights[index] != 0 else 0)
    diagonal, band, backwards = form[-2], form[-1], np.zeros((2, count))
    for item in range(count):
        backwards[0, item], backwards[1, item] = diagonal[-1 - item], band[(-2 - item) % count]
    leading = _leading(diagonal, band, scale, degree)
    trailing = _leading(backwards[0], backwards[1], scale, degree)
    slopes, joined = np.zeros((count, degree)), np.empty(degree)
    for row in range(count):
        joined[:] = 0.0
        for index, size in enumerate(sizes):
            for power in range(size if weights[index] != 0 else 0):
                share = weights[index] * scale / leading[-1, size]
                joined[power] += share * leading[row, size - 1 - power]
        path = 1.0
        for offset in range(min(degree, count - row)):
            total, after, rest = 0.0, trailing[count - 1 - row - offset], joined[offset:]
            for power in range(len(rest)):
                total += rest[power] * after[power]
            slopes[row, offset], path = path * total, -path * scale * band[row + offset]
    axes, space = form[:count].copy(), np.empty(BLOCK * count)
    orgtr((UPPER, count, axes, count, form[-3], space, len(space)))
    product = np.empty((count, count))
    for start in range(0, count, BLOCK):
        stop = min(start + BLOCK, count)
        first, last = max(start - degree, 0), min(stop + degree, count)
        strip = np.zeros((stop - start, last - first))
        for row in range(start, stop):
            for column in range(max(row - degree + 1, 0), min(row + degree, count)):
                strip[row - start, column - first] = slopes[min(row, column), abs(row - column)]
        np.dot(strip, axes[first:last], product[start:stop])
    return symmetric_product(axes, product)


@compiled
def _add_slopes(
    main: Floats,
    left: Floats,
    right: Floats,
    scale: complex,
    share: complex,
    inverse: Numbers,
    slopes: tuple[Floats, Floats, Floats],
) -> None:
    """The real part of `share` times the gradient of log det(I + scale · A)."""
    per_main, per_left, per_right = slopes
    by_left = by_right = inverse
    if len(right) and left.shape[1]:
        by_left = np.dot(right, inverse.view(np.float64)).view(np.complex128)
        by_right = np.dot(left, inverse.T.copy().view(np.float64)).view(np.complex128)
    for item in range(len(left)):
        weight, overlap = _quotient(scale, 1 + scale * main[item]) if len(main) else scale, 0.0j
        for column in range(left.shape[1]):
            per_left[item, column] += (share * weight * by_left[item, column]).real
            if len(right):
                per_right[item, column] += (share * weight * by_right[item, column]).real
                overlap += left[item, column] * by_left[item, column]
        if len(main):
            per_main[item] += (share * weight * (1 - weight * overlap)).real


@compiled
def log_polynomials_gradient(
    main: Floats,
    left: Floats,
    right: Floats,
    sizes: Ints,
    logs: Floats,
    sensitivities: Floats,
    tilts: Floats,
    form: Floats,
    weights: Floats,
) -> tuple[Floats, Floats, Floats]:
    weights, is_reduced = weights.copy(), False
    for index, size in enumerate(sizes):
        weights[index] = weights[index] if size > 0 and sensitivities[index] < np.inf else 0.0
    for entry in form[-2]:
        is_reduced |= entry != 0
    if is_reduced:
        return np.zeros(0), _band_gradient(form, sizes, tilts[0], weights), np.zeros(right.shape)
    slopes = np.zeros(len(main)), np.zeros(left.shape), np.zeros(right.shape)
    for index, size in enumerate(sizes):
        for point in range(circle_points(size, len(left)) // 2 + 1 if weights[index] != 0 else 0):
            scale, log_size, factor, inverse, sensitivity = _term(
                main, left, right, size, tilts[index], point, len(sizes) > 0
            )
            if sensitivity < np.inf:
                share = weights[index] * factor * np.exp(log_size - logs[index])
                _add_slopes(main, left, right, scale, share, inverse, slopes)
    return slopes
