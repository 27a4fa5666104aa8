import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import pymc_dpp as dpp
from pymc_dpp.points.clouds import multivariate_jacobi, projection
from tests.points.cloud_oracles import (
    assert_sums_match,
    jacobi_functions,
    jacobi_moments,
    statistics,
    tensor_rule,
)
from tests.points.oracles import assert_independent_mean

frozen = dpp.MultivariateJacobiEnsemble.frozen
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def assert_draws_match(n, a, b, count):
    mean, variance = jacobi_moments(n, a, b, int(n ** (1 / len(a))) + 5)
    values = statistics(frozen(n, a, b).sample(count, random_seed=1))
    assert_sums_match(values.sum(axis=1), mean, variance)
    for position in (0, -1):  # the order carries no information
        assert_independent_mean(values[:, position], mean / n)


@pytest.mark.parametrize(
    ("n", "a", "b", "count"),
    [
        (6, [2.5], [-0.7], 20_000),
        (1, [0.5, -0.2], [-0.5, 0.4], 20_000),
        (7, [0.5, -0.5], [-0.07, -0.5], 20_000),
        (7, [4, -0.9], [-0.6, 0.2], 20_000),
        (13, [0.1, 0.2, -0.4], [0.5, -0.3, 0], 10_000),
        (13, [30, 0, -0.5], [1, -0.95, 2], 10_000),
        (140, [0.3, -0.4], [-0.1, 0.5], 500),
    ],
)
def test_draws_match_the_intensity_and_the_variance_of_sums(n, a, b, count):
    assert_draws_match(n, a, b, count)


def test_the_blocked_chain_rule_has_the_same_law(monkeypatch):
    monkeypatch.setattr(projection, "_MOST_WITHOUT_BLAS", 0)
    monkeypatch.setattr(projection, "BLOCK", 4)
    assert_draws_match(7, [0.5, -0.5], [-0.07, -0.5], 3000)


def test_the_check_sees_a_rejection_bound_that_is_too_low(monkeypatch):
    right = multivariate_jacobi.arcsine_bounds
    monkeypatch.setattr(multivariate_jacobi, "arcsine_bounds", lambda *given: 0.8 * right(*given))
    monkeypatch.setattr(multivariate_jacobi, "_proposer", multivariate_jacobi._proposer.__wrapped__)
    with pytest.raises(AssertionError):
        assert_draws_match(7, [0.5, -0.5], [-0.07, -0.5], 20_000)


@quick
@given(st.floats(-0.5, 0.5), st.floats(-0.5, 0.5))
def test_the_arcsine_bounds_hold_and_are_near_two(a, b):
    x = np.cos(np.linspace(0, np.pi, 3001))[1:-1, None]
    ratios = np.pi * jacobi_functions(12, [a], [b], x) ** 2
    ratios *= (1 - x) ** (a + 0.5) * (1 + x) ** (b + 0.5)
    [bounds] = multivariate_jacobi.arcsine_bounds(12, np.array([a]), np.array([b]))
    assert (ratios.max(axis=0) <= bounds * (1 + 1e-9)).all()
    assert bounds.max() < 2.03


@pytest.mark.parametrize(
    ("n", "a", "b"), [(3, [1.5], [-0.5]), (1, [-0.5, 2], [-0.5, 0]), (3, [-0.8, 2], [-0.7, 0.3])]
)
def test_the_density_integrates_to_one(n, a, b):
    rules = [special.roots_jacobi(3, *pair) for pair in zip(a, b, strict=True)]
    nodes, weights = tensor_rule(rules * n)
    x = nodes.reshape(-1, n, len(a))
    weights /= ((1 - x) ** a * (1 + x) ** b).prod(axis=(1, 2))
    assert weights @ np.exp(frozen(n, a, b).logp(x)) == pytest.approx(1, abs=1e-12)


@quick
@given(st.data(), st.integers(1, 40), st.integers(1, 4))
def test_the_density_is_the_squared_determinant(data, n, dimension):
    shapes = st.lists(st.floats(-0.75, 40), min_size=dimension, max_size=dimension)
    a, b = data.draw(shapes), data.draw(shapes)
    x = frozen(n, a, b).sample(random_seed=n)
    roots = np.sqrt((1 - x) ** a * (1 + x) ** b).prod(axis=1, keepdims=True)
    log_det = np.linalg.slogdet(roots * jacobi_functions(n, a, b, x))[1]
    expected = 2 * log_det - special.gammaln(n + 1)
    assert frozen(n, a, b).logp(x) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("n", "a", "b"),
    [(30, [-0.999, 1e6], [-0.999, 0]), (60, [0] * 40, [3] * 40), (3000, [-0.99], [1e4])],
)
def test_extreme_draws_lie_inside_with_a_finite_density(n, a, b):
    law = frozen(n, a, b)
    assert np.isfinite(law.logp(law.sample(5, random_seed=1))).all()


def test_exponents_near_minus_one_put_points_on_the_edges():
    """The weight tends to two atoms, and each edge holds a point for each degree along it."""
    x = frozen(20, [-1 + 1e-13, 0], [-1 + 3e-15, 0]).sample(50, random_seed=1)[..., 0]
    assert (np.sum([x > 1 - 1e-12, x < -1 + 1e-12], axis=-1) == 5).all()


def test_points_that_rounding_would_merge_are_refused():
    with pytest.raises(OverflowError, match="`a` and `b`"):
        frozen(5, [1e18, 0], [0, 0]).sample()


def test_impossible_points():
    law = frozen(6, [0, 0], [0, 0])
    x = law.sample(random_seed=1)
    assert (law.logp([x[[0, 1, 2, 3, 4, 1]], x * [1, 0], x + 1]) == -np.inf).all()


def test_any_container_and_a_pickle_give_the_same_draws():
    expected = frozen(5, np.array([0.5, 2]), np.array([0.0, 1])).sample(2, random_seed=1)
    law = pickle.loads(pickle.dumps(frozen(5, pd.Series([0.5, 2], dtype="float32"), (0, 1))))
    np.testing.assert_array_equal(law.sample(2, random_seed=1), expected)
    assert law.sample(0).shape == (0, 5, 2)


@pytest.mark.parametrize("make", [frozen, dpp.MultivariateJacobiEnsemble.dist])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((3, [0, -1], [0, 0]), ValueError, "`a` must be above -1"),
        ((3, [0, 0], 0), ValueError, "`b` must be a vector"),
        ((3, [], []), ValueError, "`a` must be a vector"),
        ((3, [0, 0], [0]), ValueError, "`a` has 2 and `b` has 1"),
        ((2.5, [0], [0]), ValueError, "`n` must be"),
        ((10**6, [0, 0], [0, 0]), MemoryError, "limit is 10,000"),
    ],
)
def test_bad_arguments(make, arguments, error, message):
    with pytest.raises(error, match=message):
        make(*arguments)
