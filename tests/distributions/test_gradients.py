"""Gradients against central differences, on each backend."""

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.sampling.jax import get_jaxified_graph

import pymc_dpp as dpp
from pymc_dpp.kernels import LowRank, Spectral
from tests.cases import (
    BASIS,
    DIAGONAL,
    DISTANCES,
    FEATURES,
    FULL,
    LEFT,
    LINE,
    QUALITY,
    RIGHT,
    SKEW,
    VALUES,
)
from tests.graphs import EDGES, WEIGHTS

F = np.random.default_rng(0).normal(size=(6, 3))
AS_WRITTEN = pytensor.compile.Mode("py", None)
GIVEN = {"include": [0, 2], "exclude": [3]}


def gram(F):
    return F @ F.T


def unit(F):
    return F @ pt.linalg.inv(F.T @ F) @ F.T


# A builder of the distribution from tensors, and their values.
MODELS = {
    "L": (lambda L, s, q: dpp.LEnsemble.dist(L + L.T, scale=s, quality=q), FULL, 0.7, QUALITY),
    "L repeated eigenvalues": (lambda L: dpp.LEnsemble.dist(L + L.T), np.eye(6)),
    "L singular": (lambda F: dpp.LEnsemble.dist(gram(F)), F),
    "L expected size": (
        lambda L, m, q: dpp.LEnsemble.dist(L + L.T, expected_size=m, quality=q, **GIVEN),
        *(FULL, 3.5, QUALITY),
    ),
    "L low rank": (lambda F, m: dpp.LEnsemble.dist(LowRank(F), expected_size=m), F, 1.5),
    "L nugget": (
        lambda F, d, m: dpp.LEnsemble.dist(LowRank(F, d), expected_size=m, **GIVEN),
        *(FEATURES, DIAGONAL, 3.0),
    ),
    "L spectral": (lambda values: dpp.LEnsemble.dist(Spectral(values, BASIS)), VALUES),
    "L eigenvectors": (
        lambda F: dpp.LEnsemble.dist(Spectral(VALUES[:3], pt.linalg.qr(F, "economic")[0])),
        F,
    ),
    "L batch": (lambda s, q: dpp.LEnsemble.dist(FULL, scale=s, quality=q), [0.5, 2.0], QUALITY),
    "L general": (
        lambda L, m, q: dpp.LEnsemble.dist(L, expected_size=m, quality=q, **GIVEN),
        *(FULL + SKEW, 3.5, QUALITY),
    ),
    "L skew": (
        lambda F, d, B, C: dpp.LEnsemble.dist(LowRank(F, d, skew=(B, C)), nonempty=True),
        *(F, 0.1, LEFT, RIGHT),
    ),
    "sized": (
        lambda L, w, q: dpp.LEnsemble.dist(L + L.T, size_prior=w, quality=q, **GIVEN),
        *(FULL, [1, 1, 2, 3, 2, 1, 1, 1], QUALITY),
    ),
    "sized low rank": (lambda F, w: dpp.LEnsemble.dist(LowRank(F), size_prior=w), F, VALUES[:5]),
    "sized nugget": (lambda F, d: dpp.LEnsemble.dist(LowRank(F, d), size_prior=VALUES), F, 0.3),
    "sized general": (lambda L, w: dpp.LEnsemble.dist(L, size_prior=w), FULL + SKEW, VALUES[:4]),
    "k": (lambda L, q: dpp.KDPP.dist(L + L.T, 3, quality=q, **GIVEN), FULL, QUALITY),
    "k repeated eigenvalues": (lambda L: dpp.KDPP.dist(L + L.T + 1, 3), np.eye(6)),
    "k identity": (lambda L: dpp.KDPP.dist(L + L.T, 3), 1e3 * np.eye(6)),
    "k at rank": (lambda F: dpp.KDPP.dist(gram(F), 3), F),
    "k low rank": (lambda F, q: dpp.KDPP.dist(LowRank(F), 2, quality=q), F, QUALITY),
    "k nugget": (lambda F, d: dpp.KDPP.dist(LowRank(F, d), 4, include=[1]), FEATURES, 0.3),
    "k general": (lambda L, q: dpp.KDPP.dist(L, 3, quality=q), FULL + SKEW, QUALITY),
    "projection": (dpp.ProjectionDPP.dist, F * [1, 10, 0.1]),
    "volume": (lambda F: dpp.VolumeSampling.dist(F, 4), F * [1, 10, 0.1]),
    "K": (lambda K: dpp.DPP.dist(K + K.T), FULL / 20),
    "K low rank": (lambda F, d: dpp.DPP.dist(LowRank(F, d)), F / 5, 0.1),
    "K projection": (lambda F: dpp.DPP.dist(unit(F)), F),
    "K low rank projection": (lambda F: dpp.DPP.dist(LowRank(pt.linalg.qr(F, "economic")[0])), F),
    "K general": (dpp.DPP.dist, np.linalg.solve(np.eye(6) + FULL + SKEW, FULL + SKEW)),
    "extended": (lambda L, V: dpp.ExtendedLEnsemble.dist(L + L.T, V), FULL - DISTANCES, LINE),
    "extended k": (lambda F, V: dpp.ExtendedLEnsemble.dist(LowRank(F), V, 4), F, LINE),
    "extended nugget": (lambda F, d: dpp.ExtendedLEnsemble.dist(LowRank(F, d), LINE), F, DIAGONAL),
    "tree": (lambda weights: dpp.SpanningTree.dist(EDGES, weights), WEIGHTS),
}
ON_EVERY_BACKEND = ["L expected size", "L batch", "k nugget", "K", "extended", "volume"]


