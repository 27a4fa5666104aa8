"""Draws of the Bessel family from its eigenfunctions in a box, by the chain rule.

Its spectrum ends sharply, so distant points never cease to matter, but for the same reason a box
has few eigenfunctions. They are found among products of prolate spheroidal functions, one for each
axis (Slepian and Pollak 1961). Each is even or odd along each axis, which splits the eigenproblem.
Coordinates run from -1 to 1, and frequencies fill the unit ball. The work is in single
precision, which is twice as fast, and loses less than leaving out the least functions does.
"""

import itertools
import math
import threading
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import cachetools
import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats, Numbers, row_blocks
from pymc_dpp._compiled.waiting import track
from pymc_dpp.points.clouds.projection import BLOCK, Proposals, draw_in_blocks, squared_lengths
from pymc_dpp.points.spatial.families import StationaryKernel

_LEAST_EIGENVALUE = 1e-6
"""Of the greatest. Functions below it are left out."""
_CELLS_PER_NODE, _HEADROOM = 16, 1.02
_BOXES_PER_DOUBLING, _MOST_KEPT_BYTES = 24, 2**28


def _half_rule(bandwidth: float, n_later_axes: int) -> tuple[Floats, Floats]:
    """Gauss's rule for even functions of twice this bandwidth, along a diameter of a ball."""
    half = math.ceil(bandwidth / 2 + 2 * bandwidth ** (1 / 3) + 2)
    nodes, weights = scipy.special.roots_gegenbauer(2 * half, (n_later_axes + 1) / 2)
    return nodes[half:], 2 * weights[half:]


def _ball_rule(bandwidths: tuple[float, ...]) -> tuple[Floats, Floats]:
    """For functions on the ball that are even along each axis."""
    first, weights = _half_rule(math.hypot(*bandwidths), len(bandwidths) - 1)
    if len(bandwidths) == 1:
        return first[:, None], weights
    rest, rest_weights = _ball_rule(bandwidths[1:])
    slices = np.sqrt(1 - first**2)[:, None, None] * rest
    nodes = np.column_stack([first.repeat(len(rest)), np.concatenate(slices)])
    return nodes, np.outer(weights, rest_weights).ravel()


def _products(factors: Iterable[Numbers]) -> Numbers:
    """Column by column, the Kronecker product."""
    return reduce(lambda a, b: (a[:, None] * b).reshape(-1, a.shape[1]), factors)


