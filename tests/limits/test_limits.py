import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.polynomial import polyder, polyval
from scipy import integrate, special, stats

import pymc_dpp as dpp
from pymc_dpp import limits

ASYMMETRIC = [0, 8 / 5, 1 / 5, -4 / 15, 1 / 20]
LAWS = {
    "semicircle": lambda: limits.semicircle(1, 2),
    "marchenko_pastur": lambda: limits.marchenko_pastur(0.3),
    "hard edge": lambda: limits.marchenko_pastur(1),
    "wachter": lambda: limits.wachter(0.5, 3),
    "arcsine": lambda: limits.wachter(0, 0),
    "tracy_widom": lambda: limits.tracy_widom(),
    "two wells": lambda: limits.equilibrium([0, 0.3, -2, 0, 0.25])(),
}


@pytest.mark.parametrize("name", LAWS)
def test_density_distribution_and_quantiles_agree(name):
    law, shares = LAWS[name](), np.array([1e-3, 0.1, 0.3, 0.8, 0.999])
    x = law.ppf(shares)
    np.testing.assert_allclose(law.cdf(x), shares, atol=1e-9)
    np.testing.assert_allclose(law.isf(1 - shares), x, atol=1e-8)
    for pair in ([0, 2], [3, 4]):
        mass = integrate.quad(law.pdf, *x[pair], limit=200)[0]
        assert mass == pytest.approx(np.diff(shares[pair])[0], abs=1e-7)
    np.testing.assert_allclose(law.cdf(law.ppf([1e-13, 1 - 1e-13])), [0, 1], atol=1e-7)
    assert stats.kstest(law.rvs(300, random_state=1), law.cdf).pvalue > 1e-4


def test_known_moments():
    assert limits.tracy_widom.mean() == pytest.approx(-1.7710868074, abs=1e-9)
    assert limits.tracy_widom.var() == pytest.approx(0.8131947928, abs=1e-9)
    np.testing.assert_allclose(limits.marchenko_pastur(0.3).stats(), [1, 0.3])
    assert limits.wachter(0.5, 3).mean() == pytest.approx(1.5 / 5.5)
    assert limits.semicircle.moment(4) == pytest.approx(2)
    assert limits.equilibrium([0, 0, 0, 0, 0.25]).moment(4) == pytest.approx(1)


def test_tails_of_tracy_widom():
    law, edge = limits.tracy_widom, np.array([-7 - 1e-9, -7])
    np.testing.assert_allclose(*law.logcdf(edge), atol=1e-4)
    np.testing.assert_allclose(*law.pdf(edge), rtol=1e-4)
    ai, slope, *_ = special.airy(9.0)  # far to the right, the determinant is 1 - trace
    assert law.sf(9) / ((162 * ai**2 - 18 * slope**2 - ai * slope) / 3) == pytest.approx(1)
    assert law.cdf([-1e300, -50, 200, 1e300]).tolist() == [0, 0, 1, 1]


def test_classical_ensembles_approach_their_limits():
    n, beta = 2000, 3
    m = n - 1 + 2 * 900 / beta
    pairs = [
        (dpp.HermiteEnsemble.frozen(n, beta, 5, spread=2), limits.semicircle(5, 2)),
        (
            dpp.LaguerreEnsemble.frozen(n, beta, 900, 7),
            limits.marchenko_pastur(n / m, scale=7 * beta * m / 2),
        ),
        (dpp.JacobiEnsemble.frozen(n, beta, 1500, 9000), limits.wachter(0.5, 3)),
    ]
    for ensemble, limit in pairs:
        assert stats.kstest(ensemble.sample(random_seed=1), limit.cdf).statistic < 4 / n


@pytest.mark.parametrize("g", [1, 0, -0.9, -1, -1.0001, -1.01, -2, -50])
def test_edges_of_even_quartics(g):
    """For x⁴/4 + g x², whose support splits at g = -1."""
    if g >= -1:
        expected = np.array([-2, 2]) * np.sqrt((np.sqrt(g * g + 3) - g) / 3)
    else:
        expected = [-1, -1, 1, 1] * np.sqrt(-2 * g + np.array([2, -2, -2, 2]))
    edges = limits.equilibrium([0, 0, g, 0, 0.25]).edges.ravel()
    np.testing.assert_allclose(edges, expected, atol=1e-7)


def test_a_density_that_vanishes_faster_at_one_edge():
    law, x = limits.equilibrium(ASYMMETRIC), np.linspace(-1.9, 1.9, 9)
    np.testing.assert_allclose(
        law.pdf(x), (x + 2) ** 0.5 * (2 - x) ** 2.5 / (10 * np.pi), atol=1e-6
    )
    with pytest.raises(ValueError, match="square-root edge"):
        law.largest_point()


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([2, 4, 6, 8]))
def test_equilibrium_of_any_potential(seed, degree):
    potential = np.append(np.random.default_rng(seed).normal(0, 1.5, degree), 1)
    law = limits.equilibrium(potential)
    moments = np.array([law.moment(power) for power in range(degree + 1)])
    assert np.arange(degree + 1) * potential @ moments == pytest.approx(1, abs=1e-6)
    # The effective potential is least, and level, on the support.
    atoms = law.ppf((np.arange(2000) + 0.5) / 2000)
    inside, anywhere = law.ppf(np.arange(100, 2000, 200) / 2000), np.linspace(-5, 5, 301)
    levels = [
        polyval(x, potential) - 2 * np.log(abs(x[:, None] - atoms)).mean(axis=1)
        for x in (inside, anywhere)
    ]
    assert np.ptp(levels[0]) < 0.01
    assert levels[1].min() > levels[0].min() - 0.01
    assert polyval(atoms, polyder(potential)).mean() == pytest.approx(0, abs=0.05)


def test_three_wells():
    potential = 200 * np.array([0, 0.2, 8, 0, -4, 0, 0.5])
    law = limits.equilibrium(potential, 400, 1)
    assert law.edges.shape == (3, 2)
    points = dpp.BetaEnsemble.frozen(400, 1, potential).sample(random_seed=1)
    assert stats.kstest(points, law.cdf).statistic < 4 / 400


def test_the_largest_point_follows_tracy_widom():
    n = 100
    law = limits.equilibrium([4.5, -3, 0.5], n).largest_point()
    assert law.kwds == pytest.approx({"loc": 3 + 2 * n**0.5, "scale": n ** (-1 / 6)})
    largest = dpp.HermiteEnsemble.frozen(n, mu=3).sample(2000, random_seed=1)[:, -1]
    assert stats.kstest(largest, law.cdf).pvalue > 1e-4
    with pytest.raises(NotImplementedError, match="`beta` = 2"):
        limits.equilibrium([0, 0, 1], n, 1).largest_point()
