"""The PyMC model that `select` builds."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import scipy
from pytensor import sparse

from pymc_dpp._checks.inputs import as_positive, describe
from pymc_dpp._checks.tolerances import DEPENDENT_COLUMN
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.distributions.selection.dependants import record_items
from pymc_dpp.distributions.selection.heredity import Heredity
from pymc_dpp.distributions.selection.inclusion import track_inclusion
from pymc_dpp.distributions.selection.prior_on_g import PriorOnG, require_law
from pymc_dpp.distributions.selection.regression import LinearRegression
from pymc_dpp.distributions.selection.slab import SpikeAndSlab
from pymc_dpp.distributions.subsets.laws import LEnsemble
from pymc_dpp.kernels.builders import correlation
from pymc_dpp.kernels.columns import Flats, Spans, spans_of
from pymc_dpp.workflows.families import LOGISTIC, Response
from pymc_dpp.workflows.tables import Problem

REPULSION, G = 0.5, "zellner-siow"
_MEAN_SIZE = 5
_WIDEST_SLAB = 2.5
"""In unit-information widths. Without a bound, separation would leave an effect with no mean."""
_COVARIATE_WIDTH = 5.0
"""On the link's scale, for each standard deviation."""
_WIDEST_LEVEL = 3.0
"""A rare level's prior over a standardised column's. A level of 1 row in 9 has about this."""


def build_model(
    problem: Problem, family: str, size_prior: Any, repulsion: Any, g: Any, heredity: bool
) -> Any:
    design, (X, covariates) = problem.layout.design, problem.matrices
    n_terms, weights = len(design.terms), problem.response.frequencies
    shared = {} if (weights == 1).all() else {"weights": weights}
    if covariates.size:
        shared["covariates"] = pd.DataFrame(covariates, columns=design.covariates)
    groups = None if design.columns.equals(design.terms) else design.terms[design.groups]
    if size_prior is None:
        size_prior = scipy.stats.betabinom(n_terms, 1, max(n_terms / _MEAN_SIZE - 1, 1))
    repulsion = REPULSION if repulsion is None else repulsion
    if n_terms == len(design.columns):  # two levels as text must repel as 0 and 1 would
        kernel = correlation(_labelled(X, design.terms), repulsion, **shared)
    else:
        kernel = correlation(X, repulsion, groups=groups, **shared)
    g = G if g is None else g
    with pm.Model(coords={"term": design.terms}, model=None) as model:
        selected = LEnsemble("selected", kernel, size_prior=size_prior, dims="term")
        track_inclusion(selected)
        if heredity and any(design.needs.values()):
            needs = {design.terms[term]: design.terms[own] for term, own in design.needs.items()}
            Heredity("heredity", selected, needs)
        if family == "gaussian":
            _require_no_shared_level(problem)
            offset = problem.offset if problem.layout.has_offset else None
            table, y = _labelled(X, design.columns), problem.response.values
            if groups is None and isinstance(X, np.ndarray):  # it is checked already
                table = pt.constant(X)
            LinearRegression(
                "y", table, selected, observed=y, g=g, groups=groups, offset=offset, **shared
            )
        else:
            predictor = _linear_predictor(problem, family, selected, g)
            _add_likelihood(family, predictor, problem.response)
    return model


def _labelled(X: Any, labels: pd.Index) -> Any:
    return X if scipy.sparse.issparse(X) else pd.DataFrame(X, columns=labels, copy=False)


def _require_no_shared_level(problem: Problem) -> None:
    """The g-prior would keep such terms apart in silence, though each has something of its own."""
    design, (X, covariates) = problem.layout.design, problem.matrices
    wide = np.flatnonzero(np.bincount(design.groups) > 1)
    if len(wide) < 2:
        return
    columns = np.isin(design.groups, wide)
    items = wide.searchsorted(design.groups[columns])
    spans = spans_of(X[:, columns], Flats(len(X), covariates), items)
    assert spans.starts is not None
    owners, overlaps = np.repeat(wide, spans.ranks), spans.directions @ spans.directions.T
    blocks = np.add.reduceat(np.add.reduceat(overlaps**2, spans.starts[:-1]), spans.starts[:-1], 1)
    for pair in wide[np.argwhere(np.triu(blocks, 1) > 0.99)]:
        first, second = (owners == term for term in pair)
        left, cosines, _ = np.linalg.svd(overlaps[first][:, second], full_matrices=False)
        is_shared = 1 - cosines**2 < DEPENDENT_COLUMN
        # If one term lies within the other, no model needs both.
        if is_shared.any() and not is_shared.all() and len(X) > first.sum() + second.sum() + 1:
            row = describe(problem.rows, int(np.abs(left[:, 0] @ spans.directions[first]).argmax()))
            raise ValueError(
                f"{' and '.join(describe(design.terms, term) for term in pair)} have a level in "
                f"common, such as 'unknown': both single out the same rows, row {row} among them. "
                "So they could never be in one model. Put that level in `always`, as in "
                "\"I(column == 'unknown')\", or leave those rows out."
            )


