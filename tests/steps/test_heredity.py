"""Priors under heredity, and the tally of inclusion, against enumeration."""

from itertools import combinations

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pymc_dpp as dpp
from pymc_dpp.finite.mcmc import marginals
from pymc_dpp.finite.mcmc.heredity import Requirements
from pymc_dpp.kernels import LowRank
from pymc_dpp.steps.subsets.split import prior_inclusion
from tests.cases import FULL
from tests.oracles import (
    all_indicators,
    assert_chain_matches,
    assert_mean_matches,
    ensemble_law,
    g_prior_log_evidence,
    inclusion,
    sample,
    tilt,
)
from tests.steps.test_slab import normal_evidence

TERMS = ["a:b", "a", "b", "c", "b:c", "a:b:c"]
REQUIRES = {"a:b": ["a", "b"], "b:c": ("b", "c"), "a:b:c": ["a:b", "b:c"]}
AB, A, B, C, BC, ABC = all_indicators(6).T
RULE = np.where((AB <= A * B) & (BC <= B * C) & (ABC <= AB * BC), 0.0, -np.inf)
RNG = np.random.default_rng(0)
a, b, c = RNG.normal(size=(3, 40))
X = np.column_stack([a * b, a, b, c, b * c, a * b * c])
Y = 0.55 * a * b + RNG.normal(size=40)


def hereditary(distribution=dpp.LEnsemble, **options):
    pm.modelcontext(None).add_coord("term", TERMS)
    subset = distribution("s", FULL, dims="term", **options)
    dpp.Heredity("rule", subset, REQUIRES)
    dpp.track_inclusion(subset)
    return subset


def assert_matches(posterior, law):
    assert_chain_matches(posterior["s"], law)
    for item, expected in enumerate(inclusion(law)):
        assert_mean_matches(posterior["s_inclusion"][..., item], expected)


@pytest.mark.parametrize("options", [{}, {"k": 3}], ids=["any size", "fixed size"])
def test_a_regression_under_heredity(options):
    with pm.Model() as model:
        subset = hereditary(dpp.KDPP if options else dpp.LEnsemble, **options)
        dpp.LinearRegression("y", X, subset, observed=Y)
    prior = tilt(ensemble_law(FULL, **options), RULE)
    law, model = tilt(prior, g_prior_log_evidence(X, Y, 40)), model.copy()
    assert_matches(sample(2000, model=model).posterior, law)
    assert_allclose(dpp.exact_posterior(model).inclusion, inclusion(law), atol=1e-12)
    assert_allclose(prior_inclusion(model, model["s"]), inclusion(prior), atol=1e-9)


def test_a_slab_under_heredity():
    with pm.Model():
        pm.Normal("y", X @ dpp.SpikeAndSlab("beta", hereditary()), 1.0, observed=Y)
        posterior = sample(2000).posterior
    assert_matches(posterior, tilt(ensemble_law(FULL), RULE + normal_evidence(Y, 1.0, 1.0, X)))


def test_the_prior_alone_and_its_log_density():
    with pm.Model() as model:
        hereditary()
        pm.Normal("moved by NUTS")
        assert_matches(sample(2000).posterior, tilt(ensemble_law(FULL), RULE))
        with pytest.raises(ValueError, match="`initvals` of `s`"):
            sample(2, initvals={"s": np.array([1, 1, 0, 0, 0, 0])})
    rule, point = model.compile_logp([model["rule"]]), model.initial_point()
    assert [rule(point | {"s": s}) for s in all_indicators(6)] == list(RULE)


def test_a_projection_and_a_fixed_subset():
    with pm.Model() as model:
        subset = dpp.ProjectionDPP("s", FULL[:, :3])
        dpp.Heredity("rule", subset, {0: [1, 2]})
        dpp.track_inclusion(subset)
        draws = sample(1500, step=dpp.ZonotopeHitAndRun([subset])).posterior["s"]
        with pytest.warns(UserWarning, match="Potentials"):
            prior = pm.sample_prior_predictive(5).prior
    law = ensemble_law(FULL[:, :3] @ FULL[:, :3].T, k=3)
    assert_chain_matches(draws, tilt(law, np.where(AB <= A * B, 0.0, -np.inf)))
    assert_allclose(prior["s_inclusion"], prior["s"])
    fixed = sample(5, tune=5, model=pm.do(model, {"s": np.array([1, 1, 1, 0, 0, 0])}))
    assert (fixed.posterior["s_inclusion"].values == [1, 1, 1, 0, 0, 0]).all()


def all_pairs(n_mains):
    pairs = list(combinations(range(n_mains), 2))
    return pairs, {n_mains + index: pair for index, pair in enumerate(pairs)}


