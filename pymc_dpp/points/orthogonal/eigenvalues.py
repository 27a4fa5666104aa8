"""All eigenvalues of a Jacobi or a CMV matrix, in O(n²) time and O(n) memory.

Sturm counts isolate them, and Ostrowski's square-root iteration, which is cubic and never
overshoots, finishes them. Unlike the QR algorithm this vectorises, and it finds the tiny
eigenvalues of a positive matrix to full relative accuracy.

`factors_of` and `entries_of` go the other way, from the eigenvalues back to the matrix.
"""

from typing import Any

import numpy as np

from pymc_dpp._checks.tolerances import (
    AGREEING_STEPS,
    CUBIC_STEP,
    LEAST_EIGENVALUE,
    ROOT_BRACKET,
    ROOT_STEP,
    TIED_NODES,
)
from pymc_dpp._compiled.arrays import EPS, Floats, Ints
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner
from pymc_dpp._compiled.lanes import aligned

_LANES = 64
"""Trial values are probed so many at once, each in a lane of one flat array.

With p the characteristic polynomial, a lane ends with the number of eigenvalues below its trial
value, the slope p'/p and the curvature -(p'/p)', the last two in units of that value.
"""
_TRIAL, _COUNT, _SLOPE, _CURVATURE = (np.uint64(row * _LANES) for row in range(4))
_A, _A1, _A2, _B, _B1, _B2, _COS, _SIN = (np.uint64(row * _LANES) for row in range(4, 12))
_WORK_SIZE = 12 * _LANES
_LOW, _HIGH, _STEP, _LAST_STEP, _NEWTON = range(5)
_BEYOND = 8.0
_TOWARDS = np.array([np.nan, 1.0, -1.0, np.nan])
"""The way to a root from a trial that is far below, just below, just above or far above it."""


@compiled
def _workspace() -> Floats:
    """On a cache line, since vector loads that straddle two are slow."""
    work = aligned(_WORK_SIZE)
    for i in range(_WORK_SIZE):
        work[i] = 1.0
    return work


@compiled
def factored_eigenvalues(factors: Floats) -> Floats:
    """For each row q₁, e₁, q₂, ..., qₙ ≥ 0: the matrix with aᵢ = qᵢ + eᵢ₋₁ and bᵢ = qᵢ eᵢ.

    Here and elsewhere, a is the diagonal and b holds the squares of the entries beside it.
    """
    n = (factors.shape[1] + 1) // 2
    result = np.empty((len(factors), n))
    q, e, work = np.empty(n), np.zeros(n), _workspace()
    state, active = np.empty((5, n)), np.empty(n, dtype=np.int64)
    for row in range(len(factors)):
        bound = previous = LEAST_EIGENVALUE
        for factor in factors[row]:
            bound, previous = max(bound, 2.0001 * (factor + previous)), factor
        for i in range(n):
            q[i] = max(factors[row, 2 * i] / bound, LEAST_EIGENVALUE)
            e[i] = factors[row, 2 * i + 1] / bound if i < n - 1 else 0.0
        _solve(False, q, e, result[row], state, active, work)
        for i in range(n):
            result[row, i] *= bound
    return result


def jacobi_eigenvalues(entries: Floats) -> Floats:
    """For each row a₁, b₁, a₂, ..., aₙ, to an accuracy relative to the spectrum's width."""
    factors, origins = _factor(entries)
    return factored_eigenvalues(factors) + origins


@compiled
def _factor(entries: Floats) -> tuple[Floats, Floats]:
    """Cholesky's factors, after a shift to just below Gershgorin's bound."""
    factors, origins = np.empty(entries.shape), np.empty((len(entries), 1))
    size = entries.shape[1]
    for row in range(len(entries)):
        lowest, highest, before = np.inf, -np.inf, 0.0
        for i in range(0, size, 2):
            after = np.sqrt(entries[row, i + 1]) if i + 1 < size else 0.0
            lowest = min(lowest, entries[row, i] - before - after)
            highest, before = max(highest, entries[row, i]), after
        origin = lowest - 0.01 * (highest - lowest) - 8 * EPS * abs(lowest) - LEAST_EIGENVALUE
        origins[row, 0], link = origin, 0.0
        for i in range(0, size, 2):
            factors[row, i] = entries[row, i] - origin - link
            if i + 1 < size:
                factors[row, i + 1] = link = entries[row, i + 1] / factors[row, i]
    return factors, origins


@compiled
def eigenangles(stretches: Floats, shears: Floats) -> Floats:
    """For each row of deformed Verblunsky coefficients γ, given as (1 + γ) / (1 - γ)."""
    result, n = np.empty(shears.shape), shears.shape[1]
    state, active, work = np.empty((5, n)), np.empty(n, dtype=np.int64), _workspace()
    for row in range(len(shears)):
        _solve(True, stretches[row], shears[row], result[row], state, active, work)
    return result


