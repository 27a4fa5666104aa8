"""An unobserved `SpatialDPP`, against its kernel's eigenvalues and importance sampling."""

import logging
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

import pymc_dpp as dpp
from benchmarks.latent_patterns import light, misses, sources_model
from pymc_dpp.points.mcmc.slots import Layout, _points_are_in_window
from pymc_dpp.steps.points.slot_model import PatternColumn
from tests.oracles import assert_mean_matches, sample

ORIGIN = np.array([5e5, 6e6])
WINDOW = shapely.transform(
    shapely.Polygon(
        [(0, 0), (2, 0), (2, 1), (1, 2), (0, 2)], [shapely.box(0.5, 0.5, 1, 1).exterior]
    ),
    lambda corners: corners + ORIGIN,
)
SENSORS, READINGS, SLOTS = ORIGIN + np.array([[0.3, 0.3], [1.6, 0.5]]), [1.8, 0.2], 11


def intensity(points):
    return 1.3 - 0.3 * (points[:, 0] - ORIGIN[0])


def signal(points, marks, exp=np.exp):
    return marks @ exp(-((points[:, None] - SENSORS) ** 2).sum(axis=-1))


@cache
def sensed():
    """Points in a polygon with a hole, on a map, with a trend and a mark."""
    with pm.Model() as model:
        x = dpp.SpatialDPP("x", WINDOW, intensity, 1.0, max_points=SLOTS)
        used, marks = dpp.in_use(x), pm.Gamma("marks", 4, 4, shape=SLOTS)
        pm.Normal(
            "y", signal(x[used], marks[used], pt.exp), pm.Data("noise", 1.0), observed=READINGS
        )
        return model, dpp.BirthDeath(moves=40)


def chains(noise, draws=1000):
    model, step = sensed()
    pm.set_data({"noise": noise}, model=model)
    posterior = sample(draws, tune=100, chains=1, model=model, step=step).posterior
    return posterior["x"].values, posterior["marks"].values


def test_no_data_return_the_law_of_the_kernel():
    law, cell = dpp.SpatialDPP.frozen(WINDOW, intensity, 1.0), 1 / 16
    grid = ORIGIN + (np.indices((32, 32)).reshape(2, -1).T + 0.5) * cell
    areas = shapely.area(WINDOW & shapely.box(*(grid - cell / 2).T, *(grid + cell / 2).T))
    grid, roots = grid[areas > 0], np.sqrt((areas * intensity(grid))[areas > 0])
    squares = ((grid[:, None] - grid) ** 2).sum(axis=-1) / law.lengthscale**2
    K = np.exp(-squares) * np.outer(roots, roots)
    sizes = stats.poisson_binom(np.linalg.eigvalsh(K)[-40:].clip(0, 1))
    x, marks = chains(noise=1e9, draws=2000)
    used = dpp.in_use(x)
    number = used.sum(axis=-1)
    assert shapely.contains_xy(WINDOW, *x[used].T).all()
    for k in range(1, 7):
        assert_mean_matches(number == k, sizes.pmf(k), spread=stats.bernoulli.std(sizes.pmf(k)))
    assert_mean_matches((number - sizes.mean()) ** 2, sizes.var())
    assert_mean_matches(np.nansum(x[..., 0] - ORIGIN[0], -1), K.diagonal() @ (grid - ORIGIN)[:, 0])
    for rows in used, ~used:
        assert_mean_matches(((marks - 1) * rows).sum(axis=-1), 0.0)
    # Each pair counts by its closeness, so this integrates the pair correlation.
    gaps = ((x[..., None, :] - x[..., None, :, :]) ** 2).sum(axis=-1) / law.lengthscale**2
    pairs = np.nansum(np.exp(-4 * gaps), (-2, -1)) - number
    closeness, independent = np.exp(-4 * squares), np.outer(roots, roots) ** 2
    assert_mean_matches(pairs, (closeness * (independent - K**2)).sum())
    with pytest.raises(AssertionError):  # a weaker repulsion
        assert_mean_matches(pairs, (closeness * (independent - 0.7 * K**2)).sum())


def test_a_posterior_matches_importance_sampling_from_exact_draws():
    rng, rows = np.random.default_rng(0), []

    def features(points, marks):
        near = ((points - SENSORS[0]) ** 2).sum(axis=1) < 0.5
        return len(points), near.sum(), marks[near].sum(), *signal(points, marks)

    for points in dpp.SpatialDPP.frozen(WINDOW, intensity, 1.0).sample(12_000, random_seed=rng):
        rows.append(features(points, rng.gamma(4, 1 / 4, len(points))))
    rows = np.array(rows)
    weights = stats.norm.pdf(rows[:, -2:], READINGS, 0.4).prod(axis=1)
    assert weights.sum() ** 2 / (weights**2).sum() > 1500
    x, marks = chains(noise=0.4)
    ours = [
        features(p[used], m[used])
        for p, m, used in zip(x[0], marks[0], dpp.in_use(x[0]), strict=True)
    ]
    for draws, exact in zip(np.transpose(ours), np.average(rows, 0, weights), strict=True):
        assert_mean_matches([draws], exact)
    with pytest.raises(AssertionError):
        assert_mean_matches([np.transpose(ours)[1]], rows[:, 1].mean())


