"""The members of the most probable subsets."""

from typing import Any

import numpy as np

from pymc_dpp.plots.panels import Panels
from pymc_dpp.stats.reading import Selection
from pymc_dpp.stats.subsets import most_probable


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
        Styles, or False, for "rows", "members" and the axes' text.
    **pc_kwargs
        For `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection
    """
    subsets = Selection(var_names, filter_vars, group, coords, sample_dims).read(dt)
    rankings = [most_probable(draws, top) for draws in subsets]
    names, own = [draws.name for draws in subsets], ["rows", "members"]
    size = 900, 220 + 24 * min(max(len(ranked.sizes) for ranked, _ in rankings), 40)
    panels = Panels(names, own, size, plot_collection, backend, labeller, visuals, pc_kwargs)
    for panel, draws, (ranked, seen) in zip(panels, subsets, rankings, strict=True):
        shown, x, counts = np.unique(ranked.items, return_inverse=True, return_counts=True)
        rows, edges = np.arange(len(ranked.sizes)), (-0.7, len(shown) - 0.3)
        ends = np.tile(edges, (len(rows), 1)), np.outer(-rows, [1, 1])
        panel.segments("rows", *ends, color="B3", width=0.5)
        area = np.clip(3000 / (len(shown) + 1), 6, 90)
        panel.dots("members", x, -ranked.owners, area=area, color="C0")
        panel.limits(edges, (0.3 - len(rows), 0.7))
        panel.label_items("x", draws.items, shown, counts, room=50)
        labelled = rows[:: -(-len(rows) // 40)]
        panel.ticks("y", -labelled, [f"{share:.3g}" for share in seen.inclusion.iloc[labelled]])
        panel.describe(draws, y="probability of the subset")
    return panels.finish()
