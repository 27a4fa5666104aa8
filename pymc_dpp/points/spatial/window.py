"""The region through which a pattern is seen, and users' points in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dpp._checks.inputs import as_floats, from_polars, labels_of, locate, precision_of
from pymc_dpp._compiled.arrays import EPS, Bools, Floats

_AXES = ("x", "y", "z")
_LATITUDES = {"lat", "latitude", "decimallatitude"}
_PROJECT = (
    "Degrees are not distances. Project the points and the window first, with geopandas' "
    "`data.to_crs(data.estimate_utm_crs())`."
)
_ON_THE_EDGE = 1e-9
"""A point this share of the window's size outside it is taken to lie on its edge."""


@dataclass(frozen=True, eq=False)
class Window:
    """A box, or a polygon and its bounding box."""

    low: Floats
    high: Floats
    polygon: Any = None
    crs: Any = None

    @property
    def dimension(self) -> int:
        return len(self.low)

    @property
    def sides(self) -> Floats:
        return self.high - self.low

    @property
    def volume(self) -> float:
        return float(self.sides.prod() if self.polygon is None else self.polygon.area)

    def contains(self, points: Floats, precision: float = 0.0) -> Bools:
        """With a `precision`, points that rounding has moved outside count too."""
        size = np.abs([self.low, self.high]).max()
        margin = precision and max(_ON_THE_EDGE * self.sides.max(), 2 * precision * size)
        inside = ((points >= self.low - margin) & (points <= self.high + margin)).all(axis=-1)
        if self.polygon is None:
            return inside
        import shapely

        shapely.prepare(self.polygon)
        if margin:
            return shapely.dwithin(self.polygon, shapely.points(points), margin)
        return shapely.intersects_xy(self.polygon, points[..., 0], points[..., 1])

    def in_units(self, unit: float) -> "Window":
        """With its lowest corner at 0, and lengths divided by `unit`."""
        if self.polygon is None:
            return Window(0 * self.low, self.sides / unit)
        import shapely

        polygon = shapely.transform(self.polygon, lambda points: (points - self.low) / unit)
        return Window(0 * self.low, self.sides / unit, polygon)

    def part(self, low: Floats, high: Floats) -> "Window | None":
        """What lies in a box, if it has any volume."""
        if self.polygon is None:
            return Window(np.maximum(low, self.low), np.minimum(high, self.high))
        import shapely

        piece = self.polygon & shapely.box(*low, *high)
        return _from_polygon(piece) if piece.area else None

    def coordinates(self, value: Any, name: str) -> Floats:
        """A user's points as an (n, d) array, wherever they lie. Rows of NaN are padding."""
        value = self.picked(value, name)
        try:
            shape: tuple[Any, ...] = np.shape(value)
        except ValueError:  # a list of patterns of different sizes
            shape = (len(value), None, None)
        if not shape and not np.isscalar(value):
            raise ValueError(
                f"`{name}` must be an array or a table in memory, not a {type(value).__name__}."
            )
        if 0 in shape:
            return np.empty((0, self.dimension))
        if shape[1:] != (self.dimension,) and not len(shape) == self.dimension == 1:
            raise ValueError(
                f"`{name}` must have a row for each point and a column for each of the window's "
                f"{self.dimension} axes, but its shape is {shape}. Give each pattern a variable "
                "of its own."
            )
        if not isinstance(value, pd.DataFrame | pd.Series):  # a table's gaps are missing data
            value = np.ma.filled(value * 1.0, np.nan) if np.ma.isMA(value) else np.asarray(value)
            value = value[~pd.isna(value).reshape(len(value), -1).all(axis=1)]
        return as_floats(value, name).reshape(-1, self.dimension)

    def precision(self, value: Any, name: str) -> float:
        """That of the coordinates, whatever a table's other columns hold."""
        return precision_of(self.picked(value, name))

    def points(self, value: Any, name: str) -> Floats:
        """The same, for points that must lie in the window."""
        points = self.coordinates(value, name)
        if len(outside := np.flatnonzero(~self.contains(points, self.precision(value, name)))):
            raise ValueError(
                f"`{name}` has {len(outside)} of its {len(points)} points outside the window, "
                f"such as {tuple(points[outside[0]].tolist())}{locate(value, (outside[0],))}. The "
                f"window spans {self}. Check the order and the units of the columns, then widen "
                "the window or leave those points out."
            )
        return self.snapped(points)

    def __str__(self) -> str:
        return " × ".join(f"[{a:.10g}, {b:.10g}]" for a, b in zip(self.low, self.high, strict=True))

    def snapped(self, points: Floats) -> Floats:
        """Put back on the edge the points that rounding has moved outside."""
        if self.polygon is None:
            return points.clip(self.low, self.high)
        import shapely

        stray = ~self.contains(points, EPS)
        lines = shapely.shortest_line(self.polygon, shapely.points(points[stray]))
        points[stray] = shapely.get_coordinates(lines)[::2]
        return points

    def picked(self, value: Any, name: str) -> Any:
        """The coordinates alone, in the window's order."""
        value = from_polars(value)
        if _is_geometry(value):
            return self._of_geometry(value, name)
        if isinstance(value, xr.DataArray):  # it stays an array, since a trace's draws are padded
            order = value.ndim == 2 and named_axes(labels_of(value, 1), self.dimension)
            return value[:, order] if order else value
        if _is_from(value, "pyarrow"):
            value = value.to_pandas()
        elif _has_fields(value):
            value = pd.DataFrame(value)
        return self._of_table(value, name) if isinstance(value, pd.DataFrame) else value

    def _of_table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        if order := named_axes(table.columns, self.dimension):
            return table.iloc[:, order]
        if self.dimension > 1 and _LATITUDES & set(_plain(table.columns)):
            raise ValueError(
                f"`{name}` has a column of latitudes. {_PROJECT} For a table, `data` is "
                "`geopandas.GeoSeries.from_xy(longitudes, latitudes, crs=4326)`."
            )
        if table.shape[1] != self.dimension:
            raise ValueError(
                f"`{name}` has the columns {list(table.columns)}, and the window has "
                f"{self.dimension} axes. Pass only the coordinates, in the window's order."
            )
        return table

    def _of_geometry(self, value: Any, name: str) -> Floats:
        import shapely

        crs = _planar_crs(value, name)
        if crs and self.crs and crs != self.crs:
            raise ValueError(
                f"`{name}` is in {crs.name}, and `window` in {self.crs.name}. Pass "
                f"`{name}.to_crs(window.crs)`."
            )
        shapes = np.atleast_1d(np.asarray(getattr(value, "geometry", value)))
        is_point = np.isin(shapely.get_type_id(shapes), (0, 4)) & ~shapely.is_empty(shapes)
        if not is_point.all():
            row = int(is_point.argmin())
            raise ValueError(f"`{name}` must hold points only, but row {row} is {shapes[row]!r}.")
        return shapely.get_coordinates(shapes, include_z=self.dimension == 3)


