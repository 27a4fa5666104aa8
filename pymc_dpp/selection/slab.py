"""Normal slabs under a quadratic stand-in, which integrates out with the companions."""

from typing import Any, NamedTuple

import numpy as np

from pymc_dpp._checks.tolerances import RIDGE
from pymc_dpp._compiled.arrays import Bools, Floats, Ints, submatrix
from pymc_dpp.finite.mcmc.evidence import Evidence, Form
from pymc_dpp.kernels.columns import diagonal_mixing
from pymc_dpp.kernels.groups import expand
from pymc_dpp.linalg.minors import UnitMatrix
from pymc_dpp.selection.coefficients import Coefficients, Piece
from pymc_dpp.selection.separation import CURVATURE, SLOPE, Walls
from pymc_dpp.selection.stand_in import Expansion, slices, times

_GAUSSIAN = Form(determinant=-0.5, linear=0.5)
_ANY_SIZE = 2**31
"""The slab keeps every Gram matrix regular, so the search for modes may start from all columns."""


class Trust(NamedTuple):
    """Powers that flatten a stand-in, whose tails may be far lighter than the model's."""

    likelihood: float = 1.0
    priors: float = 1.0
    """On what the companions' priors say about β. A heavy tail may allow what a parabola bars."""
    far_out: bool = False
    """Whether to take the stand-in for separated levels, if there are any."""
    least_width: float = 0.0
    """Of the slabs, for the search alone: in standard errors, given the other coefficients."""


WIDER = Trust(least_width=100.0), Trust(least_width=2000.0)
"""Items that help only together need large coefficients, which the present width may bar."""


class Slab(NamedTuple):
    """`sigma` and `curves` have a row for each coefficient. The evidence sorts those by item."""

    sigma: Floats
    mixing: Any
    starts: Ints | None
    curves: Floats | None = None
    """As in `Piece`."""

    @classmethod
    def of(cls, sigma: Floats, items: Ints) -> "Slab":
        """`items` is empty if each coefficient is one."""
        mixing = diagonal_mixing(np.ones(len(sigma)))
        if not len(items):
            return cls(sigma, mixing, None)
        starts = np.append(0, np.bincount(items).cumsum())
        return cls(sigma, mixing[:, np.argsort(items, kind="stable")], starts)

    @property
    def grouped(self) -> Bools:
        """For each coefficient, whether its item has others."""
        result = np.zeros(len(self.sigma), bool)
        if self.starts is not None:
            result[self.mixing.indices] = np.repeat(widths := np.diff(self.starts), widths) > 1
        return result

    def columns_of(self, members: Ints) -> Ints:
        return self.mixing.indices[
            members if self.starts is None else expand(self.starts, members).items
        ]


def normal_law(coefficients: Coefficients, members: Ints) -> tuple[Floats, Floats]:
    """The mean and a root of the covariance: of the companions, and the members' columns."""
    pieces, centre, root = coefficients[:3]
    means, blocks, shifts = [], [], []
    for piece in pieces:
        evidence, columns = piece.evidence, piece.evidence.columns_of(members)
        assert evidence.response is not None
        whitener = np.linalg.inv(np.linalg.cholesky(evidence.gram.block(columns)))
        blocks.append(piece.scales[columns, None] * whitener.T)
        means.append(blocks[-1] @ (whitener @ evidence.response[columns]))
        shifts.append(piece.shifts[:, columns])
    mean, shift, count = np.concatenate(means), np.hstack(shifts), len(centre)
    result = np.zeros((count + len(mean),) * 2)
    for block, own in zip([root, *blocks], slices([centre, *means]), strict=True):
        result[own, own] = block
    result[:count, count:] = -shift @ result[count:, count:]
    return np.append(centre - shift @ mean, mean), result


def integrate(
    expansion: Expansion, slabs: list[Slab], walls: Walls, reference: Floats, trust: Trust
) -> Coefficients:
    """Integrate out the companions, and leave for each slab exp(slopeᵀβ - βᵀHβ / 2).

    Write P and Q for the curvatures of the likelihood and the priors in w, g and h for their
    slopes, and δ for β - centre. Then w has mean (P + Q)⁻¹ (g + h - P A δ). Integrating it out adds
    Aᵀ Q (P + Q)⁻¹ P A to the curvature in β, and Aᵀ (Q (P + Q)⁻¹ (g + h) - h) to the slope.
    """
    centre, slope, stiffness, curvatures, (at, basis, slopes, (P, Q), A) = expansion
    whitener = np.linalg.inv(np.linalg.cholesky(P + Q))
    covariance = whitener.T @ whitener
    step = covariance @ slopes.sum(axis=0)
    values, vectors = np.linalg.eigh(Q @ covariance @ P)
    factors = A.T @ (vectors * np.sqrt(trust.priors * values.clip(min=0.0)))
    places = slices([slab.sigma for slab in slabs])
    flattened = [
        curvature.combined(trust.likelihood * stiffness, factors[own])
        for curvature, own in zip(curvatures, places, strict=True)
    ]
    flattened = [one._replace(diagonal=(1 + RIDGE) * one.diagonal) for one in flattened]
    slope = trust.likelihood * slope + trust.priors * (Q @ step - slopes[1]) @ A
    slope = slope + times(flattened, centre)
    shifts = basis @ (trust.priors * covariance @ P @ A + (1 - trust.priors) * A)
    pieces = []
    for (matrix, factored, diagonal, _), slab, own in zip(flattened, slabs, places, strict=True):
        order = slab.mixing.indices
        if slab.starts is not None:
            matrix = matrix[order] if factored else submatrix(matrix, order)
        errors = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
        widths = np.maximum(slab.sigma, trust.least_width * errors)[order]
        sides, log_heights = (part[own][order] for part in walls)
        diagonal = diagonal[order] + CURVATURE * (sides / widths) ** 2
        scales = (diagonal + widths**-2.0) ** -0.5
        gram = UnitMatrix(matrix * scales[:, None] * (1.0 if factored else scales), factored)
        response = (slope[own][order] + SLOPE * sides / widths) * (diagonal > 0) * scales
        weights = np.log(scales / widths) + log_heights
        weights = weights if slab.starts is None else np.add.reduceat(weights, slab.starts[:-1])
        evidence = Evidence(gram, _GAUSSIAN, _ANY_SIZE, weights, response, slab.starts)
        shift = shifts[:, own][:, order]
        curves = None if slab.curves is None else slab.curves[order]
        pieces.append(Piece(evidence, slab.mixing, scales, shift, widths, log_heights, curves))
    centre = at + basis @ step + shifts @ centre
    return Coefficients(tuple(pieces), centre, basis @ whitener.T, reference)
