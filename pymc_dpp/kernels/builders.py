"""Kernels made from data."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymc_dpp._checks.arguments import recipe_for
from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.inputs import (
    MOST_DENSE_ENTRIES,
    agreed_labels,
    as_count,
    as_floats,
    from_polars,
    is_default,
    is_symbolic,
    item_labels,
    labels_of,
    precision_of,
    require_dense_fit,
)
from pymc_dpp._checks.tolerances import NEGLIGIBLE, SURE, ZERO_ROW
from pymc_dpp._compiled.arrays import Floats, Ints, Numbers
from pymc_dpp.kernels.columns import (
    Flats,
    Spans,
    as_table,
    require_shape,
    require_varying,
    spans_of,
)
from pymc_dpp.kernels.convert import square_matrix
from pymc_dpp.kernels.general import General
from pymc_dpp.kernels.groups import as_groups, expand
from pymc_dpp.kernels.lazy import Lazy
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.kernels.symbolic import evaluated

_MOST_WHOLE, _MOST_DENSIFIED = 4000, 2**24
"""Items in a kernel that is formed though X is sparse or grouped, and entries of a small X."""


def correlation(
    X: Any, repulsion: Any = 1.0, *, groups: Any = None, covariates: Any = None, weights: Any = None
) -> Any:
    """A kernel over the *columns* of X: `repulsion * R + (1 - repulsion) * I`.

    Parameters
    ----------
    X : array, DataFrame, sparse matrix or tensor of shape (n, P)
        R holds the correlations of its columns.
    repulsion : float or tensor in [0, 1]
        At 0 the items are independent. At 1 collinear columns never appear together.
    groups : sequence of P labels, optional
        Each column's item. Items come in the order of their first columns, or in ascending order
        if they are numbers. Between items that span r and s dimensions, R is then the sum of their
        squared canonical correlations over √(r s), whatever their coding. For two single columns
        that is their squared correlation.
    covariates : array or DataFrame of shape (n, q), optional
        They are taken out first, so that R holds partial correlations.
    weights : positive vector of shape (n,), optional
        A row of weight 2 counts as two copies of it.

    Returns
    -------
    A `LowRank` kernel if X is wide or an argument is a tensor, or a `Lazy` one on more than 4,000
    groups or large sparse columns. Otherwise a matrix, which is a DataFrame if there are labels.

    Examples
    --------
    >>> correlation([[1, 1], [2, 3], [3, 2]], repulsion=0.5)
    array([[1.  , 0.25],
           [0.25, 1.  ]])
    >>> X = [[1, 0, 1], [0, 1, 2], [0, 0, 2], [0, 0, 5]]
    >>> correlation(X, groups=["site", "site", "dose"]).round(2)
          site  dose
    site  1.00  0.35
    dose  0.35  1.00

    References
    ----------
    Kojima, M. and Komaki, F. (2014). Determinantal point process priors for Bayesian variable
    selection in linear regression. arXiv:1406.2100.
    """
    if not is_symbolic(repulsion):
        repulsion = float(as_floats(repulsion, "repulsion", ndim=0))
        if not 0 <= repulsion <= 1:
            raise ValueError(f"`repulsion` must lie in [0, 1], but it is {repulsion:g}.")
    # Without features, the samplers know that the items are independent.
    independent = not is_symbolic(repulsion) and repulsion == 0
    if is_symbolic(X):
        if any(option is not None for option in (groups, covariates, weights)):
            raise TypeError(
                "With `groups`, `covariates` or `weights`, `X` must be the table itself, and not "
                "`pm.Data` or another tensor."
            )
        if X.ndim != 2:
            raise ValueError(f"`X` must be a matrix, but it has {X.ndim} dimensions.")
        if hasattr(X, "get_value"):
            _checked_spans(X.get_value(borrow=True))
        if independent:
            return LowRank(X.T[:, :0].astype("float64"), 1.0)
        centred = X.astype("float64") - X.astype("float64").mean(axis=0)
        return LowRank((centred * (repulsion / (centred**2).sum(axis=0)) ** 0.5).T, 1 - repulsion)
    spans, labels = _checked_spans(X, groups, covariates, weights)
    n_items, directions = len(spans.ranks), spans.directions
    plain = spans.starts is None and isinstance(directions, np.ndarray)
    if plain:
        structured = n_items > directions.shape[1] or n_items**2 > MOST_DENSE_ENTRIES
    else:
        structured = n_items > _MOST_WHOLE
    if not structured and not is_symbolic(repulsion):
        matrix = repulsion * _whole_matrix(spans)
        np.fill_diagonal(matrix, 1.0)
        return matrix if labels is None else pd.DataFrame(matrix, index=labels, columns=labels)
    if independent:
        kernel: Any = LowRank.adopting(np.empty((n_items, 0)), 1.0)
    elif not plain and not is_symbolic(repulsion):
        kernel = Lazy(partial(_entries, spans, repulsion), np.arange(n_items))
    else:
        features = _features(spans, weights is None) if plain else _root(_whole_matrix(spans))
        if is_symbolic(repulsion):
            kernel = LowRank(repulsion**0.5 * features, 1 - repulsion)
        else:
            features *= repulsion**0.5  # in place, since X may fill much of the memory
            kernel = LowRank.adopting(features, 1 - repulsion)
    kernel.labels = labels
    return kernel


def _checked_spans(
    X: Any, groups: Any = None, covariates: Any = None, weights: Any = None
) -> tuple[Spans, pd.Index | None]:
    """With the items' labels."""
    table, labels, items = as_table(X, "X"), labels_of(X, 1), None
    require_shape(table, "X")
    flats = Flats(table.shape[0], covariates, weights)
    rows = {"the rows of `X`": X, "`covariates`": covariates, "`weights`": weights}
    agreed_labels({name: labels_of(value, 0) for name, value in rows.items()})
    if groups is not None:
        items, labels = as_groups(groups, table.shape[1], labels)
        labels = None if is_default(labels) else labels
    elif table.shape[1] > _MOST_WHOLE and np.prod(table.shape) <= _MOST_DENSIFIED:
        table = table if isinstance(table, np.ndarray) else table.toarray()
    spans = spans_of(table, flats, items)
    require_varying(spans, labels)
    return spans, labels


