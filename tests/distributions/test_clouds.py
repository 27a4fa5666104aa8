import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError
from scipy import optimize

import pymc_dpp as dpp
from tests.oracles import assert_mean_matches, sample
from tests.points.cloud_oracles import (
    gaussian_moments,
    jacobi_moments,
    statistics,
)
from tests.points.oracles import (
    PLAIN,
    assert_independent_mean,
    assert_means_match,
    assert_start_is_valid_and_its_gradient_right,
    value_of,
)

LAWS = [
    (dpp.MultivariateJacobiEnsemble, (6, [0.3, 2], [-0.5, 0])),
    (dpp.MultivariateJacobiEnsemble, (30, [0.3], [-0.5])),
    (dpp.MultivariateJacobiEnsemble, (3, [[0.3, 2], [9, 0], [0, 0]], [-0.5, 0])),
    (dpp.GaussianKDPP, (4, [1, -1], 2, 3)),
    (dpp.GaussianKDPP, (4, [[1], [2], [3]], 2, [0.1, 3, 500])),
]


@pytest.mark.parametrize(("family", "arguments"), LAWS)
def test_the_graph_agrees_with_the_frozen_law(family, arguments):
    law, variable = family.frozen(*arguments), family.dist(*arguments, size=(2, 3))
    x = pm.draw(variable, random_seed=1, mode="FAST_COMPILE")
    assert x.shape == variable.type.shape == (2, 3, law.n, *law.point_shape)
    np.testing.assert_allclose(value_of(pm.logp(variable, x)), law.logp(x))


def hierarchy():
    with pm.Model(coords={"point": range(5), "axis": ["x", "y"]}) as model:
        a, b, c = pm.LogNormal("shapes", 0, 0.3, shape=3)
        dpp.MultivariateJacobiEnsemble("square", 5, [a, b - 1], [c, 0], dims=("point", "axis"))
        dpp.MultivariateJacobiEnsemble("cubes", 9, [a, b, c], [0, 0, 0], shape=(2, 9, 3))
        dpp.MultivariateJacobiEnsemble("line", 3, [a], [b])
        dpp.GaussianKDPP("means", 5, [a, 0], b, c, dims=("point", "axis"))
        dpp.GaussianKDPP("flat", 6, [0], b, 100 * c)
        dpp.GaussianKDPP("single", 1, [0, 0], b, c)
    return model


def test_starts_are_valid_and_gradients_right_after_a_pickle():
    model = cloudpickle.loads(cloudpickle.dumps(hierarchy()))
    assert_start_is_valid_and_its_gradient_right(model, step=1e-7, atol=1e-3)


def test_jax_and_second_derivatives():
    x, points = pt.matrix("x"), np.array([[0.1, 0.2], [-0.5, 0.4], [0.7, -0.8]])
    gaussian = pm.logp(dpp.GaussianKDPP.dist(3, [0, 0], 1, 0.8), x)
    logp = gaussian + pm.logp(dpp.MultivariateJacobiEnsemble.dist(3, [0, 1], [2, 0]), x)
    results = [
        pytensor.function([x], [logp, pt.grad(logp, x)], mode=mode)(points)
        for mode in ("FAST_COMPILE", "JAX")
    ]
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs)
    slope = pt.grad(gaussian, x)[0, 0]
    function = pytensor.function([x], [slope, pt.grad(slope, x)], mode="FAST_COMPILE")
    expected = optimize.approx_fprime(points.ravel(), lambda z: function(z.reshape(3, 2))[0], 1e-7)
    np.testing.assert_allclose(function(points)[1].ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_nuts_samples_both_laws(sampler):
    a, b = [1, 0.5], [0, 2]
    with pm.Model():
        dpp.MultivariateJacobiEnsemble("square", 3, a, b)
        dpp.GaussianKDPP("means", 3, [0, 0], 1, 1.2)
        step = pm.NUTS() if sampler == "pymc" else None
        idata = sample(800, tune=400, nuts_sampler=sampler, step=step)
    assert "point_crossings" not in idata.sample_stats
    means = jacobi_moments(3, a, b, 6)[0], gaussian_moments(3, 2, 1.2, 22)[0]
    for name, expected in zip(["square", "means"], means, strict=True):
        sums = statistics(idata.posterior[name].values).sum(axis=2)
        assert_means_match(sums, expected, least_ess=200)


def test_a_lengthscale_is_learnt_from_observed_points():
    data = dpp.GaussianKDPP.frozen(5, [0, 0], 1, 0.7).sample(10, random_seed=1)
    with pm.Model():
        dpp.GaussianKDPP("x", 5, [0, 0], 1, pm.Uniform("lengthscale", 0.1, 3), observed=data)
        draws = sample(500, nuts_sampler="pymc").posterior["lengthscale"]
    grid = np.linspace(0.1, 3, 300)
    logp = dpp.GaussianKDPP.frozen(5, [0, 0], 1, grid[:, None]).logp(data).sum(axis=1)
    assert_mean_matches(draws, np.average(grid, weights=np.exp(logp - logp.max())))


def test_each_member_of_a_batch_has_its_own_law():
    mu, sigma = pt.as_tensor([[0.0, 5.0], [-5.0, 0.0]]), np.array([1, 3])
    x = pm.draw(
        dpp.GaussianKDPP.dist(3, mu, sigma, 1.2 * sigma, size=(3000, 2)), random_seed=1, mode=PLAIN
    )
    sums = statistics((x - mu.data[:, None]) / sigma[:, None, None]).sum(axis=2)
    assert_independent_mean(sums, gaussian_moments(3, 2, 1.2, 22)[0])


def test_bad_values_and_parameters():
    with pm.Model(coords={"point": range(3), "axis": range(3)}):
        with pytest.raises(ValueError, match=r"`dims` must end in \(3, 2\), as `k` is 3"):
            dpp.GaussianKDPP("x", 3, [0, 0], 1, 1, dims=("point", "axis"))
        with pytest.raises(ValueError, match="strictly between -1 and 1"):
            dpp.MultivariateJacobiEnsemble("x", 1, [0, 0], [0, 0], observed=[[0, 1]])
        mu = pm.Data("mu", [0.0, 0.0])
        means = dpp.GaussianKDPP("means", 2, mu, 1, 1)
        pm.set_data({"mu": [0.0, 0.0, 0.0]})
        with pytest.raises(ValueError, match="`mu` has changed its length"):
            pm.draw(means, mode="FAST_COMPILE")
    shape = pt.vector("shape", shape=(2,))
    logp = pm.logp(dpp.MultivariateJacobiEnsemble.dist(1, shape, [0, 0]), [[0.0, 0.0]])
    with pytest.raises(ParameterValueError, match="a > -1"):
        logp.eval({shape: [0, -1.5]}, mode="FAST_COMPILE")
