"""Variable selection in a linear model."""

from bisect import bisect_left
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims
from pymc.model import modelcontext
from pytensor.graph.basic import Constant
from pytensor.tensor.type import DenseTensorType

from pymc_dpp._checks.inputs import agreed_labels, as_floats, describe, is_symbolic
from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints
from pymc_dpp.distributions.selection.data import axis_labels, borrowed, require_whole_data
from pymc_dpp.distributions.selection.dependants import (
    ITEMS,
    as_subset,
    coords_for,
    groups_on,
    is_subset,
    item_dims,
    labelled,
    present_members,
    record_items,
    register,
    require_fitting,
    require_independent,
    require_new,
    subset_labels,
)
from pymc_dpp.distributions.selection.prior_on_g import PriorOnG, require_law
from pymc_dpp.distributions.selection.regression_variables import (
    CovariatesRV,
    GPriorRV,
    InterceptRV,
    ResponseRV,
    SigmaRV,
    selected_columns,
)
from pymc_dpp.distributions.subsets.base import coords_of
from pymc_dpp.kernels.columns import (
    Flats,
    as_covariates,
    as_table,
    as_weights,
    require_shape,
    require_varying,
)
from pymc_dpp.ops.g_prior import given
from pymc_dpp.ops.graphs import evaluate, is_fixed, present_shape
from pymc_dpp.ops.tables import SparseTable, table_value, times
from pymc_dpp.selection.design import Design

INTERCEPT, COVARIATES = "_intercept", "_covariate_coefficients"
SIGMA, COEFFICIENTS, G, HAS_OFFSET = "_sigma", "_coefficients", "_g", "_has_offset"
"""They end the names of what a regression adds to the model."""


