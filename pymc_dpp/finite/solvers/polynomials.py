"""Sums of the minors of each size: the elementary symmetric polynomials of the eigenvalues.

They are held as probabilities or ratios, which neither overflow nor cancel. Where the eigenvalues
are unknown or complex, the sums come from a Fourier transform.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from pymc_dpp._checks.errors import Unresolved
from pymc_dpp._checks.inputs import require_dense_fit
from pymc_dpp._checks.tolerances import FOURIER_NOISE, NEGLIGIBLE_SHARE
from pymc_dpp._compiled.arrays import Floats, Ints, Numbers
from pymc_dpp._compiled.jit import allow_interrupt, compiled
from pymc_dpp.linalg.structured import DiagPlusLowRank

_WIDEST_LOG_RANGE = np.log(1e290)


@compiled
def selection_table(log_values: Floats, count: int) -> tuple[Floats, Floats]:
    """Describe the law on `count` of the values that is proportional to their product.

    Entry [j, n] is the chance to take value j when n are still to be taken from 0..j.
    The second result holds the logs of the symmetric polynomials of degree 0 to `count`.
    """
    table = np.zeros((len(log_values), count + 1))
    log_sums = np.full(count + 1, -np.inf)
    log_sums[0] = 0.0
    for index in range(len(log_values)):
        for wanted in range(min(index + 1, count), 0, -1):
            taken, skipped = log_values[index] + log_sums[wanted - 1], log_sums[wanted]
            odds = np.exp(-abs(taken - skipped))
            table[index, wanted] = (1.0 if taken > skipped else odds) / (1 + odds)
            log_sums[wanted] = max(taken, skipped) + np.log1p(odds)
    return table, log_sums


@compiled
def selection_probabilities(table: Floats, still_wanted: Floats) -> Floats:
    """The chance that a walk through `selection_table` takes each value.

    `still_wanted` holds the law of the number to take, and ends as that of the number left over.
    """
    result = np.zeros(len(table))
    for index in range(len(table) - 1, -1, -1):
        for wanted in range(1, len(still_wanted)):
            taken = still_wanted[wanted] * table[index, wanted]
            still_wanted[wanted] -= taken
            still_wanted[wanted - 1] += taken
            result[index] += taken
    return result


@compiled
def count_probabilities(heads: Floats, tails: Floats) -> Floats:
    """The law of the number of heads among independent coins."""
    result = np.zeros(len(heads) + 1)
    result[0] = 1.0
    for coin in range(len(heads)):
        allow_interrupt()
        for count in range(coin + 1, 0, -1):
            result[count] = result[count] * tails[coin] + result[count - 1] * heads[coin]
        result[0] *= tails[coin]
    return result


@dataclass(frozen=True, eq=False)
class Eigenvalues:
    """The positive ones of a weighted kernel on its `free` items, given the included ones.

    A nugget's is repeated, which spares all work that would grow with its multiplicity.
    """

    n_items: int
    free: Ints
    log_values: Floats
    vectors: Floats | None
    """Those of `log_values`. None if the kernel is diagonal, with one for each free item."""
    log_included: float = 0.0
    log_repeated: float = -np.inf
    n_repeated: int = 0

    def mean_size(self, log_scale: float) -> float:
        repeated = self.n_repeated * scipy.special.expit(self.log_repeated + log_scale)
        return float(scipy.special.expit(self.log_values + log_scale).sum() + repeated)

    def log_polynomials(self, count: int) -> Floats:
        """The log of the sum of the minors of 0, 1, ..., `count` free items."""
        ratios, centre = self._ratios(count, np.empty((0, count + 1)))
        return self.log_included + np.append(0.0, (np.log(ratios) + centre).cumsum())

    def inclusion_probabilities(self, sizes: Floats) -> Floats:
        """If the number of free items has these probabilities, for 0, 1, 2, ..."""
        shape = len(self.log_values), len(sizes)
        require_dense_fit(shape, "the table of sizes", "Cut the tail of `size_prior`.")
        self._ratios(len(sizes) - 1, table := np.zeros(shape))
        chances = selection_probabilities(table, left := sizes.copy())
        plain = left @ np.arange(len(left)) / max(self.n_repeated, 1)
        result = np.zeros(self.n_items)
        if self.vectors is None:
            result[self.free] = chances
            return result
        result[self.free] = plain
        return result + np.einsum("ij,j,ij->i", self.vectors, chances - plain, self.vectors)

    def _ratios(self, count: int, table: Floats) -> tuple[Floats, float]:
        """eₖ / eₖ₋₁ for k = 1 to `count`, and the log of the unit in which they are given."""
        logs = np.append(self.log_values, [self.log_repeated] * bool(self.n_repeated))
        if len(logs) and np.ptp(logs) > _WIDEST_LOG_RANGE:
            raise Unresolved(
                "With `size_prior`, the eigenvalues of `L` and the squares of `quality` must span "
                "less than 290 orders of magnitude. Put the lightest items in `exclude`."
            )
        centre = float(logs.max() + logs.min()) / 2 if len(logs) else 0.0
        sizes = np.arange(1, count + 1)
        ratios = np.exp(self.log_repeated - centre) * (self.n_repeated + 1 - sizes).clip(0) / sizes
        _take_in(np.exp(self.log_values - centre), self.n_repeated, ratios, table)
        return ratios, centre


@compiled
def _take_in(values: Floats, n_before: int, ratios: Floats, table: Floats) -> None:
    """Update the ratios for one value after another. Nothing is subtracted, and no log is taken.

    A `table` with rows becomes a `selection_table`.
    """
    sums = np.empty(len(ratios))
    for index in range(len(values)):
        allow_interrupt()
        value, reach = values[index], min(n_before + index + 1, len(ratios))
        for k in range(reach):
            sums[k] = ratios[k] + value
        for k in range(reach if len(table) else 0):
            table[index, k + 1] = value / sums[k]
        for k in range(reach - 1, 0, -1):
            ratios[k] = ratios[k - 1] * (sums[k] / sums[k - 1])
        if reach:
            ratios[0] = sums[0]


def on_circle(kernel: DiagPlusLowRank) -> tuple[Ints, Numbers]:
    """Some sizes, and E z^|S| = det(I + (z - 1) K) at the roots of unity that tell them apart.

    By Bernstein's inequality they miss less than 1e-17, even if items come in pairs. Their number
    is odd, which keeps z off -1, where a fair coin has a pole.
    """
    n_items = len(kernel.main)
    mean, variance = np.real(moments(kernel, np.ones(n_items)))
    reach = int(56 + 9 * np.sqrt(abs(variance)))
    first = max(int(mean) - reach, 0)
    sizes = first + np.arange((min(int(mean) + reach, n_items) + 1 - first) | 1)
    points = _roots_of_unity(len(sizes))
    if kernel.main.any():
        return sizes, np.array([kernel.determinant(z - 1) for z in points])
    eigenvalues = np.linalg.eigvals(kernel.right.T @ kernel.left)
    return sizes, np.prod(1 + np.outer(points - 1, eigenvalues), axis=1)


def _roots_of_unity(count: int) -> Numbers:
    """The upper half plane is enough, since probabilities are real."""
    return np.exp(2j * np.pi * np.arange(count // 2 + 1) / count)


def sizes_from_circle(sizes: Ints, values: Numbers) -> Floats:
    """The probability of each size, from the results of `on_circle`."""
    result = np.zeros(sizes[-1] + 1)
    result[sizes] = np.fft.irfft(values.conj(), len(sizes))[sizes % len(sizes)]
    return np.where(result > FOURIER_NOISE, result, 0.0)


def given_size(
    kernel: DiagPlusLowRank, size: int, sizes: Ints, values: Numbers
) -> Iterator[tuple[complex, DiagPlusLowRank]]:
    """The law at one size, as a mixture with complex shares. A sum's real part is a mean.

    Each part is the law under the weight z^|S|, which is again determinantal: this is its kernel.
    """
    points = _roots_of_unity(len(sizes))
    shares = values * points**-size * np.where(points == 1, 1, 2)
    for share, z in zip(shares / shares.sum().real, points, strict=True):
        if abs(share) > NEGLIGIBLE_SHARE:
            yield share, kernel @ (z * kernel.resolvent(z - 1))


def moments(kernel: DiagPlusLowRank, values: Numbers) -> tuple[complex, complex]:
    """The mean and variance of the sum of `values` over a draw (Gautier 2020, appendix 1.E)."""
    weighted = DiagPlusLowRank(values * kernel.main, values[:, None] * kernel.left, kernel.right)
    means = weighted.diagonal()
    return means.sum(), values @ means - (weighted @ weighted).diagonal().sum()