def weighted_logp(name):
    build, *values = MODELS[name]
    values = [np.array(value, dtype=float) for value in values]
    inputs = [pt.tensor(shape=value.shape) for value in values]
    rows = pm.draw(build(*map(pt.constant, values)), 12, random_seed=0, mode="FAST_COMPILE")
    logp = pm.logp(build(*inputs), rows)
    return inputs, values, (logp.T * np.linspace(-1, 2, 12)).sum()


def differences(name):
    inputs, values, cost = weighted_logp(name)
    function = pytensor.function(inputs, cost, mode="FAST_COMPILE")
    for value in values:
        gradient = np.zeros_like(value)
        for index in np.ndindex(value.shape):
            centre, step = value[index].copy(), 1e-6 * np.abs(value).max()
            value[index] = centre + step
            above = function(*values)
            value[index] = centre - step
            gradient[index] = (above - function(*values)) / (2 * step)
            value[index] = centre
        yield gradient


def assert_match(gradients, name):
    for gradient, expected in zip(gradients, differences(name), strict=True):
        assert np.abs(expected).max() > 0
        assert_allclose(gradient, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, "FAST_COMPILE") for name in MODELS]
    + [(name, mode) for name in ON_EVERY_BACKEND for mode in ("NUMBA", "JAX")],
)
def test_pytensor_gradients(name, mode):
    inputs, values, cost = weighted_logp(name)
    assert_match(pytensor.function(inputs, pytensor.grad(cost, inputs), mode=mode)(*values), name)


@pytest.mark.parametrize("name", ON_EVERY_BACKEND)
def test_jax_differentiates_the_logp_itself(name):
    inputs, values, cost = weighted_logp(name)
    function = get_jaxified_graph(inputs, [cost])
    assert_match(jax.jit(jax.grad(lambda values: function(*values)[0]))(values), name)


@pytest.mark.parametrize("name", MODELS)
def test_second_derivatives(name):
    """Along a direction that keeps a symmetric kernel so, and a low rank low."""
    inputs, values, cost = weighted_logp(name)
    rng = np.random.default_rng(1)
    steps = [rng.normal(size=value.shape) * np.abs(value).max() for value in values]
    first = pytensor.grad(cost, inputs)
    along = sum((slope * step).sum() for slope, step in zip(first, steps, strict=True))
    function = pytensor.function(inputs, [*first, *pytensor.grad(along, inputs)], mode=AS_WRITTEN)
    above, below, here = (
        function(*(value + h * step for value, step in zip(values, steps, strict=True)))
        for h in (1e-6, -1e-6, 0)
    )
    for one, other, found in zip(above, below, here[len(inputs) :], strict=False):
        expected = (one - other) / 2e-6
        assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_many_items_keep_the_gradient_sparse():
    rng = np.random.default_rng(0)
    features, direction = rng.normal(size=(2, 30_000, 4)) / 100
    rows = dpp.to_indicators(
        dpp.LEnsemble.frozen(LowRank(features)).sample(20, random_seed=0), 30_000
    )
    step = pt.dscalar()
    cost = pm.logp(dpp.LEnsemble.dist(LowRank(features + step * direction)), rows).sum()
    function = pytensor.function([step], [cost, pytensor.grad(cost, step)], mode="FAST_COMPILE")
    expected = (function(1e-6)[0] - function(-1e-6)[0]) / 2e-6
    assert function(0.0)[1] == pytest.approx(expected, rel=1e-5)
