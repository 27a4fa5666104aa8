import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import shapely
from pymc.logprob.utils import ParameterValueError
from scipy.interpolate import RegularGridInterpolator

import pymc_dpp as dpp
from pymc_dpp.points.spatial.density import Interaction
from pymc_dpp.points.spatial.interpolant import Interpolant
from tests.oracles import assert_count_is_likely
from tests.points.oracles import REWRITTEN

frozen = dpp.SpatialDPP.frozen
SQUARE, HOUSE = [(0, 1), (0, 1)], shapely.Polygon([(0, 0), (1, 0), (1, 1), (0.5, 1.3), (0, 1)])
POINTS = frozen(SQUARE, 25, 0.8).sample(random_seed=0)
PYTHON = "FAST_COMPILE"


def logp_of(model, mode=PYTHON):
    free, term = model.value_vars, model.logp(model.observed_RVs)
    outputs = [term, *pt.grad(term, free, disconnected_inputs="ignore")]
    function = model.compile_fn(outputs, inputs=free, mode=mode, point_fn=False)
    return lambda values: np.hstack(function(*values))


@pytest.fixture
def afresh(monkeypatch):
    """No polynomial stands in for the density."""
    monkeypatch.setattr(Interpolant, "__call__", lambda *_: None)


@pytest.mark.parametrize(
    ("repulsion", "stands_in"), [(0.25, False), (0.47, False), (0.99, False), (0.9, True)]
)
@pytest.mark.parametrize(
    ("family", "window", "has_trend"),
    [
        ("gaussian", SQUARE, False),
        ("matern", HOUSE, True),
        ("bessel", SQUARE, True),
        ("cauchy", HOUSE, False),
    ],
)
def test_the_graph_has_the_frozen_density_and_its_gradient(
    family, window, has_trend, repulsion, stands_in, request
):
    if not stands_in:
        request.getfixturevalue("afresh")

    def arguments(level, slope, repulsion, nu, exp):
        intensity = (lambda x: level * exp(slope * x[:, 0])) if has_trend else level + 0 * slope
        smoothness = nu if family in ("matern", "cauchy") else None
        return {
            "intensity": intensity,
            "repulsion": repulsion + 0 * nu,
            "family": family,
            "smoothness": smoothness,
        }

    with pm.Model() as model:
        free = [pm.Flat(name) for name in ("level", "slope", "repulsion", "nu")]
        dpp.SpatialDPP("x", window, **arguments(*free, pt.exp), observed=POINTS)
    function, at = logp_of(model), np.array([21.0, 0.3, repulsion, 1.3])
    value, *gradient = function(at)
    assert value == pytest.approx(frozen(window, **arguments(*at, np.exp)).logp(POINTS), abs=0.05)
    steps = [(function(at + step)[0] - function(at - step)[0]) / 2e-5 for step in 1e-5 * np.eye(4)]
    assert gradient == pytest.approx(steps, rel=2e-3, abs=2e-3)


@pytest.mark.parametrize("has_trend", [False, True])
@pytest.mark.parametrize("level", [1e-9, 0.5, 150, 1e9])
def test_a_sampler_is_led_back_from_absurd_intensities(level, has_trend):
    with pm.Model() as model:
        rho = pt.exp(pm.Flat("log_rho"))
        intensity = (lambda x: rho * (1 + x[:, 0]) / 1.5) if has_trend else rho
        dpp.SpatialDPP("x", SQUARE, intensity, 0.8, observed=POINTS)
    function, at = logp_of(model), np.log(level)
    value, slope = function([at])
    assert value < function([np.log(25)])[0] - 50
    assert np.sign(slope) == np.sign(25 - level)
    if level > 100:
        assert slope == pytest.approx((function([at + 1e-5])[0] - value) / 1e-5, rel=1e-3)


def test_a_lengthscale_is_a_repulsion_and_has_a_bound():
    with pm.Model() as model:
        alpha = pm.Flat("alpha")
        dpp.SpatialDPP(
            "x", SQUARE, 25, lengthscale=alpha, family="cauchy", smoothness=2, observed=POINTS
        )
    function = logp_of(model)
    law = frozen(SQUARE, 25, lengthscale=0.1, family="cauchy", smoothness=2)
    assert function([0.1])[0] == pytest.approx(law.logp(POINTS), abs=0.02)
    assert function([0.0])[0] == pytest.approx(len(POINTS) * np.log(25) - 25)
    assert function([0.17])[0] == function([-0.1])[0] == -np.inf


def test_logp_of_padded_values_and_of_several():
    law, variable = frozen(SQUARE, 25, 0.8), dpp.SpatialDPP.dist(SQUARE, 25, 0.8)
    draws = pm.draw(variable, 3, random_seed=1, mode=PYTHON)
    assert np.isnan(draws[:, -1]).all()
    expected = [law.logp(draw) for draw in draws]
    assert pm.logp(variable, draws).eval(mode=PYTHON) == pytest.approx(expected)
    value = pt.dmatrix()
    logp = pm.logp(variable, value)
    assert logp.eval({value: draws[0][::-1]}, mode=PYTHON) == pytest.approx(expected[0])
    assert logp.eval({value: draws[0] + 1}, mode=PYTHON) == -np.inf
    with pytest.raises(ParameterValueError):
        pm.logp(dpp.SpatialDPP.dist(SQUARE, 25, value[0, 0]), POINTS).eval(
            {value: [[1.5]]}, mode=PYTHON
        )


