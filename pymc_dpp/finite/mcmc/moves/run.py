"""The compiled loop over moves."""

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints, Subsets
from pymc_dpp._compiled.callback import has_failed
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, on_demand
from pymc_dpp._compiled.reference import by_reference
from pymc_dpp._compiled.stream import Stream, below, happens, new_stream, warm_up
from pymc_dpp.finite.mcmc.moves.factors import (
    CHANCES,
    DWELLING,
    SIZE,
    UPDATES,
    Factors,
    allocate,
    find,
    refactor,
)
from pymc_dpp.finite.mcmc.moves.jump import cross, jump, move_family
from pymc_dpp.finite.mcmc.moves.pool import Pool, log_remainder
from pymc_dpp.finite.mcmc.moves.resample import any_slot, resample


@inner
def _shuffle_free_members(stream: Stream, pool: Pool, factors: Factors) -> None:
    order = factors.order
    for count in range(factors.counts[SIZE] - pool.n_forced):
        place = below(stream, count + 1)
        order[count] = order[place]
        order[place] = factors.members[pool.n_forced + count]


@on_demand
def restart(whole_pool: Pool, all_factors: Factors, members: Ints) -> None:
    pool, factors = by_reference(whole_pool), by_reference(all_factors)
    refactor(pool, factors, members)
    factors.remainder[0] = log_remainder(pool, members, factors.lu)


@on_demand
def one_run(stream: Stream, whole_pool: Pool, all_factors: Factors, moves: int) -> int:
    """Make `moves` moves, and count those that changed the subset.

    A run is reversible, since each move is, and any sequence of them is as likely as its reverse.
    For that, crossings stand on both sides of every move. At a fixed size, members take turns in
    random sweeps, since a random choice would miss some: the incomplete sweep comes first or last
    at random.
    """
    pool, factors = by_reference(whole_pool), by_reference(all_factors)
    sweep = pool.largest - pool.n_forced if pool.smallest == pool.largest else 0
    turns_left = moves % sweep if sweep and happens(stream, 0.5) else 0
    accepted, shuffled, crosses = 0, False, len(pool.crossing_rates) > 1
    for move in range(moves + 1):
        if move % 16 == 0:
            allow_interrupt()
            if has_failed(pool.rest):
                break
        if crosses and cross(stream, pool, factors):
            shuffled = False
        if move == moves:
            break
        if turns_left == 0:
            turns_left, shuffled = sweep, False
        turns_left -= 1
        if pool.jump_share > 0 and happens(stream, pool.jump_share):
            if pool.family_share > 0 and happens(stream, pool.family_share):
                changed = move_family(stream, pool, factors)
            else:
                changed = jump(stream, pool, factors)
            shuffled &= not changed
        else:
            if sweep and not shuffled:
                _shuffle_free_members(stream, pool, factors)
                shuffled = True
            if sweep:
                slot = find(factors.members, factors.order[turns_left])
            else:
                slot = any_slot(stream, pool, factors.counts[SIZE])
            changed = resample(stream, pool, factors, slot)
        accepted += changed
        for slot in range(factors.counts[SIZE] if len(pool.smoothing) else 0):
            factors.tally[DWELLING, factors.members[slot]] += 1
        if factors.counts[UPDATES] > 200 + 16 * factors.counts[SIZE]:
            refactor(pool, factors, factors.members[: factors.counts[SIZE]])
    return accepted


@inner
def record(items: Ints, members: Ints, draws: Subsets, draw: int) -> None:
    draws.offsets[draw + 1] = draws.offsets[draw] + len(members)
    for slot in range(len(members)):
        draws.items[draws.offsets[draw] + slot] = items[members[slot]]


@inner
def _take_tally(
    smoothing: Floats, jump_share: float, tally: Floats, moves: int, inclusion: Floats
) -> None:
    """A blend of two unbiased estimates: from resampling's chances, and from the time spent in."""
    resampled = moves * (1 - jump_share)
    for item in range(len(smoothing)):
        dwelling, chance = tally[DWELLING, item] / moves, tally[CHANCES, item] / resampled
        inclusion[item] = dwelling + smoothing[item] * (chance - dwelling)
        tally[DWELLING, item] = tally[CHANCES, item] = 0.0


@compiled
def _run(
    stream: Stream,
    pool: Pool,
    factors: Factors,
    starts: Subsets,
    moves: int,
    draws: Subsets,
    acceptance: Floats,
    inclusion: Floats,
) -> None:
    warm_up(stream)
    ends, each = starts.offsets, len(acceptance) // (len(starts.offsets) - 1)
    for draw in range(len(acceptance)):
        if draw % each == 0:
            restart(pool, factors, starts.items[ends[draw // each] : ends[draw // each + 1]])
        acceptance[draw] = one_run(stream, pool, factors, moves) / moves
        record(pool.items, factors.members[: factors.counts[SIZE]], draws, draw)
        _take_tally(pool.smoothing, pool.jump_share, factors.tally, moves, inclusion[draw])


def room_for(n_draws: int, factors: Factors) -> Subsets:
    """For `record` to fill."""
    return Subsets(np.empty(n_draws * len(factors.members), np.int64), np.zeros(n_draws + 1, int))


def run_moves(
    rng: np.random.Generator, pool: Pool, starts: Subsets, n_draws: int, moves: int
) -> tuple[Subsets, Floats, Floats]:
    """From each start (positions, forced ones first), record a draw every `moves` moves.

    Returns the draws, the share of moves that changed each, and any tally of inclusion by position.
    """
    factors, count = allocate(pool), n_draws * (len(starts.offsets) - 1)
    draws, acceptance = room_for(count, factors), np.empty(count)
    inclusion = np.empty((count, len(pool.smoothing)))
    _run(new_stream(rng), pool, factors, starts, moves, draws, acceptance, inclusion)
    return Subsets(draws.items[: draws.offsets[-1]], draws.offsets), acceptance, inclusion
