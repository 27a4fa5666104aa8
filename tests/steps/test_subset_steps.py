"""Chains against enumeration, alone and inside larger models."""

import pickle
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_array_equal
from pymc.distributions.distribution import _support_point
from pymc.exceptions import SamplingError
from pymc.logprob.abstract import _logprob
from pytensor.raise_op import CheckAndRaise
from scipy import stats

import pymc_dpp as dpp
from pymc_dpp.distributions.selection.dependants import DependantRV, register
from pymc_dpp.finite.mcmc.evidence import Evidence, Form
from pymc_dpp.kernels import LowRank
from pymc_dpp.linalg.minors import UnitMatrix
from pymc_dpp.steps.dependants.base import Dependant
from pymc_dpp.steps.subsets.split import has_fixed_size
from tests.cases import CASES, FULL, GRAM
from tests.oracles import (
    all_indicators,
    assert_chain_matches,
    assert_counts_match,
    assert_mean_matches,
    codes,
    ensemble_law,
    inclusion,
    sample,
    tilt,
)
from tests.steps.parallel import assert_same_in_parallel

ROWS = all_indicators(6)
WEIGHTS = np.array([1.0, -1.5, 0.5, 2.0, -0.5, 1.0])


def moving(*subsets, moves=50):
    """Steps with enough moves for six items. Tuning would make more, since they are cheap."""
    kinds = (dpp.BasisExchange if has_fixed_size(one) else dpp.AddDeleteSwap for one in subsets)
    return [kind([one], moves=moves) for kind, one in zip(kinds, subsets, strict=True)]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("by_moves")
def test_prior_alone(name):
    distribution, arguments, law = CASES[name]
    with pm.Model():
        distribution("s", **arguments)
        assert_chain_matches(sample(8000).posterior["s"], law)


@pytest.mark.parametrize(
    "name",
    [
        "L",
        "L conditioned",
        "L singular",
        "L identity",
        "L lazy",
        "sized conditioned",
        "k lazy",
        "k conditioned",
        "k graded singular",
        "k nugget",
        "projection",
        "K",
        "K with 0 and 1",
        "K sure item",
        "K projection",
        "general L",
        "general L skew",
        "general k",
        "general K complex",
        "general K with 0 and 1",
        "extended",
        "extended cubic",
    ],
)
def test_observed_child(name):
    distribution, arguments, law = CASES[name]
    rows = all_indicators(n_items := len(law).bit_length() - 1)
    with pm.Model():
        subset = distribution("s", **arguments)
        pm.Normal("y", subset @ WEIGHTS[:n_items], 0.7, observed=[1.2, 2.0])
        draws = sample(8000, tune=50, step=moving(subset)).posterior["s"]
    log_likelihood = stats.norm.logpdf([[1.2], [2.0]], rows @ WEIGHTS[:n_items], 0.7).sum(axis=0)
    assert_chain_matches(draws, tilt(law, log_likelihood))


@pytest.mark.usefixtures("by_moves")
def test_the_check_rejects_a_slightly_wrong_chain():
    with pm.Model():
        dpp.LEnsemble("s", FULL, scale=1.15)
        draws = sample(8000).posterior["s"]
    with pytest.raises(AssertionError):
        assert_chain_matches(draws, CASES["L"].law)


def test_one_move_a_draw_is_not_periodic():
    with pm.Model():
        subset = dpp.LEnsemble("s", np.eye(2))
        result = sample(8000, step=dpp.AddDeleteSwap([subset], moves=1))
    assert (result.sample_stats["subset_moves"] == 1).all()
    assert_chain_matches(result.posterior["s"][:, ::2], np.full(4, 0.25))


def test_latent_child():
    with pm.Model():
        subset = dpp.KDPP("s", FULL, 2)
        latent = pm.Normal("z", subset @ WEIGHTS, 1.0)
        pm.Normal("y", latent, 1.0, observed=2.5)
        draws = sample(step=moving(subset)).posterior["s"]
    evidence = stats.norm.logpdf(2.5, ROWS @ WEIGHTS, np.sqrt(2))
    assert_chain_matches(draws, tilt(ensemble_law(FULL, k=2), evidence))


