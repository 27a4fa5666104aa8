"""An intensity that varies over a window, as graphs."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy
from pytensor.compile import Mode
from pytensor.graph.basic import Constant, equal_computations
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from pymc_dpp._checks.inputs import is_symbolic
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.memo import PicklesLightly
from pymc_dpp.ops.graphs import evaluate, is_fixed, present_shape
from pymc_dpp.points.spatial.likelihood import MOST_COEFFICIENTS, LogLinear, log_of
from pymc_dpp.points.spatial.process import as_of_now, checked_intensities
from pymc_dpp.points.spatial.quadrature import Probes

UNCOMPILED = Mode("py", None)
_TINY, _MOST_ENTRIES = 1e-9, 200


class Trend(PicklesLightly):
    """A user's function from points to intensities, and the variables that it reads.

    It is given arrays wherever the points are known, so that it can look covariates up in NumPy.
    """

    recomputed = ("_on_probes", "_anywhere")

    def __init__(self, function: Any, probes: Probes) -> None:
        self._function, self.probes = as_of_now(function), probes
        self._witness, second = self._call(probes.points[:3]), self._call(probes.points[:3])
        # What two calls share existed before them.
        older = set(ancestors([second]))
        found = ancestors([self._witness], blockers=older)
        self.inputs = [v for v in found if v in older and not isinstance(v, Constant)]

    def at(self, points: Any, inputs: Any) -> Any:
        """A graph for an array or a tensor of points, with `inputs` in place of the variables."""
        if not equal_computations([self._call(self.probes.points[:3])], [self._witness]):
            raise ValueError(
                "`intensity` no longer gives what it gave when the model was built: something "
                "that it reads has changed. Bind a copy of that as a default argument, or use "
                "`pm.Data`."
            )
        own = [old.type.filter_variable(new) for old, new in zip(self.inputs, inputs, strict=True)]
        return graph_replace(
            self._call(points), dict(zip(self.inputs, own, strict=True)), strict=False
        )

    def on_probes(self, values: Any) -> Floats:
        return checked_intensities(self._on_probes(*values), self.probes.points)

    def evaluate(self, points: Floats, values: Any) -> Floats:
        if self._anywhere:
            return checked_intensities(self._anywhere(points, *values), points)
        return checked_intensities(self._compile(points)(*values), points)

    def as_log_linear(self, inputs: Any) -> LogLinear | None:
        """The linear family that the random inputs reach, if each adds its own term to the log.

        It is only a guess, which `Likelihood` checks at each call.
        """
        values, entries = [], []
        for old, new in zip(self.inputs, inputs, strict=True):
            shape: Any = present_shape(old)
            if is_fixed(new):
                values.append(np.array(evaluate(new), old.dtype))
            elif None in shape or new.dtype != old.dtype:
                return None
            else:
                values.append(value := np.full(shape, _TINY, old.dtype))
                entries += [(value, index) for index in range(value.size)]
        if len(entries) > _MOST_ENTRIES:
            return None
        with np.errstate(all="ignore"):
            offset, columns = log_of(self._on_probes(*values)), []
            for value, index in entries:
                for step in 1, 1e-3, 1e-6:  # a coefficient of map coordinates is small
                    value.flat[index] = step
                    change = log_of(self._on_probes(*values)) - offset
                    if (size := abs(change).max()) < 100:
                        columns.append(change / (size or 1))
                        break
                value.flat[index] = _TINY
        if len(columns) < len(entries):
            return None
        directions = scipy.linalg.orth(np.transpose(columns), 1e-9)
        is_few = 0 < directions.shape[1] <= MOST_COEFFICIENTS
        return LogLinear(offset, directions) if is_few else None

    def _call(self, points: Any) -> Any:
        if not is_symbolic(points):
            values: Any = self._function(points.copy()) if len(points) else 0.0
            if not is_symbolic(values):
                return pt.as_tensor(checked_intensities(values, points))
            checked_intensities(np.ones([n or len(points) for n in values.type.shape]), points)
        else:
            try:
                values = pt.as_tensor(self._function(points))
            except Exception as error:
                raise TypeError(
                    "These points are a tensor, so `intensity` must be written in PyTensor "
                    "throughout. To look covariates up in NumPy, pass `observed` as an array."
                ) from error
        return values.astype("float64").ravel() + pt.zeros(points.shape[0], "float64")

    def _compile(self, points: Any) -> Any:
        inputs = [variable.type() for variable in self.inputs]
        arguments = [points] * is_symbolic(points) + inputs
        return pytensor.function(
            arguments, self.at(points, inputs), UNCOMPILED, on_unused_input="ignore"
        )

    @cached_property
    def _on_probes(self) -> Any:
        return self._compile(self.probes.points)

    @cached_property
    def _anywhere(self) -> Any:
        """One function for all draws, if the user's takes a tensor."""
        try:
            return self._compile(
                pt.tensor(dtype="float64", shape=(None, self.probes.points.shape[1]))
            )
        except TypeError:
            return None
