"""Variable selection in one call, and its result."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import scipy

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.waiting import track
from pymc_dpp.stats.credible_sets import credible_sets
from pymc_dpp.stats.effects import Interval, effects
from pymc_dpp.stats.reading import blocks
from pymc_dpp.stats.tables import discoveries, summary
from pymc_dpp.workflows.families import FAMILIES, LOGISTIC, inverse_link
from pymc_dpp.workflows.model import build_model
from pymc_dpp.workflows.tables import Problem, read_problem

_SAMPLING = {"chains": 4, "cores": 1, "progressbar": False}
"""Most fits are over before other processes would have started, or a progress bar been drawn."""
_OF_STEPS = ("add_delete_swap", "basis_exchange", "nuts", "target_accept")
_WIDE = 500
"""With more terms, the trace is a large part of a Gaussian fit's time, so it is kept shorter."""
_DRAW = ["chain", "draw"]
_MOST_CELLS = 2**22
"""Draws times rows, in one block of predictions."""
_NOISELESS = 1e18
"""A Poisson mean whose noise is negligible. NumPy refuses one that is ten times as large."""


def select(
    formula: Any,
    data: Any,
    *,
    always: Any = None,
    family: str = "gaussian",
    weights: Any = None,
    offset: Any = None,
    size_prior: Any = None,
    repulsion: float | None = None,
    g: Any = None,
    heredity: bool = True,
    missing: str = "raise",
    **options: Any,
) -> "Fit":
    """Find which terms of a regression matter, from a raw table.

    A term goes in or out whole, with all the columns of a factor or a spline. Text and categorical
    columns are factors. No result depends on units, centring, the order of the columns or
    reference levels.

    Parameters
    ----------
    formula : str, or the predictors X
        As in `"y ~ age + bs(dose, df=4) + sex * region"`, with formulaic's operators and functions.
        A dot stands for the columns that the call uses nowhere else. Names with spaces or signs go
        between backticks. In the place of a formula, pass a table, an array or a sparse matrix.
    data : table, or the response y
        A pandas or polars table if there is a formula. Otherwise a vector, or a column's name.
    always : str or list, optional
        Terms that are in every model, as in `"age + sex"`, or a list of columns. They are outside
        the selection prior, and repel nothing.
    family : {"gaussian", "bernoulli", "binomial", "poisson", "negative_binomial"}
        A Bernoulli response has any two values, and the later in order is the event. A binomial
        one is `"successes + failures ~ ..."`, or proportions with their trials as `weights`.
    weights : str or vector, optional
        Precisions under the Gaussian family, and otherwise the number of times that a row counts.
    offset : str or vector, optional
        On the link's scale, as in `"log(years)"`. Here, in `weights` and in the response,
        arithmetic goes inside `I()`.
    size_prior : frozen SciPy distribution, or weights for the sizes 0, 1, 2, ..., optional
        On the number of terms. The default is beta-binomial, with a long tail and a mean of 5. Up
        to ten terms, it makes all sizes equally likely.
    repulsion : float in [0, 1], default 0.5
        How strongly correlated terms exclude each other. At 0 they are independent.
    g : float, "hyper-g", "hyper-g/n" or "zellner-siow", default "zellner-siow"
        Zellner's g, or a prior on it. It sets the size of the effects.
    heredity : bool
        Whether an interaction enters only together with its main effects.
    missing : {"raise", "drop"}
        Whether missing values are an error, or their rows are left out.
    **options
        For `pm.sample`. The default is four chains in this process, with no progress bar. Each has
        1,000 draws, or 500 for more than 500 terms under the Gaussian family.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import numpy as np, pandas as pd, pymc_dpp as dpp
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"dose": rng.normal(size=99), "site": ["a", "b", "c"] * 33})
    >>> table["growth"] = 2 * table["dose"] + rng.normal(size=99)
    >>> fit = dpp.select("growth ~ dose * site", table, random_seed=0, quiet=True)
    >>> fit.discoveries(fdr=0.05)
    ['dose']

    References
    ----------
    Kojima, M. and Komaki, F. Determinantal point process priors for Bayesian variable selection in
    linear regression. arXiv:1406.2100.

    Clyde, M. *BAS: Bayesian model averaging using Bayesian adaptive sampling*. The R package's
    manual, for Zellner's g-prior and the priors on g.
    """
    for name, value, known in ("family", family, FAMILIES), ("missing", missing, ("raise", "drop")):
        if not isinstance(value, str) or value not in known:
            raise ValueError(
                f"`{name}` must be one of {', '.join(map(repr, known))}, not {value!r}."
            )
    for name in sorted(options.keys() - {*signature(pm.sample).parameters, *_OF_STEPS}):
        raise TypeError(
            f"Neither `select` nor `pm.sample` has an argument {name!r}. The number of terms is "
            "set by `size_prior`, and the seed by `random_seed`."
        )
    if isinstance(size_prior, Real):
        raise TypeError(
            "`size_prior` must be a law on the number of terms, such as "
            f"`scipy.stats.poisson({size_prior})`, or weights for the sizes 0, 1, 2, ..."
        )
    if isinstance(data, str) and "~" in data and data not in getattr(formula, "columns", ()):
        raise TypeError(f"The formula comes first, as in `select({data!r}, table)`.")
    problem = read_problem(formula, data, always, family, weights, offset, missing)
    build = partial(build_model, problem, family, size_prior, repulsion, g, heredity)
    model = build()
    run = {"draws": 1000, "tune": 500}
    if family == "gaussian":  # its draws are nearly independent, and there is little to tune
        run = {"draws": 500 if len(problem.layout.design.terms) > _WIDE else 1000, "tune": 200}
    options = _SAMPLING | run | options
    return Fit(problem, family, build, model, pm.sample(model=model, **options))


