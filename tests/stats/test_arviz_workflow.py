"""ArviZ's own functions, on these models."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_dpp as dpp
from tests.cases import FULL
from tests.oracles import ensemble_law, inclusion, sample
from tests.traces import X, Y, regression


def complete(model):
    with model:
        trace = pm.compute_log_likelihood(sample(1000), progressbar=False)
        options = {"extend_inferencedata": True, "progressbar": False, "random_seed": 0}
        return pm.sample_posterior_predictive(trace, **options)


@pytest.fixture(scope="module")
def repulsive():
    return complete(regression())


def test_summary_and_trace(repulsive):
    assert az.summary(repulsive, round_to="none")["r_hat"].max() < 1.02
    assert az.plot_trace(repulsive, var_names=["y_sigma", "y_coefficients"]).viz["trace"]
    assert az.plot_trace(repulsive, group="sample_stats", var_names="subset_size").viz["trace"]


def test_loo_and_compare(repulsive):
    draw = repulsive.posterior.dataset.isel(chain=1, draw=7)
    mean = draw["y_intercept"].item() + X @ draw["y_coefficients"].values
    expected = stats.norm.logpdf(Y, mean, draw["y_sigma"].item())
    np.testing.assert_allclose(repulsive.log_likelihood["y"][1, 7], expected)
    assert 2 < az.loo(repulsive).p < 7
    table = az.compare({"repulsive": repulsive, "independent": complete(regression(0.0))})
    assert set(table.index) == {"repulsive", "independent"}
    assert table["elpd_diff"].abs().max() < 2


def test_predictive_checks(repulsive):
    inside = (repulsive.posterior_predictive["y"] < Y.to_numpy()).mean(("chain", "draw"))
    assert stats.kstest(inside, "uniform").pvalue > 0.05
    assert az.plot_ppc_dist(repulsive, num_samples=10).viz["observed_dist"]


def test_observed_subsets():
    baskets = pm.draw(dpp.LEnsemble.dist(FULL, scale=0.5), 200, random_seed=0)
    with pm.Model() as model:
        dpp.LEnsemble("basket", FULL, scale=pm.LogNormal("scale"), observed=baskets)
    trace = complete(model)
    assert az.loo(trace).p == pytest.approx(1, abs=0.4)
    predicted = dpp.summary(trace, group="posterior_predictive")["inclusion"].sort_index()
    np.testing.assert_allclose(predicted, inclusion(ensemble_law(FULL, scale=0.5)), atol=0.05)
    plots = dpp.plot_size(trace, group="posterior_predictive", backend="none")
    outline = plots.get_viz("reference")
    observed = np.bincount(baskets.sum(axis=1), minlength=7) / 200
    np.testing.assert_allclose(outline["y"][::2], observed[(outline["x"][::2] + 0.5).astype(int)])
