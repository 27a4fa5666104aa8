"""What large kernels cost, and what they refuse."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import pymc_dpp as dpp
from pymc_dpp._compiled.memo import Memo
from pymc_dpp.finite.exact import sketch
from pymc_dpp.finite.solvers import spectral
from pymc_dpp.kernels import Lazy, LowRank
from pymc_dpp.ops import builder
from tests.cases import CASES
from tests.oracles import assert_mean_matches


def plane(count):
    return np.random.default_rng(0).random((count, 2))


def exponential(first, second):
    return np.exp(-cdist(first, second) / 0.3)


def quadratic(first, second):
    return (1 + first @ second.T) ** 2


@pytest.mark.parametrize("most_made_dense", [0, 5000])
def test_an_expected_size_is_met_or_refused(monkeypatch, most_made_dense):
    """The limits are scaled down with the kernel, which has far more directions than landmarks."""
    monkeypatch.setattr(spectral, "SMALL", 0)
    monkeypatch.setattr(spectral, "MOST_MADE_DENSE", most_made_dense)
    monkeypatch.setattr(sketch, "MOST_PIVOTS", 160)
    monkeypatch.setattr(sketch, "_PAIRED", 300)
    points, quality = plane(500), np.exp(plane(500)[:, 0])
    kernel = Lazy(exponential, points)
    values = np.linalg.eigvalsh(quality[:, None] * exponential(points, points) * quality)
    for size in (1, 4, 30, 100, 300):
        if size >= 30 and not most_made_dense:
            with pytest.raises(ValueError, match="give `scale`"):
                dpp.LEnsemble.frozen(kernel, expected_size=size, quality=quality)
            continue
        odds = values * dpp.LEnsemble.frozen(kernel, expected_size=size, quality=quality).scale
        assert (odds / (1 + odds)).sum() == pytest.approx(size, rel=0.005)


def test_a_lazy_prior_is_normalised_by_every_route(monkeypatch):
    monkeypatch.setattr(builder, "SMALL", 0)  # so that this kernel counts as large
    points = plane(800)
    row = dpp.to_indicators([[3, 50, 700]], 800)[0]
    features = np.einsum("ij,ik->ijk", *[np.c_[np.ones(800), points]] * 2).reshape(800, 9)
    expected = dpp.KDPP.frozen(LowRank(features), 3).logp([3, 50, 700])
    with pm.Model() as model:
        subset = dpp.KDPP("s", Lazy(quadratic, points), 3)
    assert model.compile_logp(mode="FAST_COMPILE")({"s": row}) == pytest.approx(expected)
    for value in (pt.lvector("s"), pt.lvector("other")):
        logp = pm.logp(subset, value).eval({value: row}, mode="FAST_COMPILE")
        assert logp == pytest.approx(expected)


def test_threads_share_a_gp_kernel():
    process = dpp.KDPP.frozen(Lazy(pm.gp.cov.ExpQuad(2, 0.3), plane(6000)), 6)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: process.sample(40, random_seed=seed), range(4)))
    assert_array_equal(together, [process.sample(40, random_seed=seed) for seed in range(4)])


@pytest.mark.parametrize("options", [{"expected_size": 9000}, {"scale": 0.5}, {"k": 9000}])
def test_subsets_too_large_for_a_chain_are_refused(options):
    with pm.Model() as model:
        (dpp.KDPP if "k" in options else dpp.LEnsemble)("s", LowRank(plane(30_000), 1), **options)
    with pytest.raises(MemoryError, match="a chain holds up to 7,000"):
        model.initial_point()


def test_a_tensor_too_large_to_hold_is_not_evaluated():
    with pytest.raises(MemoryError, match="limit is 20,000"):
        dpp.KDPP.frozen(pm.gp.cov.ExpQuad(2, 0.3)(plane(200_000)), 5)


@pytest.mark.parametrize("conditions", [{}, {"include": [3], "exclude": [8]}])
def test_an_even_diagonal_agrees_with_the_dense_kernel(conditions):
    kernel = LowRank(np.random.default_rng(0).normal(size=(40, 5)), 0.3)
    rows = dpp.to_indicators([[3, 4], [1, 3, 20, 30, 31, 32, 39]], 40)
    size, quality = pt.dscalar(), pt.dvector()
    results = []
    for L in (kernel, kernel.to_dense()):
        variable = dpp.LEnsemble.dist(L, expected_size=size, quality=quality, **conditions)
        logp = pm.logp(variable, rows).sum()
        outputs = pt.concatenate([x.ravel() for x in (logp, *pt.grad(logp, [size, quality]))])
        results.append(outputs.eval({size: 9.0, quality: np.ones(40)}, mode="FAST_COMPILE"))
    assert_allclose(*results, atol=1e-9)


def test_large_minors():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 350))
    features[-1] = features[0] - features[1]
    process, L = dpp.LEnsemble.frozen(LowRank(features)), features @ features.T
    subsets = [np.arange(320), np.arange(5), np.r_[:320, 399], np.arange(70, 400)]
    expected = np.array([np.linalg.slogdet(L[np.ix_(items, items)])[1] for items in subsets])
    expected[2] = -np.inf
    assert_allclose(process.logp(subsets), expected - np.linalg.slogdet(np.eye(400) + L)[1])


@pytest.mark.parametrize("diagonal", [0, 0.01])
@pytest.mark.parametrize("options", [{"k": 5}, {"scale": 0.2}])
def test_nothing_is_factorised_until_needed(monkeypatch, diagonal, options):
    factorised, decompose = [], LowRank._decompose
    monkeypatch.setattr(LowRank, "_decompose", lambda *a: factorised.append(1) or decompose(*a))
    kernel = LowRank(np.random.default_rng(0).normal(size=(60, 12)), diagonal)
    make = (dpp.KDPP if "k" in options else dpp.LEnsemble).frozen
    process = make(kernel, include=[7], **options)
    mode = process.greedy_mode()
    dpp.LEnsemble.frozen(kernel, expected_size=4)
    assert not factorised
    logp = process.logp([mode, *process.sample(3, random_seed=0)])
    assert len(factorised) == 1

    L, picks = options.get("scale", 1) * kernel.to_dense(), [7]
    while len(picks) < len(mode):
        others = np.setdiff1d(np.arange(60), picks)
        picks.append(max(others, key=lambda i: np.linalg.det(L[np.ix_(*[[*picks, i]] * 2)])))
    assert_array_equal(mode, sorted(picks))
    assert logp[0] == pytest.approx(make(kernel.to_dense(), include=[7], **options).logp(mode))


def test_a_subclass_of_lazy_stays_lazy():
    class Nearness(Lazy):
        pass

    kernel = Nearness(quadratic, plane(21_000))  # too large to be made dense
    assert len(dpp.KDPP.frozen(kernel, 3).sample(random_seed=0)) == 3


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_rounded_distances(dtype):
    distances, ones = cdist(plane(30), plane(30), "sqeuclidean"), np.ones(30)
    clean, rounded = (
        dpp.ExtendedLEnsemble.frozen(-matrix, ones).inclusion_probabilities()
        for matrix in (distances, distances.round(5).astype(dtype))
    )
    assert_allclose(rounded, clean, atol=1e-4 if dtype == "float64" else 2e-3)


def test_white_noise_counts_in_a_gp_kernel():
    points, sigma = plane(8)[[0, 1, 2, 3, 3]], pt.dscalar()
    smooth = pm.gp.cov.ExpQuad(2, 0.3)
    expected = np.exp(-cdist(points, points, "sqeuclidean") / 0.18) + 0.25 * np.eye(5)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        assert_allclose(Lazy(smooth + pm.gp.cov.WhiteNoise(0.5), points), expected, atol=1e-12)
    tensor = Lazy(smooth + pm.gp.cov.WhiteNoise(sigma), points)
    assert_allclose(tensor.eval({sigma: 0.5}, mode="FAST_COMPILE"), expected, atol=1e-12)


def test_draws_and_the_log_probability_share_an_estimated_scale(monkeypatch):
    monkeypatch.setattr(spectral, "SMALL", 0)
    monkeypatch.setattr(builder, "SMALL", 0)
    monkeypatch.setattr(sketch, "MOST_PIVOTS", 160)
    kernel, size = Lazy(exponential, plane(300)), pt.scalar()
    frozen = dpp.LEnsemble.frozen(kernel, expected_size=2.0)
    subset = frozen.sample(random_seed=0)
    logp = pm.logp(dpp.LEnsemble.dist(kernel, expected_size=size), dpp.to_indicators([subset], 300))
    assert_allclose(logp.eval({size: 2.0}, mode="FAST_COMPILE"), frozen.logp(subset), rtol=1e-10)


def test_a_lazy_kernel_stays_lazy_under_nonempty():
    """At a tiny scale the subset is one item, in proportion to its diagonal entry."""
    points = plane(21_000)  # too many to be made dense
    kernel, diagonal = Lazy(quadratic, points), (1 + np.square(points).sum(axis=1)) ** 2
    assert len(dpp.LEnsemble.frozen(kernel, nonempty=True).sample(random_seed=0)) > 1
    draws = dpp.LEnsemble.frozen(kernel, scale=1e-12, nonempty=True).sample(300, random_seed=0)
    assert_mean_matches([diagonal[np.concatenate(draws)]], diagonal @ diagonal / diagonal.sum())


def test_an_asymmetry_that_the_first_check_misses_is_refused_with_the_whole_matrix():
    matrix = np.eye(300)
    matrix[1, 2] = 0.5
    kernel = Lazy(lambda a, b: matrix[a.astype(int), b.T.astype(int)], range(300))
    with pytest.raises(ValueError, match="`function` must be symmetric"):
        dpp.LEnsemble.frozen(kernel).inclusion_probabilities()


@pytest.mark.parametrize("name", CASES)
def test_a_draw_passes_through_at_most_five_classes_in_one_direction(name):
    chains, stack = set(), [()]

    def follow(frame, event, _):
        if event == "call":
            kind, chain = type(frame.f_locals.get("self")), stack[-1]
            is_ours = kind.__module__.startswith("pymc_dpp") and kind is not Memo
            stack.append((*chain, kind) if is_ours and chain[-1:] != (kind,) else chain)
            chains.add(stack[-1])
        elif event == "return":
            stack.pop()

    case = CASES[name]
    case.frozen().sample(random_seed=0)  # so that the compiler is not followed
    sys.setprofile(follow)
    try:
        case.frozen().sample(random_seed=0)
    finally:
        sys.setprofile(None)
    assert 3 <= max(map(len, chains)) <= 5
    assert all(len(set(chain)) == len(chain) for chain in chains)
