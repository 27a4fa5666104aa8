import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError

import pymc_dpp as dpp
from pymc_dpp.ops.points import PYTENSOR, LogNormaliser
from tests.oracles import assert_mean_matches, sample
from tests.points.oracles import (
    PLAIN,
    REWRITTEN,
    assert_chain_on_grid,
    assert_independent_mean,
    assert_start_is_valid_and_its_gradient_right,
    chamber,
    features,
    on_grid,
    value_of,
)

TILTED = [0.7, 0.4, -2, 0, 0.5]
LAWS = {
    "hermite": (dpp.HermiteEnsemble, {"beta": 0.5, "mu": 1, "sigma": 0.5}, -3, 5),
    "spread": (dpp.HermiteEnsemble, {"beta": 3, "spread": 0.5}, -3, 3),
    "laguerre": (dpp.LaguerreEnsemble, {"beta": 1.5, "alpha": 1.5, "theta": 0.5}, 0, 20),
    "jacobi": (dpp.JacobiEnsemble, {"beta": 2.5, "a": 0.5, "b": 3}, 0, 1),
    "circular": (dpp.CircularEnsemble, {"beta": 1.5}, 0, 2 * np.pi),
    "quadratic": (dpp.BetaEnsemble, {"beta": 3.5, "potential": [3, -4, 2]}, -3.5, 5.5),
    "tilted": (dpp.BetaEnsemble, {"beta": 2, "potential": TILTED}, -4, 4),
}


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("n", [1, 2, 3])
def test_densities_integrate_to_one(name, n):
    family, parameters, low, high = LAWS[name]
    x, volumes = chamber(n, low, high, 90)
    logp = value_of(pm.logp(family.dist(n, **parameters), x))
    assert volumes @ np.exp(logp) == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(family.frozen(n, **parameters).logp(x[::97]), logp[::97], atol=1e-9)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_ginibre_density_integrates_to_one(n):
    nodes, weights = np.polynomial.hermite.hermgauss(4)  # exact for this polynomial
    index = np.indices([4] * 2 * n).reshape(2 * n, -1).T
    x, volumes = nodes[index].reshape(-1, n, 2), (weights * np.exp(nodes**2))[index].prod(axis=1)
    with np.errstate(divide="ignore"):
        logp = value_of(pm.logp(dpp.GinibreEnsemble.dist(n), x))
    assert volumes @ np.exp(logp) == pytest.approx(1)
    np.testing.assert_allclose(dpp.GinibreEnsemble.frozen(n).logp(x), logp)


def test_a_large_normaliser_at_beta_two():
    """x² as a quartic takes the orthogonal polynomials, whose weights underflow at this size."""
    hermite = dpp.HermiteEnsemble.frozen(1500, sigma=0.5**0.5)
    x, as_quartic = hermite.sample(random_seed=1), pytensor.shared(np.array([0, 0, 1.0, 0, 0]))
    logp = value_of(pm.logp(dpp.BetaEnsemble.dist(1500, 2, as_quartic), x))
    assert logp == pytest.approx(hermite.logp(x), abs=1e-6)


def hierarchy(n):
    """Every family, with every parameter random."""
    with pm.Model() as model:
        beta, a, b = pm.LogNormal("shapes", 0, 0.3, shape=3)
        dpp.HermiteEnsemble("hermite", n, beta, a, spread=b)
        dpp.LaguerreEnsemble("laguerre", n, beta, a, b)
        dpp.JacobiEnsemble("jacobi", n, beta, a, b)
        dpp.CircularEnsemble("circular", n, beta)
        dpp.GinibreEnsemble("ginibre", n)
        dpp.BetaEnsemble("quadratic", n, beta, [0, a, b])
        dpp.BetaEnsemble("quartic", n, 2, [beta, 0.1, -a, 0, b], shape=(2, n))
    return model


@pytest.mark.parametrize("n", [1, 26])
def test_starts_are_valid_and_gradients_right(n):
    assert_start_is_valid_and_its_gradient_right(hierarchy(n), step=1e-8, atol=0.01)


