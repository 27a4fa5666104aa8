"""Items that a user names."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_dpp.finite.items import _positions, as_items
from pymc_dpp.linalg.arrays import Ints


def named_items(value: Any, name: str, n_items: int, labels: pd.Index | None) -> Ints:
    """Where the labels are numbers, numbers are labels."""
    if labels is not None and labels.dtype.kind in "iuf" and np.asarray(value).dtype.kind != "b":
        value = _positions(np.ravel(value), name, labels)
    return as_items(value, name, n_items, labels)
