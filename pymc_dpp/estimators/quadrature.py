"""Monte Carlo integration on the points of a DPP (Gautier 2020, §4.3)."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_dpp._checks.inputs import as_count
from pymc_dpp._checks.tolerances import SUM_ROUNDING
from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp._compiled.waiting import track
from pymc_dpp.estimators import rules
from pymc_dpp.finite.processes.base import FiniteProcess
from pymc_dpp.points.bases import Basis
from pymc_dpp.points.clouds.fourier import FrozenFourier
from pymc_dpp.points.clouds.projection import require_room
from pymc_dpp.points.process import PointProcess

type Assessor = Callable[[Numbers, Floats, Floats], rules.Spread]
"""All nodes, their weights, and f's values in columns -> what they tell of the error."""


@dataclass(frozen=True, eq=False)
class Integral:
    """The result of `integrate`. Estimates have the shape of one value of f."""

    estimate: Any
    """The mean of `estimates`."""
    standard_error: Any
    """Of `estimate`. Infinite if too few nodes saw f vary to tell, and NaN after one repeat."""
    estimator: str
    estimates: Numbers = field(repr=False)
    """One for each repeat: `weights[r] @ f(nodes[r])`."""
    nodes: Any = field(repr=False)
    """One draw for each repeat: an array, or a list where the size of a draw is random."""
    weights: Any = field(repr=False)
    coefficients: Numbers | None = field(repr=False)
    """With "ez", the mean estimate of ∫ f φⱼ w, with a row for each orthonormal function φⱼ."""
    coefficient_errors: Numbers | None = field(repr=False)
    """Their standard errors."""


