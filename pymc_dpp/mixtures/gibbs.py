"""The updates that keep the number of components."""

import numpy as np

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.jit import inner, on_demand, routine
from pymc_dpp._compiled.stream import Stream, below, normal, uniform
from pymc_dpp.linalg.vectors import dot
from pymc_dpp.mixtures.matrices import (
    apply,
    bartlett,
    blend,
    copy,
    factor,
    gamma,
    inverse_wishart,
    invert,
    multiply,
    set_identity,
)
from pymc_dpp.mixtures.prior import CONCENTRATION, NU_RATE, NU_SHAPE, SPREAD
from pymc_dpp.mixtures.rows import allocate
from pymc_dpp.mixtures.state import (
    EXCESS,
    LOG_LIKELIHOOD,
    NU,
    ROOT,
    SCATTER,
    WHITENER,
    State,
    accepts_means,
    log_excesses,
    prepare,
    swap,
    weigh,
)


@inner
def draw_scale(state: State, stream: Stream, k: int) -> None:
    """The Cholesky factor of the excesses' common scale Ψ, from its Wishart law given them."""
    work = state.work
    if not log_excesses(state, k, k, 0) < np.inf:  # singular to rounding, so Ψ stays
        return
    invert(work[1], work[0])
    bartlett(stream, state.scale_degrees + k * state.degrees, work[1])
    multiply(work[1], work[0], work[2])
    multiply(work[2].T, work[2], work[0])
    if factor(work[0], work[1]):
        copy(work[1], state.scale_root)


@inner
def draw_allocations(state: State, stream: Stream, k: int) -> None:
    """And the weights of Student-t rows."""
    shares, cells, allocations = state.shares, state.order[:k], state.allocations
    for row in range(state.n):
        allocations[row] = allocate(stream, shares, cells, row)
    if state.current[NU] < np.inf:
        _draw_row_weights(state, stream)


@on_demand
def _draw_row_weights(state: State, stream: Stream) -> None:
    nu, residual, whitened = state.current[NU], state.vectors[0], state.vectors[1]
    for row, c in enumerate(state.allocations):
        for axis in range(len(residual)):
            residual[axis] = state.columns[axis, row] - state.means[c, axis]
        apply(state.matrices[c, WHITENER], residual, whitened)
        square = dot(whitened, whitened)
        state.row_weights[row] = 2 * gamma(stream, (nu + len(residual)) / 2) / (nu + square)


@routine
def update_components(state: State, stream: Stream, k: int) -> None:
    """Draw each excess, mean and mass, given the allocations."""
    for place in range(1, k):  # a scan must not know which components are the newest
        swap(state.order, place, below(stream, place + 1))
    _tally(state, k)
    total = 0.0
    for c in state.order[:k]:
        _draw_excess(state, stream, c)
        _move_mean(state, stream, k, c)
        state.masses[c] = gamma(stream, CONCENTRATION + state.numbers[0, c])
        total += state.masses[c]
    # The data bear on the masses' ratios only, so their sum keeps its prior.
    multiple = gamma(stream, k * CONCENTRATION) / total
    for c in state.order[:k]:
        state.masses[c] *= multiple
    weigh(state, k)


@inner
def _tally(state: State, k: int) -> None:
    """Each cell's count, total weight, and weighted sum and scatter about its mean."""
    counts, totals, sums, matrices = state.numbers[0], state.numbers[1], state.sums, state.matrices
    columns, means, residual = state.columns, state.means, state.vectors[0]
    for c in state.order[:k]:
        counts[c] = totals[c] = 0.0
        set_identity(0.0, matrices[c, SCATTER])
        for axis in range(len(residual)):
            sums[c, axis] = 0.0
    allocations, weights = state.allocations, state.row_weights
    for row in range(state.n):
        c, weight = np.uint64(allocations[row]), weights[row]
        counts[c] += 1
        totals[c] += weight
        if len(residual) == 1:  # starting the loops below would cost more than their work
            own = columns[0, row] - means[c, 0]
            sums[c, 0] += weight * own
            matrices[c, SCATTER, 0, 0] += weight * own * own
            continue
        for i in range(len(residual)):
            residual[i] = columns[i, row] - means[c, i]
            term = weight * residual[i]
            sums[c, i] += term
            for j in range(i + 1):
                matrices[c, SCATTER, i, j] += term * residual[j]


