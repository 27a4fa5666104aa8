"""The functions of `linalg/unlocked` and `finite/trees` that graphs call, in JAX.

Shapes must be known, so subsets are padded. Nothing can be raised, so an error is NaN.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pymc_dpp._checks.errors import is_clear
from pymc_dpp._checks.inputs import require_dense_fit
from pymc_dpp._checks.tolerances import (
    LEAST_SIZE_CHANCE,
    NEGLIGIBLE,
    NEGLIGIBLE_ASYMMETRY,
    NEGLIGIBLE_SIZE,
    RANK_NOISE,
    SIZE_SLACK,
    UNGRADED,
    UNSEEN,
)
from pymc_dpp._compiled.arrays import EPS
from pymc_dpp.linalg.minors import rounding_level
from pymc_dpp.linalg.unlocked import polynomials, validity
from pymc_dpp.linalg.unlocked.inverses import MOST_SENSITIVE
from pymc_dpp.ops.subsets import plain

_held = lax.stop_gradient
_NO_TERMS = -1e30
"""The log of an empty sum. Unlike -inf, it has derivatives."""
_ELSEWHERE = "Use PyMC's own NUTS or nutpie's numba backend."


def with_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTensor gives scalar constants as Python's numbers. A bound on a shape must stay one."""
    if function is members_of:
        return function
    return lambda *inputs: function(*map(jnp.asarray, inputs))


def reverse(forward: Callable[..., Any], n_inputs: int, slopes: tuple[int, ...]) -> Any:
    def gradients(*inputs: Any) -> Any:
        def first_output(*moving: Any) -> Any:
            changed = dict(zip(slopes, moving, strict=True))
            outputs = forward(*(changed.get(i, inputs[i]) for i in range(n_inputs)))
            return jax.tree.leaves(outputs)[0]

        found = jax.vjp(first_output, *(inputs[i] for i in slopes))[1](inputs[-1])
        return found if len(found) > 1 else found[0]

    return with_arrays(gradients)


def _is_known(x: Any) -> bool:
    return not isinstance(x, jax.core.Tracer)


def _at_least_rounding(noise: Any, like: Any) -> Any:
    return jnp.maximum(noise, 16 * jnp.finfo(like.dtype).eps)


def _is_symmetric(matrix: Any) -> Any:
    scales = jnp.sqrt(NEGLIGIBLE_ASYMMETRY * jnp.abs(matrix.diagonal()))
    return (jnp.abs(matrix - matrix.T) <= scales * scales[:, None]).all()


def _scaled(matrix: Any, sizes: Any) -> Any:
    scales = jnp.where(sizes > 0, sizes, jnp.inf) ** -0.5
    return matrix * scales * scales[:, None]


@jax.custom_jvp
def _inverted(matrices: Any, level: Any) -> tuple[Any, Any]:
    """NaN and zeros, unless the determinant is positive and the inverse is below 1 / level."""
    (sign, log_det), inverse = jnp.linalg.slogdet(matrices), jnp.linalg.inv(matrices).mT
    good = (sign > 0) & (jnp.abs(inverse).max(axis=(-2, -1), initial=0.0) * level < 1)
    return jnp.where(good, log_det, jnp.nan), jnp.where(good[..., None, None], inverse, 0.0)


@_inverted.defjvp
def _(inputs: Any, changes: Any) -> Any:
    (log_det, inverse), change = _inverted(*inputs), changes[0]
    return (log_det, inverse), ((inverse * change).sum(axis=(-2, -1)), -sandwich(inverse, change))


def sandwich(outer: Any, middle: Any) -> Any:
    return outer @ middle.mT @ outer


def gram(rows: Any) -> Any:
    return rows.T @ rows


def squared(matrix: Any) -> Any:
    return matrix @ matrix


