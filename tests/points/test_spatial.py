import pickle

import geopandas
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import shapely
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special

import pymc_dpp as dpp
from pymc_dpp.points.spatial import density
from pymc_dpp.points.spatial.interpolant import Interpolant
from tests.points.spatial_oracles import bordered_logp, correlation, gauss_rule, weighted_kernel

frozen = dpp.SpatialDPP.frozen
SQUARE = [(0, 1), (0, 1)]
FAMILIES = {"gaussian": None, "matern": 2.5, "cauchy": 1.5, "bessel": None}
# An L with a hole. Turned, it has no side along the mesh.
PIECES = [
    [(0, 1), (0, 0.25)],
    [(0, 0.2), (0.25, 0.5)],
    [(0.45, 1), (0.25, 0.5)],
    [(0, 0.7), (0.5, 1)],
]
TURN = np.array([[np.cos(0.5), np.sin(0.5)], [-np.sin(0.5), np.cos(0.5)]])


def turned(boxes):
    shape = shapely.union_all([shapely.box(*np.transpose(box).ravel()) for box in boxes])
    return shapely.transform(shape, lambda points: points @ TURN)


def of_family(window, intensity, repulsion, family):
    return frozen(window, intensity, repulsion, family=family, smoothness=FAMILIES[family])


def exact(law, points, boxes, intensity, family, per_unit):
    rule = gauss_rule(boxes, per_unit)
    return bordered_logp(points, rule, intensity, family, law.lengthscale, FAMILIES[family])


@pytest.mark.parametrize(
    ("family", "peak"),
    [("gaussian", np.pi), ("matern", 10 * np.pi), ("cauchy", np.pi / 1.5), ("bessel", np.pi)],
)
def test_repulsion_is_the_share_of_the_largest_lengthscale(family, peak):
    law = of_family(SQUARE, 50, 0.8, family)
    assert peak * 50 * law.lengthscale**2 == pytest.approx(0.8**2)
    again = frozen(
        SQUARE, 50, lengthscale=law.lengthscale, family=family, smoothness=FAMILIES[family]
    )
    assert again.repulsion == pytest.approx(0.8)


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_summaries_follow_the_correlation(family, d):
    law = of_family([(0, 1)] * d, 30, 0.9, family)

    def pairs(r):
        return 1 - correlation(family, r / law.lengthscale, FAMILIES[family], d) ** 2

    r, sphere = np.array([0.01, 0.1, 0.4]), 2 * np.pi ** (d / 2) / special.gamma(d / 2)
    k = [
        integrate.quad(lambda t: sphere * t ** (d - 1) * pairs(t), 0, end, limit=200)[0]
        for end in r
    ]
    np.testing.assert_allclose(law.pair_correlation(r), pairs(r), atol=1e-9)
    np.testing.assert_allclose(law.k_function(r), k, rtol=1e-6)


@pytest.mark.parametrize(
    ("box", "intensity", "repulsion", "per_unit"),
    [
        (SQUARE, 42, 1, 36),
        (SQUARE, 20, 0.45, 42),
        ([(0, 3), (0, 0.05)], 100, 0.9, 60),
        ([(0, 1)], 150, 1, 900),
        ([(0, 1)], 60, 0.2, 1300),
        ([(0, 1)] * 3, 12, 0.95, 8),
    ],
)
def test_gaussian_on_a_box_is_exact(box, intensity, repulsion, per_unit):
    law = frozen(box, intensity, repulsion)
    points = law.sample(random_seed=0)
    expected = exact(law, points, [box], intensity, "gaussian", per_unit)
    assert law.logp(points) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("repulsion", [1, 0.65])
@pytest.mark.parametrize("family", FAMILIES)
def test_any_family_on_a_polygon_with_a_hole(family, repulsion):
    law = of_family(turned(PIECES), 40, repulsion, family)
    points = law.sample(random_seed=1)
    expected = exact(law, points @ TURN.T, PIECES, 40, family, 36)
    assert law.logp(points) == pytest.approx(expected, abs=0.12)
    assert abs(expected - of_family(turned(PIECES), 40, 0, family).logp(points)) > 0.5


