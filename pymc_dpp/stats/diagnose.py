"""One verdict on a run: this package's checks on subsets and patterns, and ArviZ's on the rest."""

import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import arviz_stats
import numpy as np
import xarray as xr

from pymc_dpp.stats.draws import SubsetDraws
from pymc_dpp.stats.findings import (
    DRAW_MORE,
    Finding,
    check_patterns,
    check_subset,
    least_ess,
    remedies,
)
from pymc_dpp.stats.notes import patterns_in, sampler_stats
from pymc_dpp.stats.reading import TraceQuery
from pymc_dpp.stats.slots import without_numbering
from pymc_dpp.stats.tables import ONE_CHAIN
from pymc_dpp.steps.base import SPARE_SLOTS


def diagnose(
    dt: Any,
    *,
    var_names: Any = None,
    filter_vars: str | None = None,
    coords: dict[str, Any] | None = None,
    sample_dims: Any = None,
    group: str = "posterior",
    rhat_max: float = 1.01,
    ess_threshold: float | None = None,
    show_diagnostics: bool = True,
    return_diagnostics: bool = False,
    **options: Any,
) -> bool | tuple[bool, dict[str, Any]]:
    """Check the chains, and say what is wrong and what to do.

    It finds chains that never move, chains in different modes, a mode that tuning met and a chain
    never visits, disagreement beyond Monte Carlo error, and slow mixing of the size, the items or
    their coefficients. Items that are always in, always out or rare raise no alarm. Other
    variables, and divergences, go to `az.diagnose`.

    Points on slots are judged only by what ignores the slots' numbering: the number of points, the
    log-density, and each variable's mean and extremes over the slots in use. A posterior that
    presses against the last slot is a problem too.

    An observed `SpatialDPP` is a problem if its points cluster, since no DPP fits it then.

    Parameters
    ----------
    dt : DataTree
    var_names, filter_vars, coords, sample_dims, group
        As in ArviZ. Subsets are found without being named.
    rhat_max : float
        For the size, and for other variables.
    ess_threshold : float, default 100 per chain
        An item with probability p needs 4 p (1 - p) times as much, for the same error.
    show_diagnostics, return_diagnostics : bool
    **options
        For `az.diagnose`.

    Returns
    -------
    has_problems : bool
        Also True for a single chain, which cannot show convergence.
    diagnostics : dict
        With `return_diagnostics`. It holds ArviZ's entries, and under "subsets" and "patterns"
        each one's failed checks with their culprits.

    Examples
    --------
    >>> import numpy as np
    >>> from arviz_base import from_dict
    >>> draws = np.random.default_rng(0).binomial(1, [0.9, 0.7, 0.1], size=(4, 500, 3))
    >>> dt = from_dict({"posterior": {"subset": draws}})
    >>> diagnose(dt)
    Subset `subset`: no problems found.
    False
    """
    if isinstance(dt, SubsetDraws):
        raise TypeError("`dt` is an exact posterior, which has no chains to check.")
    query = TraceQuery(var_names, filter_vars, group, coords, sample_dims)
    has_patterns = bool(patterns_in(dt, "observed_data"))
    subsets = (query.find if has_patterns else query.read)(dt, coefficients=True)
    found = {one.name: [*check_subset(dt, query, one, ess_threshold, rhat_max)] for one in subsets}
    misfits = check_patterns(dt) if var_names is None and group == "posterior" else {}
    dataset = query.dataset(dt)
    first = query.select(dataset[subsets[0].variable if subsets else query.names(dataset)[0]])
    sizes = {dim: first.sizes[dim] for dim in query.dims(first)[:2]}  # a third pools a batch
    chains = next(iter(sizes.values())) if len(sizes) > 1 else 1
    options |= {"rhat_max": rhat_max, "ess_threshold": least_ess(chains, ess_threshold)}
    others = other_variables(dt, query, subsets, query.names(dataset))
    details, failed = _check_the_rest(dt, query, others, sizes, options)
    has_problems = bool(failed) or chains == 1 or any([*found.values(), *misfits.values()])
    if show_diagnostics:
        lines = [ONE_CHAIN] * (chains == 1)
        for draws in subsets:
            advice = remedies(dt, draws, found[draws.name], bool(failed))
            lines += _report(f"Subset `{draws.name}`", found[draws.name], advice)
        for name, faults in misfits.items():
            lines += _report(f"Pattern `{name}`", faults)
        if others or failed:
            title = f"Other variables ({', '.join(others)})" if others else "The sampler"
            lines += _report(title, failed)
        print("\n".join(lines))
    if not return_diagnostics:
        return has_problems
    for key, checked in [("subsets", found), ("patterns", misfits)]:
        details[key] = {name: {f.check: f.culprits for f in own} for name, own in checked.items()}
    return has_problems, details


