"""Variable selection in a linear model."""

from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims
from pymc.model import modelcontext

from pymc_dpp.distributions.base import coords_of
from pymc_dpp.distributions.dependants import (
    as_subset,
    is_subset,
    item_dims,
    register,
    require_independent,
    subset_labels,
)
from pymc_dpp.distributions.regression_variables import GPriorRV, InterceptRV, ResponseRV, SigmaRV
from pymc_dpp.kernels.columns import standardise, varying_columns
from pymc_dpp.kernels.inputs import agreed_labels, as_floats, is_symbolic, labels_of
from pymc_dpp.linalg.arrays import Floats, Ints
from pymc_dpp.ops.g_prior import centred_log_det
from pymc_dpp.ops.graphs import evaluate, is_fixed, present_shape


def LinearRegression(
    name: str, X: Any, subset: Any, *, g: Any = None, observed: Any, dims: Any = None
) -> Any:
    r"""A Normal regression on the columns of X that `subset` selects.

    .. math:: y \sim N(\alpha + X\beta, \sigma^2), \quad p(\alpha, \sigma^2) \propto 1/\sigma^2,
        \quad \beta_S \sim N(0, g \sigma^2 (X_S^\top X_S)^{-1})

    The prior is Zellner's, on the centred columns, so their units do not matter. A subset whose
    centred columns are dependent has probability zero. The model gains `{name}_intercept`,
    `{name}_coefficients` and `{name}_sigma`, in the data's own units. They are integrated out
    while the subset moves.

    Parameters
    ----------
    name : str
    X : array, DataFrame or tensor of shape (n, M)
        Use `pm.Data` to predict on new rows.
    subset : a determinantal variable over the M columns, or fixed indicators
    g : float or tensor, default n
    observed : array, Series or `pm.Data` of shape (n,)
    dims : str, optional
        The dimension of the rows. The coefficients take the subset's.

    Returns
    -------
    The observed variable.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> X = np.random.default_rng(0).normal(size=(30, 4))
    >>> with pm.Model() as model:
    ...     selected = dpp.LEnsemble("selected", dpp.kernels.correlation(X), expected_size=2)
    ...     y = dpp.LinearRegression("y", X, selected, observed=X[:, 0] + np.arange(30) % 2)
    >>> [variable.name for variable in model.free_RVs]
    ['selected', 'y_intercept', 'y_sigma', 'y_coefficients']
    """
    model, dims = modelcontext(None), convert_dims(dims)
    subset = as_subset(subset, model)
    design, y = _design(X), _response(observed)
    n_rows, n_columns = present_shape(design)
    if n_rows not in (None, len(y)):
        raise ValueError(f"`observed` has {len(y)} entries, but `X` has {n_rows} rows.")
    if n_columns not in (None, n_items := present_shape(subset)[0]):
        raise ValueError(f"`X` has {n_columns} columns, but `subset` has {n_items} items.")
    columns = labels_of(X, 1)
    if is_symbolic(X) and (own_dims := model.root.named_vars_to_dims.get(X.name)):
        columns = coords_of(own_dims[1], model)
    agreed_labels({"the columns of `X`": columns, "`subset`": subset_labels(subset, model)})
    rows = {"the rows of `X`": labels_of(X, 0), "`observed`": labels_of(observed, 0)}
    if dims is not None:
        if len(dims) != 1 or dims[0] not in model.dim_lengths:
            raise ValueError(f"`dims` must name one dimension of the model, the rows, not {dims}.")
        rows["`dims`"] = coords = coords_of(dims[0], model)
        if len(coords) != len(y):
            raise ValueError(f"`dims` has {len(coords)} entries for {len(y)} rows.")
    agreed_labels(rows)
    g = _checked_g(g, design)
    require_independent(subset, X=design, g=g)
    names = [name, *(f"{name}_{part}" for part in ("intercept", "sigma", "coefficients"))]
    for taken in filter(model.root.named_vars.__contains__, map(model.name_for, names)):
        raise ValueError(f"`name` would add {taken!r}, which the model already has.")

    if is_subset(subset) and is_fixed(design):
        subset.owner.op.law.start.requirements.append(partial(_has_full_rank, design))
    intercept = register(model, InterceptRV(), names[1], subset, y.mean())
    sigma = register(model, SigmaRV(), names[2], subset, y.std())
    coefficients = register(
        model, GPriorRV(), names[3], subset, design, sigma, g, dims=item_dims(subset, model)
    )
    mu = intercept + design @ coefficients
    data = observed if is_symbolic(observed) else y
    return register(model, ResponseRV(), name, mu, sigma, size=mu.shape, observed=data, dims=dims)


def _design(X: Any) -> Any:
    if not is_symbolic(X):
        varying_columns(X, "X")
        return pt.constant(as_floats(X, "X"))
    if X.ndim != 2:
        raise ValueError(f"`X` must be a matrix, but it has {X.ndim} dimensions.")
    if is_fixed(X):
        varying_columns(evaluate(X), "X")
    return X.astype("float64")


def _response(observed: Any) -> Floats:
    if observed is None or (is_symbolic(observed) and not is_fixed(observed)):
        raise TypeError("`observed` must be data: without it the priors are improper.")
    y = as_floats(evaluate(observed) if is_symbolic(observed) else observed, "observed", ndim=1)
    if len(y) < 2 or not standardise(y[:, None]).lengths[0]:
        raise ValueError("`observed` is constant, so the posterior of sigma is improper.")
    return y


def _checked_g(g: Any, design: Any) -> Any:
    if g is None:
        g = design.shape[0]
    elif not is_symbolic(g):
        g = pt.constant(as_floats(g, "g"))
    if g.ndim or (is_fixed(g) and not evaluate(g) > 0):
        raise ValueError("`g` must be a single positive number.")
    return g.astype("float64")


def _has_full_rank(design: Any, members: Ints) -> bool:
    X = evaluate(design)
    return members.max(initial=0) >= X.shape[1] or centred_log_det(X[:, members]) > -np.inf
