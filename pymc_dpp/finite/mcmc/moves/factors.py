"""The chain's subset, with a square-root factorisation of each term that follows it.

For each term, the k columns of the members span a space with an orthonormal basis. Every column
keeps its coordinates in that basis and its squared distance from the space, so the ratio for adding
any item is at hand. The columns of one item also keep the products of their residuals. Updates are
orthogonal, so they stay accurate on collinear data, where updating an inverse does not. Each costs
O(k n) on a pool of n columns.

Column n is the term's response. Column n + 1 + s holds the dual of the members' column in slot s,
which is orthogonal to all their others. The same row operations keep all three kinds up to date,
and a dual's "distance" is minus its squared length.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Bools, Floats, Ints, Numbers
from pymc_dpp._compiled.jit import inner, on_demand, routine
from pymc_dpp._compiled.lanes import WIDTH, aligned, combine, load, store
from pymc_dpp.finite.mcmc.evidence import DETERMINANT, TOLERANCE, log_fit
from pymc_dpp.finite.mcmc.moves.pool import Pool, log_odds_of, whole_lanes
from pymc_dpp.linalg.minors import rounding_level

SIZE, UPDATES = 0, 1
CHANCES, DWELLING = 0, 1


class Factors(NamedTuple):
    counts: Ints
    """The number of members, and of updates since the last refactorisation."""
    members: Ints
    candidate: Ints
    previous: Ints
    order: Ints
    open_odds: Floats
    """The target's odds, but zero for members."""
    remainder: Floats
    """The log of the remainder at the members."""

    ranks: Ints
    held: Ints
    """[term, slot]: the members' columns, of which there are `ranks[term]`."""
    coordinates: Floats
    """[term, axis, column]"""
    distances: Floats
    """[term, column]: squared."""
    alignments: Floats
    """[term, column]: the product of a column's residual with the response's residual."""
    overlaps: Floats
    """[term, column, i]: the same with the residual of its item's column i, an earlier one."""

    direction: Floats
    """[term, axis]: the unit vector that only the isolated column contributes."""
    along: Floats
    """[term, column]: coordinates in that direction."""
    weights: Floats
    work: Floats
    """Rows for finding the weights."""
    square: Floats
    """Room for one item's columns, and the response."""
    marks: Bools
    lu: Numbers
    tally: Floats
    """Two sums over moves, for each position."""


@inner
def response_of(pool: Pool) -> int:
    return pool.grams.shape[1] - 1


def allocate(pool: Pool) -> Factors:
    (n_terms, n_rows, _), n_lanes, widest = pool.grams.shape, len(pool.odds), pool.widest()
    capacity = min(len(pool.items), pool.largest) + 1
    rank = min(n_rows, capacity * widest)
    width = whole_lanes(n_rows + rank)
    lists, by_column = np.empty((4, capacity), np.int64), _aligned(3, n_terms, width)
    by_item = _aligned(5, n_lanes)
    return Factors(
        counts=np.zeros(2, np.int64),
        members=lists[0],
        candidate=lists[1],
        previous=lists[2],
        order=lists[3],
        open_odds=by_item[0],
        remainder=np.zeros(1),
        ranks=np.zeros(n_terms, np.int64),
        held=np.empty((n_terms, rank), np.int64),
        coordinates=_aligned(n_terms, rank, width),
        distances=by_column[0],
        alignments=by_column[1],
        overlaps=np.empty((n_terms, n_rows - 1, widest - 1)),
        direction=np.empty((n_terms, rank)),
        along=by_column[2],
        weights=by_item[1],
        work=by_item[2:],
        square=np.empty((widest + 1, widest)),
        marks=np.zeros(n_lanes, np.bool_),
        lu=np.empty_like(pool.bordered),
        tally=np.zeros((2, n_lanes)),
    )


def _aligned(*shape: int) -> Floats:
    return aligned(math.prod(shape)).reshape(shape)


@inner
def find(items: Ints, item: int) -> int:
    for index in range(len(items)):
        if items[index] == item:
            return index
    return -1


