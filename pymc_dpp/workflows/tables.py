"""What `select` and `predict` are given, checked and turned into a regression's arrays."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from pymc_dpp._checks.inputs import (
    agreed_labels,
    as_floats,
    describe,
    distinct_labels,
    find_labels,
    from_polars,
    labels_of,
    list_labels,
)
from pymc_dpp._compiled.arrays import Bools, Floats
from pymc_dpp.stats.predict import as_frame
from pymc_dpp.workflows.design import Design, Matrices, SparseDesign
from pymc_dpp.workflows.families import Response, read_response
from pymc_dpp.workflows.formulas import Parser, Term, Variable, column, columns_of, label_of
from pymc_dpp.workflows.variables import Coding, Factor, evaluate

_FEWEST_SPARE_ROWS = 3
"""Beyond the covariates: one each for the intercept, a candidate and the noise."""


@dataclass
class Layout:
    """How the fit's table became arrays, so that a new table can follow."""

    design: Design | SparseDesign
    reads: list[Hashable]
    """The columns that the terms read."""
    positions: Any
    """The columns of `X`, by which a plain array is read. A formula has none."""
    offset: Variable | None
    offset_state: dict[str, Any]
    has_offset: bool
    pooled: list[Hashable]
    """The variables that cannot be computed for new rows, such as `I(x - x.mean())`."""

    def read(self, data: Any, offset: Any) -> tuple[Matrices, Floats, pd.Index]:
        """The new rows' matrices, offsets and labels."""
        for label in self.pooled:
            raise ValueError(
                f"{label!r} makes each row depend on the others, so new rows would not be coded as "
                "the fit's were. Fit again with `center()` or `scale()`, which remember the fit's "
                "rows, or with numbers in the place of summaries."
            )
        source = _as_source(data := as_frame(data), "data")
        rows, is_sparse = _rows_of(source), isinstance(self.design, SparseDesign)
        is_named = isinstance(data, pd.DataFrame)
        if self.positions is None and not is_named:
            raise TypeError("The fit has a formula, so `data` must be a table with named columns.")
        if (is_sparse or not is_named) and source.shape[1] != len(self.positions):
            raise ValueError(
                f"`data` has {source.shape[1]} columns, but `X` had {len(self.positions)}."
            )
        if is_sparse:
            is_table = isinstance(source, pd.DataFrame)
            table = scipy.sparse.csr_array(as_floats(source, "data") if is_table else source)
        else:
            table = source if isinstance(source, pd.DataFrame) else pd.DataFrame(source.toarray())
            table = table if is_named else table.set_axis(self.positions, axis=1)
            more = self.offset.columns if self.offset and offset is None else ()
            table = _matched(table, list(dict.fromkeys([*self.reads, *more])))
        _complete_rows([table], "Drop those rows, or fill them in.")
        if offset is not None and self.has_offset:
            offset = np.full(len(rows), offset) if np.isscalar(offset) else offset
            shifts = as_floats(_vectors(offset, "offset", rows), "offset", ndim=1)
        elif offset is not None:
            raise ValueError("The fit has no offset, so `offset` must be left out.")
        elif self.offset is not None:
            shifts = _numbers(self.offset, table, self.offset_state)
        elif self.has_offset:
            raise ValueError("The fit's offset was a vector, so pass the new rows' as `offset`.")
        else:
            shifts = np.zeros(len(rows))
        return self.design(table), shifts, rows


def _matched(table: pd.DataFrame, needed: list[Hashable]) -> pd.DataFrame:
    wanted = pd.Index(needed, tupleize_cols=False)
    found = find_labels(wanted, table.columns.to_flat_index())
    if (found < 0).any():
        raise ValueError(f"`data` lacks columns of the fit: {list_labels(wanted[found < 0])}.")
    return table.iloc[:, found].set_axis(wanted, axis=1)


class Problem(NamedTuple):
    layout: Layout
    matrices: Matrices
    response: Response
    offset: Floats
    rows: pd.Index
    """Those that the fit uses."""


