"""Users' arrays and tables, turned into clean arrays or into an error that names the fault."""

import math
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.tolerances import SINGLE_EPS
from pymc_dpp._compiled.arrays import EPS, Bools, Floats, Ints, Numbers

MOST_DENSE_ENTRIES = 20_000**2
_NUMBER_KINDS = ("boolean", "integer", "floating", "mixed-integer-float", "decimal")
STRUCTURED = (
    "A larger kernel can be `kernels.LowRank` of its features, or `kernels.Lazy` of its function."
)
_NARROWER = (
    "Keep fewer rows or columns. For a kernel's features, `kernels.random_projection` does so "
    "without making them dense, and gives an approximate kernel."
)


def is_symbolic(value: Any) -> bool:
    return isinstance(value, Variable)


def require_dense_fit(shape: tuple[int, ...], name: str, remedy: str = "") -> None:
    if math.prod(map(float, shape)) > MOST_DENSE_ENTRIES:
        subject = f"`{name}`" if name.isidentifier() else name[0].upper() + name[1:]
        raise MemoryError(
            f"{subject} would be a dense array of shape {shape}, and the limit is 20,000 × 20,000 "
            f"entries. {remedy}".rstrip()
        )


def from_polars(value: Any) -> Any:
    """A polars table or column in pandas' form, and anything else as it is."""
    if not _is_polars(value):
        return value
    if len(value.shape) == 1:
        return pd.Series(_polars_values(value), name=value.name)
    table = pd.DataFrame({column.name: _polars_values(column) for column in value})
    return table.set_axis(labels_of(value, 1), axis=1)


def _polars_values(column: Any) -> Any:
    """A factor stays one, and an Enum keeps the order of its levels."""
    kind = type(column.dtype).__name__
    if kind == "Enum":
        return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list())
    return pd.Categorical(column.to_numpy()) if kind == "Categorical" else column.to_numpy()


def _is_polars(value: Any) -> bool:
    return type(value).__module__.startswith("polars.") and hasattr(value, "to_numpy")


def as_vector(value: Any) -> Any:
    """The only column of a table or a matrix, with its labels, and anything else as it is."""
    value = from_polars(value)
    if isinstance(value, list | tuple):
        is_column = all(isinstance(row, list | tuple) and len(row) == 1 for row in value)
        return [row[0] for row in value] if is_column else value
    if is_symbolic(value) or getattr(value, "shape", ())[1:] != (1,):
        return value
    if isinstance(value, pd.DataFrame):
        return value.iloc[:, 0]
    if scipy.sparse.issparse(value) or isinstance(value, np.matrix):
        return scipy.sparse.coo_array(value).toarray()[:, 0]
    return value[:, 0]


def as_floats(value: Any, name: str, ndim: int | None = None) -> Floats:
    """A finite float64 copy in C order. A single column serves as a vector."""
    array = as_numbers(as_vector(value) if ndim == 1 else value, name)
    if np.iscomplexobj(array):
        raise ValueError(f"`{name}` must be real. Only a dense kernel may be complex.")
    if ndim is not None and array.ndim != ndim:
        kind = ("a single number", "a vector", "a matrix")[ndim]
        raise ValueError(f"`{name}` must be {kind}, but its shape is {array.shape}.")
    return array


def as_positive(value: Any, name: str, ndim: int | None = None, floor: float = 0.0) -> Floats:
    array = as_floats(value, name, ndim)
    if (array <= floor).any():
        wanted = f"above {floor:g}" if floor else "positive"
        raise NoSuchLaw(f"`{name}` must be {wanted}, but it holds {array.min():g}.")
    return array


def as_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 or value < least:
        raise NoSuchLaw(f"`{name}` must be a constant integer ≥ {least}, but it is {value!r}.")
    return int(float(value))


def as_numbers(value: Any, name: str) -> Numbers:
    """A finite copy in C order: float64, or complex128 if it has an imaginary part."""
    if is_symbolic(value):
        raise TypeError(f"`{name}` must be a constant here, not a PyTensor variable.")
    if scipy.sparse.issparse(value):
        require_dense_fit(value.shape, name, _NARROWER)
        value = value.toarray()
    try:
        array = _converted(from_polars(value))
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold numbers only: {error}") from None
    if not np.isfinite(array).all():
        position = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise NoSuchLaw(f"`{name}` has a missing or infinite value{locate(value, position)}.")
    return array


def _converted(value: Any) -> Numbers:
    if isinstance(value, pd.DataFrame | pd.Series):
        table = pd.DataFrame(value)
        kinds = [dtype.kind for dtype in table.dtypes]
        for index in (index for index, kind in enumerate(kinds) if kind not in "biufc"):
            if pd.api.types.infer_dtype(column := table.iloc[:, index]) not in _NUMBER_KINDS:
                raise TypeError(f"column {describe(table.columns, index)} has type {column.dtype}.")
        dtype = np.complex128 if "c" in kinds else np.float64
        value = table.to_numpy(dtype=dtype, na_value=np.nan).reshape(value.shape)
    elif isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value * 1.0, np.nan)
    array = np.asarray(value)
    if array.dtype.kind == "c":
        if array.imag.any():
            return np.array(array, dtype=np.complex128, order="C")
        array = array.real
    if array.dtype.kind not in "biufO":
        raise TypeError(f"its type is {array.dtype}.")
    return np.array(array, dtype=np.float64, order="C")


