"""The random walk that leaves a node by an edge chosen in proportion to its weight."""

from typing import NamedTuple

import numpy as np

from pymc_dpp.finite.graph import Arcs
from pymc_dpp.linalg.arrays import Floats, Ints
from pymc_dpp.linalg.jit import compiled, inner
from pymc_dpp.linalg.stream import Stream, below, uniform


class Walk(NamedTuple):
    starts: Ints
    heads: Ints
    edges: Ints
    chances: Floats
    """Running sums over the arcs of each node, which end in 1. Empty if all weights are equal."""
    visits: Floats
    """Running sums of the nodes' total weights, to which the walk's visits are proportional."""


@compiled
def make_walk(arcs: Arcs, weights: Floats) -> Walk:
    starts, heads, edges = arcs
    chances, totals = weights[edges], np.empty(len(starts) - 1)
    even = chances.min() == chances.max()
    for node in range(len(totals)):
        for arc in range(starts[node] + 1, starts[node + 1]):
            chances[arc] += chances[arc - 1]
        totals[node] = chances[starts[node + 1] - 1]
        for arc in range(starts[node], starts[node + 1]):
            chances[arc] /= totals[node]
    return Walk(starts, heads, edges, chances[: 0 if even else len(chances)], totals.cumsum())


@inner
def _first_above(values: Floats, low: int, high: int, level: float) -> int:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] > level:
            high = middle
        else:
            low = middle + 1
    return low


@inner
def typical_node(stream: Stream, walk: Walk) -> int:
    return _first_above(walk.visits, 0, len(walk.visits) - 1, uniform(stream) * walk.visits[-1])


@inner
def next_arc(stream: Stream, walk: Walk, node: int) -> int:
    start, stop = walk.starts[node], walk.starts[node + 1]
    if len(walk.chances):
        return _first_above(walk.chances, start, stop - 1, uniform(stream))
    return start + below(stream, stop - start)
