"""Backward elimination, which finds sets of items that explain a response only together.

No single move leads to such a set. But from a block that holds it, no member can be dropped. Its
members are correlated among themselves, so each item's nearest neighbours make a good block. Large
random blocks find the others.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from pymc_dpp._checks.tolerances import RIDGE
from pymc_dpp._compiled.arrays import Bools, Floats, Ints, Subsets, row_blocks
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, routine
from pymc_dpp._compiled.lanes import WIDTH, load, store
from pymc_dpp._compiled.reference import by_reference
from pymc_dpp.finite.mcmc.evidence import DETERMINANT, Evidence, log_fit
from pymc_dpp.finite.mcmc.local import LocalChain
from pymc_dpp.finite.mcmc.moves.pool import (
    Pool,
    is_factored,
    is_stored,
    log_odds_of,
    log_size_weight,
    whole_lanes,
)
from pymc_dpp.finite.mcmc.moves.weights import reduce_square
from pymc_dpp.finite.mcmc.plan import LARGEST_LASTING_POOL

_NEIGHBOURS = 12
_MOST_RANDOM, _FEWEST_RANDOM, _WIDEST = 48, 4, 600
_BLOCKS_PER_POOL = 16

# Multiplications that may go into each part.
_CORRELATING, _NEIGHBOUR_BLOCKS, _RANDOM_BLOCKS = 1e10, 2e8, 5e7


def neighbourhoods(chain: LocalChain, promising: Ints) -> Ints:
    """A row for each free item, or for as many of `promising` as is affordable."""
    terms, free = chain.regressions, np.flatnonzero(chain.free)
    depth = sum(_depth(term.gram) for term in terms) * chain.widths.mean() ** 2
    seeds = promising[chain.free[promising]][: max(int(_CORRELATING / depth / len(free)), 1)]
    width = min(_NEIGHBOURS, len(free))
    rows = np.empty((len(seeds), width), dtype=np.int64)
    for part in row_blocks(len(seeds), len(free) // 8):
        strength = reduce(np.add, (_strength(term, seeds[part], free) for term in terms))
        rows[part] = free[np.argpartition(strength, -width)[:, -width:]]
    return np.unique(np.sort(rows, axis=1), axis=0)


def _strength(term: Evidence, rows: Ints, columns: Ints) -> Floats:
    """The size of the correlation. Between wide items, the root of the sum of its squares."""
    sides = term.spans(rows), term.spans(columns)
    if is_stored(term.gram) and len(sides[1].items) == len(term.gram.values):
        block = term.gram.values[sides[0].items]
        block[np.arange(len(block)), sides[0].items] = 1.0
    else:
        block = term.gram.cross(sides[0].items, sides[1].items)
    if term.starts is None:
        return np.abs(block, out=block)
    left, right = (
        Subsets(np.arange(len(items)), ends).to_sparse(len(items)) for items, ends in sides
    )
    return np.sqrt(np.ascontiguousarray(left @ np.square(block) @ right.T))


def hidden_sets(
    chain: LocalChain, rng: np.random.Generator, base: Ints, neighbours: Ints
) -> Iterator[Ints]:
    """What elimination leaves of each block, together with the items of `base`."""
    density, free = chain.target.density, np.flatnonzero(chain.free)
    cost = _cost(
        chain.terms, chain.widths[base].sum() + chain.widths[neighbours].sum(axis=1).mean()
    )
    neighbours = neighbours[rng.permutation(len(neighbours))[: 1 + int(_NEIGHBOUR_BLOCKS / cost)]]
    yield from _eliminated(chain, np.hstack([np.tile(base, (len(neighbours), 1)), neighbours]))

    rank = min(map(_rank, chain.regressions))
    most, spent, blocks = min(int(chain.widths[free].sum()), 3 * rank // 4, _WIDEST), 0.0, []
    for count in range(_MOST_RANDOM):
        width = int(most * (rng.uniform(0.4, 1) if count else 1))
        kept = base[rng.random(len(base)) < 0.8] if density.smallest < len(base) else base
        others = rng.permutation(free)
        others = others[chain.widths[others].cumsum() <= width]
        block = np.unique(np.concatenate([density.include, kept, others]))
        spent += _cost(chain.terms, int(chain.widths[block].sum()))
        if spent > _RANDOM_BLOCKS and count >= _FEWEST_RANDOM:
            break
        blocks.append(block)
    yield from _eliminated(chain, blocks)


def _rank(term: Evidence) -> int:
    """A slab allows more columns than there are rows, but elimination cannot tell them apart."""
    if is_factored(term.gram):
        return int(min(term.largest, term.gram.values.shape[1]))
    return term.largest


def _depth(gram: Any) -> int:
    """The multiplications in one entry, or a number that stands for reading it."""
    return max(gram.values.shape[1] if is_factored(gram) else getattr(gram, "depth", 0), 32)


def _cost(terms: list[Evidence], width: float) -> float:
    return sum(width**2 * (width + _depth(term.gram) / 8) for term in terms)


def _eliminated(chain: LocalChain, blocks: Ints | list[Ints]) -> list[Ints]:
    """Blocks may repeat an item, and lack what their items require."""
    whole = Subsets.from_list([chain.target.requirements.with_parents(block) for block in blocks])
    is_free = chain.free[whole.items]
    items, owners = whole.items[is_free], whole.owners[is_free]
    union, free = np.unique(items), np.flatnonzero(chain.free)
    # One pool serves them all, unless most of its entries would go unread.
    is_sparse = len(union) ** 2 > _BLOCKS_PER_POOL * np.square(whole.sizes).sum()
    if (is_sparse or len(union) > 4 * _WIDEST) and (half := len(blocks) // 2):
        return _eliminated(chain, blocks[:half]) + _eliminated(chain, blocks[half:])
    is_most = len(free) < min(2 * len(union), LARGEST_LASTING_POOL)  # the chain keeps that pool
    pool = chain.lay_out(free if is_most else union)
    kept = np.zeros((len(blocks), len(pool.items)), bool)
    kept[:, : pool.n_forced] = kept[owners, pool.positions(items)] = True
    _eliminate(pool, _Sweeps.of(pool, kept), kept)
    distinct = list({row.tobytes(): row for row in kept}.values())
    positions, offsets = Subsets.from_indicators(np.array(distinct))
    return Subsets(pool.items[positions], offsets).to_list()


class _Sweeps(NamedTuple):
    """One block under the sweep operator."""

    members: Ints
    required: Bools
    firsts: Ints
    """[term, slot]: a member's first row. After the last member's comes the response's."""
    ranks: Ints
    lowers: Floats
    """[term, row, column]. With all rows swept, its lower triangle holds minus the inverse of the
    Gram matrix, the coefficients and what is unexplained. A column that leaves is zeroed."""
    columns: Ints
    vector: Floats
    square: Floats

    @classmethod
    def of(cls, pool: Pool, blocks: Bools) -> "_Sweeps":
        n_terms, n_items, widest = len(pool.grams), len(pool.items), pool.widest()
        room = whole_lanes(min(int(blocks.sum(axis=1).max()) * widest, pool.grams.shape[1]))
        return cls(
            members=np.empty(n_items, np.int64),
            required=np.zeros(n_items, bool),
            firsts=np.zeros((n_terms, n_items + 1), np.int64),
            ranks=np.empty(n_terms, np.int64),
            lowers=np.zeros((n_terms, room, room)),
            columns=np.empty(room, np.int64),
            vector=np.zeros(room),
            square=np.empty((widest + 1, widest)),
        )


