"""The graph of each law on subsets. A change of basis is held constant, since no law sees it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_dpp._checks.tolerances import RANK_NOISE, SINGULAR
from pymc_dpp.finite.processes.base import FrozenDPP
from pymc_dpp.finite.processes.ensembles import FrozenExtendedLEnsemble, FrozenKDPP, FrozenLEnsemble
from pymc_dpp.finite.processes.projection import FrozenProjectionDPP, FrozenVolumeSampling
from pymc_dpp.finite.processes.trees import FrozenSpanningTree
from pymc_dpp.linalg.unlocked import validity
from pymc_dpp.ops.builder import ProcessBuilder
from pymc_dpp.ops.graphs import lengths_of
from pymc_dpp.ops.subsets import primitives, terms
from pymc_dpp.ops.subsets.arguments import Arguments, has_real_kernel, is_finite_from_zero
from pymc_dpp.ops.subsets.ensembles import Free, ensemble
from pymc_dpp.ops.subsets.matrix import TRUE, KernelGraph, Matrix, identity
from pymc_dpp.ops.subsets.rows import ANY_SIZE, Rows, numbered
from pymc_dpp.ops.subsets.terms import Law, Term, log_or_minus_inf, unless


def _marginal(arguments: Arguments, rows: Rows) -> Law:
    """P(S) = det(I - K) det L_S, with L = (I - K)⁻¹ - I; or as `odds` has it, if there is no L."""
    kernel = arguments.kernel
    if not (kernel.matrix.is_dense or kernel.may_be_skew):
        return _thin_marginal(kernel, rows)
    log_det, odds, _, flips, floor, is_symmetric = primitives.odds(kernel.matrix.dense().left)
    sizes, noise, verdict, _ = primitives.inspect(odds, floor)
    is_undecided = pt.eq(verdict, validity.UNDECIDED)
    is_valid = pt.neq(verdict, validity.INVALID) & ~(is_undecided & is_symmetric)
    if not kernel.matrix.is_dense:
        is_valid &= pt.eq(kernel.verdict, validity.DEFINITE)
    minors = terms.of_minors(KernelGraph(Matrix(odds), sizes, noise, is_learnt=True), rows, flips)
    last = terms.of_sizes(unless(is_undecided, log_det), is_valid, rows)
    return Law([minors, last], pt.where(is_undecided, terms.UNDECIDED, terms.ROUNDING))


def _thin_marginal(kernel: KernelGraph, rows: Rows) -> Law:
    """By Woodbury's identity L is thin too, around the inverse of a small matrix. If K has an
    eigenvalue near 1, that matrix is not inverted: it borders every minor instead."""
    matrix, is_valid = kernel.matrix, pt.eq(kernel.verdict, validity.DEFINITE)
    left, right, main, log_coins, is_sure = matrix.left, matrix.right, None, 0.0, ~TRUE
    if matrix.main is not None:
        is_valid, is_sure = is_valid & (matrix.main <= 1).all(), (matrix.main >= 1).any()
        coins = pt.where(matrix.main < 1, matrix.main, 0.0)
        left, right = (part / (1 - coins)[:, None] for part in (left, right))
        main, log_coins = coins / (1 - coins), pt.log1p(-coins).sum()
    if matrix.is_diagonal:
        minors, log_det = terms.of_items(log_or_minus_inf(main), rows), 0.0
    else:
        log_det, odds, inverse, flips, floor, _ = primitives.odds(core := matrix.right.T @ left)
        _, noise, verdict, _ = primitives.inspect(odds, floor)
        is_valid, is_bordered = is_valid & pt.eq(verdict, validity.DEFINITE), flips.any()
        inner, own = left @ pt.where(is_bordered, 0.0, inverse.T), identity(core)
        sizes = abs(pt.where(is_bordered, left, inner) * right).sum(axis=1)
        whole = Matrix(
            pt.join(0, pt.join(1, inner, left), pt.join(1, -own, own - core)),
            pt.join(0, pt.join(1, right, pt.zeros_like(right)), pt.join(1, 0 * own, own)),
            None if main is None else pt.join(0, main, 0 * floor),
        )
        sizes = pt.join(0, sizes if main is None else sizes + main, pt.ones_like(floor))
        border = pt.full_like(flips, is_bordered)
        minors = terms.of_minors(KernelGraph(whole, sizes, noise, is_learnt=True), rows, border)
        log_det = pt.where(is_bordered, 0.0, log_det)
    return Law([minors, terms.of_sizes(unless(is_sure, log_coins + log_det), is_valid, rows)])


def _whitened(arguments: Arguments, name: str, least_noise: float) -> tuple[Any, ...]:
    """A well conditioned basis of the columns, padded with zeros; its Gram matrix's log-determinant
    and inverse; the rank, which is -1 if an entry is not finite; and whether the rank is clear."""
    columns = arguments.get(name)
    columns = columns[:, None] if columns.ndim == 1 else columns
    fits = abs(columns) < np.inf
    columns = pt.where(fits, columns, 0.0)
    change, rank, is_clear = primitives.whitening(
        columns, max(least_noise, 4 * arguments.rounding(name))
    )
    basis = columns @ change
    log_det, inverse, sensitivity = primitives.invert(
        primitives.gram(basis), numbered(change[0]) >= rank
    )
    log_det = unless(~(sensitivity * RANK_NOISE < 1), log_det)
    return basis, log_det, inverse, pt.where(fits.all(), rank, -1), is_clear


def _projection(arguments: Arguments, rows: Rows) -> Law:
    basis, log_det, _, rank, _ = _whitened(arguments, "features", RANK_NOISE)
    kernel = KernelGraph(Matrix(basis, basis), pt.square(basis).sum(axis=1))
    last = terms.of_sizes(-log_det, pt.eq(rows.sizes, rank), rows)
    return Law([terms.of_minors(kernel, rows), last])


def _volume(arguments: Arguments, rows: Rows) -> Law:
    """The normaliser is det FᵀF times the number of subsets that hold a given basis."""
    basis, log_det, _, rank, _ = _whitened(arguments, "features", RANK_NOISE)
    k, n_items = int(arguments.builder.constants["k"]), arguments.n_items
    counts = (pt.as_tensor(n).astype("float64") for n in (n_items - rank, k - rank, n_items - k))
    others, extra, left_out = (pt.gammaln(count + 1) for count in counts)
    log_normaliser = log_det + others - extra - left_out
    last = terms.of_sizes(-log_normaliser, pt.eq(rows.sizes, k) & (rank >= 0) & (rank <= k), rows)
    return Law([terms.of_volumes(basis, numbered(basis[0]) >= rank, rows), last])


def _extended(arguments: Arguments, rows: Rows) -> Law:
    """The normaliser is det VᵀV times that of L outside the span of V."""
    kernel, matrix = arguments.kernel, arguments.kernel.matrix
    basis, log_det, inverse, rank, is_clear = _whitened(arguments, "basis", SINGULAR)
    outside, width = matrix.projected(basis, basis @ inverse, basis @ inverse), lengths_of(basis)[1]
    size = abs(matrix.left).max() if matrix.is_dense else kernel.sizes.max()
    size = pt.where((size > 0) & (size < np.inf), size, 1.0)
    if matrix.is_dense:
        _, noise, verdict, is_valid = primitives.inspect(outside.left, size[None])
        noise = pt.maximum(noise, 2 * arguments.rounding("L"))
    else:
        noise, verdict, is_valid = RANK_NOISE, kernel.verdict, ~TRUE if kernel.may_be_skew else TRUE
    is_valid &= pt.eq(verdict, validity.DEFINITE) & (rank >= 0) & (pt.eq(rank, width) | ~is_clear)
    log_det = unless(rank < width, log_det)
    free = Free(outside.reduced(), noise, log_det, cancelled=size if matrix.is_dense else None)
    if (k := arguments.get("k")) is None:
        logs, is_possible = -log_det - free.log_normaliser(np.float64(0)), TRUE
    else:
        logs, is_possible = free.at_size(k, width, rows)
    sizes = pt.join(0, pt.full_like(basis[:, 0], size), pt.full_like(basis[0], 1 / size))
    whole = KernelGraph(matrix.bordered(basis), sizes, noise, is_learnt=kernel.is_learnt)
    border = arguments.n_items + numbered(pt.zeros(width))
    last = terms.of_sizes(logs, is_valid & is_possible & (rows.sizes >= width), rows)
    return Law([terms.of_minors(whole, rows, border=border), last])


def _spanning_tree(arguments: Arguments, rows: Rows) -> Law:
    graph = arguments.builder.constants["edges"]
    fits = is_finite_from_zero(weights := arguments.get("weights"))
    weights = pt.where(fits, weights, 0.0)
    proper = weights if graph.proper.all() else weights[np.flatnonzero(graph.proper)]
    log_count = primitives.log_tree_count(proper, graph.ends[graph.proper], *graph.pattern)[0]
    nodes = np.arange(graph.n_nodes)
    forests = Term(
        lambda _, members: primitives.log_forests(graph.ends, nodes, members), (), rows.members
    )
    last = terms.of_sizes(-log_count, fits.all() & pt.eq(rows.sizes, graph.n_nodes - 1), rows)
    return Law([forests, terms.of_items(log_or_minus_inf(weights), rows), last])


_LAWS: dict[type, Callable[[Arguments, Rows], Law]] = {
    FrozenDPP: _marginal,
    FrozenLEnsemble: ensemble,
    FrozenKDPP: ensemble,
    FrozenProjectionDPP: _projection,
    FrozenVolumeSampling: _volume,
    FrozenExtendedLEnsemble: _extended,
    FrozenSpanningTree: _spanning_tree,
}


def has_graph(builder: ProcessBuilder, tensors: Any) -> bool:
    has_mean = "expected_size" in builder.variables or builder.constants.get("expected_size")
    if has_mean and builder.has_costly_normaliser:
        return False  # draws and steps estimate this scale, and all must agree on it
    return builder.frozen in _LAWS and has_real_kernel(builder, tensors)


def _largest_size(arguments: Arguments) -> int:
    """A bound that is known when the graph is built. Under JAX, rows that vary are padded to it."""
    constants, law = arguments.builder.constants, _LAWS[arguments.builder.frozen]
    if "k" in constants:
        return int(constants["k"])
    if law is _spanning_tree:
        return int(constants["edges"].n_nodes - 1)
    if law is _projection:
        return arguments.get("features").type.shape[1] or ANY_SIZE
    matrix = arguments.kernel.matrix
    is_bounded = law is not _extended and not matrix.is_dense and matrix.main is None
    return (is_bounded and matrix.left.type.shape[1]) or ANY_SIZE


def graph_logp(builder: ProcessBuilder, value: Any, tensors: Any) -> Any:
    arguments = Arguments(builder, tensors, value)
    rows = Rows(arguments.fitted(value, "m"), _largest_size(arguments))
    return terms.total(_LAWS[builder.frozen](arguments, rows), arguments, rows)
