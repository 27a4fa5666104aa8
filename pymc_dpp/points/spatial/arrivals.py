"""Draws of a stationary DPP by thinning a Poisson process, in time and memory ∝ the points.

Give each point a uniform mark. Those with marks below u form the DPP of kernel u K. Given them,
at X, the next point arrives at x at the rate R(x, x) - R(x, X) R(X, X)⁻¹ R(X, x), where
R = K (I - u K)⁻¹. This is the chain rule, with the points met in the order of their marks. On all
of space R is stationary, so a table holds it. The rate is at most R(0), and like any kriging
variance it is settled by the nearest points.

Lengths are in units at which the kernel has repulsion 1 at intensity 1. A weaker kernel is that
one thinned, so its marks stop at the peak of its spectrum.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import EPS, Floats, Ints
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, routine
from pymc_dpp._compiled.lanes import WIDTH, combine, load, log, store
from pymc_dpp._compiled.stream import Stream, new_stream, uniform, warm_up
from pymc_dpp.points.spatial.families import StationaryKernel, ball_volume, sphere_areas
from pymc_dpp.points.spatial.radial import cubic_weights

_MARKS = 1 - np.linspace(1, 0, 161)[:-1] ** 3
"""Of the table's rows. They crowd towards 1, where R may diverge, and stop 2e-7 short of it."""
_LOG_NEAREST, _LOG_FARTHEST = -14.0, 10.0
_NEGLIGIBLE = 1e-4
"""Points are out of reach once both K² and their joint share of the rate are below this."""
_LEAST_REACH = {1: 10.0, 2: 3.5, 3: 2.5}
"""Even where the kernel vanishes, points act through those that lie between."""
_MOST_NEIGHBOURS, _MOST_PIVOTS = 400, 64
_LEAST_VARIANCE = 1e-5
"""Below this, a neighbour differs from the pivots by little more than the table's error."""
_SAFETY = 10.0
"""Neighbours together are taken to explain at most this times the sum of what each does alone."""


class Resolvents(NamedTuple):
    """R at each of `_MARKS`, and at distances whose logs are `step` apart."""

    values: Floats
    diagonal: Floats
    step: float
    distances: Floats
    tails: Floats
    """The integral of K² beyond each distance."""


@lru_cache(maxsize=16)
def resolvents(family: str, dimension: int, smoothness: float) -> Resolvents:
    kernel = StationaryKernel(family, dimension, 1.0, 1.0, smoothness).with_repulsion(1.0)
    step = 0.005 if family == "bessel" else 0.04  # only that one oscillates
    distances = np.exp(np.arange(_LOG_NEAREST, _LOG_FARTHEST, step))
    correlations, marks = kernel.correlation(distances), _MARKS[:, None]
    if family == "bessel":  # a projection, so R = K / (1 - u)
        excess = correlations / (1 - marks)
    else:
        excess = _excess(kernel, step, len(distances))
    shells = sphere_areas(dimension, distances) * distances * step
    tails = np.cumsum((correlations**2 * shells)[::-1])[::-1]
    values = correlations + marks * excess
    values[:, -4:] = 0.0  # all greater distances are read here
    return Resolvents(values, 1 + _MARKS * excess[:, 0], step, distances, tails)


def _excess(kernel: StationaryKernel, step: float, n_distances: int) -> Floats:
    """(R - K) / u, as the Hankel transform of φ² / (1 - u φ), which falls faster than φ."""
    size, before, half = 2048, 400, kernel.dimension / 2
    distances = np.exp(_LOG_NEAREST + step * (np.arange(size) - before))
    wavenumbers = 1 / distances[::-1]
    spectrum = kernel.spectrum(wavenumbers / (2 * np.pi))
    integrands = wavenumbers**half * spectrum**2 / (1 - _MARKS[:, None] * spectrum)
    kept = slice(before, before + n_distances)
    transforms = scipy.fft.fht(integrands, step, half - 1)
    return transforms[:, kept] / (2 * np.pi * distances[kept]) ** half


