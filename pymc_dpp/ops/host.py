"""Ops whose work is done by the frozen processes, so that each law is written once.

A frozen process keeps its factorisation between calls, which a compiled graph cannot, and its
loops are compiled already. Under numba the graph calls back to it, for a few microseconds.
"""

import itertools
import warnings
import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter

from pymc_dpp._compiled.arrays import Numbers
from pymc_dpp._compiled.memo import Memo, PicklesLightly
from pymc_dpp.kernels.symbolic import has_variables
from pymc_dpp.ops.graphs import evaluate
from pymc_dpp.ops.pytensor_internals import (
    NumbaOp,
    register_numba,
    rewrite_before_backends,
)

_NODES: weakref.WeakValueDictionary[int, Apply] = weakref.WeakValueDictionary()
_HANDLES = itertools.count()
MOST_FAILURES, MOST_FAILED_SHARE = 100, 0.01
"""Tuning takes a few wild steps. More than this means that the posterior itself is cut off."""


def give_up(error: Exception) -> None:
    message = (
        "The sampler keeps reaching values at which the law cannot be computed, so its draws would "
        f"miss part of the posterior. {error}"
    )
    warnings.warn(message, RuntimeWarning, stacklevel=1)  # nutpie drops any exception
    raise FloatingPointError(message) from error


class HostOp(PicklesLightly, NumbaOp):
    recomputed = ("_twins", "_calls", "_failures")
    _calls = _failures = 0

    @abstractmethod
    def compute(self, *inputs: Numbers) -> list[Any]:
        """One value per output."""

    def results(self, node: Apply, inputs: Any) -> tuple[Numbers, ...]:
        self._calls += 1
        try:
            values = self.compute(*inputs)
        except np.linalg.LinAlgError as error:
            self._count_failure(error)
            raise
        return tuple(
            np.asarray(value, dtype=output.type.dtype, order="C")
            for value, output in zip(values, node.outputs, strict=True)
        )

    def _count_failure(self, error: Exception) -> None:
        """NUTS turns a `LinAlgError` into a divergence, and drops its message."""
        self._failures += 1
        if self._failures >= max(MOST_FAILURES, MOST_FAILED_SHARE * self._calls):
            self._calls = self._failures = 0
            give_up(error)

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        for cell, value in zip(output_storage, self.results(node, inputs), strict=True):
            cell[0] = value


@node_rewriter([HostOp])
def load_jax_forms(fgraph: Any, node: Apply) -> None:
    """JAX is optional and slow to import, so wait until a graph is on its way there."""
    from pymc_dpp.ops.jax_forms import register_jax_form

    register_jax_form(HostOp)


rewrite_before_backends(load_jax_forms, "jax", position=46)


def _call(handle: int, inputs: tuple[Numbers, ...]) -> Any:
    node = _NODES[handle]
    results = node.op.results(node, inputs)
    return results if len(results) > 1 else results[0]


def _handle_for(op: HostOp, types: list[Any]) -> int:
    """That of an equal node if there is one, since its machine code is then in the cache."""
    for handle, twin in list(_NODES.items()):  # noqa: B007
        if twin.op == op and [output.type for output in twin.outputs] == types:
            break
    else:
        handle = next(_HANDLES)
        twin = _NODES[handle] = Apply(op, [], [kind() for kind in types])
    # The node itself may be a stand-in that dies at once, so the Op keeps a bare twin alive.
    op.__dict__.setdefault("_twins", set()).add(twin)
    return handle


def _host_call(op: HostOp, node: Apply) -> tuple[Any, str]:
    """Machine code holds a handle and no data, so its disk cache serves any kernel."""
    handle = _handle_for(op, [output.type for output in node.outputs])
    arrays = [
        numba.types.Array(numba.from_dtype(np.dtype(output.type.dtype)), output.type.ndim, "C")
        for output in node.outputs
    ]
    result_type = numba.types.Tuple(arrays) if len(arrays) > 1 else arrays[0]

    @numba.njit
    def call(*inputs: Numbers) -> Any:
        with numba.objmode(result=result_type):
            result = _call(handle, inputs)
        return result

    return call, f"{handle}, {result_type}"


register_numba(HostOp)(_host_call)


def prepared(function: Callable[..., Sequence[Any]], data: Sequence[Any]) -> list[Any]:
    """The results of a picklable NumPy function of fixed tensors, found as the graph is built."""
    values = [np.array(evaluate(tensor)) for tensor in data]
    results = [pt.constant(np.asarray(result, order="C")) for result in function(*values)]
    if not any(map(has_variables, data)):
        return results
    op = Prepared(function, len(data))
    return op(*data, *map(pt.constant, values), *results, return_list=True)


class Prepared(HostOp):
    """(*data, *their values at first, *the results at first) -> the present results.

    Compiled code calls the host only if `pm.set_data` has changed the data since.
    """

    def __init__(self, function: Callable[..., Sequence[Any]], n_data: int) -> None:
        self._function, self.n_data, self._last = function, n_data, Memo[Sequence[Any]]()

    def make_node(self, *inputs: Any) -> Apply:
        results = inputs[2 * self.n_data :]
        outputs = [pt.tensor(dtype=x.dtype, shape=(None,) * x.ndim) for x in results]
        return Apply(self, list(inputs), outputs)

    def present_shapes(self, node: Apply, shapes: Any) -> list[Any]:
        """For JAX, which checks them. PyTensor must not rely on them: new data may change them."""
        return list(shapes[2 * self.n_data :])

    def compute(self, *inputs: Numbers) -> list[Any]:
        data, results = inputs[: self.n_data], inputs[2 * self.n_data :]
        if not all(map(np.array_equal, data, inputs[self.n_data :])):
            results = tuple(self._last.get(data, lambda: self._function(*data)))
        return list(map(np.array, results))  # the graph may overwrite them

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        data = [grad_not_implemented(self, *pair) for pair in enumerate(inputs[: self.n_data])]
        return data + [disconnected_type() for _ in inputs[self.n_data :]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [
            [position < self.n_data] * len(node.outputs) for position in range(len(node.inputs))
        ]


@register_numba(Prepared)
def _prepared_call(op: Prepared, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    on_host, key = _host_call(op, node)
    names = [f"x{position}" for position in range(len(node.inputs))]
    pairs = zip(names[: op.n_data], names[op.n_data :], strict=False)
    scope = {"np": np, "on_host": on_host}
    exec(
        f"def prepared({', '.join(names)}):\n"
        f"    if {' and '.join(f'np.array_equal({now}, {then})' for now, then in pairs)}:\n"
        f"        return {', '.join(f'{name}.copy()' for name in names[2 * op.n_data :])}\n"
        f"    return on_host({', '.join(names)})\n",
        scope,
    )
    return numba.njit(scope["prepared"]), f"{key}, {op.n_data}"
