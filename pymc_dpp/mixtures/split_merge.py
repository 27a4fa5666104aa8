"""Splits and merges that keep a pair's mass, mean and covariance.

A component of mass s, mean μ and excess W = L Lᵀ splits by a number, a vector and a matrix:

- the *share* p, with q = 1 - p: the masses are p s and q s;
- the *gap* t: the means are μ - q δ and μ + p δ, where δ = L t / √(p q (1 + ‖t‖²)). That leaves
  M Mᵀ = W - p q δ δᵀ for the pooled excess;
- the *contrast* F ≻ 0: W₂ = M (q I + p F)⁻¹ Mᵀ, and p W₁ + q W₂ = M Mᵀ.

Every pair comes from exactly one component and one (p, t, F). The map's Jacobian is
s |L| (p q)^(-d/2) (1 + ‖t‖²)^(-(d+2)/2) (|W₂| / |M|)^(d+1).
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.jit import inner, routine
from pymc_dpp._compiled.stream import Stream, below, choose, happens, normal, uniform
from pymc_dpp.linalg.vectors import dot
from pymc_dpp.mixtures.guide import find_two
from pymc_dpp.mixtures.matrices import (
    add_outer,
    apply,
    bartlett,
    blend,
    copy,
    factor,
    gamma,
    inverse_wishart,
    invert,
    log_beta,
    log_det,
    multiply,
    set_identity,
)
from pymc_dpp.mixtures.prior import CONCENTRATION, MEANS_CONSTANT
from pymc_dpp.mixtures.state import (
    EXCESS,
    PRECISION,
    ROOT,
    State,
    cell_in,
    log_excesses,
    log_gain,
    prepare,
    settle,
    swap,
)

_TRUST = 0.8
"""The worth of a guide's row. Below 1, the proposal is a little wider than the posterior."""
_BY_WEIGHT = 0.85
"""The share of splits that pick a component by its weight. The others pick uniformly."""


class Aim(NamedTuple):
    """The proposal: p is Beta, t is Normal about `gap`, and F is matrix-F about `contrast`."""

    first_rows: float
    second_rows: float
    width: float
    """Of t, which is √(1 + ‖gap‖² / 2) times wider along `gap`."""
    gap: Floats
    contrast: Floats


@routine
def split_or_merge(state: State, stream: Stream, k: int, guided: bool) -> int:
    """Propose a merge with the `_merge_chance`, or else a split, and return the new k.

    A split picks one of k components, mostly by weight. A merge picks an ordered pair by its
    `_overlap`. A split's ratio is that of the posteriors, times the Jacobian and the chance of that
    merge, over the chance of the split and the density of (p, t, F). A merge's is the inverse.
    The `Aim` is an auxiliary variable, with the same law for a split and for its merge.
    """
    order, before = state.order, _overlaps(state, k, k, 0)
    is_split = not happens(stream, _merge_chance(before, guided))
    kept, added = (k - 1, 2) if is_split else (k - 2, 1)
    if state.by_size[MEANS_CONSTANT, kept + added] == -np.inf:
        return k
    masses, total_mass = state.numbers[0, :k], 0.0
    for place in range(k):
        masses[place] = state.masses[order[place]]
        total_mass += masses[place]
    if is_split:
        by_weight = happens(stream, _BY_WEIGHT)
        swap(order, choose(stream, masses, total_mass) if by_weight else below(stream, k), k - 1)
        whole, first, second = order[k - 1], order[k], order[k + 1]
    else:
        later = choose(stream, state.numbers[1, :k], before)
        swap(order, later, k - 1)
        swap(order, choose(stream, state.gram[later, :later], state.numbers[1, later]), k - 2)
        swap(order, k - 1 - below(stream, 2), k - 1)
        whole, first, second = order[k], order[k - 1], order[k - 2]
        if not _merge(state, whole, first, second):
            return k
    gain = 0.0 if is_split else log_gain(state, kept, k, added)
    if guided and not find_two(state, stream, whole):
        return k
    aim = _guided_aim(state, whole) if guided else _blind_aim(state, stream)
    if is_split:
        if not _split(state, stream, aim, whole, first, second):
            return k
        gain = log_gain(state, kept, k, added)
    after = _overlaps(state, kept, k, added)
    with_pair, with_whole = (after, before) if is_split else (before, after)
    down = _merge_chance(with_pair, guided) * _overlap(state, first, second) / (2 * with_pair)
    up = _BY_WEIGHT * state.masses[whole] / total_mass + (1 - _BY_WEIGHT) / (kept + 1)
    log_ratio = np.log(down / (up * (1 - _merge_chance(with_whole, guided))))
    log_ratio += _log_split_ratio(state, aim, whole, first, second)
    if not abs(log_ratio) < np.inf:
        return k
    gain += log_excesses(state, kept, k, added) - log_excesses(state, k, k, 0)
    return settle(state, stream, kept, k, added, gain + (log_ratio if is_split else -log_ratio))


