"""Exact moves when terms of the model depend on what the subset's moves integrate out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType

from pymc_dpp.finite.moves.posterior import Posterior
from pymc_dpp.finite.moves.tuning import Plan
from pymc_dpp.linalg.arrays import Ints
from pymc_dpp.steps.dependants import Dependants, draw_one
from pymc_dpp.steps.reader import PointFunction

_MOST_PROPOSALS = 50


class Correction:
    """Proposes by a reversible run of moves and fresh dependants, and accepts by what they ignore.

    An elliptical slice move (Murray, Adams and MacKay 2010) then moves the dependants alone.
    It needs no acceptance, so they keep moving where the proposals fit badly.
    """

    def __init__(
        self, name: str | None, dependants: Sequence[Dependants], terms: list[Any]
    ) -> None:
        self._name, self._dependants = name, dependants
        self._terms = PointFunction(pt.add(0.0, *terms)) if terms else None
        self.reset()

    def reset(self) -> None:
        self._log_run = np.log(4.0)
        self._adaptations = 0

    def log_excess(self, point: PointType) -> float:
        total = sum(dependant.log_excess(point) for dependant in self._dependants)
        total += float(self._terms(point)) if self._terms else 0.0
        return total if total < np.inf else -np.inf

    def _propose(self, rng: np.random.Generator, point: PointType, members: Ints) -> PointType:
        proposal = point | draw_one(self._dependants, rng, members)
        if self._name is not None:
            proposal[self._name] = np.zeros_like(point[self._name])
            proposal[self._name][members] = 1
        return proposal

    def advance(
        self,
        rng: np.random.Generator,
        point: PointType,
        members: Ints,
        chain: tuple[Posterior, Plan] | None,
        tuning: bool,
    ) -> tuple[PointType, Ints, float]:
        """One draw. Returns the point, its members, and the share of moves that changed them."""
        moves = chain[1].moves if chain else 1
        run = int(np.clip(np.exp(self._log_run), 1, moves))
        count = min(-(-moves // run), _MOST_PROPOSALS)
        excess, changed, chances = self.log_excess(point), 0.0, 0.0
        for _ in range(count):
            proposed, share = members, 0.0
            if chain is not None:
                # Short runs now and then, for the places where long ones are never accepted.
                length = run if rng.random() < 0.75 else int(run ** rng.random())
                subsets, [share] = chain[0].run(rng, members, chain[1], 1, length)
                proposed = subsets.items
            proposal = self._propose(rng, point, proposed)
            new_excess = self.log_excess(proposal)
            chance = np.exp(min(new_excess - excess, 0.0)) if new_excess > -np.inf else 0.0
            chances += chance / count
            if rng.random() < chance:
                point, members, excess = proposal, proposed, new_excess
                changed += share / count
        if tuning:
            self._adaptations += 1
            self._log_run += 2 * (chances - 0.25) / self._adaptations**0.5
            self._log_run = float(np.clip(self._log_run, np.log(4.0), np.log(4.0 * moves)))
        for dependant in self._dependants:
            point = self._slice(rng, point, members, dependant)
        return point, members, changed

    def _slice(
        self, rng: np.random.Generator, point: PointType, members: Ints, dependant: Dependants
    ) -> PointType:
        here = dependant.to_normals(members, point)
        other = rng.standard_normal(len(here))
        level = dependant.from_normals(members, here)[1] + self.log_excess(point)
        level -= rng.exponential()
        angle = rng.uniform(0, 2 * np.pi)
        low, high = angle - 2 * np.pi, angle
        while high - low > 1e-12:
            normals = here * np.cos(angle) + other * np.sin(angle)
            values, excess = dependant.from_normals(members, normals)
            if excess + self.log_excess(proposal := point | values) > level:
                return proposal
            low, high = (angle, high) if angle < 0 else (low, angle)
            angle = rng.uniform(low, high)
        return point
