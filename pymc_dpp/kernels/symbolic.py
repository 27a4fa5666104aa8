"""Kernel functions that return tensors, as `pm.gp.cov` kernels do."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs

from pymc_dpp._checks.inputs import STRUCTURED, is_symbolic, require_dense_fit
from pymc_dpp._compiled.arrays import Floats

DIAGONAL_BLOCK = 40
_PYTENSOR = threading.RLock()
"""A compiled function keeps its inputs in itself, and compiling changes global flags."""


def has_variables(value: Any) -> bool:
    return is_symbolic(value) and not all(isinstance(x, Constant) for x in graph_inputs([value]))


def evaluated(tensor: Any, name: str) -> Any:
    """The value of a tensor of constants, as from a `pm.gp.cov` kernel. Anything else as it is."""
    if not is_symbolic(tensor) or has_variables(tensor):
        return tensor
    with _PYTENSOR:
        shape = rewrite_graph(tensor.shape, include=("ShapeOpt",), clone=True)
        require_dense_fit(tuple(shape.eval(mode="FAST_COMPILE").tolist()), name, STRUCTURED)
        return tensor.eval(mode="FAST_COMPILE")


def is_covariance(function: Any) -> bool:
    """Whether it is a `pm.gp.cov` kernel, which adds its `WhiteNoise` only if given one array."""
    return hasattr(function, "full") and hasattr(function, "diag")


def whole_matrix(function: Any, points: Any) -> Any:
    return function(points) if is_covariance(function) else function(points, points)


def white_noise(function: Any, points: Floats) -> Floats | None:
    """What a `pm.gp.cov` kernel adds to the diagonal, beyond its value between equal points."""
    noise = compile_pairwise(
        lambda a, b: pt.diag(function(a) - function(a, b)), points.shape[1], "FAST_COMPILE"
    )
    count = -(-len(points) // DIAGONAL_BLOCK)
    if not noise(points[::count], points[::count]).any():
        return None
    return np.concatenate([noise(block, block) for block in np.array_split(points, count)])


def compile_pairwise(
    function: Callable[[Any, Any], Any], width: int, mode: str | None = None
) -> Any:
    first, second = (pt.tensor(dtype="float64", shape=(None, width)) for _ in range(2))
    with _PYTENSOR:
        compiled = pytensor.function(
            [first, second], function(first, second).astype("float64"), mode
        )
    return partial(_one_at_a_time, compiled)


def _one_at_a_time(compiled: Any, first: Floats, second: Floats) -> Floats:
    with _PYTENSOR:
        return compiled(first, second)
