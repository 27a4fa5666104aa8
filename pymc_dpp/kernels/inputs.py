"""Users' arrays and tables, turned into clean arrays or into an error that names the fault."""

import inspect
from functools import cache
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_dpp.linalg.arrays import EPS, Floats, Numbers

MOST_DENSE_ENTRIES = 20_000**2
SINGLE_EPS = float(np.finfo(np.float32).eps)
_STRUCTURED = "`kernels.LowRank` has no limit, nor have draws and steps on `kernels.Lazy`."


class ListsItsArguments:
    """Python's own error for an unknown keyword does not say which are known."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if unknown := kwargs.keys() - (known := _argument_names(cls.__init__)):
            raise TypeError(f"There is no argument {min(unknown)!r}. It takes {', '.join(known)}.")
        return super().__new__(cls)


@cache
def _argument_names(method: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(method).parameters)[1:]


def is_symbolic(value: Any) -> bool:
    return isinstance(value, Variable)


def require_dense_fit(shape: tuple[int, ...], name: str, remedy: str = _STRUCTURED) -> None:
    if np.prod(shape, dtype=float) > MOST_DENSE_ENTRIES:
        raise MemoryError(
            f"`{name}` would be a dense array of shape {shape}, and the limit is 20,000 × 20,000 "
            f"entries. {remedy}"
        )


def as_floats(value: Any, name: str, ndim: int | None = None) -> Floats:
    """A finite float64 copy in C order."""
    array = as_numbers(value, name)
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
        raise ValueError(f"`{name}` must be {wanted}, but it holds {array.min():g}.")
    return array


def as_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 or value < least:
        raise ValueError(f"`{name}` must be a constant integer ≥ {least}, but it is {value!r}.")
    return int(float(value))


def as_numbers(value: Any, name: str) -> Numbers:
    """A finite copy in C order: float64, or complex128 if it has an imaginary part."""
    if is_symbolic(value):
        raise TypeError(f"`{name}` must be a constant here, not a PyTensor variable.")
    if scipy.sparse.issparse(value):
        require_dense_fit(value.shape, name)
        value = value.toarray()
    try:
        array = _converted(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold numbers only: {error}") from None
    if not np.isfinite(array).all():
        position = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(f"`{name}` has a missing or infinite value{locate(value, position)}.")
    return array


def _converted(value: Any) -> Numbers:
    if isinstance(value, pd.DataFrame | pd.Series):
        table = pd.DataFrame(value)
        kinds = [dtype.kind for dtype in table.dtypes]
        for index in (index for index, kind in enumerate(kinds) if kind not in "biufc"):
            if (column := table.iloc[:, index].infer_objects()).dtype.kind not in "biufc":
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


def precision_of(value: Any) -> float:
    """The relative rounding error that the entries carry."""
    dtypes = value.dtypes if isinstance(value, pd.DataFrame) else [getattr(value, "dtype", None)]
    single = any(getattr(dtype, "type", None) in (np.float32, np.complex64) for dtype in dtypes)
    return SINGLE_EPS if single else EPS


def labels_of(value: Any, axis: int) -> pd.Index | None:
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.axes[axis]
    if isinstance(value, xr.DataArray):
        return value.indexes.get(value.dims[axis])
    return None


def item_labels(value: Any, axis: int, name: str) -> pd.Index | None:
    """The labels along an axis of items, which must tell the items apart."""
    labels = labels_of(value, axis)
    if labels is not None and labels.has_duplicates:
        repeated = describe(labels, int(labels.duplicated().argmax()))
        raise ValueError(f"`{name}` has the label {repeated} more than once. Rename or drop one.")
    return labels


def agreed_labels(sources: dict[str, pd.Index | None]) -> pd.Index | None:
    """The labels on which all sources agree. Nothing labelled is ever paired by position.

    pandas' default 0, 1, 2, ... labels nothing, unless another source reorders those numbers.
    """
    labelled = [(name, labels) for name, labels in sources.items() if labels is not None]
    labelled.sort(key=lambda source: _is_default(source[1]))
    if not labelled:
        return None
    (first_name, first), *others = labelled
    for name, labels in others:
        if len(labels) != len(first):
            raise ValueError(f"{name} has {len(labels)} entries, but {first_name} {len(first)}.")
        if _is_default(labels) and not first.isin(labels).all():
            continue
        differs = first.to_numpy(dtype=object) != labels.to_numpy(dtype=object)
        if differs.any():
            index = int(differs.argmax())
            raise ValueError(
                f"The labels of {name} disagree with those of {first_name}: at position {index}, "
                f"{describe(labels, index)} stands against {describe(first, index)}. Put both in "
                "one order, or pass a plain array to pair them by position."
            )
    return first


def _is_default(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))
