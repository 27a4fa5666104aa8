"""What the ways of scoring a pattern share.

Each gives the *interaction*: the log-density, less that of the Poisson process with the same
intensity.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from pymc_dpp._checks.errors import Unresolved
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.points.spatial.families import StationaryKernel

DIFFERENCE = -1e-6
"""A step in a parameter's logarithm. It goes down, so that the law still exists."""
_ROUNDING = 1e-11
"""Added to the diagonal. Far from the posterior, a pattern is singular to rounding."""


class Slopes(NamedTuple):
    """Of the interaction, in the logarithms of the parameters."""

    intensity: Any
    """At a fixed length-scale."""
    lengthscale: float
    smoothness: float
    """At a fixed peak of the spectrum."""


def nudged(kernel: StationaryKernel, argument: str) -> StationaryKernel:
    """The kernel after that step."""
    other = kernel._replace(**{argument: getattr(kernel, argument) * math.exp(DIFFERENCE)})
    if argument == "smoothness":
        return other.with_repulsion(kernel.peak ** (1 / kernel.dimension))
    return other


def cholesky(upper: Floats) -> Floats:
    """The lower factor of the symmetric matrix with this upper triangle, which is lost."""
    upper[np.diag_indices_from(upper)] += _ROUNDING
    try:
        return scipy.linalg.cholesky(upper.T, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise Unresolved(
            "The pattern is so improbable at this intensity and repulsion that its density is lost "
            "in rounding. Bring the intensity nearer to the number of points per unit of the "
            "window, or lower the repulsion. Points that cluster need a repulsion near 0."
        ) from None


def log_det(factor: Floats) -> float:
    return 2 * np.log(factor.diagonal()).sum()