def test_an_interaction_without_main_effects_among_many():
    """Its parts lower the evidence, and 630 items need random pools."""
    pairs, requires = all_pairs(35)
    mains = (rng := np.random.default_rng(1)).normal(size=(300, 35))
    design = np.column_stack([mains, *(mains[:, i] * mains[:, j] for i, j in pairs)])
    y, family = design[:, 300] / 1.5 + rng.normal(size=300), [*requires[300], 300]
    odds = np.exp(-g_prior_log_evidence(design[:, family], y, 300)[-1] / 3)
    with pm.Model():
        subset = dpp.LEnsemble("s", LowRank(np.empty((630, 0)), odds))
        dpp.Heredity("rule", subset, requires)
        dpp.LinearRegression("y", design, subset, observed=y)
        dpp.track_inclusion(subset)
        posterior = sample(1000).posterior
    evidence = g_prior_log_evidence(design[:, family], y, 300) + np.log(odds) * all_indicators(
        3
    ).sum(1)
    expected = special.softmax(evidence[[0, 1, 2, 3, 7]])[-1]
    assert_mean_matches(posterior["s"][..., 300], expected)
    assert_mean_matches(posterior["s_inclusion"][..., 300], expected)


@pytest.mark.parametrize("n_items", [30, 700], ids=["whole pool", "random pools"])
def test_the_tally_resolves_items_that_are_never_drawn(n_items):
    design = (rng := np.random.default_rng(2)).normal(size=(60, n_items))
    y = design[:, 0] + rng.normal(size=60) / 2
    with pm.Model():
        subset = dpp.LEnsemble("s", LowRank(np.empty((n_items, 0)), 1e-6))
        dpp.LinearRegression("y", design, subset, observed=y)
        dpp.track_inclusion(subset)
        tally = sample(1000).posterior["s_inclusion"].values
    for item in range(1, 6):
        evidence = g_prior_log_evidence(design[:, [0, item]], y, 60)
        expected = 1e-6 * np.exp(evidence[3] - evidence[1])
        assert_mean_matches(tally[..., item] / expected, 1.0, least_ess=50)
        assert tally[..., item].mean() == pytest.approx(expected, rel=0.4)


def inclusion_by_counting(n_mains, weights):
    """Of a main effect and an interaction, for an identity kernel and weights of the sizes."""
    n_pairs, totals = special.comb(n_mains, 2), np.zeros(3)
    for mains in range(n_mains + 1):
        for pairs in range(mains * (mains - 1) // 2 + 1):
            count = special.comb(n_mains, mains) * special.comb(special.comb(mains, 2), pairs)
            share = weights[mains + pairs] / special.comb(n_mains + n_pairs, mains + pairs)
            totals += count * share * np.array([1, mains / n_mains, pairs / n_pairs])
    return np.repeat(totals[1:] / totals[0], [n_mains, int(n_pairs)])


@pytest.mark.parametrize(
    ("n_mains", "weights", "tolerance"),
    [
        (12, stats.poisson(8).pmf(range(79)), 0.15),
        (8, np.r_[np.ones(3), np.zeros(31), 1, 1, 1], 1e-8),
    ],
    ids=["by chains", "two modes of the size"],
)
def test_prior_inclusion_under_many_parents(n_mains, weights, tolerance):
    pairs = [(child, parent) for child, own in all_pairs(n_mains)[1].items() for parent in own]
    prior = dpp.LEnsemble.frozen(np.eye(len(weights) - 1), size_prior=weights)
    found = marginals.conditioned_inclusion(prior, Requirements.of(np.array(pairs)))
    assert_allclose(found, inclusion_by_counting(n_mains, weights), rtol=tolerance)


def test_what_would_give_a_wrong_law_is_refused():
    with pm.Model(coords={"term": TERMS}) as model:
        subset = dpp.LEnsemble("s", FULL, dims="term")
        with pytest.raises(NotImplementedError, match="`size_prior` takes the place"):
            dpp.Heredity("rule", dpp.LEnsemble("t", FULL, scale=pm.HalfNormal("scale")), {1: 0})
        with pytest.raises(ValueError, match="needs itself"):
            dpp.Heredity("rule", subset, {"a": "b", "b": "c", "c": "a"})
        with pytest.raises(ValueError, match=r"`requires`.*'d'"):
            dpp.Heredity("rule", subset, {"a:b": ["a", "d"]})
        with pytest.raises(TypeError, match="`requires` must be a dict"):
            dpp.Heredity("rule", subset, [("a:b", "a")])
        with pytest.raises(TypeError, match="`subset` must be"):
            dpp.Heredity("rule", subset[:3], {})
        dpp.Heredity("empty", subset, {})
        assert_allclose(prior_inclusion(model, subset), inclusion(ensemble_law(FULL)))
        assert prior_inclusion(model, model["t"]) is None
        pm.Potential("misuse", dpp.track_inclusion(subset).sum())
        assert prior_inclusion(model, subset) is None
        with pytest.raises(ValueError, match="only the sampler's estimate"):
            dpp.AddDeleteSwap([subset])
    with pm.Model():
        dpp.track_inclusion(active := dpp.LEnsemble("active", np.eye(3)))
        dpp.GaussianKDPP("means", active, mu=[0], sigma=1, lengthscale=1)
        with pytest.raises(ValueError, match="whose items are slots"):
            dpp.AddDeleteSwap([active])
