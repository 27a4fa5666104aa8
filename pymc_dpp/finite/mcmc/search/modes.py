"""The search for a target's modes, the crossings between them, and a watch on which are visited."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints, Subsets, submatrix
from pymc_dpp.finite.mcmc.local import LocalChain
from pymc_dpp.finite.mcmc.plan import (
    LARGEST_LASTING_POOL,
    LARGEST_WHOLE_POOL,
    MOST_CROSSING_RATE,
    NO_CROSSINGS,
    Crossings,
    Plan,
)
from pymc_dpp.finite.mcmc.search.beam import best_of_each_size, least_work
from pymc_dpp.finite.mcmc.search.elimination import hidden_sets, neighbourhoods
from pymc_dpp.finite.mcmc.target import Target
from pymc_dpp.linalg.minors import OnDemand

_FEW_MODES, _MOST_MODES = 6, 14
_SAME_SPAN = 0.25
"""A squared distance between projectors. One orthogonal direction more adds 1."""
_MOST_STARTS, _MOST_BASES, _RESTARTS = 64, 3, 24
_CLIMBING = 1e8
"""Nanoseconds, roughly, for one set of starts."""
_BEAM_DRAWS, _MOST_BEAM_WORK = 750, 1.5e9
"""A shared beam search may cost as much as so many draws, up to so many nanoseconds in all."""
_QUICK_BEAM_WORK = 1e6
_DEEPEST = 8.0
"""In nats. Single moves hardly ever leave a mode that stands so far above its neighbours."""
_SETTLE, _COOL = ((1.0, 12),), ((3.0, 4), (20.0, 4))
"""Exponents of the target, each with its moves for every member."""
NEGLIGIBLE = 15.0
"""A mode that lies so many nats below the chain's own is forgotten."""
_CROSSING_SHARE = 0.2
"""Of a run's work."""
_RAREST_FIT = 0.03
_WORTH_WATCHING = 0.01


class Modes(NamedTuple):
    """Local maxima. The first is the one under the chain, and scores are log-odds against it."""

    subsets: list[Ints]
    scores: Floats

    def take(self, indices: Iterable[int]) -> "Modes":
        scores = self.scores[indices := list(indices)]
        return Modes([self.subsets[index] for index in indices], scores - scores[0])

    def seen_from(self, index: int) -> "Modes":
        return self.take([index, *np.delete(np.arange(len(self.scores)), index)])

    def with_flips(self, target: Target, ties: list[Ints]) -> "Modes":
        """Also the first mode with each tie that helps it changed."""
        best = self.subsets[0]
        for tie in ties:
            pair = [best, np.setxor1d(best, tie)]
            best = pair[target.logp(Subsets.from_list(pair)).argmax()]
        subsets = distinct([*self.subsets, best]) if ties else self.subsets
        scores = target.logp(Subsets.from_list(subsets)) if ties else self.scores
        return Modes(subsets, scores - scores[0])

    def above(self, least: float) -> "Modes":
        return self.take(np.flatnonzero(self.scores > least))


def find_modes(
    chain: LocalChain,
    rng: np.random.Generator,
    plan: Plan,
    members: Ints,
    known: list[Ints],
    thorough: bool,
) -> Modes:
    """Climb from `members` and `known`. A thorough search also restarts, and eliminates."""
    target, plan = chain.target, replace(plan, crossings=NO_CROSSINGS, smoothing=None)
    found = _climb(chain, rng, plan, [members, *_possible(target, known)], _COOL)
    if thorough and target.rest is not None and not isinstance(target.density.minors, OnDemand):
        count = min(_RESTARTS, int(_CLIMBING / (1 + plan.typical_size) ** 3))
        draws = (target.prior.start(rng) for _ in range(count))
        restarts = _possible(target, list(map(target.requirements.without_orphans, draws)))
        found += _climb(chain, rng, plan, restarts, _SETTLE + _COOL)
    if thorough and chain.free.any() and chain.regressions:
        if plan.lasting and LARGEST_WHOLE_POOL < target.n_items <= LARGEST_LASTING_POOL:
            # All chains share one search. It ignores which comes first, so cores change nothing.
            if "elimination" not in chain.found:
                even = Plan(1, np.full(target.n_items, 1 / target.n_items), 1.0, lasting=True)
                chain.found["elimination"] = _explore(chain, np.random.default_rng(0), even, [])
            found += chain.found["elimination"]
            thorough = is_far_better(target, found[0], chain.found["elimination"])
        found += _explore(chain, rng, plan, found[:1]) if thorough else []
    found = distinct(found)
    scores = target.logp(Subsets.from_list(found))
    return _varied(chain, Modes(found, scores - scores[0]))


