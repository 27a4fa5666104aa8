"""Moves on points in no order, for the target p(x) r(x).

A squared determinant p vanishes on whole *nodal surfaces*, near which the gradient of its log is
unbounded, so Hamiltonian trajectories diverge. These moves need no gradient. As in `metropolis`, r
is the product of the model's other terms, and its log is passed along as `rest`.
"""

from typing import NamedTuple

import numpy as np

from pymc_dpp._checks.errors import Unresolved
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.callback import Callback, has_failed, log_rest
from pymc_dpp._compiled.jit import allow_interrupt, compiled, routine
from pymc_dpp._compiled.stream import Stream, below, happens, new_stream, uniform, warm_up
from pymc_dpp.linalg.vectors import dot
from pymc_dpp.points.clouds.fourier import FrozenFourier
from pymc_dpp.points.clouds.multivariate_jacobi import FrozenMultivariateJacobi
from pymc_dpp.points.determinants.vandermonde import (
    first_degrees,
    first_frequencies,
    fit_recurrence,
)
from pymc_dpp.points.ensemble import Ensemble
from pymc_dpp.points.mcmc.tuning import central_differences
from pymc_dpp.points.orthogonal.recurrence import fill_point, multiply

PROJECTIONS = (FrozenFourier, FrozenMultivariateJacobi)
"""The laws whose density is the squared determinant of n real functions at the n points."""
_MOST_SHRINKS = 100
_WORST_CONDITION = 1e13
"""Of the functions at the points. Beyond it, a ratio of determinants keeps under three digits."""
_COUPLED = 0.2
"""If a precision with a unit diagonal has a smaller eigenvalue, single points mix slowly."""


class _Functions(NamedTuple):
    """Waves, if there are `frequencies`. Else products of polynomials, under a Jacobi weight."""

    frequencies: Floats
    degrees: Ints
    tops: Ints
    centres: Floats
    links: Floats
    exponents: Floats

    @classmethod
    def of(cls, law: Ensemble | None, points: Floats) -> "_Functions":
        """Any basis of their span gives the same law, so polynomials are fitted to the points."""
        (n, dimension), none = points.shape, np.empty((0, 0))
        if isinstance(law, FrozenMultivariateJacobi):
            degrees = first_degrees(n, dimension)
            tops = degrees.max(axis=0)
            centres, links = np.zeros((2, dimension, tops.max() + 1))
            fit_recurrence(points, degrees, tops, centres, links)
            return cls(none, degrees, tops, centres, links, np.array(law.values))
        frequencies = first_frequencies(n, dimension) if law else none
        return cls(frequencies, np.empty((0, 0), int), np.empty(0, int), none, none, none)


class CloudChain:
    """Moves `points` in place, between two `bounds`. `callback` computes r from that same array.

    `law` is one of `PROJECTIONS`. If it is None, r includes the points' own density.
    """

    def __init__(
        self,
        law: Ensemble | None,
        points: Floats,
        bounds: tuple[float, float],
        rng: np.random.Generator,
        callback: Callback,
    ) -> None:
        self.law, self.points, self.bounds, self.rng = law, points, bounds, rng
        self._callback = callback
        self.rest = self._log_rest()

    def sweep(self, width: float) -> int:
        """Slice-sample each point, and then swap rows. Returns how many swaps were accepted."""
        functions, stream = _Functions.of(self.law, self.points), new_stream(self.rng)
        inverse = _inverse(_rows(functions, self.points)) if self.law else np.empty((0, 0))
        state = self.points, self._callback.table, self.rest
        self.rest, swaps = _sweep(functions, inverse, *state, *self.bounds, width, stream)
        self._callback.raise_failure()
        return swaps

    def walk(self, axes: Floats) -> None:
        """Move all points together along each of `axes`, whose lengths are standard deviations.

        Proposal. Add a Normal multiple of the axis, of a random scale.

        Acceptance. The axes are fixed in tuning, so the proposal is symmetric, and the ratio
        p(x') r(x') / (p(x) r(x)) makes each update reversible for the target.
        """
        rng, prior = self.rng, self._log_prior()
        strides = rng.standard_normal(len(axes)) * 4 ** rng.random(len(axes))
        for stride, axis in zip(strides, axes, strict=True):
            old = self.points.copy()
            self.points += stride * axis
            level = prior + self.rest - rng.standard_exponential()
            if (new := self._log_prior()) > -np.inf and new + (rest := self._log_rest()) > level:
                prior, self.rest = new, rest
            else:
                self.points[:] = old

    def principal_axes(self, width: float) -> Floats:
        """Of a Normal approximation here, if r ties the coordinates together. Otherwise none."""
        centre, (n, dimension) = self.points.copy(), self.points.shape
        room = width / 8 / n ** (1 / dimension)  # about what its neighbours leave to a point

        def rest_at(offsets: Floats) -> float:
            np.add(centre, offsets.reshape(centre.shape), out=self.points)
            return self._log_rest()

        steps, units = np.full(centre.size, room), np.eye(centre.size)
        for axis, unit in enumerate(units):  # shorten each to about a standard deviation
            for _ in range(_MOST_SHRINKS):
                if abs(2 * self.rest - rest_at(move := steps[axis] * unit) - rest_at(-move)) < 2:
                    break
                steps[axis] /= 2
        curvature = np.nan_to_num(central_differences(rest_at, steps)[1], posinf=0, neginf=0)
        self.points[:] = centre
        values, vectors = np.linalg.eigh(curvature)
        precision = vectors * abs(values) @ vectors.T + np.diag((steps / room) ** 2)
        scales = precision.diagonal() ** -0.5
        values, vectors = np.linalg.eigh(scales[:, None] * precision * scales)
        axes = (vectors / np.sqrt(values.clip(1 / _WORST_CONDITION))).T * scales * steps
        return axes.reshape(-1, n, dimension)[: None if values[0] < _COUPLED else 0]

    def _log_prior(self) -> float:
        if not (self.bounds[0] < self.points.min() and self.points.max() < self.bounds[1]):
            return -np.inf
        return self.law.logp(self.points) if self.law else 0.0

    def _log_rest(self) -> float:
        rest = log_rest(self._callback.table)
        self._callback.raise_failure()
        return rest


