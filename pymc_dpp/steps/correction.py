"""Exact moves when the model has terms that the subset's evidence only approximates, or omits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType

from pymc_dpp.finite.moves.posterior import Posterior
from pymc_dpp.finite.moves.tuning import Plan
from pymc_dpp.linalg.arrays import Floats, Ints
from pymc_dpp.steps.dependants import Dependants
from pymc_dpp.steps.reader import PointFunction

_MOST_PROPOSALS = 20
_SHORTEST_RUN = 3


class State(NamedTuple):
    point: PointType
    members: Ints
    normals: list[Floats]
    """The coordinates of each dependant: a few of its own, then one per member."""
    log_weight: float
    """The log of the true density over the one that the proposals keep invariant."""


class Correction:
    """Proposes by a reversible run of moves, and accepts by the weight that those ignore.

    The dependants are a function of the subset and of standard normals. Half the proposals keep
    the normals of the items that stay, so that the weight changes little even where the evidence
    fits badly. An elliptical slice move (Murray, Adams and MacKay 2010) then changes the normals
    alone, and needs no acceptance.
    """

    def __init__(
        self, name: str | None, dependants: Sequence[Dependants], terms: list[Any]
    ) -> None:
        self._name, self._dependants = name, dependants
        self._terms = PointFunction(pt.add(0.0, *terms)) if terms else None
        self.reset()

    def reset(self) -> None:
        self._log_run, self._acceptance, self._adaptations = np.log(8.0), 0.5, 0

    def log_terms(self, point: PointType) -> float:
        total = float(self._terms(point)) if self._terms else 0.0
        return total if total < np.inf else -np.inf

    def trust(self, rng: np.random.Generator) -> float:
        """How far this draw follows a stand-in, whose tails may be far lighter than the model's.

        The worse it fits, the more draws use its square root, and a few ignore it.
        """
        if all(dependant.exact for dependant in self._dependants):
            return 1.0
        doubt, chance = min(0.02 + 2 * (1 - self._acceptance) ** 2, 0.8), rng.random()
        return 1.0 if chance > doubt else 0.5 if chance > doubt / 8 else 0.0

    def advance(
        self,
        rng: np.random.Generator,
        point: PointType,
        members: Ints,
        chain: tuple[Posterior, Plan] | None,
        trust: float,
        tuning: bool,
    ) -> tuple[PointType, Ints, float]:
        """One draw. Returns the point, its members, and the share of moves that changed them."""
        members = _firmest_first(members, chain)
        normals = [dependant.to_normals(members, point) for dependant in self._dependants]
        state = self._state(point, members, normals)._replace(point=point)
        moves = chain[1].moves if chain else 1
        # Enough proposals that one is all but sure to be accepted, and that they add up to `moves`.
        fewest = np.log(0.02) / np.log(np.clip(1 - self._acceptance, 1e-3, 0.9))
        run = np.exp(self._log_run) if trust else _SHORTEST_RUN
        count = int(np.clip(max(fewest, moves / run) + 0.7, 1, _MOST_PROPOSALS))
        run = int(min(run, -(-moves // count)))
        changed = chances = 0.0
        for _ in range(count):
            members, share = state.members, 0.0
            if chain is not None:
                # Short runs now and then, for the places where long ones are never accepted.
                length = run if rng.random() < self._acceptance + 0.3 else int(run ** rng.random())
                (members, _), [share] = chain[0].run(rng, members, chain[1], 1, length)
            proposal = self._propose(rng, state, _firmest_first(members, chain))
            gain = proposal.log_weight - state.log_weight
            chance = np.exp(min(gain, 0.0)) if proposal.log_weight > -np.inf else 0.0
            chances += chance / count
            if rng.random() < chance:
                state, changed = proposal, changed + share / count
        if tuning and trust == 1:
            self._adapt(chances, moves)
        for _ in range(1 if self._acceptance > 0.6 and trust == 1 else 2):
            state = self._slice(rng, state)
        return state.point, state.members, changed

    def _adapt(self, acceptance: float, moves: int) -> None:
        self._adaptations += 1
        rate = self._adaptations**-0.5
        self._acceptance += rate * (acceptance - self._acceptance) / 2
        log_run = self._log_run + 2 * rate * (acceptance - 0.4)
        self._log_run = float(np.clip(log_run, np.log(_SHORTEST_RUN), np.log(4.0 * moves)))

    def _state(self, point: PointType, members: Ints, normals: list[Floats]) -> State:
        point, log_weight = dict(point), 0.0
        for dependant, own in zip(self._dependants, normals, strict=True):
            values, excess = dependant.from_normals(members, own)
            point |= values
            log_weight += excess
        return State(point, members, normals, log_weight + self.log_terms(point))

    def _propose(self, rng: np.random.Generator, state: State, members: Ints) -> State:
        point, keep = state.point, rng.random() > self._acceptance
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


def _firmest_first(members: Ints, chain: tuple[Posterior, Plan] | None) -> Ints:
    """A fixed order, in which the coming and going of rare items disturbs the others least."""
    return members if chain is None else members[np.lexsort((members, -chain[1].favour[members]))]
