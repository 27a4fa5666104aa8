import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.polynomial.polynomial import polyder, polyval
from pymc.sampling import mcmc
from pytensor.raise_op import Assert
from scipy import special

import pymc_dpp as dpp
from pymc_dpp.points.mcmc import chain, priors
from pymc_dpp.points.mcmc.metropolis import hamiltonian_move
from pymc_dpp.points.mcmc.sweep import sweep
from tests.oracles import assert_mean_matches, sample
from tests.points.oracles import (
    assert_chain_on_grid,
    chamber,
    energy,
    features,
    log_gaps,
    on_grid,
    sum_at_beta_two,
)

TILTED = [0, 0.4, -2, 0, 0.5]
QUARTIC = [0, 0, 0, 0, 1]
OCTIC = [0, 0.3, 1, -0.2, -1, 0.1, -0.2, 0.05, 0.1]


def polynomial_grid(n, beta, potential, rest=lambda x: 0, bound=4, order=48):
    def log_density(x):
        return beta * log_gaps(x) - energy(x, potential) + rest(x)

    return on_grid(n, -bound, bound, log_density, order)


def prior_chain(n, beta, potential, draws=4000, **options):
    with pm.Model():
        dpp.BetaEnsemble("x", n, beta, potential)
        idata = sample(draws, **options)
    assert "tridiagonal_moves" in idata.sample_stats
    return idata.posterior["x"].values


@pytest.mark.parametrize(
    ("n", "beta", "potential"),
    [
        (1, 1, TILTED),
        (3, 0.01, TILTED),
        (3, 0.1, TILTED),
        (3, 1, QUARTIC),
        (3, 7, OCTIC),
        (2, 1, [0, 1, 2]),
    ],
)
def test_the_prior_matches_quadrature(n, beta, potential):
    grid = polynomial_grid(n, beta, potential, bound=3.6, order=140)
    assert_chain_on_grid(prior_chain(n, beta, potential), *grid, least_ess=3000)


@pytest.mark.parametrize(("beta", "potential"), [(0.1, QUARTIC), (0.1, TILTED), (2, OCTIC)])
def test_sweeps_alone_keep_the_law(beta, potential, monkeypatch):
    monkeypatch.setattr(chain.Chain, "_change_wells", lambda self: None)
    monkeypatch.setattr(chain, "single_site_walk", lambda *_: 0.0)
    grid = polynomial_grid(3, beta, potential, bound=3.6, order=140)
    assert_chain_on_grid(prior_chain(3, beta, potential, 8000), *grid)


def test_the_check_rejects_sweeps_whose_beta_is_five_percent_off(monkeypatch):
    monkeypatch.setattr(priors, "sweep", lambda matrix, b, *rest: sweep(matrix, 1.05 * b, *rest))
    draws = prior_chain(3, 1, QUARTIC, 20_000)
    with pytest.raises(AssertionError):
        assert_chain_on_grid(draws, *polynomial_grid(3, 1, QUARTIC, bound=3), least_ess=0)


def assert_sum_is_exact(n, tilt):
    potential = n * np.array([0, tilt, -2, 0, 0.25])
    mean, variance = sum_at_beta_two(potential, n, -3.6, 3.6)
    sums = prior_chain(n, 2, potential, 1500).sum(axis=-1)
    assert_mean_matches(sums, mean)
    assert_mean_matches((sums - mean) ** 2, variance)


@pytest.mark.parametrize("n", [10, 29, 50, 200])
@pytest.mark.parametrize("tilt", [0, 0.3])
def test_two_wells_at_beta_two(n, tilt):
    assert_sum_is_exact(n, tilt)


def test_the_check_rejects_sweeps_without_jumps(monkeypatch):
    monkeypatch.setattr(chain.Chain, "_change_wells", lambda self: None)
    with pytest.raises(AssertionError):
        assert_sum_is_exact(51, 0)