@routine
def _sweep(lower: Floats, last: int, column: int, joins: bool, vector: Floats) -> None:
    """Bring a column in, or take it out. What lies above the diagonal is never read."""
    for row in range(last + 1):
        vector[row] = lower[max(row, column), min(row, column)]
    pivot = max(vector[column], RIDGE) if joins else min(vector[column], -0.5)
    for row in range(last + 1):
        multiple, first = vector[row] / pivot, row * len(vector)
        for start in range(0, row + 1 if multiple != 0 else 0, WIDTH):
            store(lower, first + start, load(lower, first + start) - multiple * load(vector, start))
    for row in range(last + 1):
        lower[max(row, column), min(row, column)] = vector[row] / pivot if joins else 0.0
    lower[column, column] = -1 / pivot if joins else 0.0


@inner
def _sweep_in(pool: Pool, sweeps: _Sweeps, term: int, count: int) -> None:
    """All columns of the first `count` members."""
    columns, lower = sweeps.columns, sweeps.lowers[term]
    rank: Any = np.int64(0)
    for slot in range(count):
        item = sweeps.members[slot]
        for column in range(pool.starts[term, item], pool.starts[term, item + 1]):
            columns[rank] = column
            rank += 1
        sweeps.firsts[term, slot + 1] = rank
    sweeps.ranks[term], columns[rank] = rank, pool.grams.shape[1] - 1
    for row in range(rank + 1):
        for other in range(row):
            lower[row, other] = pool.grams[term, columns[row], columns[other]]
        lower[row, row] = 1 + RIDGE if row < rank else 1.0
    for column in range(rank):
        _sweep(lower, rank, column, True, sweeps.vector)


