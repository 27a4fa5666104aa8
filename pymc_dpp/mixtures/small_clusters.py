"""Births and deaths of small clusters with their rows, with the covariances integrated out.

In several dimensions a handful of rows can form a cluster although no two or three of them do.
Rows that move one at a time never get there, and no component drawn in advance fits them.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled import lanes
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.jit import inner, on_demand, routine
from pymc_dpp._compiled.stream import Stream, below, choose, happens, normal, uniform
from pymc_dpp.linalg.vectors import dot
from pymc_dpp.mixtures.collapsed import add_row, tally_hidden
from pymc_dpp.mixtures.matrices import apply, blend, copy, factor, gamma, invert, log_det, multiply
from pymc_dpp.mixtures.prior import CONCENTRATION, MEANS_CONSTANT
from pymc_dpp.mixtures.rows import allocate, log_densities, to_shares
from pymc_dpp.mixtures.state import NU, ROOT, SCATTER, State, accepts_means, prepare, swap

_LEAST_POWER, _MOST_LOG_ODDS = 0.4, 300.0


class Transfer(NamedTuple):
    """The rows that change their component, and the values that they do not have at present."""

    rows: Ints
    cells: Ints
    weights: Floats
    means: Floats
    odds: Floats
    """Of each row, at each pick."""


@on_demand
def gather_or_dissolve(state: State, stream: Stream, k: int, moved: Transfer) -> int:
    """Propose either with equal chances, given Ψ and the hidden rows, and return the new k.

    A birth draws a size, picks that many rows by `_pick_rows`, and draws their Student-t weights
    from the prior. A death picks one of the k + 1 components, and sends its rows to the others by
    `_send_back`. Both draw all means from their posterior under a flat prior, which leaves the
    marginal likelihood and the means' own prior in the ratio. A birth's ratio is that of those,
    times the chance of the death, over that of the size and the rows. A death's is the inverse.
    The excesses must be drawn anew afterwards.
    """
    is_birth, most = happens(stream, 0.5), len(moved.rows)
    smaller, new_k = (k, k + 1) if is_birth else (k - 1, k - 1)
    if state.by_size[MEANS_CONSTANT, new_k] == -np.inf:
        return k
    size = int((most + 1) ** uniform(stream)) if is_birth else 0
    if not is_birth:
        swap(state.order, below(stream, k), smaller)
    c = state.order[smaller]
    for row in range(0 if is_birth else state.n):
        if state.allocations[row] == c:
            moved.rows[min(size, most - 1)] = row
            size += 1
    if not 0 < size <= min(most, state.n - 1):
        return k
    log_gain, log_ratio, nu = 0.0, 0.0, state.current[NU]
    for is_after in (False, True):
        fit = _log_marginal(state, stream, new_k if is_after else k, moved)
        if not abs(fit) < np.inf:  # singular to rounding
            if is_after:
                _exchange_rows(state, moved, size)
            return k
        log_gain += fit if is_after else -fit
        _weigh_roughly(state, smaller)
        if is_birth == is_after:
            log_ratio += _send_back(state, stream, smaller, moved, size, not is_after)
        else:
            log_ratio -= _pick_rows(state, stream, moved, size, not is_after)
        if not is_after:
            for row in moved.rows[: size if is_birth else 0]:
                moved.cells[row] = c
                moved.weights[row] = 2 * gamma(stream, nu / 2) / nu if nu < np.inf else 1.0
            _exchange_rows(state, moved, size)
    log_ratio -= np.log((smaller + 1) * np.log1p(1 / size) / np.log(most + 1))
    _exchange_means(state, new_k, moved)
    log_gain += log_ratio if is_birth else -log_ratio
    if abs(log_gain) < np.inf and accepts_means(state, stream, new_k, new_k, 0, log_gain):
        copy(state.scale_root, state.matrices[c, ROOT])  # it stays only if the draw is singular
        prepare(state, c)
        return new_k
    _exchange_means(state, new_k, moved)
    _exchange_rows(state, moved, size)
    return k


@routine
def _exchange_rows(state: State, moved: Transfer, size: int) -> None:
    """A row's noise at the floor follows its weight. The Jacobian cancels that noise's density."""
    for row in moved.rows[:size]:
        stretch = np.sqrt(state.row_weights[row] / moved.weights[row])
        for axis in range(len(state.floor)):
            seen = state.columns[axis, row]
            state.hidden[row, axis] = seen + stretch * (state.hidden[row, axis] - seen)
        state.allocations[row], moved.cells[row] = moved.cells[row], state.allocations[row]
        state.row_weights[row], moved.weights[row] = moved.weights[row], state.row_weights[row]


@routine
def _exchange_means(state: State, k: int, moved: Transfer) -> None:
    for c in state.order[:k]:
        own, other = state.means[c], moved.means[c]
        for axis in range(len(own)):
            own[axis], other[axis] = other[axis], own[axis]


@routine
def _log_marginal(state: State, stream: Stream, k: int, moved: Transfer) -> float:
    """Of the allocations and the hidden rows, with a flat prior on the means of those with rows.

    Each cell is left with its count, its rows' mean in `sums`, a mean drawn from its posterior in
    `moved`, and in its SCATTER the whitener of an estimate of its covariance.
    """
    d, residual, work = len(state.floor), state.vectors[0], state.work
    counts, totals, centres = state.numbers[0], state.numbers[1], state.sums
    result = math.lgamma(k * CONCENTRATION) - math.lgamma(k * CONCENTRATION + state.n)
    for weight in state.row_weights[: state.n if state.current[NU] < np.inf else 0]:
        result += d / 2 * np.log(weight)
    tally_hidden(state, k)
    multiply(state.scale_root, state.scale_root.T, work[2])
    for c in state.order[:k]:
        scatter, degrees = state.matrices[c, SCATTER], state.degrees + counts[c] - 1
        blend(1.0, scatter, 1.0, work[2], scatter)
        for axis in range(d):
            moved.means[c, axis] = state.means[c, axis]
        if not factor(scatter, work[1]):
            return np.nan
        if counts[c]:
            result += math.lgamma(CONCENTRATION + counts[c]) - math.lgamma(CONCENTRATION)
            result += state.degrees * log_det(state.scale_root) - degrees * log_det(work[1])
            result += d / 2 * np.log(np.pi / totals[c])
            width = 1 / np.sqrt(2 * totals[c] * gamma(stream, (degrees - d + 1) / 2))
            for axis in range(d):
                result += math.lgamma((degrees - axis) / 2)
                result -= math.lgamma((state.degrees - axis) / 2)
                residual[axis] = width * normal(stream)
            apply(work[1], residual, moved.means[c])
            for axis in range(d):
                moved.means[c, axis] += centres[c, axis]
        _whiten(state, scatter, 1 / degrees, scatter)
    return result


@routine
def _whiten(state: State, scatter: Floats, multiple: float, out: Floats) -> None:
    """The whitener of a multiple of `scatter`, plus the floor."""
    blend(multiple, scatter, 0.0, scatter, state.work[0])
    for axis in range(len(out)):
        state.work[0, axis, axis] += state.floor[axis]
    factor(state.work[0], state.work[1])
    invert(state.work[1], out)


@inner
def _weigh_roughly(state: State, k: int) -> None:
    """The rows' shares and densities, under the estimates that `_log_marginal` left."""
    nu = state.current[NU]
    for c in state.order[:k]:
        log_count = np.log(state.numbers[0, c]) if state.numbers[0, c] else -1e30
        whitener = state.matrices[c, SCATTER]
        log_densities(state.columns, log_count, state.sums[c], whitener, nu, state.shares[c])
    to_shares(state.shares, state.order[:k], state.log_totals)


