"""`SpikeAndSlab` on items of several columns, with a random width or dispersion, by quadrature."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import pymc_dpp as dpp
from benchmarks.common import diabetes64
from benchmarks.slab_terms import CASES, least_ess, model_of
from pymc_dpp._compiled.arrays import Subsets
from pymc_dpp.ops.native.logistic import _exp_or_log, _log_gamma
from pymc_dpp.selection.separation import level_sides
from pymc_dpp.selection.stand_in import Smoothing, StandIn
from pymc_dpp.steps.dependants.companions import companions_of
from tests.oracles import all_indicators, assert_chain_matches, assert_mean_matches, sample
from tests.regressions import PRIORS

RNG = np.random.default_rng(5)
LEVEL, DOSE = np.repeat([0, 1, 2], [15, 12, 3]), RNG.normal(size=30).round(1)
X, ITEMS = np.column_stack([LEVEL == 1, DOSE, LEVEL == 2]), np.array([0, 1, 0])
OFFSET, WEIGHTS, TRIALS = RNG.normal(0, 0.3, 30), RNG.integers(1, 3, 30), RNG.integers(1, 6, 30)
ETA = OFFSET + 0.3 * DOSE + 0.5 * (LEVEL == 1)
# The rare level has no event at all, so nothing bounds its coefficient from below.
SUCCESSES = RNG.binomial(TRIALS, special.expit(ETA)) * (LEVEL < 2)
COUNTS = RNG.negative_binomial(2, 2 / (2 + np.exp(ETA))) * (LEVEL < 2)
LIKELIHOODS = {
    "bernoulli": (
        lambda eta: pm.logp(pm.Bernoulli.dist(logit_p=eta), SUCCESSES > 1),
        lambda eta, alpha: special.log_expit(np.where(SUCCESSES > 1, eta, -eta)),
    ),
    "binomial": (
        lambda eta: pm.logp(pm.Binomial.dist(TRIALS, logit_p=eta), SUCCESSES),
        lambda eta, alpha: SUCCESSES * eta - TRIALS * np.logaddexp(0, eta),
    ),
    "poisson": (
        lambda eta: pm.logp(pm.Poisson.dist(pt.exp(eta)), COUNTS),
        lambda eta, alpha: COUNTS * eta - np.exp(eta),
    ),
    "negative binomial": (
        lambda eta: pm.logp(
            pm.NegativeBinomial.dist(mu=pt.exp(eta), alpha=pm.LogNormal("alpha", 1, 0.7)), COUNTS
        ),
        lambda eta, alpha: (
            special.gammaln(COUNTS + alpha)
            - special.gammaln(alpha)
            + alpha * np.log(alpha)
            + COUNTS * eta
            - (COUNTS + alpha) * np.log(alpha + np.exp(eta))
        ),
    ),
}
INTERCEPTS, SLOPES = np.arange(-3, 3, 0.15), np.arange(-2, 2.5, 0.12)
EFFECTS = np.arange(-9, 6, 0.15)


def by_quadrature(log_likelihood, alpha, width=1.5):
    """Each subset's log-evidence, and the mean effect of the rare level.

    Given the intercept and the slope, each level's integral is one of its own.
    """
    evidence, means = [], []
    for has_factor, has_dose in all_indicators(2):
        slopes, effects = (
            grid if has else np.zeros(1)
            for grid, has in ((SLOPES, has_dose), (EFFECTS, has_factor))
        )
        slope_prior, effect_prior = (
            stats.norm.logpdf(grid, 0, width) + np.log(grid[1] - grid[0])
            if len(grid) > 1
            else np.zeros(1)
            for grid in (slopes, effects)
        )
        eta = INTERCEPTS[:, None, None, None] + slopes[:, None, None] * DOSE + OFFSET
        rows = WEIGHTS * log_likelihood(eta + effects[:, None] * (LEVEL > 0), alpha)
        base, common, rare = (rows[..., level == LEVEL].sum(axis=-1) for level in range(3))
        joint = stats.norm.logpdf(INTERCEPTS)[:, None] + slope_prior + base[..., 0]
        joint += special.logsumexp(common + effect_prior, axis=-1)
        joint = joint[..., None] + rare + effect_prior
        evidence.append(special.logsumexp(joint))
        means.append(special.softmax(joint).sum(axis=(0, 1)) @ effects)
    return np.array(evidence), np.array(means)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_families_with_weights_an_offset_and_a_separated_level(name):
    logp, log_likelihood = LIKELIHOODS[name]
    with pm.Model():
        subset = dpp.LEnsemble("s", np.diag([0.2, 1.0]))
        beta = dpp.SpikeAndSlab("beta", subset, 1.5, groups=ITEMS)
        fitted = pytensor.sparse.dot(sparse.csr_matrix(X), beta) if name == "poisson" else X @ beta
        pm.Potential("y", WEIGHTS * logp(pm.Normal("intercept") + fitted + OFFSET))
        trace = sample(2000)
    nodes, weights = np.polynomial.hermite_e.hermegauss(9 if "negative" in name else 1)
    results = [by_quadrature(log_likelihood, np.exp(1 + 0.7 * node)) for node in nodes]
    evidence, means = np.moveaxis(results, 1, 0)
    joint = special.softmax(evidence + np.log(weights[:, None] * [1, 0.2, 1, 0.2]))
    posterior = trace.posterior
    assert "diverging" not in trace.sample_stats
    assert_chain_matches(posterior["s"], joint.sum(axis=0), least_ess=1000)
    assert_array_equal(posterior["beta"] != 0, posterior["s"].values[..., ITEMS])
    assert_mean_matches(posterior["beta"][..., 2], (joint * means).sum(), least_ess=500)
    if "alpha" in posterior:
        assert_mean_matches(np.log(posterior["alpha"]), 1 + 0.7 * nodes @ joint.sum(axis=1))


@pytest.mark.parametrize(("law", "signal"), [("hyper-g", 0.0), ("hyper-g/n", 0.5)])
def test_a_prior_on_g_and_two_slabs_of_different_lengths(law, signal):
    """With no signal, g has a wide posterior, and is tied to the size."""
    rng = np.random.default_rng(0)
    items, first, second = (
        np.array([2, 0, 1, 1, 2, 2, 3, 1]),
        *np.split(rng.normal(size=(30, 12)), [8], axis=1),
    )
    y = signal * first[:, 0] + rng.normal(size=30)
    with pm.Model():
        subset, g = dpp.LEnsemble("s", np.eye(4)), dpp.PriorOnG("g", law, 30)
        a = dpp.SpikeAndSlab("a", subset, pt.sqrt(g / 30), groups=items)
        b = dpp.SpikeAndSlab("b", subset, 0.05 + pt.log1p(g) / 50)
        pm.Normal("y", pm.Normal("intercept") + first @ a + second @ b, 1.0, observed=y)
        dpp.track_inclusion(subset)
        trace = sample(3000)
    logs, joint = np.arange(-14, 30, 0.25), []
    for row in all_indicators(4):
        g = np.exp(logs)[:, None, None]
        table = np.dstack(
            [
                np.sqrt(g / 30) * first * row[items],
                (0.05 + np.log1p(g) / 50) * second * row,
                np.ones((len(g), 30, 1)),
            ]
        )
        axes, singular, _ = np.linalg.svd(table, full_matrices=False)
        fits = (y @ axes) ** 2 * singular**2 / (1 + singular**2) - np.log1p(singular**2)
        joint.append(fits.sum(axis=1) / 2 + PRIORS[law](30).logpdf(np.exp(logs)) + logs)
    joint, posterior = special.softmax(joint), trace.posterior
    assert "diverging" not in trace.sample_stats
    assert_chain_matches(posterior["s"], joint.sum(axis=1), least_ess=1000)
    assert_mean_matches(np.log(posterior["g"]), joint.sum(axis=0) @ logs, least_ess=500)
    for item, chance in enumerate(joint.sum(axis=1) @ all_indicators(4)):
        assert_mean_matches(posterior["s_inclusion"][..., item], chance)


def many_levels(seed):
    """Of 25 levels, the last 12 have three rows each, and no event."""
    rng = np.random.default_rng(seed)
    level = np.repeat(range(25), [20] * 13 + [3] * 12)
    events = (rng.random(len(level)) < rng.uniform(0.2, 0.8, 25)[level]) & (level < 13)
    with pm.Model() as model:
        subset = dpp.LEnsemble("s", np.eye(1), include=[0])
        effects = np.eye(25)[level] @ dpp.SpikeAndSlab("beta", subset, 9.0 + seed, groups=[0] * 25)
        pm.Bernoulli("y", logit_p=effects, observed=events)
    return model


def test_many_separated_levels_mix_and_a_second_table_compiles_nothing():
    sample(2, tune=2, chains=1, model=many_levels(0))
    with event.install_recorder("numba:compile") as compilations:
        effects = sample(600, model=many_levels(1)).posterior["beta"].values
    assert not compilations.buffer
    grid = np.arange(-70, 10, 0.05)
    mean = special.softmax(3 * special.log_expit(-grid) - grid**2 / 200) @ grid
    assert_mean_matches(effects[..., 13:].mean(axis=-1), mean, least_ess=100)
    assert min(az.ess(effects[..., level]) for level in range(25)) > 100


def test_an_item_that_fits_only_far_out_is_proposed():
    """Five of its levels have no event. A parabola at 0 underrates it by a factor of 100,000."""
    level = np.repeat(range(10), 3)
    grid, events = np.arange(-200, 200, 0.05), (level >= 5) & (np.arange(30) % 3 == 0)
    prior = stats.norm.pdf(grid, 0, 30) * 0.05
    none, one = (8 * prior @ (special.expit(-grid) ** 2 * special.expit(s * grid)) for s in (-1, 1))
    with pm.Model():
        subset = dpp.LEnsemble("s", np.diag([none**-5, one**-5]))
        beta = dpp.SpikeAndSlab("beta", subset, 30.0, groups=np.arange(10) // 5)
        pm.Bernoulli("y", logit_p=np.eye(10)[level] @ beta, observed=events)
        draws = sample(2000).posterior["s"]
    assert_chain_matches(draws, np.full(4, 0.25), least_ess=300)


def test_correlated_columns_do_not_pass_for_separation():
    """Half of the draws would go to a stand-in that never fits, and tuning would ask for 5,000."""
    table, y = (part.to_numpy() for part in diabetes64())
    with pm.Model():
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", 0.1 * np.eye(64)))
        pm.Bernoulli("y", logit_p=pm.Normal("intercept", 0, 2.5) + table @ beta, observed=y > 0)
        stats = sample(200, tune=1000).sample_stats
    assert stats["subset_moves"].max() < 500
    assert stats["subset_acceptance"].mean() > 0.3


def test_a_parabola_that_peaks_halfway_out_does_not_pass_for_a_wall():
    """At ±1.6 each column is level on one side and falls on the other. Only the second stays so."""

    def terms(beta):
        value = -3 * (beta[0] - 0.8) ** 2 + 20 * special.log_expit(-beta[1])
        return value, np.array([[-6 * (beta[0] - 0.8), -20 * special.expit(beta[1])], [0, 0]])

    sigma = np.full(2, 2.0)
    expansion = StandIn(terms, np.zeros(2), np.empty((0, 0)), [sigma], None).expand(terms)
    assert_array_equal(level_sides(terms, expansion, sigma, np.zeros(2, bool)), [0, -1])


def test_every_chain_takes_in_a_factor_of_30_uneven_levels():
    """A chain without it has a wide slab, under which only the far-out stand-in can bring it in."""
    model = model_of(*CASES["logistic, 30 uneven levels"], seed=1)
    posterior = sample(300, model=model, random_seed=0).posterior
    assert posterior["s"][..., -1].mean("draw").min() > 0.99
    for draws in (posterior[name].values.astype(float) for name in "sb"):
        assert least_ess(draws, (draws != 0).mean(axis=(0, 1))) > 80
    assert az.ess(posterior["g"].values) > 80


def test_a_short_tuning_finds_the_width_that_such_a_factor_needs():
    """At the width that suits the other terms, its mode lies 5 nats below theirs."""
    model = model_of(*CASES["logistic, 30 uneven levels"], seed=1)
    with model:
        step, start = dpp.AddDeleteSwap(), model.initial_point(0)
    [block] = step._blocks
    start |= {"s": np.zeros(20, int), "g_log__": np.array(6.5)}
    block._correction.recentre(start, on_window=False)
    scores = []
    for members in np.array([0]), np.array([0, 19]):
        point = start | {"s": np.isin(range(20), members) * 1}
        best, missed = block._correction.optimum(np.random.default_rng(0), point, members)
        scores.append(missed + block._split.target(best).logp(Subsets.single(members))[0])
    assert scores[1] > scores[0] + 5
    assert best["g_log__"] < 5.5


def test_a_stand_in_is_smoothed_only_where_it_is_no_parabola():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(400, 6))
    beta = np.array([3.0, 3, 0, 0, 0, 0])
    signs, draws = np.sign(table @ beta), beta + 0.5 * rng.normal(size=(32, 6))

    def normal(at):
        return -np.square(table @ (at - beta)).sum() / 2, np.outer(
            [1, 0], table @ (beta - at) @ table
        )

    def logistic(at):
        fits = signs * (table @ at)
        return special.log_expit(fits).sum(), np.outer([1, 0], signs * special.expit(-fits) @ table)

    assert Smoothing.of(normal, draws, np.empty((0, 0)), 0.7).shrinkage == pytest.approx(1.0)
    smoothed = Smoothing.of(logistic, draws, np.empty((0, 0)), 1.0)(logistic)
    centre = draws.mean(axis=0)
    mean = np.mean([logistic(centre + 1.4 * (draw - centre))[1][0] for draw in draws], axis=0)
    errors = [np.linalg.norm(terms(centre)[1][0] - mean) for terms in (smoothed, logistic)]
    assert errors[0] < errors[1] / 2


def test_groups_in_forward_draws_and_their_checks():
    with pm.Model(coords={"term": ["dose", "level"], "column": ["b", "x", "c"]}) as model:
        subset = dpp.LEnsemble("s", np.eye(2), dims="term")
        groups = ["level", "dose", "level"]
        for options, message in [
            ({"sigma": [1, 2]}, "each of 3 coefficients"),
            ({"dims": "term"}, "`dims` has 2 entries for 3"),
        ]:
            with pytest.raises(ValueError, match=message):
                dpp.SpikeAndSlab("beta", subset, groups=groups, **options)
        beta = dpp.SpikeAndSlab("beta", subset, [1, 2, 3], groups=groups, dims="column")
    assert_array_equal(model["beta_items"].get_value(), [1, 0, 1])
    subsets, values = pm.draw([subset, beta], 500, 0, mode="FAST_COMPILE")
    assert_array_equal(values != 0, subsets[:, [1, 0, 1]])
    assert_mean_matches([values[:, 2] ** 2 - 9 * subsets[:, 1]], 0)


def test_a_dispersion_is_not_taken_for_a_baseline_rate():
    with pm.Model() as model:
        subset = dpp.LEnsemble("s", np.eye(2))
        beta, alpha = dpp.SpikeAndSlab("beta", subset, groups=ITEMS), pm.Exponential("alpha", 1)
        mu = pm.LogNormal("rate") * pt.exp(X @ beta)
        pm.NegativeBinomial("y", mu=mu, alpha=alpha, observed=COUNTS)
    companions = companions_of(model, [beta], subset)
    assert companions.hypers == [alpha]
    assert [part.value.name for part in companions.coordinates] == ["rate_log__"]


def test_the_functions_of_each_row():
    edges = [0, -3, 5e-324, 709, -720, 800, 1e305, np.inf, -np.inf, np.nan]
    values = np.concatenate([edges, RNG.normal(0, 50, 50), RNG.integers(0, 600, 500) + 0.3])
    with np.errstate(all="ignore"):
        assert_allclose(_exp_or_log(values, False), np.exp(values), rtol=1e-12)
        assert_allclose(_exp_or_log(values, True), np.log(values), rtol=1e-13)
    values = values[values != -np.inf]
    assert_allclose(_log_gamma(values, False)[3:], special.gammaln(values)[3:], rtol=1e-11)
