"""Pivoted elimination that takes the item which raises a weighted minor most, or a random one.

An item's residual is its Schur complement given the picks. Chen, Zhang and Zhou (2018) keep all
residuals up to date, from one row of the matrix a pick. Under a positive semi-definite matrix they
only fall, so an item needs no update while its last value is below the best that is known (Hemmi,
Oki, Sakaue, Fujii and Iwata 2022).

The picks begin with `include`. Pick j must raise the log-minor by more than `needed[j]`, and they
end where none can. A residual within `floor` of zero is zero.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.inputs import require_dense_fit
from pymc_dpp._checks.tolerances import GREEDY_NOISE, MOST_EXCUSED, UNIT_LENGTH
from pymc_dpp._compiled.arrays import Floats, Ints, Numbers, log_or_minus_inf
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, routine
from pymc_dpp._compiled.waiting import batches, track
from pymc_dpp.linalg.minors import Definite, UnitMatrix, rounding_level
from pymc_dpp.linalg.schur import Matrix, diagonal_of, row_and_column
from pymc_dpp.linalg.structured import read_only
from pymc_dpp.linalg.vectors import dot

type Picks = tuple[Ints, Floats]
"""The items in order, and the log of the factor by which each raised the weighted minor."""

_FIRST_ROOM, _GROUP, _BATCH_ENTRIES = 128, 4, 2**28
_LOG_CLEAR_GAIN, _SINGLE_RANGE = np.log(1e-2), 1e30
"""Single precision ranks gains above this share of the largest weight to about five digits."""
_FEWER = "Lower `k`, or the `size` of `greedy_mode`."


def pick(
    matrix: Matrix, log_weights: Floats, include: Ints, needed: Floats, floor: float = GREEDY_NOISE
) -> Picks:
    if isinstance(matrix, UnitMatrix) and matrix.factored:
        return pick_rows(
            matrix.values, np.ones(len(log_weights)), log_weights, include, needed, floor
        )
    return _by_elimination(matrix, log_weights, include, needed, floor)


def pick_rows(
    rows: Numbers,
    divisors: Floats,
    log_weights: Floats,
    include: Ints,
    needed: Floats,
    floor: float,
) -> Picks:
    """For the matrix with a unit diagonal, and the products of `rows / divisors` off it.

    Beside the rows it holds O(M + k r + k²) numbers. The gains are found in double precision. Rows
    in single precision are ranked in that, unless the gains get too small for it.
    """
    if not rows.shape[1]:
        order = np.argsort(-log_weights, kind="stable")
        items = np.append(include, order[~np.isin(order, include)])[: len(needed)]
        helps = log_weights[items] > needed[: len(items)]
        items = items[np.logical_and.accumulate(helps)]
        return items, log_weights[items]

    def search(needed: Floats, dtype: type) -> Picks:
        require_dense_fit((len(needed),) * 2, "the factor of the picks", _FEWER)
        probes: Numbers = np.zeros((len(needed) + _GROUP, rows.shape[1]), dtype)
        return _lazily(read_only(rows), divisors, log_weights, include, needed, floor, probes)

    if (
        rows.dtype == np.float32
        and 1 / _SINGLE_RANGE < divisors.min() <= divisors.max() < _SINGLE_RANGE
    ):
        clear = needed.copy()
        clear[len(include) :] = np.maximum(
            needed[len(include) :], log_weights.max() + _LOG_CLEAR_GAIN
        )
        if len((picks := search(clear, np.float32))[0]) == len(needed):
            return picks
    # Where the number of picks is open, room for all might be vast. So it doubles as they need it.
    room = max(_FIRST_ROOM, int((needed == -np.inf).sum()) + 1)
    while len((picks := search(needed[:room], np.float64))[0]) == room < len(needed):
        room *= 2
    return picks


def _by_elimination(
    matrix: Matrix, log_weights: Floats, include: Ints, needed: Floats, floor: float
) -> Picks:
    """O(M k) a pick. The factors of a `Definite` matrix are one and the same."""
    residuals = diagonal_of(matrix, len(log_weights))
    lower = upper = np.empty((0, len(residuals)), residuals.dtype)
    items: list[int] = []
    logs, thinnest = [], 1.0
    for count, least in enumerate(track(needed, "Picking")):
        sizes = residuals.real
        if sizes.min() * thinnest < -MOST_EXCUSED:  # a thin pivot magnifies rounded entries
            subset = sorted([*items, int(sizes.argmin())])
            raise NoSuchLaw(
                f"The kernel is not positive semi-definite: its minor on {subset} is negative. "
                "`kernels.nearest_psd` gives the closest valid one, whose rank may be lower."
            )
        gains = log_weights + log_or_minus_inf(np.where(sizes > floor, sizes, 0.0))
        gains[items] = -np.inf
        item = int(include[count] if count < len(include) else gains.argmax())
        if not gains[item] > least:
            break
        items.append(item)
        logs.append(gains[item])
        if count == len(upper):
            shape = min(2 * count + 32, len(needed)), len(residuals)
            require_dense_fit(shape, "the factor of the picks", _FEWER)
            upper = np.pad(upper, ((0, shape[0] - count), (0, 0)))
            lower = upper if isinstance(matrix, Definite) else np.resize(lower, shape)
        (row, column), root = row_and_column(matrix, item), np.sqrt(sizes[item])
        upper[count] = (row - lower[:count, item] @ upper[:count]) / root
        if lower is not upper:
            lower[count] = (column - upper[:count, item] @ lower[:count]) / root
        residuals, thinnest = residuals - lower[count] * upper[count], min(thinnest, sizes[item])
    return np.array(items, dtype=np.int64), np.array(logs)


class _Search(NamedTuple):
    """Each item is a unit vector: its row, and the rest of its length on an axis of its own."""

    rows: Numbers
    divisors: Floats
    log_weights: Floats
    floor: float
    axes: Floats
    """Orthonormal vectors that span the picks: their part among the features."""
    own: Floats
    """Their part on the picks' own axes, which no other item has."""
    probes: Numbers
    """`axes` in the precision of the updates, followed by rows of zeros."""
    residuals: Floats
    n_seen: Ints
    """How many of the axes each item's residual knows."""
    bounds: Floats
    """The log-gain at that residual, which is at least the true one."""
    waiting: Ints
    """Items that have seen the same number of axes wait here, to be updated in one group."""
    n_waiting: Ints


