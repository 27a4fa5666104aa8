"""The variables that only set slabs' widths, as the search for modes moves them."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType

from pymc_dpp._compiled.arrays import Ints
from pymc_dpp.selection.slab import Slab
from pymc_dpp.steps.reader import PointFunction

_STEPS = np.outer([-1, 1], [0.5, 1, 1.5, 2, 2.5, 3, 4.5, 6]).ravel()
"""The changes that are tried, on a variable's unbounded scale."""


class Widths:
    def __init__(self, model: Any, variables: list[Any], keys: list[str]) -> None:
        """`keys` name the slabs' coefficients in a point."""
        self._names, self._keys = [model.rvs_to_values[rv].name for rv in variables], keys
        self._log_prior = PointFunction([pt.as_tensor(model.logp(vars=variables))])

    def suited_to(
        self, point: PointType, members: Ints, slabs_at: Callable[[PointType], list[Slab]]
    ) -> tuple[PointType, float] | None:
        """Widths that suit the coefficients clearly better, and the change in their log-prior."""
        trials, slabs = [point], slabs_at(point)
        for name, step in product(self._names, _STEPS):
            value = point[name].copy()
            value[_entries_of(members, value.shape, slabs)] += step
            trials.append(point | {name: value})
        if len(self._names) > 1:  # a width's own prior may have to widen with it
            trials += [
                point | {n: np.array(point[n] + s, point[n].dtype) for n in self._names}
                for s in _STEPS
            ]
        priors = np.array([self._log_prior(trial)[0] for trial in trials])
        totals = priors + [self._log_slabs(trial, members, slabs_at(trial)) for trial in trials]
        best = totals.argmax()
        return (trials[best], priors[best] - priors[0]) if totals[best] > totals[0] + 1 else None

    def _log_slabs(self, point: PointType, members: Ints, slabs: list[Slab]) -> float:
        """Up to a constant."""
        terms = (
            (np.log(slab.sigma) + (point[key] / slab.sigma) ** 2 / 2)[slab.columns_of(members)]
            for key, slab in zip(self._keys, slabs, strict=True)
        )
        return -float(sum(map(np.sum, terms)))


def _entries_of(members: Ints, shape: tuple[int, ...], slabs: list[Slab]) -> Any:
    """Of a width for each coefficient or item, the others' would only leave their prior."""
    for slab in slabs:
        if shape == slab.sigma.shape:
            return slab.columns_of(members)
        if slab.starts is not None and shape == slab.starts[1:].shape:
            return members
    return ...