@pytest.mark.parametrize(
    "log_weight",
    [
        lambda s, where, equal: where(equal(s[..., 0], s[..., 1]), 0.0, -np.inf),
        lambda s, where, equal: where(equal(s.sum(axis=-1) % 3, 0), 0.0, -np.inf),
        lambda s, where, equal: where(s.sum(axis=-1) >= 5, 0.0, np.nan),
    ],
    ids=["a pair goes together", "gaps in the size", "NaN at the start"],
)
def test_potentials_that_cut_the_support(log_weight):
    with pm.Model():
        pm.Normal("before")  # NUTS must not see the forbidden start
        pm.Potential("rule", log_weight(dpp.LEnsemble("s", FULL), pt.switch, pt.eq))
        draws = sample(3000).posterior["s"]
    log_weights = np.nan_to_num(log_weight(ROWS, np.where, np.equal), nan=-np.inf, neginf=-np.inf)
    assert_chain_matches(draws, tilt(CASES["L"].law, log_weights))


@pytest.mark.parametrize("n_items", [12, 450])
@pytest.mark.parametrize("singly", [False, True])
def test_a_term_that_exists_only_at_the_fixed_size(singly, n_items):
    """Tuning also tries the term on subsets of other sizes."""
    places = np.linspace(0, 5, n_items)
    with pm.Model():
        chosen = pt.as_tensor(places)[dpp.KDPP("s", np.eye(n_items), 2).nonzero()[0]]
        mean = pt.stack([chosen[0], chosen[1]]) if singly else chosen
        pm.Normal("y", mean, 1.0, observed=[1.0, 2.0])
        draws = sample(500, tune=50).posterior["s"].values
    law = np.triu(np.outer(stats.norm.pdf(places, 1), stats.norm.pdf(places, 2)), 1)
    assert_mean_matches(draws @ places, (law * (places[:, None] + places)).sum() / law.sum())


def test_a_likelihood_that_cancels_a_strong_prior():
    with pm.Model():
        pm.Potential("lift", 40.0 * dpp.LEnsemble("s", FULL, scale=np.exp(-40)).sum())
        assert_chain_matches(sample().posterior["s"], CASES["L"].law)


@cache
def hierarchical_fit():
    with pm.Model() as model:
        rho = pm.Categorical("rho", [1, 1, 1] / np.float64(3))
        shift = pm.Bernoulli("shift", 0.5)
        subset = dpp.LEnsemble("s", GRAM + pt.as_tensor([0.1, 1, 4])[rho] * np.eye(6))
        pm.Normal("y", subset @ WEIGHTS + shift, 0.7, observed=2.8)
        return model, sample().posterior


def test_hyperparameters_in_sequence():
    priors = np.array([ensemble_law(GRAM + nugget * np.eye(6)) for nugget in (0.1, 1, 4)])
    joint = priors[:, None] * stats.norm.pdf(2.8, ROWS @ WEIGHTS + [[0], [1]], 0.7)
    joint, posterior = joint / joint.sum(), hierarchical_fit()[1]
    assert_chain_matches(posterior["s"], joint.sum(axis=(0, 1)))
    assert_mean_matches(posterior["rho"] == 0, joint[0].sum())
    assert_mean_matches(posterior["shift"], joint[:, 1].sum())


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_hyperparameters_in_parallel(context):
    model, posterior = hierarchical_fit()
    assert_same_in_parallel(posterior, model=model, mp_ctx=context)


def test_a_continuous_scale():
    with pm.Model():
        log_scale = pm.Normal("log_scale")
        subset = dpp.LEnsemble("s", FULL, scale=pt.exp(log_scale))
        pm.Poisson("y", 0.5 + subset.sum(), observed=[5, 6])
        posterior = sample(2500, step=moving(subset)).posterior
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    likelihood = stats.poisson.pmf([[5], [6]], 0.5 + ROWS.sum(axis=1)).prod(axis=0)
    joint = np.array([ensemble_law(FULL, scale=np.exp(x)) for x in nodes]) * likelihood
    joint *= weights[:, None] / (weights @ joint).sum()
    assert_chain_matches(posterior["s"], joint.sum(axis=0))
    assert_mean_matches(posterior["log_scale"], nodes @ joint.sum(axis=1))


