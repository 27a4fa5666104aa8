"""Exact draws of a subset and its coefficients, where the evidence only stands in for the model.

The state is a subset S and normals z, from which `transport` gives the coefficients. Its law is
t(S) N(z) w(S, z), where t is the target and w the weight. Two moves keep it.

Proposal. A run of moves from S to S', which is reversible for t. Then either all normals are drawn
afresh, or only those of the items that entered, so that a poor stand-in's weight changes little.
Both are reversible for t(S) N(z).

Acceptance. min(1, w(S', z') / w(S, z)), which is the factor that the proposal leaves out.

An elliptical slice move then changes z alone. It writes the law of z as Student's t, a scale
mixture of normals, times a remainder, so that it also serves tails heavier than the stand-in's.

Proposal. Draw the scale given z, a second normal vector, and a level under the remainder. Draw
points on the ellipse through the two vectors, shrinking the arc towards z after each miss.

Acceptance. The first point above the level is taken. Turning the ellipse keeps the normal law, and
the shrinking is as likely from the new point as from the old, so the move is reversible.

Where many coefficients are far from normal, as those of separated levels are, each also takes such
a move alone, since together they could take only tiny steps.

Hyperparameters θ, such as a slab's width or a dispersion, join the state. The law is then
t(S | θ) N(z) w(S, z, θ), and slice moves change each θ at fixed S and z. The stand-in follows a
width, so a coefficient that the data say little about shrinks and grows with it.
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_dpp._checks.tolerances import NARROWEST_SLICE
from pymc_dpp._compiled.arrays import Floats, Ints, Subsets
from pymc_dpp._compiled.callback import Callback, has_failed
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, routine
from pymc_dpp._compiled.reference import by_reference
from pymc_dpp._compiled.stream import Stream, happens, new_stream, normal, uniform, warm_up
from pymc_dpp.finite.mcmc.moves.factors import SIZE, Factors, allocate, find
from pymc_dpp.finite.mcmc.moves.pool import Pool
from pymc_dpp.finite.mcmc.moves.run import one_run, record, restart, room_for
from pymc_dpp.selection.transport import (
    Transport,
    Workspace,
    follow,
    following,
    from_normals,
    in_use,
    log_following,
    log_weight,
    own_normals,
    to_normals,
)

_PROPOSALS_PER_SLICE = 4
KEPT, ACCEPTED, CHANGED, AFRESH, ACCEPTED_AFRESH = range(5)
"""Means over a draw's proposals: of the share of moves that were kept, the chance of acceptance,
the number of items changed, whether all normals were fresh, and that times the chance."""


class Schedule(NamedTuple):
    proposals: int
    moves: int
    """In each."""
    acceptance: float
    """The lower it is, the more runs are cut short, normals kept, and slice moves made."""
    singly: float
    """The chance that a normal moves alone, in each draw."""
    most: int
    """Proposals in a draw, or such moves on average."""
    brackets: Floats
    """The width of each hyperparameter's slice."""


class State(NamedTuple):
    """The chain, and room for its proposals."""

    size: Ints
    members: Ints
    normals: Floats
    log_weight: Floats
    trial: Floats
    axis: Floats
    indices: Ints
    """Two lists of normals."""
    everyone: Ints


@inner
def _log_excess_over_t(normals: Floats, used: Ints, freedom: int) -> float:
    length = 0.0
    for index in used:
        length += normals[index] ** 2
    return ((freedom + len(used)) * np.log1p(length / freedom) - length) / 2


