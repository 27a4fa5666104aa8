"""Forests' roots, volume sampling and given inclusion probabilities, against their exact laws."""

from itertools import combinations, product

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pymc_dpp as dpp
from pymc_dpp.kernels import from_inclusion
from tests.cases import CASES, COMPLEX, FEATURES, LINKS, QUALITY, STRENGTHS, Case
from tests.graphs import basis_law
from tests.oracles import (
    all_indicators,
    all_subsets,
    assert_chain_matches,
    assert_counts_match,
    assert_describes,
    assert_mean_matches,
    marginal_law,
    sample,
    tilt,
)

ROWS = all_indicators(6)
COMPLEX_CASES = {
    name: Case(law, {"L": COMPLEX + np.eye(6), "quality": QUALITY, "exclude": [3]} | options, None)
    for name, law, options in [
        ("scale", dpp.LEnsemble, {"scale": 0.2, "include": [0]}),
        ("expected_size", dpp.LEnsemble, {"expected_size": 0.8}),
        ("size_prior", dpp.LEnsemble, {"size_prior": [1, 2, 3, 1]}),
        ("nonempty", dpp.LEnsemble, {"scale": 0.1, "nonempty": True}),
        ("size", dpp.KDPP, {"k": 3, "include": [0]}),
    ]
}
seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@seeded
@given(st.integers(1, 5), st.integers(0, 6), st.integers(0, 2**30))
def test_roots_against_a_count_of_forests(n_nodes, n_edges, seed):
    rng, graph = np.random.default_rng(seed), nx.empty_graph(n_nodes, nx.MultiGraph)
    for ends in rng.integers(n_nodes, size=(n_edges, 2)).tolist():
        graph.add_edge(*ends, strength=rng.choice([0, 0.01, 1, 30]))
    q, law, edges = (
        rng.choice([0.01, 1, 30]),
        np.zeros(2**n_nodes),
        list(graph.edges(data="strength")),
    )
    for kept in all_subsets(n_edges):
        forest = nx.empty_graph(n_nodes)
        forest.add_edges_from(edges[edge][:2] for edge in kept)
        trees = list(nx.connected_components(forest))
        for roots in product(*trees) if len(trees) + len(kept) == n_nodes else ():
            law[(1 << np.array(roots)).sum()] += q ** len(trees) * np.prod(
                [edges[e][2] for e in kept]
            )
    process = dpp.ForestRoots.frozen(graph, q, "strength")
    assert_describes(process, law / law.sum())
    assert_counts_match(process.sample(2000, method="wilson", random_seed=0), law / law.sum())


@pytest.mark.parametrize("size", [None, 2, 4])
def test_greedy_roots_follow_the_largest_gains(size):
    process, roots = dpp.ForestRoots.frozen(LINKS, 2.0, STRENGTHS * (np.arange(9) != 2)), [0, 3]
    while len(roots) != size and max(
        gains := np.where(np.isin(range(6), roots), 0, process.gains(roots))
    ) > (not size):
        roots.append(gains.argmax())
    assert_array_equal(process.greedy_mode(size), sorted(roots))


def test_nodes_are_the_items_and_their_labels():
    edges = pd.DataFrame({"from": ["c", "a"], "to": ["b", "b"]})
    process = dpp.ForestRoots.frozen(edges, 1, [1, 2])
    assert list(process.labels) == ["a", "b", "c"]
    assert process.inclusion_probability(["a"]) == pytest.approx(7 / 13)
    with pm.Model(coords={"node": ["c", "b", "a"]}), pytest.raises(ValueError, match="disagree"):
        dpp.ForestRoots("roots", edges, 1, dims="node")


