"""The law that a chain on subsets must keep, and subsets that it may allow."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints, Subsets
from pymc_dpp._compiled.callback import FAILED, Callback, has_failed, log_rest
from pymc_dpp._compiled.jit import allow_interrupt, compiled
from pymc_dpp.finite.density import Density
from pymc_dpp.finite.mcmc.evidence import Evidence
from pymc_dpp.finite.mcmc.heredity import NO_REQUIREMENTS, Requirements
from pymc_dpp.finite.processes.base import FiniteProcess


@dataclass(frozen=True, eq=False)
class Target:
    """A prior, times pieces of evidence, times the rest of the model."""

    prior: FiniteProcess
    """It gives starts, and guides proposals."""
    density: Density
    """The prior's, in the form that is scored."""
    evidence: tuple[Evidence, ...] = ()
    rest: Callback | None = None
    requirements: Requirements = NO_REQUIREMENTS
    """The prior is conditioned on them."""

    @classmethod
    def of(
        cls, prior: FiniteProcess, *evidence: Evidence, rest: Callback | None = None
    ) -> "Target":
        return cls(prior, prior.density.stable_form or prior.density, evidence, rest)

    @property
    def n_items(self) -> int:
        return len(self.density.log_weights)

    @property
    def largest(self) -> int:
        return min([self.density.largest, *(piece.largest for piece in self.evidence)])

    def logp(self, subsets: Subsets) -> Floats:
        """Up to a constant."""
        logp = self.density.logp(subsets, normalised=False)
        logp[~self.requirements.are_met(subsets)] = -np.inf
        for factor in [piece.logp for piece in self.evidence] + [self.log_rest]:
            possible = logp > -np.inf
            logp[possible] += factor(subsets.take(possible))
        return logp

    def log_rest(self, subsets: Subsets) -> Floats:
        if self.rest is None:
            return np.zeros(len(subsets.sizes))
        result = _log_rests(self.rest.table, self.rest.indicators, *subsets)
        self.rest.raise_failure()
        return result

    def probe_rest(self, subsets: Subsets) -> Floats:
        """The same where the prior may be 0, and so a term may fail. Then all are NaN."""
        assert self.rest is not None
        result = _log_rests(self.rest.table, self.rest.indicators, *subsets)
        if self.rest.table[FAILED]:
            self.rest.table[FAILED] = self.rest.indicators[:] = 0
            result[:] = np.nan
        return result

    def allows(self, members: Ints) -> bool:
        return bool(self.logp(Subsets.single(members))[0] > -np.inf)


@compiled
def _log_rests(table: Ints, indicators: Ints, items: Ints, offsets: Ints) -> Floats:
    result = np.empty(len(offsets) - 1)
    for subset in range(len(result)):
        allow_interrupt()
        members = items[offsets[subset] : offsets[subset + 1]]
        for item in members:
            indicators[item] = 1
        result[subset] = log_rest(table)
        if has_failed(table):
            break
        for item in members:
            indicators[item] = 0
    return result


def candidates(target: Target, rng: np.random.Generator, count: int) -> Iterator[Ints]:
    """Draws from the prior, and the same cut or filled to any size that it allows."""
    prior, density = target.prior, target.density
    allowed = np.flatnonzero(density.log_weights > -np.inf)
    span = density.largest - density.smallest
    for _ in range(count):
        drawn = prior.start(rng)
        yield target.requirements.with_parents(drawn)
        # Sizes near either end are tried most, since a single subset may be all that fits.
        offset = int((span + 2) ** rng.random()) - 1
        size = density.smallest + offset if rng.random() < 0.5 else density.largest - offset
        order = np.concatenate([density.include, rng.permutation(drawn), rng.permutation(allowed)])
        if not span:
            order = np.append(density.include, rng.permutation(allowed))
        first = np.sort(np.unique(order, return_index=True)[1])
        yield np.sort(_parents_first(target, order[first])[:size])


def _parents_first(target: Target, order: Ints) -> Ints:
    """Each item waits for what it requires, so that any first few of them are allowed."""
    if not target.requirements:
        return order
    (children, parents), places = target.requirements, np.full(target.n_items, target.n_items)
    places[order] = np.arange(len(order))
    places[target.requirements.with_parents(target.density.include)] = -1
    np.maximum.at(places, children, places[parents])
    return order[np.lexsort((np.bincount(children, minlength=len(places))[order], places[order]))]
