"""The interaction of a pattern of any size, as a sum over parts of its window.

A large window is cut into two that overlap, again and again. Given the points in the overlap, the
two sides are all but independent, so that log p(A ∪ B) = log p(A) + log p(B) − log p(A ∩ B). Time
and memory then grow in proportion to the number of points.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.memo import Memo, PicklesLightly
from pymc_dpp.points.spatial.families import StationaryKernel
from pymc_dpp.points.spatial.nystrom import Mesh, Nystrom
from pymc_dpp.points.spatial.quadrature import Probes
from pymc_dpp.points.spatial.scoring import Slopes
from pymc_dpp.points.spatial.separable import Separable
from pymc_dpp.points.spatial.window import Window

MOST_POINTS = 100_000
_FINENESS = {"gaussian": 1.75, "matern": 1.45, "cauchy": 1.45, "bessel": 2.1}
"""Nodes in the mean distance between points."""
_MOST_NODES, _MOST_ACROSS, _LEAST_ACROSS = 2200, 400, 6
_OVERLAP = (24, 4.5, 2.5)
"""In mean distances between points, for one to three dimensions."""
_POISSON = 1e-12
"""A peak of the spectrum below which the points are independent."""


def require_scorable(count: float) -> None:
    if count > MOST_POINTS:
        raise MemoryError(
            f"The density takes at most {MOST_POINTS:,} points, seen or expected, and there are "
            f"{count:,.0f}. Check that `intensity` is per unit of the window, or cut `window` into "
            "parts with a variable for each."
        )


def _rounded_up(intensity: float, volume: float, steps: int) -> float:
    """The expected count, to one of `steps` values in each doubling, as an intensity.

    So a sampler meets only a few meshes, and they do not depend on the unit of length.
    """
    return 2 ** (math.ceil(steps * math.log2(intensity * volume) - 0.01) / steps) / volume


class _Part:
    """A window between cuts, with the numbers of the probes that serve it."""

    def __init__(self, window: Window, cuts: Floats, probes: Floats | None) -> None:
        self.window, self.cuts, self.probes = window, cuts, probes
        self.own: Ints = np.zeros(1, np.int64)
        if probes is not None:
            self.own = np.flatnonzero(self.holds(probes))
            if not len(self.own):  # a sliver takes the nearest one
                distances = abs(probes - (window.low + window.high) / 2).sum(axis=1)
                self.own = distances.argmin(keepdims=True)
        self._meshes: dict[float, tuple[Mesh, Any]] = {}
        self._halves: dict[float, list[tuple[int, _Part]]] = {}

    def holds(self, points: Floats) -> Any:
        return ((points >= self.cuts[0]) & (points <= self.cuts[1])).all(axis=1)

    def halves(self, overlap: float) -> list[tuple[int, "_Part"]]:
        """The two sides and their overlap, each with its sign."""
        if overlap not in self._halves:
            axis, parts = self.window.sides.argmax(), []
            start = (self.window.low[axis] + self.window.high[axis] - overlap) / 2
            for sign, low, high in (1, None, overlap), (1, 0, None), (-1, 0, overlap):
                cuts = self.cuts.copy()
                for side, offset in enumerate((low, high)):
                    cuts[side, axis] = cuts[side, axis] if offset is None else start + offset
                if (window := self.window.part(*cuts)) is not None:
                    parts.append((sign, _Part(window, cuts, self.probes)))
            self._halves[overlap] = parts
        return self._halves[overlap]

    def mesh(self, spacing: float) -> tuple[Mesh, Any]:
        """With the matrix that takes the intensity from its own probes to the nodes."""
        spacing = min(spacing, self.window.sides.max() / _LEAST_ACROSS)
        if spacing not in self._meshes:
            mesh = Mesh(self.window, spacing)
            if self.probes is None:
                self._meshes[spacing] = mesh, np.ones((len(mesh.nodes), 1))
            else:
                self._meshes[spacing] = mesh, mesh.averages(self.probes[self.own])
        return self._meshes[spacing]


class Interaction(PicklesLightly):
    """The log-density less Poisson's, for one window and family.

    The intensity is an array: one number, or one for each of the `probes`.
    """

    recomputed = ("_whole",)
    _whole: _Part | None = None

    def __init__(self, window: Window, family: str, probes: Probes | None) -> None:
        self.window, self.family, self.probes = window, family, probes
        self._scorers = Memo[list[tuple[int, _Part, Any, Any]]]()

    def kernel(self, intensity: Floats, repulsion: float, smoothness: float) -> StationaryKernel:
        """At the greatest intensity."""
        shape = (self.family, self.window.dimension, float(intensity.max()), 0.0, smoothness)
        return StationaryKernel(*shape).with_repulsion(repulsion)

    def expected_count(self, intensity: Floats) -> float:
        return float(self.weights @ intensity)

    @property
    def weights(self) -> Floats:
        return np.full(1, self.window.volume) if self.probes is None else self.probes.weights

    def __call__(
        self,
        points: Floats,
        intensity: Floats,
        repulsion: float,
        smoothness: float,
        with_slopes: bool = False,
        layout: Floats | None = None,
    ) -> tuple[float, Slopes]:
        """The value, and slopes in which the length-scale follows the greatest intensity.

        `layout` is an intensity that sets the parts and nodes, in place of the true one.
        """
        kernel, value = self.kernel(intensity, repulsion, smoothness), 0.0
        in_intensity, in_others = np.zeros(len(intensity)), np.zeros(2)
        if kernel.peak < _POISSON:
            return value, Slopes(in_intensity, *in_others)
        if not _is_simple(points):
            return -np.inf, Slopes(in_intensity, *in_others)
        crowd = len(points) / self.window.volume if len(points) > _MOST_NODES / 2 else 0.0
        layout = intensity if layout is None else layout
        key = [intensity, repulsion, smoothness, crowd, layout]
        scorers = self._scorers.get(key, lambda: self._prepare(kernel, intensity, layout, crowd))
        for sign, part, scorer, averages in scorers:
            own, slopes = scorer.score(points[part.holds(points)], with_slopes)
            value += sign * own
            if slopes:
                in_others += sign * np.array(slopes[1:])
                local = intensity[part.own]
                by_node = slopes.intensity / np.maximum(averages @ local, np.finfo(float).tiny)
                in_intensity[part.own] += sign * local * (by_node @ averages)
        in_intensity[intensity.argmax()] -= in_others[0] / kernel.dimension
        return value, Slopes(in_intensity, *in_others)

    def _prepare(
        self, kernel: StationaryKernel, intensity: Floats, layout: Floats, crowd: float
    ) -> list[Any]:
        if self._whole is None:
            cuts = np.array(
                [self.window.low - self.window.sides, self.window.high + self.window.sides]
            )
            self._whole = _Part(self.window, cuts, self.probes and self.probes.points)
        densest = _rounded_up(max(layout.max(), crowd), self.window.volume, 1)
        overlap = _OVERLAP[kernel.dimension - 1] * (densest / 1.4) ** (-1 / kernel.dimension)
        scorers: list[Any] = []
        for sign, part in self._parts(self._whole, layout, crowd, overlap, kernel.bandwidth):
            if self._separates(part.window, kernel):
                scorers.append((sign, part, Separable(part.window, kernel), np.ones((1, 1))))
            else:
                mesh, averages = part.mesh(self._spacing(layout[part.own].max()))
                shares = averages @ intensity[part.own] / kernel.intensity
                scorers.append((sign, part, Nystrom(mesh, kernel, shares), averages))
        return scorers

    def _separates(self, window: Window, kernel: StationaryKernel) -> bool:
        """Weak repulsion would need large eigenproblems, and there the series is as exact."""
        is_product = self.family == "gaussian" and self.probes is None and window.polygon is None
        most = _MOST_ACROSS if kernel.peak > 0.1 and window.dimension > 1 else 60
        return is_product and max(window.sides.tolist()) < most * kernel.lengthscale

    def _spacing(self, intensity: float) -> float:
        rounded = _rounded_up(max(intensity, 1e-3 / self.window.volume), self.window.volume, 4)
        fineness = max(_FINENESS[self.family], 2.1 * (self.window.dimension == 1))
        return rounded ** (-1 / self.window.dimension) / fineness

    def _parts(
        self, part: _Part, layout: Floats, crowd: float, overlap: float, bandwidth: float
    ) -> Iterator[tuple[int, _Part]]:
        spacing, window = self._spacing(max(layout[part.own].max(), crowd)), part.window
        is_small = window.volume <= _MOST_NODES * spacing**window.dimension
        # Bessel's strong repulsion reaches far, and its narrow spectrum makes long tables cheap.
        longest, most = window.sides.max(), _MOST_ACROSS * (2.5 if bandwidth * spacing < 0.5 else 1)
        if (is_small and longest <= most * spacing) or longest < 1.5 * overlap:
            yield 1, part
            return
        for sign, half in part.halves(overlap):
            for own, piece in self._parts(half, layout, crowd, overlap, bandwidth):
                yield sign * own, piece


def _is_simple(points: Floats) -> bool:
    """Whether no point is repeated."""
    ordered = points[np.lexsort(points.T)]
    return bool((ordered[1:] != ordered[:-1]).any(axis=1).all())
