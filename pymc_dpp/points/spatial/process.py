"""A stationary DPP seen through a window, in NumPy."""

import copy
import math
import types
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.inputs import as_count, as_floats, as_positive, is_symbolic
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.points.cubature import adaptive_rule, legendre
from pymc_dpp.points.process import PointFunction, PointProcess
from pymc_dpp.points.spatial import quadrature
from pymc_dpp.points.spatial.density import Interaction, require_scorable
from pymc_dpp.points.spatial.draws import draw_patterns
from pymc_dpp.points.spatial.families import FAMILIES, WITH_SMOOTHNESS, ball_volume, sphere_areas
from pymc_dpp.points.spatial.window import as_window, is_table_or_geometry, named_axes

REPULSION_SLACK = 1e-6
"""A repulsion this far above 1 is 1, which a length-scale in single precision needs."""
_CELLS = 2**18


def require_arguments(family: Any, repulsion: Any, lengthscale: Any, smoothness: Any) -> None:
    if not isinstance(family, str) or family not in FAMILIES:
        raise ValueError(
            f"`family` must be one of {', '.join(map(repr, FAMILIES))}, not {family!r}."
        )
    if (repulsion is None) == (lengthscale is None):
        raise ValueError(
            "Give either `repulsion`, from 0 to 1, or `lengthscale`, in the window's units."
        )
    if smoothness is not None and family not in WITH_SMOOTHNESS:
        raise ValueError(
            f"The {family!r} family has no `smoothness`. Leave it out, or use 'matern' or 'cauchy'."
        )


def as_repulsion(value: Any) -> float:
    if not 0 <= (repulsion := float(as_floats(value, "repulsion", 0))) <= 1 + REPULSION_SLACK:
        raise NoSuchLaw(f"`repulsion` must be from 0 to 1, but it is {repulsion:g}.")
    return min(repulsion, 1.0)