@compiled
def _solve(
    circle: bool, u: Floats, v: Floats, roots: Floats, state: Floats, active: Ints, work: Floats
) -> None:
    """`roots` holds trial values until they have converged. They all lie in (0, top)."""
    n = n_active = len(roots)
    top = 2 * np.pi if circle else 1.0
    for k in range(n):
        share = (k + 0.5) / n
        roots[k] = top * share if circle else share * share * (3 - 2 * share)
        state[_LOW, k], state[_HIGH, k], state[_LAST_STEP, k], active[k] = 0.0, top, np.inf, k
    while n_active:
        for start in range(0, n_active, _LANES):
            allow_interrupt()
            _probe(circle, u, v, roots, state, active[start : min(start + _LANES, n_active)], work)
        for k in range(1, n):
            state[_LOW, k] = max(state[_LOW, k], state[_LOW, k - 1])
            state[_HIGH, n - 1 - k] = min(state[_HIGH, n - 1 - k], state[_HIGH, n - k])
        kept = 0
        for k in active[:n_active]:
            if not _advance(roots, state, k, top):
                active[kept] = k
                kept += 1
        n_active = kept


@inner
def _probe(
    circle: bool, u: Floats, v: Floats, roots: Floats, state: Floats, chosen: Ints, work: Floats
) -> None:
    """Narrow the brackets, and note the step towards each chosen root."""
    n_lanes = (len(chosen) + 7) // 8 * 8
    for lane in range(n_lanes):
        work[_TRIAL + np.uint64(lane)] = roots[chosen[min(lane, len(chosen) - 1)]]
    if circle:
        _probe_circle(u, v, work, n_lanes)
    else:
        _probe_line(u, v, work, n_lanes)
    for lane in range(np.uint64(n_lanes)):
        work[_CURVATURE + lane] = work[_TRIAL + lane] / np.sqrt(work[_CURVATURE + lane])
        work[_SLOPE + lane] = -work[_TRIAL + lane] / work[_SLOPE + lane]
    last = len(roots) - 1
    for lane in range(np.uint64(len(chosen))):  # without branches, which would be mispredicted
        k, count, trial = chosen[lane], int(work[_COUNT + lane]), work[_TRIAL + lane]
        for other in (min(count, last), k):  # its own bracket too, so that rounding cannot stall it
            state[_LOW, other] = max(state[_LOW, other], trial * (count <= other))
        for other in (min(max(count - 1, 0), last), k):
            state[_HIGH, other] = min(state[_HIGH, other], trial + _BEYOND * (count <= other))
        state[_STEP, k] = work[_CURVATURE + lane] * _TOWARDS[min(max(count - k + 1, 0), 3)]
        state[_NEWTON, k] = work[_SLOPE + lane]


@inner
def _probe_line(q: Floats, e: Floats, work: Floats, n_lanes: int) -> None:
    """The stationary qd transform and its two derivatives, which keep relative accuracy."""
    for lane in range(np.uint64(n_lanes)):
        work[_A + lane] = work[_A1 + lane] = -work[_TRIAL + lane]
        work[_A2 + lane] = work[_COUNT + lane] = work[_SLOPE + lane] = work[_CURVATURE + lane] = 0.0
    for row in range(len(q)):
        diagonal, link = q[row], e[row]
        for lane in range(np.uint64(n_lanes)):
            trial, carry = work[_TRIAL + lane], work[_A + lane]
            pivot = diagonal + carry
            inverse = 1.0 / (pivot if pivot != 0.0 else EPS * diagonal)
            first, second = work[_A1 + lane] * inverse, work[_A2 + lane] * inverse
            gain, excess = link * (diagonal * inverse), first * first - second
            work[_COUNT + lane] += 1.0 if pivot < 0.0 else 0.0
            work[_SLOPE + lane] += first
            work[_CURVATURE + lane] += excess
            work[_A + lane] = link * (carry * inverse) - trial
            work[_A1 + lane] = gain * first - trial
            work[_A2 + lane] = -gain * (excess + first * first)


@inner
def _probe_circle(stretches: Floats, shears: Floats, work: Floats, n_lanes: int) -> None:
    """Szegő's recurrence as a real vector (a, b), turned by half the trial angle and sheared.

    Each half turn of the vector is one eigenvalue. The last a is the polynomial's value.
    """
    for lane in range(np.uint64(n_lanes)):
        half = work[_TRIAL + lane] / 2
        work[_COS + lane], work[_SIN + lane], work[_A + lane] = np.cos(half), np.sin(half), 1.0
        for row in (_COUNT, _A1, _A2, _B, _B1, _B2):
            work[row + lane] = 0.0
    for step in range(len(shears)):
        stretch, shear = stretches[step], shears[step]
        for lane in range(np.uint64(n_lanes)):
            a, b, a1, b1 = work[_A + lane], work[_B + lane], work[_A1 + lane], work[_B1 + lane]
            a2, b2 = work[_A2 + lane] - b1 - a / 4, work[_B2 + lane] + a1 - b / 4
            shrink = 1.0 / (abs(a) + abs(b))
            cos, sin = work[_COS + lane] * shrink, work[_SIN + lane] * shrink
            _turn(work, _A + lane, a, b, cos, sin, stretch, shear)
            _turn(work, _A1 + lane, a1 - b / 2, b1 + a / 2, cos, sin, stretch, shear)
            _turn(work, _A2 + lane, a2, b2, cos, sin, stretch, shear)
            work[_COUNT + lane] += 1.0 if (work[_B + lane] < 0.0) != (b < 0.0) else 0.0
    for lane in range(np.uint64(n_lanes)):
        trial, value = work[_TRIAL + lane], work[_A + lane]
        slope = trial * work[_A1 + lane] / value
        work[_COUNT + lane] += 1.0 if (value < 0.0) != (work[_B + lane] < 0.0) else 0.0
        work[_SLOPE + lane] = slope
        work[_CURVATURE + lane] = slope * slope - trial * trial * work[_A2 + lane] / value


