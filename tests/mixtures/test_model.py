"""`RepulsiveMixture` through PyMC, and what reads its trace."""

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pymc.sampling.mcmc import assign_step_methods
from scipy import integrate, special, stats

import pymc_dpp as dpp
from pymc_dpp.mixtures.prior import units_of
from pymc_dpp.steps.mixture import intact_mixtures
from tests.oracles import assert_mean_matches, sample

TRUTH = np.repeat([0, 1, 2], [60, 40, 20])
CENTRES, UNITS = np.array([[0, 0], [7, 1], [12, -6]]), np.array([1e-3, 50])
TABLE = pd.DataFrame(
    np.random.default_rng(0).normal(CENTRES[TRUTH]) * UNITS + [0, 2000],
    [f"r{row}" for row in range(120)],
    ["dose", "year"],
)


def build(observed, **options):
    with pm.Model() as model:
        dpp.RepulsiveMixture("y", observed=observed, **options)
    return model


def fit(observed, draws=200, **options):
    return sample(draws, tune=200, model=build(observed, **options))


def evaluate(graph, point):
    return graph.eval(point, mode="FAST_COMPILE", on_unused_input="ignore")


@pytest.fixture(scope="module")
def fitted():
    model = build(TABLE)
    starts = [{"y_active": (np.arange(20) < k).astype(int)} for k in (1, 15)]
    return model, sample(2000, model=model, initvals=starts)  # Pareto k is noisy on fewer


def test_it_finds_the_clusters_in_the_datas_units(fitted):
    found = dpp.clusters(fitted[1])
    assert found.number[3] > 0.9
    assert found.number.sum() == pytest.approx(1)
    assert found.labels.equals(pd.Series(TRUTH, TABLE.index))
    assert found.certainty.min() > 0.6
    assert found.table["rows"].tolist() == [60, 40, 20]
    assert_allclose(found.table["weight"], [1 / 2, 1 / 3, 1 / 6], atol=0.02)
    means = found.table[["mean[dose]", "mean[year]"]].to_numpy()
    assert np.abs((means - TABLE.groupby(TRUTH).mean().to_numpy()) / UNITS).max() < 0.1
    assert_allclose(found.table[["sd[dose]", "sd[year]"]], TABLE.groupby(TRUTH).std(), rtol=0.25)


def test_new_rows_are_matched_by_name(fitted):
    found = dpp.clusters(fitted[1], num_samples=40)
    new = TABLE.iloc[[0, 70, 110], ::-1].assign(note="text")
    chances = found.probabilities(new)
    assert chances.idxmax(axis=1).to_dict() == {"r0": 0, "r70": 1, "r110": 2}
    assert_allclose(chances.sum(axis=1), 1)
    assert_allclose(found.probabilities(pl.DataFrame(new.to_dict("list"))), chances)
    assert_allclose(found.probabilities().max(axis=1), found.certainty)
    with pytest.raises(ValueError, match="dose"):
        found.probabilities(new.drop(columns="dose"))


def test_one_column_is_matched_by_name_too():
    found, new = dpp.clusters(fit(TABLE["dose"], 5), num_samples=5), TABLE.iloc[[0], ::-1]
    expected = found.log_density().iloc[:1].to_numpy()
    one = new["dose"].item()
    for rows in new, new.iloc[0], new.to_dict("records"), new.to_records(), one, np.array(one):
        assert_allclose(found.log_density(rows), expected, strict=True)
    assert found.log_density([]).empty
    with pytest.raises(ValueError, match="lacks or repeats 1: 'dose'"):
        found.log_density(new[["year"]])
    unnamed = dpp.clusters(fit(TABLE["dose"].to_numpy(), 5), num_samples=5)
    assert_allclose(unnamed.log_density(new[["dose"]]), expected)


@pytest.mark.parametrize("dtype", ["category", object])
def test_labels_align_with_an_index_of_numbers_of_any_type(dtype):
    table = TABLE.set_axis(pd.Index(np.arange(120)[::-1], dtype))
    labels = dpp.clusters(fit(table, 20), num_samples=20).labels
    assert_array_equal(table.assign(cluster=labels)["cluster"], TRUTH)