def as_of_now(function: Any) -> Any:
    """A function that keeps today's values of the names that it reads, such as a loop's index."""
    if not isinstance(function, types.FunctionType):
        return function
    cells = tuple(types.CellType(cell.cell_contents) for cell in function.__closure__ or ())
    names = copy.copy(function.__globals__)
    twin = types.FunctionType(function.__code__, names, None, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def checked_intensities(values: Any, points: Floats) -> Floats:
    """What a user's function gave, as a number for each point."""
    values = np.ma.filled(
        np.ma.asarray(values.eval() if is_symbolic(values) else values, float), np.nan
    )
    if values.shape not in ((), (len(points),), (len(points), 1)):
        raise ValueError(
            "`intensity` must return a number for each row of its argument, but for the shape "
            f"{points.shape} it returned {values.shape}. The first coordinate is `points[:, 0]`."
        )
    values = np.broadcast_to(values.ravel(), len(points))
    if len(bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        raise NoSuchLaw(
            f"`intensity` must be finite and not negative in the whole window, corners included, "
            f"but it is {values[bad[0]]:g} at {tuple(points[bad[0]].tolist())}."
        )
    return values


class FrozenSpatialDPP(PointProcess):
    """See `SpatialDPP`. A pattern is an array with a row for each point.

    Attributes
    ----------
    repulsion, lengthscale : float
        Both, whichever was given.
    """

    public_name = "SpatialDPP.frozen"

    def __init__(
        self,
        window: Any,
        intensity: Any,
        repulsion: Any = None,
        *,
        lengthscale: Any = None,
        family: str = "gaussian",
        smoothness: Any = None,
    ) -> None:
        require_arguments(family, repulsion, lengthscale, smoothness)
        self.window = as_window(window)
        self.point_shape, self._trend, probes = (self.window.dimension,), None, None
        if callable(intensity):
            self._trend, probes = as_of_now(intensity), quadrature.probes_of(self.window, 0)
            count = float(probes.weights @ self._at(probes.points))
            probes = quadrature.probes_of(self.window, count) if count > 512 else probes
            self._levels = self._at(probes.points)
            as_positive(self._levels.max(), "intensity")
        else:
            self._levels = as_positive(intensity, "intensity", 0)[None]
        self._interaction = Interaction(self.window, family, probes)
        nu = 1.0 if smoothness is None else float(as_positive(smoothness, "smoothness", 0))
        if repulsion is None:
            largest = self._interaction.kernel(self._levels, 1.0, nu).lengthscale
            repulsion = float(as_floats(lengthscale, "lengthscale", 0)) / largest
            if not 0 <= repulsion <= 1 + REPULSION_SLACK:
                raise NoSuchLaw(
                    f"`lengthscale` must be from 0 to {largest:.7g} at this intensity, but it is "
                    f"{repulsion * largest:.7g}. Points cannot be so many and so far apart. Give "
                    "`repulsion` instead, which is the share of that bound."
                )
        self.repulsion = as_repulsion(repulsion)
        self._stationary = self._interaction.kernel(self._levels, self.repulsion, nu)
        self.lengthscale = self._stationary.lengthscale

    def sample(self, size: Any = None, *, random_seed: Any = None) -> Any:
        """Draw one pattern, or a list of `size` patterns."""
        count = 1 if size is None else as_count(size, "size", 0)
        rng, trend = np.random.default_rng(random_seed), self._at if self._trend else None
        patterns = draw_patterns(rng, self._stationary, self.window, count, trend)
        return patterns[0] if size is None else patterns

    def logp(self, points: Any) -> float:
        """The log-density of one pattern, as an unordered set. Rows of NaN are ignored."""
        x = self.window.coordinates(points, "points")
        count = self._interaction.expected_count(self._levels)
        require_scorable(max(len(x), count))
        if not self.window.contains(x, self.window.precision(points, "points")).all():
            return -np.inf
        x = self.window.snapped(x)
        with np.errstate(divide="ignore"):
            poisson = np.log(self._at(x)).sum() - count
        arguments = self._levels, self.repulsion, self._stationary.smoothness
        return float(poisson + self._interaction(x, *arguments)[0])

    def pair_correlation(self, r: Any) -> Any:
        """How frequent pairs are at each distance, against independent points."""
        return (1 - self._stationary.correlation(_as_distances(r)) ** 2)[()]

    def k_function(self, r: Any) -> Any:
        """Ripley's K: the mean number of other points within each distance, over the intensity."""
        r, dimension = _as_distances(r), self.window.dimension
        radii, weights = self._radial_rule(r[..., None])
        missing = (weights * self._stationary.correlation(radii) ** 2).sum(axis=-1)
        return (ball_volume(dimension) * r**dimension - missing).clip(0)[()]

    def _radial_rule(self, end: Any) -> tuple[Floats, Floats]:
        """For integrals over a ball. The radii are dense within the length-scale."""
        scale = self.lengthscale / 8 or self.window.sides.max()
        (nodes, weights), span = legendre(600), np.arcsinh(end / scale)
        radii = scale * np.sinh(span * nodes)
        weights = weights * span * scale * np.cosh(span * nodes)
        return radii, weights * sphere_areas(self.window.dimension, radii)

    def _at(self, x: Floats) -> Floats:
        if self._trend is None or not len(x):
            return np.full(len(x), self._levels[0])
        return checked_intensities(self._trend(x.copy()), x)

    def _as_points(self, points: Any, name: str) -> tuple[tuple[int, ...], Floats]:
        if is_table_or_geometry(points):
            points = self.window.coordinates(points, name)
        elif self.point_shape == (1,) and np.ndim(points) < 2:
            points = as_floats(points, name)[..., None]
        elif isinstance(points, pd.Series) and (order := named_axes(points.index, self._dimension)):
            points = points.iloc[order]  # one row of a table
        else:
            points = self.window.picked(points, name)
        return super()._as_points(points, name)

    def _intensity(self, x: Floats) -> Floats:
        inside, values = self.window.contains(x), np.zeros(len(x))
        values[inside] = self._at(x[inside])
        return values

    def _kernel(self, x: Floats, y: Floats) -> Floats:
        roots = np.sqrt(np.outer(self._intensity(x), self._intensity(y)))
        return roots * self._stationary.correlation(scipy.spatial.distance.cdist(x, y))

    def _thinned(self, keep: float | PointFunction) -> PointProcess:
        family, _, level, lengthscale, smoothness = self._stationary
        if not keep:
            raise ValueError("`keep` must be above 0, since a pattern's intensity is positive.")

        def trend(x: Floats) -> Floats:
            return self._at(x) * (keep(x) if callable(keep) else keep)

        return FrozenSpatialDPP(
            self.window,
            trend if self._trend or callable(keep) else level * keep,
            lengthscale=lengthscale,
            family=family,
            smoothness=smoothness if family in WITH_SMOOTHNESS else None,
        )

    def _moments(self, f: PointFunction) -> tuple[float, float]:
        """∫ρf, and ∫ρf² less the integral of R² against the autocorrelation of ρf."""
        window, dimension = self.window, self.window.dimension

        def columns(cube: Floats) -> Floats:
            x = window.low + window.sides * cube
            intensity, values = self._intensity(x), np.zeros(len(x))
            values[intensity > 0] = f(x[intensity > 0])
            once = intensity * values
            return np.c_[once, once * values, once * once]

        rule = adaptive_rule(columns, dimension)
        mean, squares, at_zero = window.sides.prod() * rule.weights @ columns(rule.nodes)
        count = round(_CELLS ** (1 / dimension))
        field = columns(quadrature.grid([(np.arange(count) + 0.5) / count] * dimension))[:, 0]
        field = field.reshape((count,) * dimension)
        overlaps = scipy.signal.correlate(field, field, method="fft")
        radii, weights = self._radial_rule(math.hypot(*window.sides))
        steps = radii[:, None, None] * quadrature.directions(dimension, 256, 0.5) / window.sides
        places = np.moveaxis(count * (steps + 1) - 1, -1, 0)
        by_radius = scipy.ndimage.map_coordinates(overlaps, places, order=1, mode="grid-constant")
        pairs = weights * self._stationary.correlation(radii) ** 2 @ by_radius.mean(axis=1)
        return float(mean), float(squares - pairs * at_zero / (overlaps.max() or 1))


def _as_distances(r: Any) -> Floats:
    if ((distances := as_floats(r, "r")) < 0).any():
        raise ValueError(f"`r` must hold distances, but it holds {distances.min():g}.")
    return distances
