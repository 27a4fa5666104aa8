"""Frozen processes and models give the same results after pickling, and leave their caches."""

import copy
import io
import pickle

import cloudpickle
import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pymc_dpp as dpp
from pymc_dpp.kernels import Lazy, LowRank, Spectral
from tests.cases import CASES, FEATURES, FULL, POINTS, nearness
from tests.graphs import EDGES, WEIGHTS, grid
from tests.oracles import all_indicators, all_subsets, sample


def copied(value):
    return pickle.loads(pickle.dumps(value))


def blocks_are_accurate(process):
    return process.solver.blocks.is_accurate


def results(process):
    """Enough use to fill every cache."""
    subsets = all_subsets(process.n_items)
    found = [process.logp(subsets), process.inclusion_probabilities(), process.size_probabilities()]
    found += [process.linear_statistic(np.arange(process.n_items)), process.greedy_mode()]
    for method in ("auto", *process.methods):
        if method not in ("thinning", "intermediate") or blocks_are_accurate(process):
            found += process.sample(3, method=method, random_seed=0)
    return np.concatenate(found)


SUBSETS = {name: case.frozen for name, case in CASES.items()} | {
    "tree": lambda: dpp.SpanningTree.frozen(EDGES, WEIGHTS),
    "tree conditioned": lambda: dpp.SpanningTree.frozen(EDGES).condition([0], [1]),
    "thinned": lambda: CASES["L"].frozen().thin(0.5),
    "complement": lambda: CASES["k at rank"].frozen().complement(),
    "lazy covariance": lambda: dpp.KDPP.frozen(Lazy(pm.gp.cov.Matern32(1, 1.0), POINTS), 2),
}


@pytest.mark.parametrize("name", SUBSETS)
def test_laws_on_subsets_before_and_after_use(name):
    process = SUBSETS[name]()
    fresh, expected = copied(process), results(process)
    assert_allclose(results(fresh), expected, atol=1e-12)
    assert_allclose(results(copied(process)), expected, atol=1e-12)


def test_a_reweighted_sampler():
    sampler = dpp.KDPP.frozen(LowRank(FEATURES), 2).reweight([1, 2, 3])
    expected = sampler.sample(20, random_seed=0)
    assert_array_equal(copied(sampler).sample(20, random_seed=0), expected)


POINT_LAWS = {
    dpp.HermiteEnsemble: {},
    dpp.LaguerreEnsemble: {},
    dpp.JacobiEnsemble: {},
    dpp.CircularEnsemble: {},
    dpp.GinibreEnsemble: {},
    dpp.BetaEnsemble: {"beta": 2, "potential": [0, 0, -1, 0, 1]},
}


@pytest.mark.parametrize("law", POINT_LAWS)
def test_laws_on_points_before_and_after_use(law):
    process = law.frozen(4, **POINT_LAWS[law])
    fresh, draws = copied(process), process.sample(3, random_seed=0)
    logp = process.logp(draws)
    for twin in (fresh, copied(process)):
        assert_array_equal(twin.sample(3, random_seed=0), draws)
        assert_array_equal(twin.logp(draws), logp)


def packages_named_by(value):
    """The top-level packages whose code a pickle names. Public names are looked up by text."""
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module.partition(".")[0])
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(value))).load()
    return named


def numbered():
    """Labels that are numbers, so that a draw is marked as holding positions."""
    labels = [5, 4, 3, 2, 1, 0]
    return dpp.KDPP.frozen(pd.DataFrame(FULL, labels, labels), 3)


OTHERS = {
    "given a draw": lambda: numbered().condition(numbered().sample(random_seed=0)[:2]),
    "not symmetric": lambda: CASES["L"].frozen().symmetric_difference([0, 3]).restrict([0, 1, 2]),
    "descents": lambda: dpp.DPP.frozen(dpp.kernels.descents(20)),
    "networkx": lambda: dpp.SpanningTree.frozen(nx.wheel_graph(5)).condition(exclude=[0]),
    "reweighted": lambda: dpp.KDPP.frozen(LowRank(FEATURES), 2).reweight([1, 2, 3]),
    "cube": lambda: dpp.MultivariateJacobiEnsemble.frozen(3, [0.5, 1], [0, 0]),
}
KERNELS = {
    "low rank": lambda: LowRank(FEATURES, 0.5),
    "spectral": lambda: Spectral([2.0], [[0.6], [0.8]]),
    "lazy": lambda: Lazy(nearness, POINTS),
    "nystrom": lambda: dpp.kernels.nystrom(pd.DataFrame(FULL, [*"abcdef"], [*"abcdef"]), 3),
    "wide correlation": lambda: dpp.kernels.correlation(FEATURES.T, 0.5),
}
ON_POINTS = {law.__name__: lambda law=law: law.frozen(4, **POINT_LAWS[law]) for law in POINT_LAWS}
EVERYTHING = SUBSETS | OTHERS | ON_POINTS | {f"{name} kernel": k for name, k in KERNELS.items()}