def test_compiled_graphs_give_the_interpreters_determinants():
    rng, outputs = np.random.default_rng(1), []
    points = pytensor.shared(rng.random((2, 3, 4, 2)), shape=(2, 3, 4, 2))
    for x in points, points[0, 1]:
        values = [PYTENSOR.log_gaps(x[..., 0]), PYTENSOR.log_vandermonde(x, 4)]
        if x is not points:
            values += [PYTENSOR.log_chords(x[:, 0]), PYTENSOR.log_squared_distances(x)]
            values += [PYTENSOR.log_waves(x, 4), PYTENSOR.log_mean_gram(4, 2, x[0, 0])]
            values += [PYTENSOR.log_gaussian_gram(x / 1e4)]  # which takes decimals
        outputs += [output for value in values for output in value.owner.outputs]
    beta, potential = pytensor.shared(2.0), pytensor.shared(np.array([TILTED] * 2))
    outputs += LogNormaliser(3, False, np.inf)(beta, potential)
    compiled, plain = (pytensor.function([], outputs, mode=mode)() for mode in ("NUMBA", PLAIN))
    for ours, expected in zip(compiled, plain, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-12)


def test_jax_and_second_derivatives_of_many_points():
    x, points = pt.vector("x"), np.linspace(-3, 3, 30) ** 3
    logp = pm.logp(dpp.HermiteEnsemble.dist(30, 3), x)
    gradient = pt.grad(logp, x)
    outputs = [logp, gradient, pt.grad(gradient[4], x)]
    results = pytensor.function([x], outputs, mode="FAST_COMPILE")(points)
    row = 3 / (points[4] - np.delete(points, 4)) ** 2
    np.testing.assert_allclose(results[2], np.insert(row, 4, -row.sum() - 1))
    for ours, theirs in zip(
        results, pytensor.function([x], outputs, mode="JAX")(points), strict=True
    ):
        np.testing.assert_allclose(ours, theirs)


def test_nuts_samples_each_law_through_its_transform():
    names = ["hermite", "laguerre", "jacobi", "circular"]
    with pm.Model():
        for name in names:
            LAWS[name][0](name, 3, **LAWS[name][1])
        dpp.GinibreEnsemble("ginibre", 3)
        idata = sample(3000, tune=500, target_accept=0.9, nuts_sampler="nutpie")
    assert "diverging" in idata.sample_stats
    for name in names:
        family, parameters, low, high = LAWS[name]
        grid = on_grid(3, low, high, family.frozen(3, **parameters).logp)
        assert_chain_on_grid(idata.posterior[name], *grid)
    assert_mean_matches((idata.posterior["ginibre"].values ** 2).sum(axis=(2, 3)), 6)


def test_prior_predictive_follows_random_parameters():
    with hierarchy(3):
        prior = pm.sample_prior_predictive(150, random_seed=1, compile_kwargs={"mode": PLAIN}).prior
    beta, a, b = prior["shapes"].values[0].T
    draws = {name: prior[name].values[0] for name in prior.data_vars}
    assert_independent_mean(((draws["hermite"].T - a) ** 2).mean(axis=0) / b**2, 1)
    assert_independent_mean(draws["laguerre"].sum(axis=1) / (3 * b * (a + beta)), 1)
    assert_independent_mean(draws["jacobi"].mean(axis=1) - (a + beta) / (a + b + 2 * beta), 0)
    x = draws["quartic"].T
    assert_independent_mean((0.1 * x - 2 * a * x**2 + 4 * b * x**4).sum(axis=0).T, 9)
    assert draws["ginibre"].shape == (150, 3, 2)


def test_dims_batches_and_copies():
    with pm.Model(coords={"group": ["a", "b"], "point": range(3), "axis": ["x", "y"]}) as model:
        x = dpp.HermiteEnsemble("x", 3, beta=[1, 4], mu=[0, 50], dims=("group", "point"))
        dpp.GinibreEnsemble("z", 3, dims=("point", "axis"))
    draws = pm.draw(x, 3000, random_seed=1)
    for row, (beta, mu) in enumerate([(1, 0), (4, 50)]):
        law = dpp.HermiteEnsemble.frozen(3, beta, mu)
        nodes, p = on_grid(3, mu - 10, mu + 10, law.logp)
        assert_independent_mean(features(draws[:, row]), p @ features(nodes))
        assert value_of(pm.logp(x, draws[0]))[row] == pytest.approx(law.logp(draws[0, row]))
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        assert model.copy().point_logps() == model.point_logps()
    assert pickle.loads(pickle.dumps(x.owner.op)) == x.owner.op
    assert "HermiteEnsemble" in model.str_repr()


