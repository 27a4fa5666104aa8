"""From whatever the user gave to a kernel."""

from typing import Any

import numpy as np

from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.dense import Dense, holds_single_precision
from pymc_dpp.kernels.inputs import (
    SINGLE_EPS,
    agreed_labels,
    as_floats,
    item_labels,
    precision_of,
    require_dense_fit,
)
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.arrays import Floats


def as_kernel(value: Any, name: str) -> Kernel:
    """Check a constant kernel. `name` is the argument that errors name."""
    if isinstance(value, Kernel):
        if value.deferred is not None:
            raise TypeError(f"`{name}` must be one constant kernel here, not a tensor or a batch.")
        return value
    matrix = square_matrix(value, name)
    labels = agreed_labels(
        {
            f"the rows of `{name}`": item_labels(value, 0, name),
            f"the columns of `{name}`": item_labels(value, 1, name),
        }
    )
    diagonal = matrix.diagonal()
    kernel: Kernel
    if np.count_nonzero(matrix) == np.count_nonzero(diagonal > 0):
        kernel = LowRank(np.empty((len(matrix), 0)), diagonal)
    else:
        precision = precision_of(value)
        kernel = Dense(_symmetric(matrix, name, precision), name, precision)
    kernel.labels = labels
    return kernel


def square_matrix(value: Any, name: str) -> Floats:
    if isinstance(shape := getattr(value, "shape", None), tuple):
        require_dense_fit(shape, name)
    matrix = as_floats(value, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(
            f"`{name}` must be a square matrix over the items, but its shape is {matrix.shape}. "
            "For one row of features per item, use `kernels.LowRank`."
        )
    return matrix


def _symmetric(matrix: Floats, name: str, precision: float) -> Floats:
    """Each pair of entries is judged against its own two items, so no scale hides it."""
    gaps = np.abs(matrix - matrix.T)
    if not gaps.any():
        return matrix
    if holds_single_precision(matrix):
        precision = SINGLE_EPS
    scales = np.sqrt(np.abs(matrix.diagonal()))
    asymmetric = gaps > max(1e-12, 8 * precision) * np.outer(scales, scales)
    if asymmetric.any():
        row, column = np.argwhere(asymmetric)[0]
        raise ValueError(
            f"`{name}` is not symmetric: entry ({row}, {column}) is {matrix[row, column]:.17g} and "
            f"entry ({column}, {row}) is {matrix[column, row]:.17g}. If they differ by mistake, "
            "`kernels.nearest_psd` gives the closest valid kernel."
        )
    return (matrix + matrix.T) / 2