def test_a_large_graph_stays_sparse():
    """A ring's eigenvalues are known."""
    nodes = np.arange(50_000)
    process = dpp.ForestRoots.frozen(np.column_stack([nodes, np.roll(nodes, 1)]), 0.1)
    values = 2 - 2 * np.cos(2 * np.pi * nodes / len(nodes))
    chances = 0.1 / (0.1 + values)
    assert_allclose(process.inclusion_probabilities(), chances.mean())
    roots = process.sample(random_seed=0)
    assert abs(len(roots) - chances.sum()) < 4.5 * np.sqrt(chances @ (1 - chances))
    with pytest.raises(MemoryError, match="keep the graph sparse"):
        process.greedy_mode()
    gaps = np.diff(roots, append=roots[0] + len(nodes))  # any edge between two roots can be cut
    assert process.logp(roots) == pytest.approx(
        np.log(0.1 * gaps).sum() - np.log(0.1 + values).sum()
    )


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        *product(["forest"], ["q", "weights"]),
        ("volume", "features"),
        *product(COMPLEX_CASES, ["quality"]),
        *((name, name) for name in ("scale", "expected_size", "size_prior")),
        ("nonempty", "scale"),
    ],
)
def test_gradients(name, argument):
    """Forests and complex kernels have no graph, so theirs come from the frozen process."""
    distribution, arguments, _ = COMPLEX_CASES.get(name) or CASES[name]
    is_possible = distribution.frozen(**arguments).logp(all_subsets(6)) > -np.inf
    value, rows = np.asarray(arguments[argument]) * 3.0, ROWS[is_possible][::3]
    variable = pt.tensor(shape=value.shape)
    logp = pm.logp(distribution.dist(**arguments | {argument: variable}), rows).sum()
    function = pytensor.function([variable], [logp, pt.grad(logp, variable)], mode="FAST_COMPILE")
    step = 1e-6 * np.random.default_rng(0).normal(size=value.shape)
    change = (function(value + step)[0] - function(value - step)[0]) / 2
    assert (function(value)[1] * step).sum() == pytest.approx(change, rel=1e-6)


@pytest.mark.parametrize("name", ["forest in two parts", "volume"])
def test_verbs_and_chains_under_a_likelihood(name):
    (distribution, arguments, law), values = CASES[name], np.array([1, -1.5, 0.5, 2, -0.5, 1])
    process, mean = CASES[name].frozen(), law @ ROWS @ values
    assert_allclose(process.linear_statistic(values), (mean, law @ (ROWS @ values - mean) ** 2))
    for items in ([], [2], [0, 4], [1, 2, 5], [0, 1, 2, 3, 5]):
        expected = law @ ROWS[:, items].all(axis=1)
        assert process.inclusion_probability(items) == pytest.approx(expected, abs=1e-9)
    left = law * ROWS[:, 0] * (1 - ROWS[:, 3])
    assert_describes(process.condition([0], [3]), left / left.sum())
    assert_describes(process.complement(), law[::-1])
    with pm.Model():
        pm.Potential("tilt", distribution("s", **arguments) @ values)
        assert_chain_matches(sample().posterior["s"], tilt(law, ROWS @ values))


def test_fits_to_designs_from_a_million_rows_are_unbiased():
    rng = np.random.default_rng(0)
    year = 2010 + 3 * rng.standard_t(5, 10**6)
    X, y = np.column_stack([np.ones(10**6), year]), np.abs(year - 2008)
    process = dpp.VolumeSampling.frozen(X, 6)
    fits = np.array([np.linalg.lstsq(X[s], y[s])[0] for s in process.sample(4000, random_seed=0)])
    for draws, full in zip(fits.T, np.linalg.lstsq(X, y)[0], strict=True):
        assert_mean_matches(draws[None], full)
    assert {year.argmin(), year.argmax()} <= set(process.greedy_mode())


def test_the_greedy_design_adds_the_row_of_most_leverage():
    X = np.random.default_rng(0).normal(size=(50, 3))
    rows = dpp.ProjectionDPP.frozen(X).greedy_mode().tolist()
    for _ in range(7):
        others = set(range(50)) - set(rows)
        rows.append(max(others, key=lambda i: np.linalg.det(X[[*rows, i]].T @ X[[*rows, i]])))
    assert_array_equal(dpp.VolumeSampling.frozen(X, 10).greedy_mode(), sorted(rows))


