"""The compiled map between standard normals and all the coefficients on a pool, and its weight.

`Coefficients` states the map. Where it comes from a stand-in, the coefficients' law is only near
their posterior, and the *weight* is the ratio of the two.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import NO_ITEMS, Bools, Floats, Ints
from pymc_dpp._compiled.callback import Callback, has_failed
from pymc_dpp._compiled.jit import inner, routine
from pymc_dpp.finite.mcmc.evidence import explained_by
from pymc_dpp.finite.mcmc.moves.pool import Pool, call_with
from pymc_dpp.kernels.groups import expand
from pymc_dpp.linalg.minors import cholesky, solve_upper
from pymc_dpp.selection.coefficients import NODES, REACH, Coefficients

FREEDOM, SHRINKAGE, UNIT = range(3)


class Transport(NamedTuple):
    """Several `Coefficients` end to end. Their pieces are the last terms of the pool.

    There is a normal for each companion, then for each piece's noise, then for each piece and
    column of the pool. Only those of members, and of noise that is random, are in use.
    """

    scales: Floats
    """[piece, column]"""
    precisions: Floats
    """Of a slab, and otherwise 0."""
    log_heights: Floats
    noises: Floats
    """For each piece, its `freedom`, `shrinkage` and `unit`."""
    firsts: Ints
    """For each piece, its first coordinate. A random σ comes just before."""
    spreads: Ints
    """[piece, column]: where its part of `targets` and `entries` starts."""
    targets: Ints
    """The coordinates to which a column adds, with its pivot last."""
    entries: Floats
    centres: Floats
    shifts: Floats
    """[piece, column, companion]"""
    root: Floats
    whitener: Floats
    """Its inverse."""
    owners: Ints
    """For each companion, the piece whose noise scales it."""
    places: Ints
    """For each companion, and then each hyperparameter, its coordinate."""
    precedence: Floats
    """Members are factorised in this order, so that rare ones disturb the others least."""

    reference: Floats
    follows: Bools
    """For each piece, whether its widths follow the hyperparameters."""
    curves: Floats
    """[piece, column, hyperparameter, node]"""
    grams: Floats
    excess: Floats
    """The pool's, at the `reference`."""


def lay_out(parts: Sequence[Coefficients], pool: Pool, precedence: Floats) -> Transport:
    pieces = [piece for part in parts for piece in part.pieces]
    centres = np.concatenate([part.centre for part in parts])
    reference = np.concatenate([part.reference for part in parts])
    shape = len(pieces), pool.grams.shape[1] - 1
    scales, precisions, log_heights = np.zeros((3, *shape))
    shifts = np.zeros((*shape, len(centres)))
    curves = np.zeros((*shape, len(reference), len(NODES)))
    spreads, targets, entries = np.zeros((shape[0], shape[1] + 1), np.int64), NO_ITEMS, np.empty(0)
    firsts, owners, places, hyperplaces = (list[int]() for _ in range(4))
    filled = 0  # coordinates
    for part in parts:
        companions = slice(len(owners), len(owners) + len(part.centre))
        hypers = slice(len(hyperplaces), len(hyperplaces) + len(part.reference))
        owners += [len(firsts)] * len(part.centre)
        places += range(filled, filled + len(part.centre))
        filled += len(part.centre) + (part.freedom > 0)
        for row, piece in enumerate(part.pieces, len(firsts)):
            columns = piece.evidence.columns_of(pool.items)
            own = slice(len(columns))
            scales[row, own] = piece.scales[columns]
            shifts[row, own, companions] = piece.shifts[:, columns].T
            if piece.widths is not None and piece.log_heights is not None:
                precisions[row, own] = piece.widths[columns] ** -2.0
                log_heights[row, own] = piece.log_heights[columns]
            if piece.curves is not None:
                curves[row, own, hypers] = piece.curves[columns]
            stored, ends = expand(piece.mixing.indptr, columns)
            spreads[row, : len(ends)] = len(targets) + ends
            targets = np.append(targets, filled + piece.mixing.indices[stored])
            entries = np.append(entries, piece.mixing.data[stored])
            firsts.append(filled)
            filled += piece.mixing.shape[0]
        hyperplaces += range(filled, filled + len(part.reference))
        filled += len(part.reference)
    roots = [part.root for part in parts]
    root = np.ascontiguousarray(roots[0] if len(roots) == 1 else scipy.linalg.block_diag(*roots))
    return Transport(
        scales=scales,
        precisions=precisions,
        log_heights=log_heights,
        noises=np.array([(p.freedom, p.shrinkage, p.unit) for p in parts for _ in p.pieces], float),
        firsts=np.array(firsts, dtype=np.int64),
        spreads=spreads,
        targets=targets,
        entries=entries,
        centres=centres,
        shifts=shifts,
        root=root,
        whitener=np.ascontiguousarray(np.linalg.inv(root)),
        owners=np.array(owners, dtype=np.int64),
        places=np.array(places + hyperplaces, dtype=np.int64),
        precedence=precedence[pool.items],
        reference=reference,
        follows=np.array([piece.curves is not None for piece in pieces]),
        curves=curves,
        grams=pool.grams,
        excess=pool.excess if len(pool.excess) else np.zeros_like(pool.odds),
    )


