"""Births, deaths, splits, merges and walks of the rows on slots, under any density.

A *row* is all that belongs to one slot: its point and the user's own variables, unconstrained.
The spare rows are integrated out, so the target is the subset's probability times a density of the
rows in use and of some other variables. Each proposal edits the state in place and returns the log
of its Hastings ratio, Jacobian included. `run_slots` accepts it by that times the
ratio of the target, or restores the state. Kinds of move are chosen whatever the state.
"""

from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Bools, Floats, Ints, Numbers
from pymc_dpp._compiled.callback import has_failed, log_rest
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, on_demand, routine
from pymc_dpp._compiled.reference import by_reference
from pymc_dpp._compiled.stream import Stream, below, choose, happens, normal, uniform, warm_up
from pymc_dpp.linalg.minors import cholesky

JUMP, SPLIT, WALK, SWAP = range(4)
ONE, PAIR, ALL = range(3)
"""Which rows walk."""
SAME, SHRUNK, MATCHED = range(3)
"""What a split does to widths."""
_FURTHER = 0.2
"""The chance of each birth or death after the first, in one jump."""
_MEAN_SHRINKAGE, _STRIDE_SPREAD, _AIM, _RATE = 0.5, 1.2, 0.35, 0.05


class SubsetPrior(NamedTuple):
    """A `Density`, for compiled code."""

    log_weights: Floats
    log_sizes: Floats
    include: Ints
    gram: Floats
    """Of the minors. It is empty for the identity."""


class Layout(NamedTuple):
    """Where the numbers lie among the values that the density reads."""

    cells: Ints
    """[slot, column]"""
    others: Ints
    variables: Ints
    """The number of each column's variable."""
    logged: Bools
    """Whether a column holds logs."""
    lowest: Floats
    """For a column of angles, where its turn begins. Otherwise -inf."""
    box: Floats
    """A pattern's points are the first columns. These are the corners of their window, if any."""
    edges: Floats
    """[edge, end, axis], if that window is a polygon."""


class Kernels(NamedTuple):
    """A law on rows: a mixture of products of Student's t with 2 degrees of freedom."""

    centres: Floats
    """[column, kernel]"""
    sharpness: Floats
    """The inverse scales, likewise."""
    weights: Floats
    heights: Floats
    """Each weight times the product of its inverse scales, over exp(`log_unit`)."""
    log_unit: float
    room: Floats


class Proposals(NamedTuple):
    shares: Floats
    """Of the kinds of move."""
    births: Kernels
    gaps: Kernels
    """For the difference of the two rows of a split."""
    splits: Floats
    """The chances of the ways to split: [variable that is shared out, or none; what widths do]."""
    axes: Floats
    """Along which the other variables walk."""
    walks: Floats
    """The chance of each walk: three for each column, and then one for each axis."""
    strides: Floats


class Log(NamedTuple):
    """What was accepted, for tuning. The last rows of `born` and `gaps` hold the proposal."""

    counts: Ints
    """Of the rows written to each."""
    born: Floats
    gaps: Floats
    splits: Floats


@inner
def _student(stream: Stream) -> float:
    u = uniform(stream) + 2.0**-54
    return (2 * u - 1) / np.sqrt(2 * u * max(1 - u, 2.0**-54))


@routine
def _draw(stream: Stream, kernels: Kernels, row: Floats) -> None:
    kernel = choose(stream, kernels.weights, 1.0)
    for column in range(len(row)):
        spread = _student(stream) / kernels.sharpness[column, kernel]
        row[column] = kernels.centres[column, kernel] + spread


@routine
def _height(kernels: Kernels, row: Floats) -> float:
    """The density, over exp(`log_unit`)."""
    products, total = kernels.room, 0.0
    products[:] = 1.0
    for column in range(len(row)):
        centres, sharpness, value = kernels.centres[column], kernels.sharpness[column], row[column]
        for kernel in range(len(products)):
            products[kernel] *= 2 + ((value - centres[kernel]) * sharpness[kernel]) ** 2
    for kernel in range(len(products)):
        total += kernels.heights[kernel] / (products[kernel] * np.sqrt(products[kernel]))
    return total


@inner
def _size(state: Ints) -> int:
    size = 0
    for slot in range(len(state)):
        size += state[slot]
    return size


@inner
def _pick(stream: Stream, indicators: Ints, state: int, count: int) -> int:
    """One of the `count` slots that are in this state."""
    wanted = below(stream, count)
    for slot in range(len(indicators)):
        wanted -= indicators[slot] == state
        if wanted < 0:
            return slot
    return 0


