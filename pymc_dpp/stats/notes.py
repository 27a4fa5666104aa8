"""What tables and plots need to know of a model, written into its trace and read back."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pytensor
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp.distributions.points.slots import is_pattern
from pymc_dpp.distributions.selection.dependants import hangs_on, is_subset, present_members
from pymc_dpp.distributions.selection.heredity import rules_on
from pymc_dpp.distributions.selection.inclusion import InclusionRV
from pymc_dpp.distributions.selection.slab import SlabRV
from pymc_dpp.distributions.subsets.base import IGNORED_POTENTIALS
from pymc_dpp.ops.trend import UNCOMPILED
from pymc_dpp.points.spatial.summaries import cell_centres, tabulate
from pymc_dpp.points.spatial.window import Window, as_window
from pymc_dpp.steps.subsets.split import has_fixed_size, prior_inclusion

FORCED, PRIOR = "_forced", "_prior_inclusion"
"""After a subset's name, coordinates along its items. They follow any selection of those."""
ESTIMATES = "estimates_inclusion_of"
"""An attribute of the variable that `track_inclusion` adds: its subset's name."""
MADE_FROM = "made_from_slab"
"""An attribute of a Deterministic of one slab, which may give it other units: the slab's name."""
FIXED_SIZE = "fixed_size"
"""An attribute of a subset, 0 or 1. Its draws cannot tell, since a stuck chain keeps its size."""
WINDOW, HAS_TREND = "window", "has_trend"
"""Attributes of a point pattern: its bounds in JSON or its polygon in WKT, and 0 or 1."""
FITTED_INTENSITY = "fitted_intensity"
"""A group with the posterior mean intensity on a grid, for each pattern that has a trend."""
_AVERAGED_DRAWS = 200


def note_in_memory(idata: Any, model: Any) -> None:
    for name, group in list(idata.children.items()):
        _mark_patterns(group, model)
        if name.endswith("_predictive") and patterns_in(idata, name):
            idata[name] = _without_spare_rows(group.to_dataset())
    if "prior" in idata.children:
        _mark_ignored_potentials(idata["prior"], model)
    if "posterior" not in idata.children:
        return
    posterior = idata["posterior"]
    _mark_variables(posterior, model)
    for subset in _subsets(posterior, model):
        variable = posterior[subset.name]
        for name, values in _notes(subset, model, variable.shape[-1]):
            posterior.coords[name] = (variable.dims[-1], values)
    if intensities := _fitted_intensities(posterior, model):
        idata[FITTED_INTENSITY] = intensities


def note_in_store(posterior: Any, model: Any) -> None:
    """The same in a Zarr group, so that the notes are there when it is opened again."""
    import zarr

    for _, group in zarr.open_group(posterior.store, use_consolidated=False).groups():
        _mark_patterns(group, model)
    _mark_variables(posterior, model)
    for subset in _subsets(posterior, model):
        array = posterior[subset.name]
        if notes := dict(_notes(subset, model, array.shape[-1])):
            array.attrs["coordinates"] = " ".join(notes)
        for name, values in notes.items():
            posterior.create_array(
                name, data=values, dimension_names=array.metadata.dimension_names[-1:]
            )
    if intensities := _fitted_intensities(posterior, model):
        intensities.to_zarr(posterior.store, group=FITTED_INTENSITY, consolidated=False)


def group_of(dt: Any, name: str) -> xr.Dataset:
    """Empty if there is none, or if `dt` is a bare Dataset or an exact posterior."""
    return dt[name].to_dataset() if name in getattr(dt, "children", ()) else xr.Dataset()


def sampler_stats(dt: Any) -> xr.Dataset:
    """Under their names in memory. Several steps' statistics of one name are stacked, as there."""
    return xr.Dataset(
        {
            name: xr.concat(parts, f"{name}_dim_0").transpose(..., f"{name}_dim_0")
            if parts[1:]
            else parts[0]
            for name, parts in stats_by_name(dt).items()
        }
    )


def stats_by_name(dt: Any) -> dict[str, list[xr.DataArray]]:
    """A Zarr trace puts the step's number before each."""
    found = defaultdict(list)
    for key, values in group_of(dt, "sample_stats").items():
        found[re.sub(r"^sampler_\d+__", "", key)].append(values)
    return found


def patterns_in(dt: Any, group: str) -> dict[str, xr.DataArray]:
    """The variables whose window the trace notes."""
    return {name: one for name, one in group_of(dt, group).items() if HAS_TREND in one.attrs}


def window_of(variable: xr.DataArray) -> Window:
    if (text := variable.attrs[WINDOW]).startswith("["):
        return as_window(json.loads(text))
    try:
        import shapely
    except ImportError as error:
        raise ImportError(
            f"The window of `{variable.name}` is a polygon, which needs shapely. Install the "
            "extra: `pip install 'pymc-dpp[spatial]'`."
        ) from error
    return as_window(shapely.from_wkt(text))


def _patterns(model: Any) -> list[Any]:
    return [rv for rv in model.basic_RVs if is_pattern(rv)]


