"""The Ops from which the laws' graphs are built. Each has the name of the function that it runs."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor.blockwise import Blockwise

from pymc_dpp._checks.tolerances import SIZE_SLACK
from pymc_dpp.finite.trees import graph, laplacian
from pymc_dpp.linalg.unlocked import blocks, inverses, lapack, polynomials, validity
from pymc_dpp.ops.subsets import plain
from pymc_dpp.ops.subsets.routine import Routine, apart, is_connected

_KERNEL = "f(a), f(m,r), f(b,c)"
_ROWS = "i(l), i(n,w)"


def is_empty(x: Any) -> bool:
    return bool(x.type.shape[0] == 0)


PYTENSOR = SimpleNamespace(
    **{name: getattr(pt, name) for name in ("exp", "log", "log1p", "cos", "sin", "arctan2")},
    where=pt.switch,
    is_empty=is_empty,
    invert=lambda matrix, shift: invert(matrix, shift),
    complex_log_det=lambda real, imaginary: Blockwise(complex_log_det)(real, imaginary),
    identity_like=lambda members: pt.eye(members.shape[1]),
    scattered=lambda shape, places, values: pt.zeros(shape)[places].inc(values),
)


def _invert_gradients(inputs: Any, outputs: Any, of_log_det: Any, *of_inverse: Any) -> list[Any]:
    inverse = outputs[1]
    terms = [of_log_det * inverse] if is_connected(of_log_det) else []
    if changes := list(filter(is_connected, of_inverse)):
        terms.append(-sandwich(inverse, sum(changes[1:], changes[0])))
    return [sum(terms[1:], terms[0])]


def _sandwich_gradients(inputs: Any, outputs: Any, change: Any) -> list[Any]:
    outer, middle = inputs
    return [change @ outer.T @ middle + middle @ outer.T @ change, sandwich(outer, change)]


def _gram_gradients(inputs: Any, outputs: Any, change: Any) -> list[Any]:
    return [inputs[0] @ (change + change.T)]


def _squared_gradients(inputs: Any, outputs: Any, change: Any) -> list[Any]:
    return [change @ inputs[0].T + inputs[0].T @ change]


def _odds_gradients(inputs: Any, outputs: Any, *cotangents: Any) -> list[Any]:
    [slopes] = _invert_gradients(inputs, outputs[1:], *cotangents)
    return [pt.where(outputs[3], 1.0, -1.0)[:, None] * slopes]


def _complex_gradients(inputs: Any, outputs: Any, *cotangents: Any) -> list[Any]:
    real, imaginary = inputs
    halves = pt.join(1, real, -imaginary), pt.join(1, imaginary, real)
    inverse, count = invert(pt.join(0, *halves), np.ones(1))[1], real.shape[0]
    real, imaginary = inverse[:count, :count], inverse[:count, count:]
    of_size, of_phase = (one if is_connected(one) else 0.0 for one in cotangents)
    return [of_size * real + of_phase * imaginary, of_phase * real - of_size * imaginary]


def _scale_gradients(inputs: Any, outputs: Any, cotangent: Any) -> list[Any]:
    """Whatever raises the mean size lowers the scale that was solved for."""
    (main, left, right, _), log_scale = inputs, outputs[0]
    if is_empty(right):  # by hand, since that takes one product in the place of two
        inverse = plain.log_normaliser(PYTENSOR, log_scale, main, left, right)[1]
        square = squared(inverse)
        variance = pt.diagonal(inverse).sum() - pt.diagonal(square).sum()
        slopes = [main, pt.exp(log_scale) * square, right]
    else:
        variance, *slopes = apart(_mean_size_slopes, [log_scale, main, left, right])
    per_size = cotangent / pt.where(variance > 0, variance, np.inf)
    return [*(-per_size * slope for slope in slopes), per_size]


def _mean_size_slopes(log_scale: Any, *kernel: Any) -> Any:
    mean = pt.grad(plain.log_normaliser(PYTENSOR, log_scale, *kernel)[0], log_scale)
    return pt.grad(mean, [log_scale, *kernel], disconnected_inputs="ignore")


def _plain_polynomials(*inputs: Any) -> Any:
    """Every radius gives the same coefficient, so the radius needs no gradient."""
    *kernel, sizes = inputs
    held = map(disconnected_grad, kernel)
    tilts = Blockwise(find_scale)(*held, pt.maximum(sizes, 1) - SIZE_SLACK)[0]
    count = circle_points(sizes.max(), kernel[1].shape[0])
    angles = pt.arange(count // 2 + 1) * (2 * np.pi / count)
    parts = plain.on_circle(PYTENSOR, tilts[:, None], angles, *kernel)
    return plain.coefficient(PYTENSOR, sizes, tilts, angles, *parts)[0]


def _tridiagonal_lengths(known: dict[str, Any], inputs: Any) -> dict[str, Any]:
    count = known["m"] if is_empty(inputs[2]) else pt.constant(0, dtype="int64")
    return {"p": count + 3, "q": count}


def _plain_minors(*inputs: Any) -> Any:
    *kernel, sizes, _, flips, which, members = inputs
    if not is_empty(flips.T):
        members = flipped(flips, sizes.shape[1] - flips.shape[1], which, members)
    block, log_sizes = plain.blocks(PYTENSOR, (*kernel, sizes), which, members)
    return Blockwise(invert)(block, np.zeros(1))[0] + log_sizes


def _plain_tree_count(weights: Any, ends: Any, starts: Any, *_: Any) -> Any:
    matrix, log_degrees = plain.laplacian(PYTENSOR, weights, ends, starts.type.shape[0] - 1)
    return invert(matrix, np.ones(1))[0] + log_degrees


# With no gradient
inspect = Routine(validity.inspect, "f(m,m), f(s) -> f(m), f(), i(), b()")
rank = Routine(validity.rank, "f(m,m), f(m), b(m), f(), i() -> i(), b()")
whitening = Routine(validity.whitening, "f(m,r), f() -> f(r,r), i(), b()")
circle_points = Routine(polynomials.circle_points, "i(), i() -> i()")
members_of = Routine(blocks.members_of, "f(n,m), i() -> i(n,w), i(k), i(n)")
indicators_of = Routine(blocks.indicators_of, "i(n,w), b(m) -> i(n,m)", folds=False)
flipped = Routine(blocks.flipped, f"b(x,t), i(), {_ROWS} -> i(n,v)")
log_forests = Routine(graph.log_forests, "i(e,two), i(v), i(n,w) -> f(n)")

# With gradients that are graphs of these same Ops
invert: Routine = Routine(
    inverses.invert,
    "f(m,m), f(s) -> f(), f(m,m), f()",
    (0,),
    n_smooth=2,
    gradients=_invert_gradients,
)
sandwich = Routine(
    inverses.sandwich, "f(m,m), f(m,m) -> f(m,m)", (0, 1), gradients=_sandwich_gradients
)
gram = Routine(lapack.gram, "f(m,r) -> f(r,r)", (0,), gradients=_gram_gradients)
squared = Routine(inverses.squared, "f(m,m) -> f(m,m)", (0,), gradients=_squared_gradients)
odds = Routine(
    inverses.odds,
    "f(m,m) -> f(), f(m,m), f(m,m), b(m), f(m), b()",
    (0,),
    n_smooth=3,
    gradients=_odds_gradients,
)
complex_log_det: Routine = Routine(
    inverses.complex_log_det,
    "f(m,m), f(m,m) -> f(), f()",
    (0, 1),
    n_smooth=2,
    gradients=_complex_gradients,
)
find_scale = Routine(
    polynomials.find_scale, f"{_KERNEL}, f() -> f(), b()", (0, 1, 2, 3), gradients=_scale_gradients
)

# With compiled gradients
totals = Routine(
    blocks.totals,
    f"f(x,m), {_ROWS} -> f(n)",
    (0,),
    reverse=blocks.totals_gradient,
    plain=partial(plain.totals, PYTENSOR),
)
log_minors = Routine(
    blocks.log_minors,
    f"f(x,a), f(x,m,r), f(x,b,c), f(x,m), f(x), b(x,t), {_ROWS} -> f(n)",
    (0, 1, 2),
    reverse=blocks.log_minors_gradient,
    plain=_plain_minors,
)
log_polynomials = Routine(
    polynomials.log_polynomials,
    f"{_KERNEL}, i(k) -> f(k), f(k), f(k), f(p,q)",
    (0, 1, 2),
    reverse=polynomials.log_polynomials_gradient,
    plain=_plain_polynomials,
    lengths=_tridiagonal_lengths,
)
log_tree_count = Routine(
    laplacian.log_tree_count,
    "f(e), i(e,two), i(v), i(z), i(e) -> f(), f(z), f(u)",
    (0,),
    reverse=laplacian.log_tree_count_gradient,
    plain=_plain_tree_count,
    lengths=lambda known, _: {"u": known["v"] - 2},
)
