"""The informed move: take out one member or none, then put in one item or none.

What goes in is a Gibbs draw among *all* items of the pool, so one move weighs every add,
delete and swap at its slot (the down-up walk; Anari, Liu, Oveis Gharan and Vinzant 2019).
The remainder enters by a Metropolis ratio.
"""

import numpy as np

from pymc_dpp.finite.moves.factors import (
    SIZE,
    Factors,
    any_singular,
    insert,
    isolate,
    refactor,
    remove,
)
from pymc_dpp.finite.moves.target import MINOR, Target, has_remainder, log_remainder
from pymc_dpp.linalg.arrays import Floats
from pymc_dpp.linalg.jit import inner
from pymc_dpp.linalg.minors import rounding_level
from pymc_dpp.linalg.stream import Stream, locate, uniform


@inner
def _vacancies(target: Target, n_free: int) -> float:
    """The weight of taking out nothing, where each free member has a weight of 1."""
    return 0.0 if target.smallest == target.largest else 1 + n_free / 4


@inner
def _times_half_power(weights: Floats, ratios: Floats, power: int) -> None:
    """Multiply by ratios^(power / 2). Repeated squaring vectorises, and `pow` does not."""
    if power & 1:
        for item in range(len(weights)):
            weights[item] *= np.sqrt(ratios[item])
    power >>= 1
    while power:
        if power & 1:
            for item in range(len(weights)):
                weights[item] *= ratios[item]
        power >>= 1
        for item in range(len(weights)):
            ratios[item] = ratios[item] ** 2 if ratios[item] > 1e-100 else 0.0


@inner
def _weigh(target: Target, factors: Factors) -> None:
    """Multiply in the terms. The response's column, which adds nothing, stands for no item."""
    weights, ratios, nothing = factors.weights, factors.scratch, len(target.pool)
    for term in range(len(target.kinds)):
        distances, along = factors.distances[term], factors.along[term]
        tolerance = target.tolerances[term] + rounding_level(factors.counts[SIZE])
        vacant = weights[nothing]
        if target.kinds[term] == MINOR:
            for item in range(len(weights)):
                distance = distances[item] + along[item] ** 2
                weights[item] *= distance if distance > tolerance else 0.0
            weights[nothing] = vacant
            continue
        floor, response = target.floors[term], along[nothing]
        unexplained = max(distances[nothing] + response**2, 0.0)
        for item in range(len(weights)):
            distance = distances[item] + along[item] ** 2
            alignment = factors.alignments[term, item] + along[item] * response
            left = max(unexplained * distance - alignment**2, 0.0) + floor * distance
            ratios[item] = distance / left if (distance > tolerance) & (weights[item] > 0) else 0.0
        ratios[nothing] = 1 / (unexplained + floor) if vacant > 0 else 0.0
        scale = 1 / _largest(ratios)
        for item in range(len(weights)):
            ratios[item] *= scale
        _times_half_power(weights, ratios, target.powers[term])


@inner
def _largest(values: Floats) -> float:
    """Non-negative doubles sort as their bits do, and a maximum of integers vectorises."""
    bits = 0
    for item in range(len(values)):
        bits = max(bits, np.float64(values[item]).view(np.int64))
    return np.int64(bits).view(np.float64)


@inner
def resample(stream: Stream, target: Target, factors: Factors) -> bool:
    size, nothing = factors.counts[SIZE], len(target.pool)
    members, weights = factors.members, factors.weights
    n_free = size - target.n_forced
    slot = target.n_forced + int(uniform(stream) * (n_free + _vacancies(target, n_free)))
    leaving = members[slot] if slot < size else nothing
    n_kept = size - (leaving != nothing)
    if n_kept >= target.largest:
        return False

    for item in range(len(weights)):
        weights[item] = factors.open_odds[item]
    if leaving != nothing:
        weights[leaving] = target.odds[leaving]
        isolate(factors, slot)
    else:
        for term in range(len(target.kinds)):
            for item in range(len(weights)):
                factors.along[term, item] = 0.0
    if n_kept >= target.smallest:
        # Each outcome is weighed by its chance of leading back to the kept members.
        n_free = n_kept - target.n_forced
        back = _vacancies(target, n_free) / (n_free + _vacancies(target, n_free))
        weights[nothing] = back * (n_free + 1 + _vacancies(target, n_free + 1))
    _weigh(target, factors)
    total = 0.0
    for item in range(len(weights)):
        total += weights[item]
    entering = locate(weights, uniform(stream) * total) if total > 0 else leaving
    if entering == leaving:
        return False

    candidate, remainder = factors.candidate, 0.0
    for index in range(size):
        candidate[index] = members[index]
    if has_remainder(target):
        if leaving != nothing:
            candidate[slot] = members[size - 1]
        candidate[n_kept] = entering
        count = n_kept + (entering != nothing)
        remainder = log_remainder(target, candidate[:count], factors.lu_work)
        if not remainder - factors.remainder[0] > np.log(uniform(stream)):
            return False
        for index in range(size):
            candidate[index] = members[index]
    if leaving != nothing:
        remove(target, factors, slot)
    if entering != nothing:
        insert(target, factors, entering)
        if any_singular(target, factors):
            refactor(target, factors, candidate[:size])
            return False
    factors.remainder[0] = remainder
    return True
