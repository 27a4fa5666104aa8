"""The chain's subset, with a square-root factorisation of each term that follows it.

For each term, the k members span a space with an orthonormal basis. Every item keeps its
coordinates in that basis and its squared distance from the space, so the ratio for adding
any item is at hand. Updates are orthogonal, so they stay accurate on collinear data, where
updating an inverse does not. Each costs O(k n) on a pool of n items.
"""

from typing import NamedTuple

import numpy as np

from pymc_dpp.finite.moves.target import MINOR, Target
from pymc_dpp.linalg.arrays import Floats, Ints, Numbers
from pymc_dpp.linalg.jit import compiled, inner
from pymc_dpp.linalg.minors import is_singular, rounding_level

SIZE, UPDATES = 0, 1


class Factors(NamedTuple):
    counts: Ints
    """The number of members, and of updates since the last refactorisation."""
    members: Ints
    candidate: Ints
    open_odds: Floats
    """The target's odds, but zero for members."""
    remainder: Floats
    """The log of the remainder at the members."""

    coordinates: Floats
    """[term, axis, item]"""
    duals: Floats
    """[term, slot, axis]: orthogonal to every member but the one in that slot."""
    distances: Floats
    """[term, item]: squared."""
    alignments: Floats
    """[term, item]: the product of an item's residual with the response's residual."""
    log_dets: Floats

    direction: Floats
    """[term, axis]: the unit vector that only the isolated member contributes."""
    along: Floats
    """[term, item]: coordinates in that direction."""
    scratch: Floats
    weights: Floats
    lu_work: Numbers


@compiled
def allocate(target: Target) -> Factors:
    n_terms, width = len(target.kinds), len(target.odds)
    capacity = min(len(target.pool), target.largest) + 1
    return Factors(
        np.zeros(2, np.int64),
        np.empty(capacity, np.int64),
        np.empty(capacity, np.int64),
        np.empty(width),
        np.zeros(1),
        np.empty((n_terms, capacity, width)),
        np.empty((n_terms, capacity, capacity)),
        np.empty((n_terms, width)),
        np.empty((n_terms, width)),
        np.empty(n_terms),
        np.empty((n_terms, capacity)),
        np.empty((n_terms, width)),
        np.empty(width),
        np.empty(width),
        np.empty_like(target.bordered),
    )


@inner
def _combine(rows: Floats, weights: Floats, count: int, result: Floats) -> None:
    for item in range(len(result)):
        result[item] = 0.0
    for axis in range(count):
        weight = weights[axis]
        for item in range(len(result)):
            result[item] += weight * rows[axis, item]


@inner
def isolate(factors: Factors, slot: int) -> None:
    """Find what the span would lose without the member in `slot`."""
    size = factors.counts[SIZE]
    for term in range(len(factors.log_dets)):
        dual, direction = factors.duals[term, slot], factors.direction[term]
        length = 0.0
        for axis in range(size):
            length += dual[axis] ** 2
        scale = 1 / np.sqrt(length)
        for axis in range(size):
            direction[axis] = dual[axis] * scale
        _combine(factors.coordinates[term], direction, size, factors.along[term])


@inner
def remove(target: Target, factors: Factors, slot: int) -> None:
    """Drop the isolated member, by a Householder reflection. The last member takes its slot."""
    last, item = factors.counts[SIZE] - 1, factors.members[slot]
    mirror = factors.scratch
    for term in range(len(factors.log_dets)):
        coordinates, duals = factors.coordinates[term], factors.duals[term]
        direction, along = factors.direction[term], factors.along[term]
        sign = 1.0 if direction[last] >= 0 else -1.0
        stretch = 1 / (1 + abs(direction[last]))
        response = along[len(target.pool)]
        factors.log_dets[term] -= np.log(along[item] ** 2)
        for other in range(len(along)):
            factors.distances[term, other] += along[other] ** 2
            factors.alignments[term, other] += along[other] * response
            mirror[other] = (along[other] + sign * coordinates[last, other]) * stretch
        for axis in range(last):
            weight = direction[axis]
            for other in range(len(along)):
                coordinates[axis, other] -= weight * mirror[other]
        for axis in range(last + 1):
            duals[slot, axis] = duals[last, axis]
        for member in range(last):
            weight = sign * duals[member, last]
            for axis in range(last + 1):
                weight += direction[axis] * duals[member, axis]
            for axis in range(last):
                duals[member, axis] -= weight * stretch * direction[axis]
    factors.open_odds[item] = target.odds[item]
    factors.members[slot] = factors.members[last]
    factors.counts[SIZE] = last
    factors.counts[UPDATES] += 1


@inner
def insert(target: Target, factors: Factors, item: int) -> None:
    """Append a member, by one step of Cholesky's method."""
    size, spanned = factors.counts[SIZE], factors.scratch
    for term in range(len(factors.log_dets)):
        coordinates, duals = factors.coordinates[term], factors.duals[term]
        gram_row, own = target.grams[term, item], factors.direction[term]
        distance = max(factors.distances[term, item], rounding_level(0))
        scale = 1 / np.sqrt(distance)
        factors.log_dets[term] += np.log(distance)
        for axis in range(size):
            own[axis] = coordinates[axis, item]
        _combine(coordinates, own, size, spanned)
        response = (gram_row[len(target.pool)] - spanned[len(target.pool)]) * scale
        for other in range(len(spanned)):
            coordinate = (gram_row[other] - spanned[other]) * scale
            coordinates[size, other] = coordinate
            factors.distances[term, other] -= coordinate**2
            factors.alignments[term, other] -= coordinate * response
        for member in range(size):
            overlap = 0.0
            for axis in range(size):
                overlap += duals[member, axis] * own[axis]
            duals[member, size], duals[size, member] = -overlap * scale, 0.0
        duals[size, size] = scale
    factors.open_odds[item] = 0.0
    factors.members[size] = item
    factors.counts[SIZE] = size + 1
    factors.counts[UPDATES] += 1


@inner
def refactor(target: Target, factors: Factors, members: Ints) -> None:
    """Start again from nothing, which clears the rounding errors of past updates."""
    for item in range(len(target.odds)):
        factors.open_odds[item] = target.odds[item]
    for term in range(len(factors.log_dets)):
        factors.log_dets[term] = 0.0
        for item in range(len(target.odds)):
            factors.distances[term, item] = 1.0
            factors.alignments[term, item] = target.grams[term, len(target.pool), item]
    factors.counts[SIZE] = 0
    for item in members:
        insert(target, factors, item)
    factors.counts[UPDATES] = 0


@inner
def any_singular(target: Target, factors: Factors) -> bool:
    """A little stricter than `logp`, so that rounding never sets the two at odds."""
    size = factors.counts[SIZE]
    for term in range(len(factors.log_dets)):
        tolerance = 1.01 * target.tolerances[term] + rounding_level(size)
        if is_singular(factors.duals[term], size, tolerance):
            return True
    return False


@inner
def log_terms(target: Target, factors: Factors) -> float:
    """The log of the product of the terms, up to a constant."""
    total = 0.0
    for term in range(len(factors.log_dets)):
        if target.kinds[term] == MINOR:
            total += factors.log_dets[term]
        else:
            unexplained = max(factors.distances[term, len(target.pool)], 0.0)
            total -= target.powers[term] / 2 * np.log(target.floors[term] + unexplained)
    return total
