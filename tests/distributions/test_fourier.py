from itertools import product

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import pymc_dpp as dpp
from tests.oracles import assert_mean_matches, sample
from tests.points.cloud_oracles import exact_structure_factors, structure_factors
from tests.points.oracles import assert_independent_mean, assert_means_match

frozen = dpp.FourierEnsemble.frozen


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 70), st.integers(1, 9))
def test_any_number_of_points_in_any_dimension(n, d):
    law = frozen(n, d)
    x = law.sample(random_seed=n)
    assert x.shape == np.unique(law.frequencies, axis=0).shape == (n, d)
    log_volume = np.linalg.slogdet(np.exp(2j * np.pi * x @ law.frequencies.T))[1]
    assert law.logp(x) == pytest.approx(2 * log_volume - special.gammaln(n + 1), abs=1e-7)
    np.testing.assert_allclose(law.intensity(x), n)


@pytest.mark.parametrize(("side", "d"), [(2, 5), (3, 3), (6, 2), (7, 2), (10, 3)])
def test_a_whole_power_fills_a_cube_and_a_grid_is_its_mode(side, d):
    law, grid = frozen(side**d, d), np.array(list(product(range(side), repeat=d)))
    assert (np.ptp(law.frequencies, axis=0) == side - 1).all()
    n = law.n
    assert law.logp(grid / side) == pytest.approx(n * np.log(n) - special.gammaln(n + 1))


@pytest.mark.parametrize(("n", "d"), [(4, 1), (2, 2), (7, 2), (10, 3)])
def test_draws_have_the_exact_structure_factor(n, d):
    law, waves = frozen(n, d), np.array(list(product(range(3), repeat=d))[1:])
    found = structure_factors(law.sample(5000, random_seed=1), waves)
    assert_independent_mean(found, exact_structure_factors(law, waves))


def test_integrate_gives_equal_weights():
    result = dpp.integrate(lambda x: np.exp(x.sum(axis=1)), frozen(50, 2), random_seed=1)
    np.testing.assert_allclose(result.weights, 1 / 50)
    assert abs(result.estimate - np.expm1(1) ** 2) < 4.5 * result.standard_error
    exact = dpp.integrate(
        lambda x: 2 + np.cos(2 * np.pi * x[:, 0]), frozen(50, 2), estimator="ez", random_seed=1
    )
    np.testing.assert_allclose(exact.estimates, 2)


def test_the_gradient_and_a_mixture_with_another_cube():
    x, points = pt.matrix("x"), frozen(6, 2).sample(random_seed=1)
    logp = pm.logp(dpp.FourierEnsemble.dist(6, 2), x)
    value, gradient = pytensor.function([x], [logp, pt.grad(logp, x)], mode="FAST_COMPILE")(points)
    assert value == pytest.approx(frozen(6, 2).logp(points))
    slopes = optimize.approx_fprime(points.ravel(), lambda z: frozen(6, 2).logp(z.reshape(6, 2)))
    np.testing.assert_allclose(gradient.ravel(), slopes, atol=1e-3)
    with pm.Model() as model:
        laws = [dpp.FourierEnsemble.dist(2, 1), dpp.MultivariateJacobiEnsemble.dist(2, [0], [0])]
        mixed = pm.Mixture("mixed", [0.5, 0.5], laws)
    lowest = model.rvs_to_transforms[mixed].backward(pt.constant(-50.0), *mixed.owner.inputs)
    assert lowest.eval(mode="FAST_COMPILE") == -1


def test_nuts_samples_it_on_request():
    with pm.Model(coords={"point": range(6), "axis": ["x", "y"]}):
        x = dpp.FourierEnsemble("x", 6, 2, dims=("point", "axis"))
        draws = sample(700, tune=300, step=pm.NUTS()).posterior["x"].values
    assert pm.draw(x, 2, random_seed=1, mode="FAST_COMPILE").shape == (2, 6, 2)
    waves = np.array([[1, 0], [0, 1], [1, 1]])
    exact = exact_structure_factors(frozen(6, 2), waves)
    assert_means_match(structure_factors(draws, waves), exact, least_ess=200)
    assert_mean_matches(draws.mean(axis=(2, 3)), 0.5)


def test_bad_arguments():
    with pytest.raises(ValueError, match="`d` must be a constant integer"):
        dpp.FourierEnsemble.dist(3, 0)
    with pytest.raises(MemoryError, match="limit is 10,000"):
        frozen(10_001, 2)
    with pm.Model(), pytest.raises(ValueError, match="between 0 and 1"):
        dpp.FourierEnsemble("x", 1, 2, observed=[[0.5, 1.5]])
