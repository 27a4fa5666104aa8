"""What a mixture's trace says that does not depend on the numbering of its components."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymc_dpp._checks.inputs import as_count, as_floats, from_polars, is_default
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.waiting import track
from pymc_dpp.mixtures.rows import as_columns, weigh_rows
from pymc_dpp.stats.predict import as_frame, matched
from pymc_dpp.stats.reading import TraceQuery

_PARTS = ("_weights", "_means", "_covariances", "_clusters")
_MOST_CANDIDATES, _MOST_ROWS_COMPARED = 20, 2000


@dataclass(frozen=True)
class Components:
    """Those in use in one draw."""

    weights: Floats
    means: Floats
    covariances: Floats
    nu: float

    def weigh(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each component's probability for each row, and each row's log-density."""
        columns = as_columns(rows)
        shares, logs = weigh_rows(columns, self.weights, self.means, self.covariances, self.nu)
        return shares[:, : len(rows)], logs[: len(rows)]

    def along(self, axis: int) -> "Components":
        """The law of one column."""
        means, variances = self.means[:, [axis]], self.covariances[:, [axis]][:, :, [axis]]
        return Components(self.weights, means.copy(), variances.copy(), self.nu)


@dataclass(frozen=True)
class MixtureTrace:
    name: str
    data: pd.DataFrame
    counts: Ints
    """The number of clusters in every draw."""
    picked: Ints
    draws: list[Components]
    """Those that are picked, evenly spaced."""


def read_mixture(idata: Any, var_name: str | None, num_samples: Any) -> MixtureTrace:
    posterior = TraceQuery().dataset(idata, "idata")
    stems = [key.removesuffix(_PARTS[-1]) for key in posterior if key.endswith(_PARTS[-1])]
    names = [stem for stem in stems if all(stem + part in posterior for part in _PARTS)]
    if not names:
        raise ValueError(
            "`idata` lacks the weights, means, covariances and clusters of a RepulsiveMixture. For "
            "the number of points in a model of your own, use `plot_size`, or sum its subset."
        )
    name: Any = names[0] if var_name is None and len(names) == 1 else var_name
    if name not in names:
        raise ValueError(f"`var_name` must be one of {names}, not {var_name!r}.")
    if "observed_data" not in getattr(idata, "children", ()):
        raise ValueError("`idata` must be the whole result of `pm.sample`, with its observed data.")
    observed, counts = idata["observed_data"][name], posterior[name + "_clusters"]
    columns = posterior[name + "_means"].get_index(posterior[name + "_means"].dims[-1])
    values = observed.to_numpy().reshape(-1, len(columns))
    data = pd.DataFrame(
        values, observed.get_index(observed.dims[0]).rename(None), columns.rename(None)
    )
    places = np.linspace(0, counts.size - 1, as_count(num_samples, "num_samples"))
    picked, draws = np.unique(places.round().astype(np.int64)), []
    keys = [name + part for part in (*_PARTS[:3], "_nu") if name + part in posterior]
    variables = [posterior[key].variable for key in keys]
    for place in zip(*np.unravel_index(picked, counts.shape), strict=True):
        weights, means, covariances, *nu = (v[place].to_numpy().astype(float) for v in variables)
        used = weights > 0
        degrees = float(nu[0]) if nu else np.inf
        draws.append(Components(weights[used], means[used], covariances[used], degrees))
    return MixtureTrace(str(name), data, counts.to_numpy().ravel(), picked, draws)


