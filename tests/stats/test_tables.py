import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from pymc.backends.zarr import ZarrTrace

import pymc_dpp as dpp
from tests.oracles import all_indicators, inclusion, sample
from tests.traces import LABELS, POSTERIOR, PRIOR, fitted, regression, sticky, trace_of

ROWS = all_indicators(6)


def assert_within_error(table, column, expected, error="mcse"):
    assert (np.abs(table[column] - expected) <= 4.5 * table[error]).all()


def test_summary_matches_enumeration():
    table = dpp.summary(fitted())
    assert table["inclusion"].is_monotonic_decreasing
    table, after, before = table.loc[LABELS], inclusion(POSTERIOR), inclusion(PRIOR)
    assert_within_error(table, "inclusion", after)
    assert_allclose(table["prior_inclusion"], before, atol=4.5 * 0.5 / 4000**0.5)
    factors = after / (1 - after) * (1 - before) / before
    assert_within_error(table, "bayes_factor", factors, "mcse_bayes_factor")
    assert (table["mcse_bayes_factor"] < 0.1 * factors).all()


def test_summary_matches_arviz_on_items_that_move():
    theirs = az.summary(fitted(), var_names=["s"], round_to="none").astype(float)
    ours = dpp.summary(fitted()).loc[LABELS, ["inclusion", "mcse", "ess", "r_hat"]]
    assert_allclose(ours, theirs[["mean", "mcse_mean", "ess_bulk", "r_hat"]], rtol=1e-9)


@pytest.mark.parametrize("kind", ["eti", "hdi"])
def test_coefficients_are_summarised_over_models_and_given_inclusion(kind):
    table, posterior = dpp.summary(fitted(), ci_prob=0.8, ci_kind=kind), fitted().posterior
    for label in LABELS:
        values = posterior["y_coefficients"].sel(item=label).values
        assert_allclose(table.loc[label, "mean_over_models"], values.mean())
        values = values[posterior["s"].sel(item=label).values == 1]
        expected = [values.mean(), *getattr(az, kind)(values, prob=0.8)]
        columns = [f"{stem}_if_included" for stem in ("mean", f"{kind}80_lb", f"{kind}80_ub")]
        assert_allclose(table.loc[label, columns], expected)


def test_only_variables_that_vanish_outside_are_coefficients():
    rng = np.random.default_rng(0)
    rows, noise = sticky(rng, [0.5, 0.2]), rng.normal(size=(4, 1000, 2))
    assert "mean_if_included" not in dpp.summary(trace_of(rows, quality=noise))
    table = dpp.summary(trace_of(rows, quality=noise, a=rows * 2.0, b=rows * noise))
    assert list(table.filter(like="mean_if")) == ["a_mean_if_included", "b_mean_if_included"]
    assert (table["a_mean_if_included"] == 2).all()


def test_items_that_never_move_have_no_diagnostics():
    rows = sticky(np.random.default_rng(0), [0.0, 0.5, 1.0])
    table = dpp.summary(trace_of(rows, beta=rows * 1.5))
    assert table.index.tolist() == [2, 1, 0]
    assert table[["mcse", "ess", "r_hat"]].isna().all(axis=1).tolist() == [True, False, True]
    assert_allclose(table["mean_if_included"], [1.5, 1.5, np.nan])


def test_chains_stuck_apart_have_an_infinite_r_hat():
    table = dpp.summary(trace_of(sticky(np.random.default_rng(0), [[0], [0], [1], [1]])))
    assert table["r_hat"].item() == np.inf
    assert table["ess"].item() < 10


def test_top_and_median_subsets():
    table, order = dpp.top_subsets(fitted(), 2), np.argsort(-POSTERIOR)[:2]
    expected = [tuple(np.array(LABELS)[ROWS[code] == 1]) for code in order]
    assert table["items"].tolist() == expected
    assert_within_error(table, "probability", POSTERIOR[order])
    assert dpp.top_subsets(fitted(), None)["probability"].sum() == pytest.approx(1)
    assert dpp.median_subset(fitted()) == list(np.array(LABELS)[inclusion(POSTERIOR) > 0.5])


