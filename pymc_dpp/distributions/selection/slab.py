"""Coefficients that are exactly zero outside a subset."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.distributions.shape_utils import convert_dims
from pymc.logprob.abstract import _logprob
from pymc.model import modelcontext

from pymc_dpp._checks.inputs import (
    agreed_labels,
    as_floats,
    as_vector,
    distinct_labels,
    is_symbolic,
)
from pymc_dpp._compiled.arrays import NO_ITEMS, Ints
from pymc_dpp.distributions.selection.data import axis_labels
from pymc_dpp.distributions.selection.dependants import (
    ITEMS,
    CoefficientsRV,
    as_subset,
    coords_for,
    groups_on,
    item_dims,
    record_items,
    register,
    require_independent,
    require_new,
    subset_labels,
)
from pymc_dpp.ops.graphs import evaluate, is_fixed, present_shape


class SlabRV(CoefficientsRV):
    """(subset, sigma, groups) -> coefficients. Without groups, the last is empty."""

    name = "SpikeAndSlab"
    signature = "(m),(w),(k)->(p)"
    _print_name = ("SpikeAndSlab", "\\operatorname{SpikeAndSlab}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> list[Any]:
        shapes = param_shapes or [parameter.shape for parameter in dist_params]
        return [shapes[0 if dist_params[2].type.shape[-1] == 0 else 2][-1]]

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        subset, sigma, groups = values
        inside, sigma = np.broadcast_arrays(
            subset[..., groups.ravel()] if groups.size else subset, sigma
        )
        shape = inside.shape if size is None else (*size, inside.shape[-1])
        return np.where(inside, rng.normal(0.0, sigma, shape), 0.0)

    def columns_of(self, node: Any, members: Ints) -> Ints:
        groups = evaluate(self.dist_params(node)[2])
        return np.flatnonzero(np.isin(groups, members)) if len(groups) else members


def has_groups(slab: Any) -> bool:
    return slab.owner.op.dist_params(slab.owner)[2].type.shape[-1] != 0


def SpikeAndSlab(
    name: str, subset: Any, sigma: Any = 1.0, *, groups: Any = None, dims: Any = None
) -> Any:
    r"""Coefficients that are 0 outside a subset and Normal(0, sigma) inside, for any likelihood.

    `pm.sample()` moves them together with the subset.

    Parameters
    ----------
    name : str
    subset : a determinantal variable, or fixed indicators
    sigma : float, or array or tensor with an entry for each coefficient
        The width of the slab, in the coefficients' own units. It may be random.
    groups : sequence of labels or positions, optional
        Each coefficient's item. An item's coefficients go in or out together. By default there is
        one for each item.
    dims : str, optional
        The coefficients' dimension. Without `groups`, it is the subset's by default.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> X = np.random.default_rng(0).normal(size=(30, 4))
    >>> with pm.Model():
    ...     beta = dpp.SpikeAndSlab("beta", dpp.KDPP("s", dpp.kernels.correlation(X), k=2))
    ...     y = pm.Bernoulli("y", logit_p=X @ beta, observed=X[:, 0] > 0)
    >>> int(np.count_nonzero(pm.draw(beta)))
    2

    References
    ----------
    Scott, S. L. (2023). *BoomSpikeSlab: MCMC for spike and slab regression*. R package, version
    1.2.6, for priors with a point mass at zero under several likelihoods.

    Kojima, M. and Komaki, F. Determinantal point process priors for Bayesian variable selection in
    linear regression. arXiv:1406.2100.
    """
    model = modelcontext(None)
    subset = as_subset(subset, model)
    dims, sigma, items = convert_dims(dims), as_vector(sigma), NO_ITEMS
    if groups is None:
        labels, count = {"`subset`": subset_labels(subset, model)}, present_shape(subset)[0]
        dims, things = dims or item_dims(subset, model), "items"
    else:
        items = groups_on(subset, model, groups, None, None).items
        labels, count, things = {"`groups`": axis_labels(groups, 0)}, len(items), "coefficients"
    labels["`sigma`"] = axis_labels(sigma, 0)
    if dims is not None:
        labels["`dims`"] = distinct_labels(coords_for(dims, model, count, things), "`dims`")
    agreed_labels(labels)
    sigma = pt.as_tensor(sigma if is_symbolic(sigma) else as_floats(sigma, "sigma"))
    if present_shape(sigma) not in ((), (None,), (count,)):
        raise ValueError(f"`sigma` must be one number, or one for each of {count} {things}.")
    if is_fixed(sigma) and not (evaluate(sigma) > 0).all():
        raise ValueError("`sigma` must be positive.")
    require_independent(subset, sigma=sigma)
    if groups is not None:
        require_new(model, [name, name + ITEMS])
        record_items(name, items, dims)
    widths = pt.atleast_1d(sigma.astype("float64"))
    return register(model, SlabRV(), name, subset, widths, pt.constant(items), dims=dims)


def _inside(subset: Any, groups: Any) -> Any:
    return subset if groups.type.shape[-1] == 0 else subset[..., groups.ravel()]


@_support_point.register(SlabRV)
def _slab_start(op: Any, rv: Any, rng: Any, size: Any, subset: Any, sigma: Any, groups: Any) -> Any:
    return pt.zeros(_inside(subset, groups).shape)


@_logprob.register(SlabRV)
def _slab_logp(op: Any, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    [value], (subset, sigma, groups) = values, parameters
    slab = -((value / sigma) ** 2 + np.log(2 * np.pi)) / 2 - pt.log(sigma)
    spike = pt.switch(pt.eq(value, 0), 0.0, -np.inf)
    logp = pt.switch(pt.eq(_inside(subset, groups), 0), spike, slab).sum(axis=-1)
    return check_parameters(logp, sigma > 0, msg="sigma > 0")
