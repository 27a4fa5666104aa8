"""A variable through which a subset's step reports its estimates of inclusion."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pymc.model import modelcontext

from pymc_dpp.distributions.selection.dependants import (
    DependantRV,
    item_dims,
    register,
    require_free_subset,
)

INCLUSION = "_inclusion"
"""Ends the variable's name, after that of its subset."""


class InclusionRV(DependantRV):
    """It adds nothing to the log-density. A forward draw is the subset itself."""

    name, signature = "Inclusion", "(m)->(m)"
    _print_name = ("Inclusion", "\\operatorname{Inclusion}")

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        [subset] = values
        shape = subset.shape if size is None else (*size, subset.shape[-1])
        return np.broadcast_to(subset, shape).astype(np.float64)


@_logprob.register(InclusionRV)
def _inclusion_logp(op: Any, values: Any, *inputs: Any, **_: Any) -> Any:
    [value] = values  # PyMC needs it in the graph, also after rewrites, and with a gradient
    return pt.switch(pt.isnan(value), value, 0.0).sum()


@_support_point.register(InclusionRV)
def _inclusion_start(op: Any, rv: Any, rng: Any, size: Any, subset: Any) -> Any:
    return pt.zeros(subset.shape)


def track_inclusion(subset: Any) -> Any:
    """Record Rao-Blackwellised inclusion probabilities with each draw of a subset.

    The model gains the vector `{subset}_inclusion`. Each of its draws is an unbiased estimate from
    all the moves since the last, and from the chances that those moves gave every item. So its
    mean has a much smaller error than the indicators' has, above all for rare items. A single draw
    may lie outside [0, 1]. The tables and plots use it when it is in the trace.

    Parameters
    ----------
    subset : a determinantal variable

    Returns
    -------
    The new variable. Nothing else in the model may depend on it.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> with pm.Model():
    ...     dpp.track_inclusion(dpp.LEnsemble("selected", np.eye(3))).name
    'selected_inclusion'
    """
    model = modelcontext(None).root
    require_free_subset(subset, model)
    if (name := subset.name + INCLUSION) in model.named_vars:
        raise ValueError(f"The model already has {name!r}.")
    name = name.removeprefix(model.name_for(""))
    return register(model, InclusionRV(), name, subset, dims=item_dims(subset, model))
