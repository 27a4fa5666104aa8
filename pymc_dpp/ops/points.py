"""The Ops behind the laws on points."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.random.op import RandomVariable

from pymc_dpp.continuous.ensemble import Ensemble
from pymc_dpp.continuous.polynomial import normalisers
from pymc_dpp.linalg.arrays import Numbers
from pymc_dpp.linalg.gaps import log_gaps, repulsion
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.pytensor_internals import rewrite_before_backends
from pymc_dpp.ops.random import HostRV

_MOST_POINTS_IN_A_MATRIX = 24
"""Up to here, n² logarithms in the graph cost less than a call to the host."""


class EnsembleRV(HostRV):
    """Draws of a frozen ensemble, or its typical points."""

    __props__ = (*RandomVariable.__props__, "n", "starts")
    frozen: type[Ensemble]

    def __init__(self, n: int, starts: bool = False, inplace: bool = False, **_: Any) -> None:
        self.n, self.starts = n, starts
        cores = ",".join("(p)" if name == "potential" else "()" for name in self.frozen.names)
        signature = f"{cores}->({'n,d' if self.frozen.point_shape else 'n'})"
        name = type(self).__name__.removesuffix("RV")
        super().__init__(name=name, signature=signature, dtype="float64", inplace=inplace)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> list[Any]:
        return [pt.constant(length, dtype="int64") for length in (self.n, *self.frozen.point_shape)]

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        law = self.frozen(self.n, *values)
        return law.draw(None if self.starts else rng, law.batch_shape if size is None else size)


def log_pairs(distance: Callable[..., Any], *coordinates: Any) -> Any:
    """The sum over pairs of the log of a symmetric function of their differences."""
    same = pt.eye(coordinates[0].shape[-1], dtype="bool")
    differences = [pt.switch(same, 1.0, x[..., :, None] - x[..., None, :]) for x in coordinates]
    return pt.switch(same, 0.0, pt.log(distance(*differences))).sum(axis=(-2, -1)) / 2


def _matrix_log_gaps(x: Any) -> list[Any]:
    value = log_pairs(pt.abs, x)
    return [value, pt.grad(value.sum(), x)]


class LogGaps(HostOp):
    """points -> (the sum of the logs of all gaps, its gradient), in O(n) memory."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [pt.tensor(dtype="float64", shape=x.type.shape[:-1]), x.type()])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0][:-1], shapes[0]]

    def compute(self, *inputs: Numbers) -> list[Any]:
        [x] = inputs
        rows = np.array(x, order="C").reshape(-1, x.shape[-1])
        values, gradients = np.empty(len(rows)), np.empty(rows.shape)
        for number, row in enumerate(rows):
            values[number], gradients[number] = log_gaps(row), repulsion(row)
        return [values.reshape(x.shape[:-1]), gradients.reshape(x.shape)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        [x], (of_value, of_gradient), total = inputs, cotangents, pt.zeros_like(inputs[0])
        if not isinstance(of_value.type, DisconnectedType):
            total += of_value[..., None] * outputs[1]
        if not isinstance(of_gradient.type, DisconnectedType):
            total += pt.grad(None, x, known_grads={_matrix_log_gaps(x)[1]: of_gradient})
        return [total]


@node_rewriter([LogGaps])
def log_gaps_as_a_matrix(fgraph: Any, node: Apply) -> list[Any]:
    """JAX can then compile and differentiate it, with no call to the host."""
    return _matrix_log_gaps(node.inputs[0])


rewrite_before_backends(log_gaps_as_a_matrix, "jax", position=0.9)


class LogNormaliser(HostOp):
    """(beta, potential) -> the log of `BetaEnsemble`'s normaliser, or its gradient in potential."""

    __props__ = ("n", "gradient")

    def __init__(self, n: int, gradient: bool = False) -> None:
        self.n, self.gradient = n, gradient

    def make_node(self, beta: Any, potential: Any) -> Apply:
        like = beta[..., None] * potential
        return Apply(self, [beta, potential], [(like if self.gradient else like[..., 0]).type()])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        batch = pt.broadcast_shape(shapes[0], shapes[1][:-1], arrays_are_shapes=True)
        return [(*batch, shapes[1][-1]) if self.gradient else batch]

    def compute(self, *inputs: Numbers) -> list[Any]:
        return [normalisers(self.n, *inputs)[self.gradient]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        beta, potential = inputs
        if self.gradient:
            return [grad_not_implemented(self, index, x) for index, x in enumerate(inputs)]
        slopes = cotangents[0][..., None] * LogNormaliser(self.n, gradient=True)(beta, potential)
        spread = potential + pt.zeros_like(beta)[..., None]  # its gradient sums over the batch
        return [
            grad_not_implemented(self, 0, beta),
            pt.grad(None, potential, known_grads={spread: slopes}),
        ]


def _log_gaps(x: Any, n: int) -> Any:
    return log_pairs(pt.abs, x) if n <= _MOST_POINTS_IN_A_MATRIX else LogGaps()(x)[0]


PYTENSOR = SimpleNamespace(
    abs=pt.abs,
    log=pt.log,
    log1p=pt.log1p,
    sin=pt.sin,
    sqrt=pt.sqrt,
    gammaln=pt.gammaln,
    log_gaps=_log_gaps,
    log_pairs=log_pairs,
    length=lambda tensor: tensor.type.shape[-1],
    log_normaliser=lambda n, beta, potential: LogNormaliser(n)(beta, potential),
)
"""What `Ensemble.log_density` needs, in PyTensor."""
