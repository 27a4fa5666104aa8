"""Curvature from differences of a gradient, and Newton's method on it.

Differences need no second derivatives, which many likelihoods lack. Taken half a standard error
each way, they also see the curvature of a kinked likelihood, such as Laplace's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_dpp._checks.tolerances import SKETCH_NOISE
from pymc_dpp._compiled.arrays import Floats

type Gradient = Callable[[Floats], Floats]

_MOST_DENSE, _MOST_RANK, _PROBES, _MOST_PASSES = 600, 1024, 64, 8
_SPARE = 8
"""Directions that add nothing, after which a sketch counts as whole."""
FIRST_STEP = 1e-6
"""Of the slab's width, where nothing is known of the standard errors."""
_FINE_STEP = 1e-3
"""In standard errors."""
_KINKED = 0.3
"""Fine and wide differences that disagree by this much show a likelihood that is not smooth."""
_MOST_ITERATIONS, _UNDAMPED, _MOST_TRIALS = 60, 8, 60
FLATTEST = 1e-4
"""The least curvature that one measurement may report, in units of the last."""
_WIDTHS = (16.0 ** -np.arange(7) / 2).tolist()
_CONVERGED = 0.2
"""A Newton step, in standard errors."""


def bend(gradient: Gradient, at: Floats, step: Floats) -> Floats:
    """Minus the Hessian, times `step`. The difference narrows until it stays in the support."""
    for width in _WIDTHS:
        change = (gradient(at - width * step) - gradient(at + width * step)) / (2 * width)
        if np.isfinite(change).all():
            return change
    return np.zeros_like(change)


class Optimum(NamedTuple):
    at: Floats
    value: float
    basis: Floats
    """Its columns are uncorrelated directions, each one standard error long."""
    converged: bool

    @property
    def log_integral(self) -> float:
        """Laplace's approximation."""
        volume = np.linalg.slogdet(self.basis)[1] + len(self.at) * np.log(2 * np.pi) / 2
        return float(self.value + volume) if self.converged else -np.inf


def maximise(
    function: Callable[[Floats], tuple[float, Floats]], at: Floats, basis: Floats
) -> Optimum:
    """`function` gives a value and its gradient. `basis` may be wrong by many powers of ten."""
    value, gradient = function(at)
    for iteration in range(_MOST_ITERATIONS if len(at) else 0):
        curvature = np.array([bend(lambda x: function(x)[1], at, step) for step in basis.T]) @ basis
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        settled = 1 / 4 < values[0] <= values[-1] < 4
        # A wide difference can reach a wall that a narrow one misses, so full corrections cycle.
        power = 1 / 2 if settled or iteration < _UNDAMPED else 1 / 4
        basis = basis @ (vectors / np.abs(values).clip(min=FLATTEST) ** power)
        pull = gradient @ basis
        if settled and np.linalg.norm(pull) < _CONVERGED:
            return Optimum(at, value, basis, value > -np.inf)
        start, length = at, 1.0
        for _ in range(_MOST_TRIALS):  # halve until it rises, or double for as long as it does
            higher, slope = function(further := start + length * (basis @ pull))
            if higher > value and np.isfinite(slope).all():
                at, value, gradient = further, higher, slope
                if length < 1:
                    break
                length *= 2
            elif at is not start:
                break
            else:
                length /= 2
        if at is start and (settled or not np.isfinite(pull).all()):  # at a kink, or an edge
            return Optimum(at, value, basis, value > -np.inf)
    return Optimum(at, value, basis, not len(at))


class Curvature(NamedTuple):
    """A positive semi-definite matrix: `values`, or `values @ values.T`, off its diagonal."""

    values: Floats
    factored: bool
    diagonal: Floats
    smooth: bool = False
    """Whether fine differences were seen to serve."""

    def times(self, vector: Floats) -> Floats:
        if not self.factored:
            return self.values @ vector + (self.diagonal - self.values.diagonal()) * vector
        own = np.einsum("ij,ij->i", self.values, self.values)
        return self.values @ (vector @ self.values) + (self.diagonal - own) * vector

    def combined(self, multiple: float, factor: Floats) -> "Curvature":
        """`multiple` times this, plus `factor @ factor.T`."""
        diagonal = multiple * self.diagonal + np.einsum("ij,ij->i", factor, factor)
        if self.factored:
            return Curvature(np.hstack([np.sqrt(multiple) * self.values, factor]), True, diagonal)
        return Curvature(multiple * self.values + factor @ factor.T, False, diagonal)


