"""The log-determinants by which points repel each other, each with its gradient."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter

from pymc_dpp.linalg.arrays import Floats, Numbers
from pymc_dpp.linalg.gaps import log_gaps, repulsion
from pymc_dpp.linalg.gaussian_gram import log_gaussian_gram, log_mean_gram
from pymc_dpp.linalg.vandermonde import log_vandermonde
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.pytensor_internals import rewrite_before_backends


class WithGradient(HostOp):
    """x -> (a number for each member of the batch, its gradient)."""

    __props__: tuple[str, ...] = ()
    core_ndim: ClassVar[int]

    @abstractmethod
    def measure(self, member: Floats) -> tuple[float, Any]: ...

    def as_graph(self, x: Any) -> Any:
        """The value in plain PyTensor, for second derivatives; None if there is no such form."""

    def make_node(self, x: Any) -> Apply:
        batch = x.type.shape[: x.ndim - self.core_ndim]
        return Apply(self, [x], [pt.tensor(dtype="float64", shape=batch), x.type()])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0][: len(shapes[0]) - self.core_ndim], shapes[0]]

    def compute(self, *inputs: Numbers) -> list[Any]:
        x = np.array(inputs[0], order="C")
        if x.ndim == self.core_ndim:
            return list(self.measure(x))
        values, gradients = np.empty(x.shape[: x.ndim - self.core_ndim]), np.empty(x.shape)
        for index in np.ndindex(values.shape):
            values[index], gradients[index] = self.measure(x[index])
        return [values, gradients]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        [x], (of_value, of_gradient), total = inputs, cotangents, pt.zeros_like(inputs[0])
        if not isinstance(of_value.type, DisconnectedType):
            total += pt.shape_padright(of_value, self.core_ndim) * outputs[1]
        if not isinstance(of_gradient.type, DisconnectedType):
            if (value := self.as_graph(x)) is None:
                return [grad_not_implemented(self, 0, x)]
            total += pt.grad(None, x, known_grads={pt.grad(value.sum(), x): of_gradient})
        return [total]


def log_pairs(distance: Callable[..., Any], *coordinates: Any) -> Any:
    """The sum over pairs of the log of a symmetric function of their differences."""
    same = pt.eye(coordinates[0].shape[-1], dtype="bool")
    differences = [pt.switch(same, 1.0, x[..., :, None] - x[..., None, :]) for x in coordinates]
    return pt.switch(same, 0.0, pt.log(distance(*differences))).sum(axis=(-2, -1)) / 2


class LogGaps(WithGradient):
    """The sum of the logs of all gaps between points on a line, in O(n) memory."""

    core_ndim = 1

    def measure(self, member: Floats) -> tuple[float, Any]:
        return log_gaps(member), repulsion(member)

    def as_graph(self, x: Any) -> Any:
        return log_pairs(pt.abs, x)


@node_rewriter([LogGaps])
def log_gaps_as_a_matrix(fgraph: Any, node: Apply) -> list[Any]:
    """JAX can then compile and differentiate it, with no call to the host."""
    value = node.op.as_graph(x := node.inputs[0])
    return [value, pt.grad(value.sum(), x)]


rewrite_before_backends(log_gaps_as_a_matrix, "jax", position=0.9)


class LogVandermonde(WithGradient):
    core_ndim = 2

    def measure(self, member: Floats) -> tuple[float, Any]:
        return log_vandermonde(member)


class LogGaussianGram(WithGradient):
    core_ndim = 2

    def measure(self, member: Floats) -> tuple[float, Any]:
        try:
            return log_gaussian_gram(member)
        except FloatingPointError:  # a wild leapfrog step must diverge, and not end the run
            return np.nan, np.zeros(member.shape)

    def as_graph(self, x: Any) -> Any:
        squares = ((x[..., :, None, :] - x[..., None, :, :]) ** 2).sum(axis=-1)
        return pt.linalg.slogdet(pt.exp(-squares / 2))[1]


class LogMeanGram(WithGradient):
    """lengthscale / sigma -> the log of `GaussianKDPP`'s normaliser."""

    __props__ = ("k", "dimension")
    core_ndim = 0

    def __init__(self, k: int, dimension: int) -> None:
        self.k, self.dimension = k, dimension

    def measure(self, member: Floats) -> tuple[float, Any]:
        return log_mean_gram(float(member), self.k, self.dimension)
