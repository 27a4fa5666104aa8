"""A quadratic stand-in for the terms on slabs' coefficients β and their companions c.

An uncentred column cannot enter unless the intercept shifts by its mean times the coefficient. So
the likelihood is measured in β and u = c + A β, where A makes the two uncorrelated. That centres
every column, and takes out the covariates. A poor stand-in costs speed, not accuracy.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from pymc_dpp._checks.tolerances import UNSEEN_CURVATURE
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.selection.curvature import FLATTEST, Curvature, bend, maximise, measure

type Terms = Callable[[Floats], tuple[float, Floats]]
"""From c and then each β, to the log of all terms, and the gradients of two parts of them: the
likelihood, which reads β, and the companions' priors, which do not."""

_NEAR = 4.0
"""Standard errors from their optimum, within which one Newton step serves for the companions."""
_LEAST_STIFFNESS = 1e-3
_OVERDISPERSION, _SHRINKAGES = 1.4, np.linspace(1.0, 0.6, 5)
"""A stand-in is smoothed as if the draws were so much wider, but shrunk no more than this."""


class Companions(NamedTuple):
    """The quadratic in w, where c = at + basis @ w."""

    at: Floats
    basis: Floats
    slopes: Floats
    """Of the likelihood, and of the priors."""
    curvatures: Floats
    """The same."""
    shifts: Floats
    """A, in these units."""


class Expansion(NamedTuple):
    """The likelihood in β at fixed u is slopeᵀ(β - centre) less half of `stiffness` · curvature."""

    centre: Floats
    slope: Floats
    stiffness: float
    curvatures: list[Curvature]
    companions: Companions

    @property
    def diagonal(self) -> Floats:
        return self.stiffness * np.concatenate([one.diagonal for one in self.curvatures])


class StandIn:
    """The curvature in β is measured once, at `centre`, and rescaled as other variables move.

    Each slab has its own. Curvature between two slabs is left out.
    """

    def __init__(
        self,
        terms: Terms,
        centre: Floats,
        basis: Floats,
        sigmas: list[Floats],
        last: "StandIn | None",
    ) -> None:
        self._beta = beta = centre[len(basis) :]
        companions = _expand_companions(terms, centre[: len(basis)], beta, basis)
        self._at, self.basis = companions.at, companions.basis
        gradient = partial(_centred_gradient, terms, companions, beta)
        self.curvatures: list[Curvature] = []
        for slab, (sigma, own) in enumerate(zip(sigmas, slices(sigmas), strict=True)):

            def in_one_slab(values: Floats, own: slice = own) -> Floats:
                return gradient(np.concatenate([beta[: own.start], values, beta[own.stop :]]))[own]

            before = None if last is None else last.curvatures[slab]
            self.curvatures.append(measure(in_one_slab, beta[own], sigma, before))
        # Other variables rescale the curvature. That is read along the fitted direction, over one
        # standard error, which the slab bounds where the likelihood is flat.
        diagonal = np.concatenate([curvature.diagonal for curvature in self.curvatures])
        precisions = np.concatenate(sigmas) ** -2.0
        fitted = (beta if beta.any() else (diagonal + precisions) ** -0.5) * (diagonal > 0)
        height = float(fitted @ (times(self.curvatures, fitted) + precisions * fitted))
        self._probe = fitted / np.sqrt(height) if height > 0 else np.zeros_like(beta)
        self._bend = float(bend(gradient, beta, self._probe) @ self._probe)

    @property
    def size(self) -> int:
        """The numbers that it holds, counting its objects' overhead."""
        return 2**14 + sum(curvature.values.size for curvature in self.curvatures)

    def expand(self, terms: Terms) -> Expansion:
        """At the other variables' present values. It reads neither c nor β, as exactness needs."""
        companions = _expand_companions(terms, self._at, self._beta, self.basis)
        gradient, stiffness = partial(_centred_gradient, terms, companions, self._beta), 1.0
        if self._bend > 0:
            now = float(bend(gradient, self._beta, self._probe) @ self._probe)
            stiffness = max(now / self._bend, _LEAST_STIFFNESS)
        slope = np.nan_to_num(gradient(self._beta), posinf=0.0, neginf=0.0)
        return Expansion(self._beta, slope, stiffness, self.curvatures, companions)


