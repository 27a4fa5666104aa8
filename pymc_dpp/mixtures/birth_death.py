"""Births and deaths of single components, which find and lose the small ones."""

import numpy as np

from pymc_dpp._compiled import lanes
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.jit import inner, routine
from pymc_dpp._compiled.stream import Stream, below, choose, happens, normal, uniform
from pymc_dpp.linalg.vectors import dot
from pymc_dpp.mixtures.matrices import apply, gamma, inverse_wishart
from pymc_dpp.mixtures.prior import CONCENTRATION, MEANS_CONSTANT, SPREAD
from pymc_dpp.mixtures.rows import log_densities
from pymc_dpp.mixtures.state import ROOT, WHITENER, State, log_gain, prepare, settle, swap

_NEAR_A_ROW, _MOST_LOG_MISFIT = 0.8, 100.0


@routine
def birth_or_death(state: State, stream: Stream, k: int) -> int:
    """Propose either with equal chances, and return the new k.

    A death picks one of the k + 1 components. A birth draws the excess from its prior given Ψ,
    which cancels; the mass from its Gamma prior at a higher rate, drawn alike for both moves; and
    the mean from a Normal law, or from the newborn's own covariance about a row that the others fit
    badly. So a birth's ratio is that of the posteriors, over k + 1 times the proposal's density.
    A death's is the inverse.
    """
    is_birth = happens(stream, 0.5)
    smaller = k if is_birth else k - 1
    if state.by_size[MEANS_CONSTANT, k + 1 if is_birth else k - 1] == -np.inf:
        return k
    log_rate = uniform(stream) ** 2 * np.log(1 + state.n / 8)
    rate = np.exp(log_rate)
    if not is_birth:
        swap(state.order, below(stream, k), smaller)
    c, misfits = state.order[smaller], state.shares[-2]
    total = _weigh_misfits(state, smaller, misfits)
    if is_birth:
        state.masses[c] = gamma(stream, CONCENTRATION) / rate
        root = state.matrices[c, ROOT]
        inverse_wishart(stream, state.degrees, state.scale_root, state.work, root)
        if not prepare(state, c):
            return k
        _draw_mean(state, stream, c, misfits, total)
    log_ratio = (rate - 1) * state.masses[c] - CONCENTRATION * log_rate
    log_ratio -= _log_mean_proposal(state, c, misfits, total) + np.log(smaller + 1)
    added = int(is_birth)
    log_ratio = log_gain(state, smaller, k, added) + (log_ratio if is_birth else -log_ratio)
    return settle(state, stream, smaller, k, added, log_ratio)


@inner
def _weigh_misfits(state: State, kept: int, out: Floats) -> float:
    """Each row's density under the kept components, to the power -1/2; and the sum of those."""
    stride, total = state.shares.shape[1], lanes.spread(0.0)
    for start in range(0, state.n, lanes.WIDTH):
        share = lanes.spread(1e-100)
        for place in range(kept):
            share += lanes.load(state.shares, state.order[place] * stride + start)
        logs = -0.5 * (lanes.load(state.log_totals, start) + lanes.log(share))
        misfit = lanes.exp(lanes.where_above(logs, _MOST_LOG_MISFIT, _MOST_LOG_MISFIT, logs))
        misfit *= lanes.load(state.present, start)
        lanes.store(out, start, misfit)
        total += misfit
    return lanes.total(total)


@inner
def _draw_mean(state: State, stream: Stream, c: int, misfits: Floats, total: float) -> None:
    mean, noise = state.means[c], state.vectors[0]
    for axis in range(len(mean)):
        noise[axis] = normal(stream)
        mean[axis] = SPREAD * noise[axis]
    if state.n and happens(stream, _NEAR_A_ROW):
        apply(state.matrices[c, ROOT], noise, mean)
        row = choose(stream, misfits, total)
        for axis in range(len(mean)):
            mean[axis] += state.columns[axis, row] + np.sqrt(state.floor[axis]) * normal(stream)


@inner
def _log_mean_proposal(state: State, c: int, misfits: Floats, total: float) -> float:
    mean, logs, near = state.means[c], state.shares[-1], lanes.spread(0.0)
    plain = -dot(mean, mean) / (2 * SPREAD**2) - len(mean) * np.log(np.sqrt(2 * np.pi) * SPREAD)
    if not state.n:
        return plain
    log_densities(state.columns, 0.0, mean, state.matrices[c, WHITENER], np.inf, logs)
    for start in range(0, state.n, lanes.WIDTH):
        near += lanes.load(misfits, start) * lanes.exp(lanes.load(logs, start))
    log_near = np.log(_NEAR_A_ROW * lanes.total(near) / total)
    return np.logaddexp(plain + np.log(1 - _NEAR_A_ROW), log_near)
