"""Point patterns, from a model's trace to the tables, the checks and the pictures."""

import logging
from functools import cache

import numpy as np
import pymc as pm
import pytest
import shapely
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from pymc.backends.zarr import ZarrTrace

import pymc_dpp as dpp
from benchmarks.pattern_calibration import p_values
from tests.plots.test_plots import drawn, render

CORNER = np.array([5e5 + 1 / 3, 6.4e6])
HOLED = shapely.transform(
    shapely.box(0, 0, 1, 1) - shapely.box(0.3, 0.3, 0.6, 0.6), lambda x: x + CORNER
)
SQUARE = [(0, 1), (0, 1)]
_rng = np.random.default_rng(0)
CLUMPS = (_rng.random((10, 1, 2)) + _rng.normal(0, 0.02, (10, 4, 2))).reshape(-1, 2) % 1
RUN = {"tune": 30, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def shape(points):
    """A covariate that is looked up in NumPy, and only inside the window."""
    inside = shapely.dwithin(HOLED, shapely.points(points), 1e-6)
    return np.where(inside, np.exp(5 * (points[:, 0] - CORNER[0] - 1)), np.nan)


SLOPED = dpp.SpatialDPP.frozen(HOLED, lambda x: 300 * shape(x), 0).sample(random_seed=0)


def sloped_model():
    """No repulsion keeps the density cheap. The traces are what is tested."""
    with pm.Model() as model:
        level = pm.LogNormal("level", 5.5, 0.5)
        pm.Deterministic("twice", 2 * level)
        dpp.SpatialDPP("trees", HOLED, lambda x: level * shape(x), 0.0, observed=SLOPED)
    return model


@cache
def sloped():
    with sloped_model():
        trace = pm.sample(150, nuts_sampler="nutpie", quiet=True, **RUN)
        some = trace.isel(draw=slice(20))
        predicted = pm.sample_posterior_predictive(some, random_seed=0, progressbar=False)
    trace.update(predicted)
    return trace


@cache
def on_a_line():
    with pm.Model():
        dpp.SpatialDPP(
            "times", [(0, 20)], lambda x: 0.5 + x[:, 0] / 10, 0.9, observed=np.arange(20)
        )
        return pm.sample_prior_predictive(30, random_seed=0)


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_the_window_and_the_trend_survive_every_sampler_and_store(tmp_path):
    with sloped_model():
        store = ZarrTrace(store=str(tmp_path / "live"), draws_per_chunk=100)
        returned = pm.sample(60, trace=store, nuts_sampler="pymc", quiet=True, **RUN)
    sloped().to_netcdf(tmp_path / "trace.nc")
    opened = xr.load_datatree(tmp_path / "trace.nc")
    reopened = xr.open_datatree(tmp_path / "live", engine="zarr")
    expected = dpp.k_function(SLOPED, HOLED, intensity=shape)
    for trace in sloped(), opened, returned, reopened:
        assert_allclose(dpp.k_function(trace), expected, rtol=0.03)
        assert_frame_equal(dpp.k_function(trace, intensity=shape), expected, check_exact=True)
        fitted = trace["fitted_intensity"]["trees"][-1, 0].item()
        assert fitted == pytest.approx(trace.posterior["level"].mean().item(), rel=0.08)


def test_the_window_survives_smc():
    with pm.Model():
        dpp.SpatialDPP("clumps", SQUARE, pm.LogNormal("intensity", 3, 1), 0.0, observed=CLUMPS)
        options = {"chains": 1, "cores": 1, "random_seed": 0, "progressbar": False}
        trace = pm.sample_smc(30, compute_convergence_checks=False, **options)
    assert_frame_equal(dpp.k_function(trace), dpp.k_function(CLUMPS, SQUARE))


def test_predictive_draws_are_as_long_as_the_longest():
    for draws in sloped().posterior_predictive["trees"], on_a_line().prior_predictive["times"]:
        assert draws[:, :, -1].notnull().any()


def test_a_fitted_trend_is_not_taken_for_clusters(capsys):
    options = {"num_samples": 99, "random_seed": 0}
    assert dpp.compare_with_poisson(sloped(), **options)["verdict"]["trees"] == "like Poisson"
    assert "cluster" in dpp.compare_with_poisson(sloped(), intensity=1, **options)["verdict"].item()
    assert not dpp.diagnose(sloped(), ess_threshold=20, rhat_max=1.1)
    assert "Pattern `trees`: no problems" in capsys.readouterr().out
    assert dpp.diagnose(sloped(), ess_threshold=10**4)
    with pytest.raises(ValueError, match=r"az\.summary"):
        dpp.summary(sloped())


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_a_clustered_pattern_is_told_so(sampler, caplog):
    with pm.Model(), caplog.at_level(logging.WARNING, "pymc"):
        intensity = pm.LogNormal("intensity", 3, 1)
        dpp.SpatialDPP("clumps", SQUARE, intensity, 0.0, observed=CLUMPS)
        dpp.SpatialDPP("empty", SQUARE, intensity / 100, 0.0, observed=np.empty((0, 2)))
        trace = pm.sample(100, nuts_sampler=sampler, **RUN)
    assert caplog.text.count("Pattern `clumps`: The points cluster") == 1
    verdict, details = dpp.diagnose(trace, ess_threshold=1, rhat_max=2, return_diagnostics=True)
    assert verdict
    assert details["patterns"] == {"clumps": {"clusters": []}}
    assert render(dpp.plot_points(trace, backend="plotly"))
    assert dpp.compare_with_poisson(trace, num_samples=39).index.tolist() == ["clumps"]


def test_a_trace_without_the_trends_parameters_says_so():
    with sloped_model():
        trace = pm.sample(100, var_names=["twice"], nuts_sampler="pymc", **RUN)
    assert dpp.diagnose(trace, return_diagnostics=True)[1]["patterns"] == {}
    with pytest.raises(ValueError, match="Pass a function as `intensity`"):
        dpp.k_function(trace)


def test_the_pictures_hold_the_estimates():
    plots = dpp.plot_k_function(sloped(), centred=False, num_samples=40, backend="none")
    table = dpp.k_function(sloped())
    assert_allclose(plots.get_viz("observed")["y"], table["estimate"])
    assert_allclose(plots.get_viz("poisson")["y"], table["poisson"])
    draws = sloped().posterior_predictive["trees"].values
    own = [dpp.k_function(x, HOLED, r=table.index, intensity=shape) for x in draws[1, :2]]
    options = {"centred": False, "num_samples": 20, "coords": {"chain": 1}}
    repeated = sloped().copy()
    repeated["posterior_predictive"] = sloped().posterior_predictive.isel(draw=[0, 1] * 10)
    mean = drawn(dpp.plot_k_function, repeated, "mean", intensity=shape, **options)
    assert_allclose(mean["y"], (own[0] + own[1])["estimate"] / 2)
    centred = drawn(dpp.plot_k_function, sloped(), "observed", num_samples=20)
    assert_allclose(centred["y"], np.sqrt(table["estimate"] / np.pi) - table.index)
    plots = dpp.plot_points(sloped(), backend="none")
    assert_allclose(plots.get_viz("observed")["y"], SLOPED[:, 1])
    image = plots.get_viz("intensity")["values"]
    assert np.isnan(image[70, 60])
    assert image[30, 0] < image[30, -1] / 100
    single = drawn(dpp.plot_points, sloped(), "draws", group="posterior_predictive")
    assert_allclose(single["x"], draws[-1, -1, ~np.isnan(draws[-1, -1, :, 0]), 0])


@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh"])
def test_patterns_render_on_every_backend(backend):
    prior = {"group": "prior_predictive", "backend": backend}
    assert render(dpp.plot_points(sloped(), backend=backend))
    assert render(dpp.plot_points(on_a_line(), **prior))
    assert render(dpp.plot_pair_correlation(on_a_line(), intensity=1, num_samples=20, **prior))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "prior_predictive"}, "holds no draws of `trees`"),
        ({"coords": {"draw": [0]}}, "An envelope needs 19 draws"),
        ({"coords": {"row": [0]}}, "`coords` names 'row'"),
        ({"window": SQUARE}, "holds its own window"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        dpp.plot_k_function(sloped(), backend="none", **options)


def test_the_draws_and_the_density_are_calibrated():
    assert p_values(candidates=12, each=10).min() > 0.005
    assert p_values(candidates=12, each=10, weakened=0.0).min() < 1e-3
