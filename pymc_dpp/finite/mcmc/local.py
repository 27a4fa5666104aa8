"""The chain for any target: resampling, jumps and crossings, on pools of items."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints, Subsets
from pymc_dpp.finite.mcmc.chain import Chain, Run
from pymc_dpp.finite.mcmc.evidence import Evidence, Form, coded_together
from pymc_dpp.finite.mcmc.moves.pool import (
    Grams,
    Pool,
    grams_on,
    is_factored,
    raised_term,
    whole_lanes,
)
from pymc_dpp.finite.mcmc.moves.run import run_moves
from pymc_dpp.finite.mcmc.plan import LARGEST_LASTING_POOL, Plan
from pymc_dpp.finite.mcmc.target import Target
from pymc_dpp.linalg.bordered import Bordered, ChainRule
from pymc_dpp.linalg.minors import Definite

_NO_BORDER, _NO_NUMBERS = np.empty((0, 0), dtype=np.complex128), np.empty(0)
_LARGEST_LOG_ODDS = 300.0
_MOST_HUBS = 128
"""Of the items that others require, those with most children are in every pool."""
_STARTS_PER_POOL = 16


class LocalChain(Chain):
    """Among many items, it moves in one random pool after another.

    A pool holds the members, and each other item j with a chance c_j. Given the pool, the subset
    has the target's law with each member's odds divided by c_j. So drawing a pool and then moving
    under those odds is a Gibbs sweep, which keeps the target.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        density, evidence, requirements = target.density, target.evidence, target.requirements
        log_odds = density.log_weights
        self._shifts = np.zeros_like(log_odds)
        minors = density.minors
        self._bordered = minors if isinstance(minors, Bordered | ChainRule) else None
        if self._bordered is not None:
            # Independent items with the same marginals stand in for the prior in proposals.
            allowed = log_odds > -np.inf
            marginals = scipy.special.logit(target.prior.inclusion_probabilities().clip(1e-6, 0.99))
            log_odds = np.where(allowed, marginals, -np.inf)
            self._shifts[allowed] = density.log_weights[allowed] - marginals[allowed]
        elif isinstance(minors, Definite) and not minors.is_identity:
            self.terms.insert(0, Evidence(minors, Form(determinant=1.0), density.largest))
        self.log_odds = log_odds + sum(piece.log_weights for piece in evidence)
        self._hubs = NO_ITEMS
        if requirements:
            children, parents = requirements
            self.log_odds[children[self.log_odds[parents] == -np.inf]] = -np.inf
            hubs, counts = np.unique(parents, return_counts=True)
            self._hubs = hubs[np.argsort(-counts, kind="stable")[:_MOST_HUBS]]
        self.free = self.log_odds > -np.inf
        self.free[density.include] = False
        fixed_size = density.smallest == target.largest
        if fixed_size and (wanted := target.largest - len(density.include)) > 0:
            # A common factor then changes nothing, so pick one that cannot overflow.
            centre = np.sort(np.where(self.free, self.log_odds, -np.inf))[-wanted]
            self.log_odds -= centre if centre > -np.inf else 0.0
        has_gaps = -np.inf in density.log_sizes[density.smallest : target.largest + 1].tolist()
        self._has_remainder = target.rest is not None or self._bordered is not None
        if self._has_remainder or has_gaps:
            blind = 0.5
        else:  # single swaps need not connect the bases that two kernels have in common
            is_constrained = evidence or requirements
            blind = 0.02 if is_constrained and density.smallest > len(density.include) else 0.0
        families = 0.15 if requirements and not fixed_size else 0.0
        self._jump_share, self._family_share = blind + families, families / (blind + families or 1)
        self.widths, self._mean_width, self._mean_cube = np.ones(target.n_items, np.int64), 1.0, 1.0
        """The most columns that a term gives each item."""
        for starts in (term.starts for term in evidence if term.starts is not None):
            self.widths = np.maximum(self.widths, np.diff(starts))
            self._mean_width, self._mean_cube = self.widths.mean(), np.mean(self.widths**3)
        self._n_free = np.count_nonzero(self.free)
        self._forms: dict[float, tuple[Floats, Floats, int]] = {}
        self._whole: tuple[Plan, float, Pool] | None = None
        self._all_grams: Grams | None = None
        self.found: dict[object, list[Ints]] = {}
        """What each costly search has found, for later chains on this target."""

    @property
    def regressions(self) -> list[Evidence]:
        """The terms that explain a response."""
        return [term for term in self.terms if term.response is not None]

    def store_grams(self) -> None:
        """Multiply out the factored ones, which pays if the target stands still."""
        for index, term in enumerate(self.terms):
            gram = term.gram
            if is_factored(gram) and len(gram.values) <= LARGEST_LASTING_POOL:
                self.terms[index] = replace(term, gram=gram.densified())

    def own_cost(self, plan: Plan) -> float:
        size, width = plan.typical_size, self._mean_width
        passes = max(len(self.terms) / 2, 1) * (3 * width**2 if width > 1 else 1)
        afresh = (self._bordered is not None) * size**3 + plan.pool_size * (self._mean_cube - 1) / 3
        return 100 + plan.pool_size * (1 + width * size / 8) * passes + afresh

    def run(
        self,
        rng: np.random.Generator,
        members: Ints,
        plan: Plan,
        n_draws: int,
        exponent: float = 1.0,
    ) -> Run:
        """Under the target to the power `exponent`."""
        if plan.has_whole_pool:
            pool = self.pool(rng, members, plan, exponent)
            return self._run_on(rng, pool, [members], n_draws, plan.moves)
        rounds = -(-plan.moves // plan.moves_per_pool)
        draws, acceptance = [], np.zeros(n_draws)
        inclusion = None if plan.smoothing is None else np.zeros((n_draws, self.target.n_items))
        for draw in range(n_draws):
            for _ in range(rounds):
                pool = self.pool(rng, members, plan, exponent)
                run = self._run_on(rng, pool, [members], 1, -(-plan.moves // rounds))
                members = run.subsets.items
                acceptance[draw] += run.acceptance[0] / rounds
                if inclusion is not None and run.inclusion is not None:
                    inclusion[draw] += run.inclusion[0] / rounds
            draws.append(members)
        return Run(Subsets.from_list(draws), acceptance, inclusion)

    def anneal(
        self, rng: np.random.Generator, starts: list[Ints], plan: Plan, exponent: float
    ) -> list[Ints]:
        """One draw from each start. Several share a pool, so this only serves a search."""
        together, ends = len(starts) + 1 if plan.has_whole_pool else _STARTS_PER_POOL, list[Ints]()
        for first in range(0, len(starts), together):
            some = starts[first : first + together]
            pool = self.pool(rng, np.concatenate(some), plan, exponent)
            ends += self._run_on(rng, pool, some, 1, plan.moves).subsets.to_list()
        return ends

    def pool(
        self, rng: np.random.Generator, members: Ints, plan: Plan, exponent: float = 1.0
    ) -> Pool:
        if not plan.has_whole_pool:
            pool = self._random_pool(rng, members, plan.for_one_pool(rng), exponent)
        elif self._whole is not None and self._whole[:2] == (plan, exponent):
            pool = self._whole[2]
        else:
            pool = self.lay_out(np.flatnonzero(self.free), exponent)
            pool = self._planned(pool, plan, plan.proposal[pool.items])
            self._whole = plan, exponent, pool
        rest = self.target.rest
        return pool if rest is None else pool._replace(rest=rest.table, indicators=rest.indicators)

    def _random_pool(
        self, rng: np.random.Generator, members: Ints, plan: Plan, exponent: float
    ) -> Pool:
        requirements, total = self.target.requirements, plan.cumulative_rates[-1]
        visitors = plan.cumulative_rates.searchsorted(
            np.sort(rng.random(rng.poisson(total))) * total
        )
        certain = plan.crossings.sides.items
        if requirements:
            certain = requirements.with_parents(np.append(certain, self._hubs))
        items = np.sort(np.concatenate([members, visitors, certain]))
        items = requirements.without_orphans(items)
        wanted = self.free[items]
        wanted[1:] &= items[1:] != items[:-1]
        pool = self.lay_out(items[wanted], exponent)
        chances = -np.expm1(-plan.proposal[pool.items] * plan.pool_size)
        if len(certain):
            chances[pool.positions(certain[self.free[certain]])] = 1.0
        pool.odds[: len(chances)] /= chances
        return self._planned(pool, plan, np.ones(len(chances)))

    def _planned(self, pool: Pool, plan: Plan, proposal: Floats) -> Pool:
        sides, rates = plan.crossings
        fields: dict[str, Any] = {"proposal": proposal / proposal.sum()}
        if len(rates):
            if not self.free[sides.items].all():  # an argument of the prior has ruled one out
                barred = np.unique(sides.owners[~self.free[sides.items]] // 2)
                rates = np.where(np.isin(np.arange(len(rates)), barred), 0.0, rates)
            fields["sides"], fields["side_offsets"] = pool.positions(sides.items), sides.offsets
            fields["crossing_rates"] = np.append(rates, 1 - rates.sum())
        if plan.smoothing is not None:
            # Chances that ignore a remainder can be far off, and undoing them is then noisy.
            fields["smoothing"] = plan.smoothing[pool.items] * (not self._has_remainder)
        return pool._replace(**fields)

    def positions(self, pool: Pool, members: Ints) -> Ints:
        """In the pool, with the forced ones first."""
        return np.concatenate(
            [np.arange(pool.n_forced), pool.positions(members[self.free[members]])]
        )

    def _run_on(
        self, rng: np.random.Generator, pool: Pool, starts: list[Ints], n_draws: int, moves: int
    ) -> Run:
        places = [self.positions(pool, start) for start in starts]
        joined = Subsets.from_list(places) if places[1:] else Subsets.single(places[0])
        draws, acceptance, tally = run_moves(rng, pool, joined, n_draws, moves)
        if self.target.rest is not None:
            self.target.rest.raise_failure()
        inclusion = np.zeros((len(tally), self.target.n_items)) if len(pool.smoothing) else None
        if inclusion is not None:
            inclusion[:, pool.items] = tally
        return Run(draws, acceptance, inclusion)

    def lay_out(self, free: Ints, exponent: float = 1.0) -> Pool:
        """The target on the forced items and these, which are sorted and lack no parent."""
        density, n_forced = self.target.density, len(self.target.density.include)
        items, is_whole = np.concatenate([density.include, free]), len(free) == self._n_free
        grams = self._all_grams if is_whole and self._all_grams else grams_on(self.terms, items)
        if is_whole:
            self._all_grams = grams
        log_odds, excess = exponent * self.log_odds[items], _NO_NUMBERS
        odds = np.zeros(whole_lanes(len(items)))
        if np.abs(log_odds).max(initial=0.0) > _LARGEST_LOG_ODDS:
            moderate, excess = log_odds.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS), odds.copy()
            excess[n_forced : len(items)] = (log_odds - moderate)[n_forced:]
            log_odds = moderate
        odds[: len(items)] = np.exp(log_odds)
        if exponent not in self._forms:
            forms, tables = coded_together(self.terms, exponent)
            self._forms[exponent] = forms, tables, raised_term(self.terms, exponent)
        forms, tables, raised = self._forms[exponent]
        children, parents = self._requirements_on(items)
        return Pool(
            items=items,
            n_forced=n_forced,
            smallest=int(density.smallest),
            largest=int(self.target.largest),
            log_sizes=exponent * density.log_sizes,
            odds=odds,
            excess=excess,
            children=children,
            parents=parents,
            grams=grams.grams,
            starts=grams.starts,
            grouped=grams.grouped,
            wide=grams.wide,
            forms=forms,
            tables=tables,
            raised=-1 if len(excess) else raised,
            exponent=float(exponent),
            bordered=_NO_BORDER if self._bordered is None else self._bordered.block(items),
            by_chain_rule=isinstance(self._bordered, ChainRule),
            shifts=self._shifts[items],
            jump_share=self._jump_share,
            family_share=self._family_share,
        )

    def _requirements_on(self, items: Ints) -> tuple[Ints, Ints]:
        if not self.target.requirements:
            return NO_ITEMS, NO_ITEMS
        places = np.full(self.target.n_items, -1)
        places[items] = np.arange(len(items))
        children, parents = (places[side] for side in self.target.requirements)
        return children[children >= 0], parents[children >= 0]
