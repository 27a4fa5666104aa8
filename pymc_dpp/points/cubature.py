"""Deterministic rules for integrals over the unit cube, fitted to their integrands."""

from collections.abc import Callable
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import EPS, Floats, Numbers

MOST_ADAPTIVE_AXES = 3
_ORDERS, _FIRST_CELLS, _AIMS = (17, 17, 9), (256, 12, 4), (1e-11, 1e-8, 1e-5)
"""By dimension: a cell's nodes on each axis, the first cells on each axis, and the error sought."""
_ROUGH, _MOST_EVER = 1e-4, 2**21
"""An error above the first is worth more nodes than were asked for, up to the second."""
_NARROWEST, _POLE = 8 * EPS, 1e-6
"""A cell that is too narrow to halve, and errs by more than the second, holds a pole."""
_MOST_ROUNDS = 400
_NODES_AT_ONCE, _SCRAMBLES = 2**12, 8

type Columns = Callable[[Floats], Floats]
"""(m, d) points of the unit cube -> (m, c) integrands."""


class Rule(NamedTuple):
    nodes: Floats
    weights: Floats
    error: float
    """An estimate for the worst integrand, as a share of the integral of its absolute value."""


@cache
def legendre(count: int) -> tuple[Floats, Floats]:
    """Gauss's nodes and weights on [0, 1]. Do not write to them."""
    nodes, weights = scipy.special.roots_legendre(count)
    return (nodes + 1) / 2, weights / 2


def adaptive_rule(columns: Columns, dimension: int, most_nodes: int = 2**20) -> Rule:
    """Halve the cells whose Chebyshev series have not converged, across the axis at fault.

    A cell's rule is Clenshaw and Curtis's. Its nodes include the ends, so no jump hides beside one.
    Above three dimensions the rule is a scrambled Sobol sequence.
    """
    if dimension > MOST_ADAPTIVE_AXES:
        return _sobol_rule(columns, dimension, most_nodes)
    aim, (offsets, weights, _) = _AIMS[dimension - 1], _cell_rule(dimension)
    even = np.linspace(0, 1, _FIRST_CELLS[dimension - 1] + 1)
    edges = even + even * (1 - even) / 73  # off the round numbers, where integrands have poles
    cells = np.array(list(product(np.column_stack([edges[:-1], edges[1:]]), repeat=dimension)))
    sizes, tails = _measured(columns, cells)
    spent = len(cells) * len(offsets)
    for _ in range(_MOST_ROUNDS):
        with np.errstate(invalid="ignore"):
            totals = sizes.sum(axis=0)
            errors = (tails / np.where(totals > 0, totals, 1.0)).max(axis=2)
        error = float(np.linalg.norm(errors.max(axis=1)))
        narrow = np.diff(cells)[..., 0] < _NARROWEST
        if errors[narrow].sum() > _POLE:
            error = np.inf
        errors[narrow] = 0.0
        worst, axes = errors.max(axis=1), errors.argmax(axis=1)
        room = ((_MOST_EVER if error > _ROUGH else most_nodes) - spent) // (2 * len(offsets))
        if not np.linalg.norm(worst) > aim or room < 1:
            break
        split = np.argsort(-worst)[: min(room, np.count_nonzero(worst > worst.max() / 8))]
        lower, upper, across = cells[split], cells[split], (np.arange(len(split)), axes[split])
        lower[(*across, 1)] = upper[(*across, 0)] = lower[across].mean(axis=1)
        halves = np.concatenate([lower, upper])
        cells, sizes, tails = (
            np.concatenate([np.delete(old, split, axis=0), new])
            for old, new in zip(
                (cells, sizes, tails), (halves, *_measured(columns, halves)), strict=True
            )
        )
        spent += len(halves) * len(offsets)
    return Rule(_nodes(cells), np.outer(np.diff(cells).prod(axis=1), weights).ravel(), error)


@cache
def _cell_rule(dimension: int) -> tuple[Floats, Floats, Numbers]:
    """The unit cell's nodes and weights, and the map to a line's last two Chebyshev terms."""
    order = _ORDERS[dimension - 1]
    line, degrees = np.polynomial.chebyshev.chebpts2(order), np.arange(0, order, 2)
    series = np.linalg.inv(np.polynomial.chebyshev.chebvander(line, order - 1))
    weights = reduce(np.multiply.outer, [1 / (1 - degrees**2) @ series[::2]] * dimension)
    return np.array(list(product((1 + line) / 2, repeat=dimension))), weights, series[-2:]


def _nodes(cells: Floats) -> Floats:
    """Cells have the shape (cells, d, 2), with each axis's two ends last."""
    offsets = _cell_rule(dimension := cells.shape[1])[0]
    nodes = cells[:, None, :, 0] + offsets * np.diff(cells)[:, None, :, 0]
    return nodes.reshape(-1, dimension).clip(EPS, 1 - EPS)


def _measured(columns: Columns, cells: Floats) -> tuple[Floats, Floats]:
    """For each cell and integrand: the integral of its size, and its error along each axis."""
    _, weights, last_terms = _cell_rule(dimension := cells.shape[1])
    values = _evaluated(columns, _nodes(cells)).reshape(len(cells), *weights.shape, -1)
    with np.errstate(all="ignore"):
        values = np.moveaxis(values, -1, 1) * np.diff(cells).prod(axis=1).reshape(
            -1, *[1] * (dimension + 1)
        )
        tails = [
            np.tensordot(
                abs(np.moveaxis(values, 2 + axis, -1) @ last_terms.T).sum(axis=-1),
                weights.sum(axis=0),
                dimension - 1,
            )
            for axis in range(dimension)
        ]
        return np.tensordot(abs(values), weights, dimension), np.stack(tails, axis=1)


def _evaluated(columns: Columns, nodes: Floats) -> Floats:
    starts = range(0, len(nodes), _NODES_AT_ONCE)
    return np.concatenate([columns(nodes[start : start + _NODES_AT_ONCE]) for start in starts])


def _sobol_rule(columns: Columns, dimension: int, most_nodes: int) -> Rule:
    """The sequences double in length until independent scrambles agree."""
    engines = [scipy.stats.qmc.Sobol(dimension, rng=seed) for seed in range(_SCRAMBLES)]
    parts, sums, sizes, count = [], np.zeros(1), np.zeros(1), 0
    while True:
        more = count or _NODES_AT_ONCE
        parts.append(np.concatenate([one.random(more) for one in engines]).clip(EPS, 1 - EPS))
        values = _evaluated(columns, parts[-1]).reshape(_SCRAMBLES, more, -1)
        sums, sizes = sums + values.sum(axis=1), sizes + abs(values).sum(axis=1).mean(axis=0)
        shares, count = sums / np.where(sizes > 0, sizes, 1.0), count + more
        error = float(shares.std(axis=0, ddof=1).max() / np.sqrt(_SCRAMBLES))
        spent = count * _SCRAMBLES
        if not error > _AIMS[-1] or 2 * spent > (_MOST_EVER if error > _ROUGH else most_nodes):
            return Rule(np.concatenate(parts), np.full(spent, 1 / spent), error)
