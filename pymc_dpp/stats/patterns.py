"""Do these points repel? Tables for point patterns, from the points alone or from a trace."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dpp._checks.inputs import as_count, as_floats, as_positive
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.points.spatial.process import checked_intensities
from pymc_dpp.points.spatial.summaries import Pattern, look_up
from pymc_dpp.points.spatial.window import as_window
from pymc_dpp.stats.notes import FITTED_INTENSITY, HAS_TREND, group_of, patterns_in, window_of
from pymc_dpp.stats.reading import TraceQuery

SIMULATIONS = 999
_LEVEL = 0.025
"""Of each one-sided test, so that a Poisson pattern gets a wrong verdict once in 20."""
_VERDICTS = {
    (False, False): "like Poisson",
    (True, False): "repel",
    (False, True): "cluster, so no DPP fits",
    (True, True): "repel at some distances and cluster at others, so no DPP fits",
}


def k_function(
    source: Any,
    window: Any = None,
    *,
    r: Any = None,
    intensity: Any = None,
    var_name: str | None = None,
) -> pd.DataFrame:
    """Ripley's K function of a point pattern, corrected for the window's edges.

    K(r) is the mean number of other points within r of a point, over the intensity. It lies below
    Poisson's where points repel, and above it where they cluster.

    Each pair counts as w_i w_j over the share of the window that stays in it when shifted from
    one point to the other. That is the translation correction. Here w is 1 over the intensity,
    and the sum is scaled by the window's volume over the sum of w_i w_j for all pairs.

    Parameters
    ----------
    source : array, table or GeoSeries of points, or a DataTree
        A trace of a model with an observed `SpatialDPP` brings its window and fitted intensity.
    window : a (low, high) pair for each axis, or a shapely polygon
        Needed for points.
    r : vector, optional
        Distances. By default they reach 2.5 mean spacings, or a third of the window's width.
    intensity : function of an (n, d) array of points, or a number, optional
        Only its shape matters, so any number means no trend.
    var_name : str, optional
        Needed if the trace has several patterns.

    Returns
    -------
    DataFrame
        Indexed by r, with the `estimate`, and the value for a `poisson` process.

    Examples
    --------
    >>> orchard = [(x + 0.5, y + 0.5) for x in range(10) for y in range(10)]
    >>> k_function(orchard, [(0, 10), (0, 10)], r=[0.9, 1.2]).round(2).to_dict("list")
    {'estimate': [0.0, 4.04], 'poisson': [2.54, 4.52]}
    """
    pattern = _one_pattern(source, window, intensity, var_name)
    r = as_distances(r, pattern)
    columns = {"estimate": pattern.k_function(pattern.points, r), "poisson": pattern.poisson_k(r)}
    return pd.DataFrame(columns, pd.Index(r, name="r"))


def pair_correlation(
    source: Any,
    window: Any = None,
    *,
    r: Any = None,
    bandwidth: float | None = None,
    intensity: Any = None,
    var_name: str | None = None,
) -> pd.DataFrame:
    """The pair correlation of a point pattern, corrected for the window's edges.

    It says how common pairs at distance r are, relative to a Poisson process. A DPP's rises from
    0 to 1, and never exceeds 1. Pairs are weighted as in `k_function`, and then smoothed.

    Parameters
    ----------
    source, window, r, intensity, var_name
        As for `k_function`.
    bandwidth : float, default 0.15 mean spacings
        The half-width of Epanechnikov's kernel.

    Returns
    -------
    DataFrame
        Indexed by r, with the `estimate`, and the value for a `poisson` process, which is 1.

    Examples
    --------
    >>> orchard = [(x + 0.5, y + 0.5) for x in range(10) for y in range(10)]
    >>> table = pair_correlation(orchard, [(0, 10), (0, 10)], r=[0.5, 1.0])
    >>> table["estimate"].round(1).tolist()
    [0.0, 3.2]
    """
    pattern = _one_pattern(source, window, intensity, var_name)
    bandwidth = as_bandwidth(bandwidth, pattern)
    r = as_distances(r, pattern, bandwidth)
    columns = {"estimate": pattern.pair_correlation(pattern.points, r, bandwidth), "poisson": 1.0}
    return pd.DataFrame(columns, pd.Index(r, name="r"))


def compare_with_poisson(
    source: Any,
    window: Any = None,
    *,
    intensity: Any = None,
    num_samples: int = SIMULATIONS,
    var_names: Any = None,
    filter_vars: str | None = None,
    random_seed: Any = None,
) -> pd.DataFrame:
    """Test whether the points of a pattern repel, or cluster, more than independent ones would.

    It simulates as many independent points, with the same window, trend and rounding, and counts
    the pairs within each of 40 distances. Two global envelope tests then compare the data's counts
    with those, at all distances at once. They need no fitted model.

    Parameters
    ----------
    source, window, intensity
        As for `k_function`. A trend that `intensity` leaves out looks like clustering.
    num_samples : int
        Of simulated patterns. No p-value is below 1 / (`num_samples` + 1).
    var_names, filter_vars
        As in ArviZ, among the observed patterns of a trace. By default, all that have a pair.
    random_seed : int or Generator, optional

    Returns
    -------
    DataFrame
        A row per pattern, with its number of `points`, the p-values for too few close pairs
        (`p_repel`) and for too many (`p_cluster`), and a `verdict` that holds each against 0.025.

    References
    ----------
    The studentised envelope test of Myllymäki, Mrkvička, Grabarnik, Seijo and Hahn (2017), "Global
    envelope tests for spatial processes", JRSS B 79, 381-404.

    Examples
    --------
    >>> orchard = [(x + 0.5, y + 0.5) for x in range(10) for y in range(10)]
    >>> table = compare_with_poisson(orchard, [(0, 10), (0, 10)], random_seed=0)
    >>> table[["p_repel", "verdict"]].to_dict("records")
    [{'p_repel': 0.001, 'verdict': 'repel'}]
    """
    count = as_count(num_samples, "num_samples", least=round(1 / _LEVEL) - 1)
    rng, rows = np.random.default_rng(random_seed), {}
    patterns = read_patterns(source, window, intensity, TraceQuery(var_names, filter_vars))
    for name, pattern in patterns.items():
        few, many = pattern.p_values(rng, count)
        rows[name] = len(pattern.points), few, many, _VERDICTS[few <= _LEVEL, many <= _LEVEL]
    columns = ["points", "p_repel", "p_cluster", "verdict"]
    return pd.DataFrame(list(rows.values()), pd.Index(rows, name="pattern"), columns)


def judged_patterns(dt: Any) -> dict[str, Pattern]:
    """A trace's observed patterns, but for those with no pair, or whose trend it lacks."""
    return {
        name: _noted_pattern(dt, variable)
        for name, variable in patterns_in(dt, "observed_data").items()
        if _has_pairs(variable) and not _lacks_trend(dt, variable)
    }