@pytest.mark.parametrize(
    ("box", "intensity", "per_unit"), [([(0, 1)], 50, 900), ([(0, 1)] * 3, 10, 8)]
)
@pytest.mark.parametrize("family", ["matern", "cauchy", "bessel"])
def test_other_families_on_a_line_and_in_space(family, box, intensity, per_unit):
    law = of_family(box, intensity, 0.9, family)
    points = law.sample(random_seed=2)
    expected = exact(law, points, [box], intensity, family, per_unit)
    assert law.logp(points) == pytest.approx(expected, abs=0.12)


def test_the_sine_process_is_not_cut_into_parts():
    law = frozen([(0, 1)], 300, 1, family="bessel")
    points = law.sample(random_seed=0)
    assert law.logp(points) == pytest.approx(
        exact(law, points, [[(0, 1)]], 300, "bessel", 600), abs=0.02
    )


@pytest.mark.parametrize("family", ["gaussian", "bessel"])
@pytest.mark.parametrize(
    "intensity",
    [
        lambda x: 70 * np.exp(-1.5 * x[:, 0] - 0.5 * x[:, 1]),
        lambda x: 40 + 30 * np.sin(9 * x[:, 0]) * np.cos(7 * x[:, 1]),
        lambda x: np.where(x[:, 0] < 0.37, 70.0, 25.0),
    ],
    ids=["trend", "waves", "factor"],
)
def test_covariates(intensity, family):
    law = of_family(SQUARE, intensity, 0.95, family)
    points, halves = law.sample(random_seed=3), [[(0, 0.37), (0, 1)], [(0.37, 1), (0, 1)]]
    assert np.pi * 70 * law.lengthscale**2 == pytest.approx(0.95**2, rel=1e-3)
    expected = exact(law, points, halves, intensity, family, 34)
    assert law.logp(points) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("repulsion", [1, 0.6, 0.4, 0.1, 0.01])
def test_the_general_method_agrees_with_the_exact_one_on_hundreds_of_points(repulsion):
    law = frozen(SQUARE, 300, repulsion)
    points = law.sample(random_seed=4)
    other = frozen(turned([SQUARE]), 300, repulsion)
    assert other.logp(points @ TURN) == pytest.approx(law.logp(points), abs=0.15)


@pytest.mark.parametrize("repulsion", [0.3, 0.1])
def test_weak_repulsion_integrates_to_one(repulsion):
    """No quadrature resolves these kernels. But the density's mean under Poisson's law is 1."""
    poisson, law = frozen(SQUARE, 12, 0), of_family(SQUARE, 12, repulsion, "cauchy")
    ratios = np.exp([law.logp(x) - poisson.logp(x) for x in poisson.sample(600, random_seed=5)])
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(600)


@pytest.mark.parametrize(
    "intensity", [1500, lambda x: 1500 + 0 * x[:, 0]], ids=["constant", "function"]
)
def test_a_window_in_parts_gives_the_density_of_the_whole(intensity, monkeypatch):
    points = frozen(SQUARE, 1500, 0.95).sample(random_seed=6)
    in_parts = frozen(SQUARE, intensity, 0.95).logp(points)
    monkeypatch.setattr(density, "_MOST_NODES", 10**6)
    whole = frozen(SQUARE, 1500, 0.95).logp(points)
    assert 0 < abs(in_parts - whole) < (0.5 if callable(intensity) else 0.05)


def test_no_repulsion_is_the_poisson_process():
    points = np.array([[0.1, 0.2], [0.1, 0.2], [1, 0.5]])
    assert frozen(SQUARE, 7, 0).logp(points) == pytest.approx(3 * np.log(7) - 7)
    law = frozen(SQUARE, lambda x: np.exp(2 + x[:, 0]), lengthscale=0)
    assert law.logp(points) == pytest.approx(6 + 1.2 - np.exp(2) * (np.e - 1), abs=1e-4)


def test_an_empty_pattern_has_the_chance_of_a_void():
    law, empty = frozen(SQUARE, 30, 0.9), np.empty((0, 2))
    expected = exact(law, empty, [SQUARE], 30, "gaussian", 32)
    for value in empty, [], pd.DataFrame(columns=["x", "y"]), np.full((4, 2), np.nan):
        assert law.logp(value) == pytest.approx(expected, abs=1e-3)
    assert frozen(turned([SQUARE]), 30, 0.9).logp(empty) == pytest.approx(expected, abs=0.1)


