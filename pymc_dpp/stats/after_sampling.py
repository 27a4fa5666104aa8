"""The checks that end `pm.sample`."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr
from pymc.stats.convergence import (
    SamplerWarning,
    WarningType,
    log_warnings,
    warn_divergences,
    warn_treedepth,
)

from pymc_dpp.distributions.selection.dependants import is_subset
from pymc_dpp.ops.graphs import present_shape
from pymc_dpp.stats.notes import note_in_memory, patterns_in, sampler_stats
from pymc_dpp.steps.base import SPARE_SLOTS

_FEWEST_JUDGED = 100  # as in PyMC


def convergence_warnings(pymc_check: Any, idata: Any, model: Any) -> Any:
    """PyMC's own check passes a frozen subset, and raises false alarms on rare items.

    It also needs a free variable, so where a trace holds none, its Deterministics are judged.
    """
    if "posterior" not in idata.children or not any(map(is_ours, model.basic_RVs)):
        return pymc_check(idata, model)
    rest, posterior = idata.copy(), idata["posterior"].to_dataset()
    stats = rest["sample_stats"] = sampler_stats(idata)
    if posterior.sizes.get("draw", 0) < _FEWEST_JUDGED:
        return pymc_check(rest, model)
    # They are slow to import, which a run that was interrupted should not wait for.
    from pymc_dpp.stats.diagnose import other_variables
    from pymc_dpp.stats.findings import check_subset, remedies
    from pymc_dpp.stats.reading import TraceQuery

    indicators = [rv for rv in model.free_RVs if is_subset(rv)]
    indicators += [v for v in model.deterministics if v.name + SPARE_SLOTS in stats]
    query = TraceQuery([v.name for v in indicators if v.name in posterior])
    subsets = query.read(idata, coefficients=True) if query.var_names else []
    missing = [v for v in indicators if v.name not in posterior]
    others = other_variables(idata, query, subsets, _judged(posterior, model, missing))
    rest["posterior"] = xr.Dataset(others)
    judged = SimpleNamespace(free_RVs=[model[name] for name in others], deterministics=[])
    with np.errstate(divide="ignore", invalid="ignore"):  # a summary over slots may be constant
        found = (
            pymc_check(rest, judged) if others else warn_divergences(rest) + warn_treedepth(rest)
        )
    others_lag = any(warning.kind is WarningType.CONVERGENCE for warning in found)
    for draws in subsets:
        faults = list(check_subset(idata, query, draws))
        texts = [fault.message for fault in faults] + remedies(idata, draws, faults, others_lag)
        found += [_warning(f"Subset `{draws.name}`: {text}") for text in texts]
    for subset in missing:
        text = f"Subset `{subset.name}` was not checked. For that, add it to `var_names`."
        found.append(SamplerWarning(WarningType.BAD_PARAMS, text, "info"))
    return found + _pattern_warnings(idata)


def after_external_sampler(idata: Any, model: Any, check: bool) -> None:
    """nutpie and the JAX samplers build their own traces, and pass no other wrap."""
    note_in_memory(idata, model)
    if check and idata["posterior"].sizes.get("draw", 0) >= _FEWEST_JUDGED:
        log_warnings(_pattern_warnings(idata))


def is_ours(variable: Any) -> bool:
    return any(kind.__module__.startswith("pymc_dpp.") for kind in type(variable.owner.op).__mro__)


def _judged(posterior: xr.Dataset, model: Any, missing: list[Any]) -> list[str]:
    """Values by item or by slot mean nothing without their subset."""
    free, derived = (
        [variable.name for variable in variables if variable.name in posterior]
        for variables in (model.free_RVs, model.deterministics)
    )
    lengths = {present_shape(subset)[-1] for subset in missing}
    return [name for name in free or derived if lengths.isdisjoint(posterior[name].shape[2:])]


def _pattern_warnings(idata: Any) -> list[SamplerWarning]:
    if not patterns_in(idata, "observed_data"):
        return []
    from pymc_dpp.stats.findings import check_patterns  # slow to import

    return [
        _warning(f"Pattern `{name}`: {fault.message} {fault.remedy}")
        for name, faults in check_patterns(idata).items()
        for fault in faults
    ]


def _warning(text: str) -> SamplerWarning:
    return SamplerWarning(WarningType.CONVERGENCE, text, "warn")
