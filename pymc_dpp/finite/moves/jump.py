"""The blind move: a Metropolis-Hastings proposal that may change several items at once.

It crosses gaps in the support, such as items that a Potential allows only together, and it
keeps moving where the remainder pulls against the terms that inform the other move.
"""

import numpy as np

from pymc_dpp.finite.moves.factors import (
    SIZE,
    Factors,
    any_singular,
    find,
    insert,
    isolate,
    log_gain,
    refactor,
    remove,
)
from pymc_dpp.finite.moves.target import Target, log_remainder, log_size_weight
from pymc_dpp.linalg.arrays import Ints
from pymc_dpp.linalg.jit import inner, routine
from pymc_dpp.linalg.stream import Stream, below, locate, uniform


@routine
def _exchange(target: Target, factors: Factors, leaving: Ints, entering: Ints) -> float:
    """Returns the change in the log of the odds and terms."""
    change = 0.0
    for item in leaving:
        slot = find(factors.members[: factors.counts[SIZE]], item)
        isolate(target, factors, slot)
        remove(target, factors, slot)
        change -= log_gain(target, factors, item)
    for item in entering:
        change += log_gain(target, factors, item)
        insert(target, factors, item)
    return change


@inner
def _counts(stream: Stream, fixed_size: bool) -> tuple[int, int]:
    """How many leave and how many enter. The law is symmetric in the two."""
    kind = 2 if fixed_size else below(stream, 3)
    more = 0
    while uniform(stream) < (0.55 if more else 0.35):
        more += 1
    if kind == 2 and more and not fixed_size:
        extra_out = below(stream, more + 1)
        return 1 + extra_out, 1 + more - extra_out
    return (1 + more) * (kind != 0), (1 + more) * (kind != 1)


@inner
def jump(stream: Stream, target: Target, factors: Factors) -> bool:
    n_out, n_in = _counts(stream, target.smallest == target.largest)
    size, n_forced, previous = factors.counts[SIZE], target.n_forced, factors.previous
    n_kept = size - n_out
    new_size = n_kept + n_in
    if n_kept < n_forced or not target.smallest <= new_size < len(factors.candidate):
        return False

    # Those who leave are a uniform choice, shuffled to the end.
    for index in range(size):
        previous[index] = factors.members[index]
    hastings = 1.0
    for last in range(size - 1, n_kept - 1, -1):
        slot = n_forced + below(stream, last + 1 - n_forced)
        previous[slot], previous[last] = previous[last], previous[slot]
        hastings *= (last + 1 - n_forced) * target.favour[previous[last]]
    # Those who enter are independent draws. One that names a member, or repeats, is rejected.
    candidate = factors.candidate[:new_size]
    for index in range(n_kept):
        candidate[index] = previous[index]
    for index in range(n_kept, new_size):
        item = locate(target.favour, uniform(stream))
        if factors.open_odds[item] == 0 or find(candidate[n_kept:index], item) >= 0:
            return False
        candidate[index] = item
        hastings /= (index + 1 - n_forced) * target.favour[item]

    remainder = log_remainder(target, candidate, factors.lu_work)
    if remainder == -np.inf:
        return False
    log_ratio = np.log(hastings) + remainder - factors.remainder[0]
    log_ratio += log_size_weight(target, new_size) - log_size_weight(target, size)
    log_ratio += _exchange(target, factors, previous[n_kept:size], candidate[n_kept:])
    if any_singular(target, factors):
        refactor(target, factors, previous[:size])
        return False
    if not log_ratio > np.log(uniform(stream)):
        _exchange(target, factors, candidate[n_kept:], previous[n_kept:size])
        return False
    factors.remainder[0] = remainder
    return True