@dataclass(frozen=True, repr=False)
class Clusters:
    """The result of `clusters`."""

    number: pd.Series
    """The probability of each number of clusters."""
    labels: pd.Series
    """Each row's most probable cluster."""
    certainty: pd.Series
    """The probability of that cluster."""
    table: pd.DataFrame
    """A row for each cluster: its rows, weight, and mean and spread along each column."""
    trace: MixtureTrace
    _matches: list[Ints]

    def __repr__(self) -> str:
        likely = self.number[self.number >= 0.005]
        chances = ", ".join(f"{k}: {chance:.2f}" for k, chance in likely.items())
        return f"Probabilities of the number of clusters: {chances}\n{self.table.round(3)!r}"

    def probabilities(self, rows: Any = None) -> pd.DataFrame:
        """Each cluster's probability for each new row, or else for each row of the data.

        A table's columns are matched by name, and an array's by position.
        """
        values, index = self._rows(rows)
        chances = _probabilities(self.trace.draws, self._matches, values, len(self.table))
        return pd.DataFrame(chances.T, index, self.table.index)

    def log_density(self, rows: Any = None) -> pd.Series:
        """The log of the posterior predictive density at each row, matched in the same way."""
        values, index = self._rows(rows)
        total = np.full(len(values), -np.inf)
        for draw in track(self.trace.draws, "Scoring rows"):
            total = np.logaddexp(total, draw.weigh(values)[1])
        return pd.Series(total - np.log(len(self.trace.draws)), index, name="log_density")

    def _rows(self, rows: Any) -> tuple[Floats, pd.Index]:
        rows, columns = from_polars(rows), self.trace.data.columns
        if rows is None:
            rows = self.trace.data
        elif len(columns) == 1:
            rows = self._as_column(rows)
        values, index = matched(rows, columns, "rows")
        return as_floats(values, "rows", ndim=2), index

    def _as_column(self, rows: Any) -> Any:
        """A vector serves for a single column, and so does any column for one that had no name."""
        columns = self.trace.data.columns
        is_named = not is_default(columns) and columns[0] != self.trace.name.rpartition("::")[2]
        if isinstance(rows, pd.Series):
            is_row = is_named and isinstance(columns[0], str) and columns[0] in rows.index
            return rows if is_row and rows.name != columns[0] else rows.to_frame(columns[0])
        # `as_frame` would take an Arrow or xarray vector for one row, and [] for no records.
        is_vector = np.ndim(rows) == 1 and (hasattr(rows, "to_pandas") or not len(rows))
        table = rows if is_vector else as_frame(rows)
        if not isinstance(table, pd.DataFrame):
            return np.asanyarray(table).reshape(-1, 1) if np.ndim(table) < 2 else table
        return table if is_named or table.shape[1] != 1 else table.set_axis(columns, axis=1)


def clusters(idata: Any, *, var_name: str | None = None, num_samples: int = 400) -> Clusters:
    """The number of clusters of a `RepulsiveMixture`, one best partition, and its certainty.

    Among the draws with the most probable number of clusters, the one whose partition is closest
    to all draws' (by Binder's loss) names the clusters. Each draw's components are then matched
    to those by the rows that they share. No matrix of all pairs of rows is formed.

    Parameters
    ----------
    idata : DataTree
        From `pm.sample`, or saved and opened again.
    var_name : str, optional
        The mixture's name. Needed if the trace has several.
    num_samples : int
        The draws to use, evenly spaced. `number` uses them all.

    Returns
    -------
    Clusters
        It has `number`, `labels`, `certainty` and `table`, in which the clusters are numbered from
        0 along the first column. `probabilities(rows)` and `log_density(rows)` take new rows.
        A trace holds as text an index of several levels, periods, `date` objects or times with a
        zone, so assign `labels.to_numpy()` to such a table.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> y = np.random.default_rng(0).normal(np.repeat([0, 8], [60, 40]))
    >>> with pm.Model():
    ...     _ = dpp.RepulsiveMixture("y", observed=y)
    ...     idata = pm.sample(200, tune=200, cores=1, random_seed=0, quiet=True)
    >>> found = dpp.clusters(idata)
    >>> found.table["rows"].tolist()
    [60, 40]
    >>> found.probabilities([-1, 7]).round(1).to_numpy().tolist()
    [[1.0, 0.0], [0.0, 1.0]]

    References
    ----------
    Binder, D. A. (1978). Bayesian cluster analysis. *Biometrika* 65(1), 31–38.
    """
    trace = read_mixture(idata, var_name, num_samples)
    rows, index = np.array(trace.data, order="C"), trace.data.index
    if not len(rows):
        raise ValueError(f"`{trace.name}` has no rows, and so no clusters.")
    number = pd.Series(np.bincount(trace.counts)[1:] / len(trace.counts), name="probability")
    number.index = pd.RangeIndex(1, len(number) + 1, name="clusters")
    labels = _central_partition(trace, rows, number.idxmax())
    while True:  # until each cluster is the most probable one for some row
        labels = _in_order(labels, rows)
        count = int(labels.max()) + 1
        draws = track(trace.draws, "Matching clusters")
        overlaps = [_overlap(draw.weigh(rows)[0], labels) for draw in draws]
        matches = list(map(_match, overlaps))
        chances = _probabilities(trace.draws, matches, rows, count)
        labels = chances.argmax(axis=0)
        if len(np.unique(labels)) == count:
            break
    table = _table(trace, overlaps, matches)
    table.insert(0, "rows", np.bincount(labels))
    certainty = pd.Series(chances.max(axis=0).clip(max=1.0), index, name="certainty")
    labelled = pd.Series(labels, index, name="cluster")
    return Clusters(number, labelled, certainty, table, trace, matches)