def _linear_predictor(problem: Problem, family: str, selected: Any, g: Any) -> Any:
    """The priors are on orthonormal directions, so they ignore units and reference levels."""
    design, (X, covariates), response = problem.layout.design, problem.matrices, problem.response
    model, total = pm.modelcontext(None), response.frequencies.sum()
    groups = None if design.columns.equals(design.terms) else design.groups
    flats = Flats(X.shape[0], covariates, response.frequencies / total)
    spans = narrowed(spans_of(X, flats, groups), X, flats.roots**2)

    unit = 2.0 if family in LOGISTIC else 1.0  # one row's information, at even odds or a rate of 1
    if isinstance(g, str):
        require_law(g, "g")
        width = unit * (total / PriorOnG("y_g", g, total) + _WIDEST_SLAB**-2) ** -0.5
    else:
        width = unit * np.sqrt(as_positive(g, "g", ndim=0) / total)
    slab = SpikeAndSlab("slab", selected, width, groups=groups)
    levels = pm.Normal("levels", 0.0, _COVARIATE_WIDTH, shape=len(flats.unmix))

    mixing = spans.mixing.tocoo()
    coefficients, dims = mixing.diagonal() * slab, "term"
    if groups is not None:
        model.add_coord(dims := "y_column", design.columns)
        record_items("y_coefficients", groups, (dims,))
        coefficients = pt.zeros_like(slab)[mixing.row].inc(mixing.data * slab[mixing.col])
    pm.Deterministic("y_coefficients", coefficients, dims=dims)
    # Shared, since rewrites take out a constant that happens to be 0 or 1, and so make a new graph.
    centres = np.append(_null_intercept(problem, family), np.zeros(covariates.shape[1]))
    start, own = pytensor.shared(problem.offset + centres[0]), levels - pt.dot(spans.loadings, slab)
    others = pt.dot(pytensor.shared(flats.unmix), own) + pytensor.shared(centres)
    pm.Deterministic("y_intercept", others[0])
    if covariates.size:
        model.add_coord("y_covariate", design.covariates)
        pm.Deterministic("y_covariate_coefficients", others[1:], dims="y_covariate")
    basis = pytensor.shared(flats.basis / flats.roots[:, None], shape=(None, len(centres)))
    if scipy.sparse.issparse(X):  # centring would fill it in
        scaled = sparse.as_sparse(scipy.sparse.csc_matrix(X @ spans.mixing))
        return start + pt.dot(basis, own) + sparse.dot(scaled, slab)
    return start + pt.dot(basis, levels) + pt.dot(spans.directions.T / flats.roots[:, None], slab)


def _null_intercept(problem: Problem, family: str) -> float:
    """The intercept's prior is centred on it, so that the offset's unit does not matter."""
    response, frequencies = problem.response, problem.response.frequencies
    events = response.weights @ response.values
    if family in LOGISTIC:
        mean_offset = frequencies @ problem.offset / frequencies.sum()
        return float(np.log(events / (frequencies.sum() - events)) - mean_offset)
    return float(np.log(events) - scipy.special.logsumexp(problem.offset, b=frequencies))


def _add_likelihood(family: str, predictor: Any, response: Response) -> None:
    law, parameters = pm.Poisson, {"mu": pt.exp(predictor)}
    if family == "bernoulli":
        law, parameters = pm.Bernoulli, {"logit_p": predictor}
    elif family == "binomial":
        law, parameters = pm.Binomial, {"n": response.trials.astype(np.int64), "logit_p": predictor}
    elif family == "negative_binomial":
        law, parameters["alpha"] = pm.NegativeBinomial, pm.LogNormal("y_alpha", 1.0, 2.5)
    counts = response.values.astype(np.int64)
    if (response.weights == 1).all():
        law("y", **parameters, observed=counts)
        return

    def dist(*values: Any) -> Any:
        return law.dist(**dict(zip(parameters, values[:-1], strict=True)), size=values[-1])

    def logp(value: Any, *values: Any) -> Any:
        return response.weights * pm.logp(dist(*values, None), value)

    pm.CustomDist("y", *parameters.values(), dist=dist, logp=logp, observed=counts)


def narrowed(spans: Spans, X: Any, shares: Floats) -> Spans:
    """A narrower slab for directions that only a few rows have. The rows' `shares` sum to 1.

    One width for all directions gives a level of 2 rows in 2,000 a prior that is 30 times as wide.
    If neither row is an event, its odds ratio would then be absurd, and the chain slow.
    """
    scales = _scales(1 / _share_off_the_median(X, shares)[spans.pivots])
    if spans.starts is None:
        change = scipy.sparse.diags_array(scales)
    else:
        blocks = []
        for start, stop in zip(spans.starts[:-1], spans.starts[1:], strict=True):
            rows = spans.directions[start:stop]
            leverages = np.square(rows).sum(axis=0) / shares
            values, axes = np.linalg.eigh(rows * leverages @ rows.T)
            blocks.append(axes * _scales(values) @ axes.T if len(rows) > 1 else [[scales[start]]])
        change = scipy.sparse.block_diag([*map(scipy.sparse.coo_array, blocks)], format="csc")
    directions = None if scipy.sparse.issparse(X) else change @ spans.directions
    return Spans(directions, spans.starts, spans.mixing @ change, spans.loadings @ change)


def _scales(leverages: Floats) -> Floats:
    return np.minimum(1.0, _WIDEST_LEVEL / np.sqrt(leverages))


def _share_off_the_median(X: Any, shares: Floats) -> Floats:
    """It marks a rare value and, unlike a leverage, spares a column that is only skewed."""
    if not scipy.sparse.issparse(X):
        return shares @ (np.median(X, axis=0) != X)
    result = shares @ (X != 0)
    full = np.flatnonzero(result > 0.5)
    result[full] = _share_off_the_median(X[:, full].toarray(), shares)
    return np.asarray(result)
