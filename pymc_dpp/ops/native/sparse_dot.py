"""A matrix times coefficients that are mostly 0, at the cost of the others alone."""

from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
import scipy
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.type import DenseTensorType

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.ops.graphs import evaluate, is_fixed
from pymc_dpp.ops.pytensor_internals import NumbaOp, register_numba
from pymc_dpp.ops.tables import csc_dot


def _combine_rows(weights: Floats, rows: Floats) -> Floats:
    if len(weights) != len(rows):
        raise ValueError("A matrix and its coefficients differ in their number of columns.")
    result = np.zeros(rows.shape[1])
    for row in range(len(rows)):
        weight = weights[row]
        if weight != 0:
            entries = np.ascontiguousarray(rows[row])
            for column in range(len(result)):
                result[column] = result[column] + weight * entries[column]
    return result


class SparseDot(NumbaOp):
    """(weights, rows) -> weights @ rows."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.dvector(shape=inputs[1].type.shape[1:])])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = _combine_rows(*inputs)

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[1][1:]]


@register_numba(SparseDot)
def _numba_form(op: SparseDot, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    return numba.njit(_combine_rows, fastmath={"contract"}), "rows"


def with_sparse_products(graph: Any, sparse: list[Any]) -> Any:
    """The same graph, where a matrix times one of the vectors `sparse` skips its zeros."""
    products, vectors = {}, [one for one in sparse if one.ndim == 1]
    for variable in ancestors([graph]):
        op = variable.owner and getattr(variable.owner.op, "core_op", variable.owner.op)
        if isinstance(op, Dot) and variable.ndim == 2:
            for side, operand in enumerate(variable.owner.inputs):
                expanded = operand.owner and isinstance(operand.owner.op, DimShuffle)
                matrix = variable.owner.inputs[1 - side]
                if expanded and operand.owner.inputs[0] in vectors and operand.broadcastable[side]:
                    if is_fixed(matrix):
                        _require_finite(evaluate(matrix))
                    product = SparseDot()(operand.owner.inputs[0], matrix.T if side else matrix)
                    products[variable] = pt.expand_dims(product, side).astype(variable.dtype)
    return by_columns(graph_replace(graph, products, strict=False))


def by_columns(graph: Any) -> Any:
    """The same graph, where a constant sparse matrix times a vector reads only plain arrays."""
    from pytensor.sparse import math as sparse_math  # slow to import

    for variable in ancestors([graph]):
        op = variable.owner and variable.owner.op
        if isinstance(op, sparse_math.Dot | sparse_math.StructuredDot):
            matrix, vector = variable.owner.inputs
            is_vector = isinstance(vector.type, DenseTensorType) and all(vector.broadcastable[1:])
            if isinstance(matrix, Constant) and scipy.sparse.issparse(matrix.data) and is_vector:
                _require_finite(matrix.data.data)
                product = csc_dot(matrix.data, vector if vector.ndim == 1 else vector[:, 0])
                product = pt.shape_padright(product, variable.ndim - 1).astype(variable.dtype)
                return by_columns(graph_replace(graph, {variable: product}))
    return graph


def _require_finite(entries: Floats) -> None:
    if not np.isfinite(entries).all():
        raise ValueError(
            "The matrix that multiplies a SpikeAndSlab has a missing or infinite value. Drop its "
            "row or column, or fill it in."
        )
