"""Finds the subsets in a DataTree, and reads them a block of draws at a time."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
from arviz_base import rcParams
from arviz_base.utils import _var_names

from pymc_dpp._compiled.arrays import Floats, Ints, Numbers
from pymc_dpp._compiled.waiting import track
from pymc_dpp.distributions.selection.dependants import ITEMS
from pymc_dpp.distributions.subsets.base import IGNORED_POTENTIALS
from pymc_dpp.stats.draws import SubsetDraws
from pymc_dpp.stats.notes import ESTIMATES, FIXED_SIZE, FORCED, PRIOR, group_of, stats_by_name
from pymc_dpp.steps.subsets.methods import FROM_START

_BLOCK = 2**22
_BATCHES = 32
"""Of draws in a chain, whose means stand in for a dense series."""
_OWNER = "__item"
_DATA_GROUPS = ("observed_data", "posterior_predictive", "prior_predictive", "predictions")
_NOT_THE_PRIOR = (
    "The prior of `{}` and its Bayes factors are left out, since forward draws ignore the "
    "Potentials that bear on it ({}). Run `pm.sample` on the model without its likelihood, and "
    'store the draws: `idata["prior"] = that_run["posterior"]`.'
)


@dataclass(frozen=True)
class TraceQuery:
    """Which part of a trace to read, in ArviZ's usual arguments."""

    var_names: Any = None
    filter_vars: Any = None
    group: str = "posterior"
    coords: dict[str, Any] | None = None
    sample_dims: Any = None

    def dataset(self, dt: Any, name: str = "dt") -> xr.Dataset:
        if isinstance(dt, xr.Dataset | xr.DataArray):
            return dt if isinstance(dt, xr.Dataset) else dt.to_dataset(name=dt.name or "subset")
        if not isinstance(dt, xr.DataTree):
            raise TypeError(
                f"`{name}` must be a DataTree, as from `pm.sample()`, not {type(dt)}."
                + " Pass its trace, `fit.idata`." * hasattr(dt, "idata")
            )
        if self.group in dt.children:
            return dt[self.group].to_dataset()
        if dt.children:
            raise ValueError(f"`group` is {self.group!r}, but the groups are {list(dt.children)}.")
        return dt.to_dataset()

    def check_coords(self, dims: Any) -> None:
        if unknown := set(self.coords or ()) - set(dims):
            raise ValueError(
                f"`coords` names {min(unknown)!r}, but the dimensions are {list(dims)}."
            )

    def names(self, dataset: xr.Dataset) -> list[str]:
        self.check_coords(dataset.dims)
        try:
            names = _var_names(self.var_names, dataset, self.filter_vars)
        except KeyError:
            raise KeyError(
                f"`var_names` is {self.var_names!r}, but the variables are {list(dataset)}."
            ) from None
        return list(map(str, dataset if names is None else names))

    def dims(self, variable: xr.DataArray, pool_rows: bool = True) -> list[str]:
        """The sample dimensions. Data and their predictions pool their rows."""
        if pool_rows and self.sample_dims is None and self.group in _DATA_GROUPS:
            return list(variable.dims[:-1])
        dims = self.sample_dims or rcParams["data.sample_dims"]
        dims = [dims] if isinstance(dims, str) else list(dims)
        if missing := [dim for dim in dims if dim not in variable.dims]:
            raise ValueError(
                f"`sample_dims` holds {missing[0]!r}, but `{variable.name}` has {variable.dims}."
            )
        return dims

    def select(self, variable: xr.DataArray) -> xr.DataArray:
        """A single label keeps its dimension."""
        for dim, labels in (self.coords or {}).items():
            if dim in variable.dims:
                several = isinstance(labels, slice) or np.ndim(labels)
                try:
                    variable = variable.sel({dim: labels if several else [labels]})
                except KeyError:
                    raise KeyError(f"`coords` holds {labels!r}, which {dim!r} lacks.") from None
                if not variable.sizes[dim]:
                    raise ValueError(f"`coords` leaves nothing of {dim!r}.")
        return variable

    def draws_of(self, variable: xr.DataArray, most: int) -> Numbers:
        """At most that many, evenly spaced, along the first axis. No others are read."""
        variable = self.select(variable)
        dims = self.dims(variable, pool_rows=False)
        shape = [variable.sizes[dim] for dim in dims]
        picks = np.unique(np.linspace(np.prod(shape) - 1, 0, most).astype(np.int64))
        places = (xr.Variable("_pick", place) for place in np.unravel_index(picks, shape))
        picked = variable.variable.isel(dict(zip(dims, places, strict=True)))
        return np.asarray(picked.transpose("_pick", ...))

    def find(self, dt: Any, coefficients: bool = False) -> list[SubsetDraws]:
        """The variables that the steps marked, or else all integer vectors of 0s and 1s."""
        if isinstance(dt, SubsetDraws):
            return [dt]
        dataset = self.dataset(dt)
        names = self.names(dataset)
        if self.var_names is None:
            recorded = stats_by_name(dt)
            marked = [name for name in names if name + FROM_START in recorded]
            names = marked or [name for name in names if dataset[name].dtype.kind in "biu"]
        groups = _groups(dt) if coefficients else None
        return [draws for name in names for draws in self._read(dataset, name, groups)]

    def read(self, dt: Any, coefficients: bool = False) -> list[SubsetDraws]:
        """The same, where there must be one at least."""
        if found := self.find(dt, coefficients):
            return found
        raise ValueError(
            f"Among {self.names(self.dataset(dt))} in {self.group!r} there is no subset: an "
            "integer vector of 0s and 1s. For other variables, use ArviZ itself, as in "
            "`az.summary(idata)`."
        )

    def read_one(self, dt: Any) -> SubsetDraws:
        first, *others = self.read(dt)
        if others:
            raise ValueError(
                f"There are {len(others) + 1} subsets, such as `{first.name}` and "
                f"`{others[0].name}`. Choose one with `var_names` or `coords`, or pool a batch "
                "by adding its dimension to `sample_dims=['chain', 'draw']`."
            )
        return first

    def references(
        self, dt: Any, known: Sequence[SubsetDraws] = ()
    ) -> tuple[str, dict[str, SubsetDraws]]:
        """What to compare with, by name: the prior for a posterior, and data for predictions.

        It skips those of `known` whose prior inclusion the trace notes.
        """
        group = "prior" if self.group == "posterior" else "observed_data"
        applies = self.group == "posterior" or self.group.endswith("_predictive")
        if not applies or not (dataset := group_of(dt, group)):
            return group, {}
        coords = {
            dim: labels
            for dim, labels in (self.coords or {}).items()
            if dim in dataset.dims and dim not in rcParams["data.sample_dims"]
        }
        dims = self.sample_dims if group == "prior" else None
        other = replace(self, group=group, coords=coords, sample_dims=dims)
        noted = {draws.variable for draws in known if draws.prior is not None}
        names = [n for n in self.names(self.dataset(dt)) if n in dataset and n not in noted]
        for name in names.copy() if group == "prior" else ():
            if ignored := dataset[name].attrs.get(IGNORED_POTENTIALS):
                names.remove(name)
                if dataset[name].dtype.kind != "f":  # coefficients are not compared anyway
                    warnings.warn(_NOT_THE_PRIOR.format(name, ignored), stacklevel=3)
        return group, {d.name: d for name in names for d in other._read(dataset, name)}

    def _read(
        self, dataset: xr.Dataset, name: str, groups: dict[str, Ints] | None = None
    ) -> Iterator[SubsetDraws]:
        """One result per row of a batch, or none if the variable is not a subset.

        Coefficients are read if `groups` is given, with the items of those that have several.
        """
        whole = dataset[name]
        if whole.dtype.kind not in "biuf" or not whole.ndim:
            return
        dims = self.dims(whole)
        if len(dims) == whole.ndim:
            return
        variable = self.select(whole)
        if (members := _sparse(variable, dims)) is None:
            return
        *batch, items = (variable.get_index(dim) for dim in variable.dims if dim not in dims)
        tracked, read_batches, coefficients, owners = None, None, {}, {}
        for key, other in dataset.items():
            if other.attrs.get(ESTIMATES) == name:
                series = self.select(_laid_out_like(other, whole))
                tracked, read_batches = key, partial(_batch_means, series, dims)
            elif groups is not None and key in groups and not batch:
                other, own = self._grouped(other, groups[key], whole.get_index(items.name), items)
                if own is not None:
                    support = members[:, own.to_numpy()]
                    if (values := _sparse(other, dims, support)) is not None:
                        coefficients[key], owners[key] = values, own
            elif groups is not None and _could_be_coefficients(other, whole):
                twin = self.select(_laid_out_like(other, whole))
                if (values := _sparse(twin, dims, members)) is not None:
                    coefficients[key], owners[key] = values, pd.Series(np.arange(len(items)), items)
        included, prior = (variable.coords.get(name + note) for note in (FORCED, PRIOR))
        for number, place in enumerate(np.ndindex(*map(len, batch))):
            selection = {index.name: index[at] for index, at in zip(batch, place, strict=True)}
            part = slice(number * len(items), (number + 1) * len(items))
            yield SubsetDraws(
                name=f"{name}[{', '.join(map(str, selection.values()))}]" if batch else name,
                items=items,
                members=members[:, part],
                chains=variable.get_index(dims[0]) if len(dims) > 1 else pd.RangeIndex(1),
                coefficients={k: v[:, part] if batch else v for k, v in coefficients.items()},
                owners=owners,
                variable=name,
                selection=selection,
                is_whole=len(items) == whole.sizes[items.name],
                fixed_size=whole.attrs.get(FIXED_SIZE),
                included=None if included is None else included.to_numpy().astype(bool),
                prior=None if prior is None else prior.to_numpy(),
                tracked=tracked,
                read_batches=read_batches,
            )

    def _grouped(
        self, variable: xr.DataArray, groups: Ints, all_items: pd.Index, items: pd.Index
    ) -> tuple[xr.DataArray, pd.Series | None]:
        """The columns of the chosen items, and their items. None if they are another subset's."""
        dim = next((dim for dim in variable.dims if dim not in self.dims(variable)), None)
        if variable.sizes.get(dim) != len(groups) or groups.max() != len(all_items) - 1:
            return variable, None
        places = items.get_indexer(all_items)[groups]
        variable = self.select(variable.assign_coords({dim: variable[dim], _OWNER: (dim, places)}))
        if (kept := variable[_OWNER].to_numpy() >= 0).sum() < len(kept):
            variable = variable.isel({dim: kept})
        owners = pd.Series(variable[_OWNER].to_numpy(), variable.get_index(dim))
        return variable, owners if len(owners) else None


