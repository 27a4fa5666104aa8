"""Volume sampling: k rows S of a matrix of rank d ≤ k, in proportion to det(F_Sᵀ F_S).

By the Cauchy-Binet formula that is the sum of the squared volumes of the bases in S. So a draw is
one from the projection DPP, together with k - d of the other rows, taken uniformly.
"""

from functools import cached_property

import numpy as np
import scipy

from pymc_dpp._checks.tolerances import SPAN_NOISE, UNIT_NOISE
from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints, Subsets, log_or_minus_inf
from pymc_dpp._compiled.jit import allow_interrupt, compiled
from pymc_dpp.finite.density import Density
from pymc_dpp.finite.exact.spectral import SPECTRAL_METHODS
from pymc_dpp.finite.solvers.base import Solver
from pymc_dpp.finite.solvers.polynomials import count_probabilities
from pymc_dpp.finite.solvers.spectral import SpectralSolver
from pymc_dpp.linalg.bordered import Bordered
from pymc_dpp.linalg.minors import log_volume
from pymc_dpp.linalg.structured import DiagPlusLowRank
from pymc_dpp.linalg.vectors import dot


class Volumes(Bordered):
    """det(F_Sᵀ F_S) is the identity's minor, bordered by F. The d × d form costs far less."""

    def __init__(self, rows: Floats) -> None:
        identity = DiagPlusLowRank.from_diagonal(np.ones(len(rows)))
        super().__init__(identity, rows, rows, np.zeros((rows.shape[1],) * 2))

    def log_minors(self, subsets: Subsets) -> Floats:
        return _log_volumes(self.right, *subsets)

    def whitened(self, subset: Ints) -> Floats:
        """All rows, in a basis in which the subset's columns are orthonormal."""
        return self.right @ np.linalg.inv(np.linalg.qr(self.right[subset], mode="r"))

    def log_gains(self, subset: Ints) -> Floats:
        """A row of leverage h multiplies the minor by 1 + h if it joins, and 1 - h if it leaves."""
        if self.log_minors(Subsets.single(subset))[0] == -np.inf:  # one row adds one direction
            missing = scipy.linalg.null_space(self.right[subset], rcond=np.sqrt(SPAN_NOISE))
            along = np.square(self.right @ missing).sum(axis=1)
            helps = along > SPAN_NOISE * np.einsum("ij,ij->i", self.right, self.right)
            return np.where(helps & (missing.shape[1] == 1), np.inf, -np.inf)
        whitened = self.whitened(subset)
        leverages = np.einsum("ij,ij->i", whitened, whitened)
        logs, rest = np.log1p(leverages), 1 - leverages[subset]
        logs[subset] = -log_or_minus_inf(np.where(rest > UNIT_NOISE, rest, 0.0))
        return logs


@compiled
def _log_volumes(rows: Floats, items: Ints, offsets: Ints) -> Floats:
    result, width = np.empty(len(offsets) - 1), rows.shape[1]
    for subset in range(len(result)):
        allow_interrupt()
        members = items[offsets[subset] : offsets[subset + 1]]
        columns, longest = np.empty((width, len(members))), 0.0
        for axis in range(width):
            for place in range(len(members)):
                columns[axis, place] = rows[members[place], axis]
            longest = max(longest, dot(columns[axis], columns[axis]))
        result[subset] = log_volume(columns, width, len(members), SPAN_NOISE * longest)
    return result


class VolumeSolver(Solver):
    """`bases` is the projection DPP of the same rows."""

    methods = SPECTRAL_METHODS
    k: int

    def __init__(self, bases: SpectralSolver, k: int) -> None:
        assert bases.k is not None
        self.bases, self.n_items, self.k = bases, bases.n_items, k
        self._n_others, self._n_extra = self.n_items - bases.k, k - bases.k
        self._share = self._n_extra / max(self._n_others, 1)
        self._stretch = np.sqrt(self.n_items / max(k, 1))
        """It gives typical subsets minors near 1."""

    @cached_property
    def _volumes(self) -> Volumes:
        return Volumes(self._stretch * self.bases.spectrum.vectors)

    @cached_property
    def density(self) -> Density:
        left_out = self._n_others - self._n_extra
        log_ways = -np.log1p(self._n_others) - scipy.special.betaln(self._n_extra + 1, left_out + 1)
        log_normaliser = log_ways + 2 * self.bases.rank * np.log(self._stretch)
        sizes = self.k, self.k
        return Density(np.zeros(self.n_items), self._volumes, log_normaliser, NO_ITEMS, *sizes)

    def draw(self, rng: np.random.Generator, n_draws: int, method: str = "auto") -> Subsets:
        draws = []
        for basis in self.bases.draw(rng, n_draws, method).to_list():
            extra = rng.choice(self._n_others, self._n_extra, replace=False, shuffle=False)
            extra += (basis - np.arange(len(basis))).searchsorted(extra, side="right")
            draws.append(np.sort(np.append(basis, extra)))
        return Subsets.from_list(draws)

    def inclusion_probabilities(self) -> Floats:
        return self._share + (1 - self._share) * self.bases.inclusion_probabilities()

    def rough_inclusion(self) -> Floats:
        return self.inclusion_probabilities()

    def inclusion_probability(self, items: Ints) -> float:
        """Those of `items` that the basis misses must all be among the uniform rows."""
        chances = np.linalg.svdvals(self.bases.spectrum.vectors[items]).clip(max=1.0) ** 2
        in_basis, steps = count_probabilities(chances, 1 - chances), np.arange(len(items))
        each = (self._n_extra - steps).clip(0) / (self._n_others - steps).clip(1)
        return float(in_basis @ np.append(1.0, each.cumprod())[::-1][: len(in_basis)])

    def size_probabilities(self) -> Floats:
        return np.eye(1, self.n_items + 1, self.k)[0]

    def moments(self, values: Floats) -> tuple[float, float]:
        """By the law of total variance, given the basis."""
        centred, share, others = values - values.mean(), self._share, max(self._n_others, 1)
        mean, variance = self.bases.moments(centred)
        squares = float(centred**2 @ (1 - self.bases.inclusion_probabilities()))
        spread = (squares - (variance + mean**2) / others) * others / max(others - 1, 1)
        variance = (1 - share) ** 2 * variance + share * (1 - share) * spread
        return float(self.k * values.mean() + (1 - share) * mean), max(float(variance), 0.0)

    def marginal(self) -> DiagPlusLowRank | None:
        return None if self._n_extra else self.bases.marginal()

    def extend(self, basis: Ints) -> Ints:
        """Add the row of the largest leverage, in turn, up to k rows. O(M d) each."""
        whitened, members = self._volumes.whitened(basis), basis.tolist()
        leverages, inverse = np.einsum("ij,ij->i", whitened, whitened), np.eye(len(basis))
        while len(members) < self.k:
            leverages[members] = -np.inf
            members.append(item := int(leverages.argmax()))
            direction = inverse @ whitened[item] / np.sqrt(1 + leverages[item])
            inverse -= np.outer(direction, direction)
            leverages -= (whitened @ direction) ** 2
        return np.sort(np.array(members, dtype=np.int64))
