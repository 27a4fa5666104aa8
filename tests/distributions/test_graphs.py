"""A law with a random argument is a graph of its own, which must agree with enumeration."""

import pickle
import sys
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.sampling.jax import get_jaxified_graph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import explicit_graph_inputs
from scipy.stats import poisson

import pymc_dpp as dpp
from pymc_dpp._checks.errors import Unresolved
from pymc_dpp.kernels import Lazy, LowRank, Spectral
from pymc_dpp.ops.pytensor_internals import jitted
from tests.cases import CASES, FULL, GRAM, LINE, NEAR, POINTS, nearness
from tests.graphs import EDGES, WEIGHTS, tree_law
from tests.oracles import all_indicators, ensemble_law

AS_WRITTEN = pytensor.compile.Mode("py", None)
ROWS = all_indicators(6)


def symbol(value):
    """It is neither constant nor data, so a law takes it for random."""
    variable = pt.tensor(shape=np.shape(value))
    variable.tag.value = np.array(value, dtype=float)
    return variable


def value_of(graph, mode=AS_WRITTEN):
    inputs = list(explicit_graph_inputs(graph))
    return pytensor.function(inputs, graph, mode)(*(x.tag.value for x in inputs))


def learnt(kernel):
    if isinstance(kernel, LowRank) and kernel.twist is not None:
        thin, width = kernel.structured(), int(kernel.twist.trace())
        parts = symbol(thin.right[:, :width]), symbol(thin.main) if thin.main.any() else 0
        return LowRank(*parts, skew=[*map(symbol, np.hsplit(thin.right[:, width:], 2))])
    if isinstance(kernel, Spectral):
        features = kernel.structured().left
        values = np.square(features).sum(axis=0)
        return Spectral(symbol(values), symbol(features / np.sqrt(values)))
    if isinstance(kernel, LowRank):
        thin = kernel.structured()
        return LowRank(symbol(thin.left), symbol(thin.main) if thin.main.any() else 0)
    return symbol(kernel)


def with_random(name, what):
    distribution, arguments, law = CASES[name]
    [key] = arguments.keys() & {"L", "K", "features"}
    if what == "kernel":
        changed = {key: learnt(arguments[key])}
    elif what == "quality":
        changed = {what: symbol(arguments.get(what, np.ones(len(law).bit_length() - 1)))}
    elif "k" in arguments:
        changed = {"k": symbol(arguments["k"]).astype("int64")}
    elif (prior := arguments.get("size_prior")) is not None:
        changed = {"size_prior": symbol(prior.pmf(range(7)) if hasattr(prior, "pmf") else prior)}
    else:
        changed = {"scale": symbol(arguments.get("scale", 1))}
    return distribution.dist(**arguments | changed), all_indicators(len(law).bit_length() - 1), law


def has_a_graph(name, what):
    distribution = CASES[name].distribution
    if "complex" in name or distribution is dpp.ForestRoots:
        return False
    return what == "kernel" or distribution in (dpp.LEnsemble, dpp.KDPP)


PAIRS = [(n, w) for n in CASES for w in ("kernel", "quality", "size") if has_a_graph(n, w)]
BEYOND_PRECISION = {
    ("L singular at 1e18", "kernel"),
    *product(["L graded singular", "k graded singular"], ["kernel", "quality"]),
    *product(
        ["general skew alone conditioned", "general L skew conditioned"],
        ["kernel", "quality", "size"],
    ),
}
"""A frozen process resolves these. A graph must say that it cannot."""


@pytest.mark.parametrize(("name", "what"), PAIRS)
def test_every_case_with_a_random_argument(name, what):
    variable, rows, law = with_random(name, what)
    if (name, what) in BEYOND_PRECISION:
        with pytest.raises(Unresolved, match="singular to within rounding"):
            value_of(pm.logp(variable, rows))
        return
    logp = value_of(pm.logp(variable, rows))
    assert_allclose(np.exp(logp), law, atol=1e-9, rtol=1e-4 if name == "general skew graded" else 0)
    assert (logp[law == 0] == -np.inf).all()


def on_jax(graph):
    """Its value, after a check that JAX needs no call to the host."""
    inputs = list(explicit_graph_inputs(graph))
    traced = jax.jit(get_jaxified_graph(inputs, [graph])).trace(*(x.tag.value for x in inputs))
    assert "callback" not in str(traced.jaxpr)
    return np.array(traced.lower().compile()(*(x.tag.value for x in inputs))[0])


@pytest.mark.parametrize(
    "name",
    ["sized singular", "general k", "projection repeated column", "general K with 0 and 1"],
)
def test_jax_compiles_it_whole(name):
    variable, rows, law = with_random(name, "kernel")
    logp = on_jax(pm.logp(variable, rows))
    assert_allclose(np.exp(logp), law, atol=1e-9)
    assert (logp[law == 0] == -np.inf).all()


def test_jax_on_rows_that_vary_and_a_batch_of_kernels():
    rows = all_indicators(len(EDGES))
    trees = dpp.SpanningTree.dist(EDGES, symbol([WEIGHTS, -WEIGHTS]))
    logp = on_jax(pm.logp(trees, symbol(rows[:, None]).astype("int64")))
    assert_allclose(np.exp(logp[:, 0]), tree_law(WEIGHTS), atol=1e-12)
    assert (logp[:, 1] == -np.inf).all()


def test_vmap_and_vectorize_graph():
    kernels, L = np.stack([FULL, GRAM, -FULL]), symbol(FULL)
    logp = pm.logp(dpp.KDPP.dist(L, 2), ROWS)
    expected = [ensemble_law(FULL, k=2), ensemble_law(GRAM, k=2), np.zeros(64)]
    assert_allclose(
        np.exp(jax.vmap(get_jaxified_graph([L], [logp]))(kernels)[0]), expected, atol=1e-12
    )
    assert_allclose(
        np.exp(value_of(vectorize_graph(logp, {L: symbol(kernels)}))), expected, atol=1e-12
    )