def as_share(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"`{name}` must lie between 0 and 1, but it is {value!r}.")
    return float(value)


def as_ci_prob(value: Any) -> float:
    return as_share(rcParams["stats.ci_prob"] if value is None else value, "ci_prob")


def _groups(dt: Any) -> dict[str, Ints]:
    """For a variable with `groups`, the model's data hold the position of each entry's item."""
    return {
        key.removesuffix(ITEMS): positions.to_numpy()
        for key, positions in group_of(dt, "constant_data").items()
        if key.endswith(ITEMS) and positions.ndim == 1 and positions.dtype.kind in "iu"
    }


def _could_be_coefficients(other: xr.DataArray, subset: xr.DataArray) -> bool:
    """Dimensions that the model did not name are paired by position."""
    if other.dtype.kind != "f" or other.shape != subset.shape or other.name == subset.name:
        return False
    pairs = zip(other.dims, subset.dims, strict=True)
    return all(
        own == theirs or (own.startswith(f"{other.name}_dim_") and theirs.startswith(subset.name))
        for own, theirs in pairs
    )


def _laid_out_like(other: xr.DataArray, subset: xr.DataArray) -> xr.DataArray:
    twin = other.rename(dict(zip(other.dims, subset.dims, strict=True)))
    return twin.assign_coords(subset.coords)  # a regression labels its own columns


