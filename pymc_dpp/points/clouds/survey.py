"""What a user's functions must satisfy, checked on randomly shifted lattices before any draw."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pymc_dpp._checks.tolerances import CONSTANT_IN_SPAN, UNCOVERED_MASS
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.points.clouds.projection import squared_lengths

_SHIFTS = 8
_ERRORS = 6
"""Standard errors allowed, each of which is itself rough."""
_LEAST_NODES, _MOST_COORDINATES, _MOST_WORK = 2**12, 2**24, 2**37
_MOST_STRETCHED_AXES = 3
_CANDIDATES = 12

type Evaluate = Callable[[Floats, bool], tuple[Floats, Floats]]
"""(points of the unit cube, whether to stretch) -> the functions' values, importance weights."""


class Survey(NamedTuple):
    error: float
    """By how much the law may be off: the intensity as a share of itself, and the log-density."""
    noise: float
    """How far the lattices may be from the true `error`."""
    gram: Floats
    peak: float
    """The largest Σ φ² seen, times its weight unless the functions are bounded."""
    constant: Floats | None
    """The coefficients of the function 1, if it lies in the span."""
    has_gaps: bool
    """Whether the intensity is 0 on part of the base's mass."""

    @property
    def resolution(self) -> float:
        return self.error + self.noise


def survey(
    evaluate: Evaluate, dimension: int, eigenvalues: Floats, bounded: bool, tolerance: float
) -> Survey:
    """Refuse the functions unless their law is right within `tolerance`.

    A stretched lattice sees the tails, and is nearly exact for smooth functions. An even one is
    the better for steps and in many dimensions, but only the first can convict.
    """
    stretches = [False] if bounded and dimension > _MOST_STRETCHED_AXES else [True, False]
    count, most = (
        _LEAST_NODES,
        min(_MOST_COORDINATES // max(dimension, 4), _MOST_WORK // len(eigenvalues) ** 2),
    )
    while True:
        found: list[Survey] = []
        for stretched in stretches:
            found.append(_on_lattices(evaluate, stretched, count, dimension, eigenvalues, bounded))
            if found[0].error - found[0].noise > tolerance:
                raise _not_orthonormal(found[0], tolerance)
            if found[-1].resolution <= tolerance:
                return found[-1]._replace(peak=found[0].peak)
        if (count := 4 * count) * _SHIFTS > most:
            break
    best = min(found, key=lambda one: one.resolution)
    if bounded and best.error - best.noise > tolerance:
        raise _not_orthonormal(best, tolerance)
    raise ValueError(
        "`functions` cannot be confirmed as orthonormal: their law could be off by "
        f"{best.resolution:.2g}, and `tolerance` is {tolerance:g}. Choose a `base` under which "
        "they are flatter. If you have proved them orthonormal, raise `tolerance` past that."
    )


def _not_orthonormal(found: Survey, tolerance: float) -> ValueError:
    errors = abs(found.gram - np.eye(len(found.gram)))
    i, j = np.unravel_index(errors.argmax(), errors.shape)
    return ValueError(
        f"`functions` must be orthonormal under `base`, but the mean product of numbers {i} and "
        f"{j} is {found.gram[i, j]:.6g}, not {int(i == j)}. In all, their law would be off by "
        f"{found.error:.2g}, and `tolerance` is {tolerance:g}. Tails with less than 1e-100 of "
        "the mass do not count. With G the matrix of their mean products, multiply their (m, n) "
        "array by `np.linalg.inv(np.linalg.cholesky(G)).T`. For the projection on their span, "
        "`BiorthogonalEnsemble.frozen(functions, functions, base)` needs no such step."
    )


def _fault(deviation: Floats) -> float:
    """Small errors in many entries add up, so the largest entry would not bound this."""
    if not np.isfinite(deviation).all():
        return np.inf
    return max(abs(np.linalg.eigvalsh(deviation)).max(), abs(deviation.trace()))


def _on_lattices(
    evaluate: Evaluate,
    stretched: bool,
    count: int,
    dimension: int,
    eigenvalues: Floats,
    bounded: bool,
) -> Survey:
    n, generator = len(eigenvalues), _generator(count, dimension)
    sums, peak, gaps = np.zeros((_SHIFTS, n + 1, n + 1)), 0.0, 0.0
    shifts = np.random.default_rng(count).random((_SHIFTS, dimension))
    for total, shift in zip(sums, shifts, strict=True):
        for numbers in np.arange(count).reshape(-1, _LEAST_NODES, 1):
            cube = (numbers * generator / count + shift) % 1
            # A lattice suits periodic functions, and folding the cube makes them so.
            values, weights = evaluate(cube if stretched else 1 - abs(2 * cube - 1), stretched)
            rows = np.column_stack([values, np.ones(len(cube))]) * np.sqrt(weights)[:, None]
            total += rows.T @ rows / count
            peak = max(peak, squared_lengths(values if bounded else rows[:, :n]).max())
            gaps += weights[~values[:, eigenvalues > 0].any(axis=1)].sum() / (count * _SHIFTS)
    moments = sums.mean(axis=0)
    gram, means = moments[:n, :n], moments[:n, n]
    scatter = np.linalg.norm([_fault(total[:n, :n] - gram) for total in sums])
    noise = _ERRORS * scatter / np.sqrt(_SHIFTS * (_SHIFTS - 1))
    error, constant = _fault(gram - np.eye(n)), None
    if error < 1:
        constant = np.linalg.solve(gram, means)
        constant = constant if 1 - constant @ means / moments[n, n] < CONSTANT_IN_SPAN else None
    return Survey(error, float(noise), gram, peak, constant, gaps > UNCOVERED_MASS)


@lru_cache(maxsize=16)
def _generator(count: int, dimension: int) -> Ints:
    """Of a rank-1 lattice. Each entry is the best of a few, by its worst error on smooth waves."""
    rng, numbers = np.random.default_rng(0), np.arange(count)
    factors = 1 + 20 / dimension * ((numbers / count - 0.5) ** 2 - 1 / 12)
    entries, product = [1], factors
    for _ in range(dimension - 1):
        odd = 2 * rng.integers(count // 2, size=_CANDIDATES) + 1
        entries.append(min(odd, key=lambda entry: product @ factors[numbers * entry % count]))
        product = product * factors[numbers * entries[-1] % count]
    return np.array(entries)