def beam_modes(chain: LocalChain, plan: Plan, thorough: bool) -> list[Ints]:
    """The best that a beam search finds, where the moves see only some of the items at a time.

    It takes one of a few budgets and reads nothing else of the plan, so that chains can share it.
    """
    terms = chain.regressions
    if plan.has_whole_pool or not terms:
        return []
    affordable = least_work(chain) if thorough else _QUICK_BEAM_WORK
    if plan.lasting:  # all chains share it
        affordable = max(2 * affordable, _BEAM_DRAWS * plan.moves * chain.move_cost(plan))
    cuts = int(max(np.log(_MOST_BEAM_WORK / affordable) / np.log(4), 0))
    if cuts not in chain.found:
        work = _MOST_BEAM_WORK / 4**cuts / len(terms)
        found = [one for term in terms for one in best_of_each_size(chain, term, work)]
        chain.found[cuts] = _possible(chain.target, found)[:_MOST_STARTS]
    return chain.found[cuts]


def _explore(
    chain: LocalChain, rng: np.random.Generator, plan: Plan, known: list[Ints]
) -> list[Ints]:
    """Eliminate beside the mode above the least subset, or else beside a known one."""
    target, searched = chain.target, list[Ints]()
    fewest = _possible(target, [target.requirements.with_parents(target.density.include)])
    found = [*_climb(chain, rng, plan, fewest, _SETTLE + _COOL), *known]
    if not found:
        return []
    base, neighbours = found[0], neighbourhoods(chain, np.argsort(-plan.proposal, kind="stable"))
    # Another search pays only beside a mode that is much better than any so far.
    while len(searched) < _MOST_BASES and is_far_better(target, base, searched):
        starts = _possible(target, list(hidden_sets(chain, rng, base, neighbours)))
        found += _climb(chain, rng, plan, starts[:_MOST_STARTS], _SETTLE + _COOL)
        searched.append(base)
        base = _possible(target, found)[0]
    return found


def is_far_better(target: Target, subset: Ints, others: list[Ints]) -> bool:
    scores = target.logp(Subsets.from_list([subset, *others]))
    return bool(scores[0] > scores[1:].max(initial=-np.inf) + NEGLIGIBLE)


def _varied(chain: LocalChain, modes: Modes) -> Modes:
    """Those that most need crossings: the best few, then those that single moves seldom leave.

    Near-copies make many of each mode, so those that span something new come first.
    """
    order = [0, *(1 + np.argsort(-modes.scores[1:], kind="stable"))]
    terms = chain.regressions
    if len(order) <= _FEW_MODES or not terms:
        return modes.take(order[:_MOST_MODES])
    if len(order) > _MOST_MODES:  # a mode adds error in proportion to its weight times its stay
        others = np.array(order[_FEW_MODES:])
        needs = modes.scores[others] + _depths(chain.target, [modes.subsets[i] for i in others])
        order[_FEW_MODES:] = others[np.argsort(-needs, kind="stable")]
    subsets = terms[0].columns(Subsets.from_list(modes.subsets))
    items, positions = np.unique(subsets.items, return_inverse=True)
    gram, bases = terms[0].gram.block(items), np.zeros((len(positions), len(items)))
    for start, stop in pairwise(subsets.offsets):  # an orthonormal basis of each span
        own = positions[start:stop]
        bases[start:stop, own] = np.linalg.inv(np.linalg.cholesky(submatrix(gram, own)))
    owners = subsets.owners == np.arange(len(order))[:, None]
    kept, nearest = list[int](), np.full(len(order), np.inf)
    for index in order:
        if nearest[index] > _SAME_SPAN and len(kept) < _MOST_MODES:
            kept.append(index)
            shared = owners @ np.square(bases @ (gram @ bases[owners[index]].T)).sum(axis=1)
            nearest = np.minimum(nearest, subsets.sizes + subsets.sizes[index] - 2 * shared)
    spare = [index for index in order if index not in kept]
    return modes.take(kept + spare[: max(_FEW_MODES - len(kept), 0)])


def _depths(target: Target, subsets: list[Ints]) -> Floats:
    """The least that each loses with one of its members."""
    whole = Subsets.from_list(subsets)
    fewer = Subsets.from_list([one[one != item] for one in subsets for item in one])
    depths = np.full(len(subsets), _DEEPEST)
    np.minimum.at(depths, whole.owners, target.logp(whole)[whole.owners] - target.logp(fewer))
    return depths


def distinct(subsets: list[Ints]) -> list[Ints]:
    return list({subset.tobytes(): subset for subset in map(np.sort, subsets)}.values())


def _possible(target: Target, subsets: list[Ints]) -> list[Ints]:
    """The distinct ones, from the most probable down."""
    subsets = distinct(subsets)
    logp = target.logp(Subsets.from_list(subsets))
    return [subsets[index] for index in np.argsort(-logp, kind="stable") if logp[index] > -np.inf]


