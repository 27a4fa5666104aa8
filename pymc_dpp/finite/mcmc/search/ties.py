"""Sets of items that the rest of a model lets change only together, such as a factor's dummies."""

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Bools, Floats, Ints, Subsets
from pymc_dpp.finite.mcmc.target import Target

_BARRIER = 6.0
"""In nats. An item is held if changing it alone costs this much."""
_MOST_HELD, _LONGEST_RUN = 2000, 64
_WORK = 2e8
"""Nanoseconds, roughly, for each kind of trial."""


def tied_sets(target: Target, members: Ints, free: Bools) -> list[Ints]:
    """It tries the held items that one part of the graph reads together, then runs of the rest."""
    rest = target.rest
    if rest is None or (calls := int(_WORK / (1e3 + rest.cost))) < free.sum():
        return []
    [here], inside = target.log_rest(Subsets.single(members)), set(members.tolist())

    def changes(sets: list[set[int]]) -> Floats:
        flipped = [np.fromiter(inside ^ one, np.int64) for one in sets]
        return target.probe_rest(Subsets.from_list(flipped)) - here

    singles, ties = np.zeros(len(free)), list[set[int]]()
    singles[free] = changes([{item} for item in np.flatnonzero(free).tolist()])
    held = np.flatnonzero(singles < -_BARRIER)
    if not 1 < len(held) <= _MOST_HELD:
        return []

    def keep_the_least(trials: list[set[int]]) -> None:
        trials = sorted(trials, key=len)[:calls]
        for trial, change in zip(trials, changes(trials), strict=True):
            is_easier = change > singles[list(trial)].max() + _BARRIER / 2
            if is_easier and not any(tie <= trial for tie in ties):
                ties.append(trial)

    keep_the_least([set(held[row].tolist()) for row in _linked(rest.readers(members, held))])
    left = sorted(set(held.tolist()).difference(*ties))
    lengths = range(2, min(len(left), _LONGEST_RUN, calls // max(len(left), 1)) + 1)
    keep_the_least([set(left[i : i + n]) for n in lengths for i in range(len(left) - n + 1)])
    return [np.array(sorted(tie)) for tie in ties]


def _linked(readers: Bools) -> Bools:
    """The rows, and the groups that rows of two items chain together."""
    counts = readers.sum(axis=1)
    pairs = scipy.sparse.csr_array(readers[counts == 2].astype(float))
    count, groups = scipy.sparse.csgraph.connected_components(pairs.T @ pairs)
    rows = np.unique(np.vstack([readers, groups == np.arange(count)[:, None]]), axis=0)
    return rows[rows.sum(axis=1) > 1]
