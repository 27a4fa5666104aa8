"""The chain rule by rejection: O(k³) on average for k items, whatever M is.

An item is proposed by its row's squared length, and accepted with the share of it that the items
taken do not span (Barthelmé, Tremblay and Amblard 2023, A faster sampler for discrete
determinantal point processes, AISTATS, PMLR 206, 5582-5592).

Rows are written in an orthonormal basis of what is not yet spanned. The directions of 16 items
leave that basis together, so nearly all the work is in products of matrices. Rows are padded with
zeros to whole lanes.
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, on_demand
from pymc_dpp._compiled.lanes import (
    HAS_WIDE_REGISTERS,
    WIDTH,
    aligned,
    combine,
    load,
    padded,
    spread,
    store,
    total,
)
from pymc_dpp._compiled.stream import Stream, below, uniform
from pymc_dpp.linalg.spectrum import draw_row

_GROUP = 4
"""Rows in a product."""
_SLOTS_PER_ITEM = 8


class Workspace(NamedTuple):
    basis: Floats
    directions: Floats
    """In that basis, of the items taken since it last shrank."""
    transposed: Floats
    rows: Floats
    """Of the items proposed."""
    projected: Floats
    along: Floats
    proposals: Floats
    """For each: the item, and the share that it must pass."""
    seen: Floats
    """A hash table of items, and of the last share found for each. Shares only fall, so it
    rejects many proposals at no cost."""


@compiled
def _split(space: Floats, n_rows: int, width: int) -> tuple[Floats, Floats]:
    return space[: n_rows * width].reshape(n_rows, width), space[n_rows * width :]


@compiled
def workspace(size: int) -> Workspace:
    """For draws of up to `size` items."""
    width = padded(size)
    space = aligned(width * (width + 2 * (WIDTH + _GROUP + _SLOTS_PER_ITEM)) + 2 * _GROUP * WIDTH)
    basis, space = _split(space, width, width)
    directions, space = _split(space, WIDTH, width)
    transposed, space = _split(space, width, WIDTH)
    rows, space = _split(space, _GROUP, width)
    projected, space = _split(space, _GROUP, width)
    along, space = _split(space, _GROUP, WIDTH)
    proposals, space = _split(space, _GROUP, WIDTH)
    seen, _ = _split(space, _SLOTS_PER_ITEM * width, 2)
    return Workspace(basis, directions, transposed, rows, projected, along, proposals, seen)


@inner
def _fill(array: Floats, value: float) -> None:
    for start in range(0, array.size, WIDTH):
        store(array, start, value)


@inner
def _squares(row: Floats, length: int) -> Any:
    squares = spread(0.0)
    for start in range(0, length, WIDTH):
        squares += load(row, start) * load(row, start)
    return squares


@inner
def by_rejection(
    stream: Stream, vectors: Floats, tables: Floats, chosen: Ints, space: Workspace, items: Ints
) -> None:
    """Draw `items` from the projection onto the `chosen` columns of `vectors`."""
    basis, directions, transposed, rows, projected, along, proposals, seen = space
    size = n_left = len(chosen)
    n_slots = np.uint32(_SLOTS_PER_ITEM * padded(size))
    _fill(rows, 0.0)
    if size > WIDTH:
        _fill(seen[:n_slots], -1.0)
    while n_left > 0:
        if size > 200:
            allow_interrupt()
        count, wanted = 0, (n_left - 1) % WIDTH + 1
        coordinates, group = (rows, 1) if n_left == size else (projected, _GROUP)
        _fill(transposed[:n_left], 0.0)
        while count < wanted:
            for turn in range(group):
                while True:
                    item = draw_row(stream, vectors, tables, chosen[below(stream, size)])
                    level = 1 - uniform(stream)
                    if n_left == size:
                        break
                    slot = np.uint32(item) % n_slots
                    if seen[slot, 0] != item or level < seen[slot, 1]:
                        break
                source, row = vectors[item], rows[turn]
                for axis in range(size):
                    row[axis] = source[np.uint64(chosen[axis])]
                proposals[turn, 0], proposals[turn, 1] = item, level
            if n_left < size:
                _project(rows, size, basis, n_left, projected)
            for turn in range(group):
                item, whole = int(proposals[turn, 0]), total(_squares(rows[turn], size))
                threshold = proposals[turn, 1] * whole
                outside = _offer(
                    coordinates[turn], n_left, threshold, directions, transposed, count, along[0]
                )
                if size > WIDTH:
                    slot = np.uint32(item) % n_slots
                    seen[slot, 0], seen[slot, 1] = item, (outside <= threshold) * outside / whole
                if outside > threshold:
                    items[size - n_left + count] = item
                    count += 1
                    if count == wanted:
                        break
        if n_left > wanted:
            if n_left == size:
                _fill(basis[: padded(size)], 0.0)
                for axis in range(size):
                    basis[axis, axis] = 1.0
            _shrink(basis, size, n_left, directions, transposed, along)
        n_left -= wanted


@inner
def _product(left: Floats, first: int, right: Floats, count: int, start: int) -> Any:
    """`left[first : first + 4, :count] @ right[:count]`, on the lanes from column `start`."""
    a, b, c, d = left[first], left[first + 1], left[first + 2], left[first + 3]
    by_a = by_b = by_c = by_d = spread(0.0)
    for index in range(count):
        lanes = load(right, index * right.shape[1] + start)
        by_a += a[index] * lanes
        by_b += b[index] * lanes
        if HAS_WIDE_REGISTERS:
            by_c += c[index] * lanes
            by_d += d[index] * lanes
    for index in range(0 if HAS_WIDE_REGISTERS else count):
        lanes = load(right, index * right.shape[1] + start)
        by_c += c[index] * lanes
        by_d += d[index] * lanes
    return by_a, by_b, by_c, by_d


@on_demand
def _project(rows: Floats, size: int, basis: Floats, n_left: int, coordinates: Floats) -> None:
    for start in range(0, n_left, WIDTH):
        products = _product(rows, 0, basis, size, start)
        for row in range(_GROUP):
            store(coordinates[row], start, products[row])


@inner
def _offer(
    row: Floats,
    n_left: int,
    threshold: float,
    directions: Floats,
    transposed: Floats,
    count: int,
    along: Floats,
) -> float:
    """The squared distance from the `count` directions. Above the threshold, it adds the next."""
    overlaps = combine(transposed, row, n_left, 0)
    outside = total(_squares(row, n_left) - overlaps * overlaps)
    if outside > threshold:  # it is found again, this time without cancellation
        store(along, 0, overlaps)
        new, squares = directions[count], spread(0.0)
        for start in range(0, n_left, WIDTH):
            lanes = load(row, start) - combine(directions, along, count, start)
            store(new, start, lanes)
            squares += lanes * lanes
        outside = total(squares)
        if outside > threshold:
            scale = 1 / np.sqrt(outside)
            for start in range(0, n_left, WIDTH):
                store(new, start, load(new, start) * scale)
            for axis in range(n_left):
                transposed[axis, count] = new[axis]
    return outside


@on_demand
def _shrink(
    basis: Floats, size: int, n_left: int, directions: Floats, transposed: Floats, along: Floats
) -> None:
    """Reflect the directions U into the basis's last lane of columns, which is then dropped.

    Split the basis there as [B₁ B₂], and Uᵀ as [U₁ U₂]. What is left is
    B₁ - (B U S + B₂) (S + U₂)⁻¹ U₁, for any diagonal S of signs. Elimination gives each the sign
    of its pivot, as Householder's reflections do, so that no pivot is below 1.
    """
    last = (n_left - 1) // WIDTH * WIDTH
    count = n_left - last
    store(along, 0, 0.0)
    for pivot in range(count):
        own = directions[pivot]
        sign = along[0, pivot] = 1.0 if own[last + pivot] >= 0 else -1.0
        scale = 1 / (own[last + pivot] + sign)
        for start in range(0, n_left, WIDTH):
            store(own, start, load(own, start) * scale)
        for other in range(count):
            if other != pivot:
                row, multiple = directions[other], directions[other, last + pivot]
                for start in range(0, n_left, WIDTH):
                    store(row, start, load(row, start) - multiple * load(own, start))
    signs = load(along, 0)
    for first in range(0, size, _GROUP):
        products = _product(basis, first, transposed, n_left, 0)
        for offset in range(_GROUP):
            store(along[offset], 0, products[offset] * signs + load(basis[first + offset], last))
        for start in range(0, last, WIDTH):
            products = _product(along, 0, directions, count, start)
            for offset in range(_GROUP):
                row = basis[first + offset]
                store(row, start, load(row, start) - products[offset])