def following(pool: Pool, transport: Transport) -> Pool:
    """The pool, with copies of what `follow` overwrites."""
    if not transport.follows.any():
        return pool
    return pool._replace(grams=pool.grams.copy(), excess=transport.excess.copy())


class Workspace(NamedTuple):
    """What changes as the map is used."""

    table: Ints
    indicators: Ints
    coordinates: Floats
    """These three are those of the terms that the evidence omits."""

    hypers: Floats
    log_ratios: Floats
    """[piece, column]: of the stand-in's width to that at the reference."""
    stretches: Floats
    """The same for its scale, without the log."""

    ordered: Ints
    columns: Ints
    lower: Floats
    fitted: Floats
    own: Floats
    """One piece's normals, or its coefficients."""
    residuals: Floats
    """Of the companions."""
    noises: Floats

    @classmethod
    def of(cls, transport: Transport, terms: Callback, values: Floats, rank: int) -> "Workspace":
        """At the hyperparameters in `values`. `rank` bounds the members' columns."""
        shape, n_companions = transport.scales.shape, len(transport.centres)
        return cls(
            table=terms.table,
            indicators=terms.indicators,
            coordinates=terms.coordinates,
            hypers=values[transport.places[n_companions:]],
            log_ratios=np.zeros(shape),
            stretches=np.ones(shape),
            ordered=np.empty(len(transport.precedence), np.int64),
            columns=np.empty(shape[1], np.int64),
            lower=np.empty((rank, rank)),
            fitted=np.empty(rank),
            own=np.empty(rank),
            residuals=np.empty(n_companions),
            noises=np.empty(shape[0]),
        )


@inner
def _term_of(pool: Pool, transport: Transport, piece: int) -> int:
    return len(pool.grams) - len(transport.scales) + piece


@inner
def _normal_of(transport: Transport, piece: int, column: int) -> int:
    n_pieces, n_columns = transport.scales.shape
    return len(transport.centres) + n_pieces + piece * n_columns + column


@inner
def _relative_noise(shrinkage: float, explained: float, chi_square: float) -> float:
    return np.sqrt((1 - shrinkage * min(explained, 1.0)) / chi_square)


@routine
def _columns(pool: Pool, term: int, members: Ints, columns: Ints) -> int:
    """List them, and count them."""
    count = 0
    for member in members:
        for column in range(pool.starts[term, member], pool.starts[term, member + 1]):
            columns[count] = column
            count += 1
    return count


@routine
def own_normals(pool: Pool, transport: Transport, members: Ints, indices: Ints) -> int:
    """List the members' normals in `indices`, and count them."""
    count = 0
    for piece in range(len(transport.scales)):
        more = _columns(pool, _term_of(pool, transport, piece), members, indices[count:])
        for index in range(count, count + more):
            indices[index] = _normal_of(transport, piece, indices[index])
        count += more
    return count


@routine
def in_use(pool: Pool, transport: Transport, members: Ints, indices: Ints) -> int:
    """The same, after those of the companions and the noise."""
    count = len(transport.centres)
    for companion in range(count):
        indices[companion] = companion
    for piece in range(len(transport.scales)):
        if transport.noises[piece, FREEDOM] > 0:
            indices[count] = len(transport.centres) + piece
            count += 1
    return count + own_normals(pool, transport, members, indices[count:])


@routine
def _factorise(
    pool: Pool, transport: Transport, piece: int, members: Ints, work: Workspace
) -> tuple[Ints, float]:
    """The members' columns, and what they explain."""
    term = _term_of(pool, transport, piece)
    gram, columns = pool.grams[term], work.columns[: _columns(pool, term, members, work.columns)]
    cholesky(gram, False, columns, work.lower)
    return columns, explained_by(work.lower, gram[-1], columns, work.fitted)