def test_pairs_and_groups():
    assert_allclose(dpp.co_inclusion(fitted()), ROWS.T * POSTERIOR @ ROWS, atol=0.035)
    assert dpp.co_inclusion(fitted(), kind="correlation").loc["a$b$", "<b>&"] < -0.5
    assert dpp.co_inclusion(fitted(), items=["_f", "007"]).index.tolist() == ["007", "_f"]
    table = dpp.group_inclusion(fitted(), {"twins": LABELS[:2], "rest": LABELS[1:]})
    either = np.column_stack([ROWS[:, :2].any(axis=1), ROWS[:, 1:].any(axis=1)])
    assert_allclose(table["inclusion"], POSTERIOR @ either, atol=0.03)
    assert_allclose(table["prior_inclusion"], PRIOR @ either, atol=0.035)
    by_item = pd.Series(["twins"] * 2 + ["other"] * 4, LABELS)[::-1]
    assert dpp.group_inclusion(fitted(), by_item).loc["twins"].equals(table.loc["twins"])


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 2**32), st.integers(2, 3), st.integers(1, 30), st.integers(1, 7))
def test_tables_are_plain_counts(seed, chains, draws, n_items):
    rng = np.random.default_rng(seed)
    rows = sticky(rng, rng.choice([0, 0.1, 0.5, 1], n_items), chains=chains, draws=draws)
    labels = 900 - 2 * np.arange(n_items)  # numbers are labels here, and not positions
    trace, flat = trace_of(rows, labels), rows.reshape(-1, n_items) * 1.0
    assert_allclose(dpp.summary(trace).loc[labels, "inclusion"], flat.mean(axis=0))
    assert_allclose(dpp.co_inclusion(trace), flat.T @ flat / len(flat))
    groups = dpp.group_inclusion(trace, [labels[::2], []])
    assert_allclose(groups["inclusion"], [flat[:, ::2].any(axis=1).mean(), 0])
    assert_allclose(groups["expected_count"], [flat[:, ::2].sum(axis=1).mean(), 0])
    counts = np.unique(flat, axis=0, return_counts=True)[1]
    assert_allclose(dpp.top_subsets(trace, None)["probability"], np.sort(counts)[::-1] / len(flat))


def test_arviz_arguments():
    whole = dpp.summary(fitted())
    part = dpp.summary(fitted(), "^s$", "regex", coords={"item": ["007", "_f"]})
    assert_frame_equal(part, whole.loc[part.index])
    halves = dpp.summary(fitted(), coords={"chain": [1, 3], "draw": slice(500, None)})
    expected = fitted().posterior["s"][[1, 3], 500:].mean(("chain", "draw"))
    assert_allclose(halves.loc[LABELS, "inclusion"], expected)
    prior = dpp.summary(fitted(), group="prior")
    assert_allclose(prior["inclusion"], whole.loc[prior.index, "prior_inclusion"])
    stacked = az.extract(fitted(), var_names=["s", "y_coefficients"])
    with pytest.warns(UserWarning, match="only one chain"):
        pooled = dpp.summary(stacked, sample_dims="sample")
    assert_frame_equal(
        pooled[["inclusion", "mean_if_included"]], whole[["inclusion", "mean_if_included"]]
    )


def test_several_subsets_batches_and_unnamed_dimensions():
    with pm.Model(coords={"row": ["u", "v"], "item": list("abc")}):
        dpp.KDPP("batch", np.eye(3), 1, dims=("row", "item"))
        dpp.SpikeAndSlab("beta", dpp.LEnsemble("bare", np.eye(2)))
        pm.Bernoulli("allocation", 0.5, shape=4)
        trace = sample(200, tune=20)
    table = dpp.summary(trace)
    assert set(table.index.levels[0]) == {"batch[u]", "batch[v]", "bare"}
    assert table.loc["bare", "mean_if_included"].notna().all()
    expected = trace.posterior["batch"].sel(row="v").mean(("chain", "draw"))
    assert_allclose(table.loc["batch[v]", "inclusion"][list("abc")], expected)
    assert len(dpp.summary(trace, var_names="allocation")) == 4
    assert (dpp.top_subsets(trace, var_names="batch", coords={"row": "u"})["size"] == 1).all()
    with pytest.raises(ValueError, match="Choose one with `var_names`"):
        dpp.median_subset(trace)
    pooled = {"var_names": "batch", "sample_dims": ["chain", "draw", "row"]}
    assert len(dpp.summary(trace, **pooled)) == 3
    assert not dpp.diagnose(trace, **pooled)


def test_a_round_trip_through_netcdf(tmp_path):
    fitted().to_netcdf(tmp_path / "trace.nc")
    with xr.open_datatree(tmp_path / "trace.nc") as stored:
        for table in (dpp.summary, dpp.top_subsets, dpp.co_inclusion):
            assert_frame_equal(table(stored), table(fitted()), check_index_type=False)
        assert not dpp.diagnose(stored)


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
def test_a_zarr_trace_gives_the_same_table(tmp_path):
    with regression():
        stored = sample(300, trace=ZarrTrace(store=str(tmp_path / "trace")))
        assert_frame_equal(dpp.summary(stored), dpp.summary(sample(300)), check_index_type=False)


