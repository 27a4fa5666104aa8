"""What sets the size of a subset: a scale that is solved for, or a prior as users give it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymc_dpp._checks.errors import NoSuchLaw, Unresolved
from pymc_dpp._checks.inputs import as_floats
from pymc_dpp._checks.tolerances import LOG_SCALE_ERROR
from pymc_dpp._compiled.arrays import Floats, log_or_minus_inf

FORMS_OF_A_SIZE_PRIOR = (
    "`size_prior` must be one frozen discrete SciPy distribution, such as `stats.poisson(3)`, or "
    "a vector of weights for the sizes 0, 1, 2, ..., which may be a tensor."
)


def solve_scale(
    mean_size_at: Callable[[float], float], mean_size: float, guess: float, slack: float = 0.0
) -> float:
    """The log-scale that gives a mean size, give or take `slack`. The size grows with it."""

    def excess(log_scale: float) -> float:
        gap = mean_size_at(log_scale) - mean_size
        return gap if abs(gap) > slack else 0.0

    direction = -np.sign(excess(guess))
    for width in 2.0 ** np.arange(10):
        if not direction:
            return guess
        if direction * excess(beyond := guess + direction * width) >= 0:
            return float(scipy.optimize.brentq(excess, guess, beyond, xtol=LOG_SCALE_ERROR))
        guess = beyond
    raise Unresolved(f"No scale of `L` gives an `expected_size` or `k` near {mean_size:g}.")


def is_scipy_law(value: Any) -> bool:
    return hasattr(value, "logpmf") or hasattr(value, "logpdf")


def require_sizes_in_order(prior: Any) -> None:
    if isinstance(prior, pd.Series) and prior.index.tolist() != list(range(len(prior))):
        raise ValueError(
            "The index of `size_prior` must be the sizes 0, 1, 2, ... in order. Use "
            "`.reindex(range(largest + 1), fill_value=0)`."
        )


def log_size_weights(prior: Any, n_items: int) -> Floats:
    """For the sizes 0 to `n_items`. A SciPy law keeps a tail that weights would round to 0."""
    sizes = np.arange(n_items + 1)
    if is_scipy_law(prior):
        try:
            logs = np.asarray(prior.logpmf(sizes[:, None]), dtype=float)
        except (AttributeError, TypeError):  # it is continuous, or has no parameters yet
            raise TypeError(FORMS_OF_A_SIZE_PRIOR) from None
        if logs.shape != (len(sizes), 1):
            raise ValueError(FORMS_OF_A_SIZE_PRIOR)
        if not (logs < np.inf).all():
            raise NoSuchLaw("The parameters of `size_prior` are outside their range.")
        return logs[:, 0]
    require_sizes_in_order(prior)
    if not np.ndim(prior):
        raise TypeError(f"{FORMS_OF_A_SIZE_PRIOR} For one size, use `KDPP`.")
    weights = as_floats(prior, "size_prior", ndim=1)
    if (weights < 0).any():
        raise NoSuchLaw(f"`size_prior` must not be negative, but it holds {weights.min():g}.")
    return log_or_minus_inf(np.append(weights, np.zeros(len(sizes)))[: len(sizes)])