def test_diagnose_ignores_the_numbering_but_not_a_stuck_number(fitted):
    idata = fitted[1]
    assert not dpp.diagnose(idata, show_diagnostics=False)
    stuck = idata.copy(deep=True)
    stuck.posterior["y_active"].values[:] = np.arange(20) < np.array([3, 4])[:, None, None]
    assert dpp.diagnose(stuck, show_diagnostics=False)


def test_predictive_draws_and_loo(fitted):
    model, idata = fitted[0], fitted[1].copy()
    options = {"model": model, "progressbar": False}
    pm.compute_log_likelihood(idata, **options, compile_kwargs={"mode": "FAST_COMPILE"})
    logs = idata.log_likelihood["y"].to_numpy().reshape(-1, 120)
    ours = dpp.clusters(idata, num_samples=len(logs)).log_density()
    assert_allclose(ours, special.logsumexp(logs, axis=0) - np.log(len(logs)))
    assert 5 < az.loo(idata).p < 20  # of 17 parameters
    options |= {"compile_kwargs": {"mode": "FAST_COMPILE"}, "random_seed": 0}
    some = idata.isel(draw=slice(None, None, 10))
    drawn = pm.sample_posterior_predictive(some, **options).posterior_predictive["y"]
    assert_allclose(drawn.std(("chain", "draw", "y_row")), TABLE.std(), rtol=0.05)


@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh", "none"])
def test_plots(fitted, backend):
    options = {"backend": backend, "num_samples": 20}
    assert {"rows", "number"} <= set(dpp.plot_clusters(fitted[1], **options).viz)
    chosen = dpp.plot_clusters(fitted[1], columns="year", **options)
    plots = dpp.plot_density(fitted[1], **options)
    if backend == "matplotlib":
        axes = chosen.viz["plot"].sel(panel="rows").item()
        shown = np.concatenate([dots.get_offsets()[:, 0] for dots in axes.collections])
        assert_allclose(np.sort(shown), np.sort(TABLE["year"]))
        x, y = plots.viz["mean"].sel(panel="year").item().get_data()
        assert 0.97 < np.trapezoid(y, x) <= 1


@pytest.mark.parametrize("family", ["normal", "student_t"])
def test_the_densities_are_those_of_the_model_by_hand(family):
    """The covariances' common scale is integrated out here by quadrature."""
    y, rng = np.array([3.0, 3.0, 5.0, 11.0, 12.0]), np.random.default_rng(0)
    model = build(y, family=family, max_size=4, lengthscale=1.5)
    centre, scale, floor = (
        model[f"y_{part}"].get_value()[0] for part in ("centre", "scale", "floor")
    )
    point = {value: rng.normal(size=value.type.shape) for value in model.value_vars}
    active, log_masses, standard, packed, seed, *log_nu = model.value_vars
    point |= {active: np.array([1, 0, 1, 1])}
    used, masses, x = point[active] == 1, np.exp(point[log_masses]), point[standard][:, 0]
    excesses, sigma = np.exp(2 * point[packed][:, 0]), model["y"].owner.op.prior.sigmas[3]
    sizes = stats.poisson(2, loc=1).pmf(np.arange(5))

    def given_scale(psi):
        each = stats.invgamma.pdf(excesses, 3 / 2, scale=psi / 2) * 2 * excesses
        return each.prod() * stats.gamma.pdf(psi, 10 / 2, scale=2 * 3 * 0.5 / 10)

    nu = np.exp(point[log_nu[0]]) if log_nu else np.inf
    each = stats.t.pdf(y[:, None], nu, centre + scale * x, scale * np.sqrt(excesses + floor))
    by_hand = [
        np.log(sizes[3] / sizes.sum() / 4),
        stats.gamma.logpdf(masses, 2) + np.log(masses),
        dpp.GaussianKDPP.frozen(3, [0], sigma, 1.5).logp(x[used, None])
        + stats.norm.logpdf(x[1], 0, sigma),
        np.log(integrate.quad(given_scale, 0, 30, epsabs=0)[0]),
        stats.norm.logpdf(point[seed]),
        *[stats.gamma.logpdf(nu, 2, scale=10) + np.log(nu) for _ in log_nu],
        np.log(each[:, used] @ masses[used] / masses[used].sum()),
    ]
    for term, expected in zip(model.logp(sum=False), by_hand, strict=True):
        assert_allclose(evaluate(term, point), expected, rtol=1e-7)


