"""A model's terms as a compiled function of a law's points, with no transform in between."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType
from pytensor.graph.replace import graph_replace, vectorize_graph

from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp.ops.native.function import NativeCallback, NativeFunction
from pymc_dpp.ops.templates import SharedFunction
from pymc_dpp.steps.reader import Reader, as_list
from pymc_dpp.steps.terms import terms_on

type Row = tuple[int, ...]
"""The index of one set of points in a batch."""


def impossible_start(name: str) -> ValueError:
    return ValueError(
        f"The start of `{name}` has probability zero. Give possible points in `initvals`; "
        "`model.debug()` names the term."
    )


class PointTarget:
    """The terms that depend on the points. Their own density counts only `with_prior`."""

    def __init__(self, model: Any, variable: Any, with_prior: bool = False) -> None:
        value, transform = model.rvs_to_values[variable], model.rvs_to_transforms[variable]
        forward = points = value.type.clone(dtype="float64")(variable.name)
        backward, terms = value, terms_on(model, [variable], but=[variable])
        if transform is not None:
            forward = transform.forward(points, *variable.owner.inputs)
            backward = transform.backward(value, *variable.owner.inputs)
        forward = value.type.filter_variable(forward.astype(value.dtype))
        draws = pt.tensor(dtype="float64", shape=(None, *points.type.shape))
        self._forward = SharedFunction([vectorize_graph(forward, {points: draws})], [draws])
        self._backward = SharedFunction([backward.astype("float64")], [value])
        if with_prior:
            terms.append(model.logp(variable, jacobian=False))
        self._rest = None
        if terms:
            self._rest = NativeFunction(
                graph_replace(pt.add(0, *terms), {value: forward}), [points]
            )
        self.inputs = Reader(self._rest.inputs if self._rest else [], as_list)

    @property
    def has_terms(self) -> bool:
        return self._rest is not None

    def forward(self, draws: Floats) -> Numbers:
        """The transformed values of an array of draws."""
        return self._forward(draws)[0]

    def backward(self, value: Numbers) -> Floats:
        return np.array(self._backward(np.ascontiguousarray(value))[0], order="C")

    def bind(self, point: PointType, points: Floats, row: Row) -> tuple[NativeCallback, Floats]:
        """The terms, given the other variables, and the copy of a row that they read."""
        assert self._rest is not None
        callback = NativeCallback(self._rest, points, row, [], self.inputs(point))
        working: Any = callback.indicators
        working[:] = points[row]
        return callback, working
