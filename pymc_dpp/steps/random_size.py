"""A k-DPP whose k is a free variable. Neither could move alone, so the subset's step moves both."""

from typing import Any

from pytensor.graph.replace import graph_replace

from pymc_dpp.distributions.dependants import is_subset
from pymc_dpp.ops.graphs import is_fixed
from pymc_dpp.steps.terms import depends_on


def free_size(model: Any, subset: Any) -> Any:
    """The free variable that is the subset's k, or None. Other random supports are refused."""
    op, size = subset.owner.op, None
    arguments = dict(zip(op.law.variables, op.dist_params(subset.owner), strict=True))
    for name in arguments.keys() & {"k", "include", "exclude"}:
        argument = arguments[name]
        if is_fixed(argument) or not depends_on(argument, model.free_RVs):
            continue
        others = [other for key, other in arguments.items() if key != name]
        others += [rv for rv in model.free_RVs if is_subset(rv) and rv is not subset]
        plain = argument in model.free_RVs and not argument.ndim and argument.dtype == "int64"
        if name != "k" or not plain or any(depends_on(other, [argument]) for other in others):
            raise NotImplementedError(
                f"`{name}` of the unobserved `{subset.name}` is random, and cannot move alone. "
                "It moves with the subset only if it is a `k` that is itself a scalar discrete "
                "variable, on which no other argument or subset depends. Otherwise use an "
                "LEnsemble with a Potential."
            )
        size = argument
    return size


def with_size_of(terms: list[Any], size: Any, indicators: Any) -> list[Any]:
    """The same terms, reading k from the indicators."""
    return [graph_replace(term, {size: indicators.sum()}, strict=False) for term in terms]
