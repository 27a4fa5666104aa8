"""What can be wrong with the chains of a subset, or with the fit of a pattern, in plain words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy.special import chdtrc, rel_entr

from pymc_dpp._checks.inputs import list_labels
from pymc_dpp._checks.tolerances import CONSTANT_SERIES
from pymc_dpp._compiled.arrays import Bools, Floats, Ints, Numbers
from pymc_dpp.stats.draws import FEWEST_DRAWS, SubsetDraws, ess_of, r_hat_of
from pymc_dpp.stats.notes import sampler_stats
from pymc_dpp.stats.patterns import SIMULATIONS, judged_patterns
from pymc_dpp.stats.reading import TraceQuery
from pymc_dpp.steps.base import SLOTS_LOGP, SPARE_SLOTS
from pymc_dpp.steps.subsets.methods import FROM_START, MISSED_ODDS

DRAW_MORE = "Draw more."
_SHORT_CHAIN = 200
"""With fewer draws, even independent ones may fail the checks, so more moves are no cure."""
_LEVEL = 1e-3
"""The chance that chains which agree are said not to, over all items together."""
_LEAST_GAP, _MODE_GAP = 0.02, 0.5
_BUSY = 20
"""Changes in a chain, beside which another chain's none is no accident."""
_MOST_MISSED_ODDS = 0.1
_MOST_FULL = 0.01
"""The share of draws that may use every slot."""
_CLUSTERED, _SUSPECT, _FIRST_SIMULATIONS = 0.005, 0.1, 49
"""The p-value of an alarm; and that of a short first test, above which no full one is made."""


class Finding(NamedTuple):
    check: str
    message: str
    culprits: list[object]
    """Items; numbers of points on slots; or chains for the checks "frozen" and "missed"."""
    remedy: str | None = None
    """None if better mixing would cure it. What that takes depends on the model."""


def least_ess(chains: int, threshold: float | None) -> float:
    return 100 * chains if threshold is None else threshold


def check_subset(
    dt: Any,
    query: TraceQuery,
    draws: SubsetDraws,
    ess_threshold: float | None = None,
    rhat_max: float = 1.01,
) -> Iterator[Finding]:
    if draws.shape[1] < FEWEST_DRAWS:
        message = f"{draws.shape[1]} draws a chain are too few to judge."
        yield Finding("short", message, [], DRAW_MORE)
        return
    stats, threshold = sampler_stats(dt), least_ess(len(draws.chains), ess_threshold)
    from_start, missed_odds, spare_slots, slots_logp = (
        query.select(stats[key]).to_numpy() if (key := draws.variable + end) in stats else None
        for end in (FROM_START, MISSED_ODDS, SPARE_SLOTS, SLOTS_LOGP)
    )
    if draws.selection and from_start is not None:  # other rows of its batch may move
        from_start = from_start[..., :1]
    if spare_slots is not None:
        yield from _full_slots(spare_slots)
        if draws.is_whole and not np.isnan(spare_slots).all():  # NaN if the prior fixes the number
            yield from _numbers_of_points(draws, from_start, threshold, rhat_max)
        if slots_logp is not None and np.ptp(slots_logp) > CONSTANT_SERIES:
            ranks = scipy.stats.rankdata(slots_logp)
            yield from _slow_series("logp", "The log-density", ranks, draws, threshold, rhat_max)
        return
    if draws.is_whole:
        yield from _frozen(draws, from_start)
    if missed_odds is not None:
        yield from _missed_mode(draws, missed_odds)
    if len(draws.chains) > 1:
        yield from _disagreement(draws)
    yield from _slow_series("size", "The size", draws.sizes, draws, threshold, rhat_max)
    yield from _slow_items(draws, threshold)
    yield from _slow_coefficients(draws, threshold)


def remedies(dt: Any, draws: SubsetDraws, found: list[Finding], others_lag: bool) -> list[str]:
    """Each one once. `others_lag` says whether variables outside the subset mix slowly too."""
    stats = sampler_stats(dt)
    is_slots = draws.variable + SPARE_SLOTS in stats
    fixed_size = not np.ptp(draws.sizes) if draws.fixed_size is None else draws.fixed_size
    key = "slot_moves" if is_slots else "subset_moves"
    stuck = any(finding.check in ("frozen", "modes", "missed") for finding in found)
    if key in stats and (stuck or draws.shape[1] >= _SHORT_CHAIN):
        # As a keyword, since a step cannot be made for `select`, which builds its own model.
        step = "birth_death" if is_slots else "basis_exchange" if fixed_size else "add_delete_swap"
        moves = int(stats[key].max()) * (20 if stuck else 4)
        mixing = f'Give the step more `moves`, as in `{step}={{"moves": {moves}}}`'
        mixing += "." if stuck else ", or draw more."
    elif key in stats or is_slots:
        mixing = DRAW_MORE
    else:
        mixing = "Give the step more `moves`, or draw more."
    advice = dict.fromkeys(finding.remedy or mixing for finding in found)
    if mixing in advice and mixing.endswith("or draw more."):
        advice.pop(DRAW_MORE, None)
        if others_lag and not is_slots and "energy" in stats:
            advice["If the variables of NUTS are what holds it back, only draws will help."] = None
    return list(advice)


