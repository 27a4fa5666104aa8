"""The density on any window, for any kernel and intensity.

With nodes q and masses μ = weight × intensity, the density over Poisson's is

    det [[R(x, x), R(x, q) √μ], [−√μ R(q, x), I − √μ R(q, q) √μ]] × exp Σμ,

where R is the correlation. That is exact once the nodes resolve R, which takes ever more of them
as the repulsion weakens. So the nodes carry only B, the part of R at frequencies that they resolve.

The spectrum of the rest is small. Its share of L = K + K² + ... is a short series in the
convolution powers Tₖ = R*ᵏ − B*ᵏ, as it is far from any edge (Poinas and Lavancier 2023). Two
terms correct that series at the edges: Szegő's term in the normaliser, and for each point the part
of R² − B² that falls outside the window, less its mean.

Lengths here are in units of the nodes' spacing.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.memo import Memo
from pymc_dpp.points.cubature import legendre
from pymc_dpp.points.spatial import quadrature, radial
from pymc_dpp.points.spatial.families import WITH_SMOOTHNESS, StationaryKernel, sphere_areas
from pymc_dpp.points.spatial.scoring import DIFFERENCE, Slopes, cholesky, log_det, nudged
from pymc_dpp.points.spatial.window import Window

_PASS, _STOP, _TOP = 0.42, 0.535, 2.0
"""Frequencies: B is whole below the first and 0 above the second, and tables end at the third."""
_WEAK, _STRONG = 0.15, 0.25
"""Peaks of the spectrum: below the first no node is needed, and B grows to its size between."""
_LAST_TERM, _MOST_TERMS = 2e-5, 24
_LEAST_SHARE = 1e-12
"""Of the greatest intensity. Gradients are found in the logarithm."""


class _Seen(NamedTuple):
    """What a mesh keeps of a pattern."""

    points: Floats
    distances: Floats
    """Between all pairs."""
    nearest_nodes: Ints
    outside: Floats
    """(point, sphere): the share of each sphere that lies outside the window."""


class Mesh:
    """Nodes on a window, and the measures of its edge, which serve every kernel.

    Attributes
    ----------
    shells : (sphere, row)
        Integrates a radial table against each sphere's hat function, and then over the tail.
    outside : (sphere,)
        The volume that the window loses when it is moved by each radius.
    near_edge : (node,)
        Each node's share of the edge.
    """

    def __init__(self, window: Window, spacing: float) -> None:
        self.origin, self.spacing, self.window = window.low, spacing, window.in_units(spacing)
        self.nodes, self.weights = quadrature.window_rule(self.window)
        self._tree, self._seen = scipy.spatial.KDTree(self.nodes), Memo[_Seen]()
        self.rows = 64 * math.ceil(np.linalg.norm(self.window.sides) / radial.STEP / 64 + 0.1)
        r, knots = radial.distances_of(self.rows), np.append(0, quadrature.RADII)
        hats = [np.interp(r, knots, unit) for unit in np.eye(len(knots))[1:]]
        # Bessel's tail passes the table's end. It falls as 1 / r², so the outer half equals it.
        self.shells = np.array([*hats, r > r[-1] / 2]) * radial.STEP
        self.shells *= sphere_areas(window.dimension, r) * (np.arange(self.rows) > 1)
        self.outside = np.append(quadrature.outside_volumes(self.window), self.window.volume)
        near_edge = self.weights * quadrature.outside_shares(self.window, self.nodes)[:, 4]
        self.near_edge = near_edge / near_edge.sum()

    def averages(self, probes: Floats) -> Any:
        """The matrix that gives each node the mean over the probes nearest to it."""
        probes = (probes - self.origin) / self.spacing
        owners = self._tree.query(probes)[1]
        bare = np.setdiff1d(np.arange(len(self.nodes)), owners)
        rows = np.append(owners, bare)
        columns = np.append(
            np.arange(len(probes)), scipy.spatial.KDTree(probes).query(self.nodes[bare])[1]
        )
        return scipy.sparse.csr_array((1 / np.bincount(rows)[rows], (rows, columns)))

    def see(self, points: Floats) -> _Seen:
        def measure() -> _Seen:
            x = (points - self.origin) / self.spacing
            outside = np.c_[quadrature.outside_shares(self.window, x), np.ones(len(x))]
            return _Seen(x, scipy.spatial.distance.pdist(x), self._tree.query(x)[1], outside)

        return self._seen.get([points], measure)


class _Tables(NamedTuple):
    """All that depends on the kernel, but for the points' own correlations."""

    low: Floats
    """B."""
    high: Floats
    """T₂, T₃, ..."""
    bulk: Floats
    """The coefficients of ρ², ρ³, ... in the normaliser, for a unit of volume."""
    edge: Floats
    """The same for the edge."""
    lost: Floats
    """(sphere, ρ or ρ²): what a sphere around a point takes from log L(x, x) by lying outside."""


