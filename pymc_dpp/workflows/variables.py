"""A formula's variables as numbers, coded the same way on the fit's rows and on new ones."""

from collections.abc import Hashable
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from pymc_dpp._checks.inputs import describe, list_labels, require_dense_fit
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.workflows.formulas import OPERAND, Variable

_LEAST_ROWS_A_LEVEL = 2
"""On average. With fewer, a factor tells the rows apart, and fits any response."""
_MANY_NUMBERS = 10
"""Text with so many different numbers, and only a few words, is a measurement with stray marks."""
_SAME_CODING = 1e-9
"""As a share of a variable's greatest value. A row that is coded alone may differ by rounding."""


class Factor(NamedTuple):
    """What `C(...)` gives. formulaic's own would code a column of ids before any check."""

    values: Any
    contrasts: Any = None
    levels: Any = None


def _as_operand(value: Any) -> Any:
    """In NumPy, a sum of booleans is their logical or, and a large integer wraps around."""
    is_whole = hasattr(value, "dtype") and value.dtype.kind in "biu"
    return value.astype(float) if is_whole else value


_FUNCTIONS = TRANSFORMS | {
    OPERAND: _as_operand,
    "C": Factor,
    "bs": wraps(TRANSFORMS["bs"])(partial(TRANSFORMS["bs"], extrapolation="extend")),
    "cbind": lambda *columns: np.column_stack(columns),
    "sqrt": np.sqrt,
}


def evaluate(variable: Variable, table: pd.DataFrame, state: dict[str, Any]) -> Any:
    """A `Factor` of a Series, or a table of finite numbers. `state` keeps knots and centres."""
    columns = {f"_{i}": _typed(table[name]) for i, name in enumerate(variable.columns)}
    factor: Factor | None
    try:
        if variable.code is None:
            values = columns["_0"]
        else:
            with np.errstate(all="ignore"):  # the row is named below
                values = stateful_eval(variable.code, _FUNCTIONS | columns, None, state, None)
        if isinstance(values, Factor):
            factor = values._replace(values=_typed(_as_table(values.values, table).iloc[:, 0]))
            wrong = factor.values.isna().to_numpy()
            if OPERAND in str(variable.code) and _are_whole(factor.values):  # as `age // 10 * 10`
                factor = factor._replace(values=factor.values.astype(np.int64))
        else:
            frame = _as_table(values, table)
            factor = None if is_numeric(frame.dtypes.iloc[0]) else Factor(frame.iloc[:, 0])
            wrong = frame.isna() if factor else ~np.isfinite(frame.to_numpy(dtype=float))
            wrong = np.asarray(wrong).any(axis=1)
    except Exception as error:  # the user's code may raise anything
        unknown = str(error.name) if isinstance(error, NameError) else ""
        remedy = f". For NumPy's, write `np.{unknown}`." * hasattr(np, unknown)
        raise ValueError(f"{variable.label!r} cannot be computed: {error}{remedy}") from error
    if wrong.any():
        raise ValueError(
            f"{variable.label!r} is undefined or infinite in {wrong.sum()} of the rows, first in "
            f"row {describe(table.index, int(wrong.argmax()))}."
        )
    return factor or frame


def _are_whole(values: pd.Series) -> bool:
    return values.dtype.kind == "f" and bool(((values % 1 == 0) & (values.abs() < 2**53)).all())


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def is_factor(values: pd.Series) -> bool:
    """Numbers that are stored as objects are none."""
    return not is_numeric(_typed(values).dtype)


def _typed(values: pd.Series) -> pd.Series:
    """Numbers in full width, since a square overflows a small integer. Text stays text."""
    if values.dtype.kind == "O" and pd.api.types.infer_dtype(values) == "decimal":
        return values.astype(float)
    values = values.infer_objects()
    wide = {"b": bool, "i": np.int64, "u": np.int64, "f": float}.get(values.dtype.kind)
    return values if wide is None or values.hasnans else values.astype(wide)


def _as_table(values: Any, table: pd.DataFrame) -> pd.DataFrame:
    columns = {None: values} if isinstance(values, pd.Series) else as_columns(values)
    columns = columns if isinstance(columns, dict) else {None: columns}
    plain = {key: getattr(one, "__wrapped__", one) for key, one in columns.items()}
    arrays = {key: getattr(one, "array", one) for key, one in plain.items()}  # never realigned
    return pd.DataFrame(arrays, index=table.index)