@inner
def _send_back(
    state: State, stream: Stream, k: int, moved: Transfer, size: int, draws: bool
) -> float:
    """Allocations and weights given those estimates: their log-density, over the weights' prior."""
    nu, residual, whitened = state.current[NU], state.vectors[0], state.vectors[1]
    result, half = 0.0, (nu + len(residual)) / 2
    for row in moved.rows[:size]:
        if draws:
            moved.cells[row] = allocate(stream, state.shares, state.order[:k], row)
            moved.weights[row] = 1.0
        c = moved.cells[row]
        result += np.log(state.shares[c, row]) if state.numbers[0, c] else -np.inf
        if nu < np.inf:
            for axis in range(len(residual)):
                residual[axis] = state.columns[axis, row] - state.sums[c, axis]
            apply(state.matrices[c, SCATTER], residual, whitened)
            rate = (nu + dot(whitened, whitened)) / 2
            if draws:
                moved.weights[row] = gamma(stream, half) / rate
            weight = moved.weights[row]
            result += half * np.log(rate * weight) - rate * weight - math.lgamma(half)
            result -= nu / 2 * (np.log(nu / 2 * weight) - weight) - math.lgamma(nu / 2)
    return result


@inner
def _pick_rows(state: State, stream: Stream, moved: Transfer, size: int, anew: bool) -> float:
    """Pick rows in turn, by a power of their density given the earlier ones over their present one.

    The power is random, since a greedy choice misses the sets that are a little less likely. A
    death puts its rows in an order by the same odds. So what the two leave in the ratio, and this
    returns, is the log of the product of each pick's chance to fall within the final set.
    """
    centre, residual = state.vectors[1], state.vectors[0]
    scatter, whitener = state.work[2], state.work[3]
    power, picked = 1 - (1 - _LEAST_POWER) * uniform(stream), moved.rows[:size]
    multiply(state.scale_root, state.scale_root.T, scatter)
    centre[:] = 0.0
    for place in range(size):
        odds, degrees = moved.odds[place], state.degrees + place - len(centre)
        if place:
            _whiten(state, scatter, (1 + 1 / place) / degrees, whitener)
            log_densities(state.columns, 0.0, centre, whitener, degrees, odds)
        for start in range(0, state.n, lanes.WIDTH):
            own = lanes.load(odds, start) if place else lanes.spread(0.0)
            logs = (own - lanes.load(state.log_totals, start)) * (power if place else power / 2)
            logs = lanes.where_above(logs, _MOST_LOG_ODDS, _MOST_LOG_ODDS, logs)
            logs = lanes.where_above(logs, -_MOST_LOG_ODDS, logs, -_MOST_LOG_ODDS)
            lanes.store(odds, start, lanes.load(state.present, start) * lanes.exp(logs))
        for row in picked[:place]:
            odds[row] = 0.0
        if anew:
            picked[place] = choose(stream, odds, dot(odds, state.present))
        else:
            chances = moved.odds[-1, : size - place]
            for index in range(len(chances)):
                chances[index] = odds[picked[place + index]]
            swap(picked, place, place + choose(stream, chances, dot(chances, state.present)))
        add_row(state.columns[:, picked[place]], 1.0, float(place), centre, scatter, residual)
    result = 0.0
    for place in range(size):
        inside = 0.0
        for row in picked[place:]:
            inside += moved.odds[place, row]
        result += np.log(inside / dot(moved.odds[place], state.present))
    return result