@inner
def _overlap(state: State, first: int, second: int) -> float:
    """It falls from 1 with the distance between the means, in the pair's standard deviations."""
    square, matrices = 1.0, state.matrices
    for axis in range(len(state.floor)):
        variance = matrices[first, EXCESS, axis, axis] + matrices[second, EXCESS, axis, axis]
        gap = state.means[first, axis] - state.means[second, axis]
        square += gap * gap / (variance + 2 * state.floor[axis])
    return 1 / (square * square)


@inner
def _overlaps(state: State, kept: int, k: int, added: int) -> float:
    """Their sum after a change. `gram` gets each pair's, and `numbers[1]` the sums of its rows."""
    total = 0.0
    for later in range(kept + added):
        c, own = cell_in(state.order, later, kept, k), 0.0
        for place in range(later):
            state.gram[later, place] = _overlap(state, c, cell_in(state.order, place, kept, k))
            own += state.gram[later, place]
        state.numbers[1, later] = own
        total += own
    return total


@inner
def _merge_chance(overlaps: float, guided: bool) -> float:
    """Without a guide, only components that overlap stand much chance of merging."""
    return 0.5 if guided else 0.25 + 0.5 * overlaps / (overlaps + 0.25)


@inner
def _blind_aim(state: State, stream: Stream) -> Aim:
    """Any share, the prior's contrasts, and a gap of a few standard deviations any way."""
    gap, contrast = state.work[-2, 0], state.work[-1]
    set_identity(0.0, state.work[-2])
    set_identity(1.0, contrast)
    return Aim(0.0, 0.0, np.exp(1.3 * uniform(stream) - 0.6) / np.sqrt(len(gap)), gap, contrast)


@routine
def _guided_aim(state: State, whole: int) -> Aim:
    """About the posterior of (p, t, F), if the guide's two clusters are true."""
    first, second, work = len(state.masses) - 2, len(state.masses) - 1, state.work
    gap, contrast, whitened, direction = work[-2, 0], work[-1], state.vectors[1], state.vectors[2]
    p = _describe_pair(state, first, second, contrast)
    invert(work[2], work[0])
    apply(work[0], state.vectors[0], whitened)
    # Fisher's direction, unlike δ, is the one that the rows fix best, whatever W was drawn.
    apply(work[0].T, whitened, direction)
    apply(state.matrices[whole, ROOT].T, direction, gap)
    multiple = np.sqrt(p * (1 - p) * dot(whitened, whitened) / dot(gap, gap))
    for axis in range(len(gap)):
        gap[axis] *= multiple
    rows = _TRUST * state.masses[first], _TRUST * state.masses[second]
    return Aim(rows[0], rows[1], 1 / np.sqrt(rows[0] + rows[1]), gap, contrast)


@inner
def _pool(state: State, first: int, second: int, out: Floats) -> float:
    """Return a pair's p, with its pooled excess in `out` and δ in `vectors[0]`."""
    p = state.masses[first] / (state.masses[first] + state.masses[second])
    blend(p, state.matrices[first, EXCESS], 1 - p, state.matrices[second, EXCESS], out)
    for axis in range(len(out)):
        state.vectors[0, axis] = state.means[second, axis] - state.means[first, axis]
    return p


@routine
def _describe_pair(state: State, first: int, second: int, contrast: Floats) -> float:
    """The same, with its F in `contrast` and M in `work[2]`."""
    work = state.work
    p = _pool(state, first, second, work[0])
    factor(work[0], work[2])
    multiply(state.matrices[second, PRECISION], work[2], work[0])
    multiply(work[2].T, work[0], work[1])
    set_identity(1 - p, work[0])
    blend(1 / p, work[1], -1 / p, work[0], contrast)
    return p


@inner
def _merge(state: State, whole: int, first: int, second: int) -> bool:
    excess, delta = state.work[0], state.vectors[0]
    p = _pool(state, first, second, excess)
    add_outer(p * (1 - p), delta, excess)
    state.masses[whole] = state.masses[first] + state.masses[second]
    for axis in range(len(delta)):
        state.means[whole, axis] = state.means[first, axis] + (1 - p) * delta[axis]
    return factor(excess, state.matrices[whole, ROOT]) and prepare(state, whole)


