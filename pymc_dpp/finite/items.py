"""Items named by number or by label."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymc_dpp.kernels.inputs import describe, require_dense_fit
from pymc_dpp.linalg.arrays import NO_ITEMS, Ints, Subsets


def as_items(value: Any, name: str, n_items: int, labels: pd.Index | None = None) -> Ints:
    """Sorted item numbers, from numbers, from labels other than numbers, or from a mask."""
    if not isinstance(value, np.ndarray):
        single = isinstance(value, str) or not isinstance(value, Iterable)
        value = np.array([value] if single else list(value), dtype=object)
        value = pd.Series(value.ravel()).infer_objects().to_numpy().reshape(value.shape)
    if value.ndim > 1:
        raise ValueError(f"`{name}` must be a list of items, but its shape is {value.shape}.")
    value = value.reshape(-1)
    if not len(value):
        return NO_ITEMS
    if value.dtype.kind == "b":
        if len(value) != n_items:
            raise ValueError(f"`{name}` is a mask of {len(value)} entries for {n_items} items.")
        return np.flatnonzero(value)
    if value.dtype.kind not in "iuf":
        value = _positions(value, name, labels)
    items = np.sort(value)
    if not 0 <= items[0] <= items[-1] < n_items or (items.dtype.kind == "f" and (items % 1).any()):
        wrong = items[~np.isin(items, np.arange(n_items))][0]
        raise ValueError(f"`{name}` holds {wrong}, but items are numbered 0 to {n_items - 1}.")
    if (repeated := items[1:] == items[:-1]).any():
        item = describe(labels, int(items[repeated.argmax()]))
        raise ValueError(f"`{name}` names item {item} twice. It lists items, not indicators.")
    return items.astype(np.int64)


def named_items(value: Any, name: str, n_items: int, labels: pd.Index | None) -> Ints:
    """The same, but where the labels are numbers, numbers are labels."""
    if labels is not None and labels.dtype.kind in "iuf":
        listed = np.asarray(list(value) if isinstance(value, Iterable) else [value])
        value = listed if listed.dtype.kind == "b" else _positions(listed, name, labels)
    return as_items(value, name, n_items, labels)


def _positions(wanted: Any, name: str, labels: pd.Index | None) -> Ints:
    wanted = np.asarray(wanted).tolist()
    if labels is None:
        raise ValueError(f"`{name}` holds {wanted[0]!r}, but the items have no labels.")
    positions = labels.get_indexer(pd.Index(wanted))
    if (positions < 0).any():
        raise ValueError(
            f"`{name}` holds {wanted[positions.argmin()]!r}, which is no item's label."
        )
    return positions


def to_indicators(subsets: Iterable[Any], items: int | Iterable[Any]) -> Ints:
    """Turn lists of items into rows of 0s and 1s, for `observed=`.

    Parameters
    ----------
    subsets : iterable of lists
        Each lists labels or item numbers. Where the labels are numbers, numbers are labels.
    items : int or sequence
        The number of items, or their labels in order.

    Examples
    --------
    >>> to_indicators([["tea", "jam"], []], ["jam", "oil", "tea"])
    array([[1, 0, 1],
           [0, 0, 0]])
    """
    labels = None if isinstance(items, Integral | int) else pd.Index(list(items))
    n_items = int(items) if labels is None else len(labels)  # type: ignore[arg-type]
    if n_items < 1 or (labels is not None and labels.has_duplicates):
        raise ValueError("`items` must be a positive number, or labels that all differ.")
    rows = []
    for row, subset in enumerate(subsets):
        name = f"subsets[{row}]"
        if isinstance(subset, str) or not isinstance(subset, Iterable):
            raise ValueError(f"`{name}` must be a list of items, but it is {subset!r}.")
        rows.append(named_items(subset, name, n_items, labels))
    require_dense_fit((len(rows), n_items), "subsets")
    return Subsets.from_list(rows).to_indicators(n_items)
