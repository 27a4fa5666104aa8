"""A prior on a subset, conditioned on interactions coming with their main effects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.model import modelcontext
from pytensor.compile.builders import OpFromGraph

from pymc_dpp._checks.inputs import describe
from pymc_dpp._checks.labels import as_items, find_labels
from pymc_dpp._compiled.arrays import Ints
from pymc_dpp.distributions.selection.dependants import require_free_subset, subset_labels
from pymc_dpp.finite.mcmc.heredity import Requirements
from pymc_dpp.ops.graphs import is_fixed, present_shape


class _Rule(OpFromGraph):
    """(subset, pairs) -> 0 or -inf. An Op of its own lets the subset's step recognise it."""


def Heredity(name: str, subset: Any, requires: Mapping[Any, Any]) -> Any:
    """Condition a subset's prior on some items coming only together with others.

    Subsets that break the rule get probability zero, and the rest keep their relative weights. The
    subset's step then has moves that add an item together with all that it requires.

    This is a Potential, so forward draws ignore it, and PyMC warns of that.

    Parameters
    ----------
    name : str
    subset : a determinantal variable
        Its arguments must not be random, since the chance of obeying the rule would vary with them.
    requires : dict
        From an item to the item or list of items that it needs, by label or by number. What those
        need is needed too.

    Returns
    -------
    The Potential.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> with pm.Model(coords={"term": ["a", "b", "a:b"]}):
    ...     selected = dpp.LEnsemble("selected", np.eye(3), dims="term")
    ...     rule = dpp.Heredity("rule", selected, {"a:b": ["a", "b"]})
    ...     dpp.exact_posterior().inclusion.round(2).tolist()
    [0.6, 0.6, 0.2]

    References
    ----------
    Taylor-Rodriguez, D., Womack, A. and Bliznyuk, N. (2015). Bayesian variable selection on model
    spaces constrained by heredity conditions. arXiv:1312.6611. This is their strong heredity.
    """
    model = modelcontext(None)
    require_free_subset(subset, model)
    _require_fixed_arguments(subset)
    if not isinstance(requires, Mapping):
        raise TypeError("`requires` must be a dict, from an item to the items that it needs.")
    labels = subset_labels(subset, model)
    pairs = _pairs(requires, present_shape(subset)[0] or 0, labels)
    children, parents = Requirements.of(pairs)
    for item in children[children == parents]:
        raise ValueError(
            f"In `requires`, item {describe(labels, int(item))} needs itself, perhaps through "
            "others. Make columns that go in and out together one item, with `groups`."
        )
    marks, rows = subset.type(), pt.lmatrix()
    is_met = (marks[rows[:, 0]] <= marks[rows[:, 1]]).all()
    rule = _Rule([marks, rows], [pt.switch(is_met, 0.0, -np.inf)], inline=True)
    return pm.Potential(name, rule(subset, pt.TensorConstant(rows.type, pairs)))


def has_fixed_arguments(subset: Any) -> bool:
    return all(map(is_fixed, subset.owner.op.dist_params(subset.owner)))


def _require_fixed_arguments(subset: Any) -> None:
    if not has_fixed_arguments(subset):
        raise NotImplementedError(
            f"`{subset.name}` has a random argument, whose prior `Heredity` would distort. Fix the "
            "arguments: `size_prior` takes the place of a random `scale`, `expected_size` or `k`."
        )


def rules_on(model: Any, subset: Any) -> tuple[list[Any], Requirements]:
    """The Potentials that `Heredity` put on a subset, and what they require together."""
    rules = [
        potential
        for potential in model.potentials
        if potential.owner
        and isinstance(potential.owner.op, _Rule)
        and potential.owner.inputs[0] is subset
    ]
    if rules:  # `pm.do` may have changed the arguments
        _require_fixed_arguments(subset)
    pairs = np.vstack([np.empty((0, 2), np.int64), *(rule.owner.inputs[1].data for rule in rules)])
    return rules, Requirements.of(pairs)


def _pairs(requires: Mapping[Any, Any], n_items: int, labels: pd.Index | None) -> Ints:
    named = [
        item
        for child, needed in requires.items()
        for parent in (needed if pd.api.types.is_list_like(needed) else [needed])
        for item in (child, parent)
    ]
    items = as_items(list(dict.fromkeys(named)), "requires", n_items, labels)
    if labels is not None and named:
        found = find_labels(pd.Index(named), labels)
        if np.array_equal(np.unique(found), items):
            return found.astype(np.int64).reshape(-1, 2)
    return np.array(named, dtype=np.int64).reshape(-1, 2)
