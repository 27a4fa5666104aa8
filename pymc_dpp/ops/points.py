"""The Ops behind the laws on points."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.tensor.random.op import RandomVariable

from pymc_dpp._compiled.arrays import Numbers
from pymc_dpp.ops.determinants import WithGradient, log_gaps_and_repulsion, log_mean_gram_of
from pymc_dpp.ops.graphs import is_fixed
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.random import HostRV
from pymc_dpp.points.determinants.gaussian_gram import log_gaussian_gram
from pymc_dpp.points.determinants.pairs import log_chords, log_squared_distances
from pymc_dpp.points.determinants.vandermonde import (
    first_degrees,
    first_frequencies,
    log_vandermonde,
    log_waves,
)
from pymc_dpp.points.ensemble import Ensemble
from pymc_dpp.points.line.potential import recentred
from pymc_dpp.points.polynomial.ensemble import normalisers


def _signature(frozen: type[Ensemble], point_shape: tuple[int, ...], *first: str) -> str:
    axes = dict.fromkeys(frozen.series, "p") | dict.fromkeys(frozen.vectors, "d")
    cores = ",".join([*first, *(f"({axes.get(name, '')})" for name in frozen.names)])
    return f"{cores}->({'n,d' if point_shape else 'n'})"


class EnsembleRV(HostRV):
    """Draws of a frozen ensemble, or its typical points."""

    __props__ = (*RandomVariable.__props__, "n", "point_shape", "starts")
    frozen: type[Ensemble]

    def __init__(
        self,
        n: int,
        point_shape: tuple[int, ...],
        starts: bool = False,
        inplace: bool = False,
        dtype: str = "floatX",
        **_: Any,
    ) -> None:
        self.n, self.point_shape, self.starts = n, point_shape, starts
        signature = _signature(self.frozen, point_shape)
        name = type(self).__name__.removesuffix("RV")
        self._print_name = (name, f"\\operatorname{{{name}}}")
        dtype = pytensor.config.floatX if dtype == "floatX" else dtype
        super().__init__(name=name, signature=signature, dtype=dtype, inplace=inplace)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> list[Any]:
        return [pt.constant(length, dtype="int64") for length in (self.n, *self.point_shape)]

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        law = self.frozen.of_shape(self.n, self.point_shape, *values)
        if law.point_shape != self.point_shape:
            raise ValueError(
                f"`{law.vectors[0]}` has changed its length from {self.point_shape[0]} to "
                f"{law.point_shape[0]}. Build the model again."
            )
        size = law.batch_shape if size is None else size
        return law.draw(None if self.starts else rng, size, self.dtype)


class SlotsRV(HostRV):
    """(subset, *parameters) -> a row for each slot. A spare one follows the law of one point."""

    __props__ = (*RandomVariable.__props__, "frozen", "n_slots", "point_shape")

    def __init__(
        self,
        frozen: type[Ensemble],
        n_slots: int,
        point_shape: tuple[int, ...],
        inplace: bool = False,
        dtype: str = "floatX",
        **_: Any,
    ) -> None:
        self.frozen, self.n_slots, self.point_shape = frozen, n_slots, point_shape
        name = frozen.public_name.removesuffix(".frozen")
        self._print_name = (name, f"\\operatorname{{{name}}}")
        dtype = pytensor.config.floatX if dtype == "floatX" else dtype
        signature = _signature(frozen, point_shape, "(n)")
        super().__init__(name=name, signature=signature, dtype=dtype, inplace=inplace)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> list[Any]:
        return [pt.constant(length, dtype="int64") for length in (self.n_slots, *self.point_shape)]

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        shape, batches = self.broadcast(size, values)
        result = np.empty((*shape, self.n_slots, *self.point_shape), self.dtype)
        for index in np.ndindex(shape):
            self._fill(rng, result[index], *(batch[index] for batch in batches))
        return result

    def _fill(self, rng: np.random.Generator, rows: Numbers, subset: Numbers, *values: Any) -> None:
        if subset.shape != (self.n_slots,):
            raise ValueError(f"There were {self.n_slots} slots. For more, build the model again.")
        alone = self.frozen(1, *self.frozen.alone(values, 1.0))
        rows[:] = alone.draw(rng, (self.n_slots,), self.dtype)[:, 0]
        if len(used := np.flatnonzero(subset)):
            rows[rng.permutation(used)] = self.frozen(len(used), *values).draw(rng, (), self.dtype)


class LogNormaliser(HostOp):
    """(beta, potential) -> the log of `BetaEnsemble`'s normaliser, and its gradients in both."""

    __props__ = ("n", "beta_varies", "most_work")

    def __init__(self, n: int, beta_varies: bool, most_work: float) -> None:
        self.n, self.beta_varies, self.most_work = n, beta_varies, most_work

    def make_node(self, beta: Any, potential: Any) -> Apply:
        like = beta[..., None] * potential
        batch = like[..., 0]
        return Apply(self, [beta, potential], [batch.type(), batch.type(), like.type()])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        batch = pt.broadcast_shape(shapes[0], shapes[1][:-1], arrays_are_shapes=True)
        return [batch, batch, (*batch, shapes[1][-1])]

    def compute(self, *inputs: Numbers) -> list[Any]:
        beta, potential = inputs
        return list(normalisers(self.n, beta, potential, self.beta_varies, self.most_work))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        gradients = [grad_not_implemented(self, index, x) for index, x in enumerate(inputs)]
        if all(isinstance(second.type, DisconnectedType) for second in cotangents[1:]):
            index = 0 if self.beta_varies else 1
            slopes = pt.shape_padright(cotangents[0], index) * outputs[1 + index]
            spread = inputs[index] + pt.zeros_like(slopes)  # its gradient sums over the batch
            gradients[index] = pt.grad(None, inputs[index], known_grads={spread: slopes})
        return gradients


