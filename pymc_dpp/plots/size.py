"""The law of a subset's size."""

from typing import Any

import numpy as np

from pymc_dpp.plots.panels import Panels
from pymc_dpp.stats.reading import Selection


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
    """
    selection = Selection(var_names, filter_vars, group, coords, sample_dims)
    subsets, (other, references) = selection.read(dt), selection.references(dt)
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
        panel.describe(draws, "number of items", "probability")
    return panels.finish()
