"""The chain of one variable that is an ensemble, or a batch of them."""

from dataclasses import dataclass, field
from operator import is_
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

type Row = tuple[int, ...]


@dataclass
class _Kept:
    """What carries over between draws while no other step changes anything that matters."""

    sources: tuple[Any, ...]
    """The generator, the priors and the inputs of the other terms."""
    points: Floats
    rows: list[tuple[Row, Prior]]
    value: bytes = b""
    chains: dict[Row, Chain] = field(default_factory=dict)
    callback: NativeCallback = field(init=False)


class PointBlock:
    """The moves see the points themselves, so the transform and its Jacobian play no part."""

    def __init__(self, model: Any, variable: Any, moves: int | None) -> None:
        value, op = model.rvs_to_values[variable], variable.owner.op
        self._name, self._key, self._moves = variable.name, value.name, moves
        self.variables = [variable]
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
        self._tuners: dict[Row, Tuner] = {}
        self._kept: _Kept | None = None
        self._priors.reset()
        if self._rest:
            self._inputs.reset()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": None}  # a callback holds addresses

    def advance(self, rng: np.random.Generator, point: PointType) -> tuple[PointType, float, int]:
        """The new point, the share of matrix updates that were accepted, and the sweeps."""
        kept = self._state(rng, point)
        acceptance, moves = 0.0, 0
        for row, prior in kept.rows:
            if row not in self._tuners:
                width = np.ptp(prior.reach)
                self._tuners[row] = Tuner(kept.points[row], width, self._tune, self._moves)
            tuner = self._tuners[row]
            moves = max(moves, tuner.moves)
            acceptance += self._move(kept, row, prior, tuner) / len(kept.rows)
            tuner.record_draw(kept.points[row])
        separate(kept.points.reshape(-1, self._n), self._frozen.lower, self._frozen.upper)
        value = self._forward(kept.points)
        kept.value = value.tobytes()
        return {**point, self._key: value}, acceptance, moves

    def _state(self, rng: np.random.Generator, point: PointType) -> _Kept:
        value, kept = point[self._key], self._kept
        sources = rng, self._priors(point), self._inputs(point) if self._rest else None
        if kept is None or kept.value != value.tobytes():
            points = self._read(value)
        elif all(map(is_, kept.sources, sources)):
            return kept
        else:
            points = kept.points
        rows = list(np.ndenumerate(np.broadcast_to(sources[1], points.shape[:-1])))
        self._kept = _Kept(sources, points, rows)
        return self._kept

    def _read(self, value: Floats) -> Floats:
        points = np.array(self._backward(value), order="C")
        if not self._frozen.supports(points).all():
            raise ValueError(
                f"The start of `{self._name}` is impossible: its points must ascend strictly, "
                f"between {self._frozen.lower:g} and {self._frozen.upper:g}. Check `initvals`."
            )
        return points

    def _move(self, kept: _Kept, row: Row, prior: Prior, tuner: Tuner) -> float:
        if self._rest is None:
            if row not in kept.chains:
                kept.chains[row] = Chain(prior, kept.points[row], kept.sources[0])
            kept.chains[row].advance_alone(tuner.moves)
            return 1.0
        try:
            # The other terms see every row, so a chain outlives a draw only if it is alone.
            if row or row not in kept.chains:
                kept.chains[row] = self._bind(kept, row, prior, self._rest)
            acceptance = kept.chains[row].advance(tuner)
        except TermFailed:
            kept.callback.replay()
        kept.points[row] = kept.chains[row].points
        return acceptance

    def _bind(self, kept: _Kept, row: Row, prior: Prior, rest: NativeFunction) -> Chain:
        rng, _, inputs = kept.sources
        kept.callback = NativeCallback(rest, kept.points, row, inputs)
        working = kept.callback.arrays[0][row]
        working[:] = kept.points[row]
        chain = Chain(prior, working, rng, kept.callback.table)
        if chain.rest == -np.inf:
            raise ValueError(
                f"The start of `{self._name}` has probability zero under the model's other terms. "
                "Give possible points in `initvals`; `model.debug()` names the term."
            )
        return chain
