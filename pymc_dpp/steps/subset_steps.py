"""The step methods for subsets."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from pymc.blocking import PointType, StatsType
from pymc.model import modelcontext
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from rich.progress import TextColumn
from rich.table import Column

from pymc_dpp.steps.assemble import assemble, has_fixed_size, subset_of


class SubsetStep(BlockedStep):
    """Moves subsets, each with the coefficients that hang on it.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all that a bare `pm.sample()` would give this step.
    moves : int, optional
        Proposals per draw. By default tuning sets it, so that draws are nearly independent.
    """

    fixed_size: ClassVar[bool]
    _state_class = StepMethodState
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "subset_acceptance": (np.float64, []),
        "subset_size": (np.int64, []),
        "subset_moves": (np.int64, []),
    }

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # A subset and its dependants cannot be split over several steps.
        return super().__new__(cls, *args, **kwargs | {"blocked": True})

    def __init__(
        self,
        vars: Any = None,
        *,
        moves: int | None = None,
        model: Any = None,
        rng: Any = None,
        initial_point: PointType | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(
                f"{type(self).__name__} has no argument {min(unknown)!r}. It takes vars, moves, "
                "model and rng."
            )
        if moves is not None and (not isinstance(moves, Integral) or moves < 1):
            raise ValueError(f"`moves` must be a positive integer, but it is {moves!r}.")
        model = modelcontext(model)
        if vars is None:
            variables = [rv for rv in model.free_RVs if self.competence(rv, False)]
        else:
            variables = [model.values_to_rvs[v] for v in get_value_vars_from_user_vars(vars, model)]
        if not variables:
            raise ValueError(f"The model has no variable for {type(self).__name__}.")
        with model:
            self._blocks = assemble(model, variables, moves and int(moves))
        moved = [variable for block in self._blocks for variable in block.variables]
        for variable in moved:
            if self.fixed_size and subset_of(variable) is variable and not has_fixed_size(variable):
                raise ValueError(
                    f"BasisExchange never changes the size of a subset, but that of "
                    f"`{variable.name}` varies. Use AddDeleteSwap."
                )
        self.vars = [model.rvs_to_values[variable] for variable in moved]
        self.rng = get_random_generator(rng)

    @classmethod
    def competence(cls, var: Any, has_grad: bool) -> Competence:
        subset = subset_of(var) if var.owner else None
        suits = subset is not None and has_fixed_size(subset) == cls.fixed_size
        return Competence.IDEAL if suits else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        for block in self._blocks:
            block.reset(tune)

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        acceptance, size, moves = 0.0, 0, 0
        for block in self._blocks:
            values, share, members, tried = block.advance(self.rng, point)
            point = point | values
            acceptance, size, moves = acceptance + share * tried, size + members, moves + tried
        share = acceptance / moves if moves else 0.0
        return point, [{"subset_acceptance": share, "subset_size": size, "subset_moves": moves}]

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[Any], dict[str, Any]]:
        columns = [
            TextColumn(
                "{task.fields[subset_acceptance]:0.2f}", table_column=Column("Accept", ratio=1)
            ),
            TextColumn("{task.fields[subset_size]}", table_column=Column("Size", ratio=1)),
        ]
        return columns, {"subset_acceptance": [0.0] * n_chains, "subset_size": [0] * n_chains}


class AddDeleteSwap(SubsetStep):
    """The step for subsets whose size varies. See `SubsetStep` for its arguments."""

    name = "add_delete_swap"
    fixed_size = False


class BasisExchange(SubsetStep):
    """The step for subsets of fixed size. See `SubsetStep` for its arguments."""

    name = "basis_exchange"
    fixed_size = True


STEP_METHODS.extend([AddDeleteSwap, BasisExchange])
