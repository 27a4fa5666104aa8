"""Moves of single rows between components, with the covariances integrated out.

In several dimensions a covariance is so fitted to its own rows that they almost never leave it, and
a spurious component can last for a whole run. Here each row is judged by the other rows alone.
"""

import numpy as np

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.jit import on_demand, routine
from pymc_dpp._compiled.stream import Stream, choose, normal
from pymc_dpp.linalg.vectors import dot
from pymc_dpp.mixtures.gibbs import draw_from_scatter, hidden_law
from pymc_dpp.mixtures.matrices import (
    add_outer,
    apply,
    blend,
    factor,
    invert,
    log_det,
    multiply,
    set_identity,
)
from pymc_dpp.mixtures.state import SCATTER, State, accepts_means

_MOST_LEVERAGE = 1e7
"""A row whose entry multiplies a determinant by more than this neither enters nor leaves."""


@on_demand
def draw_hidden(state: State, stream: Stream, k: int) -> None:
    """The rows, less their noise at the floor."""
    gain, noise, vector, shift = state.work[2], state.work[3], state.vectors[0], state.vectors[1]
    for c in state.order[:k]:
        hidden_law(state, c, gain, noise)
        for row in range(state.n):
            if state.allocations[row] != c:
                continue
            for axis in range(len(vector)):
                vector[axis] = state.columns[axis, row] - state.means[c, axis]
            apply(gain, vector, state.hidden[row])
            for axis in range(len(vector)):
                vector[axis] = normal(stream) / np.sqrt(state.row_weights[row])
            apply(noise, vector, shift)
            for axis in range(len(vector)):
                state.hidden[row, axis] += state.means[c, axis] + shift[axis]


@on_demand
def reallocate(state: State, stream: Stream, k: int) -> None:
    """Move each allocation given the others, Ψ and the hidden rows; then draw the excesses.

    A mean μ follows its rows: for their mean x̄ and total weight t, (μ - x̄) √t stays as it is. A
    component with m rows, of scatter S about μ, then predicts another by a Student-t law on
    A = Ψ + S about x̄, and its weight by concentration + m. That is the proposal, and the ratio is
    that of the means' prior. No component gains its first row, or loses its last. The masses must
    be drawn anew afterwards.
    """
    cells, matrices, centres = state.order[:k], state.matrices, state.sums
    residual, solved = state.vectors[0], state.vectors[1]
    counts, totals, log_dets = state.numbers[0], state.numbers[1], state.numbers[2]
    chances = state.numbers[3, :k]
    _tally_about_means(state, k)
    for c in cells:
        multiply(state.scale_root, state.scale_root.T, state.work[0])
        blend(1.0, state.work[0], 1.0, matrices[c, SCATTER], state.work[0])
        if not factor(state.work[0], state.work[1]):
            return
        invert(state.work[1], state.work[0])
        multiply(state.work[0].T, state.work[0], matrices[c, SCATTER])  # it holds A⁻¹ in the scan
        log_dets[c] = 2 * log_det(state.work[1])
    for row in range(state.n):
        old, hidden, weight = state.allocations[row], state.hidden[row], state.row_weights[row]
        if counts[old] == 1:
            continue
        top, total = -np.inf, 0.0
        for place in range(k):
            c = cells[place]
            square = weight * _solve(matrices[c, SCATTER], hidden, centres[c], residual, solved)
            # The factor by which the row multiplies |A|, and all else as it is without the row.
            rest = 1 - weight / totals[c] if c == old else totals[c] / (totals[c] + weight)
            growth = 1 / (1 - square / rest) if c == old else 1 + square * rest
            others, log_growth = int(counts[c]) - (c == old), np.log(growth)
            chances[place] = state.heights[others] - (log_dets[c] - (c == old) * log_growth) / 2
            chances[place] += len(residual) / 2 * np.log(rest)
            chances[place] -= (state.degrees + others + 1) / 2 * log_growth
            if not (others and 0 < growth < _MOST_LEVERAGE):
                chances[place] = 1e300 if c == old else -np.inf
            top = max(top, chances[place])
        for place in range(k):
            chances[place] = np.exp(chances[place] - top)
            total += chances[place]
        new = cells[choose(stream, chances, total)]
        if new != old and _means_follow(state, stream, k, row, new):
            state.allocations[row] = new
            for c, sign in ((old, -1.0), (new, 1.0)):
                inverse, share = matrices[c, SCATTER], sign * weight / (totals[c] + sign * weight)
                square = _solve(inverse, hidden, centres[c], residual, solved)
                growth = 1 + share * totals[c] * square
                add_outer(-share * totals[c] / growth, solved, inverse)
                for axis in range(len(residual)):
                    centres[c, axis] += share * residual[axis]
                counts[c] += sign
                totals[c] += sign * weight
                log_dets[c] += np.log(growth)
    _tally_about_means(state, k)
    for c in cells:
        draw_from_scatter(state, stream, c, matrices[c, SCATTER])


