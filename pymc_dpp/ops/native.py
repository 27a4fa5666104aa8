"""A scalar graph as a C function of one array, for compiled loops to call."""

from functools import cached_property
from typing import Any

import numba
import numpy as np
from numba import types
from pymc.pytensorf import compile
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, general_toposort
from pytensor.tensor.type import DenseTensorType

from pymc_dpp.linalg.arrays import Numbers
from pymc_dpp.linalg.callback import FAILED
from pymc_dpp.ops.pytensor_internals import jitted


def _frontier(output: Variable, argument: Variable) -> list[Variable]:
    """The largest array-valued parts of the graph that do not change with `argument`."""
    moving = {argument}
    constant: set[Variable] = set()
    for variable in general_toposort([output], lambda v: v.owner.inputs if v.owner else []):
        parents = variable.owner.inputs if variable.owner else []
        if any(parent in moving for parent in parents):
            moving.add(variable)
        elif isinstance(variable, Constant) or (parents and constant.issuperset(parents)):
            constant.add(variable)
    hoisted = {
        variable
        for variable in ancestors([output])
        if variable not in moving
        and variable not in constant
        and isinstance(variable.type, DenseTensorType)
    }
    reached = list(ancestors([output], blockers=hoisted))
    for variable in reached:
        if isinstance(variable, SharedVariable) and variable not in hoisted:
            raise NotImplementedError(
                f"A term that depends on `{argument.name}` reads a {variable.type}. Its step needs "
                "terms that are fixed functions of dense data: use constants or `pm.Data`."
            )
    return [variable for variable in reached if variable in hoisted]


class NativeFunction:
    """`output` as a function of `argument`. The caller computes `inputs`, once for many calls."""

    def __init__(self, output: Variable, argument: Variable) -> None:
        self.inputs = _frontier(output, argument)
        fresh = {variable: variable.type() for variable in [argument, *self.inputs]}
        graph = clone_replace(output, fresh).astype("float64")
        self.function = compile(list(fresh.values()), graph, mode="NUMBA", on_unused_input="ignore")
        self.types = [variable.type for variable in fresh]
        self.entry  # noqa: B018 (compile before chains fork)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "entry"}

    @cached_property
    def entry(self) -> Any:
        """Reads each array's address and shape from a table, given as pointers and as integers."""
        arrays, position = [], FAILED + 1
        for kind in self.types:
            shape = "".join(f"table[{position + 1 + axis}], " for axis in range(kind.ndim))
            arrays.append(f"carray(addresses[{position}], ({shape}), np.dtype('{kind.dtype}'))")
            position += 1 + kind.ndim
        scope = {"carray": numba.carray, "np": np, "function": jitted(self.function)}
        exec(  # the number of arrays is known only now
            "def entry(addresses, table):\n"
            "    try:\n"
            f"        return function({', '.join(arrays)})[0].item()\n"
            "    except Exception:\n"
            f"        table[{FAILED}] = 1\n"
            "        return np.nan\n",
            scope,
        )
        signature = types.float64(types.CPointer(types.voidptr), types.CPointer(types.int64))
        return numba.cfunc(signature)(scope["entry"])


class NativeCallback:
    """A `NativeFunction` bound to arrays. The chain writes to one `row` of the argument."""

    def __init__(
        self, native: NativeFunction, value: Numbers, row: tuple[int, ...], inputs: list[Numbers]
    ) -> None:
        self.native = native
        self.arrays = [
            np.require(array, kind.dtype, ["C", "W", "A"])
            for array, kind in zip([value.copy(), *inputs], native.types, strict=True)
        ]
        self.indicators = self.arrays[0][row]
        self.indicators[:] = 0
        entries = [native.entry.address, 0]
        for array in self.arrays:
            entries += [array.ctypes.data, *array.shape]
        self.table = np.array(entries, dtype=np.int64)

    def replay(self) -> None:
        self.native.function(*self.arrays)
        raise RuntimeError("A term of the model failed once, and not when it was called again.")
