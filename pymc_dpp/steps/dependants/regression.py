"""A `LinearRegression` or a `SummaryRegression`, as its subset's step sees it."""

from functools import partial
from typing import Any

import numpy as np
from pymc.blocking import PointType
from pymc.logprob.transforms import LogTransform

from pymc_dpp._compiled.arrays import Floats, Ints, Numbers, Subsets
from pymc_dpp.distributions.selection.prior_on_g import PriorOnGRV, mixing_of
from pymc_dpp.distributions.selection.regression_variables import (
    CovariatesRV,
    GPriorRV,
    InterceptRV,
    ResponseRV,
    SigmaRV,
    ZellnerRV,
)
from pymc_dpp.distributions.selection.summary import StatisticsRV, SummaryPriorRV
from pymc_dpp.finite.mcmc.evidence import Evidence
from pymc_dpp.finite.mcmc.mixing import Mixing
from pymc_dpp.ops.tables import sparse_matrix
from pymc_dpp.selection.coefficients import Coefficients
from pymc_dpp.selection.design import Design, Response
from pymc_dpp.selection.g_prior import Regression
from pymc_dpp.selection.slab import Trust
from pymc_dpp.steps.dependants.base import Dependant, families_on, require_zeros_outside
from pymc_dpp.steps.dependants.coordinates import as_it_is, untransformed
from pymc_dpp.steps.reader import Reader
from pymc_dpp.steps.terms import children_of, depends_on, parameters_of

_ORDER = (InterceptRV, CovariatesRV, SigmaRV, GPriorRV, SummaryPriorRV, ResponseRV, StatisticsRV)


class RegressionParameters(Dependant, ops=_ORDER):
    def __init__(self, model: Any, subset: Any, variables: list[Any]) -> None:
        g = self.taken_along(model, subset, variables)
        super().__init__(model, subset, variables + g)
        *flats, sigma, coefficients, response = _parts(variables)
        transforms = [model.rvs_to_transforms[rv] for rv in (sigma, *flats, coefficients)]
        if any(transforms[isinstance(transforms[0], LogTransform) :]):
            raise NotImplementedError(f"The transforms of `{response.name}` cannot be changed.")
        self.coordinates = [as_it_is(model, rv) for rv in flats]
        self.coordinates += [untransformed(model, sigma), as_it_is(model, coefficients)]
        self._positive = [
            (model.rvs_to_values[rv].name, bool(model.rvs_to_transforms[rv])) for rv in (sigma, *g)
        ]
        _, _, given_g, *data = parameters_of(model, coefficients)
        build, matrix = coefficients.owner.op.design, sparse_matrix(data[0])
        if matrix is not None:
            build, data = partial(build, matrix), data[1:]
        self._read_design: Reader[Design] = Reader(data, build)
        self._read_y = Reader(
            [model.rvs_to_values[response], *_offset(model, variables, response)], _less
        )
        self._read_g: Reader[float | Mixing] = (
            Reader([given_g], float)
            if not g
            else Reader(parameters_of(model, g[0]), partial(_mixing, g[0].owner.op.law))
        )
        self._readers: list[Reader[Any]] = [self._read_design, self._read_y, self._read_g]
        self.names = [name for reader in self._readers for name in reader.names]
        self.reset()

    @classmethod
    def taken_along(cls, model: Any, subset: Any, variables: list[Any]) -> list[Any]:
        """A `PriorOnG` that only the coefficients read, if the subset's evidence is all exact."""
        coefficients = _parts(variables)[-2]
        g = coefficients.owner.op.dist_params(coefficients.owner)[2]
        if g not in model.free_RVs or not isinstance(g.owner.op, PriorOnGRV):
            return []
        is_own = set(children_of(model, [g])) == {g, coefficients}
        is_plain = isinstance(model.rvs_to_transforms[g], LogTransform | None)
        hanging = [
            rv for _, own in families_on(model, subset) for rv in own if rv in model.free_RVs
        ]
        return [g] * (is_own and is_plain and all(_is_exact(model, rv) for rv in hanging))

    def reset(self) -> None:
        for reader in self._readers:
            reader.reset()
        self._data: tuple[Design, Floats, Response] | None = None
        self._fit: Regression | None = None

    def evidence(self, point: PointType, trust: Trust) -> tuple[Evidence, ...]:
        design, y, g = (read(point) for read in self._readers)
        if self._data is None or self._data[0] is not design or self._data[1] is not y:
            self._data, self._fit = (design, y, design.response(y)), None
        if self._fit is None or self._fit.g != g:
            self._fit = Regression(design, self._data[2], g)
        return (self._fit.evidence,)

    def draw(self, rng: np.random.Generator, subsets: Subsets) -> dict[str, Numbers]:
        assert self._fit is not None
        flats, sigma, coefficients, g = self._fit.draw(rng, subsets)
        names = [part.value.name for part in self.coordinates]
        values = {names[-1]: coefficients}
        if flats.size:
            values |= dict(zip(names[:-2], (flats[:, 0], flats[:, 1:]), strict=False))
        for (name, logged), rows in zip(self._positive, (sigma, g), strict=False):
            values[name] = np.log(rows) if logged else rows
        return values

    def coefficients(self) -> Coefficients:
        assert self._fit is not None
        return self._fit.coefficients

    def require_valid(self, point: PointType, members: Ints) -> None:
        assert self._data is not None
        design = self._data[0]
        free = design.spans.pivots[design.directions_of(members)]
        require_zeros_outside(point, self.coordinates[-1].value.name, free)


def _parts(variables: list[Any]) -> list[Any]:
    """Any flats, sigma, the coefficients and the response."""
    parts = sorted(variables, key=lambda variable: _ORDER.index(type(variable.owner.op)))
    wanted = 0
    for node in (part.owner for part in parts if isinstance(part.owner.op, ZellnerRV)):
        has_flats = isinstance(node.op, GPriorRV)
        wanted = 3 + (has_flats and 1 + (node.op.dist_params(node)[5].type.shape[1] != 0))
    if len(parts) != wanted:
        raise NotImplementedError(
            f"`{variables[0].name}` cannot be sampled, since another part of its regression was "
            "fixed or removed. Its intercept, sigma and coefficients must all be free, and its "
            "response observed. For a model with other parts, use `SpikeAndSlab`."
        )
    return parts


def _offset(model: Any, variables: list[Any], response: Any) -> list[Any]:
    """The term of the response's mean that reads none of the regression's variables, if any."""
    if not isinstance(response.owner.op, ResponseRV):
        return []
    mean = response.owner.op.dist_params(response.owner)[0]
    terms = [term for term in mean.owner.inputs if not depends_on(term, variables)]
    return list(model.replace_rvs_by_values(terms)) if terms else []


def _is_exact(model: Any, variable: Any) -> bool:
    """Whether its evidence is, and covers all the terms that read it."""
    op = variable.owner.op
    readers = [child.owner.op for child in children_of(model, [variable]) if child is not variable]
    is_closed = all(op.family and getattr(one, "family", None) == op.family for one in readers)
    return is_closed and Dependant.kinds[type(op)].exact


def _less(y: Floats, offset: Any = 0.0) -> Floats:
    return y - offset


def _mixing(law: str, n: Floats) -> Mixing:
    return mixing_of(law, float(n))
