"""The compiled loop over moves. Each run of moves is reversible."""

import numpy as np

from pymc_dpp.finite.moves.factors import SIZE, UPDATES, allocate, refactor
from pymc_dpp.finite.moves.jump import jump
from pymc_dpp.finite.moves.resample import resample
from pymc_dpp.finite.moves.target import Target, log_remainder
from pymc_dpp.linalg.arrays import Floats, Ints
from pymc_dpp.linalg.jit import compiled
from pymc_dpp.linalg.stream import Stream, uniform, warm_up


@compiled
def run_moves(
    stream: Stream, target: Target, members: Ints, n_draws: int, moves: int, jump_share: float
) -> tuple[Ints, Ints, Floats]:
    """From `members` (pool positions, forced ones first), record a draw every `moves` moves.

    Returns the draws' item numbers, their offsets, and the share of moves that changed each.
    """
    warm_up(stream)
    factors = allocate(target)
    previous = np.empty_like(factors.members)
    refactor(target, factors, members)
    factors.remainder[0] = log_remainder(target, members, factors.lu_work)
    items = np.empty(n_draws * len(factors.members), np.int64)
    offsets, acceptance = np.zeros(n_draws + 1, np.int64), np.zeros(n_draws)
    for draw in range(n_draws):
        for _ in range(moves):
            if jump_share > 0 and uniform(stream) < jump_share:
                acceptance[draw] += jump(stream, target, factors, previous)
            else:
                acceptance[draw] += resample(stream, target, factors)
            if factors.counts[UPDATES] > 200 + 16 * factors.counts[SIZE]:
                refactor(target, factors, factors.members[: factors.counts[SIZE]])
        acceptance[draw] /= moves
        offsets[draw + 1] = offsets[draw] + factors.counts[SIZE]
        for slot in range(factors.counts[SIZE]):
            items[offsets[draw] + slot] = target.pool[factors.members[slot]]
    return items[: offsets[n_draws]], offsets, acceptance


@compiled
def remainder_at(target: Target, members: Ints) -> float:
    return log_remainder(target, members, np.empty_like(target.bordered))