class Fit:
    """The result of `select`: tables for a paper, and the model and trace behind them.

    Parameters
    ----------
    problem, family, build, model, idata
        The checked table, the function that builds the model, the model and its trace.
        `select` supplies them.

    Attributes
    ----------
    idata : DataTree
        `selected` holds the subsets of terms. `y_coefficients`, `y_intercept` and
        `y_covariate_coefficients` are in the data's units.
    family : str
    rows : Index
        The labels of the rows that were used.
    event : object
        The value of a binary response that counts as 1. Otherwise None.

    Examples
    --------
    >>> import numpy as np, pandas as pd, pymc_dpp as dpp
    >>> table = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 3)), columns=[*"aby"])
    >>> table["y"] += 5 * table["b"]
    >>> fit = dpp.select("y ~ a + b", table, random_seed=0, quiet=True)
    >>> fit.terms().index.tolist()
    ['b', 'a']
    >>> fit.predict({"a": [0.0], "b": [2.0]})["mean"].round().tolist()
    [10.0]
    """

    def __init__(
        self, problem: Problem, family: str, build: Callable[[], Any], model: Any, idata: Any
    ) -> None:
        self._problem, self._build, self.family = problem, build, family
        self.model, self.idata = model, idata
        self.rows: pd.Index = problem.rows
        self.event: Hashable = problem.response.event

    @cached_property
    def model(self) -> Any:
        """The `pm.Model` that was sampled."""
        return self._build()

    def __getstate__(self) -> dict[str, Any]:
        """A model needs cloudpickle, so it is built again when it is asked for."""
        return {name: value for name, value in vars(self).items() if name != "model"}

    def __repr__(self) -> str:
        event = "" if self.event is None else f" for the event {self.event!r}"
        count = len(self._problem.layout.design.terms)
        return f"<Fit: {self.family}{event}, {count} terms, {len(self.rows)} rows>"

    def terms(self, **options: Any) -> pd.DataFrame:
        """A row per candidate term, most probable first.

        It has the `inclusion` probability with its `mcse`, the `prior_inclusion` and the
        `bayes_factor`. The options are those of `summary`.
        """
        return summary(self.idata, "selected", coefficients=False, **options).rename_axis("term")

    def effects(self, *, exp: bool = False, **options: Any) -> pd.DataFrame:
        """A row per column, in the data's units: averaged over models, and given inclusion.

        `exp` gives odds ratios or rate ratios. The other options are those of `effects`.
        """
        table = effects(self.idata, exp=exp, var_names="y_coefficients", **options)
        return table.rename(columns={"item": "term"}).rename_axis("column")

    def credible_sets(self, *, coverage: float = 0.95, **options: Any) -> pd.DataFrame:
        """Groups of interchangeable terms, each likely to hold a true one. See `credible_sets`."""
        return credible_sets(self.idata, coverage=coverage, var_names="selected", **options)

    def discoveries(self, *, fdr: float = 0.1, **options: Any) -> Any:
        """The longest list of terms whose posterior false discovery rate is within `fdr`."""
        return discoveries(self.idata, fdr=fdr, var_names="selected", **options)

    def predict(
        self,
        data: Any,
        *,
        offset: Any = None,
        intervals: bool = True,
        ci_prob: float | None = None,
        ci_kind: str | None = None,
        random_seed: Any = 0,
    ) -> pd.DataFrame:
        """Predictions for new rows, averaged over models.

        Parameters
        ----------
        data : table, array or sparse matrix
            A table's columns are matched by name, and its other columns are ignored. An array's are
            taken in the order of the fit's `X`. A missing value or an unseen level is an error.
        offset : vector or number, optional
            Needed if the fit's offset was a vector. It replaces one that was a column, so 0 gives
            the rate for one unit of exposure.
        intervals : bool
            False gives the mean alone, which is faster.
        ci_prob, ci_kind : optional
            As in ArviZ.
        random_seed : int or Generator
            For the noise of new observations.

        Returns
        -------
        DataFrame
            On the new rows' index. `mean` is on the response's scale, so it is a probability under
            a logit link. The bounds that end in `_mean` are for that mean. Those that end in `_new`
            are for a new observation of weight 1, and are left out under a logit link.
        """
        (X, covariates), shifts, rows = self._problem.layout.read(data, offset)
        interval, rng = Interval.of(ci_prob, ci_kind), np.random.default_rng(random_seed)
        kinds = ["_mean", "_new"][: intervals * (1 if self.family in LOGISTIC else 2)]
        names = ["mean", *(name + kind for kind in kinds for name in interval.names)]
        parts = [np.empty((0, len(names)))]
        for means in self._means(X, covariates, shifts, intervals):
            draws = [means if kind == "_mean" else self._noisy(means, rng) for kind in kinds]
            parts.append(np.column_stack([means.mean(axis=1), *map(interval.around, draws)]))
        return pd.DataFrame(np.vstack(parts), rows, names)

    def _draws(self, name: str) -> Floats:
        return np.vstack(list(blocks(self.idata["posterior"][name], _DRAW)))

    def _means(
        self, X: Any, covariates: Floats, shifts: Floats, intervals: bool
    ) -> Iterator[Floats]:
        """Blocks of rows, with a column for each draw, or one for their mean if that suffices."""
        stored = blocks(self.idata["posterior"]["y_coefficients"], _DRAW)
        coefficients = scipy.sparse.vstack([*map(scipy.sparse.csr_array, stored)], format="csr")
        intercepts = self._draws("y_intercept")
        others = np.empty((len(intercepts), 0))
        if covariates.size:
            others = self._draws("y_covariate_coefficients")
        if self.family == "gaussian" and not intervals:
            coefficients, intercepts, others = (
                draws.mean(axis=0)[None] for draws in (coefficients, intercepts, others)
            )
        step = 1 + _MOST_CELLS // len(intercepts)
        for start in track(range(0, len(shifts), step), "Predicting"):
            rows = slice(start, start + step)
            linear = X[rows] @ coefficients.T
            linear = linear.toarray() if scipy.sparse.issparse(linear) else linear
            linear += intercepts.T + shifts[rows, None]
            if others.size:
                linear += covariates[rows] @ others.T
            yield inverse_link(self.family)(linear)

    def _noisy(self, means: Floats, rng: np.random.Generator) -> Floats:
        if self.family == "gaussian":
            return rng.normal(means, self._draws("y_sigma").ravel())
        if self.family == "negative_binomial":
            alpha = self._draws("y_alpha").ravel()
            means = rng.gamma(alpha, means / alpha)
        counts = rng.poisson(means.clip(max=_NOISELESS))
        return np.where(means < _NOISELESS, counts, means)