class Recentred(HostOp):
    """A fixed potential -> a centre, and its coefficients there."""

    __props__ = ()

    def make_node(self, potential: Any) -> Apply:
        return Apply(self, [potential], [potential[..., 0].type(), potential.type()])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0][:-1], shapes[0]]

    def compute(self, *inputs: Numbers) -> list[Any]:
        return list(recentred(inputs[0]))


def _log_mean_gram(k: Any, dimension: int, ratio: Any) -> Any:
    pair = pt.stack([ratio, pt.full_like(ratio, k)], axis=-1)
    return WithGradient(log_mean_gram_of, 1, dimension)(pair)[0]


def _of_functions(measure: Any, first: Any) -> Any:
    """(points, n) -> a log-determinant of the n functions that `first` lists."""
    return lambda x, n: WithGradient(measure, 2, first(n, x.type.shape[-1]))(x)[0]


PYTENSOR = SimpleNamespace(
    log=pt.log,
    log1p=pt.log1p,
    sqrt=pt.sqrt,
    arange=lambda n: np.arange(n) if isinstance(n, int) else pt.arange(n, dtype="float64"),
    gammaln=pt.gammaln,
    log_gaps=lambda x: WithGradient(log_gaps_and_repulsion, 1)(x)[0],
    log_chords=lambda x: WithGradient(log_chords, 1)(x)[0],
    log_squared_distances=lambda x: WithGradient(log_squared_distances, 2)(x)[0],
    dimension=lambda x: x.type.shape[-1],
    log_vandermonde=_of_functions(log_vandermonde, first_degrees),
    log_waves=_of_functions(log_waves, first_frequencies),
    log_gaussian_gram=lambda x: WithGradient(log_gaussian_gram, 2)(x)[0],
    log_mean_gram=_log_mean_gram,
    recentred=lambda terms: Recentred()(terms) if is_fixed(terms) else (pt.zeros(()), terms),
    length=lambda tensor: tensor.type.shape[-1],
)
"""What `Ensemble.log_density` needs, in PyTensor."""
