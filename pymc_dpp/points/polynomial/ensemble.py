"""The β-ensemble of a polynomial potential."""

from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from pymc_dpp._checks.errors import NoSuchLaw, Unresolved
from pymc_dpp._checks.inputs import as_count, as_floats
from pymc_dpp._checks.tolerances import RESIDUAL_CORRELATION
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.points.bases import Basis, on_intervals, polynomials
from pymc_dpp.points.clouds.projection import Proposals, draw_projections, squared_lengths
from pymc_dpp.points.ensemble import NUMPY, Ensemble
from pymc_dpp.points.line.classical import FrozenHermite
from pymc_dpp.points.line.potential import (
    UNRESOLVED,
    OrthogonalSystem,
    Potential,
    as_coefficients,
    as_hermite,
    determinantal,
    recentred,
)
from pymc_dpp.points.mcmc.chain import Chain
from pymc_dpp.points.mcmc.priors import ClassicalPrior, PolynomialPrior, Prior
from pymc_dpp.points.mcmc.tuning import lag_correlation
from pymc_dpp.points.orthogonal.recurrence import stieltjes
from pymc_dpp.points.polynomial.normaliser import (
    LARGEST_RANDOM_BETA,
    interpolated,
    log_normaliser,
    work,
)

MOST_EXACT_POINTS = 5000
"""At β = 2. Exact draws hold a dense matrix, so more points come from the chain."""
_HEADROOM = 1.25
"""The most by which the intensity is taken to rise between two nodes of a grid that resolves it."""
_FAR_TAIL = 200.0
"""Integrals reach this much higher up the potential than draws do, since an integrand may grow."""
_LONGEST_PILOT = 2**15
_MOST_SEPARATE_BETAS = 16
"""For more, a curve through a few normalisers is quicker than finding each."""


