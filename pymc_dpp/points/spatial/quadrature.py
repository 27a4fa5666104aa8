"""Nodes and weights on a window, and the shares of spheres that fall outside it."""

import math
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.points.cubature import legendre
from pymc_dpp.points.spatial.window import Window

RADII = np.array([0.125, 0.25, 0.5, 0.85, 1.3, 1.9, 2.7, 4, 6, 10, 18, 32, 64])
"""Of the spheres, in units of the nodes' spacing."""
_WIDTH, _RIDGE = 1.6, 1e-6
"""Of the Gaussians that a polygon's rule integrates, and its pull towards the cells' areas."""
_GOLDEN = (math.sqrt(5) - 1) / 2
_LEAST_PROBES, _PROBES_PER_POINT, _MOST_TRIALS = 2**14, 32, 2**22


def line_rule(length: float, spacing: float, crowding: float) -> tuple[Floats, Floats]:
    """Gauss's rule on [0, length], spread by an arcsine so that only its ends crowd.

    For a band-limited integrand it needs π/2 times fewer nodes than the plain rule. The map adds
    an error of about exp(−2 crowding).
    """
    count = math.ceil(length / spacing + 2 * crowding / math.pi)
    (nodes, weights), squeeze = legendre(count), 1 / math.cosh(crowding / count)
    angles = np.arcsin(squeeze * (2 * nodes - 1))
    weights = weights / np.cos(angles)
    return length * (1 + angles / math.asin(squeeze)) / 2, weights * length / weights.sum()


def grid(axes: list[Floats]) -> Floats:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def window_rule(window: Window) -> tuple[Floats, Floats]:
    """Nodes about one unit apart, and positive weights."""
    if window.polygon is not None:
        return _polygon_rule(window)
    nodes, weights = zip(*(line_rule(side, 1.0, 4.0) for side in window.sides), strict=True)
    return window.low + grid(list(nodes)), reduce(np.multiply.outer, weights).ravel()


def _polygon_rule(window: Window) -> tuple[Floats, Floats]:
    """The centroids of square cells, and points on the boundary.

    The cells' areas are corrected so that the rule integrates a Gaussian around each node.
    """
    import shapely

    corners = window.low + grid([np.arange(side) for side in window.sides])
    cells = shapely.intersection(shapely.box(*corners.T, *(corners + 1).T), window.polygon)
    cells = cells[shapely.area(cells) > 0]
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(window.polygon)))
    rim = [shapely.line_interpolate_point(ring, np.arange(0, ring.length, 2.0)) for ring in rings]
    nodes = shapely.get_coordinates(np.concatenate([shapely.centroid(cells), *rim]))
    areas = np.pad(shapely.area(cells), (0, len(nodes) - len(cells)))
    gram = np.exp(-scipy.spatial.distance.cdist(nodes, nodes, "sqeuclidean") / _WIDTH**2)
    wanted = sum(_gaussian_integrals(ring, nodes) for ring in rings) + _RIDGE * areas
    gram[np.diag_indices_from(gram)] += _RIDGE
    weights = _positive_solution(gram, wanted)
    return nodes[weights > 0], weights[weights > 0] * window.volume / weights.sum()


def _positive_solution(gram: Floats, wanted: Any) -> Floats:
    """Nodes whose weights come out negative are left out, until none is."""
    factor = scipy.linalg.cho_factor(gram, check_finite=False)
    weights = free = scipy.linalg.cho_solve(factor, wanted)
    dropped, pulls = np.empty(0, int), np.empty((len(gram), 0))
    while len(negative := np.flatnonzero(weights < 0)):
        worst = negative[np.argsort(weights[negative])[: len(negative) // 2 + 1]]
        units = np.equal.outer(np.arange(len(gram)), worst) * 1.0
        pulls = np.hstack([pulls, scipy.linalg.cho_solve(factor, units, check_finite=False)])
        dropped = np.append(dropped, worst)
        weights = free - pulls @ np.linalg.solve(pulls[dropped], free[dropped])
        weights[dropped] = 0
    return weights


def _gaussian_integrals(ring: Any, centres: Floats) -> Floats:
    """Over what a ring encloses, by the divergence theorem. A clockwise ring counts negatively."""
    vertices = np.array(ring.segmentize(1.0).coords)
    steps, total = np.diff(vertices, axis=0), np.zeros(len(centres))
    for node, weight in zip(*legendre(3), strict=True):
        ends = vertices[:-1] + node * steps
        squares = scipy.spatial.distance.cdist(centres, ends, "sqeuclidean") / _WIDTH**2
        normals = steps[:, ::-1] * [1, -1]
        flux = (ends * normals).sum(axis=1) - centres @ normals.T
        total += weight / 2 * (flux * scipy.special.exprel(-squares)).sum(axis=1)
    return total


def directions(dimension: int, count: int, turn: float = 0.0) -> Floats:
    """Unit vectors that, with their opposites, cover the sphere evenly."""
    steps = np.arange(count) + turn
    if dimension == 1:
        return np.ones((1, 1))
    if dimension == 2:
        return np.c_[np.cos(np.pi * steps / count), np.sin(np.pi * steps / count)]
    height, angle = (np.arange(count) + 0.5) / count, 2 * np.pi * _GOLDEN * steps
    return np.c_[height, np.sqrt(1 - height**2)[:, None] * np.c_[np.cos(angle), np.sin(angle)]]


@cache
def _offsets(dimension: int) -> Floats:
    """(radius, direction, axis). Each sphere is turned, so that their errors differ."""
    count, turns = 8 * (dimension - 1), np.arange(len(RADII)) * _GOLDEN % 1
    return RADII[:, None, None] * np.array([directions(dimension, count, turn) for turn in turns])


def outside_shares(window: Window, centres: Floats) -> Floats:
    """(centre, radius): the share of each sphere that lies outside the window."""
    offsets, centres = _offsets(window.dimension), centres[:, None, None]
    return 1 - window.contains(centres + np.hstack([offsets, -offsets])).mean(axis=-1)


def outside_volumes(window: Window) -> Floats:
    """For each radius, the integral of that share over the window."""
    offsets = _offsets(window.dimension)
    if window.polygon is None:
        overlaps = (window.sides - abs(offsets)).clip(0).prod(axis=-1)
    else:
        import shapely

        shape = window.polygon
        moved = [shapely.affinity.translate(shape, *offset) for offset in offsets.reshape(-1, 2)]
        overlaps = shapely.area(shapely.intersection(shape, moved)).reshape(offsets.shape[:2])
    return window.volume - overlaps.mean(axis=1)


class Probes(NamedTuple):
    """Where an intensity that varies is evaluated, for its integral and its greatest value."""

    points: Floats
    weights: Floats


def probes_of(window: Window, n_points: float) -> Probes:
    """Sobol's points, which also integrate jumps well. Corners are added with no weight."""
    wanted = max(_LEAST_PROBES, _PROBES_PER_POINT * n_points) * window.sides.prod() / window.volume
    sobol = scipy.stats.qmc.Sobol(window.dimension, rng=0)
    units = sobol.random_base2(math.ceil(math.log2(min(wanted, _MOST_TRIALS))))
    inner = window.low + window.sides * units
    inner = inner[window.contains(inner)]
    if window.polygon is None:
        corners = grid(list(np.c_[window.low, window.high]))
    else:
        import shapely

        corners = shapely.get_coordinates(window.polygon.convex_hull)
    weights = np.repeat([window.volume / len(inner), 0], [len(inner), len(corners)])
    return Probes(np.vstack([inner, corners]), weights)
