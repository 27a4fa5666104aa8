"""Where the points of an ensemble lie as n grows, as SciPy distributions."""

from pymc_dpp.limits.classical import marchenko_pastur, semicircle, wachter
from pymc_dpp.limits.edge import tracy_widom
from pymc_dpp.limits.measure import EquilibriumMeasure, equilibrium

__all__ = [
    "EquilibriumMeasure",
    "equilibrium",
    "marchenko_pastur",
    "semicircle",
    "tracy_widom",
    "wachter",
]
