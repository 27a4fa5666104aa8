"""The compiled loop over moves. Each run of moves is reversible."""

import numpy as np

from pymc_dpp.finite.moves.factors import SIZE, UPDATES, Factors, allocate, find, refactor
from pymc_dpp.finite.moves.jump import jump
from pymc_dpp.finite.moves.resample import any_slot, resample
from pymc_dpp.finite.moves.target import Target, log_remainder
from pymc_dpp.linalg.arrays import Floats, Ints
from pymc_dpp.linalg.callback import has_failed
from pymc_dpp.linalg.jit import allow_interrupt, compiled, inner
from pymc_dpp.linalg.stream import Stream, below, uniform, warm_up


@inner
def _shuffle_free_members(stream: Stream, target: Target, factors: Factors, order: Ints) -> None:
    for count in range(factors.counts[SIZE] - target.n_forced):
        place = below(stream, count + 1)
        order[count] = order[place]
        order[place] = factors.members[target.n_forced + count]


@inner
def _one_run(
    stream: Stream, target: Target, factors: Factors, moves: int, jump_share: float, order: Ints
) -> int:
    """At a fixed size, members take turns in random sweeps: a random choice would miss some.

    The incomplete sweep comes first or last at random, which keeps the run reversible.
    """
    sweep = target.largest - target.n_forced if target.smallest == target.largest else 0
    turns_left = moves % sweep if sweep and uniform(stream) < 0.5 else 0
    accepted, shuffled = 0, False
    for move in range(moves):
        if move % 16 == 0:
            allow_interrupt()
            if has_failed(target.callback):
                break
        if turns_left == 0:
            turns_left, shuffled = sweep, False
        turns_left -= 1
        if jump_share > 0 and uniform(stream) < jump_share:
            changed = jump(stream, target, factors)
            shuffled &= not changed
        else:
            if sweep and not shuffled:
                _shuffle_free_members(stream, target, factors, order)
                shuffled = True
            size = factors.counts[SIZE]
            slot = (
                find(factors.members, order[turns_left])
                if sweep
                else any_slot(stream, target, size)
            )
            changed = resample(stream, target, factors, slot)
        accepted += changed
        if factors.counts[UPDATES] > 200 + 16 * factors.counts[SIZE]:
            refactor(target, factors, factors.members[: factors.counts[SIZE]])
    return accepted


@compiled
def run_moves(
    stream: Stream, target: Target, members: Ints, n_draws: int, moves: int, jump_share: float
) -> tuple[Ints, Ints, Floats]:
    """From `members` (pool positions, forced ones first), record a draw every `moves` moves.

    Returns the draws' item numbers, their offsets, and the share of moves that changed each.
    """
    warm_up(stream)
    factors = allocate(target)
    order = np.empty_like(factors.members)
    refactor(target, factors, members)
    factors.remainder[0] = log_remainder(target, members, factors.lu_work)
    items = np.empty(n_draws * len(factors.members), np.int64)
    offsets, acceptance = np.zeros(n_draws + 1, np.int64), np.zeros(n_draws)
    for draw in range(n_draws):
        acceptance[draw] = _one_run(stream, target, factors, moves, jump_share, order) / moves
        offsets[draw + 1] = offsets[draw] + factors.counts[SIZE]
        for slot in range(factors.counts[SIZE]):
            items[offsets[draw] + slot] = target.pool[factors.members[slot]]
    return items[: offsets[n_draws]], offsets, acceptance


@compiled
def remainder_at(target: Target, members: Ints) -> float:
    return log_remainder(target, members, np.empty_like(target.bordered))
