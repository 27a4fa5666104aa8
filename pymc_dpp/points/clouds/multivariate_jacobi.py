"""The multivariate Jacobi ensemble (Bardenet and Hardy 2020; Gautier 2020, §4.2 and §4.4.1)."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import EPS, Floats, Ints
from pymc_dpp._compiled.jit import compiled
from pymc_dpp._compiled.stream import Stream, below, new_stream, uniform, warm_up
from pymc_dpp.points import bases
from pymc_dpp.points.clouds.projection import Proposals, draw_projections, require_room
from pymc_dpp.points.determinants.vandermonde import first_degrees
from pymc_dpp.points.ensemble import NUMPY, Cloud
from pymc_dpp.points.line.classical import FrozenJacobi
from pymc_dpp.points.orthogonal.recurrence import Recurrence, fill, jacobi_recurrence

_LARGEST_EXPONENT = 1e9

type _Draw = Callable[[np.random.Generator, int], Floats]
"""So many points, whose density is the weight times a sum of the polynomials' squares."""


def log_monic_norms(math: Any, degrees: Any, a: Any, b: Any) -> Any:
    """log ∫ P² (1 - x)^a (1 + x)^b, for the monic orthogonal polynomial P of each degree."""
    total, lower = (a + 1) + (b + 1), np.maximum(degrees - 1, 0)  # at degree 0 two poles cancel
    return (
        (2 * degrees - 1 + total) * np.log(2)
        + scipy.special.gammaln(degrees + 1)
        + math.gammaln(degrees + a + 1)
        + math.gammaln(degrees + b + 1)
        + math.gammaln(lower + total)
        - math.gammaln(lower + degrees + total)
        - math.gammaln(2 * degrees + total)
    )


class FrozenMultivariateJacobi(Cloud):
    """See `MultivariateJacobiEnsemble`."""

    public_name = "MultivariateJacobiEnsemble.frozen"
    names = vectors = ("a", "b")
    floor, lower, upper = -1.0, -1.0, 1.0

    def __init__(self, n: int, a: Any, b: Any) -> None:
        super().__init__(n, a, b)

    @classmethod
    def require_feasible(cls, n: int, dimension: int = 1) -> None:
        if dimension > 1:
            require_room(n)

    @property
    def degrees(self) -> Ints:
        """(n, d): the degree of each polynomial in each coordinate."""
        return first_degrees(self.n, *self.point_shape).copy()

    @staticmethod
    def log_density(math: Any, x: Any, n: int, *values: Any) -> Any:
        a, b = (value[..., None, :] for value in values)
        degrees = first_degrees(n, math.dimension(x))
        on_a_line = degrees.shape[1] == 1
        repulsion = math.log_gaps(x[..., 0]) if on_a_line else math.log_vandermonde(x, n)
        weights = (a * math.log1p(-x) + b * math.log1p(x)).sum(axis=(-2, -1))
        uses = np.stack([np.bincount(axis, minlength=degrees.max() + 1) for axis in degrees.T], 1)
        norms = uses * log_monic_norms(math, np.arange(len(uses))[:, None], a, b)
        return 2 * repulsion + weights - norms.sum(axis=(-2, -1)) - scipy.special.gammaln(n + 1)

    def _basis(self) -> bases.Basis:
        length = int(self.degrees.max()) + 1
        axes = [bases.beta(b + 1, a + 1, length, -1.0) for a, b in zip(*self.values, strict=True)]
        recurrence = jacobi_recurrence(length, *self.values)
        return bases.polynomials(self.n, recurrence, bases.independent(axes))

    def _draw_member(self, rng: np.random.Generator, count: int, *values: Any) -> Floats:
        a, b = values
        if max(*a, *b) > _LARGEST_EXPONENT:
            raise OverflowError(
                f"Draws need `a` and `b` of {_LARGEST_EXPONENT:g} at most. Larger ones crowd the "
                "points closer than floating point can tell apart."
            )
        if len(a) == 1:
            return rng.permuted(_on_a_line(rng, count, self.n, a[0], b[0]), axis=1)[..., None]
        propose = partial(_proposer(self.n, tuple(a), tuple(b)), rng)
        return draw_projections(rng, propose, count, self.n, len(a))


def _on_a_line(rng: np.random.Generator, count: int, n: int, a: float, b: float) -> Floats:
    return 2 * FrozenJacobi(n, 2, b + 1, a + 1).draw(rng, (count,)) - 1


