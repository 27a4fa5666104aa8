"""The spectral method: choose eigenvectors, then draw from the projection onto them."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pymc_dpp._checks.tolerances import ZERO_ROW
from pymc_dpp._compiled.arrays import Bools, Floats, Ints, Numbers, Subsets
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner
from pymc_dpp._compiled.stream import Stream, choose, new_stream, uniform, warm_up
from pymc_dpp._compiled.waiting import batches
from pymc_dpp.finite.exact.rejection import by_rejection, workspace
from pymc_dpp.linalg.spectrum import Spectrum
from pymc_dpp.linalg.vectors import dot

SPECTRAL_METHODS = ("rejection", "gram_schmidt", "tree")
_BATCH_WORK = 2**31
"""Multiplications, roughly, between two looks at the progress."""
_TREES: WeakKeyDictionary[Spectrum, Floats] = WeakKeyDictionary()


def draw_spectral(
    rng: np.random.Generator, n_draws: int, method: str, spectrum: Spectrum, chances: Floats
) -> Subsets:
    """`chances` has one column of independent chances, or is a `selection_table`."""
    if method == "tree":
        return Subsets.from_list(
            draw_by_tree(rng, n_draws, spectrum, chances, np.eye(spectrum.rank))
        )
    if method == "gram_schmidt":
        counts = batches(n_draws, 2**20 // len(spectrum.vectors), "Drawing")
        parts = (by_gram_schmidt(new_stream(rng), n, chances, spectrum.vectors) for n in counts)
        return Subsets.join([Subsets.from_indicators(rows) for rows in parts])

    def draw(count: int) -> Subsets:
        return Subsets(*_draw(new_stream(rng), count, chances, spectrum.vectors, spectrum.tables))

    size = chances.shape[1] - 1 or int(chances.sum())
    if n_draws <= (most := _BATCH_WORK // (size**3 + 100 * len(chances) + 1)):
        return draw(n_draws)
    return Subsets.join([*map(draw, batches(n_draws, most, "Drawing"))])


def draw_by_tree(
    rng: np.random.Generator, n_draws: int, spectrum: Spectrum, chances: Floats, axes: Floats
) -> list[Ints]:
    """By descending a binary tree over the items (Gillenwater et al. 2019).

    The eigenvectors are V @ `axes`, where V is `spectrum.vectors`. A node holds VᵀV over its items.
    Its product with the projector onto the directions still to be spanned is its probability,
    whatever `axes` is. O(r² (k + log M)) an item.
    """
    if (tree := _TREES.get(spectrum)) is None:
        tree = _TREES[spectrum] = _sum_tree(spectrum.vectors)
    axes, most = np.ascontiguousarray(axes.T), _BATCH_WORK // (spectrum.rank**4 + 10_000)
    counts = batches(n_draws, most, "Drawing")
    parts = (_descend(new_stream(rng), n, chances, spectrum.vectors, tree, axes) for n in counts)
    return [np.sort(row[row >= 0]) for part in parts for row in part]


def _sum_tree(vectors: Floats) -> Floats:
    """Node n has the children 2n and 2n + 1, and the second half of the nodes are the leaves.

    A leaf holds r + 1 items, so that the tree is twice the size of V.
    """
    n_items, rank = vectors.shape
    leaves = range(0, n_items, rank + 1)
    tree = np.zeros((2 * len(leaves), rank**2))
    for node, start in enumerate(leaves, len(leaves)):
        rows = vectors[start : start + rank + 1]
        tree[node] = (rows.T @ rows).ravel()
    for node in range(len(leaves) - 1, 0, -1):
        tree[node] = tree[2 * node] + tree[2 * node + 1]
    return tree


@compiled
def _descend(
    stream: Stream, n_draws: int, chances: Floats, vectors: Floats, tree: Floats, axes: Floats
) -> Ints:
    """A row of items a draw, padded with -1. The rows of `axes` are the eigenvectors."""
    warm_up(stream)
    rank, n_leaves = vectors.shape[1], len(tree) // 2
    draws, chosen = np.full((n_draws, len(axes)), -1), np.empty(len(axes) + 1, np.int64)
    directions, masses = np.empty(axes.shape), np.empty(rank + 1)
    for draw in range(n_draws):
        left = _choose_vectors(stream, chances, chosen)
        for row in range(left):
            for axis in range(rank):
                directions[row, axis] = axes[chosen[row], axis]
        while left:
            allow_interrupt()
            node, own = 1, directions[:left]
            projector = np.dot(own.T, own).ravel()
            while node < n_leaves:
                first = max(dot(tree[2 * node], projector), 0.0)
                second = max(dot(tree[2 * node + 1], projector), 0.0)
                node = 2 * node + (uniform(stream) * (first + second) >= first)
            start = (node - n_leaves) * (rank + 1)
            coordinates, total = np.dot(vectors[start : start + rank + 1], own.T), 0.0
            for place in range(len(coordinates)):
                masses[place] = dot(coordinates[place], coordinates[place])
                total += masses[place]
            if total > ZERO_ROW:  # or else rounding led to a leaf with nothing left in it
                place = choose(stream, masses[: len(coordinates)], total)
                _reflect(own, coordinates[place], np.sqrt(masses[place]))
                left -= 1
                draws[draw, left] = start + place
    return draws


@inner
def _reflect(directions: Floats, mirror: Floats, length: float) -> None:
    """Householder's reflection, after which only the last direction sees the row `mirror`."""
    last = len(mirror) - 1
    mirror[last] += length if mirror[last] >= 0 else -length
    for axis in range(directions.shape[1]):
        along = dot(mirror, directions[:, axis]) / (length * abs(mirror[last]))
        for row in range(last):
            directions[row, axis] -= along * mirror[row]


