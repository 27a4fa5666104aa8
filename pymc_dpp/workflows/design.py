"""From terms to the two matrices of a regression: the candidates' columns and the covariates.

An interaction's columns are what its main effects leave unexplained of their products. So no
result depends on a zero or a reference level, and a main effect means the same in every model:
the effect averaged over the rows.
"""

from collections.abc import Hashable
from functools import reduce
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_dpp._checks.inputs import (
    as_floats,
    describe,
    distinct_labels,
    list_labels,
    require_dense_fit,
)
from pymc_dpp._checks.tolerances import DEPENDENT_COLUMN
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.kernels.columns import standardise
from pymc_dpp.workflows.formulas import Term, Variable, label_of
from pymc_dpp.workflows.variables import Coding, is_numeric

_BROKEN_RELATION = 1e-3
"""In standard deviations. A dependent column may miss its relation by this much in a new row."""
_MOST_COPIED = 2**24


class Matrices(NamedTuple):
    X: Any
    covariates: Floats


class _Projection:
    """Weighted least squares of some columns on a constant and a basis, which may be singular."""

    def __init__(self, columns: Floats, basis: Floats, weights: Floats) -> None:
        self._centre, self._level = (weights @ one / weights.sum() for one in (basis, columns))
        roots, lengths = np.sqrt(weights)[:, None], _lengths(basis)
        unit = roots * (basis - self._centre) / lengths
        slopes = np.linalg.lstsq(unit, roots * (columns - self._level), DEPENDENT_COLUMN**0.75)[0]
        self._slopes = slopes / lengths[:, None]

    def residuals(self, columns: Floats, basis: Floats) -> Floats:
        return columns - self._level - (basis - self._centre) @ self._slopes


def _lengths(columns: Floats) -> Floats:
    """Infinite for a constant column, which a division then turns into zeros."""
    lengths = standardise(columns).lengths
    return np.where(lengths > 0, lengths, np.inf)


def _independent(residuals: Floats) -> Ints:
    """The columns that add to those before them. Each had length 1 before its projection."""
    upper, kept = np.linalg.qr(residuals, mode="r"), np.arange(residuals.shape[1])
    while len(kept):
        new = np.linalg.qr(upper[:, kept], mode="r").diagonal() ** 2 > DEPENDENT_COLUMN
        if new.all():
            return kept[: len(new)]
        kept = np.delete(kept, new.argmin())
    return kept


def margins_of(term: Term) -> list[Term]:
    return [part for size in range(1, len(term)) for part in combinations(term, size)]


class _Block:
    """One term's columns, less those that add nothing, such as an empty cell's."""

    def __init__(
        self,
        term: Term,
        codings: dict[Variable, Coding],
        coded: dict[Variable, Floats],
        covariates: Floats,
        weights: Floats,
    ) -> None:
        self.term = term
        self._centres = {one: coded[one].mean(axis=0) for one in term}
        columns, margins = self._products(coded)
        self._on_margins = _Projection(columns, margins, weights) if len(term) > 1 else None
        basis = np.column_stack([covariates, margins])
        rest = _Projection(columns, basis, weights).residuals(columns, basis)
        self._spreads = _lengths(columns) / np.sqrt(len(columns))
        self._kept = _independent(rest / _lengths(columns))
        if not len(self._kept):
            raise ValueError(
                f"{label_of(term)!r} is constant, or adds nothing to the terms in `always`"
                f"{' and its main effects' * (len(term) > 1)}. Drop it."
            )
        self._dropped = np.setdiff1d(np.arange(columns.shape[1]), self._kept)
        if len(self._dropped):
            basis = np.column_stack([basis, columns[:, self._kept]])
            self._relation = _Projection(columns[:, self._dropped], basis, weights)
        names = list(product(*(codings[one].names for one in term)))
        self.names = [
            ":".join(map(str, names[i])) if len(term) > 1 else names[i][0] for i in self._kept
        ]

    def _products(self, coded: dict[Variable, Floats]) -> tuple[Floats, Floats]:
        """Its own columns, and its margins'. Centring first keeps the digits of a year."""
        n_rows = len(coded[self.term[0]])
        if len(self.term) == 1:
            return coded[self.term[0]], np.empty((n_rows, 0))
        shape = n_rows, *(coded[one].shape[1] for one in self.term)
        require_dense_fit(shape, str(label_of(self.term)), "Pool its rare levels.")

        def products(term: Term) -> Floats:
            return reduce(
                lambda left, right: (left[:, :, None] * right[:, None]).reshape(n_rows, -1),
                (coded[one] - self._centres[one] for one in term),
            )

        return products(self.term), np.column_stack([*map(products, margins_of(self.term))])

    def __call__(self, coded: dict[Variable, Floats], covariates: Floats, rows: pd.Index) -> Floats:
        columns, margins = self._products(coded)
        if len(self._dropped):
            basis = np.column_stack([covariates, margins, columns[:, self._kept]])
            misses = np.abs(self._relation.residuals(columns[:, self._dropped], basis))
            spreads = np.nan_to_num(self._spreads[self._dropped], posinf=1.0)
            if (broken := (misses > _BROKEN_RELATION * spreads).any(axis=1)).any():
                raise ValueError(
                    f"Row {describe(rows, int(broken.argmax()))} has a combination of values that "
                    f"the fit never saw, so the effect of {label_of(self.term)!r} is unknown "
                    "there. Leave that row out."
                )
        if self._on_margins is not None:
            columns = self._on_margins.residuals(columns, margins)
        return columns[:, self._kept]