@pytest.mark.parametrize(("n", "beta"), [(5, 1e6), (41, 20), (101, 4)])
def test_an_odd_point_changes_wells_at_large_beta(n, beta):
    x = prior_chain(n, beta, beta * n / 2 * np.array([0, 0, -2, 0, 0.25]), 1000)
    assert_mean_matches(x[..., n // 2] > 0, 0.5)


def test_hops_weigh_unequal_wells(monkeypatch):
    monkeypatch.setattr(chain.Chain, "_jump", lambda self, count: None)
    potential = 8 * np.array([0, -1.48, -2, 0.35, 0.25])
    x, p = polynomial_grid(3, 8, potential, bound=4.2, order=130)
    share = p @ (x[:, 1] > -0.3)
    assert 0.1 < share < 0.9
    draws = prior_chain(3, 8, potential, 8000)
    assert_mean_matches(draws[..., 1] > -0.3, share)
    assert_chain_on_grid(draws, x, p)


@pytest.mark.parametrize("beta", [0.1, 1, 4])
def test_virial_identity_for_many_points(beta):
    x = prior_chain(150, beta, OCTIC, 700)
    assert_mean_matches((x * polyval(x, polyder(OCTIC))).sum(axis=-1), 150 + beta * 75 * 149)


@pytest.mark.parametrize("unit", [1e5, 1e-200])
def test_a_poor_start_is_forgotten(unit):
    potential = [0, 1, 0, 0, 1]
    x = prior_chain(3, 1, potential, 2000, initvals={"x": unit * np.array([1, 2, 3])})
    assert_chain_on_grid(x, *polynomial_grid(3, 1, potential))


@pytest.mark.parametrize("beta", [0.01, 0.1, 2, 1e6])
def test_shapes_near_zero_under_another_term(beta):
    """Most draws have points that rounding has put at a bound. Weighted exact draws judge."""
    with pm.Model():
        x = dpp.JacobiEnsemble("x", 4, beta, 1e-3, 1e-3)
        pm.Potential("pull", x.sum())
        draws = sample(3000, step=dpp.TridiagonalGibbs([x])).posterior["x"].values
    law = dpp.JacobiEnsemble.frozen(4, beta, 1e-3, 1e-3)
    assert np.isfinite(law.logp(draws)).all()
    exact = law.sample(400_000, random_seed=1)
    means = np.average(exact, axis=0, weights=np.exp(exact.sum(axis=1)))
    for column in (1, 2):
        assert_mean_matches(draws[..., column], means[column])


@pytest.mark.parametrize(("beta", "sigma"), [(0.02, 0.5), (1, 3), (4, 0.3)])
def test_a_likelihood(beta, sigma):
    with pm.Model():
        x = dpp.BetaEnsemble("x", 3, beta, TILTED)
        pm.Normal("y", x[1] + x[2] / 2, sigma, observed=0.8)
        idata = sample()
    assert 0 <= idata.sample_stats["tridiagonal_acceptance"].mean() < 1
    grid = polynomial_grid(
        3, beta, TILTED, lambda x: -(((x[:, 1] + x[:, 2] / 2 - 0.8) / sigma) ** 2) / 2, order=90
    )
    assert_chain_on_grid(idata.posterior["x"], *grid)


classical = pytest.mark.parametrize(
    ("family", "parameters", "low", "high"),
    [
        (dpp.HermiteEnsemble, (1.5, 0.3, 0.5), -4, 4),
        (dpp.LaguerreEnsemble, (0.7, 0.5, 0.3), 0, 10),
        (dpp.JacobiEnsemble, (3, 2, 0.5), 0, 1),
        (dpp.JacobiEnsemble, (0.05, 2, 1.5), 0, 1),
    ],
)


@classical
def test_classical_ensembles_alone(family, parameters, low, high):
    with pm.Model():
        step = dpp.TridiagonalGibbs([family("x", 3, *parameters)], moves=3)
        draws = sample(3000, tune=0, step=step).posterior["x"]
    grid = on_grid(3, low, high, family.frozen(3, *parameters).logp)
    assert_chain_on_grid(draws, *grid, least_ess=4000)


@classical
@pytest.mark.parametrize("only_blocks", [False, True])
def test_classical_ensembles_on_request(family, parameters, low, high, only_blocks, monkeypatch):
    if only_blocks:

        def stay(self, tuner, number, path):
            path[:] = self.points

        monkeypatch.setattr(chain.Chain, "_run", stay)
        monkeypatch.setattr(chain.Tuner, "record_block", lambda self, _: setattr(self, "block", 3))
    with pm.Model():
        x = family("x", 3, *parameters)
        pm.Potential("pull", -8 * (x[1] - 0.3) ** 2)
        posterior = sample(3000, step=dpp.TridiagonalGibbs([x], moves=3)).posterior
    logp = family.frozen(3, *parameters).logp
    grid = on_grid(3, low, high, lambda x: logp(x) - 8 * (x[:, 1] - 0.3) ** 2)
    assert_chain_on_grid(posterior["x"], *grid)


def test_a_sharp_likelihood_across_the_coordinates():
    with pm.Model():
        x = dpp.BetaEnsemble("x", 2, 1, TILTED)
        pm.Normal("y", x.sum(), 1e-4, observed=0.5)
        draws = sample(2000, tune=1000).posterior["x"].values
    top = np.linspace(0.25, 4, 4001)
    line = np.column_stack([0.5 - top, top])
    weights = (2 * top - 0.5) * np.exp(-energy(line, TILTED))
    assert_chain_on_grid(draws, line, weights / weights.sum(), least_ess=2000)


@pytest.fixture(scope="module")
def hierarchy():
    with pm.Model() as model:
        tilt = pm.Bernoulli("tilt", 0.5)
        x = dpp.BetaEnsemble("x", 2, 2, [0, 1.5 * tilt, -2, 0, 0.5])
        pm.Normal("y", pm.Normal("child", x[1], 0.6), 0.8, observed=0.0)
        return model, sample(3000).posterior


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_other_processes_give_the_same_draws(hierarchy, context):
    model, posterior = hierarchy
    parallel = sample(50, model=model, cores=2, mp_ctx=context).posterior
    for name in posterior.data_vars:
        np.testing.assert_array_equal(parallel[name], posterior[name][:, :50])


def test_a_hyperparameter_and_a_latent_child_that_other_steps_move(hierarchy):
    posterior = hierarchy[1]
    nodes, volumes = chamber(2, -4, 4, 80)
    joint = []
    for tilt in (0, 1.5):
        prior = volumes * np.exp(2 * log_gaps(nodes) - energy(nodes, [0, tilt, -2, 0, 0.5]))
        joint.append(prior / prior.sum() * np.exp(-(nodes[:, 1] ** 2) / 2))
    joint = np.array(joint) / np.sum(joint)
    assert_mean_matches(posterior["tilt"], joint[1].sum())
    assert_chain_on_grid(posterior["x"], nodes, joint.sum(axis=0), least_ess=300)


def test_parameters_that_nuts_moves_keep_their_priors():
    with pm.Model():
        beta, depth = pm.Gamma("beta", 4, 2), pm.Normal("depth", 1, 0.5)
        x = dpp.LaguerreEnsemble("x", 3, beta)
        dpp.BetaEnsemble("z", 3, 2, [0, 0, -depth, 0, 0.5])
        posterior = sample(1200, step=dpp.TridiagonalGibbs([x])).posterior
    assert_mean_matches(np.log(posterior["beta"]), special.digamma(4) - np.log(2))
    assert_mean_matches(posterior["x"].sum(axis=-1), 9)
    assert_mean_matches(posterior["depth"], 1)
    assert_mean_matches((posterior["depth"] - 1) ** 2, 0.25)


def test_rows_of_a_batch_that_a_term_couples():
    with pm.Model():
        x = dpp.BetaEnsemble("x", 2, [1, 3], TILTED, default_transform=None)
        pm.Potential("tie", x[0, 0] * x[1, 1] / 2)
        draws = sample(2500).posterior["x"].values
    (first, p), (second, q) = (polynomial_grid(2, beta, TILTED) for beta in (1, 3))
    joint = np.outer(p, q) * np.exp(np.outer(first[:, 0], second[:, 1]) / 2)
    assert_chain_on_grid(draws[:, :, 0], first, joint.sum(axis=1) / joint.sum())
    assert_chain_on_grid(draws[:, :, 1], second, joint.sum(axis=0) / joint.sum())


def test_new_data_reaches_a_step_that_is_reused():
    with pm.Model():
        x = dpp.BetaEnsemble("x", 2, pm.Data("beta", 1.0), pm.Data("potential", np.array(TILTED)))
        pm.Potential("pull", pm.Data("force", 0.0) * x[0])
        step = dpp.TridiagonalGibbs()
        sample(10, step=step)
        pm.set_data({"beta": 3.0, "potential": QUARTIC, "force": 2.0})
        draws = sample(2000, step=step).posterior["x"]
    grid = polynomial_grid(2, 3, QUARTIC, lambda x: 2 * x[:, 0])
    assert_chain_on_grid(draws, *grid)


def test_a_seed_fixes_the_chain_on_any_number_of_cores():
    with pm.Model():
        x = dpp.BetaEnsemble("x", 5, 4, TILTED)
        pm.Normal("y", x, 1, observed=np.arange(5) - 2)
        runs = [sample(30, cores=cores).posterior["x"].values for cores in (1, 2)]
    np.testing.assert_array_equal(*runs)
    assert (features(runs[0][0]) != features(runs[0][1])).any()


@pytest.mark.parametrize(
    ("build", "has_data", "expected"),
    [
        (lambda: dpp.BetaEnsemble("x", 3, 1, QUARTIC), False, dpp.TridiagonalGibbs),
        (lambda: dpp.BetaEnsemble("x", 3, 1, TILTED), True, dpp.TridiagonalGibbs),
        (lambda: dpp.BetaEnsemble("x", 3, 1, QUARTIC), True, pm.NUTS),
        (lambda: dpp.HermiteEnsemble("x", 3), False, pm.NUTS),
    ],
)
def test_which_step_a_bare_sample_chooses(build, has_data, expected):
    with pm.Model() as model:
        x = build()
        if has_data:
            pm.Normal("y", x, observed=[0, 1, 2])
    assert list(mcmc.assign_step_methods(model)[1]) == [expected]
    with model.copy() as copy:
        assert list(mcmc.assign_step_methods(copy)[1]) == [expected]


def test_an_impossible_start_is_an_error():
    with pm.Model():
        x = dpp.BetaEnsemble("x", 2, 1, TILTED)
        pm.Potential("wall", pt.switch(x[0] > -3, 0, -np.inf))
        with pytest.raises(ValueError, match="ascend strictly"):
            sample(5, initvals={"x": np.array([1.0, 0.0])})
        with pytest.raises(ValueError, match="probability zero"):
            sample(5, initvals={"x": np.array([-4.0, 0.0])})


def test_an_error_in_another_term_reaches_the_user():
    with pm.Model():
        x = dpp.BetaEnsemble("x", 2, 1, TILTED)
        pm.Potential("fragile", Assert("too far left")(x[1], x[0] > -2) / 10)
        with pytest.raises(AssertionError, match="too far left"):
            sample(500)


def test_bad_arguments():
    with pm.Model():
        angles = dpp.CircularEnsemble("angles", 3)
        with pytest.raises(ValueError, match="no variable"):
            dpp.TridiagonalGibbs()
        with pytest.raises(ValueError, match="`angles`"):
            dpp.TridiagonalGibbs([angles])
        with pytest.raises(ValueError, match="`moves`"):
            dpp.TridiagonalGibbs(moves=0)
        with pytest.raises(TypeError, match="vars, moves"):
            dpp.TridiagonalGibbs(sweeps=3)


def curved(x):
    """Its quadratic approximation is poor, so that a missing correction would show."""
    return -((abs(x[..., 0] + 0.9) / 0.3) ** 3) - ((x[..., 1] - 0.6) / 0.3) ** 4


def trajectories_alone(beta, tilt):
    law = dpp.BetaEnsemble.frozen(2, beta, TILTED)
    x, rng = np.array([-0.9, 0.6]), np.random.default_rng(1)
    with pm.Model():
        points = dpp.BetaEnsemble("x", 2, beta, TILTED)
        pm.Potential("curved", curved(points))
        [block] = dpp.TridiagonalGibbs()._blocks
    callback, working = block._target.bind({}, x, ())
    walker = chain.Chain(law.member().prior, working, rng, callback)
    near, tally = walker._approximation(x, np.full(2, 0.5)), np.array([0, 0, 3.0])
    near.slope[:] += tilt
    draws, density = np.empty((1, 40_000, 2)), walker.prior.density
    for draw in draws[0]:
        arguments = density, walker.points, walker.table, walker.rest, near, tally, 0.0
        walker.rest = hamiltonian_move(*arguments, walker._stream)
        draw[:] = walker.points
    return draws


@pytest.mark.parametrize(("beta", "tilt"), [(0.5, 0), (3, 3)])
def test_trajectories_keep_the_law_however_poor_their_approximation(beta, tilt):
    draws = trajectories_alone(beta, tilt)
    assert_chain_on_grid(draws, *polynomial_grid(2, beta, TILTED, curved, bound=3, order=400))


@pytest.mark.parametrize(("beta", "tilt"), [(2, 0.1), (8, 0.05)])
def test_a_point_changes_wells_while_a_sharp_likelihood_holds_the_others(beta, tilt):
    potential = 1.5 * beta * np.array([0, tilt, -2, 0, 0.25])
    with pm.Model():
        x = dpp.BetaEnsemble("x", 3, beta, potential)
        pm.Normal("y", x[::2], 1e-3, observed=[-2.4, 2.4])
        draws = sample(2000, tune=1000).posterior["x"].values
    middle = np.linspace(-2.4, 2.4, 2001)
    weights = (2.4**2 - middle**2) ** beta * np.exp(-polyval(middle, potential))
    share = weights[middle > 0].sum() / weights.sum()
    assert 0.05 < share < 0.95
    assert_mean_matches(draws[..., 1] > 0, share, least_ess=600)


def test_one_trajectory_a_draw_serves_a_round_posterior():
    y = np.array([-2.4, -2.0, -1.6, 1.6, 2.0, 2.4])
    with pm.Model():
        x = dpp.BetaEnsemble("x", 6, 2, 6 * np.array([0, 0, -2, 0, 0.25]))
        pm.Normal("y", x, 1e-4, observed=y)
        idata = sample(2000, tune=1000)
    assert (idata.sample_stats["tridiagonal_moves"] == 1).all()
    for errors in np.moveaxis((idata.posterior["x"].values - y) / 1e-4, -1, 0):
        assert_mean_matches(errors, 0, least_ess=4000)
        assert_mean_matches(errors**2, 1, least_ess=2000)


def test_draws_made_ahead_are_dropped_when_another_step_moves_the_points():
    with pm.Model() as model:
        x = dpp.BetaEnsemble("x", 2, 1, TILTED, default_transform=None)
        pm.Normal("y", x**2, 1e-3, observed=[1, 4])
        step = dpp.TridiagonalGibbs(moves=1)
    step.setup_chain(np.random.default_rng(1), 200, 1000)
    point = {**model.initial_point(), "x": np.array([-1.0, 2.0])}
    for _ in range(210):
        point, _ = step.step(point)
    assert step._blocks[0].get_state().ahead
    assert step.step({"x": np.array([1.0, 2.0])})[0]["x"][0] > 0
