"""`LinearRegression` against enumeration, closed forms and known answers."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_diabetes

import pymc_dpp as dpp
from pymc_dpp.kernels import correlation
from tests.oracles import (
    all_indicators,
    all_subsets,
    assert_chain_matches,
    assert_mean_matches,
    ensemble_law,
    g_prior_log_evidence,
    sample,
    tilt,
)
from tests.steps.parallel import assert_same_in_parallel


def table(n_rows=25, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5)) + 0.8 * rng.normal(size=(n_rows, 1)) + 3
    return X, 2 + 0.6 * X[:, 0] - 0.4 * X[:, 2] + rng.normal(size=n_rows)


X, Y = table()
R = np.corrcoef(X.T)
ROWS = all_indicators(5)
LAW = tilt(ensemble_law(R), g_prior_log_evidence(X, Y, 25))


def conditional(subset, g=25):
    """The posterior given a subset: the law of σ², the coefficients' means, and (XᵀX)⁻¹ shrunk."""
    centred, shrinkage = X[:, subset] - X[:, subset].mean(axis=0), g / (1 + g)
    inverse, means = np.zeros((5, 5)), np.zeros(5)
    inverse[np.ix_(subset, subset)] = shrinkage * np.linalg.inv(centred.T @ centred)
    means[subset] = inverse[np.ix_(subset, subset)] @ centred.T @ Y
    residual = 25 * Y.var() - Y @ centred @ means[subset]
    return stats.invgamma(12, scale=residual / 2), means, inverse


def fit(X, y, L, **options):
    with pm.Model():
        subset = (dpp.KDPP if "k" in options else dpp.LEnsemble)("s", L, **options)
        dpp.LinearRegression("y", X, subset, observed=y)
        return sample(8000).posterior


def test_subsets_and_parameters():
    posterior = fit(X, Y, R)
    assert_chain_matches(posterior["s"], LAW)
    assert_array_equal(posterior["y_coefficients"] != 0, posterior["s"].values == 1)
    variances, means, inverses = zip(*map(conditional, all_subsets(5)), strict=True)
    variance, means = np.array([law.mean() for law in variances]), np.array(means)
    squares = means**2 + variance[:, None] * np.diagonal(inverses, axis1=1, axis2=2)
    assert_mean_matches(posterior["y_sigma"] ** 2, LAW @ variance)
    coefficients = posterior["y_coefficients"].values
    for item in range(5):
        assert_mean_matches(coefficients[..., item], LAW @ means[:, item])
        assert_mean_matches(coefficients[..., item] ** 2, LAW @ squares[:, item])
    centre = posterior["y_intercept"].values + coefficients @ X.mean(axis=0)
    assert_mean_matches(centre, Y.mean())
    assert_mean_matches((centre - Y.mean()) ** 2, LAW @ variance / 25)


@pytest.mark.parametrize(
    "options", [{"k": 2}, {"k": 3, "include": [4]}, {"include": [1], "exclude": [0]}]
)
def test_other_priors(options):
    law = tilt(ensemble_law(R, **options), g_prior_log_evidence(X, Y, 25))
    assert_chain_matches(fit(X, Y, R, **options)["s"], law)


def test_a_prior_with_eigenvalues_of_one():
    from tests.cases import CASES

    distribution, arguments, prior = CASES["K with 0 and 1"]
    with pm.Model():
        dpp.LinearRegression("y", X, distribution("s", **arguments), observed=Y)
        assert_chain_matches(sample().posterior["s"], tilt(prior, g_prior_log_evidence(X, Y, 25)))


def test_units_do_not_matter():
    units = np.array([1e-6, 1, 1e6, 1e-3, 1e3])
    plain, scaled = fit(X, Y, correlation(X)), fit(X * units, Y * 1e6, correlation(X * units))
    assert_array_equal(plain["s"], scaled["s"])
    assert_allclose(plain["y_coefficients"], scaled["y_coefficients"] * units / 1e6, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"k": 3}])
def test_collinear_columns_under_an_independent_prior(options):
    collinear = np.column_stack([X[:, :4], X[:, 0], 2 * X[:, 1] - X[:, 2] + 7])
    law = tilt(ensemble_law(np.eye(6), **options), g_prior_log_evidence(collinear, Y, 25))
    assert_chain_matches(fit(collinear, Y, np.eye(6), **options)["s"], law)


