"""Every use of PyTensor's numba backend below its public interface."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.types.function_type import CompileResultWAP
from pytensor.compile import optdb
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import dfs_rewriter

from pymc_dpp._compiled.jit import compiling

_WAITING_FORMS: list[tuple[type, Callable[..., Any]]] = []


def register_numba(op_type: type) -> Callable[[Callable[..., tuple[Any, str]]], None]:
    """Register `form(op, node) -> (function, key)`. The disk cache follows the form's source."""

    def register(form: Callable[..., tuple[Any, str]]) -> None:
        source = Path(inspect.getfile(form)).read_bytes()

        def keyed(op: Any, node: Any, **kwargs: Any) -> tuple[Any, str]:
            function, key = form(op, node)
            return function, hashlib.sha256(source + key.encode()).hexdigest()

        _WAITING_FORMS.append((op_type, keyed))

    return register


def install_numba_forms() -> None:
    """PyTensor's numba backend is slow to import, so forms wait until there is an Op."""
    from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

    while _WAITING_FORMS:
        op_type, form = _WAITING_FORMS.pop()
        register_funcify_and_cache_key(op_type)(form)


class NumbaOp(Op):
    """An Op that has a form under `register_numba`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        install_numba_forms()  # here, since unpickling skips `__init__`
        return super().__new__(cls)


def rewrite_before_backends(rewriter: Any, *backends: str, position: float = 45) -> None:
    """Apply it before random variables are made in-place and handed to a backend."""
    name = f"{rewriter.__name__}_{id(rewriter)}"  # a reloaded module has new Ops beside the old
    optdb.register(name, dfs_rewriter(rewriter), *backends, position=position)


def jitted(function: Any) -> Any:
    """The numba function inside a PyTensor function. It returns a tuple of the outputs."""
    return function.vm.jit_fn


def c_function_around(function: Any, body: str, signature: Any, **scope: Any) -> Any:
    """A C function of `addresses` and `table`, whose `body` calls a PyTensor function as `graph`.

    It is kept on disk if that function can be, and then nothing else is compiled.
    """
    from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src
    from pytensor.link.numba.dispatch.basic import numba_njit

    source = jitted(function).py_func
    name = "numba_funcified_fgraph_entry"  # PyTensor silences the warning that it is not cached
    text = f"def {name}(addresses, table):\n{body}"
    key = CACHED_SRC_FUNCTIONS.get(source)
    key = key and hashlib.sha256(f"{key}{text}".encode()).hexdigest()
    scope |= {"graph": numba_njit(source), "__name__": __name__}
    entry = compile_numba_function_src(text, name, scope, cache_key=key)
    # A `numba.cfunc` from the disk frees the Python objects that its calls back to Python read.
    options = {"cache": key is not None, "no_cpython_wrapper": True, "no_cfunc_wrapper": False}
    with compiling():
        return CompileResultWAP(numba.njit(**options)(entry).get_compile_result(signature))
