"""When each item was in the subset."""

from typing import Any

import numpy as np

from pymc_dpp.plots.panels import Panels
from pymc_dpp.stats.reading import Selection

_MOST_COLUMNS = 600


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
        Without `items`, show this many of the most probable.
    var_names, filter_vars, group, coords, sample_dims, plot_collection, backend, labeller
        As in ArviZ.
    visuals : dict, optional
        Styles, or False, for "heat_map", "borders" and the axes' text.
    **pc_kwargs
        For `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection
    """
    subsets = Selection(var_names, filter_vars, group, coords, sample_dims).read(dt)
    if subsets[0].probabilities is not None:
        raise TypeError("`dt` is an exact posterior, which has no trace.")
    picks = [draws.pick(items, top) for draws in subsets]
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
        panel.label_items("y", draws.items, shown)
        panel.describe(draws, f"chain, with {length:,} draws in each")
    return panels.finish()