@inner
def _dual(pool: Pool, slot: int) -> int:
    return response_of(pool) + 1 + slot


@on_demand
def _update_overlaps(overlaps: Floats, starts: Ints, axis: Floats, sign: float) -> None:
    for item in range(len(starts) - 1):
        first = starts[item]
        for column in range(first + 1, starts[item + 1]):
            for other in range(column - first):
                overlaps[column, other] += sign * axis[column] * axis[first + other]


@on_demand
def _isolate_column(pool: Pool, factors: Factors, term: int, column: int) -> None:
    rank, dual = factors.ranks[term], _dual(pool, find(factors.held[term], column))
    coordinates, direction = factors.coordinates[term], factors.direction[term]
    length = 0.0
    for axis in range(rank):
        direction[axis] = coordinates[axis, dual]
        length += direction[axis] ** 2
    scale, along = 1 / np.sqrt(length), factors.along[term]
    for start in range(0, _dual(pool, rank), WIDTH):
        store(along, start, scale * combine(coordinates, direction, rank, start))
    for axis in range(rank):
        direction[axis] *= scale


@on_demand
def _remove_column(pool: Pool, factors: Factors, term: int, column: int) -> float:
    """The isolated one, by a Householder reflection. Returns its squared distance from the rest."""
    last, slot = factors.ranks[term] - 1, find(factors.held[term], column)
    coordinates, direction = factors.coordinates[term], factors.direction[term]
    distances, alignments = factors.distances[term], factors.alignments[term]
    vacated, moved = _dual(pool, slot), _dual(pool, last)
    sign, stride = 1.0 if direction[last] >= 0 else -1.0, coordinates.shape[1]
    stretch, distance = 1 / (1 + abs(direction[last])), -1 / distances[vacated]
    along_all = factors.along[term]
    response = along_all[response_of(pool)]
    for start in range(0, moved + 1, WIDTH):
        along = load(along_all, start)
        store(distances, start, load(distances, start) + along * along)
        store(alignments, start, load(alignments, start) + along * response)
        mirror = (along + sign * load(coordinates, last * stride + start)) * stretch
        for axis in range(last):
            here = axis * stride + start
            store(coordinates, here, load(coordinates, here) - direction[axis] * mirror)
    if pool.grouped[term]:
        _update_overlaps(factors.overlaps[term], pool.starts[term], along_all, 1.0)
    for axis in range(last):
        coordinates[axis, vacated], coordinates[axis, moved] = coordinates[axis, moved], 0.0
    distances[vacated], distances[moved] = distances[moved], 0.0
    factors.held[term, slot], factors.ranks[term] = factors.held[term, last], last
    return distance


@on_demand
def _insert_column(pool: Pool, factors: Factors, term: int, column: int) -> float:
    """By one step of Cholesky's method. Returns its squared distance from the others."""
    rank = factors.ranks[term]
    coordinates, own, dual = factors.coordinates[term], factors.direction[term], _dual(pool, rank)
    distances, alignments = factors.distances[term], factors.alignments[term]
    gram_row, new_row = pool.grams[term, column], coordinates[rank]
    distance = max(distances[column], rounding_level(0))
    scale = 1 / np.sqrt(distance)
    response = alignments[column] * scale
    for axis in range(rank):
        own[axis] = coordinates[axis, column]
    if dual % WIDTH == 0:  # these lanes come into use only now
        store(distances, dual, 0.0)
        for axis in range(rank):
            store(coordinates[axis], dual, 0.0)
    for start in range(0, dual + 1, WIDTH):
        new = combine(coordinates, own, rank, start) * -scale
        if start < dual - rank:
            new += load(gram_row, start) * scale
            store(alignments, start, load(alignments, start) - new * response)
        store(new_row, start, new)
        store(distances, start, load(distances, start) - new * new)
    if pool.grouped[term]:
        _update_overlaps(factors.overlaps[term], pool.starts[term], new_row, -1.0)
    new_row[dual], distances[dual] = scale, -(scale**2)
    factors.held[term, rank], factors.ranks[term] = column, rank + 1
    return distance


