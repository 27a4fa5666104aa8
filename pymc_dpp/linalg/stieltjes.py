"""The recurrence of the polynomials that are orthogonal under a discrete measure."""

import numpy as np

from pymc_dpp.linalg.arrays import Floats
from pymc_dpp.linalg.jit import compiled


@compiled
def stieltjes(nodes: Floats, log_weights: Floats, n: int) -> tuple[Floats, float, Floats]:
    """The entries a₁, b₁, ..., aₙ, the log of the mass, and Σ_{k<n} pₖ² times each weight.

    Far from the centre the weights underflow while the polynomials overflow, so each node keeps
    an exponent of its own. The largest of `log_weights` should be near 0.
    """
    m = len(nodes)
    exponents, weights = log_weights.copy(), np.exp(log_weights)
    mass = weights.sum()
    previous, current, density = np.zeros(m), np.full(m, 1 / np.sqrt(mass)), np.zeros(m)
    entries, link = np.empty(2 * n), 0.0
    for k in range(n):
        mean = norm = 0.0
        for j in range(m):
            share = weights[j] * current[j] ** 2
            density[j] += share
            mean += share * nodes[j]
        for j in range(m):
            previous[j] = (nodes[j] - mean) * current[j] - link * previous[j]
            norm += weights[j] * previous[j] ** 2
        entries[2 * k], entries[2 * k + 1], link = mean, norm, np.sqrt(norm)
        previous, current, shrink = current, previous, 1 / link
        for j in range(m):
            current[j] *= shrink
        if k % 2:
            _rescale(previous, current, exponents, weights)
    return entries[:-1], np.log(mass), density


@compiled
def _rescale(previous: Floats, current: Floats, exponents: Floats, weights: Floats) -> None:
    for j in range(len(current)):
        size = abs(current[j])
        if size > 1e30:
            previous[j] /= size
            current[j] /= size
            exponents[j] += 2 * np.log(size)
            weights[j] = np.exp(exponents[j]) if exponents[j] > -650 else 0.0
