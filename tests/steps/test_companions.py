"""Variables that trade off against a slab's coefficients, on columns in raw units."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import pymc_dpp as dpp
from pymc_dpp.ops.native.sparse_dot import with_sparse_products
from pymc_dpp.steps.dependants.companions import companions_of
from tests.oracles import assert_chain_matches, assert_mean_matches, sample, tilt
from tests.steps.test_slab import normal_evidence

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(300, 4))
RAW = np.round([2010, 170, 0, 5e4] + Z * [8, 9, 1, 1e4], 1)
BINARY = RNG.random(300) < special.expit(1.2 * Z[:, 0] - 1.2 * Z[:, 1])
GROUP, AGE = np.arange(300) % 6, np.round(50 + 6 * Z[:, 0] + 8 * RNG.normal(size=300))
UNIFORM = np.full(16, 1 / 16)


def predictor(X=RAW, sigma=2.5):
    return X @ dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", np.eye(X.shape[1])), sigma)


@wrap_py([pt.dvector], [pt.dscalar])
def black_box(eta):
    return np.asarray(special.log_expit(np.where(BINARY, eta, -eta)).sum())


def logistic(intercept):
    return pm.Bernoulli("y", logit_p=intercept + predictor(), observed=BINARY)


MODELS = {
    "Normal intercept": lambda: logistic(pm.Normal("a", 0, 100)),
    "heavy-tailed intercept": lambda: logistic(pm.StudentT("a", 3, sigma=2.5)),
    "bounded intercept": lambda: logistic(pm.Uniform("a", -1000, 1000)),
    "baseline rate": lambda: pm.Poisson(
        "y", pm.LogNormal("a", -100, 25) * pt.exp(predictor()), observed=3 * BINARY
    ),
    "no gradient": lambda: pm.Potential("y", black_box(pm.Flat("a") + predictor())),
}


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("name", MODELS)
def test_a_year_and_a_height_enter(name):
    with pm.Model():
        MODELS[name]()
        posterior = sample(300, tune=150).posterior
    assert posterior["s"][..., :2].all()
    assert posterior["s"][..., 2:].mean() < 0.2
    slopes = posterior["beta"].values[..., 0]
    assert_mean_matches(slopes, slopes[0].mean(), least_ess=100)


def test_weak_effects_in_raw_units_beside_a_covariate_and_group_effects():
    y = 0.21 * Z[:, 0] + 0.2 * Z[:, 1] + 0.02 * AGE + 0.3 * GROUP + RNG.normal(size=300)
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Normal("mean", 0, 100), 1.0, shape=6)
        pm.Normal("y", effects[GROUP] + pm.Normal("age") * AGE + predictor(), 1.0, observed=y)
        assert list(pm.sampling.mcmc.assign_step_methods(model)[1]) == [dpp.AddDeleteSwap]
        posterior = sample().posterior
    others = 100**2 + (GROUP[:, None] == GROUP) + np.outer(AGE, AGE)
    law = tilt(UNIFORM, raw_evidence(y, others))
    assert 0.1 < law[1::2].sum() < 0.9
    assert_chain_matches(posterior["s"], law, least_ess=1000)


def raw_evidence(y, others):
    """Whitened by the other effects first, since the columns' units would ruin a covariance."""
    whiten = np.linalg.inv(np.linalg.cholesky(np.eye(len(y)) + others))
    X, y, result = 2.5 * whiten @ RAW, whiten @ y, []
    for code in range(16):
        axes, singular, _ = np.linalg.svd(X[:, code >> np.arange(4) & 1 == 1], full_matrices=False)
        result.append((y @ axes) ** 2 @ (1 - 1 / (1 + singular**2)) - np.log1p(singular**2).sum())
    return np.array(result) / 2 + np.linalg.slogdet(whiten)[1] - y @ y / 2


def test_standardised_group_effects_with_a_random_scale():
    y = 0.3 * Z[:, 0] + 0.3 * GROUP + RNG.normal(size=300)
    with pm.Model():
        effects = pm.LogNormal("tau", -1, 0.5) * pm.Normal("z", shape=6)
        pm.Normal("y", pm.Normal("a", 0, 100) + effects[GROUP] + predictor(), 1.0, observed=y)
        posterior = sample(800).posterior
    logs, same = np.linspace(-2.5, 1, 25), GROUP[:, None] == GROUP
    joint = np.array([raw_evidence(y, 100**2 + np.exp(2 * log) * same) for log in logs])
    joint = special.softmax(joint + stats.norm.logpdf(logs, -1, 0.5)[:, None])
    assert_chain_matches(posterior["s"], joint.sum(axis=0))
    assert_mean_matches(np.log(posterior["tau"]), logs @ joint.sum(axis=1), least_ess=100)


