"""Which variables go to which steps, and in which order, where PyMC's own choice will not do."""

from typing import Any

from pymc.step_methods.compound import CompoundStep, flatten_steps

from pymc_dpp.distributions.points.slots import refuse_patterns
from pymc_dpp.distributions.selection.dependants import dependants_in, hangs_on, is_subset
from pymc_dpp.ops.logp import up_to_a_constant
from pymc_dpp.steps.base import BlockStep
from pymc_dpp.steps.dependants.base import subset_of
from pymc_dpp.steps.mixture import with_mixtures
from pymc_dpp.steps.points.birth_death import BirthDeath
from pymc_dpp.steps.points.point_slice import PointSlice
from pymc_dpp.steps.points.slot_model import members_of
from pymc_dpp.steps.subsets.methods import SubsetStep
from pymc_dpp.steps.subsets.split import taken_along


def revised(model: Any, provided: list[Any], selected: dict[Any, list[Any]]) -> dict[Any, Any]:
    """The value variables of each kind of step that PyMC selected, beside those of the user."""
    own = SubsetStep | BirthDeath
    foreign = [s for one in provided for s in flatten_steps(one) if not isinstance(s, own)]
    for other in foreign:
        _require_no_trap(model, other)
    selected = _with_slots(model, with_mixtures(model, selected))
    # A free `k` or an intercept moves with its subset, and needs no step of its own.
    ours = [v for kind in selected if issubclass(kind, SubsetStep) for v in selected[kind]]
    subsets = {subset_of(model.values_to_rvs[value]) for value in ours}
    taken = {model.rvs_to_values[rv] for subset in subsets for rv in taken_along(model, subset)}
    for kind in [kind for kind in selected if not issubclass(kind, SubsetStep)]:
        selected[kind] = [value for value in selected[kind] if value not in taken]
    # Sorted points keep their usual step, which cannot take one past another.
    values = [value for kind in selected if kind is not PointSlice for value in selected[kind]]
    helped = [value for value in values if PointSlice.helps(model, model.values_to_rvs[value])]
    selected[PointSlice] = [*selected.get(PointSlice, []), *helped]
    return {kind: values for kind, values in selected.items() if values}


def _with_slots(model: Any, selected: dict[Any, list[Any]]) -> dict[Any, list[Any]]:
    """A subset with points on it goes to `BirthDeath`, with all that belongs to them."""
    kinds = [k for k in selected if issubclass(k, SubsetStep) or not issubclass(k, BlockStep)]
    open_ = {value for kind in kinds for value in selected[kind]}
    available = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in open_]
    found = filter(None, (members_of(model, subset, available) for subset in available))
    taken = dict.fromkeys(model.rvs_to_values[rv] for members in found for rv in members.variables)
    rest = {kind: [v for v in values if v not in taken] for kind, values in selected.items()}
    return rest | {BirthDeath: list(taken)}


class _UpToAConstant(CompoundStep):
    """That is all that steps need, and it spares a `Lazy` kernel its normaliser."""

    def step(self, point: Any) -> Any:
        with up_to_a_constant():
            return super().step(point)


def in_order(model: Any, steps: Any) -> Any:
    """One step or a list, as PyMC made them, with those for subsets first."""
    if isinstance(steps, list):
        steps = sorted(steps, key=lambda step: not isinstance(step, SubsetStep | BirthDeath))
    if isinstance(steps, list | CompoundStep) and any(map(is_subset, model.free_RVs)):
        return _UpToAConstant(steps if isinstance(steps, list) else steps.methods)
    return steps


def _require_no_trap(model: Any, step: Any) -> None:
    """Coefficients that are exactly 0 outside a subset would give any other step a wrong law."""
    given = [model.values_to_rvs[value] for value in step.vars if value in model.values_to_rvs]
    refuse_patterns(given, type(step).__name__)
    for variable in dependants_in(model):
        for taken in (hangs_on(variable), variable):
            if model.rvs_to_values.get(taken) in step.vars:
                raise ValueError(
                    f"`{taken.name}` was given to {type(step).__name__}, which coefficients that "
                    "are exactly 0 would trap. Leave it to `pm.sample()`: name only the other "
                    "variables in that step's `vars`."
                )
