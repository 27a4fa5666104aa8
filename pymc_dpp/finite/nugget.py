"""Laws whose kernel is a diagonal plus a low-rank part, without forming it.

The marginal kernel is then K = diag(coins) + G Gᵀ, and a draw is the union of independent
coins with a draw from a low-rank mixture. Sizes follow from the generating function
E z^|S| = det(I + (z - 1) K) on the unit circle, at O(M r²) a point.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from pymc_dpp.finite.mixture import Mixture, block_sizes
from pymc_dpp.linalg.arrays import Floats, Ints, Numbers, Subsets


@dataclass(eq=False)
class NuggetMixture:
    """The union of `low_rank` with independent items of log-odds `logits`."""

    low_rank: Mixture
    logits: Floats

    @cached_property
    def coins(self) -> Floats:
        return expit(self.logits)

    @cached_property
    def factor(self) -> Floats:
        scaled = self.low_rank.spectrum.vectors * np.sqrt(self.low_rank.chances)
        return scaled * np.sqrt(expit(-self.logits))[:, None]

    @cached_property
    def mean_size(self) -> float:
        return float(self.inclusion_probabilities().sum())

    @property
    def log_normaliser(self) -> float:
        return self.low_rank.log_normaliser + float(np.logaddexp(0.0, self.logits).sum())

    def draw_rows(self, rng: np.random.Generator, n_draws: int, method: str) -> Numbers:
        rows = rng.random((n_draws, len(self.coins))) < self.coins
        extra = self.low_rank.draw(rng, n_draws, method)
        rows[extra.owners, extra.items] = True
        return rows

    def draw(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        counts = block_sizes(n_draws, len(self.coins))
        return Subsets.join(
            [Subsets.from_indicators(self.draw_rows(rng, count, method)) for count in counts]
        )

    def inclusion_probabilities(self) -> Floats:
        return self.coins + expit(-self.logits) * self.low_rank.inclusion_probabilities()

    @cached_property
    def likely_sizes(self) -> Ints:
        """An odd number of sizes that miss less than 1e-17 (Bernstein's inequality)."""
        chances = self.inclusion_probabilities()
        reach = int(28 + 9 * np.sqrt(abs(chances @ (1 - chances))))
        first = max(int(self.mean_size) - reach, 0)
        count = min(int(self.mean_size) + reach, len(chances)) + 1 - first
        return first + np.arange(count | 1)

    def around_circle(self) -> Iterator[tuple[complex, complex, Numbers, Numbers]]:
        """At each root of unity z in the upper half plane: z, E z^|S|, and w and C with
        (I + (z - 1) K)⁻¹ = diag(w) - (z - 1) diag(w) G C⁻¹ Gᵀ diag(w).

        Their odd number avoids z = -1, where a fair coin has a pole.
        """
        count = len(self.likely_sizes)
        for z in np.exp(2j * np.pi * np.arange(count // 2 + 1) / count):
            weights = 1 / (1 + (z - 1) * self.coins)
            core = np.eye(self.factor.shape[1]) + (z - 1) * (self.factor.T * weights) @ self.factor
            sign, log_det = np.linalg.slogdet(core)
            yield z, sign * np.exp(log_det - np.log(weights).sum()), weights, core

    def size_probabilities(self) -> Floats:
        sizes = self.likely_sizes
        values = np.array([value for _, value, _, _ in self.around_circle()])
        result = np.zeros(sizes[-1] + 1)
        result[sizes] = np.fft.irfft(values.conj(), len(sizes))[sizes % len(sizes)]
        return result.clip(min=0.0)


class FixedSizeNuggetMixture:
    """`tilted` given its size. Its scale must make that size a likely one."""

    def __init__(self, tilted: NuggetMixture, log_scale: float, size: int) -> None:
        self.tilted, self.log_scale, self.size = tilted, log_scale, size
        self.chance = float(tilted.size_probabilities()[size])
        self.log_normaliser = tilted.log_normaliser + np.log(self.chance) - size * log_scale

    def draw(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        parts = []
        while n_draws > 0:
            tries = block_sizes(int(n_draws / self.chance) + 1, len(self.tilted.coins))[0]
            rows = self.tilted.draw_rows(rng, tries, method)
            rows = rows[np.count_nonzero(rows, axis=1) == self.size][:n_draws]
            parts.append(Subsets.from_indicators(rows))
            n_draws -= len(rows)
        return Subsets.join(parts)

    def shares(self) -> Iterator[tuple[complex, complex, Numbers, Numbers]]:
        """`around_circle`, with the weights whose real sums extract this size's coefficient."""
        total = len(self.tilted.likely_sizes) * self.chance
        for z, value, weights, core in self.tilted.around_circle():
            yield z, (1 if z == 1 else 2) * value * z**-self.size / total, weights, core

    def inclusion_probabilities(self) -> Floats:
        """Under the weight z^|S| the marginal kernel is z K (I + (z - 1) K)⁻¹."""
        factor, coins = self.tilted.factor, self.tilted.coins
        result = np.zeros(len(coins))
        for z, share, weights, core in self.shares():
            quadratic = np.einsum("ij,ij->i", factor @ np.linalg.inv(core), factor)
            result += (share * z * weights * (coins + weights * quadratic)).real
        return result

    def size_probabilities(self) -> Floats:
        return np.eye(1, self.size + 1, self.size)[0]
