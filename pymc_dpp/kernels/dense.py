"""Kernels given entry by entry."""

from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp._checks.rounding import Rounding, rounding_of
from pymc_dpp._checks.tolerances import (
    NEGLIGIBLE,
    RANK_NOISE,
    SAME_ITEM,
    SIX_DIGITS,
    SPAN_NOISE,
    UNSEEN,
)
from pymc_dpp._compiled.arrays import Floats, Ints, log_or_minus_inf
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.general import indefinite
from pymc_dpp.linalg.minors import UnitMatrix
from pymc_dpp.linalg.schur import Included
from pymc_dpp.linalg.spectrum import Spectrum

# A diagonal within this ratio is left as it is, so that one eigendecomposition both judges the
# rank and serves the samplers.
_EVEN_DIAGONAL = 100.0


class Factorised(NamedTuple):
    """A symmetric matrix without its rounding noise, and the eigenpairs of a balanced form."""

    log_diagonal: Floats
    unit: UnitMatrix
    values: Floats
    """The positive ones, in ascending order."""
    vectors: Floats
    balanced_diagonal: Floats
    log_divisor: float | None
    """If balancing only divided the matrix by one number, the log of that."""
    had_noise: bool


class Dense(Kernel):
    """A real symmetric matrix, checked to be positive semi-definite."""

    keeps_arguments = False

    def __init__(self, whole: Factorised, rounding: Rounding) -> None:
        super().__init__()
        self.whole, self.rounding = whole, rounding
        self.log_diagonal, self.unit = whole.log_diagonal, whole.unit

    @property
    def factor(self) -> Floats:
        diagonal = self.whole.balanced_diagonal
        lengths = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        return self.whole.vectors * np.sqrt(self.whole.values) / lengths[:, None]

    def _decompose(self, log_weights: Floats, include: Ints) -> Spectrum:
        whole, free = self.whole, np.flatnonzero(log_weights > -np.inf)
        is_plain = not len(include) and np.array_equal(log_weights, self.log_diagonal)
        if is_plain and whole.log_divisor is not None:
            return Spectrum(np.log(whole.values) + whole.log_divisor, whole.vectors)
        if len(whole.values) == self.n_items and len(free):
            # Conditions only narrow the range of the eigenvalues, and weights may widen it so much.
            widening = np.ptp(log_weights[free] - np.log(whole.balanced_diagonal[free]))
            room = np.log(whole.values[0] / whole.values[-1] / SIX_DIGITS)
            if widening <= min(room, np.log(_EVEN_DIAGONAL)):
                return self._decompose_plainly(log_weights[free], free, include)
        spectrum = super()._decompose(log_weights, include)
        spectrum.log_dropped = -np.inf  # a dense matrix holds nothing below its rounding
        return spectrum

    def _decompose_plainly(self, log_weights: Floats, free: Ints, include: Ints) -> Spectrum:
        """By `eigh`, which serves if even the smallest eigenvalue then keeps six digits."""
        unit, top, log_included = self.whole.unit, log_weights.max(), 0.0
        block, scales = unit.block(free), np.exp((log_weights - top) / 2)
        if len(include):
            given, products = Included(include, self.factor[include]), unit.cross(include, free)
            block, log_included = given.complement(block, products, products), given.log_minor
        vectors = np.zeros((self.n_items, len(free)))
        values, vectors[free] = np.linalg.eigh(scales[:, None] * block * scales)
        return Spectrum(np.log(values) + top, vectors, log_included)


def factorise(matrix: Floats, name: str, precision: float, rounding: Rounding) -> Factorised:
    """Negative eigenvalues that rounding explains measure the noise. Others are refused."""
    diagonal = matrix.diagonal().clip(min=0.0)
    empty, largest = diagonal == 0, diagonal.max()
    if empty.all():
        if matrix.any():
            raise indefinite(matrix, name)
        nothing = UnitMatrix(matrix, factored=False), np.empty(0), np.empty((len(matrix), 0))
        return Factorised(log_or_minus_inf(diagonal), *nothing, diagonal, 0.0, False)
    is_even = largest <= _EVEN_DIAGONAL * diagonal[~empty].min()
    divisors = np.full_like(diagonal, largest) if is_even else diagonal
    balanced = _scaled(matrix, np.where(empty, 0.0, divisors))
    values, vectors = _eigenpairs(balanced)
    # A diagonal entry that cancelled to zero leaves rounding errors in its row.
    stray = np.abs(matrix[empty]).max(initial=0.0) > 256 * precision * largest
    if stray or not (
        values[0] >= -UNSEEN * values[-1]
        or Rounding(relative=rounding.relative).explains(balanced, values, vectors)
    ):
        # Fixed decimals err alike in all entries, so balancing would magnify some errors.
        # But similarities that were rounded before scores scaled them show it only balanced.
        is_even, empty = rounding.absolute > 0, ~matrix.any(axis=1)
        if stray and not is_even:
            raise indefinite(matrix, name)
        divisors = np.full_like(diagonal, largest) if is_even else diagonal
        balanced = _scaled(matrix, divisors)
        values, vectors = np.linalg.eigh(balanced)
        own = Rounding(rounding.absolute / largest, rounding.relative)
        found = own if is_even else rounding_of(balanced)
        if not (any(found) and found.explains(balanced, values, vectors)):
            raise indefinite(matrix, name)
    negative = -values[0] / values[-1]
    kept = values > max(RANK_NOISE, 2 * precision, 2 * negative) * values[-1]
    values, vectors = values[kept], np.ascontiguousarray(vectors[:, kept])
    vectors[empty] = 0.0
    if len(values) < (~empty).sum():
        # Minors must come from the matrix that draws come from, without the noise.
        factor = vectors * np.sqrt(values)
        balanced = factor @ factor.T
    diagonal = balanced.diagonal().copy()
    return Factorised(
        log_or_minus_inf(diagonal * divisors),
        UnitMatrix(_scaled(balanced, diagonal), factored=False),
        values,
        vectors,
        diagonal,
        float(np.log(largest)) if is_even else None,
        bool(negative > NEGLIGIBLE),
    )


def _eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """In ascending order. A smooth kernel has a low rank to rounding, and gives just that many."""
    if len(matrix) > 100:
        tolerance = SAME_ITEM * matrix.diagonal().max()
        triangle, order, rank, _ = scipy.linalg.lapack.dpstrf(matrix, tol=tolerance)
        if rank < len(matrix) / 3:
            factor = np.triu(triangle[:rank])[:, np.argsort(order)].T
            vectors, singular, _ = np.linalg.svd(factor, full_matrices=False)
            if np.linalg.norm(matrix - factor @ factor.T) <= SPAN_NOISE * singular[0] ** 2:
                return singular[::-1] ** 2, vectors[:, ::-1]
    return np.linalg.eigh(matrix)


def _scaled(matrix: Floats, diagonal: Floats) -> Floats:
    scales = np.divide(1.0, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 0)
    return scales[:, None] * matrix * scales
