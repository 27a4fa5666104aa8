"""A subset variable with all that hangs on it, as one block of a Gibbs sampler."""

from typing import Any

import numpy as np
from pymc.blocking import PointType
from pymc.exceptions import SamplingError

from pymc_dpp.finite.moves.search import candidates
from pymc_dpp.finite.moves.tuning import Effort, Tuner
from pymc_dpp.linalg.arrays import Numbers, Subsets
from pymc_dpp.steps.conditional import Conditional, Row
from pymc_dpp.steps.correction import Correction
from pymc_dpp.steps.dependants import draw_one

# Where other steps take turns, a draw costs more than a few hundred moves do anyway. Slow mixing
# is then more likely their doing, and thousands of moves would not cure it.
_ALONE, _SHARED = Effort(least=0, most=2e6), Effort(least=6e4, most=4e5)
_ALONE_WITH_EVIDENCE = _ALONE._replace(exploration=5e4)
# Other terms can hide a mode from tuning, but calling them may be costly too.
_LEAST_UNDER_TERMS = 8e3

type Draw = tuple[dict[str, Numbers], float, int, int]
"""New values by name, the share of moves accepted, the size, and the number of moves."""


class ImpossibleStart(SamplingError, ValueError):
    """A chain would begin where the model has probability zero."""


class SubsetBlock:
    def __init__(self, conditional: Conditional, moves: int | None) -> None:
        self._given, self._moves = conditional, moves
        self.name, self.variables = conditional.name, conditional.variables
        self._dependants = conditional.dependants
        self._correction = None
        if not conditional.is_exact:
            self._correction = Correction(self.name, self._dependants, conditional.outer_terms)
        self._alone = conditional.is_exact and not conditional.reads and self.variables[0].ndim == 1
        self.reset(tune=0)

    def reset(self, tune: int) -> None:
        self._given.reset(tune)
        if self._correction is not None:
            self._correction.reset()
        self._tune = tune
        self._tuners: dict[Row, Tuner] = {}
        self._ahead: list[Draw] = []
        self._last = b""

    def advance(self, rng: np.random.Generator, point: PointType) -> Draw:
        if not self._tuners:
            point = self._begin(rng, point)
            self.start = point[self.name].copy()
        if not self._alone:
            return self._in_turn(rng, point)
        # Nothing else bears on this block, so one compiled call can make many draws ahead.
        if not self._ahead or point[self.name].tobytes() != self._last:
            self._ahead = self._many(rng, point)[::-1]
        draw = self._ahead.pop()
        self._last = draw[0][self.name].tobytes()
        return draw

    def _many(self, rng: np.random.Generator, point: PointType) -> list[Draw]:
        posterior, tuner = self._given.chain(point), self._tuners[()]
        plan, looks, n_items = tuner.plan, tuner.looks_per_draw, len(point[self.name])
        work = looks * plan.moves * plan.cost
        count = min(tuner.room or 256, 1 + 2**17 // n_items, 1 + int(3e7 / work))
        members = np.flatnonzero(point[self.name])
        subsets, acceptance = posterior.run(rng, members, plan, count * looks, plan.moves)
        tuner.record(subsets, count, posterior.shortlist)
        subsets = subsets.take(np.arange(count * looks) % looks == looks - 1)
        columns = {self.name: subsets.to_indicators(n_items)}
        for dependant in self._dependants:
            columns |= dependant.draw(rng, subsets)
        shares = acceptance.reshape(count, looks).mean(axis=1).tolist()
        rows = [[rows[index, ...] for index in range(count)] for rows in columns.values()]
        values = [dict(zip(columns, row, strict=True)) for row in zip(*rows, strict=True)]
        sizes, moves = subsets.sizes.tolist(), [looks * plan.moves] * count
        return list(zip(values, shares, sizes, moves, strict=True))

    def _in_turn(self, rng: np.random.Generator, point: PointType) -> Draw:
        indicators = point[self.name].copy()
        point = point | {self.name: indicators}
        acceptance, moves = 0.0, 0
        for row, tuner in self._tuners.items():
            trust = self._correction.trust(rng) if self._correction else 1.0
            posterior, plan = self._given.chain(point, row, trust), tuner.plan
            members = np.flatnonzero(indicators[row])
            if self._correction is None:
                (members, _), [share] = posterior.run(rng, members, plan, 1, plan.moves)
                point |= draw_one(self._dependants, rng, members)
            else:
                point, members, share = self._correction.advance(
                    rng, point, members, (posterior, plan), trust, tuning=tuner.room > 0
                )
            indicators[row] = 0
            indicators[row][members] = 1
            tuner.record(Subsets.single(members), 1, posterior.shortlist)
            acceptance, moves = acceptance + share / len(self._tuners), moves + plan.moves
        size = indicators.sum()
        if self._given.size_name is not None:
            point[self._given.size_name] = np.asarray(size)
        for dependant in self._dependants:
            dependant.learn(point)
        return point, acceptance, int(size), moves

    def _begin(self, rng: np.random.Generator, point: PointType) -> PointType:
        """Refuse `initvals` of probability zero, and replace such a default start."""
        indicators = point[self.name].copy()
        point = point | {self.name: indicators}
        if not np.isin(indicators, (0, 1)).all():
            raise ImpossibleStart(f"The `initvals` of `{self.name}` must hold 0s and 1s.")
        starts = {row: np.flatnonzero(indicators[row]) for row in np.ndindex(indicators.shape[:-1])}
        chains = {row: self._given.chain(point, row) for row in starts}
        effort = _SHARED
        if self._alone:
            effort = _ALONE_WITH_EVIDENCE if self._dependants else _ALONE
        if self._given.native is not None:
            effort = effort._replace(least=_LEAST_UNDER_TERMS)
        for row, chain in chains.items():
            inclusion = chain.prior.rough_inclusion()
            budget = chain.budget(inclusion, effort)
            self._tuners[row] = Tuner(inclusion, self._tune, self._moves, budget)

        def allowed(subsets: dict[Row, Any]) -> bool:
            return all(self._given.chain(point, row).allows(subsets[row]) for row in subsets)

        if allowed(starts):
            self._require_zeros_outside(point)
            if self._correction is None or self._correction.log_terms(point) > -np.inf:
                return point
        elif not all(map(self._given.law.start.was_offered, starts.values())):
            raise ImpossibleStart(
                f"The `initvals` of `{self.name}` have probability zero in this model. Check its "
                "size, `include` and `exclude`, any Potentials, and for dependent items."
            )
        streams = [candidates(chains[row], rng, 20_000) for row in starts]
        for trial in zip(*streams, strict=True):
            rows = Subsets.from_list(list(trial)).to_indicators(indicators.shape[-1])
            indicators[...] = rows.reshape(indicators.shape)
            if allowed(dict(zip(starts, trial, strict=True))):
                found = point | draw_one(self._dependants, rng, trial[0])
                if self._correction is None or self._correction.log_terms(found) > -np.inf:
                    return found
        raise ImpossibleStart(
            f"No value of `{self.name}` was found that the model allows. If there is one, give it "
            "in `initvals`, or state the constraint with `include` and `exclude`."
        )

    def _require_zeros_outside(self, point: PointType) -> None:
        for dependant in self._dependants:
            if point[dependant.key][point[self.name] == 0].any():
                raise ImpossibleStart(
                    f"The `initvals` of `{dependant.key}` must be 0 outside those of `{self.name}`."
                )