@inner
def _gain_of_dropping(pool: Pool, sweeps: _Sweeps, term: int, slot: int, count: int) -> float:
    """Up to a constant that all members share."""
    form, lower, square = pool.forms[term], sweeps.lowers[term], sweeps.square
    first, last = sweeps.firsts[term, slot], sweeps.firsts[term, count]
    width = sweeps.firsts[term, slot + 1] - first
    for row in range(width):
        square[width, row] = lower[last, first + row]
        for other in range(row + 1):
            square[row, other] = -lower[first + row, first + other]
    volume, log_volume, loss = reduce_square(square, width, 0.0)
    if volume == 0:  # rounding has left nothing of the item
        return np.inf
    gain = log_fit(form, pool.tables, sweeps.ranks[term] - width, lower[last, last] + loss)
    if form[DETERMINANT] != 0:
        gain += form[DETERMINANT] * (np.log(volume) + log_volume)
    return gain


@inner
def _worst(pool: Pool, sweeps: _Sweeps, inside: Bools, count: int, size: int) -> int:
    """The slot of the member whose going helps most. -1 if the size fits and none helps."""
    best, choice = -np.inf, -1
    if size <= pool.largest and log_size_weight(pool, size) > -np.inf:
        below = log_size_weight(pool, size - 1)
        best = log_size_weight(pool, size) - below if below > -np.inf else 0.0
        for term in range(len(pool.grams)):
            left = sweeps.lowers[term, sweeps.firsts[term, count], sweeps.firsts[term, count]]
            best += log_fit(pool.forms[term], pool.tables, sweeps.ranks[term], left)
    for pair in range(len(pool.parents)):
        sweeps.required[pool.parents[pair]] |= inside[pool.children[pair]]
    for slot in range(pool.n_forced, count):
        item = sweeps.members[slot]
        if inside[item] and not sweeps.required[item]:
            gain = -log_odds_of(pool, item)
            for term in range(len(pool.grams)):
                gain += _gain_of_dropping(pool, sweeps, term, slot, count)
            if gain > best:
                best, choice = gain, slot
    for parent in pool.parents:
        sweeps.required[parent] = False
    return choice


@routine
def _eliminate_in(whole_pool: Pool, all_sweeps: _Sweeps, inside: Bools) -> None:
    pool, sweeps = by_reference(whole_pool), by_reference(all_sweeps)
    count: Any = np.int64(0)  # for a literal, numba would compile each callee once more
    for item in range(len(inside)):
        if inside[item]:
            sweeps.members[count] = item
            count += 1
    for term in range(len(pool.grams)):
        _sweep_in(pool, sweeps, term, count)
    for size in range(count, pool.smallest, -1):
        slot = _worst(pool, sweeps, inside, count, size)
        if slot < 0:
            return
        inside[sweeps.members[slot]] = False
        for term in range(len(pool.grams)):
            firsts = sweeps.firsts[term]
            for column in range(firsts[slot], firsts[slot + 1]):
                _sweep(sweeps.lowers[term], firsts[count], column, False, sweeps.vector)
                sweeps.ranks[term] -= 1


@compiled
def _eliminate(pool: Pool, sweeps: _Sweeps, blocks: Bools) -> None:
    """In each row, in place."""
    for block in range(len(blocks)):
        allow_interrupt()
        _eliminate_in(pool, sweeps, blocks[block])
