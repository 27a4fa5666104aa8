"""The methods tree, thinning and intermediate, lazy kernels, and approximations."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import pymc_dpp as dpp
from pymc_dpp.finite.exact import sequential, sketch
from pymc_dpp.kernels import Lazy, LowRank, nystrom, random_fourier, random_projection
from tests.cases import CASES, FEATURES, FULL, QUALITY
from tests.oracles import assert_counts_match, assert_mean_matches, ensemble_law, sample

STEEP = ["L singular at 1e18", *(name for name in CASES if "graded" in name)]


def rbf(first, second):
    return np.exp(-cdist(first, second, "sqeuclidean") / (2 * 0.3**2))


def plane(count):
    return np.random.default_rng(0).random((count, 2))


@pytest.mark.parametrize("method", ["tree", "thinning", "intermediate"])
@pytest.mark.parametrize("name", CASES)
def test_each_method_is_exact_or_says_which_apply(name, method):
    process = CASES[name].frozen()
    if "volume" in name and method != "tree":
        with pytest.raises(ValueError, match=r"must be one of.*'rejection'"):
            process.sample(method=method)
    elif "general" in name or (
        method != "tree"
        and (
            "extended" in name
            or "forest" in name
            or name in ("K with 0 and 1", "K near 1", "K sure item", "K spectral")
        )
    ):
        with pytest.raises(ValueError, match=r"must be one of.*'sequential'"):
            process.sample(method=method)
    elif method != "tree" and name in STEEP:
        with pytest.raises(ValueError, match="'rejection'"):
            process.sample(method=method)
    else:
        count = 6000 if method == "thinning" else 1500
        assert_counts_match(process.sample(count, method=method, random_seed=0), CASES[name].law)


@pytest.mark.parametrize("method", ["tree", "thinning", "intermediate"])
@pytest.mark.parametrize("options", [{"k": 6, "include": [9]}, {"scale": 0.05}])
def test_linear_statistics_on_many_items(monkeypatch, method, options):
    monkeypatch.setattr(sketch, "_SAMPLED", 150)  # a poor sketch must not change the law
    points = plane(301)
    quality = np.exp(np.random.default_rng(1).normal(size=301) / 2)
    distribution = dpp.KDPP if "k" in options else dpp.LEnsemble
    process = distribution.frozen(
        nystrom(Lazy(rbf, points), 20, random_seed=0), quality=quality, **options
    )
    rows = dpp.to_indicators(process.sample(2500, method=method, random_seed=0), 301)
    for values in (points[:, 0], np.log(quality), np.cos(5 * points[:, 1])):
        mean, variance = process.linear_statistic(values)
        assert_mean_matches([rows @ values], mean)
        assert_mean_matches([(rows @ values - mean) ** 2], variance)


@pytest.mark.parametrize("options", [{"scale": 0.7}, {"k": 2}])
def test_one_tree_serves_many_weights(options):
    distribution = dpp.KDPP if "k" in options else dpp.LEnsemble
    process = distribution.frozen(LowRank(FEATURES), quality=QUALITY, **options)
    for weights in ([1, 2, 0.25], [4, 0, 1]):
        features = FEATURES * weights
        law = ensemble_law(features @ features.T, quality=QUALITY, **options)
        assert_counts_match(process.reweight(weights).sample(4000, random_seed=0), law)
    with pytest.raises(ValueError, match="`weights` has 2"):
        process.reweight([1, 2])
    with pytest.raises(ValueError, match="needs a `LowRank`"):
        distribution.frozen(FULL, **options).reweight(np.ones(6))


def test_a_gp_kernel_is_a_function():
    points = pd.DataFrame(plane(30), [f"site {number}" for number in range(30)])
    kernel = Lazy(pm.gp.cov.ExpQuad(2, 0.3), points)
    assert_allclose(kernel.to_dense(), rbf(points, points), atol=1e-12)
    process = pickle.loads(pickle.dumps(dpp.KDPP.frozen(kernel, 4, include=["site 7"])))
    assert 7 in process.sample(method="intermediate")


def test_random_parameters_make_it_a_dense_tensor():
    with pm.Model() as model:
        covariance = pm.gp.cov.ExpQuad(2, pm.Uniform("lengthscale", 0, 0.6))
        dpp.KDPP("s", Lazy(covariance, plane(6)), 2, observed=[1, 1, 0, 0, 0, 0])
        with pytest.raises(MemoryError, match="random parameters"):
            Lazy(covariance, plane(30_000))
    logp = model.compile_logp(model["s"], mode="FAST_COMPILE")({"lengthscale_interval__": 0.0})
    assert logp == pytest.approx(np.log(ensemble_law(rbf(plane(6), plane(6)), k=2)[3]))


def test_expected_size_without_the_whole_matrix():
    points = plane(2500)
    scale = dpp.LEnsemble.frozen(Lazy(rbf, points), expected_size=12).scale
    values = scale * np.linalg.eigvalsh(rbf(points, points))
    assert (values / (1 + values)).sum() == pytest.approx(12, abs=0.01)


def small_blocks_only(first, second):
    assert len(first) * len(second) < 10**6
    return rbf(first, second)


def test_outliers_that_the_sample_misses_are_found():
    points = np.vstack([plane(60_000), 10.0 * np.arange(1, 21)[:, None] * np.ones(2)])
    draws = dpp.LEnsemble.frozen(Lazy(small_blocks_only, points)).sample(30, random_seed=0)
    assert_mean_matches([[(subset >= 60_000).sum() for subset in draws]], 10, least_ess=10)


def test_steps_on_a_large_lazy_kernel():
    points = plane(25_000)
    boost = 2 * points[:, 0]
    kernel = Lazy(small_blocks_only, points)
    with pm.Model():
        subset = dpp.KDPP("s", kernel, 5)
        pm.Normal("z", subset @ points[:, 1])  # NUTS then asks for the prior's logp
        pm.Potential("boost", subset @ boost)
        draws = sample(500, tune=60, chains=1).posterior["s"].values
    exact = dpp.KDPP.frozen(nystrom(kernel, 100, random_seed=0), 5, quality=np.exp(boost / 2))
    assert_mean_matches(draws @ boost, exact.inclusion_probabilities() @ boost, least_ess=100)
    for normalised in (
        lambda: dpp.KDPP.frozen(kernel, 5).logp(range(5)),
        lambda: pm.logp(dpp.KDPP.dist(kernel, 5), draws[0, 0]).eval(mode="FAST_COMPILE"),
    ):
        with pytest.raises(MemoryError, match="limit"):
            normalised()


def test_a_million_points_in_bounded_memory():
    tracemalloc.start()
    subset = dpp.KDPP.frozen(Lazy(rbf, plane(1_000_000)), 50).sample(random_seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(np.unique(subset)) == 50
    assert peak < 5e8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Lazy(lambda a, b: np.ones(3), plane(5)), "`function` must return"),
        (lambda: Lazy(lambda a, b: rbf(a, b) * np.nan, plane(5)), "missing"),
        (lambda: Lazy(cdist, plane(5)), "not positive semi-definite"),
        (lambda: Lazy(lambda a, b: rbf(a, b + 0.1), plane(5)), "symmetric"),
        (lambda: Lazy(rbf, []), "`points`"),
        (lambda: dpp.KDPP.frozen(Lazy(lambda a, b: a @ b.T, plane(50)), 3), "rank of 2"),
        (lambda: nystrom(FULL, 0), "`rank`"),
        (lambda: random_fourier(plane(5), [1, 2, 3], 4), "`lengthscale`"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_nystrom_lies_below_the_kernel_and_reaches_it():
    points = plane(200)
    L, kernel = rbf(points, points), Lazy(rbf, points)
    assert np.linalg.eigvalsh(L - nystrom(kernel, 10, random_seed=0).to_dense())[0] > -1e-10
    assert_allclose(nystrom(kernel, 150, random_seed=0), L, atol=1e-8)
    assert_array_equal(*(nystrom(kernel, 5, random_seed=1).to_dense() for _ in range(2)))


@pytest.mark.parametrize("rank", [3, 4])
def test_random_features_are_unbiased(rank):
    points, scales = plane(4), np.array([0.3, 0.6])
    for make, L in [
        (
            lambda seed: random_fourier(points, scales, rank, random_seed=seed),
            rbf(*[points * 0.3 / scales] * 2),
        ),
        (lambda seed: random_projection(points, rank, random_seed=seed), points @ points.T),
    ]:
        copies = np.array([make(seed).to_dense() for seed in range(2000)])
        for row, column in [(0, 1), (2, 3), (1, 2)]:
            assert_mean_matches(copies[None, :, row, column], L[row, column])


def test_labelled_weights_must_match_the_features():
    process = dpp.KDPP.frozen(LowRank(pd.DataFrame(FEATURES, range(1, 7), list("abc"))), 2)
    weights = pd.Series([4, 0.5, 1], list("abc"))
    draws = process.reweight(weights).sample(20, random_seed=0)
    assert_array_equal(draws, process.reweight(weights.to_numpy()).sample(20, random_seed=0))
    with pytest.raises(ValueError, match="one order"):
        process.reweight(weights[::-1])
    plain = dpp.KDPP.frozen(LowRank(FEATURES), 2)
    for subset in (draws[0], process.sample(random_seed=0), process.greedy_mode()):
        assert process.logp(subset) == pytest.approx(plain.logp(subset.tolist()))
        assert process.condition(subset[:1]).inclusion_probability(subset[:1]) == 1


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_a_column_serves_as_a_diagonal(wrap):
    kernel = LowRank(FEATURES, wrap(QUALITY[:, None]))
    assert_allclose(kernel.to_dense(), FEATURES @ FEATURES.T + np.diag(QUALITY), atol=1e-12)


@pytest.mark.parametrize("scale", [0.01, 0.1, 1.0])
def test_updates_make_the_decisions_of_elimination(scale):
    rng = np.random.default_rng(0)
    features, twist = rng.normal(size=(80, 12)), np.triu(rng.normal(size=(12, 12)), 1)
    L = scale / 12 * features @ (np.eye(12) + twist - twist.T) @ features.T
    K, uniforms = np.linalg.solve(np.eye(80) + L, L), rng.random((500, 80))
    decide = sequential.sequential_sampler(K)
    assert decide.func is not sequential.by_elimination
    assert (decide(uniforms) == sequential.by_elimination(K, uniforms)).all()