class Design:
    """Candidates that are plain columns of numbers may be very many, so they move as one array."""

    def __init__(
        self, candidates: list[Term], always: list[Term], table: pd.DataFrame, weights: Floats
    ) -> None:
        self.needs = _needs(candidates, always)
        numeric = {name for name, dtype in table.dtypes.items() if is_numeric(dtype)}
        plain = np.array(
            [len(t) == 1 and not t[0].code and t[0].label in numeric for t in candidates]
        )
        others = [candidates[index] for index in np.flatnonzero(~plain)]
        variables = dict.fromkeys(one for term in always + others for one in term)
        self._codings = {variable: Coding(variable, table) for variable in variables}
        coded = {variable: coding(table) for variable, coding in self._codings.items()}

        self.pooled = [
            variable.label
            for variable, coding in self._codings.items()
            if variable.code and coding.reads_other_rows(table, coded[variable])
        ]
        """See `Layout`."""

        self._always: list[_Block] = []
        covariates = np.empty((len(table), 0))
        for term in always:
            self._always.append(block := _Block(term, self._codings, coded, covariates, weights))
            covariates = np.column_stack([covariates, block(coded, covariates, table.index)])
        self._blocks = [_Block(term, self._codings, coded, covariates, weights) for term in others]

        blocks, labels = iter(self._blocks), list(map(label_of, candidates))
        names = [
            [label] if one else next(blocks).names for label, one in zip(labels, plain, strict=True)
        ]
        self.terms = _index(labels)
        self.columns = _index([name for own in names for name in own])
        self.covariates = _index([name for block in self._always for name in block.names])
        self.groups = np.repeat(np.arange(len(names)), list(map(len, names)))
        """Each column's term."""
        self._is_plain = plain[self.groups]
        self._plain = [label for label, one in zip(labels, plain, strict=True) if one]

    def __call__(self, table: pd.DataFrame) -> Matrices:
        coded = {variable: coding(table) for variable, coding in self._codings.items()}
        covariates = np.empty((len(table), 0))
        for block in self._always:
            covariates = np.column_stack([covariates, block(coded, covariates, table.index)])
        numbers = _numbers(table[self._plain])
        if not self._blocks:
            return Matrices(numbers, covariates)
        require_dense_fit(shape := (len(table), len(self.columns)), "formula", "Use fewer terms.")
        X = np.empty(shape)
        X[:, self._is_plain] = numbers
        X[:, ~self._is_plain] = np.hstack([b(coded, covariates, table.index) for b in self._blocks])
        return Matrices(X, covariates)


def _numbers(table: pd.DataFrame) -> Floats:
    """A copy, unless the table is very large and holds just the array that is needed."""
    if table.size > _MOST_COPIED and (table.dtypes == np.float64).all():
        array = table.to_numpy()
        if array.flags.c_contiguous and np.isfinite(array).all():
            return np.asarray(array)
    return as_floats(table, "data")


def _needs(candidates: list[Term], always: list[Term]) -> dict[int, list[int]]:
    """Each interaction's margins among the candidates."""
    forced = set(map(frozenset, always))
    places = {frozenset(term): index for index, term in enumerate(candidates)}
    for terms, name, known in (
        (always, "always", forced),
        (candidates, "formula", {*forced, *places}),
    ):
        for term in terms:
            if lacking := [label_of(m) for m in margins_of(term) if frozenset(m) not in known]:
                raise ValueError(
                    f"`{name}` has {label_of(term)!r} without {list_labels(lacking)}, so the "
                    "result would depend on zeros and reference levels. Write "
                    f"{' * '.join(one.spelt for one in term)!r}, or put a plain product of "
                    "numbers inside `I()`."
                )
    return {
        index: [places[key] for key in map(frozenset, margins_of(term)) if key in places]
        for index, term in enumerate(candidates)
        if len(term) > 1
    }


def _index(labels: list[Hashable]) -> pd.Index:
    """A trace can store numbers or text, but no mixture."""
    index = pd.Index(labels, tupleize_cols=False)
    return distinct_labels(index if is_numeric(index.dtype) else index.map(str), "The model")


class SparseDesign:
    """Each column of a sparse matrix is a term, labelled by its position."""

    def __init__(self, candidates: list[Any], always: list[Any]) -> None:
        self.terms = self.columns = pd.Index(candidates)
        self.covariates = pd.Index(always, dtype=int)
        self.groups = np.arange(len(candidates))
        self.needs: dict[int, list[int]] = {}
        self.pooled: list[Hashable] = []

    def __call__(self, matrix: Any) -> Matrices:
        return Matrices(matrix[:, self.columns], matrix[:, self.covariates].toarray())
