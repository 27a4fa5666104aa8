"""Two clusters among one component's rows, by a few steps of EM, for a split to aim at.

In several dimensions a split at random almost never fits. The guide reads only the state in which
the component is whole, so a merge can find the same guide for the split that would undo it.
"""

import numpy as np

from pymc_dpp._compiled import lanes
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.jit import routine
from pymc_dpp._compiled.stream import Stream, below, happens
from pymc_dpp.linalg.vectors import dot
from pymc_dpp.mixtures.matrices import blend, factor, set_identity
from pymc_dpp.mixtures.rows import log_densities, to_shares
from pymc_dpp.mixtures.state import EXCESS, ROOT, SCATTER, WHITENER, State, prepare

MOST_ROWS = 512
_NEAREST_MEAN_STEPS, _EM_STEPS = 3, 4
_SHARP = 1e4
"""A multiple of a whitener at which each row goes wholly to the nearer mean."""


@routine
def find_two(state: State, stream: Stream, whole: int) -> bool:
    """Leave them in the last two cells, with their numbers of rows for masses, if there are two."""
    columns = state.sample[:-1]
    count, first = _gather(state, stream, whole, columns), len(state.masses) - 2
    if count < 2:
        return False
    # Two rows are the first means. Distances are taken along one column, in standard units, or in
    # the component's own: each shows gaps that the other two lose in the noise.
    d, kind = len(columns), below(stream, 3)
    rows = below(stream, count), below(stream, count)
    only = below(stream, d) if kind == 0 else -1
    for half in range(2):
        metric, own = state.matrices[first + half, WHITENER], state.matrices[whole, WHITENER]
        if kind == 2:
            blend(_SHARP, own, 0.0, own, metric)
        else:
            set_identity(_SHARP, metric)
        state.masses[first + half] = 1.0
        for axis in range(d):
            row = rows[half] if only < 0 or axis == only else rows[0]
            state.means[first + half, axis] = columns[axis, row]
    by_distance = _NEAREST_MEAN_STEPS if only < 0 else 0
    for step in range(by_distance + _EM_STEPS):
        if not _share_and_centre(state, count):
            return False
        if step >= by_distance and not _fit_covariances(state, count, whole):
            return False
    return True


@routine
def _gather(state: State, stream: Stream, whole: int, columns: Floats) -> int:
    """Rows, each with a chance in proportion to the component's share in it."""
    shares, expected, count = state.shares[whole], 0.0, 0
    for row in range(state.n):
        expected += shares[row]
    multiple = min(1.0, 0.9 * MOST_ROWS / expected)
    for row in range(state.n):
        if happens(stream, multiple * shares[row]) and count < MOST_ROWS:
            for axis in range(len(columns)):
                columns[axis, count] = state.columns[axis, row]
            count += 1
    return count


@routine
def _share_and_centre(state: State, count: int) -> bool:
    both, columns, width = state.order[-2:], state.sample[:-1], lanes.padded(count)
    for c in both:
        log_mass, whitener = np.log(state.masses[c]), state.matrices[c, WHITENER]
        log_densities(columns, log_mass, state.means[c], whitener, np.inf, state.shares[c, :width])
    to_shares(state.shares, both, state.sample[-1, :width])
    for c in both:
        shares, mass = state.shares[c, :count], 0.0
        for share in shares:
            mass += share
        if not mass > 0.5:
            return False
        state.masses[c] = mass
        for axis in range(len(columns)):
            state.means[c, axis] = dot(shares, columns[axis]) / mass
    return True


@routine
def _fit_covariances(state: State, count: int, whole: int) -> bool:
    """Each is shrunk to the pooled one, which holds one row's worth of the whole's."""
    both, columns, pooled = state.order[-2:], state.sample, state.work[2]
    blend(1 / count, state.matrices[whole, EXCESS], 0.0, state.matrices[whole, EXCESS], pooled)
    for c in both:
        mean, scatter, shares = state.means[c], state.matrices[c, SCATTER], state.shares[c]
        for i in range(len(mean)):
            for j in range(i + 1):
                total, across, up = 0.0, mean[i], mean[j]
                for row in range(count):
                    total += shares[row] * (columns[i, row] - across) * (columns[j, row] - up)
                scatter[i, j] = scatter[j, i] = total
        blend(1.0, pooled, 1 / count, scatter, pooled)
    for c in both:
        matrices, own = state.matrices[c], 1 / (state.degrees + state.masses[c])
        blend(state.degrees * own, pooled, own, matrices[SCATTER], state.work[0])
        if not (factor(state.work[0], matrices[ROOT]) and prepare(state, c)):
            return False
    return True
