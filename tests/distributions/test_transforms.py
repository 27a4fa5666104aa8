from itertools import permutations

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import optimize

import pymc_dpp as dpp
from tests.oracles import assert_mean_matches, sample
from tests.points.oracles import PLAIN

LAWS = [dpp.HermiteEnsemble, dpp.LaguerreEnsemble, dpp.JacobiEnsemble, dpp.CircularEnsemble]


def assert_covers(model, variable, points):
    """The transform reaches the points, and its Jacobian there is right."""
    transform, inputs = model.rvs_to_transforms[variable], variable.owner.inputs
    value, x = model.rvs_to_values[variable], variable.type()
    outputs = [transform.backward(value, *inputs), transform.log_jac_det(value, *inputs)]
    backward = pytensor.function([value], outputs, mode=PLAIN)
    free = transform.forward(x, *inputs).eval({x: points}, mode=PLAIN)
    np.testing.assert_allclose(backward(free)[0], points)
    slopes = optimize.approx_fprime(
        free.ravel(), lambda v: backward(v.reshape(free.shape))[0].ravel()
    )
    assert backward(free)[1] == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-4)


@pytest.mark.parametrize("pair", list(permutations(LAWS, 2)))
def test_a_mixture_can_reach_the_support_of_each_component(pair):
    with pm.Model() as model:
        x = pm.Mixture("x", [0.5, 0.5], [law.dist(3) for law in pair])
    for law in pair:
        assert_covers(model, x, law.frozen(3).sample(random_seed=1))


def test_nested_mixtures_cubes_and_ensembles_as_parameters():
    with pm.Model() as model:
        inner = pm.Mixture.dist([0.5, 0.5], [law.dist(2) for law in LAWS[1::-1]])
        nested = pm.Mixture("nested", [0.5, 0.5], [dpp.JacobiEnsemble.dist(2), inner])
        cubes = pm.Mixture(
            "cubes", [0.5, 0.5], [dpp.MultivariateJacobiEnsemble.dist(2, [a], [0]) for a in (0, 3)]
        )
        angles = dpp.CircularEnsemble("angles", 2, dpp.LaguerreEnsemble("betas", 2))
    assert_covers(model, nested, np.array([-3.0, 9.0]))
    assert_covers(model, cubes, np.array([[0.9], [-0.5]]))
    far = model.rvs_to_transforms[angles].backward(
        pytensor.shared(np.ones(2) * 3), *angles.owner.inputs
    )
    assert far.eval(mode="FAST_COMPILE").max() < 2 * np.pi


def test_unobserved_mixtures_are_sampled_in_single_precision_too():
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        alpha = pm.Uniform("alpha", 1, 2)
        pm.Mixture(
            "x",
            [0.625, 0.375],
            [dpp.LaguerreEnsemble.dist(2, 2, alpha), dpp.HermiteEnsemble.dist(2)],
        )
        squares = [dpp.MultivariateJacobiEnsemble.dist(1, [a, 0], [0, 0]) for a in (0, 2)]
        pm.Mixture("square", [0.5, 0.5], squares)
        posterior = sample(2500, target_accept=0.9).posterior
    both_positive = 1 / 4 - 1 / (2 * np.pi)
    assert_mean_matches(posterior["x"][..., 0] < 0, 0.375 * (1 - both_positive))
    assert_mean_matches(posterior["square"][..., 0, 0], -0.25)