def _inverse(rows: Floats) -> Floats:
    """Row i holds the cofactors of point i, over the determinant."""
    try:
        if abs(inverse := np.linalg.inv(rows.T)).max() < _WORST_CONDITION:
            return inverse
    except np.linalg.LinAlgError:
        pass
    raise Unresolved(
        "The points coincide, line up or crowd so closely that their density is lost in rounding. "
        "Check any `initvals`. If the data put them there, use a `GaussianKDPP`, or scale the "
        "ensemble's cube to the region that the points fill."
    )


@routine
def _fill_row(functions: _Functions, point: Floats, tables: Floats, row: Floats) -> float:
    """Write the functions at a point. Return the log of its weight and of the row's scale²."""
    if len(functions.frequencies):
        for j in range(len(row)):
            row[j] = np.cos(2 * np.pi * (dot(functions.frequencies[j], point) - 0.125))
        return 0.0
    total = 2 * fill_point(functions.centres, functions.links, point, functions.tops, tables)
    multiply(tables, functions.degrees, row)
    for axis in range(len(point)):
        total += functions.exponents[0, axis] * np.log1p(-point[axis])
        total += functions.exponents[1, axis] * np.log1p(point[axis])
    return total


@compiled
def _rows(functions: _Functions, points: Floats) -> Floats:
    rows, tables = np.empty((len(points), len(points))), np.empty(functions.links.shape)
    for i in range(len(points)):
        _fill_row(functions, points[i], tables, rows[i])
    return rows


@routine
def _log_conditional(
    functions: _Functions, inverse: Floats, points: Floats, i: int, tables: Floats, row: Floats
) -> float:
    """log p, up to what point i does not change. A determinant is linear in each of its rows."""
    if not len(inverse):
        return 0.0
    log_weight = _fill_row(functions, points[i], tables, row)
    return log_weight + 2 * np.log(abs(dot(row, inverse[i])))


@routine
def _replace_row(inverse: Floats, i: int, row: Floats) -> None:
    """Sherman and Morrison's update, of the rows that this sweep has yet to read."""
    pivot = dot(row, inverse[i])
    for other in range(i + 1, len(inverse)):
        multiple = dot(row, inverse[other]) / pivot
        for j in range(len(row)):
            inverse[other, j] -= multiple * inverse[i, j]


@routine
def _swap(points: Floats, i: int, j: int) -> None:
    for axis in range(points.shape[1]):
        points[i, axis], points[j, axis] = points[j, axis], points[i, axis]


@compiled
def _sweep(
    functions: _Functions,
    inverse: Floats,
    points: Floats,
    callback: Ints,
    rest: float,
    lower: float,
    upper: float,
    width: float,
    stream: Stream,
) -> tuple[float, int]:
    """Update each point in turn, in O(n) a trial, and then offer n swaps. Count those accepted.

    Proposal. A coin chooses whether a point moves whole or along each axis in turn. Draw a level
    uniformly under p r, and place a box of side `width` at random around the point. Draw from the
    box uniformly, and shrink it to each miss (Neal 2003, §5.1). A swap takes two rows uniformly.

    Acceptance. The place that is found would have led back with the same chance, so a slice has the
    ratio 1. A swap is symmetric and leaves p as it is, so its ratio is r(x') / r(x). Each update is
    reversible for the target, and so their sequence keeps it.
    """
    warm_up(stream)
    (n, dimension), swaps = points.shape, 0
    tables, row = np.empty(functions.links.shape), np.empty(n)
    old, low, high = np.empty(dimension), np.empty(dimension), np.empty(dimension)
    for i in range(n):
        allow_interrupt()
        point, prior = points[i], _log_conditional(functions, inverse, points, i, tables, row)
        together = dimension if happens(stream, 0.5) else 1
        for first in range(0, dimension, together):
            level = prior + rest + np.log(1.0 - uniform(stream))
            for axis in range(first, first + together):
                old[axis], start = point[axis], point[axis] - width * uniform(stream)
                low[axis], high[axis] = max(start, lower), min(start + width, upper)
            for _ in range(_MOST_SHRINKS):
                for axis in range(first, first + together):
                    point[axis] = low[axis] + (high[axis] - low[axis]) * uniform(stream)
                new_prior = _log_conditional(functions, inverse, points, i, tables, row)
                new_rest = log_rest(callback)
                if has_failed(callback):
                    return rest, swaps
                if new_prior + new_rest >= level:
                    prior, rest = new_prior, new_rest
                    break
                for axis in range(first, first + together):
                    (low if point[axis] < old[axis] else high)[axis] = point[axis]
                    point[axis] = old[axis]
        if len(inverse):
            _fill_row(functions, point, tables, row)
            _replace_row(inverse, i, row)
    for _ in range(n):
        i, j = below(stream, n), below(stream, n)
        _swap(points, i, j)
        new_rest = log_rest(callback)
        if has_failed(callback):
            break
        if happens(stream, np.exp(new_rest - rest)):
            rest, swaps = new_rest, swaps + (i != j)
        else:
            _swap(points, i, j)
    return rest, swaps
