"""A chain's components, their prior, and what every change of their number has to weigh.

The target is the posterior of the unordered components, with the allocations summed out. A
component has a mass, a mean and an *excess*: its covariance less the floor.

Components lie in cells, which `order` lists. A change *keeps* the first cells of the k in use, and
replaces the others by those that it has *added* in the cells after the k.
"""

from typing import NamedTuple

import numpy as np
from numba import objmode

from pymc_dpp._compiled import lanes
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.jit import compiled, inner, routine
from pymc_dpp._compiled.stream import Stream, uniform
from pymc_dpp.mixtures.matrices import blend, copy, factor, invert, log_det, multiply, set_identity
from pymc_dpp.mixtures.prior import EXCESS_CONSTANT, LENGTHSCALE, MEANS_CONSTANT, SIGMA
from pymc_dpp.mixtures.rows import log_densities, to_shares
from pymc_dpp.points.determinants.gaussian_gram import log_gaussian_gram

ROOT, EXCESS, PRECISION, WHITENER, SCATTER = range(5)
"""A cell's matrices: the excess's Cholesky factor, itself, its inverse; the whitener of the whole
covariance; and the scatter of the cell's rows."""
NU, LOG_LIKELIHOOD, LOG_MEANS, POWER = range(4)
"""The entries of `current`. POWER is the power on the likelihood in a change: 1, but in tuning."""

_LEAST_PIVOT, _ABOVE_ROUNDING = 1e-8, 1e-5
_MOST_FACTOR, _ROWS_OF_A_PRODUCT = 1e18, 16 * lanes.WIDTH
"""Logarithms are costly, so each lane multiplies moderate factors while that cannot overflow."""
_MOST_LOG_RATIO = 690.0
"""Of a row's new density to its old one, either way: the range of floating point."""


class State(NamedTuple):
    """The moves get it `by_reference`."""

    # The data
    n: int
    columns: Floats
    present: Floats
    """1 for a row, and 0 for the padding."""
    # The prior
    by_size: Floats
    floor: Floats
    degrees: float
    scale_degrees: float
    scale_rate: float
    heights: Floats
    """The log of the constant in a component's prediction of a row, by its number of rows."""
    # The components
    order: Ints
    masses: Floats
    means: Floats
    matrices: Floats
    log_roots: Floats
    """The log-determinant of each cell's ROOT."""
    scale_root: Floats
    """The Cholesky factor of the excesses' common scale Ψ."""
    current: Floats
    shares: Floats
    """Each cell's probability for each row. The guide's two cells lend theirs to births."""
    log_totals: Floats
    """Each row's density, with masses for weights."""
    # What the Gibbs update draws on its way
    allocations: Ints
    """Each row's cell."""
    row_weights: Floats
    """A Student-t row is Normal given this Gamma multiple of its precision."""
    hidden: Floats
    """The rows without their noise at the floor."""
    sums: Floats
    """Of each cell's weighted residuals."""
    # Room to write over
    work: Floats
    """Matrices. The first two belong to the routine that is called last."""
    vectors: Floats
    """One for each cell."""
    numbers: Floats
    """Four for each cell."""
    gram: Floats
    """For the kernel between the means."""
    sample: Floats
    """For the columns of the guide's rows, and then their densities."""


@inner
def swap(order: Ints, i: int, j: int) -> None:
    order[i], order[j] = order[j], order[i]


@inner
def cell_in(order: Ints, place: int, kept: int, k: int) -> int:
    """After a change."""
    return order[place if place < kept else place - kept + k]


@routine
def prepare(state: State, c: int) -> bool:
    """Derive a cell's matrices from its root. False if they are singular to rounding."""
    matrices, floor, work = state.matrices[c], state.floor, state.work
    state.log_roots[c] = log_det(matrices[ROOT])
    multiply(matrices[ROOT], matrices[ROOT].T, matrices[EXCESS])
    invert(matrices[ROOT], work[0])
    multiply(work[0].T, work[0], matrices[PRECISION])
    copy(matrices[EXCESS], work[0])
    for axis in range(len(floor)):
        work[0, axis, axis] += floor[axis]
    regular = factor(work[0], work[1])
    invert(work[1], matrices[WHITENER])
    return regular


@routine
def weigh(state: State, k: int) -> None:
    """Bring the shares and the likelihood up to date."""
    nu, mass, logs = state.current[NU], 0.0, lanes.spread(0.0)
    for c in state.order[:k]:
        whitener, log_mass = state.matrices[c, WHITENER], np.log(state.masses[c])
        log_densities(state.columns, log_mass, state.means[c], whitener, nu, state.shares[c])
        mass += state.masses[c]
    to_shares(state.shares, state.order[:k], state.log_totals)
    for start in range(0, state.n, lanes.WIDTH):
        logs += lanes.load(state.present, start) * lanes.load(state.log_totals, start)
    state.current[LOG_LIKELIHOOD] = lanes.total(logs) - state.n * np.log(mass)