def test_more_predictors_than_rows():
    rng = np.random.default_rng(1)
    wide, y = rng.normal(size=(4, 7)), rng.normal(size=4)
    law = tilt(ensemble_law(3 * np.eye(7)), g_prior_log_evidence(wide, y, 4))
    assert_chain_matches(fit(wide, y, 3 * np.eye(7))["s"], law)
    with pm.Model() as model:
        subset = dpp.LEnsemble("s", np.eye(500))
        dpp.LinearRegression("y", rng.normal(size=(20, 500)), subset, observed=rng.normal(size=20))
    logp = model.compile_logp(mode="FAST_COMPILE")
    assert all(np.isfinite(logp(model.initial_point(seed))) for seed in range(5))


def test_hundreds_of_predictors_in_random_pools():
    """With at most two columns at once, the evidence of every subset is at hand."""
    rng = np.random.default_rng(2)
    wide = rng.normal(size=(30, 600))
    y = wide[:, 0] + 0.7 * wide[:, 1] + rng.normal(size=30)
    both = np.corrcoef(wide.T, y)
    pairs, single = both[:600, :600] * (1 - np.eye(600)), both[600, :600]
    explained = (single**2 + single[:, None] ** 2 - 2 * pairs * np.outer(single, single)) / (
        1 - pairs**2
    )
    weights = (1 - pairs**2) * (1 + 30 * (1 - explained * (1 - np.eye(600)))) ** -14.5
    np.fill_diagonal(weights, 0)
    expected = 2 * weights.sum(axis=1) / weights.sum()
    with pm.Model():
        dpp.LinearRegression("y", wide, dpp.KDPP("s", correlation(wide), 2), observed=y)
        draws = sample(1500).posterior["s"].values
    order = np.argsort(-expected)
    for items in (order[:1], order[1:2], order[2:10], order[10:100], order[100:]):
        assert_mean_matches(draws[..., items].sum(axis=-1), expected[items].sum())


def test_logp_is_the_stated_density():
    with pm.Model() as model:
        dpp.LinearRegression("y", X, dpp.LEnsemble("s", R), g=7, observed=Y)
    beta, subset = np.array([0.5, 0, -0.3, 0, 0]), np.array([1, 0, 1, 0, 0])
    point = {"s": subset, "y_intercept": 2.0, "y_sigma_log__": np.log(1.3), "y_coefficients": beta}
    covariance = 7 * 1.3**2 * np.linalg.inv(24 * np.cov(X[:, [0, 2]].T))
    expected = np.log(ensemble_law(R)[5]) + stats.multivariate_normal.logpdf(
        beta[[0, 2]], cov=covariance
    )
    expected += stats.norm.logpdf(Y, 2 + X @ beta, 1.3).sum()
    logp = model.compile_logp()
    assert logp(point) == pytest.approx(expected)
    assert logp(point | {"y_coefficients": beta + 0.1}) == -np.inf


def test_a_random_g_under_nuts():
    with pm.Model():
        g = pt.exp(pm.Normal("log_g", 2, 1))
        dpp.LinearRegression("y", X, dpp.LEnsemble("s", R), g=g, observed=Y)
        posterior = sample(3000, add_delete_swap={"moves": 30}).posterior
    nodes, weights = np.polynomial.hermite_e.hermegauss(25)
    evidence = np.exp([g_prior_log_evidence(X, Y, np.exp(2 + node)) for node in nodes])
    joint = weights[:, None] * evidence * ensemble_law(R)
    assert_chain_matches(posterior["s"], joint.sum(axis=0) / joint.sum())
    assert_mean_matches(posterior["log_g"], 2 + nodes @ joint.sum(axis=1) / joint.sum())


def test_two_responses_and_a_potential_on_one_subset():
    other = table(seed=1)[1] + X[:, 3]
    with pm.Model():
        subset = dpp.LEnsemble("s", R)
        dpp.LinearRegression("y", X, subset, observed=Y)
        dpp.LinearRegression("z", X, subset, g=4, observed=other)
        pm.Potential("cost", -subset[0] * subset[3] * 2.0)
        posterior = sample().posterior
        assert_same_in_parallel(posterior, mp_ctx="spawn")
    extra = g_prior_log_evidence(X, other, 4) - 2 * ROWS[:, 0] * ROWS[:, 3]
    assert_chain_matches(posterior["s"], tilt(LAW, extra))


