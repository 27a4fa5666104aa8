"""Predictions from the trace of a regression, with no model and no `pm.Data` between."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dpp._checks.inputs import (
    agreed_labels,
    as_floats,
    find_labels,
    from_polars,
    is_default,
    labels_of,
    list_labels,
    require_dense_fit,
)
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.distributions.selection.regression import (
    COEFFICIENTS,
    COVARIATES,
    HAS_OFFSET,
    INTERCEPT,
    SIGMA,
)
from pymc_dpp.kernels.columns import as_table, as_weights
from pymc_dpp.stats.notes import group_of
from pymc_dpp.stats.reading import TraceQuery, blocks


def predict(
    idata: Any,
    X_new: Any,
    *,
    covariates: Any = None,
    offset: Any = None,
    weights: Any = None,
    var_name: str | None = None,
    noise: bool = True,
    random_seed: Any = None,
) -> xr.DataArray:
    """Draw the response of a `LinearRegression` on new rows, once for each posterior draw.

    Parameters
    ----------
    idata : DataTree
        From `pm.sample`, or saved and opened again.
    X_new : table, array or sparse matrix of shape (n, P)
        In the units of the regression's `X`. A table's columns are matched by name, in any order,
        and its other columns are ignored. An array's are taken by position. A missing value is an
        error that names its row and column. For a `SummaryRegression` the columns must be
        standardised, and so are the draws.
    covariates : table or array of shape (n, q), optional
        Needed if the regression has them, unless `X_new` holds them by name.
    offset : vector of shape (n,), or a number, optional
        Needed if the regression has one.
    weights : vector of shape (n,), optional
        Of the new rows' noise. By default each has a weight of 1.
    var_name : str, optional
        The regression's name. Needed if the trace has several.
    noise : bool
        False leaves out the noise, and gives draws of the mean.
    random_seed : int or Generator, optional

    Returns
    -------
    DataArray
        With the dimensions chain, draw and row. The rows keep the table's index.

    Examples
    --------
    >>> import numpy as np, pandas as pd, pymc as pm, pymc_dpp as dpp
    >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["dose", "age"])
    >>> with pm.Model():
    ...     selected = dpp.LEnsemble("selected", dpp.kernels.correlation(X))
    ...     y = dpp.LinearRegression("y", X, selected, observed=3 * X["dose"] + np.sin(X.index))
    ...     idata = pm.sample(200, tune=50, cores=1, random_seed=0, quiet=True)
    >>> draws = dpp.predict(idata, pd.DataFrame({"age": [0.0], "dose": [1.0]}), noise=False)
    >>> round(draws.mean().item())
    3
    """
    posterior = TraceQuery().dataset(idata, "idata")
    name = _regression_name(posterior, var_name)
    sigma = posterior[name + SIGMA]
    if offset is None and name + HAS_OFFSET in group_of(idata, "constant_data"):
        raise ValueError(f"`{name}` has an offset, so give that of the new rows in `offset`.")
    draws, rows = _product(posterior[name + COEFFICIENTS], sigma, X_new, "X_new")
    if name + INTERCEPT in posterior:
        draws += posterior[name + INTERCEPT].to_numpy()[..., None]
    if name + COVARIATES in posterior:
        own = posterior[name + COVARIATES]
        adjustment, theirs = _product(own, sigma, *_covariates(own, sigma, X_new, covariates))
        agreed_labels({"the rows of `X_new`": rows, "`covariates`": theirs})
        draws += adjustment
    elif covariates is not None:
        raise ValueError(f"`{name}` was fitted without `covariates`.")
    draws += _by_row(0.0 if offset is None else offset, "offset", rows)
    roots = np.sqrt(as_weights(_by_row(1.0 if weights is None else weights, "weights", rows)))
    if noise:
        draws += np.random.default_rng(random_seed).normal(0.0, sigma.to_numpy()[..., None] / roots)
    result = xr.DataArray(draws, sigma.coords, (*sigma.dims, "row"), name)
    return result.assign_coords(row=rows.to_flat_index().rename("row"))


def _regression_name(posterior: xr.Dataset, name: str | None) -> str:
    stems = dict.fromkeys(key.removesuffix(COEFFICIENTS) for key in posterior)
    names = [stem for stem in stems if {stem + COEFFICIENTS, stem + SIGMA} <= set(posterior)]
    if not names:
        raise ValueError(
            "`idata` lacks the coefficients, intercept and sigma of a LinearRegression. After "
            "`select`, use `fit.predict`, and for other models `pm.sample_posterior_predictive`."
        )
    if name is None and len(names) == 1:
        return str(names[0])
    if name not in names:
        raise ValueError(f"`var_name` must be one of {names}, not {name!r}.")
    return str(name)


def _labels(coefficients: xr.DataArray, sigma: xr.DataArray) -> pd.Index:
    [labels] = (coefficients.get_index(dim) for dim in coefficients.dims if dim not in sigma.dims)
    return labels


def _product(
    coefficients: xr.DataArray, sigma: xr.DataArray, table: Any, name: str
) -> tuple[Floats, pd.Index]:
    """For each draw and row, with the rows' labels."""
    design, rows = matched(table, _labels(coefficients, sigma), name)
    require_dense_fit((sigma.size, len(rows)), "predict", "Pass fewer rows at a time.")
    means = np.vstack([block @ design.T for block in blocks(coefficients, list(sigma.dims))])
    return means.reshape(*sigma.shape, len(rows)), rows