def test_a_large_lazy_trace_is_read_in_chunks(tmp_path):
    shape, rng = (2, 400, 100_000), np.random.default_rng(0)
    group = zarr.open_group(tmp_path / "trace").create_group("posterior")
    layout = {
        "shape": shape,
        "chunks": (1, 25, shape[2]),
        "dimension_names": ("chain", "draw", "i"),
    }
    places = *np.indices(shape[:2]).reshape(2, -1), rng.integers(99_990, 100_000, 800)
    group.create_array("s", dtype="int64", **layout).vindex[places] = 1
    group.create_array("beta", dtype="float64", **layout).vindex[places] = 2.5
    trace = xr.open_datatree(tmp_path / "trace", engine="zarr", consolidated=False)
    tracemalloc.start()
    table, pairs, verdict = dpp.summary(trace), dpp.co_inclusion(trace), dpp.diagnose(trace)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.prod(shape) * 8 / 4
    assert_allclose(table["inclusion"].sort_index(), np.bincount(places[2]) / 800)
    assert (table["mean_if_included"][:10] == 2.5).all()
    assert (pairs.shape, verdict) == ((100, 100), False)
    with pytest.raises(MemoryError, match="Lower `top`"):
        dpp.co_inclusion(trace, top=None)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: dpp.summary(t, var_names="sel"), KeyError, "`var_names` is 'sel'.*'y_sigma'"),
        (lambda t: dpp.summary(t, var_names="y_coefficients"), ValueError, "there is no subset"),
        (lambda t: dpp.diagnose(trace_of(np.full((2, 9, 3), 2))), ValueError, "there is no subset"),
        (lambda t: dpp.summary(t, group="warmup"), ValueError, "`group` is 'warmup'"),
        (lambda t: dpp.summary(t, coords={"gene": 1}), ValueError, "`coords` names 'gene'"),
        (lambda t: dpp.summary(t, coords={"item": "z"}), KeyError, "`coords` holds 'z'"),
        (lambda t: dpp.summary(t, coords={"draw": []}), ValueError, "`coords` leaves nothing"),
        (lambda t: dpp.summary(t, sample_dims="sample"), ValueError, "`sample_dims` holds"),
        (lambda t: dpp.summary(t, ci_prob=89), ValueError, "`ci_prob`"),
        (lambda t: dpp.summary(t, ci_kind="hpd"), ValueError, "`ci_kind`"),
        (lambda t: dpp.summary(np.ones((2, 9, 3))), TypeError, "`dt` must be a DataTree"),
        (lambda t: dpp.co_inclusion(t, kind="odds"), ValueError, "`kind` must be one of"),
        (lambda t: dpp.co_inclusion(t, items=["z"]), ValueError, "`items` holds 'z'"),
        (lambda t: dpp.top_subsets(t, -1), ValueError, "`top`"),
        (lambda t: dpp.group_inclusion(t, {"g": ["z"]}), ValueError, r"groups\['g'\]` holds 'z'"),
        (lambda t: dpp.group_inclusion(t, LABELS), ValueError, "`groups` must be"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(fitted())


def test_a_prior_group_that_ignored_a_potential_is_left_out():
    with pm.Model() as model:
        subset = dpp.LEnsemble("s", np.eye(3))
        pm.Potential("one at most", pm.math.switch(subset.sum() <= 1, 0.0, -np.inf))
        prior_run = sample(1000)
        scale = pm.LogNormal("scale")
        pm.Potential("small", -scale)
        dpp.LEnsemble("scaled", np.eye(3), scale=scale)
        dpp.LEnsemble("apart", np.eye(3))
    with pytest.warns(UserWarning, match="effect of Potentials"):
        prior = pm.sample_prior_predictive(50, model, random_seed=0)["prior"]
    rows = sticky(np.random.default_rng(0), [0.5, 0.5, 0.5])
    for name, cause in [("s", "one at most"), ("scaled", "small"), ("apart", None)]:
        posterior = trace_of(rows).posterior.to_dataset().rename(s=name, item=f"{name}_dim_0")
        trace = xr.DataTree.from_dict({"posterior": posterior, "prior": prior.to_dataset()})
        if cause is None:
            assert "bayes_factor" in dpp.summary(trace)
            continue
        with pytest.warns(UserWarning, match=f"`{name}` and its Bayes factors are left.*{cause}"):
            assert "bayes_factor" not in dpp.summary(trace)
        with pytest.warns(UserWarning, match="left out"):
            assert "bayes_factor" not in dpp.group_inclusion(trace, [[0, 1]])
        if name == "s":  # the remedy. Each item has prior odds of 1 to 3.
            trace["prior"] = prior_run["posterior"]
            assert_within_error(dpp.summary(trace), "bayes_factor", 3, "mcse_bayes_factor")
