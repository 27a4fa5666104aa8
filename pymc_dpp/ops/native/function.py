"""A scalar graph as a C function of some arrays, for compiled loops to call."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numba
import numpy as np
import pytensor
from numba import types
from pymc.pytensorf import compile
from pytensor.compile import Mode
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, applys_between, general_toposort
from pytensor.tensor.type import DenseTensorType, TensorType

from pymc_dpp._compiled.arrays import Bools, Ints, Numbers
from pymc_dpp._compiled.callback import FAILED
from pymc_dpp.ops.native.cost import cost_of
from pymc_dpp.ops.native.logistic import on_lanes
from pymc_dpp.ops.pytensor_internals import c_function_around
from pymc_dpp.ops.templates import LARGEST_LITERAL, Template, folded

_STABILISING = ("canonicalize", "stabilize", "specialize", "local_check_parameter_to_ninf_switch")
_FOR_C = ("cxx_only", "BlasOpt")
_INTERPRETED = Mode(linker="py", optimizer=None)
_MOST_COMPARED = 2**22


def _frontier(output: Variable, arguments: Sequence[Variable]) -> list[Variable]:
    """The largest array-valued parts of the graph that do not change with `arguments`."""
    moving = set(arguments)
    constant: set[Variable] = set()
    for variable in general_toposort([output], lambda v: v.owner.inputs if v.owner else []):
        parents = variable.owner.inputs if variable.owner else []
        if any(parent in moving for parent in parents):
            moving.add(variable)
        elif isinstance(variable, Constant):
            if np.size(variable.data) <= LARGEST_LITERAL:
                constant.add(variable)
        elif parents and constant.issuperset(parents):
            constant.add(variable)
    hoisted = {
        variable
        for variable in ancestors([output])
        if variable not in moving
        and variable not in constant
        and isinstance(variable.type, DenseTensorType)
    }
    reached = list(ancestors([output], blockers=hoisted))
    for variable in set(reached) - hoisted - moving:
        if not variable.owner and not isinstance(variable, Constant):
            raise NotImplementedError(
                f"A term that depends on `{arguments[0].name}` reads a {variable.type}. Its step "
                "needs terms that are fixed functions of dense data: use constants or `pm.Data`."
            )
    return [variable for variable in reached if variable in hoisted]


class NativeFunction:
    """`output` as a function of one array of any type, and then of arrays of doubles.

    The caller computes `inputs`, once for many calls.
    """

    def __init__(self, output: Variable, arguments: Sequence[Variable]) -> None:
        template = Template([output], arguments)
        self.code = code = template.build(_Code)
        self.inputs = folded(code.inputs, dict(zip(code.leaves, template.leaves, strict=True)))


class _Code:
    """What serves all data: a template, cut where it stops depending on its arguments."""

    def __init__(self, leaves: list[Variable], outputs: list[Variable], n_arguments: int) -> None:
        # First, since a cut could part the pattern that a stable form replaces.
        output = rewrite_graph(outputs[0], _STABILISING, exclude=_FOR_C)
        output = rewrite_graph(output, (), custom_rewrite=on_lanes)
        self.leaves, arguments = leaves, leaves[:n_arguments]
        self.inputs = _frontier(output, arguments)
        fresh = {variable: variable.type() for variable in [*arguments, *self.inputs]}
        self._variables, self._graph = list(fresh.values()), clone_replace(output, fresh)
        self.function = compile(
            self._variables, self._graph.astype("float64"), mode="NUMBA", on_unused_input="ignore"
        )
        self.types = [variable.type for variable in fresh]
        self._costs: dict[tuple[tuple[int, ...], ...], float] = {}
        self.entry  # noqa: B018 (compile before chains fork)

    def cost(self, arrays: list[Numbers]) -> float:
        if (shapes := tuple(array.shape for array in arrays)) not in self._costs:
            sizes = dict(zip(self._variables, shapes, strict=True))
            self._costs[shapes] = cost_of(self._graph, sizes)
        return self._costs[shapes]

    @cached_property
    def intermediates(self) -> Any:
        """An interpreted function of all that is computed on the way."""
        nodes = applys_between(self._variables, [self._graph])
        outputs = [
            one for node in nodes for one in node.outputs if isinstance(one.type, TensorType)
        ]
        return pytensor.function(self._variables, outputs, _INTERPRETED, on_unused_input="ignore")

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
        body = (  # the number of arrays is known only now
            "    try:\n"
            f"        return graph({', '.join(arrays)})[0].item()\n"
            "    except Exception:\n"
            f"        table[{FAILED}] = 1\n"
            "        return np.nan\n"
        )
        signature = types.float64(types.CPointer(types.voidptr), types.CPointer(types.int64))
        return c_function_around(self.function, body, signature, carray=numba.carray, np=np)


def _differs(one: Numbers, other: Numbers) -> Bools:
    return (one != other).ravel() if one.shape == other.shape else np.ones(one.size, bool)


class NativeCallback:
    """A `NativeFunction` bound to arrays. The chain writes to one `row` of the `first`.

    That is `indicators`: a subset's, or else the points of a law on points.

    Inputs that the `last` one had too are not laid out again.
    """

    def __init__(
        self,
        native: NativeFunction,
        first: Numbers,
        row: tuple[int, ...],
        shapes: Sequence[tuple[int, ...]],
        inputs: list[Numbers],
        last: "NativeCallback | None" = None,
    ) -> None:
        self._code = code = native.code
        self._inputs = inputs
        self._arrays: list[Numbers] = [first.astype(code.types[0].dtype, order="C")]
        self.indicators = self._arrays[0][row]
        self.indicators[:] = 0
        ends = list(accumulate(map(math.prod, shapes), initial=0))
        self.coordinates = np.zeros(ends[-1])
        for (start, stop), shape in zip(pairwise(ends), shapes, strict=True):
            self._arrays.append(self.coordinates[start:stop].reshape(shape))
        for index, array in enumerate(inputs):
            if last is not None and last._inputs[index] is array:
                array = last._arrays[len(self._arrays)]
            dtype = code.types[len(self._arrays)].dtype
            self._arrays.append(np.require(array, dtype, ["C", "W", "A"]))
        entries = [code.entry.address, 0]
        for array in self._arrays:
            entries += [array.ctypes.data, *array.shape]
        self.table = np.array(entries, dtype=np.int64)

    @cached_property
    def cost(self) -> float:
        return self._code.cost(self._arrays)

    def readers(self, members: Ints, items: Ints) -> Bools:
        def values(subset: Ints) -> list[Numbers]:
            self.indicators[subset] = 1
            with np.errstate(all="ignore"):
                result = [np.array(one) for one in self._code.intermediates(*self._arrays)]
            self.indicators[subset] = 0
            return result

        here, columns = values(members), []
        kept = [index for index, one in enumerate(here) if one.size * len(items) <= _MOST_COMPARED]
        for item in items:
            there = values(np.setxor1d(members, [item]))
            columns.append(np.concatenate([_differs(here[i], there[i]) for i in kept]))
        return np.column_stack(columns)

    @property
    def has_failed(self) -> bool:
        return bool(self.table[FAILED])

    def raise_failure(self) -> None:
        if self.has_failed:
            self._code.function(*self._arrays)
            raise RuntimeError("A term of the model failed once, and not when it was called again.")
