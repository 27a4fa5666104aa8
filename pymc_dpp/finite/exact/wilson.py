"""Spanning trees from loop-erased random walks (Wilson 1996)."""

import numpy as np

from pymc_dpp.finite.exact.walk import Walk, next_arc, typical_node
from pymc_dpp.linalg.arrays import Bools
from pymc_dpp.linalg.jit import allow_interrupt, compiled
from pymc_dpp.linalg.stream import Stream, warm_up


@compiled
def by_wilson(stream: Stream, walk: Walk, most_steps: int, rows: Bools) -> int:
    """Mark a tree in each row, until one takes over `most_steps`. Returns how many are done.

    The erased loops are independent of the tree, so giving up on a slow one biases nothing.
    """
    warm_up(stream)
    n_nodes = len(walk.visits)
    exits, reached = np.empty(n_nodes, np.int64), np.empty(n_nodes, np.bool_)
    for row in range(len(rows)):
        reached[:], steps = False, 0
        reached[typical_node(stream, walk)] = True
        for start in range(n_nodes):
            node = start
            while not reached[node]:  # a later exit overwrites an earlier, which erases the loop
                exits[node] = arc = next_arc(stream, walk, node)
                node = walk.heads[arc]
                steps += 1
                if steps % 2**20 == 0:
                    allow_interrupt()
                if steps > most_steps:
                    return row
            node = start
            while not reached[node]:
                reached[node] = rows[row, walk.edges[exits[node]]] = True
                node = walk.heads[exits[node]]
    return len(rows)
