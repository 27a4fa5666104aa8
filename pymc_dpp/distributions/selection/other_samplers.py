"""A model as `pm.find_MAP`, `pm.sample_smc` and `pm.fit` must see it.

They take every variable for a point in Euclidean space. A free subset is none, and neither are
coefficients that must be exactly 0. Those inside a fixed subset are, once the zeros are left out.
"""

from typing import Any

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from pymc_dpp._compiled.arrays import Ints
from pymc_dpp.distributions.points.slots import refuse_patterns
from pymc_dpp.distributions.selection.checks import check_model
from pymc_dpp.distributions.selection.dependants import (
    CoefficientsRV,
    dependants_in,
    hangs_on,
    is_subset,
    present_members,
)
from pymc_dpp.distributions.selection.regression_variables import InterceptRV, SigmaRV
from pymc_dpp.ops.graphs import present_shape


class _Selected(Transform):
    """Keeps the coefficients inside a fixed subset."""

    name = "selected"

    def __init__(self, members: Ints, n_items: int | None) -> None:
        self._members, self._n_items = members, n_items

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value[self._members]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros(self._n_items, value.dtype)[self._members].set(value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros((), value.dtype)


def continuous_form(model: Any, method: str, allow_minibatch: bool = False) -> Any:
    """The same random variables, with value variables for the selected coefficients only."""
    refuse_patterns(model.free_RVs, method)
    for subset in filter(is_subset, model.free_RVs):
        raise NotImplementedError(
            f"{method} cannot move the subset `{subset.name}`, and would give a wrong answer. Use "
            "`pm.sample`, after which `top_subsets` lists the most probable subsets. Or fix the "
            f"subset first, with `pm.do(model, {{{subset.name!r}: indicators}})`."
        )
    check_model(model, allow_minibatch)
    coefficients = [v for v in dependants_in(model) if isinstance(v.owner.op, CoefficientsRV)]
    coefficients = [v for v in coefficients if not model.rvs_to_transforms[v]]
    if not coefficients:
        return model
    # Unlike `model.copy()`, this leaves the user's own variables valid in `vars` and `sample_node`.
    form = object.__new__(type(model))
    form.__setstate__(model.__getstate__())
    for table in ("rvs_to_values", "values_to_rvs", "rvs_to_transforms"):
        setattr(form, table, dict(getattr(model, table)))
    for variable in coefficients:
        members, whole = present_members(hangs_on(variable), model), model.rvs_to_values[variable]
        members = variable.owner.op.columns_of(variable.owner, members)
        # The groups of one approximation each ask for a form, and must get the same variable.
        value = vars(whole.tag).setdefault(
            f"selected_{len(members)}",
            pt.tensor(f"{variable.name}_selected__", dtype=whole.dtype, shape=members.shape),
        )
        del form.values_to_rvs[whole]
        form.rvs_to_values[variable], form.values_to_rvs[value] = value, variable
        form.rvs_to_transforms[variable] = _Selected(members, *present_shape(variable))
    return form


def is_reduced(model: Any) -> bool:
    return any(isinstance(kind, _Selected) for kind in model.rvs_to_transforms.values())


def require_prior_draws(model: Any) -> None:
    """SMC starts from forward draws, which must follow the prior."""
    for variable in dependants_in(model):
        if isinstance(variable.owner.op, InterceptRV | SigmaRV):
            raise NotImplementedError(
                f"pm.sample_smc starts from draws of the prior, and that of `{variable.name}` is "
                "improper. Use `pm.sample`, or `SpikeAndSlab` with proper priors."
            )
        if (subset := hangs_on(variable)) in model.observed_RVs:
            raise NotImplementedError(
                f"pm.sample_smc would start `{variable.name}` on fresh draws of `{subset.name}`, "
                "and not on its observed value. Use `pm.sample`, or fix the subset with `pm.do`."
            )
