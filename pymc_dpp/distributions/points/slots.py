"""Points of an unknown number: a row for each slot, of which some are in use.

A subset says which, or, in an unobserved `SpatialDPP`, the spare rows are NaN.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import CircularTransform, Transform

from pymc_dpp._checks.inputs import as_floats, is_symbolic
from pymc_dpp.ops.graphs import evaluate, is_fixed, present_shape
from pymc_dpp.ops.points import PYTENSOR, SlotsRV
from pymc_dpp.ops.random import SubsetRV
from pymc_dpp.ops.spatial import SpatialRV
from pymc_dpp.points.line.circular import FrozenCircular

MOST_SLOTS = 1000
ACTIVE = "_active"
"""After a pattern's name, that of its slots' indicators."""

_ALONE = SimpleNamespace(
    **vars(PYTENSOR)
    | dict.fromkeys(
        ["log_gaps", "log_chords", "log_gaussian_gram", "log_mean_gram"], lambda *_: np.zeros(())
    )
)
"""For a single point, which nothing repels."""


def is_slots(size: Any) -> bool:
    """Whether a law was given a subset in place of its number of points."""
    return bool(size.ndim if is_symbolic(size) else np.ndim(size))


def is_on_slots(variable: Any) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, SlotsRV)


def as_slots(subset: Any, name: str) -> Any:
    if not is_symbolic(subset):
        subset = pt.constant(as_floats(subset, name))
    shape = present_shape(subset)
    if len(shape) != 1 or not 0 < (shape[0] or 0) <= MOST_SLOTS:
        raise ValueError(
            f"`{name}` must be a number of points, or one subset of 1 to {MOST_SLOTS:,} slots, "
            f"but its shape is {shape}."
        )
    if is_fixed(subset):
        if not np.isin(evaluate(subset), (0, 1)).all():
            raise ValueError(f"A vector for `{name}` marks the slots in use, with 0s and 1s.")
    elif subset.owner and not isinstance(subset.owner.op, SubsetRV):
        raise TypeError(
            f"A random `{name}` must be a determinantal variable itself, whose step can move the "
            "points with it. For a prior on their number, pass "
            "`LEnsemble(name, np.eye(slots), size_prior=...)`."
        )
    return subset


def _inside(op: SlotsRV, x: Any) -> Any:
    """For each row."""
    return op.frozen.supports(x[:, None])


def _checked(op: SlotsRV, logp: Any, count: Any, tensors: Any) -> Any:
    frozen = op.frozen
    bounded = {n: t for n, t in zip(frozen.names, tensors, strict=True) if n not in frozen.signed}
    conditions = [
        (tensor > frozen.floor) | (pt.eq(count, 0) & np.bool_(name == frozen.repulsion))
        for name, tensor in bounded.items()
    ]
    message = ", ".join(f"{name} > {frozen.floor:g}" for name in bounded)
    return check_parameters(logp, *conditions, msg=message)


def logp_in_use(op: SlotsRV, x: Any, subset: Any, *tensors: Any) -> Any:
    """The normalised log-density of the rows in use, in no order. It reads no spare row."""
    used, count = x.astype("float64")[pt.flatnonzero(subset)], subset.sum().astype("float64")
    logp = op.frozen.log_density(PYTENSOR, used, count, *tensors)
    if not op.point_shape:  # each order is as likely as the sorted one
        logp -= pt.gammaln(count + 1)
    if op.frozen.lower > -np.inf:
        logp = pt.switch(_inside(op, used).all(), logp, -np.inf)
    return _checked(op, pt.switch(count > 0, logp, 0.0), count, tensors)


@_logprob.register(SlotsRV)
def _slots_logp(op: SlotsRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any) -> Any:
    x, (subset, *tensors) = pt.as_tensor(values[0]).astype("float64"), inputs
    shape = (op.n_slots, *op.point_shape)
    if x.ndim != len(shape):
        raise ValueError(f"Points on slots take no batch: a value must have the shape {shape}.")
    x, alone = pt.specify_shape(x, shape), op.frozen.alone(tensors, pt.ones((), "float64"))
    spare = pt.switch(_inside(op, x), op.frozen.log_density(_ALONE, x[:, None], 1, *alone), -np.inf)
    return logp_in_use(op, x, *inputs) + pt.switch(subset, 0.0, spare).sum()


@_support_point.register(SlotsRV)
def _start(op: SlotsRV, rv: Any, rng: Any, size: Any, *inputs: Any) -> Any:
    return op(*inputs, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]


class Angle(CircularTransform):
    """Any number, as an angle in [0, 2π)."""

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value % np.array(2 * np.pi, value.dtype)


class ByRow(Transform):
    """An elementwise transform, which PyMC allows on a vector only with its Jacobian summed."""

    ndim_supp = 1

    def __init__(self, each: Any) -> None:
        self.each, self.name = each, each.name

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self.each.forward(value)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.each.backward(value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self.each.log_jac_det(value).sum(axis=-1)


@transforms._default_transform.register(SlotsRV)
def _keep_support(op: SlotsRV, rv: Any) -> Any:
    if op.frozen is FrozenCircular:
        return ByRow(Angle())
    if op.frozen.lower == -np.inf:
        return None
    return ByRow(transforms.log if op.frozen.upper == np.inf else transforms.logodds)


def in_use(points: Any) -> Any:
    """Which rows of a padded pattern hold a point.

    Write the likelihood of an unobserved `SpatialDPP` from `points[used]`. A variable with an entry
    for each row, such as a brightness, is read as `brightness[used]`, and `pm.sample()` creates
    and removes its entries together with the points.

    Parameters
    ----------
    points : SpatialDPP variable, or array of its draws
        Of shape (..., rows, d), with rows of NaN for padding.

    Returns
    -------
    A boolean tensor or array of shape (..., rows).

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> with pm.Model():
    ...     sources = dpp.SpatialDPP("sources", [(0, 10)], 0.5, repulsion=0.8, max_points=15)
    ...     used = dpp.in_use(sources)
    ...     brightness = pm.Gamma("brightness", 4, 1, shape=15)
    ...     blur = pm.math.exp(-((np.arange(11) - sources[used]) ** 2))
    ...     signal = pm.Normal("signal", brightness[used] @ blur, 0.1, observed=np.zeros(11))
    >>> dpp.in_use([[1.5], [np.nan], [4.0]])
    array([ True, False,  True])

    References
    ----------
    Xu, Y., Müller, P. and Telesca, D. Bayesian inference for latent biologic structure with
    determinantal point processes. arXiv:1506.08253.
    """
    if np.ndim(points) < 2:
        raise ValueError(
            "`points` must have a row for each slot and a column for each axis, but it has "
            f"{np.ndim(points)} dimensions. Pass the SpatialDPP itself."
        )
    if is_symbolic(points):
        return ~pt.isnan(points[..., 0])
    return ~np.isnan(np.asarray(points, dtype=float)[..., 0])


def is_pattern(variable: Any) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, SpatialRV)


def add_active(name: str, pattern: Any) -> None:
    """Tables and checks read these indicators, as they read a subset of slots."""
    dims = pm.modelcontext(None).root.named_vars_to_dims.get(pattern.name)
    pm.Deterministic(name + ACTIVE, in_use(pattern).astype("int64"), dims=dims and dims[:-1])


def refuse_patterns(variables: Iterable[Any], method: str) -> None:
    for pattern in filter(is_pattern, variables):
        raise NotImplementedError(
            f"{method} cannot change the number of points in `{pattern.name}`, whose spare rows "
            "are NaN. Leave it to `pm.sample()`, and name only the other variables in any `step`. "
            "If the points are data, pass them as `observed`."
        )
