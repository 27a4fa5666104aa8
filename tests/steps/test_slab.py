"""`SpikeAndSlab` against enumeration with quadrature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import pymc_dpp as dpp
from pymc_dpp._compiled.arrays import Subsets
from tests.oracles import (
    all_indicators,
    all_subsets,
    assert_chain_matches,
    assert_mean_matches,
    ensemble_law,
    sample,
    tilt,
)
from tests.steps.parallel import assert_same_in_parallel

RNG = np.random.default_rng(3)
X = RNG.normal(size=(24, 3)) @ np.array([[1, 0.7, 0], [0, 0.7, 0.3], [0, 0, 1]])
X -= X.mean(axis=0)
R = np.corrcoef(X.T)
ETA = 0.7 * X[:, 0] - 0.3 * X[:, 2]
NOISY = ETA + RNG.standard_t(3, 24)
BINARY, COUNTS = RNG.random(24) < special.expit(1.5 * ETA), RNG.poisson(np.exp(ETA))
GRID = np.linspace(-4.5, 4.5, 61)

# The likelihood in PyMC, and again in SciPy.
LIKELIHOODS = {
    "logistic": (
        lambda eta: pm.Bernoulli("y", logit_p=eta, observed=BINARY),
        lambda eta: special.log_expit(np.where(BINARY, eta, -eta)),
    ),
    "separable logistic": (
        lambda eta: pm.Bernoulli("y", logit_p=3 * eta, observed=X[:, 0] + X[:, 1] > 0),
        lambda eta: special.log_expit(3 * np.where(X[:, 0] + X[:, 1] > 0, eta, -eta)),
    ),
    "Poisson": (
        lambda eta: pm.Poisson("y", pt.exp(eta), observed=COUNTS),
        lambda eta: COUNTS * eta - np.exp(eta),
    ),
    "negative binomial": (
        lambda eta: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=2, observed=COUNTS),
        lambda eta: COUNTS * eta - (COUNTS + 2) * np.logaddexp(eta, np.log(2)),
    ),
    "Student-t": (
        lambda eta: pm.StudentT("y", 2, mu=eta, observed=NOISY),
        lambda eta: -1.5 * np.log1p((NOISY - eta) ** 2 / 2),
    ),
    "Laplace": (
        lambda eta: pm.Laplace("y", eta, 1.5, observed=NOISY),
        lambda eta: -np.abs(NOISY - eta) / 1.5,
    ),
    "censored": (
        lambda eta: pm.Censored("y", pm.Normal.dist(eta, 1.3), 0, None, observed=NOISY.clip(min=0)),
        lambda eta: np.where(NOISY > 0, -((NOISY - eta) ** 2) / 3.38, special.log_ndtr(-eta / 1.3)),
    ),
}


def by_quadrature(log_likelihood, largest=3):
    """The log-evidence of each subset under a unit slab, and its coefficients' means."""
    evidence, means = [], []
    for subset in all_subsets(3):
        subset = subset[:largest]  # the prior must rule out those that this cuts
        axes = np.meshgrid(*(GRID if item in subset else [0.0] for item in range(3)), indexing="ij")
        nodes = np.stack(axes, axis=-1).reshape(-1, 3)
        log_weights = (stats.norm.logpdf(nodes[:, subset]) + np.log(GRID[1] - GRID[0])).sum(axis=1)
        log_weights += log_likelihood(nodes @ X.T).sum(axis=1)
        evidence.append(special.logsumexp(log_weights))
        means.append(special.softmax(log_weights) @ nodes)
    return np.array(evidence), np.array(means)


