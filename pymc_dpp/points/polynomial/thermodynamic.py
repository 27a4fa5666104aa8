"""Ratios of normalisers by thermodynamic integration: the slope along a path is a mean."""

from collections.abc import Sequence

import numpy as np

from pymc_dpp._checks.errors import Unresolved
from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints
from pymc_dpp._compiled.jit import compiled
from pymc_dpp._compiled.stream import Stream, new_stream, warm_up
from pymc_dpp.points.cubature import legendre
from pymc_dpp.points.determinants.pairs import log_gaps
from pymc_dpp.points.line.potential import Potential
from pymc_dpp.points.mcmc.chain import Chain
from pymc_dpp.points.mcmc.metropolis import PointDensity, jump, log_weight, single_site_walk
from pymc_dpp.points.mcmc.priors import PolynomialPrior

STANDARD_ERROR = 0.004
"""Of the log of a normaliser, so that an error of 0.02 is five of them."""
MOST_WORK = 2e10
"""In pairs of points visited; about a minute."""
_NODES = 8
_LEAST_BLOCKS = 16
_SWEEPS_PER_DRAW = 5
"""Of an independent value of the energy, roughly."""
_OVERRUN = 10


def _sweep_work(n: int) -> int:
    return n * (n + 40)


def expected_work(n: int, length: float) -> float:
    """For a path of this length in log β. The energy has a variance of n / 2."""
    return _SWEEPS_PER_DRAW * n / 2 * (length / STANDARD_ERROR) ** 2 * _sweep_work(n)


def from_independent(n: int, beta: float, coefficients: Floats) -> float:
    """log Z(β, V) - log Z(0, V)."""
    shares, weights = legendre(_NODES)
    walkers = [_Walker(n, beta * share, coefficients, False) for share in shares]
    return _integrate(walkers, beta * weights)


def from_tempered(n: int, beta: float, coefficients: Floats, anchor: float) -> float:
    """log Z(β, V) - log Z(anchor, V anchor / β). On this path the points keep their places."""
    (shares, weights), length = legendre(_NODES), np.log(beta / anchor)
    factors = np.exp(-length * shares)
    walkers = [_Walker(n, beta * factor, coefficients * factor, True) for factor in factors]
    return _integrate(walkers, length * weights)


class _Walker:
    """A chain that averages the unnormalised log-density if `tempered`, or else the log gaps."""

    def __init__(self, n: int, beta: float, coefficients: Floats, tempered: bool) -> None:
        potential = Potential(coefficients)
        prior, self._tempered = PolynomialPrior(n, beta, potential), tempered
        self._floor = n * potential.floor
        self._pairs = n * (n - 1) / 2 * np.log(potential.scale)
        # In the variable t, since points far from 0 would have lost digits.
        self._density = PointDensity(beta, potential.coefficients, 0.0, 1.0)
        self._reach, self._strides = potential.reach(n, beta), prior.strides / potential.scale
        self.sweeps = max(20, 20_000 // _sweep_work(n))
        points = potential.centre + potential.scale * prior.typical
        seed = np.float64(beta).view(np.uint64)  # fixed, so that a law has one normaliser
        self._chain = Chain(prior, points, np.random.default_rng(seed))
        for block in range(_LEAST_BLOCKS // 2):
            self.block(rate=0.1 / (1 + block))
        self.means = [self.block() for _ in range(_LEAST_BLOCKS)]

    def block(self, rate: float = 0.0) -> float:
        chain, (beta, _, centre, scale, *_) = self._chain, self._chain.prior.density
        chain.matrix = None
        chain.advance_alone(2)  # the long waves, and the counts in the wells
        t, stream = (chain.points - centre) / scale, new_stream(chain.rng)
        gaps, weights = _average(
            self._density, t, self._strides, rate, self._reach, self.sweeps, NO_ITEMS, stream
        )
        chain.points[:] = centre + scale * t
        gaps += self._pairs
        return beta * gaps + weights - self._floor if self._tempered else gaps

    def variance(self) -> float:
        """Of the mean, from batches that lengthen with the run."""
        return np.reshape(self.means, (_LEAST_BLOCKS, -1)).mean(axis=1).var(ddof=1) / _LEAST_BLOCKS


def _integrate(walkers: Sequence[_Walker], weights: Floats) -> float:
    """Lengthen the run that adds most to the error, until that is small enough."""
    work, n = 0, walkers[0]._chain.prior.n
    variances = weights**2 * [walker.variance() for walker in walkers]
    while not variances.sum() <= STANDARD_ERROR**2:
        lengths = np.array([len(walker.means) for walker in walkers])
        worst = int((variances / lengths).argmax())
        walker, count = walkers[worst], _LEAST_BLOCKS * (1 + lengths[worst] // (2 * _LEAST_BLOCKS))
        if (work := work + count * walker.sweeps * _sweep_work(n)) > _OVERRUN * MOST_WORK:
            raise Unresolved(
                "The chain for this `potential` mixes too slowly to find its normaliser. Use a "
                "`beta` of 1, 2 or 4, where that is exact."
            )
        walker.means += [walker.block() for _ in range(count)]
        variances[worst] = weights[worst] ** 2 * walker.variance()
    return float(weights @ [np.mean(walker.means) for walker in walkers])


@compiled
def _average(
    density: PointDensity,
    points: Floats,
    strides: Floats,
    rate: float,
    reach: Floats,
    sweeps: int,
    no_terms: Ints,
    stream: Stream,
) -> tuple[float, float]:
    """The means of Σ log gaps and of Σ log weights."""
    warm_up(stream)
    gaps = weights = 0.0
    for _ in range(sweeps):
        single_site_walk(density, points, no_terms, 0.0, strides, rate, stream)
        jump(
            density,
            points,
            no_terms,
            0.0,
            reach,
            1 + int(len(points) / (1 + 4 * density.beta)),
            stream,
        )
        gaps += log_gaps(points)
        for x in points:
            weights += log_weight(density, x)
    return gaps / sweeps, weights / sweeps
