"""The chain of one subset: a variable, or one row of a batch."""

from collections.abc import Sequence

import numpy as np

from pymc_dpp.finite.moves.posterior import Callback, Posterior, Term
from pymc_dpp.finite.moves.tuning import Tuner
from pymc_dpp.finite.process import FiniteProcess


class Row:
    """Keeps the tuning, and the target for as long as its ingredients stay the same."""

    def __init__(self, prior: FiniteProcess, tune: int, moves: int | None, budget: float) -> None:
        inclusion = prior.inclusion_probabilities()
        self.tuner = Tuner(inclusion, int(np.ceil(inclusion.sum())), tune, moves, budget)
        self._posterior: Posterior | None = None

    def posterior(
        self, prior: FiniteProcess, evidence: Sequence[Term], callback: Callback | None
    ) -> Posterior:
        last = self._posterior
        if (
            last is None
            or last.prior is not prior
            or any(old is not new for old, new in zip(last.evidence, evidence, strict=True))
        ):
            last = self._posterior = Posterior(prior, evidence, callback)
        else:
            last.rebind(callback)
        return last
