"""`SpanningTree` as a PyMC distribution."""

import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pymc_dpp as dpp
from tests.graphs import EDGES, STEEP, WEIGHTS, tree_law
from tests.oracles import all_indicators, assert_counts_match, codes

ROWS = all_indicators(len(EDGES))
PATH = [(0, 1), (1, 2)]


def test_batched_draws_and_logp():
    weights = np.stack([WEIGHTS, WEIGHTS[::-1]])
    trees = dpp.SpanningTree.dist(EDGES, weights)
    draws = pm.draw(dpp.SpanningTree.dist(EDGES, weights, size=(10_000, 2)), random_seed=0)
    logp = pm.logp(trees, ROWS[:, None]).eval()
    for row, law in enumerate(map(tree_law, weights)):
        assert_counts_match(codes(draws[:, row]), law)
        assert_allclose(np.exp(logp[:, row]), law)


def test_gradient():
    weights, observed = pt.vector("weights"), ROWS[tree_law() > 0][::7]
    logp = pm.logp(dpp.SpanningTree.dist(EDGES, weights), observed).sum()
    function = pytensor.function([weights], [logp, pt.grad(logp, weights)])
    for values in (WEIGHTS, STEEP):
        expected = observed.sum(axis=0) - len(observed) * tree_law(values) @ ROWS
        assert_allclose(values * function(values)[1], expected, atol=1e-10)
    assert function(-WEIGHTS)[0] == function(WEIGHTS * (np.arange(10) != 9))[0] == -np.inf


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ([(0, 1), (2, 3)], {}, "`edges` is disconnected.*nodes 0 and 2"),
        (nx.disjoint_union(nx.path_graph(3), nx.empty_graph(1)), {}, "disconnected"),
        (PATH, {"weights": [1, 0]}, "zero `weights`.*disconnected"),
        (nx.DiGraph(PATH), {}, "undirected"),
        (np.eye(3), {}, "`edges`.*shape"),
        ([(0, 0)], {}, "two nodes"),
        ([(0, 1), (1, np.nan)], {}, "`edges` has a missing node in row 1"),
        (np.array([(0, 0.5)]), {}, "`edges`.*fractions"),
        (PATH, {"weights": [1, -1]}, "`weights` must not be negative"),
        (PATH, {"weights": [1, np.nan]}, "`weights` has a missing"),
        (PATH, {"weights": [1, 1, 1]}, "`weights` has 3 entries for 2 edges"),
        (PATH, {"weights": [1e-200, 1e200]}, "`weights` must lie within"),
        (nx.Graph(PATH), {"weights": "length"}, "`weights` is 'length'"),
        (PATH, {"weights": pd.Series([1, 2], ["b", "a"]), "dims": "edge"}, "labels"),
        (EDGES, {"dims": "edge"}, "10 items, but 2"),
        (PATH, {"observed": [1, 0]}, "has 2 items"),
    ],
)
def test_errors_when_the_model_is_built(edges, options, message):
    with pm.Model(coords={"edge": ["a", "b"]}), pytest.raises(ValueError, match=message):
        dpp.SpanningTree("tree", edges, **options)


def test_errors_with_tensors():
    with pm.Model():
        weights = pm.Exponential("weights", 1, shape=2)
        with pytest.raises(ValueError, match="disconnected"):
            dpp.SpanningTree("tree", [(0, 1), (2, 3)], weights)
        with pytest.raises(ValueError, match="`weights` must have an entry for each of 10"):
            dpp.SpanningTree("tree", EDGES, weights)
        with pytest.raises(TypeError, match="`edges` must be a constant"):
            dpp.SpanningTree("tree", pm.Data("edges", EDGES))


def test_networkx_is_optional():
    script = (
        "import sys; sys.modules['networkx'] = None; import pymc_dpp as dpp;"
        "assert len(dpp.SpanningTree.frozen([(0, 1)]).sample()) == 1"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
