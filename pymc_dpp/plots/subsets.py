"""Whole subsets: their sizes, the most probable, their pairs, and their order in the chains."""

from typing import Any

import numpy as np

from pymc_dpp.plots.panels import FORCED, Panels
from pymc_dpp.stats.reading import TraceQuery
from pymc_dpp.stats.tables import KINDS, most_probable, pair_table

_MOST_COLUMNS = 600


def plot_size(
    dt: Any,
    *,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: dict[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
    """The probability of each size, beside the prior's.

    With `group="posterior_predictive"` or `"prior_predictive"` it pools the rows, and is a
    predictive check against the observed sizes.

    Parameters
    ----------
    dt : DataTree, or the result of `exact_posterior`
    var_names, filter_vars, group, coords, sample_dims, plot_collection, backend, labeller
        As in ArviZ.
    visuals : dict, optional
        Styles, or False, for "bars", "reference", "legend" and the axes' text.
    **pc_kwargs
        For `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> plots = plot_size(dt)
    """
    query = TraceQuery(var_names, filter_vars, group, coords, sample_dims)
    subsets, (other, references) = query.read(dt), query.references(dt)
    names, own = [draws.name for draws in subsets], ["bars", "reference"]
    panels = Panels(names, own, (750, 380), plot_collection, backend, labeller, visuals, pc_kwargs)
    for panel, draws in zip(panels, subsets, strict=True):
        sources = [draws, *([references[draws.name]] if draws.name in references else [])]
        laws = np.array([source.size_probabilities for source in sources])
        seen = np.flatnonzero((laws > 1e-4).any(axis=0))
        sizes = np.arange(max(seen[0] - 1, 0), min(seen[-1] + 2, laws.shape[1]))
        bars = laws[0, sizes], sizes - 0.5, sizes + 0.5
        panel.draw("bars", "hist", *bars, color="C0", alpha=0.7, legend=group)
        for law in laws[1:]:
            outline = np.column_stack(bars[1:]).ravel(), np.repeat(law[sizes], 2)
            panel.draw("reference", "line", *outline, color="C1", width=2, legend=other)
        labelled = sizes[:: -(-len(sizes) // 20)]
        panel.ticks("x", labelled, labelled)
        panel.limits(None, (0, 1.05 * laws.max()))
        forced = f", with {draws.forced.sum()} forced in" if draws.forced.any() else ""
        panel.describe(draws, f"number of items{forced}", "probability")
    return panels.finish()


def plot_top_subsets(
    dt: Any,
    *,
    top: int = 10,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: dict[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
    """A row for each of the most probable subsets, with a dot for each member.

    Parameters
    ----------
    dt : DataTree, or the result of `exact_posterior`
    top : int
    var_names, filter_vars, group, coords, sample_dims, plot_collection, backend, labeller
        As in ArviZ.
    visuals : dict, optional
        Styles, or False, for "rows", "members", "forced", "legend" and the axes' text.
    **pc_kwargs
        For `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> plots = plot_top_subsets(dt, top=5)
    """
    subsets = TraceQuery(var_names, filter_vars, group, coords, sample_dims).read(dt)
    rankings = [most_probable(draws, top) for draws in subsets]
    names, own = [draws.name for draws in subsets], ["rows", "members", "forced"]
    size = 900, 220 + 24 * min(max(len(ranked.sizes) for ranked, _ in rankings), 40)
    panels = Panels(names, own, size, plot_collection, backend, labeller, visuals, pc_kwargs)
    for panel, draws, (ranked, seen) in zip(panels, subsets, rankings, strict=True):
        shown, x, counts = np.unique(ranked.items, return_inverse=True, return_counts=True)
        rows, edges = np.arange(len(ranked.sizes)), (-0.7, len(shown) - 0.3)
        ends = np.tile(edges, (len(rows), 1)), np.outer(-rows, [1, 1])
        panel.segments("rows", *ends, color="B3", width=0.5)
        area = np.clip(3000 / (len(shown) + 1), 6, 90)
        dots, forced = np.array([x, -ranked.owners]), draws.forced[ranked.items]
        panel.dots("members", *dots[:, ~forced], area=area, color="C0", legend="selected")
        if forced.any():
            panel.dots("forced", *dots[:, forced], area=area, legend="forced in", **FORCED)
        panel.limits(edges, (0.3 - len(rows), 0.7))
        panel.label_items("x", draws.items, shown, counts, room=50)
        labelled = rows[:: -(-len(rows) // 40)]
        panel.ticks("y", -labelled, [f"{share:.3g}" for share in seen.inclusion.iloc[labelled]])
        panel.describe(draws, y="probability of the subset")
    return panels.finish()


def plot_co_inclusion(
    dt: Any,
    *,
    items: Any = None,
    top: int | None = 30,
    kind: str = "correlation",
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: dict[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
    """The table of `co_inclusion`. Red pairs replace each other, and blue ones go together.

    The colours always run from -1 to 1, or from 0 to 1 for probabilities.

    Parameters
    ----------
    dt : DataTree, or the result of `exact_posterior`
    items : list of labels, optional
    top : int or None
        Without `items`, show this many of the most probable, leaving out those forced in.
    kind : {"correlation", "joint"}
    var_names, filter_vars, group, coords, sample_dims, plot_collection, backend, labeller
        As in ArviZ.
    visuals : dict, optional
        Styles, or False, for "heat_map" and the axes' text.
    **pc_kwargs
        For `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> plots = plot_co_inclusion(dt, kind="joint")
    """
    subsets = TraceQuery(var_names, filter_vars, group, coords, sample_dims).read(dt)
    picks = [draws.pick(items, top, forced=False) for draws in subsets]
    tables = [pair_table(*pair, kind) for pair in zip(subsets, picks, strict=True)]
    names, own = [draws.name for draws in subsets], ["heat_map"]
    panels = Panels(names, own, (780, 680), plot_collection, backend, labeller, visuals, pc_kwargs)
    for panel, draws, shown, table in zip(panels, subsets, picks, tables, strict=True):
        if kind == "correlation":
            np.fill_diagonal(table, np.nan)  # its ones would draw the eye
        panel.heat_map(table, KINDS[kind], vmin=-1 if kind == "correlation" else 0, vmax=1)
        for axis in "xy":
            panel.label_items(axis, draws.items, shown, room=32, forced=draws.forced)
        panel.describe(draws)
    return panels.finish()


def plot_subset_trace(
    dt: Any,
    *,
    items: Any = None,
    top: int | None = 25,
    var_names: Any = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
    plot_collection: Any = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: dict[str, Any] | None = None,
    **pc_kwargs: Any,
) -> Any:
    """Items against draws, chain after chain. Good mixing gives even rows.

    Long runs are averaged over neighbouring draws.

    Parameters
    ----------
    dt : DataTree
    items : list of labels, optional
    top : int or None
        Without `items`, show this many of the most probable, leaving out those forced in.
    var_names, filter_vars, group, coords, sample_dims, plot_collection, backend, labeller
        As in ArviZ.
    visuals : dict, optional
        Styles, or False, for "heat_map", "borders" and the axes' text.
    **pc_kwargs
        For `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> plots = plot_subset_trace(dt, items=[0, 2])
    """
    subsets = TraceQuery(var_names, filter_vars, group, coords, sample_dims).read(dt)
    if subsets[0].probabilities is not None:
        raise TypeError("`dt` is an exact posterior, which has no trace.")
    picks = [draws.pick(items, top, forced=False) for draws in subsets]
    names, own = [draws.name for draws in subsets], ["heat_map", "borders"]
    size = 1000, 180 + 16 * min(max(map(len, picks)), 40)
    panels = Panels(names, own, size, plot_collection, backend, labeller, visuals, pc_kwargs)
    for panel, draws, shown in zip(panels, subsets, picks, strict=True):
        chains, length = draws.shape
        bins = min(length, max(_MOST_COLUMNS // chains, 1))
        columns = (np.arange(chains)[:, None] * bins + np.arange(length) * bins // length).ravel()
        rows, places = draws.by_item[:, shown].nonzero()
        counts = np.bincount(
            places * chains * bins + columns[rows], None, len(shown) * chains * bins
        )
        shares = counts.reshape(len(shown), -1) / np.bincount(columns)
        panel.heat_map(shares, "share of draws in the subset", width=chains, vmin=0, vmax=1)
        borders = np.outer(np.arange(1, chains), [1, 1])
        span = np.tile([0.5, 0.5 - len(shown)], (chains - 1, 1))
        panel.segments("borders", borders, span, color="B1", width=1.5)
        panel.ticks("x", np.arange(chains) + 0.5, draws.chains)
        panel.label_items("y", draws.items, shown, forced=draws.forced)
        panel.describe(draws, f"chain, with {length:,} draws in each")
    return panels.finish()
