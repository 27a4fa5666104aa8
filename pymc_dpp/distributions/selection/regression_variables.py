"""The random variables that the regressions add. Each has the subset as its first parent.

The flats and sigma do not depend on the subset. They name it so that PyMC hands them to
its step, which integrates them out.
"""

from abc import abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import _default_transform, log
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import constant_fold
from pytensor.compile import optdb
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.shape import Shape

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.memo import Memo
from pymc_dpp.distributions.selection.dependants import CoefficientsRV, DependantRV
from pymc_dpp.ops.g_prior import SelectedColumns, given
from pymc_dpp.ops.graphs import evaluate
from pymc_dpp.ops.tables import sparse_matrix, table_value, times
from pymc_dpp.selection.design import Design, Selected

_MOST_KEPT = 2**22
"""Entries of an X whose design is kept, for the checks and all chains to share."""


class _ImproperRV(DependantRV):
    signature = "(m),()->()"

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        raise NotImplementedError(
            "The intercept and sigma of a regression have improper priors, which cannot be "
            "drawn from. Draw the subset alone, with `var_names=[subset.name]`, or fix the two "
            "with `pm.do` first, and any covariates' coefficients too."
        )


class InterceptRV(_ImproperRV):
    name = "Flat"
    _print_name = ("Flat", "\\operatorname{Flat}")


class CovariatesRV(InterceptRV):
    signature = "(m),(q)->(q)"


class SigmaRV(_ImproperRV):
    name = "Jeffreys"
    _print_name = ("Jeffreys", "\\operatorname{Jeffreys}")


class ZellnerRV(CoefficientsRV):
    """(subset, sigma, g, a matrix, and other data) -> coefficients."""

    name = "GPrior"
    _print_name = ("GPrior", "\\operatorname{GPrior}")

    @abstractmethod
    def design(self, *data: Any) -> Design: ...

    @abstractmethod
    def draw_unit(self, rng: np.random.Generator, members: Ints, *data: Any) -> Floats:
        """At g σ² = 1."""

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        batch, (subsets, sigma, g, *data) = self.broadcast(size, values)
        coefficients = np.zeros((*batch, data[0].shape[-1]))
        for index in np.ndindex(batch):
            members = np.flatnonzero(subsets[index])
            coefficients[index] = self.draw_unit(rng, members, *(part[index] for part in data))
        return coefficients * (sigma * np.sqrt(g))[..., None]


class GPriorRV(ZellnerRV):
    """Its data are X, groups, covariates and weights. Those left out are empty."""

    signature = "(m),(),(),(n,p),(k),(r,q),(w)->(p)"

    @cached_property
    def _kept(self) -> Memo[Design]:
        return Memo[Design]()

    def design(self, *data: Any) -> Design:
        X, *others = data
        parts = [X] if isinstance(X, np.ndarray) else [X.data, X.indices, X.indptr]
        kept = self._kept if X.size <= _MOST_KEPT else None
        build = partial(Design, X, *given(*others))
        return build() if kept is None else kept.get([*parts, *others], build)

    def draw_unit(self, rng: np.random.Generator, members: Ints, *data: Any) -> Floats:
        design, columns, own = Selected.of(members, data[0], *given(*data[1:]))
        coefficients = np.zeros(data[0].shape[1])
        coefficients[columns] = design.draw_prior(rng, own)
        return coefficients

    def columns_of(self, node: Any, members: Ints) -> Ints:
        data = self.dist_params(node)[3:]
        return np.sort(selected_columns(data, members).pivots) if data[1].type.shape[0] else members


def selected_columns(data: Any, members: Ints) -> Selected:
    """From the fixed data of a `GPriorRV`."""
    return Selected.of(members, table_value(data[0]), *given(*map(evaluate, data[1:])))


class ResponseRV(NormalRV):
    """A Normal that the step can tell from the model's other terms."""

    family: str | None = None


class _ShapesWithoutDraws(GraphRewriter):
    """PyMC finds the shapes for its picture of a model by drawing, which improper priors refuse."""

    def apply(self, fgraph: Any) -> None:
        shapes = fgraph.outputs
        if not all(shape.owner and isinstance(shape.owner.op, Shape) for shape in shapes):
            return
        if any(isinstance(node.op, DependantRV) for node in fgraph.apply_nodes):
            inferred = constant_fold(shapes, raise_not_constant=False)
            fgraph.replace_all(list(zip(shapes, map(pt.as_tensor, inferred), strict=True)))


# Every mode applies this tag. A reloaded module has new Ops beside the old.
optdb.register(f"shapes_{id(GPriorRV)}", _ShapesWithoutDraws(), "minimum_compile", position=0.05)


@_support_point.register(_ImproperRV)
def _improper_start(op: Any, rv: Any, rng: Any, size: Any, subset: Any, start: Any) -> Any:
    return start


@_logprob.register(InterceptRV)
def _intercept_logp(op: Any, values: Any, *inputs: Any, **_: Any) -> Any:
    return pt.zeros_like(values[0])


@_logprob.register(SigmaRV)
def _sigma_logp(op: Any, values: Any, *inputs: Any, **_: Any) -> Any:
    return pt.switch(values[0] > 0, -pt.log(values[0]), -np.inf)


@_default_transform.register(SigmaRV)
def _sigma_transform(op: Any, rv: Any) -> Any:
    return log


@_support_point.register(ZellnerRV)
def _g_prior_start(op: Any, rv: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    matrix = parameters[3]
    return pt.zeros((matrix.type.shape[1] or matrix.shape[1],))


@_logprob.register(GPriorRV)
def _g_prior_logp(op: Any, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    [coefficients], (subset, sigma, g, X, groups, covariates, weights) = values, parameters
    matrix = sparse_matrix(X)
    inputs = subset, groups, covariates, weights, *[X] * (matrix is None)
    log_det, pivots, basis = SelectedColumns(matrix)(*inputs)
    fitted = times(X, coefficients) * (1.0 if weights.type.shape == (0,) else pt.sqrt(weights))
    square = pt.square(fitted - basis @ (fitted @ basis)).sum()
    return zellner_logp(coefficients, pivots, log_det, square, sigma, g)


def zellner_logp(
    coefficients: Any, free: Any, log_det: Any, square: Any, sigma: Any, g: Any
) -> Any:
    """`square` is that of the fit, and `log_det` belongs to the same quadratic form."""
    variance = g * sigma**2
    logp = (log_det - free.sum() * pt.log(2 * np.pi * variance) - square / variance) / 2
    outside = (pt.eq(free, 0) & pt.neq(coefficients, 0)).any()
    return check_parameters(pt.switch(outside, -np.inf, logp), g > 0, msg="g > 0")
