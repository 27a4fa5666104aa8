"""Which chain moves a subset."""

from collections.abc import Callable, Sequence

from pymc_dpp.finite.moves.bases import BasisChain
from pymc_dpp.finite.moves.posterior import Callback, Posterior, Term
from pymc_dpp.finite.moves.tree_exchange import TreeExchange
from pymc_dpp.finite.moves.tuning import Effort, Plan
from pymc_dpp.finite.moves.zonotope import Zonotope
from pymc_dpp.finite.process import FiniteProcess
from pymc_dpp.finite.trees import FrozenSpanningTree
from pymc_dpp.linalg.arrays import Floats

type MakeChain = Callable[[FiniteProcess, Sequence[Term], Callback | None, bool], Posterior]


def local_chain(
    prior: FiniteProcess, evidence: Sequence[Term], callback: Callback | None, any_size: bool
) -> Posterior:
    if not isinstance(prior, FrozenSpanningTree):
        return Posterior(prior, evidence, callback, any_size)
    if not evidence:
        return TreeExchange(prior, callback)
    # Coefficients on the edges need Gram matrices anyway.
    posterior = Posterior(prior.free_law.dense, evidence, callback)
    posterior.prior = prior
    return posterior


def zonotope_chain(
    prior: FiniteProcess, evidence: Sequence[Term], callback: Callback | None, any_size: bool
) -> Posterior:
    assert not evidence
    return Zonotope(prior, callback)


def effort_for(chain: Posterior, inclusion: Floats, effort: Effort) -> Effort:
    """Tuning prices a move as one on Gram matrices. Other moves get a budget to match."""
    if not isinstance(chain, BasisChain):
        return effort
    ratio = Plan(1, inclusion, inclusion.sum()).cost / chain.move_cost
    return Effort(*(ratio * work for work in effort))
