"""Predictors as Zellner's g-prior sees them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_dpp._checks.tolerances import DEPENDENT_COLUMN
from pymc_dpp._compiled.arrays import Floats, Ints, Subsets, row_blocks
from pymc_dpp.kernels.columns import Flats, Spans, SparseRows, diagonal_mixing, spans_of
from pymc_dpp.kernels.groups import expand
from pymc_dpp.linalg.minors import Definite, OnDemand, UnitMatrix

_MOST_WHOLE, _MOST_WHOLE_IF_SPARSE = 2000, 4000
"""Directions whose Gram matrix is formed."""
_MOST_STORED = 2**24
"""Entries of a wide table whose directions are stored. They take as much memory as it does."""


class Response(NamedTuple):
    correlations: Floats
    """With each direction."""
    length: float
    """Of what the flats leave."""
    centre: Floats
    """Their least-squares coefficients."""


@dataclass(frozen=True, eq=False)
class LargeGram(OnDemand):
    """That of directions that are not stored."""

    depth: int = 0
    """The multiplications in an entry, if the columns are dense."""
    tolerance = DEPENDENT_COLUMN

    def log_minors(self, subsets: Subsets) -> Floats:
        used, local = np.unique(subsets.items, return_inverse=True)
        gram = UnitMatrix(self.block(used), False, self.tolerance)
        return gram.log_minors(Subsets(local, subsets.offsets))


@dataclass(frozen=True, eq=False)
class _TableRows:
    """The directions of a large table's columns, computed from it as they are needed."""

    table: Floats
    flats: Flats
    loadings: Floats
    scales: Floats

    def _rows(self, columns: Ints) -> Floats:
        rows = self.table.T[columns]
        if self.flats.weights is not None:
            rows *= self.flats.roots
        rows -= np.dot(self.loadings[:, columns].T, self.flats.basis.T)
        rows *= self.scales[columns, None]
        return rows

    def _times(self, columns: Ints, others: Floats) -> Floats:
        result = np.empty((len(others), len(columns)))
        for part in row_blocks(len(columns), 8 * len(self.table)):  # small enough for the cache
            result[:, part] = others @ self._rows(columns[part]).T
        return result

    def __matmul__(self, residual: Floats) -> Floats:
        return self._times(np.arange(len(self.scales)), residual[None])[0]

    def cross(self, first: Ints, second: Ints) -> Floats:
        rows = self._rows(first)
        return rows @ rows.T if second is first else self._times(second, rows)


def _unstored_spans(X: Floats, flats: Flats) -> Spans:
    parts = (flats.take_out(X[:, part])[1:3] for part in row_blocks(*X.shape[::-1]))
    loadings, lengths = map(np.hstack, zip(*parts, strict=True))
    scales = 1 / np.where(lengths > 0, lengths, np.inf)
    rows = _TableRows(X, flats, loadings, scales)
    return Spans(rows, None, diagonal_mixing(scales), loadings * scales)


class Design:
    """What the columns of X add to an intercept and covariates, free of their units and coding."""

    def __init__(
        self, X: Any, items: Ints | None = None, covariates: Any = None, weights: Any = None
    ) -> None:
        if isinstance(X, np.ndarray) and not np.isfinite(X).all():
            raise ValueError("`X` has a missing or infinite value.")
        self.flats = Flats(X.shape[0], covariates, weights)
        is_large = isinstance(X, np.ndarray) and X.size > _MOST_STORED and X.shape[1] > _MOST_WHOLE
        if is_large and items is None:
            self.spans = _unstored_spans(X, self.flats)
        else:
            self.spans = spans_of(X, self.flats, items)
        self.root = self.flats.unmix
        self.freedom: float = X.shape[0] - len(self.root)

    @cached_property
    def gram(self) -> Definite:
        directions, count = self.spans.directions, self.spans.mixing.shape[1]
        if isinstance(directions, _TableRows):
            return LargeGram(directions.cross, count, len(directions.table))
        if isinstance(directions, SparseRows):
            if count > _MOST_WHOLE_IF_SPARSE:
                return LargeGram(directions.cross, count)
            values = np.ascontiguousarray(directions.cross(np.arange(count), np.arange(count)))
            return UnitMatrix(values, False, DEPENDENT_COLUMN)
        wide = count > min(_MOST_WHOLE, max(8 * self.freedom, 400))
        return UnitMatrix(directions if wide else directions @ directions.T, wide, DEPENDENT_COLUMN)

    def directions_of(self, members: Ints) -> Ints:
        return members if self.spans.starts is None else expand(self.spans.starts, members).items

    def log_det(self, members: Ints) -> float:
        """Of XᵀX on what the members' pivots add to the flats, or -inf if they are dependent."""
        directions = self.directions_of(members)
        if len(directions) > self.freedom or not self.spans.ranks[members].all():
            return -np.inf
        unit = self.gram.log_minors(Subsets.single(directions))[0]
        return float(unit - 2 * np.log(self.spans.scales[directions]).sum())

    def draw_prior(self, rng: np.random.Generator, members: Ints) -> Floats:
        """Coefficients of all columns, at g σ² = 1."""
        if self.log_det(members) == -np.inf:
            raise ValueError(
                "The g-prior does not exist on this subset, whose centred columns are dependent. "
                "A prior on `kernels.correlation(X)` never draws such subsets of single columns."
            )
        directions, unit = self.directions_of(members), np.zeros(self.spans.mixing.shape[1])
        upper = np.linalg.cholesky(self.gram.block(directions)).T
        unit[directions] = np.linalg.solve(upper, rng.standard_normal(len(directions)))
        return self.spans.mixing @ unit

    def require_possible(self, explained: Floats, sizes: Ints) -> None:
        """Of the R² of subsets with so many directions. A table's always is."""

    def response(self, y: Floats) -> Response:
        if y.shape != (n_rows := len(self.flats.basis),):
            raise ValueError(f"`observed` has shape {y.shape}, but `X` has {n_rows} rows.")
        if not np.isfinite(y).all():
            raise ValueError("`observed` or `offset` has a missing or infinite value.")
        [direction], loadings, [length], _ = self.flats.take_out(y.astype(np.float64)[:, None])
        if not length:
            fault = ", or a combination of `covariates`" * (len(self.root) > 1)
            raise ValueError(
                f"`observed`, less any `offset`, is constant{fault}, so the posterior of sigma is "
                "improper."
            )
        return Response(self.spans.directions @ direction, length, self.root @ loadings[:, 0])


class Selected(NamedTuple):
    """The columns of some items, as a design of their own."""

    design: Design
    columns: Ints
    members: Ints
    """The same items, in that design."""

    @classmethod
    def of(cls, members: Ints, X: Any, items: Ints | None, *flats: Any) -> "Selected":
        columns = members if items is None else np.flatnonzero(np.isin(items, members))
        own = None if items is None else np.unique(items[columns], return_inverse=True)[1]
        return cls(Design(X[:, columns], own, *flats), columns, np.arange(len(members)))

    @property
    def log_det(self) -> float:
        return self.design.log_det(self.members)

    @property
    def pivots(self) -> Ints:
        """The columns whose coefficients are not held at 0."""
        return self.columns[self.design.spans.pivots]
