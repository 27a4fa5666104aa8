"""From the variables that a step was given to its blocks."""

from typing import Any

from pymc_dpp.distributions.dependants import is_subset
from pymc_dpp.distributions.regression_variables import DependantRV
from pymc_dpp.finite.ensembles import FrozenKDPP
from pymc_dpp.ops.graphs import is_fixed
from pymc_dpp.steps.block import FixedSubsetBlock, SubsetBlock
from pymc_dpp.steps.dependants import Dependants
from pymc_dpp.steps.regression import RegressionDependants, regressions_in
from pymc_dpp.steps.terms import depends_on, parameters_of


def subset_of(variable: Any) -> Any:
    """The subset that a variable is or hangs on, or None."""
    if is_subset(variable):
        return variable
    op = variable.owner.op
    return op.dist_params(variable.owner)[0] if isinstance(op, DependantRV) else None


def has_fixed_size(subset: Any) -> bool:
    if not is_subset(subset):
        return False
    law = subset.owner.op.law
    return law.size is not None or issubclass(law.frozen, FrozenKDPP)


def assemble(
    model: Any, variables: list[Any], moves: int | None
) -> tuple[list[SubsetBlock | FixedSubsetBlock], list[Any]]:
    """One block per subset, and all the variables that the blocks move."""
    for variable in variables:
        if subset_of(variable) is None:
            raise ValueError(
                f"`vars` holds `{variable.name}`, which is not a determinantal subset."
            )
    blocks: list[SubsetBlock | FixedSubsetBlock] = []
    moved = []
    for subset in dict.fromkeys(map(subset_of, variables)):
        dependants = _dependants_of(model, subset)
        own = [variable for dependant in dependants for variable in dependant.variables]
        keys = {model.rvs_to_values[variable].name for variable in own}
        if any(keys.intersection(dependant.names) for dependant in dependants):
            raise NotImplementedError(
                f"What hangs on `{subset.name}` cannot be integrated out, since one part's prior "
                "or data depend on another part. Give them a common parent instead."
            )
        if not depends_on(subset, model.free_RVs) or subset in model.observed_RVs:
            blocks.append(FixedSubsetBlock(model, subset, dependants))
        elif subset in variables:
            _require_fixed_support(model, subset)
            blocks.append(SubsetBlock(model, subset, dependants, moves))
            moved.append(subset)
        else:
            raise ValueError(
                f"`{subset.name}` has been left to another step, which the zeros of "
                f"`{own[-1].name}` would trap. Leave it to `pm.sample()`. For independent items, "
                "use a diagonal LEnsemble as the prior."
            )
        moved += own
    return blocks, moved


def _dependants_of(model: Any, subset: Any) -> list[Dependants]:
    return [
        RegressionDependants(model, parts)
        for parts in regressions_in(model)
        if subset_of(parts[0]) is subset
    ]


def _require_fixed_support(model: Any, subset: Any) -> None:
    """No step could change such an argument without the subset, so both would stand still."""
    names = subset.owner.op.law.variables
    for name, graph in zip(names, parameters_of(model, subset), strict=True):
        if name in ("k", "include", "exclude") and not is_fixed(graph):
            raise NotImplementedError(
                f"`{name}` of the unobserved `{subset.name}` is random, and cannot move without "
                "it. Use an LEnsemble, with a random `expected_size` or `quality`, or with a "
                "Potential on the subset."
            )
