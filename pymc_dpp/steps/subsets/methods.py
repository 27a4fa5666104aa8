"""The step methods for subsets."""

from typing import Any, ClassVar

import numpy as np
from pymc.blocking import PointType, StatsType
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence
from rich.progress import TextColumn
from rich.table import Column

from pymc_dpp.distributions.selection.dependants import DependantRV
from pymc_dpp.distributions.selection.inclusion import InclusionRV
from pymc_dpp.distributions.subsets.laws import ProjectionDPPRV, SpanningTreeRV
from pymc_dpp.finite.mcmc.bases.tree_exchange import TreeExchange
from pymc_dpp.finite.mcmc.bases.zonotope import Zonotope
from pymc_dpp.finite.mcmc.chain import Chain, ExactDraws
from pymc_dpp.finite.mcmc.local import LocalChain
from pymc_dpp.finite.mcmc.target import Target
from pymc_dpp.finite.processes.trees import FrozenSpanningTree
from pymc_dpp.linalg.minors import OnDemand
from pymc_dpp.steps.base import BlockStep
from pymc_dpp.steps.dependants.base import subset_of
from pymc_dpp.steps.subsets.block import MakeChain, SubsetBlock
from pymc_dpp.steps.subsets.split import Split, has_fixed_size

FROM_START = "_from_start"
"""Ends the name of a subset's own statistic: the number of items that differ from its start."""
MISSED_ODDS = "_missed_odds"
"""Ends another: the odds of the modes that tuning met and the chain has not, against its draws."""


def by_moves(target: Target) -> Chain:
    is_tree = isinstance(target.prior, FrozenSpanningTree)
    return TreeExchange(target) if is_tree and not target.evidence else LocalChain(target)


def fastest(target: Target) -> Chain:
    """Exact draws where nothing depends on the subset, unless they need a lazy kernel whole."""
    is_prior = not target.evidence and target.rest is None and not target.requirements
    if is_prior and not isinstance(target.density.minors, OnDemand):
        return ExactDraws(target)
    return by_moves(target)


class SubsetStep(BlockStep):
    """Moves subsets, each with the coefficients that hang on it."""

    fixed_size: ClassVar[bool]
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "subset_acceptance": (np.float64, []),
        "subset_size": (np.int64, []),
        "subset_moves": (np.int64, []),
    }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in filter(None, (block.name for block in self._blocks)):
            self.add_stats({name + FROM_START: np.int64, name + MISSED_ODDS: np.float64})

    @classmethod
    def takes(cls, variable: Any) -> bool:
        subset = subset_of(variable) if variable.owner else None
        return subset is not None and has_fixed_size(subset) == cls.fixed_size

    @classmethod
    def competence(cls, var: Any, has_grad: bool) -> Competence:
        return Competence.IDEAL if cls.takes(var) else Competence.INCOMPATIBLE

    def make_blocks(self, model: Any, variables: list[Any], moves: int | None) -> list[Any]:
        for variable in variables:
            if self.fixed_size and subset_of(variable) is variable and not has_fixed_size(variable):
                raise ValueError(
                    f"BasisExchange never changes the size of a subset, but that of "
                    f"`{variable.name}` varies. Use AddDeleteSwap."
                )
        make_chain = fastest if self._is_default and moves is None else by_moves
        return self._assemble(model, variables, moves, make_chain)

    def _assemble(
        self, model: Any, variables: list[Any], moves: int | None, make_chain: MakeChain
    ) -> list[SubsetBlock]:
        """One block for each subset."""
        subsets = [one for one in dict.fromkeys(map(subset_of, variables)) if one is not None]
        splits = [Split(model, subset) for subset in subsets]
        for variable in set(variables).difference(*(split.variables for split in splits)):
            raise ValueError(
                f"`vars` holds `{variable.name}`, which is not a determinantal subset. Take it "
                "out, and `pm.sample()` will find it a step."
            )
        return [SubsetBlock(split, make_chain, moves, self._is_default) for split in splits]

    def advance(self, point: PointType) -> tuple[PointType, StatsType]:
        accepted, size, moves, stats = 0.0, 0, 0, dict[str, Any]()
        for block in self._blocks:
            values, share, members, tried, away, odds = block.advance(self.rng, point)
            point = point | values
            accepted, size, moves = accepted + share * tried, size + members, moves + tried
            if block.name is not None:
                stats[block.name + FROM_START], stats[block.name + MISSED_ODDS] = away, odds
        stats["subset_acceptance"] = accepted / moves if moves else 0.0
        stats["subset_size"], stats["subset_moves"] = size, moves
        return point, [stats]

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
    """The step for subsets whose size varies, and the coefficients that hang on them.

    A move takes out one member or none, and draws what goes in among all items. Tuning searches
    for modes, and the chain then crosses between them.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all subsets whose size varies.
    moves : int, optional
        Proposals a draw. By default tuning sets it, so that draws are nearly independent.
    model : Model, optional
    rng : Generator or int, optional

    Examples
    --------
    >>> import numpy as np, pymc as pm
    >>> from pymc_dpp import LEnsemble
    >>> with pm.Model():
    ...     step = AddDeleteSwap([LEnsemble("s", np.eye(3))], moves=50)  # then pm.sample(step=step)

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §3.2, for the plain moves that the informed one replaces.
    """

    name = "add_delete_swap"
    fixed_size = False


