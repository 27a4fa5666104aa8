"""Which items stand in for each other."""

from typing import Any

import numpy as np

from pymc_dpp.plots.panels import Panels
from pymc_dpp.stats.reading import Selection
from pymc_dpp.stats.subsets import KINDS, pair_table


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
    """The table of `co_inclusion`. Red pairs stand in for each other, and blue ones go together.

    Parameters
    ----------
    dt : DataTree, or the result of `exact_posterior`
    items : list of labels, optional
    top : int or None
        Without `items`, show this many of the most probable.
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
    """
    subsets = Selection(var_names, filter_vars, group, coords, sample_dims).read(dt)
    picks = [draws.pick(items, top) for draws in subsets]
    tables = [pair_table(*pair, kind) for pair in zip(subsets, picks, strict=True)]
    names, own = [draws.name for draws in subsets], ["heat_map"]
    panels = Panels(names, own, (780, 680), plot_collection, backend, labeller, visuals, pc_kwargs)
    for panel, draws, shown, table in zip(panels, subsets, picks, tables, strict=True):
        if kind == "correlation":
            np.fill_diagonal(table, np.nan)  # its ones would wash out the rest
        panel.heat_map(table, KINDS[kind])
        for axis in "xy":
            panel.label_items(axis, draws.items, shown, room=32)
        panel.describe(draws)
    return panels.finish()
