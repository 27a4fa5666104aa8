"""Tables with a row per coefficient."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from arviz_base import rcParams
from arviz_stats.base import array_stats

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.distributions.selection.regression import COEFFICIENTS, COVARIATES
from pymc_dpp.stats.draws import SubsetDraws
from pymc_dpp.stats.notes import MADE_FROM
from pymc_dpp.stats.reading import TraceQuery, as_ci_prob, blocks

OVER_MODELS, IF_INCLUDED = "_over_models", "_if_included"


class Interval(NamedTuple):
    prob: float
    kind: str

    @classmethod
    def of(cls, prob: Any, kind: Any) -> "Interval":
        kind = rcParams["stats.ci_kind"] if kind is None else kind
        if kind not in ("eti", "hdi"):
            raise ValueError(f"`ci_kind` must be 'eti' or 'hdi', not {kind!r}.")
        return cls(as_ci_prob(prob), kind)

    @property
    def names(self) -> list[str]:
        return [f"{self.kind}{100 * self.prob:g}_{end}" for end in ("lb", "ub")]

    def around(self, values: Floats) -> Any:
        return getattr(array_stats, self.kind)(values, self.prob)


def effects(
    dt: Any,
    *,
    exp: bool = False,
    always: Any = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    round_to: int | None = None,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
) -> pd.DataFrame:
    """A row per coefficient, in the model's order: averaged over models, and given inclusion.

    Parameters
    ----------
    dt : DataTree
    exp : bool
        Give odds ratios for a logit link, or rate ratios for a log link. Each `mean` becomes a
        `ratio`, which is exp of that mean. The bounds are exponentiated, and the sd is left out.
    always : list of str, optional
        Variables that are in every model, such as an intercept, to list after the others. By
        default a regression's covariates.
    ci_prob : float, default ``rcParams["stats.ci_prob"]``
    ci_kind : {"eti", "hdi"}, default ``rcParams["stats.ci_kind"]``
    round_to : int, optional
        Decimal places.
    var_names, filter_vars, group, coords, sample_dims
        As in ArviZ. `var_names` may name subsets or their coefficients. Without it, a slab gives
        way to a Deterministic that rescales it.

    Returns
    -------
    DataFrame
        Indexed by coefficient, or by variable and coefficient if there are several variables. It
        has the `inclusion` of the coefficient's `item`, which is a column if items have several
        coefficients. Then come the mean, sd and interval twice: `_over_models` counts the draws
        in which the item is out as 0, and `_if_included` leaves them out. `forced` is a column if
        some rows are in every model.

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> subset = np.random.default_rng(0).binomial(1, [0.5, 1.0], size=(4, 2000, 2))
    >>> dt = from_dict({"posterior": {"subset": subset, "beta": subset * np.log([4, 3])}})
    >>> effects(dt, exp=True, round_to=1)[["ratio_over_models", "ratio_if_included"]].values
    array([[2., 4.],
           [3., 3.]])
    """
    query = TraceQuery(var_names, filter_vars, group, coords, sample_dims)
    tables = effect_tables(dt, query, always, Interval.of(ci_prob, ci_kind))
    table, *others = tables.values()
    if others:
        table = pd.concat(tables, names=["variable", "coefficient"])
    if exp:
        table = table.loc[:, ~table.columns.str.startswith("sd_")]
        logs = table.columns[table.columns.str.endswith((OVER_MODELS, IF_INCLUDED))]
        with np.errstate(over="ignore"):
            table = table.assign(**np.exp(table[logs]))
        table.columns = table.columns.str.replace("mean_", "ratio_")
    if not table["forced"].any():
        table = table.drop(columns="forced")
    return table if round_to in (None, "none", "auto") else table.round(round_to)


def effect_tables(
    dt: Any, query: TraceQuery, always: Any, interval: Interval
) -> dict[str, pd.DataFrame]:
    """For each variable of coefficients. Those in `always` join the first."""
    if isinstance(dt, SubsetDraws):
        raise TypeError("`dt` is an exact posterior, which holds no coefficients. Pass a trace.")
    dataset = query.dataset(dt)
    named = [] if query.var_names is None else query.names(dataset)
    wanted = [name for name in named if dataset[name].dtype.kind == "f"]
    subsets = [name for name in named if name not in wanted] or None
    tables: dict[str, pd.DataFrame] = {}
    for draws in replace(query, var_names=subsets, filter_vars=None).read(dt, coefficients=True):
        rescaled = {dataset[name].attrs.get(MADE_FROM) for name in draws.coefficients}
        shown = set(wanted) or draws.coefficients.keys() - rescaled
        for name in filter(shown.__contains__, draws.coefficients):
            parts = [_selected_table(draws, name, interval)]
            if always is None or not tables:
                others = _always_names(always, name, dataset)
                parts += [_always_table(dataset[other], query, interval) for other in others]
            table = pd.concat(parts).rename_axis(parts[0].index.name)
            if "item" in table:
                table["item"] = [*parts[0]["item"], *table.index[len(parts[0]) :]]
            tables[name + draws.name.removeprefix(draws.variable)] = table
    if not tables:
        raise ValueError(
            f"Among {named or list(dataset)} there are no coefficients: a variable that is 0 "
            "wherever a subset is. For other variables, use ArviZ itself."
        )
    return tables


def _always_names(always: Any, coefficients: str, dataset: Any) -> list[str]:
    if always is None:
        covariates = coefficients.removesuffix(COEFFICIENTS) + COVARIATES
        return [covariates] * (covariates in dataset)
    names = [always] if isinstance(always, str) else list(always)
    if unknown := [name for name in names if name not in dataset]:
        raise KeyError(f"`always` holds {unknown[0]!r}, but the variables are {list(dataset)}.")
    return names


def _selected_table(draws: SubsetDraws, name: str, interval: Interval) -> pd.DataFrame:
    owners = draws.owners[name]
    items = owners.to_numpy()
    table = _both_tables(draws.coefficients[name], owners.index, interval)
    table.insert(0, "inclusion", draws.estimate.to_numpy()[items])
    if not owners.index.equals(draws.items):
        table.insert(0, "item", draws.items[items])
    return table.assign(forced=draws.forced[items])


def _always_table(variable: Any, query: TraceQuery, interval: Interval) -> pd.DataFrame:
    dims, variable = query.dims(variable), query.select(variable)
    rest = [dim for dim in variable.dims if dim not in dims]
    if rest[1:]:
        raise ValueError(f"`always` takes scalars and vectors, but `{variable.name}` has {rest}.")
    labels = variable.get_index(rest[0]) if rest else pd.Index([variable.name])
    if rest and labels.dtype.kind in "iu":  # bare numbers would pass for items
        labels = pd.Index([f"{variable.name}[{label}]" for label in labels])
    dense = np.vstack(list(blocks(variable, dims)))
    values = scipy.sparse.csr_array(np.ones(dense.shape))  # so that a draw of 0 counts as in
    values.data = dense.ravel().astype(float)
    table = _both_tables(values, labels, interval)
    table.insert(0, "inclusion", 1.0)
    return table.assign(forced=True)


def _both_tables(values: Any, labels: pd.Index, interval: Interval) -> pd.DataFrame:
    parts = describe(values, labels, interval, True), describe(values, labels, interval, False)
    return pd.concat(parts, axis=1)


def describe(values: Any, labels: pd.Index, interval: Interval, with_zeros: bool) -> pd.DataFrame:
    """The mean, sd and interval of each column. `values` stores the draws in which it is in."""
    columns, total = values.tocsc(), values.shape[0]
    table = np.full((len(labels), 4), 0.0 if with_zeros else np.nan)
    for column in np.flatnonzero(np.diff(columns.indptr)):
        draws = columns.data[columns.indptr[column] : columns.indptr[column + 1]]
        # With few enough draws beside the zeros, both bounds are 0.
        has_width = not with_zeros or len(draws) + 1 >= total * (1 - interval.prob) / 2
        if with_zeros:
            draws = np.append(draws, np.zeros(total - len(draws)))
        table[column, 0] = draws.mean()
        if len(draws) > 1:
            table[column, 1] = draws.std(ddof=1)
            table[column, 2:] = interval.around(draws) if has_width else 0.0
    suffix = OVER_MODELS if with_zeros else IF_INCLUDED
    return pd.DataFrame(table, labels, ["mean", "sd", *interval.names]).add_suffix(suffix)
