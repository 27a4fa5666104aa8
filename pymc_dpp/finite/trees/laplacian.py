"""The weighted count of a sparse graph's spanning trees, and its effective resistances.

Removing a node joins its neighbours pairwise, and divides the count by the node's total weight.
That is Gaussian elimination of the Laplacian with no subtraction, so weights may be of any sizes.
"""

from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner


class Pattern(NamedTuple):
    """Node k, when its turn comes, has the links `starts[k]` to `starts[k + 1]`."""

    starts: Ints
    others: Ints
    """The later node of each link, ascending for each k."""
    links: Ints
    """The link of each edge."""


def elimination_pattern(ends: Ints, n_nodes: int, most_links: int, has_sink: bool) -> Pattern:
    """For a connected graph without loops, in an order of minimum degree.

    A sink is the last node, and is joined to all others. It stays last: ordering it is quadratic.
    """
    count = n_nodes - has_sink
    among = ends[(ends < count).all(axis=1)]
    half = scipy.sparse.coo_array((np.ones(len(among)), tuple(among.T)), (count, count))
    both = (half + half.T).tocsc()
    matrix = scipy.sparse.csc_matrix(scipy.sparse.diags_array(both.sum(axis=0) + 1.0) - both)
    # SciPy offers the order only with a factorisation, so ask for one that drops everything.
    options = {"SymmetricMode": True}
    turns = scipy.sparse.linalg.spilu(
        matrix, 1.0, 1.0, permc_spec="MMD_AT_PLUS_A", options=options
    ).perm_c
    early, late = np.sort(np.append(turns, count).astype(np.int64)[ends], axis=1).T.copy()
    pattern = _fill_in(early, late, np.argsort(late), n_nodes, most_links)
    if pattern.starts[-1] > most_links:
        raise MemoryError(
            f"Counting the trees of `edges` needs more than {most_links:,} links, since the graph "
            "has no small cuts. The draws of a frozen process need no count."
        )
    return pattern


@compiled
def _fill_in(early: Ints, late: Ints, order: Ints, n_nodes: int, most_links: int) -> Pattern:
    """A node is linked to those on the paths up the elimination tree from its neighbours."""
    parents, starts = np.full(n_nodes, -1), np.zeros(n_nodes + 1, np.int64)
    others, links, total = np.empty(0, np.int64), np.empty(len(early), np.int64), 0
    for writing in (False, True):
        seen, counts = np.full(n_nodes, -1), np.zeros(n_nodes, np.int64)
        for edge in order:
            node, top = early[edge], late[edge]
            while node != top and seen[node] != top:
                if writing:
                    others[starts[node] + counts[node]] = top
                seen[node] = top
                counts[node] += 1
                if parents[node] < 0:
                    parents[node] = top
                node = parents[node]
                total += not writing
            links[edge] = starts[early[edge]] + counts[early[edge]] - 1
            if total > most_links:
                starts[-1] = total
                return Pattern(starts, others, links)
        if not writing:
            starts[1:] = counts.cumsum()
            others = np.empty(total, np.int64)
    return Pattern(starts, others, links)


@inner
def _seek(others: Ints, link: int, node: int) -> int:
    while others[np.uint64(link)] != node:
        link += 1
    return link


@compiled
def eliminate(pattern: Pattern, weights: Floats, has_lock: bool = True) -> tuple[Floats, Floats]:
    """Each link's share of its node's weight, and those weights, whose product is the count."""
    starts, others, links = pattern
    shares, totals = np.zeros(len(others)), np.empty(len(starts) - 2)
    for edge in range(len(links)):
        shares[links[edge]] += weights[edge]
    for node in range(len(totals)):
        if has_lock:
            allow_interrupt()
        stop = starts[node + 1]
        totals[node] = shares[starts[node] : stop].sum()
        for first in range(starts[node], stop):
            shares[first] /= totals[node]
            link = starts[others[first]]
            for second in range(first + 1, stop):
                link = _seek(others, link, others[second])
                shares[link] += shares[first] * shares[second]
    return shares, totals