def test_impossible_patterns():
    law = frozen(SQUARE, 5, 0.5)
    assert law.logp([[0.5, 1.01]]) == law.logp([[0.2, 0.3], [0.2, 0.3]]) == -np.inf
    assert frozen(turned(PIECES), 5, 0.5).logp(np.array([[0.3, 0.4]]) @ TURN) == -np.inf


def test_a_clustered_pattern_has_its_density():
    rng, law = np.random.default_rng(7), frozen(SQUARE, 40, 0.8)
    points = rng.uniform(0.1, 0.9, (8, 2)).repeat(5, axis=0) + rng.normal(0, 0.015, (40, 2))
    expected = exact(law, points, [SQUARE], 40, "gaussian", 36)
    assert law.logp(points) == pytest.approx(expected, abs=0.02)
    assert frozen(turned([SQUARE]), 40, 0.8).logp(points @ TURN) == pytest.approx(expected, abs=0.3)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(FAMILIES)),
    st.floats(0, 1),
    st.floats(-3, 4),
    st.floats(0, 7e6),
    st.booleans(),
)
def test_units_origin_and_order_change_nothing(family, repulsion, log_unit, origin, is_polygon):
    shape, unit = turned(PIECES) if is_polygon else shapely.box(0, 0, 1, 1), 10**log_unit
    origin *= min(unit, 1)
    law = of_family(shape, 20, repulsion, family)
    points = law.sample(random_seed=8)
    moved = of_family(
        shapely.transform(shape, lambda x: origin + unit * x), 20 / unit**2, repulsion, family
    )
    expected = law.logp(points) - 2 * len(points) * np.log(unit)
    assert moved.logp(origin + unit * points[::-1]) == pytest.approx(expected, abs=1e-3)


def test_tables_and_geometries_are_read_alike():
    law = frozen([(0, 0.7), (0, 1)], 20, 0.7)
    points = np.vstack([law.sample(random_seed=9), [0.7, 0.3]])
    table = pd.DataFrame({"species": "pine", "Y": points[:, 1], "X": points[:, 0]})
    series = geopandas.GeoSeries.from_xy(*points.T, crs=32633)
    values = [
        points.tolist(),
        table,
        polars.DataFrame({"x": points[:, 0], "y": points[:, 1]}),
        series,
        geopandas.GeoDataFrame({"height": 1.0}, series.index, geometry=series),
        shapely.MultiPoint(points),
        shapely.points(points),
        pyarrow.table(table[["Y", "X"]]),
        xr.DataArray(table[["Y", "X"]]),
        table.to_dict("list"),
        table.to_records(),
        np.nextafter(points.astype("float32"), np.float32(1)),
    ]
    assert np.isfinite(expected := law.logp(points))
    for value in values:
        assert law.logp(value) == pytest.approx(expected, abs=1e-3)


def test_named_axes_keep_their_places_in_any_order():
    law = frozen([(0, 9), (0, 9)], lambda x: 1 + x[:, 0], 0)
    table = pd.DataFrame({"y": [7, 8], "x": [2, 3]})
    for value in table, pyarrow.table(table), xr.DataArray(table), table.to_dict("list"):
        assert law.intensity(value).tolist() == [3, 4]
    assert law.intensity(table.to_dict("records")).tolist() == [3, 4]
    assert law.intensity(table.assign(species="pine").iloc[0]) == 3
    padded = xr.DataArray(table.reindex([0, 1, 2]))
    assert law.logp(padded) == law.logp([[2, 7], [3, 8]])


def test_masked_whole_numbers_are_padding():
    law = frozen([(0, 9), (0, 9)], 2, 0)
    assert law.logp(np.ma.masked_less([[2, 7], [-1, -1]], 0)) == pytest.approx(np.log(2) - 162)


