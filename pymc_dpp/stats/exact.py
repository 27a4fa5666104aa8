"""The posterior of a small model, by enumeration."""

from typing import Any

import numpy as np
import pandas as pd
from pymc.model import modelcontext
from scipy.special import softmax

from pymc_dpp._compiled.arrays import Subsets
from pymc_dpp._compiled.waiting import track
from pymc_dpp.distributions.selection.checks import check_model
from pymc_dpp.distributions.selection.dependants import is_subset, subset_labels
from pymc_dpp.ops.graphs import present_shape
from pymc_dpp.stats.draws import SubsetDraws
from pymc_dpp.steps.subsets.split import Split

_BATCH = 2**13
MOST_ITEMS = 20


def exact_posterior(model: Any = None, var_name: str | None = None) -> SubsetDraws:
    """Enumerate the posterior of a subset of up to 20 items, to check a chain against.

    The subset may have a free `k`, a `LinearRegression` or `SummaryRegression` with a constant or
    named g, and any Potentials or observed variables that depend on it alone. Whatever would need
    an integral over another variable is refused.

    Parameters
    ----------
    model : Model, optional
        By default the one in context.
    var_name : str, optional
        Needed if the model has several subsets.

    Returns
    -------
    An object with the Series `inclusion` and `size_probabilities`. `summary`, `top_subsets`, the
    other tables and the plots of subsets take it in the place of a DataTree.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> with pm.Model():
    ...     subset = dpp.LEnsemble("subset", np.diag([1.0, 3.0]))
    ...     dpp.exact_posterior().inclusion.round(2).tolist()
    [0.5, 0.75]
    """
    if model is not None and not hasattr(model, "free_RVs"):
        raise TypeError(
            f"`model` must be the PyMC model itself, not a {type(model).__name__}."
            + " Pass `fit.model`." * hasattr(model, "idata")
        )
    with modelcontext(model) as model:
        subset = _small_subset(model, var_name)
        check_model(model)
        target = _closed_split(model, subset).target(model.initial_point(random_seed=0))
    n_items = target.n_items
    codes = np.arange(2**n_items, dtype="<u4").view(np.uint8).reshape(-1, 4)
    parts = [
        Subsets.from_indicators(np.unpackbits(block, 1, n_items, bitorder="little"))
        for block in np.array_split(codes, 1 + len(codes) // _BATCH)
    ]
    log_weights = np.concatenate([target.logp(part) for part in track(parts, "Weighing subsets")])
    subsets = Subsets.join(parts)
    if not (possible := log_weights > -np.inf).any():
        raise ValueError(f"The model gives every value of `{subset.name}` probability zero.")
    subsets, labels = subsets.take(possible), subset_labels(subset, model)
    return SubsetDraws(
        name=subset.name,
        items=pd.RangeIndex(n_items) if labels is None else labels,
        members=subsets.to_sparse(n_items),
        probabilities=softmax(log_weights[possible]),
        variable=subset.name,
    )


def _small_subset(model: Any, name: str | None) -> Any:
    subsets = {variable.name: variable for variable in model.free_RVs if is_subset(variable)}
    if not subsets:
        raise ValueError("`model` has no unobserved subset.")
    if name is None and len(subsets) == 1:
        [name] = subsets
    if name not in subsets:
        raise ValueError(f"`var_name` must be one of {list(subsets)}, not {name!r}.")
    *batch, n_items = present_shape(subsets[name])
    if batch or n_items is None or n_items > MOST_ITEMS:
        raise ValueError(
            f"`{name}` has shape {(*batch, n_items)}, and enumeration takes one subset of up to "
            f"{MOST_ITEMS} items. Check the chain on a model with fewer, or use `diagnose`."
        )
    return subsets[name]


def _closed_split(model: Any, subset: Any) -> Split:
    split = Split(model, subset)
    reads = split.reads - {split.size_name}
    others = [rv.name for rv in model.free_RVs if model.rvs_to_values[rv].name in reads]
    if others:
        raise NotImplementedError(
            f"The posterior of `{subset.name}` needs an integral over {others}, which cannot be "
            "done exactly. Fix them with `pm.do`, in the chain's model too."
        )
    if split.coordinates is not None:
        raise NotImplementedError(
            f"The coefficients on `{subset.name}` cannot be integrated out exactly. That takes a "
            "LinearRegression, with no other term that depends on its parameters."
        )
    return split
