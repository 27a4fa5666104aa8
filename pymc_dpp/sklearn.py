"""`select` as scikit-learn estimators, which predict and also select features."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy

from pymc_dpp._checks.inputs import from_polars, list_labels
from pymc_dpp._compiled.arrays import Bools, Floats
from pymc_dpp.kernels.columns import Flats, as_table
from pymc_dpp.workflows.selection import select
from pymc_dpp.workflows.variables import is_factor, is_numeric

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.feature_selection import SelectorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "These estimators need scikit-learn 1.6 or later. Install the extra: "
        "`pip install 'pymc-dpp[sklearn]'`."
    ) from error

__all__ = ["DPPClassifier", "DPPRegressor"]


@contextmanager
def _without_progress() -> Iterator[None]:
    """PyMC's `quiet` would also hide the warnings of chains that have not converged."""
    log = logging.getLogger("pymc.sampling.mcmc")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


class _Selection(SelectorMixin, BaseEstimator):
    _family: ClassVar[str]

    def __init__(
        self,
        *,
        size_prior: Any = None,
        repulsion: float | None = None,
        g: Any = None,
        threshold: float = 0.5,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        random_state: Any = None,
    ) -> None:
        self.size_prior, self.repulsion, self.g = size_prior, repulsion, g
        self.threshold = threshold
        self.draws, self.tune, self.chains, self.random_state = draws, tune, chains, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _validate(self, X: Any, *y: Any, reset: bool) -> Any:
        """X is labelled by position. A table with text is left for `select` to check."""
        table = from_polars(X)
        if isinstance(table, pd.DataFrame) and not all(map(is_numeric, table.dtypes)):
            validate_data(self, X, *y, reset=reset, skip_check_array=True)
            table = table.set_axis(getattr(self, "feature_names_in_", range(X.shape[1])), axis=1)
            return (table, column_or_1d(y[0], warn=True)) if y else table
        options = {"accept_sparse": "csr", "ensure_min_samples": 3 if reset else 1}
        return validate_data(self, X, *y, reset=reset, **options)

    def _columns(self, X: Any) -> Any:
        """Those that varied in the fit, under their names, so that `fit_` shows them."""
        places = np.flatnonzero(self._varies)
        if scipy.sparse.issparse(X) and not hasattr(self, "feature_names_in_"):
            return X[:, places]
        table = pd.DataFrame(X.toarray() if scipy.sparse.issparse(X) else X).iloc[:, places]
        return table.set_axis(
            getattr(self, "feature_names_in_", np.arange(X.shape[1]))[places], axis=1
        )

    @_without_progress()
    def _fit(self, X: Any, y: Any) -> Self:
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"`threshold` must lie in [0, 1], but it is {self.threshold!r}.")
        # A fold can make a rare feature constant, which must not stop a cross-validation.
        if isinstance(X, pd.DataFrame):
            self._varies = X.nunique(dropna=False).to_numpy() > 1
        else:
            self._varies = Flats(X.shape[0]).take_out(as_table(X, "X")).lengths > 0
        if not self._varies.any():
            raise ValueError("Every column of `X` is constant, so there is nothing to select.")
        table, lengths = self._columns(X), dict[str, Any](draws=self.draws, tune=self.tune)
        columns = table.items() if isinstance(X, pd.DataFrame) else ()
        factors = (name for name, column in columns if is_factor(column))
        self._levels = {name: table[name].astype(object).value_counts().index for name in factors}
        self.fit_ = select(
            table,
            y,
            family=self._family,
            size_prior=self.size_prior,
            repulsion=self.repulsion,
            g=self.g,
            chains=self.chains,
            random_seed=check_random_state(self.random_state).randint(2**31 - 1),
            **{name: value for name, value in lengths.items() if value is not None},
        )
        estimates = self.fit_.idata["posterior"]["selected_inclusion"].mean(("chain", "draw"))
        self.feature_importances_ = np.zeros(X.shape[1])
        self.feature_importances_[self._varies] = estimates.to_numpy().clip(0, 1)
        return self

    def _mean(self, X: Any) -> Floats:
        check_is_fitted(self)
        table = self._columns(self._validate(X, reset=False))
        for name, levels in self._levels.items():  # a fold may also hold all of a rare level
            if (unseen := table[name].notna() & ~table[name].isin(levels)).any():
                message = (
                    f"The fit never saw {list_labels(table[name][unseen].unique())} in {name!r}, "
                    f"so those rows get its most common level, {levels[0]!r}."
                )
                warnings.warn(message, stacklevel=3)
                table[name] = table[name].astype(object).mask(unseen, levels[0])
        return np.array(self.fit_.predict(table, intervals=False)["mean"])

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return np.asarray(self.feature_importances_ >= self.threshold)


class DPPRegressor(RegressorMixin, _Selection):
    """A linear regression averaged over subsets of the features, and a selector of features.

    A table's text and categorical columns are factors, each selected as a whole. A new level is
    predicted as the most common one, with a warning.

    Parameters
    ----------
    size_prior, repulsion, g
        As for `select`.
    threshold : float
        `transform` keeps the features whose probability of inclusion is at least this.
    draws, tune, chains : int, optional
        As for `pm.sample`, with the defaults of `select`.
    random_state : int or RandomState, optional

    Attributes
    ----------
    feature_importances_ : array of shape (n_features,)
        The probabilities of inclusion. A constant feature's is 0.
    fit_ : Fit
        What `select` returned, with the effects, intervals and credible sets. It leaves out
        constant features, and numbers a sparse matrix's other columns from 0.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> DPPRegressor(random_state=0).fit(X[:, :3], X[:, 1] + X[:, 3]).get_support().tolist()
    [False, True, False]
    """

    _family = "gaussian"

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior."""
        X, y = self._validate(X, y, reset=True)
        return self._fit(X, y.astype(float))

    def predict(self, X: Any) -> Floats:
        """The posterior mean of each row's response."""
        return self._mean(X)


class DPPClassifier(ClassifierMixin, _Selection):
    """A logistic regression for two classes, with the parameters and attributes of `DPPRegressor`.

    For more classes, wrap it in `sklearn.multiclass.OneVsRestClassifier`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> labels = np.where(X[:, 1] + X[:, 3] > 0, "high", "low")
    >>> DPPClassifier(random_state=0).fit(X[:, :3], labels).predict([[0, 3, 0]]).tolist()
    ['high']
    """

    _family = "bernoulli"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior."""
        X, y = self._validate(X, y, reset=True)
        check_classification_targets(y)
        if type_of_target(y, input_name="y") != "binary":
            raise ValueError(
                "Only binary classification is supported. For more classes, wrap this estimator in "
                "`OneVsRestClassifier`."
            )
        self.classes_, events = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("`y` has only one class.")
        return self._fit(X, events)

    def predict_proba(self, X: Any) -> Floats:
        """The posterior probability of each class, in the order of `classes_`."""
        chances = self._mean(X)
        return np.column_stack([1 - chances, chances])

    def predict(self, X: Any) -> Any:
        """The more probable class."""
        picks = self.predict_proba(X).argmax(axis=1)
        return self.classes_[picks]