@routine
def _means_follow(state: State, stream: Stream, k: int, row: int, new: int) -> bool:
    """Shift the two means for a row's move to a new cell, if their prior accepts that."""
    old, weight = state.allocations[row], state.row_weights[row]
    before = state.work[2, 0], state.work[3, 0]
    for c, change, kept in ((old, -weight, before[0]), (new, weight, before[1])):
        mean, centre, total = state.means[c], state.sums[c], state.numbers[1, c]
        share = change / (total + change)
        for axis in range(len(mean)):
            kept[axis] = mean[axis]
            mean[axis] = centre[axis] + np.sqrt(1 - share) * (mean[axis] - centre[axis])
            mean[axis] += share * (state.hidden[row, axis] - centre[axis])
    if accepts_means(state, stream, k, k, 0, 0.0):
        return True
    for axis in range(len(state.floor)):
        state.means[old, axis], state.means[new, axis] = before[0][axis], before[1][axis]
    return False


@routine
def _solve(inverse: Floats, hidden: Floats, mean: Floats, residual: Floats, out: Floats) -> float:
    """rᵀ A⁻¹ r for a hidden row's residual r, with A⁻¹ r in `out`."""
    for axis in range(len(out)):
        residual[axis] = hidden[axis] - mean[axis]
    apply(inverse, residual, out)
    return dot(residual, out)


@routine
def tally_hidden(state: State, k: int) -> None:
    """Each cell's count and total weight, its hidden rows' mean in `sums`, and their scatter."""
    counts, totals, centres = state.numbers[0], state.numbers[1], state.sums
    for c in state.order[:k]:
        counts[c] = totals[c] = 0.0
        set_identity(0.0, state.matrices[c, SCATTER])
        for axis in range(len(state.floor)):
            centres[c, axis] = 0.0
    for row in range(state.n):
        c, weight = state.allocations[row], state.row_weights[row]
        scatter = state.matrices[c, SCATTER]
        add_row(state.hidden[row], weight, totals[c], centres[c], scatter, state.vectors[0])
        counts[c] += 1
        totals[c] += weight


@routine
def _tally_about_means(state: State, k: int) -> None:
    tally_hidden(state, k)
    residual = state.vectors[0]
    for c in state.order[:k]:
        for axis in range(len(residual)):
            residual[axis] = state.sums[c, axis] - state.means[c, axis]
        add_outer(state.numbers[1, c], residual, state.matrices[c, SCATTER])


@routine
def add_row(
    row: Floats, weight: float, total: float, centre: Floats, scatter: Floats, residual: Floats
) -> None:
    """To the mean and the scatter of rows whose weights have this total."""
    share = weight / (total + weight)
    for axis in range(len(centre)):
        residual[axis] = row[axis] - centre[axis]
        centre[axis] += share * residual[axis]
    add_outer(share * total, residual, scatter)
