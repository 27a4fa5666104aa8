"""Sums and minors over subsets, and their gradients.

Each row of `members` lists a subset's items, padded with -1. The other arrays are stacks of laws,
and `which` gives each row its law, or all rows the same.
"""

import numpy as np

from pymc_dpp._checks.inputs import MOST_DENSE_ENTRIES, require_dense_fit
from pymc_dpp._checks.tolerances import SAME_ITEM, WELL_CONDITIONED
from pymc_dpp._compiled.arrays import Bools, Floats, Ints, Subsets
from pymc_dpp._compiled.jit import compiled, routine
from pymc_dpp._compiled.lanes import WIDTH, aligned, load, log, spread, store, where_above
from pymc_dpp.linalg.minors import MOST_SCORED, rounding_level
from pymc_dpp.linalg.unlocked.inverses import count_pivots, gauss_jordan, invert, is_clear

_BLOCKED = 30
"""From this size, LAPACK is faster than the loops here."""
_MOST_GROWTH = 1e8
"""Of the squared multipliers in an elimination that does not pivot."""

type Parts = tuple[Floats, ...]


def padded_members(subsets: Subsets) -> Ints:
    sizes = subsets.sizes
    shape = len(sizes), int(sizes.max(initial=0))
    require_dense_fit(shape, "the subsets, padded to the largest", "Leave out the largest ones.")
    members = np.full(shape, -1)
    members[np.arange(shape[1]) < sizes[:, None]] = subsets.items
    return members


@compiled
def members_of(rows: Floats, most: int) -> tuple[Ints, Ints, Ints]:
    """From indicators: the members, the sizes that occur, and each row's place among those.

    The place is -1 for a row with other values, or with more than `most` members.
    """
    places, seen = np.zeros(len(rows), np.int64), np.zeros(rows.shape[1] + 1, np.int64)
    width = count = 0
    for row in range(len(rows)):
        ones = others = 0
        for entry in rows[row]:
            ones += entry == 1
            others += entry != 0
        places[row] = ones if ones == others and ones <= most else -1
        seen[max(places[row], 0)], width = 1, max(width, places[row])
    members, sizes = np.full((len(rows), width), -1), np.empty(width + 1, np.int64)
    for size in range(width + 1):
        if seen[size] or size == width:
            sizes[count], seen[size] = size, count
            count += 1
    for row in range(len(rows)):
        filled = item = 0
        while filled < places[row]:
            members[row, filled] = item
            filled, item = filled + (rows[row, item] == 1), item + 1
        places[row] = seen[places[row]] if places[row] >= 0 else -1
    return members, sizes[:count].copy(), places


@compiled
def indicators_of(members: Ints, items: Bools) -> Ints:
    """Only the number of `items` counts."""
    if len(members) * len(items) > MOST_DENSE_ENTRIES:
        raise MemoryError(
            "These sparse indicators would fill more than 20,000 × 20,000 entries. Only a subset's "
            "own log-probability, under a real kernel, keeps them sparse."
        )
    rows = np.zeros((len(members), len(items)), np.int64)
    for row in range(len(members)):
        for item in members[row]:
            rows[row, item] += item >= 0
    return rows


@compiled
def totals(values: Floats, which: Ints, members: Ints) -> Floats:
    result = np.empty(len(members))
    for row in range(len(members)):
        own, total = values[which[row if len(which) > 1 else 0]], 0.0
        for item in members[row]:
            total += own[item] if item >= 0 else 0.0
        result[row] = total
    return result


@compiled
def totals_gradient(
    values: Floats, which: Ints, members: Ints, _: Floats, weights: Floats
) -> Floats:
    result = np.zeros(values.shape)
    for row in range(len(members)):
        own = result[which[row if len(which) > 1 else 0]]
        for item in members[row]:
            if item >= 0:
                own[item] += weights[row]
    return result


@compiled
def flipped(flips: Bools, first: int, which: Ints, members: Ints) -> Ints:
    """The members after the items that `flips` marks, counted from `first`, have changed sides."""
    most = 0
    for marks in flips:
        count = 0
        for mark in marks:
            count += mark
        most = max(most, count)
    result = np.full((len(members), members.shape[1] + most), -1)
    for row in range(len(members)):
        marks, filled = flips[which[row if len(which) > 1 else 0]].copy(), 0
        for item in members[row]:
            if item >= first and marks[item - first]:
                marks[item - first] = False
            elif item >= 0:
                result[row, filled], filled = item, filled + 1
        for place in range(len(marks) if most else 0):
            if marks[place]:
                result[row, filled], filled = first + place, filled + 1
    return result


