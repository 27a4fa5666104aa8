"""A wrapper around the check that ends `pm.sample()`, which offers no hook of its own.

That check passes a frozen subset, and raises false alarms on rare items. The wrapper changes
nothing for a model without this package's subsets.
"""

from functools import wraps
from typing import Any

from pymc.sampling import mcmc
from pymc.stats.convergence import SamplerWarning, WarningType

from pymc_dpp.distributions.dependants import is_subset

_FEWEST_JUDGED = 100  # as in PyMC

_check = mcmc.run_convergence_checks


@wraps(_check)
def run_convergence_checks(idata: Any, model: Any) -> Any:
    posterior: Any = idata["posterior"].to_dataset() if "posterior" in idata.children else {}
    names = [rv.name for rv in model.free_RVs if is_subset(rv) and rv.name in posterior]
    if not names or posterior.sizes["draw"] < _FEWEST_JUDGED:
        return _check(idata, model)
    from pymc_dpp.stats.diagnose import Selection, check_subsets, covered_by  # slow to import

    selection = Selection(names)
    subsets = selection.read(idata, coefficients=True)
    rest = idata.copy()
    rest["posterior"] = posterior.drop_vars(covered_by(subsets))
    others = any(variable.name in rest["posterior"] for variable in model.free_RVs)
    return (_check(rest, model) if others else []) + [
        SamplerWarning(WarningType.CONVERGENCE, f"Subset `{name}`: {finding.message}", "warn")
        for name, found in check_subsets(idata, selection, subsets).items()
        for finding in found
    ]


def install() -> None:
    mcmc.run_convergence_checks = run_convergence_checks