def LinearRegression(
    name: str,
    X: Any,
    subset: Any,
    *,
    observed: Any,
    g: Any = None,
    groups: Any = None,
    covariates: Any = None,
    weights: Any = None,
    offset: Any = None,
    dims: Any = None,
) -> Any:
    r"""A Normal regression on the columns of X that `subset` selects.

    .. math:: y \sim N(o + \alpha + Z\gamma + X\beta, \sigma^2 W^{-1}), \quad
        p(\alpha, \gamma, \sigma^2) \propto 1/\sigma^2,
        \quad \beta_S \sim N(0, g \sigma^2 (\tilde X_S^\top W \tilde X_S)^{-1})

    The prior is Zellner's, on what the intercept and the covariates Z leave of the columns, so
    their units and coding do not matter. A subset has probability zero if those are dependent. The
    model gains `{name}_intercept`, `{name}_coefficients` and `{name}_sigma`, in the data's own
    units. They are integrated out while the subset moves.

    Parameters
    ----------
    name : str
    X : array, DataFrame, sparse matrix or tensor of shape (n, P)
        A table's column names stay in the trace, where `predict` finds them. One of more than
        2²⁴ doubles is not copied, so do not edit it while the model is in use.
    subset : a determinantal variable over the columns or groups, or fixed indicators
    observed : array, Series or `pm.Data` of shape (n,)
    g : float, tensor, or one of "hyper-g", "hyper-g/n" and "zellner-siow", default n
        A name adds the variable `{name}_g`, a `PriorOnG`, which is integrated out too.
    groups : sequence of P labels or positions, optional
        Each column's item. An item's columns go in or out together. One that adds nothing to the
        covariates and its item's earlier columns, as the last of a full set of dummies does,
        keeps a coefficient of 0.
    covariates : array, DataFrame or tensor of shape (n, q), optional
        They are in every model. Their coefficients are `{name}_covariate_coefficients`.
    weights : positive array or tensor of shape (n,), optional
        The variance of a row is σ² over its weight.
    offset : array or tensor of shape (n,), optional
        It is added to the mean.
    dims : str, optional
        The dimension of the rows. The coefficients take the subset's, or with `groups`
        `{name}_column`. Those of the covariates take `{name}_covariate`.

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

    References
    ----------
    Kojima, M. and Komaki, F. Determinantal point process priors for Bayesian variable selection in
    linear regression. arXiv:1406.2100.

    Clyde, M. *BAS: Bayesian model averaging using Bayesian adaptive sampling*. The R package's
    manual, for Zellner's g-prior and the priors on g.
    """
    model, dims = modelcontext(None), convert_dims(dims)
    subset = as_subset(subset, model)
    optional = {"covariates": covariates, "weights": weights, "offset": offset}
    require_whole_data(filter(is_symbolic, (X, observed, *optional.values())))
    design, y = _table(X), _response(observed)
    Z, covariate_labels = _covariates(covariates)
    w, shift = _vector(weights, "weights"), _vector(offset, "offset")
    n_rows, n_columns = present_shape(design)
    if n_rows not in (None, len(y)):
        raise ValueError(f"`observed` has {len(y)} entries, but `X` has {n_rows} rows.")
    rows = {"the rows of `X`": axis_labels(X, 0), "`observed`": axis_labels(observed, 0)}
    for (key, value), tensor in zip(optional.items(), (Z, w, shift), strict=True):
        if value is not None:
            if (count := present_shape(tensor)[0]) not in (None, len(y)):
                raise ValueError(f"`{key}` has {count} rows, but `observed` has {len(y)}.")
            rows[f"`{key}`"] = axis_labels(value, 0)
    if dims is not None:
        rows["`dims`"] = coords_for(dims, model, len(y), "rows")
    agreed_labels(rows)
    columns, items, labels = _columns(model, X), NO_ITEMS, None
    if groups is not None:
        items, labels = groups_on(subset, model, groups, n_columns, columns)
    op, data = GPriorRV(), (design, pt.constant(items), Z, w)
    labels, fixed = check_design(model, op, subset, data, columns, labels, covariate_labels)
    residual = y - evaluate(shift) if offset is not None and is_fixed(shift) else y
    if fixed is not None and (offset is None or is_fixed(shift)):
        fixed.response(residual)
    n = design.shape[0] if design.type.shape[0] is None else pt.constant(len(y), dtype="float64")
    g = checked_g(g, n, subset)
    require_independent(subset, X=design, covariates=Z, weights=w, offset=shift)
    n_covariates = present_shape(Z)[1]
    parts = {COVARIATES: n_covariates != 0, G: isinstance(g, str), HAS_OFFSET: offset is not None}
    parts |= {COEFFICIENTS + ITEMS: groups is not None}
    endings = ["", INTERCEPT, SIGMA, COEFFICIENTS, *filter(parts.get, parts)]
    require_new(model, [name + ending for ending in endings])
    family = model.name_for(name)
    if groups is not None:
        require_fitting(model, f"{family}_column", n_columns, columns)
    if parts[COVARIATES]:
        require_fitting(model, f"{family}_covariate", n_covariates, covariate_labels)

    if is_subset(subset) and fixed is not None:
        subset.owner.op.builder.start.requirements.append(partial(_has_full_rank, data))
    if groups is None:
        column_dims = coefficient_dims(model, name, subset, labels)
    else:
        column_dims = labelled(model, f"{family}_column", columns)
        record_items(name + COEFFICIENTS, items, column_dims)
    if offset is not None:
        pm.Data(name + HAS_OFFSET, 1)
    add = partial(add_part, model, name)
    summands = [add(InterceptRV(), INTERCEPT, subset, residual.mean())]
    if parts[COVARIATES]:
        own_dims = labelled(model, f"{family}_covariate", covariate_labels)
        start = pt.zeros((n_covariates or Z.shape[1],), "float64")
        summands.append(Z @ add(CovariatesRV(), COVARIATES, subset, start, dims=own_dims))
    sigma = add(SigmaRV(), SIGMA, subset, residual.std() or 1.0)
    g = PriorOnG(name + G, g, n) if isinstance(g, str) else g
    summands.append(times(design, add(op, COEFFICIENTS, subset, sigma, g, *data, dims=column_dims)))
    # The step finds the offset among the terms of this one sum.
    mu = pt.add(*summands, *[shift] * (offset is not None))
    spread = sigma if weights is None else sigma / pt.sqrt(w)
    observed = observed if is_symbolic(observed) else y
    return add(ResponseRV(), "", mu, spread, observed=observed, dims=dims)


def add_part(model: Any, name: str, op: Any, ending: str, *parameters: Any, **options: Any) -> Any:
    op.family = model.name_for(name)
    return register(model, op, name + ending, *parameters, **options)


def coefficient_dims(
    model: Any, name: str, subset: Any, labels: pd.Index | None
) -> tuple[str, ...] | None:
    """The subset's, or else as PyMC would name them."""
    own = f"{model.name_for(name + COEFFICIENTS)}_dim_0"
    return item_dims(subset, model) or labelled(model, own, labels)


