"""The frozen laws on a graph: its spanning trees, and the roots of its spanning forests."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pymc_dpp._checks.errors import NoSuchLaw, Unresolved
from pymc_dpp._checks.inputs import agreed_labels, as_count, as_floats, as_positive, item_labels
from pymc_dpp._checks.labels import as_positions
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.finite.processes.base import FiniteProcess
from pymc_dpp.finite.processes.ensembles import FrozenKDPP
from pymc_dpp.finite.solvers.tree import ForestSolver, TreeSolver
from pymc_dpp.finite.trees.graph import Graph, as_graph, as_node_graph, edge_weights

_WIDEST_LOG_RANGE = np.log(1e300)


class FrozenSpanningTree(FiniteProcess):
    """See `SpanningTree`. `sample` also has the methods "wilson" and "aldous_broder"."""

    public_name = "SpanningTree.frozen"
    axes: ClassVar = {"edges": "me", "weights": "m"}
    solver: TreeSolver

    def __init__(self, edges: Any, weights: Any = None) -> None:
        self.graph, weights = as_graph(edges), edge_weights(edges, weights)
        self.solver = _solver(self.graph, _as_weights(weights, self.graph.n_items))
        labels = item_labels(weights, 0, "weights")
        self.labels = agreed_labels({"`edges`": self.graph.labels, "`weights`": labels})

    @cached_property
    def dense(self) -> FrozenKDPP:
        return FrozenKDPP.around(self.solver.dense)

    def inclusion_probability(self, items: Any) -> float:
        """The probability that all of `items` are in the tree."""
        items, law = self._items(items, "items"), self.solver
        parts, joined = self.graph.join(items)
        if not joined.all():
            return 0.0
        log_count = self.density.log_weights[items].sum()
        parts, nodes = pd.factorize(parts)
        if len(nodes) > 1:  # the other edges form a tree of the graph in which these have shrunk
            shrunk = Graph(parts[self.graph.ends], pd.Index(nodes))
            log_count += TreeSolver(shrunk, law.weights).log_normaliser()
        return float(min(np.exp(log_count - law.log_normaliser()), 1.0))

    def gains(self, subset: Any) -> Floats:
        """For every edge, its weight if it forms a forest with these, and otherwise 0."""
        return super().gains(subset) * self.solver.unit

    def greedy_mode(self, size: int | None = None) -> Ints:
        """The most probable tree, which for trees the greedy search is sure to find."""
        if size is not None and as_count(size, "size", 0) != self.density.largest:
            raise ValueError(f"`size` is {size}, but every tree has {self.density.largest} edges.")
        order = np.argsort(-self.solver.weights, kind="stable")
        return as_positions(np.sort(order[self.graph.join(order)[1]]), self.labels)

    def _given(self, include: Ints, exclude: Ints) -> FiniteProcess:
        kept = self.solver.weights > 0
        kept[exclude] = False
        self.graph.require_connected(kept, "Without the edges in `exclude`, the graph")
        if not len(include):
            return FrozenSpanningTree(self.graph, self.solver.weights * self.solver.unit * kept)
        if not (kept[include].all() and self.graph.join(include)[1].all()):
            raise NoSuchLaw("`include` has probability zero: it holds a cycle or a zero weight.")
        return self.dense._given(include, exclude)


class FrozenForestRoots(FiniteProcess):
    """See `ForestRoots`. `labels` holds the nodes, and `sample` also has the method "wilson"."""

    public_name = "ForestRoots.frozen"
    axes: ClassVar = {"edges": "me", "q": "", "weights": "e"}

    def __init__(self, edges: Any, q: Any, weights: Any = None) -> None:
        graph, weights = as_node_graph(edges, weights)
        q, weights = float(as_positive(q, "q", ndim=0)), _as_weights(weights, len(graph.ends))
        trees = _solver(graph.with_sink, np.append(weights, np.full(graph.n_nodes, q)))
        self.labels, self.solver = graph.labels, ForestSolver(graph, weights, q, trees)


def _as_weights(weights: Any, n_edges: int) -> Floats:
    values = np.ones(n_edges) if weights is None else as_floats(weights, "weights", ndim=1)
    if len(values) != n_edges:
        raise ValueError(f"`weights` has {len(values)} entries for {n_edges} edges.")
    if (values < 0).any():
        raise NoSuchLaw(f"`weights` must not be negative, but it holds {values.min():g}.")
    return values


def _solver(graph: Graph, weights: Floats) -> TreeSolver:
    if not weights.all():
        graph.require_connected(weights > 0, "Without the edges of zero `weights`, the graph")
    weights[~graph.proper] = 0.0
    low, high = np.log([weights[weights > 0].min(), weights.max()])
    if high - low > _WIDEST_LOG_RANGE:
        raise Unresolved("`weights` must lie within a factor of 1e300 of each other, or be 0.")
    unit = np.exp((low + high) / 2)  # a common factor changes nothing, but may overflow
    return TreeSolver(graph, weights / unit, unit)
