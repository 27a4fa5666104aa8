"""A factorised law on the items that are not included by force: its draws and its moments."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy

from pymc_dpp._checks.errors import NoSuchLaw, Unresolved
from pymc_dpp._checks.inputs import require_dense_fit
from pymc_dpp._checks.tolerances import LEAST_SIZE_CHANCE, SIZE_SLACK
from pymc_dpp._compiled.arrays import EPS, NO_ITEMS, Bools, Floats, Ints, Numbers, Subsets
from pymc_dpp._compiled.stream import new_stream
from pymc_dpp._compiled.waiting import batches
from pymc_dpp.finite.exact.arrivals import by_arrivals
from pymc_dpp.finite.exact.sequential import sequential_sampler
from pymc_dpp.finite.exact.spectral import by_gram_schmidt, draw_spectral
from pymc_dpp.finite.sizes import solve_scale
from pymc_dpp.finite.solvers.polynomials import (
    count_probabilities,
    given_size,
    moments,
    on_circle,
    selection_probabilities,
    selection_table,
    sizes_from_circle,
)
from pymc_dpp.linalg.spectrum import Spectrum
from pymc_dpp.linalg.structured import DiagPlusLowRank


def without_caches(instance: Any) -> dict[str, Any]:
    """Its state for a pickle. Each cached property is found again when it is next needed."""
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


def in_blocks(draw_rows: Callable[[int], Bools], n_draws: int, n_items: int) -> Subsets:
    """From a function that gives so many rows of indicators."""
    counts = batches(n_draws, 2**20 // n_items + 1, "Drawing")
    return Subsets.join([Subsets.from_indicators(draw_rows(count)) for count in counts])


def accepted(
    propose: Callable[[int], Subsets], keeps: Callable[[Ints], Bools], n_draws: int, n_items: int
) -> Subsets:
    """The first proposals that are kept, by their sizes. Batches follow the share kept so far."""
    parts, tried, found = [], 0, 0
    while found < n_draws:
        tries = min((n_draws - found) * (tried + 1) // (found + 1), 2**20 // n_items + 1)
        kept = keeps((drawn := propose(tries)).sizes)
        parts.append(drawn.take(kept & (kept.cumsum() <= n_draws - found)))
        tried, found = tried + tries, found + int(kept.sum())
    return Subsets.join(parts)


@dataclass(eq=False)
class Sampler(ABC):
    """The union of a DPP on the eigenvectors' span, its *thin part*, with any independent items.

    Every kernel that is a low-rank part plus a diagonal has such a law. Given a `size`, it must be
    at a scale that makes the size likely. Draws are then by rejection, and moments by `given_size`.
    """

    spectrum: Spectrum
    coins: Floats | None
    """The log-odds of the independent items."""
    _: KW_ONLY
    size: int | None = None
    log_tilt: float = 0.0
    """Of the factor on the kernel that made `size` likely. The normaliser leaves it out."""

    __getstate__ = without_caches

    @property
    @abstractmethod
    def _thin_kernel(self) -> DiagPlusLowRank: ...

    @abstractmethod
    def _thin_log_normaliser(self) -> float: ...

    @abstractmethod
    def _draw_thin(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        """If nothing joins it, it may aim at `size`."""

    def _thin_inclusion(self) -> Floats:
        return self._thin_kernel.diagonal().real

    @property
    def n_items(self) -> int:
        return len(self.spectrum.vectors)

    # At any size

    @property
    def kernel(self) -> DiagPlusLowRank:
        """The marginal kernel."""
        thin = self._thin_kernel
        if self.coins is None:
            return thin
        left = (roots := np.sqrt(scipy.special.expit(-self.coins))[:, None]) * thin.left
        right = left if thin.right is thin.left else roots * thin.right
        return DiagPlusLowRank(scipy.special.expit(self.coins), left, right)

    @cached_property
    def _circle(self) -> tuple[Ints, Numbers]:
        return on_circle(self.kernel)

    @cached_property
    def all_sizes(self) -> Floats:
        """Their probabilities."""
        return sizes_from_circle(*self._circle)

    @cached_property
    def log_total(self) -> float:
        """Of the minors."""
        own = 0.0 if self.coins is None else np.logaddexp(0.0, self.coins).sum()
        return float(self.spectrum.log_included + self._thin_log_normaliser() + own)

    def rough_inclusion(self) -> Floats:
        """The marginal kernel's diagonal."""
        thin = self._thin_inclusion()
        return thin if self.coins is None else self._heads + scipy.special.expit(-self.coins) * thin

    @cached_property
    def mean_size(self) -> float:
        return float(self.rough_inclusion().sum())

    @cached_property
    def size_covariances(self) -> Floats:
        """Of the size with each indicator: the diagonal of K (I - K)."""
        kernel = self.kernel
        return (kernel.diagonal() - (kernel @ kernel).diagonal()).real

    # Given `size`, if there is one

    @property
    def marginal(self) -> DiagPlusLowRank | None:
        return self.kernel if self.size is None else None

    @cached_property
    def log_normaliser(self) -> float:
        if self.size is None:
            return self.log_total
        if (chance := self.all_sizes[self.size]) < LEAST_SIZE_CHANCE:
            raise (Unresolved if chance else NoSuchLaw)(
                f"Subsets of size `k` have probability zero, or less than {LEAST_SIZE_CHANCE:g} at "
                "every scale of `L`. A skew-symmetric kernel gives even sizes only."
            )
        return float(self.log_total + np.log(chance) - self.size * self.log_tilt)

    def size_probabilities(self) -> Floats:
        return self.all_sizes if self.size is None else np.eye(1, self.size + 1, self.size)[0]

    def inclusion_probabilities(self) -> Floats:
        if self.size is None:
            return self.rough_inclusion()
        parts = given_size(self.kernel, self.size, *self._circle)
        terms = ((share * kernel.diagonal()).real for share, kernel in parts)
        return sum(terms, np.zeros(self.n_items))

    def moments(self, values: Floats) -> tuple[float, float]:
        """The mean and variance of the sum of `values` over a draw."""
        if self.size is None:
            mean, variance = moments(self.kernel, values)
            return mean.real, variance.real
        centre = values.mean()  # it adds a constant, and would cost the variance its digits
        mean = square = 0j
        for share, kernel in given_size(self.kernel, self.size, *self._circle):
            first, variance = moments(kernel, values - centre)
            mean, square = mean + share * first, square + share * (variance + first**2)
        return mean.real + self.size * centre, square.real - mean.real**2

    def draw(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        propose = partial(self._propose, rng, method=method)
        if self.size is None:
            return propose(n_draws)
        return accepted(propose, lambda sizes: sizes == self.size, n_draws, self.n_items)

    def _propose(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        if self.coins is None:
            return self._draw_thin(rng, n_draws, method)

        def draw_rows(count: int) -> Bools:
            rows = rng.random((count, self.n_items)) < self._heads
            thin = self._draw_thin(rng, count, method)
            rows[thin.owners, thin.items] = True
            return rows

        return in_blocks(draw_rows, n_draws, self.n_items)

    @cached_property
    def _heads(self) -> Floats:
        return scipy.special.expit(self.coins)

    @cached_property
    def _sequential(self) -> Callable[[Floats], Bools]:
        require_dense_fit((self.n_items,) * 2, "the marginal kernel", "Leave `method` at 'auto'.")
        return sequential_sampler(self._thin_kernel.block())

    def _item_by_item(self, rng: np.random.Generator, n_draws: int) -> Subsets:
        decide, n_items = self._sequential, self.n_items
        return in_blocks(lambda count: decide(rng.random((count, n_items))), n_draws, n_items)


@dataclass(eq=False)
class SpectralSampler(Sampler):
    """Its thin part is a mixture of projections: eigenvectors are chosen with log-odds `logits`.

    Without coins, it chooses `size` of them directly, at any scale. Sure ones must then come first.
    """

    logits: Floats
    has_even_coins: bool = False
    """Whether all free items have the same. The marginal kernel's eigenvalues are then known."""

    def __post_init__(self) -> None:
        self._chooses_size = self.size is not None and self.coins is None
        self._n_sure = int((self.logits == np.inf).sum())

    @cached_property
    def _chances(self) -> Floats:
        """Of each eigenvector by itself. A size that is chosen directly has had no tilt yet."""
        if (
            self.size is None
            or self.coins is not None
            or len(logits := self.logits) == self._n_sure
        ):
            return scipy.special.expit(self.logits)
        guess = -np.sort(logits)[-max(self.size, self._n_sure + 1)]
        tilt = solve_scale(
            lambda x: scipy.special.expit(logits + x).sum(), self.size, guess, SIZE_SLACK
        )
        return scipy.special.expit(logits + tilt)

    @cached_property
    def _table(self) -> tuple[Floats, float]:
        """The chances by which a draw chooses eigenvectors, and the log of the sum over choices."""
        if self.size is None or not self._chooses_size:
            return self._chances.reshape(-1, 1), np.logaddexp(0.0, self.logits).sum()
        n_sure, table = self._n_sure, np.zeros((len(self.logits), self.size + 1))
        table[n_sure:, n_sure:], logs = selection_table(self.logits[n_sure:], self.size - n_sure)
        table[:n_sure, 1:] = 1.0  # the walk runs from the last row, and meets these unfinished
        return table, logs[-1]

    @property
    def _thin_kernel(self) -> DiagPlusLowRank:
        factor = self.spectrum.vectors * np.sqrt(self._chances)
        return DiagPlusLowRank(np.zeros(self.n_items), factor, factor)

    def _thin_log_normaliser(self) -> float:
        return self._table[1]

    def _thin_inclusion(self) -> Floats:
        if not self._chooses_size:
            return self.spectrum.diagonal(self._chances)
        chosen = selection_probabilities(self._table[0], self.size_probabilities())
        return self.spectrum.diagonal(chosen)

    def _draw_thin(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        if not self.spectrum.rank:  # as under a diagonal kernel
            return Subsets(NO_ITEMS, np.zeros(n_draws + 1, np.int64))
        if method == "sequential":
            return self._item_by_item(rng, n_draws)
        return draw_spectral(rng, n_draws, method, self.spectrum, self._table[0])

    @cached_property
    def all_sizes(self) -> Floats:
        heads, tails = self._chances, scipy.special.expit(-self.logits)
        if self.coins is None:
            return count_probabilities(heads, tails)
        if not self.has_even_coins:
            return sizes_from_circle(*self._circle)
        head, tail = scipy.special.expit([self.coins.max(), -self.coins.max()])
        n_plain = np.count_nonzero(self.coins > -np.inf) - len(heads)
        plain = scipy.stats.binom.pmf(np.arange(n_plain + 1), n_plain, head)
        return np.convolve(plain, count_probabilities(head + tail * heads, tail * tails))

    @property
    def marginal(self) -> DiagPlusLowRank | None:
        """Given a size, it exists if that leaves no choice of eigenvectors."""
        if self._chooses_size and self.size in (self._n_sure, self.spectrum.rank):
            vectors = self.spectrum.vectors[:, : self.size]
            return DiagPlusLowRank(np.zeros(self.n_items), vectors, vectors)
        return super().marginal

    @cached_property
    def log_normaliser(self) -> float:
        return self.log_total if self._chooses_size else super().log_normaliser

    def inclusion_probabilities(self) -> Floats:
        return self._thin_inclusion() if self._chooses_size else super().inclusion_probabilities()

    def draw(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        if self.coins is None and method != "sequential":
            return self._draw_thin(rng, n_draws, method)
        return super().draw(rng, n_draws, method)


@dataclass(eq=False)
class GeneralSampler(Sampler):
    """Its thin part has the marginal kernel Q `core` Qᴴ, where Q is `spectrum.vectors`."""

    core: Numbers
    methods: tuple[str, ...]
    """The first is the default."""
    log_determinant: float = 0.0

    @cached_property
    def _thin_kernel(self) -> DiagPlusLowRank:
        vectors = self.spectrum.vectors
        return DiagPlusLowRank(np.zeros(self.n_items), vectors @ self.core, vectors.conj())

    def _thin_log_normaliser(self) -> float:
        return self.log_determinant

    @cached_property
    def mean_size(self) -> float:
        return float(self.core.trace().real) if self.coins is None else super().mean_size

    @cached_property
    def _eigenvectors(self) -> tuple[Floats, Numbers]:
        """Of a Hermitian kernel, after the chances by which a draw chooses them."""
        values, axes = np.linalg.eigh(self.core)
        values, vectors = values[values > 0].clip(max=1 - EPS), axes[:, values > 0]
        table = values.reshape(-1, 1)
        if self.size:
            table = selection_table(scipy.special.logit(values), self.size)[0]
        return table, self.spectrum.vectors @ vectors

    def _draw_thin(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        if method == "auto":
            # A pass over the items is cheaper than arrivals where they are a few times the rank.
            work = 20 * (self.core.trace().real + 1) * (len(self.core) ** 3 + 8000)
            is_small = "rejection" in self.methods and self.n_items**3 < min(work, 1e9)
            method = "sequential" if is_small else self.methods[0]
        if method == "sequential":
            return self._item_by_item(rng, n_draws)
        if method == "rejection":
            return by_arrivals(rng, n_draws, self.spectrum, self.core)
        return in_blocks(
            lambda count: by_gram_schmidt(new_stream(rng), count, *self._eigenvectors),
            n_draws,
            self.n_items,
        )
