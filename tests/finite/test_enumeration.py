"""Frozen processes against enumeration."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_dpp as dpp
from pymc_dpp.kernels import LowRank
from tests.cases import CASES, DIAGONAL, FEATURES, FULL, QUALITY
from tests.oracles import (
    assert_counts_match,
    assert_describes,
    ensemble_law,
    inclusion,
)


@pytest.mark.parametrize("name", CASES)
def test_probabilities(name):
    assert_describes(CASES[name].frozen(), CASES[name].law)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        (name, method)
        for name in CASES
        for method in ("auto", "sequential", "rejection", "gram_schmidt")[
            : 2 if "general" in name else 4
        ]
    ],
)
def test_draws(name, method):
    draws = CASES[name].frozen().sample(40_000, method=method, random_seed=3)
    assert all((np.diff(subset) > 0).all() for subset in draws[:200])
    assert_counts_match(draws, CASES[name].law)


def test_single_draws_from_one_generator():
    process, rng = CASES["L"].frozen(), np.random.Generator(np.random.MT19937(0))
    assert_counts_match([process.sample(random_seed=rng) for _ in range(20_000)], CASES["L"].law)


def test_the_check_rejects_a_slightly_wrong_sampler():
    draws = dpp.LEnsemble.frozen(FULL, scale=1.07).sample(40_000, random_seed=3)
    with pytest.raises(AssertionError):
        assert_counts_match(draws, CASES["L"].law)


@pytest.mark.parametrize("L", [FULL, LowRank(FEATURES, DIAGONAL)])
@pytest.mark.parametrize("size", [1.001, 2.5, 4.99])
def test_expected_size_sets_the_scale(L, size):
    options = {"quality": QUALITY, "include": [0], "exclude": [3]}
    process = dpp.LEnsemble.frozen(L, expected_size=size, **options)
    law = ensemble_law(FULL, scale=process.scale, **options)
    assert inclusion(law).sum() == pytest.approx(size, abs=1e-10)
    assert_describes(process, law)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_any_rank_scale_and_structure(data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    n_items, width = data.draw(st.integers(1, 6)), data.draw(st.integers(1, 7))
    features = rng.integers(-2, 3, (n_items, width)) * 2.0 ** data.draw(st.integers(-40, 40))
    diagonal = rng.integers(0, 2, n_items) * np.abs(features).max() ** 2 * data.draw(st.booleans())
    dense = features @ features.T + np.diag(diagonal)
    L = LowRank(features, diagonal) if data.draw(st.booleans()) else dense
    options = {
        "quality": 10 ** (rng.uniform(-1, 1, n_items) * data.draw(st.sampled_from([0, 1, 6])))
    }
    rank = int(np.linalg.matrix_rank(dense))
    if data.draw(st.booleans()):
        options["k"] = data.draw(st.integers(0, rank))
    if dense[0, 0] > 0 and options.get("k", 1) and data.draw(st.booleans()):
        options["include"] = [0]
    process = (dpp.KDPP if "k" in options else dpp.LEnsemble).frozen(L, **options)
    assert_describes(process, ensemble_law(dense, **options))
    assert np.isfinite(process.logp(process.sample(200, random_seed=0))).all()