def normal_evidence(y, noise, width=1.0, X=X, extra=0.0):
    tables = X * all_indicators(X.shape[1])[:, None] * width
    lower = np.linalg.cholesky(tables @ tables.mT + extra + noise**2 * np.eye(len(y)))
    whitened = np.linalg.solve(lower, y)
    return (stats.norm.logpdf(whitened) - np.log(lower.diagonal(0, 1, 2))).sum(axis=1)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihoods(name):
    observe, log_likelihood = LIKELIHOODS[name]
    with pm.Model():
        observe(X @ dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", R)))
        posterior = sample().posterior
    evidence, means = by_quadrature(log_likelihood)
    law = tilt(ensemble_law(R), evidence)
    assert_chain_matches(posterior["s"], law)
    assert_array_equal(posterior["beta"].values != 0, posterior["s"].values == 1)
    for item in range(3):
        assert_mean_matches(posterior["beta"][..., item], law @ means[:, item])


def test_normal_with_random_noise_width_and_intercept():
    with pm.Model():
        width, noise = pm.LogNormal("width", 0, 0.5), pm.LogNormal("noise", 0, 0.5)
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", R), width)
        pm.Normal("y", pm.Normal("intercept") + X @ beta, noise, observed=NOISY)
        result = sample(3000)
        assert_same_in_parallel(result.posterior, mp_ctx="spawn")
    grid = np.linspace(-2, 2, 33)
    joint = np.array(
        [[normal_evidence(NOISY, np.exp(a), np.exp(b), extra=1.0) for b in grid] for a in grid]
    )
    prior = stats.norm.pdf(grid, 0, 0.5)
    joint = np.exp(joint - joint.max()) * np.outer(prior, prior)[..., None] * ensemble_law(R)
    joint /= joint.sum()
    assert not result.sample_stats["diverging"].any()
    assert_chain_matches(result.posterior["s"], joint.sum(axis=(0, 1)))
    assert_mean_matches(np.log(result.posterior["noise"]), grid @ joint.sum(axis=(1, 2)))
    assert_mean_matches(np.log(result.posterior["width"]), grid @ joint.sum(axis=(0, 2)))


def test_a_mode_at_another_width_scores_the_same_from_any_noise():
    with pm.Model() as model:
        width, noise = pm.LogNormal("width", 0, 0.5), pm.LogNormal("noise", 0, 0.5)
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", R), width)
        pm.Normal("y", pm.Normal("intercept") + X @ beta, noise, observed=NOISY)
        [block], start = dpp.AddDeleteSwap()._blocks, model.initial_point(0)
    start |= {"s": np.array([1, 0, 0]), "beta": np.zeros(3), "width_log__": np.array(2.5)}
    members, scores = np.array([0]), []
    for log_noise in -2.0, 0.0, 2.0:
        point = start | {"noise_log__": np.array(log_noise)}
        block._correction.recentre(point, on_window=False)
        best, missed = block._correction.optimum(np.random.default_rng(0), point, members)
        scores.append(missed + block._split.target(point).logp(Subsets.single(members))[0])
        assert best["width_log__"] < 1
    assert np.ptp(scores) < 0.1


@pytest.mark.parametrize("name", ["logistic", "Poisson"])
def test_a_random_intercept_needs_no_nuts(name):
    observe, log_likelihood = LIKELIHOODS[name]
    with pm.Model():
        observe(pm.Normal("intercept") + X @ dpp.SpikeAndSlab("beta", dpp.KDPP("s", R, 2)))
        result = sample(2000, tune=500)
    shifts = np.linspace(-2.4, 2.4, 25)
    evidence = [by_quadrature(lambda eta, a=a: log_likelihood(eta + a), 2)[0] for a in shifts]
    evidence = special.logsumexp(evidence + stats.norm.logpdf(shifts)[:, None], axis=0)
    assert "diverging" not in result.sample_stats
    assert_chain_matches(result.posterior["s"], tilt(ensemble_law(R, k=2), evidence))


def test_hierarchical_effects_around_the_coefficients():
    group = np.arange(24) % 2
    with pm.Model():
        effects = pm.Normal(
            "effects", dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", R)), 0.5, shape=(2, 3)
        )
        pm.Normal("y", (X * effects[group]).sum(axis=1), 1.2, observed=NOISY)
        draws = sample(3000).posterior["s"]
    extra = 0.25 * X @ X.T * (group[:, None] == group)
    assert_chain_matches(draws, tilt(ensemble_law(R), normal_evidence(NOISY, 1.2, extra=extra)))


def test_two_slabs_and_terms_that_read_the_subset():
    other = X[:, [2, 0, 1]] ** 2 - 1
    with pm.Model():
        subset = dpp.LEnsemble("s", R)
        first, second = dpp.SpikeAndSlab("a", subset), dpp.SpikeAndSlab("b", subset, 0.3)
        pm.Normal("y", X @ (first * subset) + other @ second, 1.2, observed=NOISY)
        pm.Potential("cost", 0.8 * subset[1])
        draws = sample().posterior["s"]
    evidence = [
        stats.multivariate_normal.logpdf(
            NOISY, cov=X * row @ X.T + 0.09 * other * row @ other.T + 1.44 * np.eye(24)
        )
        + 0.8 * row[1]
        for row in all_indicators(3)
    ]
    assert_chain_matches(draws, tilt(ensemble_law(R), np.array(evidence)))


def test_a_likelihood_with_no_gradient_and_a_hard_constraint():
    with pm.Model():
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", R))
        pm.Potential("rule", pt.switch((beta >= 0).all(), 2.0 * (beta[0] > 1), -np.inf))
        draws = sample().posterior["s"]
    first = 0.5 + stats.norm.sf(1) * (np.exp(2) - 1)
    assert_chain_matches(
        draws, tilt(ensemble_law(R), all_indicators(3) @ np.log([first, 0.5, 0.5]))
    )


def test_duplicate_columns_in_any_units():
    units = np.array([1e-6, 1, 1e6, 1e6])
    design = X[:, [0, 1, 2, 2]]
    with pm.Model():
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", np.eye(4)), 2 / units)
        pm.Normal("y", design * units @ beta, 1.2, observed=NOISY)
        draws = sample().posterior["s"]
    assert_chain_matches(draws, tilt(np.full(16, 1 / 16), normal_evidence(NOISY, 1.2, 2.0, design)))


def test_hundreds_of_predictors():
    wide = np.random.default_rng(0).normal(size=(24, 700))
    y = 0.6 * wide[:, 0] + NOISY
    with pm.Model():
        pm.Normal(
            "y", wide @ dpp.SpikeAndSlab("beta", dpp.KDPP("s", np.eye(700), 1)), 1.3, observed=y
        )
        draws = sample(1000, tune=100).posterior["s"].values
    precision = 1 + (wide**2).sum(axis=0) / 1.69
    expected = special.softmax((y @ wide / 1.69) ** 2 / precision / 2 - np.log(precision) / 2)
    order = np.argsort(-expected)
    for items in (order[:1], order[1:10], order[10:]):
        assert_mean_matches(draws[..., items].sum(axis=-1), expected[items].sum())


def model_with_data():
    with pm.Model(coords={"item": list("abc")}) as model:
        subset = dpp.LEnsemble("s", R, scale=pm.LogNormal("scale", 0, 0.01), dims="item")
        mean = pm.Data("X", X) @ dpp.SpikeAndSlab("beta", subset, 2.0)
        pm.Normal("y", mean, 1.2, observed=pm.Data("target", NOISY), shape=mean.shape)
    return model


def test_the_usual_workflow():
    with model_with_data().copy() as model:
        prior = pm.sample_prior_predictive(2000, random_seed=0).prior
        result = pm.compute_log_likelihood(sample(300), progressbar=False)
        pm.set_data({"X": 100 * X[:5]})
        predicted = pm.sample_posterior_predictive(result, random_seed=0, progressbar=False)
        pm.set_data({"X": X[:, ::-1], "target": NOISY / 2})
        refit = sample(2000, step=dpp.AddDeleteSwap([model["s"]])).posterior["s"]
    assert_mean_matches((prior["beta"] ** 2 - 4 * prior["s"]).sum("item"), 0)
    beta = result.posterior["beta"].values
    assert_allclose(result.log_likelihood["y"], stats.norm.logpdf(NOISY, beta @ X.T, 1.2))
    errors = predicted.posterior_predictive["y"].values - 100 * beta @ X[:5].T
    assert stats.kstest(errors.ravel() / 1.2, "norm").pvalue > 1e-4
    assert_chain_matches(
        refit, tilt(ensemble_law(R), normal_evidence(NOISY / 2, 1.2, 2.0, X[:, ::-1]))
    )


def test_the_graph_of_the_model():
    source = pm.model_to_graphviz(model_with_data()).source
    assert all(text in source for text in ("LEnsemble", "SpikeAndSlab", "scale -> s", "s -> beta"))


@pytest.mark.parametrize("fix", [pm.do, pm.observe])
def test_a_fixed_subset(fix):
    posterior = sample(1500, model=fix(model_with_data(), {"s": np.array([1, 0, 1])})).posterior
    columns = X[:, [0, 2]]
    covariance = np.linalg.inv(columns.T @ columns / 1.44 + np.eye(2) / 4)
    mean = (covariance @ columns.T @ NOISY / 1.44)[0]
    assert_mean_matches(posterior["beta"][..., 0], mean)
    assert_mean_matches((posterior["beta"][..., 0] - mean) ** 2, covariance[0, 0])
    assert not posterior["beta"][..., 1].any()


def test_what_would_be_trapped_is_refused():
    with pm.Model(), pytest.raises(TypeError, match="diagonal LEnsemble"):
        dpp.SpikeAndSlab("beta", pm.Bernoulli("s", 0.5, shape=3))
    with model_with_data() as model:
        with pytest.raises(ValueError, match="would trap"):
            sample(step=pm.BinaryGibbsMetropolis([model["s"]]))
        with pytest.raises(ValueError, match="`initvals`"):
            sample(initvals={"s": np.array([1, 0, 0]), "beta": np.ones(3)})
        for sigma in (0, [1, 2], 1.0 + model["s"].sum()):
            with pytest.raises(ValueError, match="`sigma`"):
                dpp.SpikeAndSlab("other", model["s"], sigma)


def test_a_rare_feature_on_whose_rows_every_count_is_zero():
    """Its coefficient lies far out, where the likelihood is flat and a wide step overflows."""
    feature, counts = np.arange(24) < 3, np.where(np.arange(24) < 3, 0, COUNTS)
    with pm.Model():
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", 0.3 * np.eye(1)), 100.0)
        pm.Poisson("y", pt.exp(feature[:, None] @ beta), observed=counts)
        posterior = sample(2000, chains=8).posterior
    grid = np.arange(-600, 10, 0.01)
    weights = 0.3 * stats.norm.pdf(grid, 0, 100) * np.exp(3 - 3 * np.exp(grid)) * 0.01
    assert_mean_matches(posterior["s"][..., 0], weights.sum() / (1 + weights.sum()))
    assert_mean_matches(posterior["beta"][..., 0], weights @ grid / (1 + weights.sum()))
