"""The variables that only set slabs' widths, as the search for modes moves them."""

from itertools import product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType

from pymc_dpp._compiled.arrays import Ints, Numbers
from pymc_dpp.selection.slab import Slab
from pymc_dpp.steps.reader import PointFunction, Reader

_STEPS = np.outer([-1, 1], [0.5, 1, 1.5, 2, 2.5, 3, 4.5, 6, 8, 10]).ravel()
"""The changes that are tried, on a variable's unbounded scale."""


class Widths:
    def __init__(
        self, model: Any, variables: list[Any], keys: list[str], sigmas: Reader[list[Numbers]]
    ) -> None:
        """`keys` name the slabs' coefficients in a point, and `sigmas` reads their widths."""
        self._names = [model.rvs_to_values[rv].name for rv in variables]
        self._keys, self._read_sigmas = keys, sigmas
        self._log_prior = PointFunction([pt.as_tensor(model.logp(vars=variables))])

    def suited_to(
        self, point: PointType, members: Ints, slabs: list[Slab]
    ) -> tuple[PointType, float] | None:
        """Widths that suit the coefficients clearly better, and the change in their log-prior."""
        trials = [point]
        for name, step in product(self._names, _STEPS):
            value = np.array(point[name])
            value[_entries_of(members, value.shape, slabs)] += step
            trials.append(point | {name: value})
        if len(self._names) > 1:  # a width's own prior may have to widen with it
            trials += [
                point
                | {name: np.array(point[name] + step, point[name].dtype) for name in self._names}
                for step in _STEPS
            ]
        priors = np.array([self._log_prior(trial)[0] for trial in trials])
        columns = [slab.columns_of(members) for slab in slabs]
        totals = priors + [self._log_slabs(trial, columns) for trial in trials]
        best = totals.argmax()
        return (trials[best], priors[best] - priors[0]) if totals[best] > totals[0] + 1 else None

    def _log_slabs(self, point: PointType, columns: list[Ints]) -> float:
        """Up to a constant. A trial may have left the widths' range."""
        total = 0.0
        for key, sigma, own in zip(self._keys, self._read_sigmas(point), columns, strict=True):
            if not (sigma > 0).all():
                return -np.inf
            with np.errstate(over="ignore"):
                total -= (np.log(sigma) + (point[key] / sigma) ** 2 / 2)[own].sum()
        return total


def _entries_of(members: Ints, shape: tuple[int, ...], slabs: list[Slab]) -> Any:
    """The members' own, if there is one for each coefficient or item. Otherwise all."""
    for slab in slabs:
        if shape == slab.sigma.shape:
            return slab.columns_of(members)
        if slab.starts is not None and shape == slab.starts[1:].shape:
            return members
    return ...
