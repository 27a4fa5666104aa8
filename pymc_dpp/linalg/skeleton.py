"""A few items whose rows and columns span those of a weighted square matrix."""

from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp.linalg.arrays import Floats, Ints, Numbers


class Skeleton(NamedTuple):
    """Given the included items, the weighted matrix is `mixing @ (its block on items) @ mixingᴴ`.

    `mixing` is well conditioned, but for the columns of included items, which are zero.
    """

    items: Ints
    mixing: Numbers


def skeleton(matrix: Numbers, log_weights: Floats, include: Ints, noise: float) -> Skeleton:
    """Gram-Schmidt on rows and columns together: the included items, then the heaviest residual.

    `log_weights` are those of the squared weights. A residual within `noise` of the matrix's
    size becomes zero, so that a heavy duplicate cannot outweigh a light item.
    """
    free = log_weights > -np.inf
    weights = np.zeros(len(matrix))
    weights[free] = np.exp((log_weights[free] - log_weights.max()) / 2)
    allowed = np.union1d(np.flatnonzero(free), include)
    residuals = np.hstack([matrix[:, allowed], matrix[allowed].conj().T])
    floor = noise * np.linalg.norm(residuals[allowed], axis=1).max(initial=0.0)
    items, given = list(include), len(include)
    coordinates = np.zeros_like(matrix)
    for step in range(len(allowed)):
        lengths = np.linalg.norm(residuals, axis=1)
        residuals[lengths <= floor] = lengths[lengths <= floor] = 0.0
        if step >= given:
            if not (scores := lengths * weights).any():
                break
            items.append(scores.argmax())
        if length := lengths[items[step]]:
            axis = residuals[items[step]] / length
            coordinates[:, step] = residuals @ axis.conj()
            residuals -= np.outer(coordinates[:, step], axis)
    weighted = weights[:, None] * coordinates[:, given : len(items)]
    mixing = np.zeros((len(matrix), len(items)), dtype=matrix.dtype)
    mixing[:, given:] = scipy.linalg.solve_triangular(weighted[items[given:]].T, weighted.T).T
    return Skeleton(np.array(items, dtype=np.int64), mixing)