def _shells(mesh: Mesh, kernel: StationaryKernel) -> list[tuple[Floats, Floats]]:
    """Ranges of frequency on which the spectrum is smooth, each with its transform."""
    cuts, size = [_PASS, _STOP, _TOP], kernel.integral ** (1 / kernel.dimension)
    while cuts[0] * size > 2:  # a kernel that is wide has a narrow spectrum
        cuts.insert(0, cuts[0] / 4)
    cuts = sorted({0.0, *(min(cut, kernel.bandwidth) for cut in cuts)})
    return [radial.hankel(kernel.dimension, mesh.rows, *ends) for ends in pairwise(cuts)]


def _square_beyond_top(kernel: StationaryKernel) -> float:
    """The part of ∫R² that the tables miss. It acts only on the diagonal."""
    end = min(kernel.bandwidth, 30 * kernel.integral ** (-1 / kernel.dimension))
    span, (nodes, weights) = math.log(max(end / _TOP, 1)), legendre(32)
    frequencies = _TOP * np.exp(span * nodes)
    areas = sphere_areas(kernel.dimension, frequencies)
    return float(span * weights @ (frequencies * areas * kernel.spectrum(frequencies) ** 2))


def _carried(kernel: StationaryKernel) -> float:
    """The share of the low frequencies that is in B."""
    rise = (kernel.peak - _WEAK) / (_STRONG - _WEAK)
    return (1 - math.cos(math.pi * min(max(rise, 0), 1))) / 2


def _tables(mesh: Mesh, kernel: StationaryKernel, terms: int) -> _Tables:
    share, kernel = _carried(kernel), kernel._replace(intensity=1.0)
    orders, columns = np.arange(1, terms + 2), np.zeros((mesh.rows, terms + 1))
    for frequencies, transform in _shells(mesh, kernel):
        whole = kernel.spectrum(frequencies)[:, None]
        fade = ((frequencies[:, None] - _PASS) / (_STOP - _PASS)).clip(0, 1)
        low = share * whole * (1 + np.cos(np.pi * fade)) / 2
        rest = np.where(low < whole, whole, 0) ** orders - np.where(low < whole, low, 0) ** orders
        columns += transform @ np.c_[low, rest[:, 1:]]
    low, high = columns[:, :1].copy(), columns[:, 1:].copy()
    correlation = kernel.correlation(radial.distances_of(mesh.rows))
    beyond = _square_beyond_top(kernel)
    square = correlation**2 - low[:, 0] ** 2
    lost = mesh.shells @ np.c_[square, 2 * correlation * high[:, 0] - high[1, 0] * square]
    bulk = high[1] / orders[1:]
    series, outside = np.c_[correlation - low[:, 0], high], mesh.outside @ mesh.shells
    logarithm = series / orders
    squares = (logarithm.T * outside) @ logarithm
    edge = np.bincount(np.add.outer(orders, orders).ravel(), squares.ravel())[2 : terms + 2] / 2
    edge += (outside * low[:, 0]) @ series[:, :-1]
    edge[:2] -= mesh.outside @ lost
    bulk[0] += beyond / 2
    lost[-1, 0] -= beyond
    return _Tables(low, high, bulk, edge, lost)