def _mark_patterns(group: Any, model: Any) -> None:
    for pattern in _patterns(model):
        if pattern.name in group:
            op = pattern.owner.op
            text = json.dumps(np.column_stack([op.window.low, op.window.high]).tolist())
            if op.window.polygon is not None:
                text = op.window.polygon.wkt
            group[pattern.name].attrs.update({WINDOW: text, HAS_TREND: int(op.has_trend)})


def _without_spare_rows(draws: xr.Dataset) -> xr.Dataset:
    """A pattern has room for the prior's largest draws, which may be far more than these need."""
    for name, pattern in draws.items():
        if HAS_TREND not in pattern.attrs:
            continue
        rows = pattern.dims[-2]
        if sum(rows in other.dims for other in draws.values()) == 1:
            filled = ~np.isnan(pattern.to_numpy()[..., 0]).reshape(-1, pattern.sizes[rows])
            count = np.flatnonzero(filled.any(axis=0)).max(initial=0) + 1
            draws = draws.isel({rows: slice(count)})
            draws[name] = draws[name].copy()  # or a view would keep the rest in memory
    return draws


def _fitted_intensities(posterior: Any, model: Any) -> xr.Dataset:
    tables = xr.Dataset()
    for pattern in _patterns(model):
        if (op := pattern.owner.op).has_trend:
            table = tabulate(partial(_mean_intensity, pattern, posterior, model), op.window)
            if np.isfinite(table).all() and table.any():
                names = [f"{pattern.name}_{axis}" for axis in "xyz"[: table.ndim]]
                axes = list(zip(names, cell_centres(op.window), strict=True))
                tables[pattern.name] = xr.DataArray(table, axes)
    return tables


def _mean_intensity(pattern: Any, posterior: Any, model: Any, points: Floats) -> Any:
    """NaN if the posterior lacks one of its parameters, or has no draws."""
    op = pattern.owner.op
    intensity = op.intensity_at(points, *op.dist_params(pattern.owner))
    sources = set(ancestors([intensity], blockers=model.basic_RVs))
    free = [rv for rv in model.free_RVs if rv in sources]
    if any(rv.name not in posterior or 0 in posterior[rv.name].shape[:2] for rv in free):
        return np.nan
    data = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs if rv in sources}
    at = pytensor.function(free, intensity, UNCOMPILED, givens=data, allow_input_downcast=True)
    chains, length = posterior[free[0].name].shape[:2] if free else (1, 1)
    # The later half, since a Zarr store still holds its tuning draws.
    picks = np.linspace(length // 2, length - 1, _AVERAGED_DRAWS if free else 1).astype(int)
    return sum(
        at(*(np.asarray(posterior[rv.name][number % chains, draw]) for rv in free))
        for number, draw in enumerate(picks.tolist())
    ) / len(picks)


def _mark_ignored_potentials(prior: Any, model: Any) -> None:
    """Forward draws ignore Potentials, be they on a subset or on a variable behind it."""
    for variable in model.free_RVs + model.deterministics if model.potentials else ():
        behind = set(model.free_RVs).intersection(ancestors([variable]))
        if variable.name in prior and any(map(is_subset, behind)):
            names = [p.name for p in model.potentials if not behind.isdisjoint(ancestors([p]))]
            if names:
                prior[variable.name].attrs[IGNORED_POTENTIALS] = ", ".join(names)


def _subsets(posterior: Any, model: Any) -> list[Any]:
    return [rv for rv in model.free_RVs if is_subset(rv) and rv.name in posterior]


def _tracked(model: Any) -> dict[Any, str]:
    """The name of each subset's estimates."""
    variables = [rv for rv in model.free_RVs if isinstance(rv.owner.op, InclusionRV)]
    return {hangs_on(variable): variable.name for variable in variables}


def _mark_variables(posterior: Any, model: Any) -> None:
    for subset in _subsets(posterior, model):
        posterior[subset.name].attrs[FIXED_SIZE] = int(has_fixed_size(subset))
    for subset, name in _tracked(model).items():
        if name in posterior:
            posterior[name].attrs[ESTIMATES] = subset.name
    slabs = {rv for rv in model.free_RVs if isinstance(rv.owner.op, SlabRV)}
    for variable in model.deterministics if slabs else ():
        sources = slabs.intersection(ancestors([variable]))
        if variable.name in posterior and len(sources) == 1:
            posterior[variable.name].attrs[MADE_FROM] = sources.pop().name


def _notes(subset: Any, model: Any, n_items: int) -> Iterator[tuple[str, Numbers]]:
    is_shared = subset.ndim == 1 or "include" in subset.owner.op.builder.constants  # by a batch
    if is_shared and len(forced := present_members(subset, model)):
        yield subset.name + FORCED, np.isin(np.arange(n_items), forced)
    # The prior's marginals may cost a factorisation, so other models leave them to forward draws.
    wanted = subset in _tracked(model) or rules_on(model, subset)[0]
    if wanted and (prior := prior_inclusion(model, subset)) is not None:
        yield subset.name + PRIOR, np.asarray(prior)