def _climb(
    chain: LocalChain,
    rng: np.random.Generator,
    plan: Plan,
    starts: list[Ints],
    schedule: tuple[tuple[float, int], ...],
) -> list[Ints]:
    """By annealing, from as many of `starts` as is affordable."""
    size = 2 + int(max([plan.typical_size, *map(len, starts[:1])]))
    work = size * sum(moves for _, moves in schedule) * chain.move_cost(plan)
    starts = starts[: int(_CLIMBING / work)] if work < _CLIMBING else starts[:1]
    for exponent, moves in schedule if work < _CLIMBING else ():
        starts = chain.anneal(rng, starts, replace(plan, moves=size * moves), exponent)
    return starts


def crossings_for(modes: Modes, ties: list[Ints], draws: Subsets) -> Crossings:
    """One for each two modes, and each tie. Those that seldom fit `draws` are tried more often."""
    weights: dict[frozenset[frozenset[int]], float] = {}
    sets = [frozenset(subset.tolist()) for subset in modes.subsets]
    for (one, its), (other, theirs) in combinations(zip(sets, modes.scores, strict=True), 2):
        if max(len(one - other), len(other - one)) > 1:  # or it is a single move
            pair = frozenset([one - other, other - one])
            weights[pair] = max(weights.get(pair, 0.0), np.exp(min(its, theirs, 0.0) / 3))
    for tie in map(frozenset, map(np.ndarray.tolist, ties)):
        weights[frozenset([tie & sets[0], tie - sets[0]])] = 1.0
    if not weights:
        return NO_CROSSINGS
    pairs = [sorted(map(sorted, pair)) for pair in weights]
    sides = Subsets.from_list([np.array(side, np.int64) for pair in pairs for side in pair])
    n_items = 1 + int(max(sides.items.max(), draws.items.max(initial=0)))
    held = (sides.to_sparse(n_items).astype(float) @ draws.to_sparse(n_items).T).toarray()
    whole, absent = held == sides.sizes[:, None], held == 0
    fits = (whole[::2] & absent[1::2] | whole[1::2] & absent[::2]).mean(axis=1)
    work = fits.clip(min=_RAREST_FIT) * 2 * (sides.sizes[::2] + sides.sizes[1::2])
    shares = np.array(list(weights.values()))
    rates = _CROSSING_SHARE * shares / max(shares.sum(), 1.0) / work
    return Crossings(sides, rates / max(rates.sum() / MOST_CROSSING_RATE, 1.0))


@dataclass
class Watch:
    """The odds of the modes that a chain has not visited, against the region that it roams.

    That region's mass is the mass of the distinct draws over their coverage, which is one minus the
    share of subsets drawn just once (the Good-Turing estimate).
    """

    modes: Modes
    enough: int
    """Arrivals, after which another mode than the first counts as visited."""
    unvisited: dict[bytes, float] = field(init=False)
    seen: Counter[bytes] = field(default_factory=Counter)
    draws: int = 0
    singletons: int = 0
    against_seen: float = 0.0
    log_seen: float = -np.inf
    arrivals: Counter[bytes] = field(default_factory=Counter)
    last: bytes | None = None

    def __post_init__(self) -> None:
        keys = [subset.tobytes() for subset in self.modes.subsets]
        self.unvisited = dict(zip(keys, self.modes.scores.tolist(), strict=True))

    @property
    def odds(self) -> float:
        return self.against_seen * (self.draws - self.singletons + 1) / (self.draws + 1)

    def record(self, target: Target, draws: Subsets) -> None:
        """It costs nothing once the odds against the draws alone are small: those only fall."""
        if not self.unvisited:
            return
        new = []
        for subset in draws.to_list():
            key = np.sort(subset).tobytes()
            self.seen[key] += 1
            self.draws += 1
            self.singletons += (self.seen[key] == 1) - (self.seen[key] == 2)
            new += [subset] if self.seen[key] == 1 else []
            if key in self.unvisited and key != self.last:
                self.arrivals[key] += 1
                if self.arrivals[key] >= self.enough or key == self.modes.subsets[0].tobytes():
                    del self.unvisited[key]
            self.last = key
        if new:
            logp = target.logp(Subsets.from_list([self.modes.subsets[0], *new]))
            self.log_seen = np.logaddexp.reduce([self.log_seen, *(logp[1:] - logp[0])])
        log_odds = np.logaddexp.reduce([-np.inf, *self.unvisited.values()]) - self.log_seen
        self.against_seen = float(np.exp(min(log_odds, 700.0)))
        if self.against_seen < _WORTH_WATCHING:
            self.unvisited, self.seen = {}, Counter()
