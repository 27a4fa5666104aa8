"""A wrapper around PyMC's assignment of variables to steps, which offers no hook of its own.

It changes nothing for a model without this package's variables.
"""

from functools import wraps
from typing import Any

from pymc.sampling import mcmc
from pymc.step_methods.compound import flatten_steps

from pymc_dpp.distributions.dependants import DependantRV, is_subset
from pymc_dpp.steps.assemble import subset_of
from pymc_dpp.steps.random_size import free_size
from pymc_dpp.steps.subset_steps import SubsetStep

_assign = mcmc.assign_step_methods


@wraps(_assign)
def assign_step_methods(model: Any, step: Any = None, methods: Any = None) -> Any:
    with model:  # `competence` is told the variable, but not its model
        provided, selected = _assign(model, step, methods)
    foreign = [s for one in provided for s in flatten_steps(one) if not isinstance(s, SubsetStep)]
    for other in foreign:
        _require_no_trap(model, other)
    # A free `k` moves with its subset. A step of its own could never change it.
    ours = [v for kind in selected if issubclass(kind, SubsetStep) for v in selected[kind]]
    subsets = filter(is_subset, map(model.values_to_rvs.get, ours))
    sizes = {model.rvs_to_values.get(free_size(model, subset)) for subset in subsets}
    for kind in [kind for kind in selected if not issubclass(kind, SubsetStep)]:
        selected[kind] = [value for value in selected[kind] if value not in sizes]
    # Subsets go first, to replace a start that the model forbids before NUTS would refuse it.
    order = sorted(selected, key=lambda kind: not issubclass(kind, SubsetStep))
    return provided, {kind: selected[kind] for kind in order if selected[kind]}


def _require_no_trap(model: Any, step: Any) -> None:
    """Coefficients that are exactly 0 outside a subset would give any other step a wrong law."""
    for variable in model.free_RVs:
        if isinstance(variable.owner.op, DependantRV):
            for taken in (subset_of(variable), variable):
                if model.rvs_to_values.get(taken) in step.vars:
                    raise ValueError(
                        f"`{taken.name}` was given to {type(step).__name__}, which coefficients "
                        "that are exactly 0 would trap. Leave it to `pm.sample()`. For independent "
                        "items, use a diagonal LEnsemble as the prior."
                    )


def install() -> None:
    mcmc.assign_step_methods = assign_step_methods
