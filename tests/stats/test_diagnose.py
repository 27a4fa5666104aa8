import logging

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pymc.stats.convergence import run_convergence_checks

import pymc_dpp as dpp
from pymc_dpp.stats.after_sampling import convergence_warnings
from pymc_dpp.steps.subsets.search import Search
from tests.oracles import sample
from tests.traces import fitted, sticky, trace_of

MIXED = np.array([1, 1, 0, 0, 0.999, 0.9, 0.5, 0.5, 0.3, 0.1, *np.geomspace(1e-4, 0.02, 60)])


def failed_checks(trace, **options):
    verdict, details = dpp.diagnose(trace, return_diagnostics=True, **options)
    [checks] = details["subsets"].values()
    assert verdict or not checks
    return checks


def shifted(first, others=0.5):
    """Chain 0 has its own probabilities for two items."""
    inclusion = np.tile(MIXED, (4, 1))
    inclusion[0, 6:8], inclusion[1:, 6:8] = first, others
    return inclusion


def one_frozen(rng):
    rows = sticky(rng, MIXED)
    rows[2] = rows[2, 0]
    return rows


def drifting_size(rng):
    """Each item mixes well, but they all follow one slow tide."""
    tide = 0.01 + 0.02 * sticky(rng, [0.5], refresh=0.01)
    return rng.random((4, 1000, 300)) < tide


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: sticky(rng, MIXED),
        lambda rng: sticky(rng, MIXED, chains=2),
        lambda rng: sticky(rng, MIXED, refresh=np.where(MIXED < 0.003, 0.1, 0.8)),
        lambda rng: sticky(rng, [1, 1, 0, 0, 0.002]),
    ],
    ids=["four chains", "two chains", "rare items in bursts", "nearly one subset"],
)
def test_sound_chains_seldom_raise_an_alarm(make):
    traces = (trace_of(make(np.random.default_rng(seed))) for seed in range(50))
    assert sum(map(dpp.diagnose, traces)) <= 1


@pytest.mark.parametrize(
    ("make", "check"),
    [
        (lambda rng: sticky(rng, MIXED, refresh=0), "frozen"),
        (lambda rng: sticky(rng, [1, 0, 1]), "frozen"),
        (one_frozen, "frozen"),
        (
            lambda rng: sticky(rng, shifted([1.0, 0.0], [0.0, 1.0])),
            "modes",
        ),
        (lambda rng: sticky(rng, shifted([0.65, 0.35])), "disagreement"),
        (drifting_size, "size"),
        (lambda rng: sticky(rng, MIXED, refresh=np.where(MIXED == 0.3, 0.02, 0.8)), "items"),
    ],
)
def test_faults_are_caught(make, check):
    for seed in range(15):
        assert check in failed_checks(trace_of(make(np.random.default_rng(seed))))


def test_the_report_names_culprits_and_a_remedy(capsys):
    rows = sticky(np.random.default_rng(0), [[0.02, 0.98, 0.5]] + [[0.98, 0.02, 0.5]] * 3)
    assert sorted(failed_checks(trace_of(rows, ["left", "right", "fine"]))["modes"]) == [
        "left",
        "right",
    ]
    report = " ".join(capsys.readouterr().out.split())
    assert "different modes" in report
    assert "in chain 0" in report
    assert "more `moves`" in report
    assert failed_checks(trace_of(one_frozen(np.random.default_rng(0))))["frozen"] == [2]


def test_a_real_run_passes_and_can_be_silent(capsys):
    assert dpp.diagnose(fitted(), show_diagnostics=False) is False
    assert not capsys.readouterr().out
    assert not dpp.diagnose(fitted(), var_names="s")
    assert "no problems" in capsys.readouterr().out
    assert "size" in failed_checks(fitted(), ess_threshold=10**5)


def test_one_chain_and_a_few_draws_prove_nothing(capsys):
    assert dpp.diagnose(fitted(), coords={"chain": 0})
    assert "only one chain" in capsys.readouterr().out
    assert "short" in failed_checks(fitted(), coords={"draw": [0, 1]})


def test_constant_items_alone_are_not_a_frozen_chain():
    trace = trace_of(sticky(np.random.default_rng(0), MIXED))
    assert not dpp.diagnose(trace, coords={"item": [0, 2]})