@lru_cache(maxsize=16)
def _proposer(n: int, a: tuple[float, ...], b: tuple[float, ...]) -> Callable[..., Proposals]:
    degrees, exponents = first_degrees(n, len(a)), np.array([a, b])
    recurrence = jacobi_recurrence(int(degrees.max()) + 1, *exponents)
    if abs(exponents).max() <= 0.5:
        draw, counts = _by_arcsine(recurrence, degrees, *exponents), np.ones(n)
    else:
        draw, counts = _by_boxes(degrees, *exponents)

    def propose(rng: np.random.Generator, draws: Ints, m: int) -> Proposals:
        points = draw(rng, len(draws) * m).reshape(len(draws), m, -1)
        rows, _ = recurrence.products(points, degrees[None])
        return Proposals(points, rows, rows**2 @ counts)

    return propose


def arcsine_bounds(length: int, a: Floats, b: Floats) -> Floats:
    """Bounds on π φₖ² (1 - x)^(a + ½) (1 + x)^(b + ½), which hold for |a|, |b| ≤ ½ only.

    They are Gautier's 4.4.13 at degree 0, and 4.4.11 (Chow, Gatteschi and Wong 1994) above it.
    """
    a, b, k = a[:, None], b[:, None], np.arange(1, length)
    high, low, total = np.maximum(a, b), np.minimum(a, b), a + b + 1
    peak = sum(scipy.special.xlogy(c + 0.5, (2 * c + 1) / total.clip(EPS)) for c in (a, b))
    first = np.pi * np.exp(peak - log_monic_norms(NUMPY, 0, a, b))
    gammas = scipy.special.poch(k + 1, total - 1) * scipy.special.poch(k + low + 1, high - low)
    return np.hstack([first, 2 * gammas / (k + total / 2) ** (2 * high)])


def _by_arcsine(recurrence: Recurrence, degrees: Ints, a: Floats, b: Floats) -> _Draw:
    """Pick a polynomial, and draw each coordinate from its square by rejection."""
    masses = np.exp(log_monic_norms(NUMPY, 0, a, b))[:, None]
    ceilings = arcsine_bounds(recurrence.links.shape[1], a, b) * masses / np.pi
    powers = np.column_stack([a, b]) + 0.5

    def draw(rng: np.random.Generator, count: int) -> Floats:
        points, table = np.empty((count, len(a))), np.empty(ceilings.shape[1])
        _from_arcsine(new_stream(rng), *recurrence, degrees, powers, ceilings, table, points)
        return points

    return draw


@compiled
def _from_arcsine(
    stream: Stream,
    centres: Floats,
    links: Floats,
    degrees: Ints,
    powers: Floats,
    ceilings: Floats,
    table: Floats,
    points: Floats,
) -> None:
    warm_up(stream)
    for i in range(len(points)):
        chosen = below(stream, len(degrees))
        for axis in range(len(powers)):
            degree = degrees[chosen, axis]
            while True:
                x = points[i, axis] = np.cos(np.pi * uniform(stream))
                fill(centres[axis], links[axis], x, degree, table)
                weight = (1 - x) ** powers[axis, 0] * (1 + x) ** powers[axis, 1]
                if uniform(stream) * ceilings[axis, degree] < weight * table[degree] ** 2:
                    break


def _by_boxes(degrees: Ints, a: Floats, b: Floats) -> tuple[_Draw, Floats]:
    """For any a and b. It also returns how many boxes hold each polynomial.

    At most d + 1 boxes of degrees, each from 0 up, cover those in use. The squares of a box's
    polynomials sum to a product over the coordinates, and each factor is the density of a point
    taken at random from a tridiagonal model. So there is no bound to find.
    """
    used, steps = set(map(tuple, degrees.tolist())), np.eye(len(a), dtype=int)
    boxes = degrees[[used.isdisjoint(map(tuple, (row + steps).tolist())) for row in degrees]] + 1
    volumes = boxes.prod(axis=1)

    def draw(rng: np.random.Generator, count: int) -> Floats:
        sides = rng.choice(boxes, count, p=volumes / volumes.sum())
        points = np.empty(sides.shape)
        for axis in range(len(a)):
            for side in np.unique(boxes[:, axis]):
                [own] = np.nonzero(sides[:, axis] == side)
                lines = _on_a_line(rng, len(own), side, a[axis], b[axis])
                points[own, axis] = lines[np.arange(len(own)), rng.integers(side, size=len(own))]
        return points

    return draw, (degrees[:, None] < boxes).all(axis=2).sum(axis=1).astype(float)
