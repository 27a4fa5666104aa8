"""A few weighted rows that stand for a whole table."""

import heapq
import re
from typing import Any, NamedTuple

import numpy as np

from pymc_dpp._checks.inputs import agreed_labels, as_count, as_floats, as_positive, labels_of
from pymc_dpp._checks.tolerances import SAME_ROWS, SURE
from pymc_dpp._compiled.arrays import Bools, Floats, Ints, normalise_rows
from pymc_dpp._compiled.waiting import track
from pymc_dpp.finite.processes.ensembles import FrozenKDPP
from pymc_dpp.kernels.convert import as_kernel

_CELLS_PER_ROW = 4
_BINS = 64


class Coreset(NamedTuple):
    indices: Ints
    """Row numbers, ascending."""
    weights: Floats
    """One over the chance that each of these rows had."""


def coreset(
    X: Any, k: int, *, kernel: Any = None, sensitivity: Any = None, random_seed: Any = None
) -> Coreset:
    """Draw k rows, weighted so that `weights @ f(X[indices])` is unbiased for Σ f(row), for any f.

    By default the rows are split into k cells of similar rows, and one is drawn from each. That is
    the projection DPP of the cells' indicators. Its weights sum to the number of rows, its time and
    memory are linear in the table, and the columns' units do not matter.

    Do not weigh a likelihood with it: that posterior is as narrow as the whole table's, but lies
    elsewhere. `pm.Minibatch` serves a table that is too large to fit at once.

    Parameters
    ----------
    X : array or DataFrame, with items in rows
        All that f depends on.
    k : int
    kernel : kernel over the rows, optional
        Draw from its k-DPP instead (Tremblay, Barthelmé and Amblard 2019). For a large table use
        `kernels.random_fourier` or `kernels.nystrom`, with a rank above k.
    sensitivity : array of shape (M,), optional
        Positive: how large a share of the sum each row can have, up to a common factor. A row's
        chance is then in proportion to it, up to 1, and similar rows still repel: the law is the
        DPP of `kernels.from_inclusion`, on the rows in the order of small cells. Beside `kernel`,
        its root is the `quality`.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> indices, weights = coreset([0.0, 0.1, 0.2, 5.0, 5.1, 99.0], 3, random_seed=1)
    >>> weights
    array([3., 2., 1.])

    References
    ----------
    Amblard, P.-O. (2021). *An introduction to determinantal point processes*. Slides, the part on
    coresets, after arXiv:1803.08700.
    """
    table, k, rng = as_floats(X, "X"), as_count(k, "k"), np.random.default_rng(random_seed)
    if table.ndim not in (1, 2) or not table.size:
        raise ValueError(f"`X` must be a table with rows and columns, not of shape {table.shape}.")
    if k > len(table):
        raise ValueError(f"`k` is {k}, but `X` has only {len(table)} rows.")
    if sensitivity is not None:
        sensitivity = _as_sensitivity(sensitivity, X, len(table))
    if kernel is not None:
        return _by_kernel(X, len(table), k, kernel, sensitivity, rng)
    table = _standardised(table.reshape(len(table), -1))
    if sensitivity is not None:
        return _by_sensitivity(table, k, sensitivity, rng)
    cells = sorted(_cells_of(table, k), key=lambda cell: cell[0])
    sizes = np.array([len(cell) for cell in cells])
    indices = np.array([cell[pick] for cell, pick in zip(cells, rng.integers(sizes), strict=True)])
    order = indices.argsort()
    return Coreset(indices[order], sizes[order].astype(float))


def _standardised(table: Floats) -> Floats:
    table -= table[0].copy()  # a constant column becomes exactly 0
    table -= table.mean(axis=0)
    normalise_rows(table.T)
    return table


def _as_sensitivity(sensitivity: Any, X: Any, n_rows: int) -> Floats:
    values = as_positive(sensitivity, "sensitivity", ndim=1)
    if len(values) != n_rows:
        raise ValueError(f"`sensitivity` has {len(values)} entries, but `X` has {n_rows} rows.")
    agreed_labels({"`X`": labels_of(X, 0), "`sensitivity`": labels_of(sensitivity, 0)})
    return values / values.max()


def _by_sensitivity(
    table: Floats, k: int, sensitivity: Floats, rng: np.random.Generator
) -> Coreset:
    chances = _capped(sensitivity, k)
    indices, others = np.flatnonzero(chances == 1), np.flatnonzero(chances < 1)
    if count := k - len(indices):
        cells = _cells_of(table[others], min(_CELLS_PER_ROW * count, len(others)), chances[others])
        others = others[np.concatenate(cells)]
        indices = np.sort(np.append(indices, others[draw_in_order(rng, chances[others], count)]))
    return Coreset(indices, 1 / chances[indices])


