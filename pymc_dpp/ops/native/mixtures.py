"""A mixture's sum over components, without those of weight 0, and on vector lanes."""

from functools import cache
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.scalar import Add
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.special import LogSumExp

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.jit import compiled
from pymc_dpp._compiled.lanes import WIDTH, exp, load, log, padded, spread, store, where_above
from pymc_dpp.ops.numba_internals import at_address
from pymc_dpp.ops.pytensor_internals import NumbaOp, register_numba

_LOWEST = -1e300


@compiled
def _log_sums(terms: Floats) -> Floats:
    n_rows, length = terms.shape
    if length < WIDTH:
        wide = np.zeros((n_rows, WIDTH))
        for row in range(n_rows):
            for column in range(length):
                wide[row, column] = terms[row, column]
        terms = wide
    width = terms.shape[1]
    result = np.empty(width)
    for block in range(0, padded(width), WIDTH):
        start = min(block, width - WIDTH)  # the last lanes overlap those before
        top, total, flaws = spread(_LOWEST), spread(0.0), spread(0.0)
        for row in range(n_rows):
            term = load(terms, row * width + start)
            top = where_above(term, top, term, top)
            flaws += where_above(term, 0.0, 0.0, where_above(1.0, term, 0.0, term))  # NaN stays
        for row in range(n_rows):
            total += exp(load(terms, row * width + start) - top)
        store(result, start, where_above(total, 0.5, top + log(total), -np.inf) + flaws)
    return result[:length]


class LogSums(NumbaOp):
    """The log of the sum of the exponentials of a matrix's rows."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.dvector(shape=inputs[0].type.shape[1:])])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = _log_sums(np.ascontiguousarray(inputs[0]))

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0][1:]]


@register_numba(LogSums)
def _numba_form(op: LogSums, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    call, symbol = at_address(_log_sums, (numba.types.Array(numba.float64, 2, "C"),))

    @numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def log_sums(terms: Floats) -> Floats:
        return call((np.ascontiguousarray(terms),))

    return log_sums, symbol


def _addends(term: Any) -> list[Any]:
    op = term.owner and term.owner.op
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, Add):
        return [part for addend in term.owner.inputs for part in _addends(addend)]
    return [term]


@node_rewriter([LogSumExp])
def _without_zeros(fgraph: Any, node: Apply) -> list[Any] | None:
    [terms] = node.inputs
    if (terms.ndim, terms.dtype, len(node.op.axis)) != (2, "float64", 1):
        return None
    summed = node.op.axis[0] % 2
    log_weights = [x for x in _addends(terms) if x.type.broadcastable == (summed == 1, summed == 0)]
    if not log_weights:
        return None
    kept = pt.flatnonzero(pt.neq(pt.add(0.0, *log_weights).squeeze(1 - summed), -np.inf))
    checks: list[Apply] = []  # they go last, since each would part the loops around it

    @cache
    def gather(x: Any, axis: int) -> Any:
        """The kept entries of that axis, which comes first, computed from those of the inputs."""
        op, order = x.owner and x.owner.op, [axis, *(k for k in range(x.ndim) if k != axis)]
        if x.type.broadcastable[axis]:
            return x.dimshuffle(order)
        if x in log_weights:  # they are computed in full anyway
            return x.dimshuffle(order)[kept]
        if isinstance(op, CheckParameterValue):
            checks.append(x.owner)
            return gather(x.owner.inputs[0], axis)
        if isinstance(op, Elemwise) and len(x.owner.outputs) == 1:
            return op(*(gather(part, axis) for part in x.owner.inputs))
        if isinstance(op, DimShuffle):
            source = op.new_order[axis]
            places = [source, *(k for k in range(op.input_ndim) if k != source)]
            moved = [op.new_order[k] for k in order]
            inner = gather(x.owner.inputs[0], source)
            return inner.dimshuffle([k if k == "x" else places.index(k) for k in moved])
        if isinstance(op, Sum) and op.axis and min(op.axis) > axis:  # over a point's coordinates
            return gather(x.owner.inputs[0], axis).sum(op.axis)
        return x.dimshuffle(order)[kept]

    result = LogSums()(gather(terms, summed))
    for check in checks:
        result = check.op(result, *check.inputs[1:])
    return [node.outputs[0].type.filter_variable(result)]


def with_sparse_mixtures(graph: Any) -> Any:
    """The same value, where sums over components skip those with a log-weight of -inf."""
    return rewrite_graph(clone_replace(graph), (), custom_rewrite=dfs_rewriter(_without_zeros))
