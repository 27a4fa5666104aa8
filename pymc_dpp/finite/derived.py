"""The marginal kernels of processes made from another (Gautier 2020, appendix 1.D)."""

import numpy as np

from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.general import General
from pymc_dpp.kernels.inputs import require_dense_fit
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.arrays import Floats, Ints, Numbers, submatrix
from pymc_dpp.linalg.structured import Structured

_ROUNDING = 1e-13


def dense(kernel: Structured) -> Numbers:
    require_dense_fit((len(kernel.main),) * 2, "the marginal kernel")
    return kernel.block()


def thinned(kernel: Structured, keep: Floats, added: Ints) -> Kernel:
    """Keep each item with its own chance, then add some for sure. A low rank stays low."""
    keep = keep.copy()
    keep[added] = 0.0
    result = kernel.scaled(np.sqrt(keep))
    result.main[added] = 1.0
    if kernel.left is kernel.right:
        return LowRank(result.left, result.main)
    return General(dense(result), trusted=True)


def flipped(kernel: Structured, items: Ints) -> Kernel:
    """Members among `items` leave, and the others join."""
    matrix = dense(kernel)
    matrix[items] *= -1
    matrix[items, items] += 1
    return _as_kernel(matrix, kernel.left is kernel.right and len(items) in (0, len(matrix)))


def conditioned(kernel: Structured, include: Ints, exclude: Ints) -> Kernel:
    matrix, known = dense(kernel), np.append(include, exclude)
    event = submatrix(matrix, known) - np.diag(np.isin(known, exclude))
    if len(known) and np.linalg.svd(event, compute_uv=False)[-1] < _ROUNDING:
        raise ValueError("`include` and `exclude` have probability zero.")
    matrix -= matrix[:, known] @ np.linalg.solve(event, matrix[known])
    matrix[known] = matrix[:, known] = 0.0
    matrix[include, include] = 1.0
    return _as_kernel(matrix, kernel.left is kernel.right)


def _as_kernel(matrix: Numbers, symmetric: bool) -> Kernel:
    """The matrix is valid but for rounding, which must not look like a small true entry."""
    if not symmetric:
        return General(matrix, trusted=True)
    sure = matrix.diagonal() > 1 - _ROUNDING
    open_ = ~sure & (matrix.diagonal() > _ROUNDING)
    values, vectors = np.linalg.eigh(matrix[np.ix_(open_, open_)])
    kept = values > _ROUNDING
    features = np.zeros((len(matrix), kept.sum()))
    features[open_] = vectors[:, kept] * np.sqrt(values[kept].clip(max=1.0))
    return LowRank(features, sure)
