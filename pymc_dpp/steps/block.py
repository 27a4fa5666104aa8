"""A subset variable with all that hangs on it, as one block of a Gibbs sampler."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType
from pymc.exceptions import SamplingError

from pymc_dpp.finite.moves.posterior import Posterior
from pymc_dpp.finite.moves.search import candidates
from pymc_dpp.linalg.arrays import Floats, Ints, Numbers, Subsets
from pymc_dpp.ops.native import NativeCallback, NativeFunction
from pymc_dpp.steps.correction import Correction
from pymc_dpp.steps.dependants import Dependants
from pymc_dpp.steps.reader import Reader, as_list
from pymc_dpp.steps.row import Row
from pymc_dpp.steps.terms import depends_on, parameters_of, terms_on

# The most work that tuning gives a draw, in about nanoseconds. Where other steps take turns,
# slow mixing is more likely their doing, and more moves would not cure it.
_BUDGET_ALONE, _BUDGET_SHARED = 3e6, 3e5


class ImpossibleStart(SamplingError, ValueError):
    """A chain would begin where the model has probability zero."""


class Draw(NamedTuple):
    values: dict[str, Numbers]
    acceptance: float
    size: int
    moves: int


class SubsetBlock:
    def __init__(
        self, model: Any, subset: Any, dependants: Sequence[Dependants], moves: int | None
    ) -> None:
        value = model.rvs_to_values[subset]
        self.name, self._law, self._moves = value.name, subset.owner.op.law, moves
        self.dependants = dependants
        self._read_prior = Reader(parameters_of(model, subset), as_list)
        own = [variable for dependant in dependants for variable in dependant.variables]
        accounted = [variable for dependant in dependants for variable in dependant.accounted]
        own_values = [model.rvs_to_values[variable] for variable in own]
        terms = terms_on(model, [subset, *own], but=[subset, *accounted])
        outer = [term for term in terms if depends_on(term, own_values)]
        inner = [term for term in terms if term not in outer]
        self._native = NativeFunction(pt.add(0.0, *inner), value) if inner else None
        self._read_inputs = Reader(self._native.inputs if self._native else [], as_list)
        exact = all(dependant.exact for dependant in dependants)
        self._correction = Correction(self.name, dependants, outer) if outer or not exact else None
        reads = self._read_prior.names + self._read_inputs.names
        reads += [name for dependant in dependants for name in dependant.names]
        self._alone = not reads and self._correction is None and subset.ndim == 1
        self.reset(tune=0)

    def reset(self, tune: int) -> None:
        for part in (self._read_prior, self._read_inputs, self._correction, *self.dependants):
            if part is not None:
                part.reset()
        self._tune = tune
        self._rows: dict[tuple[int, ...], Row] = {}
        self._ahead: Iterator[Draw] = iter(())
        self._last = b""

    def advance(self, rng: np.random.Generator, point: PointType) -> Draw:
        if not self._rows:
            point = self._begin(rng, point)
        if not self._alone:
            return self._in_turn(rng, point)
        # Nothing else bears on this block, so one compiled call can make many draws ahead.
        draw = next(self._ahead, None) if point[self.name].tobytes() == self._last else None
        if draw is None:
            self._ahead = self._many(rng, point)
            draw = next(self._ahead)
        self._last = draw.values[self.name].tobytes()
        return draw

    def _posterior(self, point: PointType, index: tuple[int, ...]) -> Posterior:
        prior = self._law.process(self._read_prior(point), index)
        if index not in self._rows:
            budget = _BUDGET_ALONE if self._alone else _BUDGET_SHARED
            self._rows[index] = Row(prior, self._tune, self._moves, budget)
        callback = None
        if self._native is not None:
            inputs = self._read_inputs(point)
            callback = NativeCallback(self._native, point[self.name], index, inputs)
        evidence = [dependant.evidence(point) for dependant in self.dependants]
        return self._rows[index].posterior(prior, evidence, callback)

    def _many(self, rng: np.random.Generator, point: PointType) -> Iterator[Draw]:
        posterior, tuner = self._posterior(point, ()), self._rows[()].tuner
        plan, n_items = tuner.plan, len(point[self.name])
        count = min(
            tuner.room or 256, 1 + 2**17 // n_items, 1 + int(3e7 / (plan.moves * plan.cost))
        )
        members = np.flatnonzero(point[self.name])
        subsets, acceptance = posterior.run(rng, members, plan, count, plan.moves)
        tuner.record(subsets)
        columns = {self.name: subsets.to_indicators(n_items)}
        for dependant in self.dependants:
            columns |= dependant.draw(rng, subsets)
        return _draws(columns, acceptance, subsets.sizes, plan.moves)

    def _in_turn(self, rng: np.random.Generator, point: PointType) -> Draw:
        indicators = point[self.name].copy()
        point = point | {self.name: indicators}
        acceptance, moves = 0.0, 0
        for index, row in self._rows.items():
            posterior, plan = self._posterior(point, index), row.tuner.plan
            members = np.flatnonzero(indicators[index])
            if self._correction is None:
                subsets, [share] = posterior.run(rng, members, plan, 1, plan.moves)
                members = subsets.items
                for dependant in self.dependants:
                    point |= {
                        key: rows[0, ...] for key, rows in dependant.draw(rng, subsets).items()
                    }
            else:
                tuning = row.tuner.room is not None
                point, members, share = self._correction.advance(
                    rng, point, members, (posterior, plan), tuning
                )
            indicators[index] = 0
            indicators[index][members] = 1
            row.tuner.record(Subsets(members, np.array([0, len(members)])))
            acceptance, moves = acceptance + share / len(self._rows), moves + plan.moves
        return Draw(point, acceptance, int(indicators.sum()), moves)

    def _begin(self, rng: np.random.Generator, point: PointType) -> PointType:
        """Refuse `initvals` of probability zero. Replace such a default start."""
        indicators = point[self.name].copy()
        point = point | {self.name: indicators}
        rows = list(np.ndindex(indicators.shape[:-1]))
        if not np.isin(indicators, (0, 1)).all():
            raise ImpossibleStart(f"The `initvals` of `{self.name}` must hold 0s and 1s.")
        posteriors = [self._posterior(point, index) for index in rows]
        starts = [np.flatnonzero(indicators[index]) for index in rows]
        allowed = all(p.allows(members) for p, members in zip(posteriors, starts, strict=True))
        if allowed and (self._correction is None or self._correction.log_excess(point) > -np.inf):
            return point
        if not allowed and not all(map(self._law.start.was_offered, starts)):
            raise ImpossibleStart(
                f"The `initvals` of `{self.name}` have probability zero in this model. Check its "
                "size, `include` and `exclude`, any Potentials, and for dependent items."
            )
        streams = [candidates(posterior.prior, rng, 20_000) for posterior in posteriors]
        for trial in zip(*streams, strict=True):
            for index, members in zip(rows, trial, strict=True):
                indicators[index] = 0
                indicators[index][members] = 1
            pairs = zip(rows, trial, strict=True)
            if all(self._posterior(point, index).allows(members) for index, members in pairs):
                if self._correction is None:
                    return point
                proposal = self._correction.propose(rng, point, trial[0])
                if self._correction.log_excess(proposal) > -np.inf:
                    return proposal
        raise ImpossibleStart(
            f"No value of `{self.name}` was found that the model allows. If there is one, give it "
            "in `initvals`, or state the constraint with `include` and `exclude`."
        )


def _draws(
    columns: dict[str, Numbers], acceptance: Floats, sizes: Ints, moves: int
) -> Iterator[Draw]:
    for row, (share, size) in enumerate(zip(acceptance.tolist(), sizes.tolist(), strict=True)):
        yield Draw({key: rows[row, ...] for key, rows in columns.items()}, share, size, moves)


class FixedSubsetBlock:
    """The dependants of a subset that is constant or observed, as after `pm.do`."""

    def __init__(self, model: Any, subset: Any, dependants: Sequence[Dependants]) -> None:
        self.dependants = dependants
        self._read_members = Reader(model.replace_rvs_by_values([subset]), np.flatnonzero)
        own = [variable for dependant in dependants for variable in dependant.variables]
        accounted = [variable for dependant in dependants for variable in dependant.accounted]
        self._correction = Correction(None, dependants, terms_on(model, own, but=accounted))

    def reset(self, tune: int) -> None:
        for part in (self._read_members, self._correction, *self.dependants):
            part.reset()

    def advance(self, rng: np.random.Generator, point: PointType) -> Draw:
        members = self._read_members(point)
        for dependant in self.dependants:
            term = dependant.evidence(point)
            singular = term.gram.log_minors(Subsets.from_list([members]))[0] == -np.inf
            if singular or len(members) > term.largest:
                raise ImpossibleStart("The fixed `subset` selects columns that are dependent.")
        point, _, _ = self._correction.advance(rng, point, members, None, False)
        return Draw(point, 0.0, len(members), 0)