@routine
def log_gain(state: State, kept: int, k: int, added: int) -> float:
    """A change's gain in log-likelihood. A merged cell gets the shares that it would have."""
    order, shares, nu = state.order, state.shares, state.current[NU]
    for c in order[k : k + added]:
        whitener, log_mass = state.matrices[c, WHITENER], np.log(state.masses[c])
        log_densities(state.columns, log_mass, state.means[c], whitener, nu, shares[c])
    stride, logs, least = shares.shape[1], lanes.spread(0.0), np.exp(-_MOST_LOG_RATIO)
    for first in range(0, state.n, _ROWS_OF_A_PRODUCT):
        product = lanes.spread(1.0)
        for start in range(first, min(first + _ROWS_OF_A_PRODUCT, state.n), lanes.WIDTH):
            ratio = own = lanes.spread(0.0)
            for place in range(kept):
                ratio += lanes.load(shares, order[place] * stride + start)
            for place in range(k, k + added):
                own = lanes.load(shares, order[place] * stride + start)
                own -= lanes.load(state.log_totals, start)
                own = lanes.exp(lanes.where_above(own, _MOST_LOG_RATIO, _MOST_LOG_RATIO, own))
                ratio += own
            if kept == k - 2:
                lanes.store(shares, order[k] * stride + start, own / (ratio + least))
            ratio = lanes.where_above(lanes.load(state.present, start), 0.0, ratio, 1.0)
            size = lanes.where_above(ratio, 1 / _MOST_FACTOR, ratio, np.inf)
            if lanes.largest(size) < _MOST_FACTOR:
                product *= ratio
            else:
                logs += lanes.where_above(ratio, least, lanes.log(ratio), -1e30)
        logs += lanes.log(product)
    old = new = 0.0
    for c in order[:k]:
        old += state.masses[c]
    for place in range(kept + added):
        new += state.masses[cell_in(order, place, kept, k)]
    return state.current[POWER] * (lanes.total(logs) - state.n * np.log(new / old))


@compiled
def _log_repulsion_exactly(points: Floats) -> float:
    """By way of Python, where its decimal numbers are anyway."""
    with objmode(value="float64"):
        value = log_gaussian_gram(points)[0]
    return value


@inner
def _log_repulsion(points: Floats, gram: Floats, least: float) -> float:
    """`log_gaussian_gram`, which is spared with its gradient while plain elimination will do.

    No pivot exceeds 1, so it gives -∞ as soon as the result is sure to lie below `least`.
    """
    determinant, bound = 1.0, np.exp(least)
    for i in range(len(points)):
        pivot = 1.0
        for j in range(i):
            square = 0.0
            for axis in range(points.shape[1]):
                square += (points[i, axis] - points[j, axis]) ** 2
            entry = np.exp(-square / 2)
            for earlier in range(j):
                entry -= gram[i, earlier] * gram[j, earlier]
            gram[i, j] = entry * gram[j, j]
            pivot -= gram[i, j] ** 2
        if determinant * max(pivot, _ABOVE_ROUNDING) < bound:
            return -np.inf
        determinant *= pivot
        if not (pivot > _LEAST_PIVOT and determinant > 1e-290):
            return _log_repulsion_exactly(points)
        gram[i, i] = 1 / np.sqrt(pivot)
    return np.log(determinant)


@routine
def log_means(state: State, kept: int, k: int, added: int, least: float) -> float:
    """The log-prior of the number of components and their means, after a change.

    It may be -∞ for anything below `least`: the determinant is at most 1, and is often spared.
    """
    size, squares, points = kept + added, 0.0, state.vectors
    lengthscale = state.by_size[LENGTHSCALE, size]
    for place in range(size):
        c = cell_in(state.order, place, kept, k)
        for axis in range(points.shape[1]):
            squares += state.means[c, axis] ** 2
            points[place, axis] = state.means[c, axis] / lengthscale
    result = state.by_size[MEANS_CONSTANT, size] - squares / (2 * state.by_size[SIGMA, size] ** 2)
    if not result > least:
        return -np.inf
    if lengthscale > 0:
        result += _log_repulsion(points[:size], state.gram, least - result)
    return result


@routine
def log_excesses(state: State, kept: int, k: int, added: int) -> float:
    """The log-prior of the excesses after a change, with their common scale Ψ integrated out.

    It leaves in `work[1]` the Cholesky factor of the rate of Ψ's Wishart law given them.
    """
    size, rate, roots = kept + added, state.work[0], 0.0
    set_identity(state.scale_rate, rate)
    for place in range(size):
        c = cell_in(state.order, place, kept, k)
        blend(1.0, rate, 1.0, state.matrices[c, PRECISION], rate)
        roots += state.log_roots[c]
    if not factor(rate, state.work[1]):
        return np.nan
    return (
        state.by_size[EXCESS_CONSTANT, size]
        - (state.degrees + len(rate) + 1) * roots
        - (state.scale_degrees + size * state.degrees) * log_det(state.work[1])
    )


@routine
def accepts_means(
    state: State, stream: Stream, kept: int, k: int, added: int, log_ratio: float
) -> bool:
    """The Metropolis test of a change, given all of its ratio but `log_means`, which it updates."""
    least = state.current[LOG_MEANS] + np.log(1 - uniform(stream)) - log_ratio
    proposed = log_means(state, kept, k, added, least)
    if proposed > least:
        state.current[LOG_MEANS] = proposed
    return proposed > least


@inner
def settle(state: State, stream: Stream, kept: int, k: int, added: int, log_ratio: float) -> int:
    """Make the change if it is accepted, and return the new k."""
    if not accepts_means(state, stream, kept, k, added, log_ratio):
        return k
    for place in range(added):
        swap(state.order, kept + place, k + place)
    weigh(state, kept + added)
    return kept + added