def other_variables(
    dt: Any, query: TraceQuery, subsets: list[SubsetDraws], names: list[str]
) -> dict[str, xr.DataArray]:
    """Those of `names` that no subset's checks cover, without any numbering of slots."""
    dataset, stats = query.dataset(dt), sampler_stats(dt)
    slots = [draws.variable for draws in subsets if draws.variable + SPARE_SLOTS in stats]
    covered = {name for draws in subsets if draws.variable not in slots for name in draws.variables}
    rest = {name: query.select(dataset[name]) for name in names if name not in {*covered, *slots}}
    for subset in slots:
        indicators = query.select(dataset[subset]).transpose(*query.dims(dataset[subset]), ...)
        rest = {name: without_numbering(variable, indicators) for name, variable in rest.items()}
    return rest


def _check_the_rest(
    dt: Any, query: TraceQuery, rest: dict[str, Any], sizes: dict[str, int], options: dict[str, Any]
) -> tuple[dict[str, Any], list[Finding]]:
    """`sizes` are those of the sample dimensions."""
    dims = list(sizes)
    if not rest:  # ArviZ needs a variable before it looks at divergences. It passes a constant.
        rest, options["ess_threshold"] = {"constant": (dims, np.zeros(list(sizes.values())))}, 0
    groups = {"posterior": xr.Dataset(rest)}
    if stats := sampler_stats(dt).map(query.select):
        groups["sample_stats"] = stats
        if "energy_dim_0" in stats.dims:  # ArviZ judges one NUTS step, so show it the worst
            energy, draw = stats["energy"].load(), dims[-1]
            bfmi = (energy.diff(draw) ** 2).mean(draw) / energy.var(draw)
            stats["energy"] = energy.isel(energy_dim_0=bfmi.fillna(0).argmin("energy_dim_0"))
    options |= {"sample_dims": dims, "return_diagnostics": True, "show_diagnostics": False}
    with (
        np.errstate(divide="ignore", invalid="ignore"),  # a Deterministic may be constant
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "DataTree.ds is deprecated")  # ArviZ's own use of it
        failed, details = arviz_stats.diagnose(xr.DataTree.from_dict(groups), **options)
        ess = arviz_stats.ess(groups["posterior"], sample_dims=dims) if failed else {}
    return details, list(_failed_limits(details, ess, int(options["ess_threshold"])))


def _failed_limits(details: dict[str, Any], ess: Any, threshold: int) -> Iterator[Finding]:
    """ArviZ's verdicts, without the checks that passed."""
    for key, count, what, option, value in [
        ("divergent", "n_divergent", "ended in a divergence", "target_accept", 0.95),
        ("treedepth", "n_max", "reached the greatest tree depth", "max_treedepth", 12),
    ]:
        if details.get(key, {}).get(count):
            remedy = f'Raise `{option}`, as in `nuts={{"{option}": {value}}}`, or reparameterise.'
            yield Finding(key, f"{details[key][count]} draws of NUTS {what}.", [], remedy)
    if chains := details.get("bfmi", {}).get("failed_chains"):
        message = f"The E-BFMI of chains {chains} is below {details['bfmi']['threshold']:g}."
        yield Finding("bfmi", message, chains, "Reparameterise.")
    low = {name: ess[name].min() for name in ess if (ess[name] < threshold).any()}
    if low := {name: v.min() for name, v in details["ess"]["ess_values"].items()} | low:
        listed = ", ".join(f"`{name}` ({float(value):.0f})" for name, value in low.items())
        yield Finding("ess", f"The ESS is too low for {listed}.", list(low), DRAW_MORE)
    if high := dict(details["rhat"]["rhat_values"]):
        listed = ", ".join(f"`{name}` ({float(r.max()):.3f})" for name, r in high.items())
        message = f"R-hat is above {details['rhat']['threshold']:g} for {listed}."
        yield Finding("rhat", message, list(high), DRAW_MORE)


def _report(title: str, found: list[Finding], advice: list[str] | None = None) -> list[str]:
    advice = advice or list(dict.fromkeys(str(finding.remedy) for finding in found))
    bullets = [("- ", finding.message) for finding in found]
    bullets += [("  ", " ".join(advice))] * bool(found)
    return [
        f"{title}:{' no problems found.' * (not found)}",
        *(
            textwrap.fill(text, 88, initial_indent=mark, subsequent_indent="  ")
            for mark, text in bullets
        ),
    ]
