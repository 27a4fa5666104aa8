"""A target on a small pool of items, laid out for the compiled moves.

It is a product of odds for each member, of *terms* that are updated move by move, and of a
*remainder* that is computed afresh for each candidate. The terms are the prior's minor, and then
each piece of evidence.
"""

from functools import lru_cache
from typing import NamedTuple, TypeGuard

import numpy as np

from pymc_dpp._checks.inputs import require_dense_fit
from pymc_dpp._compiled.arrays import NO_ITEMS, Bools, Floats, Ints, Numbers
from pymc_dpp._compiled.callback import FAILED, call_table
from pymc_dpp._compiled.jit import compiled, inner, routine
from pymc_dpp._compiled.lanes import WIDTH
from pymc_dpp.finite.mcmc.evidence import Evidence
from pymc_dpp.linalg.bordered import log_bordered_minor, log_by_chain_rule
from pymc_dpp.linalg.minors import Definite, UnitMatrix

_FEWER = "A chain holds subsets of up to about 7,000 items. Exact draws have no such limit."


class Pool(NamedTuple):
    items: Ints
    """The item number at each of the n positions. The first `n_forced` are always members."""
    n_forced: int
    smallest: int
    largest: int
    log_sizes: Floats
    """If not empty, a log-weight for each size."""
    odds: Floats
    """Padded with zeros to whole lanes, of which position n stands for no item."""
    excess: Floats
    """If not empty, a further log-odds for each position, which would overflow as a factor."""
    children: Ints
    parents: Ints
    """Pairs of positions, of which the first may be a member only if the second is."""

    # The terms
    grams: Floats
    """Unit-diagonal Gram matrices, one per term. The last row, and that column, is its response."""
    starts: Ints
    """[term, position]: the item's first column. The next position's is one past its last."""
    grouped: Bools
    """For each term, whether its columns are other than the positions."""
    wide: Bools
    """For each position, whether some term gives it other than one column."""
    forms: Floats
    tables: Floats
    raised: int
    """The term that is a plain half-integer power, if all others are plain minors. Or else -1."""

    # The remainder
    exponent: float
    """It tempers the remainder. All else above is tempered already."""
    bordered: Numbers
    """If not empty, its minor times exp(`shifts`) of the members."""
    by_chain_rule: bool
    """Whether that matrix is a marginal kernel instead."""
    shifts: Floats
    rest: Ints = NO_ITEMS
    """If not empty, the table of the rest of the model, which reads `indicators`."""
    indicators: Ints = NO_ITEMS

    # Proposals
    jump_share: float = 0.0
    family_share: float = 0.0
    """Of the jumps."""
    proposal: Floats = np.empty(0)
    """How often jumps name each item. It sums to 1."""
    sides: Ints = NO_ITEMS
    side_offsets: Ints = NO_ITEMS
    """Crossing c exchanges the positions of side 2c with those of side 2c + 1."""
    crossing_rates: Floats = np.ones(1)
    """The chance of trying each crossing between two moves, and last that of trying none."""

    smoothing: Floats = np.empty(0)
    """If not empty, inclusion is tallied: with this weight on the moves' conditional chances."""

    def widest(self) -> int:
        """The most columns that a term gives an item."""
        return int(np.diff(self.starts).max(initial=1)) if True in self.grouped.tolist() else 1

    def positions(self, free: Ints) -> Ints:
        return self.items[self.n_forced :].searchsorted(free) + self.n_forced


class Grams(NamedTuple):
    """See `Pool`."""

    grams: Floats
    starts: Ints
    grouped: Bools
    wide: Bools


def grams_on(terms: list[Evidence], items: Ints) -> Grams:
    columns = [term.columns_of(items) for term in terms]
    last = max([len(items), *map(len, columns)])
    require_dense_fit((len(terms), last, last), "the step's Gram matrices", _FEWER)
    grams = np.zeros((len(terms), last + 1, whole_lanes(last)))
    for gram, term, own in zip(grams, terms, columns, strict=True):
        if is_stored(term.gram):
            _gather(term.gram.values, own, gram)
        else:
            gram[: len(own), : len(own)] = term.gram.block(own)
        if term.response is not None:
            gram[last, : len(own)] = gram[: len(own), last] = term.response[own]
    if all(term.starts is None for term in terms):
        return Grams(grams, *_single_columns(len(terms), len(items)))
    return Grams(grams, *_described(np.array([term.spans(items).offsets for term in terms])))


@lru_cache(maxsize=128)
def _single_columns(n_terms: int, n_items: int) -> tuple[Ints, Bools, Bools]:
    return _described(np.tile(np.arange(n_items + 1), (n_terms, 1)))


def _described(starts: Ints) -> tuple[Ints, Bools, Bools]:
    wide = np.diff(starts) != 1
    return starts, wide.any(axis=1), wide.any(axis=0)


def raised_term(terms: list[Evidence], exponent: float) -> int:
    """See `Pool.raised`."""
    if any(term.starts is not None or term.mixing is not None for term in terms):
        return -1
    forms = [[exponent * power for power in term.form[:3]] for term in terms]
    others = [index for index, form in enumerate(forms) if form != [1, 0, 0]]
    determinant, linear, power = forms[others[0]] if len(others) == 1 else (0, 0, 0)
    return others[0] if power > 0 and not (determinant or linear or 2 * power % 1) else -1


def whole_lanes(count: int) -> int:
    """With one more, for the response or for no item."""
    return (count // WIDTH + 1) * WIDTH


def is_stored(gram: Definite) -> TypeGuard[UnitMatrix]:
    return isinstance(gram, UnitMatrix) and not gram.factored


def is_factored(gram: Definite) -> TypeGuard[UnitMatrix]:
    return isinstance(gram, UnitMatrix) and gram.factored


@compiled
def _gather(values: Floats, columns: Ints, block: Floats) -> None:
    """Several times faster than NumPy's indexing."""
    for row in range(len(columns)):
        source, target = values[columns[row]], block[row]
        for column in range(len(columns)):
            target[column] = source[np.uint64(columns[column])]
        target[row] = 1.0


@inner
def log_size_weight(pool: Pool, size: int) -> float:
    return pool.log_sizes[size] if len(pool.log_sizes) else 0.0


@inner
def log_odds_of(pool: Pool, item: int) -> float:
    return np.log(pool.odds[item]) + (pool.excess[item] if len(pool.excess) else 0.0)


@inner
def has_remainder(pool: Pool) -> bool:
    return len(pool.bordered) + len(pool.rest) > 0


@inner
def call_with(table: Ints, indicators: Ints, items: Ints, members: Ints) -> float:
    """After a failure the indicators stay as they were, for Python to replay the error."""
    if table[FAILED]:
        return -np.inf
    for member in members:
        indicators[items[member]] = 1
    result = call_table(table)
    if not table[FAILED]:
        for member in members:
            indicators[items[member]] = 0
    return result if result < np.inf else -np.inf  # as in PyMC, NaN is a rejection


@routine
def log_remainder(pool: Pool, members: Ints, lu: Numbers) -> float:
    total = 0.0
    if len(pool.bordered):
        if pool.by_chain_rule:
            total = log_by_chain_rule(pool.bordered, members, lu)
        else:
            total = log_bordered_minor(pool.bordered, len(pool.items), members, lu)
        for member in members:
            total += pool.shifts[member]
    if len(pool.rest) and total > -np.inf:
        total += call_with(pool.rest, pool.indicators, pool.items, members)
    return pool.exponent * total if total < np.inf else -np.inf