def check_patterns(dt: Any) -> dict[str, list[Finding]]:
    """No DPP has more close pairs than a Poisson process, so a pattern that does is misfitted.

    The posterior cannot say so: it only piles up at no repulsion.
    """
    found: dict[str, list[Finding]] = {}
    for name, pattern in judged_patterns(dt).items():
        rng, found[name] = np.random.default_rng(0), []
        _, chance = pattern.p_values(rng, _FIRST_SIMULATIONS)
        if chance <= _SUSPECT and (chance := pattern.p_values(rng, SIMULATIONS)[1]) <= _CLUSTERED:
            message = (
                "The points cluster: they have more close pairs than independent points with the "
                f"fitted intensity would (p = {chance:g}). No DPP does, so none fits, and the "
                "posterior is too sure of the intensity."
            )
            remedy = (
                "If the points are denser in some parts, give `intensity` the covariates or the "
                "trend. Otherwise use a model of clusters. `plot_k_function` shows the distances."
            )
            found[name].append(Finding("clusters", message, [], remedy))
    return found


def _full_slots(spare_slots: Floats) -> Iterator[Finding]:
    if (full := np.mean(spare_slots == 0)) > _MOST_FULL:
        message = (
            f"The posterior presses against the last slot: all are in use in {full:.0%} of draws, "
            "so it is cut off."
        )
        remedy = (
            "Give the model more slots, as with a larger identity kernel or `max_size`. If no more "
            "points can exist, add one slot, and no weight for it in `size_prior`."
        )
        yield Finding("slots", message, [], remedy)


def _numbers_of_points(
    draws: SubsetDraws, from_start: Ints | None, threshold: float, rhat_max: float
) -> Iterator[Finding]:
    """Which slots are in use means nothing, so the numbers of points stand for the items."""
    sizes, n_draws = draws.sizes, len(draws.sizes)
    happened = scipy.sparse.csr_array((np.ones(n_draws, bool), sizes, np.arange(n_draws + 1)))
    numbers = draws.events(pd.RangeIndex(happened.shape[1]), happened)
    yield from _frozen(numbers, from_start, "the number of points")
    if len(draws.chains) > 1:
        yield from _disagreement(numbers, of_numbers=True)
    yield from _slow_series("size", "The number of points", sizes, draws, threshold, rhat_max)


def _frozen(
    draws: SubsetDraws, from_start: Ints | None, what: str = "the subset"
) -> Iterator[Finding]:
    """`from_start` counts the items in which each draw differs from its chain's start."""
    changed = np.diff((draws.members[1:] != draws.members[:-1]).indptr) > 0
    changes = np.append(False, changed).reshape(draws.shape)[:, 1:].sum(axis=1)
    still = draws.chains[changes == 0].tolist()
    if changes.any():
        if still and np.median(changes[changes > 0]) >= _BUSY:
            message = f"Chains {still} never change {what}, though the others do."
            yield Finding("frozen", message, still)
        return
    # Chains that came from elsewhere and met have found a posterior with one subset in it.
    arrived = from_start is not None and from_start.any() and not np.diff(from_start).any()
    if changed.any() or len(still) == 1 or not arrived:
        message = (
            f"No chain ever changes {what}. Unless the model allows no other, they are stuck. "
            "If you gave `initvals`, leave them out, so that the chains start apart."
        )
        yield Finding("frozen", message, still)


def _missed_mode(draws: SubsetDraws, odds: Floats) -> Iterator[Finding]:
    """`odds` are of the modes that tuning met and a chain has not visited, against the rest."""
    last = odds.reshape(len(draws.chains), -1)[:, -1]
    if chains := draws.chains[last > _MOST_MISSED_ODDS].tolist():
        message = (
            f"The search in tuning met a mode that chains {chains} do not visit. Its odds against "
            f"all that they do visit are up to {np.nanmax(last):.2g}, so their probabilities are "
            "wrong."
        )
        yield Finding("missed", message, chains)