class BasisExchange(SubsetStep):
    """The step for subsets of fixed size, and the coefficients that hang on them.

    Members take turns to be exchanged, each for a Gibbs draw among all items.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all subsets of fixed size.
    moves, model, rng
        As for `AddDeleteSwap`.

    Examples
    --------
    >>> import numpy as np, pymc as pm
    >>> from pymc_dpp import KDPP
    >>> with pm.Model():
    ...     step = BasisExchange([KDPP("s", np.eye(3), 2)], moves=50)  # then pm.sample(step=step)

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §3.2.
    """

    name = "basis_exchange"
    fixed_size = True


class ZonotopeHitAndRun(SubsetStep):
    """Moves a `ProjectionDPP` or a `SpanningTree` along random lines through its zonotope.

    One move can replace many items (Gautier, Bardenet and Valko 2017). It costs far more than
    one of `BasisExchange`, so it is used only on request.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all projections and spanning trees.
    moves, model, rng
        As for `AddDeleteSwap`.

    Examples
    --------
    >>> import pymc as pm
    >>> from pymc_dpp import SpanningTree
    >>> with pm.Model():
    ...     tree = SpanningTree("tree", [(0, 1), (1, 2), (2, 0)])
    ...     step = ZonotopeHitAndRun([tree])  # then pm.sample(step=step)

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §3.3.
    """

    name = "zonotope_hit_and_run"
    fixed_size = True

    @classmethod
    def takes(cls, variable: Any) -> bool:
        op = variable.owner and variable.owner.op
        return isinstance(op, ProjectionDPPRV | SpanningTreeRV)

    @classmethod
    def competence(cls, var: Any, has_grad: bool) -> Competence:
        return Competence.COMPATIBLE if cls.takes(var) else Competence.INCOMPATIBLE

    def make_blocks(self, model: Any, variables: list[Any], moves: int | None) -> list[Any]:
        for variable in variables:
            if not self.takes(variable):
                raise ValueError(
                    f"ZonotopeHitAndRun moves a ProjectionDPP or a SpanningTree, but `vars` holds "
                    f"`{variable.name}`. Leave it to `pm.sample()`."
                )
        for variable in model.free_RVs:
            op = variable.owner.op
            hangs = isinstance(op, DependantRV) and not isinstance(op, InclusionRV)
            if hangs and subset_of(variable) in variables:
                raise ValueError(
                    f"ZonotopeHitAndRun cannot integrate out `{variable.name}`, which hangs on "
                    f"`{subset_of(variable).name}`. Use BasisExchange, as `pm.sample()` does."
                )
        return self._assemble(model, variables, moves, Zonotope)


STEP_METHODS.extend([AddDeleteSwap, BasisExchange, ZonotopeHitAndRun])
