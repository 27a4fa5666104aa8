import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.polynomial import Polynomial
from pymc.logprob.abstract import _logprob
from pytensor.graph import graph_replace
from scipy import special

import pymc_dpp as dpp
from pymc_dpp.points.polynomial import normaliser, thermodynamic
from tests.points.oracles import PLAIN, chamber, energy, log_gaps

TILTED = (0.7, 0.4, -2, 0, 0.5)
THREE_WELLS = (0, 1, 9, 0, -6, 0, 1)
POINTS = np.array([-1, 0.5])


def exact_logp(x, beta, potential):
    nodes, volumes = chamber(x.shape[-1], -4.5, 4.5, 90)
    with np.errstate(divide="ignore"):
        total = special.logsumexp(beta * log_gaps(nodes) - energy(nodes, potential), b=volumes)
    return beta * log_gaps(x) - energy(x, potential) - total


@pytest.mark.parametrize(
    ("n", "beta", "error"),
    [
        (1, 1, 1e-6),
        (2, 1, 1e-6),
        (3, 1, 1e-6),
        (3, 4, 1e-6),
        (3, 1e-10, 1e-4),
        (3, 0.05, 0.02),
        (3, 9, 0.02),
    ],
)
def test_frozen_densities_are_normalised(n, beta, error):
    x = np.linspace(-1, 1, n)
    logp = dpp.BetaEnsemble.frozen(n, beta, TILTED).logp(x)
    assert logp == pytest.approx(exact_logp(x, beta, TILTED), abs=error)


@pytest.mark.parametrize(("n", "beta"), [(151, 1), (150, 1), (100, 4)])
def test_large_pfaffians_agree_with_the_hermite_ensemble(n, beta):
    law = dpp.HermiteEnsemble.frozen(n, beta)
    x, padded = law.sample(random_seed=1), pytensor.shared(np.array([0, 0, 0.5, 0, 0]))
    logp = pm.logp(dpp.BetaEnsemble.dist(n, beta, padded), x).eval(mode=PLAIN)
    assert logp == pytest.approx(law.logp(x), abs=1e-6)


@pytest.mark.parametrize(("n", "potential"), [(6, THREE_WELLS), (7, (0, 30, -2e4, 0, 2.5e3))])
def test_simulation_leads_from_one_exact_normaliser_to_another(n, potential):
    start = normaliser.log_normaliser(n, 2, tuple(np.multiply(potential, 2)))[0]
    change = thermodynamic.from_tempered(n, 1, np.array(potential, float), 2)
    assert start + change == pytest.approx(normaliser.log_normaliser(n, 1, potential)[0], abs=0.02)


@pytest.mark.parametrize("beta", [1, 3])
def test_mixtures_branches_and_models_weigh_shifted_copies_alike(beta):
    shifted = Polynomial(TILTED)(Polynomial([-1, 1])).coef + np.eye(5)[0] * 30
    own = np.array([exact_logp(POINTS - shift, beta, TILTED) for shift in (0, 1)])

    def laws():
        return [dpp.BetaEnsemble.dist(2, beta, potential) for potential in (TILTED, shifted)]

    with pm.Model() as model:
        dpp.BetaEnsemble("seen", 2, beta, shifted, observed=POINTS)
        free = dpp.BetaEnsemble("free", 2, beta, shifted)
    value = {model.rvs_to_values[free]: model.rvs_to_transforms[free].forward(POINTS)}
    graphs = [
        pm.logp(pm.Mixture.dist([0.3, 0.7], laws()), POINTS),
        pm.logp(pytensor.ifelse(pytensor.shared(0), *laws()), POINTS),
        model.observedlogp,
        graph_replace(model.logp(free, jacobian=False), value),
    ]
    expected = [special.logsumexp(own, b=[0.3, 0.7]), *[own[1]] * 3]
    np.testing.assert_allclose(pytensor.function([], graphs, mode=PLAIN)(), expected, atol=0.02)