def invert(matrix: Any, shift: Any) -> tuple[Any, Any, Any]:
    matrix += jnp.eye(len(matrix)) * shift
    sizes = _held(jnp.maximum(jnp.abs(matrix.diagonal()), 1.0))
    log_det, inverse = _inverted(_scaled(matrix, sizes), 0.0)
    inverse, good = _scaled(inverse, sizes), jnp.isfinite(log_det)
    # The errors of the entries are independent, and only the diagonal's all push one way.
    terms = _held(jnp.abs(matrix * inverse))
    sensitivity = (
        jnp.maximum(terms.trace(), jnp.linalg.norm(terms)) * jnp.finfo(terms.dtype).eps / EPS
    )
    log_det = jnp.where(good, log_det + jnp.log(sizes).sum(), 0.0)
    return log_det, inverse, jnp.where(good, sensitivity / _float32_margin(terms), jnp.inf)


def _float32_margin(like: Any) -> float:
    """`RANK_NOISE` is 256 roundings, of which single precision can spare only 4."""
    return 1.0 if like.dtype == np.float64 else 64.0


def complex_log_det(real: Any, imaginary: Any) -> tuple[Any, Any]:
    matrix = lax.complex(real + jnp.eye(real.shape[-1]), imaginary)
    sizes = _held(jnp.maximum(jnp.abs(matrix.diagonal()), 1.0))
    phase, log_size = jnp.linalg.slogdet(_scaled(matrix, sizes))
    return log_size + jnp.log(sizes).sum(), jnp.angle(phase)


JAX = SimpleNamespace(
    **{name: getattr(jnp, name) for name in ("exp", "log", "log1p", "cos", "sin", "arctan2")},
    where=jnp.where,
    is_empty=lambda x: not len(x),
    invert=invert,
    complex_log_det=complex_log_det,
    identity_like=lambda members: jnp.eye(members.shape[1]),
    scattered=lambda shape, places, values: jnp.zeros(shape).at[places].add(values),
)


def _likely_subset(marginal: Any) -> Any:
    def decide(work: Any, item: Any) -> tuple[Any, Any]:
        chosen = work[item, item] > 0.5
        return work - jnp.outer(work[:, item], work[item]) / (work[item, item] - ~chosen), chosen

    return lax.scan(decide, marginal, jnp.arange(len(marginal)))[1]


def odds(marginal: Any) -> tuple[Any, ...]:
    held, size, same = _held(marginal), len(marginal), jnp.eye(len(marginal), dtype=bool)
    _, inverse, sensitivity = invert(-held, 1.0)
    is_easy = sensitivity + jnp.abs(inverse).trace() < MOST_SENSITIVE * size
    flips = lax.cond(is_easy, lambda _: jnp.zeros(size, bool), _likely_subset, held)
    rest = jnp.where(flips[:, None], marginal - same, -marginal)
    log_det, inverse, sensitivity = invert(rest, 1.0)
    diagonal = jnp.where(sensitivity < jnp.inf, -(rest * inverse).sum(axis=1), jnp.nan)
    floor = jnp.where(flips, 1.0, jnp.abs(held.diagonal()))
    return log_det, jnp.where(same, diagonal, inverse), inverse, flips, floor, _is_symmetric(held)


def _has_negative_minor(unit: Any) -> Any:
    def is_negative(code: Any) -> Any:
        inside = (code >> jnp.arange(len(unit))) & 1 == 1
        sign, log = jnp.linalg.slogdet(
            jnp.where(inside & inside[:, None], unit, jnp.eye(len(unit)))
        )
        return (sign < 0) & (log > np.log(NEGLIGIBLE))

    return lax.map(is_negative, jnp.arange(2 ** len(unit))).any()


def _is_definite(matrix: Any, shift: Any) -> Any:
    return jnp.isfinite(jnp.linalg.cholesky(matrix + shift * jnp.eye(len(matrix))).diagonal()).all()


