"""Chains on an unknown number of points, against priors, quadrature and sums over partitions."""

import logging
from functools import cache

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import pymc_dpp as dpp
from benchmarks.slots import numbers, on_slots, ranks, standardised
from pymc_dpp.points.mcmc.slots import MATCHED
from tests.cases import FULL, sized
from tests.oracles import assert_chain_matches, assert_mean_matches, sample
from tests.steps.test_latent_pattern import sensed

SIZES = np.array([0, 0.3, 0.4, 0.3])


def assert_number_matches(active, chances, least_ess=200):
    for k in np.flatnonzero(chances > 0.01):
        spread = np.sqrt(chances[k] * (1 - chances[k]))
        assert_mean_matches(
            active.sum(axis=-1) == k, chances[k], spread=spread, least_ess=least_ess
        )


def assert_like(draws, forward):
    """Against many independent draws, whose own error counts too."""
    error = np.hypot(float(az.mcse(draws)), forward.std() / np.sqrt(len(forward)))
    assert abs(draws.mean() - forward.mean()) < 4.5 * error < 0.3 * forward.std()


def test_no_data_return_the_prior():
    """On slots that differ and repel, with every law and kind of variable in one row."""
    _, arguments, law = sized(FULL, [1, 2, 0, 3, 2], exclude=[3])
    with pm.Model():
        active = dpp.LEnsemble("active", **arguments)
        reach, count = pm.LogNormal("reach", 0, 0.3), pt.maximum(active.sum(), 1)
        dpp.GaussianKDPP("cloud", active, [0], 1, 3 * reach / count)
        dpp.CircularEnsemble("angles", active)
        shares = dpp.JacobiEnsemble("shares", active, a=2)
        pm.Potential("nothing", 0 * pt.dot(active, pm.Gamma("mass", 2, reach, shape=6) + shares))
        draws = sample(1500, tune=150, step=dpp.BirthDeath(moves=400)).posterior
    used = draws["active"].values
    assert_chain_matches(used, law)
    assert_mean_matches(np.log(draws["reach"]) ** 2, 0.09)
    for rows in used, 1 - used:
        scaled = draws["mass"].values * draws["reach"].values[..., None]
        assert_mean_matches(((scaled - 2) * rows).sum(axis=-1), 0.0)
    assert_mean_matches(((draws["shares"].values - 2 / 3) * (1 - used)).sum(axis=-1), 0.0)
    # E |Σ exp(iθ)|² is 1 for any number of points. Independent ones would give that number.
    waves = abs((np.exp(1j * draws["angles"].values) * used).sum(axis=-1)) ** 2
    assert_mean_matches(waves, 1 - law[0])
    rng, forward = np.random.default_rng(0), []
    for k, reach in zip(used.sum(axis=-1).ravel()[::2], rng.lognormal(0, 0.3, 1500), strict=True):
        law_of_k = dpp.GaussianKDPP.frozen(max(k, 1), [0], 1, 3 * reach / max(k, 1))
        forward.append((k > 0) * (law_of_k.sample(random_seed=rng) ** 2).sum())
    assert_like((draws["cloud"].values[..., 0] ** 2 * used).sum(axis=-1), np.array(forward))


Y = np.array([-2.1, -1.7, -0.2, 0.1, 0.3, 1.9, 2.2, 2.3])


@cache
def mixture():
    with pm.Model() as model:
        active = dpp.LEnsemble("active", np.eye(5), size_prior=SIZES)
        means = dpp.GaussianKDPP("means", active, mu=[0], sigma=1.5, lengthscale=1)
        weights = pm.Gamma("weights", 1, 1, shape=5) * active
        sd = pm.LogNormal("sd", 0, 0.7, shape=5)
        pm.NormalMixture("y", weights / weights.sum(), means[:, 0], sd, observed=pm.Data("data", Y))
        return model, dpp.BirthDeath(moves=150)  # draws are then independent


@cache
def fitted():
    model, step = mixture()
    return sample(2500, model=model, step=step)


