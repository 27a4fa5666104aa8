"""Properties of every law on subsets, over kernels of any rank, scale and type."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pymc_dpp as dpp
from pymc_dpp.kernels import Lazy, LowRank
from tests.cases import COMPLEX, FEATURES, FULL, NEAR, POINTS, nearness
from tests.graphs import basis_law
from tests.oracles import (
    all_indicators,
    all_subsets,
    assert_chain_matches,
    assert_counts_match,
    assert_describes,
    ensemble_law,
    inclusion,
    sample,
)
from tests.strategies import FAMILIES, conditions, event

seeded = settings(max_examples=100, deadline=None, derandomize=True)


def assert_is_law(process, law):
    assert_describes(process, law)
    assert np.exp(process.logp(all_subsets(process.n_items))).sum() == pytest.approx(1, abs=1e-9)
    assert np.isfinite(process.logp(process.sample(50, random_seed=0))).all()


@pytest.mark.parametrize("family", FAMILIES)
@seeded
@given(data=st.data())
def test_every_form_of_a_kernel_gives_the_enumerated_law(family, data):
    for case in data.draw(FAMILIES[family]):
        assert_is_law(case.frozen(), case.law)


@pytest.mark.parametrize("family", FAMILIES)
@seeded
@given(data=st.data())
def test_conditioning_agrees_with_enumeration(family, data):
    cases = data.draw(FAMILIES[family])
    n_items = cases[0].frozen().n_items
    known = data.draw(conditions(n_items))
    weights = cases[0].law * event(n_items, **known)
    for case in cases:
        if weights.any():
            assert_is_law(case.frozen().condition(**known), weights / weights.sum())
        else:
            with pytest.raises(ValueError, match=r"zero|`k`|connected|apart"):
                case.frozen().condition(**known)


def test_a_singular_complex_kernel_at_a_large_scale():
    minors = np.array([np.linalg.det(COMPLEX[np.ix_(s, s)]).real for s in all_subsets(6)])
    sizes = all_indicators(6).sum(axis=1)
    weights = (64 * minors).round() * 1e15 ** (sizes - 3.0)
    assert_is_law(dpp.LEnsemble.frozen(COMPLEX * 1e15), weights / weights.sum())


def test_a_lazy_kernel_too_steep_for_blocks():
    kernel, quality = Lazy(nearness, POINTS), np.array([1e7, 1, 2, 1, 0.5, 1])
    law = ensemble_law(NEAR, quality=quality)
    process = dpp.LEnsemble.frozen(kernel, quality=quality)
    assert_counts_match(process.sample(20_000, random_seed=0), law)
    with pm.Model():
        dpp.LEnsemble("s", kernel, quality=quality)
        assert_chain_matches(sample().posterior["s"], law)


def test_conditioning_a_tiny_marginal_kernel():
    process = dpp.DPP.frozen(FULL * 1e-20).condition(include=[0])
    expected = (FULL.diagonal() - FULL[0] ** 2 / FULL[0, 0]) * 1e-20
    assert_allclose(process.inclusion_probabilities()[1:], expected[1:], rtol=1e-10)


def test_features_that_nearly_repeat_keep_their_digits():
    features = np.array([[1, 1], [1, 1 + 2.0**-20], [1, 1 - 2.0**-19], [0, 2.0**-20]])
    assert_is_law(dpp.KDPP.frozen(LowRank(features), 2), basis_law(features))


def test_a_marginal_kernel_whose_diagonal_part_is_nearly_one():
    quality, diagonal = np.array([1e6, 1e5, 1, 1e6, 1, 1e4]), np.full(6, 0.25)
    law = ensemble_law(FEATURES @ FEATURES.T + np.diag(diagonal), quality=quality * 3)
    process = dpp.LEnsemble.frozen(LowRank(FEATURES, diagonal), quality=quality * 3).thin(1.0)
    assert_allclose(np.exp(process.logp(all_subsets(6))), law, atol=1e-10)
    assert_allclose(process.inclusion_probabilities(), inclusion(law), atol=1e-10)
