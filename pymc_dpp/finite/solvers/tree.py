"""Draws, marginals and the normaliser of a graph's spanning trees, and of its forests' roots."""

from functools import cached_property

import numpy as np
import scipy

from pymc_dpp._checks.errors import Unresolved
from pymc_dpp._checks.inputs import MOST_DENSE_ENTRIES, require_dense_fit
from pymc_dpp._checks.tolerances import SIX_DIGITS
from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints, Subsets, log_or_minus_inf
from pymc_dpp._compiled.stream import new_stream
from pymc_dpp._compiled.waiting import batches
from pymc_dpp.finite.density import Density
from pymc_dpp.finite.exact.intermediate import BLOCK_METHODS, BlockSampler
from pymc_dpp.finite.solvers.base import FACTORED_METHODS, Solver
from pymc_dpp.finite.solvers.samplers import Sampler, SpectralSampler
from pymc_dpp.finite.solvers.spectral import SpectralSolver
from pymc_dpp.finite.trees.graph import Graph, NodeGraph, join_edges
from pymc_dpp.finite.trees.laplacian import eliminate, log_rooted_forests, resistances
from pymc_dpp.finite.trees.walks import Walk, by_aldous_broder, by_wilson, make_walk
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.bordered import Bordered
from pymc_dpp.linalg.picks import pick
from pymc_dpp.linalg.spectrum import Spectrum
from pymc_dpp.linalg.structured import Full

MOST_STEPS = 2**32
_WALKS = {"auto": by_wilson, "wilson": by_wilson, "aldous_broder": by_aldous_broder}
_SPARSE = "Draws, `logp` and `inclusion_probabilities` keep the graph sparse."


