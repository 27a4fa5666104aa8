"""How this package compiles with numba, and keeps the disk cache fresh."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache

# Sums may be reordered so that they vectorise. Infinities and NaN keep their meaning.
_FASTMATH = {"contract", "reassoc", "nsz"}


class _DependencyCache(FunctionCache):
    """Numba's cache, which by itself misses a change in a callee from another file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = hashlib.sha256(Path(inspect.getfile(function)).read_bytes())
        for value in function.__globals__.values():
            if isinstance(cache := getattr(value, "_cache", None), _DependencyCache):
                digest.update(cache.digest)
        self.digest: bytes = digest.digest()

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), self.digest


def _compile[F: Callable[..., Any]](function: F, **options: Any) -> F:
    dispatcher = numba.njit(
        function, fastmath=_FASTMATH, error_model="numpy", no_cfunc_wrapper=True, **options
    )
    dispatcher._cache = _DependencyCache(function)
    return cast(F, dispatcher)


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, or that allocates."""
    return _compile(function, _nrt=True)


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compile a part of an inner loop: it cannot allocate, so it counts no references."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True, forceinline=True)


def routine[F: Callable[..., Any]](function: F) -> F:
    """The same, for a part too long to be worth copying into each caller."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True)