def _features(spans: Spans, unweighted: bool) -> Floats:
    n_items, n_rows = spans.directions.shape
    if n_rows > n_items:
        return np.linalg.qr(spans.directions.T, mode="r").T
    if not unweighted:
        return spans.directions
    # Reflect out the direction that centring emptied: full rank factorises far faster.
    return spans.directions[:, :-1] + spans.directions[:, -1:] / (np.sqrt(n_rows) - 1)


def _root(matrix: Numbers, most: float = np.inf) -> Numbers:
    """Of the nearest positive semi-definite matrix with no eigenvalue above `most`."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values.clip(0.0, most))


def _similarities(spans: Spans, first: Ints, second: Ints) -> Floats:
    if spans.starts is None:
        return spans.cross(first, second)
    one, other = (expand(spans.starts, items) for items in (first, second))
    squares = np.square(spans.cross(one.items, one.items if second is first else other.items))
    sums = np.add.reduceat(np.add.reduceat(squares, one.offsets[:-1]), other.offsets[:-1], axis=1)
    return sums / np.sqrt(np.outer(one.sizes, other.sizes))


def _whole_matrix(spans: Spans) -> Floats:
    items = np.arange(len(spans.ranks))
    require_dense_fit((len(items),) * 2, "the kernel", "Give `repulsion` as a number.")
    n_blocks = 1 if spans.starts is None else 1 + spans.starts[-1] ** 2 // _MOST_DENSIFIED
    blocks = np.array_split(items, min(n_blocks, len(items))) if n_blocks > 1 else [items]
    return np.vstack([_similarities(spans, block, items) for block in blocks])


def _entries(spans: Spans, repulsion: float, first: Floats, second: Floats) -> Floats:
    """For `Lazy`, whose points are the items' numbers."""
    rows, columns = (points[:, 0].astype(np.int64) for points in (first, second))
    return np.where(rows[:, None] == columns, 1.0, repulsion * _similarities(spans, rows, columns))


def nearest_psd(matrix: Any, *, marginal: bool = False) -> Any:
    """The closest Hermitian positive semi-definite matrix in Frobenius norm.

    Negative eigenvalues become 0, which lowers the rank and changes the diagonal.
    A DataFrame keeps its labels.

    Parameters
    ----------
    matrix : array, DataFrame, or a tensor of constants
    marginal : bool, default False
        Also lower eigenvalues above 1 to 1, as the `K` of a `DPP` needs.

    Examples
    --------
    >>> nearest_psd([[1, 2], [2, 1]])
    array([[1.5, 1.5],
           [1.5, 1.5]])

    References
    ----------
    Higham, N. J. (1988). Computing a nearest symmetric positive semidefinite matrix. Linear Algebra
    and its Applications 103, 103-118.
    """
    matrix = from_polars(evaluated(matrix, "matrix"))
    entries = square_matrix(matrix, "matrix")
    factor = _root((entries + entries.T.conj()) / 2, 1.0 if marginal else np.inf)
    nearest = factor @ factor.T.conj()
    if isinstance(matrix, pd.DataFrame):
        return pd.DataFrame(nearest, index=matrix.index, columns=matrix.columns)
    return nearest


