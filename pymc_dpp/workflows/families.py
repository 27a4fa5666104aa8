"""The five families: what each takes as a response, and its link."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from pymc_dpp._checks.inputs import describe, list_labels
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.workflows.variables import Factor, levels_of, stray_word

FAMILIES = ("gaussian", "bernoulli", "binomial", "poisson", "negative_binomial")
LOGISTIC = ("bernoulli", "binomial")
_WHOLE_COUNT = 0.05
"""A proportion that was saved with few decimals still gives its successes to within this."""


class Response(NamedTuple):
    values: Floats
    trials: Floats
    """1 outside the binomial family."""
    weights: Floats
    event: Hashable = None
    """The value of a binary response that counts as 1."""

    @property
    def frequencies(self) -> Floats:
        return self.weights * self.trials


def inverse_link(family: str) -> Callable[[Floats], Floats]:
    if family in LOGISTIC:
        return scipy.special.expit
    return np.asarray if family == "gaussian" else np.exp


def read_response(
    family: str, parts: list[Factor | pd.DataFrame], label: str, weights: Floats
) -> Response:
    """`parts` are the variables on the formula's left side."""
    table = pd.concat([p.values if isinstance(p, Factor) else p for p in parts], axis=1)
    is_text, ones = any(isinstance(part, Factor) for part in parts), np.ones(len(table))
    if table.shape[1] != 1 and (family != "binomial" or table.shape[1] != 2):
        raise ValueError(
            f"The response {label!r} has {table.shape[1]} columns. It must have one, or under "
            "`family='binomial'` two: successes and failures."
        )
    first = table.iloc[:, 0]
    if family == "bernoulli" or (family == "binomial" and is_text and table.shape[1] == 1):
        return _binary(first, label, weights)
    if is_text:
        levels = levels_of(first)
        remedy = f"Correct or blank {stray_word(levels) or 'any words'}, then use `pd.to_numeric`."
        raise ValueError(
            f"The response {label!r} must hold numbers, but it holds {list_labels(levels, 3)}. "
            + ("For two classes, pass `family='bernoulli'`." if len(levels) == 2 else remedy)
        )
    values, trials = first.to_numpy(dtype=float), ones
    if family == "binomial" and table.shape[1] == 1:
        remedy = (
            "Give 'successes + failures ~ ...', or those two columns as `y`, or proportions with "
            "their trials as `weights`."
        )
        _require(table, (values >= 0) & (values <= 1), label, f"proportions. {remedy}")
        values, trials, weights = values * weights, weights, ones
        whole = (np.abs(values - values.round()) <= _WHOLE_COUNT) & (trials % 1 == 0)
        _require(table, whole, label, f"a whole number of successes out of `weights`. {remedy}")
        values = values.round()
    elif family != "gaussian":
        counts = table.to_numpy(dtype=float)
        _require(table, ((counts >= 0) & (counts % 1 == 0)).all(axis=1), label, "counts.")
        trials = counts.sum(axis=1) if family == "binomial" else ones
    counted = weights * trials > 0
    if family == "gaussian":
        is_constant = len(np.unique(values[counted])) < 2
    else:
        is_full = family == "binomial" and (values == trials)[counted].all()
        is_constant = is_full or not values[counted].any()
    if is_constant:
        raise ValueError(f"The response {label!r} is constant, so there is nothing to explain.")
    return Response(values, trials, weights)


def _binary(values: pd.Series, label: str, weights: Floats) -> Response:
    levels = levels_of(values[weights > 0])
    if len(levels) != 2:
        remedy = " To set one against the others, write \"I(column == 'that one') ~ ...\"."
        raise ValueError(
            f"The response {label!r} must have two classes, but it has {len(levels)}: "
            f"{list_labels(levels)}." + remedy * (len(levels) > 2)
        )
    events = (values == levels[1]).to_numpy(dtype=float)
    return Response(events, np.ones(len(values)), weights, levels.tolist()[1])


def _require(table: pd.DataFrame, valid: np.ndarray, label: str, wanted: str) -> None:
    if not valid.all():
        row = int(valid.argmin())
        held = " and ".join(f"{value:g}" for value in table.iloc[row])
        raise ValueError(
            f"The response {label!r} holds {held} in row {describe(table.index, row)}, but this "
            f"family needs {wanted}"
        )