@inner
def _vacate(pool: Pool, factors: Factors, slot: int) -> None:
    """The last member takes the slot."""
    last, item = factors.counts[SIZE] - 1, factors.members[slot]
    factors.open_odds[item] = pool.odds[item]
    factors.members[slot] = factors.members[last]
    factors.counts[SIZE] = last
    factors.counts[UPDATES] += 1


@inner
def isolate(pool: Pool, factors: Factors, item: int) -> None:
    """Find what the span would lose without a member that is not wide."""
    for term in range(len(pool.grams)):
        _isolate_column(pool, factors, term, pool.starts[term, item])


@inner
def remove_isolated(pool: Pool, factors: Factors, slot: int) -> None:
    for term in range(len(pool.grams)):
        _remove_column(pool, factors, term, pool.starts[term, factors.members[slot]])
    _vacate(pool, factors, slot)


@routine
def remove(pool: Pool, factors: Factors, slot: int) -> float:
    """Drop any member. Returns the change in the log of the odds and determinants."""
    item = factors.members[slot]
    change = -log_odds_of(pool, item)
    for term in range(len(pool.grams)):
        for column in range(pool.starts[term, item], pool.starts[term, item + 1]):
            _isolate_column(pool, factors, term, column)
            distance = _remove_column(pool, factors, term, column)
            if pool.forms[term, DETERMINANT] != 0:
                change -= pool.forms[term, DETERMINANT] * np.log(distance)
    _vacate(pool, factors, slot)
    return change


@inner
def insert(pool: Pool, factors: Factors, item: int) -> float:
    """Append a member. Returns the same change."""
    change = log_odds_of(pool, item)
    for term in range(len(pool.grams)):
        for column in range(pool.starts[term, item], pool.starts[term, item + 1]):
            distance = _insert_column(pool, factors, term, column)
            if pool.forms[term, DETERMINANT] != 0:
                change += pool.forms[term, DETERMINANT] * np.log(distance)
    factors.open_odds[item] = 0.0
    factors.members[factors.counts[SIZE]] = item
    factors.counts[SIZE] += 1
    factors.counts[UPDATES] += 1
    return change


@on_demand
def refactor(pool: Pool, factors: Factors, members: Ints) -> None:
    """Start again from nothing, which clears the rounding errors of past updates."""
    response = response_of(pool)
    for item in range(len(pool.odds)):
        factors.open_odds[item] = pool.odds[item]
    for term in range(len(pool.grams)):
        gram, factors.ranks[term] = pool.grams[term], 0
        for column in range(factors.distances.shape[1]):
            factors.distances[term, column] = column <= response
            factors.alignments[term, column] = gram[response, column] if column < response else 0.0
        for item in range(len(pool.items) if pool.grouped[term] else 0):
            first = pool.starts[term, item]
            for column in range(first + 1, pool.starts[term, item + 1]):
                for other in range(column - first):
                    factors.overlaps[term, column, other] = gram[column, first + other]
    factors.counts[SIZE] = 0
    for item in members:
        insert(pool, factors, item)
    factors.counts[UPDATES] = 0


@on_demand
def any_singular(pool: Pool, factors: Factors) -> bool:
    """A little stricter than `logp`, so that rounding never sets the two at odds."""
    singular = False
    for term in range(len(pool.grams)):
        rank = factors.ranks[term]
        bound = -1 / (1.01 * pool.forms[term, TOLERANCE] + 2 * rounding_level(rank))
        for slot in range(rank):
            singular |= not factors.distances[term, _dual(pool, slot)] > bound
    return singular


@routine
def log_fits(pool: Pool, factors: Factors) -> float:
    """The log of the terms at the members, but for their determinants."""
    result = 0.0
    for term in range(len(pool.grams)):
        unexplained = factors.distances[term, response_of(pool)]
        result += log_fit(pool.forms[term], pool.tables, factors.ranks[term], unexplained)
    return result