@routine
def _gather(
    stacks: Parts, law: int, members: Ints, items: Ints, scales: Floats, blocks: Floats, lane: int
) -> None:
    """Write a subset's items, their scales and its scaled block into one lane.

    The last member comes first, so that a border, whose corner may be empty, comes last.
    """
    main, left, right, sizes = stacks[0][law], stacks[1][law], stacks[2][law], stacks[3][law]
    size = 0
    for item in members[::-1]:
        if item >= 0:
            items[lane, size] = item
            scales[size, lane] = 1 / np.sqrt(sizes[item]) if sizes[item] > 0 else 1.0
            size += 1
    own = items[lane]
    for row in range(size):
        source, scale = left[own[row]], scales[row, lane]
        for column in range(size):
            if len(right):
                entry, other = 0.0, right[own[column]]
                for index in range(len(source)):
                    entry += source[index] * other[index]
            else:
                entry = source[np.uint64(own[column])]
            blocks[row, column, lane] = entry * scale * scales[column, lane]
        if len(main):
            blocks[row, row, lane] += main[own[row]] * scale**2


@routine
def _scatter(
    stacks: Parts,
    slopes: Parts,
    law: int,
    items: Ints,
    scales: Floats,
    inverses: Floats,
    lane: int,
    weight: float,
) -> None:
    left, right = stacks[1][law], stacks[2][law]
    per_main, per_left, per_right = slopes[0][law], slopes[1][law], slopes[2][law]
    for row in range(len(items)):
        target, source, share = per_left[items[row]], left[items[row]], weight * scales[row, lane]
        for column in range(len(items)):
            slope = share * inverses[column, row, lane] * scales[column, lane]
            if len(right):
                other, its_target = right[items[column]], per_right[items[column]]
                for index in range(len(source)):
                    target[index] += slope * other[index]
                for index in range(len(source)):
                    its_target[index] += slope * source[index]
            else:
                target[np.uint64(items[column])] += slope
        if len(per_main):
            per_main[items[row]] += share * inverses[row, row, lane] * scales[row, lane]


@routine
def _invert_together(blocks: Floats, scales: Floats, size: int, found: Floats) -> None:
    """Gauss-Jordan without pivoting, on every lane. `found` gets the logs of the unscaled minors,
    and the inverses' squared norms, which are infinite where pivoting is needed."""
    stride, product, growth = blocks.shape[1] * WIDTH, spread(1.0), spread(0.0)
    log_scales = square = spread(0.0)
    for step in range(size):
        source, place = step * stride, step * WIDTH
        pivot = load(blocks, source + place)
        product, reciprocal = product * pivot, 1.0 / pivot
        growth, log_scales = (
            where_above(pivot, 0.0, growth, np.inf),
            log_scales + log(load(scales, place)),
        )
        store(blocks, source + place, 1.0)
        for row in range(size):
            if row != step:
                multiple = load(blocks, row * stride + place) * reciprocal
                growth += multiple * multiple
                store(blocks, row * stride + place, 0.0)
                for column in range(size):
                    here, there = row * stride + column * WIDTH, source + column * WIDTH
                    store(blocks, here, load(blocks, here) - multiple * load(blocks, there))
        for column in range(size):
            store(
                blocks, source + column * WIDTH, load(blocks, source + column * WIDTH) * reciprocal
            )
    for row in range(size):
        for column in range(size):
            entry = load(blocks, row * stride + column * WIDTH)
            square += entry * entry
    store(found, 0, log(product) - 2.0 * log_scales)
    store(found, WIDTH, where_above(_MOST_GROWTH, growth, square, np.inf))


@routine
def _is_clearly_singular(block: Floats, noise: float) -> bool:
    """A row is empty or repeats another, or a wide gap follows the last pivot."""
    size = len(block)
    for row in range(size):
        for other in range(row + 1):
            gap = 0.0
            for column in range(size):
                gap += abs(block[row, column] - (block[other, column] if other < row else 0.0))
            if gap <= SAME_ITEM * size * (other < row):
                return True
    found, last = count_pivots(block, size, size * noise, size)
    return found < size and is_clear(last, noise)


