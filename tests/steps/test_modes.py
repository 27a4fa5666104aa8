"""Posteriors with modes that no single move reaches, under default settings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_dpp as dpp
from pymc_dpp.finite.mcmc.plan import NO_CROSSINGS
from pymc_dpp.kernels import correlation
from tests.oracles import (
    all_indicators,
    assert_chain_matches,
    assert_mean_matches,
    g_prior_log_evidence,
    sample,
    tilt,
)
from tests.steps.test_slab import normal_evidence


def hidden(n_rows, n_items, sets, strength=0.05, seed=0):
    """Each set of columns sums to a small multiple of the signal."""
    rng = np.random.default_rng(seed)
    X, signal = rng.normal(size=(n_rows, n_items)), rng.normal(size=n_rows)
    for items in sets:
        X[:, items] -= X[:, items].mean(axis=1, keepdims=True)
        X[:, items[0]] += strength * signal
    return X, signal + 0.1 * rng.normal(size=n_rows)


def chains(**options):
    return sample(100, tune=100, chains=4, **options).posterior["s"].values


@pytest.mark.parametrize(
    "shape", [(500, 15, 5), (200, 50, 4), (200, 100, 3), (200, 300, 3), (200, 2000, 2)], ids=str
)
def test_a_set_that_explains_the_response_only_together(shape):
    items = np.random.default_rng(1).permutation(shape[1])[: shape[2]]
    X, y = hidden(*shape[:2], [items])
    with pm.Model():
        dpp.LinearRegression(
            "y", X, dpp.LEnsemble("s", correlation(X), expected_size=3), observed=y
        )
        assert chains()[..., items].all()


def test_chains_that_share_a_search_do_not_depend_on_their_order():
    X, y = hidden(150, 700, [[7, 90, 411]])
    with pm.Model():
        dpp.LinearRegression("y", X, dpp.LEnsemble("s", 0.01 * np.eye(700)), observed=y)
        together, apart = (sample(50, tune=50, cores=n).posterior["s"].values for n in (1, 2))
    np.testing.assert_array_equal(together, apart)
    assert together[..., [7, 90, 411]].all()


def test_a_hidden_set_beside_a_stronger_predictor_at_a_fixed_size():
    X, y = hidden(150, 500, [[7, 90, 411]])
    with pm.Model():
        dpp.LinearRegression("y", X, dpp.KDPP("s", np.eye(500), 4), observed=y + 8 * X[:, 20])
        assert chains()[..., [7, 20, 90, 411]].all()


@pytest.mark.parametrize("family", ["Poisson", "Normal"])
def test_a_hidden_set_under_a_slab(family):
    """A Newton step from the empty model overshoots for counts. The noise must shrink tenfold."""
    X, y = hidden(200 if family == "Poisson" else 40, 15, [[1, 4, 6, 9, 12]])
    with pm.Model():
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", 0.1 * np.eye(15)), 40.0)
        eta = pm.Normal("intercept") + X @ beta
        if family == "Poisson":
            pm.Poisson("y", pt.exp(eta), observed=np.random.default_rng(0).poisson(np.exp(2 * y)))
        else:
            pm.Normal("y", eta, pm.HalfNormal("noise"), observed=y)
        assert chains()[..., [1, 4, 6, 9, 12]].all()
        # With one window, the only thorough search comes as tuning ends.
        assert sample(10, tune=16, chains=4).posterior["s"].values[..., [1, 4, 6, 9, 12]].all()


@pytest.mark.parametrize("width", [1, 3])
def test_a_hidden_set_of_most_of_a_slab_s_items(width):
    """It outnumbers an item's neighbours, and a random block seldom holds it."""
    items = np.random.default_rng(1).permutation(20)[:14]
    X, y = hidden(600, 20 * width, [width * items])
    with pm.Model():
        subset = dpp.LEnsemble("s", 0.2 * np.eye(20))
        beta = dpp.SpikeAndSlab("beta", subset, 20.0, groups=np.arange(20 * width) // width)
        pm.Normal("y", pm.Normal("intercept") + X @ beta, pm.HalfNormal("noise"), observed=y)
        assert chains()[..., items].all()


@pytest.mark.parametrize(
    "width",
    [
        lambda: pm.LogNormal("width"),
        lambda: pm.HalfNormal("width", pm.HalfCauchy("scale", 1)),
        lambda: pm.HalfCauchy("width", 1, shape=30),
        lambda: pm.HalfCauchy("scale", 1e-3) * pm.HalfCauchy("width", 1, shape=30),
    ],
    ids=["one", "hierarchical", "one for each", "horseshoe"],
)
def test_a_hidden_set_that_pays_only_under_a_wider_slab(width):
    """Its coefficients are 20, and until it is found the data favour a width below 1."""
    items = np.random.default_rng(1).permutation(30)[:10]
    X, y = hidden(300, 30, [items])
    with pm.Model():
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", 0.1 * np.eye(30)), width())
        counts = np.random.default_rng(0).poisson(np.exp(y))
        pm.Poisson("y", pt.exp(pm.Normal("intercept") + X @ beta), observed=counts)
        assert chains()[..., items].all()


def test_a_minor_mode_among_thousands_of_items_has_its_right_weight():
    """Four columns explain more and more in turn, but only all four pay for their places."""
    rng, four, main = np.random.default_rng(0), [2500, 31, 977, 1800], [5, 6]
    X = rng.normal(size=(70, 3000))
    axes = np.linalg.qr(np.column_stack([np.ones(70), X[:, main], rng.normal(size=(70, 5))]))[0].T[
        3:
    ]
    left = np.exp(-np.cumsum([0, 5, 7, 8, 29]) / 34.5)  # of the variance, after gains in nats
    parts = np.sqrt(-np.diff(left, append=0))
    X[:, four[0]] = axes[0]
    for i in 1, 2, 3:  # alone, each of these explains nothing
        X[:, four[i]] = axes[i] - parts[i] * parts[:i] @ axes[:i] / (parts[:i] @ parts[:i])
    X[:, four] /= X[:, four].std(axis=0)
    X[:, 7:] += X[:, [5]]  # as among genes, the four are not each other's nearest neighbours
    y = X[:, main].sum(axis=1) / 8 + parts @ axes
    with pm.Model():
        subset = dpp.LEnsemble("s", dpp.kernels.LowRank(np.empty((3000, 0)), 1e-4), include=[5])
        dpp.LinearRegression("y", X, subset, observed=y)
        draws = sample(500, tune=100).posterior["s"].values
    small, large = (
        draws[..., one].all(axis=-1) & (draws.sum(axis=-1) == len(one))
        for one in (main, main + four)
    )
    evidence = g_prior_log_evidence(X[:, main + four], y, 70)
    odds = 1e-16 * np.exp(evidence[-1] - evidence[(all_indicators(6) == [1, 1, 0, 0, 0, 0]).all(1)])
    assert large.sum(axis=1).min() > 10
    assert_mean_matches(large - odds * small, 0.0)


TWO_SETS, Y = hidden(80, 9, [[0, 1, 2], [3, 4, 5, 6]], strength=0.2)
ODDS = np.array([0.3] * 3 + [1.2] * 4 + [0.3] * 2)
INDEPENDENT = special.softmax(all_indicators(9) @ np.log(ODDS))


def two_sets_model():
    with pm.Model() as model:
        dpp.LinearRegression("y", TWO_SETS, dpp.LEnsemble("s", np.diag(ODDS)), observed=Y)
    return model


def test_two_hidden_sets_have_their_right_weights():
    law = tilt(INDEPENDENT, g_prior_log_evidence(TWO_SETS, Y, 80))
    result = sample(model=two_sets_model())
    assert_chain_matches(result.posterior["s"], law, least_ess=1000)
    assert not dpp.diagnose(result, show_diagnostics=False)


def test_two_hidden_sets_under_a_slab():
    with pm.Model():
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", np.diag(ODDS)), 5.0)
        pm.Normal("y", pm.Normal("intercept") + TWO_SETS @ beta, 0.1, observed=Y)
        draws = sample().posterior["s"]
    law = tilt(INDEPENDENT, normal_evidence(Y, 0.1, 5.0, TWO_SETS, extra=1.0))
    assert_chain_matches(draws, law, least_ess=500)


@pytest.mark.parametrize("shape", [(), (9,)], ids=str)
def test_the_search_passes_over_widths_that_are_not_positive(shape):
    with pm.Model():
        width = pm.Normal("width", 5, 0.01, shape=shape)
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", np.diag(ODDS)), width)
        pm.Normal("y", pm.Normal("intercept") + TWO_SETS @ beta, 0.1, observed=Y)
        draws = sample().posterior["s"]
    law = tilt(INDEPENDENT, normal_evidence(Y, 0.1, 5.0, TWO_SETS, extra=1.0))
    assert_chain_matches(draws, law, least_ess=500)


@pytest.mark.parametrize("in_few_pools", [False, True])
def test_crossings_keep_the_law_in_random_pools(in_few_pools, monkeypatch):
    """Two sets of one size that span the same signal have the same evidence, but for noise."""
    if in_few_pools:  # as when the modes hold many items
        monkeypatch.setattr("pymc_dpp.finite.mcmc.plan._SIDES_SHARE", 0.0)
    X, y = hidden(120, 900, [[5, 300, 700], [50, 51, 899]], strength=0.2)
    odds = np.full(900, 1e-7)
    odds[5] *= 3
    with pm.Model():
        subset = dpp.LEnsemble("s", dpp.kernels.LowRank(np.empty((900, 0)), odds))
        dpp.LinearRegression("y", X, subset, observed=y)
        draws = sample(800, tune=200).posterior["s"].values
    evidence = [
        g_prior_log_evidence(X[:, one], y, 120)[-1] for one in ([5, 300, 700], [50, 51, 899])
    ]
    assert_mean_matches(draws[..., 5], special.expit(np.log(3) + evidence[0] - evidence[1]))


def test_diagnose_says_when_the_chains_miss_a_mode_that_the_search_met(monkeypatch):
    monkeypatch.setattr("pymc_dpp.steps.subsets.search.crossings_for", lambda *_: NO_CROSSINGS)
    X, y = hidden(300, 12, [[0, 1, 2, 3, 4]])
    with pm.Model():
        subset = dpp.LEnsemble("s", 0.05 * np.eye(12))
        dpp.LinearRegression("y", X, subset, observed=y)
        result = sample(300, tune=0, initvals={"s": np.zeros(12, int)})
    assert result.posterior["s"][..., :5].mean() < 0.1
    _, details = dpp.diagnose(result, show_diagnostics=False, return_diagnostics=True)
    assert "missed" in details["subsets"]["s"]


@pytest.mark.parametrize(
    ("groups", "penalty"),
    [([range(1, 12)], np.inf), ([range(0, 14, 2), range(1, 14, 2)], 30.0)],
    ids=["eleven dummies", "two interleaved factors, softly"],
)
def test_dummies_that_a_potential_ties(groups, penalty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 14))
    for group in groups:
        X[:, group] = np.eye(len(group) + 1)[rng.integers(len(group) + 1, size=200), 1:]
    y = X @ np.linspace(-1, 1, 14) * (0.9 if len(groups) == 1 else 0.72) + rng.normal(size=200)
    with pm.Model():
        subset = dpp.LEnsemble("s", np.eye(14))
        dpp.LinearRegression("y", X, subset, observed=y)
        for index, group in enumerate(groups):
            apart = pt.neq(subset[list(group)].sum() % len(group), 0)
            pm.Potential(f"tie {index}", pt.switch(apart, -penalty, 0.0))
        exact, draws = dpp.exact_posterior().inclusion, sample(1500, chains=4).posterior["s"]
    np.testing.assert_allclose(draws.mean("draw"), np.tile(exact, (4, 1)), atol=0.06)


