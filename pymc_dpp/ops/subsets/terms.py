"""A log-probability as a sum of terms, each an Op on a stack of laws and on lists of members.

A sum that cannot be computed is an error, since -inf would cut off the posterior.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import node_rewriter

from pymc_dpp._checks.errors import Unresolved
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.linalg.unlocked.validity import MOST_ENUMERATED
from pymc_dpp.ops import host
from pymc_dpp.ops.graphs import lengths_of
from pymc_dpp.ops.numba_internals import EVALUATIONS, count_evaluation
from pymc_dpp.ops.pytensor_internals import (
    NumbaOp,
    register_numba,
    rewrite_before_backends,
)
from pymc_dpp.ops.subsets import primitives
from pymc_dpp.ops.subsets.arguments import Arguments
from pymc_dpp.ops.subsets.matrix import KernelGraph
from pymc_dpp.ops.subsets.rows import Rows, numbered

_MOST_DENSIFIED = 2**22
ROUNDING, UNDECIDED, HIDDEN_SIZES, UNKNOWN_SIZES = range(4)
_MESSAGES = (
    "The kernel is singular to within rounding, on a subset or at the size or scale that is asked "
    "of it, so the probability is unknown. Add to the kernel's diagonal, or keep its parameters "
    "where it is less smooth and its items less unequal.",
    f"The kernel is not symmetric, and its validity cannot be decided. Beyond {MOST_ENUMERATED} "
    "items such a kernel is accepted if L + Lᵀ is positive semi-definite, or ‖2K - I‖₂ ≤ 1.",
    "`size_prior` has weight above the size at which the eigenvalues of `L` are lost in rounding. "
    "Add to the diagonal of `L`, or keep the prior lower.",
    "With a `size_prior` and random arguments, L + Lᵀ must be positive semi-definite, since the "
    "sizes that other kernels allow are unknown. Use `expected_size`.",
)
_FAILURES: deque[int] = deque()
"""The evaluations at which the latest came."""


class Term(NamedTuple):
    """`finish(op(*stacks of the arrays, which, members))`, or NaN where that is unknown."""

    op: Any
    arrays: tuple[Any, ...]
    members: Any
    finish: Callable[[Any], Any] = lambda values: values


class Law(NamedTuple):
    terms: list[Term]
    reason: Any = ROUNDING
    """Why a term would be NaN."""


def log_or_minus_inf(x: Any) -> Any:
    """With a gradient of 0 at 0."""
    return pt.where(x > 0, pt.log(pt.where(x > 0, x, 1.0)), -np.inf)


def unless(is_doubtful: Any, value: Any) -> Any:
    return value + pt.where(is_doubtful, np.nan, 0.0)


def of_items(log_weights: Any, rows: Rows) -> Term:
    return Term(primitives.totals, (log_weights,), rows.members)


def of_sizes(logs: Any, is_possible: Any, rows: Rows) -> Term:
    """For each of `rows.sizes`."""
    logs = pt.where(is_possible, logs, -np.inf) + pt.zeros_like(rows.sizes, dtype="float64")
    return Term(primitives.totals, (logs,), rows.places[:, None])


def with_items(items: Any, members: Any) -> Any:
    return pt.join(1, items + pt.zeros((lengths_of(members)[0], 1), "int64"), members)


def of_included(mask: Any, rows: Rows) -> Term:
    """An extra item, which every subset holds, takes away the number that are required."""
    counts = pt.join(0, mask, -mask.sum(keepdims=True))
    members = with_items(pt.as_tensor([lengths_of(mask)[0]]), rows.members)
    return Term(
        primitives.totals, (counts,), members, lambda excess: pt.where(excess < 0, -np.inf, 0.0)
    )


def of_minors(kernel: KernelGraph, rows: Rows, flips: Any = None, border: Any = None) -> Term:
    """Under a fixed kernel, a subset that is singular to rounding has probability 0."""
    matrix, n_items = kernel.matrix, kernel.sizes.type.shape[0]
    if matrix.is_diagonal:
        return of_items(log_or_minus_inf(kernel.sizes), rows)
    if n_items and n_items**2 <= min(rows.n_entries, _MOST_DENSIFIED):
        matrix = matrix.dense()  # which has fewer entries than the subsets together
    flips = pt.constant(np.zeros(0, bool)) if flips is None else flips
    arrays = *matrix.parts, kernel.sizes, pt.as_tensor(kernel.noise), flips
    term = Term(
        primitives.log_minors,
        arrays,
        rows.members if border is None else with_items(border, rows.members),
    )
    return term if kernel.is_learnt else term._replace(finish=_impossible_if_lost)


def of_volumes(basis: Any, is_padding: Any, rows: Rows) -> Term:
    """det(F_Sᵀ F_S), without the columns of zeros that pad the basis F."""

    def log_volumes(bases: Any, paddings: Any, which: Any, members: Any) -> Any:
        own = bases[which[:, None], members] * (members >= 0)[..., None]
        totals = pt.square(own).sum(axis=(1, 2))
        sizes = pt.where(paddings[which], 1.0, totals[:, None])
        main, none = paddings[which] + pt.zeros_like(sizes), pt.zeros_like(sizes[:, :0])
        # Each subset's Gram matrix is a law of its own, whose one minor is the whole.
        kernels = main, own.mT @ own, none[..., None][..., :0], sizes, pt.zeros_like(totals), none
        columns = numbered(paddings[0]) + pt.zeros_like(sizes, "int64")
        return primitives.log_minors(*kernels, numbered(totals), columns)

    return Term(log_volumes, (basis, is_padding), rows.members, _impossible_if_lost)


def _impossible_if_lost(logs: Any) -> Any:
    return pt.where(pt.isnan(logs), -np.inf, logs)


def _of_a_batch(term: Term, arrays: list[Any], members: Any, rows: Rows) -> Any:
    """Each row meets the law that broadcasting gives it."""
    ends = [array.ndim - core.ndim for array, core in zip(arrays, term.arrays, strict=True)]
    shapes = [lengths_of(array) for array in arrays]
    batch = pt.add(0.0, *(pt.zeros(shape[:end]) for shape, end in zip(shapes, ends, strict=True)))
    lengths = lengths_of(batch)
    stacks = [
        pt.broadcast_to(array, (*lengths, *shape[end:])).reshape((math.prod(lengths), *shape[end:]))
        for array, shape, end in zip(arrays, shapes, ends, strict=True)
    ]
    which, positions = pt.broadcast_arrays(numbered(batch), rows.positions)
    return term.op(*stacks, which.ravel(), members[positions.ravel()]).reshape(lengths_of(which))


def _added(values: list[Any]) -> Any:
    """A subset that one term rules out needs no other."""
    is_impossible = reduce(pt.or_, (pt.eq(one, -np.inf) for one in values))
    return pt.where(is_impossible, -np.inf, pt.add(0.0, *values))


def total(law: Law, arguments: Arguments, rows: Rows) -> Any:
    graphs = [one for term in law.terms for one in (*term.arrays, term.members)]
    lifted = iter(arguments.lift([pt.as_tensor(law.reason), *graphs]))
    reason, shared, batched = next(lifted), [pt.where(rows.places < 0, -np.inf, 0.0)], []
    for term in law.terms:
        *arrays, members = (next(lifted) for _ in range(len(term.arrays) + 1))
        if all(array.ndim == core.ndim for array, core in zip(arrays, term.arrays, strict=True)):
            values = term.op(*(array[None] for array in arrays), np.zeros(1, np.int64), members)
            shared.append(term.finish(values))
        else:
            batched.append(term.finish(_of_a_batch(term, arrays, members, rows)))
    if not batched:
        return rows.spread(Resolved()(_added(shared), reason))
    return Resolved()(_added([*batched, *map(rows.spread, shared)]), reason)


def _fail(reason: int) -> None:
    error, now = Unresolved(_MESSAGES[reason]), int(EVALUATIONS[0])
    _FAILURES.append(now)
    while _FAILURES and now - _FAILURES[0] > host.MOST_FAILURES / host.MOST_FAILED_SHARE:
        _FAILURES.popleft()
    if len(_FAILURES) >= host.MOST_FAILURES:
        _FAILURES.clear()
        host.give_up(error)
    raise error


class Resolved(NumbaOp):
    """(logp, reason) -> logp, or an error if it holds NaN. Only the error takes the lock."""

    __props__ = ()
    view_map = {0: [0]}  # noqa: RUF012

    def make_node(self, logp: Any, reason: Any) -> Apply:
        reason = pt.as_tensor(reason).astype("int64")
        return Apply(self, [logp, reason.max() if reason.ndim else reason], [logp.type()])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0]]

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        EVALUATIONS[0] += 1
        if np.isnan(inputs[0]).any():
            _fail(int(inputs[1]))
        output_storage[0][0] = inputs[0]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """It reads the output, so that a gradient by itself fails too."""
        return [pt.switch(pt.isnan(outputs[0]), np.nan, cotangents[0]), disconnected_type()]


@_vectorize_node.register(Resolved)
def _for_a_batch(op: Resolved, node: Apply, *inputs: Any) -> Apply:
    return op.make_node(*inputs)


@register_numba(Resolved)
def _numba_form(op: Resolved, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    @numba.njit
    def fail(reason: int) -> None:
        with numba.objmode():
            _fail(reason)

    @numba.njit
    def resolved(logp: Floats, reason: Ints) -> Floats:
        count_evaluation()
        for value in logp.flat:
            if value != value:
                fail(reason.item())
        return logp

    return resolved, ""


@node_rewriter([Resolved])
def unresolved_as_nan(fgraph: Any, node: Apply) -> list[Any]:
    """JAX's samplers take NaN for a divergence, as PyMC's takes this error."""
    return [node.inputs[0]]


rewrite_before_backends(unresolved_as_nan, "jax")
