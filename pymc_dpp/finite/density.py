"""The form that every law on subsets takes for scoring and for Markov chains."""

from dataclasses import dataclass, field

import numpy as np

from pymc_dpp.linalg.arrays import Floats, Ints, Subsets
from pymc_dpp.linalg.bordered import Bordered
from pymc_dpp.linalg.minors import UnitMatrix


@dataclass(eq=False, frozen=True)
class Density:
    """log P(S) = Σ log_weights[S] + log minor(S) - log_normaliser.

    That holds if S contains `include` and its size is from `smallest` to `largest`.
    """

    log_weights: Floats
    minors: UnitMatrix | Bordered
    log_normaliser: float
    include: Ints
    smallest: int
    largest: int
    log_sizes: Floats = field(default_factory=lambda: np.empty(0))
    """If not empty, a further log-weight for each size."""
    steady: "Density | None" = None
    """If typical subsets are singular to rounding, the same law in a better conditioned form."""

    def logp(self, subsets: Subsets) -> Floats:
        sizes = subsets.sizes
        possible = (self.smallest <= sizes) & (sizes <= self.largest)
        if len(self.include):
            included = np.isin(subsets.items, self.include)
            possible &= np.bincount(subsets.owners, included, len(sizes)) == len(self.include)
        subsets = subsets.take(possible)  # an oversized subset would cost its size cubed
        scores = self.minors.log_minors(subsets) - self.log_normaliser
        scores += np.bincount(subsets.owners, self.log_weights[subsets.items], len(scores))
        if len(self.log_sizes):
            scores += self.log_sizes[subsets.sizes]
        logp = np.full(len(sizes), -np.inf)
        logp[possible] = scores
        if self.steady is not None and (lost := scores == -np.inf).any():
            logp[np.flatnonzero(possible)[lost]] = self.steady.logp(subsets.take(lost))
        return logp