@routine
def _birth_or_death(
    stream: Stream, layout: Layout, births: Kernels, state: Ints, values: Floats, row: Floats
) -> float:
    """Proposal. With equal chances, fill a spare slot with a row from q, or free a slot in use.

    Ratio. From k to k + 1 of M slots it is (M - k) / ((k + 1) q(row)), and back its inverse. A jump
    is a run of these. Its reverse run is as likely to be chosen, so their ratios multiply.
    """
    n_slots, size, is_birth = len(state), _size(state), happens(stream, 0.5)
    if size == (n_slots if is_birth else 0):
        return -np.inf
    slot = _pick(stream, state, int(not is_birth), n_slots - size if is_birth else size)
    if is_birth:
        _draw(stream, births, row)
    for column in range(len(row)):
        if is_birth:
            values[layout.cells[slot, column]] = row[column]
        row[column] = values[layout.cells[slot, column]]
    state[slot], fewer = is_birth, size if is_birth else size - 1
    log_ratio = np.log((n_slots - fewer) / (fewer + 1) / _height(births, row)) - births.log_unit
    return log_ratio if is_birth else -log_ratio


@inner
def _difference(layout: Layout, values: Floats, first: int, second: int, gap: Floats) -> None:
    for column in range(len(gap)):
        gap[column] = values[layout.cells[second, column]] - values[layout.cells[first, column]]


@routine
def _partners(
    layout: Layout,
    gaps: Kernels,
    state: Ints,
    values: Floats,
    slot: int,
    gap: Floats,
    chances: Floats,
) -> float:
    """The `_height` of each other row's difference from this one, and their sum."""
    total = 0.0
    for other in range(len(state)):
        chances[other] = 0.0
        if state[other] and other != slot:
            _difference(layout, values, slot, other, gap)
            chances[other] = _height(gaps, gap)
            total += chances[other]
    return total


@inner
def _weights(layout: Layout, state: Ints, values: Floats, column: int, out: Floats) -> float:
    """Of the rows in use, from this column of their logs; and their sum."""
    total = 0.0
    for slot in range(len(state)):
        out[slot] = np.exp(values[layout.cells[slot, column]]) if state[slot] else 0.0
        total += out[slot]
    return total


@routine
def _split_or_merge(
    stream: Stream,
    layout: Layout,
    gaps: Kernels,
    way: int,
    state: Ints,
    values: Floats,
    gap: Floats,
    chances: Floats,
) -> float:
    """Proposal. With equal chances, part a row θ into a and b = a + δ by `_part`, or undo that.

    A split takes θ with a chance P(θ), and draws δ from q. That chance is uniform, or θ's share of
    the weights if there are any and widths are `MATCHED`. A merge takes a uniformly, and b in
    proportion to q(b - a).

    Ratio. From k to k + 1 of M slots it is (M - k) J / ((k + 1) P(θ) Σ_b q(b - a)), for the
    Jacobian J, and back its inverse.
    """
    n_slots, size, is_split = len(state), _size(state), happens(stream, 0.5)
    fewer, (shared, widths), weight = size if is_split else size - 1, divmod(way, 3), -1
    if not 0 < fewer < n_slots:
        return -np.inf
    for column in range(len(gap)):
        if layout.variables[column] == shared and layout.logged[column]:
            weight = column
    by_weight = widths == MATCHED and weight >= 0
    mass = _weights(layout, state, values, weight, chances) if by_weight else float(fewer)
    if by_weight and is_split:
        first = choose(stream, chances, mass)
        log_ratio = -values[layout.cells[first, weight]]
    else:
        first, log_ratio = _pick(stream, state, 1, size), 0.0
    cells, total = layout.cells[first], 0.0
    if is_split:
        second = _pick(stream, state, 0, n_slots - size)
        _draw(stream, gaps, gap)
    else:
        total = _partners(layout, gaps, state, values, first, gap, chances)
        if not total > 0:
            return -np.inf
        second = choose(stream, chances, total)
        _difference(layout, values, first, second, gap)
    share = 1 / (1 + np.exp(-gap[weight])) if weight >= 0 else 0.5
    log_ratio += _part(stream, layout, way, share, gap, cells, values, is_split)
    state[second] = is_split
    if is_split:
        for column in range(len(gap)):
            values[layout.cells[second, column]] = values[cells[column]] + gap[column]
        total = _partners(layout, gaps, state, values, first, gap, chances)
        _difference(layout, values, first, second, gap)  # for the log
    elif by_weight:
        log_ratio -= values[cells[weight]]
    log_ratio += np.log(mass * (n_slots - fewer) / (fewer + 1)) - np.log(total) - gaps.log_unit
    return log_ratio if is_split else -log_ratio