@inner
def _turn(
    work: Floats, at: Any, a: float, b: float, cos: float, sin: float, stretch: float, shear: float
) -> None:
    height = sin * a + cos * b
    work[at] = cos * a - sin * b - shear * height
    work[at + (_B - _A)] = stretch * height


@inner
def _advance(roots: Floats, state: Floats, k: int, top: float) -> bool:
    """Choose the next trial for root k, and say whether it is final."""
    low, high, step, trial = state[_LOW, k], state[_HIGH, k], state[_STEP, k], roots[k]
    below = state[_HIGH, k - 1] if k else 0.0
    above = state[_LOW, k + 1] if k + 1 < len(roots) else top
    # Cancellation can spoil a step, so Newton's must agree. The error is about step³ / gap².
    if abs(step - state[_NEWTON, k]) < AGREEING_STEPS * abs(step):
        gap = min(trial - below, above - trial)
        if abs(step) < max(CUBIC_STEP * gap, ROOT_STEP * trial):
            roots[k] = trial + step
            return True
    if high - low <= ROOT_BRACKET * high or high < LEAST_EIGENVALUE:
        roots[k] = (low + high) / 2
        return True
    if low < trial + step < high and abs(step) < state[_LAST_STEP, k] / 2:
        roots[k], state[_LAST_STEP, k] = trial + step, abs(step)
    else:
        roots[k], state[_LAST_STEP, k] = _divide(state, k, top), np.inf
    return False


@inner
def _divide(state: Floats, k: int, top: float) -> float:
    """Roots that share a bracket spread their trials over it; geometrically if it is wide."""
    low, high = state[_LOW, k], state[_HIGH, k]
    first = last = k
    while first > 0 and state[_LOW, first - 1] == low:
        first -= 1
    while last + 1 < state.shape[1] and state[_HIGH, last + 1] == high:
        last += 1
    share = (k - first + 1) / (last - first + 2)
    if low == 0.0 and k == first:
        return max(high * min(share, 1e3 * high / top), LEAST_EIGENVALUE / 2)
    if high > 16 * low > 0:
        return low ** (1 - share) * high**share
    return low + (high - low) * share


@compiled
def factors_of(nodes: Floats, weights: Floats) -> Floats:
    """The factors q₁, e₁, ..., qₙ for ascending nodes ≥ 0. See `factored_eigenvalues`.

    From the largest node down, put an atom at the origin and move the origin to the next node.
    Both are qd transforms without a subtraction, so tiny nodes and weights keep their accuracy.
    """
    n = len(nodes)
    factors, mass = np.zeros(2 * n), 0.0
    for node in range(n - 1, -1, -1):
        allow_interrupt()
        shift = nodes[node] - nodes[node - 1] if node else nodes[0]
        total = mass + weights[node]
        kept, lost, carry = mass / total, weights[node] / total, shift
        for i in range(0, 2 * (n - 1 - node), 2):
            q, spill = factors[i] * kept, factors[i] * lost
            e = factors[i + 1] + spill
            kept, lost = factors[i + 1] / e, spill / e
            shifted = q + carry
            factors[i], factors[i + 1] = shifted, e * (q / shifted)
            carry = shift + e * (carry / shifted)
        factors[2 * (n - 1 - node)], mass = carry, total
    return factors[:-1]


@compiled
def entries_of(nodes: Floats, weights: Floats) -> Floats:
    """The entries a₁, b₁, ..., aₙ for any ascending nodes. See `jacobi_eigenvalues`."""
    heights = np.zeros(len(nodes))
    for i in range(1, len(nodes)):  # nodes that rounding ties would give 0 / 0
        heights[i] = max(nodes[i] - nodes[0], heights[i - 1] * (1 + TIED_NODES) + 1e-100)
    entries = factors_of(heights, weights)
    for i in range(len(entries) - 1, 0, -2):
        entries[i] += entries[i - 1] + nodes[0]
        entries[i - 1] *= entries[i - 2]
    entries[0] += nodes[0]
    return entries
