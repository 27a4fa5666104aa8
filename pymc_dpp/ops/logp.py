"""The log-probability of subsets and its gradients, by a call to the frozen process.

It serves laws that never change, and those for which `ops/subsets` has no graph.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type, grad_not_implemented, pullback
from pytensor.graph.basic import Apply, Constant

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._compiled.arrays import Floats, Numbers, Subsets
from pymc_dpp._compiled.memo import Memo
from pymc_dpp.finite.density import Density
from pymc_dpp.finite.processes.base import FiniteProcess
from pymc_dpp.ops.builder import ProcessBuilder, Selector
from pymc_dpp.ops.graphs import is_fixed
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.subsets.laws import graph_logp, has_graph
from pymc_dpp.ops.subsets.routine import apart

_IN_A_STEP = ContextVar("in_a_step", default=False)


@contextmanager
def up_to_a_constant() -> Iterator[None]:
    """Inside a step, a free subset's prior may leave out a costly, constant normaliser."""
    token = _IN_A_STEP.set(True)
    try:
        yield
    finally:
        _IN_A_STEP.reset(token)


def subset_logp(builder: ProcessBuilder, value: Any, tensors: Any) -> Any:
    """Constant data stay out of the graph, which would scan and hash them again and again."""
    value = pt.as_tensor(value)
    fixed = [is_fixed(tensor) for tensor in tensors]
    learnt = not all(fixed[: builder.n_kernel_parts])
    if not isinstance(value, Constant):
        is_prior = builder.name is not None and value.owner is None and not is_fixed(value)
        optional = is_prior and builder.has_costly_normaliser and all(fixed)
        return SubsetLogp(builder, None, learnt, optional)(value, *tensors)
    stand_in = pt.constant(np.empty((*value.data.shape[:-1], 0), dtype=np.int64))
    return SubsetLogp(builder, np.asarray(value.data), learnt)(stand_in, *tensors)


class Tally:
    """Observed subsets, each distinct one scored once.

    It keeps the last minors, so that a change of scale or quality does not redo them.
    """

    def __init__(self, rows: Numbers) -> None:
        self._invalid = ((rows != 0) & (rows != 1)).any(axis=1)
        first = self._positions = np.arange(len(rows))
        if len(rows) > 1:
            packed = np.ascontiguousarray(np.packbits(rows == 1, axis=1))
            keys = packed.view(f"V{packed.shape[1]}").ravel()
            _, first, self._positions = np.unique(keys, return_index=True, return_inverse=True)
        self._distinct = Subsets.from_indicators(rows[first])
        self._last: tuple[Density, Floats, Floats] | None = None

    def _scores(self, density: Density) -> Floats:
        last = self._last
        if last is None or last[0] is not density:
            same = (
                last is not None
                and last[0].minors is density.minors
                and last[0].largest == density.largest
            )
            minors = last[1] if last and same else density.log_minors(self._distinct)
            last = self._last = (
                density,
                minors,
                density.logp(self._distinct, minors, normalised=False),
            )
        return last[2]

    def log_weights(self, density: Density) -> Floats:
        """Each row's log-probability, but for the normaliser."""
        return np.where(self._invalid, -np.inf, self._scores(density)[self._positions])

    def impossible(self, density: Density) -> Subsets:
        return self._distinct.take(self._scores(density) == -np.inf)

    def possible(self, density: Density, weights: Floats) -> tuple[Subsets, Floats]:
        """The distinct subsets that have a probability, with the total weight of each."""
        kept = self._scores(density) > -np.inf
        return self._distinct.take(kept), np.bincount(self._positions, weights, len(kept))[kept]


