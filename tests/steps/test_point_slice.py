from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from pymc.sampling import mcmc
from scipy import special, stats

import pymc_dpp as dpp
from pymc_dpp._compiled.arrays import NO_ITEMS
from pymc_dpp.points.mcmc.clouds import CloudChain
from pymc_dpp.steps.points.point_slice import PointSlice
from tests.oracles import assert_mean_matches, sample
from tests.points.cloud_oracles import (
    exact_structure_factors,
    gaussian_moments,
    jacobi_moments,
    statistics,
    structure_factors,
)
from tests.points.oracles import assert_chain_on_grid, assert_means_match, on_grid

KAPPA = 60.0
ANGLES = np.array([-0.1, 0.0, 0.05, 0.1, 0.1, 0.12, 2.9, 3.1])
WEIGHTS = (np.arange(50) + 0.5) / 50


def von_mises_mixture(x, prior):
    """The log-likelihood of two means, over the weight of the first."""
    one, two = (stats.vonmises.pdf(ANGLES, KAPPA, x[:, [i]]) for i in range(2))
    terms = [np.log(w * one + (1 - w) * two).sum(axis=1) + np.log(prior(w)) for w in WEIGHTS]
    return special.logsumexp(terms, axis=0)


@pytest.mark.parametrize("allocated", [False, True])
def test_a_mean_crosses_zero_with_its_weight_and_its_data(allocated):
    """The weights' prior tells the points apart, so a crossing must be judged, not just made."""
    with pm.Model():
        means, weights = dpp.CircularEnsemble("means", 2), pm.Dirichlet("weights", [1.0, 2.0])
        if allocated:
            owners = pm.Categorical("owners", weights, shape=len(ANGLES))
            pm.VonMises("y", means[owners], KAPPA, observed=ANGLES)
        else:
            pm.Mixture("y", weights, pm.VonMises.dist(means, KAPPA), observed=ANGLES)
        draws = sample(500, tune=100).posterior["means"].values
    law = dpp.CircularEnsemble.frozen(2)
    x, p = on_grid(
        2, 0, 2 * np.pi, lambda x: law.logp(x) + von_mises_mixture(x, lambda w: 1 - w), 150
    )
    assert_mean_matches(draws[..., 1] > 5, p @ (x[:, 1] > 5), least_ess=150)


def test_a_batch_on_the_line_and_one_on_the_circle_keep_their_laws():
    with pm.Model():
        line = dpp.LaguerreEnsemble("line", 3, 1, alpha=2)
        circle = dpp.CircularEnsemble("circle", 3, [1, 4])
        # Each has an entry for each point, and neither belongs to the points.
        slopes = pm.Normal("slopes", [-1, 0, 1], shape=(2, 3))
        pm.Potential("tie", 1e-9 * (slopes * circle * line).sum())
        posterior = sample(400, tune=50, step=[PointSlice(moves=1), pm.Slice([slopes])]).posterior
    law = dpp.LaguerreEnsemble.frozen(3, 1, 2)
    assert_chain_on_grid(posterior["line"], *on_grid(3, 0, 30, law.logp), least_ess=150)
    for row, beta in enumerate([1, 4]):
        grid = on_grid(3, 0, 2 * np.pi, dpp.CircularEnsemble.frozen(3, beta).logp)
        assert_chain_on_grid(posterior["circle"][:, :, row], *grid, least_ess=150)
        assert_mean_matches(posterior["slopes"][:, :, row, 0], -1)


def test_other_variables_are_refused():
    with pm.Model(), pytest.raises(ValueError, match="`z`, but PointSlice moves only"):
        PointSlice([pm.Normal("z")])


def test_a_narrow_and_a_wide_component_change_places_by_default():
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(0, 0.05, 30), rng.normal(0, 2, 30))
    y = np.append(y, -y)  # by symmetry, either is as likely to be first
    with pm.Model():
        means, widths = dpp.HermiteEnsemble("means", 2), pm.LogNormal("widths", -1, 2, shape=2)
        pm.NormalMixture("y", [0.5, 0.5], means, widths, observed=y)
        draws = sample(400, tune=200).posterior["widths"].values
    assert_mean_matches(draws[..., 0] < draws[..., 1], 0.5, least_ess=40)


