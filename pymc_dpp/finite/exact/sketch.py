"""A kernel seen only through its blocks, and a Nyström approximation from a sample of its items.

That sketch sets scales and proposals. A poor one makes the intermediate sampler slow, never wrong.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp._checks.errors import rank_error
from pymc_dpp._checks.tolerances import (
    LEVERAGE_MARGIN,
    NEGATIVE_RESIDUAL,
    NEGLIGIBLE_SIZE,
    RANK_NOISE,
    RESOLVED_RESIDUAL,
    UNIT_NOISE,
)
from pymc_dpp._compiled.arrays import Floats, Ints, row_blocks
from pymc_dpp.finite.sizes import solve_scale
from pymc_dpp.linalg.minors import Definite
from pymc_dpp.linalg.picks import partial_cholesky
from pymc_dpp.linalg.schur import Included

_SAMPLED, _PAIRED, MOST_PIVOTS, _BATCH = 16_000, 3000, 1024, 32
_LARGEST_LOG_SCALE = 300.0


class Entries(NamedTuple):
    """Entry (i, j) is exp(`log_level`) · √(weights[i] weights[j]) · `cross(i, j)`."""

    cross: Callable[[Ints, Ints], Floats]
    diagonal: Floats
    """That of `cross`."""
    weights: Floats
    log_level: float


def entries_of(log_weights: Floats, unit: Definite, include: Ints) -> Entries:
    """Those of the weighted kernel, given the included items."""
    log_weights = log_weights.copy()
    log_weights[include] = -np.inf
    top = float(log_weights.max())
    top = top if top > -np.inf else 0.0
    diagonal, weights = np.ones(len(log_weights)), np.exp(log_weights - top)
    if not len(include):
        return Entries(unit.cross, diagonal, weights, top)
    values, vectors = np.linalg.eigh(unit.block(include))
    values[values < RANK_NOISE * values[-1]] = 0.0
    given = Included(include, vectors * np.sqrt(values))
    for rows in row_blocks(len(weights), len(include)):
        products = unit.cross(include, np.arange(len(weights))[rows])
        diagonal[rows] -= np.square(given.coordinates(products)).sum(axis=0)
    weights[diagonal < UNIT_NOISE] = 0.0

    def cross(rows: Ints, columns: Ints) -> Floats:
        block = unit.cross(rows, columns)
        return given.complement(block, unit.cross(include, rows), unit.cross(include, columns))

    return Entries(cross, diagonal, weights, top)


class Sketch(NamedTuple):
    """An item's features are its entries with the `landmarks`, times `whitening`."""

    scale: float
    """It multiplies the weights."""
    landmarks: Ints
    whitening: Floats
    covariance: Floats
    """Of the weighted features, summed over all items."""
    saturated: bool
    """Whether the landmarks explain every sampled item."""
    rank_error: type[ValueError]
    """For a size above the number of landmarks, once they are saturated."""


