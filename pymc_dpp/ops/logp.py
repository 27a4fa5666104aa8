"""The log-probability of subsets."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply

from pymc_dpp.linalg.arrays import Numbers, Subsets
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.law import Law


class SubsetLogp(HostOp):
    """(indicators, *arguments) -> logp. It is -inf wherever the arguments define no law."""

    __props__ = ("law",)

    def __init__(self, law: Law) -> None:
        self.law = law

    def _batches(self, inputs: Any) -> list[Any]:
        """For each input, a tensor of its batch shape."""
        ndims = [1, *map(len, self.law.variables.values())]
        return [x.sum(axis=tuple(range(-n, 0))) for x, n in zip(inputs, ndims, strict=True)]

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(x) for x in inputs]
        shape = pt.add(0, *self._batches(tensors)).type.shape
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=shape)])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        ndims = [1, *map(len, self.law.variables.values())]
        batches = [shape[: len(shape) - n] for shape, n in zip(shapes, ndims, strict=True)]
        return [pt.broadcast_shape(*batches, arrays_are_shapes=True)]

    def compute(self, indicators: Numbers, *values: Numbers) -> list[Any]:  # type: ignore[override]
        n_items = indicators.shape[-1]
        if values:
            batch = np.broadcast_shapes(indicators.shape[:-1], self.law.batch_shape(values))
            indicators = np.broadcast_to(indicators, (*batch, n_items))
        result = np.full(indicators.shape[:-1], -np.inf)
        for index, part in self.law.groups(values, result.ndim):
            try:
                density = self.law.process(values, index).density
            except ValueError:
                continue
            if n_items != len(density.log_weights):
                raise ValueError(
                    f"A subset has {n_items} indicators for {len(density.log_weights)} items."
                )
            rows = indicators[part].reshape(-1, n_items)
            subsets = Subsets.from_indicators(rows)
            logp = density.logp(subsets)
            owners = subsets.owners
            logp[owners[rows[owners, subsets.items] != 1]] = -np.inf
            result[part] = logp.reshape(result[part].shape)
        return [result]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [grad_not_implemented(self, index, x) for index, x in enumerate(inputs)]
