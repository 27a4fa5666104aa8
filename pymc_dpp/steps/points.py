"""The chain of one variable that is an ensemble, or a batch of them."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType
from pymc.pytensorf import compile
from pytensor.graph.replace import graph_replace

from pymc_dpp.continuous.moves.chain import Chain, TermFailed
from pymc_dpp.continuous.moves.priors import ClassicalPrior, Prior
from pymc_dpp.continuous.moves.tuning import Tuner
from pymc_dpp.continuous.polynomial import FrozenBetaEnsemble
from pymc_dpp.linalg.arrays import Floats, Numbers
from pymc_dpp.linalg.gaps import separate
from pymc_dpp.ops.native import NativeCallback, NativeFunction
from pymc_dpp.steps.reader import Reader, as_list
from pymc_dpp.steps.terms import parameters_of, terms_on


class PointBlock:
    """The moves see the points themselves, so the transform and its Jacobian play no part."""

    def __init__(self, model: Any, variable: Any, moves: int | None) -> None:
        value, op = model.rvs_to_values[variable], variable.owner.op
        self._name, self._key, self._moves = variable.name, value.name, moves
        self._frozen, self._n = op.frozen, op.n
        self._priors = Reader(parameters_of(model, variable), self._build_priors)

        transform, points = model.rvs_to_transforms[variable], value.type(variable.name)
        forward, backward = points, value
        if transform is not None:
            forward = transform.forward(points, *variable.owner.inputs)
            backward = transform.backward(value, *variable.owner.inputs)
        self._forward = compile([points], forward, trust_input=True)
        self._backward = compile([value], backward)

        self._rest = None
        if terms := terms_on(model, [variable], but=[variable]):
            rest = graph_replace(pt.add(0, *terms), {value: value.type.filter_variable(forward)})
            self._rest = NativeFunction(rest, points)
            self._inputs = Reader(self._rest.inputs, as_list)
        self.reset(0)

    def _build_priors(self, *values: Numbers) -> Any:
        """An array of them, with the shape of the batch of parameters."""
        law = self._frozen(self._n, *values)
        priors = np.empty(law.batch_shape, dtype=object)
        for number in range(priors.size):
            if isinstance(law, FrozenBetaEnsemble):
                priors.flat[number] = law.member(number).prior
            else:
                scalars = [column.item() for column in law.columns(number)]
                one = self._frozen(self._n, *scalars) if law.batch_shape else law
                priors.flat[number] = ClassicalPrior(one)
        return priors

    def reset(self, tune: int) -> None:
        self._tune = tune
        self._tuners: dict[tuple[int, ...], Tuner] = {}
        self._last: tuple[bytes, Floats] | None = None
        self._priors.reset()
        if self._rest:
            self._inputs.reset()

    def advance(self, rng: np.random.Generator, point: PointType) -> tuple[PointType, float, int]:
        """The new point, the share of matrix updates that were accepted, and the sweeps."""
        points, priors = self._read(point[self._key]), self._priors(point)
        rows = list(np.ndindex(points.shape[:-1]))
        if priors.shape != points.shape[:-1]:
            priors = np.broadcast_to(priors, points.shape[:-1])
        acceptance, moves = 0.0, 0
        for row in rows:
            tuner = self._tuner(row, priors[row], points[row])
            moves = max(moves, tuner.moves)
            acceptance += self._move(priors[row], points, row, tuner, rng, point) / len(rows)
            tuner.record_draw(points[row])
        value = self._forward(points)
        self._last = value.tobytes(), points
        return {**point, self._key: value}, acceptance, moves

    def _read(self, value: Floats) -> Floats:
        if self._last is not None and self._last[0] == value.tobytes():
            return self._last[1]
        points = np.array(self._backward(value), order="C")
        if not self._frozen.supports(points).all():
            raise ValueError(
                f"The start of `{self._name}` is impossible: its points must ascend strictly, "
                f"between {self._frozen.lower:g} and {self._frozen.upper:g}. Check `initvals`."
            )
        separate(points.reshape(-1, self._n), self._frozen.lower, self._frozen.upper)
        return points

    def _tuner(self, row: tuple[int, ...], prior: Prior, points: Floats) -> Tuner:
        if row not in self._tuners:
            self._tuners[row] = Tuner(points, np.ptp(prior.reach), self._tune, self._moves)
        return self._tuners[row]

    def _move(
        self,
        prior: Prior,
        points: Floats,
        row: tuple[int, ...],
        tuner: Tuner,
        rng: np.random.Generator,
        point: PointType,
    ) -> float:
        if self._rest is None:
            Chain(prior, points[row], rng).advance_alone(tuner.moves)
            return 1.0
        callback = NativeCallback(self._rest, points, row, self._inputs(point))
        working = callback.arrays[0][row]
        working[:] = points[row]
        try:
            chain = Chain(prior, working, rng, callback.table)
            if chain.rest == -np.inf:
                raise ValueError(
                    f"The start of `{self._name}` has probability zero under the model's other "
                    "terms. Give possible points in `initvals`; `model.debug()` names the term."
                )
            acceptance = chain.advance(tuner)
        except TermFailed:
            callback.replay()
        points[row] = working
        return acceptance
