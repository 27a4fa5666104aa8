"""The K function, the pair correlation and the tests against Poisson, on points alone."""

from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shapely
from numpy.testing import assert_allclose
from scipy import stats

import pymc_dpp as dpp
from pymc_dpp.points.spatial.summaries import Pattern, _pixels, global_envelope
from pymc_dpp.points.spatial.window import as_window

PINES = pd.read_csv(Path(__file__).parents[2] / "examples/data/swedishpines.csv")
PLOT, SQUARE, R = [(0, 96), (0, 100)], [(0, 1), (0, 1)], [4.55, 9.55, 14.55, 24.55]
HOLED = shapely.Polygon([(0, 0), (96, 0), (96, 60.5), (50, 100), (0, 100)]) - shapely.box(
    30.5, 30.5, 55.5, 60.5
)
IN_HOLED = PINES[shapely.intersects_xy(HOLED, PINES["x"], PINES["y"])]


def trend(points):
    return np.exp(points[:, 0] / 100)


def test_the_pines_give_the_numbers_of_spatstat():
    """From spatstat.explore 3.8.0, with the translation correction."""
    k = [28.18172189, 156.74581531, 643.92673762, 1906.41611994]
    assert_allclose(dpp.k_function(PINES, PLOT, r=R)["estimate"], k)
    # pcf(h=2, divisor="r", zerocor="none"), which bins the distances
    g = [0.3002111061, 1.1397813323, 1.1433608429, 1.2111511777]
    assert_allclose(dpp.pair_correlation(PINES, PLOT, r=R, bandwidth=2)["estimate"], g, rtol=2e-3)
    # Kinhom(normpower=2), whose normalisation also pairs each point with itself
    weights, k = 1 / trend(PINES.to_numpy()), [17.9842518, 143.7739479, 638.8893303, 1918.151667]
    others = 1 - weights @ weights / weights.sum() ** 2
    assert_allclose(dpp.k_function(PINES, PLOT, r=R, intensity=trend)["estimate"] * others, k)
    # edge.Trans(exact=TRUE), from which spatstat's own pixels are up to 0.0023 off
    k = [30.51340893, 143.34786992, 639.96722038, 1907.9404419]
    assert_allclose(dpp.k_function(IN_HOLED, HOLED, r=R)["estimate"], k, rtol=1e-3)


@pytest.mark.parametrize(
    ("window", "intensity"),
    [([(0, 50)], None), ([(0, 9), (0, 5), (2, 8)], None), (HOLED, None), (PLOT, trend)],
)
def test_independent_points_give_poissons_values(window, intensity):
    window, rng = as_window(window), np.random.default_rng(0)
    points = window.low + rng.random((60_000, window.dimension)) * window.sides
    chances = 1.0 if intensity is None else intensity(points) / np.e
    points = points[window.contains(points) & (rng.random(len(points)) < chances)]
    samples = points[:24_000].reshape(300, 80, -1)
    pattern = Pattern(samples[0], window, intensity)
    r, width = pattern.default_distances()[[5, 30, 100]], pattern.default_bandwidth()
    poisson = dpp.k_function(samples[0], window, r=r)["poisson"].to_numpy()
    for patterns in samples, pattern.poisson_patterns(rng, 300):
        ratios = [
            [*pattern.k_function(x, r[1:]) / poisson[1:], *pattern.pair_correlation(x, r, width)]
            for x in patterns
        ]
        assert (np.abs(np.mean(ratios, axis=0) - 1) < 4 * stats.sem(ratios)).all()


def test_the_pixels_of_a_polygon_in_several_parts_and_its_width():
    polygon = HOLED | shapely.Point(120, 40).buffer(15) | shapely.box(40, 40, 45, 50)
    x, y = np.linspace(-3.3, 141, 200), np.linspace(-1.7, 99, 150)
    assert (_pixels(polygon, x, y) == shapely.intersects_xy(polygon, x[:, None], y)).all()
    strip = shapely.Polygon([(0, 0), (300, 400), (296, 403), (-4, 3)])
    assert Pattern(np.eye(2), as_window(strip)).reach == pytest.approx(5, abs=0.3)