@inner
def _choose_vectors(stream: Stream, chances: Floats, chosen: Ints) -> int:
    """Write their numbers into `chosen`, which has a spare entry, and return how many there are."""
    count, wanted = 0, chances.shape[1] - 1
    fixed = wanted > 0
    for vector in range(len(chances) - 1, -1, -1):
        chosen[count] = vector
        taken = uniform(stream) < chances[vector, wanted]
        count += taken
        wanted -= taken & fixed
    return count


@inner
def _others(members: Ints, n_items: int, flags: Ints, result: Ints) -> None:
    """Write the numbers below `n_items` that are not members. `result` may be `members`."""
    for item in range(n_items):
        flags[item] = 1
    for item in members:
        flags[item] = 0
    count = 0
    for item in range(n_items):
        if flags[item]:
            result[count] = item
            count += 1


@inner
def _sort_into(items: Ints, result: Ints) -> None:
    """Counting smaller items has no branches to mispredict, and k² is below the draw's k³."""
    for item in items:
        position = 0
        for other in range(len(items)):
            position += items[other] < item
        result[position] = item


@compiled
def _draw(
    stream: Stream, n_draws: int, chances: Floats, vectors: Floats, tables: Floats
) -> tuple[Ints, Ints]:
    warm_up(stream)
    n_items, rank = vectors.shape
    chosen, taken = np.empty(rank + 1, np.int64), np.empty(rank, np.int64)
    items, offsets = np.empty(0, np.int64), np.zeros(n_draws + 1, np.int64)
    space = workspace(1)
    for draw in range(n_draws):
        allow_interrupt()
        size = count = _choose_vectors(stream, chances, chosen)
        start = offsets[draw]
        offsets[draw + 1] = start + size
        if start + size > len(items):
            grown = np.empty((start + size) * min(2, n_draws - draw), np.int64)
            for index in range(start):
                grown[index] = items[index]
            items = grown
        # The complement of a draw is a draw from the other eigenvectors.
        flipped = rank == n_items and 2 * size > n_items
        if flipped:
            _others(chosen[:size], rank, taken, chosen)
            count = rank - size
        if len(space.basis) < count:
            space = workspace(count)
        by_rejection(stream, vectors, tables, chosen[:count], space, taken)
        if flipped:
            _others(taken[:count], n_items, chosen, items[start:])
        else:
            _sort_into(taken[:count], items[start:])
    return items[: offsets[n_draws]], offsets


@inner
def _overlap(row: Numbers, axis: Numbers) -> Any:
    total = row.dtype.type(0)
    for at in range(len(row)):
        total += row[at] * axis[at].conjugate()
    return total


@compiled
def by_gram_schmidt(stream: Stream, n_draws: int, chances: Floats, vectors: Numbers) -> Bools:
    """A row of indicators a draw, in O(M k²), for real or complex eigenvectors.

    Every item's conditional is kept up to date (Gautier 2020, Algorithm 1).
    """
    warm_up(stream)
    n_items, rank = vectors.shape
    draws, chosen = np.zeros((n_draws, n_items), np.bool_), np.empty(rank + 1, np.int64)
    residuals = np.empty(n_items)
    for draw in range(n_draws):
        size, count = _choose_vectors(stream, chances, chosen), 0
        rows, axes = np.empty((n_items, size), vectors.dtype), np.empty((size, size), vectors.dtype)
        for item in range(n_items):
            for at in range(size):
                rows[item, at] = vectors[item, chosen[at]]
            residuals[item] = _overlap(rows[item], rows[item]).real
        while count < size:
            allow_interrupt()
            item, axis = choose(stream, residuals, residuals.sum()), axes[count]
            residuals[item] = 0.0
            for at in range(size):
                axis[at] = rows[item, at]
            for turn in range(2 * count):  # once is not enough after cancellation
                earlier = axes[turn % count]
                along = _overlap(axis, earlier)
                for at in range(size):
                    axis[at] -= along * earlier[at]
            outside = _overlap(axis, axis).real
            if outside < ZERO_ROW:  # a spanned item, whose residual was rounding error
                continue
            for at in range(size):
                axis[at] *= outside**-0.5
            draws[draw, item], count = True, count + 1
            for other in range(n_items):
                along = _overlap(rows[other], axis)
                residuals[other] = max(residuals[other] - along.real**2 - along.imag**2, 0.0)
    return draws