def test_coefficients_other_variables_and_divergences(capsys):
    rng = np.random.default_rng(0)
    rows, walk = sticky(rng, [1, 0.5]), rng.normal(size=(4, 1000, 2)).cumsum(axis=1)
    assert failed_checks(trace_of(rows, beta=rows * walk))["coefficients"][0] == 0
    assert not dpp.diagnose(trace_of(rows, cost=rows * [0.1, 0.7]))
    assert dpp.diagnose(trace_of(rows, sigma=walk[..., 0]))
    assert "sigma" in capsys.readouterr().out
    trace = trace_of(rows)
    trace["sample_stats"] = (trace.posterior["s"][..., 1] == 1).to_dataset(name="diverging")
    assert dpp.diagnose(trace)
    assert "divergence" in capsys.readouterr().out


def test_chains_that_meet_in_one_subset_are_not_stuck():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 12))
    with pm.Model():
        subset = dpp.KDPP("s", dpp.kernels.correlation(X), 2)
        dpp.LinearRegression("y", X, subset, observed=X[:, :2] @ [9, 9] + rng.normal(size=100))
        trace = sample(500)
        assert len(dpp.top_subsets(trace)) == 1
        assert not dpp.diagnose(trace)
        assert "frozen" in failed_checks(sample(500, initvals={"s": np.arange(12) < 2}))


def test_the_check_after_sampling_knows_subsets(caplog, monkeypatch):
    options = {"chains": 4, "cores": 1, "random_seed": 0, "progressbar": False}
    with caplog.at_level(logging.INFO, "pymc"), pm.Model():
        subset = dpp.LEnsemble("s", np.diag([1, 1, *[1e-3] * 40]), include=[0])
        dpp.SpikeAndSlab("beta", subset)
        pm.sample(500, tune=100, **options)
    assert not [record for record in caplog.records if "convergence" in record.name]
    # The search would find both wells, and let the chains cross.
    monkeypatch.setattr(Search, "run", lambda self, rng, point, *_: point)
    with pm.Model():
        subset = dpp.KDPP("s", np.eye(30), 15)
        pm.Potential("two wells", 50.0 * (subset[:15].sum() - 7.5) ** 2)
        pm.Normal("other")
        starts = [{"s": np.arange(30) < 15}, {"s": np.arange(30) >= 15}] * 2
        pm.sample(200, tune=100, initvals=starts, **options)
    assert "Subset `s`: The chains are in different modes" in caplog.text


@pytest.mark.parametrize("kept", [["size"], ["doubled"]])
def test_the_check_after_sampling_needs_no_free_variable(kept, caplog):
    options = {"chains": 4, "cores": 1, "random_seed": 0, "progressbar": False}
    with caplog.at_level(logging.INFO, "pymc"), pm.Model() as model:
        subset = dpp.LEnsemble("s", np.diag([1, 1, *[1e-3] * 40]), include=[0])
        pm.Deterministic("doubled", 2 * dpp.SpikeAndSlab("beta", subset))
        pm.Deterministic("size", subset.sum())
        trace = pm.sample(300, tune=20, var_names=kept, **options)
    said = [record.message for record in caplog.records if "convergence" in record.name]
    assert said == ["Subset `s` was not checked. For that, add it to `var_names`."]
    if kept == ["size"]:
        trace["posterior"]["size"] = trace.posterior["size"] + trace.posterior["chain"]
        assert "rhat" in convergence_warnings(run_convergence_checks, trace, model)[0].message


def with_stats(**stats):
    trace = trace_of(sticky(np.random.default_rng(0), [0.5, 0.3]))
    variables = {name: (("chain", "draw"), values) for name, values in stats.items()}
    trace["sample_stats"] = xr.Dataset(
        variables, trace.posterior["s"][..., 0].drop_vars("item").coords
    )
    return trace


NOISE = np.random.default_rng(1).normal(size=(4, 1000))


