"""Kernel functions that return tensors, as `pm.gp.cov` kernels do."""

from collections.abc import Callable
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs

from pymc_dpp.kernels.inputs import is_symbolic


def has_variables(value: Any) -> bool:
    return is_symbolic(value) and not all(isinstance(x, Constant) for x in graph_inputs([value]))


def compile_pairwise(function: Callable[[Any, Any], Any], width: int) -> Any:
    first, second = (pt.tensor(dtype="float64", shape=(None, width)) for _ in range(2))
    return pytensor.function([first, second], function(first, second).astype("float64"))
