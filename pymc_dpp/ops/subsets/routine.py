"""Ops whose work is one compiled function, which a numba graph calls at its address.

So each is compiled once for all graphs, and a graph's own compilation never sees its code.
"""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type, pullback
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.blockwise import Blockwise

from pymc_dpp.linalg.unlocked.lapack import link_lapack
from pymc_dpp.ops.numba_internals import at_address
from pymc_dpp.ops.pytensor_internals import (
    install_numba_forms,
    register_numba,
    rewrite_before_backends,
)

_DTYPES = {"f": "float64", "i": "int64", "b": "bool"}


@cache
def _parsed(signature: str) -> list[list[tuple[str, tuple[str, ...]]]]:
    return [
        [
            (_DTYPES[letter], tuple(re.findall(r"\w+", axes)))
            for letter, axes in re.findall(r"(\w)\((.*?)\)", side)
        ]
        for side in signature.split("->")
    ]


def is_connected(cotangent: Any) -> bool:
    return not isinstance(cotangent.type, DisconnectedType)


@dataclass(eq=False, repr=False)
class Routine(Op):
    """`run` does the work, and the function of the same name in `on_jax` does it under JAX.

    The first output has a gradient in the inputs numbered in `slopes`. Either `gradients` builds
    that, or `reverse` computes it and `plain` gives the higher derivatives.
    """

    run: Any
    signature: str
    """As of a generalised ufunc, with f, i or b for the type before each list of axes."""
    slopes: tuple[int, ...] = ()
    _: KW_ONLY
    n_smooth: int = 1
    """The number of leading outputs that have gradients."""
    gradients: Any = None
    """(inputs, outputs, *cotangents) -> graphs."""
    reverse: Any = None
    """Compiled: (*inputs, *outputs, the first output's cotangent) -> the gradients."""
    plain: Any = None
    """*inputs -> the first output, from Ops that have derivatives of every order."""
    lengths: Any = None
    """(the lengths of the inputs' axes, the inputs) -> those of the axes that only outputs have."""
    folds: bool = True
    """Whether PyTensor may replace it by its result for constant inputs."""
    forward: "Routine | None" = None
    """The one whose `reverse` it runs."""

    def __str__(self) -> str:
        return str(self.run.__name__)

    def __reduce__(self) -> Any:
        """By its name in `primitives`, since a copy of a compiled function would compile anew."""
        path = self if self.forward is None else f"{self.forward}.backward"
        return pkgutil.resolve_name, (f"{__package__}.primitives:{path}",), True

    def __setstate__(self, _: Any) -> None:
        install_numba_forms()
        link_lapack()

    @property
    def gufunc_signature(self) -> str:
        return re.sub(r"\w\(", "(", self.signature).replace(" ", "")

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return self.folds

    def make_node(self, *inputs: Any) -> Apply:
        install_numba_forms()
        link_lapack()
        given, made = _parsed(self.signature)
        tensors, known = [], dict[str, Any]()
        for x, (dtype, axes) in zip(inputs, given, strict=True):
            tensors.append(x := pt.as_tensor(x).astype(dtype))
            known |= {axis: n for axis, n in zip(axes, x.type.shape, strict=True) if n is not None}
        outputs = [
            pt.tensor(dtype=dtype, shape=tuple(map(known.get, axes))) for dtype, axes in made
        ]
        return Apply(self, tensors, outputs)

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        given, made = _parsed(self.signature)
        known: dict[str, Any] = {}
        for (_, axes), shape in zip(given, shapes, strict=True):
            known |= dict(zip(axes, shape, strict=True))
        known |= self.lengths(known, node.inputs) if self.lengths else {}
        if not known.keys() >= {axis for _, axes in made for axis in axes}:
            raise NotImplementedError  # only the values tell
        return [tuple(known[axis] for axis in axes) for _, axes in made]

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        results = self.run(
            *(np.require(x, None, ["C", "W", "A", "E"]) if np.ndim(x) else x.item() for x in inputs)
        )
        results = results if len(node.outputs) > 1 else [results]
        for cell, result, output in zip(output_storage, results, node.outputs, strict=True):
            cell[0] = np.asarray(result, output.dtype)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [
            [
                position in self.slopes and place < self.n_smooth
                for place in range(len(node.outputs))
            ]
            for position in range(len(node.inputs))
        ]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        cotangents, found = cotangents[: self.n_smooth], {}
        if self.slopes and any(map(is_connected, cotangents)):
            if self.gradients:
                graphs = self.gradients(inputs, outputs, *cotangents)
            else:
                graphs = self.backward(*inputs, *outputs, *cotangents, return_list=True)
            found = dict(zip(self.slopes, graphs, strict=True))
        return [found.get(position, disconnected_type()) for position in range(len(inputs))]

    @cached_property
    def backward(self) -> "Routine":
        """The Op that runs `reverse`."""
        given, made = (re.findall(r"\w\(.*?\)", side) for side in self.signature.split("->"))
        wanted = [given[position] for position in self.slopes]
        return Routine(
            self.reverse,
            f"{','.join([*given, *made, made[0]])}->{','.join(wanted)}",
            (*self.slopes, len(given) + len(made)),
            n_smooth=len(wanted),
            gradients=self._second_derivatives,
            forward=self,
        )

    def _second_derivatives(self, inputs: Any, outputs: Any, *cotangents: Any) -> list[Any]:
        """The gradients of `backward`. This Op's outputs count as functions of its inputs."""

        def second(*free: Any) -> Any:
            *moving, weight = (free[position] for position in self.backward.slopes)
            value = self.plain(*free[: len(_parsed(self.signature)[0])])
            first = pullback(value, moving, weight, disconnected_inputs="ignore")
            changes = iter(free[len(inputs) :])
            pairs = zip(first, cotangents, strict=True)
            total = sum((one * next(changes)).sum() for one, own in pairs if is_connected(own))
            return pt.grad(total, [*moving, weight], disconnected_inputs="ignore")

        return apart(second, [*inputs, *filter(is_connected, cotangents)])

    def on_jax(self) -> Callable[..., Any]:
        from pymc_dpp.ops.subsets import on_jax

        if (forward := self.forward) is None:
            return on_jax.with_arrays(getattr(on_jax, str(self)))
        return on_jax.reverse(forward.on_jax(), len(_parsed(forward.signature)[0]), forward.slopes)


