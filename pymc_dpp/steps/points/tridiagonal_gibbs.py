"""The step method for ensembles on the line."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from pymc.blocking import PointType, StatsType
from pymc.model import Model
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence

from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp.distributions.points.ensembles import BetaEnsembleRV
from pymc_dpp.ops.graphs import evaluate, is_fixed
from pymc_dpp.ops.points import EnsembleRV
from pymc_dpp.points.determinants.pairs import separate
from pymc_dpp.points.line.classical import TridiagonalEnsemble
from pymc_dpp.points.line.potential import Potential
from pymc_dpp.points.mcmc.chain import Chain
from pymc_dpp.points.mcmc.priors import ClassicalPrior, Prior
from pymc_dpp.points.mcmc.tuning import IDLE_DRAWS, MOST_POINTS_TOGETHER, Tuner
from pymc_dpp.steps.base import BlockStep
from pymc_dpp.steps.points.target import PointTarget, Row, impossible_start
from pymc_dpp.steps.reader import Reader
from pymc_dpp.steps.terms import parameters_of, terms_on


@dataclass
class _State:
    """All that one draw hands to the next."""

    tune: int
    draws: int = 0
    ahead: list[Floats] = field(default_factory=list)
    """Transformed draws that were made early, the next one last."""
    is_shared: bool = False
    """Whether another step has moved the points, which would waste such draws."""
    moves: int = 0
    tuners: dict[Row, Tuner] = field(default_factory=dict)
    points: Floats = field(default_factory=lambda: np.empty(0))
    value: bytes = b""
    """The points as last written, transformed. Reading them back would round them."""
    parameters: bytes = b""
    matrices: dict[Row, Floats | None] = field(default_factory=dict)
    """Those behind the points, for as long as the points and the parameters stay."""


class PointBlock:
    """The moves see the points themselves, so the transform and its Jacobian play no part."""

    def __init__(self, model: Any, variable: Any, moves: int | None) -> None:
        value, op = model.rvs_to_values[variable], variable.owner.op
        self._name, self._key, self._moves = variable.name, value.name, moves
        self.variables = [variable]
        self._frozen, self._n = op.frozen, op.n
        self._priors = Reader(parameters_of(model, variable), self._build_priors)
        self._target = PointTarget(model, variable)
        reads_others = self._priors.names or self._target.inputs.names
        self._runs_ahead = not reads_others and value.ndim == 1 and op.n <= MOST_POINTS_TOGETHER
        self.reset(0)

    def _build_priors(self, *values: Numbers) -> Any:
        """An array of them, with the shape of the batch of parameters."""
        laws = self._frozen(self._n, *values).unbatched()
        for row, law in np.ndenumerate(laws):
            is_classical = isinstance(law, TridiagonalEnsemble)
            laws[row] = ClassicalPrior(law) if is_classical else law.member().prior
        return laws

    def reset(self, tune: int) -> None:
        self._state = _State(tune)
        self._priors.reset()
        self._target.inputs.reset()

    def get_state(self) -> _State:
        return self._state

    def set_state(self, state: _State) -> None:
        self._state = state

    def advance(self, rng: np.random.Generator, point: PointType) -> tuple[PointType, float, int]:
        """The new point, the share of matrix updates that were accepted, and the sweeps.

        Where nothing else bears on the points, one call makes many draws, and later ones hand
        them out. They are dropped if another step moves the points.
        """
        state, acceptance = self._state, 0.0 if self._target.has_terms else 1.0
        if not state.ahead or state.value != point[self._key].tobytes():
            acceptance = self._draw_ahead(rng, point)
        value = state.ahead.pop()
        state.value, state.draws = value.tobytes(), state.draws + 1
        return {**point, self._key: value}, acceptance, state.moves

    def _draw_ahead(self, rng: np.random.Generator, point: PointType) -> float:
        state, acceptances = self._state, []
        self._follow(point)
        most = IDLE_DRAWS if self._runs_ahead and not state.is_shared else 1
        priors, state.moves = np.broadcast_to(self._priors(point), state.points.shape[:-1]), 0
        for row, prior in np.ndenumerate(priors):
            if row not in state.tuners:
                width = np.ptp(prior.reach)
                state.tuners[row] = Tuner(state.points[row], width, state.tune, self._moves)
            state.moves = max(state.moves, state.tuners[row].moves)
            draws, acceptance = self._move(rng, point, row, prior, most)
            state.points[row] = draws[-1]
            acceptances.append(acceptance)
        draws = np.array(draws if most > 1 else state.points[None])
        separate(draws.reshape(-1, self._n), self._frozen.lower, self._frozen.upper)
        state.points, state.ahead = draws[-1], list(np.array(self._target.forward(draws)[::-1]))
        return sum(acceptances) / len(acceptances)

    def _follow(self, point: PointType) -> None:
        """Take in what other steps have changed."""
        state, value = self._state, point[self._key]
        parameters = b"".join(point[name].tobytes() for name in self._priors.names)
        if state.parameters != parameters:
            state.parameters, state.matrices = parameters, {}
        if state.value != value.tobytes():
            state.points, state.matrices, state.is_shared = self._read(value), {}, state.draws > 0

    def _read(self, value: Floats) -> Floats:
        points = self._target.backward(value)
        if not self._frozen.supports(points).all():
            raise ValueError(
                f"The start of `{self._name}` is impossible: its points must ascend strictly, "
                f"between {self._frozen.lower:g} and {self._frozen.upper:g}. Check `initvals`."
            )
        return points

    def _move(
        self, rng: np.random.Generator, point: PointType, row: Row, prior: Prior, most: int
    ) -> tuple[Floats, float]:
        state = self._state
        points, tuner = state.points, state.tuners[row]
        if not self._target.has_terms:
            chain = Chain(prior, points[row], rng, matrix=state.matrices.get(row))
            draws = np.empty((min(most, tuner.room(state.draws)), self._n))
            for draw in draws:
                chain.advance_alone(tuner.moves)
                draw[:] = chain.points
            tuner.record(draws[:, None])
            state.matrices[row] = chain.matrix
            return draws, 1.0
        callback, working = self._target.bind(point, points, row)
        if (chain := Chain(prior, working, rng, callback)).rest == -np.inf:
            raise impossible_start(self._name)
        return chain.advance(tuner, state.draws, most)


def _is_convex(potential: Any) -> bool:
    if not is_fixed(potential):
        return bool(potential.type.shape[-1] == 3)
    values = evaluate(potential)
    return not any(len(Potential(row).ridges()) for row in values.reshape(-1, values.shape[-1]))


class TridiagonalGibbs(BlockStep):
    """Gibbs sweeps over the tridiagonal matrix whose eigenvalues are the points.

    Further moves carry points between the wells of the potential. Under a likelihood, each sweep is
    a Metropolis proposal. The points then also move by Hamiltonian Monte Carlo, on a quadratic
    approximation of the log-likelihood with an exact correction, and by random walks. None of
    these needs the likelihood's gradient.

    A bare `pm.sample()` chooses it for a `BetaEnsemble`, unless the potential is convex and other
    terms with a gradient depend on the points: NUTS is safe there, and moves them together with
    the other variables. On request it also moves Hermite, Laguerre and Jacobi ensembles.

    Parameters
    ----------
    vars : list of variables, optional
        By default, all the ensembles that it can move.
    moves : int, optional
        Sweeps per draw. By default tuning sets it, so that draws are nearly independent.
    model : Model, optional
        By default the one in context.
    rng : int or Generator, optional
        `pm.sample` replaces it with each chain's own.

    Examples
    --------
    >>> import pymc as pm
    >>> from pymc_dpp import BetaEnsemble
    >>> with pm.Model():
    ...     x = BetaEnsemble("x", 20, beta=1, potential=[0, 0, -10, 0, 2])
    ...     step = TridiagonalGibbs([x], moves=5)
    ...     idata = pm.sample(50, tune=10, chains=1, step=step, quiet=True)
    >>> idata.posterior["x"].shape
    (1, 50, 20)

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    Theorem 5.1.4 and §5.5.

    Neal, R. M. (2003). Slice sampling. *The Annals of Statistics* 31(3), 705–767.
    """

    name = "tridiagonal_gibbs"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "tridiagonal_acceptance": (np.float64, []),
        "tridiagonal_moves": (np.int64, []),
    }

    @classmethod
    def takes(cls, variable: Any) -> bool:
        op = variable.owner.op
        return isinstance(op, BetaEnsembleRV) or (
            isinstance(op, EnsembleRV) and issubclass(op.frozen, TridiagonalEnsemble)
        )

    def make_blocks(self, model: Any, variables: list[Any], moves: int | None) -> list[Any]:
        for variable in variables:
            if not self.takes(variable):
                raise ValueError(
                    f"`vars` holds `{variable.name}`, but TridiagonalGibbs moves only Hermite, "
                    "Laguerre, Jacobi and polynomial ensembles. Leave it out of `vars`."
                )
        return [PointBlock(model, variable, moves) for variable in variables]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        if not (var.owner and isinstance(var.owner.op, BetaEnsembleRV)):
            return Competence.INCOMPATIBLE
        model = Model.get_context(error_if_none=False)
        if (
            has_grad
            and model
            and _is_convex(var.owner.inputs[-1])
            and terms_on(model, [var], [var])
        ):
            return Competence.INCOMPATIBLE
        return Competence.IDEAL

    def advance(self, point: PointType) -> tuple[PointType, StatsType]:
        acceptance, moves = 0.0, 0
        for block in self._blocks:
            point, share, sweeps = block.advance(self.rng, point)
            acceptance, moves = acceptance + share / len(self._blocks), max(moves, sweeps)
        return point, [{"tridiagonal_acceptance": acceptance, "tridiagonal_moves": moves}]


STEP_METHODS.append(TridiagonalGibbs)