class _Prolates:
    """The orthonormal functions that equal their own transforms by cos(c x y), or by sin."""

    def __init__(self, bandwidth: float) -> None:
        nodes, weights = _half_rule(bandwidth, 0)
        self._frequencies, roots = bandwidth * nodes / (2 * np.pi), np.sqrt(weights)
        self._coefficients, self.gains = [], []
        for wave in (np.cos, np.sin):
            matrix = roots[:, None] * wave(bandwidth * np.outer(nodes, nodes)) * roots
            gains, vectors = np.linalg.eigh(matrix)
            kept = gains**2 > _LEAST_EIGENVALUE * min(2 * np.pi / bandwidth, 4.0)
            coefficients = vectors.T[kept] * roots / gains[kept, None]
            self._coefficients.append(coefficients.astype(np.float32))
            self.gains.append(gains[kept].astype(np.float32))
        # The sum of their squares is smooth in the angle, so fine steps bound it.
        self._edges = np.sin(np.linspace(0, np.pi / 2, _CELLS_PER_NODE * len(nodes)))
        blocks = (self._edges[rows] for rows in row_blocks(len(self._edges), len(nodes)))
        squares = np.concatenate([np.square(np.vstack(self(x))).sum(axis=0) for x in blocks])
        self._heights = _HEADROOM * np.maximum(squares[1:], squares[:-1])
        masses = np.append(0, np.cumsum(self._heights * np.diff(self._edges)))
        self._cumulative = masses / masses[-1]

    def __call__(self, x: Floats) -> tuple[Numbers, Numbers]:
        """The even functions and the odd, with a column for each x."""
        cycles, (even, odd) = np.outer(self._frequencies, x), self._coefficients
        phases = 2 * np.pi * (cycles - np.rint(cycles)).astype(np.float32)
        return even @ np.cos(phases), odd @ np.sin(phases)

    def propose(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """Points whose density is ∝ a bound on the sum of the squares, and that bound."""
        levels = rng.uniform(-1, 1, count)
        x = np.copysign(np.interp(abs(levels), self._cumulative, self._edges), levels)
        return x, self._heights[self._cumulative[1:].searchsorted(abs(levels))]


def n_functions(bandwidths: Floats) -> float:
    """About how many products the eigenfunctions are made of."""
    return float(np.prod(2 * bandwidths / np.pi + 1.4 * np.log(4 + 8 * bandwidths)))


class Eigenfunctions:
    """Of the projection onto a ball of frequencies. `bandwidths` is its radius × half-sides."""

    def __init__(self, bandwidths: tuple[float, ...]) -> None:
        self._axes = [_Prolates(bandwidth) for bandwidth in bandwidths]
        nodes, weights = _ball_rule(bandwidths)
        roots = np.sqrt(weights * np.prod(np.divide(bandwidths, 2 * np.pi)), dtype=np.float32)
        transforms = [
            [values * gains[:, None] for values, gains in zip(axis(y), axis.gains, strict=True)]
            for axis, y in zip(self._axes, nodes.T, strict=True)
        ]
        self.values, self.vectors = [], []
        for factors in track(list(itertools.product(*transforms)), "Finding eigenfunctions"):
            size = math.prod(map(len, factors))
            gram = np.zeros((size, size), np.float32)
            for part in row_blocks(len(nodes), size // 4):
                block = _products(factor[:, part] for factor in factors) * roots[part]
                gram += block @ block.T
            values, vectors = scipy.linalg.eigh(gram.T, overwrite_a=True, driver="evd")
            self.values.append(values)
            self.vectors.append(vectors.T)

    def _evaluate(
        self, rng: np.random.Generator, chosen: list[Numbers], basis: Floats, count: int
    ) -> tuple[Floats, Numbers, Floats]:
        """Points, the basis's sums of the chosen functions there, and a bound on their squares.

        The points' density is ∝ that bound. Most proposals come when few sums are left,
        and are then cheaper with the basis applied first.
        """
        coordinates, bounds = zip(*(axis.propose(rng, count) for axis in self._axes), strict=True)
        values = [axis(x) for axis, x in zip(self._axes, coordinates, strict=True)]
        blocks = np.split(basis.astype(np.float32), np.cumsum(list(map(len, chosen)))[:-1])
        parts = zip(blocks, chosen, map(_products, itertools.product(*values)), strict=True)
        columns: Any = sum(np.linalg.multi_dot([block.T, *rest]) for block, *rest in parts)
        return np.column_stack(coordinates), columns.T, np.prod(bounds, axis=0)

    def _propose(self, rng: np.random.Generator, chosen: list[Numbers], basis: Floats) -> Proposals:
        """The bound is loose, so its points are thinned to the basis's intensity first."""
        count = math.ceil(sum(map(len, self.values)) * min(BLOCK / basis.shape[1], 1))
        points, rows, bounds = self._evaluate(rng, chosen, basis, count)
        lengths = squared_lengths(rows).astype(float)
        kept = rng.random(count) * bounds < lengths
        return Proposals(
            points[None, kept], rows[None, kept].astype(float, "C"), lengths[None, kept]
        )

    def draw(self, rng: np.random.Generator, peak: float) -> Floats:
        """One pattern, under this share of the projection."""
        pairs = zip(self.values, self.vectors, strict=True)
        chosen = [vectors[rng.random(len(values)) < peak * values] for values, vectors in pairs]
        points = np.empty((sum(map(len, chosen)), len(self._axes)))
        draw_in_blocks(rng, partial(self._propose, rng, chosen), points)
        return points


def _kept_bytes(functions: Eigenfunctions) -> int:
    return min(sum(vectors.nbytes for vectors in functions.vectors), _MOST_KEPT_BYTES)


@cachetools.cached(cachetools.LRUCache(_MOST_KEPT_BYTES, _kept_bytes), lock=threading.Lock())
def _eigenfunctions(bandwidths: tuple[float, ...]) -> Eigenfunctions:
    return Eigenfunctions(bandwidths)


def draw_bessel(rng: np.random.Generator, kernel: StationaryKernel, sides: Floats) -> Floats:
    """Cut from a box up to 3% wider, so that a posterior's draws share a few eigenproblems."""
    scale = np.pi * kernel.bandwidth
    steps = np.ceil(_BOXES_PER_DOUBLING * np.log2(scale * sides))
    bandwidths = 2 ** (steps / _BOXES_PER_DOUBLING)
    points = (
        (_eigenfunctions(tuple(bandwidths)).draw(rng, kernel.peak) + 1) / 2 * bandwidths / scale
    )
    return points[(points < sides).all(axis=1)]