class SubsetLogp(HostOp):
    """(indicators, *arguments) -> logp. It is -inf wherever the arguments define no law.

    Constant `rows` take the place of the indicators.

    Under a `learnt` kernel, a subset lost to rounding is an error, since -inf would cut off the
    posterior of the kernel's parameters. An `optional` normaliser is one that no step needs.
    """

    def __init__(
        self, builder: ProcessBuilder, rows: Numbers | None, learnt: bool, optional: bool = False
    ) -> None:
        self.builder, self._rows, self._learnt, self._optional = builder, rows, learnt, optional
        self._last, self._tallies = Memo[Numbers](), dict[Selector, Memo[Tally]]()
        self._core_ndims = [1, *map(len, builder.variables.values())]

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(x) for x in inputs]
        pairs = zip(tensors, self._core_ndims, strict=True)
        batches = [pt.tensor(shape=x.type.shape[: x.ndim - ndim]) for x, ndim in pairs]
        return Apply(
            self, tensors, [pt.tensor(dtype="float64", shape=pt.add(0, *batches).type.shape)]
        )

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        batches = [
            [
                1 if fixed else length
                for length, fixed in zip(shape, x.type.broadcastable, strict=True)
            ][: x.ndim - ndim]
            for shape, x, ndim in zip(shapes, node.inputs, self._core_ndims, strict=True)
        ]
        return [pt.broadcast_shape(*batches, arrays_are_shapes=True)]

    def compute(self, indicators: Numbers, *values: Numbers) -> list[Any]:  # type: ignore[override]
        normalised = not (self._optional and _IN_A_STEP.get())
        logp = partial(self._logp, indicators, values, normalised)
        if values or indicators.ndim > 1:
            return [logp()]
        # NUTS asks again at each leapfrog step of other variables.
        return [self._last.get([indicators, normalised], logp).copy()]

    def _logp(self, indicators: Numbers, values: Any, normalised: bool) -> Numbers:
        result = np.full(batch := self.batch_shape(indicators, values), -np.inf)
        for _, part, process, tally in self.groups(indicators, values, batch):
            density = process.density
            logp = tally.log_weights(density) - (density.normaliser() if normalised else 0.0)
            if self._learnt:
                process.solver.require_resolved_sizes()
            if self._learnt and logp.min(initial=0.0) == -np.inf:
                density.require_resolved(tally.impossible(density))
            result[part] = logp.reshape(result[part].shape)
        return result

    def batch_shape(self, indicators: Numbers, values: Any) -> tuple[int, ...]:
        rows = (indicators if self._rows is None else self._rows).shape[:-1]
        return np.broadcast_shapes(rows, self.builder.batch_shape(values)) if values else rows

    def groups(
        self, indicators: Numbers, values: Any, batch: tuple[int, ...]
    ) -> Iterator[tuple[Selector, Selector, FiniteProcess, Tally]]:
        """Each batch of the arguments that defines a law, with the rows that it covers."""
        indicators = indicators if self._rows is None else self._rows
        n_items = indicators.shape[-1]
        if indicators.shape[:-1] != batch:
            indicators = np.broadcast_to(indicators, (*batch, n_items))
        for index, part in self.builder.groups(values, len(batch)):
            try:
                process = self.builder.process(values, index)
            except NoSuchLaw:
                continue
            if n_items != process.n_items:
                raise ValueError(f"A subset has {n_items} indicators for {process.n_items} items.")
            yield index, part, process, self._tally(index, indicators[part])

    def _tally(self, index: Selector, rows: Numbers) -> Tally:
        """It is kept for as long as the rows stay the same."""
        key: list[Any] = [rows.shape]
        if self._rows is None:
            key += [np.packbits(rows == 1), np.packbits(rows == 0)]
        memo = self._tallies.setdefault(index, Memo())
        return memo.get(key, lambda: Tally(rows.reshape(-1, rows.shape[-1])))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], *([name not in self.builder.discrete] for name in self.builder.variables)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """One graph for each argument, so none runs unasked. A kernel's needs the law's graph."""
        builder, gradients = self.builder, [disconnected_type()]
        for position, name in enumerate(builder.variables, 1):
            if name in builder.discrete:
                gradients.append(disconnected_type())
            elif has_graph(builder, inputs[1:]):  # so the gradient is in `pm.Data`
                gradients += apart(partial(self._by_graph, position), [*cotangents, *inputs])
            elif position <= builder.n_kernel_parts:
                gradients.append(grad_not_implemented(self, position, inputs[position]))
            else:
                gradients.append(SubsetGradient(self, position - 1)(*cotangents, *inputs))
        return gradients

    def _by_graph(self, position: int, cotangent: Any, *inputs: Any) -> list[Any]:
        value = inputs[0] if self._rows is None else pt.constant(self._rows)
        logp = graph_logp(self.builder, value, inputs[1:])
        return [pullback(logp, inputs[position], cotangent, disconnected_inputs="ignore")]


class SubsetGradient(HostOp):
    """(cotangent, indicators, *arguments) -> the gradient in one argument that is no kernel.

    It sums over the observed subsets, so none costs more than its own size.
    """

    __props__ = ("logp", "position")

    def __init__(self, logp: SubsetLogp, position: int) -> None:
        self.logp, self.position = logp, position

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(x) for x in inputs]
        own = tensors[2 + self.position]
        dtype = own.dtype if own.dtype.startswith("float") else "float64"
        return Apply(self, tensors, [own.type.clone(dtype=dtype)()])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[2 + self.position]]

    def compute(self, cotangent: Numbers, indicators: Numbers, *values: Numbers) -> list[Any]:  # type: ignore[override]
        builder, batch = self.logp.builder, self.logp.batch_shape(indicators, values)
        name, total = list(builder.variables)[self.position], np.zeros(values[self.position].shape)
        for index, part, process, tally in self.logp.groups(indicators, values, batch):
            weights = np.broadcast_to(cotangent, batch)[part].ravel()
            place = builder.positions(values, index)[self.position]
            total[place] += process.gradient(name, *tally.possible(process.density, weights))
        return [total]