def test_a_start_outside_the_window_is_refused():
    model, step = sensed()
    start = np.vstack([ORIGIN + 0.75, np.full((SLOTS - 1, 2), np.nan)])
    with pytest.raises(ValueError, match="`initvals` of `x` must be points in the window"):
        sample(5, model=model, step=step, initvals={"x": start})


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10_000))
def test_the_moves_know_the_window_as_shapely_does(seed):
    rng = np.random.default_rng(seed)
    discs = shapely.buffer(
        shapely.points(rng.random((4, 2))), rng.uniform(0.1, 0.4, 4), quad_segs=2
    )
    polygon = shapely.union_all(discs[1:]) - discs[0].buffer(-0.08) | shapely.box(2, 0, 2.2, 1)
    with pm.Model() as model:
        column = PatternColumn(model, dpp.SpatialDPP("x", polygon, 1, 0.5, max_points=2))
    layout = Layout(np.array([[0, 1]]), *[np.zeros(0)] * 4, *column.bounds())
    points, is_inside = rng.uniform(-0.5, 2.5, (60, 2)), _points_are_in_window.py_func
    found = [is_inside(layout, [1], point, point + 1) for point in points]
    assert_array_equal(found, shapely.contains_xy(polygon, *points.T))


TRUTH = np.array([[3.0, 4], [4, 15], [11, 9], [12, 17.5], [18, 3], [19.5, 12]])


def test_a_bare_call_finds_the_sources_from_an_empty_start(caplog):
    counts = np.random.default_rng(0).poisson(light(TRUTH, np.full(6, 200), 22))
    model, fast = sources_model(counts, 3, 15), {"compile_kwargs": {"mode": "FAST_COMPILE"}}
    with model, caplog.at_level(logging.INFO, "pymc"):
        idata = pm.sample(30, tune=60, chains=2, cores=1, random_seed=0, progressbar=False)
        assert "BirthDeath: [sources, brightness]" in caplog.text
        assert "NUTS: [number, repulsion]" in caplog.text
        predicted = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False, **fast)
        prior = pm.sample_prior_predictive(3, random_seed=0, **fast).prior
    assert (idata.posterior["sources_active"].sum(axis=-1) == 6).mean("draw").min() > 0.8
    assert max(misses(x, TRUTH).max() for x in idata.posterior["sources"].values[:, -1]) < 0.7
    means = predicted.posterior_predictive["counts"].mean(("chain", "draw"))
    assert abs(means - light(TRUTH, np.full(6, 200), 22)).max() < 8
    assert_array_equal(prior["sources_active"], dpp.in_use(prior["sources"]))


def test_a_pattern_on_which_nothing_depends_is_tuned():
    with pm.Model():
        dpp.SpatialDPP("x", [(0, 1)], 1, 0.5, max_points=5)
        assert sample(10, tune=0, chains=1).sample_stats["slot_acceptance"].mean() > 0


def test_too_few_slots_are_reported():
    with pm.Model():
        dpp.SpatialDPP("x", [(0, 1)], 5, 0.5, max_points=5)
        idata = sample(60, tune=10, step=dpp.BirthDeath(moves=10))
    details = dpp.diagnose(idata, show_diagnostics=False, return_diagnostics=True)[1]
    assert "slots" in details["subsets"]["x_active"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: pm.Potential("y", -(x.sum() ** 2)), r"index each variable by `dpp.in_use\(x\)`"),
        (lambda x: pm.Normal("m", x[:, 0], shape=4), "prior of `m` reads the spare rows"),
    ],
)
def test_a_term_that_reads_spare_rows_is_refused(build, message):
    with pm.Model() as model:
        build(dpp.SpatialDPP("x", [(0, 1)], 1, 0.5, max_points=4))
        with pytest.raises(ValueError, match=message):
            dpp.BirthDeath().step(model.initial_point())


@pytest.mark.parametrize(
    "run",
    [
        lambda: sample(5, step=pm.Slice(compile_kwargs={"mode": "FAST_COMPILE"})),
        lambda: pm.find_MAP(jitter=False, return_inferencedata=True),
        pm.sample_smc,
        pm.fit,
    ],
)
def test_other_samplers_are_refused(run):
    with pm.Model():
        dpp.SpatialDPP("x", [(0, 1)], 1, 0.5, max_points=4)
        with pytest.raises(NotImplementedError, match="cannot change the number of points in `x`"):
            run()