@inner
def _split(state: State, stream: Stream, aim: Aim, whole: int, first: int, second: int) -> bool:
    work, gap, delta = state.work, state.vectors[0], state.vectors[1]
    if aim.first_rows:
        p = gamma(stream, 1 + aim.first_rows)
        p /= p + gamma(stream, 1 + aim.second_rows)
    else:
        p = uniform(stream)
    q = 1 - p
    state.masses[first], state.masses[second] = p * state.masses[whole], q * state.masses[whole]

    for axis in range(len(gap)):
        gap[axis] = aim.width * normal(stream)
    along = 1 + dot(gap, aim.gap) / (2 + 2 * np.sqrt(1 + dot(aim.gap, aim.gap) / 2))
    for axis in range(len(gap)):
        gap[axis] += along * aim.gap[axis]
    apply(state.matrices[whole, ROOT], gap, delta)
    multiple = 1 / np.sqrt(p * q * (1 + dot(gap, gap)))
    for axis in range(len(gap)):
        delta[axis] *= multiple
        state.means[first, axis] = state.means[whole, axis] - q * delta[axis]
        state.means[second, axis] = state.means[whole, axis] + p * delta[axis]
    pooled, root, contrast = work[2], work[3], work[4]
    copy(state.matrices[whole, EXCESS], pooled)
    add_outer(-p * q, delta, pooled)

    # A Wishart matrix whose scale is inverse Wishart is matrix-F.
    above, under = state.degrees + aim.second_rows, state.degrees + aim.first_rows
    regular = factor(aim.contrast, root)
    inverse_wishart(stream, under, root, work, contrast)
    bartlett(stream, above, work[0])
    multiply(contrast, work[0].T, work[1])
    multiply(work[1], work[1].T, contrast)
    set_identity(q, work[0])
    blend(1.0, work[0], p * under / above, contrast, work[0])
    regular &= factor(work[0], work[1]) and factor(pooled, root)
    invert(work[1], work[0])
    multiply(root, work[0].T, work[1])
    multiply(work[1], work[1].T, work[0])
    blend(1 / p, pooled, -q / p, work[0], work[1])
    regular &= factor(work[0], state.matrices[second, ROOT])
    regular &= factor(work[1], state.matrices[first, ROOT])
    for c in (first, second):
        regular &= prepare(state, c)
    return regular


@inner
def _log_split_ratio(state: State, aim: Aim, whole: int, first: int, second: int) -> float:
    """The masses' priors and the Jacobian, over the density of (p, t, F)."""
    work, d = state.work, len(aim.gap)
    contrast, root, miss = work[3], state.matrices[whole, ROOT], state.vectors[1]
    p = _describe_pair(state, first, second, contrast)
    log_p, log_q, log_mass = np.log(p), np.log(1 - p), np.log(state.masses[whole])
    log_whole, log_pooled = state.log_roots[whole], log_det(work[2])
    result = (CONCENTRATION - 1) * (log_mass + log_p + log_q) - math.lgamma(CONCENTRATION)
    result += log_mass + log_whole - d / 2 * (log_p + log_q) - (d + 2) * (log_whole - log_pooled)
    result += (d + 1) * (2 * state.log_roots[second] - log_pooled)

    if aim.first_rows:
        result -= aim.first_rows * log_p + aim.second_rows * log_q
        result += log_beta(1 + aim.first_rows, 1 + aim.second_rows, 1)

    invert(root, work[0])
    apply(work[0], state.vectors[0], miss)
    multiple = np.exp((log_p + log_q) / 2 + log_whole - log_pooled)  # |L| / |M| = √(1 + ‖t‖²)
    for axis in range(d):
        miss[axis] = multiple * miss[axis] - aim.gap[axis]
    stretch = 1 + dot(aim.gap, aim.gap) / 2
    result += (dot(miss, miss) - dot(miss, aim.gap) ** 2 / (2 * stretch)) / (2 * aim.width**2)
    result += d * np.log(np.sqrt(2 * np.pi) * aim.width) + np.log(stretch) / 2

    above, under = state.degrees + aim.second_rows, state.degrees + aim.first_rows
    blend(under / above, aim.contrast, 0.0, contrast, work[4])
    blend(1.0, work[4], 1.0, contrast, work[5])
    for place, power in ((3, above - d - 1), (4, under), (5, -above - under)):
        factor(work[place], work[0])
        result -= power * log_det(work[0])
    return result + log_beta(above / 2, under / 2, d)
