"""The logistic functions, and the others that likelihoods apply to each row.

PyTensor's own go one entry at a time, and take four times as long.
"""

import math
from typing import Any

import numba
import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.scalar.basic import Exp, Log
from pytensor.scalar.math import GammaLn, Sigmoid, Softplus
from pytensor.tensor.elemwise import Elemwise

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.jit import compiled
from pymc_dpp._compiled.lanes import WIDTH, exp, load, log, padded, store, where_above
from pymc_dpp.ops.pytensor_internals import NumbaOp, register_numba

_REMEMBERED = 256


@compiled
def _padded_copy(values: Floats) -> Floats:
    result = np.ones(padded(len(values)))
    for index in range(len(values)):
        result[index] = values[index]
    return result


@compiled
def _logistic(values: Floats, softplus: bool) -> Floats:
    result = _padded_copy(values)
    for start in range(0, len(result), WIDTH):
        x = load(result, start)
        small = exp(where_above(x, 0.0, 0.0 - x, x))
        whole = 1.0 + small
        if softplus:  # the second term restores what the sum rounded away
            y = where_above(x, 0.0, x, 0.0) + (log(whole) + (small - (whole - 1.0)) / whole)
        else:
            y = where_above(x, 0.0, 1.0, small) / whole
        store(result, start, where_above(x, 0.0, y, where_above(1.0, x, y, x)))  # NaN stays
    return result[: len(values)]


@compiled
def _exp_or_log(values: Floats, is_log: bool) -> Floats:
    result, (low, high) = _padded_copy(values), (1e-300, 1e300) if is_log else (-700.0, 700.0)
    for start in range(0, len(result), WIDTH):
        store(result, start, log(load(result, start)) if is_log else exp(load(result, start)))
    for index in range(len(values)):
        if not low < values[index] < high:  # the lanes do not reach so far
            result[index] = np.log(values[index]) if is_log else np.exp(values[index])
    return result[: len(values)]


@compiled
def _log_gamma(values: Floats, _: bool) -> Floats:
    """Counts plus a dispersion take few values, so it remembers the last for each whole part."""
    result, known = np.empty(len(values)), np.full((_REMEMBERED, 2), -1.0)
    for index, value in enumerate(values):
        if not 0 < value < 2.0**52:
            result[index] = math.lgamma(value)
            continue
        slot = int(value) % _REMEMBERED
        if known[slot, 0] != value:
            known[slot, 0], known[slot, 1] = value, math.lgamma(value)
        result[index] = known[slot, 1]
    return result


_FORMS = {
    Sigmoid: (_logistic, False),
    Softplus: (_logistic, True),
    Exp: (_exp_or_log, False),
    Log: (_exp_or_log, True),
    GammaLn: (_log_gamma, False),
}


class ByRows(NumbaOp):
    """One of PyTensor's scalar functions, of a vector."""

    __props__ = ("function",)

    def __init__(self, function: type) -> None:
        self.function = function

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [inputs[0].type()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        form, flag = _FORMS[self.function]
        output_storage[0][0] = form(inputs[0], flag)

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return list(shapes)


@register_numba(ByRows)
def _numba_form(op: ByRows, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    form, flag = _FORMS[op.function]

    @numba.njit
    def by_rows(values: Floats) -> Floats:
        return form(values, flag)

    return by_rows, f"{op.function.__name__}, {vars(form)['digest']}"


@node_rewriter([Elemwise])
def _on_lanes(fgraph: Any, node: Apply) -> list[Any] | None:
    function, values = type(node.op.scalar_op), node.inputs[0]
    if function in _FORMS and (values.broadcastable, values.dtype) == ((False,), "float64"):
        return [ByRows(function)(values)]
    return None


on_lanes = dfs_rewriter(_on_lanes)
