import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_dpp as dpp
from tests.cases import CASES, FULL
from tests.oracles import all_indicators, ensemble_law, inclusion, tilt
from tests.traces import LABELS, POSTERIOR, X, Y, regression

ROWS = all_indicators(6)


def law_of(exact):
    law, table = np.zeros(2 ** len(exact.items)), dpp.top_subsets(exact, None)
    codes = [(1 << exact.items.get_indexer(list(items))).sum() for items in table["items"]]
    law[codes] = table["probability"]
    return law


def test_a_regression():
    exact = dpp.exact_posterior(regression())
    assert_allclose(law_of(exact), POSTERIOR, rtol=1e-9)
    assert_allclose(dpp.summary(exact).loc[LABELS, "inclusion"], inclusion(POSTERIOR))
    assert_allclose(exact.size_probabilities, np.bincount(ROWS.sum(axis=1), POSTERIOR))
    assert_allclose(dpp.co_inclusion(exact), ROWS.T * POSTERIOR @ ROWS)
    either = dpp.group_inclusion(exact, [LABELS[:2]])["inclusion"].item()
    assert either == pytest.approx(POSTERIOR @ ROWS[:, :2].any(axis=1))


@pytest.mark.parametrize("name", list(CASES)[::4])
def test_every_kind_of_prior(name):
    case = CASES[name]
    with pm.Model():
        case.distribution("s", **case.arguments)
        assert_allclose(law_of(dpp.exact_posterior()), case.law, rtol=1e-7, atol=1e-12)


def test_other_terms_a_free_size_and_a_bystander():
    weights, sizes = np.linspace(-1, 1, 6), ROWS.sum(axis=1)
    with pm.Model():
        subset = dpp.KDPP("s", FULL, pm.Binomial("k", 6, 0.3))
        pm.Normal("seen", subset @ weights, 0.5, observed=0.7)
        pm.Potential("apart", pm.math.switch(subset[0] * subset[1], -np.inf, 0.0))
        pm.Normal("bystander")
        law = law_of(dpp.exact_posterior())
    prior = sum(stats.binom.pmf(k, 6, 0.3) * ensemble_law(FULL, k=k) for k in range(7))
    prior[(ROWS[:, :2] == 1).all(axis=1)] = 0
    assert sizes[law > 0].max() == 5
    assert_allclose(law, tilt(prior, stats.norm.logpdf(0.7, ROWS @ weights, 0.5)), rtol=1e-9)


def test_a_tree_under_a_potential():
    with pm.Model():
        tree = dpp.SpanningTree("tree", [(0, 1), (1, 2), (2, 0)])
        pm.Potential("pull", np.log(2) * tree[0])
        assert_allclose(dpp.exact_posterior().inclusion, [4 / 5, 3 / 5, 3 / 5])


def test_twenty_items_and_more_columns_than_rows():
    rng = np.random.default_rng(0)
    wide, odds = rng.normal(size=(4, 20)), np.linspace(0.1, 2, 20)
    with pm.Model():
        subset = dpp.LEnsemble("s", np.diag(odds))
        assert_allclose(dpp.exact_posterior().inclusion, odds / (1 + odds))
        dpp.LinearRegression("y", wide, subset, observed=rng.normal(size=4))
        assert dpp.exact_posterior().size_probabilities.to_numpy().nonzero()[0].max() == 3


def random_scale():
    dpp.LEnsemble("s", FULL, scale=pm.Exponential("scale", 1))


def random_g():
    dpp.LinearRegression("y", X, dpp.LEnsemble("s", FULL), g=pm.Exponential("g", 1), observed=Y)


def latent_child():
    pm.Normal("child", dpp.LEnsemble("s", FULL).sum())


def slab():
    pm.Normal("y", X.to_numpy() @ dpp.SpikeAndSlab("b", dpp.LEnsemble("s", FULL)), observed=Y)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (random_scale, NotImplementedError, r"integral over \['scale'\]"),
        (random_g, NotImplementedError, r"integral over \['g'\]"),
        (latent_child, NotImplementedError, r"integral over \['child'\]"),
        (slab, NotImplementedError, "cannot be integrated out exactly"),
        (lambda: dpp.LEnsemble("s", np.eye(21)), ValueError, "up to 20 items"),
        (lambda: dpp.LEnsemble("s", FULL, shape=(2, 6)), ValueError, "takes one subset"),
        (lambda: [dpp.LEnsemble(name, FULL) for name in "st"], ValueError, "`var_name` must be"),
        (lambda: pm.Normal("x"), ValueError, "no unobserved subset"),
    ],
)
def test_what_is_not_exact_is_refused(build, error, message):
    with pm.Model():
        build()
        with pytest.raises(error, match=message):
            dpp.exact_posterior()
