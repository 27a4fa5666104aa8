"""The frozen law given by its marginal kernel."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logit

from pymc_dpp.finite.density import Density
from pymc_dpp.finite.mixture import Mixture
from pymc_dpp.finite.nugget import NuggetMixture
from pymc_dpp.finite.process import FiniteProcess
from pymc_dpp.kernels.convert import as_kernel
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.arrays import NO_ITEMS, Floats
from pymc_dpp.linalg.bordered import Bordered


class FrozenDPP(FiniteProcess):
    """See `DPP`."""

    def __init__(self, K: Any) -> None:
        self.kernel = kernel = as_kernel(K, "K")
        self.labels = kernel.labels
        diagonal = self._at_most_one(np.exp(kernel.log_diagonal))
        # K = diag(coins) + the rest. Given the coins, the rest is a DPP of its own.
        coins = np.zeros(kernel.n_items) if kernel.nugget is None else diagonal * kernel.nugget
        self._include = np.flatnonzero(coins == 1)
        coins[self._include] = 0.0
        log_weights = kernel.log_diagonal - np.log1p(-coins)
        log_weights[self._include] = -np.inf
        spectrum = kernel.spectrum(log_weights, NO_ITEMS)
        self._values = self._at_most_one(np.exp(spectrum.log_values))
        self._vectors, self._coins = spectrum.vectors, coins
        mixture = Mixture(spectrum, logit(self._values))
        self.free_law = NuggetMixture(mixture, logit(coins)) if coins.any() else mixture

    def _at_most_one(self, values: Floats) -> Floats:
        """Values within rounding of 1 become 1."""
        rounding = max(1e-13, 16 * self.kernel.precision)
        if (values > 1 + max(rounding, 1e-9)).any():
            raise ValueError(
                f"The eigenvalues of `K` must lie in [0, 1], but they reach {values.max():.10g} "
                "or more. For a likelihood kernel, use `LEnsemble`."
            )
        return np.where(values > 1 - rounding, 1.0, values)

    @cached_property
    def density(self) -> Density:  # type: ignore[override]
        """P(S) = det(I - K) det L_S, where L = K (I - K)⁻¹ has K's structure."""
        values, coins, include = self._values, self._coins, self._include
        vectors = self._vectors / np.sqrt(1 - coins)[:, None]
        nugget = coins / (1 - coins)
        nugget[include] = 1.0
        smallest = len(include) + int((values == 1).sum())
        largest = min(len(coins), int(np.count_nonzero(nugget)) + len(values))
        log_normaliser = -np.log1p(-coins).sum()
        if smallest == largest:  # a projection
            odds, high = values, np.zeros(len(values), dtype=bool)
        else:
            # Eigenvalues near 1 would swamp L, so they go into a border, by Woodbury's identity.
            high = values > (0.9 if (values > 1 - 1e-4).any() else 1.0)
            odds = np.where(high, 1.0, values / np.where(high, 1.0, 1 - values))
            log_normaliser -= np.log1p(-values[~high]).sum()
        kernel = LowRank(vectors * np.sqrt(odds), nugget)
        minors: Any = kernel.unit
        if not self.kernel.unit.factored:
            minors = minors._replace(values=minors.block(np.arange(len(coins))), factored=False)
        if high.any():
            # L gave them odds of 1, and the border adds the rest: (2λ - 1) / (1 - λ).
            scales = np.exp(-np.nan_to_num(kernel.log_diagonal, neginf=0.0) / 2)
            border = vectors[:, high] * np.sqrt(2 * values[high] - 1) * scales[:, None]
            minors = Bordered(minors.block, border, border, np.diag(values[high] - 1))
        return Density(kernel.log_diagonal, minors, log_normaliser, include, smallest, largest)
