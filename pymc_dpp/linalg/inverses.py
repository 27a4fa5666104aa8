"""Weighted sums of the inverses of principal submatrices: the gradients of log-minors."""

from typing import Any

import numpy as np
import scipy

from pymc_dpp.linalg.arrays import Floats, Ints, Numbers, Subsets, row_blocks
from pymc_dpp.linalg.jit import allow_interrupt, compiled
from pymc_dpp.linalg.minors import UnitMatrix, cholesky, invert_lower, workspace


def definite_gradient(
    unit: UnitMatrix, log_diagonal: Floats, subsets: Subsets, weights: Floats
) -> Any:
    """Σ weight · (L_S)⁻¹, padded with zeros. Sparse, unless dense is no larger."""
    n_items = len(log_diagonal)
    scales = np.exp(-np.where(log_diagonal > -np.inf, log_diagonal, 0.0) / 2)
    values, factored, _ = unit.for_subsets(subsets)
    keys, entries = _inverse_entries(values, factored, scales, *subsets, weights)
    if not factored or n_items**2 <= 4 * len(keys):
        return np.bincount(keys, entries, n_items**2).reshape(n_items, n_items)
    return scipy.sparse.csr_array((entries, np.divmod(keys, n_items)), shape=(n_items, n_items))


def general_gradient(matrix: Numbers, n_items: int, subsets: Subsets, weights: Floats) -> Numbers:
    """Σ weight · the transposed inverse on S and on the border that follows `n_items`."""
    total, border = np.zeros(matrix.size), np.arange(n_items, len(matrix))
    for size in np.unique(subsets.sizes):
        chosen = np.flatnonzero(subsets.sizes == size)
        for block in row_blocks(len(chosen), (size + len(border)) ** 2):
            members = subsets.items[subsets.offsets[chosen[block], None] + np.arange(size)]
            members = np.hstack([members, np.broadcast_to(border, (len(members), len(border)))])
            keys = members[:, :, None] * len(matrix) + members[:, None, :]
            inverses = np.linalg.inv(matrix.ravel()[keys]).mT * weights[chosen[block], None, None]
            total += np.bincount(keys.ravel(), inverses.real.ravel(), matrix.size)
    return total.reshape(matrix.shape)


@compiled
def _inverse_entries(
    values: Floats, factored: bool, scales: Floats, items: Ints, offsets: Ints, weights: Floats
) -> tuple[Ints, Floats]:
    count = 0
    for subset in range(len(weights)):
        count += (offsets[subset + 1] - offsets[subset]) ** 2
    keys, entries = np.empty(count, np.int64), np.empty(count)
    lower, duals = workspace(offsets)
    count = 0
    for subset in range(len(weights)):
        allow_interrupt()
        members = items[offsets[subset] : offsets[subset + 1]]
        if cholesky(values, factored, members, lower) == -np.inf:
            continue
        invert_lower(lower, len(members), duals)
        for row, first in enumerate(members):
            for column, second in enumerate(members):
                entry = 0.0
                for axis in range(max(row, column), len(members)):
                    entry += duals[row, axis] * duals[column, axis]
                keys[count] = first * len(scales) + second
                entries[count] = weights[subset] * entry * scales[first] * scales[second]
                count += 1
    return keys[:count], entries[:count]