def test_terms_on_the_coefficients_and_sigma():
    with pm.Model() as model:
        dpp.LinearRegression("y", X, dpp.LEnsemble("s", R), observed=Y)
        pm.Potential("small noise", pt.switch(model["y_sigma"] < 0.9, 0.0, -np.inf))
        pm.Normal("earlier study", model["y_coefficients"][1], 0.15, observed=0.3)
        posterior = sample(2500).posterior
    variances = np.linspace(0, 0.81, 2001)[1:]
    weights, moments = [], []
    for subset in all_subsets(5):
        law, means, inverse = conditional(subset)
        spread = np.sqrt(0.15**2 + variances * inverse[1, 1])
        density = law.pdf(variances) * stats.norm.pdf(0.3, means[1], spread)
        weights.append(np.trapezoid(density))
        moments.append(np.trapezoid(density * variances) / weights[-1])
    law = tilt(LAW, np.log(weights))
    assert_chain_matches(posterior["s"], law, least_ess=100)
    assert_mean_matches(posterior["y_sigma"] ** 2, law @ moments)


def test_known_answer_on_diabetes():
    predictors, target = load_diabetes(return_X_y=True, as_frame=True)
    inclusion = fit(predictors, target, correlation(predictors))["s"].mean(("chain", "draw"))
    known = [0.0393, 0.9715, 1, 0.9999, 0.3274, 0.1796, 0.7984, 0.1314, 1, 0.0497]
    assert_allclose(inclusion, known, atol=0.01)


def test_tecator_converges_with_default_settings():
    meats = pd.read_csv(Path(__file__).parents[2] / "examples/data/tecator_meats.csv")[:172]
    channels = meats.iloc[:, :100]
    with pm.Model(coords={"channel": channels.columns}):
        subset = dpp.LEnsemble("s", correlation(channels), expected_size=5, dims="channel")
        dpp.LinearRegression("fat", channels, subset, observed=meats["fat"])
        posterior = sample(1000, tune=None).posterior
    assert posterior["fat_coefficients"].dims[-1] == "channel"
    inclusion = posterior["s"].mean(("chain", "draw"))
    moving = posterior.dataset[["s"]].sel(channel=(inclusion > 0.005) & (inclusion < 0.995))
    assert az.ess(moving)["s"].min() >= 400


def test_prediction_loo_and_a_refit():
    new_X, new_y = table(n_rows=40, seed=5)
    with pm.Model(coords={"row": range(25)}):
        data = pm.Data("X", X, dims=("row", "column"))
        subset = dpp.LEnsemble("s", correlation(data))
        dpp.LinearRegression("y", data, subset, observed=pm.Data("target", Y), dims="row")
        result = pm.compute_log_likelihood(sample(2000), progressbar=False)
        pm.set_data({"X": new_X + 10}, coords={"row": range(40)})
        predicted = pm.sample_posterior_predictive(
            result,
            predictions=True,
            freeze_vars=["s", "y_intercept", "y_coefficients", "y_sigma"],
            random_seed=0,
            progressbar=False,
        ).predictions["y"]
        pm.set_data({"X": new_X, "target": new_y})
        refit = sample().posterior["s"]
    posterior = result.posterior
    intercept, sigma = (posterior[name].values[..., None] for name in ("y_intercept", "y_sigma"))
    beta = posterior["y_coefficients"].values
    assert_allclose(result.log_likelihood["y"], stats.norm.logpdf(Y, intercept + beta @ X.T, sigma))
    assert -45 < az.loo(result).elpd < -30
    errors = (predicted.values - intercept - beta @ (new_X + 10).T) / sigma
    assert stats.kstest(errors.ravel(), "norm").pvalue > 1e-4
    prior = ensemble_law(np.corrcoef(new_X.T))
    assert_chain_matches(refit, tilt(prior, g_prior_log_evidence(new_X, new_y, 40)))


def model_of(X=X, y=Y, L=R):
    with pm.Model() as model:
        dpp.LinearRegression("y", X, dpp.LEnsemble("s", L), observed=y)
    return model


@pytest.mark.parametrize("fix", [pm.do, pm.observe])
def test_a_fixed_subset(fix):
    posterior = sample(1500, model=fix(model_of(), {"s": np.array([1, 0, 1, 0, 0])})).posterior
    variance, means, _ = conditional([0, 2])
    assert_mean_matches(posterior["y_sigma"] ** 2, variance.mean())
    assert_mean_matches(posterior["y_coefficients"][..., 2], means[2])
    assert not posterior["y_coefficients"][..., 1].any()


