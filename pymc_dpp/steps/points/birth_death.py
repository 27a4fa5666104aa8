"""The step method for an unknown number of points."""

from typing import Any, ClassVar

import numpy as np
from pymc.blocking import PointType, StatsType
from rich.progress import TextColumn
from rich.table import Column

from pymc_dpp.distributions.points.slots import is_on_slots, is_pattern
from pymc_dpp.distributions.selection.dependants import hangs_on
from pymc_dpp.steps.base import SLOTS_LOGP, SPARE_SLOTS, BlockStep
from pymc_dpp.steps.points.slot_blocks import PatternSlots, SubsetSlots
from pymc_dpp.steps.points.slot_model import members_of
from pymc_dpp.steps.subsets.methods import FROM_START


class BirthDeath(BlockStep):
    """Moves the number of points on slots, by births, deaths, splits and merges.

    A bare `pm.sample()` chooses it for a subset that has points on it, and for an unobserved
    `SpatialDPP`. The variables with an entry for each slot are born and die with the points, and up
    to 16 other numbers move in the same compiled loop. Tuning learns where to propose.

    Parameters
    ----------
    vars : list of variables, optional
        Points on slots, their subsets, or unobserved patterns. By default, all.
    moves : int, optional
        Proposals a draw. By default tuning sets it, so that draws are nearly independent.
    model : Model, optional
    rng : Generator or int, optional

    Examples
    --------
    >>> import numpy as np, pymc as pm
    >>> from pymc_dpp import JacobiEnsemble, LEnsemble
    >>> with pm.Model():
    ...     active = LEnsemble("active", np.eye(4), size_prior=[1, 1, 1])
    ...     step = BirthDeath([JacobiEnsemble("x", active)], moves=50)  # then pm.sample(step=step)

    References
    ----------
    Richardson, S. and Green, P. J. (1997). On Bayesian analysis of mixtures with an unknown number
    of components. *Journal of the Royal Statistical Society B* 59(4), 731–792.
    """

    name = "birth_death"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "slot_acceptance": (np.float64, []),
        "slot_size": (np.int64, []),
        "slot_moves": (np.int64, []),
    }
    _OWN_STATS: ClassVar = {FROM_START: np.int64, SPARE_SLOTS: np.float64, SLOTS_LOGP: np.float64}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for block in self._blocks:
            self.add_stats({block.name + end: dtype for end, dtype in self._OWN_STATS.items()})

    @classmethod
    def takes(cls, variable: Any) -> bool:
        return is_on_slots(variable) or is_pattern(variable)

    def make_blocks(self, model: Any, variables: list[Any], moves: int | None) -> list[Any]:
        available = variables if self._is_default else model.free_RVs
        subsets = dict.fromkeys(hangs_on(rv) if is_on_slots(rv) else rv for rv in variables)
        found = [members for one in subsets if (members := members_of(model, one, available))]
        for variable in set(variables).difference(*(members.variables for members in found)):
            raise ValueError(
                f"`vars` holds `{variable.name}`, but BirthDeath moves only a free subset with "
                "points on it or a free SpatialDPP, and what belongs to them. Leave it to "
                "`pm.sample()`."
            )
        return [
            (PatternSlots if is_pattern(members.subset) else SubsetSlots)(model, members, moves)
            for members in found
        ]

    def advance(self, point: PointType) -> tuple[PointType, StatsType]:
        stats: dict[str, Any] = {"slot_acceptance": 0.0, "slot_size": 0, "slot_moves": 0}
        for block in self._blocks:
            point, own = block.advance(self.rng, point)
            stats |= {block.name + ending: own[ending] for ending in self._OWN_STATS}
            stats["slot_acceptance"] += own["acceptance"] / len(self._blocks)
            stats["slot_size"] += own["size"]
            stats["slot_moves"] += own["moves"]
        return point, [stats]

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[Any], dict[str, Any]]:
        columns = [TextColumn("{task.fields[slot_size]}", table_column=Column("Points", ratio=1))]
        return columns, {"slot_size": [0] * n_chains}
