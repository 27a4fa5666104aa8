"""Determinantal point processes for PyMC. Importing the package registers its step methods."""

import lazy_loader

from pymc_dpp.stats import after_sampling
from pymc_dpp.steps import assignment, subset_steps, tridiagonal_gibbs, zonotope  # noqa: F401

assignment.install()
after_sampling.install()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
