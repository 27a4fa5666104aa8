"""What a model could lose of a table in silence.

`pm.Data` drops its labels and wraps integers beyond 32 bits, and a borrowed array can be edited.
"""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from pymc_dpp._checks.inputs import agreed_labels, is_symbolic, item_labels, labels_of
from pymc_dpp.distributions.selection.dependants import dependants_in, is_subset, subset_labels

_INT32 = np.iinfo(np.int32)
_MOST_COPIED = 2**24


def borrowed(table: Any, name: str) -> Any:
    """A constant on the memory of a large table of finite doubles. None for any other."""
    is_frame = isinstance(table, pd.DataFrame)
    if not (is_frame or type(table) is np.ndarray) or table.ndim != 2 or table.size <= _MOST_COPIED:
        return None
    if set(table.dtypes if is_frame else [table.dtype]) != {np.dtype(float)}:
        return None
    if not (array := np.asarray(table)).flags.forc or not np.isfinite(array).all():
        return None
    item_labels(table, 1, name)
    constant = pt.constant(array)
    constant.tag.borrowed = name, _checksum(array)
    return constant


def _checksum(array: Any) -> int:
    return zlib.crc32(array.ravel("K"))


def remember(variable: Any, value: Any) -> None:
    """Note on a `pm.Data` variable what it was given. A plain array keeps the columns' names."""
    labels = [labels_of(value, axis) for axis in range(variable.ndim)]
    if variable.ndim == 2 and labels[1] is None and (known := axis_labels(variable, 1)) is not None:
        labels[1] = known if len(known) == np.shape(value)[1] else None
    variable.tag.labels, variable.tag.overflowed = labels, _overflows(value)


def axis_labels(value: Any, axis: int) -> pd.Index | None:
    """Of a table, of `pm.Data` that was given one, or of an entrywise function of that."""
    if not is_symbolic(value):
        return labels_of(value, axis)
    sources = [value]
    for source in sources:
        if (labels := getattr(source.tag, "labels", None)) and labels[axis] is not None:
            return labels[axis]
        if source.owner and isinstance(source.owner.op, Elemwise):
            sources += [parent for parent in source.owner.inputs if parent not in sources]
    return None


def check_replacement(model: Any, name: str, value: Any, coords: dict[str, Any] | None) -> None:
    """Before `pm.set_data`, on a model that has items to pair with columns."""
    subsets = [*filter(is_subset, model.basic_RVs), *dependants_in(model)]
    if not subsets:
        return
    if _overflows(value):
        raise _overflow(name)
    variable = model[name]
    if not variable.ndim == np.ndim(value) == 2 or (new := labels_of(value, 1)) is None:
        return
    dim = (model.named_vars_to_dims.get(variable.name) or [None])[-1]
    expected = pd.Index(coords[dim]) if coords and dim in coords else axis_labels(variable, 1)
    if expected is None:  # it began as a plain array, but the table may name a subset's items
        known = (subset_labels(subset, model) for subset in subsets)
        expected = next((k for k in known if k is not None and set(k) == set(new)), None)
    if expected is not None and len(expected) == len(new):  # otherwise the items change too
        agreed_labels({f"the columns of `{name}`": expected, "the new table": new})


def require_whole_data(graphs: Iterable[Any], allow_minibatch: bool = False) -> None:
    for variable in ancestors(graphs):
        if getattr(variable.tag, "overflowed", False):
            raise _overflow(variable.name)
        name, checksum = getattr(variable.tag, "borrowed", (None, None))
        if name and checksum != _checksum(variable.data):
            raise ValueError(
                f"`{name}` has changed since the model took it, and so large a table is not "
                f"copied. Build the model again, or give it `{name}.copy()`."
            )
        if not allow_minibatch and variable.owner and isinstance(variable.owner.op, MinibatchOp):
            raise ValueError(
                "Selection weighs each subset on all the rows, so its data cannot be a "
                "`pm.Minibatch`. Pass the whole data."
            )


def _overflows(value: Any) -> bool:
    """PyMC casts signed integers to int32, unless they come in a DataFrame."""
    array = np.array(value) if isinstance(value, list) else value
    if getattr(getattr(array, "dtype", None), "kind", None) != "i" or not array.size:
        return False
    return bool(array.min() < _INT32.min or array.max() > _INT32.max)


def _overflow(name: str) -> ValueError:
    return ValueError(
        f"`{name}` holds integers beyond 2**31, which `pm.Data` wraps around. Pass it as floats, "
        "with `.astype(float)`."
    )
