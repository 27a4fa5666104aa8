"""The variables of `RepulsiveMixture` that PyMC lacks: covariances, rows and their clusters."""

from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Apply
from pytensor.tensor.random.op import RandomVariable

from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp.mixtures.prior import TYPICAL_VARIANCE, Prior
from pymc_dpp.mixtures.rows import count_clusters
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.numba_internals import at_address
from pymc_dpp.ops.pytensor_internals import register_numba
from pymc_dpp.ops.random import HostRV

_DIGITS = 2.0**56
"""Times a Normal number, it gives a seed for a stream."""


class CovariancesRV(HostRV):
    """(scale, floor) -> a covariance for each slot, by the law that `Prior` describes."""

    __props__ = (*RandomVariable.__props__, "prior")
    _print_name = ("Covariances", "\\operatorname{Covariances}")

    def __init__(self, prior: Prior, inplace: bool = False, **_: Any) -> None:
        self.prior = prior
        super().__init__(
            "Covariances", signature="(d),(d)->(m,d,d)", dtype="float64", inplace=inplace
        )

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> list[Any]:
        lengths = self.prior.n_slots, self.prior.dimension, self.prior.dimension
        return [pt.constant(length, dtype="int64") for length in lengths]

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        prior, d, (scale, floor) = self.prior, self.prior.dimension, values

        def wishart(degrees: float, count: int) -> Floats:
            normals = rng.standard_normal((*(size or ()), count, d, int(degrees)))
            return normals @ normals.mT

        root = np.linalg.cholesky(wishart(prior.scale_degrees, 1) / prior.scale_rate)
        excesses = root @ np.linalg.solve(wishart(prior.degrees, prior.n_slots), root.mT)
        return _in_units((excesses + excesses.mT) / 2, scale, floor, d)


def _in_units(excesses: Any, scale: Any, floor: Any, d: int) -> Any:
    whole = excesses + np.eye(d) * floor[..., None, None, :]
    return whole * scale[..., None, :, None] * scale[..., None, None, :]


def _roots(covariances: Any, scale: Any, floor: Any, d: int) -> Any:
    return pt.linalg.cholesky(covariances / scale / scale[:, None] - np.eye(d) * floor)


def _log_det(roots: Any) -> Any:
    return pt.log(pt.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1)


def _inverse(roots: Any, d: int) -> Any:
    return pt.linalg.solve_triangular(roots, np.eye(d), lower=True, check_finite=False)


@_logprob.register(CovariancesRV)
def _covariances_logp(
    op: CovariancesRV, values: Any, rng: Any, size: Any, scale: Any, floor: Any, **_: Any
) -> Any:
    prior, d, m = op.prior, op.prior.dimension, op.prior.n_slots
    roots = _roots(values[0], scale, floor, d)
    inverses = _inverse(roots, d).reshape((m * d, d))
    rate = pt.linalg.cholesky(prior.scale_rate * np.eye(d) + inverses.T @ inverses)
    logp = prior.excess_constant(m) - (prior.degrees + d + 1) * _log_det(roots).sum()
    logp -= (prior.scale_degrees + m * prior.degrees) * _log_det(rate)
    return pt.switch(pt.isnan(logp), -np.inf, logp - m * (d + 1) * pt.log(scale).sum())


@_support_point.register(CovariancesRV)
def _typical_covariances(
    op: CovariancesRV, rv: Any, rng: Any, size: Any, scale: Any, floor: Any
) -> Any:
    d = op.prior.dimension
    return _in_units(
        np.tile(TYPICAL_VARIANCE * np.eye(d), (op.prior.n_slots, 1, 1)), scale, floor, d
    )


class Excess(Transform):
    """The lower triangle of each excess's Cholesky factor, with the log of its diagonal."""

    name = "excess"

    def __init__(self, d: int) -> None:
        self._d, (self._rows, self._columns) = d, np.tril_indices(d)
        self._is_log = self._rows == self._columns
        self._places = np.zeros((d, d), np.int64)
        self._places[self._rows, self._columns] = np.arange(len(self._rows))

    def pack(self, roots: Any, math: Any = np) -> Any:
        entries = roots[..., self._rows, self._columns]
        return math.where(self._is_log, math.log(math.where(self._is_log, entries, 1.0)), entries)

    def unpack(self, value: Any, math: Any = np) -> Any:
        entries = math.where(self._is_log, math.exp(self._is_log * value), value)
        return (entries[..., self._places] if self._d > 1 else entries[..., None]) * np.tri(self._d)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self.pack(_roots(value, inputs[-2], inputs[-1], self._d), pt)

    def backward(self, value: Any, *inputs: Any) -> Any:
        roots = self.unpack(value, pt)  # a batch of tiny matrix products would be slow
        excesses = (roots[..., :, None, :] * roots[..., None, :, :]).sum(axis=-1)
        return _in_units(excesses, inputs[-2], inputs[-1], self._d)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        d, scale = self._d, inputs[-2]
        each = (self._is_log * (d + 1 - self._rows) * value).sum(axis=-1)
        return (each + d * np.log(2) + (d + 1) * pt.log(scale).sum()).sum(axis=-1)