def test_each_pattern_keeps_the_index_that_its_loop_had():
    windows, elevation = (
        [SQUARE, HOUSE],
        RegularGridInterpolator([[0, 1], [0, 2]], [[0, 1], [1, 0]]),
    )
    with pm.Model() as model:
        levels = pm.Flat("levels", shape=2)
        for i, window in enumerate(windows):

            def intensity(x):
                return levels[i] * np.exp(elevation(x))  # noqa: B023

            dpp.SpatialDPP(f"x{i}", window, intensity, 0.7, observed=POINTS)
    expected = [
        frozen(window, lambda x, level=level: level * np.exp(elevation(x)), 0.7).logp(POINTS)
        for window, level in zip(windows, [10, 20], strict=True)
    ]
    for own in model, cloudpickle.loads(cloudpickle.dumps(model.copy())):
        logp = own.compile_logp([own["x0"], own["x1"]], sum=False, mode=PYTHON)(
            {"levels": [10, 20]}
        )
        assert logp == pytest.approx(expected, abs=0.05)
    draws = pm.draw(pm.do(model, {"levels": [10.0, 20.0]})["x0"], 150, random_seed=2, mode=PYTHON)
    counts = (~np.isnan(draws[..., 0])).sum(axis=1)
    mean, variance = frozen(SQUARE, lambda x: 10 * np.exp(elevation(x)), 0.7).linear_statistic(
        lambda x: np.ones(len(x))
    )
    assert abs(counts.mean() - mean) < 4 * np.sqrt(variance / 150)


def test_a_function_that_changes_later_is_refused():
    settings = {"slope": 1.0}
    with pm.Model() as model:
        level = pm.Flat("level")
        dpp.SpatialDPP(
            "x", SQUARE, lambda x: level + settings["slope"] * x[:, 0], 0.5, observed=POINTS
        )
    settings["slope"] = 2.0
    with pytest.raises(ValueError, match="has changed"):
        model.logp()


def test_new_data_are_scored_afresh():
    with pm.Model() as model:
        dpp.SpatialDPP("x", SQUARE, 25, pm.Flat("repulsion"), observed=pm.Data("points", POINTS))
        function = logp_of(model)
        for points in POINTS, POINTS[:15]:
            pm.set_data({"points": points})
            assert function([0.6])[0] == pytest.approx(
                frozen(SQUARE, 25, 0.6).logp(points), abs=0.01
            )


def test_data_whose_axes_would_be_read_in_another_order_are_refused():
    table = pd.DataFrame(POINTS, columns=["x", "y"])
    with pm.Model():
        dpp.SpatialDPP("x", SQUARE, 25, 0.5, observed=pm.Data("ordered", table))
        with pytest.raises(ValueError, match=r"the columns \['y', 'x'\]"):
            dpp.SpatialDPP("y", SQUARE, 25, 0.5, observed=pm.Data("turned", table[["y", "x"]]))
        pm.set_data({"ordered": table[:5], "turned": table[["y", "x"]]})
        with pytest.raises(ValueError, match="`ordered` has the columns"):
            pm.set_data({"ordered": table[["y", "x"]]})


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_the_posterior_matches_quadrature(sampler):
    with pm.Model():
        dpp.SpatialDPP(
            "x", SQUARE, pm.Uniform("rho", 10, 45), pm.Uniform("repulsion"), observed=POINTS
        )
        idata = pm.sample(
            1000, tune=300, chains=2, cores=1, nuts_sampler=sampler, random_seed=3, quiet=True
        )
        if sampler == "pymc":
            some = idata.sel(draw=slice(20))
            predicted = pm.sample_posterior_predictive(some, random_seed=0, progressbar=False)
            count = dpp.in_use(predicted.posterior_predictive["x"].values).sum()
            assert_count_is_likely(count, some.posterior["rho"].sum().item())
    rho, repulsion = np.meshgrid(10 + 35 * (np.arange(14) + 0.5) / 14, (np.arange(24) + 0.5) / 24)
    weights = np.exp(np.vectorize(lambda a, b: frozen(SQUARE, a, b).logp(POINTS))(rho, repulsion))
    for name, grid in ("rho", rho), ("repulsion", repulsion):
        draws, mean = idata.posterior[name], np.average(grid, weights=weights)
        assert abs(draws.mean() - mean) < 4 * draws.std() / np.sqrt(700)
        assert draws.var() == pytest.approx(
            np.average((grid - mean) ** 2, weights=weights), rel=0.25
        )


