"""The dependants of a subset that is constant or observed, as after `pm.do`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.blocking import PointType

from pymc_dpp.linalg.arrays import Subsets
from pymc_dpp.steps.block import Draw, ImpossibleStart
from pymc_dpp.steps.correction import Correction
from pymc_dpp.steps.dependants import Dependants, accounted_by, variables_of
from pymc_dpp.steps.reader import Reader
from pymc_dpp.steps.terms import terms_on


class FixedSubsetBlock:
    def __init__(self, model: Any, subset: Any, dependants: Sequence[Dependants]) -> None:
        self._dependants, self.variables = dependants, variables_of(dependants)
        self._read_members = Reader(model.replace_rvs_by_values([subset]), np.flatnonzero)
        terms = terms_on(model, self.variables, but=accounted_by(dependants))
        self._correction = Correction(None, dependants, terms)
        self.reset(tune=0)

    def reset(self, tune: int) -> None:
        self._read_members.reset()
        self._correction.reset()
        self._tune = tune
        for dependant in self._dependants:
            dependant.reset(tune)

    def advance(self, rng: np.random.Generator, point: PointType) -> Draw:
        members = self._read_members(point)
        trust = self._correction.trust(rng)
        for dependant in self._dependants:
            term = dependant.evidence(point, trust)
            singular = term.gram.log_minors(Subsets.single(members))[0] == -np.inf
            if singular or len(members) > term.largest:
                raise ImpossibleStart("The fixed `subset` selects columns that are dependent.")
        point, _, _ = self._correction.advance(rng, point, members, None, trust, self._tune > 0)
        self._tune -= 1
        for dependant in self._dependants:
            dependant.learn(point)
        return point, 0.0, len(members), 0