def test_only_the_coordinates_set_the_rounding_at_the_edge():
    """In single precision, a northing would be excused for lying a metre outside."""
    window = [(5e5, 5e5 + 10), (6.4e6, 6.4e6 + 10)]
    table = pd.DataFrame({"x": 5e5, "y": [6.4e6, 6.4e6 + 11], "height": np.float32(2)})
    assert frozen(window, 0.1, 0).logp(table) == -np.inf
    with pytest.raises(ValueError, match="1 of its 2 points outside"):
        dpp.k_function(table, window)
    edge = pd.DataFrame({"x": [0.1]}, dtype="float32[pyarrow]")
    assert frozen([(0, 0.1)], 10, 0).logp(edge) == pytest.approx(np.log(10) - 1)


def test_a_window_from_the_least_and_greatest_coordinates():
    """On a map, the two corners would also pass for two (low, high) pairs."""
    table = pd.DataFrame({"x": [5e5, 5e5 + 10], "y": [6.4e6, 6.4e6 + 20]})
    ends = table[["y", "x"]].agg(["min", "max"])
    for window in table, ends, ends.T, table.add_prefix("utm_").agg(["min", "max"]):
        assert str(frozen(window, 0.1, 0).window) == "[500000, 500010] × [6400000, 6400020]"


