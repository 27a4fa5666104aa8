"""Undirected graphs whose items are their edges, or their nodes."""

from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.inputs import (
    MOST_DENSE_ENTRIES,
    agreed_labels,
    as_vector,
    describe,
    is_symbolic,
    item_labels,
    labels_of,
)
from pymc_dpp._compiled.arrays import Bools, Floats, Ints, Subsets
from pymc_dpp._compiled.jit import compiled, inner
from pymc_dpp._compiled.memo import Memo, PicklesLightly
from pymc_dpp.finite.trees.laplacian import Pattern, elimination_pattern
from pymc_dpp.linalg.unlocked.blocks import padded_members


class Arcs(NamedTuple):
    """Both directions of each edge but the loops. Node v has `starts[v]` to `starts[v + 1]`."""

    starts: Ints
    heads: Ints
    edges: Ints


class Graph(PicklesLightly):
    """A connected graph. `ends` holds positions in `nodes`. Loops and parallel edges may occur."""

    recomputed: ClassVar[tuple[str, ...]] = ("arcs", "pattern")
    has_sink = False
    """Whether the last node is joined to all others."""

    def __init__(self, ends: Ints, nodes: pd.Index, labels: pd.Index | None = None) -> None:
        self.ends, self.nodes, self.labels = np.ascontiguousarray(ends, np.int64), nodes, labels
        self.n_items, self.n_nodes = len(ends), len(nodes)
        self.proper = self.ends[:, 0] != self.ends[:, 1]
        if self.n_nodes < 2:
            raise ValueError("`edges` must join at least two nodes.")
        self.require_connected(self.proper, "The graph in `edges`")

    def require_connected(self, kept: Bools, subject: str) -> None:
        parts = self.join(np.flatnonzero(kept))[0]
        if (apart := parts != parts[0]).any():
            first, second = describe(self.nodes, 0), describe(self.nodes, int(apart.argmax()))
            raise NoSuchLaw(
                f"{subject} is disconnected, so it has no spanning tree: no path joins nodes "
                f"{first} and {second}. Join its parts, or give each a SpanningTree of its own."
            )

    def join(self, edges: Ints) -> tuple[Ints, Bools]:
        """Add edges in turn. Gives the part that holds each node, and which edges joined two."""
        return join_edges(self.ends, self.n_nodes, edges)

    def log_minors(self, subsets: Subsets) -> Floats:
        """0 for a forest, and -inf for a set of edges with a cycle."""
        return log_forests(self.ends, np.arange(self.n_nodes), padded_members(subsets))

    def log_gains(self, edges: Ints) -> Floats:
        """0 for each edge with which these form a forest, and -inf for the others."""
        parts, joined = self.join(edges)
        fits = parts[self.ends[:, 0]] != parts[self.ends[:, 1]]
        fits[edges] = True
        return np.where(fits & joined.all(), 0.0, -np.inf)

    def incidence(self) -> Floats:
        """A row per edge and a column per node but the last. The bases are the spanning trees."""
        if self.n_items * self.n_nodes > MOST_DENSE_ENTRIES:
            raise MemoryError(
                f"This needs a dense matrix of {self.n_items:,} edges by {self.n_nodes:,} nodes, "
                "and the limit is 20,000 × 20,000 entries. Draws by 'wilson', `logp`, inclusion "
                "probabilities and BasisExchange keep the graph sparse."
            )
        matrix, rows = np.zeros((self.n_items, self.n_nodes)), np.arange(self.n_items)
        matrix[rows, self.ends[:, 0]] = 1.0
        matrix[rows, self.ends[:, 1]] -= 1.0
        return matrix[:, :-1]

    @cached_property
    def arcs(self) -> Arcs:
        edges = np.flatnonzero(self.proper)
        tails, heads = self.ends[edges].ravel(), self.ends[edges, ::-1].ravel()
        order = np.argsort(tails, kind="stable")
        return Arcs(np.append(0, np.bincount(tails).cumsum()), heads[order], edges[order // 2])

    @cached_property
    def pattern(self) -> Pattern:
        """Of the edges that are no loops."""
        return elimination_pattern(
            self.ends[self.proper], self.n_nodes, MOST_DENSE_ENTRIES, self.has_sink
        )


class NodeGraph(Graph):
    """A graph whose items are its nodes. It need not be connected."""

    recomputed = (*Graph.recomputed, "with_sink")

    def __init__(self, ends: Ints, nodes: pd.Index) -> None:
        self.ends, self.nodes, self.labels = ends, nodes, nodes
        self.n_items = self.n_nodes = len(nodes)
        self.forests = Memo[Any]()
        """For the solvers, which keep here what depends on the edges' weights alone."""
        if not len(nodes):
            raise ValueError("`edges` must name at least one node.")

    @cached_property
    def with_sink(self) -> Graph:
        """The same with one more node, whose edges to all others come last."""
        spokes = np.column_stack([np.arange(self.n_nodes), np.full(self.n_nodes, self.n_nodes)])
        graph = Graph(np.vstack([self.ends, spokes]), pd.RangeIndex(self.n_nodes + 1))
        graph.has_sink = True
        return graph


def as_graph(edges: Any) -> Graph:
    return edges if isinstance(edges, Graph) else Graph(*_read(edges))


def as_node_graph(edges: Any, weights: Any) -> tuple[NodeGraph, Any]:
    """With the weights of its edges. Nodes that rows name are put in ascending order."""
    if isinstance(edges, NodeGraph):
        return edges, weights
    (ends, nodes, labels), weights = (
        _read(edges, sort=True),
        as_vector(edge_weights(edges, weights)),
    )
    agreed_labels({"`edges`": labels, "`weights`": item_labels(weights, -1, "weights")})
    return NodeGraph(ends, nodes.infer_objects()), weights


def _read(edges: Any, sort: bool = False) -> tuple[Ints, pd.Index, pd.Index | None]:
    """The ends of each edge as positions, the nodes, and the edges' labels."""
    if is_symbolic(edges):
        raise TypeError(
            "`edges` must be a constant. To switch edges off, give them zero `weights`."
        )
    if _is_networkx(edges):
        if edges.is_directed():
            raise ValueError("`edges` must be an undirected graph. Use its `to_undirected()`.")
        numbers = {node: number for number, node in enumerate(edges)}
        ends = np.array([(numbers[u], numbers[v]) for u, v in edges.edges()], dtype=np.int64)
        return ends.reshape(-1, 2), pd.Index(list(numbers), tupleize_cols=False), None
    # Lists go in as objects, or NumPy would turn the node 1 into the node "1".
    pairs = np.asarray(edges, dtype=None if hasattr(edges, "shape") else object)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(
            "`edges` must be a networkx graph, or hold a row of two nodes for each edge, but its "
            f"shape is {pairs.shape}."
        )
    ends, nodes = pd.factorize(pairs.ravel(), sort=sort)
    if (ends < 0).any():
        raise ValueError(f"`edges` has a missing node in row {ends.argmin() // 2}.")
    if pairs.dtype.kind == "f" and (nodes != nodes.round()).any():
        raise ValueError("`edges` must name nodes by whole numbers or by text, not by fractions.")
    return ends.reshape(-1, 2), pd.Index(nodes), item_labels(edges, 0, "edges")


def edge_weights(edges: Any, weights: Any) -> Any:
    """`weights` as it is, unless it names an attribute of a networkx graph's edges."""
    if not isinstance(weights, str):
        _require_order_of_edges(edges, weights)
        return weights
    values = [row[-1] for row in edges.edges(data=weights)] if _is_networkx(edges) else [None]
    if any(value is None for value in values):
        raise ValueError(
            f"`weights` is {weights!r}, so `edges` must be a networkx graph in which every edge "
            "has that attribute."
        )
    return values


def _require_order_of_edges(edges: Any, weights: Any) -> None:
    """Weights that are labelled by pairs of nodes must follow the edges, either way round."""
    labels = labels_of(weights, 0)
    if labels is None or not all(isinstance(label, tuple) for label in labels):
        return
    ends, index = (edges.ends, edges.nodes) if isinstance(edges, Graph) else _read(edges)[:2]
    nodes = index.tolist()
    if not {node for label in labels for node in label[:2]} <= set(nodes):
        return
    for label, (one, other) in zip(labels, ends, strict=False):
        if set(label[:2]) != {nodes[one], nodes[other]}:
            raise ValueError(
                f"`weights` has the label {label!r} where `edges` has "
                f"{(nodes[one], nodes[other])!r}. Put both in one order, or pass a plain array "
                "to pair them by position."
            )


def _is_networkx(value: Any) -> bool:
    return any(kind.__module__ == "networkx.classes.graph" for kind in type(value).__mro__)


@inner
def _part(parts: Ints, node: int) -> int:
    while parts[node] != node:
        parts[node] = parts[parts[node]]
        node = parts[node]
    return node


@compiled
def join_edges(ends: Ints, n_nodes: int, edges: Ints) -> tuple[Ints, Bools]:
    parts, joined = np.arange(n_nodes), np.empty(len(edges), np.bool_)
    for turn, edge in enumerate(edges):
        one, other = _part(parts, ends[edge, 0]), _part(parts, ends[edge, 1])
        parts[max(one, other)], joined[turn] = min(one, other), one != other
    for node in range(n_nodes):
        parts[node] = _part(parts, node)
    return parts, joined


@compiled
def log_forests(ends: Ints, nodes: Ints, members: Ints) -> Floats:
    """0 for each row of edges, padded at its end with -1, that has no cycle. Otherwise -inf."""
    result = np.zeros(len(members))
    for row, edges in enumerate(members):
        size = 0
        for edge in edges:
            size += edge >= 0
        for joined in join_edges(ends, len(nodes), edges[:size])[1]:
            result[row] = result[row] if joined else -np.inf
    return result