def test_large_interleaved_groups_tied_item_by_item():
    pull = np.random.default_rng(0).normal(size=60) / 4
    with pm.Model():
        subset = dpp.LEnsemble("s", np.eye(60))
        pm.Potential(
            "ties", pt.switch(pt.eq(subset[3:], subset[:-3]).all(), subset @ pull, -np.inf)
        )
        draws = sample(1000).posterior["s"].values
    for group in range(3):
        assert_mean_matches(draws[..., group], special.expit(pull[group::3].sum()))


def test_two_wells_of_a_potential():
    with pm.Model():
        subset = dpp.KDPP("s", np.eye(24), 12)
        pm.Potential("wells", 20.0 * (subset[:12].sum() - 6) ** 2 + subset[0])
        assert_mean_matches(sample(1000).posterior["s"][..., 0], special.expit(1))


def test_tecator_with_three_responses_converges():
    meats = pd.read_csv(Path(__file__).parents[2] / "examples/data/tecator_meats.csv")[:172]
    with pm.Model():
        subset = dpp.LEnsemble("s", correlation(meats.iloc[:, :100]), expected_size=5)
        for name in ("fat", "water", "protein"):
            dpp.LinearRegression(name, meats.iloc[:, :100], subset, observed=meats[name])
        result = sample(1000, tune=300)
    assert not dpp.diagnose(result, show_diagnostics=False)
    assert (result.posterior["s"].values.sum(axis=-1) >= 14).mean(axis=1).min() > 0.9