def sweeps_alone(law, count, start=None):
    rng, nothing = np.random.default_rng(1), SimpleNamespace(table=NO_ITEMS, raise_failure=int)
    points = law.sample(random_seed=rng) if start is None else start
    chain = CloudChain(law, points, (law.lower, law.upper), rng, nothing)
    return np.array([[(chain.sweep(2.0), points.copy())[1] for _ in range(count)]])


@pytest.mark.parametrize(("n", "d", "count"), [(7, 3, 4000), (20, 2, 2500), (70, 2, 700)])
def test_sweeps_keep_the_structure_factor_of_waves(n, d, count):
    law, waves = dpp.FourierEnsemble.frozen(n, d), np.resize([1, 0, 0, 1, 2, 3, 1], (4, d))
    found = structure_factors(sweeps_alone(law, count), waves)
    assert_means_match(found, exact_structure_factors(law, waves), count / 10)


def test_sweeps_keep_the_moments_of_polynomials_and_the_check_sees_another_weight():
    a, b = [2, -0.5], [0, 0.7]
    sums = statistics(sweeps_alone(dpp.MultivariateJacobiEnsemble.frozen(11, a, b), 4000)).sum(2)
    assert_means_match(sums, jacobi_moments(11, a, b, 8)[0])
    with pytest.raises(AssertionError):
        assert_means_match(sums, jacobi_moments(11, a, [0.15, 0.7], 8)[0], 0)


@pytest.mark.parametrize("size", [0, 1e-6])
def test_points_whose_density_is_lost_in_rounding_are_refused(size):
    law = dpp.FourierEnsemble.frozen(20, 2)
    with pytest.raises(np.linalg.LinAlgError, match="lost in rounding"):
        sweeps_alone(law, 1, 0.5 + size * law.sample(random_seed=1))


def test_a_bare_sample_gives_the_known_posteriors_of_clouds():
    with pm.Model():
        waves = dpp.FourierEnsemble("waves", 5, 2)
        pm.Normal("mean", waves[:, 0].mean(), 1e-3, observed=0.55)  # no point can move alone
        squares = dpp.MultivariateJacobiEnsemble("squares", 3, [[0, 1], [2, 0]], [0, 0])
        pm.Potential("raises_a", 2 * pm.math.log1p(-squares).sum())
        line = dpp.GaussianKDPP("line", 3, [-2], 1, 0.5)
        pm.Potential("moves_mu_to_zero", 2 * line.sum())
        dpp.GinibreEnsemble("alone", 3)
        idata = sample(1200, tune=200, chains=1, target_accept=0.95)
    assert "diverging" not in idata.sample_stats
    draws = {name: statistics(one.values).sum(-2) for name, one in idata.posterior.items()}
    exact = dpp.FourierEnsemble.frozen(5, 2).sample(200_000, random_seed=1)
    weights = stats.norm.pdf(exact[..., 0].mean(axis=1), 0.55, 1e-3)
    assert_means_match(draws["waves"], np.average(statistics(exact).sum(1), 0, weights), 150)
    for row, a in enumerate([[2, 3], [4, 2]]):
        assert_means_match(draws["squares"][:, :, row], jacobi_moments(3, a, [0, 0], 8)[0])
    assert_means_match(draws["line"], gaussian_moments(3, 1, 0.5, 60)[0])
    assert_means_match(draws["alone"][..., :4], [0, 0, 3, 3], 900)


def test_a_single_point_mixes_in_any_units():
    with pm.Model():
        x = dpp.GaussianKDPP("x", 1, [0], 1e4, 1)
        pm.Normal("y", x[0, 0], 1e4, observed=2e4)
        draws = sample(400, tune=100, chains=1, step=PointSlice()).posterior["x"].values
    assert_mean_matches(draws[..., 0, 0], 1e4, least_ess=150)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: dpp.FourierEnsemble("x", 1, 2), pm.NUTS),
        (lambda: dpp.GaussianKDPP("x", 3, [0, 0], 1, 1), pm.NUTS),
        (lambda: dpp.FourierEnsemble("x", 3, 1), PointSlice),
        (lambda: pm.Mixture("x", [0.5, 0.5], [dpp.FourierEnsemble.dist(3, 2)] * 2), PointSlice),
    ],
)
def test_nuts_keeps_the_clouds_that_have_no_nodal_surfaces(build, expected):
    with pm.Model() as model:
        pm.Potential("pull", build().sum())
    assert list(mcmc.assign_step_methods(model)[1]) == [expected]
