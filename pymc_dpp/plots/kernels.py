"""A kernel's entries, and its eigenvalues."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_dpp._checks.inputs import is_symbolic, require_dense_fit
from pymc_dpp._checks.tolerances import SHOWN_ASYMMETRY, SHOWN_RANK, SUM_ROUNDING
from pymc_dpp._compiled.arrays import Floats, Ints, Numbers
from pymc_dpp.distributions.selection.dependants import is_subset
from pymc_dpp.finite.processes.base import FiniteProcess
from pymc_dpp.finite.processes.ensembles import EnsembleProcess
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.convert import as_kernel
from pymc_dpp.kernels.lazy import Lazy
from pymc_dpp.linalg.structured import DiagPlusLowRank
from pymc_dpp.ops.graphs import evaluate, is_fixed
from pymc_dpp.plots.panels import Panels
from pymc_dpp.stats.draws import some_items
from pymc_dpp.stats.notes import group_of
from pymc_dpp.stats.reading import TraceQuery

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

    The colours of a correlation matrix run from -1 to 1. For a closer look, pass
    `visuals={"heat_map": {"vmin": 0.9}}`.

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

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 5, 20)
    >>> plots = plot_kernel(np.exp(-abs(x[:, None] - x)))
    """
    kernels = _read_kernels(source, TraceQuery(var_names, filter_vars, group, coords, sample_dims))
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
        entries = np.abs(entries) if np.iscomplexobj(entries) else entries
        if np.allclose(entries.diagonal(), 1) and np.allclose(entries, entries.clip(-1, 1)):
            panel.heat_map(entries, "correlation", vmin=-1, vmax=1)
        else:
            panel.heat_map(entries, "entry")
        labels = pd.RangeIndex(count) if kernel.labels is None else kernel.labels
        for axis in "xy":
            panel.label_items(axis, labels, shown, room=25)
        panel.describe(title)
    return panels.finish()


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

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 5, 20)
    >>> plots = plot_spectrum(np.exp(-abs(x[:, None] - x)))
    """
    kernels = _read_kernels(source, TraceQuery(var_names, filter_vars, group, coords, sample_dims))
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


@dataclass
class _Matrix:
    """A kernel of any size, of which only the entries that are shown are computed."""

    matrix: DiagPlusLowRank | Lazy
    labels: pd.Index | None

    @property
    def n_items(self) -> int:
        return self.matrix.n_items if isinstance(self.matrix, Lazy) else len(self.matrix.main)

    def block(self, items: Ints) -> Numbers:
        require_dense_fit((len(items),) * 2, "items", "Name fewer.")
        if isinstance(self.matrix, DiagPlusLowRank):
            return self.matrix.block(items)
        scales = np.exp(self.matrix.log_diagonal[items] / 2)
        return scales[:, None] * self.matrix.unit.block(items) * scales

    def moduli(self) -> Floats:
        """Of the eigenvalues above rounding level, largest first."""
        matrix, count = self.matrix, self.n_items
        if (
            isinstance(matrix, DiagPlusLowRank)
            and matrix.left.shape[1] < count
            and np.ptp(matrix.main) <= SUM_ROUNDING * np.abs(matrix.main).max()
        ):
            core = matrix.right.T @ matrix.left
            values = np.append(_eigenvalues(core), np.zeros(count - len(core))) + matrix.main[0]
        else:
            remedy = "Approximate the kernel first, with `kernels.nystrom(kernel, rank)`."
            require_dense_fit((count, count), "source", remedy)
            values = _eigenvalues(self.block(np.arange(count)))
        moduli = np.sort(np.abs(values))[::-1]
        return moduli[moduli > SHOWN_RANK * moduli[0]]


def _eigenvalues(matrix: Numbers) -> Numbers:
    rounding = SHOWN_ASYMMETRY * np.abs(matrix).max(initial=0.0)
    hermitian = np.allclose(matrix, matrix.T.conj(), rtol=0, atol=rounding)
    return np.linalg.eigvalsh(matrix) if hermitian else np.linalg.eigvals(matrix)


def _read_kernels(source: Any, query: TraceQuery) -> dict[str, _Matrix]:
    """By title."""
    if isinstance(source, xr.DataTree | xr.Dataset):
        return _stored(source, query)
    name = "the process"
    if is_symbolic(source):
        name, source = source.name or name, _present_value(source)
    if not isinstance(source, FiniteProcess):
        return {"kernel": _view(as_kernel(source, "source", definite=False))}
    if (marginal := source.factored_marginal()) is not None:
        return {f"marginal kernel of {name}": _Matrix(marginal, source.labels)}
    if not isinstance(source, EnsembleProcess):
        raise ValueError(
            "`source` has neither a marginal nor a likelihood kernel. Pass its `L`, or "
            "`kernels.LowRank` of its features."
        )
    return {f"L of {name}": _view(source.solver.kernel)}


def _view(kernel: Kernel) -> _Matrix:
    return _Matrix(kernel if isinstance(kernel, Lazy) else kernel.structured(), kernel.labels)


def _present_value(variable: Any) -> Any:
    inputs = variable.owner.op.dist_params(variable.owner) if is_subset(variable) else [variable]
    if not all(map(is_fixed, inputs)):
        raise ValueError(
            "`source` depends on random variables. Store the kernel with `pm.Deterministic` and "
            "pass the DataTree, or pass a constant kernel."
        )
    values = [evaluate(graph) for graph in inputs]
    if not is_subset(variable):
        return values[0]
    if variable.owner.op.builder.batch_shape(values):
        raise ValueError("`source` is a batch of different laws. Pass one kernel.")
    return variable.owner.op.builder.process(values)


def _stored(dt: Any, query: TraceQuery) -> dict[str, _Matrix]:
    own = query.dataset(dt)
    variables = dict(own.items()) | dict(group_of(dt, "constant_data").items())
    found = {}
    for name in query.names(xr.Dataset({n: v.variable for n, v in variables.items()})):
        variable = query.select(variables[name])
        sampled = name in own and query.group != "constant_data"
        dims = query.dims(variable, pool_rows=False) if sampled else []
        shape = [size for dim, size in variable.sizes.items() if dim not in dims]
        if len(shape) == 2 and shape[0] == shape[1] and variable.dtype.kind in "fc":
            mean = variable.mean(dims)
            matrix = DiagPlusLowRank.from_dense(mean.to_numpy())
            found[f"mean of {name}" if dims else name] = _Matrix(
                matrix, mean.get_index(mean.dims[0])
            )
    if not found:
        raise ValueError(
            f"Among {list(variables)} there is no square matrix, since a trace does not keep its "
            "model's kernel. Pass the kernel or the subset variable itself, or store a random "
            "kernel with `pm.Deterministic`."
        )
    return found