PLOT = geopandas.GeoSeries([shapely.Polygon([(0, 0), (9, 0), (0, 9)])], crs=32633)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: frozen([(0, 1), (2, 2)], 1, 0.5), "`window`.*axis 1"),
        (lambda: frozen([(0, 0), (1, 0), (1, 1), (0, 1)], 1, 0.5), r"shapely.Polygon.*\[spatial\]"),
        (lambda: frozen(shapely.Polygon([(0, 0), (1, 1), (1, 0), (0, 1)]), 1, 0.5), "not a valid"),
        (lambda: frozen(shapely.Point(0, 0), 1, 0.5), "`window` must be a polygon"),
        (lambda: frozen(PLOT.to_crs(4326), 1, 0.5), "`window` has longitudes"),
        (lambda: frozen(PLOT, 1, 0.5).logp(PLOT.centroid.to_crs(4326)), "`points` has longitudes"),
        (lambda: frozen(PLOT, 1, 0.5).logp(PLOT.centroid.to_crs(32634)), "to_crs"),
        (lambda: frozen(PLOT, 1, 0.5).logp(PLOT), "points only"),
        (lambda: frozen(SQUARE, 1, 0.5).logp(pd.DataFrame({"lon": [0], "lat": [0]})), "latitudes"),
        (lambda: frozen(SQUARE, 1, 0.5).logp(pd.DataFrame({"x": [np.nan], "y": [0]})), "missing"),
        (lambda: frozen(SQUARE, 1, 0.5).logp(np.zeros((2, 5))), "a row for each point"),
        (lambda: frozen(SQUARE, 1, 0.5).logp(polars.LazyFrame({"x": [0]})), "not a LazyFrame"),
        (lambda: frozen(SQUARE, 0, 0.5), "`intensity` must be positive"),
        (lambda: frozen(SQUARE, lambda x: x[:, 0] - 0.5, 0.5), "not negative"),
        (lambda: frozen(SQUARE, lambda x: x[0], 0.5), "a number for each row"),
        (lambda: frozen(SQUARE, 1, 1.2), "`repulsion` must be from 0 to 1"),
        (lambda: frozen(SQUARE, 100, lengthscale=0.1), "from 0 to 0.0564"),
        (lambda: frozen(SQUARE, 1), "either `repulsion`"),
        (lambda: frozen(SQUARE, 1, 0.5, family="Gauss"), "`family` must be"),
        (lambda: frozen(SQUARE, 1, 0.5, smoothness=2), "no `smoothness`"),
        (lambda: frozen(SQUARE, 1, 0.5).thin(0), "`keep` must be above 0"),
        (lambda: frozen(SQUARE, 1, 0.5).k_function(-1), "`r` must hold distances"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_repaired_polygon_keeps_its_area_and_loses_its_stray_lines():
    spike = shapely.Polygon([(0, 0), (1, 0), (1, 1), (2, 2), (1, 1), (0, 1)])
    for window in shapely.make_valid(spike), geopandas.GeoSeries([spike]):
        assert frozen(window, 9, 0.5).logp([]) == frozen(SQUARE, 9, 0.5).logp([])


def test_a_cluster_is_scored_only_under_weak_repulsion():
    cluster = 0.5 + np.random.default_rng(0).random((200, 2)) / 20
    with pytest.raises(np.linalg.LinAlgError, match="cluster need a repulsion near 0"):
        frozen(SQUARE, 200, 0.5, family="bessel").logp(cluster)
    weak = frozen(SQUARE, 200, 1e-3, family="bessel").logp(cluster)
    assert weak == pytest.approx(200 * (np.log(200) - 1), abs=1)


def test_too_many_points_are_refused():
    with pytest.raises(MemoryError, match="100,000 points"):
        frozen([(0, 1000), (0, 1000)], 50, 0.5).logp([[1, 1]])


@pytest.mark.parametrize("family", ["gaussian", "bessel"])
def test_kernel_thinning_and_linear_statistics(family):
    def keep(x):
        return 1 - x[:, 0] / 2

    def f(x):
        return np.cos(4 * x[:, 1]) + x[:, 0]

    whole = of_family(SQUARE, 25, 0.9, family)
    law, rule = whole.thin(keep), gauss_rule([SQUARE], 26)
    kernel = weighted_kernel(
        np.empty((0, 2)), rule, lambda x: 25 * keep(x), family, whole.lengthscale
    )
    roots, values = np.sqrt(rule[1]), f(rule[0])
    np.testing.assert_allclose(roots[:, None] * law.kernel(rule[0]) * roots, kernel, atol=1e-12)
    mean, variance = (
        kernel.diagonal() @ values,
        kernel.diagonal() @ values**2 - values @ kernel**2 @ values,
    )
    assert law.linear_statistic(f) == pytest.approx((mean, variance), rel=2e-3)
    sums = np.array([f(x).sum() for x in law.sample(2000, random_seed=10)])
    assert abs(sums.mean() - mean) < 4 * np.sqrt(variance / 2000)
    assert abs(sums.var() / variance - 1) < 4 * np.sqrt(2 / 2000)
    assert whole.thin(0.25).repulsion == pytest.approx(0.45)
    assert law.intensity([[0.5, 0.5], [2, 2]]).tolist() == [18.75, 0]


def test_draws_fill_a_polygon_and_pickle():
    law = pickle.loads(pickle.dumps(frozen(turned(PIECES), 30, 1)))
    draws = law.sample(1500, random_seed=11)
    assert shapely.contains_xy(turned(PIECES), *np.concatenate(draws).T).all()
    kernel = weighted_kernel(
        np.empty((0, 2)), gauss_rule(PIECES, 26), 30, "gaussian", law.lengthscale
    )
    mean, variance = kernel.trace(), kernel.trace() - (kernel**2).sum()
    assert law.linear_statistic(lambda x: np.ones(len(x))) == pytest.approx(
        (mean, variance), rel=5e-3
    )
    counts = np.array([len(x) for x in draws])
    assert abs(counts.mean() - mean) < 4 * np.sqrt(variance / 1500)
    assert abs(counts.var() / variance - 1) < 4 * np.sqrt(2 / 1500)


@pytest.mark.parametrize("with_gradient", [False, True])
def test_an_interpolant_halves_its_boxes_and_gives_up_at_a_jump(with_gradient):
    def function(place, offset):
        x, y, z = variables = np.append(place, offset)
        gradient = np.array([2 * np.cos(2 * x) + y, x + z * z, 2 * y * z])
        value = np.sin(2 * x) + x * y + y * z * z + 9 * (x > 2.9)
        return variables, value, gradient if with_gradient else None

    interpolant = Interpolant(function, [(0, 3)], 2, 2.0, 0.002)
    for x, *offset in np.random.default_rng(12).uniform(-1, 1, (20, 3)) + np.array([1, 0, 0]):
        variables, value, _ = function([x], offset)
        found = interpolant([x], variables[1:], variables)
        assert found[0] == pytest.approx(value, abs=0.01)
        assert found[1] == pytest.approx(2 * np.cos(2 * x) + offset[0], abs=0.15)
    for x, y in (2.9, 0), (3.1, 0), (1, 2.1):
        assert interpolant([x], np.array([y, 0]), np.array([x, y, 0])) is None
