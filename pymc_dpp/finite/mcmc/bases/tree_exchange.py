"""Exchange moves on a spanning tree.

Proposal. Add a uniformly chosen edge from outside the tree. Drop an edge of the cycle that it
closes, perhaps the same one, in proportion to 1 / weight. Under other terms, do so a geometric
number of times.

Acceptance. The ratio of the other terms.

Why it keeps the target. The graph with one cycle is an auxiliary variable, which every tree inside
it picks with the same chance. The drop is a Gibbs draw among those trees, so an exchange is
reversible for the prior, and so is any number of them.
"""

from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.callback import has_failed, log_rest
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, routine
from pymc_dpp._compiled.stream import Stream, below, choose, happens, warm_up
from pymc_dpp.finite.mcmc.chain import BasisChain
from pymc_dpp.finite.mcmc.plan import Plan
from pymc_dpp.finite.processes.trees import FrozenSpanningTree
from pymc_dpp.finite.trees.graph import Arcs

_FURTHER = 0.25
"""The chance of each further exchange in a proposal: a constraint may forbid all single ones."""


class RootedTree(NamedTuple):
    """Rooted at node 0, which is its own parent."""

    ends: Ints
    parents: Ints
    edges: Ints
    """From each node to its parent."""
    places: Ints
    """Where a node stands on one of the `paths`, or -1."""
    paths: Ints


@compiled
def _rooted(arcs: Arcs, ends: Ints, marks: Ints) -> RootedTree:
    n_nodes = len(arcs.starts) - 1
    parents, edges, queue = np.full(n_nodes, -1), np.full(n_nodes, -1), np.zeros(n_nodes, np.int64)
    parents[0], filled = 0, 1
    for turn in range(n_nodes):
        node = queue[turn]
        for arc in range(arcs.starts[node], arcs.starts[node + 1]):
            head = arcs.heads[arc]
            if marks[arcs.edges[arc]] and parents[head] < 0:
                parents[head], edges[head], queue[filled] = node, arcs.edges[arc], head
                filled += 1
    return RootedTree(ends, parents, edges, np.full(n_nodes, -1), np.empty((2, n_nodes), np.int64))


@routine
def _cycle(tree: RootedTree, edge: int) -> tuple[int, int]:
    """Climb from both ends in turn until the paths meet. Returns their numbers of edges."""
    paths, places = tree.paths, tree.places
    one, other = paths[0, 0], paths[1, 0] = tree.ends[edge, 0], tree.ends[edge, 1]
    places[one] = places[other] = left = right = 0
    while True:
        if one:
            one, left = tree.parents[one], left + 1
            paths[0, left] = one
            if places[one] >= 0:
                lengths = left, places[one]
                break
            places[one] = left
        if other:
            other, right = tree.parents[other], right + 1
            paths[1, right] = other
            if places[other] >= 0:
                lengths = places[other], right
                break
            places[other] = right
    for place in range(left + 1):
        places[paths[0, place]] = -1
    for place in range(right + 1):
        places[paths[1, place]] = -1
    return lengths


@inner
def _cycle_edge(tree: RootedTree, left: int, place: int) -> int:
    return tree.edges[tree.paths[0, place] if place < left else tree.paths[1, place - left]]


@inner
def _exchange(tree: RootedTree, marks: Ints, edge: int, left: int, place: int) -> None:
    """Drop the cycle's edge at `place`, and hang what that cuts off from `edge` instead."""
    marks[edge], marks[_cycle_edge(tree, left, place)] = 1, 0
    side, last = (0, place) if place < left else (1, place - left)
    parent = tree.paths[1 - side, 0]
    for step in range(last + 1):
        node = tree.paths[side, step]
        tree.parents[node], parent = parent, node
        tree.edges[node], edge = edge, tree.edges[node]


@routine
def _restore(tree: RootedTree, marks: Ints, dropped: int, added: int) -> None:
    left, place = _cycle(tree, dropped)[0], 0
    while _cycle_edge(tree, left, place) != added:
        place += 1
    _exchange(tree, marks, dropped, left, place)


@compiled
def _run(
    stream: Stream,
    tree: RootedTree,
    weights: Floats,
    moves: int,
    table: Ints,
    marks: Ints,
    draws: Ints,
) -> Floats:
    """Given the cycle, the edge to drop has odds 1 / weight: a Gibbs move for the prior."""
    warm_up(stream)
    spare = np.flatnonzero((marks == 0) & (weights > 0))
    odds, history = np.empty(len(tree.parents)), np.empty((len(tree.parents), 2), np.int64)
    acceptance, rest = np.zeros(len(draws)), log_rest(table)
    for draw in range(len(draws)):
        for _ in range(moves if len(spare) else 0):
            allow_interrupt()
            count = 0
            for _ in range(len(history)):
                slot = below(stream, len(spare))
                edge = spare[slot]
                left, right = _cycle(tree, edge)
                total = odds[left + right] = 1 / weights[edge]
                for place in range(left + right):
                    odds[place] = 1 / weights[_cycle_edge(tree, left, place)]
                    total += odds[place]
                place = choose(stream, odds[: left + right + 1], total)
                if place < left + right:
                    spare[slot] = _cycle_edge(tree, left, place)
                    _exchange(tree, marks, edge, left, place)
                    history[count, 0], history[count, 1] = slot, edge
                    count += 1
                if not len(table) or not happens(stream, _FURTHER):
                    break
            if count and len(table):
                proposed = log_rest(table)
                if has_failed(table):
                    return acceptance
                if happens(stream, np.exp(proposed - rest)):
                    rest = proposed
                else:
                    while count:
                        count -= 1
                        slot, edge = history[count, 0], history[count, 1]
                        _restore(tree, marks, spare[slot], edge)
                        spare[slot] = edge
            acceptance[draw] += count > 0
        for node in range(1, len(tree.edges)):
            draws[draw, node - 1] = tree.edges[node]
    return acceptance / moves


class TreeExchange(BasisChain):
    """A move costs the length of its cycle, and one call to the rest of the model."""

    @property
    def _prior(self) -> FrozenSpanningTree:
        assert isinstance(self.target.prior, FrozenSpanningTree)
        return self.target.prior

    def own_cost(self, plan: Plan) -> float:
        return 100 + 5 * self._prior.graph.n_nodes**0.5

    def _move(
        self, stream: Stream, members: Ints, moves: int, table: Ints, marks: Ints, draws: Ints
    ) -> Floats:
        tree = _rooted(self._prior.graph.arcs, self._prior.graph.ends, marks)
        return _run(stream, tree, self._prior.solver.weights, moves, table, marks, draws)