def check_design(
    model: Any,
    op: GPriorRV,
    subset: Any,
    data: Any,
    columns: pd.Index | None,
    labels: pd.Index | None,
    covariate_labels: pd.Index | None,
) -> tuple[pd.Index | None, Design | None]:
    """The items' labels, and the design unless it is random. `labels` are those of any groups."""
    n_columns, n_items = present_shape(data[0])[1], present_shape(subset)[0]
    if n_grouped := data[1].type.shape[0]:
        if n_columns not in (None, n_grouped):
            raise ValueError(f"`X` has {n_columns} columns, but `groups` has {n_grouped} entries.")
    else:
        if n_columns not in (None, n_items):
            raise ValueError(f"`X` has {n_columns} columns, but `subset` has {n_items} items.")
        sources = {"the columns of `X`": columns, "`subset`": subset_labels(subset, model)}
        labels = agreed_labels(sources)
    if not all(map(is_fixed, data)):
        return labels, None
    X, *others = map(table_value, data)
    require_shape(X, "X")
    if isinstance(X, np.ndarray) and not np.isfinite(X).all():
        as_floats(pd.DataFrame(X, columns=columns if n_grouped else labels), "X")
    _, covariates, weights = given(*others)
    if covariates is not None:
        Flats(X.shape[0], pd.DataFrame(covariates, columns=covariate_labels), weights)
    design = op.design(X, *others)
    require_varying(design.spans, labels)
    require_full_rank(design, present_members(subset, model), labels)
    return labels, design


def require_full_rank(design: Design, members: Ints, labels: pd.Index | None) -> None:
    def are_dependent(items: Any) -> bool:
        return design.log_det(items) == -np.inf

    if not len(members) or not are_dependent(members):
        return
    if (count := len(design.directions_of(members))) > design.freedom:
        raise ValueError(
            f"`subset` always holds {count} columns, but the rows allow {design.freedom:g}. Take "
            "some out of `include`, or out of the fixed `subset`."
        )
    count = bisect_left(range(len(members)), True, key=lambda n: are_dependent(members[: n + 1]))
    first = members[: count + 1]
    culprits = [item for item in first if not are_dependent(first[first != item])] or first
    raise ValueError(
        f"The columns {', '.join(describe(labels, int(item)) for item in culprits)} of `X` are "
        "collinear once centred, so the g-prior does not exist on a subset that holds them all. "
        "Take one of them out of `include`, or out of the fixed `subset`."
    )


def _columns(model: Any, X: Any) -> pd.Index | None:
    labels = {"the columns of `X`": axis_labels(X, 1)}
    dims = model.root.named_vars_to_dims.get(X.name) if is_symbolic(X) else None
    if dims and dims[1]:
        labels["the `dims` of `X`"] = coords_of(dims[1], model)
    return agreed_labels(labels)


def _table(X: Any) -> Any:
    if is_symbolic(X) and not isinstance(X.type, DenseTensorType):
        if not isinstance(X, Constant):
            raise TypeError("A sparse `X` must be the SciPy matrix itself, and not `pm.Data`.")
        X = X.data
    if (constant := borrowed(X, "X")) is not None:
        return constant
    if not is_symbolic(X):
        table = as_table(X, "X")
        return pt.constant(table) if isinstance(table, np.ndarray) else SparseTable(table)()
    if X.ndim != 2:
        raise ValueError(f"`X` must be a matrix, but it has {X.ndim} dimensions.")
    return X.astype("float64")


def _covariates(covariates: Any) -> tuple[Any, pd.Index | None]:
    if not is_symbolic(covariates):
        values, labels = as_covariates(np.empty((0, 0)) if covariates is None else covariates)
        return pt.constant(values), labels
    if covariates.ndim not in (1, 2):
        raise ValueError(f"`covariates` must be a table, but it has {covariates.ndim} dimensions.")
    if covariates.ndim == 1:
        return covariates.astype("float64")[:, None], None
    return covariates.astype("float64"), axis_labels(covariates, 1)


def _vector(value: Any, name: str) -> Any:
    if value is None:
        return pt.constant(np.empty(0))
    if not is_symbolic(value):
        return pt.constant(as_weights(value) if name == "weights" else as_floats(value, name, 1))
    if value.ndim != 1:
        raise ValueError(f"`{name}` must be a vector. Give `pm.Data` the column, or `.ravel()` it.")
    return value.astype("float64")


def _response(observed: Any) -> Floats:
    if observed is None or (is_symbolic(observed) and not is_fixed(observed)):
        raise TypeError("`observed` must be data: without it the priors are improper.")
    return as_floats(evaluate(_vector(observed, "observed")), "observed")


def checked_g(g: Any, n: Any, subset: Any) -> Any:
    """A tensor, or the name of a law."""
    if isinstance(g, str):
        require_law(g, "g")
        return g
    if g is None:
        return n.astype("float64")
    g = g if is_symbolic(g) else pt.constant(as_floats(g, "g"))
    if g.ndim or (is_fixed(g) and not evaluate(g) > 0):
        raise ValueError("`g` must be a single positive number.")
    require_independent(subset, g=g)
    return g.astype("float64")


def _has_full_rank(data: Any, members: Ints) -> bool:
    if not data[1].type.shape[0] and members.max(initial=0) >= table_value(data[0]).shape[1]:
        return True  # the check of the whole model says what is wrong
    return selected_columns(data, members).log_det > -np.inf