@inner
def _part(
    stream: Stream,
    layout: Layout,
    way: int,
    share: float,
    gap: Floats,
    cells: Ints,
    values: Floats,
    is_split: bool,
) -> float:
    """Turn θ into a, or a into θ, given δ and b's share p. Returns log |∂a / ∂θ|.

    In the variable that is shared out, a + b = θ, or eᵃ + eᵇ = e^θ if it holds logs, as weights do.
    Elsewhere θ is the mean (1 - p) a + p b. Other columns of logs may be widths, which a split
    should reduce. `SHRUNK` adds a random amount to their θ. `MATCHED` keeps a mixture's variance:
    e^2θ = (1 - p) e^2a + p e^2b + p (1 - p) δ², where δ² is averaged over the columns without logs.
    """
    (shared, widths), between, plain, log_jacobian = divmod(way, 3), 0.0, 0, 0.0
    shrinkage = -_MEAN_SHRINKAGE * np.log1p(-uniform(stream)) if widths == SHRUNK else 0.0
    for column in range(len(gap)):
        if not layout.logged[column]:
            between, plain = between + share * (1 - share) * gap[column] ** 2, plain + 1
    between /= max(plain, 1)
    for column in range(len(gap)):
        value, delta, stretch = values[cells[column]], gap[column], 1.0
        shift = share * delta + shrinkage * layout.logged[column]
        if layout.variables[column] == shared and layout.logged[column]:
            shift = max(delta, 0.0) + np.log1p(np.exp(-abs(delta)))
        elif layout.variables[column] == shared:
            stretch, shift = 2.0, delta
            log_jacobian -= np.log(2.0)
        elif layout.logged[column] and widths == MATCHED:
            within, extra = 1 - share + share * np.exp(2 * delta), between * np.exp(-2 * value)
            growth = -np.log1p(-extra) if is_split else np.log1p(extra / within)
            shift = (np.log(within) + growth) / 2
            log_jacobian += growth  # NaN, and so a rejection, if θ is too narrow for the gap
        values[cells[column]] = (value - shift) / stretch if is_split else stretch * value + shift
    return log_jacobian


@inner
def _shift(layout: Layout, values: Floats, slot: int, column: int, step: float) -> None:
    cell, lowest = layout.cells[slot, column], layout.lowest[column]
    values[cell] += step
    if lowest > -np.inf:
        values[cell] = lowest + (values[cell] - lowest) % (2 * np.pi)


@routine
def _walk(
    stream: Stream,
    layout: Layout,
    axes: Floats,
    walk: int,
    stride: float,
    state: Ints,
    values: Floats,
) -> float:
    """Proposal. Shift a column of one row, of two in opposite ways, or of all; or the others.

    Rows differ in how well the data place them, so the stride is random too. It is symmetric.
    """
    step = stride * np.exp(_STRIDE_SPREAD * (2 * uniform(stream) - 1)) * normal(stream)
    column, who, size = walk // 3, walk % 3, _size(state)
    if column >= len(layout.logged):
        axis = axes[walk - 3 * len(layout.logged)]
        for index in range(len(axis)):
            values[layout.others[index]] += step * axis[index]
    elif size < (2 if who == PAIR else 1):
        return -np.inf
    elif who == ALL:
        for slot in range(len(state)):
            if state[slot]:
                _shift(layout, values, slot, column, step)
    else:
        slot = _pick(stream, state, 1, size)
        _shift(layout, values, slot, column, step)
        if who == PAIR:
            state[slot] = 0
            _shift(layout, values, _pick(stream, state, 1, size - 1), column, -step)
            state[slot] = 1
    return 0.0


@routine
def _swap(stream: Stream, layout: Layout, state: Ints, values: Floats) -> float:
    """Proposal. Two slots change places, which matters if they are not alike. It is symmetric."""
    first, second = below(stream, len(state)), below(stream, len(state))
    if first == second or not (state[first] or state[second]):
        return -np.inf
    state[first], state[second] = state[second], state[first]
    for column in range(len(layout.logged)):
        one, other = layout.cells[first, column], layout.cells[second, column]
        values[one], values[other] = values[other], values[one]
    return 0.0


@routine
def _log_prior(prior: SubsetPrior, state: Ints, members: Ints, lower: Floats) -> float:
    total, size = 0.0, 0
    for slot in range(len(state)):
        if state[slot]:
            total += prior.log_weights[slot]
            members[size] = slot
            size += 1
    for slot in prior.include:
        if not state[slot]:
            return -np.inf
    total += prior.log_sizes[size]
    if len(prior.gram) and total > -np.inf:
        total += _log_minor(prior.gram, members[:size], lower)
    return total


@on_demand
def _log_minor(gram: Floats, members: Ints, lower: Floats) -> float:
    return cholesky(gram, False, members, lower)


@routine
def _angles_are_in_range(layout: Layout, state: Ints, values: Floats) -> bool:
    """The density repeats with each turn, so only one turn may count."""
    for column in range(len(layout.lowest)):
        for slot in range(len(state) if layout.lowest[column] > -np.inf else 0):
            angle = values[layout.cells[slot, column]] - layout.lowest[column]
            if state[slot] and not 0 <= angle <= 2 * np.pi:
                return False
    return True