def without_padding(points: Floats) -> Floats:
    points = points.reshape(len(points), -1 if len(points) else 1).astype(float)
    return points[~np.isnan(points).any(axis=1)]


def fitted_intensity(dt: Any, name: Any) -> xr.DataArray | None:
    return group_of(dt, FITTED_INTENSITY).get(name)


def _has_pairs(variable: xr.DataArray) -> bool:
    return len(without_padding(variable.to_numpy())) > 1


def _lacks_trend(dt: Any, variable: xr.DataArray) -> bool:
    return bool(variable.attrs[HAS_TREND]) and fitted_intensity(dt, variable.name) is None


def _noted_pattern(dt: Any, variable: xr.DataArray) -> Pattern:
    window, table = window_of(variable), fitted_intensity(dt, variable.name)
    trend = None if table is None else partial(look_up, table.to_numpy(), window)
    return Pattern(without_padding(variable.to_numpy()), window, trend)


def read_patterns(
    source: Any, window: Any, intensity: Any, query: TraceQuery
) -> dict[str, Pattern]:
    if isinstance(source, xr.DataTree):
        if window is not None:
            raise ValueError("A trace holds its own window. Give `window` only with points.")
        patterns = _observed_patterns(source, query, need_trend=intensity is None)
    elif window is None:
        raise ValueError("Points need the `window` in which they were sought.")
    else:
        region = as_window(window)
        patterns = {"points": Pattern(region.points(source, "source"), region)}
    for name, pattern in patterns.items():
        if len(pattern.points) < 2:
            raise ValueError(f"`{name}` has no pair to measure: it needs at least two points.")
        if intensity is not None:
            trend = _as_trend(intensity, pattern.points)
            patterns[name] = replace(pattern, intensity=trend)
    return patterns


def _observed_patterns(dt: Any, query: TraceQuery, need_trend: bool) -> dict[str, Pattern]:
    if not (variables := patterns_in(dt, "observed_data")):
        raise ValueError(
            "`source` holds no observed SpatialDPP. Pass the points themselves, and their `window`."
        )
    if query.var_names is None:  # a window may be empty, or hold one point
        with_pairs = {name: v for name, v in variables.items() if _has_pairs(v)}
        variables = with_pairs or variables
    names = replace(query, coords=None).names(xr.Dataset(dict.fromkeys(variables, 0)))
    for name in names:
        if need_trend and _lacks_trend(dt, variables[name]):
            raise ValueError(
                f"The intensity of `{name}` has a trend, which a trace holds only if its posterior "
                "has all the parameters. Pass a function as `intensity`, or 1 to ignore the trend."
            )
    return {name: _noted_pattern(dt, variables[name]) for name in names}


def _one_pattern(source: Any, window: Any, intensity: Any, var_name: str | None) -> Pattern:
    patterns = read_patterns(source, window, intensity, TraceQuery(var_name))
    if len(patterns) > 1:
        raise ValueError(f"`var_name` must be one of {list(patterns)}, not {var_name!r}.")
    return next(iter(patterns.values()))


def _as_trend(intensity: Any, points: Floats) -> Callable[[Floats], Floats] | None:
    if not callable(intensity):
        if np.ndim(intensity):
            raise ValueError("`intensity` must be a function of points, or a single number.")
        as_positive(intensity, "intensity")
        return None

    def checked(places: Floats) -> Floats:
        return checked_intensities(intensity(places.copy()), places)

    if not checked(points).all():
        raise ValueError("`intensity` is 0 at an observed point.")
    return checked


def as_bandwidth(bandwidth: Any, pattern: Pattern) -> float:
    if bandwidth is None:
        return pattern.default_bandwidth()
    return float(as_positive(bandwidth, "bandwidth", ndim=0))


def as_distances(r: Any, pattern: Pattern, bandwidth: float = 0.0) -> Floats:
    if r is None:
        r = pattern.default_distances()
    r = as_floats(r if np.ndim(r) else [r], "r", ndim=1)
    if not len(r) or r.min() < 0 or r.max() + bandwidth >= pattern.reach:
        raise ValueError(
            f"`r` must be distances from 0 to below the window's width, {pattern.reach:.4g}"
            f"{', less `bandwidth`' * bool(bandwidth)}: the edge correction fails beyond it."
        )
    return r
