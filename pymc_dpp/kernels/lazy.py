"""Kernels whose entries are computed on demand."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from pymc_dpp._checks.inputs import as_floats, is_symbolic, item_labels, require_dense_fit
from pymc_dpp._checks.rounding import rounding_of
from pymc_dpp._compiled.arrays import EPS, Floats, Ints, Numbers, log_or_minus_inf
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.convert import asymmetry_of
from pymc_dpp.kernels.dense import Dense, Factorised, factorise
from pymc_dpp.kernels.symbolic import (
    DIAGONAL_BLOCK,
    compile_pairwise,
    has_variables,
    is_covariance,
    white_noise,
    whole_matrix,
)
from pymc_dpp.linalg.minors import OnDemand

_CHECKED = 100
_APPROXIMATE = (
    "An `LEnsemble` or a `KDPP` with fixed arguments draws and steps without it. For the rest, use "
    "`kernels.nystrom(kernel, rank)`."
)
_FEATURES = "Give `kernels.LowRank` a tensor of features instead."


class Lazy(Dense):
    """The kernel `function(points, points)`, of which draws and steps compute only small parts.

    Normalised probabilities and marginals need the whole matrix, so they have the limit of a
    dense kernel. So has a function or points that depend on `pm.Data` or random variables: the
    result is then a dense tensor.

    Parameters
    ----------
    function : a `pm.gp.cov` kernel, or a function of two arrays of points
        It returns their matrix, and must be real, symmetric and positive semi-definite.
    points : array or DataFrame of shape (M, d) or (M,)
        A vector is passed to the function as one column.

    Examples
    --------
    >>> Lazy(lambda a, b: np.minimum(a, b.T), [1, 4]).to_dense()
    array([[1., 1.],
           [1., 4.]])

    References
    ----------
    Dereziński, M., Calandriello, D. and Valko, M. (2019). Exact sampling of determinantal point
    processes with sublinear time preprocessing. NeurIPS 32.
    """

    public_name = "kernels.Lazy"
    keeps_arguments = True
    _noise: Floats | None = None

    def __new__(cls, function: Any = None, points: Any = None) -> Any:
        if is_symbolic(points):
            return whole_matrix(function, points)
        if callable(function) and points is not None:
            rows = _as_rows(points)
            if has_variables(whole_matrix(function, rows[:2])):
                require_dense_fit(
                    (len(rows), len(rows)), "a kernel with random parameters", _FEATURES
                )
                return whole_matrix(function, rows)
        return super().__new__(cls)

    def __init__(self, function: Callable[[Any, Any], Any], points: Any) -> None:
        Kernel.__init__(self)
        if not callable(function):
            raise TypeError("`function` must be a `pm.gp.cov` kernel or a function of two arrays.")
        self.labels, self._points = item_labels(points, 0, "points"), _as_rows(points)
        n_items = len(self._points)
        if is_covariance(function):
            self._noise = white_noise(function, self._points)
        if is_symbolic(function(self._points[:2], self._points[:2])):
            function = compile_pairwise(function, self._points.shape[1])
        self._function = function
        spread = np.unique(np.linspace(0, n_items - 1, _CHECKED).astype(np.int64))
        _checked(self._entries(spread, spread))
        blocks = np.array_split(np.arange(n_items), -(-n_items // DIAGONAL_BLOCK))
        diagonal = np.concatenate([self._entries(b, b).diagonal().copy() for b in blocks])
        if (diagonal < 0).any():
            raise ValueError(f"`function` is negative at point {diagonal.argmin()} with itself.")
        self.log_diagonal = log_or_minus_inf(diagonal)
        self._scales = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
        self.unit = OnDemand(self._unit_entries, n_items)  # type: ignore[assignment]

    def _entries(self, rows: Ints, columns: Ints) -> Floats:
        if not len(rows) or not len(columns):
            return np.empty((len(rows), len(columns)))
        entries = np.asarray(self._function(self._points[rows], self._points[columns]))
        if entries.shape != (len(rows), len(columns)) or entries.dtype != np.float64:
            raise ValueError(
                f"`function` must return a float64 matrix of shape {(len(rows), len(columns))} "
                f"here, but gave {entries.dtype} of shape {entries.shape}."
            )
        if self._noise is not None:
            at = np.nonzero(rows[:, None] == columns)
            entries[at] += self._noise[rows[at[0]]]
        if not np.isfinite(entries.sum()):
            raise ValueError("`function` returned a missing or infinite value.")
        return entries

    def _unit_entries(self, rows: Ints, columns: Ints) -> Floats:
        entries = self._entries(rows, columns) * self._scales[columns]
        entries *= self._scales[rows, None]
        return entries

    def to_dense(self) -> Numbers:
        require_dense_fit((self.n_items, self.n_items), "the whole of a Lazy kernel", _APPROXIMATE)
        return self._entries(np.arange(self.n_items), np.arange(self.n_items))

    @cached_property
    def whole(self) -> Factorised:  # type: ignore[override]
        return _checked(self.to_dense())


def _checked(matrix: Floats) -> Factorised:
    if asymmetry_of(matrix, EPS):
        raise ValueError("`function` must be symmetric. Give other kernels as a matrix.")
    return factorise((matrix + matrix.T) / 2, "function", EPS, rounding_of(matrix))


def _as_rows(points: Any) -> Floats:
    rows = as_floats(points, "points")
    if rows.ndim not in (1, 2) or not rows.size:
        raise ValueError(f"`points` needs one row per item, but its shape is {rows.shape}.")
    return rows.reshape(len(rows), -1)
