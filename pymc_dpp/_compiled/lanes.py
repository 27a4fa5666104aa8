"""Sixteen doubles that numba keeps in vector registers.

LLVM vectorises only an innermost loop, which must then go through memory. The samplers'
loops are short, and run twice as fast when the outer one is written on lanes. Lanes take
`+ - * /` with each other and with numbers. Arrays are padded to whole lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.jit import compiled, inner

WIDTH = 16
HAS_WIDE_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
"""They hold sixteen sets of lanes. Others hold four, so a loop keeps at most two running sums."""
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDICES = ir.VectorType(ir.IntType(32), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_MANTISSA_BITS = 52
_LOG_2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(17, 0, -2))


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Lanes as they are, or a number in every lane."""
    if kind == _LANES:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _emitter(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_vector(context, builder, *pair) for pair in pairs))

    return generate


def _define(operators: tuple[Any, ...], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    def typer(left: Any, right: Any) -> Any:
        return _LANES if _LANES in (left, right) else None

    for symbol in operators:
        type_callable(symbol)(lambda context: typer)
        for pair in ((_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)):
            lower_builtin(symbol, *pair)(_emitter(emit))


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())


@intrinsic
def load(typing_context: Any, array: Any, start: Any) -> Any:
    """The lanes from `start` on, counted through a contiguous array as if it were flat."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return (_LANES(array, types.intp), generate) if array.layout == "C" else None


@intrinsic
def store(typing_context: Any, array: Any, start: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _vector(context, builder, signature.args[2], values[2])
        builder.store(vector, _address(context, builder, array, *values[:2]), align=8)

    return (types.void(array, types.intp, lanes), generate) if array.layout == "C" else None


@intrinsic
def spread(typing_context: Any, number: Any) -> Any:
    return _LANES(number), _emitter(lambda builder, vector: vector)


@intrinsic
def where_above(typing_context: Any, values: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, values: Any, bound: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", values, bound), then, otherwise)

    return _LANES(values, bound, then, otherwise), _emitter(emit)


def _call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, values, fastmath=("reassoc", "nsz"))


@intrinsic
def root(typing_context: Any, lanes: Any) -> Any:
    return _LANES(lanes), _emitter(lambda builder, x: _call_llvm(builder, "sqrt", _VECTOR, x))


def _shifted_into_exponent(builder: Any, whole: Any) -> Any:
    return builder.shl(whole, _BITS([_MANTISSA_BITS] * WIDTH))


@intrinsic
def _nearest_whole(typing_context: Any, lanes: Any) -> Any:
    return _LANES(lanes), _emitter(lambda builder, x: _call_llvm(builder, "rint", _VECTOR, x))


@intrinsic
def _ldexp(typing_context: Any, lanes: Any, exponents: Any) -> Any:
    """lanes · 2^exponents, where both it and the result are normal numbers."""

    def emit(builder: Any, vector: Any, exponents: Any) -> Any:
        whole = builder.sext(builder.fptosi(exponents, _INDICES), _BITS)
        bits = builder.add(builder.bitcast(vector, _BITS), _shifted_into_exponent(builder, whole))
        return builder.bitcast(bits, _VECTOR)

    return _LANES(lanes, exponents), _emitter(emit)


@intrinsic
def _exponent(typing_context: Any, lanes: Any) -> Any:
    """The power of 2 that leaves a factor between √½ and √2."""

    def emit(builder: Any, vector: Any) -> Any:
        least = _BITS([int(np.sqrt(0.5).view(np.int64))] * WIDTH)
        above = builder.sub(builder.bitcast(vector, _BITS), least)
        whole = builder.ashr(above, _BITS([_MANTISSA_BITS] * WIDTH))
        return builder.sitofp(builder.trunc(whole, _INDICES), _VECTOR)

    return _LANES(lanes), _emitter(emit)


@inner
def exp(lanes: Any) -> Any:
    """For arguments up to 700. Below -700, and for NaN, it is 0. LLVM's own goes lane by lane."""
    clipped = where_above(lanes, -700.0, lanes, 0.0)
    halvings = _nearest_whole(clipped * (1 / _LOG_2))
    rest, series = clipped - halvings * _LOG_2, spread(0.0)
    for term in _EXP_SERIES:
        series = series * rest + term
    return where_above(lanes, -700.0, _ldexp(series, halvings), 0.0)


@inner
def log(lanes: Any) -> Any:
    """For positive normal numbers, by the series of 2 artanh((x - 1) / (x + 1))."""
    doublings = _exponent(lanes)
    mantissa = _ldexp(lanes, 0.0 - doublings)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square, series = ratio * ratio, spread(0.0)
    for term in _LOG_SERIES:
        series = series * square + term
    return ratio * series + doublings * _LOG_2


@intrinsic
def total(typing_context: Any, lanes: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        zero = ir.DoubleType()(0.0)
        return _call_llvm(builder, "vector.reduce.fadd", zero.type, zero, vector)

    return types.float64(lanes), _emitter(emit)


@intrinsic
def largest(typing_context: Any, lanes: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        return _call_llvm(builder, "vector.reduce.fmax", ir.DoubleType(), vector)

    return types.float64(lanes), _emitter(emit)


@inner
def padded(length: int) -> int:
    return (length + WIDTH - 1) & -WIDTH


@compiled
def aligned(size: int) -> Floats:
    """Empty space that starts on a cache line."""
    space = np.empty(size + 8)
    skip = (-np.int64(space.ctypes.data) & 63) // 8
    return space[skip : skip + size]


@inner
def combine(rows: Floats, weights: Floats, count: int, start: int) -> Any:
    """`weights[:count] @ rows[:count]`, on the lanes from column `start`."""
    even, odd, stride = spread(0.0), spread(0.0), rows.shape[1]
    for pair in range(count >> 1):
        even += weights[2 * pair] * load(rows, 2 * pair * stride + start)
        odd += weights[2 * pair + 1] * load(rows, (2 * pair + 1) * stride + start)
    if count & 1:
        even += weights[count - 1] * load(rows, (count - 1) * stride + start)
    return even + odd
