"""Complex and non-symmetric kernels, weighted and conditioned by dense linear algebra."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from pymc_dpp.finite.density import Density
from pymc_dpp.finite.mixture import DenseLaw
from pymc_dpp.finite.weighted import WeightedKernel
from pymc_dpp.kernels.general import General
from pymc_dpp.linalg.arrays import Floats, Subsets
from pymc_dpp.linalg.bordered import Bordered
from pymc_dpp.linalg.inverses import general_gradient


class WeightedGeneral(WeightedKernel):
    kernel: General

    @cached_property
    def rank(self) -> int:  # type: ignore[override]
        allowed = np.flatnonzero(self.item_weights(0.0) > -np.inf)
        singular = np.linalg.svd(self.kernel.block(allowed), compute_uv=False)
        noise = max(6e-14, 2 * self.kernel.precision) * singular.max(initial=0.0)
        return int((singular > noise).sum()) - len(self.include)

    def at_scale(self, log_scale: float) -> DenseLaw:
        """The normaliser is det(A + J), with J the identity on the free items.

        Scaling that matrix by √(1 + weight) keeps its entries near 1, whatever the qualities.
        """
        logits = self.log_weights + log_scale
        inside, outside = np.sqrt(expit(logits)), np.sqrt(expit(-logits))
        inside[self.include], outside[self.include] = 1.0, 0.0
        matrix = inside[:, None] * self.kernel.balanced * inside + np.diag(outside**2)
        if not np.linalg.cond(matrix, 1) < 1e12:
            raise ValueError(
                "`include` has probability zero, or `L` is too nearly singular at this scale. A "
                "complex or non-symmetric kernel needs I + L to have a condition number below 1e12."
            )
        marginal = np.diag(outside > 0) - outside[:, None] * np.linalg.inv(matrix) * outside
        log_normaliser = np.linalg.slogdet(matrix)[1] + np.logaddexp(0.0, logits).sum()
        return DenseLaw(marginal, float(log_normaliser))

    def density(self, log_scale: float, log_normaliser: float, size: int | None) -> Density:
        none = np.empty((self.kernel.n_items, 0))
        minors = Bordered(self.kernel.block, none, none, np.empty((0, 0)))
        weights = self.item_weights(log_scale)
        return Density(weights, minors, log_normaliser, self.include, *self.sizes(size))

    def minors_gradient(self, subsets: Subsets, weights: Floats) -> Any:
        return general_gradient(self.kernel.matrix, self.kernel.n_items, subsets, weights)
