"""Principal minors of positive semi-definite matrices with a unit diagonal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp._checks.tolerances import NEAR_UNDERFLOW, SAFE_PIVOT, UNIT_LENGTH, WELL_CONDITIONED
from pymc_dpp._compiled.arrays import EPS, Floats, Ints, Subsets, submatrix
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, on_demand
from pymc_dpp.linalg.vectors import dot

MOST_SCORED = 10_000
"""Items in a dense minor."""
_BLOCKED = 300
"""From this size, LAPACK's blocked Cholesky is much faster than the loops here."""


class UnitMatrix(NamedTuple):
    """A matrix with ones on its diagonal, and `values` (or `values @ values.T`) off it.

    A submatrix counts as singular when one of its items lies in the span of the others, up to
    a squared distance of rounding size plus `tolerance`. Unlike a test on Cholesky pivots,
    this does not depend on the order of the items.
    """

    values: Floats
    factored: bool
    tolerance: float = 0.0

    @property
    def is_identity(self) -> bool:
        return self.values.shape[1] == 0

    def block(self, items: Ints) -> Floats:
        if self.factored:
            rows = self.values[items]
            block = rows @ rows.T
        else:
            block = submatrix(self.values, items)
        np.fill_diagonal(block, 1.0)
        return block

    def cross(self, rows: Ints, columns: Ints) -> Floats:
        if self.factored:
            block = self.values[rows] @ self.values[columns].T
        else:
            block = self.values[rows[:, None], columns]
        block[rows[:, None] == columns] = 1.0
        return block

    def row(self, item: int) -> Floats:
        row = self.values @ self.values[item] if self.factored else self.values[item].copy()
        row[item] = 1.0
        return row

    def densified(self) -> "UnitMatrix":
        return UnitMatrix(self.block(np.arange(len(self.values))), False, self.tolerance)

    def for_subsets(self, subsets: Subsets) -> "UnitMatrix":
        """The whole matrix, if the subsets together hold more entries than it does."""
        many = self.factored and len(self.values) ** 2 <= min(np.square(subsets.sizes).sum(), 2**24)
        return self.densified() if many else self

    def log_minors(self, subsets: Subsets) -> Floats:
        if self.is_identity:
            return np.zeros(len(subsets.sizes))
        rows = self.values if self.factored else self.values[:, :0].copy()
        if len(subsets.items) < _BLOCKED:
            return _log_minors(*self.for_subsets(subsets), rows, *subsets)
        result, large = np.full(len(subsets.sizes), np.nan), subsets.sizes >= _BLOCKED
        result[large] = [self._blocked_log_minor(items) for items in subsets.take(large).to_list()]
        rest = subsets.take(undecided := np.isnan(result))
        result[undecided] = _log_minors(*self.for_subsets(rest), rows, *rest)
        return result

    def _blocked_log_minor(self, items: Ints) -> float:
        """NaN if the submatrix is near enough to singular to need the careful test."""
        upper, failed = scipy.linalg.lapack.dpotrf(self.block(items).T, overwrite_a=True)
        least = max(WELL_CONDITIONED, 100 * self.tolerance)
        if failed or scipy.linalg.lapack.dpocon(upper, 1.0)[0] < least:
            return np.nan
        return 2 * float(np.log(upper.diagonal()).sum())


@inner
def rounding_level(size: int) -> float:
    """The squared distance from the span of others that rounding gives a dependent item."""
    return (16 + 2 * size) * EPS


@inner
def cholesky(values: Floats, factored: bool, items: Ints, lower: Floats) -> float:
    """Write the factor of a unit submatrix into `lower`. Return its log-determinant or -inf."""
    log_det, det = 0.0, 1.0
    for row in range(len(items)):
        source = values[items[row]]
        pivot = 1.0
        for column in range(row):
            if factored:
                entry, other = 0.0, values[items[column]]
                for feature in range(len(source)):
                    entry += source[feature] * other[feature]
            else:
                entry = source[items[column]]
            for earlier in range(column):
                entry -= lower[row, earlier] * lower[column, earlier]
            entry /= lower[column, column]
            lower[row, column] = entry
            pivot -= entry * entry
        if not pivot > 0:
            return -np.inf
        lower[row, row] = np.sqrt(pivot)
        det *= pivot
        if det < NEAR_UNDERFLOW:
            log_det, det = log_det + np.log(det), 1.0
    return log_det + np.log(det)


@inner
def invert_lower(lower: Floats, size: int, duals: Floats) -> None:
    """Write the transposed inverse into `duals`: `duals @ duals.T` inverts the submatrix."""
    for item in range(size):
        for row in range(item):
            duals[item, row] = 0.0
        for row in range(item, size):
            entry = 1.0 if row == item else 0.0
            for earlier in range(row):
                entry -= lower[row, earlier] * duals[item, earlier]
            duals[item, row] = entry / lower[row, row]


