"""A kernel's eigenvalues."""

from typing import Any

import numpy as np

from pymc_dpp.plots.panels import Panels
from pymc_dpp.stats.kernels import read_kernels
from pymc_dpp.stats.reading import Selection


def plot_spectrum(
    source: Any,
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
    """The moduli of a kernel's eigenvalues, largest first, as far as its numerical rank.

    Those of a marginal kernel are the chances that each eigenvector adds an item to the subset.
    The axis is logarithmic if they span more than two decades.

    Parameters
    ----------
    source : a kernel, a frozen process, a subset variable, or a DataTree
        As for `plot_kernel`.
    var_names, filter_vars, group, coords, sample_dims, plot_collection, backend, labeller
        As in ArviZ.
    visuals : dict, optional
        Styles, or False, for "line", "markers" and the axes' text.
    **pc_kwargs
        For `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection
    """
    kernels = read_kernels(source, Selection(var_names, filter_vars, group, coords, sample_dims))
    names, own = list(kernels), ["line", "markers"]
    panels = Panels(names, own, (750, 400), plot_collection, backend, labeller, visuals, pc_kwargs)
    for panel, kernel in zip(panels, kernels.values(), strict=True):
        values = kernel.moduli()
        ranks, top = np.arange(1, len(values) + 1), values.max(initial=0.0)
        heights = values
        if values.min(initial=top) < top / 100:
            heights = np.log10(values)  # a backend's own log axis is not one that all three have
            powers = np.arange(np.ceil(heights[0]), heights[-1] - 1, -(np.ptp(heights) // 8 + 1))
            panel.ticks("y", powers, [f"{10.0**power:g}" for power in powers])
        else:
            panel.limits(None, (0, 1.08 * top or 1))
        panel.draw("line", "line", ranks, heights, color="C0", width=1)
        panel.dots("markers", ranks[:200], heights[:200], area=18, color="C0")
        if len(ranks) <= 20:
            panel.ticks("x", ranks, ranks)
        title = f"{panel.name}: rank {len(values):,} of {kernel.n_items:,}"
        panel.describe(title, "order", "eigenvalue")
    return panels.finish()
