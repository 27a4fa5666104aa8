"""The log-determinants by which points repel each other, each with its gradient."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter

from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp._compiled.jit import compiled
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.numba_internals import at_address
from pymc_dpp.ops.pytensor_internals import register_numba, rewrite_before_backends
from pymc_dpp.points.determinants.gaussian_gram import log_gaussian_gram, log_mean_gram
from pymc_dpp.points.determinants.pairs import (
    log_chords,
    log_gaps,
    log_squared_distances,
    repulsion,
)
from pymc_dpp.points.determinants.vandermonde import log_waves


class WithGradient(HostOp):
    """x -> (a number for each member of the batch, its gradient).

    `measure` is compiled, and maps (one member, *constants) to both. nutpie runs it without the
    GIL, so nothing under it may call `allow_interrupt`. A constant is known by its shape.
    """

    __props__ = ("label", "shapes")

    def __init__(self, measure: Any, core_ndim: int, *constants: Any) -> None:
        self.measure, self.core_ndim, self.constants = measure, core_ndim, constants
        self.label, self.shapes = measure.__name__, tuple(np.shape(c) or c for c in constants)

    def make_node(self, x: Any) -> Apply:
        batch = x.type.shape[: x.ndim - self.core_ndim]
        return Apply(self, [x], [pt.tensor(dtype="float64", shape=batch), x.type()])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0][: len(shapes[0]) - self.core_ndim], shapes[0]]

    def compute(self, *inputs: Numbers) -> list[Any]:
        x = np.array(inputs[0], order="C")
        values, gradients = np.empty(x.shape[: x.ndim - self.core_ndim]), np.empty(x.shape)
        for index in np.ndindex(values.shape):
            values[index], gradients[index] = self.measure(x[index], *self.constants)
        return [values, gradients]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        [x], (of_value, of_gradient), total = inputs, cotangents, pt.zeros_like(inputs[0])
        if not isinstance(of_value.type, DisconnectedType):
            total += pt.shape_padright(of_value, self.core_ndim) * outputs[1]
        if not isinstance(of_gradient.type, DisconnectedType):
            if self.measure not in _GRAPHS:
                return [grad_not_implemented(self, 0, x)]
            value = _GRAPHS[self.measure](x, *self.constants)
            total += pt.grad(None, x, known_grads={pt.grad(value.sum(), x): of_gradient})
        return [total]


@register_numba(WithGradient)
def _numba_form(op: WithGradient, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    """A call to the host would take the interpreter's lock, which slows nutpie several times."""
    constants, batch_ndim = op.constants, node.outputs[0].ndim
    member = numba.types.Array(numba.float64, op.core_ndim, "C")
    call, symbol = at_address(op.measure, (member, *map(numba.typeof, constants)))

    def of_one(x: Floats) -> tuple[Floats, Floats]:
        value, gradient = call((np.ascontiguousarray(x), *constants))
        return np.array(value), gradient

    def of_each(x: Floats) -> tuple[Floats, Floats]:
        values = np.empty(x.shape[:batch_ndim])
        members = x.copy().reshape((values.size, *x.shape[batch_ndim:]))
        flat, gradients = values.reshape(values.size), np.empty(members.shape)
        for number in range(len(members)):
            flat[number], gradient = call((members[number], *constants))
            for place, slope in enumerate(gradient.flat):
                gradients[number].flat[place] = slope
        return values, gradients.reshape(x.shape)

    jit = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return jit(of_each if batch_ndim else of_one), f"{op}, {batch_ndim}, {symbol}"


def _log_pairs(distance: Callable[..., Any], *coordinates: Any) -> Any:
    """The sum over pairs of the log of a symmetric function of their differences."""
    same = pt.eye(coordinates[0].shape[-1], dtype="bool")
    differences = [pt.switch(same, 1.0, x[..., :, None] - x[..., None, :]) for x in coordinates]
    return pt.switch(same, 0.0, pt.log(distance(*differences))).sum(axis=(-2, -1)) / 2


@compiled
def log_gaps_and_repulsion(points: Floats) -> tuple[float, Floats]:
    return log_gaps(points), repulsion(points)


@compiled
def log_mean_gram_of(pair: Floats, dimension: int) -> tuple[float, Floats]:
    """(lengthscale / sigma, k) -> the log of `GaussianKDPP`'s normaliser."""
    value, slope = log_mean_gram(pair[0], int(pair[1]), dimension) if pair[1] else (0.0, 0.0)
    return value, np.array([slope, 0.0])


def _waves_graph(x: Any, frequencies: Floats) -> Any:
    angles = 2 * np.pi * x @ frequencies.T
    return pt.linalg.slogdet(pt.cos(angles) + pt.sin(angles))[1]


def _gram_graph(x: Any) -> Any:
    squares = ((x[..., :, None, :] - x[..., None, :, :]) ** 2).sum(axis=-1)
    return pt.linalg.slogdet(pt.exp(-squares / 2))[1]


_PAIR_GRAPHS: dict[Any, Callable[..., Any]] = {
    log_gaps_and_repulsion: lambda x: _log_pairs(pt.abs, x),
    log_chords: lambda x: _log_pairs(lambda angle: 2 * pt.abs(pt.sin(angle / 2)), x),
    log_squared_distances: lambda x: _log_pairs(lambda u, v: u**2 + v**2, x[..., 0], x[..., 1]),
}
_GRAPHS: dict[Any, Any] = {**_PAIR_GRAPHS, log_waves: _waves_graph, log_gaussian_gram: _gram_graph}
"""The measures that can be written in plain PyTensor, for second derivatives."""


@node_rewriter([WithGradient])
def pairs_as_a_matrix(fgraph: Any, node: Apply) -> list[Any] | None:
    """JAX can then compile and differentiate it, with no call to the host."""
    if node.op.measure not in _PAIR_GRAPHS:
        return None
    value = _PAIR_GRAPHS[node.op.measure](x := node.inputs[0])
    return [value, pt.grad(value.sum(), x)]


rewrite_before_backends(pairs_as_a_matrix, "jax", position=0.9)