class Arrivals:
    """Draws in a box, cut from a torus so much larger that opposite faces are out of reach."""

    def __init__(self, kernel: StationaryKernel, sides: Floats) -> None:
        dimension, self._peak = kernel.dimension, kernel.peak
        self._table = table = resolvents(kernel.family, dimension, kernel.smoothness)
        self._unit = (self._peak / kernel.intensity) ** (1 / dimension)
        self._sides = sides / self._unit
        crowded = (_MOST_NEIGHBOURS / self._peak / ball_volume(dimension)) ** (1 / dimension)
        weight = self._peak / max(1 - self._peak * table.tails[0], EPS) ** 2
        matters = np.maximum(weight * table.tails, table.values[0] ** 2) > _NEGLIGIBLE
        enough = table.distances[matters].max(initial=0.0) * np.exp(table.step)
        self._reach = float(np.clip(enough, _LEAST_REACH[dimension], crowded))
        self._tail = float(np.interp(self._reach, table.distances, table.tails))
        self.far_share = weight * self._tail
        """Of the rate, which points out of reach take away. Only their mean effect is counted."""
        self._periods = np.ones(3)
        self._periods[:dimension] = np.maximum(self._sides, self._reach) + self._reach
        self.n_simulated = self._peak * self._periods.prod()

    @property
    def excess_variance(self) -> float:
        """A bound on that of the count, over its own: pairs out of reach do not repel."""
        distances, tails = self._table.distances[:-1], self._table.tails
        inside = (1 - distances[:, None] / (2 * self._sides)).clip(min=0.0).prod(axis=1)
        lost = -np.diff(tails) @ (inside * (distances > self._reach))
        return float(self._peak * lost / max(1 - self._peak * tails[0], EPS))

    @cached_property
    def _cells(self) -> Ints:
        """How many along each axis. None is narrower than the reach, and few are empty."""
        cells, wanted = np.ones(3, np.int64), self.n_simulated
        order = np.argsort(self._periods[: len(self._sides)])
        for done, axis in enumerate(order):
            rest = self._periods[order[done:]]
            side = max(self._reach, (rest.prod() / wanted) ** (1 / len(rest)))
            cells[axis] = max(self._periods[axis] // side, 1)
            wanted /= cells[axis]
        return cells

    def draw(self, rng: np.random.Generator) -> Floats:
        table, dimension = self._table, len(self._sides)
        # The count has lighter tails than Poisson's, so this overflows once in 1e20 draws.
        points = np.zeros((int(self.n_simulated + 12 * self.n_simulated**0.5 + 40), 3))
        law = table.values, table.diagonal, table.step, self._peak, self._tail, table.tails[0]
        torus = dimension, self._periods, self._cells, self._reach
        points = points[: _thin(new_stream(rng), *law, *torus, points), :dimension]
        return points[(points < self._sides).all(axis=1)] * self._unit


@compiled
def _thin(
    stream: Stream,
    values: Floats,
    diagonal: Floats,
    step: float,
    peak: float,
    tail: float,
    whole: float,
    dimension: int,
    periods: Floats,
    cells: Ints,
    reach: float,
    points: Floats,
) -> int:
    """Fill `points`, and return their number. `tail` and `whole` are integrals of K²."""
    warm_up(stream)
    latest, earlier = np.full(cells[0] * cells[1] * cells[2], -1), np.empty(len(points), np.int64)
    room = 2 * _MOST_NEIGHBOURS // WIDTH * WIDTH
    offsets, factor = np.zeros((3, room)), np.empty((_MOST_PIVOTS, room))
    covariances, variances = np.zeros(room), np.zeros(room)
    volume, count, mark, row = periods[0] * periods[1] * periods[2], 0, 0.0, 0
    while row + 1 < len(_MARKS) and count < len(points):
        bound = diagonal[row + 1]
        mark -= np.log(1 - uniform(stream)) / (volume * bound)
        if min(mark, _MARKS[row + 1]) >= peak:
            break
        if mark >= _MARKS[row + 1]:  # waiting has no memory, so it starts again at the next rate
            row += 1
            mark = _MARKS[row]
            continue
        allow_interrupt()
        for axis in range(dimension):
            points[count, axis] = uniform(stream) * periods[axis]
        share = (mark - _MARKS[row]) / (_MARKS[row + 1] - _MARKS[row])
        variance = diagonal[row] + share * (bound - diagonal[row])
        threshold = uniform(stream) * bound * (1 + mark * tail / (1 - mark * whole) ** 2)
        cell, n_near = _neighbours(points, count, latest, earlier, periods, cells, reach, offsets)
        resolvent = values[row], values[row + 1], share, step
        if _exceeds(
            resolvent, variance, threshold, offsets, n_near, factor, covariances, variances
        ):
            earlier[count], latest[cell] = latest[cell], count
            count += 1
    return count


@inner
def _wrapped(gap: float, period: float) -> float:
    return gap - period * np.rint(gap * (1 / period))


@routine
def _neighbours(
    points: Floats,
    index: int,
    latest: Ints,
    earlier: Ints,
    periods: Floats,
    cells: Ints,
    reach: float,
    offsets: Floats,
) -> tuple[int, int]:
    """Write the offsets of the points within reach of one. Return its cell, and their number.

    The points of a cell form a list: its `latest`, then the one `earlier` than that, and so on.
    """
    x, y, z = points[index, 0], points[index, 1], points[index, 2]
    i = int(x / periods[0] * cells[0]) % cells[0]
    j = int(y / periods[1] * cells[1]) % cells[1]
    k = int(z / periods[2] * cells[2]) % cells[2]
    count, last = 0, offsets.shape[1] - 1
    for a in range(i - 1, i - 1 + min(cells[0], 3)):
        for b in range(j - 1, j - 1 + min(cells[1], 3)):
            for c in range(k - 1, k - 1 + min(cells[2], 3)):
                other = latest[(a % cells[0] * cells[1] + b % cells[1]) * cells[2] + c % cells[2]]
                while other >= 0:
                    offsets[0, count] = dx = _wrapped(points[other, 0] - x, periods[0])
                    offsets[1, count] = dy = _wrapped(points[other, 1] - y, periods[1])
                    offsets[2, count] = dz = _wrapped(points[other, 2] - z, periods[2])
                    count = min(count + (dx * dx + dy * dy + dz * dz < reach * reach), last)
                    other = earlier[other]
    return (i * cells[1] + j) * cells[2] + k, count


type _Resolvent = tuple[Floats, Floats, float, float]
"""Two rows of the table, how far the mark is from the first to the second, and the step."""


@routine
def _covariances(
    resolvent: _Resolvent, offsets: Floats, count: int, x: float, y: float, z: float, out: Floats
) -> None:
    """R between (x, y, z) and each offset, by cubic interpolation in the log of the distance."""
    lower, upper, share, step = resolvent
    room = offsets.shape[1]
    for start in range(0, count, WIDTH):
        dx, dy = load(offsets, start) - x, load(offsets, room + start) - y
        dz = load(offsets, 2 * room + start) - z
        store(out, start, log(dx * dx + dy * dy + dz * dz + 1e-300) * 0.5 - _LOG_NEAREST)
    for other in range(count):
        position = min(max(out[other] * (1 / step) - 1, 0.0), len(lower) - 4.0)
        first = np.uint64(position)
        value = 0.0
        for shift, weight in enumerate(cubic_weights(position - first)):
            column = first + np.uint64(shift)
            value += weight * (lower[column] + share * (upper[column] - lower[column]))
        out[other] = value


@routine
def _exceeds(
    resolvent: _Resolvent,
    variance: float,
    threshold: float,
    offsets: Floats,
    count: int,
    factor: Floats,
    covariances: Floats,
    variances: Floats,
) -> bool:
    """Whether the variance at the origin, given the neighbours, is above the threshold.

    A Cholesky factorisation pivots on the neighbour that explains most, until the answer is clear.
    """
    margin, pivots = variance - threshold, 0
    _covariances(resolvent, offsets, count, 0.0, 0.0, 0.0, covariances)
    for other in range(count):
        variances[other] = variance
    while True:
        pivot, greatest, total = 0, 0.0, 0.0
        for other in range(count):
            if variances[other] > _LEAST_VARIANCE:
                explained = covariances[other] ** 2 / variances[other]
                total += explained
                if explained > greatest:
                    pivot, greatest = other, explained
        if not greatest < margin <= _SAFETY * total or pivots == len(factor):
            return margin > total
        margin -= greatest
        column, scale = factor[pivots], 1 / np.sqrt(variances[pivot])
        x, y, z, along = offsets[0, pivot], offsets[1, pivot], offsets[2, pivot], covariances[pivot]
        _covariances(resolvent, offsets, count, x, y, z, column)
        for start in range(0, count, WIDTH):
            lanes = (load(column, start) - combine(factor, factor[:, pivot], pivots, start)) * scale
            store(column, start, lanes)
            store(variances, start, load(variances, start) - lanes * lanes)
            store(covariances, start, load(covariances, start) - lanes * (along * scale))
        variances[pivot] = 0.0
        pivots += 1