@inner
def solve_lower(lower: Floats, response: Floats, items: Ints, solution: Floats) -> None:
    """Solve `lower @ solution = response[items]`."""
    for row in range(len(items)):
        entry = response[items[row]]
        for earlier in range(row):
            entry -= lower[row, earlier] * solution[earlier]
        solution[row] = entry / lower[row, row]


@inner
def solve_upper(lower: Floats, vector: Floats) -> None:
    """Multiply by the inverse of `lower.T`, in place."""
    for row in range(len(vector) - 1, -1, -1):
        entry = vector[row]
        for later in range(row + 1, len(vector)):
            entry -= lower[later, row] * vector[later]
        vector[row] = entry / lower[row, row]


@inner
def is_singular(duals: Floats, size: int, tolerance: float) -> bool:
    """An item's distance from the span of the others is one over its dual's length."""
    for item in range(size):
        length = 0.0
        for axis in range(size):
            length += duals[item, axis] ** 2
        if not length * (tolerance + rounding_level(size)) < 1:
            return True
    return False


@compiled
def workspace(offsets: Ints) -> tuple[Floats, Floats]:
    """Two square arrays that hold the largest of the subsets."""
    largest = 0
    for subset in range(len(offsets) - 1):
        largest = max(largest, offsets[subset + 1] - offsets[subset])
    return np.empty((largest, largest)), np.empty((largest, largest))


@inner
def _loses_digits(rows: Floats, items: Ints, lower: Floats) -> bool:
    """Whether a pivot is small, and the rows alone make the matrix, with no added diagonal."""
    smallest = 1.0
    for index in range(len(items)):
        smallest = min(smallest, lower[index, index])
    if smallest > SAFE_PIVOT:
        return False
    shortest = 1.0
    for item in items:
        shortest = min(shortest, dot(rows[item], rows[item]))
    return shortest >= 1 - UNIT_LENGTH


@on_demand
def log_volume(rows: Floats, count: int, width: int, floor: float) -> float:
    """log det(A Aᵀ) for A = `rows[:count, :width]`, or -inf if a pivot is within `floor` of 0.

    It is Gram-Schmidt in place, which keeps twice Cholesky's digits.
    """
    log_det = 0.0
    for row in range(count):
        own = rows[row, :width]
        square = dot(own, own)
        if not square > floor:
            return -np.inf
        log_det += np.log(square)
        for later in range(row + 1, count):
            multiple = dot(own, rows[later]) / square
            for axis in range(width):
                rows[later, axis] -= multiple * own[axis]
    return log_det


@compiled
def _log_minors(
    values: Floats, factored: bool, tolerance: float, rows: Floats, items: Ints, offsets: Ints
) -> Floats:
    """`rows` is the factor, or has no columns."""
    result = np.empty(len(offsets) - 1)
    lower, duals = workspace(offsets)
    copies = np.empty((len(lower), rows.shape[1]))
    for subset in range(len(result)):
        allow_interrupt()
        members = items[offsets[subset] : offsets[subset + 1]]
        size = len(members)
        log_det = cholesky(values, factored, members, lower)
        # No squared distance is below the determinant, so most subsets need no inverse.
        if -np.inf < log_det <= np.log(tolerance + rounding_level(size)):
            invert_lower(lower, size, duals)
            if is_singular(duals, size, tolerance):
                log_det = -np.inf
        if log_det > -np.inf and _loses_digits(rows, members, lower):
            for row in range(size):
                for axis in range(rows.shape[1]):
                    copies[row, axis] = rows[members[row], axis]
            log_det = log_volume(copies, size, rows.shape[1], 0.0)
        result[subset] = log_det
    return result


@dataclass(frozen=True, eq=False)
class OnDemand:
    """The interface of `UnitMatrix`, from a function of two arrays of item numbers."""

    cross: Callable[[Ints, Ints], Floats]
    n_items: int
    tolerance = 0.0
    factored = is_identity = False

    def block(self, items: Ints) -> Floats:
        block = self.cross(items, items)
        np.fill_diagonal(block, 1.0)
        return block

    def row(self, item: int) -> Floats:
        return self.cross(np.array([item]), np.arange(self.n_items))[0]

    def log_minors(self, subsets: Subsets) -> Floats:
        minors = [
            UnitMatrix(self.block(subset), False).log_minors(Subsets.single(np.arange(len(subset))))
            for subset in subsets.to_list()
        ]
        return np.concatenate([np.empty(0), *minors])


Definite = UnitMatrix | OnDemand
