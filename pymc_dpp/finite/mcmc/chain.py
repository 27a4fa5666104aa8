"""What a step asks of any Markov chain on subsets."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints, Subsets
from pymc_dpp._compiled.stream import Stream, new_stream
from pymc_dpp.finite.mcmc.plan import Plan
from pymc_dpp.finite.mcmc.target import Target


class Run(NamedTuple):
    subsets: Subsets
    acceptance: Floats
    """For each draw, the share of its moves that changed the subset."""
    inclusion: Floats | None = None
    """For each draw, an unbiased estimate of the inclusion probabilities, if one was tallied."""


class Chain(ABC):
    """It keeps its target invariant, and has no state but the subset that it is given."""

    def __init__(self, target: Target) -> None:
        self.target, self.terms = target, list(target.evidence)

    @abstractmethod
    def run(self, rng: np.random.Generator, members: Ints, plan: Plan, n_draws: int) -> Run:
        """Draws that lie `plan.moves` moves apart."""

    @abstractmethod
    def own_cost(self, plan: Plan) -> float:
        """Of a move without the rest of the model, in about nanoseconds."""

    def move_cost(self, plan: Plan) -> float:
        return self.own_cost(plan) + (0.0 if self.target.rest is None else self.target.rest.cost)


class ExactDraws(Chain):
    """For a target that is only its prior."""

    def run(self, rng: np.random.Generator, members: Ints, plan: Plan, n_draws: int) -> Run:
        return Run(self.target.prior.draw(rng, n_draws), np.ones(n_draws))

    def own_cost(self, plan: Plan) -> float:
        return 1e3 + 10 * len(plan.proposal) + plan.typical_size**3


class BasisChain(Chain):
    """It moves from basis to basis, without Gram matrices.

    Proposals are reversible for the prior, and the rest of the model accepts or rejects them.
    """

    @abstractmethod
    def _move(
        self, stream: Stream, members: Ints, moves: int, table: Ints, marks: Ints, draws: Ints
    ) -> Floats:
        """Fill the rows of `draws`, and return the share of moves accepted for each.

        `marks` holds the members' indicators. If `table` fails, it is left as it was then.
        """

    def run(self, rng: np.random.Generator, members: Ints, plan: Plan, n_draws: int) -> Run:
        assert not self.target.evidence
        if (rest := self.target.rest) is None:
            table, marks = NO_ITEMS, np.zeros(self.target.n_items, dtype=np.int64)
        else:
            table, marks = rest.table, rest.indicators
        marks[members] = 1
        draws = np.empty((n_draws, len(members)), dtype=np.int64)
        acceptance = self._move(new_stream(rng), members, plan.moves, table, marks, draws)
        if rest is not None:
            rest.raise_failure()
        marks[:] = 0
        subsets = Subsets(draws.ravel(), np.arange(n_draws + 1) * len(members))
        return Run(subsets, acceptance)
