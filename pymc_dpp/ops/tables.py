"""Sparse tables in graphs."""

from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
import scipy
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply

from pymc_dpp._checks.inputs import require_dense_fit
from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.ops.graphs import evaluate
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.pytensor_internals import NumbaOp, register_numba


class SparseTable(HostOp):
    """A `csc_array` in the place of a dense parameter. Only forward draws compute its output."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [], [pt.tensor("X", dtype="float64", shape=self.matrix.shape)])

    def compute(self, *inputs: Any) -> list[Any]:
        require_dense_fit(self.matrix.shape, "X", "Give `var_names` the subset alone.")
        return [self.matrix.toarray()]

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False


def sparse_matrix(table: Any) -> Any:
    """The matrix that a variable stands for, or None if it is dense."""
    op = table.owner and table.owner.op
    return op.matrix if isinstance(op, SparseTable) else None


def table_value(table: Any) -> Any:
    return evaluate(table) if (matrix := sparse_matrix(table)) is None else matrix


def times(table: Any, vector: Any) -> Any:
    return table @ vector if (matrix := sparse_matrix(table)) is None else csc_dot(matrix, vector)


def csc_dot(matrix: Any, vector: Any) -> Any:
    matrix = scipy.sparse.csc_array(matrix)
    positions = (np.asarray(part, np.int64) for part in (matrix.indices, matrix.indptr))
    parts = np.asarray(matrix.data, np.float64), *positions, np.int64(matrix.shape[0])
    product = CscDot(transposed=False)(vector.astype("float64"), *map(pt.constant, parts))
    return pt.specify_shape(product, matrix.shape[:1])


def _columns_times(vector: Floats, data: Floats, rows: Ints, starts: Ints, length: Ints) -> Floats:
    if len(vector) != len(starts) - 1:
        raise ValueError("A matrix and its coefficients differ in their number of columns.")
    result = np.zeros(length.item())
    for column in range(len(vector)):
        if vector[column] != 0:
            for entry in range(starts[column], starts[column + 1]):
                result[rows[entry]] += vector[column] * data[entry]
    return result


def _times_columns(vector: Floats, data: Floats, rows: Ints, starts: Ints, length: Ints) -> Floats:
    result = np.zeros(len(starts) - 1)
    for column in range(len(result)):
        for entry in range(starts[column], starts[column + 1]):
            result[column] += vector[rows[entry]] * data[entry]
    return result


class CscDot(NumbaOp):
    """(vector, data, indices, indptr, rows) -> matrix @ vector, which skips the vector's zeros."""

    __props__ = ("transposed",)
    gufunc_signature = "(a),(z),(z),(p),()->(b)"

    def __init__(self, transposed: bool) -> None:
        self.transposed = transposed

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.dvector()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        vector, *parts, length = inputs
        matrix = scipy.sparse.csc_array(tuple(parts), shape=(int(length), len(parts[2]) - 1))
        output_storage[0][0] = vector @ matrix if self.transposed else matrix @ vector

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [(shapes[3][0] - 1 if self.transposed else node.inputs[4],)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * 4

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        slope = CscDot(not self.transposed)(cotangents[0].astype("float64"), *inputs[1:])
        return [slope, *(disconnected_type() for _ in inputs[1:])]


@register_numba(CscDot)
def _numba_form(op: CscDot, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    return numba.njit(_times_columns if op.transposed else _columns_times), str(op.transposed)