def test_an_explicit_step_on_a_copy_takes_in_the_coefficients():
    with model_of().copy() as model:
        assert_chain_matches(sample(step=dpp.AddDeleteSwap([model["s"]])).posterior["s"], LAW)


def test_prior_predictive():
    model = model_of()
    with pytest.raises(NotImplementedError, match=r"var_names.*pm\.do"):
        pm.sample_prior_predictive(model=model)
    assert pm.sample_prior_predictive(5, model, var_names=["s"]).prior["s"].shape == (1, 5, 5)
    fixed = pm.do(model, {"y_sigma": 2.0, "y_intercept": 0.0})
    prior = pm.sample_prior_predictive(2000, fixed, random_seed=0).prior
    fitted = prior["y_coefficients"].values @ (X - X.mean(axis=0)).T
    assert_mean_matches((fitted**2).sum(axis=-1) / (25 * 4) - prior["s"].values.sum(axis=-1), 0)
    with pytest.raises(NotImplementedError, match="must all be free"):
        sample(model=fixed)


def test_steps_that_would_be_trapped_are_refused():
    with pm.Model(), pytest.raises(TypeError, match="diagonal LEnsemble"):
        dpp.LinearRegression("y", X, pm.Bernoulli("s", 0.5, shape=5), observed=Y)
    with model_of() as model, pytest.raises(ValueError, match="would trap"):
        sample(step=pm.BinaryGibbsMetropolis([model["s"]]))
    with model_of(), pytest.raises(ValueError, match="would trap"):
        sample(step=pm.Metropolis())
    with pytest.raises(ValueError, match="`initvals` of `s`"):
        sample(model=model_of(X[:, [0, 0, 1, 2, 3]], L=np.eye(5) / 1e6), initvals={"s": ROWS[3]})


FRAME = pd.DataFrame(X, columns=list("abcde"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": FRAME.assign(c="x")}, "column 'c'"),
        ({"X": FRAME.assign(c=1)}, "Column 'c' of `X` is constant"),
        ({"X": FRAME.assign(c=FRAME.c.shift())}, "row 0, column 'c'"),
        ({"X": FRAME[list("bacde")]}, "disagree"),
        ({"X": X[:, :4]}, "4 columns"),
        ({"observed": Y[:-1]}, "24 entries"),
        ({"observed": np.ones(25)}, "constant"),
        ({"observed": np.append(Y[1:], np.nan)}, "`observed` has a missing"),
        ({"observed": pd.Series(Y)[::-1]}, "disagree"),
        ({"g": 0}, "`g`"),
        ({"dims": "column"}, "`dims` has 5"),
    ],
)
def test_bad_data_leave_the_model_as_it_was(options, message):
    with pm.Model(coords={"column": FRAME.columns}) as model:
        subset = dpp.LEnsemble("s", R, dims="column")
        with pytest.raises(ValueError, match=message):
            dpp.LinearRegression("y", subset=subset, **{"X": FRAME, "observed": Y} | options)
    assert list(model.named_vars) == ["s"]


def test_sure_predictors_among_very_many_are_found_in_tuning():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 30_000))
    X[:, -1] = X[:, 0] + 1e-4 * rng.normal(size=120)
    with pm.Model():
        subset = dpp.LEnsemble("s", dpp.kernels.LowRank(np.empty((30_000, 0)), 1e-4))
        dpp.LinearRegression(
            "y", X, subset, observed=3 * X[:, :4].sum(axis=1) + rng.normal(size=120)
        )
        step = dpp.AddDeleteSwap(moves=400)
        draws = sample(150, tune=150, step=step, var_names=["s"]).posterior["s"].values
    assert draws[..., 1:4].all()
    assert (draws[..., 0] + draws[..., -1]).all()
    assert 0.25 < draws[..., -1].mean(axis=1).min() <= draws[..., -1].mean(axis=1).max() < 0.75


def test_a_second_regression_on_the_first_ones_intercept():
    with pm.Model() as model:
        dpp.LinearRegression("y", X, dpp.LEnsemble("s", R), observed=Y)
        dpp.LinearRegression("z", X + model["y_intercept"], dpp.LEnsemble("t", R), observed=Y)
        posterior = sample(1500, tune=50, add_delete_swap={"moves": 30}).posterior
    assert_chain_matches(posterior["s"], LAW)  # the second intercept is flat, and absorbs the first
    assert_chain_matches(posterior["t"], LAW)