def inspect(matrix: Any, floor: Any) -> tuple[Any, ...]:
    matrix, floor = _held((matrix, floor))
    entries = jnp.maximum(jnp.abs(matrix), jnp.abs(matrix.T))
    sizes = jnp.where(floor > 0, jnp.maximum(matrix.diagonal(), floor), matrix.diagonal())
    sizes = jnp.select([sizes < 0, sizes == 0], [jnp.abs(sizes).max(), entries.max(axis=1)], sizes)
    sizes = jnp.where(sizes > 0, sizes, 1.0)
    sizes *= _scaled(entries, sizes).max(axis=1, initial=1.0)
    unit, clean = _scaled(matrix, sizes), _at_least_rounding(RANK_NOISE, matrix)
    is_symmetric = jnp.abs(unit - unit.T).max() <= UNSEEN

    def by_minors() -> Any:
        if len(unit) > validity.MOST_ENUMERATED:
            return validity.UNDECIDED
        return jnp.where(_has_negative_minor(unit), validity.INVALID, validity.ENUMERATED)

    def by_eigenvalues() -> tuple[Any, Any]:
        values = jnp.linalg.eigvalsh(unit)
        passes = values[0] >= -UNSEEN * jnp.maximum(values[-1], 1.0)
        is_settled = passes | is_symmetric | ~jnp.isfinite(unit).all()
        settled = jnp.where(passes, validity.DEFINITE, validity.INVALID)
        noise = jnp.where(passes, jnp.maximum(clean, -2 * values[0]), clean)
        return noise, lax.cond(is_settled, lambda: settled, by_minors)

    passes = _is_definite(unit, clean * jnp.maximum(2 * jnp.abs(unit).sum() / len(unit), 1.0))
    return (
        sizes,
        *lax.cond(passes, lambda: (clean, validity.DEFINITE), by_eigenvalues),
        is_symmetric,
    )


def _counted(blocks: Any, noise: Any) -> tuple[Any, Any]:
    """The number of singular values above the noise, and whether a wide gap follows the last."""
    values = jnp.linalg.svd(blocks, compute_uv=False)
    kept = values > (noise * jnp.maximum(values[..., 0], 1.0))[..., None]
    return kept.sum(axis=-1), is_clear(jnp.where(kept, values, 1.0).min(axis=-1), noise)


def rank(matrix: Any, sizes: Any, allowed: Any, noise: Any, needed: Any) -> tuple[Any, Any]:
    matrix, sizes, noise = _held((matrix, sizes, _at_least_rounding(noise, matrix)))
    unit = _scaled(matrix, sizes * allowed) + jnp.diag(~allowed)
    is_full = _is_definite(unit, -noise * len(unit))
    found, clear = lax.cond(is_full, lambda: (len(unit), True), lambda: _counted(unit, noise))
    return jnp.minimum(found - (~allowed).sum(), needed), clear | (found == len(unit))


def whitening(features: Any, noise: Any) -> tuple[Any, Any, Any]:
    features, width = _held(features), features.shape[1]
    noise, units = _at_least_rounding(noise, features), jnp.abs(features).max(axis=0)
    units = 1 / jnp.where(units > 0, units, jnp.inf)
    whole = jnp.square(features * units).sum(axis=1)

    def step(state: Any, place: Any) -> Any:
        rows, axes = state
        squares = jnp.square(rows).sum(axis=1)
        squares = jnp.where(squares > noise**2 * whole, squares, 0.0)
        longest, best = squares.max(), squares.argmax()
        axis = rows[best] - (axes @ rows[best]) @ axes
        axis = jnp.where(longest > 0, axis / jnp.linalg.norm(axis), 0.0)
        state = rows - jnp.outer(rows @ axis, axis), axes.at[place].set(axis)
        return state, (longest, jnp.where(longest > 0, longest / whole[best], 1.0))

    start = features * units, jnp.zeros((width, width))
    (_, axes), (squares, shares) = lax.scan(step, start, jnp.arange(width))
    found, change = (squares > 0).sum(), axes.T / jnp.sqrt(jnp.where(squares > 0, squares, 1.0))
    clear = (found == width) | is_clear(jnp.sqrt(shares.min(initial=1.0)), noise)
    return units[:, None] * change, found, clear


