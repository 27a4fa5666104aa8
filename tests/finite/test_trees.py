"""Frozen spanning trees against enumeration and against electrical networks."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pymc_dpp as dpp
from pymc_dpp.finite.solvers import tree as tree_law_module
from pymc_dpp.finite.trees import graph
from tests.graphs import EDGES, STEEP, WEIGHTS, grid, incidence, tree_law
from tests.oracles import all_indicators, assert_counts_match, assert_describes, inclusion

frozen = dpp.SpanningTree.frozen
ROWS = all_indicators(len(EDGES))
CASES = {"even": None, "weighted": WEIGHTS, "zero": WEIGHTS * (np.arange(10) != 1)}


@pytest.mark.parametrize("method", ["auto", *frozen(EDGES).methods])
@pytest.mark.parametrize("name", CASES)
def test_draws(name, method):
    draws = frozen(EDGES, CASES[name]).sample(20_000, method=method, random_seed=1)
    assert_counts_match(draws, tree_law(CASES[name]))


@pytest.mark.parametrize("weights", [*CASES.values(), STEEP, WEIGHTS * 1e300, WEIGHTS * 1e-300])
def test_probabilities(weights):
    assert_describes(frozen(EDGES, weights), tree_law(weights))


def test_a_trapped_walk_gives_way_or_says_so(monkeypatch):
    process = frozen(EDGES, STEEP)
    assert_counts_match(process.sample(20_000, random_seed=2), tree_law(STEEP))
    monkeypatch.setattr(tree_law_module, "MOST_STEPS", 10**5)
    for method in ("wilson", "aldous_broder"):
        with pytest.raises(RuntimeError, match="'auto'"):
            process.sample(20, method=method, random_seed=2)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(2, 6), st.integers(0, 4), st.floats(0, 20), st.integers(0, 2**30))
def test_any_small_multigraph(n_nodes, n_extra, spread, seed):
    rng = np.random.default_rng(seed)
    edges = [(node, rng.integers(node)) for node in range(1, n_nodes)]
    edges = rng.permutation(np.vstack([edges, rng.integers(n_nodes, size=(n_extra, 2))]))
    weights = np.exp(spread * rng.normal(size=len(edges)))
    process, law = frozen(edges, weights), tree_law(weights, edges)
    assert_describes(process, law)
    assert_counts_match(process.sample(500, random_seed=seed), law)


def test_verbs():
    process, law = frozen(EDGES, WEIGHTS), tree_law(WEIGHTS)
    for items in ([], [0, 3], [4, 5], [6], [0, 1, 2, 7, 9]):
        assert_allclose(process.inclusion_probability(items), law[ROWS[:, items].all(1)].sum())
    for include, exclude in [([], [3]), ([0], [3])]:
        given_ = law * ROWS[:, include].all(axis=1) * ~ROWS[:, exclude].any(axis=1)
        assert_describes(process.condition(include, exclude), given_ / given_.sum())
    assert_array_equal(process.greedy_mode(), np.flatnonzero(ROWS[law.argmax()]))
    assert_allclose(process.marginal_kernel().diagonal(), inclusion(law), atol=1e-12)
    assert_allclose(process.complement().inclusion_probabilities(), 1 - inclusion(law), atol=1e-9)
    assert_allclose(process.thin(0.5).inclusion_probabilities(), inclusion(law) / 2, atol=1e-9)
    sums = ROWS @ WEIGHTS
    assert_allclose(
        process.linear_statistic(WEIGHTS), [law @ sums, law @ sums**2 - (law @ sums) ** 2]
    )
    with pytest.raises(ValueError, match=r"`exclude`.*disconnected"):
        process.condition(exclude=[9])
    with pytest.raises(ValueError, match="`include` has probability zero"):
        process.condition([4, 5])
    with pytest.raises(ValueError, match="5 edges"):
        process.greedy_mode(3)
    with pytest.raises(ValueError, match="wilson"):
        process.sample(method="prim")


def test_gains_keep_the_units_of_the_weights_under_a_condition():
    process = frozen([(0, 1), (1, 2), (2, 0), (2, 3)], [100, 200, 300, 400])
    assert_allclose(process.condition(exclude=[0]).gains([]), [0, 200, 300, 400])


@pytest.mark.parametrize("method", ["wilson", "aldous_broder"])
def test_frequencies_are_weights_times_effective_resistances(method):
    edges, n_draws = grid(25), 2000
    weights, rows = np.random.default_rng(0).uniform(0.2, 2, len(edges)), incidence(edges)
    laplacian = rows.T * weights @ rows
    expected = weights * np.sum(rows @ np.linalg.inv(laplacian) * rows, axis=1)
    process = frozen(edges, weights)
    assert_allclose(process.inclusion_probabilities(), expected)
    draws = process.sample(n_draws, method=method, random_seed=3)
    log_count = np.linalg.slogdet(laplacian)[1]
    assert_allclose(process.logp(draws[0]), np.log(weights[draws[0]]).sum() - log_count)
    scores = np.bincount(np.concatenate(draws)) - n_draws * expected
    scores /= np.sqrt(n_draws * expected * (1 - expected))
    assert np.abs(scores).max() < stats.norm.isf(1e-4 / len(edges))
    assert 0.9 < scores.std() < 1.1


def test_a_large_graph_stays_sparse():
    process = frozen(grid(150))
    tree = process.sample(random_seed=0)
    assert nx.is_tree(nx.Graph(grid(150)[tree].tolist()))
    cosines = 2 - 2 * np.cos(np.pi * np.arange(150) / 150)  # the spectrum of a path's Laplacian
    log_count = np.log(np.add.outer(cosines, cosines).ravel()[1:]).sum() - np.log(150**2)
    assert_allclose(process.logp(tree), -log_count)
    assert_allclose(process.inclusion_probabilities().sum(), 150**2 - 1)
    with pytest.raises(MemoryError, match="wilson"):
        process.marginal_kernel()


def test_too_much_fill_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "MOST_DENSE_ENTRIES", 200)
    with pytest.raises(MemoryError, match="`edges`"):
        frozen(grid(10)).inclusion_probabilities()


def test_forms_of_a_graph():
    expected, names = inclusion(tree_law(WEIGHTS)), np.array(["1", "01", "NA", "b", "c", "d"])
    table = pd.DataFrame(names[EDGES], index=list("abcdefghij"))
    mixed = [[(1, "1", 2, 3, 4, 5)[node] for node in edge] for edge in EDGES]
    for edges in (table, mixed, np.asfortranarray(7 * EDGES - 3), EDGES * 1.0):
        weights = WEIGHTS.copy()
        assert_allclose(frozen(edges, weights).inclusion_probabilities(), expected)
        assert_array_equal(weights, WEIGHTS)
    assert frozen(table).inclusion_probability(["e", "f"]) == 0
    network = nx.MultiGraph()
    for number, (u, v) in enumerate(EDGES):
        network.add_edge((u, "x"), (v, "x"), strength=WEIGHTS[number], number=number)
    order = [number for *_, number in network.edges(data="number")]
    assert_allclose(frozen(network, "strength").inclusion_probabilities(), expected[order])
