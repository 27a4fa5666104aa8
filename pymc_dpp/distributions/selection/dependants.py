"""Checks and plumbing for variables that hang on a subset."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_dpp._checks.inputs import agreed_labels, as_floats, is_default, is_symbolic
from pymc_dpp._checks.labels import as_items
from pymc_dpp._compiled.arrays import NO_ITEMS, Ints
from pymc_dpp.distributions.options import storable
from pymc_dpp.distributions.subsets.base import coords_of
from pymc_dpp.kernels.groups import Groups, as_groups, matched_groups
from pymc_dpp.ops.graphs import evaluate, is_fixed, present_shape
from pymc_dpp.ops.random import HostRV, SubsetRV

ITEMS = "_items"
"""After a variable's name, that of the data with each coefficient's item, by position."""


class DependantRV(HostRV):
    """A variable that moves together with the subset that is its first parameter."""

    dtype = "float64"
    family: str | None = None
    """The name of the regression that it belongs to."""


class CoefficientsRV(DependantRV):
    """Coefficients that are exactly 0 outside the subset."""

    @abstractmethod
    def columns_of(self, node: Any, members: Ints) -> Ints:
        """Those that are free, given the members."""


def is_subset(variable: Any) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, SubsetRV)


def dependants_in(model: Any) -> list[Any]:
    return [variable for variable in model.free_RVs if isinstance(variable.owner.op, DependantRV)]


def hangs_on(variable: Any) -> Any:
    return variable.owner.op.dist_params(variable.owner)[0]


def arguments_of(subset: Any) -> dict[str, Any]:
    """Those that are left to the graph, by name."""
    op = subset.owner.op
    return dict(zip(op.builder.variables, op.dist_params(subset.owner), strict=True))


def present_members(subset: Any, model: Any) -> Ints:
    """The items that are certain to be in: all of a fixed or observed subset, or `include`."""
    if subset not in model.root.free_RVs:
        return np.flatnonzero(evaluate(model.root.rvs_to_values.get(subset, subset)))
    include = arguments_of(subset).get("include")
    if include is not None and is_fixed(include):
        return as_items(evaluate(include), "include", present_shape(subset)[0] or 0)
    return np.asarray(subset.owner.op.builder.constants.get("include", NO_ITEMS))


def as_subset(subset: Any, model: Any) -> Any:
    """A determinantal variable of the model, or indicators that no step moves."""
    if not is_symbolic(subset):
        subset = pt.constant(as_floats(subset, "subset"))
    if subset.ndim != 1:
        raise ValueError(f"`subset` must be one vector, but it has {subset.ndim} dimensions.")
    if is_fixed(subset):
        if not np.isin(evaluate(subset), (0, 1)).all():
            raise ValueError(
                "`subset` must hold 0s and 1s. From a list of items, make them with "
                "`to_indicators([items], n_items)[0]`."
            )
        return subset
    if subset in model.root.observed_RVs or (is_subset(subset) and subset in model.root.free_RVs):
        return subset
    if is_subset(subset):
        raise TypeError(
            "`subset` is no variable of this model. Create it here, with a name and not by `.dist`."
        )
    if any(map(is_subset, ancestors([subset]))):
        raise TypeError(
            "`subset` must be a determinantal variable itself, and not a slice, a copy or another "
            "function of one, whose coefficients no step could move. Pass the variable as it is, "
            "or give these columns one of their own."
        )
    raise TypeError(
        "`subset` must be a determinantal variable of the model, or fixed indicators: coefficients "
        "that are exactly 0 would trap any other step. For independent items with inclusion "
        "probabilities p, build the model on a diagonal LEnsemble: "
        "`LEnsemble(name, np.diag(p / (1 - p)))`."
    )


def require_free_subset(subset: Any, model: Any) -> None:
    if not (hasattr(subset, "owner") and is_subset(subset) and subset in model.root.free_RVs):
        raise TypeError("`subset` must be an unobserved determinantal variable of this model.")
    as_subset(subset, model)


def coords_for(dims: Any, model: Any, count: int | None, things: str) -> pd.Index:
    if len(dims) != 1 or dims[0] not in model.dim_lengths:
        raise ValueError(f"`dims` must name one dimension of the model, the {things}, not {dims}.")
    if count not in (None, len(coords := coords_of(dims[0], model))):
        raise ValueError(f"`dims` has {len(coords)} entries for {count} {things}.")
    return coords


def item_dims(subset: Any, model: Any) -> tuple[str, ...] | None:
    dims: tuple[str, ...] | None = model.root.named_vars_to_dims.get(subset.name)
    return dims


def subset_labels(subset: Any, model: Any) -> pd.Index | None:
    if is_subset(subset) and subset.owner.op.builder.labels is not None:
        labels: pd.Index = subset.owner.op.builder.labels
        return labels
    dims = item_dims(subset, model)
    return coords_of(dims[0], model) if dims else None


def require_independent(subset: Any, **arguments: Any) -> None:
    for name, value in arguments.items():
        sources = list(ancestors([value]))
        if not is_subset(subset) or subset not in sources:
            continue
        for source in sources:
            op = source.owner and source.owner.op
            if isinstance(op, DependantRV) and hangs_on(source) is subset:
                raise ValueError(
                    f"`{name}` depends on `{source.name}`, which is integrated out while "
                    f"`{subset.name}` moves. Give these coefficients a subset of their own."
                )
        raise ValueError(
            f"`{name}` must not depend on `subset`, or the coefficients cannot be integrated "
            "out while the subset moves."
        )


def groups_on(
    subset: Any, model: Any, groups: Any, n_columns: int | None, columns: pd.Index | None
) -> Groups:
    own = as_groups(groups, n_columns, columns)
    return matched_groups(own, present_shape(subset)[0], subset_labels(subset, model))


def require_new(model: Any, names: list[str]) -> None:
    for taken in filter(model.root.named_vars.__contains__, map(model.name_for, names)):
        raise ValueError(
            f"`name` would add {taken!r}, which the model already has. Choose another."
        )


def require_fitting(model: Any, dim: str, length: int | None, labels: pd.Index | None) -> None:
    """If the model has this dimension already."""
    if dim in model.dim_lengths:
        own = pd.RangeIndex(length) if labels is None and length else storable(labels)
        agreed_labels({f"the dimension {dim!r}": coords_of(dim, model), "its table": own})


def labelled(model: Any, dim: str, labels: pd.Index | None) -> tuple[str, ...] | None:
    """The `dims` of a vector with these labels, which the model gains if it lacks them."""
    if dim not in model.dim_lengths:
        if labels is None or is_default(labels):
            return None
        model.add_coord(dim, storable(labels))
    return (dim,)


def record_items(name: str, items: Ints, dims: tuple[str, ...] | None) -> None:
    pm.Data(name + ITEMS, items, dims=dims)


def register(model: Any, op: Any, name: str, *parameters: Any, **options: Any) -> Any:
    rng = pt.random.shared_rng(seed=None)
    _, variable = op(*parameters, rng=rng, return_next_rng=True)
    variable.owner.op.family = op.family  # the call may have made a new Op, to settle its dtype
    return model.register_rv(variable, name, **options)