def test_several_subsets_that_interact():
    with pm.Model():
        first, second = dpp.LEnsemble("a", FULL), dpp.KDPP("b", FULL, 2)
        third = dpp.LEnsemble("c", np.eye(6), quality=0.5 + second)
        pm.Potential("apart", -1.5 * (first @ second) + third[0])
        posterior = sample(2500, step=moving(first, second, third)).posterior
    third_weight = [ensemble_law(np.eye(6), quality=0.5 + row) @ np.exp(ROWS[:, 0]) for row in ROWS]
    joint = np.outer(CASES["L"].law, ensemble_law(FULL, k=2) * third_weight)
    joint *= np.exp(-1.5 * ROWS @ ROWS.T)
    assert_chain_matches(posterior["a"], joint.sum(axis=1) / joint.sum())
    assert_chain_matches(posterior["b"], joint.sum(axis=0) / joint.sum())


def test_a_batch_of_subsets():
    with pm.Model():
        subsets = dpp.KDPP("s", FULL, [2, 3])
        pm.Potential("disjoint", pt.switch(subsets[0] @ subsets[1] > 0, -np.inf, 0.0))
        draws = sample(step=moving(subsets)).posterior["s"].values
    joint = np.outer(ensemble_law(FULL, k=2), ensemble_law(FULL, k=3)) * (ROWS @ ROWS.T == 0)
    assert_chain_matches(draws[:, :, 0], joint.sum(axis=1) / joint.sum())
    assert_chain_matches(draws[:, :, 1], joint.sum(axis=0) / joint.sum())


@pytest.mark.parametrize("options", [{"k": 6}, {"scale": 0.004}])
def test_many_items_are_visited_in_random_pools(options):
    """A Potential that is linear in the indicators is a change of quality, so the law is known."""
    rng = np.random.default_rng(0)
    kernel, boost = LowRank(rng.normal(size=(900, 8))), np.zeros(900)
    boost[:12] = np.linspace(2, 6, 12)
    distribution = dpp.KDPP if "k" in options else dpp.LEnsemble
    with pm.Model():
        subset = distribution("s", kernel, include=[20], **options)
        pm.Potential("boost", subset @ boost)
        draws = sample(2000, tune=100, step=moving(subset, moves=400)).posterior["s"].values
    exact = distribution.frozen(kernel, include=[20], quality=np.exp(boost / 2), **options)
    expected = exact.inclusion_probabilities()
    assert draws[..., 20].all()
    for items in [*np.arange(4, 12)[:, None], np.arange(21, 400), np.arange(400, 900)]:
        assert_mean_matches(draws[..., items].sum(axis=-1), expected[items].sum())


@pytest.mark.usefixtures("by_moves")
def test_tiny_minors_start_and_mix():
    features = np.random.default_rng(0).normal(size=(150, 4))
    L = features @ features.T + 0.05 * np.eye(150)
    with pm.Model():
        dpp.KDPP("s", L, 25)
        draws = sample(1000).posterior["s"].values
    for item, expected in enumerate(dpp.KDPP.frozen(L, 25).inclusion_probabilities()):
        assert_mean_matches(draws[..., item], expected, least_ess=600)


@pytest.mark.parametrize("k", [10, 17, 19])
@pytest.mark.usefixtures("by_moves")
def test_a_long_chain_on_a_nearly_singular_kernel(k):
    points = np.linspace(0, 1, 200)
    L = np.exp(-((points[:, None] - points) ** 2) / (2 * 0.2**2))
    exact = dpp.KDPP.frozen(L, k)
    with pm.Model():
        dpp.KDPP("s", L, k)
        draws = sample(2000).posterior["s"].values
    assert np.isfinite(exact.logp(list(draws.reshape(-1, 200) == 1))).all()
    for items in np.arange(200).reshape(20, 10):
        assert_mean_matches(
            draws[..., items].sum(axis=-1), exact.inclusion_probabilities()[items].sum()
        )


@pytest.mark.usefixtures("by_moves")
def test_a_large_uniform_k_dpp():
    with pm.Model():
        dpp.KDPP("s", 10 * np.eye(2000), 300)
        draws = sample(200, tune=50).posterior["s"].values
    assert (draws.sum(axis=-1) == 300).all()
    assert_mean_matches(draws[..., :500].sum(axis=-1), 75, least_ess=100)


def test_a_seed_fixes_the_result_on_any_number_of_cores():
    with pm.Model():
        pm.Potential("tilt", dpp.LEnsemble("s", FULL) @ WEIGHTS)
        step = dpp.AddDeleteSwap()
        runs = [sample(100, step=step, cores=cores).posterior["s"] for cores in (1, 1, 2)]
        other = sample(100, step=step, random_seed=2).posterior["s"]
    assert_array_equal(runs[0], runs[1])
    assert_array_equal(runs[0], runs[2])
    assert (runs[0][0] != runs[0][1]).any()
    assert (runs[0] != other).any()


