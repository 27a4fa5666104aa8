"""How often items, groups, pairs and whole subsets are selected."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_dpp._checks.inputs import agreed_labels, as_count, from_polars, require_dense_fit
from pymc_dpp._checks.labels import as_item_lists
from pymc_dpp._checks.tolerances import SUM_ROUNDING, SURE_INDICATOR
from pymc_dpp._compiled.arrays import Floats, Ints, Subsets
from pymc_dpp.stats.draws import SubsetDraws
from pymc_dpp.stats.effects import IF_INCLUDED, OVER_MODELS, Interval, describe
from pymc_dpp.stats.reading import TraceQuery, as_share

ONE_CHAIN = "There is only one chain, so R-hat is undefined and a missed mode cannot show. Run 4."
KINDS = {"joint": "P(both selected)", "correlation": "correlation of inclusion"}


def summary(
    dt: Any,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
    *,
    coefficients: bool = True,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    round_to: int | None = None,
) -> pd.DataFrame:
    """A row per item, most probable first.

    Parameters
    ----------
    dt : DataTree, or the result of `exact_posterior`
    var_names, filter_vars, group, coords, sample_dims
        As in ArviZ. Subsets are found without being named.
    coefficients : bool
        False leaves their columns out.
    ci_prob : float, default ``rcParams["stats.ci_prob"]``
    ci_kind : {"eti", "hdi"}, default ``rcParams["stats.ci_kind"]``
    round_to : int, optional
        Decimal places.

    Returns
    -------
    DataFrame
        Indexed by item, or by subset and item if there are several subsets. It has `inclusion`
        with its `mcse`, `ess` and `r_hat`, which are NaN for an item that never moves. After
        `track_inclusion`, the first two are Rao-Blackwellised, and the last two still judge the
        draws of the subset.

        Coefficients add `mean_over_models`, which counts the zeros, and `mean_if_included` with
        its interval, which do not. These are prefixed by name if a subset has several. For
        items with several coefficients each, see `effects`.

        `track_inclusion` or a prior group adds `prior_inclusion`, and the `bayes_factor` for
        inclusion with its `mcse_bayes_factor`. Those are NaN if the prior never moves the item,
        and left out, with a warning, if the prior's draws ignored a Potential.

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> summary(dt, round_to=1)["inclusion"].tolist()
    [0.9, 0.7, 0.1]
    """
    interval = Interval.of(ci_prob, ci_kind)
    query = TraceQuery(var_names, filter_vars, group, coords, sample_dims)
    subsets = query.read(dt, coefficients=coefficients)
    tables, priors = {}, _priors(query, dt, subsets)
    for draws in subsets:
        columns = [_inclusion_table(draws, priors.get(draws.name), group)]
        by_item = np.arange(len(draws.items))
        names = [name for name, items in draws.owners.items() if np.array_equal(items, by_item)]
        for name in names:
            table = _coefficient_table(draws.coefficients[name], draws.items, interval)
            columns.append(table.add_prefix(f"{name}_" if len(names) > 1 else ""))
        table = pd.concat(columns, axis=1)
        tables[draws.name] = table.sort_values("inclusion", ascending=False, kind="stable")
    table = pd.concat(tables, names=["subset", "item"]) if len(tables) > 1 else tables[draws.name]
    return table if round_to in (None, "none", "auto") else table.round(round_to)


def group_inclusion(
    dt: Any,
    groups: Any,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
) -> pd.DataFrame:
    """The probability that at least one item of each group is in the subset.

    Correlated predictors share their probability out, so each may look unimportant when the
    group is certain. `credible_sets` finds such groups by itself.

    Parameters
    ----------
    dt : DataTree, or the result of `exact_posterior`
    groups : dict, list of lists, or Series
        The items of each group, which may overlap. A Series gives each item's group instead.
        Numbers that could be labels or positions are refused: a `pd.Index` holds labels.
    var_names, filter_vars, group, coords, sample_dims
        As in ArviZ. They must leave one subset.

    Returns
    -------
    DataFrame
        A row per group, in the order given, with the inclusion columns of `summary`, and the
        `expected_count` of its items in the subset.

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> group_inclusion(dt, {"either": [0, 1]})["inclusion"].round(1).to_dict()
    {'either': 1.0}
    """
    query = TraceQuery(var_names, filter_vars, group, coords, sample_dims)
    draws = query.read_one(dt)
    names, belongs = _membership(groups, draws.items)

    def grouped(source: SubsetDraws) -> SubsetDraws:
        return source.events(names, source.members @ belongs)

    prior = _priors(query, dt).get(draws.name)
    table = _inclusion_table(grouped(draws), prior and grouped(prior), group)
    return table.assign(expected_count=draws.inclusion.to_numpy() @ belongs)


def _priors(
    query: TraceQuery, dt: Any, known: Sequence[SubsetDraws] = ()
) -> dict[str, SubsetDraws]:
    return query.references(dt, known)[1] if query.group == "posterior" else {}


def _membership(groups: Any, items: pd.Index) -> tuple[pd.Index, Any]:
    groups = from_polars(groups)
    if isinstance(groups, pd.Series):
        groups = groups.groupby(groups, sort=False, observed=True).groups
    elif not isinstance(groups, Mapping):
        groups = dict(enumerate(groups))
        if any(np.isscalar(listed) for listed in groups.values()):
            raise ValueError(
                "`groups` must be a dict or a list of groups, each a list of items, or a Series "
                "that gives each item's group."
            )
    named = {f"groups[{key!r}]": listed for key, listed in groups.items()}
    lists = Subsets.from_list(as_item_lists(named, len(items), items))
    belongs = lists.to_sparse(len(items)).T
    return pd.Index(list(groups), name="group", tupleize_cols=False), belongs


def _inclusion_table(draws: SubsetDraws, prior: SubsetDraws | None, group: str) -> pd.DataFrame:
    if group == "posterior" and len(draws.chains) == 1 and draws.probabilities is None:
        warnings.warn(ONE_CHAIN, stacklevel=3)
    table = pd.concat([draws.estimate, draws.estimate_errors], axis=1)
    if draws.prior is not None:
        before, count = pd.Series(draws.prior, draws.items), np.inf
    elif prior is not None:
        agreed_labels({"the posterior": draws.items, "the prior": prior.items})
        before = prior.inclusion
        # Forward draws come as one chain, and are independent.
        count = prior.members.shape[0] if len(prior.chains) == 1 else prior.errors["ess"]
    else:
        return table
    after = table["inclusion"]
    known = before.where((before > 0) & (before < 1))
    factor = after / (1 - after) * (1 - known) / known
    relative = np.hypot(
        table["mcse"] / (after * (1 - after)), (count * known * (1 - known)) ** -0.5
    )
    return table.assign(
        prior_inclusion=before, bayes_factor=factor, mcse_bayes_factor=factor * relative
    )


def _coefficient_table(values: Any, items: pd.Index, interval: Interval) -> pd.DataFrame:
    table = describe(values, items, interval, with_zeros=False).drop(columns="sd" + IF_INCLUDED)
    table.insert(0, "mean" + OVER_MODELS, values.sum(axis=0) / values.shape[0])
    return table


def top_subsets(
    dt: Any,
    top: int | None = 10,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
) -> pd.DataFrame:
    """The most probable subsets.

    Parameters
    ----------
    dt : DataTree, or the result of `exact_posterior`
    top : int or None
        How many to list. None lists all that were seen.
    var_names, filter_vars, group, coords, sample_dims
        As in ArviZ. They must leave one subset.

    Returns
    -------
    DataFrame
        A row per rank, with `items` (a tuple of labels), `size`, `probability` and its `mcse`.
        Among many items most subsets are seen once, and their order then means nothing.

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> top_subsets(dt, top=2)["items"].tolist()
    [(0, 1), (0,)]
    """
    draws = TraceQuery(var_names, filter_vars, group, coords, sample_dims).read_one(dt)
    subsets, seen = most_probable(draws, top)
    labels = draws.items.tolist()
    listed = [tuple(labels[item] for item in subset) for subset in subsets.to_list()]
    columns = {"items": listed, "size": subsets.sizes, "probability": seen.inclusion}
    return pd.DataFrame(columns | {"mcse": seen.errors["mcse"]}, seen.items)


def most_probable(draws: SubsetDraws, top: int | None) -> tuple[Subsets, SubsetDraws]:
    """The subsets, and the events that a draw is each of them."""
    rows = Subsets(draws.members.indices, draws.members.indptr).to_list()
    codes, _ = pd.factorize(np.array([row.tobytes() for row in rows], dtype=object))
    ranked = np.argsort(-np.bincount(codes, draws.probabilities), kind="stable")
    ranked = ranked[: None if top is None else as_count(top, "top")]
    happened = Subsets(codes, np.arange(len(rows) + 1)).to_sparse(codes.max() + 1)
    firsts = np.unique(codes, return_index=True)[1]
    ranks = pd.RangeIndex(1, len(ranked) + 1, name="rank")
    subsets = Subsets.from_list([rows[first] for first in firsts[ranked]])
    return subsets, draws.events(ranks, happened[:, ranked])


def median_subset(
    dt: Any,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
) -> list[Any]:
    """The labels of the items with an inclusion probability of at least 1/2, in the model's order.

    This is the median probability model. It misses a sure signal whose items can replace each
    other, such as near-copies or the places of a change point: for those, use `credible_sets`.

    Parameters
    ----------
    dt : DataTree, or the result of `exact_posterior`
    var_names, filter_vars, group, coords, sample_dims
        As in ArviZ. They must leave one subset.

    References
    ----------
    Barbieri and Berger (2004), "Optimal predictive model selection", Annals of Statistics 32,
    870-897.

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> median_subset(dt)
    [0, 1]
    """
    draws = TraceQuery(var_names, filter_vars, group, coords, sample_dims).read_one(dt)
    return list(draws.items[draws.estimate >= 0.5].tolist())


def discoveries(
    idata: Any,
    *,
    fdr: float = 0.1,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
) -> list[Any]:
    """The longest list of items whose posterior false discovery rate is within `fdr`.

    That rate is the expected share of the list that is not in the subset: the mean of 1 - p over
    its inclusion probabilities p. It bounds the list as a whole, so sure items may carry a weak
    one in at the end. Items that `include` forces in are no discoveries, and carry none.

    Near-copies share their probability out, and may all miss the list: see `credible_sets`.

    Parameters
    ----------
    idata : DataTree, or the result of `exact_posterior`
    fdr : float
    var_names, filter_vars, group, coords, sample_dims
        As in ArviZ. They must leave one subset.

    Returns
    -------
    list
        Labels, most probable first.

    References
    ----------
    Müller, Parmigiani and Rice (2006), "FDR and Bayesian multiple comparisons rules".

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.85, 0.99, 0.5], size=(4, 500, 3))
    >>> discoveries(from_dict({"posterior": {"subset": draws}}), fdr=0.1)
    [1, 0]
    """
    fdr = as_share(fdr, "fdr")
    draws = TraceQuery(var_names, filter_vars, group, coords, sample_dims).read_one(idata)
    ranked = draws.estimate[~draws.forced & (draws.estimate > 0)]
    ranked = ranked.sort_values(ascending=False, kind="stable")
    rates = (1 - ranked.to_numpy()).cumsum() / np.arange(1, len(ranked) + 1)
    return list(ranked.index[rates <= fdr + SUM_ROUNDING].tolist())


def co_inclusion(
    dt: Any,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
    *,
    items: Any = None,
    top: int | None = 100,
    kind: str = "joint",
) -> pd.DataFrame:
    """A square table over pairs of items, in the model's order.

    Parameters
    ----------
    dt : DataTree, or the result of `exact_posterior`
    var_names, filter_vars, group, coords, sample_dims
        As in ArviZ. They must leave one subset.
    items : list of labels, optional
        Numbers that could be labels or positions are refused: a `pd.Index` holds labels.
    top : int or None
        Without `items`, the table covers this many of the most probable. None asks for all M × M.
    kind : {"joint", "correlation"}
        The probability that both are in, or the correlation of their indicators. That is negative
        for items that replace each other, and NaN for one that never moves.

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> print(co_inclusion(dt).loc[0, 1].round(1))
    0.6
    """
    draws = TraceQuery(var_names, filter_vars, group, coords, sample_dims).read_one(dt)
    positions = draws.pick(items, top)
    labels = draws.items[positions]
    return pd.DataFrame(pair_table(draws, positions, kind), labels, labels)


def pair_table(draws: SubsetDraws, positions: Ints, kind: str) -> Floats:
    if kind not in KINDS:
        raise ValueError(f"`kind` must be one of {list(KINDS)}, not {kind!r}.")
    require_dense_fit((len(positions),) * 2, "co_inclusion", "Lower `top`, or name `items`.")
    columns = draws.by_item[:, positions].astype(float)
    weights = np.ones(columns.shape[0]) if draws.probabilities is None else draws.probabilities
    joint = (columns.T @ columns.multiply(weights[:, None])).toarray() / weights.sum()
    if kind == "joint":
        return joint
    single = joint.diagonal()
    variances = single * (1 - single)
    spreads = np.sqrt(np.where(variances > SURE_INDICATOR, variances, np.nan))
    return ((joint - np.outer(single, single)) / np.outer(spreads, spreads)).clip(-1.0, 1.0)