def read_problem(
    formula: Any, data: Any, always: Any, family: str, weights: Any, offset: Any, missing: str
) -> Problem:
    is_formula = isinstance(formula, str)
    source = _as_source(data, "data") if is_formula else _as_source(formula, "X")
    if (is_sparse := scipy.sparse.issparse(source)) and is_formula:
        raise TypeError("A formula needs a table. For a sparse matrix, call `select(X, y)`.")
    columns, rows = (
        pd.RangeIndex(source.shape[1]) if is_sparse else source.columns,
        _rows_of(source),
    )
    parser = Parser(columns)
    forced = parser.terms(always, "always")
    given = {"weights": weights, "offset": offset} | ({} if is_formula else {"y": data})
    roles = {name: parser.single(one, name) for name, one in given.items() if isinstance(one, str)}
    taken = columns_of([*forced, *roles.values()])
    if is_formula:
        left, candidates = parser.formula(formula, taken)
        roles["y"] = tuple(one for term in left for one in term)
    else:
        candidates = [(column(name),) for name in columns.drop(taken)]
    forced, candidates = _without_repeats(forced, candidates)

    reads = columns_of(forced + candidates)
    used = [] if is_sparse else list(dict.fromkeys(reads + columns_of(roles.values())))
    parts = [pd.DataFrame(index=rows) if is_sparse else source[used]]
    for name, value in given.items():
        if name not in roles and (value is not None or name == "y"):
            parts.append(vectors := _vectors(value, name, rows))
            roles[name] = tuple(map(column, vectors))
    remedy = "Fill them in, or leave those rows out, as `select` does with `missing='drop'`."
    kept = _complete_rows(parts + [source] * is_sparse, remedy if missing == "raise" else None)
    if kept.sum() < _FEWEST_SPARE_ROWS:
        _complete_rows(parts, "Too few rows are left. Leave out the emptiest columns instead.")
    table = pd.concat(parts, axis=1)[kept]
    _require_rows(len(table), 0)
    _require_no_leak(data, roles["y"], forced + candidates, source)

    response = _response(family, roles, table)
    counted = response.frequencies > 0
    values, trials, multiples, event = response
    response = Response(values[counted], trials[counted], multiples[counted], event)
    table, kept[kept] = table[counted], counted
    design = (
        SparseDesign(columns_of(candidates), columns_of(forced))
        if is_sparse
        else Design(candidates, forced, table, response.frequencies)
    )
    _require_rows(len(table), len(design.covariates))
    own = roles["offset"][0] if isinstance(offset, str) else None
    state, pooled = dict[str, Any](), list(design.pooled)
    shifts = np.zeros(len(table)) if offset is None else _numbers(roles["offset"][0], table, state)
    if own and Coding(own, table).reads_other_rows(table, shifts[:, None]):
        pooled.append(own.label)
    positions = None if is_formula else columns
    layout = Layout(design, reads, positions, own, state, offset is not None, pooled)
    matrices = design(source[kept] if is_sparse else table)
    return Problem(layout, matrices, response, shifts, table.index)


def _as_source(value: Any, name: str) -> Any:
    """A DataFrame, or a sparse matrix of floats."""
    if scipy.sparse.issparse(value) and value.ndim == 2:
        return scipy.sparse.csr_array(value, dtype=float)
    table = from_polars(value)
    if isinstance(table, pd.Series) or np.ndim(table := as_frame(table)) != 2:
        raise TypeError(
            f"`{name}` must be a pandas or polars DataFrame, or a matrix with a row for each "
            f"observation, but it is a {type(value).__name__} of {np.ndim(value)} dimensions."
        )
    table = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, copy=False)
    distinct_labels(table.columns, f"`{name}`")
    return table


def _rows_of(source: Any) -> pd.Index:
    return source.index if isinstance(source, pd.DataFrame) else pd.RangeIndex(source.shape[0])


