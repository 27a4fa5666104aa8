"""How this package compiles with numba.

| Decorator   | Called from    | May allocate | Its machine code                               |
|-------------|----------------|--------------|------------------------------------------------|
| `compiled`  | anywhere       | yes          | is kept on disk                                |
| `on_demand` | compiled code  | no           | is made when first reached, and kept on disk   |
| `routine`   | compiled code  | no           | is part of each of the above that calls it     |
| `inner`     | compiled code  | no           | is copied into each place that calls it        |
"""

import contextlib
import gc
import hashlib
import importlib
import inspect
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic, is_jitted

from pymc_dpp._compiled import waiting
from pymc_dpp._compiled.parts import PartCompiler, PartsOnly

# Sums may be reordered so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS = {
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "forceinline": False,  # or it would be taken from whichever caller came first
    "no_cfunc_wrapper": True,
    "nopython": True,
}
_PART = {"_nrt": False, "no_cpython_wrapper": True}
_YOUNG_ONLY = 20_000, 10, 10**6
"""The collector's thresholds while compiling: a full collection would walk through all of PyMC."""
_RESULTS = {None: types.none, bool: types.boolean, int: types.int64, float: types.float64}

_SOURCES = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_GENERATORS = hashlib.sha256(b"".join(one for one in _SOURCES if b"from numba" in one))


def _digest(function: Callable[..., Any]) -> bytes:
    """Of all that the machine code holds. Numba's own key follows only the function's file.

    That is the files here that generate code, that file, the compiled functions that it can call,
    and the numbers that it imports, such as tolerances.
    """
    digest = _GENERATORS.copy()
    digest.update(Path(inspect.getfile(function)).read_bytes())
    for name, value in function.__globals__.items():
        if is_jitted(value):
            digest.update(getattr(value, "digest", b""))
        elif isinstance(value, int | float):
            digest.update(f"{name}={value!r}".encode())
    return digest.digest()


class _Compilation(PartsOnly):
    """Times this package's compilation, and tells the user once it has taken a while."""

    seconds, since = 0.0, 0.0

    def on_start(self, started: Any) -> None:
        super().on_start(started)
        self.since = self.since or time.monotonic()
        if self.seconds + time.monotonic() - self.since > waiting.PATIENCE:
            waiting.tell_of_compiling()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        thresholds = gc.get_threshold()
        gc.set_threshold(*_YOUNG_ONLY)
        try:
            with event.install_listener("numba:compile", self):
                yield
        finally:
            if self.since:
                self.seconds, self.since = self.seconds + time.monotonic() - self.since, 0.0
            gc.set_threshold(*thresholds)


compiling = _Compilation()
"""The context for all that the package has numba compile, a model's graphs included."""


class _Whole(CPUDispatcher):
    """A function with machine code of its own, in a file for each digest and signature.

    Numba's one index for all signatures can be garbled by two chains that write to it at once.
    """

    digest: bytes

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, compiling():
            function, name = self.py_func, self.py_func.__qualname__
            key = hashlib.sha256(self.digest + str(signature).encode()).hexdigest()
            function.__qualname__ += f".{key[:12]}"  # it names the cache's files
            try:
                with contextlib.suppress(RuntimeError):  # no folder is writable
                    self.enable_caching()
            finally:
                function.__qualname__ = name
            return super().compile(signature)

    def __reduce__(self) -> str:
        return str(self.py_func.__qualname__)


class _Compiled(_Whole):
    @cached_property
    def _part(self) -> Any:
        return routine(self.py_func, _nrt=True)

    @property
    def _numba_type_(self) -> Any:
        """What compiled code sees under this name."""
        return types.Dispatcher(self._part)


class _OnDemand(_Whole):
    @cached_property
    def _numba_type_(self) -> Any:
        call = _call_on_demand(self.py_func)
        self.typingctx.refresh()
        return self.typingctx.resolve_value_type(call)


def _made(kind: Any, function: Callable[..., Any], pipeline: Any, options: dict[str, Any]) -> Any:
    dispatcher = kind(function, targetoptions=_OPTIONS | options, pipeline_class=pipeline)
    dispatcher.digest = _digest(function)
    return dispatcher


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, or that allocates."""
    return cast(F, _made(_Compiled, function, Compiler, {"_nrt": True}))


def routine[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile a part of a loop: it cannot allocate, so it counts no references."""
    return cast(F, _made(CPUDispatcher, function, PartCompiler, _PART | options))


def inner[F: Callable[..., Any]](function: F) -> F:
    """The same, for a part short enough to be copied into each caller."""
    return routine(function, forceinline=True)


def on_demand[F: Callable[..., Any]](function: F) -> F:
    """A routine that many models never reach, or a long one that several functions call.

    It takes its arguments by position, and is annotated to return a bool, an int, a float or None.
    """
    return cast(F, _made(_OnDemand, function, Compiler, _PART))


def _address(module: str, name: str, signature: Any) -> int:
    function = getattr(importlib.import_module(module), name)
    function.compile(signature)
    made = function.overloads[signature.args]
    return int(made.library.get_pointer_to_function(made.fndesc.llvm_func_name))


def _call_on_demand(function: Callable[..., Any]) -> Any:
    """A call through a pointer, which Python fills in the first time."""
    result = _RESULTS[function.__annotations__["return"]]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds, convention = tuple(signature.args[0]), context.call_conv
        pointer = convention.get_function_type(result, kinds).as_pointer()
        slot = ir.GlobalVariable(builder.module, pointer, builder.module.get_unique_name("slot"))
        slot.linkage, slot.initializer = "internal", pointer(None)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
            find = partial(_address, function.__module__, function.__name__, result(*kinds))
            builder.store(builder.bitcast(_ask_python(context, builder, find), pointer), slot)
        callee, arguments = builder.load(slot), cgutils.unpack_tuple(builder, *values)
        status, value = convention.call_function(builder, callee, result, kinds, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    @intrinsic
    def call(typing_context: Any, *kinds: Any) -> Any:
        return result(types.StarArgTuple.from_types(kinds)), generate

    return call


def _ask_python(context: Any, builder: Any, find: Callable[[], int]) -> Any:
    python = context.get_python_api(builder)
    lock = python.gil_ensure()
    question = python.unserialize(python.serialize_object(find))
    answer = python.call_function_objargs(question, [])
    python.decref(question)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, answer)):
        python.gil_release(lock)
        context.call_conv.return_exc(builder)
    address = python.long_as_voidptr(answer)
    python.decref(answer)
    python.gil_release(lock)
    return address


def raise_if(context: Any, builder: Any, value: Any) -> None:
    """Unless `value` is zero, leave with the exception that Python has already set."""
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, value)):
        context.call_conv.return_exc(builder)


@intrinsic
def allow_interrupt(typing_context: Any) -> Any:
    """Raise KeyboardInterrupt if Ctrl-C was pressed. It takes nanoseconds, and needs the GIL."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        check = cgutils.get_or_insert_function(builder.module, kind, "PyErr_CheckSignals")
        raise_if(context, builder, builder.call(check, []))
        return context.get_dummy_value()

    return types.none(), generate


def hides_interrupt(error: BaseException | None) -> bool:
    """Numba turns a Ctrl-C that lands while it hands an array to Python into a SystemError."""
    if error is None:
        return False
    lost = isinstance(error, KeyboardInterrupt) or "_numba_unpickle" in str(error)
    return lost or hides_interrupt(error.__cause__ or error.__context__)
