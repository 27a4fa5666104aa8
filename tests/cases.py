"""Small laws of every class and kernel type, each with its exact probabilities."""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import ortho_group

import pymc_dpp as dpp
from pymc_dpp.kernels import LowRank, Spectral
from tests.oracles import ensemble_law, marginal_law


class Case(NamedTuple):
    distribution: Any
    arguments: dict
    law: np.ndarray

    def frozen(self):
        return self.distribution.frozen(**self.arguments)


# Small integers, so that dependent rows are dependent exactly. Item 4 repeats item 0.
FEATURES = np.array([[1, 0, 2], [1, 1, 0], [0, 2, 1], [2, 1, 2], [1, 0, 2], [-1, 1, 1]]) / 2
GRAM = FEATURES @ FEATURES.T
DIAGONAL = np.array([0.25, 0.5, 0.125, 1, 0.25, 2])
FULL = GRAM + np.diag(DIAGONAL)
PARTIAL = np.array([0, 0.5, 0, 0, 0, 2])
QUALITY = np.array([1, 2, 0.5, 1.5, 1, 0.75])
GRADED = np.array([1e6, 1e-6, 1, 2e-6, 5e5, 1.5e-6])
ZERO_ROW = FEATURES * (np.arange(6) != 1)[:, None]
BASIS = ortho_group.rvs(6, random_state=0)
CONDITIONS = {"include": [0], "exclude": [3]}


def with_spectrum(values, basis=BASIS):
    return (basis * values) @ basis.T


def ensemble(L, dense=None, **options):
    distribution = dpp.KDPP if "k" in options else dpp.LEnsemble
    law = ensemble_law(L if dense is None else dense, **options)
    return Case(distribution, {"L": L, **options}, law)


def marginal(K, dense=None):
    return Case(dpp.DPP, {"K": K}, marginal_law(K if dense is None else dense))


def projection(features, dense, k):
    return Case(dpp.ProjectionDPP, {"features": features}, ensemble_law(dense, k=k))


VALUES = np.array([3, 2, 1, 0.5, 0.25, 0.125])
COINS = np.array([0.1, 0.3, 0, 0.2, 0.1, 0.4])
SURE = np.diag([1.0, 0, 0, 0, 0, 0])
SURE[1:, 1:] = with_spectrum([0.2, 0.5, 0.7, 0, 0.9], ortho_group.rvs(5, random_state=1))

CASES = {
    "L": ensemble(FULL),
    "L scaled": ensemble(FULL, scale=0.3, quality=QUALITY),
    "L conditioned": ensemble(FULL, quality=QUALITY, **CONDITIONS),
    "L singular": ensemble(GRAM),
    "L singular at 1e18": ensemble(GRAM * 2.0**60),
    "L zero row": ensemble(ZERO_ROW @ ZERO_ROW.T),
    "L zero": ensemble(np.zeros((6, 6))),
    "L identity": ensemble(np.eye(6)),
    "L one item": ensemble(np.array([[2.0]])),
    "L graded": ensemble(FULL, quality=GRADED),
    "L graded singular": ensemble(GRAM, quality=GRADED, scale=1e12),
    "L low rank": ensemble(LowRank(FEATURES), GRAM, quality=QUALITY),
    "L low rank conditioned": ensemble(LowRank(FEATURES), GRAM, **CONDITIONS),
    "L nugget": ensemble(LowRank(FEATURES, DIAGONAL), FULL, scale=0.5),
    "L nugget conditioned": ensemble(LowRank(FEATURES, DIAGONAL), FULL, **CONDITIONS),
    "L spectral": ensemble(Spectral(VALUES, BASIS), with_spectrum(VALUES)),
    "k": ensemble(FULL, k=3),
    "k at 1e-8": ensemble(FULL * 1e-8, FULL, k=3),
    "k at 1e8": ensemble(FULL * 1e8, FULL, k=2),
    "k conditioned": ensemble(FULL, k=3, quality=QUALITY, **CONDITIONS),
    "k zero": ensemble(FULL, k=0),
    "k all": ensemble(FULL, k=6),
    "k nearly all": ensemble(FULL, k=5),
    "k at rank": ensemble(GRAM, k=3),
    "k graded": ensemble(FULL, k=4, quality=GRADED),
    "k graded singular": ensemble(GRAM, k=3, quality=GRADED),
    "k graded diagonal": ensemble(GRADED[:, None] * FULL * GRADED, k=4),
    "k identity": ensemble(10 * np.eye(6), k=2),
    "k nugget": ensemble(LowRank(FEATURES, DIAGONAL), FULL, k=4, quality=QUALITY),
    "k nugget graded": ensemble(LowRank(FEATURES, DIAGONAL), FULL, k=4, quality=GRADED),
    "k nugget conditioned": ensemble(LowRank(FEATURES, DIAGONAL), FULL, k=3, **CONDITIONS),
    "k partial nugget": ensemble(LowRank(FEATURES, PARTIAL), GRAM + np.diag(PARTIAL), k=4),
    "projection": projection(FEATURES, GRAM, 3),
    "projection in other units": projection(FEATURES * [1e-9, 1, 1e9], GRAM, 3),
    "projection repeated column": projection(FEATURES[:, [0, 1, 2, 0]], GRAM, 3),
    "projection zero row": projection(ZERO_ROW, ZERO_ROW @ ZERO_ROW.T, 3),
    "K": marginal(with_spectrum([0.1, 0.3, 0.5, 0.6, 0.8, 0.95])),
    "K with 0 and 1": marginal(
        with_spectrum([0, 0, 0.4, 1, 1], ortho_group.rvs(5, random_state=2))
    ),
    "K near 1": marginal(with_spectrum([0, 0.2, 0.4, 0.95, 1 - 1e-7, 1])),
    "K projection": marginal(with_spectrum([0, 0, 0, 1, 1, 1])),
    "K sure item": marginal(SURE),
    "K diagonal": marginal(np.diag([0, 0.2, 1, 0.7, 1, 0.5])),
    "K spectral": marginal(Spectral([0.3, 1], BASIS[:, :2]), with_spectrum([0.3, 1, 0, 0, 0, 0])),
    "K nugget": marginal(LowRank(FEATURES / 4, COINS), GRAM / 16 + np.diag(COINS)),
}
