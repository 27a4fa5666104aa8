"""The blind move: a Metropolis-Hastings proposal that may change several items at once.

It crosses gaps in the support, such as items that a Potential allows only together, and it
keeps moving where the remainder pulls against the terms that inform the other move.
"""

import numpy as np

from pymc_dpp.finite.moves.factors import (
    SIZE,
    Factors,
    any_singular,
    insert,
    isolate,
    log_terms,
    refactor,
    remove,
)
from pymc_dpp.finite.moves.target import Target, log_remainder
from pymc_dpp.linalg.arrays import Ints
from pymc_dpp.linalg.jit import inner
from pymc_dpp.linalg.stream import Stream, below, locate, uniform

_ONE_MORE = 0.25


@inner
def _find(items: Ints, item: int) -> int:
    for index in range(len(items)):
        if items[index] == item:
            return index
    return -1


@inner
def _exchange(target: Target, factors: Factors, leaving: Ints, entering: Ints) -> None:
    for item in leaving:
        slot = _find(factors.members[: factors.counts[SIZE]], item)
        isolate(factors, slot)
        remove(target, factors, slot)
    for item in entering:
        insert(target, factors, item)


@inner
def jump(stream: Stream, target: Target, factors: Factors, previous: Ints) -> bool:
    """A geometric number of adds, deletes and swaps. `previous` is room for the members."""
    n_out = n_in = 0
    while n_out + n_in == 0 or uniform(stream) < _ONE_MORE:
        kind = 2 if target.smallest == target.largest else below(stream, 3)
        n_out += kind != 0
        n_in += kind != 1
    size, n_forced = factors.counts[SIZE], target.n_forced
    n_kept = size - n_out
    new_size = n_kept + n_in
    if n_kept < n_forced or not target.smallest <= new_size < len(factors.candidate):
        return False

    # Those who leave are shuffled to the end. A draw that repeats an item is rejected.
    for index in range(size):
        previous[index] = factors.members[index]
    log_ratio = 0.0
    for count in range(n_out):
        slot, last = n_forced + below(stream, size - n_forced), size - 1 - count
        if slot > last:
            return False
        previous[slot], previous[last] = previous[last], previous[slot]
        item = previous[last]
        log_ratio += np.log((size - n_forced) * target.favour[item] / target.odds[item])
    candidate = factors.candidate[:new_size]
    for index in range(n_kept):
        candidate[index] = previous[index]
    for index in range(n_kept, new_size):
        item = locate(target.favour, uniform(stream))
        if factors.open_odds[item] == 0 or _find(candidate[n_kept:index], item) >= 0:
            return False
        candidate[index] = item
        log_ratio -= np.log((new_size - n_forced) * target.favour[item] / target.odds[item])

    remainder = log_remainder(target, candidate, factors.lu_work)
    if remainder == -np.inf:
        return False
    log_ratio += remainder - factors.remainder[0] - log_terms(target, factors)
    _exchange(target, factors, previous[n_kept:size], candidate[n_kept:])
    if any_singular(target, factors):
        refactor(target, factors, previous[:size])
        return False
    if not log_ratio + log_terms(target, factors) > np.log(uniform(stream)):
        _exchange(target, factors, candidate[n_kept:], previous[n_kept:size])
        return False
    factors.remainder[0] = remainder
    return True
