"""Determinantal point processes for PyMC. Importing the package registers its step methods."""

from pymc_dpp import kernels
from pymc_dpp.continuous import limits
from pymc_dpp.distributions.ensembles import (
    BetaEnsemble,
    CircularEnsemble,
    GinibreEnsemble,
    HermiteEnsemble,
    JacobiEnsemble,
    LaguerreEnsemble,
)
from pymc_dpp.distributions.regression import LinearRegression
from pymc_dpp.distributions.slab import SpikeAndSlab
from pymc_dpp.distributions.subsets import DPP, KDPP, ExtendedLEnsemble, LEnsemble, ProjectionDPP
from pymc_dpp.distributions.trees import SpanningTree
from pymc_dpp.finite.items import to_indicators
from pymc_dpp.steps import assignment
from pymc_dpp.steps.subset_steps import AddDeleteSwap, BasisExchange
from pymc_dpp.steps.tridiagonal_gibbs import TridiagonalGibbs
from pymc_dpp.steps.zonotope import ZonotopeHitAndRun

assignment.install()

__all__ = [
    "DPP",
    "KDPP",
    "AddDeleteSwap",
    "BasisExchange",
    "BetaEnsemble",
    "CircularEnsemble",
    "ExtendedLEnsemble",
    "GinibreEnsemble",
    "HermiteEnsemble",
    "JacobiEnsemble",
    "LEnsemble",
    "LaguerreEnsemble",
    "LinearRegression",
    "ProjectionDPP",
    "SpanningTree",
    "SpikeAndSlab",
    "TridiagonalGibbs",
    "ZonotopeHitAndRun",
    "kernels",
    "limits",
    "to_indicators",
]
