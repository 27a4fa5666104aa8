"""SciPy's LAPACK, called by name so that the machine code can be kept on disk."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic

from pymc_dpp._checks.tolerances import NEGLIGIBLE_ASYMMETRY
from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp._compiled.jit import compiled

UPPER = ord("L")
"""LAPACK reads an array in C order as its transpose."""
AS_IT_IS, TRANSPOSED, NO_VECTORS = ord("N"), ord("T"), ord("N")
BLOCK = 64
_TILE = 16
_SYMBOLS: list[tuple[str, str]] = []


@cache
def link_lapack() -> None:
    """Due before any code that calls LAPACK is loaded. At import it would load scipy.linalg."""
    for module, name in _SYMBOLS:
        address = get_cython_function_address(f"scipy.linalg.{module}", name)
        binding.add_symbol(f"pymc_dpp_{name}", address)


def _bound(name: str, prefixes: str = "d", module: str = "cython_lapack") -> Any:
    """A function of a tuple of the arguments but `info`, which it returns."""
    _SYMBOLS.extend((module, prefix + name) for prefix in prefixes)

    def typed(typing_context: Any, arguments: Any) -> Any:
        is_complex = any(getattr(kind, "dtype", None) == types.complex128 for kind in arguments)
        symbol = f"pymc_dpp_{'z' if is_complex else 'd'}{name}"

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointers = []
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, *values), strict=True):
                if isinstance(kind, types.Array):
                    pointers.append(context.make_array(kind)(context, builder, value).data)
                else:
                    own = types.int32 if isinstance(kind, types.Integer) else types.float64
                    value = context.cast(builder, value, kind, own)
                    pointers.append(cgutils.alloca_once_value(builder, value))
            pointers.append(info := cgutils.alloca_once_value(builder, cgutils.int32_t(0)))
            kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            function = cgutils.get_or_insert_function(builder.module, kind, symbol)
            builder.call(function, [builder.bitcast(one, cgutils.voidptr_t) for one in pointers])
            return builder.load(info)

        return types.int32(arguments), generate

    return intrinsic(typed)


potrf, potri, syev, sytrd, orgtr = map(_bound, ("potrf", "potri", "syev", "sytrd", "orgtr"))
_getrf, _getri = _bound("getrf", "dz"), _bound("getri", "dz")
_gemm, _syrk = (_bound(name, module="cython_blas") for name in ("gemm", "syrk"))


@compiled
def symmetric_part(matrix: Floats) -> tuple[Floats, bool]:
    """Its upper triangle, and whether the rest of the matrix is negligible."""
    size, excess = len(matrix), 0
    part, scales = np.empty((size, size)), np.empty(size)
    for item in range(size):
        scales[item] = np.sqrt(NEGLIGIBLE_ASYMMETRY * abs(matrix[item, item]))
    turned = np.empty((_TILE, size + _TILE))  # rows of a power of 2 would share the cache's slots
    for start in range(0, size, _TILE):
        count = min(_TILE, size - start)
        for column in range(start, size):
            source = matrix[column, start:]
            for index in range(count):
                turned[index, column] = source[index]
        for row in range(start, start + count):
            above, below = matrix[row, row:], turned[row - start, row:]
            target, others, scale = part[row, row:], scales[row:], scales[row]
            for index in range(len(above)):
                target[index] = (above[index] + below[index]) / 2
                excess += not abs(above[index] - below[index]) <= scale * others[index]
    return part, excess == 0


@compiled
def mirror(matrix: Floats) -> None:
    """Copy the upper triangle onto the lower."""
    for start in range(0, len(matrix), _TILE):
        for column in range(start, len(matrix)):
            for row in range(start, min(start + _TILE, column)):
                matrix[column, row] = matrix[row, column]


@compiled
def symmetric_product(first: Floats, second: Floats) -> Floats:
    """`first.T @ second` for square matrices, in half the work since the result is symmetric."""
    size = len(first)
    result = np.empty((size, size))
    for start in range(0, size, 2 * BLOCK):
        lengths = size - start, min(2 * BLOCK, size - start), size
        factors = 1.0, second[:, start:], size, first[:, start:], size
        _gemm((AS_IT_IS, TRANSPOSED) + lengths + factors + (0.0, result[start:, start:], size))  # noqa: RUF005
    mirror(result)
    return result


@compiled
def gram(rows: Floats) -> Floats:
    """`rows.T @ rows`, in half the work."""
    n_rows, width = rows.shape
    result = np.empty((width, width))
    if width:
        _syrk((UPPER, AS_IT_IS, width, n_rows, 1.0, rows, width, 0.0, result, width))
    mirror(result)
    return result


@compiled
def by_lu(matrix: Numbers, inverting: bool) -> tuple[float, complex, Numbers, float]:
    """The determinant's log-size and phase; if `inverting`, the transposed inverse and sensitivity.

    Relative errors in the entries reach the determinant multiplied by the sensitivity.
    """
    size = len(matrix)
    work, scales = np.empty((size, size), matrix.dtype), np.empty(size)
    log_size, phase, sensitivity = 0.0, 1.0 + 0.0j, 0.0
    if not size:
        return log_size, phase, work, sensitivity
    for item in range(size):
        scales[item] = 1 / np.sqrt(max(abs(matrix[item, item]), 1.0))
    for row in range(size):
        for column in range(size):
            work[row, column] = matrix[column, row] * (scales[row] * scales[column])
    swaps = np.empty(size, np.int32)
    if _getrf((size, size, work, size, swaps)):
        return -np.inf, phase, work, np.inf
    for item in range(size):
        length = abs(work[item, item])
        log_size += np.log(length) - 2 * np.log(scales[item])
        phase *= work[item, item] * ((1 if swaps[item] == item + 1 else -1) / length)
    if inverting:
        _getri((size, work, size, swaps, np.empty(BLOCK * size, matrix.dtype), BLOCK * size))
        for row in range(size):
            for column in range(size):
                work[row, column] *= scales[row] * scales[column]
                sensitivity += abs(work[row, column] * matrix[row, column])
    return log_size, phase, work, sensitivity
