"""Large, badly scaled and nearly singular kernels."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln

import pymc_dpp as dpp
from pymc_dpp.kernels import LowRank, Spectral
from tests.cases import FEATURES, FULL, GRAM


def rbf(n_items=200):
    points = np.linspace(0, 1, n_items)
    return np.exp(-((points[:, None] - points) ** 2) / (2 * 0.2**2))


def assert_frequencies_match(process, n_draws, **options):
    draws = process.sample(n_draws, random_seed=0, **options)
    expected = process.inclusion_probabilities()
    counts = np.bincount(np.concatenate(draws), minlength=len(expected))
    errors = (counts - n_draws * expected) / np.sqrt(n_draws * expected * (1 - expected) + 1)
    assert np.abs(errors).max() < 5.5
    assert np.mean(errors**2) < 1.4
    return draws


@pytest.mark.parametrize("L", [10 * np.eye(2000), Spectral(np.full(2000, 10.0), np.eye(2000))])
def test_large_uniform_k_dpp(L):
    process = dpp.KDPP.frozen(L, 300)
    draws = assert_frequencies_match(process, 100)
    assert_allclose(process.inclusion_probabilities(), 0.15)
    assert_allclose(process.logp(draws[:3]), gammaln(301) + gammaln(1701) - gammaln(2001))


def test_large_k_dpp_is_the_same_at_any_scale():
    features = np.random.default_rng(0).normal(size=(400, 800))
    small, plain = (dpp.KDPP.frozen(scale * features.T @ features, 200) for scale in (1e-6, 1))
    draws = assert_frequencies_match(small, 300)
    assert_allclose(small.logp(draws[:5]), plain.logp(draws[:5]))
    assert_allclose(small.inclusion_probabilities(), plain.inclusion_probabilities())


@pytest.mark.parametrize("method", ["rejection", "gram_schmidt"])
@pytest.mark.parametrize("size", [17, 40, 100])
def test_pairs_repel_as_the_kernel_says(size, method):
    """The variance of a linear statistic depends on every pair, unlike the frequencies."""
    points = np.linspace(0, np.pi, 3 * size)
    basis = np.linalg.qr(np.cos(points[:, None] * np.arange(size)))[0]
    K, values = basis @ basis.T, np.cos(3 * points)
    draws = dpp.ProjectionDPP.frozen(basis).sample(1500, method=method, random_seed=0)
    variance = values**2 @ K.diagonal() - values @ K**2 @ values
    ratio = np.var([values[subset].sum() for subset in draws]) / variance
    assert abs(ratio - 1) < 4 * np.sqrt(2 / 1500)


@pytest.mark.parametrize(
    ("L", "ranks"),
    [(rbf(), (18, 20)), (rbf() * 1e8, (18, 20)), (rbf().astype("float32"), (10, 14))],
)
def test_smooth_kernel_has_a_numerical_rank(L, ranks):
    with pytest.raises(ValueError, match=r"`k` is 30.*numerical rank") as error:
        dpp.KDPP.frozen(L, 30)
    rank = int(str(error.value).split("items is ")[1].split(".")[0])
    assert ranks[0] <= rank <= ranks[1]
    for process in (dpp.KDPP.frozen(L, rank), dpp.KDPP.frozen(L, 8), dpp.LEnsemble.frozen(L)):
        assert np.isfinite(process.logp(assert_frequencies_match(process, 3000))).all()


def test_float32_gives_the_law_of_the_clean_array():
    single, double = (dpp.KDPP.frozen(rbf().astype(kind), 5) for kind in ("float32", "float64"))
    assert_allclose(single.inclusion_probabilities(), double.inclusion_probabilities(), rtol=1e-4)
    features = np.random.default_rng(0).normal(size=(30, 3)) @ np.random.default_rng(1).random(
        (3, 5)
    )
    assert len(dpp.ProjectionDPP.frozen(features.astype("float32")).sample(random_seed=0)) == 3
    with pytest.raises(ValueError, match="is 3"):
        dpp.KDPP.frozen(LowRank(features.astype("float32")), 4)


def test_singular_minors_are_never_finite():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        size = rng.integers(2, 12)
        features = rng.normal(size=(size + 4, size + 3))
        features[size - 1] = rng.normal(size=size - 1) @ features[: size - 1]
        for L in (features @ features.T, LowRank(features)):
            assert dpp.LEnsemble.frozen(L).logp(range(size)) == -np.inf


def test_nugget_agrees_with_the_dense_kernel_at_a_moderate_size():
    rng = np.random.default_rng(0)
    kernel = LowRank(rng.normal(size=(400, 4)), rng.uniform(0.01, 0.2, 400))
    for make in (
        lambda L: dpp.KDPP.frozen(L, 25, include=[7]),
        lambda L: dpp.LEnsemble.frozen(L, expected_size=200),
    ):
        structured, dense = make(kernel), make(kernel.to_dense())
        draws = assert_frequencies_match(structured, 2000)
        assert_allclose(structured.logp(draws[:5]), dense.logp(draws[:5]))
        assert_allclose(structured.inclusion_probabilities(), dense.inclusion_probabilities())
        assert_allclose(structured.size_probabilities(), dense.size_probabilities(), atol=1e-12)


def test_ill_conditioned_features_keep_their_span():
    points = np.linspace(0, 1, 40)
    monomials = dpp.ProjectionDPP.frozen(np.vander(points, 12))
    chebyshev = dpp.ProjectionDPP.frozen(np.polynomial.chebyshev.chebvander(2 * points - 1, 11))
    assert_allclose(
        monomials.inclusion_probabilities(), chebyshev.inclusion_probabilities(), rtol=1e-6
    )


def test_features_beyond_double_precision_are_refused():
    with pytest.raises(ValueError, match="too small beside its largest"):
        dpp.LEnsemble.frozen(LowRank(np.random.default_rng(0).normal(size=(8, 2)) * [1e9, 1]))


def test_a_million_items_fit_in_four_times_their_features():
    tracemalloc.start()
    features = np.random.default_rng(0).standard_normal((1_000_000, 50))
    features[:500_000] *= 0.5
    process = dpp.KDPP.frozen(LowRank(features), 30)
    draws = process.sample(2000, random_seed=0)
    assert np.isfinite(process.logp(draws)).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * features.nbytes
    # At this size the alias tables group rows, so check the choice within groups too.
    items, inclusion = np.concatenate(draws), process.inclusion_probabilities()
    assert np.mean(items < 500_000) == pytest.approx(inclusion[:500_000].sum() / 30, abs=0.007)
    assert inclusion[items].mean() == pytest.approx(inclusion @ inclusion / 30, rel=0.007)


def test_a_kernel_is_factorised_once(monkeypatch):
    calls = []
    for module, name in [(np.linalg, "eigh"), (scipy.linalg, "svd")]:
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=original, **k: calls.append(1) or f(*a, **k))
    kernel = LowRank(FEATURES)
    for process in (
        dpp.LEnsemble.frozen(FULL, expected_size=2),
        dpp.KDPP.frozen(kernel, 2),
        dpp.LEnsemble.frozen(kernel, scale=3),
    ):
        process.logp(process.sample(5))
        process.inclusion_probabilities()
        process.size_probabilities()
    assert len(calls) == 2


def test_calls_leave_arguments_and_global_state_alone():
    L, features, quality = GRAM.copy(), FEATURES.copy(), np.arange(6.0)
    errors, state = np.geterr(), np.random.get_state()[1].copy()  # noqa: NPY002
    processes = [
        dpp.LEnsemble.frozen(L, quality=quality),
        dpp.KDPP.frozen(LowRank(features), 2),
        dpp.ProjectionDPP.frozen(features),
    ]
    before = [process.logp(process.sample(9, random_seed=0)) for process in processes]
    processes[0].sample()
    assert_array_equal(L, GRAM)
    assert_array_equal(features, FEATURES)
    assert_array_equal(quality, np.arange(6.0))
    assert np.geterr() == errors
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    L[:] = features[:] = quality[:] = 0
    for process, logp in zip(pickle.loads(pickle.dumps(processes)), before, strict=True):
        assert_array_equal(process.logp(process.sample(9, random_seed=0)), logp)


def test_items_by_label_mask_or_number():
    labels = list("abcdef")
    process = dpp.LEnsemble.frozen(pd.DataFrame(FULL, labels, labels), include="a", exclude=["d"])
    numbered = dpp.LEnsemble.frozen(FULL, include=[0], exclude=[3])
    mask = np.isin(np.arange(6), [0, 5])
    assert process.logp(["f", "a"]) == process.logp(mask) == numbered.logp({0, 5}) > -np.inf
    assert process.sample(0) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dpp.LEnsemble.frozen(FULL).sample(method="GS"), "rejection.*gram_schmidt"),
        (lambda: dpp.LEnsemble.frozen(FULL).sample(-1), "`size`"),
        (lambda: dpp.LEnsemble.frozen(FULL).logp([0, 6]), "`subset` holds 6"),
        (lambda: dpp.LEnsemble.frozen(FULL).logp([-1]), "`subset` holds -1"),
        (lambda: dpp.LEnsemble.frozen(FULL).logp([0.5]), "`subset` holds 0.5"),
        (lambda: dpp.LEnsemble.frozen(FULL).logp([0, 1, 1, 0, 0, 0]), "not indicators"),
        (lambda: dpp.LEnsemble.frozen(FULL, scale=1, expected_size=2), "not both"),
        (lambda: dpp.LEnsemble.frozen(FULL, scale=-1), "`scale`"),
        (lambda: dpp.LEnsemble.frozen(GRAM, expected_size=3), "`expected_size`.*rank of `L`, 3"),
        (lambda: dpp.LEnsemble.frozen(FULL, expected_size=0), "`expected_size`"),
        (lambda: dpp.LEnsemble.frozen(FULL, quality=[1, 2]), "`quality` has 2"),
        (lambda: dpp.LEnsemble.frozen(FULL, quality=-np.ones(6)), "`quality`"),
        (lambda: dpp.LEnsemble.frozen(GRAM, include=[0, 4]), "`include` has probability zero"),
        (lambda: dpp.LEnsemble.frozen(FULL, include=[1], exclude=[1]), "`exclude`"),
        (lambda: dpp.LEnsemble.frozen(FULL, include=["a"]), "no labels"),
        (lambda: dpp.KDPP.frozen(FULL, 2.5), "`k`"),
        (lambda: dpp.KDPP.frozen(FULL, 1, include=[0, 1]), "`include` names 2"),
        (lambda: dpp.DPP.frozen(FULL), r"`K` must lie in \[0, 1\]"),
        (lambda: dpp.DPP.frozen(np.full((3, 3), 0.5)), r"`K` must lie in \[0, 1\]"),
        (lambda: dpp.ProjectionDPP.frozen([1, 2]), "`features`"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_to_indicators():
    assert dpp.to_indicators([[2, 0], [], {1}], 3).tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert dpp.to_indicators([["02"], [0]], ["01", "02"]).tolist() == [[0, 1], [1, 0]]
    assert dpp.to_indicators([[1, 3]], range(1, 4)).tolist() == [[1, 0, 1]]
    with pytest.raises(ValueError, match=r"subsets\[1\]` holds 'x'"):
        dpp.to_indicators([["a"], ["x"]], ["a", "b"])
    with pytest.raises(ValueError, match=r"subsets\[0\]` holds 3"):
        dpp.to_indicators([[3]], 3)


def test_a_subset_too_large_to_score_is_refused():
    process = dpp.LEnsemble.frozen(dpp.kernels.LowRank(np.ones((30_000, 1)), 1.0))
    with pytest.raises(MemoryError, match="10,000 items"):
        process.logp(process.sample(random_seed=0))
