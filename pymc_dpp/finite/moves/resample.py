"""The informed move: take out one member or none, then put in one item or none.

What goes in is a Gibbs draw among *all* items of the pool, so one move weighs every add,
delete and swap at its slot. The remainder enters by a Metropolis ratio.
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
from pymc_dpp.finite.moves.target import Target, has_remainder, log_remainder, log_size_weight
from pymc_dpp.finite.moves.weights import apply_terms
from pymc_dpp.linalg.jit import inner
from pymc_dpp.linalg.lanes import WIDTH, load, spread, store, total
from pymc_dpp.linalg.stream import Stream, locate, uniform


@inner
def _vacancies(target: Target, size: int) -> float:
    """The weight of taking out nothing, where each free member has a weight of 1."""
    return 0.0 if target.smallest == target.largest else 1 + (size - target.n_forced) / 4


@inner
def _slots(target: Target, size: int) -> float:
    return size - target.n_forced + _vacancies(target, size)


@inner
def _choose(stream: Stream, target: Target, factors: Factors, leaving: int, n_kept: int) -> int:
    weights, nothing = factors.weights, len(target.pool)
    for start in range(0, len(weights), WIDTH):
        store(weights, start, load(factors.open_odds, start))
    weights[leaving] = target.odds[leaving]
    if n_kept >= target.smallest:
        # Each outcome is weighed by its chance of leading back to the kept members.
        back = _vacancies(target, n_kept) / _slots(target, n_kept)
        weights[nothing] = back * _slots(target, n_kept + 1)
        if len(target.log_sizes):
            change = log_size_weight(target, n_kept) - log_size_weight(target, n_kept + 1)
            weights[nothing] *= np.exp(change)
    apply_terms(target, factors)
    sums = spread(0.0)
    for start in range(0, len(weights), WIDTH):
        sums += load(weights, start)
    whole = total(sums)
    return locate(weights, uniform(stream) * whole) if whole > 0 else leaving


@inner
def any_slot(stream: Stream, target: Target, size: int) -> int:
    """A free member's slot, or a vacant one from `size` on."""
    return target.n_forced + int(uniform(stream) * _slots(target, size))


@inner
def resample(stream: Stream, target: Target, factors: Factors, slot: int) -> bool:
    size, nothing, members = factors.counts[SIZE], len(target.pool), factors.members
    leaving = members[slot] if slot < size else nothing
    n_kept = size - (leaving != nothing)
    if n_kept >= target.largest:
        return False
    if leaving != nothing:
        isolate(target, factors, slot)
    else:
        for start in range(0, factors.along.size, WIDTH):
            store(factors.along, start, 0.0)
    entering = _choose(stream, target, factors, leaving, n_kept)
    if entering == leaving:
        return False

    remainder = 0.0
    if has_remainder(target):
        candidate = factors.candidate
        for index in range(n_kept):
            candidate[index] = members[size - 1 if index == slot else index]
        candidate[n_kept] = entering
        count = n_kept + (entering != nothing)
        remainder = log_remainder(target, candidate[:count], factors.lu_work)
        if not remainder - factors.remainder[0] > np.log(uniform(stream)):
            return False
    if leaving != nothing:
        remove(target, factors, slot)
    if entering != nothing:
        insert(target, factors, entering)
        if any_singular(target, factors):
            members[n_kept] = leaving
            refactor(target, factors, members[:size])
            return False
    factors.remainder[0] = remainder
    return True
