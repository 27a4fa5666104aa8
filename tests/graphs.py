"""Small graphs, and the exact laws of their trees."""

import numpy as np

from tests.oracles import all_subsets, exact_det, rational

EDGES = np.array([(0, 1), (1, 2), (2, 3), (3, 0), (0, 2), (2, 0), (3, 3), (3, 4), (4, 1), (4, 5)])
"""With a pair of parallel edges, a loop and a bridge."""
WEIGHTS = np.array([1.0, 2.0, 0.5, 3.0, 1.5, 0.7, 4.0, 1.0, 0.4, 2.0])
STEEP = 10.0 ** np.array([12, 0, 12.2, 0.3, -0.2, 0, 0, -12, -12.3, -5])


def incidence(edges):
    nodes = np.unique(edges)
    return ((edges[:, :1] == nodes) * 1.0 - (edges[:, 1:] == nodes))[:, 1:]


def basis_law(features, weights=None):
    """For features of full column rank, in rational arithmetic."""
    rows, rank = rational(features), features.shape[1]
    weights = rational(np.ones(len(rows)) if weights is None else weights)
    terms = [
        exact_det(rows[subset]) ** 2 * weights[subset].prod() if len(subset) == rank else 0
        for subset in all_subsets(len(rows))
    ]
    total = sum(terms)
    return np.array([float(term / total) for term in terms])


def tree_law(weights=None, edges=EDGES):
    return basis_law(incidence(edges), weights)


def grid(side):
    nodes = np.arange(side**2).reshape(side, side)
    pairs = [(nodes[:, :-1], nodes[:, 1:]), (nodes[:-1], nodes[1:])]
    return np.vstack([np.stack(pair, axis=-1).reshape(-1, 2) for pair in pairs])
