"""A kernel's entries."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_dpp.plots.panels import Panels
from pymc_dpp.stats.draws import some_items
from pymc_dpp.stats.kernels import read_kernels
from pymc_dpp.stats.reading import Selection

_MOST_SHOWN = 400


def plot_kernel(
    source: Any,
    *,
    items: Any = None,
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
    """A heat map of a kernel. A complex kernel shows its moduli.

    Parameters
    ----------
    source : a kernel, a frozen process, a subset variable, or a DataTree
        A process or variable shows its marginal kernel, or its L if it has none. A DataTree shows
        the mean of each kernel that the model stored, in `pm.Deterministic` or `pm.Data`.
    items : list of labels, optional
        By default all, or 400 evenly spaced ones. No other entries are computed.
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
    kernels = read_kernels(source, Selection(var_names, filter_vars, group, coords, sample_dims))
    names, own = list(kernels), ["heat_map"]
    panels = Panels(names, own, (780, 680), plot_collection, backend, labeller, visuals, pc_kwargs)
    for panel, kernel in zip(panels, kernels.values(), strict=True):
        count, title = kernel.n_items, panel.name
        if items is not None:
            shown = some_items(items, count, kernel.labels)
        else:
            shown = np.unique(np.linspace(0, count - 1, _MOST_SHOWN).round().astype(np.int64))
            title += f", at {len(shown)} of {count:,} items" * (len(shown) < count)
        entries = kernel.block(shown)
        panel.heat_map(np.abs(entries) if np.iscomplexobj(entries) else entries, "entry")
        labels = pd.RangeIndex(count) if kernel.labels is None else kernel.labels
        for axis in "xy":
            panel.label_items(axis, labels, shown, room=25)
        panel.describe(title)
    return panels.finish()