def test_jax_has_the_same_value_and_gradient():
    with pm.Model() as model:
        slope, repulsion = pm.Flat("slope"), pm.Flat("repulsion")
        dpp.SpatialDPP(
            "x", SQUARE, lambda x: 25 * pt.exp(slope * x[:, 0]), repulsion, observed=POINTS
        )
    assert logp_of(model, "JAX")([0.1, 0.8]) == pytest.approx(logp_of(model)([0.1, 0.8]))


@pytest.mark.parametrize("is_log_linear", [True, False])
def test_a_polynomial_stands_in_only_for_a_log_linear_trend(is_log_linear, monkeypatch):
    """In map coordinates, with an offset, a factor, and a coefficient that nothing reads."""

    def intensity(b, exp):
        def at(x):
            bend = 0 if is_log_linear else b[2] ** 2 * (x[:, 1] - 5e6) / 100
            return (1 + (x[:, 1] > 5e6 + 50)) * exp(
                b[0] + b[1] * x[:, 0] + b[2] * (x[:, 0] < 4e5 + 30) + bend
            )

        return at

    window, points = [(4e5, 4e5 + 100), (5e6, 5e6 + 100)], 100 * POINTS + [4e5, 5e6]
    with pm.Model() as model:
        b = pm.Flat("b", shape=4)
        dpp.SpatialDPP("x", window, intensity(b, pt.exp), pm.Flat("repulsion"), observed=points)
    function, calls, original = logp_of(model), [], Interaction.__call__
    rng = np.random.default_rng(5)
    cases = [np.array([-6.4 - 4e5 * s, s, rng.normal(0, 0.2), 0]) for s in rng.normal(0, 1e-5, 6)]
    expected = [frozen(window, intensity(b, np.exp), 0.9).logp(points) for b in cases]
    function([cases[0], 0.9])
    monkeypatch.setattr(Interaction, "__call__", lambda *args: calls.append(1) or original(*args))
    assert [function([b, 0.9])[0] for b in cases] == pytest.approx(expected, abs=0.05)
    assert bool(calls) != is_log_linear


@pytest.mark.usefixtures("afresh")
def test_a_value_and_its_gradient_take_one_evaluation(monkeypatch):
    with pm.Model() as model:
        slope = pm.Normal("slope")
        dpp.SpatialDPP("x", SQUARE, lambda x: 25 * pt.exp(slope * x[:, 0]), 0.8, observed=POINTS)
    function, calls, original = (
        model.logp_dlogp_function(ravel_inputs=True, mode=REWRITTEN),
        [],
        Interaction.__call__,
    )
    monkeypatch.setattr(Interaction, "__call__", lambda *args: calls.append(1) or original(*args))
    function.set_extra_values({})
    function(np.array([0.1]))
    assert len(calls) == 1


def test_dims_may_be_new_beside_a_shape():
    with pm.Model() as model:
        dpp.SpatialDPP("x", SQUARE, 5, 0.5, shape=(30, 2), dims=("slot", "axis"))
        with pytest.raises(KeyError, match="unknown to the model"):
            dpp.SpatialDPP("y", SQUARE, 5, 0.5, dims=("row", "axis"))
    assert model["x_active"].type.shape == (30,)


def test_there_is_room_for_the_priors_draws():
    with pm.Model():
        dpp.SpatialDPP("x", SQUARE, pm.LogNormal("rho", 3, 1), 0.5, observed=POINTS)
        prior = pm.sample_prior_predictive(200, random_seed=4, compile_kwargs={"mode": PYTHON})
    counts, rho = (
        prior.prior_predictive["x"].notnull().all("x_dim_1").sum("x_dim_0"),
        prior.prior["rho"],
    )
    assert abs((counts - rho).sum()) < 4 * np.sqrt(rho.sum())
    assert counts.max() > 5 * len(POINTS)
    with pytest.raises(ValueError, match="Raise `max_points`"):
        pm.draw(dpp.SpatialDPP.dist(SQUARE, 50, 0.5, max_points=10), mode=PYTHON)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observed": 100 * POINTS}, "outside the window"),
        ({"observed": POINTS[[0, 1, 2, 1]]}, "rows 1 and 3"),
        ({"observed": pd.DataFrame({"x": [0.1, np.nan], "y": [0.1, np.nan]})}, "missing"),
        ({"observed": [POINTS, POINTS[:3]]}, "a variable of its own"),
        ({"intensity": np.ones(3)}, "function of the points"),
        ({"dims": ("tree", "axis")}, "no `dims`"),
        ({"total_size": 100}, "no `total_size`"),
        ({"intensity": pt.ones(3)}, "function of the points"),
        ({"intensity": lambda x: pt.as_tensor(x)}, "a number for each row"),
        ({"repulsion": 2}, "from 0 to 1"),
        ({"repulsion": None, "lengthscale": 1}, "from 0 to 0.1128"),
        ({"family": "matern", "smoothness": -1}, "`smoothness` must be positive"),
    ],
)
def test_bad_input_is_named_when_the_model_is_built(changes, message):
    arguments = {"intensity": 25, "repulsion": 0.5, "observed": POINTS} | changes
    with pm.Model(), pytest.raises(ValueError, match=message):
        dpp.SpatialDPP("x", SQUARE, **arguments)
