"""The items to show: each in turn is the one that adds most volume to those before it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.inputs import as_count, describe, precision_of
from pymc_dpp._checks.labels import as_items, as_positions
from pymc_dpp._checks.tolerances import GREEDY_NOISE
from pymc_dpp._compiled.arrays import Floats, Ints, log_or_minus_inf
from pymc_dpp.finite.processes.ensembles import as_quality
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.convert import as_kernel, matrix_labels, square_matrix
from pymc_dpp.kernels.low_rank import LowRank, as_stored
from pymc_dpp.kernels.symbolic import evaluated
from pymc_dpp.linalg.picks import Picks, pick, pick_rows
from pymc_dpp.linalg.schur import dependence_level
from pymc_dpp.linalg.structured import Full


class GreedyPicks(NamedTuple):
    indices: Ints
    """Item numbers, in the order of the picks."""
    gains: Floats
    """The factor by which each pick multiplied the determinant."""


def greedy(
    kernel: Any, k: int, *, quality: Any = None, include: Any = (), exclude: Any = ()
) -> GreedyPicks:
    """Pick k items in turn, each the one that raises det(Q L Q) on the picks most.

    Here L is the kernel, and Q is diag(quality). The first j picks are the answer for k = j, so the
    result is a ranking. A tie goes to the earlier item. Nothing is factorised.

    A `kernels.LowRank` keeps its features in their own precision and uncopied, and an item is only
    updated while it could be the best. Make the kernel once, and pass each new `quality`. Any other
    kernel costs one of its rows a pick, and only the minors that are met are checked.

    Parameters
    ----------
    kernel : kernel
    k : int
        At most the kernel's rank, which a `diagonal` raises to the number of items.
    quality : array of shape (M,), optional
        Non-negative. The further apart its values are, the less diversity counts.
    include : item numbers or labels
        They come first, in the order given, and count towards k.
    exclude : item numbers or labels

    Examples
    --------
    >>> from pymc_dpp.kernels import LowRank
    >>> greedy(LowRank([[1, 0], [1, 0.1], [0, 1]]), 2, quality=[3, 2, 1])
    GreedyPicks(indices=array([0, 2]), gains=array([9., 1.]))

    References
    ----------
    Hemmi, S., Oki, T., Sakaue, S., Fujii, K. and Iwata, S. (2022). Lazy and fast greedy MAP
    inference for determinantal point process. NeurIPS 35.
    """
    kernel, k = _unfactorised(kernel), as_count(k, "k", 0)
    log_weights, labels, n_items = kernel.log_diagonal.copy(), kernel.labels, kernel.n_items
    if quality is not None:
        quality, labels = as_quality(quality, n_items, labels, "kernel")
        log_weights += 2 * log_or_minus_inf(quality)
    include = as_items(include, "include", n_items, labels, sort=False)
    log_weights[as_items(exclude, "exclude", n_items, labels)] = -np.inf
    if k < len(include):
        raise NoSuchLaw(f"`k` is {k}, but `include` names {len(include)} items.")
    if k > (allowed := np.count_nonzero(log_weights > -np.inf)):
        raise NoSuchLaw(
            f"`k` is {k}, but only {allowed} items are left by `exclude`, and by zeros in "
            "`quality` or on the diagonal of `kernel`."
        )
    items, log_gains = _picks(kernel, log_weights, include, np.full(k, -np.inf))
    if len(items) < k:
        raise _too_few(len(items), k, include, labels, kernel.log_diagonal.max())
    with np.errstate(over="ignore"):
        return GreedyPicks(as_positions(items, labels), np.exp(log_gains))


def _picks(kernel: Any, log_weights: Floats, include: Ints, needed: Floats) -> Picks:
    if isinstance(kernel, LowRank) and kernel.is_definite:
        floor = max(GREEDY_NOISE, dependence_level(kernel.precision))
        picks = pick_rows(*kernel.scaled_rows(), log_weights, include, needed, floor)
        kernel.require_unchanged(picks[0])
        return picks
    # Rounded entries disturb a residual in the first order, and rounded features in the second.
    floor = max(GREEDY_NOISE, 64 * kernel.precision)
    return pick(kernel.core, log_weights, include, needed, floor)


class _Matrix:
    """A matrix as the user gave it. `as_kernel` would copy it, and factorise it to check it."""

    def __init__(self, value: Any) -> None:
        stored = as_stored(value, "kernel")
        is_square = stored and 0 < len(stored[0]) == stored[0].shape[1]
        matrix = stored[0] if stored and is_square else square_matrix(value, "kernel")
        diagonal = matrix.diagonal().real.astype(float)
        if not diagonal.any():
            raise NoSuchLaw(
                "The diagonal of `kernel` is 0, so no single item has any volume. If it holds "
                "distances, pass similarities, such as `np.exp(-distances / np.mean(distances))`."
            )
        # An item with no diagonal entry can still join a partner, if the matrix is not symmetric.
        diagonal[diagonal <= 0] = np.abs(diagonal).max()
        self.core, self.log_diagonal = Full(matrix, np.sqrt(diagonal)), np.log(diagonal)
        self.labels, self.n_items = matrix_labels(value, "kernel"), len(matrix)
        self.precision = precision_of(value)


def _unfactorised(kernel: Any) -> Kernel | _Matrix:
    if isinstance(kernel, Kernel):
        return kernel if kernel.deferred is None else as_kernel(kernel, "kernel")  # which refuses
    return _Matrix(evaluated(kernel, "kernel"))


def _too_few(
    found: int, k: int, include: Ints, labels: pd.Index | None, log_top: float
) -> NoSuchLaw:
    small = f"1e{round(log_top / np.log(10)) - 6}"
    remedy = f"add to the kernel's diagonal, as `kernels.LowRank(features, diagonal={small})` does."
    if found < len(include):
        return NoSuchLaw(
            f"`include` holds item {describe(labels, include[found])}, which is in `exclude`, has "
            f"a zero in `quality`, or adds nothing to the items before it. Drop it, or {remedy}"
        )
    return NoSuchLaw(
        f"`k` is {k}, but after {found} picks no item adds anything, to within rounding. Lower "
        f"`k`, or {remedy}"
    )