def measure(gradient: Gradient, centre: Floats, sigma: Floats, last: Curvature | None) -> Curvature:
    """`sigma` bounds the standard errors, and the `last` measurement suggests them."""
    widths = FIRST_STEP * sigma if last is None else (last.diagonal + sigma**-2.0) ** -0.5
    if len(centre) > _MOST_DENSE:
        return _sketch(gradient, centre, widths, None if last is None else last.values.shape[1])
    if last is not None and last.smooth:  # one pass then does, unless much has changed
        steps = _FINE_STEP * widths
        fine = _one_sided(gradient, centre, np.diag(steps)) / steps[:, None]
        if np.isfinite(fine).all() and _are_near(_errors(fine, sigma), widths):
            return _nearest_definite(fine, widths, smooth=True)
    for _ in range(_MOST_PASSES):  # settle on each coefficient's conditional standard error
        wide = _products(gradient, centre, np.diag(widths)) / widths[:, None]
        before, widths = widths, _errors(wide, sigma)
        if _are_near(widths, before):
            break
    steps = _FINE_STEP * widths
    fine = _products(gradient, centre, np.diag(steps)) / steps[:, None]
    smooth = bool(np.abs((fine - wide).diagonal() * widths**2).mean() < _KINKED)
    return _nearest_definite(fine if smooth else wide, widths, smooth)


def _errors(matrix: Floats, sigma: Floats) -> Floats:
    return (np.abs(matrix.diagonal()) + sigma**-2.0) ** -0.5


def _are_near(widths: Floats, others: Floats) -> bool:
    return bool(np.abs(np.log(widths / others)).max() < np.log(3))


def _nearest_definite(matrix: Floats, widths: Floats, smooth: bool) -> Curvature:
    scaled = matrix * widths * widths[:, None]
    values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
    factor = vectors * np.sqrt(values.clip(min=0.0)) / widths[:, None]
    matrix = factor @ factor.T
    return Curvature(matrix, False, matrix.diagonal().copy(), smooth)


def _products(gradient: Gradient, centre: Floats, steps: Floats) -> Floats:
    return np.array([bend(gradient, centre, step) for step in steps])


def _one_sided(gradient: Gradient, centre: Floats, steps: Floats) -> Floats:
    """The same at half the cost, for fine steps. It is not finite if one leaves the support."""
    return gradient(centre) - np.array([gradient(centre + step) for step in steps])


def _sketch(gradient: Gradient, centre: Floats, widths: Floats, rank: int | None) -> Curvature:
    """Nyström's approximation from random directions. It is exact once they outnumber the rows.

    `rank` is that of the last one. The first only serves to find a centre, so it may be rough.
    """
    rng, n_items = np.random.default_rng(0), len(centre)

    def probe(count: int) -> tuple[Floats, Floats]:
        steps = np.where(rng.random((count, n_items)) < 0.5, 1, -1) * (widths / np.sqrt(n_items))
        products = _one_sided(gradient, centre, steps)
        if not np.isfinite(products).all():
            products = _products(gradient, centre, steps)
        return steps, products

    # A row of H grows with its column's unit. Without this, small units would be lost as noise.
    lengths = np.linalg.norm(probe(8)[1], axis=0)
    units = np.divide(1.0, lengths, out=np.zeros(n_items), where=lengths > 0)
    widths = units * np.median((widths * lengths)[lengths > 0]) if lengths.any() else widths
    for _ in range(2):
        height = np.abs(np.einsum("ij,ij->i", *probe(4))).mean()
        widths = widths * _FINE_STEP / np.sqrt(height) if height > 0 else widths

    steps = products = np.empty((0, n_items))
    most = 0 if rank is None else _MOST_RANK
    while True:
        count = max(len(steps), _PROBES) if len(steps) else (rank or 0) + 2 * _SPARE
        fresh = probe(min(count, _MOST_RANK - len(steps)))
        steps, products = np.vstack([steps, fresh[0]]), np.vstack([products, fresh[1]])
        core = steps @ products.T
        values, vectors = np.linalg.eigh((core + core.T) / 2)
        kept = values > max(SKETCH_NOISE * values[-1], -4 * values[0], 0.0)
        if (is_whole := kept.sum() < len(values) - _SPARE) or len(values) >= most:
            break
    factor = products.T @ (vectors[:, kept] / np.sqrt(values[kept]))
    diagonal = np.einsum("ij,ij->i", factor, factor)
    if not is_whole:  # the diagonal of what is left, by Hutchinson's estimator
        steps, products = probe(4 * _PROBES if most else _SPARE)
        left = (steps * (products - steps @ factor @ factor.T)).sum(axis=0).clip(min=0.0)
        diagonal += np.divide(left, np.square(steps).sum(axis=0), out=left, where=widths > 0)
    return Curvature(factor, True, diagonal)
