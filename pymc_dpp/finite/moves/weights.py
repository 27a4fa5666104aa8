"""The relative probability of every item of the pool, as the one to join the kept members.

The response's column stands for no item joining. Each term is scaled to a largest factor of 1.
"""

from typing import Any

import numpy as np

from pymc_dpp.finite.moves.factors import SIZE, Factors
from pymc_dpp.finite.moves.target import G_PRIOR, MINOR, Target
from pymc_dpp.linalg.jit import inner
from pymc_dpp.linalg.lanes import WIDTH, largest, load, root, spread, store, where_above
from pymc_dpp.linalg.minors import rounding_level


@inner
def _without_isolated(factors: Factors, term: int, start: int, response: float) -> tuple[Any, Any]:
    along = load(factors.along[term], start)
    distance = load(factors.distances[term], start) + along * along
    return distance, load(factors.alignments[term], start) + along * response


@inner
def _half_power(base: Any, power: int) -> Any:
    """base^(power / 2) by repeated squaring, which vectorises where `pow` does not."""
    result = root(base) if power & 1 else spread(1.0)
    while power > 1:
        power >>= 1
        if power & 1:
            result *= base
        base = where_above(base, 1e-100, base * base, 0.0)
    return result


@inner
def _by_minor(factors: Factors, term: int, nothing: int, tolerance: float) -> None:
    weights, vacant = factors.weights, factors.weights[nothing]
    for start in range(0, len(weights), WIDTH):
        distance, _ = _without_isolated(factors, term, start, 0.0)
        store(
            weights, start, load(weights, start) * where_above(distance, tolerance, distance, 0.0)
        )
    weights[nothing] = vacant


@inner
def _by_g_prior(target: Target, factors: Factors, term: int, tolerance: float) -> None:
    weights, ratios, nothing = factors.weights, factors.ratios, len(target.pool)
    floor, response = target.floors[term], factors.along[term, nothing]
    unexplained = max(factors.distances[term, nothing] + response**2, 0.0)
    vacant, weights[nothing] = weights[nothing], 0.0
    vacant_ratio = 1 / (unexplained + floor) if vacant > 0 else 0.0
    best = spread(vacant_ratio)
    for start in range(0, len(weights), WIDTH):
        distance, alignment = _without_isolated(factors, term, start, response)
        left = unexplained * distance - alignment * alignment
        ratio = distance / (where_above(left, 0.0, left, 0.0) + floor * distance)
        ratio = where_above(distance, tolerance, ratio, 0.0)
        ratio = where_above(load(weights, start), 0.0, ratio, 0.0)
        store(ratios, start, ratio)
        best = where_above(ratio, best, ratio, best)
    weights[nothing], ratios[nothing] = vacant, vacant_ratio
    scale = 1 / largest(best)
    for start in range(0, len(weights), WIDTH):
        factor = _half_power(load(ratios, start) * scale, target.powers[term])
        store(weights, start, load(weights, start) * factor)


@inner
def _by_gaussian(target: Target, factors: Factors, term: int, tolerance: float) -> None:
    weights, gains, nothing = factors.weights, factors.ratios, len(target.pool)
    response = factors.along[term, nothing]
    vacant, weights[nothing] = weights[nothing], 0.0
    best = spread(0.0)
    for start in range(0, len(weights), WIDTH):
        distance, alignment = _without_isolated(factors, term, start, response)
        weight = where_above(distance, tolerance, load(weights, start) / root(distance), 0.0)
        gain = where_above(weight, 0.0, alignment * alignment / distance * 0.5, 0.0)
        store(weights, start, weight)
        store(gains, start, gain)
        best = where_above(gain, best, gain, best)
    weights[nothing], top = vacant, largest(best)
    for item in range(nothing + 1):
        shortfall = gains[item] - top
        weights[item] *= np.exp(shortfall) if shortfall > -600 else 0.0


@inner
def apply_terms(target: Target, factors: Factors) -> None:
    for term in range(len(target.kinds)):
        tolerance = target.tolerances[term] + rounding_level(factors.counts[SIZE])
        if target.kinds[term] == MINOR:
            _by_minor(factors, term, len(target.pool), tolerance)
        elif target.kinds[term] == G_PRIOR:
            _by_g_prior(target, factors, term, tolerance)
        else:
            _by_gaussian(target, factors, term, tolerance)
