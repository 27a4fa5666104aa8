"""A Normal slab under a Gaussian stand-in for the likelihood, which integrates out."""

from typing import NamedTuple

import numpy as np

from pymc_dpp.finite.moves.target import GAUSSIAN, Term
from pymc_dpp.linalg.arrays import Floats, Ints
from pymc_dpp.linalg.jit import compiled
from pymc_dpp.linalg.minors import UnitMatrix, cholesky, solve_lower, solve_upper

# Added to the curvature's diagonal, so that no subset is singular under the stand-in.
_RIDGE = 1e-10


class Curvature(NamedTuple):
    """A positive semi-definite matrix H: `values` itself, or `values @ values.T`."""

    values: Floats
    factored: bool
    diagonal: Floats

    @classmethod
    def none(cls, n_items: int) -> "Curvature":
        return cls(np.empty((n_items, 0)), True, np.zeros(n_items))

    def times(self, vector: Floats) -> Floats:
        product = self.values @ (vector @ self.values if self.factored else vector)
        return product + _RIDGE * self.diagonal * vector


class GaussianSlab:
    """The likelihood exp(slopeᵀθ - stiffness · θᵀHθ / 2), times the slab."""

    def __init__(
        self, curvature: Curvature, stiffness: float, slope: Floats, sigma: Floats
    ) -> None:
        self._sigma = sigma
        self._scales = (stiffness * (1 + _RIDGE) * curvature.diagonal + sigma**-2.0) ** -0.5
        rows = self._scales * np.sqrt(stiffness)
        values = curvature.values * rows[:, None]
        self._unit = UnitMatrix(values if curvature.factored else values * rows, curvature.factored)
        self._response = slope * self._scales
        log_weights = np.log(self._scales / sigma)
        self.evidence = Term(GAUSSIAN, self._unit, len(sigma), log_weights, self._response)

    def from_normals(self, members: Ints, normals: Floats) -> tuple[Floats, float]:
        """Coefficients with the conditional law, and minus the log of the stand-in at them."""
        return _from_normals(
            *self._unit[:2], self._response, self._scales, self._sigma, members, normals
        )

    def to_normals(self, members: Ints, coefficients: Floats) -> Floats:
        unit = coefficients[members] / self._scales[members]
        return _to_normals(*self._unit[:2], self._response, members, unit)


@compiled
def _factorise(
    values: Floats, factored: bool, response: Floats, members: Ints
) -> tuple[Floats, Floats]:
    lower, centre = np.empty((len(members), len(members))), np.empty(len(members))
    cholesky(values, factored, members, lower)
    solve_lower(lower, response, members, centre)
    return lower, centre


@compiled
def _from_normals(
    values: Floats,
    factored: bool,
    response: Floats,
    scales: Floats,
    sigma: Floats,
    members: Ints,
    normals: Floats,
) -> tuple[Floats, float]:
    lower, solution = _factorise(values, factored, response, members)
    # Completing the square: log stand-in + log slab = (|centre|² - |normals|²) / 2.
    twice_log = 0.0
    for slot in range(len(members)):
        twice_log += solution[slot] ** 2 - normals[slot] ** 2
        solution[slot] += normals[slot]
    solve_upper(lower, solution)
    coefficients = np.zeros(len(scales))
    for slot, item in enumerate(members):
        coefficients[item] = solution[slot] * scales[item]
        twice_log += (coefficients[item] / sigma[item]) ** 2
    return coefficients, -twice_log / 2


@compiled
def _to_normals(
    values: Floats, factored: bool, response: Floats, members: Ints, unit: Floats
) -> Floats:
    lower, normals = _factorise(values, factored, response, members)
    for row in range(len(members)):
        normals[row] = -normals[row]
        for later in range(row, len(members)):
            normals[row] += lower[later, row] * unit[later]
    return normals
