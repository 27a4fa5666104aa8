"""A `SpikeAndSlab`, as its subset's step sees it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.blocking import PointType
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import graph_replace

from pymc_dpp.finite.moves.target import Term
from pymc_dpp.finite.slab import GaussianSlab
from pymc_dpp.finite.surrogate import Surrogate
from pymc_dpp.linalg.arrays import Floats, Ints, Numbers, Subsets
from pymc_dpp.linalg.memo import Memo
from pymc_dpp.steps.dependants import Dependants
from pymc_dpp.steps.reader import PointFunction, Reader
from pymc_dpp.steps.terms import parameters_of, terms_on


class SlabDependants(Dependants):
    """The evidence is that of a Gaussian stand-in for all terms on the coefficients.

    The stand-in may follow other steps' variables, but nothing that moves with the subset.
    So it reads the subset as full, and other slabs on it at their centres.
    """

    exact = False

    def __init__(self, model: Any, slab: Any, subset: Any, family: list["SlabDependants"]) -> None:
        if model.rvs_to_transforms[slab] is not None:
            raise NotImplementedError(f"`{slab.name}` cannot have a transform.")
        self.variables = self.accounted = [slab]
        self._family, value = family, model.rvs_to_values[slab]
        self.key = value.name
        self._read_sigma = Reader(parameters_of(model, slab)[1:], np.asarray)
        likelihood = pt.add(0.0, *terms_on(model, [slab], but=[slab]))
        if subset in model.free_RVs:
            indicators = model.rvs_to_values[subset]
            full = pt.ones(value.shape, dtype=indicators.dtype)
            likelihood = graph_replace(likelihood, {indicators: full}, strict=False)
        try:
            cost = rewrite_pregrad(likelihood)
            gradient = pytensor.grad(cost, value, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError):
            gradient = pt.zeros_like(value)  # the slab alone then guides the proposals
        self._gradient = PointFunction(gradient)
        self.reset(tune=0)

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        own = {member.key for member in self._family}
        return self._read_sigma.names + [name for name in self._gradient.names if name not in own]

    def reset(self, tune: int) -> None:
        self._read_sigma.reset()
        self._surrogate: Surrogate | None = None
        self._memo = Memo[GaussianSlab]()
        self._sum, self._count, self._seen, self._tune = np.zeros(()), 0, 0, tune

    def _gradient_at(self, point: PointType) -> Callable[[Floats], Floats]:
        point = point | {member.key: member.centre(point) for member in self._family}
        return lambda coefficients: self._gradient(point | {self.key: coefficients})

    def centre(self, point: PointType) -> Floats:
        return self._surrogate.centre if self._surrogate else np.zeros_like(point[self.key])

    def evidence(self, point: PointType, trust: float = 1.0) -> Term:
        sigma = self._sigma = self._read_sigma(point) * np.ones_like(point[self.key])
        if not (sigma > 0).all():
            raise ValueError(f"`sigma` of `{self.key}` must be positive.")
        if self._surrogate is None:
            self._surrogate = Surrogate(self._gradient_at(point), self.centre(point), sigma)
        surrogate = self._surrogate
        key = [trust, *(point[name] for name in self.names)]
        self._slab = self._memo.get(
            key, lambda: surrogate.at(self._gradient_at(point), sigma, trust)
        )
        return self._slab.evidence

    def learn(self, point: PointType) -> None:
        """Move the centre to the mean of each window of tuning. The windows double."""
        self._seen += 1
        if self._seen > self._tune:
            return
        self._sum, self._count = self._sum + point[self.key], self._count + 1
        doubled = self._count >= max(self._seen / 2, 3) and 2 * self._seen <= self._tune
        if doubled or self._seen == self._tune:
            centre, sigma = self._sum / self._count, self._sigma
            self._surrogate = Surrogate(self._gradient_at(point), centre, sigma)
            self._sum, self._count, self._memo = np.zeros(()), 0, Memo()

    def draw(self, rng: np.random.Generator, subsets: Subsets) -> dict[str, Numbers]:
        draws = [
            self._slab.from_normals(one, rng.standard_normal(len(one))) for one in subsets.to_list()
        ]
        return {self.key: np.array([coefficients for coefficients, _ in draws])}

    def to_normals(self, members: Ints, point: PointType) -> Floats:
        return self._slab.to_normals(members, point[self.key])

    def from_normals(self, members: Ints, normals: Floats) -> tuple[dict[str, Numbers], float]:
        coefficients, excess = self._slab.from_normals(members, normals)
        return {self.key: coefficients}, excess
