"""Determinantal point processes for PyMC. Importing the package registers its step methods."""

from pymc_dpp import kernels
from pymc_dpp.continuous import limits
from pymc_dpp.continuous.custom import ContinuousDPP
from pymc_dpp.distributions.clouds import GaussianKDPP, MultivariateJacobiEnsemble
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
from pymc_dpp.estimators.coresets import coreset
from pymc_dpp.estimators.quadrature import integrate
from pymc_dpp.finite.items import to_indicators
from pymc_dpp.plots.inclusion import plot_inclusion
from pymc_dpp.plots.kernel import plot_kernel
from pymc_dpp.plots.pairs import plot_co_inclusion
from pymc_dpp.plots.points import plot_points
from pymc_dpp.plots.size import plot_size
from pymc_dpp.plots.spectrum import plot_spectrum
from pymc_dpp.plots.top_subsets import plot_top_subsets
from pymc_dpp.plots.trace import plot_subset_trace
from pymc_dpp.stats import after_sampling
from pymc_dpp.stats.diagnose import diagnose
from pymc_dpp.stats.exact import exact_posterior
from pymc_dpp.stats.subsets import co_inclusion, median_subset, top_subsets
from pymc_dpp.stats.summary import group_inclusion, summary
from pymc_dpp.steps import assignment
from pymc_dpp.steps.subset_steps import AddDeleteSwap, BasisExchange
from pymc_dpp.steps.tridiagonal_gibbs import TridiagonalGibbs
from pymc_dpp.steps.zonotope import ZonotopeHitAndRun

assignment.install()
after_sampling.install()

__all__ = [
    "DPP",
    "KDPP",
    "AddDeleteSwap",
    "BasisExchange",
    "BetaEnsemble",
    "CircularEnsemble",
    "ContinuousDPP",
    "ExtendedLEnsemble",
    "GaussianKDPP",
    "GinibreEnsemble",
    "HermiteEnsemble",
    "JacobiEnsemble",
    "LEnsemble",
    "LaguerreEnsemble",
    "LinearRegression",
    "MultivariateJacobiEnsemble",
    "ProjectionDPP",
    "SpanningTree",
    "SpikeAndSlab",
    "TridiagonalGibbs",
    "ZonotopeHitAndRun",
    "co_inclusion",
    "coreset",
    "diagnose",
    "exact_posterior",
    "group_inclusion",
    "integrate",
    "kernels",
    "limits",
    "median_subset",
    "plot_co_inclusion",
    "plot_inclusion",
    "plot_kernel",
    "plot_points",
    "plot_size",
    "plot_spectrum",
    "plot_subset_trace",
    "plot_top_subsets",
    "summary",
    "to_indicators",
    "top_subsets",
]