@routine
def _slice(
    stream: Stream, pool: Pool, transport: Transport, work: Workspace, state: State, used: Ints
) -> None:
    """Move the normals at `used`. `trial` equals the normals before and after."""
    members, normals, trial = state.members[: state.size[0]], state.normals, state.trial
    freedom = len(used) + 2
    length, chi_square = float(freedom), 0.0
    for index in used:
        length += normals[index] ** 2
    for _ in range(freedom + len(used)):
        chi_square += normal(stream) ** 2
    for index in used:
        state.axis[index] = normal(stream) * np.sqrt(length / chi_square)
    level = state.log_weight[0] + _log_excess_over_t(normals, used, freedom)
    level += np.log(1 - uniform(stream))
    angle = 2 * np.pi * uniform(stream)
    low, high = angle - 2 * np.pi, angle
    while high - low > NARROWEST_SLICE:
        cosine, sine = np.cos(angle), np.sin(angle)
        for index in used:
            trial[index] = normals[index] * cosine + state.axis[index] * sine
        proposed = log_weight(pool, transport, members, trial, work)
        if proposed + _log_excess_over_t(trial, used, freedom) > level:
            _copy(trial, normals, used)
            state.log_weight[0] = proposed
            return
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * uniform(stream)
    _copy(normals, trial, used)


@routine
def _copy(source: Floats, target: Floats, indices: Ints) -> None:
    for index in indices:
        target[index] = source[index]


