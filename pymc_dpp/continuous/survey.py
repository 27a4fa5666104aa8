"""What a user's functions must satisfy, checked by quasi-Monte Carlo before anything is drawn."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from pymc_dpp.continuous.projection import squared_lengths
from pymc_dpp.linalg.arrays import Floats

_SCRAMBLES = 16
_ERRORS = 8
"""Standard errors allowed: many entries are tested, each with an error that is itself rough."""
_WANTED, _TOLERATED = 1e-4, 1e-2
_MOST_NODES, _MOST_WORK = 2**22, 2**37


class Survey(NamedTuple):
    resolution: float
    """How far from its right value an inner product may lie."""
    peak: float
    """The largest weight × Σ φ² seen."""
    constant: Floats | None
    """The coefficients of the function 1, if it lies in the span."""
    has_gaps: bool
    """Whether the intensity is 0 on part of the base's mass."""


def survey(
    evaluate: Callable[[Floats], tuple[Floats, Floats]], dimension: int, eigenvalues: Floats
) -> Survey:
    """`evaluate` maps points of the unit cube to the functions' values and importance weights."""
    n, rng = len(eigenvalues), np.random.default_rng(0)
    engines = [qmc.Sobol(dimension, seed=rng) for _ in range(_SCRAMBLES)]
    sums, moments = np.zeros((_SCRAMBLES, n, n)), np.zeros((n + 1, n + 1))
    count, peak, gaps, step = 0, 0.0, 0.0, 2**11
    while True:
        for _ in range(max(count // step, 1)):  # Sobol points balance at powers of 2
            for total, engine in zip(sums, engines, strict=True):
                values, weights = evaluate(engine.random(step))
                rows = np.column_stack([values, np.ones(step)]) * np.sqrt(weights)[:, None]
                products = rows.T @ rows
                total += products[:n, :n]
                moments += products
                peak = max(peak, squared_lengths(rows[:, :n]).max())
                gaps += weights[~values[:, eigenvalues > 0].any(axis=1)].sum()
            count += step
        nodes = count * _SCRAMBLES
        noise = _ERRORS * sums.std(axis=0, ddof=1).max() / count / np.sqrt(_SCRAMBLES)
        error = abs(moments[:n, :n] / nodes - np.eye(n)).max()
        settled = error + noise < _WANTED or error - noise > _TOLERATED
        if settled or nodes >= min(_MOST_NODES // dimension, _MOST_WORK // n**2):
            break
    _require_orthonormal(moments[:n, :n] / nodes, noise)
    constant = np.linalg.solve(moments[:n, :n], moments[:n, n])
    spanned = 1 - constant @ moments[:n, n] / moments[n, n] < 1e-12
    return Survey(error + noise, peak, constant if spanned else None, gaps > 1e-9 * nodes)


def _require_orthonormal(gram: Floats, noise: float) -> None:
    errors = abs(gram - np.eye(len(gram)))
    i, j = np.unravel_index(errors.argmax(), errors.shape)
    if errors[i, j] > max(noise, _WANTED):
        raise ValueError(
            f"`functions` must be orthonormal under `base`, but the mean product of numbers {i} "
            f"and {j} is {gram[i, j]:.5g} ± {noise:.1g}, not {int(i == j)}. Multiply them by the "
            "inverse Cholesky factor of their Gram matrix under `base`, which has a mass of 1."
        )
    if not errors[i, j] + noise <= _TOLERATED:
        raise ValueError(
            f"`functions` cannot be confirmed as orthonormal: their inner products are known to "
            f"±{noise:.1g} only. Choose a `base` under which they are flatter, or give `bound` if "
            "they are bounded."
        )