def test_batches_meet_their_own_rows():
    kernels, scales = np.stack([FULL, GRAM]), np.array([[0.5], [1], [4]])
    include = pt.constant(np.array([[0], [1]]))
    variable = dpp.LEnsemble.dist(symbol(kernels), scale=symbol(scales), include=include)
    found = np.exp(value_of(pm.logp(variable, ROWS[:, None, None])))
    for row, column in np.ndindex(3, 2):
        law = ensemble_law(kernels[column], scale=scales[row, 0], include=[column])
        assert_allclose(found[:, row, column], law, atol=1e-12)
    qualities = np.random.default_rng(0).uniform(size=(64, 6))
    found = value_of(pm.logp(dpp.LEnsemble.dist(FULL, quality=symbol(qualities)), ROWS))
    expected = [
        dpp.LEnsemble.frozen(FULL, quality=q).logp(s > 0)
        for q, s in zip(qualities, ROWS, strict=True)
    ]
    assert_allclose(found, expected)


def test_numba_calls_python_only_for_data_that_changed():
    L, size, calls = pytensor.shared(FULL), pt.dscalar(), []
    function = pytensor.function([size], pm.logp(dpp.LEnsemble.dist(L, scale=size), ROWS), "NUMBA")

    def probabilities(matrix):
        function(1.0)
        calls.clear()
        code, arguments = jitted(function), (np.array(2.0), matrix)
        sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_filename))
        [logp] = code(*arguments)
        sys.setprofile(None)
        return np.exp(logp), any("ops" in Path(name).parts for name in calls)

    for matrix, is_new in [(FULL, False), (GRAM, True)]:
        found, called = probabilities(matrix.copy())
        assert_allclose(found, ensemble_law(matrix, scale=2), atol=1e-12)
        assert called == is_new


def test_a_rounded_kernel_in_data_is_still_repaired():
    points = np.linspace(0, 1, 20)
    L = np.exp(-((points - points[:, None]) ** 2) * 8).round(4)
    rows, quality = dpp.to_indicators([[0, 9, 19], [2, 7, 12]], 20), 1 + points
    found = value_of(pm.logp(dpp.KDPP.dist(pytensor.shared(L), 3, quality=symbol(quality)), rows))
    assert_allclose(found, dpp.KDPP.frozen(L, 3, quality=quality).logp(list(rows > 0)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "size", [{}, {"k": 45}, {"expected_size": 12}, {"size_prior": poisson(20)}]
)
def test_larger_kernels_agree_with_the_frozen_process(seed, size):
    """These reach LAPACK's blocks, and gradients are checked along one direction."""
    rng, distribution = np.random.default_rng(seed), dpp.KDPP if "k" in size else dpp.LEnsemble
    F = rng.normal(size=(140, [200, 60][seed % 2])) * np.exp(rng.normal(0, seed, (140, 1))) / 8
    step = rng.normal(size=F.shape) * F
    subsets = distribution.frozen(F @ F.T, **size).sample(20, random_seed=0)
    x = symbol(0.0)
    kernel = (F + x * step) @ (F + x * step).T
    logp = pm.logp(distribution.dist(kernel, **size), dpp.to_indicators(subsets, 140))
    found = value_of(pt.join(0, logp, [pt.grad(logp.sum(), x)]))
    here, above, below = (
        distribution.frozen(LowRank(F + h * step), **size).logp(subsets) for h in (0, 1e-5, -1e-5)
    )
    assert_allclose(found[:-1], here, rtol=1e-7)
    assert found[-1] == pytest.approx((above - below).sum() / 2e-5, rel=1e-4)


def test_a_laplace_approximation():
    points = np.linspace(0, 1, 8)
    distances = np.abs(points - points[:, None])
    subsets = dpp.KDPP.frozen(np.exp(-distances / 0.4), 3).sample(100, random_seed=0)
    with pm.Model() as model:
        L = pt.exp(-distances * pt.exp(pm.Flat("x")))
        dpp.KDPP("s", L, 3, observed=dpp.to_indicators(subsets, 8))
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            mode = pm.find_MAP(jitter=False, progressbar=False, return_inferencedata=True)
            x = mode.posterior["x"].item()
    [value] = model.value_vars
    curvature = pt.grad(pt.grad(model.logp(), value), value).eval({value: x}, mode=AS_WRITTEN)
    below, here, above = (
        dpp.KDPP.frozen(np.exp(-distances * np.exp(x + h)), 3).logp(subsets).sum()
        for h in (-1e-3, 0, 1e-3)
    )
    assert abs(above - below) / 2e-3 < 1e-2
    assert curvature == pytest.approx((above - 2 * here + below) / 1e-6, rel=1e-4)


def test_a_lazy_kernel_under_a_random_basis():
    x, rows = symbol(0.0), dpp.to_indicators([[0, 2, 5]], 6)
    found = []
    for L in (Lazy(nearness, POINTS), NEAR):
        logp = pm.logp(dpp.ExtendedLEnsemble.dist(L, LINE + x * GRAM[:, :2]), rows).sum()
        found.append(value_of(pt.stack([logp, pt.grad(logp, x)])))
    assert_allclose(*found)


def test_a_graph_and_its_gradient_survive_a_pickle():
    x = symbol(2.0)
    slope = pt.grad(pm.logp(dpp.LEnsemble.dist(FULL * x), ROWS[5]), x)
    assert value_of(pickle.loads(pickle.dumps(slope))) == value_of(slope)
