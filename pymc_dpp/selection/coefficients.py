"""The law of coefficients given a subset, as a function of standard normals."""

from typing import Any, NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.finite.mcmc.evidence import Evidence

REACH = 10
NODES = np.arange(-REACH, REACH + 1.0)


class Piece(NamedTuple):
    """One vector of coefficients, `mixing @ v`. v has an entry for each column of its evidence."""

    evidence: Evidence
    mixing: Any
    """A `csc_array`, as in `Spans`."""
    scales: Floats
    shifts: Floats
    """[companion, column]"""
    widths: Floats | None = None
    """Of a slab. The evidence beyond it is a stand-in."""
    log_heights: Floats | None = None
    """Of a further factor of the stand-in, for each column that is in."""
    curves: Floats | None = None
    """[column, hyperparameter, node]: the change in a log-width, at `NODES` from the reference.
    If they are given, the model's terms hold the slab's density."""


class Coefficients(NamedTuple):
    """Vectors of coefficients, and *companions* c, such as an intercept.

    With G_S = L Lᵀ and s = σ / unit, v_S = scales · L⁻ᵀ (shrinkage · L⁻¹ b + s √shrinkage · z),
    and c = centre - Σ shifts @ v + s · root @ z'. The coordinates are c, then σ if it is random,
    then each piece's coefficients, and last any hyperparameters.
    """

    pieces: tuple[Piece, ...]
    centre: Floats
    root: Floats
    reference: Floats = np.empty(0)
    """The hyperparameters at which the evidence was found."""
    freedom: float = 0.0
    """σ² = unit² (1 - shrinkage · q) / χ², with so many degrees. With none, σ is its unit."""
    shrinkage: float = 1.0
    unit: float = 1.0