def sketch_of(
    rng: np.random.Generator,
    entries: Entries,
    scores: Floats,
    size: float | None,
    tolerance: float = 0.05,
) -> Sketch:
    """From items sampled by their `scores`. Given a `size`, the scale is solved for that mean.

    Landmarks are added until a batch of them explains less than `tolerance` of an item each.
    """
    chances = _inclusion_chances(scores, _SAMPLED)
    items = np.flatnonzero(rng.random(len(scores)) < chances)
    weights, scale = entries.weights[items] / chances[items], np.exp(min(entries.log_level, 600))

    def row(place: int) -> Floats:
        return entries.cross(items[place : place + 1], items)[0]

    stages = partial_cholesky(rng, entries.diagonal[items], row, weights, _BATCH, RESOLVED_RESIDUAL)
    for turn, (pivots, rows, residuals) in enumerate(stages, 1):
        saturated, covariance = len(pivots) < turn * _BATCH, (rows * weights) @ rows.T
        if size is not None:
            scale = _scale_for(size, covariance, saturated, weights @ residuals.clip(min=0.0))
        explained = scale * covariance.diagonal()[-_BATCH // 2 :].max(initial=0.0)
        if saturated or explained < tolerance or len(pivots) >= MOST_PIVOTS:
            break
    lower = rows[:, pivots].T
    whitening = scipy.linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
    error = rank_error(lower.diagonal().min(initial=1.0) ** 2)
    return Sketch(float(scale), items[pivots], whitening, covariance, saturated, error)


def _scale_for(
    size: float, covariance: Floats, saturated: bool, residual: float, extra: float = 0.0
) -> float:
    """The trace that is left out counts as many small eigenvalues. `extra` adds to the size."""
    values = np.linalg.eigvalsh(covariance).clip(min=0.0)
    if saturated:
        residual, size = 0.0, min(size, np.count_nonzero(values) - 0.3)

    def mean_size_at(log_scale: float) -> float:
        scale = np.exp(min(log_scale, _LARGEST_LOG_SCALE))
        return float((1 - 1 / (1 + scale * values)).sum() + scale * residual)

    return float(np.exp(solve_scale(mean_size_at, size + extra, 0.0))) if size + extra > 0 else 0.0


def _features(entries: Entries, sketch: Sketch, items: Ints) -> Floats:
    """With the items' weights."""
    features = entries.cross(items, sketch.landmarks) @ sketch.whitening
    return features * np.sqrt(entries.weights[items, None])


def calibrated_scale(
    rng: np.random.Generator, entries: Entries, sketch: Sketch, size: float
) -> tuple[float, float]:
    """The scale, solved on all items, and how far the true mean size may then be from `size`.

    Let K be the sketch's marginal kernel, and B the scaled kernel minus the sketch. The mean
    size is concave in the kernel, so tr K + tr B exceeds it by 0 to 2 tr(BK) + tr(B²).
    """
    covariance, residuals = np.zeros_like(sketch.covariance), entries.weights * entries.diagonal
    for rows in row_blocks(len(residuals), 8 * len(covariance)):
        features = _features(entries, sketch, np.arange(len(residuals))[rows])
        covariance += features.T @ features
        residuals[rows] -= np.einsum("ij,ij->i", features, features)
    residuals = residuals.clip(min=0.0)
    left = float(residuals.sum())
    saturated = sketch.saturated and sketch.scale * left < NEGLIGIBLE_SIZE
    scale = _scale_for(size, covariance, saturated, left)
    if (excess := scale * left) > NEGLIGIBLE_SIZE:
        sketch = sketch._replace(scale=scale, covariance=covariance)
        excess = min(excess, _excess(rng, entries, sketch, residuals))
        scale = _scale_for(size, covariance, saturated, left, excess / 2)
    return scale, excess / 2


def _excess(rng: np.random.Generator, entries: Entries, sketch: Sketch, residuals: Floats) -> float:
    """2 tr(BK) + tr(B²), from the pairs among a sample of items."""
    chances, scale = _inclusion_chances(residuals, _PAIRED), sketch.scale
    items = np.flatnonzero(rng.random(len(chances)) < chances)
    roots, counts = np.sqrt(scale * entries.weights[items]), 1 / chances[items]
    features = np.sqrt(scale) * _features(entries, sketch, items)
    shrunk = features @ np.linalg.inv(np.eye(features.shape[1]) + scale * sketch.covariance)
    total = 0.0
    for rows in row_blocks(len(items), len(items)):
        left_out = roots[rows, None] * entries.cross(items[rows], items) * roots
        left_out -= features[rows] @ features.T
        terms = left_out * (2 * shrunk[rows] @ features.T + left_out)
        own = terms[:, rows].diagonal()  # an item is sampled with itself for sure
        total += counts[rows] @ (terms @ counts - own * (counts[rows] - 1))
    return max(float(total), 0.0)


def leverages_under(entries: Entries, sketch: Sketch) -> tuple[Floats, Floats]:
    """The sketch's eigenvalues, and bounds on φᵢᵀ (I + sketch)⁻¹ φᵢ in feature space."""
    values, axes = np.linalg.eigh(sketch.scale * sketch.covariance)
    kept = values > 0.02  # it may leave anything out, and these would only cost time
    values = values[kept]
    to_shrunk = sketch.whitening @ (axes[:, kept] * np.sqrt(values / (1 + values)))
    left = entries.diagonal.copy()
    for rows in row_blocks(len(left), 8 * len(to_shrunk)):
        items = np.arange(rows.start, min(rows.stop, len(left)))
        shrunk = entries.cross(items, sketch.landmarks) @ to_shrunk
        left[rows] -= np.einsum("ij,ij->i", shrunk, shrunk)
    if left[entries.weights > 0].min(initial=0.0) < -NEGATIVE_RESIDUAL:
        raise ValueError(f"The kernel is not positive semi-definite: see item {left.argmin()}.")
    bounds = left.clip(min=0.0) * (1 + LEVERAGE_MARGIN) + UNIT_NOISE
    return values, sketch.scale * entries.weights * bounds


def _inclusion_chances(scores: Floats, count: int) -> Floats:
    """Half by score and half evenly, since a few heavy items must not crowd out the others."""
    allowed = scores > 0
    if allowed.sum() <= count:
        return allowed.astype(np.float64)
    return (count / 2 * (scores / scores.sum() + allowed / allowed.sum())).clip(max=1.0)
