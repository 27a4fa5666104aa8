"""|det(K - I outside S)| as a product of conditional probabilities, in O(M³).

Pivots taken in order do not change under a diagonal similarity. So this suits kernels far from
normal, whose minors are well determined although pivoting would call them singular.
"""

from typing import NamedTuple

import numpy as np

from pymc_dpp.linalg.arrays import Floats, Ints, Numbers, Subsets, submatrix
from pymc_dpp.linalg.jit import allow_interrupt, compiled, inner

_IMPOSSIBLE = 1e-12


class ChainRule(NamedTuple):
    marginal: Numbers

    def block(self, items: Ints) -> Numbers:
        """The whole kernel, with `items` first."""
        order = np.append(items, np.setdiff1d(np.arange(len(self.marginal)), items))
        return submatrix(self.marginal, order).astype(np.complex128)

    def log_minors(self, subsets: Subsets) -> Floats:
        return _log_probabilities(self.marginal.astype(np.complex128), *subsets)


@inner
def log_by_chain_rule(marginal: Numbers, members: Ints, work: Numbers) -> float:
    n_items, logp = len(marginal), 0.0
    for row in range(n_items):
        for column in range(n_items):
            work[row, column] = marginal[row, column]
        work[row, row] -= 1
    for member in members:
        work[member, member] = marginal[member, member]
    for item in range(n_items):
        pivot = work[item, item].real
        if abs(pivot) < _IMPOSSIBLE:
            return -np.inf
        logp += np.log(abs(pivot))
        for row in range(item + 1, n_items):
            if work[row, item] != 0:
                multiple = work[row, item] * (1 / pivot)
                for column in range(item + 1, n_items):
                    work[row, column] -= multiple * work[item, column]
    return logp


@compiled
def _log_probabilities(marginal: Numbers, items: Ints, offsets: Ints) -> Floats:
    result, work = np.empty(len(offsets) - 1), np.empty_like(marginal)
    for subset in range(len(result)):
        allow_interrupt()
        members = items[offsets[subset] : offsets[subset + 1]]
        result[subset] = log_by_chain_rule(marginal, members, work)
    return result
