"""Graphs without their data, so that what is compiled for one table serves the next."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from cachetools import LRUCache
from pymc.model import Model
from pymc.pytensorf import compile
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.rewriting.basic import unconditional_constant_folding
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.type import DenseTensorType

from pymc_dpp._compiled.arrays import Numbers
from pymc_dpp._compiled.jit import compiling
from pymc_dpp.ops.pytensor_internals import jitted

LARGEST_LITERAL = 8
_NOTABLE = {*np.arange(9) / 2, np.sqrt(2), np.sqrt(0.5), 1 / np.sqrt(2), np.inf}
"""Numbers that PyTensor's rewrites look for, as in log(1 + x) and erfc(x / √2)."""
_BUILT: LRUCache[Any, Any] = LRUCache(64)
_LOCK = threading.RLock()


def _remade(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """Its outputs on other inputs. Axes that broadcast still do, though lengths may be unknown."""
    outputs = node.op.make_node(*inputs).outputs
    return [
        pt.specify_shape(new, _open_type(old).shape)
        if isinstance(old.type, DenseTensorType)
        and np.greater(old.broadcastable, new.broadcastable).any()
        else new
        for old, new in zip(node.outputs, outputs, strict=True)
    ]


def folded(graphs: Sequence[Variable], forms: dict[Variable, Variable]) -> list[Variable]:
    """With `forms` in the place of their keys, and all that constants determine computed.

    Lengths stay symbolic, and are not asserted, since they would tie the graphs to one shape.
    """
    forms = dict(forms)
    for node in toposort(graphs, blockers=list(forms)):
        inputs = [forms.get(variable, variable) for variable in node.inputs]
        if isinstance(node.op, SpecifyShape) and all(isinstance(n, Constant) for n in inputs[1:]):
            forms[node.out] = pt.specify_shape(inputs[0], _open_type(node.out).shape)
            continue
        values = None
        if all(isinstance(variable, Constant) for variable in inputs):
            new = node.clone_with_new_inputs(inputs, strict=False)
            if not isinstance(new.op, Shape | Shape_i) and new.op.do_constant_folding(None, new):
                with np.errstate(all="ignore"):
                    values = unconditional_constant_folding.transform(None, new)
        if values or inputs != node.inputs:
            forms.update(zip(node.outputs, values or _remade(node, inputs), strict=True))
    return [forms.get(graph, graph) for graph in graphs]


def _is_literal(variable: Variable) -> bool:
    if not isinstance(variable, Constant) or not isinstance(variable.type, DenseTensorType):
        return isinstance(variable, Constant)
    data = variable.data
    if data.size != 1:  # indices and shapes
        return not data.size or (data.dtype.kind in "iub" and data.size <= LARGEST_LITERAL)
    value = abs(data.item())
    if data.dtype.kind in "iub":  # a larger one may be the number of rows
        return bool(value <= LARGEST_LITERAL)
    return value in _NOTABLE or value != value


def _uniform_mask(variable: Variable) -> bool | None:
    """Checks of the data leave such masks, which cost nothing once rewrites know their value."""
    if isinstance(variable, Constant) and getattr(variable.type, "dtype", None) == "bool":
        return True if variable.data.all() else None if variable.data.any() else False
    return None


def _open_type(variable: Variable) -> Any:
    """Its lengths are unknown, except those that broadcast."""
    if not isinstance(variable.type, DenseTensorType):
        return variable.type
    return variable.type.clone(shape=[1 if one else None for one in variable.type.broadcastable])


class Template:
    """Some graphs as functions of their `leaves`: the arguments, then other inputs and the data."""

    def __init__(self, outputs: Sequence[Variable], arguments: Sequence[Variable] = ()) -> None:
        self._outputs = folded(outputs, {argument: argument for argument in arguments})
        self._nodes = list(toposort(self._outputs, blockers=arguments))
        sources = dict.fromkeys([*arguments, *graph_inputs(self._outputs, blockers=arguments)])
        self.leaves = [source for source in sources if not _is_literal(source)]
        self._n_arguments = len(arguments)

    def _key(self) -> Any:
        places = {leaf: index for index, leaf in enumerate(self.leaves)}

        def place(variable: Variable) -> Any:
            return places[variable] if variable in places else (variable.signature(),)

        steps = []
        for node in self._nodes:
            steps.append((node.op, *map(place, node.inputs), *map(_open_type, node.outputs)))
            places.update({output: len(places) + i for i, output in enumerate(node.outputs)})
        leaves = [(_open_type(leaf), _uniform_mask(leaf)) for leaf in self.leaves]
        return self._n_arguments, *leaves, *steps, *map(place, self._outputs)

    def _bare(self) -> tuple[list[Variable], list[Variable]]:
        inputs = [_open_type(leaf)(leaf.name) for leaf in self.leaves]
        forms = {
            leaf: new
            if (value := _uniform_mask(leaf)) is None
            else pt.full_like(new, np.array(value))
            for leaf, new in zip(self.leaves, inputs, strict=True)
        }
        for node in self._nodes:
            remade = _remade(node, [forms.get(one, one) for one in node.inputs])
            forms.update(zip(node.outputs, remade, strict=True))
        return inputs, [forms.get(output, output) for output in self._outputs]

    def build[T](self, maker: Callable[[list[Variable], list[Variable], int], T]) -> T:
        """`maker(inputs, outputs, number of arguments)`, or what it gave for an equal template."""
        model, config = Model.get_context(error_if_none=False), pytensor.config
        key = maker, model is None or model.check_bounds, config.floatX, self._key()
        with _LOCK:
            if (built := _BUILT.get(key)) is None:
                built = _BUILT[key] = maker(*self._bare(), self._n_arguments)
        return built


def _compile(inputs: list[Variable], outputs: list[Variable], n_arguments: int) -> Any:
    return compile(inputs, outputs, mode="NUMBA", on_unused_input="ignore")


class SharedFunction:
    """A compiled template with its data. It keeps no state, so threads may share the template."""

    def __init__(self, outputs: Sequence[Variable], arguments: Sequence[Variable]) -> None:
        template = Template(outputs, arguments)
        self._function = template.build(_compile)
        self._data = [
            leaf
            if isinstance(leaf, SharedVariable)
            else np.require(leaf.data, requirements=["C", "W", "A"])
            for leaf in template.leaves[len(arguments) :]
        ]

    def __call__(self, *arguments: Numbers) -> tuple[Numbers, ...]:
        data = [d if type(d) is np.ndarray else d.get_value(borrow=True) for d in self._data]
        function = jitted(self._function)
        if function.overloads:
            return function(*arguments, *data)
        with compiling():
            return function(*arguments, *data)
