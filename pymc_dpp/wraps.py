"""Every wrap of a PyMC function, each where PyMC offers no hook.

None changes what a model without this package's variables does. Each replaces a name that PyMC
looks up when it is called, so `tests/test_wraps.py` checks that PyMC still calls it.
"""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import pymc
from pymc.backends import arviz
from pymc.sampling import mcmc
from pymc.smc import sampling as smc
from pymc.tuning import starting
from pymc.variational import opvi

from pymc_dpp.distributions.points import spatial
from pymc_dpp.distributions.selection import checks, data, other_samplers
from pymc_dpp.distributions.selection.dependants import dependants_in, is_subset
from pymc_dpp.distributions.subsets.sparse import without_large_observations
from pymc_dpp.stats import after_sampling, notes
from pymc_dpp.steps import assignment
from pymc_dpp.steps.base import BlockStep
from pymc_dpp.steps.mixture import SplitMerge, intact_mixtures
from pymc_dpp.steps.subsets.methods import SubsetStep
from pymc_dpp.steps.traces import converted, traces_for


def _around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` by a function that is given the original as its first argument."""

    def install(function: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        if getattr(original, "pymc_dpp_wrap", None) is original:  # from before a reload
            original = vars(original)["__wrapped__"]

        @wraps(original)
        def wrap(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        wrap.pymc_dpp_wrap = wrap  # type: ignore[attr-defined]
        setattr(owner, name, wrap)

    return install


@_around(mcmc, "assign_step_methods")
def _assign(original: Any, model: Any, step: Any = None, methods: Any = None) -> Any:
    """A step's `competence` sees one variable, but an intercept's step depends on the model."""
    checks.check_model(model)
    # A reload registers each step again, and PyMC would take the stale class.
    newest = {(kind.__module__, kind.__qualname__): kind for kind in methods or mcmc.STEP_METHODS}
    kinds = list(newest.values())
    with model:  # `competence` is told the variable, but not its model
        if step is None and (dependants_in(model) or intact_mixtures(model)):
            # PyMC differentiates the whole model first, which matters only to other steps.
            selected = assignment.revised(model, [], _most_competent(model, kinds))
            if all(issubclass(kind, SubsetStep | SplitMerge) for kind in selected):
                return [], selected
        provided, selected = original(model, step, kinds)
    return provided, assignment.revised(model, provided, selected)


def _most_competent(model: Any, kinds: list[Any]) -> dict[Any, list[Any]]:
    selected: dict[Any, list[Any]] = {}
    for variable in model.free_RVs:
        ranks = [kind._competence(variable, True) for kind in kinds]
        selected.setdefault(kinds[ranks.index(max(ranks))], []).append(
            model.rvs_to_values[variable]
        )
    return selected


@_around(mcmc, "instantiate_steppers")
def _instantiate(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Subsets move first, so that they replace a forbidden start before NUTS would refuse it."""
    kinds, options = kwargs.get("selected_steps") or (), kwargs.get("step_kwargs") or {}
    if pymc.NUTS not in kinds and any(issubclass(kind, BlockStep) for kind in kinds):
        # This package's steps may have taken all that NUTS would have had.
        kwargs["step_kwargs"] = {name: own for name, own in options.items() if name != "nuts"}
    return assignment.in_order(model, original(model, *args, **kwargs))


@_around(mcmc, "init_traces")
def _traces(original: Any, **kwargs: Any) -> Any:
    """PyMC's own would hold every 0 of every draw, and compile once for each chain."""
    alone = isinstance(kwargs["step"], BlockStep)
    if kwargs["backend"] is None and (alone or any(map(is_subset, kwargs["model"].free_RVs))):
        names = "model", "trace_vars", "step", "initial_point", "chains", "expected_length"
        if traces := traces_for(*(kwargs[name] for name in names), alone=alone):
            return None, traces
    return original(**kwargs)


@_around(pymc, "to_inference_data")
def _convert(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Tables are given only the trace, so it must say what they need of the model."""
    idata = converted(original, *args, **kwargs)
    if kwargs.get("model"):
        notes.note_in_memory(idata, kwargs["model"])
    return idata


smc.to_inference_data = pymc.to_inference_data  # it imports that by name


@_around(mcmc, "_sample_return")
def _finish(original: Any, **kwargs: Any) -> Any:
    """A ZarrTrace is not converted, and PyMC's checks would pass a subset that never moves."""
    model, is_zarr = kwargs["model"], hasattr(kwargs["traces"], "posterior")
    if not any(map(after_sampling.is_ours, model.basic_RVs)):
        return original(**kwargs)
    if is_zarr:
        notes.note_in_store(kwargs["traces"].posterior, model)
    if not kwargs["compute_convergence_checks"]:
        return original(**kwargs)
    kwargs["compute_convergence_checks"] = False
    idata = original(**kwargs | {"return_inferencedata": True, "keep_warning_stat": True})
    found = after_sampling.convergence_warnings(mcmc.run_convergence_checks, idata, model)
    if not kwargs["quiet"]:
        mcmc.log_warnings(found)
    if kwargs["return_inferencedata"]:
        return idata if kwargs["keep_warning_stat"] else mcmc.drop_warning_stat(idata)
    trace = original(**kwargs | {"quiet": True})
    if not is_zarr:
        trace.report._add_warnings(found)
    return trace


@_around(mcmc, "_sample_external_nuts")
def _external(original: Any, **kwargs: Any) -> Any:
    """nutpie and the JAX samplers pass neither of the last two."""
    try:
        idata = original(**kwargs)
    except ModuleNotFoundError as error:
        if error.name in ("jax", "numpyro") and any(
            map(after_sampling.is_ours, kwargs["model"].basic_RVs)
        ):
            error.add_note("Install the extra: `pip install 'pymc-dpp[jax]'`.")
        raise
    check = kwargs["compute_convergence_checks"] and not kwargs["quiet"]
    after_sampling.after_external_sampler(idata, kwargs["model"], check)
    return idata


@_around(arviz, "find_observations")
def _observations(original: Any, model: Any) -> Any:
    """PyMC would make sparse observations dense, to store them in the trace."""
    return original(without_large_observations(model))


for _name in ("pymc.backends.zarr", "pymc.sampling.jax"):  # which import it by name
    if _name in sys.modules:
        sys.modules[_name].find_observations = arviz.find_observations  # type: ignore[attr-defined]


@_around(pymc, "Data")
def _data(original: Any, name: str, value: Any, **kwargs: Any) -> Any:
    """It drops a table's labels, and wraps large integers around."""
    variable = original(name, value, **kwargs)
    data.remember(variable, value)
    return variable


pymc.data.Data = pymc.Data


@_around(pymc.model.core.BaseModel, "set_data")
def _set_data(original: Any, self: Any, name: str, values: Any, coords: Any = None) -> None:
    """It would pair a table's columns with items or axes by position, whatever their labels."""
    data.check_replacement(self, name, values, coords)
    spatial.check_replacement(self, name, values)
    original(self, name, values, coords)
    data.remember(self[name], values)


@_around(starting, "modelcontext")
def _model_for_map(original: Any, model: Any) -> Any:
    """This and the next two would treat a subset, or coefficients held at 0, as continuous."""
    return other_samplers.continuous_form(original(model), "pm.find_MAP")


@_around(smc, "modelcontext")
def _model_for_smc(original: Any, model: Any) -> Any:
    form = other_samplers.continuous_form(original(model), "pm.sample_smc")
    other_samplers.require_prior_draws(form)
    return form


@_around(opvi, "modelcontext")
def _model_for_vi(original: Any, model: Any) -> Any:
    return other_samplers.continuous_form(
        original(model), "Variational inference", allow_minibatch=True
    )


@_around(opvi.Approximation, "sample")
def _sample_approximation(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    """It prefers the model in context, whose value variables are not those that were fitted."""
    if not other_samplers.is_reduced(self.model):
        return original(self, *args, **kwargs)
    with self.model:
        return original(self, *args, **kwargs)