@routine
def follow(pool: Pool, transport: Transport, members: Ints, work: Workspace) -> None:
    """Bring the evidence among these positions to the widths that the hyperparameters give.

    A width that grows m-fold changes only the diagonal of the precision, of which the slab has a
    share a. So the column's scale grows by d = (1 - a + a / m²)^(-1/2), and its odds by d / m.
    """
    for member in members if len(pool.excess) else members[:0]:
        pool.excess[member] = transport.excess[member]
    for piece in range(len(transport.scales)):
        if not transport.follows[piece]:
            continue
        term, stretches = _term_of(pool, transport, piece), work.stretches[piece]
        for member in members:
            for column in range(pool.starts[term, member], pool.starts[term, member + 1]):
                log_ratio = 0.0
                for index in range(len(work.hypers)):
                    place = min(max(work.hypers[index] - transport.reference[index], -REACH), REACH)
                    node = min(int(place + REACH), 2 * REACH - 1)
                    curve, beyond = transport.curves[piece, column, index], place + REACH - node
                    log_ratio += curve[node] + beyond * (curve[node + 1] - curve[node])
                share = transport.precisions[piece, column] * transport.scales[piece, column] ** 2
                stretches[column] = 1 / np.sqrt(1 + min(share, 1.0) * np.expm1(-2 * log_ratio))
                work.log_ratios[piece, column] = log_ratio
                pool.excess[member] += np.log(stretches[column]) - log_ratio
        gram, base, last = pool.grams[term], transport.grams[term], pool.grams.shape[1] - 1
        columns = work.columns[: _columns(pool, term, members, work.columns)]
        for row in columns:
            for column in columns:
                gram[row, column] = base[row, column] * stretches[row] * stretches[column]
            gram[row, row] = 1.0
            gram[row, last] = gram[last, row] = base[last, row] * stretches[row]


@routine
def log_following(pool: Pool, transport: Transport, members: Ints, work: Workspace) -> float:
    """The log of those factors of the target that `follow` changes."""
    result = 0.0
    for member in members if len(pool.excess) else members[:0]:
        result += pool.excess[member]
    for piece in range(len(transport.scales)):
        if transport.follows[piece]:
            columns, explained = _factorise(pool, transport, piece, members, work)
            result += explained / 2
            for slot in range(len(columns)):
                result -= np.log(work.lower[slot, slot])
    return result


@routine
def _put_in_order(precedence: Floats, members: Ints, ordered: Ints) -> None:
    for count in range(len(members)):
        member, place = members[count], count
        while place:
            other = ordered[place - 1]
            if (precedence[other], other) > (precedence[member], member):
                break
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place] = member


@routine
def from_normals(
    pool: Pool, transport: Transport, members: Ints, normals: Floats, work: Workspace, out: Floats
) -> float:
    """Write the coordinates, where the coefficients are 0.

    Returns the log-weight, but for the terms that the evidence omits.
    """
    _put_in_order(transport.precedence, members, work.ordered)
    members, n_companions = work.ordered[: len(members)], len(transport.centres)
    twice_log = 0.0
    for companion in range(n_companions):
        work.residuals[companion] = transport.centres[companion]
    for piece in range(len(transport.scales)):
        freedom, shrinkage = transport.noises[piece, FREEDOM], transport.noises[piece, SHRINKAGE]
        columns, explained = _factorise(pool, transport, piece, members, work)
        fitted, spreads = work.fitted[: len(columns)], transport.spreads[piece]
        noise, length = 1.0, 0.0
        for slot in range(len(columns)):
            work.own[slot] = normals[_normal_of(transport, piece, columns[slot])]
            length += work.own[slot] ** 2
        if freedom > 0:  # log χ² is nearly normal, and the weight makes up the difference
            normal = normals[n_companions + piece]
            log_ratio = normal * np.sqrt(2 / freedom)
            noise = _relative_noise(shrinkage, explained, freedom * np.exp(log_ratio))
            twice_log += freedom * (log_ratio - np.expm1(log_ratio)) + normal**2
            out[transport.firsts[piece] - 1] = noise * transport.noises[piece, UNIT]
        else:  # completing the square: log stand-in + log slab = (q - |z|²) / 2
            twice_log += length - explained
        work.noises[piece] = noise
        for slot in range(len(columns)):
            fitted[slot] = shrinkage * fitted[slot] + noise * np.sqrt(shrinkage) * work.own[slot]
        solve_upper(work.lower, fitted)
        for slot in range(len(columns)):
            column = columns[slot]
            value = fitted[slot] * transport.scales[piece, column] * work.stretches[piece, column]
            for entry in range(spreads[column], spreads[column + 1]):
                out[transport.targets[entry]] += transport.entries[entry] * value
            precision = transport.precisions[piece, column]
            twice_log -= 2 * transport.log_heights[piece, column]
            if transport.follows[piece]:  # the terms hold the slab, and its normaliser
                twice_log += np.log(2 * np.pi / precision) + 2 * work.log_ratios[piece, column]
            else:
                twice_log -= precision * value**2
            for companion in range(n_companions):
                work.residuals[companion] -= transport.shifts[piece, column, companion] * value
    for companion in range(n_companions):
        owner, spread = transport.owners[companion], 0.0
        for axis in range(n_companions):
            spread += transport.root[companion, axis] * normals[axis]
        out[transport.places[companion]] = work.residuals[companion] + work.noises[owner] * spread
        if transport.noises[owner, FREEDOM] == 0:
            twice_log += normals[companion] ** 2
    for index in range(len(work.hypers)):
        out[transport.places[n_companions + index]] = work.hypers[index]
    return twice_log / 2