@compiled
def _alone(
    stacks: Parts, law: int, members: Ints, size: int, noise: float
) -> tuple[float, Ints, Floats, Floats]:
    """With pivoting: the log-minor, and what `_gather` writes, with the inverse for the block."""
    if size > MOST_SCORED:
        raise MemoryError(
            "A subset's probability needs a dense minor, so it can hold 10,000 items at most."
        )
    items, scales, blocks = (
        np.empty((1, size), np.int64),
        np.empty((size, 1)),
        np.empty((size, size, 1)),
    )
    block, lane = blocks.reshape((size, size)), len(items) - 1  # a literal would compile anew
    _gather(stacks, law, members, items, scales, blocks, lane)
    if size < _BLOCKED:
        log_det, is_positive = gauss_jordan(block, size, np.empty(size, np.int64))
    else:
        log_det, inverse, sensitivity = invert(block, np.zeros(1))
        is_positive = sensitivity < np.inf
        for row in range(size):
            for column in range(size):
                block[row, column] = inverse[column, row]
    level, excess = noise + rounding_level(size), 0
    for row in range(size):
        log_det -= 2 * np.log(scales[row, 0])
        for entry in block[row]:
            excess += not abs(entry) * level < 1
    if excess or not is_positive:
        _gather(stacks, law, members, items, scales, blocks, lane)
        log_det = -np.inf if _is_clearly_singular(block, level) else np.nan
    return log_det, items, scales, blocks


@compiled
def _score(
    stacks: Parts,
    noise: Floats,
    flips: Bools,
    which: Ints,
    members: Ints,
    weights: Floats,
    slopes: Parts,
) -> Floats:
    """The log-minors. Given `weights`, it also adds their gradients to `slopes`."""
    has_flips = np.zeros(len(flips), np.bool_)
    for law in range(len(flips)):
        for mark in flips[law]:
            has_flips[law] |= mark
    if has_flips.any():
        members = flipped(flips, stacks[3].shape[1] - flips.shape[1], which, members)
    width, logs = min(members.shape[1], _BLOCKED), np.empty(len(members))
    blocks = aligned(width * width * WIDTH).reshape((width, width, WIDTH))
    items, scales = np.empty((WIDTH, width), np.int64), np.empty((width, WIDTH))
    counts, found = np.empty(WIDTH, np.int64), np.empty((2, WIDTH))
    for start in range(0, len(members), WIDTH):
        n_lanes, size = min(WIDTH, len(members) - start), 0
        for lane in range(n_lanes):
            count = 0
            for item in members[start + lane]:
                count += item >= 0
            counts[lane], size = count, max(size, count if count <= width else 0)
        for row in range(size):
            store(scales, row * WIDTH, 1.0)
            for column in range(size):
                store(blocks, (row * width + column) * WIDTH, 1.0 if row == column else 0.0)
        for lane in range(n_lanes):
            law = which[start + lane if len(which) > 1 else 0]
            if counts[lane] <= width:
                _gather(stacks, law, members[start + lane], items, scales, blocks, lane)
        _invert_together(blocks, scales, size, found)
        for lane in range(n_lanes):
            row, count = start + lane, counts[lane]
            law = which[row if len(which) > 1 else 0]
            weight = weights[row] if len(weights) else 0.0
            if count <= width and found[1, lane] * max(noise[law], WELL_CONDITIONED) ** 2 < 1:
                logs[row] = found[0, lane]
                if weight != 0:
                    _scatter(stacks, slopes, law, items[lane, :count], scales, blocks, lane, weight)
                continue
            logs[row], its_items, its_scales, inverse = _alone(
                stacks, law, members[row], count, noise[law]
            )
            if not logs[row] > -np.inf:
                logs[row] = -np.inf if has_flips[law] else logs[row]
            elif weight != 0:
                _scatter(
                    stacks,
                    slopes,
                    law,
                    its_items[0],
                    its_scales,
                    inverse,
                    np.int64(0),  # type: ignore[arg-type]
                    weight,
                )
    return logs


@compiled
def log_minors(
    main: Floats,
    left: Floats,
    right: Floats,
    sizes: Floats,
    noise: Floats,
    flips: Bools,
    which: Ints,
    members: Ints,
) -> Floats:
    """-inf for a singular block, and NaN for one that rounding alone may have made so.

    Entries are uncertain by `noise` times the root of their two items' `sizes`. A block is singular
    if that could change its inverse entirely. `flips` marks items, among the last, to be `flipped`.
    With any flips, small pivots are sure items and no sign of fading, so the result is never NaN.
    """
    unused = main, left, right
    return _score((main, left, right, sizes), noise, flips, which, members, np.empty(0), unused)


@compiled
def log_minors_gradient(
    main: Floats,
    left: Floats,
    right: Floats,
    sizes: Floats,
    noise: Floats,
    flips: Bools,
    which: Ints,
    members: Ints,
    logs: Floats,
    weights: Floats,
) -> Parts:
    slopes = np.zeros(main.shape), np.zeros(left.shape), np.zeros(right.shape)
    _score((main, left, right, sizes), noise, flips, which, members, weights, slopes)
    return slopes