type _Four = tuple[float, float, float, float]


@inner
def _plus(sums: _Four, entry: float, parts: _Four) -> _Four:
    return (
        sums[0] + entry * parts[0],
        sums[1] + entry * parts[1],
        sums[2] + entry * parts[2],
        sums[3] + entry * parts[3],
    )


@routine
def _update(search: _Search, seen: int, count: int, leader: int) -> int:
    """Show the group that has seen `seen` axes the rest, and return the best item known.

    Four items meet four axes at a time, so that each number that is loaded is used four times.
    """
    rows, axes, size = search.rows, search.probes, search.n_waiting[seen]
    group, last = search.waiting[seen], size - 1
    a, b, c, d = group[0], group[min(1, last)], group[min(2, last)], group[last]
    zero = axes[-1, 0]  # of their type
    for start in range(seen, count, _GROUP):
        first = second = third = fourth = (zero, zero, zero, zero)
        for at in range(rows.shape[1]):
            parts = axes[start, at], axes[start + 1, at], axes[start + 2, at], axes[start + 3, at]
            first = _plus(first, rows[a, at], parts)
            second = _plus(second, rows[b, at], parts)
            third = _plus(third, rows[c, at], parts)
            fourth = _plus(fourth, rows[d, at], parts)
        dots = first, second, third, fourth
        for slot in range(size):
            for overlap in dots[slot]:
                search.residuals[group[slot]] -= (overlap / search.divisors[group[slot]]) ** 2
    search.n_waiting[seen], floor = 0, max(search.floor, rounding_level(count))
    for item in group[:size]:
        left = search.residuals[item]
        search.bounds[item] = search.log_weights[item] + np.log(left) if left > floor else -np.inf
        search.n_seen[item] = count
        leader = _better(search.bounds, item, leader)
    return leader


@inner
def _better(bounds: Floats, item: int, leader: int) -> int:
    """A tie goes to the earlier item."""
    if leader < 0 or bounds[item] > bounds[leader]:
        return item
    return min(item, leader) if bounds[item] == bounds[leader] else leader


@inner
def _line_up(search: _Search, item: int) -> bool:
    """Whether its group is now full."""
    seen = search.n_seen[item]
    search.waiting[seen, search.n_waiting[seen]] = item
    search.n_waiting[seen] += 1
    return search.n_waiting[seen] == _GROUP


@routine
def _best(search: _Search, count: int) -> int:
    """The item with the largest gain given `count` picks, or -1 if all gains are zero."""
    bounds, n_seen = search.bounds, search.n_seen
    # The highest bound, and the last turn's runner-up, set a high bar before any other is tried.
    highest, runner_up, top, second = -1, -1, -np.inf, -np.inf
    for item in range(len(bounds)):
        if bounds[item] > second:
            if bounds[item] > top:
                highest, top = item, bounds[item]
            if n_seen[item] >= count - 1:
                runner_up, second = item, bounds[item]
    if highest < 0 or n_seen[highest] == count:
        return highest
    leader = -1
    for item in (highest, runner_up):
        if item >= 0 and n_seen[item] < count:
            _line_up(search, item)
            leader = _update(search, n_seen[item], count, leader)
    bar = bounds[leader]
    for item in range(len(bounds)):
        if bounds[item] >= bar and bounds[item] > -np.inf:
            if n_seen[item] == count:
                leader = _better(bounds, item, leader)
            elif _line_up(search, item):
                leader = _update(search, n_seen[item], count, leader)
            bar = bounds[leader]
    for seen in range(count):
        if search.n_waiting[seen]:
            leader = _update(search, seen, count, leader)
    return leader if bounds[leader] > -np.inf else -1


