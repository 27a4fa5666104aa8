"""Checks and plumbing for variables that hang on a subset."""

from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_dpp.distributions.base import coords_of
from pymc_dpp.kernels.inputs import as_floats, is_symbolic
from pymc_dpp.ops.graphs import evaluate, is_fixed
from pymc_dpp.ops.random import HostRV, SubsetRV


class DependantRV(HostRV):
    """A variable that moves together with the subset that is its first parameter."""

    dtype = "float64"


def is_subset(variable: Any) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, SubsetRV)


def as_subset(subset: Any, model: Any) -> Any:
    """A determinantal variable of the model, or indicators that no step moves."""
    if not is_symbolic(subset):
        subset = pt.constant(as_floats(subset, "subset"))
    if subset.ndim != 1:
        raise ValueError(f"`subset` must be one vector, but it has {subset.ndim} dimensions.")
    if is_fixed(subset):
        if not np.isin(evaluate(subset), (0, 1)).all():
            raise ValueError("`subset` must hold 0s and 1s. `to_indicators` makes them from items.")
    elif subset not in model.root.observed_RVs and not (
        is_subset(subset) and subset in model.root.free_RVs
    ):
        raise TypeError(
            "`subset` must be a determinantal variable of the model, as it is: coefficients that "
            "are exactly 0 would trap any other step. For independent items with inclusion "
            "probabilities p, use a diagonal LEnsemble: `LEnsemble(name, np.diag(p / (1 - p)))`."
        )
    return subset


def item_dims(subset: Any, model: Any) -> tuple[str, ...] | None:
    dims: tuple[str, ...] | None = model.root.named_vars_to_dims.get(subset.name)
    return dims


def subset_labels(subset: Any, model: Any) -> pd.Index | None:
    if is_subset(subset) and subset.owner.op.law.labels is not None:
        labels: pd.Index = subset.owner.op.law.labels
        return labels
    dims = item_dims(subset, model)
    return coords_of(dims[0], model) if dims else None


def require_independent(subset: Any, **arguments: Any) -> None:
    for name, value in arguments.items():
        if is_subset(subset) and subset in ancestors([value]):
            raise ValueError(
                f"`{name}` must not depend on `subset`, or the coefficients cannot be integrated "
                "out while the subset moves."
            )


def register(model: Any, op: Any, name: str, *parameters: Any, **options: Any) -> Any:
    size = options.pop("size", None)
    rng = pt.random.shared_rng(seed=None)
    _, variable = op(*parameters, size=size, rng=rng, return_next_rng=True)
    return model.register_rv(variable, name, **options)