def test_a_potential_far_from_zero_keeps_its_digits():
    far = Polynomial([0, 0, -2, 0, 1])(Polynomial([-9000, 1])).coef  # whole numbers, so exact
    x, expected = POINTS + 9000.1, exact_logp(POINTS + 0.1, 1, [0, 0, -2, 0, 1])
    assert dpp.BetaEnsemble.frozen(2, 1, far).logp(x) == pytest.approx(expected)
    assert pm.logp(dpp.BetaEnsemble.dist(2, 1, far), x).eval(mode=PLAIN) == pytest.approx(expected)


def test_a_random_beta_has_the_right_density_and_slope():
    beta = pt.dscalar("beta")
    logp = pm.logp(dpp.BetaEnsemble.dist(2, beta, TILTED), POINTS)
    function = pytensor.function([beta], [logp, pt.grad(logp, beta)], mode=PLAIN)
    for one in (0.2, 1.1, 1.9):
        below, above = (exact_logp(POINTS, one + step, TILTED) for step in (-1e-3, 1e-3))
        value, slope = function(one)
        assert value == pytest.approx((below + above) / 2, abs=0.02)
        assert slope == pytest.approx((above - below) / 2e-3, abs=0.05)
    with pytest.raises(np.linalg.LinAlgError, match="32 at most"):
        function(33.0)


@pytest.mark.parametrize(("n", "beta"), [(2, 1), (3, 1), (2, 4)])
def test_a_random_potential_has_the_right_gradient(n, beta):
    potential, x = pt.dvector("potential"), np.linspace(-1, 1, n)
    logp = pm.logp(dpp.BetaEnsemble.dist(n, beta, pt.specify_shape(potential, 5)), x)
    gradient = pt.grad(logp, potential).eval({potential: TILTED}, mode=PLAIN)
    step = 1e-4 * np.array([1, -2, 3, 1, 2])
    change = exact_logp(x, beta, TILTED + step) - exact_logp(x, beta, TILTED - step)
    assert gradient @ step == pytest.approx(change / 2, rel=1e-4)


def test_what_cannot_be_normalised_is_refused_but_can_be_a_prior():
    with pm.Model() as model:
        free, data = pm.HalfNormal("free"), pm.Data("data", 2.0)
        for beta in (free, 3, data):
            with pytest.raises(NotImplementedError, match="set beta=2"):
                dpp.BetaEnsemble("refused", 3, beta, [0, 0, 0, 0, free])
        many = dpp.BetaEnsemble("many", 300, 3, TILTED)
    with pm.Model() as mixed:
        pm.Mixture("mixed", [0.5, 0.5], dpp.BetaEnsemble.dist(300, [2, 3], TILTED))
    prior = model.logp(many)
    assert np.isfinite(prior.eval({model.rvs_to_values[many]: np.full(300, -3.0)}, mode=PLAIN))
    x = np.linspace(-1, 1, 300)
    for attempt in (
        lambda: pm.logp(many, x),
        mixed.logp,
        lambda: dpp.BetaEnsemble.frozen(300, 3, TILTED).logp(x),
    ):
        with pytest.raises(np.linalg.LinAlgError, match="too long"):
            attempt()


def test_a_law_beyond_precision_is_an_error_and_not_impossible():
    with pytest.raises(np.linalg.LinAlgError, match="cannot resolve `potential`"):
        dpp.BetaEnsemble.frozen(2, 2, [0, 0, -2e15, 0, 1e15]).logp([-1, 1])
    crowd = pm.logp(dpp.GaussianKDPP.dist(301, [0], 1, 1), np.linspace(-1, 1, 301)[:, None])
    with pytest.raises(np.linalg.LinAlgError, match="300 points"):
        crowd.eval(mode=PLAIN)


def test_the_density_of_a_mixture_is_left_to_pymc():
    assert _logprob.dispatch(pm.Mixture.rv_type).__module__ == "pymc.distributions.mixture"
