"""Reuse of a result for as long as the arrays behind it keep their values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Memo[T]:
    """Remembers one result. It compares copies, because PyMC overwrites arrays in place."""

    def __init__(self) -> None:
        self._entry: tuple[list[Any], T] | None = None

    def get(self, arrays: Sequence[Any], build: Callable[[], T]) -> T:
        key = [(array.shape, array.tobytes()) for array in map(np.asarray, arrays)]
        entry = self._entry  # read once: nutpie's chains are threads
        if entry is None or entry[0] != key:
            entry = self._entry = key, build()
        return entry[1]
