"""Draws of one subset, held sparsely."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from arviz_stats.base import array_stats

from pymc_dpp._checks.inputs import as_count
from pymc_dpp._checks.labels import as_items
from pymc_dpp._compiled.arrays import Bools, Floats, Ints, row_blocks

FEWEST_DRAWS = 4
"""That ArviZ needs in a chain for ESS and R-hat."""


@dataclass(eq=False, repr=False)
class SubsetDraws:
    """Subsets with probabilities: the draws of some chains, or every subset of an exact law."""

    name: str
    items: pd.Index
    members: Any
    """Sparse indicators with a row per draw, chain after chain."""
    chains: pd.Index = field(default_factory=lambda: pd.RangeIndex(1))
    probabilities: Floats | None = None
    """Of each row, if the law is exact."""
    coefficients: dict[str, Any] = field(default_factory=dict)
    """The variables that are 0 outside the subset: a row per draw, stored where it is in."""
    owners: dict[str, pd.Series] = field(default_factory=dict)
    """For each of those, the position of each column's item, by the column's label."""
    variable: str = ""
    selection: dict[str, Any] = field(default_factory=dict)
    """Its place in a batch."""
    is_whole: bool = True
    """False if `coords` left out some items."""
    fixed_size: bool | None = None
    """Whether the model fixes it, if the trace notes that."""
    included: Bools | None = None
    """The items in `include`, if the trace notes any."""
    prior: Floats | None = None
    """The prior's inclusion probabilities, if the trace notes them."""
    tracked: str | None = None
    """The variable that `track_inclusion` added, whose draws are Rao-Blackwellised estimates."""
    read_batches: Callable[[], tuple[Floats, Ints]] | None = None
    """Its means by item, chain and batch of draws, and the batches' lengths."""

    def __repr__(self) -> str:
        return f"{self.members.shape[0]:,} subsets of `{self.name}`, with\n{self.inclusion!r}"

    @property
    def shape(self) -> tuple[int, int]:
        """Chains, and draws in each."""
        return len(self.chains), self.members.shape[0] // len(self.chains)

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.members.indptr).astype(np.int64)

    @cached_property
    def inclusion(self) -> pd.Series:
        """P(i ∈ S) for each item i."""
        if self.probabilities is None:  # counts are divided last, so that "always" is exactly 1
            shares = self.members.sum(axis=0) / self.members.shape[0]
        else:
            shares = (self.probabilities @ self.members).clip(max=1.0)
        return pd.Series(shares, self.items, name="inclusion")

    @property
    def size_probabilities(self) -> pd.Series:
        """The probability of each size from 0 to M."""
        totals = np.bincount(self.sizes, self.probabilities, len(self.items) + 1)
        return pd.Series(totals / totals.sum(), name="probability").rename_axis("size")

    @cached_property
    def chain_inclusion(self) -> Floats:
        """One row per chain."""
        chains, draws = self.shape
        by_chain = scipy.sparse.kron(scipy.sparse.eye_array(chains), np.ones((1, draws)), "csr")
        return (by_chain @ self.members).toarray() / draws

    @cached_property
    def forced(self) -> Bools:
        """The items that the model puts in, whatever the data say."""
        if self.probabilities is not None:
            return np.asarray(self.members.sum(axis=0) == self.members.shape[0])
        return np.zeros(len(self.items), dtype=bool) if self.included is None else self.included

    @cached_property
    def _batches(self) -> tuple[Floats, Ints] | None:
        return None if self.read_batches is None else self.read_batches()

    @cached_property
    def estimate(self) -> pd.Series:
        """Of P(i ∈ S), as good as the trace allows. `inclusion` only counts draws."""
        if self._batches is None:
            return self.inclusion
        shares = self._chain_means().mean(axis=0).clip(0.0, 1.0)
        return pd.Series(shares, self.items, name="inclusion")

    @property
    def chain_estimates(self) -> Floats:
        return self._chain_means().clip(0.0, 1.0)

    def _chain_means(self) -> Floats:
        if self._batches is None:
            return self.chain_inclusion
        means, lengths = self._batches
        return np.asarray(means @ lengths / lengths.sum()).T

    @cached_property
    def estimate_errors(self) -> pd.DataFrame:
        """The MCSE of `estimate`, beside the indicators' ESS and R-hat."""
        if self._batches is None or self.shape[1] < FEWEST_DRAWS:
            return self.errors
        means, _ = self._batches
        spreads = means.std(axis=(1, 2), ddof=1)
        moving = np.flatnonzero(spreads)
        if len(moving):  # ArviZ takes a series of tiny values for a constant
            spreads[moving] /= np.sqrt(ess_of(means[moving] / spreads[moving, None, None]))
        return self.errors.assign(mcse=spreads)

    @property
    def variables(self) -> set[str]:
        """All that these draws were read from."""
        return {self.variable, *self.coefficients, *([self.tracked] if self.tracked else [])}

    def events(self, items: pd.Index, happened: Any) -> "SubsetDraws":
        """The same draws, with other events in the place of the items."""
        return SubsetDraws(self.name, items, happened, self.chains, self.probabilities)

    def pick(self, items: Any, top: int | None, forced: bool = True) -> Ints:
        """The named items, or else the `top` most probable, in the model's order."""
        if items is not None:
            return some_items(items, len(self.items), self.items)
        ranked = np.argsort(-self.estimate.to_numpy(), kind="stable")
        if not forced and not self.forced.all():
            ranked = ranked[~self.forced[ranked]]
        return np.sort(ranked[: None if top is None else as_count(top, "top")])

    @cached_property
    def by_item(self) -> Any:
        return self.members.tocsc()

    def per_item(self, statistic: Callable[[Floats], Floats], positions: Ints) -> Floats:
        """A statistic of each item's (chain, draw) indicators, which are dense a few at a time."""
        values = np.empty(len(positions))
        for part in row_blocks(len(positions), self.members.shape[0]):
            series = self.by_item[:, positions[part]].T.toarray().astype(float)
            values[part] = statistic(series.reshape(-1, *self.shape))
        return values

    @cached_property
    def errors(self) -> pd.DataFrame:
        """ArviZ's MCSE, ESS and R-hat. An item that never moves has none of them."""
        table = pd.DataFrame(np.nan, self.items, ["mcse", "ess", "r_hat"])
        if self.probabilities is not None:
            return table.assign(mcse=0.0)
        inclusion = self.inclusion.to_numpy()
        variances = inclusion * (1 - inclusion)
        moving = np.flatnonzero(variances)
        if self.shape[1] >= FEWEST_DRAWS:
            table.iloc[moving, 1] = self.per_item(ess_of, moving)
            if len(self.chains) > 1:
                table.iloc[moving, 2] = self.per_item(r_hat_of, moving)
            total = self.members.shape[0]
            table["mcse"] = np.sqrt(variances * total / (total - 1) / table["ess"])
        return table


def some_items(items: Any, n_items: int, labels: pd.Index | None) -> Ints:
    if not len(positions := as_items(items, "items", n_items, labels)):
        raise ValueError("`items` must name at least one item.")
    return positions


def ess_of(series: Floats) -> Any:
    """On indicators this is also the bulk ESS, since their ranks are affine in them."""
    return array_stats.ess(series, method="mean")


def r_hat_of(series: Floats) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):  # infinite if no chain moves
        return array_stats.rhat(series, method="split")
