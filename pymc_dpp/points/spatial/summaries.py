"""Second-order summaries of a point pattern, and their comparison with simulated patterns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Bools, Floats, Numbers
from pymc_dpp._compiled.waiting import track
from pymc_dpp.points.cubature import legendre
from pymc_dpp.points.spatial.families import ball_volume, sphere_areas
from pymc_dpp.points.spatial.quadrature import grid
from pymc_dpp.points.spatial.window import Window

_INTENSITY_CELLS = 128**2
_OVERLAP_CELLS, _MOST_OVERLAP_CELLS = 2**18, 2**22
"""Inside a polygon, and in its bounding box."""
_SPACINGS = 2.5
"""How far the summaries go by default, in mean spacings. A DPP's repulsion has faded by then."""
_BANDWIDTH = 0.15
"""In mean spacings: Stoyan's rule."""
_NEIGHBOURS, _TESTED_DISTANCES = 12, 40
"""The tests reach about as far as a point's twelfth neighbour."""
_OFF_LATTICE = 0.01
"""In steps of rounding. It allows for coordinates that were kept in single precision."""


def cell_centres(window: Window, cells: float = _INTENSITY_CELLS) -> list[Floats]:
    """Along each axis, of about that many nearly square cells that tile the bounding box."""
    sides = window.sides
    step = (sides.prod() / cells) ** (1 / window.dimension)
    counts = np.round(sides / step).clip(1, cells).astype(int)
    return [
        low + side * (np.arange(count) + 0.5) / count
        for low, side, count in zip(window.low, sides, counts, strict=True)
    ]


def tabulate(function: Callable[[Floats], Floats], window: Window) -> Floats:
    """At `cell_centres`. It may be undefined outside, so cells there take the nearest value."""
    axes = cell_centres(window)
    centres, shape = grid(axes), [len(axis) for axis in axes]
    inside = window.contains(centres)
    values = np.zeros(len(centres))
    values[inside] = function(centres[inside])
    _, nearest = scipy.ndimage.distance_transform_edt(~inside.reshape(shape), return_indices=True)
    return np.asarray(values.reshape(shape)[tuple(nearest)])


def look_up(table: Floats, window: Window, points: Floats) -> Floats:
    """The values of the points' cells, in a table from `tabulate`."""
    cells = ((points - window.low) / window.sides * table.shape).astype(int)
    return np.asarray(table[tuple(cells.clip(0, np.subtract(table.shape, 1)).T)])


def _pixels(polygon: Any, x: Floats, y: Floats) -> Bools:
    """Whether each point of a grid is inside: whether an odd number of edges pass below it."""
    import shapely

    rings = shapely.get_rings(shapely.get_parts(polygon))
    corners, ring = shapely.get_coordinates(rings, return_index=True)
    start, end = (ends[ring[:-1] == ring[1:]] for ends in (corners[:-1], corners[1:]))
    first, last = np.sort(np.searchsorted(x, [start[:, 0], end[:, 0]]), axis=0)
    edges = np.repeat(np.arange(len(start)), last - first)  # once for each column that they span
    columns = first[edges] + np.arange(len(edges)) - np.searchsorted(edges, edges)
    (left, low), (width, rise) = start[edges].T, (end - start)[edges].T
    crossed = np.zeros((len(x), len(y) + 1), dtype=bool)
    rows = np.searchsorted(y, low + (x[columns] - left) / width * rise)
    np.logical_xor.at(crossed, (columns, rows), True)
    return np.logical_xor.accumulate(crossed[:, :-1], axis=1)


def _close_pairs(points: Floats, reach: float) -> tuple[Numbers, Numbers, Floats]:
    """Each pair once, and its distance."""
    first, second = scipy.spatial.KDTree(points).query_pairs(reach, output_type="ndarray").T
    return first, second, np.linalg.norm(points[first] - points[second], axis=1)