@inner
def _subtract(vector: Floats, multiple: float, other: Floats) -> None:
    for at in range(len(other)):
        vector[at] -= multiple * other[at]


@routine
def _add_axis(search: _Search, item: int, count: int) -> float:
    """By Gram-Schmidt. Returns the item's residual. If that counts as 0, no axis is added."""
    axis, own = search.axes[count], search.own[count, : count + 1]
    for at in range(len(axis)):
        axis[at] = search.rows[item, at] / search.divisors[item]
    rest = 1 - dot(axis, axis)
    own[count], left = np.sqrt(rest) if rest > UNIT_LENGTH else 0.0, 1.0
    for _ in range(2):
        for earlier in range(count):
            other, others_own = search.axes[earlier], search.own[earlier, : earlier + 1]
            overlap = dot(other, axis) + dot(others_own, own)
            _subtract(axis, overlap, other)
            _subtract(own, overlap, others_own)
        left = dot(axis, axis) + dot(own, own)
        if left > 0.25:  # little has cancelled, so once is enough
            break
    scale = 1 / np.sqrt(left) if left > max(search.floor, rounding_level(count)) else 0.0
    for part in (axis, own):
        for at in range(len(part)):
            part[at] *= scale
    for at in range(len(axis)):
        search.probes[count, at] = axis[at]
    return left if scale else 0.0


def _lazily(
    rows: Numbers,
    divisors: Floats,
    log_weights: Floats,
    include: Ints,
    needed: Floats,
    floor: float,
    probes: Numbers,
) -> Picks:
    (n_items, width), most = rows.shape, len(needed)
    search = _Search(
        rows,
        divisors,
        log_weights,
        floor,
        np.zeros((most, width)),
        np.zeros((most, most)),
        probes,
        np.ones(n_items),
        np.zeros(n_items, np.int64),
        log_weights.copy(),
        np.empty((most, _GROUP), np.int64),
        np.zeros(most, np.int64),
    )
    items, logs, count = np.empty(most, np.int64), np.empty(most), 0
    for size in batches(most, _BATCH_ENTRIES // rows.size, "Picking"):
        goal = count + size
        if (count := _extend(search, include, needed[:goal], items, logs, count)) < goal:
            break
    return items[:count], logs[:count]


@compiled
def _extend(
    search: _Search, include: Ints, needed: Floats, items: Ints, logs: Floats, count: int
) -> int:
    """From `count` picks up to one for each of `needed`. Returns how many there then are."""
    while count < len(needed):
        allow_interrupt()
        item = include[count] if count < len(include) else _best(search, count)
        if item < 0:
            break
        search.bounds[item] = -np.inf
        left = _add_axis(search, item, count)
        if left == 0 and count >= len(include):  # its residual was rounding error
            continue
        items[count], logs[count] = item, search.log_weights[item] + np.log(left)
        if not logs[count] > needed[count]:
            break
        count += 1
    return count


def partial_cholesky(
    rng: np.random.Generator,
    diagonal: Floats,
    row: Callable[[int], Floats],
    weights: Floats,
    batch: int,
    tolerance: float,
) -> Iterator[tuple[list[int], Floats, Floats]]:
    """Nyström approximations by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber 2022).

    A pivot is drawn in proportion to its residual times its weight. After each `batch` of them, it
    gives all pivots, the transposed factor and the residuals. A batch falls short once no residual
    is above `tolerance`.
    """
    pivots: list[int] = []
    rows, residuals = np.empty((0, len(diagonal))), diagonal.copy()
    while True:
        rows = np.vstack([rows[: len(pivots)], np.empty((batch, len(diagonal)))])
        for index in range(len(pivots), len(rows)):
            cumulative = (weights * residuals * (residuals > tolerance)).cumsum()
            if not cumulative[-1:].any():
                break
            pivot = int(cumulative.searchsorted(rng.random() * cumulative[-1], side="right"))
            rows[index] = row(pivot) - rows[:index, pivot] @ rows[:index]
            rows[index] /= np.sqrt(residuals[pivot])
            residuals -= rows[index] ** 2
            residuals[pivot] = 0.0
            pivots.append(pivot)
        yield pivots, rows[: len(pivots)], residuals