def _capped(sizes: Floats, k: int) -> Floats:
    """min(1, c · sizes), with the c at which they sum to k."""
    ascending = np.sort(sizes)
    factors = np.arange(k, 0, -1) / ascending.cumsum()[::-1][:k]  # if 0, 1, 2, ... rows are sure
    fits = factors * ascending[::-1][:k] <= 1 + SURE
    chances = factors[fits.argmax()] * sizes
    return np.where(chances > 1 - SURE, 1.0, chances)


def draw_in_order(rng: np.random.Generator, chances: Floats, size: int) -> Ints:
    """A draw from the DPP of `from_inclusion(chances)`, in O(M). Each chance is below 1.

    Laid end to end, the chances cover `size` unit intervals, and each interval gives one item. An
    item that straddles two can be given by the second only if the first did not give it.
    """
    ends = np.append(0.0, chances.cumsum())
    ends *= size / ends[-1]
    items = [-1]
    for start in range(size):
        item = int(ends.searchsorted(start, side="right")) - 1
        before, after = start - ends[item], ends[item + 1] - start
        if item == items[-1] or rng.random() * (1 - before) >= after:
            item = int(ends.searchsorted(start + after + rng.random() * (1 - after), "right")) - 1
        items.append(min(item, len(chances) - 1))
    return np.array(items[1:])


def _by_kernel(
    X: Any, n_rows: int, k: int, kernel: Any, sensitivity: Floats | None, rng: np.random.Generator
) -> Coreset:
    try:
        if (kernel := as_kernel(kernel, "kernel")).n_items != n_rows:
            raise ValueError(f"`kernel` has {kernel.n_items} items, but `X` has {n_rows} rows.")
        process = FrozenKDPP(kernel, k, quality=None if sensitivity is None else sensitivity**0.5)
        chances = process.inclusion_probabilities()
    except ValueError as error:
        raise ValueError(re.sub(r"\bL\b", "kernel", str(error))) from None
    agreed_labels({"`X`": labels_of(X, 0), "`kernel`": process.labels})
    if not chances.all():
        raise ValueError(
            f"`kernel` gives row {chances.argmin()} no chance, so sums would be biased. Make its "
            "diagonal positive."
        )
    indices = process.sample(random_seed=rng)
    return Coreset(indices, 1 / chances[indices])


def _cells_of(table: Floats, k: int, masses: Floats | None = None) -> list[Ints]:
    """Keep halving the cell that adds most variance to a linear sum: mass² × spread².

    A row's mass is 1 by default. The two halves of a cell stay next to each other in the result.
    A split takes a few passes over its cell alone. `table` is reordered and shifted in place.
    """
    order = np.arange(len(table))

    def entry(start: int, stop: int) -> tuple[float, int, int, int]:
        """Centre a cell, and rank it. A single row has no spread and is smallest, so it is last."""
        rows, size = table[start:stop], stop - start
        rows -= np.ones(size) @ rows / size
        mass = size if masses is None else masses[order[start:stop]].sum()
        return -mass * (mass / size) * float(np.vdot(rows, rows)), -size, start, stop

    heap = [entry(0, len(table))]
    for _ in track(range(k - 1), "Dividing the rows"):
        *_, start, stop = heapq.heappop(heap)
        upper = _upper_side(table[start:stop])
        upper ^= upper[0]  # which side is the upper one is arbitrary, and must not matter
        moves = np.argsort(upper, kind="stable")
        table[start:stop], order[start:stop] = table[start:stop][moves], order[start:stop][moves]
        middle = stop - int(upper.sum())
        heapq.heappush(heap, entry(start, middle))
        heapq.heappush(heap, entry(middle, stop))
    return [order[start:stop] for start, stop in sorted(cell[2:] for cell in heap)]


def _upper_side(rows: Floats) -> Bools:
    """Cut across the principal axis, where that leaves the least variance."""
    axis = rows[np.einsum("ij,ij->i", rows, rows).argmax()]
    for _ in range(3):
        axis = (rows @ axis) @ rows
        axis /= np.linalg.norm(axis) or 1.0
    places = rows @ axis
    if not (span := np.ptp(places)) > SAME_ROWS:  # copies of one row
        return np.arange(len(rows)) >= len(rows) // 2
    bins = ((places - places.min()) * (_BINS / span)).astype(np.int64).clip(max=_BINS - 1)
    counts, sums = np.bincount(bins).cumsum()[:-1], np.bincount(bins, places).cumsum()[:-1]
    return bins > (sums**2 / counts / (len(rows) - counts)).argmax()