@pytest.mark.parametrize("name", EVERYTHING)
def test_a_pickle_names_nothing_internal(name):
    assert "pymc_dpp" not in packages_named_by(EVERYTHING[name]())


@pytest.mark.parametrize("name", OTHERS)
def test_derived_processes_are_made_again(name):
    process = OTHERS[name]()
    expected = np.concatenate(process.sample(9, random_seed=0))
    for twin in (copied(process), copy.copy(process), copy.deepcopy(process)):
        assert type(twin) is type(process)
        assert_array_equal(np.concatenate(twin.sample(9, random_seed=0)), expected)


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_keep_their_entries_and_labels(name):
    kernel = KERNELS[name]()
    twin = copied(kernel)
    assert_allclose(twin.to_dense(), kernel.to_dense(), atol=1e-14)
    assert_array_equal(twin.labels, kernel.labels)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_features_are_recovered_with_their_precision_and_labels(dtype):
    rows = np.random.default_rng(0).normal(size=(2**19, 3)).astype(dtype)
    kernel = LowRank(pd.DataFrame(rows, columns=[*"xyz"]), 0.1)
    twin = copied(kernel)
    assert "pymc_dpp" not in packages_named_by(kernel)
    assert (twin.precision, list(twin.feature_labels)) == (kernel.precision, [*"xyz"])
    assert_allclose(twin.factor, kernel.factor, atol=1e-14)
    assert_allclose(twin.log_diagonal, kernel.log_diagonal, atol=1e-14)


def test_a_long_chain_of_conditions():
    process = dpp.LEnsemble.frozen(LowRank(np.empty((700, 0)), 1.0))
    for item in range(600):
        process = process.condition(exclude=[item])
    assert_allclose(copied(process).inclusion_probabilities(), 0.5 * (np.arange(700) >= 600))


LINE = np.linspace(0, 10, 300)
TALL = np.random.default_rng(0).normal(size=(300, 4))
LARGER = {
    "lazy": lambda: dpp.LEnsemble.frozen(Lazy(nearness, LINE), scale=0.01),
    "lazy k": lambda: dpp.KDPP.frozen(Lazy(nearness, LINE), 3),
    "low rank": lambda: dpp.LEnsemble.frozen(LowRank(TALL)),
    "nugget": lambda: dpp.KDPP.frozen(LowRank(TALL, 0.01), 3),
    "marginal": lambda: dpp.DPP.frozen(LowRank(TALL / 30)),
    "tree": lambda: dpp.SpanningTree.frozen(grid(8)),
}


@pytest.mark.parametrize("name", LARGER)
def test_use_adds_nothing_large_to_a_pickle(name):
    process = LARGER[name]()
    size = len(pickle.dumps(process))
    for method in set(process.methods) - {"intermediate"}:
        process.logp(process.sample(method=method, random_seed=0))
    process.inclusion_probabilities()
    process.size_probabilities()
    assert len(pickle.dumps(process)) < size + 1000


def regression():
    X = np.random.default_rng(0).normal(size=(30, 6))
    subset = dpp.LEnsemble("s", dpp.kernels.correlation(X), expected_size=2)
    dpp.LinearRegression("y", pm.Data("X", X), subset, observed=X[:, 0] + np.sin(np.arange(30)))


def slab():
    subset = dpp.KDPP("s", Lazy(lambda a, b: nearness(a, b), POINTS), 2)
    pm.Normal("y", dpp.SpikeAndSlab("beta", subset), observed=np.arange(6.0))


def learnt():
    dpp.LEnsemble("s", FULL, scale=pm.LogNormal("scale"), observed=all_indicators(6)[:9])


def others():
    dpp.SpanningTree("tree", EDGES, WEIGHTS)
    dpp.DPP("marginal", FULL / 10)
    dpp.BetaEnsemble("points", 3, 2, [0, 0, 0, 0, 1])


@pytest.mark.parametrize("fill", [regression, slab, learnt, others])
def test_models_before_and_after_sampling(fill):
    """PyMC's own variables hold local functions, so any model needs cloudpickle."""
    with pm.Model() as model:
        fill()
    fresh = cloudpickle.dumps(model)
    expected = sample(20, tune=20, chains=1, model=model).posterior
    for pickled in (fresh, cloudpickle.dumps(model)):
        assert sample(20, tune=20, chains=1, model=pickle.loads(pickled)).posterior.equals(expected)


def test_a_models_pickle_holds_no_factorisation_of_a_random_kernel():
    with pm.Model() as model:
        dpp.KDPP("s", pm.gp.cov.Matern32(1, pm.LogNormal("lengthscale"))(LINE[:, None]), 3)
    size = len(cloudpickle.dumps(model))
    pm.draw(model["s"], mode="FAST_COMPILE")
    assert len(cloudpickle.dumps(model)) < size + 8 * len(LINE) ** 2 / 10