@cache
def by_partitions():
    """P(k | Y), from every allocation of the rows, with the means and widths on grids."""
    grid, (nodes, masses) = np.linspace(-7, 7, 141), special.roots_hermitenorm(60)
    rows = stats.norm.logpdf(Y[:, None, None], grid[:, None], np.exp(0.7 * nodes))
    groups = (np.arange(256)[:, None] >> np.arange(8)) & 1
    evidence = np.exp(np.tensordot(groups, rows, 1)) @ (masses / masses.sum())
    base, K = stats.norm.pdf(grid, 0, 1.5), np.exp(-((grid[:, None] - grid) ** 2) / 2)
    f = evidence * base

    def mean_gram(*parts):
        """Of the determinant times one function of each mean."""
        sums = [part.sum(axis=-1) for part in parts]
        if len(parts) == 1:
            return sums[0]
        if len(parts) == 2:
            return sums[0] * sums[1] - ((parts[0] @ K**2) * parts[1]).sum(axis=-1)
        pairs = sum(sums[i] * ((parts[i - 1] @ K**2) * parts[i - 2]).sum(axis=-1) for i in range(3))
        values, vectors = np.linalg.eigh(K)
        root = vectors[:, -40:] * np.sqrt(values[-40:].clip(0))
        a, b, c = (np.einsum("ni,ij,ik->njk", part, root, root, optimize=True) for part in parts)
        return sums[0] * sums[1] * sums[2] - pairs + 2 * np.einsum("njk,nkj->n", a @ b, c)

    chances = np.zeros(4)
    for k in 1, 2, 3:
        labels = np.array(list(np.ndindex((k,) * 8)))
        codes = [(labels == j) @ (1 << np.arange(8)) for j in range(k)]
        urn = np.prod([special.factorial(groups[code].sum(axis=1)) for code in codes], axis=0)
        total = urn @ mean_gram(*(f[code] for code in codes)) / mean_gram(*[base[None]] * k)[0]
        chances[k] = SIZES[k] * total * special.gamma(k) / special.gamma(k + 8)
    return chances / chances.sum()


def test_a_mixture_matches_the_sum_over_partitions():
    exact, active = by_partitions(), fitted().posterior["active"].values
    assert exact[1:].min() > 0.1
    assert_number_matches(active, exact, least_ess=1500)
    with pytest.raises(AssertionError):
        assert_number_matches(active, exact + np.array([0, 0.04, 0, -0.04]))


def test_splits_that_keep_the_variance_match_it_alone():
    """The variables on the slots are the means, the weights and the widths, in that order."""
    model, step = mixture()
    step.setup_chain(np.random.default_rng(0), 0, 4000)
    point = step.step(model.initial_point(0))[0]
    tuner, splits = step._blocks[0].get_state().tuner, np.zeros((4, 3))
    splits[1, MATCHED] = 1
    shares = np.array([0, 0.6, 0.4, 0])
    tuner.proposals = tuner.proposals._replace(shares=shares, splits=splits.ravel())
    active = [(point := step.step(point)[0])["active"] for _ in range(3000)]
    assert_number_matches(np.array([active]), by_partitions(), least_ess=700)


def test_a_bare_call_needs_no_other_step_and_passes_its_checks(caplog):
    with mixture()[0], caplog.at_level(logging.INFO, "pymc"):
        idata = pm.sample(500, tune=200, chains=4, cores=1, random_seed=0, progressbar=False)
    assert "NUTS" not in caplog.text
    assert not [record for record in caplog.records if "convergence" in record.name]
    assert not dpp.diagnose(idata)


def test_predictions_loo_and_fixed_slots():
    model, idata = mixture()[0], fitted().isel(draw=slice(None, None, 10))
    fast = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False, "model": model}
    with np.errstate(divide="ignore"):
        pm.compute_log_likelihood(idata, **fast)
        predicted = pm.sample_posterior_predictive(idata, random_seed=0, **fast)
    draws = idata.posterior
    weights = (draws["weights"].values * draws["active"].values)[..., None, :]
    means, sd = draws["means"].values[..., None, :, 0], draws["sd"].values[..., None, :]
    density = (weights * stats.norm.pdf(Y[:, None], means, sd)).sum(-1) / weights.sum(-1)
    assert_allclose(idata.log_likelihood["y"], np.log(density))
    centres = ((weights * means).sum(-1) / weights.sum(-1))[..., 0]
    assert_mean_matches(predicted.posterior_predictive["y"].values.mean(-1) - centres, 0.0)
    fixed = pm.do(model, {"active": np.array([1, 0, 1, 0, 0])})
    prior = pm.sample_prior_predictive(5, fixed, compile_kwargs=fast["compile_kwargs"]).prior
    assert prior["means"].shape == (1, 5, 5, 1)


