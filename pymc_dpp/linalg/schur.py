"""Schur complements: a kernel given some items, and what one more item does to a minor."""

from collections.abc import Callable

import numpy as np
import scipy

from pymc_dpp._checks.errors import rank_error
from pymc_dpp._checks.tolerances import SPAN_NOISE
from pymc_dpp._compiled.arrays import EPS, Floats, Ints, Numbers, Subsets, log_or_minus_inf
from pymc_dpp.linalg.minors import Definite
from pymc_dpp.linalg.structured import DiagPlusLowRank, Full

type Matrix = Definite | DiagPlusLowRank | Full
"""It gives its blocks and rows, and its entries are scaled to about 1."""


def dependence_level(precision: float) -> float:
    """A unit row within this squared distance of other rows' span counts as lying in it."""
    return max(SPAN_NOISE, (16 * precision) ** 2)


class Included:
    """Items that every subset holds. All conditioning of a likelihood kernel on them is here.

    det L_S is their minor times that of the others under the Schur complement, which is L less what
    they explain of it. `rows` are any features of theirs: `rows @ rows.conj().T` is their block.
    """

    def __init__(self, items: Ints, rows: Numbers, precision: float = EPS) -> None:
        padded = np.pad(rows, ((0, 0), (0, len(items))))
        self._lower = np.linalg.qr(padded.T, mode="r").T  # with twice Cholesky's digits
        pivots, lengths = np.abs(self._lower.diagonal()) ** 2, np.linalg.norm(rows, axis=1) ** 2
        if (spanned := pivots <= dependence_level(precision) * lengths).any():
            first = int(spanned.argmax())
            raise rank_error((pivots[:first] / lengths[:first]).min(initial=1.0))(
                "`include` has probability zero: to within rounding, the kernel is singular on "
                f"the items at positions {items[: first + 1].tolist()}. Drop the last of those."
            )
        self.log_minor = float(np.log(pivots).sum())

    def coordinates(self, products: Numbers) -> Numbers:
        """In their span, of each column's vector, from its products with them."""
        return scipy.linalg.solve_triangular(self._lower, products, lower=True)

    def complement(self, entries: Numbers, of_rows: Numbers, of_columns: Numbers) -> Numbers:
        """Of a block, from the products of its rows, and of its columns, with the included items.

        The columns may be other items, or the axes of the features.
        """
        return entries - self.coordinates(of_rows).conj().T @ self.coordinates(of_columns)


def diagonal_of(matrix: Matrix, n_items: int) -> Numbers:
    return np.ones(n_items) if isinstance(matrix, Definite) else matrix.diagonal()


def row_and_column(matrix: Matrix, item: int) -> tuple[Numbers, Numbers]:
    row = matrix.row(item)
    return row, row if isinstance(matrix, Definite) else matrix.T.row(item)


def log_gains(
    matrix: Matrix, subset: Ints, block: Numbers, right: Numbers, left: Numbers
) -> Floats:
    """For every item, the log of the minor with it over the minor without it.

    `block` is the invertible submatrix on `subset`, with the border that `right` and `left` give.
    An outsider's ratio is its Schur complement, and a member's comes from the inverse's diagonal.
    """
    lines = [row_and_column(matrix, item) for item in subset.tolist()]
    rows = np.vstack([*(row for row, _ in lines), left.T])
    columns = np.vstack([*(column for _, column in lines), right.T])
    over_rows, over_columns = np.linalg.solve(block, rows), np.linalg.solve(block.T, columns)
    ratios = np.abs(diagonal_of(matrix, len(right)) - np.einsum("ij,ij->j", columns, over_rows))
    cancelled = np.linalg.norm(over_rows, axis=0) * np.linalg.norm(over_columns, axis=0)
    logs = log_or_minus_inf(np.where(ratios > SPAN_NOISE * (1 + cancelled), ratios, 0.0))
    inverse = np.linalg.inv(block)
    own = np.abs(inverse.diagonal())
    if len(block) > len(subset) or not isinstance(matrix, Definite):
        # Part of a possible set may then be impossible.
        cancelled = np.linalg.norm(inverse, axis=0) * np.linalg.norm(inverse, axis=1)
        own[own < SPAN_NOISE * cancelled] = 0.0
    logs[subset] = -log_or_minus_inf(own[: len(subset)])
    return logs


def definite_log_gains(matrix: Definite, subset: Ints, n_items: int) -> Floats:
    if matrix.is_identity:
        return np.zeros(n_items)
    if matrix.log_minors(Subsets.single(subset))[0] == -np.inf:
        return np.full(n_items, -np.inf)
    none = np.empty((n_items, 0))
    return log_gains(matrix, subset, matrix.block(subset), none, none)


def flipped_minors(log_minors: Callable[[Subsets], Floats], subset: Ints, n_items: int) -> Floats:
    """The log-minor of the subset after each item has changed sides."""
    members = set(subset.tolist())
    flips = [subset[subset != i] if i in members else np.append(subset, i) for i in range(n_items)]
    return log_minors(Subsets.from_list(flips))


def log_gains_by_flips(
    log_minors: Callable[[Subsets], Floats], subset: Ints, n_items: int
) -> Floats:
    """As `log_gains`, from one minor for each item, so the subset's own may be zero."""
    with_it = flipped_minors(log_minors, subset, n_items)
    without = np.full(n_items, log_minors(Subsets.single(subset))[0])
    with_it[subset], without[subset] = without[subset], with_it[subset]
    return with_it - np.where(with_it > -np.inf, without, 0.0)
