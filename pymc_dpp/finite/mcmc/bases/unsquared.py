"""Bases in proportion to their volume, where a projection DPP has its square.

Proposal. Take out a uniform member. Draw what goes in, which may be the same row, in proportion to
the volume that it spans with the rest.

Acceptance. Always.

Why it keeps the target. Each move is a Gibbs update of one member. The law is strongly log-concave,
so about r log r moves mix, whatever the number of rows.
"""

from typing import Any

import numpy as np

from pymc_dpp._checks.inputs import as_count
from pymc_dpp._checks.labels import as_positions
from pymc_dpp._compiled.arrays import Ints
from pymc_dpp._compiled.jit import allow_interrupt, compiled
from pymc_dpp._compiled.stream import Stream, below, choose, new_stream, warm_up
from pymc_dpp._compiled.waiting import batches
from pymc_dpp.finite.mcmc.bases.chord import Chord
from pymc_dpp.finite.mcmc.bases.tableau import factorise, pivot
from pymc_dpp.finite.mcmc.bases.zonotope import Zonotope
from pymc_dpp.finite.mcmc.plan import Plan
from pymc_dpp.finite.mcmc.target import Target
from pymc_dpp.finite.processes.projection import FrozenProjectionDPP

_MOVES_PER_RANK, _DISCARDED, _MOST_ROWS = 10, 10, 10_000
_SAFE_PIVOT = 1e-3
"""After a pivot below this, or above its reciprocal, the tableau is made afresh."""


def unsquared_volume_sample(
    features: Any,
    size: int,
    *,
    method: str = "exchange",
    moves: int | None = None,
    random_seed: Any = None,
) -> list[Ints]:
    """Bases S among the rows, in proportion to their volume ``|det F_S|``, from a Markov chain.

    This repels less than `ProjectionDPP`, which squares the volume. The law has no known
    normaliser. The chain rejects no move. It starts at a draw of the `ProjectionDPP`, and discards
    its first ten draws.

    Parameters
    ----------
    features : array or DataFrame of shape (M, r)
        Only the span of the columns matters.
    size : int
        The number of draws. Each is a sorted array of as many row numbers as the rank.
    method : {"exchange", "zonotope"}
        An exchange draws one member anew, in O(M r). Hit-and-run on the zonotope of the rows can
        change all members at once, in up to O(M² r), and takes at most 10,000 rows.
    moves : int, optional
        Between draws. By default it is ten times the rank.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> draws = unsquared_volume_sample([[1], [4]], 10_000, random_seed=0)
    >>> np.mean(draws).round(1)  # where the squares give 16/17
    np.float64(0.8)

    References
    ----------
    Gautier, G. (2020). On sampling determinantal point processes. PhD thesis,
    section 3.3 and algorithm 6.

    Robinson, J., Sra, S. and Jegelka, S. (2019). Flexible modeling of diversity with strongly
    log-concave distributions.
    """
    if method not in ("exchange", "zonotope"):
        raise ValueError(f"`method` must be 'exchange' or 'zonotope', not {method!r}.")
    prior, rng = FrozenProjectionDPP(features), np.random.default_rng(random_seed)
    if method == "zonotope" and prior.n_items > _MOST_ROWS:
        raise ValueError(
            f"`features` has {prior.n_items:,} rows, and the zonotope's limit is {_MOST_ROWS:,}. "
            "Leave `method` at 'exchange'."
        )
    moves = max(_MOVES_PER_RANK * prior.k, 1) if moves is None else as_count(moves, "moves")
    n_draws, start = _DISCARDED + as_count(size, "size", 0), prior.start(rng)
    chain = Zonotope(Target(prior, prior.density), squared=False)
    if method == "zonotope":
        plan = Plan(moves, prior.rough_inclusion(), prior.k)
        draws = chain.run(rng, start, plan, n_draws).subsets.items.reshape(n_draws, prior.k)
    else:
        basis, work = chain.pool.searchsorted(start), moves * chain.chord.tableau.size
        counts = batches(n_draws, 2**28 // work, "Drawing")
        parts = [_exchange(new_stream(rng), chain.chord, basis, moves, count) for count in counts]
        draws = chain.pool[np.vstack(parts)]
    return list(as_positions(np.sort(draws[_DISCARDED:]), prior.labels))


@compiled
def _exchange(stream: Stream, chord: Chord, basis: Ints, moves: int, n_draws: int) -> Ints:
    """A row of the tableau holds the factor by which each unit vector would change the volume."""
    warm_up(stream)
    rank, tableau = len(basis), chord.tableau
    draws, volumes = np.empty((n_draws, rank), np.int64), np.empty(len(chord.lengths))
    for draw in range(n_draws):
        is_stale = True
        for _ in range(moves if rank else 0):
            allow_interrupt()
            if is_stale and not factorise(chord.units, basis, tableau, chord.heading, chord.speeds):
                raise ValueError("The rows of `features` are too nearly dependent for pivots.")
            slot, total = below(stream, rank), 0.0
            for column in range(len(volumes)):
                volumes[column] = abs(tableau[slot, column]) * chord.lengths[column]
                total += volumes[column]
            basis[slot] = column = choose(stream, volumes, total)
            is_stale = not _SAFE_PIVOT < abs(tableau[slot, column]) < 1 / _SAFE_PIVOT
            pivot(tableau, slot, column, chord.heading, chord.speeds)
        for slot in range(rank):
            draws[draw, slot] = basis[slot]
    return draws