def _log_det(
    tables: _Tables, x: Floats, correlations: Floats, local: Floats, nodes: Floats, masses: Floats
) -> tuple[float, Callable[[], tuple[Floats, ...]]]:
    """Of the bordered matrix, plus its trace over the nodes; and a call for the gradient.

    That is in `tables.low`, `tables.high`, `correlations`, log `local` and log `masses`. The
    points are eliminated first, which leaves the nodes a positive block even at a peak of 1.
    """
    roots, trace = np.sqrt(masses), masses * tables.low[1, 0]
    point_pairs = (x, x, np.sqrt(local), np.sqrt(local), True)
    mixed_pairs = (x, nodes, np.ones(len(x)), roots, False)
    node_pairs = (nodes, nodes, roots, roots, True)
    corner = radial.spread(tables.high, *point_pairs) + np.eye(len(x))
    corner = cholesky(corner + scipy.spatial.distance.squareform(correlations))
    solve = partial(scipy.linalg.solve_triangular, corner, lower=True, check_finite=False)
    border = solve(radial.spread(tables.low, *mixed_pairs))
    block = radial.spread(-tables.low, *node_pairs)
    if border.size:
        scipy.linalg.blas.dsyrk(1.0, border, 1.0, block.T, trans=1, lower=1, overwrite_c=1)
    block[np.diag_indices_from(block)] += 1
    block = cholesky(block)

    def gradient() -> tuple[Floats, ...]:
        in_border = solved = solve(border, trans="T")
        # Single precision is twice as fast, and a sampler's law rests on the value alone.
        inverse, in_corner = _inverse(block.astype(np.float32)), _inverse(corner)
        if border.size:
            in_border = scipy.linalg.blas.ssymm(1.0, inverse.T, solved.T, lower=1).T.astype(float)
        in_corner -= in_border @ solved.T
        in_high, in_roots = radial.collect(in_corner, tables.high, *point_pairs)
        in_low = 2 * radial.collect(np.ascontiguousarray(in_border), tables.low, *mixed_pairs)[0]
        in_low -= radial.collect(inverse, tables.low, *node_pairs)[0]
        in_low[1] += masses.sum()
        in_correlations = 2 * in_corner[np.triu_indices(len(x), 1)]
        return in_low, in_high, in_correlations, in_roots / 2, 1 - inverse.diagonal() + trace

    return log_det(corner) + log_det(block) + trace.sum(), gradient


def _inverse(factor: Floats) -> Floats:
    """Its upper triangle, from a lower Cholesky factor, which is lost."""
    if not factor.size:
        return factor
    return scipy.linalg.get_lapack_funcs("potri", [factor])(factor, lower=1, overwrite_c=1)[0].T


class Nystrom:
    """`kernel` has the greatest intensity, and `shares` are the nodes' intensities over that."""

    def __init__(self, mesh: Mesh, kernel: StationaryKernel, shares: Floats) -> None:
        greatest = kernel.intensity * mesh.spacing**kernel.dimension
        self.mesh, self.intensity = mesh, greatest * np.maximum(shares, _LEAST_SHARE)
        self.kernel = kernel._replace(
            intensity=self.intensity.max(), lengthscale=kernel.lengthscale / mesh.spacing
        )
        # The series is geometric, in the greatest part of the spectrum that B may leave.
        ratio = self.kernel.spectrum(_PASS if _carried(self.kernel) == 1 else 0.0).clip(0.01, 0.9)
        self.terms = min(math.ceil(math.log(_LAST_TERM) / math.log(ratio)), _MOST_TERMS)
        self.tables = _tables(mesh, self.kernel, self.terms)

    def score(self, points: Floats, with_slopes: bool) -> tuple[float, Slopes | None]:
        mesh, tables, seen = self.mesh, self.tables, self.mesh.see(points)
        local = self.intensity[seen.nearest_nodes]
        correlations = self.kernel.correlation(seen.distances)
        used = slice(None if _carried(self.kernel) else 0)
        nodes, masses = mesh.nodes[used], (mesh.weights * self.intensity)[used]
        value, gradient = _log_det(tables, seen.points, correlations, local, nodes, masses)
        orders = np.arange(2, self.terms + 2)
        powers, local_powers = self.intensity[:, None] ** orders, local[:, None] ** [1, 2]
        by_node = powers * (
            np.outer(mesh.weights, tables.bulk) + np.outer(mesh.near_edge, tables.edge)
        )
        by_point = local_powers * (seen.outside @ tables.lost)
        value -= by_node.sum() + by_point.sum()
        if not with_slopes:
            return value, None

        in_low, in_high, in_correlations, in_local, in_masses = gradient()
        in_intensity = -by_node @ orders
        in_intensity[used] += in_masses
        np.add.at(in_intensity, seen.nearest_nodes, in_local - by_point @ [1, 2])
        in_bulk, in_edge = -mesh.weights @ powers, -mesh.near_edge @ powers
        in_tables = _Tables(in_low, in_high, in_bulk, in_edge, -seen.outside.T @ local_powers)

        def slope(argument: str) -> float:
            other = nudged(self.kernel, argument)
            changes = zip(in_tables, _tables(mesh, other, self.terms), tables, strict=True)
            of_tables = sum(np.vdot(own, new - old) for own, new, old in changes)
            of_pairs = in_correlations @ (other.correlation(seen.distances) - correlations)
            return float(of_tables + of_pairs) / DIFFERENCE

        if 0 < _carried(self.kernel) < 1:
            in_intensity[self.intensity.argmax()] += slope("intensity")
        in_smoothness = slope("smoothness") if self.kernel.family in WITH_SMOOTHNESS else 0.0
        return value, Slopes(in_intensity, slope("lengthscale"), in_smoothness)