def apart(build: Callable[..., Any], variables: list[Any]) -> list[Any]:
    """Build graphs as if no variable depended on another, as partial derivatives need."""
    free = [variable.type() for variable in variables]
    return graph_replace(list(build(*free)), dict(zip(free, variables, strict=True)), strict=False)


@register_numba(Routine)
def _numba_form(op: Routine, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    given, made = _parsed(op.signature)
    kinds = [(numba.from_dtype(np.dtype(dtype)), len(axes)) for dtype, axes in given]
    call, symbol = at_address(
        op.run, tuple(numba.types.Array(kind, ndim, "C") if ndim else kind for kind, ndim in kinds)
    )
    inputs = [f"x{position}" for position in range(len(given))]
    outputs = [f"y{position}" for position in range(len(made))]
    arguments = "".join(
        f"np.ascontiguousarray({x}), " if axes else f"{x}.item(), "
        for x, (_, axes) in zip(inputs, given, strict=True)
    )
    results = [y if axes else f"np.array({y})" for y, (_, axes) in zip(outputs, made, strict=True)]
    scope = {"np": np, "call": call}
    exec(
        f"def routine({', '.join(inputs)}):\n"
        f"    {', '.join(outputs)} = call(({arguments}))\n"
        f"    return {', '.join(results)}\n",
        scope,
    )
    return numba.njit(scope["routine"], no_cpython_wrapper=True, no_cfunc_wrapper=True), symbol


@node_rewriter([Routine, Blockwise])
def load_jax_routines(fgraph: Any, node: Apply) -> None:
    """JAX is optional and slow to import, so wait until a graph is on its way there."""
    from pytensor.link.jax.dispatch import jax_funcify

    jax_funcify.register(Routine, lambda op, **_: op.on_jax())


rewrite_before_backends(load_jax_routines, "jax", position=46)