def descents(n: int, base: int = 10) -> General:
    """The marginal kernel of the places where a sequence of n + 1 random digits falls.

    Item i is in the subset when digit i exceeds digit i + 1. K_ij is the coefficient of
    t^(j - i) in 1 / (1 - (1 - t)^base) (Borodin, Diaconis and Fulman 2010). Those grow
    geometrically, so a diagonal similarity, which keeps the law, brings them to one size.

    Parameters
    ----------
    n : int
        The number of items.
    base : int, default 10
        The number of different digits, at least 2.

    Examples
    --------
    >>> descents(3).to_dense().diagonal()
    array([0.45, 0.45, 0.45])

    References
    ----------
    Borodin, A., Diaconis, P. and Fulman, J. (2010). On adding a list of numbers (and other
    one-dependent determinantal processes). Bulletin of the AMS 47, 639-670.
    """
    n, base = as_count(n, "n"), as_count(base, "base", 2)
    require_dense_fit((n, n), "descents(n)")
    radius = 2 * np.sin(np.pi / base)  # of the series' convergence
    degrees = np.arange(1.0, n + 1)
    denominator = np.cumprod(-radius * (base - degrees) / (degrees + 1))
    series = np.full(n + 1, 1 / (base * radius))  # from the power -1 up
    for degree in range(1, n + 1):
        series[degree] = -denominator[:degree] @ series[degree - 1 :: -1]
    column = np.append(series[1::-1], np.zeros(n))[:n]
    kernel = General(scipy.linalg.toeplitz(column, series[1:]), trusted=True)
    kernel.recipe = recipe_for("kernels.descents", n, base)
    return kernel


def from_inclusion(probabilities: Any) -> LowRank:
    """A kernel under which a `DPP` holds each item with its given probability.

    If the probabilities sum to a whole number, every subset has that size. Otherwise the size is
    one of the two nearest. The same holds among the first j items, for every j. So neighbours in
    the given order repel, and many pairs of them never meet: sort the items by what should be
    spread out.

    Parameters
    ----------
    probabilities : array or Series of shape (M,)
        From 0 to 1. M times their sum may be up to 400 million.

    Examples
    --------
    >>> from pymc_dpp import DPP
    >>> process = DPP.frozen(from_inclusion([0.2, 0.9, 0.4, 0.5]))
    >>> process.inclusion_probabilities(), process.size_probabilities()
    (array([0.2, 0.9, 0.4, 0.5]), array([0., 0., 1., 0., 0.]))

    References
    ----------
    Loonis, V. and Mary, X. (2015). Determinantal sampling designs. arXiv:1510.06618.
    """
    values = as_floats(probabilities, "probabilities", ndim=1)
    if not len(values):
        raise ValueError("`probabilities` needs an entry for each item, but is empty.")
    if len(wrong := values[(values < 0) | (values > 1 + SURE)]):
        raise NoSuchLaw(f"`probabilities` must be from 0 to 1, but it holds {wrong[0]:g}.")
    sure = values > 1 - SURE
    values[sure] = 0.0
    total, slack = float(values.sum()), max(NEGLIGIBLE, 2 * precision_of(probabilities))
    rank = int(np.ceil(total * (1 - slack)))
    if abs(missing := rank - total) <= slack * total and rank:
        room = values * (1 - values)
        values, missing = values + missing * room / room.sum(), 0.0
    remedy = "Give each stratum of the items a kernel of its own."
    require_dense_fit((len(values), rank), "the features of the kernel", remedy)
    # One more item takes up what the sum lacks. Leaving it out again changes nothing for the rest.
    kernel = LowRank.adopting(
        _orthonormal(np.append(values, missing), rank)[:-1], sure.astype(float)
    )
    kernel.labels = item_labels(probabilities, 0, "probabilities")
    return kernel


def _orthonormal(squares: Floats, rank: int) -> Floats:
    """Orthonormal columns whose rows have these squared lengths, each below 1.

    Rows lie along one direction until they have nearly filled it. The next row is a rotation of
    what is left with a new axis, and the rest of that rotation is the next direction to fill.
    """
    rows, ends = np.zeros((len(squares), rank)), squares.cumsum()
    direction, start = np.eye(1, rank)[0], 0
    for axis in range(1, rank):
        stop = int(ends.searchsorted(axis, side="right"))
        rows[start:stop] = np.sqrt(squares[start:stop, None]) * direction
        left = min(axis - ends[stop - 1], squares[stop])
        sine, cosine = np.sqrt(np.array([squares[stop] - left, 1 - squares[stop]]) / (1 - left))
        rows[stop], direction = (
            cosine * np.sqrt(left) * direction,
            -sine * np.sqrt(left) * direction,
        )
        rows[stop, axis], direction[axis], start = sine, cosine, stop + 1
        direction /= np.linalg.norm(direction)
        direction[np.abs(direction) < ZERO_ROW] = 0.0  # subnormal numbers are slow
    rows[start:] = np.sqrt(squares[start:, None]) * direction
    # A step of Newton's removes what the running sum has lost, so that the size is exactly fixed.
    return rows @ (1.5 * np.eye(rank) - rows.T @ rows / 2)
