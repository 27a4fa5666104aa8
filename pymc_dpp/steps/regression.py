"""A `LinearRegression`, as its subset's step sees it."""

from typing import Any, NamedTuple

import numpy as np
from pymc.blocking import PointType
from pymc.logprob.transforms import LogTransform
from pytensor.graph.traversal import ancestors

from pymc_dpp.distributions.regression_variables import GPriorRV, InterceptRV, ResponseRV, SigmaRV
from pymc_dpp.finite.moves.target import Term
from pymc_dpp.finite.regression import Design, Parameters, Regression
from pymc_dpp.linalg.arrays import Floats, Ints, Numbers, Subsets
from pymc_dpp.steps.dependants import Dependants
from pymc_dpp.steps.reader import Reader
from pymc_dpp.steps.terms import parameters_of


def regressions_in(model: Any) -> list[list[Any]]:
    """[coefficients, intercept, sigma, response] of each regression that has free variables."""
    found = []
    for response in model.observed_RVs:
        if isinstance(response.owner.op, ResponseRV):
            mu, noise = response.owner.op.dist_params(response.owner)
            parts = [
                _own_part(model, mu, GPriorRV),
                _own_part(model, mu, InterceptRV),
                _own_part(model, noise, SigmaRV),
            ]
            if None not in parts:
                found.append([*parts, response])
    whole = {variable for parts in found for variable in parts}
    for variable in model.free_RVs:
        if (
            isinstance(variable.owner.op, GPriorRV | InterceptRV | SigmaRV)
            and variable not in whole
        ):
            raise NotImplementedError(
                f"`{variable.name}` cannot be sampled, since another part of its LinearRegression "
                "was fixed or removed. Its intercept, sigma and coefficients must all be free, and "
                "its response observed. For a model with other parts, use `SpikeAndSlab`."
            )
    return found


def _own_part(model: Any, graph: Any, kind: type) -> Any:
    parents = ancestors([graph], blockers=model.basic_RVs)
    return next((v for v in parents if v in model.free_RVs and isinstance(v.owner.op, kind)), None)


def _build(X: Floats, y: Floats) -> Regression:
    return Regression(Design(X), y)


class _Fit(NamedTuple):
    regression: Regression
    g: float
    term: Term


class RegressionDependants(Dependants):
    def __init__(self, model: Any, parts: list[Any]) -> None:
        coefficients, intercept, sigma, response = self.accounted = parts
        self.variables = [sigma, intercept, coefficients]
        transforms = [model.rvs_to_transforms[variable] for variable in self.variables]
        self._logged = isinstance(transforms[0], LogTransform)
        if any(transforms[self._logged :]):
            raise NotImplementedError(f"The transforms of `{response.name}` cannot be changed.")
        self._keys = [model.rvs_to_values[variable].name for variable in self.variables]
        self.key = self._keys[-1]
        _, X, _, g = parameters_of(model, coefficients)
        self._read_data = Reader([X, model.rvs_to_values[response]], _build)
        self._read_g = Reader([g], float)
        self.names = self._read_data.names + self._read_g.names
        self.reset(tune=0)

    def reset(self, tune: int) -> None:
        self._read_data.reset()
        self._read_g.reset()
        self._last: _Fit | None = None

    def evidence(self, point: PointType, trust: float = 1.0) -> Term:
        regression, g = self._read_data(point), self._read_g(point)
        if self._last is None or self._last[:2] != (regression, g):
            if not 0 < g < np.inf:
                raise ValueError(f"`g` must be positive, but it is {g:g}.")
            self._last = _Fit(regression, g, regression.evidence(g))
        return self._last.term

    @property
    def _fit(self) -> _Fit:
        """At the point that `evidence` last read."""
        assert self._last is not None
        return self._last

    def log_evidence(self, subsets: Subsets) -> Floats:
        return self._fit.regression.log_evidence(self._fit.g, subsets)

    def _values(self, parameters: Parameters) -> dict[str, Numbers]:
        sigma = np.log(parameters.sigma) if self._logged else parameters.sigma
        return dict(zip(self._keys, (sigma, *parameters[1:]), strict=True))

    def draw(self, rng: np.random.Generator, subsets: Subsets) -> dict[str, Numbers]:
        regression, g, term = self._fit
        count = len(subsets.sizes)
        variates = (
            rng.chisquare(term.power, count),
            rng.standard_normal(count),
            rng.standard_normal(len(subsets.items)),
        )
        return self._values(regression.parameters(g, subsets, *variates))

    def to_normals(self, members: Ints, point: PointType) -> Floats:
        regression, g, term = self._fit
        sigma, intercept, coefficients = (point[key] for key in self._keys)
        chi_square, offset, normals = regression.variates(
            g,
            members,
            float(np.exp(sigma) if self._logged else sigma),
            float(intercept),
            coefficients,
        )
        spread = np.sqrt(2 / term.power)
        return np.concatenate([[np.log(chi_square / term.power) / spread, offset], normals])

    def from_normals(self, members: Ints, normals: Floats) -> tuple[dict[str, Numbers], float]:
        regression, g, term = self._fit
        log_ratio = normals[:1] * np.sqrt(2 / term.power)
        chi_square = term.power * np.exp(log_ratio)
        parameters = regression.parameters(
            g, Subsets.single(members), chi_square, normals[1:2], normals[2:]
        )
        excess = (term.power * log_ratio[0] - chi_square[0] + normals[0] ** 2) / 2
        return {key: rows[0, ...] for key, rows in self._values(parameters).items()}, excess
