"""Laws on the free items as mixtures of projections: their draws, marginals and normalisers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import expit

from pymc_dpp.finite.exact.spectral import draw_spectral
from pymc_dpp.linalg.arrays import Floats, Subsets, row_blocks
from pymc_dpp.linalg.polynomials import (
    count_probabilities,
    selection_probabilities,
    selection_table,
)
from pymc_dpp.linalg.spectrum import Spectrum


class FreeLaw(Protocol):
    """The law of the items that are neither included nor excluded by force."""

    def draw(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets: ...
    def inclusion_probabilities(self) -> Floats: ...
    def size_probabilities(self) -> Floats: ...


@dataclass(eq=False)
class Mixture:
    """Each eigenvector is chosen independently, with log-odds `logits`."""

    spectrum: Spectrum
    logits: Floats

    @cached_property
    def chances(self) -> Floats:
        return expit(self.logits)

    @cached_property
    def mean_size(self) -> float:
        return float(self.chances.sum())

    @property
    def log_normaliser(self) -> float:
        return self.spectrum.log_included + float(np.logaddexp(0.0, self.logits).sum())

    def draw(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        chances = self.chances.reshape(-1, 1)
        return draw_spectral(rng, n_draws, method, self.spectrum, chances, self.mean_size)

    def inclusion_probabilities(self) -> Floats:
        return self.spectrum.diagonal(self.chances)

    def size_probabilities(self) -> Floats:
        return count_probabilities(self.chances, expit(-self.logits))


class FixedSizeMixture:
    """`size` eigenvectors are chosen, in proportion to the product of their eigenvalues."""

    def __init__(self, spectrum: Spectrum, size: int) -> None:
        self.spectrum, self.size = spectrum, size
        self._table, log_polynomials = selection_table(spectrum.log_values, size)
        self.log_normaliser = spectrum.log_included + log_polynomials[size]

    @cached_property
    def chances(self) -> Floats:
        return selection_probabilities(self._table)

    def draw(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        return draw_spectral(rng, n_draws, method, self.spectrum, self._table, self.size)

    def inclusion_probabilities(self) -> Floats:
        return self.spectrum.diagonal(self.chances)

    def size_probabilities(self) -> Floats:
        return np.eye(1, self.size + 1, self.size)[0]


def block_sizes(n_draws: int, n_items: int) -> list[int]:
    """Numbers of draws whose indicator rows are small enough to hold at once."""
    return [len(range(n_draws)[rows]) for rows in row_blocks(n_draws, n_items)]