@compiled
def resistances(pattern: Pattern, shares: Floats, totals: Floats, has_lock: bool = True) -> Floats:
    """Across each edge: the derivative of the log-count, by undoing the eliminations.

    Times the edge's weight, no term exceeds 1, so inclusion probabilities are right to rounding.
    """
    starts, others, links = pattern
    across = np.zeros(len(others))
    for node in range(len(totals) - 1, -1, -1):
        if has_lock:
            allow_interrupt()
        stop, among = starts[node + 1], 0.0
        for first in range(starts[node], stop):
            link, later = starts[others[first]], 0.0
            for second in range(first + 1, stop):
                link = _seek(others, link, others[second])
                later += shares[second] * across[link]
                across[second] += shares[first] * across[link]
            across[first] += later
            among += shares[first] * later
        across[starts[node] : stop] += 1 / totals[node] - among
    return across[links]


@compiled
def log_rooted_forests(
    pattern: Pattern, ends: Ints, weights: Floats, roots: Ints, offsets: Ints, factors: Floats
) -> tuple[Floats, Floats]:
    """For each set of roots, the log of the total weight of their forests.

    Those are the trees once the roots have shrunk into the sink, whose edges come last in
    `pattern`. Given `factors`, the second result is the gradient of Σ factor · log in `weights`.
    """
    n_edges, n_nodes = len(ends), len(pattern.starts) - 2
    logs, slopes = np.empty(len(offsets) - 1), np.zeros(n_edges)
    images = np.empty(n_edges, np.int64)
    for subset in range(len(logs)):
        is_root, shrunk = np.zeros(n_nodes, np.bool_), np.zeros(n_edges + n_nodes)
        for root in roots[offsets[subset] : offsets[subset + 1]]:
            is_root[root], shrunk[n_edges + root] = True, 1.0
        for edge in range(n_edges):
            one, other = ends[edge, 0], ends[edge, 1]
            images[edge] = edge
            if is_root[one] and is_root[other]:
                images[edge] = -1
                continue
            if is_root[one] or is_root[other]:
                images[edge] = n_edges + (other if is_root[one] else one)
            shrunk[images[edge]] += weights[edge]
        shares, totals = eliminate(pattern, shrunk)
        logs[subset] = _log_product(totals)
        if len(factors):
            across = resistances(pattern, shares, totals)
            for edge in range(n_edges):
                slopes[edge] += factors[subset] * across[images[edge]] if images[edge] >= 0 else 0.0
    return logs, slopes


@inner
def _log_product(totals: Floats) -> float:
    """-inf if a node has no weight left, so that there is no tree."""
    log_product = 0.0
    for total in totals:
        if not total > 0:
            return -np.inf
        log_product += np.log(total)
    return log_product


@compiled
def log_tree_count(
    weights: Floats, ends: Ints, starts: Ints, others: Ints, links: Ints
) -> tuple[float, Floats, Floats]:
    """For a PyTensor graph, so without the interpreter's lock. NaN if no tree has any weight.

    The last three arguments are the `Pattern`, and the last two results are those of `eliminate`.
    """
    shares, totals = eliminate(Pattern(starts, others, links), weights, False)
    log_count = _log_product(totals)
    return log_count if abs(log_count) < np.inf else np.nan, shares, totals


@compiled
def log_tree_count_gradient(
    weights: Floats,
    ends: Ints,
    starts: Ints,
    others: Ints,
    links: Ints,
    log_count: float,
    shares: Floats,
    totals: Floats,
    weight: float,
) -> Floats:
    slopes = resistances(Pattern(starts, others, links), shares, totals, False)
    for edge in range(len(slopes)):
        slopes[edge] = weight * slopes[edge] if abs(log_count) < np.inf else 0.0
    return slopes