def integrate(
    f: Any,
    process: Any,
    *,
    estimator: str | None = None,
    repeats: int = 30,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Integral:
    """Estimate ∫ f w without bias, w being the weight of `process`; or Σ f over its items.

    Parameters
    ----------
    f : callable
        It takes m nodes at once, and returns m numbers or m arrays. Nodes have shape (m, d), or
        (m,) on the line and the circle. On a finite process they are item numbers.
    process : frozen process
        A `FourierEnsemble`, a `MultivariateJacobiEnsemble`, another ensemble at β = 2, a law of
        your own functions, or any law on subsets. Its weight is as its class states it, not
        normalised.
    estimator : {"ez", "bh", "ht"}, optional
        Ermakov-Zolotukhin is exact on the span of the process's functions, and best for smooth f
        in one or two dimensions. Bardenet-Hardy has positive weights and is steadier elsewhere.
        Horvitz-Thompson is for finite processes. The default is the first that applies, except
        that a `FourierEnsemble` takes "bh", whose weights are then all 1 / n.
    repeats : int, default 30
        Independent draws, whose spread gives the standard error. Where it rests on too few
        nodes, as for a narrow peak, the standard error is infinite, with a warning.
    random_seed : int or Generator, optional
    progressbar : bool, default True
        Show one in a terminal or notebook, if the run is long.

    Returns
    -------
    Integral
        With the `estimate` and its `standard_error`, and each repeat's `nodes` and `weights`.

    Examples
    --------
    >>> from pymc_dpp import MultivariateJacobiEnsemble
    >>> square = MultivariateJacobiEnsemble.frozen(9, a=[0, 0], b=[0, 0])
    >>> result = integrate(lambda x: (x**2).prod(axis=1), square, random_seed=1, progressbar=False)
    >>> print((9 * result.estimate).round(10), result.nodes.shape)
    4.0 (30, 9, 2)

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §4.3, after Bardenet and Hardy (2020) and Ermakov and Zolotukhin (1960).
    """
    if not callable(f):
        raise TypeError(f"`f` must be a function of the nodes, but it is a {type(f).__name__}.")
    repeats, rng = as_count(repeats, "repeats"), np.random.default_rng(random_seed)
    estimator, rule, assess, work, is_ragged = _prepare(f, process, estimator, repeats)
    # Batches depend on sizes alone, so that a seed fixes the result.
    step = min(max(2**19 // work, 1), max(repeats // 20, 8))
    batches, starts = [], range(0, repeats, step)
    for done in track(starts, "Integrating") if progressbar else starts:
        draws = process.sample(min(step, repeats - done), random_seed=rng)
        with np.errstate(over="ignore", under="ignore"):
            batches.append(rule(draws))
    return _summary(batches, estimator, assess, is_ragged)


def _prepare(
    f: Any, process: Any, estimator: str | None, repeats: int
) -> tuple[str, rules.Rule, Assessor, int, bool]:
    """The estimator, its rule and its errors, the size of a draw's matrix, and if sizes vary."""
    is_finite = isinstance(process, FiniteProcess)
    if is_finite:
        name, chances = _chosen(estimator, ("ht",)), process.inclusion_probabilities()
        rule, work = rules.horvitz_thompson(f, chances), int(chances.sum() + 1) ** 2
        is_ragged = process.density.smallest < process.density.largest
    else:
        basis = _basis_of(process)
        prefers_bh = basis.constant is None or isinstance(process, FrozenFourier)
        name = _chosen(estimator, ("bh", "ez") if prefers_bh else ("ez", "bh"))
        rule = (rules.ermakov_zolotukhin if name == "ez" else rules.bardenet_hardy)(f, basis)
        work = process.n**2
        is_ragged = not process.has_fixed_size

    def assess(nodes: Numbers, weights: Floats, values: Floats) -> rules.Spread:
        if name == "ez":
            return rules.of_interpolation(basis, nodes, values, repeats)
        spread = rules.of_weighted_sum(values * weights[:, None])
        if is_ragged and len(nodes) < rules.FEWEST_EFFECTIVE_NODES:  # their count varies too
            return spread._replace(is_known=np.zeros_like(spread.is_known))
        if is_finite and len(nodes):
            return spread._replace(least_error=rules.of_rare_items(f, chances, repeats))
        return spread

    return name, rule, assess, work, is_ragged


def _basis_of(process: Any) -> Basis:
    if not isinstance(process, PointProcess):
        raise TypeError(
            "`process` must be a frozen law on subsets or on points, such as "
            f"`FourierEnsemble.frozen(100, 2)`. It is a {type(process).__name__}."
        )
    try:
        basis = process.basis
    except ValueError as error:
        raise ValueError(f"`process` must be a DPP of finitely many functions. {error}") from None
    require_room(process.n)
    if process.has_gaps:
        raise ValueError(
            "The functions of `process` all vanish on part of its base, where no node can fall, so "
            "estimates would be biased. Add a function that covers it, or thin less there."
        )
    return basis


def _chosen(estimator: str | None, valid: tuple[str, ...]) -> str:
    if estimator not in (None, *valid):
        raise ValueError(f"For this process `estimator` must be in {valid}, not {estimator!r}.")
    return estimator or valid[0]


def _mean_and_error(repeats: Numbers) -> tuple[Any, Any]:
    mean = repeats.mean(axis=0)
    if len(repeats) == 1:
        return mean, np.full(mean.shape, np.nan)[()]
    # Unlike squares, `hypot` neither overflows nor underflows.
    return mean, np.hypot.reduce(abs(repeats - mean)) / np.sqrt(len(repeats) * (len(repeats) - 1))


def _summary(
    batches: list[rules.Batch], estimator: str, assess: Assessor, is_ragged: bool
) -> Integral:
    parts = [batch.values for batch in batches if len(batch.values)] or [np.empty(0)]
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise ValueError(
            f"`f` must return values of one shape, but it gave {min(shapes)} and {max(shapes)}."
        )
    sizes, nodes, weights = (np.concatenate([batch[i] for batch in batches]) for i in range(3))
    values = np.concatenate(parts)
    if not np.isfinite(weights).all():
        raise OverflowError(
            "The weight of `process` is not normalised, and its mass exceeds the range of floating "
            "point. Use other units, in which its scale is smaller."
        )
    estimates = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(estimates, np.arange(len(sizes)).repeat(sizes), (values.T * weights).T)
    by_draw = [
        np.split(flat, sizes.cumsum()[:-1])
        if is_ragged
        else flat.reshape(len(sizes), sizes[0], *flat.shape[1:])
        for flat in (nodes, weights)
    ]
    coefficients = [batch.coefficients for batch in batches if batch.coefficients is not None]
    expansion = _mean_and_error(np.concatenate(coefficients)) if coefficients else (None, None)
    mean, error = _mean_and_error(estimates)
    if len(sizes) > 1:
        columns = values.reshape(len(values), mean.size)
        with np.errstate(under="ignore"):
            least, is_known, root_mass = assess(nodes, weights, columns)
        rounding = SUM_ROUNDING * (np.abs(weights) @ np.abs(columns)) / len(sizes)
        least = np.where(is_known, np.maximum(least, rounding), np.inf).reshape(mean.shape)
        error = np.maximum(error, least)
        if expansion[1] is not None:  # each varies as the integral under a weight of mass 1 does
            expansion = expansion[0], np.maximum(expansion[1], least / root_mass)
        if not is_known.all():
            warnings.warn(
                "The error of the estimate cannot be trusted, so `standard_error` is infinite: "
                f"fewer than {rules.FEWEST_EFFECTIVE_NODES} of the {len(nodes)} nodes account "
                "for how `f` varies. Unless `f` is constant, raise `repeats`, or choose a process "
                "whose weight lies where `f` varies.",
                stacklevel=3,
            )
    return Integral(mean, error, estimator, estimates, by_draw[0], by_draw[1], *expansion)