@inner
def _slice_normals(
    stream: Stream,
    pool: Pool,
    transport: Transport,
    work: Workspace,
    state: State,
    schedule: Schedule,
) -> None:
    used = state.indices[0]
    used = used[: in_use(pool, transport, state.members[: state.size[0]], used)]
    _copy(state.normals, state.trial, used)
    for _ in range(2 + schedule.proposals // _PROPOSALS_PER_SLICE if len(used) else 0):
        if happens(stream, 1.05 - schedule.acceptance):
            _slice(stream, pool, transport, work, state, used)
    for slot in range(len(used) if schedule.singly > 0 else 0):
        if happens(stream, min(schedule.singly, schedule.most / len(used))):
            _slice(stream, pool, transport, work, state, used[slot : slot + 1])


@inner
def _slice_hypers(
    stream: Stream,
    pool: Pool,
    transport: Transport,
    work: Workspace,
    state: State,
    brackets: Floats,
) -> None:
    """Move each by shrinking a bracket placed at random (Neal 2003)."""
    members, weight = state.members[: state.size[0]], state.log_weight[0]
    for index in range(len(brackets)):
        start = work.hypers[index]
        level = weight + log_following(pool, transport, members, work) + np.log(1 - uniform(stream))
        low = start - brackets[index] * uniform(stream)
        high = low + brackets[index]
        while True:
            stays = not high - low > NARROWEST_SLICE * (1 + abs(start))
            place = work.hypers[index] = start if stays else low + (high - low) * uniform(stream)
            follow(pool, transport, members, work)
            weight = log_weight(pool, transport, members, state.normals, work)
            if stays or weight + log_following(pool, transport, members, work) > level:
                break
            low, high = (place, high) if place < start else (low, place)
    state.log_weight[0] = weight
    follow(pool, transport, state.everyone, work)


@inner
def _consider(
    stream: Stream,
    pool: Pool,
    transport: Transport,
    work: Workspace,
    state: State,
    candidate: Ints,
    afresh: bool,
    inclusion: Floats,
) -> tuple[bool, float, int]:
    """Accept a subset or not. Returns which, the chance, and the number of items that differ."""
    members, trial, entered = state.members[: state.size[0]], state.trial, 0
    used, own = state.indices[0], state.indices[1]
    used = used[: in_use(pool, transport, candidate, used)]
    for index in used:
        trial[index] = normal(stream) if afresh else state.normals[index]
    for slot in range(len(candidate)):
        if find(members, candidate[slot]) < 0:
            entered += 1
            for index in own[: own_normals(pool, transport, candidate[slot : slot + 1], own)]:
                trial[index] = normal(stream)
    proposed = log_weight(pool, transport, candidate, trial, work)
    chance = np.exp(min(proposed - state.log_weight[0], 0.0)) if proposed > -np.inf else 0.0
    for member in members:
        inclusion[member] += 1 - chance
    for member in candidate:
        inclusion[member] += chance
    accepted = happens(stream, chance)
    if accepted:
        state.size[0], state.log_weight[0] = len(candidate), proposed
        for slot in range(len(candidate)):
            state.members[slot] = candidate[slot]
        _copy(trial, state.normals, used)
    return accepted, chance, 2 * entered + len(members) - len(candidate)


@routine
def _run(
    stream: Stream,
    whole_pool: Pool,
    factors: Factors,
    whole_transport: Transport,
    whole_work: Workspace,
    whole_state: State,
    schedule: Schedule,
    draws: Subsets,
    rows: Floats,
    sums: Floats,
    inclusion: Floats,
) -> None:
    pool, transport = by_reference(whole_pool), by_reference(whole_transport)
    work, state = by_reference(whole_work), by_reference(whole_state)
    members, is_factorised = state.members[: state.size[0]], False
    follow(pool, transport, state.everyone, work)
    to_normals(pool, transport, members, rows[0], work, state.normals)
    state.log_weight[0] = log_weight(pool, transport, members, state.normals, work)
    for draw in range(len(sums)):
        allow_interrupt()
        for proposal in range(schedule.proposals):
            if len(schedule.brackets) and proposal % _PROPOSALS_PER_SLICE == 0:
                _slice_hypers(stream, pool, transport, work, state, schedule.brackets)
                is_factorised = False
            if has_failed(pool.rest):
                return
            if not is_factorised:
                restart(whole_pool, factors, state.members[: state.size[0]])
            moves = schedule.moves
            if not happens(stream, schedule.acceptance + 0.3):
                moves = int(moves ** uniform(stream))
            share = one_run(stream, whole_pool, factors, moves) / moves
            candidate = factors.members[: factors.counts[SIZE]]
            afresh = happens(stream, schedule.acceptance)
            accepted, chance, changed = _consider(
                stream, pool, transport, work, state, candidate, afresh, inclusion[draw]
            )
            is_factorised = accepted or changed == 0
            sums[draw, KEPT] += accepted * share
            sums[draw, ACCEPTED] += chance
            sums[draw, CHANGED] += chance * changed
            sums[draw, AFRESH] += afresh
            sums[draw, ACCEPTED_AFRESH] += afresh * chance
        _slice_normals(stream, pool, transport, work, state, schedule)
        members = state.members[: state.size[0]]
        record(pool.items, members, draws, draw)
        from_normals(pool, transport, members, state.normals, work, rows[draw + 1])


@compiled
def _enter(stream: Stream, *arguments: Any) -> None:
    warm_up(stream)
    _run(stream, *arguments)


def run_corrected(
    rng: np.random.Generator,
    pool: Pool,
    transport: Transport,
    terms: Callback,
    start: Ints,
    values: Floats,
    schedule: Schedule,
    n_draws: int,
) -> tuple[Subsets, Floats, Floats, Floats]:
    """From the positions `start`, whose coordinates are `values`.

    Returns the subsets, and a row for each: of coordinates, of the means that `KEPT` begins, and
    of each position's mean chance of being in.
    """
    factors, (n_pieces, n_columns) = allocate(pool), transport.scales.shape
    vectors = np.empty((3, len(transport.centres) + n_pieces * (1 + n_columns)))
    state = State(
        size=np.array([len(start)]),
        members=np.append(start, factors.members[len(start) :]),
        normals=vectors[0],
        log_weight=np.empty(1),
        trial=vectors[1],
        axis=vectors[2],
        indices=np.empty((2, vectors.shape[1]), np.int64),
        everyone=np.arange(len(pool.items)),
    )
    work = Workspace.of(transport, terms, values, factors.held.shape[1])
    draws, rows = room_for(n_draws, factors), np.zeros((1 + n_draws, len(values)))
    sums, inclusion = np.zeros((n_draws, 5)), np.zeros((n_draws, len(pool.items)))
    rows[0], pool = values, following(pool, transport)
    results = draws, rows, sums, inclusion
    _enter(new_stream(rng), pool, factors, transport, work, state, schedule, *results)
    subsets = Subsets(draws.items[: draws.offsets[-1]], draws.offsets)
    return subsets, rows[1:], sums / schedule.proposals, inclusion / schedule.proposals