def _in_order(labels: Ints, rows: Floats) -> Ints:
    labels = np.unique(labels, return_inverse=True)[1]
    return np.argsort(np.argsort(np.bincount(labels, rows[:, 0]) / np.bincount(labels)))[labels]


def _overlap(shares: Floats, labels: Ints) -> Floats:
    """The rows that each component and each cluster are expected to have in common."""
    return np.array([np.bincount(labels, share) for share in shares])


def _central_partition(trace: MixtureTrace, rows: Floats, number: int) -> Ints:
    """Binder's loss counts the pairs on which partitions differ: Σ n_a² + Σ n_b² - 2 Σ n_ab²."""
    misses = np.abs(trace.counts[trace.picked] - number)
    nearest = np.flatnonzero(misses == misses.min())
    candidates = nearest[:: -(-len(nearest) // _MOST_CANDIDATES)]
    some = rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS_COMPARED]]
    shares = np.vstack([draw.weigh(some)[0] for draw in trace.draws])

    def loss(candidate: int) -> float:
        own = trace.draws[candidate].weigh(some)[0]
        members = (own == own.max(axis=0)).astype(float)
        agreement = np.square(shares @ members.T).sum() / len(trace.draws)
        return float(np.square(members.sum(axis=1)).sum() - 2 * agreement)

    return trace.draws[min(candidates, key=loss)].weigh(rows)[0].argmax(axis=0)


def _match(overlap: Floats) -> Ints:
    """Each component's cluster: one to one where possible, and else the one it most overlaps."""
    match = overlap.argmax(axis=1)
    components, partners = scipy.optimize.linear_sum_assignment(overlap, maximize=True)
    # A component left over is not given a cluster with which it has next to nothing in common.
    is_real = overlap[components, partners] >= 0.5 * overlap[components].max(axis=1)
    match[components[is_real]] = partners[is_real]
    return match


def _probabilities(
    draws: list[Components], matches: list[Ints], rows: Floats, count: int
) -> Floats:
    chances = np.zeros((count, len(rows)))
    for draw, match in zip(track(draws, "Classifying rows"), matches, strict=True):
        for cluster, share in zip(match, draw.weigh(rows)[0], strict=True):
            chances[cluster] += share
    return chances / len(draws)


def _table(trace: MixtureTrace, overlaps: list[Floats], matches: list[Ints]) -> pd.DataFrame:
    """A cluster that a draw divides has the moments of its parts, weighted by their rows."""
    count, columns = overlaps[0].shape[1], trace.data.columns
    weights, seen = np.zeros(count), np.zeros((count, 1))
    means, spreads = np.zeros((2, count, len(columns)))
    for draw, overlap, match in zip(trace.draws, overlaps, matches, strict=True):
        weights += np.bincount(match, draw.weights, count) / len(trace.draws)
        parts = (match == np.arange(count)[:, None]) * overlap.sum(axis=1)
        held = parts.sum(axis=1, keepdims=True)
        parts, presence = parts / np.where(held > 0, held, 1.0), held.clip(max=1.0)
        centres = parts @ draw.means
        squares = draw.covariances.diagonal(axis1=1, axis2=2) + (draw.means - centres[:, None]) ** 2
        seen += presence
        means += presence * centres
        spreads += presence * np.sqrt((parts[..., None] * squares).sum(axis=1))
    endings = [f"[{column}]" for column in columns] if len(columns) > 1 else [""]
    names = ["weight", *(kind + ending for kind in ("mean", "sd") for ending in endings)]
    index = pd.RangeIndex(count, name="cluster")
    return pd.DataFrame(np.column_stack([weights, means / seen, spreads / seen]), index, names)