@routine
def hidden_law(state: State, c: int, gain: Floats, noise: Floats) -> None:
    """A row is a *hidden* one, whose covariance is the excess W, plus noise at the floor R.

    Given the row's residual r, the hidden one's is G r + H ξ, for G = W (W + R)⁻¹ and H Hᵀ = G R.
    """
    matrices, work = state.matrices[c], state.work[0]
    multiply(matrices[WHITENER].T, matrices[WHITENER], work)
    multiply(matrices[EXCESS], work, gain)
    for i in range(len(work)):
        for j in range(len(work)):
            work[i, j] = gain[i, j] * state.floor[j]
    factor(work, noise)


@inner
def _draw_excess(state: State, stream: Stream, c: int) -> None:
    """By way of the hidden rows' scatter, in a time that does not grow with their number.

    Its law is the same for any rows with the same scatter. So the columns of a Cholesky factor
    stand for the rows, and the rest of them are zeros, whose noise adds up to a Wishart matrix.
    """
    work, d = state.work, len(state.floor)
    gain, noise, hidden, scatter = work[2], work[3], work[4], work[5]
    hidden_law(state, c, gain, noise)
    factor(state.matrices[c, SCATTER], work[0])
    zeros = state.numbers[0, c]
    for j in range(d):
        is_row = zeros > 0 and work[0, j, j] > 0
        zeros -= is_row
        for i in range(d):
            work[0, i, j] *= is_row
            work[1, i, j] = normal(stream) if is_row else 0.0
    multiply(gain, work[0], hidden)
    multiply(noise, work[1], work[0])
    blend(1.0, hidden, 1.0, work[0], hidden)
    multiply(hidden, hidden.T, scatter)
    bartlett(stream, zeros, work[0])
    multiply(noise, work[0].T, hidden)
    multiply(hidden, hidden.T, work[0])
    blend(1.0, scatter, 1.0, work[0], scatter)
    draw_from_scatter(state, stream, c, scatter)


@routine
def draw_from_scatter(state: State, stream: Stream, c: int, scatter: Floats) -> None:
    """Given its hidden rows, an excess is inverse Wishart. One that is singular is refused."""
    matrices, work = state.matrices[c], state.work
    multiply(state.scale_root, state.scale_root.T, work[0])
    blend(1.0, scatter, 1.0, work[0], work[0])
    if factor(work[0], work[2]):
        copy(matrices[ROOT], work[3])
        inverse_wishart(stream, state.degrees + state.numbers[0, c], work[2], work, matrices[ROOT])
        if not prepare(state, c):
            copy(work[3], matrices[ROOT])
            prepare(state, c)


@inner
def _move_mean(state: State, stream: Stream, k: int, c: int) -> None:
    """Propose from the posterior that an independent Normal prior of the same spread would give.

    The likelihood then cancels, and the ratio is that of the true prior to the Normal one.
    """
    mean, whitener, work = state.means[c], state.matrices[c, WHITENER], state.work
    pull, whitened, weight = state.vectors[0], state.vectors[1], state.numbers[1, c]
    precision, residuals = SPREAD**-2.0, state.sums[c]
    multiply(whitener.T, whitener, work[0])
    apply(work[0], residuals, pull)
    set_identity(precision, work[1])
    blend(weight, work[0], 1.0, work[1], work[0])
    if not factor(work[0], work[1]):
        return
    invert(work[1], work[0])
    old = residuals
    for axis in range(len(mean)):
        pull[axis] -= precision * mean[axis]
        old[axis] = mean[axis]
    apply(work[0], pull, whitened)
    for axis in range(len(mean)):
        whitened[axis] += normal(stream)
    apply(work[0].T, whitened, pull)
    for axis in range(len(mean)):
        mean[axis] += pull[axis]
    log_ratio = precision * (dot(mean, mean) - dot(old, old)) / 2
    if not accepts_means(state, stream, k, k, 0, log_ratio):
        for axis in range(len(mean)):
            mean[axis] = old[axis]


@on_demand
def move_nu(state: State, stream: Stream, k: int) -> None:
    """A random walk on log ν, with allocations and weights summed out, at a random step size."""
    nu, before = state.current[NU], state.current[LOG_LIKELIHOOD]
    step = 1.5 * normal(stream) * (1 + state.n / 20) ** (-uniform(stream) / 2)
    state.current[NU] = nu * np.exp(step)
    weigh(state, k)
    log_prior_ratio = NU_SHAPE * step - NU_RATE * (state.current[NU] - nu)
    if not np.log(1 - uniform(stream)) < state.current[LOG_LIKELIHOOD] - before + log_prior_ratio:
        state.current[NU] = nu
        weigh(state, k)