def _batch_means(variable: xr.DataArray, dims: list[str]) -> tuple[Floats, Ints]:
    """By item, chain and batch of draws, with the batches' lengths."""
    total = int(np.prod([variable.sizes[dim] for dim in dims]))
    chains = variable.sizes[dims[0]] if len(dims) > 1 else 1
    length = total // chains
    count = min(_BATCHES, length)
    batch_of = np.arange(total) * count // length
    sums, start = np.zeros((chains * count, variable.size // total)), 0
    for block in blocks(variable, dims):
        batches, firsts = np.unique(batch_of[start : start + len(block)], return_index=True)
        for batch, rows in zip(batches, np.split(block, firsts[1:]), strict=True):
            sums[batch] += rows.sum(axis=0, dtype=float)
        start += len(block)
    lengths = np.bincount(batch_of[:length])
    return sums.T.reshape(-1, chains, count) / lengths, lengths


def _sparse(variable: xr.DataArray, dims: list[str], support: Any = None) -> Any:
    """Indicators with a row per draw, or values within `support`. None if they are neither."""
    parts, start = [], 0
    for block in blocks(variable, dims):
        nonzero = block != 0
        if support is None:
            part = scipy.sparse.csr_array(nonzero)
            if not (block[nonzero] == 1).all():
                return None
        else:
            part = support[start : start + len(block)].astype(float)
            part.data = block[part.nonzero()].astype(float)
            if np.count_nonzero(part.data) != np.count_nonzero(nonzero):
                return None
        parts.append(part)
        start += len(block)
    return scipy.sparse.vstack(parts, format="csr")


def blocks(variable: xr.DataArray, dims: list[str]) -> Iterator[Numbers]:
    """Blocks follow the chunks of a stored trace, so that none is decompressed twice."""
    if len(dims) < 2:
        for dim in ("_draw", "_chain")[len(dims) :]:
            variable, dims = variable.expand_dims(dim), [dim, *dims]
    chain, draw = dims[:2]
    width = int(np.prod([size for dim, size in variable.sizes.items() if dim not in dims]))
    per_draw = variable.size // (variable.sizes[chain] * variable.sizes[draw])
    chunk = variable.encoding.get("preferred_chunks", {}).get(draw, 1)
    step = max(_BLOCK // (per_draw * chunk), 1) * chunk
    places = list(np.ndindex(variable.sizes[chain], -(-variable.sizes[draw] // step)))
    for index, part in track(places, "Reading draws"):
        block = variable.variable.isel({chain: index, draw: slice(part * step, (part + 1) * step)})
        yield block.transpose(*dims[1:], ...).to_numpy().reshape(-1, width)