def test_a_positive_effect_that_presses_against_its_bound():
    X, y = Z[:40, :2] + 1, 0.4 * Z[:40, 0] - 0.8 + RNG.normal(size=40)
    with pm.Model():
        pm.Normal("y", pm.HalfNormal("a") + predictor(X, 1.0), 1.0, observed=y)
        posterior = sample(1500).posterior
    grid = np.arange(0.005, 4, 0.01)
    joint = special.softmax([normal_evidence(y - a, 1.0, X=X) - a**2 / 2 for a in grid])
    assert_chain_matches(posterior["s"], joint.sum(axis=0))
    assert_mean_matches(posterior["a"], grid @ joint.sum(axis=1))


def test_the_common_level_of_many_effects_moves():
    group, y = np.arange(300) % 100, 0.3 * Z[:, 0] + RNG.normal(size=300)
    with pm.Model():
        effects = pm.Normal("effects", pm.Normal("mean", 0, 100), 0.3, shape=100)
        pm.Normal("y", effects[group] + predictor(), 1.0, observed=y)
        draws = sample(500, tune=100, nuts={"max_treedepth": 4}).posterior["s"]
    law = tilt(UNIFORM, raw_evidence(y, 100**2 + 0.09 * (group[:, None] == group)))
    assert draws[..., 0].mean() == pytest.approx(law[1::2].sum(), abs=0.1)


def test_which_variables_move_with_the_slab():
    with pm.Model() as model:
        width, scale, noise = (pm.HalfNormal(name) for name in ("width", "scale", "noise"))
        shared, unrelated = pm.Normal("shared"), pm.Normal("unrelated")
        subset = dpp.LEnsemble("s", np.eye(4), scale=pt.exp(shared))
        beta = dpp.SpikeAndSlab("beta", subset, width)
        cuts = pm.Normal("cuts", [-1, 1], transform=pm.distributions.transforms.ordered)
        effects = scale * pm.ZeroSumNormal("z", shape=6)
        joined = pt.concatenate([pm.Normal("first", shape=1), beta])
        eta = np.column_stack([AGE, RAW]) @ joined + effects[GROUP] + shared
        pm.OrderedLogistic("y", eta, cuts, observed=GROUP % 3, compute_p=False)
        pm.Normal("x", pm.Deterministic("mu", pm.Flat("a") + RAW @ beta), noise, observed=AGE)
        pm.Normal("w", unrelated, observed=0.0)
    coordinates, exclusive, scales, hypers = companions_of(model, [beta], subset)
    assert hypers == [width]
    moved = {model.values_to_rvs[part.value].name for part in coordinates}
    assert moved == {"cuts", "z", "first", "a"}
    assert {variable.name for variable in exclusive} == {"first", "a"}
    assert [part.value.name for part in scales] == ["noise_log__"]


def test_an_intercept_that_bounds_the_scale_of_the_prior():
    """The scale is held as a share of its bound, so it would move with that, unseen."""
    with pm.Model() as model:
        bound = pm.HalfNormal("bound")
        subset = dpp.LEnsemble("s", np.eye(20), scale=pm.Uniform("scale", 0, bound))
        pm.Normal("y", bound + dpp.SpikeAndSlab("beta", subset).sum(), 1e4, observed=0.0)
        step, point = dpp.AddDeleteSwap(moves=60), model.initial_point(0)
    step.setup_chain(np.random.default_rng(0), 0, 3000)
    points = [point := step.step(point)[0] for _ in range(3000)]
    scales = np.exp([one["bound_log__"] for one in points]) / 2
    errors = [one["s"].sum() for one in points] - 20 * scales / (1 + scales)
    assert_mean_matches([errors * scales], 0.0, least_ess=100)


def test_a_noise_that_bounds_the_width_is_not_rounded():
    with pm.Model() as model:
        noise = pm.HalfNormal("noise")
        pm.Normal("y", predictor(Z, pm.Uniform("width", 0, noise)), noise, observed=Z[:, 0])
    assert not companions_of(model, [model["beta"]], model["s"]).scales


def test_a_product_with_a_transposed_row_is_left_as_it_is():
    row = pt.tensor("row", shape=(1, 4))
    product = with_sparse_products(Z @ row.T, [row])
    np.testing.assert_allclose(product.eval({row: Z[:1]}, mode="FAST_COMPILE"), Z @ Z[:1].T)


def test_a_missing_value_in_an_unused_column_is_refused():
    with pm.Model():
        pm.Normal("y", predictor(np.where(RAW[5, 3] == RAW, np.nan, RAW)), observed=Z[:, 0])
        with pytest.raises(ValueError, match="missing"):
            sample(10)