def levels_of(values: pd.Series) -> pd.Index:
    """Those that occur, sorted or in a categorical's own order."""
    return pd.Categorical(values).remove_unused_categories().categories


def stray_word(levels: pd.Index) -> str | None:
    """The first level that is no number, as text for an error, if nearly all the others are."""
    words = levels[pd.to_numeric(levels.astype(str), errors="coerce").isna()]
    numbers = len(levels) - len(words)
    return describe(words, 0) if 0 < len(words) <= numbers // _MANY_NUMBERS else None


def _require_meant_as_factor(label: Hashable, values: pd.Series, levels: pd.Index) -> None:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return
    remedy = "If it is a factor, say so with `C()` or `.astype('category')`."
    if values.dtype.kind in "mMc" or levels.inferred_type == "date":
        raise ValueError(
            f"{label!r} has the type {levels.inferred_type}. Turn it into numbers, such as days or "
            f"years. {remedy}"
        )
    if word := stray_word(levels):
        raise ValueError(
            f"{label!r} holds numbers, but also {word}, so each number would be a level. Correct "
            f"or blank {word}, then use `pd.to_numeric`. {remedy}"
        )


class Coding:
    """One variable's columns, with the levels or knots that the fit's rows gave it."""

    names: list[Hashable]

    def __init__(self, variable: Variable, table: pd.DataFrame) -> None:
        self._variable, label = variable, variable.label
        self._state: dict[str, Any] = {}
        self._levels: pd.Index | None = None
        values = evaluate(variable, table, self._state)
        if isinstance(values, Factor):
            self._code_levels(values)
        else:
            self.names = [f"{label}[{key}]" for key in values] if values.shape[1] > 1 else [label]

    def _code_levels(self, factor: Factor) -> None:
        label, n_rows = self._variable.label, len(factor.values)
        levels = levels_of(factor.values)
        if self._variable.code is None:
            _require_meant_as_factor(label, factor.values, levels)
        if factor.levels is not None:
            levels = pd.Index(factor.levels).intersection(levels, sort=False)
        if len(levels) < 2:
            raise ValueError(f"{label!r} is constant. Drop it.")
        if len(levels) > max(2, n_rows / _LEAST_ROWS_A_LEVEL):
            raise ValueError(
                f"{label!r} has {len(levels)} levels in {n_rows} rows, like a column of ids, so it "
                "would fit any response. Leave it out. If it holds numbers as text, use "
                "`pd.to_numeric`."
            )
        require_dense_fit((n_rows, len(levels)), repr(label), "Pool its rare levels.")
        contrasts = TreatmentContrasts if factor.contrasts is None else factor.contrasts
        contrasts = contrasts() if isinstance(contrasts, type) else contrasts
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        rows = contrasts.get_coding_matrix(levels.tolist())
        pattern = contrasts.get_factor_format(levels.tolist())
        self._levels, self._rows = levels, rows.to_numpy(dtype=float)
        self.names = [pattern.format(name=label, field=field) for field in rows]

    def reads_other_rows(self, table: pd.DataFrame, coded: Floats) -> bool:
        """Whether either of the most extreme rows is coded otherwise when it stands alone."""
        rows = [coded[:, 0].argmin(), coded[:, 0].argmax()]
        try:
            alone = np.vstack([self(table.iloc[[row]]) for row in rows])
        except ValueError:
            return True
        return not np.allclose(alone, coded[rows], atol=_SAME_CODING * np.abs(coded).max())

    def __call__(self, table: pd.DataFrame) -> Floats:
        label, values = self._variable.label, evaluate(self._variable, table, self._state)
        if self._levels is None:
            if isinstance(values, Factor):
                raise ValueError(f"{label!r} held numbers in the fit, but here it does not.")
            return np.asarray(values, dtype=float)
        seen = values.values if isinstance(values, Factor) else values.iloc[:, 0]
        codes = self._levels.get_indexer(seen.to_numpy())
        if (unseen := codes < 0).any():
            row = int(unseen.argmax())
            raise ValueError(
                f"{label!r} is {describe(pd.Index(seen), row)} in row "
                f"{describe(table.index, row)}, a level that the fit never saw. Its levels are "
                f"{list_labels(self._levels)}. Leave that row out, or give it one of those."
            )
        return self._rows[codes]