@pytest.mark.parametrize("method", ["exchange", "zonotope"])
@pytest.mark.parametrize("units", [np.ones(3), np.array([1e-9, 1, 1e9])])
def test_unsquared_volumes(units, method):
    features, law = FEATURES * np.array([[1], [3], [1], [1], [0.5], [0.2]]), np.zeros(64)
    for basis in map(list, combinations(range(6), 3)):
        law[(1 << np.array(basis)).sum()] = abs(np.linalg.det(features[basis]).round(9))
    draws = dpp.unsquared_volume_sample(features * units, 10_000, method=method, random_seed=0)
    assert_counts_match(draws, law / law.sum())


@seeded
@given(st.integers(1, 4), st.integers(0, 4), st.integers(0, 20), st.integers(0, 2**30))
def test_exchanges_among_any_degenerate_rows(rank, n_extra, spread, seed):
    rng = np.random.default_rng(seed)
    features = np.vstack([np.eye(rank), rng.integers(-1, 2, (n_extra, rank))])
    features *= 2.0 ** (spread * rng.integers(-1, 2, (len(features), 1)))
    law = np.sqrt(basis_law(features))
    draws = dpp.unsquared_volume_sample(features, 1000, random_seed=seed)
    assert_counts_match(draws, law / law.sum())


@seeded
@given(st.lists(st.sampled_from([0, 1e-6, 0.1, 0.25, 1 / 3, 0.5, 0.9, 1]), min_size=1, max_size=7))
def test_any_inclusion_probabilities(probabilities):
    kernel = from_inclusion(probabilities)
    law = marginal_law(kernel.to_dense())
    assert_allclose(kernel.to_dense().diagonal(), probabilities, atol=1e-13)
    assert_allclose(
        np.exp(dpp.DPP.frozen(kernel).logp(all_subsets(len(probabilities)))), law, atol=1e-9
    )
    counts = all_indicators(len(probabilities))[law > 0].cumsum(axis=1)
    assert (np.abs(counts - np.cumsum(probabilities)) < 1 - 1e-9).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_whole_sum_fixes_the_size_among_many_items(dtype):
    sizes = np.random.default_rng(0).lognormal(size=30_000)
    probabilities = pd.Series(40 * sizes / sizes.sum(), np.arange(30_000) + 10**6, dtype)
    process = dpp.DPP.frozen(from_inclusion(probabilities))
    assert process.density.smallest == process.density.largest == 40
    assert_allclose(process.inclusion_probabilities(), probabilities, rtol=1e-6)
    assert process.labels.equals(probabilities.index)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_inclusion([0.5, 1.2]), "from 0 to 1, but it holds 1.2"),
        (lambda: from_inclusion([]), "empty"),
        (lambda: from_inclusion(np.eye(2)), "must be a vector"),
        (lambda: from_inclusion(np.full(10**6, 0.5)), "stratum"),
        (lambda: dpp.ForestRoots.frozen(LINKS, 0), "`q` must be positive"),
        (lambda: dpp.ForestRoots.frozen(LINKS, 1, STRENGTHS[1:]), "8 entries for 9 edges"),
        (lambda: dpp.ForestRoots.frozen(LINKS, 1, -STRENGTHS), "`weights` must not be negative"),
        (lambda: dpp.ForestRoots.frozen(nx.Graph(), 1), "at least one node"),
        (lambda: dpp.VolumeSampling.frozen(FEATURES, 2), "rank of `features`, 3, to its 6 rows"),
        (lambda: dpp.VolumeSampling.frozen(FEATURES, 7), "`k` is 7"),
        (lambda: dpp.VolumeSampling.frozen(np.ones((10**5, 1)), 2).condition([0]), "drop them"),
        (lambda: dpp.unsquared_volume_sample(FEATURES, 5, moves=0), "`moves`"),
        (lambda: dpp.unsquared_volume_sample(FEATURES, 5, method="auto"), "'exchange' or"),
        (
            lambda: dpp.unsquared_volume_sample(np.ones((10_001, 1)), 1, method="zonotope"),
            "limit is 10,000",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        call()