def _mean_size(kernel: Any, log_scale: Any) -> Any:
    return jax.grad(lambda here: plain.log_normaliser(JAX, here, *kernel)[0])(log_scale)


def _solve(kernel: Any, mean_size: Any) -> tuple[Any, Any]:
    """By Newton's steps on the log of the mean size, inside a bracket once there is one."""
    main, left, right = kernel
    trace = jnp.abs(main).sum() + jnp.abs(left * right if len(right) else left.diagonal()).sum()
    guess = jnp.log(mean_size / jnp.where(trace > 0, trace, jnp.abs(left).sum()))
    guess, enough = jnp.where(jnp.isfinite(guess), guess, 0.0), jnp.finfo(guess.dtype).eps ** 0.5

    def step(state: Any) -> Any:
        count, here, low, high, *_ = state
        mean, variance = jax.jvp(partial(_mean_size, kernel), (here,), (jnp.ones_like(here),))
        gap = jnp.where(mean > 0, jnp.log(mean / mean_size), 1.0)
        low, high = jnp.where(gap < 0, here, low), jnp.where(gap < 0, high, here)
        move = -gap / jnp.fmax(variance / mean, jnp.abs(gap) / polynomials.LONGEST_STEP)
        there = jnp.where(
            (low <= here + move) & (here + move <= high), here + move, (low + high) / 2
        )
        return count + 1, jnp.where(gap == 0, here, there), low, high, jnp.abs(there - here), gap

    def goes_on(state: Any) -> Any:
        return (state[0] < polynomials.MOST_STEPS) & (state[4] > enough)

    far = jnp.full_like(guess, jnp.inf)
    _, root, *_, gap = lax.while_loop(goes_on, step, (0, guess, -far, far, far, far))
    found = jnp.abs(gap) < NEGLIGIBLE_SIZE
    return jnp.where(found, root, guess), found


def find_scale(main: Any, left: Any, right: Any, mean_size: Any) -> tuple[Any, Any]:
    def divide(slope: Callable[[Any], Any], change: Any) -> Any:
        variance = slope(jnp.ones_like(change))
        return change / jnp.where(variance > 0, variance, jnp.inf)

    def excess(log_scale: Any) -> Any:
        return _mean_size((main, left, right), log_scale) - mean_size

    root, found = _solve(*_held(((main, left, right), mean_size)))
    return lax.custom_root(excess, root, lambda _, known: known, divide), found


def circle_points(size: Any, n_items: Any) -> Any:
    raise NotImplementedError(
        f"JAX takes this second derivative only by `jax.hessian`. {_ELSEWHERE}"
    )


