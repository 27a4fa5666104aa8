"""Walker's alias tables: a draw from the squares of a column in constant time."""

import numpy as np

from pymc_dpp.linalg.arrays import Floats
from pymc_dpp.linalg.jit import compiled, inner
from pymc_dpp.linalg.stream import Stream, uniform

_MOST_CELLS = 2**24


@inner
def _rows_per_cell(vectors: Floats) -> int:
    """Neighbouring rows share a cell when that keeps the tables small."""
    return 1 + vectors.size // _MOST_CELLS


@compiled
def alias_tables(vectors: Floats) -> Floats:
    """One table per column. A cell holds its alias plus half the chance of keeping the cell."""
    n_items, n_vectors = vectors.shape
    group = _rows_per_cell(vectors)
    n_cells = (n_items + group - 1) // group
    tables = np.zeros((n_vectors, n_cells))
    for item in range(n_items):
        cell = item // group
        for vector in range(n_vectors):
            tables[vector, cell] += vectors[item, vector] ** 2
    order = np.empty(n_cells, np.int64)
    for vector in range(n_vectors):
        table = tables[vector]
        scale = n_cells / table.sum()
        # Light cells stack up from the front of `order`, and heavy ones from its back.
        n_light, first_heavy, heaviest = 0, n_cells, 0
        for cell in range(n_cells):
            table[cell] *= scale
            if table[cell] > table[heaviest]:
                heaviest = cell
            if table[cell] < 1:
                order[n_light] = cell
                n_light += 1
            else:
                first_heavy -= 1
                order[first_heavy] = cell
        while n_light > 0:
            n_light -= 1
            light = order[n_light]
            if first_heavy == n_cells:  # only rounding is left to give away
                table[light] = heaviest + table[light] / 2
                continue
            heavy = order[first_heavy]
            table[heavy] -= 1 - table[light]
            table[light] = heavy + table[light] / 2
            if table[heavy] < 1:
                order[n_light] = heavy
                n_light += 1
                first_heavy += 1
        for position in range(first_heavy, n_cells):
            table[order[position]] = order[position]
    return tables


@inner
def draw_row(stream: Stream, vectors: Floats, tables: Floats, vector: int) -> int:
    """A row, with probability equal to its squared entry in column `vector`."""
    cell = int(uniform(stream) * tables.shape[1])
    entry = tables[vector, cell]
    alias = int(entry)
    cell = cell if uniform(stream) < 2 * (entry - alias) else alias
    group = _rows_per_cell(vectors)
    if group == 1:
        return cell
    chosen, total = cell * group, 0.0
    for item in range(cell * group, min((cell + 1) * group, len(vectors))):
        weight = vectors[item, vector] ** 2
        total += weight
        if uniform(stream) * total < weight:
            chosen = item
    return chosen
