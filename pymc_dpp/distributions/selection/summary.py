"""Variable selection in a linear model, from summary statistics."""

from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob
from pymc.model import modelcontext

from pymc_dpp._checks.inputs import agreed_labels, as_floats, as_vector, item_labels, labels_of
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.distributions.selection.dependants import (
    as_subset,
    is_subset,
    present_members,
    require_new,
    subset_labels,
)
from pymc_dpp.distributions.selection.prior_on_g import PriorOnG
from pymc_dpp.distributions.selection.regression import (
    COEFFICIENTS,
    SIGMA,
    G,
    add_part,
    checked_g,
    coefficient_dims,
    require_full_rank,
)
from pymc_dpp.distributions.selection.regression_variables import SigmaRV, ZellnerRV, zellner_logp
from pymc_dpp.ops.g_prior import SummaryLogDet
from pymc_dpp.ops.graphs import present_shape
from pymc_dpp.ops.random import HostRV
from pymc_dpp.selection.summary import SummaryDesign, correlations_from, resolution


class SummaryPriorRV(ZellnerRV):
    """Its data are R, n and the tolerance of R."""

    signature = "(m),(),(),(p,p),(),()->(p)"

    def design(self, *data: Any) -> SummaryDesign:
        return SummaryDesign(data[0], float(data[1]), float(data[2]))

    def draw_unit(self, rng: np.random.Generator, members: Ints, *data: Any) -> Floats:
        return self.design(*data).draw_prior(rng, members)

    def columns_of(self, node: Any, members: Ints) -> Ints:
        return members


class StatisticsRV(HostRV):
    """(coefficients, sigma, R, n) -> z. Its logp is that of the rows behind z, up to a constant."""

    name = "Statistics"
    signature = "(p),(),(p,p),()->(p)"
    dtype = "float64"
    _print_name = ("Statistics", "\\operatorname{Statistics}")
    family: str | None = None

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        raise NotImplementedError(
            "A SummaryRegression has no rows to draw again. For new rows, use `dpp.predict`."
        )


def SummaryRegression(name: str, R: Any, subset: Any, *, z: Any, n: Any, g: Any = None) -> Any:
    r"""The posterior of `LinearRegression`, from summary statistics alone.

    Its cost does not depend on n. The model gains `{name}_coefficients` and `{name}_sigma`, for
    standardised predictors and a standardised response.

    Statistics that no table could have given are refused. They may be rounded, and R may be
    singular. Predictors that are collinear to within that rounding never appear together.

    Parameters
    ----------
    name : str
    R : array or DataFrame of shape (M, M)
        The predictors' correlations, in the rows that gave `z`.
    subset : a determinantal variable over the M predictors, or fixed indicators
    z : array or Series of shape (M,)
        Each predictor's t statistic, in a regression on it alone with an intercept.
    n : int
        The number of rows.
    g : float, tensor or name, default n
        As for `LinearRegression`.

    Returns
    -------
    The observed variable, which holds `z`.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> R = [[1.0, 0.9, 0.1], [0.9, 1.0, 0.2], [0.1, 0.2, 1.0]]
    >>> with pm.Model():
    ...     selected = dpp.LEnsemble("selected", R, expected_size=1)
    ...     y = dpp.SummaryRegression("y", R, selected, z=[6.1, 5.8, 0.9], n=50_000)
    ...     dpp.exact_posterior().inclusion.round(2).tolist()
    [0.86, 0.14, 0.0]

    References
    ----------
    Wang, G., Zou, Y., Zhang, K., Carbonetto, P. and Stephens, M. *susieR: Sum of single effects
    linear regression*. The R package's manual, on `susie_rss`, which takes the same statistics.

    Kojima, M. and Komaki, F. Determinantal point process priors for Bayesian variable selection in
    linear regression. arXiv:1406.2100.
    """
    model, z = modelcontext(None), as_vector(z)
    subset = as_subset(subset, model)
    matrix, statistics = as_floats(R, "R", ndim=2), as_floats(z, "z", ndim=1)
    if (count := float(as_floats(n, "n", ndim=0))) < 3:
        raise ValueError(f"`n` must be the number of rows, at least 3, but it is {count:g}.")
    n_items = present_shape(subset)[0] or len(matrix)
    for key, shape in ("R", matrix.shape), ("z", statistics.shape):
        if set(shape) != {n_items}:
            raise ValueError(f"`{key}` has shape {shape}, but `subset` has {n_items} items.")
    sources = {"the columns of `R`": item_labels(R, 1, "R"), "the rows of `R`": labels_of(R, 0)}
    labels = agreed_labels(
        sources | {"`z`": labels_of(z, 0), "`subset`": subset_labels(subset, model)}
    )
    tolerance = resolution(matrix, statistics, count, labels)
    op, matrix = SummaryPriorRV(), (matrix + matrix.T) / 2
    np.fill_diagonal(matrix, 1.0)
    design = op.design(matrix, count, tolerance)
    require_full_rank(design, present_members(subset, model), labels)
    data = [pt.constant(np.asarray(part)) for part in (matrix, count, tolerance)]
    g = checked_g(g, data[1], subset)
    require_new(model, [name + end for end in ("", SIGMA, COEFFICIENTS, *[G] * isinstance(g, str))])

    if is_subset(subset):
        subset.owner.op.builder.start.requirements.append(partial(_has_full_rank, design))
    add, dims = partial(add_part, model, name), coefficient_dims(model, name, subset, labels)
    sigma = add(SigmaRV(), SIGMA, subset, np.float64(1.0))
    g = PriorOnG(name + G, g, count) if isinstance(g, str) else g
    coefficients = add(op, COEFFICIENTS, subset, sigma, g, *data, dims=dims)
    return add(StatisticsRV(), "", coefficients, sigma, *data[:2], observed=statistics, dims=dims)


def _has_full_rank(design: SummaryDesign, members: Ints) -> bool:
    return design.log_det(members) > -np.inf


@_logprob.register(SummaryPriorRV)
def _prior_logp(op: Any, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    [coefficients], (subset, sigma, g, R, n, tolerance) = values, parameters
    log_det, square = SummaryLogDet()(subset, R, n, tolerance), coefficients @ R @ coefficients
    return zellner_logp(coefficients, subset, log_det, (n - 1) * square, sigma, g)


@_logprob.register(StatisticsRV)
def _statistics_logp(op: Any, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    [z], (coefficients, sigma, R, n) = values, parameters
    misfit = 1 + coefficients @ (R @ coefficients - 2 * correlations_from(z, n))
    return -(n - 1) * (pt.log(2 * np.pi * sigma**2) + misfit / sigma**2) / 2
