"""What hangs on a subset: variables that are integrated out while it moves."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pymc.blocking import PointType
from pymc.exceptions import SamplingError

from pymc_dpp._compiled.arrays import Floats, Ints, Numbers, Subsets
from pymc_dpp.distributions.selection.dependants import (
    DependantRV,
    dependants_in,
    hangs_on,
    is_subset,
)
from pymc_dpp.distributions.selection.inclusion import InclusionRV
from pymc_dpp.finite.mcmc.evidence import Evidence
from pymc_dpp.selection.coefficients import Coefficients
from pymc_dpp.selection.slab import Trust
from pymc_dpp.steps.dependants.coordinates import Coordinate


class Dependant(ABC):
    """It gives the evidence for each subset, and is drawn afresh given the subset.

    `class Mine(Dependant, ops=[MyRV])` registers it. The model's variables of those Ops that share
    a subset and a `family` then make one `Mine(model, subset, variables)`.
    """

    kinds: ClassVar[dict[type, type["Dependant"]]] = {}
    exact: ClassVar[bool] = True
    """False if the evidence only stands in for terms that it does not account for."""
    names: Sequence[str] = ()
    """The value variables that the evidence reads."""
    coordinates: Sequence[Coordinate] = ()
    """All that it moves, in the order of `coefficients`."""
    state: Any = None
    """What tuning has learnt. It is None at the start of a chain."""

    def __init_subclass__(cls, ops: Sequence[type] = ()) -> None:
        Dependant.kinds |= dict.fromkeys(ops, cls)

    def __init__(self, model: Any, subset: Any, variables: list[Any]) -> None:
        self.accounted = variables
        """The variables whose terms of the log-density the evidence covers."""
        self.variables = [variable for variable in variables if variable in model.free_RVs]
        """The variables that no other step moves."""

    @classmethod
    def taken_along(cls, model: Any, subset: Any, variables: list[Any]) -> list[Any]:
        """Variables of other Ops that will be among its `variables`."""
        return []

    @abstractmethod
    def evidence(self, point: PointType, trust: Trust) -> tuple[Evidence, ...]:
        """The same objects while nothing changes. `draw` and `coefficients` refer to the last."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, subsets: Subsets) -> dict[str, Numbers]:
        """Values by name, with one row per subset: from their conditional law, if `exact`."""

    def coefficients(self) -> Coefficients:
        """Needed if other terms read what it moves, or share the subset with a stand-in."""
        raise NotImplementedError(
            f"`{self.variables[0].name}` can only be drawn given its subset, so no other term may "
            "depend on it, and no SpikeAndSlab may share that subset."
        )

    def reset(self) -> None:  # noqa: B027
        """Forget what was computed from the model's data, which may have changed."""

    def require_valid(self, point: PointType, members: Ints) -> None:  # noqa: B027
        """Refuse `initvals` that do not fit the subset."""

    def optimum(self, point: PointType, members: Ints) -> tuple[PointType, float]:
        """The point with likely values, and what a stand-in's evidence misses there, as a log."""
        return point, 0.0

    def adapt(self, point: PointType, draws: Floats) -> None:  # noqa: B027
        """Fit a stand-in around these rows of coordinates."""


def subset_of(variable: Any) -> Any:
    """The subset that a variable is or hangs on, or None."""
    if is_subset(variable):
        return variable
    return hangs_on(variable) if isinstance(variable.owner.op, DependantRV) else None


def families_on(model: Any, subset: Any) -> list[tuple[type[Dependant], list[Any]]]:
    families: dict[tuple[type[Dependant], str | None], list[Any]] = {}
    for variable in dependants_in(model):
        op = variable.owner.op
        if hangs_on(variable) is subset and not isinstance(op, InclusionRV):
            if type(op) not in Dependant.kinds:
                raise TypeError(f"No `Dependant` is registered for the Op of `{variable.name}`.")
            families.setdefault((Dependant.kinds[type(op)], op.family), []).append(variable)
    for variable in model.observed_RVs:
        op = variable.owner.op
        if (kind := Dependant.kinds.get(type(op))) and not isinstance(op, DependantRV):
            families.get((kind, op.family), []).append(variable)
    return [(kind, variables) for (kind, _), variables in families.items()]


def draw_one(
    dependants: Sequence[Dependant], rng: np.random.Generator, members: Ints
) -> dict[str, Numbers]:
    subsets = Subsets.single(members)
    return {
        key: rows[0, ...]
        for dependant in dependants
        for key, rows in dependant.draw(rng, subsets).items()
    }


class ImpossibleStart(SamplingError, ValueError):
    """A chain would begin where the model has probability zero."""


def require_zeros_outside(point: PointType, name: str, members: Ints) -> None:
    if np.delete(point[name], members).any():
        raise ImpossibleStart(f"The `initvals` of `{name}` must be 0 outside those of its subset.")