@pytest.mark.parametrize(("build", "name"), [(mixture, "means"), (sensed, "x")])
def test_state_and_pickles_give_the_same_next_draws(build, name):
    model, step = build()
    step.setup_chain(np.random.default_rng(0), 40, 100)
    point = model.initial_point(0)
    for _ in range(30):
        point, _ = step.step(point)
    state, ends = step.sampling_state, []
    for stepper in step, step, cloudpickle.loads(cloudpickle.dumps(step)):
        stepper.sampling_state, end = state, point
        for _ in range(20):
            end, _ = stepper.step(end)
        ends.append(end[name])
    assert_array_equal(ends[0], ends[1])
    assert_array_equal(ends[0], ends[2])


def test_simulation_based_calibration():
    model, step = mixture()
    try:
        found = ranks(model, step, runs=25)
    finally:
        pm.set_data({"data": Y}, model=model)
    assert min(stats.kstest(values, "uniform").pvalue for values in found.values()) > 2e-3


def test_chains_from_one_and_from_fifteen_components_agree():
    y = standardised(np.random.default_rng(0).normal(6 * np.arange(8).repeat(25)))
    starts = [{"active": (np.arange(16) < k) * 1} for k in (1, 15)]
    k = numbers(sample(200, tune=150, model=on_slots(y, 16, 0.3, -2), initvals=starts))
    assert (k == 8).mean(axis=1).min() > 0.6
    assert abs(k[0].mean() - k[1].mean()) < 4.5 * np.hypot(*(az.mcse(one[None] * 1.0) for one in k))


def test_an_impossible_start_is_refused():
    model, step = mixture()
    with pytest.raises(ValueError, match="`initvals` of `active`"):
        sample(5, model=model, step=step, initvals={"active": np.ones(5, int)})


def test_a_slab_a_length_by_chance_and_nuts():
    """The sum of k standard Normals is seen with noise, so each number's evidence is Normal."""
    with pm.Model():
        active = dpp.LEnsemble("active", np.eye(4), size_prior=np.ones(4))
        x = dpp.LaguerreEnsemble("x", active)
        slab, seasons = dpp.SpikeAndSlab("slab", active), pm.Normal("seasons", 0, 0.25, shape=4)
        many = pm.Normal("many", 0, 0.1, shape=25)
        total = slab.sum() + pm.Normal("jumps", 0, 1, shape=4) @ active + seasons.sum() + many.sum()
        pm.Normal("y", total, 0.5, observed=2.0)
        pm.Potential("at least one", pt.log(pt.any(x * active > 0)))
        draws = sample(600, tune=150).posterior
    variances = 2 * np.arange(4) + 0.75
    chances = stats.norm.pdf(2, 0, np.sqrt(variances)) * [0, 1, 1, 1]
    chances /= chances.sum()
    assert_number_matches(draws["active"].values, chances)
    assert_mean_matches(draws["seasons"].values.sum(-1), chances @ (2 * 0.25 / variances))
    assert_mean_matches(draws["slab"].values.sum(-1), chances @ (2 * np.arange(4) / variances))
    assert_array_equal(draws["slab"] != 0, draws["active"])


def test_a_forgotten_mask_is_refused():
    with pm.Model():
        x = dpp.HermiteEnsemble("x", dpp.LEnsemble("active", np.eye(4), size_prior=[0, 1, 1]))
        pm.Normal("y", x.sum(), 1, observed=0.5)
        with pytest.raises(ValueError, match="rows of `x` whose slots are not in use"):
            sample(5)
        with pytest.raises(ValueError, match="moves only a free subset"):
            dpp.BirthDeath([pm.Normal("other")])


def test_a_free_k_leaves_the_slots_to_the_usual_steps():
    with pm.Model():
        active = dpp.KDPP("active", np.eye(4), pm.Categorical("k", SIZES))
        x = dpp.GaussianKDPP("x", active, [0], 1, 1e-3)  # so short that the points are independent
        pm.Normal("y", x[:, 0] @ active, 1, observed=3.0)
        idata = sample(1000, tune=200)
    assert "slot_moves" not in idata.sample_stats
    chances = SIZES * stats.norm.pdf(3, 0, np.sqrt(1 + np.arange(4)))
    assert_number_matches(idata.posterior["active"].values, chances / chances.sum())