class Member:
    """One law of a batch, with what it has had to work out."""

    def __init__(self, n: int, beta: float, coefficients: Floats) -> None:
        self.n, self.beta, self.coefficients = n, beta, coefficients
        self.hermite = None
        if not coefficients[3:].any():
            self.hermite = FrozenHermite(n, beta, *as_hermite(NUMPY, coefficients))

    @cached_property
    def potential(self) -> Potential:
        return Potential(self.coefficients)

    @cached_property
    def prior(self) -> Prior:
        return ClassicalPrior(self.hermite) if self.hermite else self._polynomial

    @cached_property
    def _polynomial(self) -> PolynomialPrior:
        return PolynomialPrior(self.n, self.beta, self.potential)

    def _typical(self) -> Floats:
        return self.potential.centre + self.potential.scale * self._polynomial.typical

    @cached_property
    def _pilot(self) -> tuple[Floats, int]:
        """Points at which a chain has converged, and the steps in which it forgets them.

        Its seed is fixed, so that keeping the result does not change what a user's seed draws.
        """
        chain, length = Chain(self.prior, self._typical(), np.random.default_rng(0)), 32
        while length <= _LONGEST_PILOT:
            history = np.array([self._step(chain, 1) for _ in range(length)])
            steps = np.log(RESIDUAL_CORRELATION) / np.log(max(lag_correlation(history), 0.2))
            if length >= 3 * steps:
                return chain.points, int(np.ceil(steps))
            length *= 2
        raise RuntimeError(
            "The chain for this `potential` did not converge, so there are no forward draws. "
            "Sample it in a model, and check the diagnostics."
        )

    def _step(self, chain: Chain, count: int) -> Floats:
        for _ in range(count):
            chain.advance_alone(3 * self.potential.degree if self.prior.has_matrix else 4)
        return chain.points.copy()

    @cached_property
    def system(self) -> OrthogonalSystem:
        return determinantal(self.potential, self.n)

    @cached_property
    def _envelope(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Steps above the intensity: their starts, widths, heights and mass so far."""
        coarse = self.system.nodes
        grid = np.linspace(coarse[:, 0], coarse[:, -1], 2 * coarse.shape[1], axis=1)
        widths = np.diff(grid)
        log_widths = np.log(widths[:, :1]).repeat(grid.shape[1])
        log_masses = log_widths - self.potential(grid.ravel())
        counts = stieltjes(grid.ravel(), log_masses - log_masses.max(), self.n)[2]
        counts = counts.reshape(grid.shape)
        masses = _HEADROOM * np.maximum(counts[:, :-1], counts[:, 1:])
        return grid[:, :-1].ravel(), widths.ravel(), (masses / widths).ravel(), masses.cumsum()

    def _by_chain_rule(self, rng: np.random.Generator, count: int) -> Floats:
        """At β = 2, where the law is the projection DPP of the first n orthogonal polynomials."""
        (starts, widths, heights, masses), potential = self._envelope, self.potential
        recurrence, degrees = self.system.recurrence, np.arange(self.n)[None, :, None].copy()

        def propose(draws: Ints, m: int) -> Proposals:
            cells = masses.searchsorted(masses[-1] * rng.random((len(draws), m)))
            t = starts[cells] + widths[cells] * rng.random(cells.shape)
            rows, log_scales = recurrence.products(t[..., None], degrees)
            envelopes = heights[cells] / np.exp(
                2 * log_scales - potential(t) - self.system.log_mass
            )
            if (squared_lengths(rows) > envelopes).any():
                raise Unresolved(UNRESOLVED)
            return Proposals(t[..., None], rows, envelopes)

        with np.errstate(divide="ignore"):
            t = draw_projections(rng, propose, count, self.n, 1)[..., 0]
        return potential.centre + potential.scale * np.sort(t)

    def draw(self, rng: np.random.Generator | None, count: int) -> Floats:
        if self.hermite:
            return self.hermite.draw(rng, (count,))
        if rng is None:
            return np.tile(self._typical(), (count, 1))
        if self.beta == 2 and self.n <= MOST_EXACT_POINTS:
            return self._by_chain_rule(rng, count)
        points, steps = self._pilot
        chain = Chain(self.prior, points.copy(), rng)
        return np.array([self._step(chain, steps) for _ in range(count)])


@lru_cache(maxsize=64)
def _member(n: int, beta: float, coefficients: tuple[float, ...]) -> Member:
    return Member(n, beta, np.array(coefficients))


def normalisers(
    n: int, beta: Floats, potential: Floats, varies: bool, most_work: float = np.inf
) -> tuple[Floats, Floats, Floats]:
    """For a batch: the logs, and their gradients in `beta` if that `varies`, or else `potential`.

    A log is inf where there is no such law, and 0 where it would take more than `most_work`.
    """
    shape = np.broadcast_shapes(beta.shape, potential.shape[:-1])
    betas = np.broadcast_to(beta, shape)
    rows = np.broadcast_to(potential, (*shape, potential.shape[-1]))
    values, in_beta, in_potential = np.zeros(shape), np.zeros(shape), np.zeros(rows.shape)
    for index in np.ndindex(shape):
        try:
            FrozenBetaEnsemble(n, one := float(betas[index]), row := rows[index])
        except NoSuchLaw:
            values[index] = np.inf
            continue
        try:
            with np.errstate(all="ignore"):
                if varies:
                    values[index], in_beta[index] = interpolated(n, one, tuple(row.tolist()))
                elif work(n, one) <= most_work:
                    values[index], in_potential[index] = log_normaliser(n, one, tuple(row.tolist()))
        except ArithmeticError as error:
            raise Unresolved(UNRESOLVED) from error
    return values, in_beta, in_potential


class FrozenBetaEnsemble(Ensemble):
    """See `BetaEnsemble`."""

    public_name = "BetaEnsemble.frozen"
    names = ("beta", "potential")
    signed = series = ("potential",)

    def __init__(self, n: int, beta: Any, potential: Any) -> None:
        super().__init__(n, beta, potential)

    @classmethod
    def checked(cls, name: str, value: Any) -> Floats:
        return as_coefficients(value) if name == "potential" else super().checked(name, value)

    @staticmethod
    def log_density(math: Any, x: Any, n: int, *values: Any) -> Any:
        beta, potential = values
        n_terms = math.length(potential)
        if n_terms == 3:
            return FrozenHermite.log_density(math, x, n, beta, *as_hermite(math, potential))
        centre, terms = math.recentred(potential)
        energy = terms[..., -1, None]
        for power in range(n_terms - 2, -1, -1):
            energy = energy * (x - centre[..., None]) + terms[..., power, None]
        normaliser = math.log_normaliser(n, beta, potential)
        return beta * math.log_gaps(x) - energy.sum(axis=-1) - normaliser

    def _math(self) -> Any:
        beta, potential = self.values
        is_grid = potential.ndim == 1 and np.unique(beta).size > _MOST_SEPARATE_BETAS
        varies = is_grid and float(beta.max()) <= LARGEST_RANDOM_BETA
        return SimpleNamespace(
            **vars(NUMPY),
            recentred=recentred,
            length=lambda array: array.shape[-1],
            log_normaliser=lambda n, beta, potential: normalisers(n, beta, potential, varies)[0],
        )

    def _basis(self) -> Basis:
        system, potential = self.member().system, self.member().potential
        centre, scale = potential.centre, potential.scale
        log_mass = system.log_mass + np.log(scale)
        ends = potential.below(potential(system.nodes[:, [0, -1]]).max() + _FAR_TAIL)
        weight = on_intervals(
            lambda x: -potential((x - centre) / scale) - log_mass,
            centre + scale * ends,
            log_mass - potential.floor,
        )
        return polynomials(self.n, system.recurrence, weight, centre, scale)

    def member(self, number: int = 0) -> Member:
        """Of the flattened batch."""
        beta, potential = self.values_of(number)
        return _member(self.n, float(beta), tuple(potential.tolist()))

    def _draw(self, rng: np.random.Generator | None, members: Any) -> Floats:
        result = np.empty((len(members), self.n))
        for number, count in zip(*np.unique(members, return_counts=True), strict=True):
            result[members == number] = self.member(number).draw(rng, count)
        return result

    def sweep(self, points: Any, sweeps: int = 1, *, random_seed: Any = None) -> Floats:
        """One draw of `TridiagonalGibbs` from given points, for studies of its convergence.

        Parameters
        ----------
        points : array of shape (n,)
            Strictly ascending.
        sweeps : int
            Gibbs sweeps over the tridiagonal matrix.
        random_seed : int or Generator, optional
        """
        x = as_floats(points, "points", 1)
        if self.batch_shape:
            raise ValueError("`sweep` needs one `beta` and one `potential`, not a batch.")
        if len(x) != self.n or not self.supports(x):
            raise ValueError(f"`points` must be {self.n} numbers in strictly ascending order.")
        chain = Chain(self.member().prior, x, np.random.default_rng(random_seed))
        chain.advance_alone(as_count(sweeps, "sweeps"))
        return x