@dataclass(frozen=True)
class Pattern:
    """Two or more observed points. Simulated ones are summarised just as they are."""

    points: Floats
    window: Window
    intensity: Callable[[Floats], Floats] | None = None
    """Up to a constant factor. None if it is the same everywhere."""

    @property
    def spacing(self) -> float:
        return float((self.window.volume / len(self.points)) ** (1 / self.window.dimension))

    @cached_property
    def _polygon_overlaps(self) -> tuple[Floats, Floats]:
        """The autocorrelation of the polygon's pixels, with negative shifts last, and a pixel."""
        sides = self.window.sides
        cells = min(_OVERLAP_CELLS * sides.prod() / self.window.volume, _MOST_OVERLAP_CELLS)
        axes = cell_centres(self.window, cells)
        inside = _pixels(self.window.polygon, *axes).astype(np.float32)
        padded = [scipy.fft.next_fast_len(2 * count, real=True) for count in inside.shape]
        table = scipy.fft.irfftn(np.abs(scipy.fft.rfftn(inside, padded)) ** 2, padded)
        return table.round() / np.count_nonzero(inside), sides / inside.shape

    def overlap(self, shifts: Floats) -> Floats:
        """The share of the window that stays in it under each shift: its set covariance."""
        if self.window.polygon is None:
            return np.asarray((1 - np.abs(shifts) / self.window.sides).prod(1))
        table, pixel = self._polygon_overlaps
        places = (shifts / pixel).T
        shares = scipy.ndimage.map_coordinates(table, places, float, order=1, mode="grid-wrap")
        return np.asarray(shares)

    @cached_property
    def reach(self) -> float:
        """The shortest shift that leaves no overlap. Pairs further apart cannot be corrected."""
        if self.window.polygon is None:
            return float(self.window.sides.min())
        table, pixel = self._polygon_overlaps
        x, y = (np.fft.fftfreq(n, 1 / n) * side for n, side in zip(table.shape, pixel, strict=True))
        half = len(x) // 2 + 1  # a shift and its opposite overlap alike
        return float(np.sqrt((x[:half, None] ** 2 + y**2)[table[:half] == 0].min()))

    def default_distances(self) -> Floats:
        return np.linspace(0, min(_SPACINGS * self.spacing, self.reach / 3), 101)

    def default_bandwidth(self) -> float:
        return min(_BANDWIDTH * self.spacing, self.reach / 10)

    def _weighted_pairs(self, points: Floats, reach: float) -> tuple[Floats, Floats]:
        """Sorted distances, and each pair's term in K under the translation correction."""
        first, second, distances = _close_pairs(points, reach)
        weights = np.ones(len(points))
        if self.intensity is not None:  # a table's cell may be 0 where the function is not
            values = self.intensity(points)
            weights = 1 / np.where(values > 0, values / values.max(), 1.0)
        all_pairs = weights[1:] @ weights.cumsum()[:-1]
        terms = weights[first] * weights[second] / self.overlap(points[first] - points[second])
        order = np.argsort(distances)
        return distances[order], terms[order] * self.window.volume / all_pairs

    def poisson_k(self, r: Floats) -> Floats:
        return ball_volume(self.window.dimension) * r**self.window.dimension

    def k_function(self, points: Floats, r: Floats) -> Floats:
        distances, terms = self._weighted_pairs(points, r.max())
        return np.append(0.0, terms.cumsum())[np.searchsorted(distances, r, side="right")]

    def pair_correlation(self, points: Floats, r: Floats, bandwidth: float) -> Floats:
        """Epanechnikov's kernel, summed over pairs, over what Poisson's pairs would give.

        The kernel is quadratic, so running sums of three moments give it at every r. Its integral
        stops at distance 0, which spares the estimate a pole there.
        """
        distances, terms = self._weighted_pairs(points, r.max() + bandwidth)
        scaled, centres, dimension = distances / bandwidth, r / bandwidth, self.window.dimension
        sums = np.pad((terms * scaled ** np.arange(3)[:, None]).cumsum(axis=1), [(0, 0), (1, 0)])
        low, high = np.searchsorted(scaled, [centres - 1, centres + 1])
        zeroth, first, second = sums[:, high] - sums[:, low]
        seen = (zeroth * (1 - centres**2) + 2 * centres * first - second).clip(0)
        (nodes, weights), width = legendre(3), (np.minimum(centres, 1) + 1)[:, None]
        offsets = 1 - width * nodes
        areas = sphere_areas(dimension, centres[:, None] + offsets)
        expected = (width * (1 - offsets**2) * areas) @ weights
        return np.asarray(seen / (expected * bandwidth**dimension))

    def poisson_patterns(self, rng: np.random.Generator, count: int) -> Iterator[Floats]:
        """As many independent points as were observed, rounded as those are.

        Given its size, a Poisson pattern has this law, whatever the intensity's constant factor.
        """
        window, (size, dimension) = self.window, self.points.shape
        table = np.ones([1] * dimension)
        if self.intensity is not None:
            table = tabulate(self.intensity, window)
        cumulative, sides = table.cumsum() / table.sum(), window.sides
        steps = np.array([_rounding_step(column) for column in self.points.T])
        origin, rounded = self.points[0], steps > 0
        tries = int(size * sides.prod() / window.volume) + 1
        for _ in track(range(count), "Simulating independent points"):
            points = np.empty((0, dimension))
            while len(points) < size:
                cells = np.searchsorted(cumulative[:-1], rng.random(tries), side="right")
                corners = np.column_stack(np.unravel_index(cells, table.shape))
                new = window.low + (corners + rng.random(corners.shape)) / table.shape * sides
                excess = (new - origin + steps / 2)[:, rounded] % steps[rounded]
                new[:, rounded] += steps[rounded] / 2 - excess
                new = new.clip(window.low, window.high)  # or the rows on an edge might be lost
                points = np.vstack([points, new[window.contains(new)]])
            yield points[:size]

    def p_values(self, rng: np.random.Generator, count: int) -> tuple[float, float]:
        """Against Poisson, for too few close pairs and for too many.

        The simulations share the data's window and trend, so plain counts need no correction.
        Each pattern is judged by its largest studentised deviation over the distances.
        """
        simulated = self.poisson_patterns(rng, count + 1)
        pilot = next(simulated)  # the distances must not depend on the patterns that are ranked
        rank = int(np.clip(len(pilot) // 4, 1, _NEIGHBOURS))
        reach = scipy.spatial.KDTree(pilot).query(pilot, [rank + 1])[0].mean() or self.spacing

        def pair_counts(points: Floats) -> Numbers:
            bins = np.histogram(_close_pairs(points, reach)[2], _TESTED_DISTANCES, (0, reach))[0]
            return bins.cumsum()

        counts = np.array([pair_counts(self.points), *map(pair_counts, simulated)])
        # Anscombe's root gives a Poisson count a standard deviation of 1/2, unless it is rare.
        roots = np.sqrt(counts + 3 / 8)
        scores = (roots - roots.mean(axis=0)) / roots.std(axis=0).clip(0.5)
        lowest, highest = scores.min(axis=1), scores.max(axis=1)
        return float(np.mean(lowest <= lowest[0])), float(np.mean(highest >= highest[0]))


def _rounding_step(values: Floats) -> float:
    """Of coordinates that have ties and lie on a lattice, or else 0."""
    gaps = np.diff(np.unique(values))
    if not 0 < len(gaps) < len(values) - 1:
        return 0.0
    multiples = gaps / gaps.min()
    if np.abs(multiples - multiples.round()).max() > _OFF_LATTICE:
        return 0.0
    return float(gaps.sum() / multiples.round().sum())


def global_envelope(observed: Floats, simulated: Floats, prob: float) -> Floats:
    """The lower and upper bound that a curve like the simulated never leaves, with chance `prob`.

    Curves are ordered by their most extreme rank, ties by the next, and so on (Myllymäki, Mrkvička,
    Grabarnik, Seijo and Hahn 2017). The observed is among them, so few of them are enough.
    """
    curves = np.vstack([observed, simulated])
    ranks = np.minimum(*(scipy.stats.rankdata(sign * curves, "max", axis=0) for sign in (1, -1)))
    _, places, counts = np.unique(np.sort(ranks), axis=0, return_inverse=True, return_counts=True)
    kept = curves[counts.cumsum()[places] / len(curves) > 1 - prob]
    return np.array([kept.min(axis=0), kept.max(axis=0)])