def test_beta_from_observed_spectra_and_after_new_data():
    grid = np.linspace(0.2, 8, 2000)
    spectra = [dpp.CircularEnsemble.frozen(6, b).sample(10, random_seed=1) for b in (1, 4)]
    with pm.Model():
        data = pm.Data("data", spectra[0])
        dpp.CircularEnsemble("angles", 6, pm.Uniform("beta", 0.2, 8), observed=data)
        step = pm.NUTS()
        for observed in spectra:
            pm.set_data({"data": observed})
            idata = sample(1500, step=step)
            logp = dpp.CircularEnsemble.frozen(6, grid).logp(observed[:, None]).sum(axis=0)
            assert_mean_matches(idata.posterior["beta"], np.average(grid, weights=np.exp(logp)))
        predicted = pm.sample_posterior_predictive(idata, progressbar=False, random_seed=1)
        pm.compute_log_likelihood(idata, progressbar=False, compile_kwargs={"mode": PLAIN})
    assert predicted.posterior_predictive["angles"].shape == (2, 1500, 10, 6)
    assert idata.log_likelihood["angles"].shape == (2, 1500, 10)


@pytest.mark.parametrize(("beta", "shape"), [(0.01, 1e-4), (1e6, 1e-4), (0.01, 1)])
def test_extreme_draws_survive_the_transform(beta, shape):
    with pm.Model() as model:
        dpp.LaguerreEnsemble("laguerre", 8, beta, shape, shape=(300, 8))
        dpp.JacobiEnsemble("jacobi", 8, beta, shape, shape, shape=(300, 8))
        dpp.CircularEnsemble("circular", 8, beta, shape=(300, 8))
        dpp.HermiteEnsemble("hermite", 8, beta, shape=(300, 8))
    logp = model.compile_logp(mode="FAST_COMPILE")
    assert np.isfinite(logp(model.initial_point()))
    for variable in model.free_RVs:
        model.set_initval(variable, "prior")
    assert np.isfinite(logp(model.initial_point(random_seed=1)))


def test_impossible_points_and_parameters_have_no_density():
    points = [[0.6, 0.2], [0.2, 0.2], [0, 0.5], [0.5, 1], [np.nan, 0.5]]
    assert (pm.logp(dpp.JacobiEnsemble.dist(2), points).eval(mode=REWRITTEN) == -np.inf).all()
    free = pt.dscalar("free")
    for law in (
        dpp.HermiteEnsemble.dist(2, free),
        dpp.BetaEnsemble.dist(2, 1, [0, 0, free]),
        dpp.BetaEnsemble.dist(2, 2, [0, 0, 1, 0, free]),
    ):
        function = pm.compile([free], pm.logp(law, [0.1, 0.7]), mode="FAST_COMPILE")
        with np.errstate(invalid="ignore"):
            assert np.isfinite(function(1.0))
            assert function(-1.0) == -np.inf
    with pytest.raises(ParameterValueError, match="beta > 0"):
        pm.logp(dpp.CircularEnsemble.dist(2, free), [1, 2]).eval({free: -0.1})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"transform": pm.distributions.transforms.ordered}, ValueError, "change the law"),
        ({"default_transform": pm.distributions.transforms.log}, ValueError, "change the law"),
        ({"dims": "four"}, ValueError, "`dims`"),
        ({"shape": (3, 2)}, ValueError, "`shape`"),
        ({"observed": [1, 2]}, ValueError, "`observed`"),
        ({"observed": [[1, 2, 3], [1, 3, 2]]}, ValueError, "Row 1 of `observed`.*np.sort"),
        ({"observed": [1, 1, 3]}, ValueError, "must differ"),
        ({"observed": [-1, 2, 3]}, ValueError, "between 0 and inf"),
        ({"observed": [1, np.nan, 3]}, ValueError, "`observed` has a missing"),
        ({"theta": 0}, ValueError, "`theta` must be positive"),
        ({"beta": np.nan}, ValueError, "`beta`"),
        ({"beta": [1, 2], "alpha": [1, 2, 3]}, ValueError, "do not broadcast"),
        ({"scale": 1}, TypeError, "n, beta, alpha, theta"),
    ],
)
def test_bad_input_is_refused_when_the_model_is_built(arguments, error, message):
    with pm.Model(coords={"four": range(4)}), pytest.raises(error, match=message):
        dpp.LaguerreEnsemble("x", 3, **arguments)


def test_potentials_that_confine_nothing_are_refused():
    with pm.Model():
        odd = pm.Normal("odd", shape=4)
        for potential in ([0, 1, 0, 1], [0, 0, -1], pm.Data("data", [0, 0, -1.0]), odd):
            with pytest.raises(ValueError, match="even degree"):
                dpp.BetaEnsemble("x", 3, 2, potential)