def test_tables_maps_and_other_units_give_the_same():
    expected, corner = dpp.k_function(PINES, PLOT, r=R)["estimate"], np.array([5e5, 6.4e6])
    for points in PINES[["y", "x"]], pl.from_pandas(PINES), PINES.astype("float32").values.tolist():
        assert_allclose(dpp.k_function(points, PLOT, r=R)["estimate"], expected)
    trees = geopandas.GeoSeries(shapely.points(PINES / 10 + corner), crs=32633)
    found = dpp.k_function(
        trees, shapely.box(*corner, *np.add(corner, [9.6, 10])), r=np.divide(R, 10)
    )
    assert_allclose(found["estimate"] * 100, expected)


@pytest.mark.parametrize("digits", [None, 1])
def test_the_p_values_of_independent_points_are_uniform(digits):
    rng = np.random.default_rng(0)
    samples = rng.random((120, 30, 2))
    samples = samples if digits is None else samples.round(digits)
    values = np.array([Pattern(x, as_window(SQUARE)).p_values(rng, 9) for x in samples])
    for level in 0.1, 0.5:
        shares = (values <= level).mean(axis=0)
        assert (np.abs(shares - level) < 3.5 * np.sqrt(level * (1 - level) / 120)).all()


def test_the_verdicts():
    rng = np.random.default_rng(1)

    def verdict(points, window=SQUARE, **options):
        table = dpp.compare_with_poisson(points, window, num_samples=99, random_seed=0, **options)
        return table["verdict"].item()

    assert verdict(PINES, PLOT) == verdict(IN_HOLED, HOLED) == "repel"
    assert verdict(rng.random((80, 2))) == "like Poisson"
    assert verdict(rng.random((1000, 2)).round(2)) == "like Poisson"
    clumps = (rng.random((20, 1, 2)) + rng.normal(0, 0.02, (20, 4, 2))).reshape(-1, 2) % 1
    assert verdict(clumps) == "cluster, so no DPP fits"
    sloped = rng.random((200, 2)) ** [1 / 3, 1]
    assert verdict(sloped) == "cluster, so no DPP fits"
    assert verdict(sloped, intensity=lambda x: x[:, 0] ** 2) == "like Poisson"
    orchard = np.argwhere(np.ones((10, 10))) * 0.07 + rng.random((100, 2)) * 0.01
    assert verdict(orchard).startswith("repel at some distances and cluster")


def test_an_envelope_holds_a_new_curve_with_its_probability():
    curves = np.random.default_rng(0).normal(size=(600, 20, 30)).cumsum(axis=-1)
    bands = np.array([global_envelope(own[0], own[1:], 0.8) for own in curves])
    inside = ((bands[:, 0] <= curves[:, 0]) & (curves[:, 0] <= bands[:, 1])).all(axis=1)
    assert abs(inside.mean() - 0.8) < 4 * np.sqrt(0.8 * 0.2 / 600)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((PINES,), {}, "need the `window`"),
        ((PINES, SQUARE), {}, "outside the window"),
        ((PINES[:1], PLOT), {}, "at least two points"),
        ((PINES, PLOT), {"r": [1, 96]}, "`r` must be distances from 0 to below .* 96"),
        ((PINES, PLOT), {"r": -1}, "`r`"),
        ((PINES, PLOT), {"bandwidth": 0}, "`bandwidth`"),
        ((PINES, PLOT), {"intensity": np.ones(71)}, "`intensity` must be a function"),
        ((PINES, PLOT), {"intensity": lambda x: x[:, 0] - 50}, "not negative"),
        ((PINES, PLOT), {"intensity": lambda x: x[:, 0] > 50}, "0 at an observed point"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        dpp.pair_correlation(*arguments, **options)
