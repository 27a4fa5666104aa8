"""The form that every law on subsets takes for scoring and for Markov chains."""

from dataclasses import dataclass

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

    def logp(self, subsets: Subsets) -> Floats:
        sizes, owners = subsets.sizes, subsets.owners
        possible = (self.smallest <= sizes) & (sizes <= self.largest)
        if len(self.include):
            included = np.isin(subsets.items, self.include)
            possible &= np.bincount(owners, included, len(sizes)) == len(self.include)
        if not possible.all():  # an oversized subset would cost its size cubed, for nothing
            sizes = sizes * possible
            subsets = Subsets(subsets.items[possible[owners]], np.append(0, sizes.cumsum()))
            owners = subsets.owners
        weights = np.bincount(owners, self.log_weights[subsets.items], len(sizes))
        logp = weights + self.minors.log_minors(subsets) - self.log_normaliser
        logp[~possible] = -np.inf
        return logp