def _covariates(
    coefficients: xr.DataArray, sigma: xr.DataArray, X_new: Any, covariates: Any
) -> tuple[Any, str]:
    """The table that holds them, and its argument's name."""
    labels = _labels(coefficients, sigma)
    if covariates is None:
        if is_default(labels) or labels_of(as_frame(X_new), 1) is None:
            raise ValueError(
                "The regression has covariates, so give the new rows' in `covariates`."
            )
        return X_new, "X_new"
    if len(labels) == 1 and not isinstance(covariates, dict) and np.ndim(covariates) == 1:
        covariates = pd.Series(from_polars(covariates)).to_frame(labels[0])
    return covariates, "covariates"


def _by_row(value: Any, name: str, rows: pd.Index) -> Floats:
    vector = as_floats(np.full(len(rows), value) if np.isscalar(value) else value, name, ndim=1)
    if len(vector) != len(rows):
        raise ValueError(f"`{name}` has {len(vector)} entries, but `X_new` has {len(rows)} rows.")
    agreed_labels({"the rows of `X_new`": rows, f"`{name}`": labels_of(value, 0)})
    return vector


def as_frame(table: Any) -> Any:
    """Whatever has labels, in pandas' form. A Series or a dict of single values is one row."""
    table = from_polars(table)
    table = table.to_pandas() if hasattr(table, "to_pandas") else table
    if isinstance(table, pd.Series):
        return table.to_frame().T
    if isinstance(table, Mapping):
        return pd.DataFrame(table if any(map(np.ndim, table.values())) else [table])
    is_records = isinstance(table, list) and all(isinstance(row, Mapping) for row in table)
    is_structured = isinstance(table, np.ndarray) and table.dtype.names
    return pd.DataFrame(table) if is_records or is_structured else table


def matched(table: Any, items: pd.Index, name: str) -> tuple[Any, pd.Index]:
    """The columns in the trace's order, and the rows' labels."""
    columns = labels_of(table := as_frame(table), 1)
    # pandas' 0, 1, 2, ... name nothing, unless those numbers are the fit's names too.
    if columns is not None and (not is_default(columns) or _reorders(items, columns)):
        table = table.iloc[:, _positions(items, columns, name)]
    design = as_table(table, name)
    if design.shape[1] != len(items):
        raise ValueError(f"`{name}` has {design.shape[1]} columns, and the fit has {len(items)}.")
    rows = labels_of(table, 0)
    return design, pd.RangeIndex(design.shape[0]) if rows is None else rows


def _reorders(items: pd.Index, columns: pd.Index) -> bool:
    return len(items) == len(columns) and bool((find_labels(items, columns) >= 0).all())


def _positions(items: pd.Index, columns: pd.Index, name: str) -> Any:
    # A trace holds as text the names that are neither numbers nor dates, and any mixture of kinds.
    names = columns.to_flat_index().map(str) if items.inferred_type == "string" else columns
    single = np.flatnonzero(~names.duplicated(keep=False))
    found = find_labels(items, names[single])
    if (found >= 0).all():
        return single[found]
    if is_default(items):
        raise ValueError(
            f"The trace has no names for its columns, so those of `{name}` cannot be matched. Fit "
            f"on a table, or pass `{name}.to_numpy()` to take the columns by position."
        )
    lacking = items[found < 0]
    raise ValueError(
        f"`{name}` must have each column of the fit once, but it lacks or repeats {len(lacking)}: "
        f"{list_labels(lacking)}."
    )
