"""From whatever the user gave to a kernel."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_dpp._checks.inputs import (
    STRUCTURED,
    agreed_labels,
    as_numbers,
    is_default,
    item_labels,
    precision_of,
    require_dense_fit,
)
from pymc_dpp._checks.rounding import rounding_of
from pymc_dpp._checks.tolerances import MOST_EXCUSED, NEGLIGIBLE, NEGLIGIBLE_ASYMMETRY, UNSEEN
from pymc_dpp._compiled.arrays import EPS, Numbers
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.dense import Dense, factorise
from pymc_dpp.kernels.general import General, balance
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.kernels.symbolic import evaluated

_DOMINANT = 100.0  # so far above the skew part, an eigenvalue is moved by at most 1e-4 of itself


def as_kernel(value: Any, name: str, definite: bool = True) -> Kernel:
    """Check a constant kernel. `name` is the argument that errors name.

    A `General` result has yet to be checked for the use that it is put to. Unless `definite`,
    every dense matrix gives one.
    """
    if isinstance(value, Kernel):
        if value.deferred is not None:
            raise TypeError(f"`{name}` must be one constant kernel here, not a tensor or a batch.")
        value.settle()
        return value
    value = evaluated(value, name)
    matrix, precision = square_matrix(value, name), precision_of(value)
    labels = matrix_labels(value, name)
    kernel: Kernel
    if (asymmetry := asymmetry_of(matrix, precision)) or not definite or np.iscomplexobj(matrix):
        evened = matrix if asymmetry else (matrix + matrix.T.conj()) / 2
        kernel = General(evened, precision, asymmetry=asymmetry)
        kernel.rounding = rounding_of(matrix)
    elif np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal() > 0):
        kernel = LowRank(np.empty((len(matrix), 0)), matrix.diagonal())
    else:
        rounding = rounding_of(matrix)
        kernel = Dense(factorise((matrix + matrix.T) / 2, name, precision, rounding), rounding)
    kernel.labels = labels
    return kernel


def matrix_labels(value: Any, name: str) -> pd.Index | None:
    rows, columns = item_labels(value, 0, name), item_labels(value, 1, name)
    labels = agreed_labels({f"the rows of `{name}`": rows, f"the columns of `{name}`": columns})
    if rows is not None and is_default(rows) and rows.astype(str).equals(columns):
        labels = rows  # 0, 1, 2, ... label nothing, even when a file's header made them text
    return labels


def square_matrix(value: Any, name: str) -> Numbers:
    if isinstance(shape := getattr(value, "shape", None), tuple):
        require_dense_fit(shape, name, STRUCTURED)
    matrix = as_numbers(value, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(
            f"`{name}` must be a square matrix over the items, but its shape is {matrix.shape}. "
            "For one row of features per item, use `kernels.LowRank`."
        )
    return matrix


def asymmetry_of(matrix: Numbers, precision: float) -> str:
    """Words for a pair of entries that differ. Each is judged against its own two items."""
    gaps = np.abs(matrix - matrix.T.conj())
    if not gaps.any():
        return ""
    sizes = np.abs(matrix)
    scales = np.sqrt(sizes.diagonal())
    relative = np.maximum(np.outer(scales, scales), sizes)
    asymmetric = gaps > NEGLIGIBLE_ASYMMETRY * relative
    if asymmetric.any() and (precision > EPS or (matrix.real % 1).any()):  # integers are exact
        # Two equal numbers may round to neighbours.
        allowed = 2.01 * rounding_of(matrix).of_entries(np.maximum(sizes, sizes.T))
        beyond = gaps > np.maximum(UNSEEN * relative, allowed.clip(max=MOST_EXCUSED * sizes.max()))
        if beyond.any() or precision > EPS or not _skew_part_matters(matrix):
            asymmetric = beyond
    if not asymmetric.any():
        return ""
    row, column = np.argwhere(asymmetric)[0]
    return f" (entry {row}, {column} is {matrix[row, column]}, against {matrix[column, row]})"


def _skew_part_matters(matrix: Numbers) -> bool:
    """Whether the matrix is valid as it is, with minors that its slight asymmetry decides."""
    balanced = balance(matrix)[0]
    smallest = np.linalg.eigvalsh(balanced + balanced.T.conj())[0]
    return bool(-NEGLIGIBLE < smallest < _DOMINANT * np.abs(balanced - balanced.T.conj()).max())
