"""A Gaussian stand-in for a log-likelihood, from differences of its gradient.

Differences need no second derivatives, which many likelihoods lack, and a wide one sees the
curvature of a kinked likelihood such as Laplace's. A poor stand-in costs speed, not accuracy.
"""

from collections.abc import Callable

import numpy as np

from pymc_dpp.finite.slab import Curvature, GaussianSlab
from pymc_dpp.linalg.arrays import Floats

type Gradient = Callable[[Floats], Floats]

_MOST_DENSE = 600
_MOST_RANK = 1024
_PROBES = 64


class Surrogate:
    """The curvature at `centre`, measured once and then rescaled as other variables move."""

    def __init__(self, gradient: Gradient, centre: Floats, sigma: Floats) -> None:
        self.centre = centre
        with np.errstate(all="ignore"):
            self.curvature = _measure(gradient, centre, sigma)
        diagonal = self.curvature.diagonal
        # The stiffness is read along the fitted direction, about two standard errors each way.
        probe = centre if centre.any() else (diagonal + sigma**-2.0) ** -0.5 * (diagonal > 0)
        bend = float(probe @ self.curvature.times(probe))
        self._probe = probe * 2 / np.sqrt(bend) if bend > 0 else None
        self._pull = self.curvature.times(centre)

    def at(self, gradient: Gradient, sigma: Floats, trust: float) -> GaussianSlab:
        """For the other variables' present values. `trust` tempers it, down to the slab alone."""
        stiffness, slope = 0.0, np.zeros(len(sigma))
        if trust and self._probe is not None:
            above, below = gradient(self.centre + self._probe), gradient(self.centre - self._probe)
            with np.errstate(all="ignore"):
                measured, level = (below - above) @ self._probe / 8, (above + below) / 2
            if np.isfinite(measured) and np.isfinite(level).all():
                stiffness = trust * max(measured, 0.05)
                slope = trust * level * (self.curvature.diagonal > 0) + stiffness * self._pull
        return GaussianSlab(self.curvature, stiffness, slope, sigma)


def _products(gradient: Gradient, centre: Floats, steps: Floats) -> Floats:
    """H times each row of `steps`. What is not finite counts as no curvature."""
    rows = [(gradient(centre - step) - gradient(centre + step)) / 2 for step in steps]
    return np.nan_to_num(np.array(rows), posinf=0.0, neginf=0.0)


def _measure(gradient: Gradient, centre: Floats, sigma: Floats) -> Curvature:
    n_items = len(centre)
    if n_items > _MOST_DENSE:
        return _sketch(gradient, centre, sigma)
    widths = 1e-6 * sigma
    for _ in range(3):  # settle on each coefficient's conditional standard error
        wide = _products(gradient, centre, np.diag(widths)) / widths[:, None]
        widths = (np.abs(wide.diagonal()) + sigma**-2.0) ** -0.5
    fine = _products(gradient, centre, np.diag(1e-3 * widths)) / (1e-3 * widths[:, None])
    smooth = np.abs((fine - wide).diagonal() * widths**2).mean() < 0.3
    scaled = (fine if smooth else wide) * widths * widths[:, None]
    values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
    factor = vectors * np.sqrt(values.clip(min=0.0)) / widths[:, None]
    matrix = factor @ factor.T
    return Curvature(matrix, False, matrix.diagonal().copy())


def _sketch(gradient: Gradient, centre: Floats, sigma: Floats) -> Curvature:
    """Nyström's approximation from random directions. It is exact once they outnumber the rows."""
    rng, step = np.random.default_rng(0), 1e-5
    directions = products = np.empty((0, len(centre)))
    while True:
        fresh = rng.standard_normal((max(len(directions), _PROBES), len(centre))) * sigma
        fresh /= np.sqrt(len(centre))
        directions = np.vstack([directions, fresh])
        products = np.vstack([products, _products(gradient, centre, step * fresh) / step])
        core = directions @ products.T
        values, vectors = np.linalg.eigh((core + core.T) / 2)
        kept = values > max(1e-7 * values[-1], -4 * values[0])
        if kept.sum() < len(values) - 8 or len(values) >= _MOST_RANK:
            factor = products.T @ (vectors[:, kept] / np.sqrt(values[kept]))
            return Curvature(factor, True, np.einsum("ij,ij->i", factor, factor))
