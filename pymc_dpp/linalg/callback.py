"""Calls from a compiled loop to a function known only by its address.

One cached loop then serves every model. A *table* of integers holds the address, a flag that
the function sets when it raises, and whatever else the function reads.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

FAILED = 1
"""The position of the flag."""


@intrinsic
def call_table(typing_context: Any, table: Any) -> Any:
    """Call `double f(table, table)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(table)(context, builder, arguments[0]).data
        kind = ir.FunctionType(ir.DoubleType(), [data.type, data.type])
        return builder.call(builder.inttoptr(builder.load(data), kind.as_pointer()), [data, data])

    return types.float64(table), generate
