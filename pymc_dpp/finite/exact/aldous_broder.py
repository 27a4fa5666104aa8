"""Spanning trees from the edges by which a walk first enters nodes (Aldous 1990, Broder 1989)."""

import numpy as np

from pymc_dpp.finite.exact.walk import Walk, next_arc, typical_node
from pymc_dpp.linalg.arrays import Bools
from pymc_dpp.linalg.jit import allow_interrupt, compiled
from pymc_dpp.linalg.stream import Stream, warm_up


@compiled
def by_aldous_broder(stream: Stream, walk: Walk, most_steps: int, rows: Bools) -> int:
    """Mark a tree in each row, until one takes over `most_steps`. Returns how many are done.

    The length of the walk depends on the tree, so a caller must not try again after a failure.
    """
    warm_up(stream)
    reached = np.empty(len(walk.visits), np.bool_)
    for row in range(len(rows)):
        node, missing = typical_node(stream, walk), len(reached) - 1
        reached[:], steps = False, 0
        reached[node] = True
        while missing:
            arc = next_arc(stream, walk, node)
            node = walk.heads[arc]
            if not reached[node]:
                reached[node] = rows[row, walk.edges[arc]] = True
                missing -= 1
            steps += 1
            if steps % 2**20 == 0:
                allow_interrupt()
            if steps > most_steps:
                return row
    return len(rows)