def locate(value: Any, position: tuple[int, ...]) -> str:
    """Words for a position in an array, by label where there are labels."""
    if len(position) > 2:
        return f" at {position}"
    parts = [
        f"{word} {describe(labels_of(value, axis), index)}"
        for axis, (word, index) in enumerate(zip(("row", "column"), position, strict=False))
    ]
    return f" in {', '.join(parts)}" if parts else ""


def describe(labels: pd.Index | None, index: int) -> str:
    return str(index) if labels is None else repr(labels[[index]].tolist()[0])


def list_labels(labels: Any, most: int = 8) -> str:
    """Words for the first few, as in "'a', 'b' and 7 more"."""
    labels = pd.Index(labels, tupleize_cols=False)
    shown = ", ".join(map(repr, labels[:most].tolist()))
    return shown if len(labels) <= most else f"{shown} and {len(labels) - most:,} more"


def precision_of(value: Any) -> float:
    """The relative rounding error that the entries carry."""
    value = from_polars(value)
    dtypes = value.dtypes if isinstance(value, pd.DataFrame) else [getattr(value, "dtype", None)]
    dtypes = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]  # Arrow's
    single = any(getattr(dtype, "type", None) in (np.float32, np.complex64) for dtype in dtypes)
    return SINGLE_EPS if single else EPS


def labels_of(value: Any, axis: int) -> pd.Index | None:
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.axes[axis]
    if isinstance(value, xr.DataArray):
        return value.indexes.get(value.dims[axis]) if value.ndim else None
    if _is_polars(value) and len(value.shape) == 2 and axis in (1, -1):
        # What polars calls unnamed columns labels nothing, like pandas' 0, 1, 2, ...
        unnamed = all(name == f"column_{index}" for index, name in enumerate(value.columns))
        return pd.RangeIndex(len(value.columns)) if unnamed else pd.Index(value.columns)
    return None


def item_labels(value: Any, axis: int, name: str) -> pd.Index | None:
    """The labels along an axis of items, which must tell the items apart."""
    labels = labels_of(value, axis)
    return None if labels is None else distinct_labels(labels, f"`{name}`")


def distinct_labels(labels: pd.Index, source: str) -> pd.Index:
    if labels.has_duplicates:
        repeated = labels[labels.duplicated()].unique().tolist()
        raise ValueError(
            f"{source} has the label{'s' * (len(repeated) > 1)} {list_labels(repeated)} more than "
            "once. Give each item a label of its own."
        )
    return labels


def agreed_labels(sources: dict[str, pd.Index | None]) -> pd.Index | None:
    """The labels on which all sources agree. Nothing labelled is ever paired by position.

    pandas' default 0, 1, 2, ... labels nothing, unless another source reorders those numbers.
    """
    labelled = [(name, labels) for name, labels in sources.items() if labels is not None]
    labelled.sort(key=lambda source: is_default(source[1]))
    if not labelled:
        return None
    (first_name, first), *others = labelled
    for name, labels in others:
        if len(labels) != len(first):
            raise ValueError(f"{name} has {len(labels)} entries, but {first_name} {len(first)}.")
        if is_default(labels) and not _read_like(first, labels).isin(labels).all():
            continue
        if (differs := _differences(first, labels)).any():
            index = int(differs.argmax())
            raise ValueError(
                f"The labels of {name} disagree with those of {first_name}: at position {index}, "
                f"{describe(labels, index)} stands against {describe(first, index)}. Put both in "
                "one order, or pass a plain array to pair them by position."
            )
    return first


def is_default(labels: pd.Index) -> bool:
    return labels.inferred_type != "boolean" and labels.equals(pd.RangeIndex(len(labels)))


def _differences(first: pd.Index, second: pd.Index) -> Bools:
    """Missing labels agree with each other, which `==` would deny."""
    if first.equals(second):
        return np.zeros(len(first), dtype=bool)
    both = [_read_like(first, second), _read_like(second, first)]
    codes = pd.factorize(np.concatenate([labels.to_numpy(dtype=object) for labels in both]))[0]
    return codes[: len(first)] != codes[len(first) :]


def _read_like(labels: pd.Index, model: pd.Index) -> pd.Index:
    """A file's header stays text where its index becomes numbers or dates. Read it likewise."""
    if labels.inferred_type != "string" or model.dtype.kind not in "iufM":
        return labels
    if model.dtype.kind == "M":
        read = pd.to_datetime(labels, errors="coerce", format="ISO8601", utc=model.tz is not None)
    else:
        read = pd.to_numeric(labels, errors="coerce")
    return labels if (read.isna() & labels.notna()).any() else read


def find_labels(wanted: pd.Index, labels: pd.Index) -> Ints:
    """The position of each among `labels`, or -1. The id 100 is also "100"."""
    if wanted.dtype.kind in "iu" and labels.inferred_type == "string":
        wanted = wanted.astype(str)
    return labels.get_indexer(_read_like(wanted, labels))
