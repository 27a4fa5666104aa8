"""A unit-diagonal matrix whose entries are computed when asked for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_dpp.linalg.arrays import Floats, Ints, Subsets
from pymc_dpp.linalg.minors import UnitMatrix


@dataclass(frozen=True, eq=False)
class OnDemand:
    """The interface of `UnitMatrix`, from a function of two arrays of item numbers."""

    cross: Callable[[Ints, Ints], Floats]
    n_items: int
    tolerance = 0.0
    factored = is_identity = False

    def block(self, items: Ints) -> Floats:
        block = self.cross(items, items)
        np.fill_diagonal(block, 1.0)
        return block

    def row(self, item: int) -> Floats:
        return self.cross(np.array([item]), np.arange(self.n_items))[0]

    def log_minors(self, subsets: Subsets) -> Floats:
        minors = [
            UnitMatrix(self.block(subset), False).log_minors(Subsets.single(np.arange(len(subset))))
            for subset in subsets.to_list()
        ]
        return np.concatenate([np.empty(0), *minors])


Definite = UnitMatrix | OnDemand