def _vectors(value: Any, name: str, rows: pd.Index) -> pd.DataFrame:
    """With the table's index, and names for errors to quote."""
    value = from_polars(value)
    if not isinstance(value, pd.Series | pd.DataFrame | pd.Categorical | np.ndarray):
        value = np.asarray(value, dtype=object if isinstance(value, list | tuple) else None)
    widest = 2 if name == "y" else 1
    if value.ndim not in (1, 2) or len(value) != len(rows) or value.shape[1:] > (widest,):
        raise ValueError(
            f"`{name}` must have one entry for each of the {len(rows)} rows, but its shape is "
            f"{value.shape}."
        )
    agreed_labels({"the table's rows": rows, f"`{name}`": labels_of(value, 0)})
    table = pd.DataFrame(value).set_axis(rows)
    return table.set_axis([f"`{name}`", f"`{name}`[1]"][: table.shape[1]], axis=1)


def _without_repeats(forced: list[Term], candidates: list[Term]) -> tuple[list[Term], list[Term]]:
    """A term that is in both lists is always in. Main effects come before their interactions."""
    known = {frozenset(term): term for term in sorted(forced, key=len)}
    candidates = [term for term in candidates if not known or frozenset(term) not in known]
    if not candidates:
        raise ValueError("There is no term to select, beyond those in `always`.")
    return list(known.values()), candidates


def _complete_rows(tables: list[Any], remedy: str | None) -> Bools:
    """Given a `remedy`, any missing value is an error."""
    complete = np.ones(tables[0].shape[0], dtype=bool)
    counts: dict[Hashable, int] = {}
    for table in tables:
        if isinstance(table, pd.DataFrame):
            (rows, places), labels = np.nonzero(table.isna().to_numpy()), table.columns
        else:
            entries, labels = table.tocoo(), pd.RangeIndex(table.shape[1])
            rows, places = (axis[np.isnan(entries.data)] for axis in entries.coords)
        complete[rows] = False
        places, numbers = np.unique(places, return_counts=True)
        counts |= dict(zip(labels[places].tolist(), numbers.tolist(), strict=True))
    if counts and remedy is not None:
        worst = sorted(counts, key=counts.__getitem__, reverse=True)
        each = ", ".join(f"{counts[name]} in {name!r}" for name in worst[:20])
        raise ValueError(
            f"Values are missing in {(~complete).sum()} of {len(complete)} rows, first in row "
            f"{describe(_rows_of(tables[0]), int(complete.argmin()))}: {each}"
            f"{', ...' * (len(worst) > 20)}. {remedy}"
        )
    return complete


def _require_rows(n_rows: int, n_covariates: int) -> None:
    if n_rows < (least := n_covariates + _FEWEST_SPARE_ROWS):
        raise ValueError(f"This model needs {least} complete rows, but the table has {n_rows}.")


def _require_no_leak(y: Any, response: Term, terms: list[Term], source: Any) -> None:
    leaks = [one.label for one in response if (one,) in terms]
    if isinstance(y, pd.Series) and (column(y.name),) in terms and isinstance(source, pd.DataFrame):
        leaks += [y.name] * y.equals(source[y.name])
    if leaks:
        raise ValueError(f"The response {leaks[0]!r} is also among the predictors. Take it out.")


def _numbers(variable: Variable, table: pd.DataFrame, state: dict[str, Any]) -> Floats:
    values = evaluate(variable, table, state)
    if isinstance(values, Factor) or values.shape[1] != 1:
        raise ValueError(f"{variable.label!r} must be one column of numbers.")
    return np.array(values.iloc[:, 0], dtype=float)


def _response(family: str, roles: dict[str, Term], table: pd.DataFrame) -> Response:
    weights = (
        _numbers(roles["weights"][0], table, {}) if "weights" in roles else np.ones(len(table))
    )
    if (weights < 0).any():
        row = describe(table.index, int(weights.argmin()))
        raise ValueError(
            f"`weights` must not be negative, but it is {weights.min():g} in row {row}."
        )
    label = " + ".join(str(label_of((one,))) for one in roles["y"])
    return read_response(family, [evaluate(one, table, {}) for one in roles["y"]], label, weights)