def test_a_step_sees_new_data():
    with pm.Model():
        subset = dpp.LEnsemble("s", pm.Data("L", GRAM))
        pm.Potential("tilt", subset @ pm.Data("weights", WEIGHTS))
        step = dpp.AddDeleteSwap([subset])
        sample(50, step=step)
        pm.set_data({"L": FULL, "weights": -WEIGHTS})
        draws = sample(step=step).posterior["s"]
    assert_chain_matches(draws, tilt(CASES["L"].law, -ROWS @ WEIGHTS))


@pytest.mark.usefixtures("by_moves")
def test_a_bare_sample_chooses_the_steps_and_reports(caplog, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pm.Model(), caplog.at_level("INFO", "pymc"):
        dpp.LEnsemble("free", FULL)
        dpp.ProjectionDPP("fixed", GRAM)
        result = pm.sample(100, tune=50, cores=1, random_seed=0)
    assert "AddDeleteSwap: [free]" in caplog.text
    assert "BasisExchange: [fixed]" in caplog.text
    shown = capsys.readouterr().out
    assert "Accept" in shown
    assert "Size" in shown
    sizes = sum(result.posterior[name].values.sum(axis=-1) for name in ("free", "fixed"))
    assert_array_equal(result.sample_stats["subset_size"].values.sum(axis=-1), sizes)
    assert 0.1 < result.sample_stats["subset_acceptance"].mean() < 1


@pytest.mark.parametrize(
    "start", [[1, 1, 1, 0, 0, 0], [1, 0, 0, 0, 1, 0], [2, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 1]]
)
def test_initvals_of_probability_zero(start):
    with pm.Model():
        pm.Potential("rule", pt.switch(dpp.KDPP("s", GRAM, 2)[5], -np.inf, 0.0))
        with pytest.raises(SamplingError, match="`initvals` of `s`"):
            sample(10, initvals={"s": np.array(start)})


def test_a_model_that_allows_no_subset():
    with pm.Model():
        pm.Potential("rule", pt.switch(dpp.KDPP("s", FULL, 2).sum() > 2, 0.0, -np.inf))
        with pytest.raises(SamplingError, match="No value of `s`"):
            sample(10)


def test_an_exception_in_the_model_reaches_the_user():
    with pm.Model():
        subset = dpp.LEnsemble("s", FULL)
        pm.Potential(
            "rule", CheckAndRaise(ArithmeticError, "full")(subset[0] * 1.0, subset.sum() < 6)
        )
        with pytest.raises(ArithmeticError, match="full"):
            sample()


def test_what_cannot_be_sampled_is_refused():
    with pm.Model():
        subset, other = dpp.LEnsemble("s", FULL), pm.Normal("x")
        with pytest.raises(ValueError, match="Use AddDeleteSwap"):
            dpp.BasisExchange([subset])
        with pytest.raises(ValueError, match="`vars` holds `x`"):
            dpp.AddDeleteSwap([other])
        with pytest.raises(ValueError, match="`moves`"):
            dpp.AddDeleteSwap([subset], moves=0)
        with pytest.raises(TypeError, match="It takes vars, moves"):
            dpp.AddDeleteSwap([subset], steps=3)


def test_a_random_size():
    prior = np.array([0.1, 0.2, 0.3, 0.4])
    with pm.Model():
        k = pm.Categorical("k", prior)
        pm.Normal("y", dpp.KDPP("s", FULL, k) @ WEIGHTS + k, 1.0, observed=2.0)
        posterior = sample(add_delete_swap={"moves": 50}).posterior
    law = sum(chance * ensemble_law(FULL, k=size) for size, chance in enumerate(prior))
    law = tilt(law, stats.norm.logpdf(2.0, ROWS @ WEIGHTS + ROWS.sum(axis=1)))
    assert_chain_matches(posterior["s"], law)
    assert_mean_matches(posterior["k"], inclusion(law).sum())


def test_a_size_that_cannot_move_with_its_subset_is_refused():
    with pm.Model():
        dpp.KDPP("s", FULL, 1 + pm.Binomial("extra", 2, 0.5))
        with pytest.raises(NotImplementedError, match="`k` of the unobserved `s`"):
            sample(10)


def test_an_observed_size_repairs_the_start_before_nuts():
    with pm.Model() as model:
        dpp.KDPP("s", FULL * pm.HalfNormal("scale"), pm.Binomial("k", 6, 0.1))
    draws = sample(2000, model=pm.observe(model, {"k": 3})).posterior["s"]
    assert_chain_matches(draws, CASES["k"].law)


def test_a_free_k_gets_no_step_of_its_own():
    with pm.Model() as model:
        dpp.KDPP("s", FULL, pm.Binomial("k", 6, 0.3))
    assert list(pm.sampling.mcmc.assign_step_methods(model)[1]) == [dpp.AddDeleteSwap]


@pytest.mark.parametrize("name", ["L conditioned", "k conditioned", "general K complex"])
def test_a_subset_on_which_nothing_depends_is_drawn_exactly(name):
    distribution, arguments, law = CASES[name]
    with pm.Model():
        distribution("s", **arguments)
        result = sample()
    assert (result.sample_stats["subset_moves"] == 1).all()
    assert_counts_match(codes(result.posterior["s"]), law)


def test_tuning_counts_what_other_terms_cost():
    def moves(n_rows):
        X = np.random.default_rng(0).normal(size=(n_rows, 40))
        with pm.Model():
            subset = dpp.LEnsemble("s", np.eye(40))
            pm.Bernoulli("y", logit_p=pm.Data("X", X) @ subset, observed=X[:, :5].sum(axis=1) > 0)
            return sample(2, tune=60, chains=1).sample_stats["subset_moves"].max().item()

    assert moves(8000) < min(moves(400) / 10, 20)


def slab_beside_nuts():
    beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", FULL))
    pm.Normal("y", pm.Normal("a") + GRAM @ beta, pm.HalfNormal("noise"), observed=WEIGHTS)


def regression():
    dpp.LinearRegression("y", FULL[:, :4], dpp.LEnsemble("s", np.eye(4)), observed=WEIGHTS)


@pytest.mark.parametrize("build", [slab_beside_nuts, regression])
def test_restoring_the_sampling_state_gives_the_same_draws(build):
    def advance(step, point, count):
        return [point := step.step(point)[0] for _ in range(count)]

    with pm.Model() as model:
        build()
        step, start = dpp.AddDeleteSwap(), model.initial_point(0)
    for elapsed in (5, 70):  # within tuning, and after it
        step.setup_chain(np.random.default_rng(0), 60, 100)
        point = advance(step, start, elapsed)[-1]
        state = pickle.loads(pickle.dumps(step.sampling_state))
        first = advance(step, point, 40)
        step.setup_chain(np.random.default_rng(1), 0, 10)
        step.sampling_state = state
        np.testing.assert_equal(advance(step, point, 40), first)


def test_what_hangs_on_a_subset_registers_itself():
    """Marks that are Normal(0, 1) inside the subset, each seen with noise 1."""

    class MarkRV(DependantRV):
        name, signature = "Mark", "(m),(m)->(m)"

        def draw(self, rng, size, subset, seen):
            return subset * rng.standard_normal(len(subset))

    @_logprob.register(MarkRV)
    def logp(op, values, rng, size, subset, seen, **_):
        return -(subset * (values[0] ** 2 + np.log(2 * np.pi)) + (seen - values[0]) ** 2).sum() / 2

    _support_point.register(MarkRV)(lambda op, rv, rng, size, subset, seen: pt.zeros(6))

    def model():
        with pm.Model() as model:
            register(model, MarkRV(), "marks", dpp.LEnsemble("s", FULL), WEIGHTS)
        return model

    with pytest.raises(TypeError, match="No `Dependant` is registered"):
        sample(model=model())

    class Marks(Dependant, ops=[MarkRV]):
        identity = UnitMatrix(np.empty((6, 0)), True)
        pieces = (Evidence(identity, Form(linear=0.25), 6, -np.log(2) / 2, WEIGHTS),)

        def evidence(self, point, trust):
            return self.pieces

        def draw(self, rng, subsets):
            inside = subsets.to_indicators(6)
            return {"marks": inside * rng.normal(WEIGHTS / 2, 0.5**0.5, inside.shape)}

    posterior = sample(model=model()).posterior
    law = tilt(
        CASES["L"].law, ROWS @ (stats.norm.logpdf(WEIGHTS, 0, 2**0.5) - stats.norm.logpdf(WEIGHTS))
    )
    assert_chain_matches(posterior["s"], law)
    assert_mean_matches(posterior["marks"][..., 3], inclusion(law)[3])