def test_with_no_rows_chains_and_forward_draws_have_one_law():
    model = build(np.empty((0, 2)))
    posterior = sample(2000, model=model).posterior
    assert not posterior["y_clusters"].any()
    active, covariances, means = pm.draw(
        [model[f"y_{part}"] for part in ("active", "covariances", "means")],
        600,
        random_seed=0,
        mode="FAST_COMPILE",
    )
    assert_mean_matches(posterior["y_active"].sum("y_slot"), 3)
    for ours, forward in [
        (posterior["y_active"].sum("y_slot"), active.sum(axis=1)),
        (posterior["y_covariances"][:, :, 0, 0, 1], covariances[:, 0, 0, 1]),
        (posterior["y_covariances"][:, :, 5, 1, 1], covariances[:, 5, 1, 1]),
        (posterior["y_means"][:, :, 0, 0], means[:, 0, 0]),
    ]:
        assert stats.ks_2samp(ours.to_numpy().ravel()[::5], forward).pvalue > 1e-3


def test_simulation_based_calibration():
    """The model's own forward draws, ranked among the step's draws given their rows."""
    with pm.Model() as model:
        rows = pm.Data("rows", NOISE[:50].reshape(25, 2).round(1))
        dpp.RepulsiveMixture("y", observed=rows, max_size=6, family="student_t")
    parts = [model[name] for name in ("y", "y_masses", "y_active", "y_standard_means", "y_nu")]
    step, start = dpp.SplitMerge(model=model, moves=10), model.initial_point(0)
    rng, ranks = np.random.default_rng(0), []

    def summaries(masses, active, means, nu):
        weights = masses * active / (masses @ active)
        return (
            active.sum() + rng.random(),
            weights.max() + 1e-9 * rng.random(),
            *weights @ means,
            nu,
        )

    for y, *truth in zip(*pm.draw(parts, 400, random_seed=0, mode="FAST_COMPILE"), strict=True):
        rows.set_value(y)
        step.setup_chain(rng, 0, 48)
        point = start
        points = [(point := step.step(point)[0]).values() for _ in range(48)]
        draws = [
            summaries(np.exp(masses), active, means, np.exp(nu))
            for active, masses, means, _, _, nu in points[15::4]
        ]
        ranks.append((np.array(draws) < summaries(*truth)).sum(axis=0))
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 2, minlength=5)).pvalue > 1e-3


def test_units_and_kinds_of_table_change_nothing():
    plain = fit(TABLE.to_numpy() / UNITS, 20).posterior
    other = fit(pl.DataFrame(TABLE.to_dict("list")), 20).posterior
    assert_array_equal(plain["y_clusters"], other["y_clusters"])
    assert_allclose(plain["y_means"], other["y_means"] / UNITS, atol=1e-5)