@_default_transform.register(CovariancesRV)
def _covariances_transform(op: CovariancesRV, rv: Any) -> Excess:
    return Excess(op.prior.dimension)


class MixtureRV(HostRV):
    """(weights, means, covariances, nu) -> a row, or a number for data that came as a vector."""

    __props__ = (*RandomVariable.__props__, "prior", "is_heavy")
    _print_name = ("RepulsiveMixture", "\\operatorname{RepulsiveMixture}")

    def __init__(
        self, prior: Prior, is_heavy: bool, signature: str, inplace: bool = False, **_: Any
    ) -> None:
        self.prior, self.is_heavy = prior, is_heavy
        super().__init__("RepulsiveMixture", signature=signature, dtype="float64", inplace=inplace)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        weights, means, covariances, nu = values
        if size is None:
            size = np.broadcast_shapes(
                weights.shape[:-1], means.shape[:-2], covariances.shape[:-3], nu.shape
            )
        totals = weights.cumsum(axis=-1)
        slots = (totals <= rng.random((*size, 1)) * totals[..., -1:]).sum(axis=-1)
        place = (*np.indices(size, sparse=True), slots)
        means = np.broadcast_to(means, (*size, *means.shape[-2:]))[place]
        roots = np.broadcast_to(np.linalg.cholesky(covariances), (*size, *covariances.shape[-3:]))
        noise = np.matvec(roots[place], rng.standard_normal(means.shape))
        if self.is_heavy:
            noise *= np.sqrt(nu / rng.chisquare(nu, size))[..., None]
        return (means + noise).reshape(means.shape if self.ndim_supp else size)


@_logprob.register(MixtureRV)
def _mixture_logp(op: MixtureRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any) -> Any:
    """One matrix product whitens every row for every slot."""
    m, d = op.prior.n_slots, op.prior.dimension
    shapes = (m,), (m, d), (m, d, d), ()
    weights, means, covariances, nu = map(pt.reshape, inputs, shapes)
    rows = pt.as_tensor(values[0]) if op.ndim_supp else pt.as_tensor(values[0])[..., None]
    roots, centre = pt.linalg.cholesky(covariances), weights @ means
    whiteners = _inverse(roots, d)
    whitened = ((rows - centre).reshape((-1, d)) @ whiteners.reshape((m * d, d)).T).reshape(
        (-1, m, d)
    )
    offsets = (whiteners * (means - centre)[:, None, :]).sum(axis=-1)
    squares = ((whitened - offsets) ** 2).sum(axis=-1)
    if op.is_heavy:
        logs = pt.gammaln((nu + d) / 2) - pt.gammaln(nu / 2) - d / 2 * pt.log(np.pi * nu)
        logs = logs - (nu + d) / 2 * pt.log1p(squares / nu)
    else:
        logs = -squares / 2 - d / 2 * np.log(2 * np.pi)
    # The inner switch keeps a spare slot's gradient from being NaN.
    log_weights = pt.switch(weights > 0, pt.log(pt.switch(weights > 0, weights, 1.0)), -np.inf)
    logp = pt.logsumexp(logs + log_weights - _log_det(roots), axis=-1)
    return logp.reshape(tuple(rows.shape)[:-1])


@_support_point.register(MixtureRV)
def _mixture_start(
    op: MixtureRV, rv: Any, rng: Any, size: Any, weights: Any, means: Any, *_: Any
) -> Any:
    centre = (weights[..., None] * means).sum(axis=-2)
    return pt.full(rv.shape, centre if op.ndim_supp else centre[..., 0])


class CountClusters(HostOp):
    """(rows, weights, means, covariances, nu, seed) -> how many components get a row.

    The digits of `seed`, a Normal number, start the stream that allocates the rows.
    """

    __props__ = ()
    gufunc_signature = "(n,d),(m),(m,d),(m,d,d),(),()->()"

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(x).astype("float64") for x in inputs], [pt.lscalar()])

    def compute(self, *inputs: Numbers) -> list[Any]:
        *arrays, nu, seed = inputs
        rows, weights, means, covariances = (np.array(array, order="C") for array in arrays)
        digits = int(abs(seed) * _DIGITS)
        return [count_clusters(rows, weights, means, covariances, float(nu), digits)]


@register_numba(CountClusters)
def _numba_form(op: CountClusters, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    """It runs for every draw of the trace, and a call to the host would cost more than it does."""
    arrays = [numba.types.Array(numba.float64, x.ndim, "C") for x in node.inputs[:4]]
    call, symbol = at_address(count_clusters, (*arrays, numba.float64, numba.int64))
    in_order = np.ascontiguousarray

    @numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def count(
        rows: Floats, weights: Floats, means: Floats, covariances: Floats, nu: Any, seed: Any
    ) -> Numbers:
        parts = in_order(rows), in_order(weights), in_order(means), in_order(covariances)
        return np.array(call((*parts, nu.item(), int(abs(seed.item()) * _DIGITS))))

    return count, symbol