class TreeSolver(Solver):
    """The edges have `weights` times `unit`. Only `dense` makes the graph dense."""

    methods = ("wilson", "aldous_broder", *FACTORED_METHODS, *BLOCK_METHODS)

    def __init__(self, graph: Graph, weights: Floats, unit: float = 1.0) -> None:
        self.graph, self.weights, self.unit = graph, weights, unit
        self.n_items, self.k = graph.n_items, graph.n_nodes - 1

    @cached_property
    def density(self) -> Density:
        """On a large graph the normaliser costs more than a draw, so it waits until it is read."""
        size = self.graph.n_nodes - 1
        log_weights = log_or_minus_inf(self.weights)
        return Density(log_weights, self.graph, self.log_normaliser, NO_ITEMS, size, size)

    @cached_property
    def dense(self) -> SpectralSolver:
        """The same law, on the rows of the incidence matrix."""
        kernel = LowRank(self.graph.incidence())
        return SpectralSolver(kernel, np.sqrt(self.weights), NO_ITEMS, k=self.k)

    @cached_property
    def sampler(self) -> Sampler:
        return self.dense.sampler

    @cached_property
    def blocks(self) -> BlockSampler:
        return self.dense.blocks

    @cached_property
    def _walk(self) -> Walk:
        return make_walk(self.graph.arcs, self.weights)

    @cached_property
    def _eliminated(self) -> tuple[Floats, Floats]:
        return eliminate(self.graph.pattern, self.weights[self.graph.proper])

    def log_normaliser(self) -> float:
        return float(np.log(self._eliminated[1]).sum())

    @cached_property
    def resistances(self) -> Floats:
        across = np.zeros(self.graph.n_items)
        across[self.graph.proper] = resistances(self.graph.pattern, *self._eliminated)
        return across

    def draw(self, rng: np.random.Generator, n_draws: int, method: str = "auto") -> Subsets:
        if method not in _WALKS:
            return super().draw(rng, n_draws, method)
        entries = self.graph.n_items * self.graph.n_nodes
        # Heavy edges can trap a walk. It then gets about as long as the dense draw would take.
        can_switch = method == "auto" and entries <= MOST_DENSE_ENTRIES
        most_steps = 10**5 + entries * self.graph.n_nodes // 16 if can_switch else MOST_STEPS
        parts = []
        for count in batches(n_draws, 2**20 // self.n_items + 1, "Drawing"):
            rows = np.zeros((count, self.n_items), dtype=bool)
            done = _WALKS[method](new_stream(rng), self._walk, most_steps, rows)
            parts.append(Subsets.from_indicators(rows[:done]))
            n_draws -= done
            if done < count:
                if not can_switch:
                    raise RuntimeError(
                        f"A random walk found no tree in {most_steps:,} steps: heavy edges or long "
                        "paths trap it. Bring the `weights` closer together, or use `method` "
                        "'auto' if edges times nodes is at most 20,000 × 20,000."
                    )
                parts.append(super().draw(rng, n_draws))
                break
        return Subsets.join(parts)

    def inclusion_probabilities(self) -> Floats:
        return (self.weights * self.resistances).clip(0.0, 1.0)

    def rough_inclusion(self) -> Floats:
        allowed = self.weights > 0
        return allowed * (self.density.largest / allowed.sum())

    def size_probabilities(self) -> Floats:
        return np.eye(1, self.n_items + 1, self.graph.n_nodes - 1)[0]


class Forests(Bordered):
    """The minor of some roots is the total weight of their forests, with weights over `unit`.

    That needs no dense matrix. Chains and gains read it, up to a constant, as a minor of the
    Laplacian's pseudo-inverse, bordered by the indicators of the graph's parts.
    """

    def __init__(self, graph: NodeGraph, weights: Floats) -> None:
        self._with_sink, self.n_nodes = graph.with_sink, graph.n_nodes
        self._proper = self._with_sink.proper[: len(weights)]
        self._ends, weights = graph.ends[self._proper], weights[self._proper]
        joined = join_edges(self._ends, self.n_nodes, np.flatnonzero(weights))[0]
        self._parts = np.unique(joined, return_inverse=True)[1]
        self.n_parts = int(self._parts.max()) + 1
        degrees = np.bincount(self._ends.ravel(), weights.repeat(2), self.n_nodes)
        self.unit = float(np.median(degrees[degrees > 0])) if degrees.any() else 1.0
        self._weights, self.degrees = weights / self.unit, degrees / self.unit

    def _count(self, subsets: Subsets, factors: Floats) -> tuple[Floats, Floats]:
        pattern = self._with_sink.pattern
        return log_rooted_forests(pattern, self._ends, self._weights, *subsets, factors)

    def log_minors(self, subsets: Subsets) -> Floats:
        return self._count(subsets, np.empty(0))[0]

    def gradient(self, subsets: Subsets, factors: Floats) -> Floats:
        """Of Σ factor · log-minor, in each edge's weight."""
        slopes = np.zeros(len(self._proper))
        slopes[self._proper] = self._count(subsets, factors)[1] / self.unit
        return slopes

    def log_gains(self, subset: Ints) -> Floats:
        bare = np.setdiff1d(self._parts, self._parts[subset])
        if not len(bare):
            return super().log_gains(subset)
        return np.where((self._parts == bare[0]) & (len(bare) == 1), np.inf, -np.inf)

    def grounded(self) -> tuple[Ints, Full]:
        """The first node of each part, and the matrix whose minors add further roots to those."""
        first = np.unique(self._parts, return_index=True)[1]
        matrix = self.core.values - self.core.values[first[self._parts]]
        return first, Full.of(matrix - matrix[:, first[self._parts]])

    @cached_property
    def eigenpairs(self) -> tuple[Floats, Floats]:
        """Of the Laplacian, in ascending order. Each part has an eigenvalue of exactly 0."""
        require_dense_fit((self.n_nodes, self.n_nodes), "the Laplacian", _SPARSE)
        half = scipy.sparse.coo_array((self._weights, tuple(self._ends.T)), (self.n_nodes,) * 2)
        laplacian = scipy.sparse.csgraph.laplacian(half + half.T).toarray()
        values, vectors = np.linalg.eigh(laplacian)
        if self.n_parts < self.n_nodes and values[self.n_parts] < SIX_DIGITS * values[-1]:
            raise Unresolved(f"The `weights` are too uneven for a dense Laplacian. {_SPARSE}")
        values[: self.n_parts] = 0.0
        return values, vectors

    @cached_property
    def core(self) -> Full:  # type: ignore[override]
        values, vectors = (part[..., self.n_parts :] for part in self.eigenpairs)
        return Full.of((vectors / values) @ vectors.T)

    @cached_property
    def right(self) -> Floats:  # type: ignore[override]
        require_dense_fit((self.n_nodes, self.n_parts), "the indicators of the parts", _SPARSE)
        return np.eye(self.n_parts)[self._parts]

    @property
    def left(self) -> Floats:  # type: ignore[override]
        return self.right

    @property
    def corner(self) -> Floats:  # type: ignore[override]
        return np.zeros((self.n_parts, self.n_parts))


class ForestSolver(Solver):
    """Join every node to one more, the sink, with weight q. A rooted forest is then a spanning
    tree, and its roots are the sink's neighbours.

    `trees` are those of that graph, whose edges to the sink come last.
    """

    methods = ("wilson", *FACTORED_METHODS)

    def __init__(self, graph: NodeGraph, weights: Floats, q: float, trees: TreeSolver) -> None:
        self._graph, self._weights, self._q, self._trees = graph, weights, q, trees
        self.n_items = graph.n_nodes

    @cached_property
    def _forests(self) -> Forests:
        """Laws that differ only in q share them, and so share their minors."""
        graph, weights = self._graph, self._weights
        return graph.forests.get([weights], lambda: Forests(graph, weights))

    @cached_property
    def density(self) -> Density:
        forests, sizes = self._forests, (self._forests.n_parts, self.n_items)
        log_weights = np.full(self.n_items, np.log(self._q / forests.unit))
        return Density(log_weights, forests, self._log_normaliser, NO_ITEMS, *sizes)

    def _log_normaliser(self) -> float:
        change_of_unit = self.n_items * np.log(self._trees.unit / self._forests.unit)
        return self._trees.log_normaliser() + float(change_of_unit)

    @cached_property
    def sampler(self) -> SpectralSampler:
        values, vectors = self._forests.eigenpairs
        logits = self.density.log_weights - log_or_minus_inf(values)
        return SpectralSampler(Spectrum(logits, vectors), None, logits)

    def draw(self, rng: np.random.Generator, n_draws: int, method: str = "auto") -> Subsets:
        if method in FACTORED_METHODS:
            return super().draw(rng, n_draws, method)
        n_edges, parts = self._trees.n_items - self.n_items, []
        for count in batches(n_draws, 2**20 // self.n_items + 1, "Drawing"):
            trees = self._trees.draw(rng, count, method)
            to_sink = trees.items >= n_edges
            offsets = np.append(0, to_sink.cumsum())[trees.offsets]
            parts.append(Subsets(trees.items[to_sink] - n_edges, offsets))
        return Subsets.join(parts)

    def inclusion_probabilities(self) -> Floats:
        return self._trees.inclusion_probabilities()[-self.n_items :]

    def rough_inclusion(self) -> Floats:
        q = self._q / self._forests.unit
        return np.maximum(q / (q + self._forests.degrees), 1 / self.n_items)

    def quick_mode(self, size: int | None) -> Ints | None:
        """Within a part, all single roots are equally likely."""
        first, matrix = self._forests.grounded()
        if size is not None and not len(first) <= size <= self.n_items:
            return None
        log_weights = self.density.log_weights.copy()
        log_weights[first] = -np.inf
        needed = np.zeros(self.n_items) if size is None else np.full(size - len(first), -np.inf)
        return np.sort(np.append(first, pick(matrix, log_weights, NO_ITEMS, needed)[0]))

    def gradient(self, name: str, subsets: Subsets, weights: Floats) -> Floats:
        """The derivative of the log of a count of trees in an edge's weight is its resistance."""
        expected = weights.sum() * self._trees.resistances / self._trees.unit
        if name == "q":
            return weights @ subsets.sizes / self._q - expected[-self.n_items :].sum()
        return self._forests.gradient(subsets, weights) - expected[: -self.n_items]
