"""Exact moves when the model has terms that the subset's evidence only approximates, or omits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType

from pymc_dpp.finite.moves.chain import SubsetChain
from pymc_dpp.finite.moves.tuning import Plan
from pymc_dpp.linalg.arrays import Floats, Ints
from pymc_dpp.steps.dependants import Dependants
from pymc_dpp.steps.reader import PointFunction

_MOST_PROPOSALS = 20
_SHORTEST_RUN = 3
_TRUSTS = (1.0, 0.5, 0.15, 0.0)


@dataclass
class Level:
    """What tuning has learnt about the proposals at one level of trust."""

    run: float = 8.0
    acceptance: float = 0.5
    travel: float = 0.5
    """The number of items that a proposal changes, on average."""
    adaptations: int = 0

    def schedule(self, moves: int) -> tuple[int, int]:
        """Proposals, and moves in each: so many that one is all but sure to be accepted."""
        fewest = np.log(0.02) / np.log(min(max(1 - self.acceptance, 1e-3), 0.9))
        count = min(int(max(fewest, moves / self.run) + 0.7), _MOST_PROPOSALS)
        return count, int(min(self.run, -(-moves // count)))

    def adapt(self, acceptance: float, travel: float, moves: int) -> None:
        self.adaptations += 1
        rate = self.adaptations**-0.5
        self.acceptance += rate * (acceptance - self.acceptance) / 2
        self.travel += rate * (travel - self.travel) / 2
        run = self.run * np.exp(2 * rate * (acceptance - 0.4))
        self.run = max(min(run, 4.0 * moves), _SHORTEST_RUN)


class State(NamedTuple):
    point: PointType
    members: Ints
    normals: list[Floats]
    """The coordinates of each dependant: a few of its own, then one per member."""
    log_weight: float
    """The log of the true density over the one that the proposals keep invariant."""


class Correction:
    """Proposes by a reversible run of moves, and accepts by the weight that those ignore.

    The dependants are a function of the subset and of standard normals. Where the evidence fits
    badly, proposals keep the normals of the items that stay, so that the weight changes little.
    An elliptical slice move (Murray, Adams and MacKay 2010) then changes the normals
    alone, and needs no acceptance.
    """

    def __init__(
        self, name: str | None, dependants: Sequence[Dependants], terms: list[Any]
    ) -> None:
        self._name, self._dependants = name, dependants
        self._terms = PointFunction(pt.add(0.0, *terms)) if terms else None
        self.reset()

    def reset(self) -> None:
        exact = all(dependant.exact for dependant in self._dependants)
        self._levels = {trust: Level() for trust in ((1.0,) if exact else _TRUSTS)}

    def log_terms(self, point: PointType) -> float:
        total = float(self._terms(point)) if self._terms else 0.0
        return total if total < np.inf else -np.inf

    def trust(self, rng: np.random.Generator) -> float:
        """How far this draw follows a stand-in, whose tails may be far lighter than the model's.

        Tuning favours the levels whose proposals change the subset most. None is left out.
        """
        scores = np.array([level.travel for level in self._levels.values()]) ** 2 + 1e-12
        scores[0] /= 1.02 - self._levels[1.0].acceptance ** 2  # a good fit needs little help
        cumulative = (scores / scores.sum() + 0.01).cumsum()
        return _TRUSTS[cumulative.searchsorted(rng.random() * cumulative[-1])]

    def advance(
        self,
        rng: np.random.Generator,
        point: PointType,
        members: Ints,
        chain: tuple[SubsetChain, Plan] | None,
        trust: float,
        tuning: bool,
    ) -> tuple[PointType, Ints, float]:
        """One draw. Returns the point, its members, and the share of moves that changed them."""
        members = _firmest_first(members, chain)
        normals = [dependant.to_normals(members, point) for dependant in self._dependants]
        state = self._state(point, members, normals)._replace(point=point)
        level, moves = self._levels[trust], chain[1].moves if chain else 1
        count, run = level.schedule(moves)
        changed = chances = travel = 0.0
        for _ in range(count):
            members, share = state.members, 0.0
            if chain is not None:
                # Short runs now and then, for the places where long ones are never accepted.
                length = run if rng.random() < level.acceptance + 0.3 else int(run ** rng.random())
                (members, _), [share] = chain[0].run(rng, members, chain[1], 1, length)
            keep = rng.random() > level.acceptance
            proposal = self._propose(rng, state, _firmest_first(members, chain), keep)
            gain = proposal.log_weight - state.log_weight
            chance = np.exp(min(gain, 0.0)) if proposal.log_weight > -np.inf else 0.0
            chances += chance / count
            if tuning:
                distance = len(set(members.tolist()) ^ set(state.members.tolist())) if chain else 1
                travel += chance * distance / count
            if rng.random() < chance:
                state, changed = proposal, changed + share / count
        if tuning:
            level.adapt(chances, travel, moves)
        for _ in range(1 if level.acceptance > 0.6 else 2):
            state = self._slice(rng, state)
        return state.point, state.members, changed

    def _state(self, point: PointType, members: Ints, normals: list[Floats]) -> State:
        point, log_weight = dict(point), 0.0
        for dependant, own in zip(self._dependants, normals, strict=True):
            values, excess = dependant.from_normals(members, own)
            point |= values
            log_weight += excess
        return State(point, members, normals, log_weight + self.log_terms(point))

    def _propose(self, rng: np.random.Generator, state: State, members: Ints, keep: bool) -> State:
        point = state.point
        if self._name is not None:
            indicators = np.zeros_like(point[self._name])
            indicators[members] = 1
            point = point | {self._name: indicators}
        normals = []
        for old in state.normals:
            own = len(old) - len(state.members)
            new = rng.standard_normal(own + len(members))
            if keep:
                after, before = np.nonzero(members[:, None] == state.members)
                new[:own], new[own + after] = old[:own], old[own + before]
            normals.append(new)
        return self._state(point, members, normals)

    def _slice(self, rng: np.random.Generator, state: State) -> State:
        others = [rng.standard_normal(len(own)) for own in state.normals]
        level, angle = state.log_weight - rng.exponential(), 2 * np.pi * rng.random()
        low, high = angle - 2 * np.pi, angle
        while high - low > 1e-12:
            pairs = zip(state.normals, others, strict=True)
            normals = [here * np.cos(angle) + other * np.sin(angle) for here, other in pairs]
            if (proposal := self._state(state.point, state.members, normals)).log_weight > level:
                return proposal
            low, high = (angle, high) if angle < 0 else (low, angle)
            angle = low + (high - low) * rng.random()
        return state


def _firmest_first(members: Ints, chain: tuple[SubsetChain, Plan] | None) -> Ints:
    """A fixed order, in which the coming and going of rare items disturbs the others least."""
    return members if chain is None else members[np.lexsort((members, -chain[1].favour[members]))]
