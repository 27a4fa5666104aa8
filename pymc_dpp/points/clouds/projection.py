"""The chain rule by rejection, for any continuous projection DPP (Gautier 2020, Algorithm 11).

Proposals do not depend on the points taken so far. So each law makes them in bulk, in its own
way, and one compiled loop takes or leaves them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats, Ints, row_blocks
from pymc_dpp._compiled.jit import compiled, inner
from pymc_dpp._compiled.waiting import track
from pymc_dpp.linalg.vectors import dot

MOST_FUNCTIONS = 10_000
_MOST_WITHOUT_BLAS = 128
BLOCK = 96
"""About how many points of a large draw are taken between two calls of BLAS."""


class Proposals(NamedTuple):
    """Independent points, m for each of some draws. A point's row and envelope share any scale."""

    points: Floats
    """(draws, m, d), with a density ∝ envelope × weight."""
    rows: Floats
    """(draws, m, n): the draw's orthonormal functions at each point."""
    envelopes: Floats
    """(draws, m): at least the squared length of each row."""


type Propose = Callable[[Ints, int], Proposals]
"""(the numbers of some draws, m) -> about m proposals for each."""


def squared_lengths(rows: Floats) -> Floats:
    return np.einsum("...j,...j->...", rows, rows)


def require_room(n: int) -> None:
    if n > MOST_FUNCTIONS:
        raise MemoryError(
            f"{n:,} functions at as many points make a dense matrix, and the limit is "
            f"{MOST_FUNCTIONS:,}. Use fewer points, and more draws."
        )


def draw_projections(
    rng: np.random.Generator, propose: Propose, n_draws: int, n: int, dimension: int
) -> Floats:
    """(n_draws, n, dimension) exchangeable points, in O(n³) time a draw."""
    points = np.empty((n_draws, n, dimension))
    if n > _MOST_WITHOUT_BLAS:
        for draw in track(range(n_draws), "Drawing"):
            draw_in_blocks(rng, partial(_projected, propose, draw), points[draw])
    elif n:
        for part in row_blocks(n_draws, 4 * n * (n + dimension)):
            _draw_together(rng, propose, part.start, points[part])
    return points


def _draw_together(rng: np.random.Generator, propose: Propose, first: int, points: Floats) -> None:
    n_draws, n, _ = points.shape
    bases, counts = np.empty((n_draws, n, n)), np.zeros(n_draws, np.int64)
    while len(active := np.flatnonzero(counts < n)):
        # A draw needs about n log n. Spare ones are wasted, but so is a round for just a few.
        found = propose(first + active, max(n, min(4 * n, 256 // len(active))))
        thresholds = found.envelopes * (1 - rng.random(found.envelopes.shape))
        _take(found.points, found.rows, thresholds, active, bases, counts, points)


def _projected(propose: Propose, draw: int, unspanned: Floats) -> Proposals:
    n, n_left = unspanned.shape
    found = propose(np.array([draw]), BLOCK * min(n // n_left, 4))
    return found._replace(rows=found.rows @ unspanned)


def draw_in_blocks(
    rng: np.random.Generator, propose: Callable[[Floats], Proposals], points: Floats
) -> None:
    """One draw. `propose` writes its rows in a given basis of what is not yet spanned.

    That basis shrinks with each block of points, by Householder's reflections.
    """
    n, only = len(points), np.zeros(1, np.int64)
    unspanned = np.eye(n, order="F")
    while n_left := unspanned.shape[1]:
        proposed, rows, envelopes = propose(unspanned)
        thresholds, counts = envelopes * (1 - rng.random(envelopes.shape)), np.zeros(1, np.int64)
        bases = np.empty((1, min(rows.shape[1:]), n_left))
        _take(proposed, rows, thresholds, only, bases, counts, points[None, n - n_left :])
        if taken := counts[0]:
            mirrors, factors, _ = scipy.linalg.lapack.dgeqrt(min(taken, 32), bases[0, :taken].T)
            unspanned = scipy.linalg.lapack.dgemqrt(
                mirrors, factors, unspanned, "R", overwrite_c=True
            )[0]
            unspanned = unspanned[:, taken:]


@inner
def _extend(basis: Floats, count: int, row: Floats) -> None:
    new = basis[count]
    for j in range(len(row)):
        new[j] = row[j]
    for old in range(count):
        along = dot(basis[old], new)
        for j in range(len(row)):
            new[j] -= along * basis[old, j]
    scale = 1 / np.sqrt(dot(new, new))
    for j in range(len(row)):
        new[j] *= scale


@compiled
def _take(
    proposed: Floats,
    rows: Floats,
    thresholds: Floats,
    active: Ints,
    bases: Floats,
    counts: Ints,
    points: Floats,
) -> None:
    """Take each point whose squared distance from the span of those before passes its threshold."""
    for group in range(len(active)):
        draw = active[group]
        basis, count = bases[draw], counts[draw]
        for i in range(rows.shape[1]):
            if count == len(basis):
                break
            row, old = rows[group, i], 0
            margin = dot(row, row) - thresholds[group, i]
            while old < count and margin > 0:
                margin -= dot(basis[old], row) ** 2
                old += 1
            if margin > 0:
                _extend(basis, count, row)
                for axis in range(points.shape[2]):
                    points[draw, count, axis] = proposed[group, i, axis]
                count += 1
        counts[draw] = count