def _disagreement(draws: SubsetDraws, of_numbers: bool = False) -> Iterator[Finding]:
    """A likelihood-ratio test that chains share each item's probability, on effective counts.

    R-hat cannot tell one long visit of a rare item from a second mode. Here the autocorrelation
    within the chains turns that visit into about one effective draw.
    """
    shares, pooled = draws.chain_inclusion, draws.inclusion.to_numpy()
    gaps = np.ptp(shares, axis=0)
    suspects = np.flatnonzero(gaps >= _LEAST_GAP)
    within = draws.per_item(lambda x: ess_of(x - x.mean(axis=-1, keepdims=True)), suspects)
    own, common = shares[:, suspects], pooled[suspects]
    divergence = (rel_entr(own, common) + rel_entr(1 - own, 1 - common)).mean(axis=0)
    chances = chdtrc(len(shares) - 1, 2 * within.clip(max=np.prod(draws.shape)) * divergence)
    culprits = suspects[chances * np.count_nonzero(gaps) < _LEVEL]
    if not len(culprits):
        return
    culprits = culprits[np.argsort(-gaps[culprits], kind="stable")]
    worst = culprits[0]
    low, high = shares[:, worst].argmin(), shares[:, worst].argmax()
    evidence = (
        f"on {list_labels(draws.items[culprits])}{' points' * of_numbers}. The first has "
        f"probability {shares[low, worst]:.2f} in chain {draws.chains[low]} and "
        f"{shares[high, worst]:.2f} in chain {draws.chains[high]}."
    )
    if gaps[worst] >= _MODE_GAP:
        check = "modes"
        message = f"The chains are in different modes, {evidence} "
        message += "Their average does not weigh the modes rightly."
        message += " If these are near-copies, report `credible_sets`." * (not of_numbers)
    else:
        check = "disagreement"
        message = f"The chains disagree beyond Monte Carlo error, {evidence}"
    yield Finding(check, message, draws.items[culprits].tolist())


def _is_slow(ess: Floats, variances: Floats, threshold: float) -> Bools:
    """A rare event needs fewer effective draws for the error that a coin has at the threshold."""
    return np.asarray(ess < threshold * np.minimum(4 * variances, 1.0))


def _slow_series(
    check: str, name: str, values: Numbers, draws: SubsetDraws, threshold: float, rhat_max: float
) -> Iterator[Finding]:
    series = values.reshape(draws.shape).astype(float)
    variance, ess, r_hat = series.var(), ess_of(series), r_hat_of(series)
    failed = []
    if _is_slow(ess, variance, threshold):
        failed.append(f"its ESS is {ess:.0f}, below {threshold:g}")
    if variance > 0.1 and r_hat > rhat_max:
        failed.append(f"its R-hat is {r_hat:.3f}, above {rhat_max:g}")
    if failed:
        yield Finding(check, f"{name} mixes slowly: {', and '.join(failed)}.", [])


def _slow_items(draws: SubsetDraws, threshold: float) -> Iterator[Finding]:
    inclusion = draws.inclusion.to_numpy()
    variances = inclusion * (1 - inclusion)
    # An item seen in a share p of the draws has an ESS of at least about 1 / p.
    suspects = np.flatnonzero(4 * threshold * variances**2 > 0.5)
    ess, variances = draws.per_item(ess_of, suspects), variances[suspects]
    if (slow := _is_slow(ess, variances, threshold)).any():
        errors = np.sqrt(variances / ess)[slow]
        culprits = suspects[slow][np.argsort(-errors)]
        message = (
            f"Too few effective draws for {list_labels(draws.items[culprits])}: inclusion "
            f"probabilities have Monte Carlo errors of up to {errors.max():.3f}."
        )
        yield Finding("items", message, draws.items[culprits].tolist())


def _slow_coefficients(draws: SubsetDraws, threshold: float) -> Iterator[Finding]:
    """Given inclusion, on the items that are mostly in."""
    for name, values in draws.coefficients.items():
        items = draws.owners[name].to_numpy()
        if not len(likely := np.flatnonzero(draws.inclusion.to_numpy()[items] >= 0.5)):
            continue
        inside = draws.by_item[:, items[likely]].T.toarray()
        series = values[:, likely].T.toarray()
        series /= np.abs(series).max(axis=1, keepdims=True).clip(1e-300)
        series -= inside * (series.sum(axis=1) / inside.sum(axis=1))[:, None]
        # A subset times constant weights has no spread to judge.
        varies = np.ptp(series, axis=1) > CONSTANT_SERIES
        ess = np.where(varies, ess_of(series.reshape(-1, *draws.shape)), np.inf)
        if len(culprits := np.unique(items[likely[ess < threshold]])):
            message = (
                f"`{name}` mixes slowly on {list_labels(draws.items[culprits])}, with an ESS as "
                f"low as {ess.min():.0f}, below {threshold:g}."
            )
            yield Finding("coefficients", message, draws.items[culprits].tolist(), DRAW_MORE)
