"""The k-DPP of a Gaussian kernel under a Normal law, whose eigenfunctions are Hermite functions."""

import math
from typing import Any

import numpy as np

from pymc_dpp._checks.tolerances import QUANTILE_BRACKET, QUANTILE_STEP
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.jit import allow_interrupt, compiled, routine
from pymc_dpp._compiled.stream import Stream, new_stream, uniform, warm_up
from pymc_dpp.points.bases import Basis
from pymc_dpp.points.clouds.projection import Proposals, draw_projections, squared_lengths
from pymc_dpp.points.determinants.gaussian_gram import (
    choose_degrees,
    decay_of,
    log_mean_gram,
    symmetric_sums,
)
from pymc_dpp.points.ensemble import NUMPY, Cloud
from pymc_dpp.points.orthogonal.recurrence import fill, hermite_recurrence

MOST_POINTS = 1000
_MOST_WORK = 10**8
"""Of k² d."""


class FrozenGaussianKDPP(Cloud):
    """See `GaussianKDPP`."""

    public_name = "GaussianKDPP.frozen"
    names = ("mu", "sigma", "lengthscale")
    signed = vectors = ("mu",)
    count_name, repulsion = "k", "lengthscale"

    def __init__(self, k: int, mu: Any, sigma: Any, lengthscale: Any) -> None:
        super().__init__(k, mu, sigma, lengthscale)
        if (abs(np.log10(self.values[2]) - np.log10(self.values[1])) >= 149).any():
            raise OverflowError("`lengthscale` / `sigma` must lie between 1e-149 and 1e149.")

    @classmethod
    def require_feasible(cls, n: int, dimension: int = 1) -> None:
        if n > (most := min(MOST_POINTS, math.isqrt(_MOST_WORK // dimension))):
            raise ValueError(
                f"`k` can be {most:,} at most in {dimension} dimensions, since the density inverts "
                "a dense matrix. For more points use a `KDPP` on a grid."
            )

    @staticmethod
    def log_density(math: Any, x: Any, n: int, *values: Any) -> Any:
        mu, sigma, lengthscale = values
        centred, dimension = x - mu[..., None, :], math.dimension(x)
        squares = ((centred / sigma[..., None, None]) ** 2).sum(axis=(-2, -1))
        normal = -squares / 2 - n * dimension * (math.log(sigma) + np.log(2 * np.pi) / 2)
        repulsion = math.log_gaussian_gram(centred / lengthscale[..., None, None])
        return normal + repulsion - math.log_mean_gram(n, dimension, lengthscale / sigma)

    def _basis(self) -> Basis:
        raise ValueError(
            "A k-DPP is not determinantal, since its size is fixed by conditioning, so it has no "
            "correlation kernel. Work on draws from `sample`."
        )

    def _draw_member(self, rng: np.random.Generator, count: int, *values: Any) -> Floats:
        mu, sigma, lengthscale = values
        ratio, shape = float(lengthscale / sigma), (count, self.n, len(mu))
        if self.n == 1:
            return mu + sigma * rng.standard_normal(shape)
        log_mean, _ = log_mean_gram(ratio, *shape[1:])
        draw = _by_rejection if log_mean > np.log(0.1) else _by_eigenfunctions
        return mu + sigma * draw(rng, ratio, *shape)


def _by_rejection(rng: np.random.Generator, ratio: float, count: int, k: int, d: int) -> Floats:
    """For weak repulsion, whose eigenfunctions have huge degrees. The determinant is at most 1."""
    points, missing = np.empty((count, k, d)), np.arange(count)
    while len(missing):
        points[missing] = rng.standard_normal((len(missing), k, d))
        log_chances = NUMPY.log_gaussian_gram(points[missing] / ratio)
        missing = missing[~(-rng.standard_exponential(len(missing)) < log_chances)]
    return points


def _by_eigenfunctions(
    rng: np.random.Generator, ratio: float, count: int, k: int, d: int
) -> Floats:
    decay, degrees = decay_of(ratio), np.empty((count, k, d), np.int64)
    choose_degrees(new_stream(rng), decay, symmetric_sums(decay, d, k)[0], degrees)
    recurrence = hermite_recurrence(int(degrees.max()) + 1, d)
    centres, links = recurrence.centres[0], recurrence.links[0]

    def propose(draws: Ints, m: int) -> Proposals:
        wanted = degrees[draws[:, None], rng.integers(k, size=(len(draws), m))].ravel()
        points = np.empty((len(draws), m, d))
        _from_squares(new_stream(rng), centres, links, wanted, points.ravel())
        rows, _ = recurrence.products(points, degrees[draws])
        return Proposals(points, rows, squared_lengths(rows))

    return np.sqrt(np.tanh(decay / 2)) * draw_projections(rng, propose, count, k, d)


@routine
def _tail_and_density(
    centres: Floats, links: Floats, x: float, degree: int, table: Floats
) -> tuple[float, float]:
    """Of the law pⱼ² φ. Its tail is that of φ, plus φ Σ pᵢ pᵢ₋₁ / √i over 0 < i ≤ j."""
    log_scale, total = fill(centres, links, x, degree, table), 0.0
    for i in range(1, degree + 1):
        total += table[i] * table[i - 1] / links[i]
    normal = np.exp(2 * log_scale - x * x / 2) / np.sqrt(2 * np.pi)
    return math.erfc(x / np.sqrt(2)) / 2 + normal * total, normal * table[degree] ** 2


@compiled
def _from_squares(
    stream: Stream, centres: Floats, links: Floats, degrees: Ints, points: Floats
) -> None:
    """Draw from pⱼ² φ for each degree j: invert its tail by Newton's method, kept in a bracket."""
    warm_up(stream)
    table = np.empty(len(links))
    for i in range(len(degrees)):
        allow_interrupt()
        target, edge = (1 - uniform(stream)) / 2, 2 * np.sqrt(degrees[i] + 0.5)
        x, low, high = edge * np.cos(np.pi * target), 0.0, edge + 10
        while True:
            tail, density = _tail_and_density(centres, links, x, degrees[i], table)
            low, high = (x, high) if tail > target else (low, x)
            step = (tail - target) / density
            if abs(step) < QUANTILE_STEP or high - low < QUANTILE_BRACKET * edge:
                break
            x = x + step if low < x + step < high else (low + high) / 2
        points[i] = x if uniform(stream) < 0.5 else -x
