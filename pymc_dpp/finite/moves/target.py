"""What the compiled moves act on: a law on the subsets of a small pool of items.

The target is a product of odds for each member, of *terms* that follow from a Gram matrix and
are updated move by move, and of a *remainder* that is computed afresh for each candidate.
"""

from typing import NamedTuple

import numpy as np

from pymc_dpp.linalg.arrays import Floats, Ints, Numbers
from pymc_dpp.linalg.bordered import log_bordered_minor
from pymc_dpp.linalg.callback import FAILED, call_table
from pymc_dpp.linalg.chain_rule import log_by_chain_rule
from pymc_dpp.linalg.jit import inner, routine
from pymc_dpp.linalg.on_demand import Definite

MINOR = 0
"""The term det G_S."""
G_PRIOR = 1
"""The term (floor + 1 - R²_S)^(-power / 2), where R² is that of the response on S."""
GAUSSIAN = 2
"""The term det(G_S)^(-1/2) exp(bᵀ G_S⁻¹ b / 2), where b is the response on S."""


class Term(NamedTuple):
    """A factor of the target that follows from a Gram matrix. Its kind is one of those."""

    kind: int
    gram: Definite
    largest: int
    log_weights: Floats | float = 0.0
    response: Floats | None = None
    floor: float = 0.0
    power: int = 0


class Target(NamedTuple):
    pool: Ints
    """The item number of each of the n columns. The first `n_forced` are always members."""
    n_forced: int
    smallest: int
    largest: int
    log_sizes: Floats
    """If not empty, a log-weight for each size."""
    odds: Floats
    """Padded with zeros to the width of `grams`."""
    favour: Floats
    """How often blind proposals name each item. It sums to 1."""

    kinds: Ints
    grams: Floats
    """Unit-diagonal Gram matrices, one per term. Row and column n belong to its response."""
    tolerances: Floats
    floors: Floats
    powers: Ints

    bordered: Numbers
    """If not empty, its minor times exp(`shifts`) of the members is part of the remainder."""
    by_chain_rule: bool
    """Whether that matrix is a marginal kernel instead."""
    shifts: Floats
    callback: Ints
    """If not empty, the rest of the model, which reads the indicators from `indicators`."""
    indicators: Ints


@inner
def log_size_weight(target: Target, size: int) -> float:
    return target.log_sizes[size] if len(target.log_sizes) else 0.0


@inner
def has_remainder(target: Target) -> bool:
    return len(target.bordered) > 0 or len(target.callback) > 0


@routine
def log_remainder(target: Target, members: Ints, work: Numbers) -> float:
    total = 0.0
    if len(target.bordered):
        if target.by_chain_rule:
            total = log_by_chain_rule(target.bordered, members, work)
        else:
            total = log_bordered_minor(target.bordered, len(target.pool), members, work)
        for member in members:
            total += target.shifts[member]
    if len(target.callback) and total > -np.inf:
        if target.callback[FAILED]:  # keep the indicators that raised, for Python to replay
            return -np.inf
        for member in members:
            target.indicators[target.pool[member]] = 1
        total += call_table(target.callback)
        if not target.callback[FAILED]:
            for member in members:
                target.indicators[target.pool[member]] = 0
    return total if total < np.inf else -np.inf  # as in PyMC, NaN is a rejection