def named_axes(labels: pd.Index | None, dimension: int) -> list[int]:
    """The positions of x, y and z among the labels, or none unless each is there once."""
    names, axes = _plain(labels), _AXES[:dimension]
    return list(map(names.index, axes)) if all(names.count(axis) == 1 for axis in axes) else []


def is_table_or_geometry(value: Any) -> bool:
    return hasattr(value, "columns") or _has_fields(value) or _is_geometry(value)


def as_window(value: Any) -> Window:
    if isinstance(value, Window):
        return value
    if _is_from(value, "geopandas"):
        return _from_polygon(value.make_valid().union_all(), _planar_crs(value, "window"))
    if _is_from(value, "shapely"):
        return _from_polygon(value)
    bounds = np.atleast_2d(as_floats(_by_axis(from_polars(value)), "window"))
    if bounds.shape[1:] != (2,) or len(bounds) > len(_AXES):
        raise ValueError(
            "`window` must be a (low, high) pair for each of one to three axes, but its shape is "
            f"{np.shape(value)}. For a polygon's vertices, pass `shapely.Polygon(vertices)`, with "
            "the extra `pip install 'pymc-dpp[spatial]'`."
        )
    low, high = bounds.T.copy()
    if (low >= high).any():
        axis = int((low >= high).argmax())
        raise ValueError(
            f"`window` must be a (low, high) pair for each axis, but axis {axis} runs from "
            f"{low[axis]:.10g} to {high[axis]:.10g}."
        )
    return Window(low, high)


def _by_axis(bounds: Any) -> Any:
    """With a row for each axis. `points.agg(["min", "max"])` has a column for each."""
    if not isinstance(bounds, pd.DataFrame):
        return bounds
    is_named = named_axes(bounds.columns, bounds.shape[1])
    if _plain(bounds.index) == ["min", "max"] or (is_named and len(bounds) == 2):
        bounds = bounds.T
    order = named_axes(bounds.index, len(bounds))
    return bounds.iloc[order] if order else bounds


def _from_polygon(polygon: Any, crs: Any = None) -> Window:
    import shapely

    if polygon.geom_type == "GeometryCollection":  # cuts and repairs leave stray lines
        polygon = shapely.union_all([part for part in polygon.geoms if part.area])
    if polygon.geom_type not in ("Polygon", "MultiPolygon") or polygon.is_empty:
        raise ValueError(f"`window` must be a polygon with an area, but it is {polygon!r}.")
    if not polygon.is_valid:
        raise ValueError(
            f"`window` is not a valid polygon: {shapely.is_valid_reason(polygon)}. Put its "
            "vertices in order, or pass `shapely.make_valid(window)`."
        )
    low, high = np.reshape(polygon.bounds, (2, 2))
    is_box = polygon.equals(polygon.envelope)
    return Window(low, high, None if is_box else shapely.force_2d(polygon), crs)


def _planar_crs(value: Any, name: str) -> Any:
    if (crs := getattr(value, "crs", None)) and crs.is_geographic:
        raise ValueError(f"`{name}` has longitudes and latitudes ({crs.name}). {_PROJECT}")
    return crs


def _plain(labels: pd.Index | None) -> list[str]:
    return [] if labels is None else [str(label).strip().lower() for label in labels]


def _has_fields(value: Any) -> bool:
    if isinstance(value, list) and value:  # of records
        return isinstance(value[0], Mapping)
    return isinstance(value, Mapping) or bool(isinstance(value, np.ndarray) and value.dtype.names)


def _is_geometry(value: Any) -> bool:
    if isinstance(value, list | np.ndarray) and getattr(value, "ndim", 1) == 1 and len(value):
        value = value[0]
    return _is_from(value, "geopandas") or _is_from(value, "shapely")


def _is_from(value: Any, package: str) -> bool:
    return type(value).__module__.partition(".")[0] == package