@on_demand
def _points_are_in_window(layout: Layout, state: Ints, values: Floats, before: Floats) -> bool:
    """Those that have moved. A covariate may have no value outside, so the density is not asked."""
    for slot in range(len(state)):
        cells, has_moved = layout.cells[slot], False
        for axis in range(layout.box.shape[1] if state[slot] else 0):
            has_moved |= values[cells[axis]] != before[cells[axis]]
            if not layout.box[0, axis] <= values[cells[axis]] <= layout.box[1, axis]:
                return False
        if has_moved and len(layout.edges):
            x, y, is_inside = values[cells[0]], values[cells[1]], False
            for edge in layout.edges:  # a ray from a point inside crosses an odd number
                if (edge[0, 1] > y) != (edge[1, 1] > y):
                    along = (y - edge[0, 1]) / (edge[1, 1] - edge[0, 1])
                    is_inside ^= x - edge[0, 0] < along * (edge[1, 0] - edge[0, 0])
            if not is_inside:
                return False
    return True


@inner
def _copy(source: Numbers, target: Numbers) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@inner
def _note(log: Log, which: int, rows: Floats) -> None:
    _copy(rows[-1], rows[log.counts[which] % (len(rows) - 1)])
    log.counts[which] += 1


@compiled
def run_slots(
    stream: Stream,
    prior: SubsetPrior,
    whole_layout: Layout,
    proposals: Proposals,
    log: Log,
    table: Ints,
    state: Ints,
    values: Floats,
    moves: int,
    tuning: bool,
) -> tuple[float, float]:
    """Move `state` and `values`, which the density in `table` reads.

    Returns its last value, and the share of jumps, splits and merges that were accepted. From a
    start that it rules out, every change of the subset is accepted until it does not.
    """
    warm_up(stream)
    layout, has_window = by_reference(whole_layout), whole_layout.box.size > 0
    kept_state, members = np.empty(len(state), np.int64), np.empty(len(state), np.int64)
    kept_values, chances = np.empty(len(values)), np.empty(len(state))
    lower = np.empty(prior.gram.shape)
    _copy(state, kept_state)
    _copy(values, kept_values)
    log_prior, density = _log_prior(prior, state, members, lower), log_rest(table)
    tried = accepted = 0
    for _ in range(moves):
        allow_interrupt()
        if has_failed(table):
            break
        kind, choice, new_prior = choose(stream, proposals.shares, 1.0), 0, log_prior
        if kind == JUMP:
            births, row = proposals.births, log.born[-1]
            log_ratio = _birth_or_death(stream, layout, births, state, values, row)
            while log_ratio > -np.inf and happens(stream, _FURTHER):
                log_ratio += _birth_or_death(stream, layout, births, state, values, row)
        elif kind == SPLIT:
            choice = choose(stream, proposals.splits, 1.0)
            log_ratio = _split_or_merge(
                stream, layout, proposals.gaps, choice, state, values, log.gaps[-1], chances
            )
        elif kind == WALK:
            choice = choose(stream, proposals.walks, 1.0)
            stride = proposals.strides[choice]
            log_ratio = _walk(stream, layout, proposals.axes, choice, stride, state, values)
        else:
            log_ratio = _swap(stream, layout, state, values)
        if kind != WALK and log_ratio > -np.inf:
            new_prior = _log_prior(prior, state, members, lower)
        log_ratio += new_prior - log_prior
        accepts = False
        # A proposal density that underflows bars a move and its reverse alike.
        if (
            -np.inf < log_ratio < np.inf
            and _angles_are_in_range(layout, state, values)
            and (not has_window or _points_are_in_window(layout, state, values, kept_values))
        ):
            new_density = log_rest(table)
            if has_failed(table):
                break
            is_lost = density == -np.inf
            accepts = happens(stream, np.exp(log_ratio + (new_density - density)))
            accepts |= is_lost and kind != WALK
            if tuning and kind == WALK and not is_lost:
                proposals.strides[choice] *= np.exp(_RATE * (accepts - _AIM))
            if accepts:
                log_prior, density = new_prior, new_density
        if kind <= SPLIT:
            tried, accepted = tried + 1, accepted + accepts
        if not accepts:
            _copy(kept_state, state)
            _copy(kept_values, values)
            continue
        _copy(state, kept_state)
        _copy(values, kept_values)
        if tuning and kind == JUMP:
            _note(log, 0, log.born)
        elif tuning and kind == SPLIT:
            _note(log, 1, log.gaps)
            log.splits[choice] += 1
    return density, accepted / max(tried, 1)