@pytest.mark.parametrize("prefixes", [[""], ["sampler_1__"], ["sampler_1__", "sampler_12__"]])
@pytest.mark.parametrize(
    ("name", "sound", "faulty"),
    [
        ("diverging", NOISE > 9, NOISE > 2),
        ("reached_max_treedepth", NOISE > 9, NOISE > 2),
        ("energy", NOISE, NOISE.cumsum(axis=1)),
    ],
)
def test_the_statistics_of_nuts_under_any_of_their_names(prefixes, name, sound, faulty):
    stats = {prefix + name: sound for prefix in prefixes}
    assert not dpp.diagnose(with_stats(**stats))
    assert dpp.diagnose(with_stats(**stats | {prefixes[-1] + name: faulty}))


@pytest.mark.parametrize("name", ["s_missed_odds", "sampler_0__s_missed_odds"])
def test_a_mode_that_the_search_met_and_a_chain_did_not(name, capsys):
    odds = np.full((4, 1000), 0.05)
    odds[:, :900] = 1e6  # until the chains found it
    assert not dpp.diagnose(with_stats(**{name: odds}))
    odds[1, 900:], odds[3, 900:] = 0.2, np.inf
    assert failed_checks(with_stats(**{name: odds})) == {"missed": [1, 3]}
    assert "met a mode that chains [1, 3] do not visit" in capsys.readouterr().out
    assert not dpp.diagnose(with_stats(**{name: odds}), coords={"chain": [0, 2]})


def test_each_limit_and_remedy_is_said_once(capsys):
    trace = trace_of(drifting_size(np.random.default_rng(0)), sigma=NOISE.cumsum(axis=1))
    trace["sample_stats"] = xr.Dataset({"subset_moves": (("chain", "draw"), np.full((4, 1000), 7))})
    dpp.diagnose(trace, rhat_max=50)
    report = " ".join(capsys.readouterr().out.split())
    assert report.count('add_delete_swap={"moves": 28}') == report.count("`sigma`") == 1
    assert "The size mixes slowly: its ESS is" in report
    assert "R-hat" not in report
    dpp.diagnose(trace, coords={"draw": range(50)}, ess_threshold=10**4, var_names="s")
    assert capsys.readouterr().out.endswith("  Draw more.\n")


def test_the_step_in_the_remedy_follows_the_model_and_not_the_stuck_draws(capsys):
    with pm.Model():
        subset = dpp.LEnsemble("s", np.diag([1e12, 1e12, 1e-12]))
        trace = sample(100, initvals={subset: np.array([1, 1, 0])})
    assert dpp.diagnose(trace)
    assert "add_delete_swap={" in capsys.readouterr().out


def on_slots(numbers, n_slots=6, offsets=0.0):
    """Each chain keeps its points in slots of its own, and spare rows wander."""
    rng = np.random.default_rng(0)
    order = np.array([rng.permutation(n_slots) for _ in numbers])[:, None]
    used = (order < numbers[..., None]).astype(int)
    noise = rng.normal(size=used.shape)
    means = np.where(used, 10 * order + noise + offsets, noise.cumsum(axis=1))
    first = np.argmin(order, axis=-1)[..., None] + np.zeros((*numbers.shape, 9), int)
    trace = trace_of(used, means=means)
    trace["posterior"]["z"] = xr.DataArray(first, dims=["chain", "draw", "row"])
    stats = {"s_spare_slots": n_slots - numbers * 1.0, "s_from_start": abs(numbers - 2)}
    trace["sample_stats"] = xr.Dataset({k: (("chain", "draw"), v) for k, v in stats.items()})
    return trace


def test_slots_are_judged_without_their_numbering(capsys):
    numbers = np.random.default_rng(1).integers(2, 5, (4, 1000))
    assert not dpp.diagnose(on_slots(numbers))
    assert not dpp.diagnose(on_slots(np.full((4, 1000), 3)))
    assert "frozen" in failed_checks(on_slots(np.full((4, 1000), 2)))
    assert failed_checks(on_slots(numbers * 0 + [[3], [3], [3], [4]]))["modes"] == [3, 4]
    assert list(failed_checks(on_slots(numbers, n_slots=4))) == ["slots"]
    assert "presses against the last slot" in capsys.readouterr().out
    assert dpp.diagnose(on_slots(numbers, offsets=np.arange(4)[:, None, None]))
    assert "`means`" in capsys.readouterr().out