def _by_circle(degree: int, sizes: Any, *kernel: Any) -> tuple[Any, Any]:
    count = polynomials.circle_points.py_func(degree, len(kernel[1]))  # type: ignore[attr-defined]
    angles = np.arange(count // 2 + 1) * (2 * np.pi / count)

    def one(size: Any) -> tuple[Any, Any]:
        tilt, found = _solve(_held(kernel), jnp.maximum(size, 1) - SIZE_SLACK)
        point = jax.checkpoint(lambda angle: plain.on_circle(JAX, tilt, angle, *kernel))
        log, chance = plain.coefficient(JAX, size, tilt, angles, *lax.map(point, angles))
        sensitivity = plain.log_normaliser(JAX, tilt, *_held(kernel))[2]
        good = found & (chance > LEAST_SIZE_CHANCE)
        return jnp.where(good, log, 0.0), jnp.where(good, sensitivity, jnp.inf)

    return lax.map(one, sizes)


def _dense_by_circle(degree: int, sizes: Any, matrix: Any) -> tuple[Any, Any, Any]:
    def of_size(size: Any) -> Any:
        def log(matrix: Any) -> Any:
            found = _by_circle(degree, size[None], jnp.zeros(0), matrix, jnp.zeros((0, 0)))
            return found[0][0], found[1][0]

        (value, sensitivity), slopes = jax.value_and_grad(log, has_aux=True)(matrix)
        return value, sensitivity, slopes

    return lax.map(of_size, sizes)


def _by_eigenvalues(degree: int, sizes: Any, matrix: Any) -> tuple[Any, Any, Any]:
    def logs_of(values: Any) -> Any:
        def take(sums: Any, log_value: Any) -> Any:
            return sums.at[1:].set(jnp.logaddexp(sums[1:], sums[:-1] + log_value)), None

        start = jnp.full(degree + 1, _NO_TERMS).at[0].set(0.0)
        return lax.scan(take, start, jnp.log(values))[0][sizes.clip(0, degree)]

    values, vectors = jnp.linalg.eigh(matrix)
    values = jnp.maximum(values, values[-1] * jnp.finfo(values.dtype).eps ** 2)
    slopes = jax.jacrev(logs_of)(values)
    sensitivities = jnp.where(sizes <= len(matrix), values.mean() * slopes.sum(axis=1), jnp.inf)
    return logs_of(values), sensitivities, (vectors * slopes[:, None]) @ vectors.T


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_slopes(degree: int, sizes: Any, matrix: Any) -> tuple[Any, Any, Any]:
    diagonal = matrix.diagonal()
    heavy = (diagonal > UNGRADED * diagonal.max()).sum()
    is_even = (heavy > 0) & (heavy >= jnp.minimum(sizes.max() + 1, (diagonal > 0).sum()))
    ways = partial(_by_eigenvalues, degree), partial(_dense_by_circle, degree)
    return lax.cond(is_even & _is_symmetric(matrix), *ways, sizes, matrix)


@_with_slopes.defjvp
def _(degree: int, inputs: Any, changes: Any) -> Any:
    """Eigenvectors have no derivative at repeated eigenvalues, but the circle has."""
    circle = partial(_dense_by_circle, degree, inputs[0])
    return _with_slopes(degree, *inputs), jax.jvp(circle, inputs[1:], changes[1:])[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _of_dense(degree: int, sizes: Any, matrix: Any) -> tuple[Any, Any]:
    return _with_slopes(degree, sizes, matrix)[:2]


@_of_dense.defjvp
def _(degree: int, inputs: Any, changes: Any) -> Any:
    logs, sensitivities, slopes = _with_slopes(degree, *inputs)
    slopes = jnp.where(jnp.isfinite(slopes), slopes, 0.0)
    return (logs, sensitivities), ((slopes * changes[1]).sum(axis=(1, 2)), jnp.zeros_like(logs))


def log_polynomials(main: Any, left: Any, right: Any, sizes: Any) -> tuple[Any, ...]:
    degree = (
        int(np.clip(np.max(np.asarray(sizes)), 1, len(left))) if _is_known(sizes) else len(left)
    )
    count = 0 if len(right) else len(left)
    if len(right):
        logs, sensitivities = _by_circle(degree, sizes, main, left, right)
    else:
        logs, sensitivities = _of_dense(degree, sizes, left)
    sensitivities = jnp.where(sizes > 0, _held(sensitivities), jnp.where(sizes, jnp.inf, 0.0))
    logs = jnp.where((sizes > 0) & (sensitivities < jnp.inf), logs, 0.0)
    return logs, sensitivities, jnp.zeros(len(sizes)), jnp.zeros((count + 3, count))


def members_of(rows: Any, most: int) -> tuple[Any, Any, Any]:
    width = min(most, rows.shape[1])
    sizes, order = (rows == 1).sum(axis=1), jnp.argsort(rows != 1, axis=1)[:, :width]
    good = (sizes == (rows != 0).sum(axis=1)) & (sizes <= width)
    members = jnp.where(good[:, None] & (jnp.arange(width) < sizes[:, None]), order, -1)
    return members, np.arange(width + 1), jnp.where(good, sizes, -1)


def indicators_of(members: Any, items: Any) -> Any:
    rows = jnp.zeros((len(members), len(items)), int)
    return rows.at[jnp.arange(len(members))[:, None], members].add(members >= 0)


totals = partial(plain.totals, JAX)


def flipped(flips: Any, first: Any, which: Any, members: Any) -> Any:
    marks, items = flips[which], first + jnp.arange(flips.shape[1])
    same = members[:, :, None] == items
    stays, joins = ~(same & marks[:, None]).any(axis=2), marks & ~same.any(axis=1)
    return jnp.hstack([jnp.where(stays, members, -1), jnp.where(joins, items, -1)])


def _log_blocks(kernel: Any, noise: Any, which: Any, members: Any) -> Any:
    require_dense_fit((*members.shape, members.shape[1]), "the padded subsets", _ELSEWHERE)
    blocks, log_sizes = plain.blocks(JAX, kernel, which, members)
    level = _at_least_rounding(noise[which] + rounding_level.py_func((members >= 0).sum(1)), blocks)  # type: ignore[attr-defined]
    logs = _inverted(blocks, level)[0]

    def are_clearly_singular(blocks: Any) -> Any:
        found, clear = _counted(blocks, level)
        return (found < blocks.shape[1]) & clear

    lost = jnp.isnan(logs)
    singular = lost & lax.cond(lost.any(), are_clearly_singular, lambda _: lost, _held(blocks))
    return jnp.where(singular, -jnp.inf, logs + log_sizes)


def _by_width(kernel: Any, noise: Any, which: Any, members: Any) -> Any:
    """Known subsets are padded to at most twice their size."""
    if not members.size:
        return jnp.zeros(len(members))
    if not _is_known(members):
        return _log_blocks(kernel, noise, which, members)
    members, result = np.asarray(members), jnp.zeros(len(members))
    widths = ((members >= 0) * np.arange(1, members.shape[1] + 1)).max(axis=1)
    groups = np.log2(widths.max().clip(4) / widths.clip(4)).astype(int)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        own, width = which[rows] if len(which) > 1 else which, widths[rows].max().clip(1)
        result = result.at[rows].set(_log_blocks(kernel, noise, own, members[rows, :width]))
    return result


def log_minors(*inputs: Any) -> Any:
    main, left, right, sizes, noise, flips, which, members = inputs
    kernel, noise = (main, left, right, _held(sizes)), _held(noise)

    def narrow(kernel: Any) -> Any:
        return _by_width(kernel, noise, which, members)

    def wide(kernel: Any) -> Any:
        def one(row: Any) -> Any:
            law, own = row[0][None], row[1][None]
            own = flipped(flips, sizes.shape[1] - flips.shape[1], law, own)
            log = _log_blocks(kernel, noise, law, own)[0]
            return jnp.where(jnp.isnan(log) & flips[law].any(), -jnp.inf, log)

        return lax.map(jax.checkpoint(one), (jnp.broadcast_to(which, len(members)), members))

    return lax.cond(flips.any(), wide, narrow, kernel) if flips.size else narrow(kernel)


def log_tree_count(weights: Any, ends: Any, starts: Any, others: Any, links: Any) -> Any:
    require_dense_fit((len(starts) - 2,) * 2, "the Laplacian", _ELSEWHERE)
    matrix, log_degrees = plain.laplacian(JAX, weights, ends, len(starts) - 1)
    log_det, _, sensitivity = invert(matrix, 1.0)
    log_count = jnp.where(sensitivity * RANK_NOISE < 1, log_det + log_degrees, jnp.nan)
    return log_count, jnp.zeros(len(others)), jnp.zeros(len(starts) - 2)


def log_forests(ends: Any, nodes: Any, members: Any) -> Any:
    def one(edges: Any) -> Any:
        def join(parts: Any, edge: Any) -> Any:
            one, other = parts[ends[edge]]
            joined = jnp.where((parts == one) & (edge >= 0), other, parts)
            return joined, (one == other) & (edge >= 0)

        return jnp.where(lax.scan(join, nodes, edges)[1].any(), -jnp.inf, 0.0)

    return jax.vmap(one)(members)