NOISE = np.random.default_rng(3).normal(size=2000)
AWKWARD = {
    "rounded": (NOISE.round(), 1, 0.8),
    "rounded clusters": ((NOISE[:300] + np.arange(300) % 2 * 9).round(), 2, 0.8),
    "repeated rows": (np.repeat(NOISE[:100] + np.arange(100) % 2 * 9, 2), 2, 0.3),
    "one row many times": (np.append(NOISE[:100], np.full(40, 6.0)), 2, 0.05),
    "far outlier": (np.append(NOISE[:200] + np.arange(200) % 2 * 7, 3e4), 3, 0.7),
    "fewer rows than slots": (np.array([1.0, 1.1, 1.25, 9.0, 9.2]), 2, 0.02),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_collapse_no_component(name):
    y, number, least_sd = AWKWARD[name]
    found = dpp.clusters(fit(y), num_samples=30)
    assert found.number.idxmax() == number
    assert found.table["sd"].min() > least_sd


def test_a_copied_and_a_binary_column_do_no_harm():
    copied = dpp.clusters(fit(np.outer(TABLE["dose"][:100], [1, 2])), num_samples=30)
    binary = dpp.clusters(fit(TABLE[:100].assign(year=NOISE[:100] > 0)), num_samples=30)
    for found in copied, binary:
        assert_array_equal(found.labels, TRUTH[:100])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(3, 300), st.integers(0, 3), st.integers(-30, 30))
def test_standard_units_follow_the_datas(seed, n, decimals, power):
    rng = np.random.default_rng(seed)
    rows = np.vstack([[-1, -1], [1, 1], rng.standard_t(2, (n - 2, 2)).round(decimals)])
    units, other = units_of(rows, None, None), units_of(-(2.0**power) * rows[::-1], None, None)
    assert_allclose(other.scale, 2.0**power * units.scale)
    assert_allclose(other.centre / other.scale, -units.centre / units.scale, atol=1e-9)
    assert_allclose(other.floor, units.floor)


@pytest.mark.parametrize(
    ("observed", "options", "message"),
    [
        (TABLE.assign(batch=7), {}, "Column 'batch' of `observed` is constant"),
        ([2.5], {}, "is constant"),
        (TABLE.where(TABLE.index.to_series() != "r4", axis=0), {}, "missing.*row 'r4'"),
        (TABLE.assign(kind="a"), {}, "column 'kind'"),
        (np.append(NOISE[:50], 1e9), {}, "outlier in row 50"),
        (np.ones((5, 31)), {}, "1 to 30 columns"),
        (TABLE, {"family": "t"}, "`family`"),
        (TABLE, {"lengthscale": -1}, "`lengthscale`"),
        (TABLE, {"max_size": 0}, "`max_size`"),
        (TABLE, {"size_prior": [0, 1, 0, 1]}, "no gap"),
        (TABLE, {"size_prior": [1]}, "`size_prior`"),
        (TABLE, {"dims": "unknown"}, "`dims`"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_empty(observed, options, message):
    with pm.Model() as model, pytest.raises(ValueError, match=message):
        dpp.RepulsiveMixture("y", observed=observed, **options)
    assert not model.named_vars
    assert not model.coords


def test_the_step_takes_only_a_mixture_whose_law_is_unchanged():
    model = build(NOISE[:20], max_size=3)
    assert intact_mixtures(model.copy())
    assert not intact_mixtures(pm.do(model, {"y_active": np.array([1, 1, 0])}))
    assert not intact_mixtures(pm.do(model, {"y_means": 3 * model["y_standard_means"]}))
    with model:
        pm.Potential("pull", -(model["y_means"] ** 2).sum())
        assert dpp.SplitMerge not in assign_step_methods(model)[1]
        with pytest.raises(ValueError, match="bear on nothing else"):
            dpp.SplitMerge()


def test_a_pickled_or_restored_step_makes_the_same_draws():
    model = build(NOISE[:30], family="student_t")
    step, point = dpp.SplitMerge(model=model), model.initial_point(0)
    step.setup_chain(np.random.default_rng(0), 20, 1000)

    def run(step, point):
        for _ in range(30):
            point = step.step(point)[0]
        return point

    point = run(step, point)
    state, twin = step.sampling_state, cloudpickle.loads(cloudpickle.dumps(step))
    expected = run(step, point)["y_standard_means"]
    step.sampling_state = state
    for other in step, twin:
        assert_array_equal(run(other, point)["y_standard_means"], expected)
    with pytest.raises(ValueError, match="start is impossible"):
        step.step(point | {"y_active": np.zeros(20, np.int64)})