class Smoothing(NamedTuple):
    """It imitates the mean of the terms f over the posterior's spread, by f(inner + t δ) / t.

    δ is the offset from the centre, and `inner` is the centre with t β, at fixed u. The mean of
    many subsets' coefficients fits better than any one draw does. On nearly separated rows, a
    parabola there is so flat that it lets every signal leave. One that is fitted to the mean of f
    serves far better, but would take a measurement at each draw. Under a logistic likelihood,
    Normal noise in the predictor acts nearly as shrinking it does, and that takes only one.
    """

    centre: Floats
    inner: Floats
    shrinkage: float

    @classmethod
    def of(cls, terms: Terms, draws: Floats, basis: Floats, shrinkage: float) -> "Smoothing":
        """t matches the slope along β to its mean over the draws, and so is 1 for a parabola.

        A single draw keeps the given `shrinkage`.
        """
        centre = draws.mean(axis=0)
        if len(draws) == 1 and shrinkage == 1:
            return cls(centre, centre, 1.0)
        beta = centre[len(basis) :]
        _, basis, _, _, shifts = _expand_companions(terms, centre[: len(basis)], beta, basis)
        outward = np.append(-basis @ (shifts @ beta), beta)

        def slopes(points: Floats) -> Floats:
            return np.array([terms(point)[1][0] @ outward for point in points])

        if len(draws) > 1:
            mean = slopes(centre + _OVERDISPERSION * (draws - centre)).mean()
            inward = slopes(centre - np.outer(1 - _SHRINKAGES, outward))
            is_concave = np.isfinite(mean) and (np.diff(inward) > 0).all()
            shrinkage = float(np.interp(mean, inward, _SHRINKAGES)) if is_concave else 1.0
        return cls(centre, centre - (1 - shrinkage) * outward, shrinkage)

    def __call__(self, terms: Terms) -> Terms:
        def smoothed(point: Floats) -> tuple[float, Floats]:
            value, gradients = terms(self.inner + self.shrinkage * (point - self.centre))
            return value / self.shrinkage, gradients

        return terms if self.shrinkage == 1 else smoothed


def slices(vectors: list[Floats]) -> list[slice]:
    """Where each lies, when they are put end to end."""
    return list(starmap(slice, pairwise(accumulate(map(len, vectors), initial=0))))


def times(curvatures: list[Curvature], beta: Floats) -> Floats:
    rows = zip(curvatures, slices([curvature.diagonal for curvature in curvatures]), strict=True)
    return np.concatenate([curvature.times(beta[own]) for curvature, own in rows])


def _centred_gradient(terms: Terms, companions: Companions, centre: Floats, beta: Floats) -> Floats:
    """Of the likelihood in β, at fixed u."""
    at, basis, _, _, shifts = companions
    gradient = terms(np.concatenate([at - basis @ (shifts @ (beta - centre)), beta]))[1][0]
    return gradient[len(at) :] - gradient[: len(at)] @ basis @ shifts


def _expand_companions(terms: Terms, at: Floats, beta: Floats, basis: Floats) -> Companions:
    count = len(at)
    if not count:
        nothing = np.empty((2, 0)), np.empty((2, 0, 0)), np.empty((0, len(beta)))
        return Companions(at, basis, *nothing)

    def gradients(companions: Floats) -> Floats:
        return terms(np.concatenate([companions, beta]))[1]

    def total(companions: Floats) -> tuple[float, Floats]:
        value, parts = terms(np.concatenate([companions, beta]))
        return value, parts[:, :count].sum(axis=0)

    for attempt in range(2):
        slopes = np.nan_to_num(gradients(at)[:, :count] @ basis, posinf=0.0, neginf=0.0)
        products = np.stack([bend(gradients, at, step) for step in basis.T], axis=1)
        curvatures = products[..., :count] @ basis
        values, vectors = np.linalg.eigh((curvatures + curvatures.mT) / 2)
        values[0, values[0] < UNSEEN_CURVATURE] = 0.0
        values[1] = values[1].clip(min=0.0)
        curvatures = vectors * values[:, None] @ vectors.mT
        both, axes = np.linalg.eigh(curvatures.sum(axis=0))
        distance = np.linalg.norm(slopes.sum(axis=0) @ axes / np.sqrt(both.clip(min=FLATTEST)))
        if attempt or (distance < _NEAR * np.sqrt(count) and 1 / 100 < both[0] <= both[-1] < 100):
            break
        at, _, basis, _ = maximise(total, at, basis)
    curvatures[1] += axes * (FLATTEST - both).clip(min=0.0) @ axes.T
    inverse = vectors[0] / np.where(values[0] > 0, values[0], np.inf) @ vectors[0].T
    return Companions(at, basis, slopes, curvatures, inverse @ products[0, :, count:])
