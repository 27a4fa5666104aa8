"""Both steps for bases, through `pm.sample`, against enumeration."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_array_equal
from pytensor.raise_op import CheckAndRaise
from scipy import stats

import pymc_dpp as dpp
from tests.graphs import EDGES, WEIGHTS, basis_law, grid, incidence, tree_law
from tests.oracles import (
    all_indicators,
    assert_chain_matches,
    assert_mean_matches,
    g_prior_log_evidence,
    sample,
    tilt,
)
from tests.steps.parallel import assert_same_in_parallel

ROWS = all_indicators(10)
VALUES = np.array([1.0, -1.5, 0.5, 2.0, -0.5, 1.0, 0.0, 0.3, -1.0, 0.2])
FEATURES = np.random.default_rng(0).integers(-2, 3, (10, 3)).astype(float)
FEATURES[1], FEATURES[2] = FEATURES[0], 0
STEPS = [dpp.BasisExchange, dpp.ZonotopeHitAndRun]
PAIRS = [("tree", STEPS[0]), ("tree", STEPS[1]), ("projection", STEPS[1])]
LOG_LIKELIHOOD = stats.norm.logpdf(1.2, ROWS @ VALUES, 0.7)


def prior(kind, weights):
    if kind == "tree":
        return dpp.SpanningTree("s", EDGES, weights)
    return dpp.ProjectionDPP("s", FEATURES * (weights**0.5)[:, None])


def exact(kind, weights):
    return tree_law(weights) if kind == "tree" else basis_law(FEATURES, weights)


@pytest.mark.parametrize(("kind", "step"), PAIRS)
@pytest.mark.parametrize("observed", [False, True])
def test_fixed_weights(kind, step, observed):
    with pm.Model():
        subset = prior(kind, WEIGHTS)
        if observed:
            pm.Normal("y", subset @ VALUES, 0.7, observed=1.2)
        draws = sample(6000, step=step()).posterior["s"]
    assert_chain_matches(draws, tilt(exact(kind, WEIGHTS), observed * LOG_LIKELIHOOD))


@pytest.mark.parametrize(("kind", "step"), PAIRS)
def test_weights_that_another_step_moves(kind, step):
    with pm.Model():
        switch = pm.Bernoulli("switch", 0.4)
        subset = prior(kind, pt.switch(switch, 1 / WEIGHTS, WEIGHTS))
        pm.Normal("y", subset @ VALUES, 0.7, observed=1.2)
        posterior = sample(2500, step=step([subset])).posterior
        assert_same_in_parallel(posterior, step=step([subset]))
    joint = np.array([0.6 * exact(kind, WEIGHTS), 0.4 * exact(kind, 1 / WEIGHTS)])
    joint *= np.exp(LOG_LIKELIHOOD)
    joint /= joint.sum()
    assert_chain_matches(posterior["s"], joint.sum(axis=0))
    assert_mean_matches(posterior["switch"], joint[1].sum())
    assert_mean_matches(posterior["switch"] * posterior["s"][..., 3], joint[1] @ ROWS[:, 3])


def test_a_bare_call_with_nuts_on_the_weights():
    trees = dpp.SpanningTree.frozen(EDGES, np.exp(0.8 * VALUES)).sample(5, random_seed=0)
    observed, slopes = dpp.to_indicators(trees, 10), np.linspace(-3, 4, 141)
    with pm.Model(coords={"edge": list("abcdefghij")}):
        weights = pt.exp(pm.Normal("slope") * VALUES)
        dpp.SpanningTree("seen", EDGES, weights, observed=observed)
        dpp.SpanningTree("s", EDGES, weights, dims="edge")
        posterior = sample(700).posterior
    laws = np.array([tilt(even, s * ROWS @ VALUES) for even in [tree_law()] for s in slopes])
    density = stats.norm.pdf(slopes) * laws[:, observed @ 2 ** np.arange(10)].prod(axis=1)
    density /= density.sum()
    assert_mean_matches(posterior["slope"], density @ slopes)
    assert_chain_matches(posterior["s"].transpose(..., "edge"), density @ laws)


@pytest.mark.parametrize("step", STEPS)
def test_a_constraint_that_no_single_exchange_meets(step):
    allowed = (ROWS[:, 0] == ROWS[:, 1]) & (ROWS[:, 2] == ROWS[:, 3]) & (ROWS[:, 7] == 1)
    with pm.Model():
        s = dpp.SpanningTree("s", EDGES, WEIGHTS)
        meets = pt.eq(s[0], s[1]) & pt.eq(s[2], s[3]) & pt.eq(s[7], 1)
        pm.Potential("constraint", pt.switch(meets, 0, -np.inf))
        draws = sample(step=step()).posterior["s"]
    assert_chain_matches(draws, tilt(tree_law(WEIGHTS), np.where(allowed, 0, -np.inf)))


@pytest.mark.parametrize("step", STEPS)
def test_a_batch_and_new_data(step):
    with pm.Model():
        dpp.SpanningTree("s", EDGES, pm.Data("weights", np.ones((2, 10))))
        chosen = step()
        pm.set_data({"weights": np.stack([WEIGHTS, 1 / WEIGHTS])})
        draws = sample(2000, step=chosen).posterior["s"].values
    assert_chain_matches(draws[:, :, 0], tree_law(WEIGHTS))
    assert_chain_matches(draws[:, :, 1], tree_law(1 / WEIGHTS))


@pytest.mark.parametrize("step", STEPS)
def test_failures_are_raised(step):
    with pm.Model():
        s = dpp.SpanningTree("s", EDGES)
        with pytest.raises(ValueError, match="initvals"):
            sample(5, step=step(), initvals={"s": np.repeat([1, 0], 5)})
        pm.Potential("p", CheckAndRaise(KeyError, "edge 4")(s[0] * 1.0, pt.eq(s[4], 0)))
        with pytest.raises(KeyError, match="edge 4"):
            sample(50, step=step(), initvals={"s": np.isin(range(10), [0, 1, 2, 7, 9]) * 1})


def test_regression_on_the_edges():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(20, 10))
    y = 0.7 * X[:, 2] + rng.normal(size=20)
    with pm.Model():
        dpp.LinearRegression("y", X, dpp.SpanningTree("s", EDGES, WEIGHTS), observed=y)
        with pytest.raises(ValueError, match="Use BasisExchange"):
            dpp.ZonotopeHitAndRun()
        draws = sample().posterior["s"]
    assert_chain_matches(draws, tilt(tree_law(WEIGHTS), g_prior_log_evidence(X, y, 20)))


def test_a_slab_on_the_edges():
    with pm.Model():
        slab = dpp.SpikeAndSlab("b", dpp.SpanningTree("s", EDGES, WEIGHTS))
        pm.Normal("y", slab, 0.5, observed=VALUES)
        draws = sample(1000).posterior["s"]
    evidence = stats.norm.logpdf(VALUES, 0, np.sqrt(0.25 + ROWS)).sum(axis=1)
    assert_chain_matches(draws, tilt(tree_law(WEIGHTS), evidence))


def test_the_zonotope_runs_on_request_only():
    with pm.Model() as model:
        other = dpp.KDPP("other", np.eye(3), 2)
        dpp.SpanningTree("s", EDGES)
        dpp.ProjectionDPP("p", incidence(EDGES))
        assert list(pm.sampling.mcmc.assign_step_methods(model)[1]) == [dpp.BasisExchange]
        with pytest.raises(ValueError, match="`other`"):
            dpp.ZonotopeHitAndRun([other])
        first, second = (sample(20, tune=20, step=dpp.ZonotopeHitAndRun()) for _ in range(2))
    assert_array_equal(first.posterior["s"], second.posterior["s"])


def test_a_graph_too_large_to_make_dense():
    edges = grid(150)
    with pm.Model():
        dpp.SpanningTree("s", edges)
        draws = sample(3, tune=0, chains=1, step=dpp.BasisExchange(moves=2000)).posterior["s"][0]
        with pytest.raises(MemoryError, match="BasisExchange"):
            sample(3, step=dpp.ZonotopeHitAndRun())
    assert (draws[0] != draws[2]).sum() > 1000
    assert dpp.SpanningTree.frozen(edges).logp(draws[2].values == 1) > -np.inf