@routine
def to_normals(
    pool: Pool, transport: Transport, members: Ints, values: Floats, work: Workspace, out: Floats
) -> None:
    """The inverse of `from_normals`. It overwrites the coefficients in `values`."""
    _put_in_order(transport.precedence, members, work.ordered)
    members, n_companions = work.ordered[: len(members)], len(transport.centres)
    for companion in range(n_companions):
        place = transport.places[companion]
        work.residuals[companion] = values[place] - transport.centres[companion]
    for piece in range(len(transport.scales)):
        freedom, shrinkage = transport.noises[piece, FREEDOM], transport.noises[piece, SHRINKAGE]
        (columns, explained), noise = _factorise(pool, transport, piece, members, work), 1.0
        if freedom > 0:
            noise = values[transport.firsts[piece] - 1] / transport.noises[piece, UNIT]
            log_ratio = 2 * np.log(_relative_noise(shrinkage, explained, freedom) / noise)
            out[n_companions + piece] = log_ratio * np.sqrt(freedom / 2)
        work.noises[piece] = noise
        for slot in range(len(columns) - 1, -1, -1):  # the mixing is triangular
            column = columns[slot]
            start, stop = transport.spreads[piece, column], transport.spreads[piece, column + 1]
            value = values[transport.targets[stop - 1]] / transport.entries[stop - 1]
            for entry in range(start, stop):
                values[transport.targets[entry]] -= transport.entries[entry] * value
            work.own[slot] = value / transport.scales[piece, column] / work.stretches[piece, column]
            for companion in range(n_companions):
                work.residuals[companion] += transport.shifts[piece, column, companion] * value
        for slot in range(len(columns)):
            offset = -shrinkage * work.fitted[slot]
            for later in range(slot, len(columns)):
                offset += work.lower[later, slot] * work.own[later]
            out[_normal_of(transport, piece, columns[slot])] = offset / (noise * np.sqrt(shrinkage))
    for companion in range(n_companions):
        whitened = 0.0
        for axis in range(n_companions):
            whitened += transport.whitener[companion, axis] * work.residuals[axis]
        out[companion] = whitened / work.noises[transport.owners[companion]]


@routine
def log_weight(
    pool: Pool, transport: Transport, members: Ints, normals: Floats, work: Workspace
) -> float:
    """The log of the model's density, over the target's times that of standard normals."""
    if has_failed(work.table):
        return -np.inf
    result = from_normals(pool, transport, members, normals, work, work.coordinates)
    result += call_with(work.table, work.indicators, pool.items, members)
    if not has_failed(work.table):
        for piece in range(len(transport.scales)):
            starts = pool.starts[_term_of(pool, transport, piece)]
            spreads = transport.spreads[piece]
            for member in members:
                for entry in range(spreads[starts[member]], spreads[starts[member + 1]]):
                    work.coordinates[transport.targets[entry]] = 0.0
    return result if result < np.inf else -np.inf
