"""`LinearRegression` with groups, covariates, weights, offsets, priors on g and sparse columns."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import pymc_dpp as dpp
from pymc_dpp._compiled.stream import new_stream
from pymc_dpp.distributions.selection.prior_on_g import mixing_of
from pymc_dpp.kernels import correlation
from pymc_dpp.selection import design
from pymc_dpp.selection.g_prior import draw_g
from tests.oracles import (
    all_indicators,
    assert_chain_matches,
    assert_mean_matches,
    ensemble_law,
    inclusion,
    sample,
    tilt,
)
from tests.regressions import (
    GROUPS,
    ITEMS,
    LOG_G,
    OFFSET,
    PRIORS,
    TERMS,
    WEIGHTS,
    N,
    X,
    Y,
    Z,
    enumerate_models,
    group_kernel,
)

ADJUSTED = {"covariates": Z, "weights": WEIGHTS}
EVERYTHING = ADJUSTED | {"offset": OFFSET}
PRIOR = ensemble_law(group_kernel(X, ITEMS, Z, WEIGHTS))


def model_of(X=X, y=Y, groups=GROUPS, needs=None, **options):
    shared = {key: options[key] for key in ADJUSTED if key in options}
    with pm.Model() as model:
        subset = dpp.LEnsemble("s", correlation(X, groups=groups, **shared))
        if needs:
            dpp.Heredity("heredity", subset, needs)
        dpp.LinearRegression("y", X, subset, observed=y, groups=groups, **options)
    return model


def exact(*args, **options):
    return dpp.exact_posterior(model_of(*args, **options)).inclusion


@pytest.mark.parametrize("g", [None, *PRIORS])
def test_every_combination_against_enumeration(g):
    for grouped, adjusted, weighted, hereditary in product([False, True], repeat=4):
        options = {"covariates": Z} if adjusted else {}
        options |= {"weights": WEIGHTS} if weighted else {}
        table, items = (X, ITEMS) if grouped else (X.iloc[:, :4], None)
        kernel = np.asarray(correlation(table, groups=items, **options))
        options |= {"offset": OFFSET} if weighted else {}
        law = tilt(ensemble_law(kernel), enumerate_models(table, Y, g=g, items=items, **options)[0])
        rows = all_indicators(4)
        law = law * (rows[:, 3] <= rows[:, 0] * rows[:, 2] if hereditary else 1)
        found = exact(
            table, groups=items, needs={3: [0, 2]} if hereditary else None, g=g, **options
        )
        assert_allclose(found, inclusion(law / law.sum()), atol=1e-6)


@pytest.mark.parametrize(
    ("g", "convert"),
    [
        (None, np.asarray),
        ("hyper-g", sparse.csr_array),
        ("hyper-g/n", pd.DataFrame),
        ("zellner-siow", np.asarray),
    ],
)
def test_the_chain_and_all_parameters(g, convert, monkeypatch):
    monkeypatch.setattr(design, "_MOST_WHOLE_IF_SPARSE", 0)  # as if there were very many columns
    needs = {"income": ["site"]} if g == "hyper-g/n" else None
    trace = sample(2000, model=model_of(convert(X), g=g, needs=needs, **EVERYTHING))
    evidence, means = enumerate_models(X, Y, g=g, items=ITEMS, **EVERYTHING)
    rows, posterior = all_indicators(4), trace.posterior
    law = tilt(PRIOR * (rows[:, 3] <= rows[:, 0] if needs else 1), evidence)
    assert "diverging" not in trace.sample_stats
    assert_chain_matches(posterior["s"], law)
    assert_array_equal(trace.constant_data["y_coefficients_items"], ITEMS)
    assert_array_equal(posterior["y_coefficients"] != 0, posterior["s"].values[..., ITEMS])
    assert_parameters_match(posterior, law @ means)


def assert_parameters_match(posterior, expected):
    if "y_g" in posterior:
        assert_mean_matches(np.log(posterior["y_g"]), expected[0])
    vectors = [posterior[name].values for name in ("y_covariate_coefficients", "y_coefficients")]
    draws = np.dstack([posterior["y_sigma"] ** 2, posterior["y_intercept"], *vectors])
    for index, mean in enumerate(expected[1:]):
        assert_mean_matches(draws[..., index], mean)


def test_a_term_on_the_coefficients_hands_g_to_another_step():
    """The term is constant where it matters, so the posterior stays as it was."""
    with model_of(g="zellner-siow", **EVERYTHING) as model:
        pm.Potential("wide", -1e-12 * (model["y_coefficients"] ** 2).sum())
        posterior = sample(700, tune=150, step=pm.Slice([model["y_g"]])).posterior
    evidence, means = enumerate_models(X, Y, g="zellner-siow", items=ITEMS, **EVERYTHING)
    assert_chain_matches(posterior["s"], tilt(PRIOR, evidence), least_ess=100)
    assert_parameters_match(posterior, tilt(PRIOR, evidence) @ means)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_logp_is_the_stated_density(convert):
    model = model_of(convert(X), g="hyper-g/n", **EVERYTHING)
    inside = np.isin(ITEMS, [0, 2])
    beta, gamma = inside * np.array([0.5, 0, 0.05, -0.2, 0, 0]), np.array([0.03, -0.1])
    point = {"s": np.array([1, 0, 1, 0]), "y_intercept": 0.4, "y_covariate_coefficients": gamma}
    point |= {"y_sigma_log__": np.log(1.3), "y_g_log__": np.log(7.0), "y_coefficients": beta}
    whole = np.column_stack([np.ones(N), Z, X.loc[:, inside]])
    covariance = 7 * 1.3**2 * np.linalg.inv(whole.T * WEIGHTS @ whole)[3:, 3:]
    expected = np.log(PRIOR[5] * 7) + PRIORS["hyper-g/n"](N).logpdf(7)
    expected += stats.multivariate_normal.logpdf(beta[inside], cov=covariance)
    mean = OFFSET + 0.4 + Z @ gamma + X @ beta
    expected += stats.norm.logpdf(Y, mean, 1.3 / np.sqrt(WEIGHTS)).sum()
    logp = model.compile_logp(mode="FAST_COMPILE")
    assert logp(point) == pytest.approx(expected)
    assert logp(point | {"y_coefficients": beta + 0.1}) == -np.inf


@pytest.mark.parametrize("law", PRIORS)
def test_the_laws_of_g(law):
    with pm.Model():
        g = dpp.PriorOnG("g", law, 30)
    values, rng = np.array([0.01, 3, 1e4]), np.random.default_rng(0)
    assert_allclose(pm.logp(g, values).eval(mode="FAST_COMPILE"), PRIORS[law](30).logpdf(values))
    draws, stream = g.owner.op.rng_fn(rng, 30.0, (3000,)), new_stream(rng)
    assert stats.kstest(draws, PRIORS[law](30).cdf).pvalue > 1e-3
    for n, k, left in [
        (30, 0, 1),
        (30, 28, 1e-6),
        (10**6, 3, 0.999),
        (500, 200, 0.01),
        (9, 1, 0.5),
    ]:
        coded, grid = np.array(mixing_of(law, n, n - 1), dtype=float), np.exp(LOG_G)
        draws = np.log(draw_g(stream, coded, np.full(2000, k), np.full(2000, float(left))))
        joint = (n - 1 - k) / 2 * np.log1p(grid) - (n - 1) / 2 * np.log1p(grid * left)
        shares = special.softmax(joint + PRIORS[law](n).logpdf(grid) + LOG_G).cumsum()
        assert stats.kstest(np.interp(draws, LOG_G + 0.025, shares), "uniform").pvalue > 1e-4


@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**16), as_sparse=st.booleans())
def test_units_centring_order_and_coding_do_not_matter(seed, as_sparse):
    rng = np.random.default_rng(seed)
    table = X.assign(year=X["year"] - 2000, **{"year²": (X["year"] - 2000) ** 2})
    table = ((table - table.mean()) / table.std()).to_numpy()
    turn = rng.normal(size=(6, 6)) * (ITEMS[:, None] == ITEMS)
    table = table @ turn + Z.to_numpy() @ rng.normal(0, 0.1, (2, 6)) + rng.normal(0, 50, 6)
    order = rng.permutation(6)
    table = (table * 10.0 ** rng.integers(-6, 7, 6))[:, order]
    found = exact(
        sparse.coo_array(table) if as_sparse else table,
        1e4 * (Y - OFFSET) + 7,
        np.array(GROUPS)[order],
        covariates=Z @ rng.normal(size=(2, 2)) + 1e3,
        weights=WEIGHTS / 8,
    )
    law = tilt(PRIOR, enumerate_models(X, Y, items=ITEMS, **EVERYTHING)[0])
    assert_allclose(found[TERMS], inclusion(law), atol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, sparse.csr_matrix])
def test_a_factor_has_no_reference_level(convert):
    table = X.assign(east=1 - X["north"] - X["south"], nowhere=0.0)
    whole = model_of(convert(table), groups=[*GROUPS, "site", "site"])
    assert_allclose(dpp.exact_posterior(whole).inclusion, exact(), atol=1e-7)
    other = table.drop(columns=["nowhere", "north"])
    assert_allclose(exact(convert(other), groups=[*GROUPS[1:], "site"])[TERMS], exact(), atol=1e-7)
    draws = sample(50, tune=20, model=whole).posterior["y_coefficients"].values
    assert draws[..., 0].any()
    assert not draws[..., -2:].any()


def test_a_covariate_does_not_repel_its_correlates():
    """Beside age, `smoked` fares as what age leaves of it does. As a forced item, age repels it."""
    single, age = X[["smoked", "income"]], Z[["age"]]
    found = exact(single, groups=None, covariates=age)["smoked"]
    left = single - np.outer(age, np.polyfit(age["age"], single, 1)[0])
    assert found == pytest.approx(exact(left, groups=None, covariates=age)["smoked"])
    with pm.Model():
        subset = dpp.LEnsemble("s", correlation(both := single.join(age)), include=["age"])
        dpp.LinearRegression("y", both, subset, observed=Y)
        assert dpp.exact_posterior().inclusion["smoked"] < found - 0.05


def test_the_kernel():
    kernel = correlation(X, 0.6, groups=GROUPS, **ADJUSTED)
    assert list(kernel.index) == TERMS
    assert_allclose(kernel, 0.6 * group_kernel(X, ITEMS, Z, WEIGHTS) + 0.4 * np.eye(4), atol=1e-9)
    copies = np.arange(N).repeat(WEIGHTS.astype(int))
    repeated = np.corrcoef(np.column_stack([Z, X.iloc[:, :4]])[copies].T)
    partial = repeated[2:, 2:] - repeated[2:, :2] @ np.linalg.solve(
        repeated[:2, :2], repeated[:2, 2:]
    )
    partial /= np.sqrt(np.outer(partial.diagonal(), partial.diagonal()))
    for table in (
        X.iloc[:, :4],
        sparse.csr_array(X.iloc[:, :4]),
        X.iloc[:, :4].astype(pd.SparseDtype(float, 0)),
    ):
        assert_allclose(correlation(table, **ADJUSTED), partial, atol=1e-9)
    wide = np.random.default_rng(0).normal(size=(5, 9))
    weighted = correlation(wide, weights=[1, 2, 1, 1, 1]).to_dense()
    assert_allclose(weighted, np.corrcoef(wide[[0, 1, 1, 2, 3, 4]].T), atol=1e-12)


def test_wide_sparse_columns_stay_sparse():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 20_000, (4100, 20))
    table = sparse.csc_array((np.ones(rows.size), (rows.ravel(), np.arange(4100).repeat(20))))
    y = table[:, [7, 4000]] @ [3.0, 0.9] + rng.normal(size=table.shape[0])
    tracemalloc.start()
    kernel = correlation(table, 0.5)
    with pm.Model():
        subset = dpp.KDPP("s", dpp.kernels.LowRank(np.empty((4100, 0)), 1.0), 2)
        dpp.LinearRegression("y", table, subset, observed=y)
    assert tracemalloc.get_traced_memory()[1] < 5e7  # the dense table would take 6.6e8 bytes
    tracemalloc.stop()
    block = np.corrcoef(table[:, :50].toarray().T)
    assert_allclose(kernel.unit.block(np.arange(50)), (block + np.eye(50)) / 2, atol=1e-12)


def test_prediction_by_name():
    trace = sample(100, tune=50, model=model_of(**EVERYTHING))
    posterior = trace.posterior
    expected = posterior["y_intercept"].values[..., None] + OFFSET
    expected += posterior["y_coefficients"].values @ X.values.T
    expected += posterior["y_covariate_coefficients"].values @ Z.values.T
    for table, covariates in [(Z.join(X).iloc[:, ::-1], None), (sparse.csr_array(X), Z.values)]:
        found = dpp.predict(trace, table, covariates=covariates, offset=OFFSET, noise=False)
        assert_allclose(found, expected)
    draws = dpp.predict(trace, X, random_seed=0, **EVERYTHING)
    errors = (draws - expected) / posterior["y_sigma"] * np.sqrt(WEIGHTS)
    assert stats.kstest(errors.values.ravel(), "norm").pvalue > 1e-3
    for arguments, message in [
        ({"X_new": X, "covariates": Z}, "has an offset"),
        ({"X_new": X.values, "offset": 0}, "has covariates"),
        ({"X_new": X, "offset": 0}, "lacks or repeats 2: 'age', 'sex'"),
        ({"X_new": X, "covariates": Z[::-1], "offset": 0}, "disagree"),
        ({"X_new": X, "covariates": Z, "offset": OFFSET[1:]}, "`offset` has 39"),
    ]:
        with pytest.raises(ValueError, match=message):
            dpp.predict(trace, **arguments)


def test_a_fixed_subset_of_groups_has_a_mode():
    table, groups = X.assign(east=1 - X["north"] - X["south"]), [*GROUPS, "site"]
    model = pm.do(model_of(table, groups=groups, **EVERYTHING), {"s": np.array([1, 0, 1, 0])})
    options = {"jitter": False, "return_inferencedata": True, "progressbar": False}
    found = pm.find_MAP(model=model, compile_kwargs={"mode": "FAST_COMPILE"}, **options).posterior
    expected = enumerate_models(X, Y, items=ITEMS, **EVERYTHING)[1][5, -6:]
    assert_allclose(found["y_coefficients"][0, 0], [*expected, 0], atol=2e-3)


def test_forward_draws_of_the_coefficients():
    model = model_of(sparse.csr_array(X), **ADJUSTED)
    fixed = {"y_sigma": 2.0, "y_intercept": 0.0, "y_covariate_coefficients": np.zeros(2)}
    model = pm.do(model, fixed)
    subsets, beta = pm.draw([model["s"], model["y_coefficients"]], 400, 0, mode="FAST_COMPILE")
    flats = np.sqrt(WEIGHTS)[:, None] * np.column_stack([np.ones(N), Z])
    squares = np.linalg.lstsq(flats, np.sqrt(WEIGHTS)[:, None] * (X.values @ beta.T))[1]
    assert_mean_matches([squares / (4 * N) - subsets[:, ITEMS].sum(axis=1)], 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": GROUPS[1:]}, "one item for each of the 6 columns"),
        ({"groups": [*GROUPS[:5], "wealth"]}, "'wealth', which is no label"),
        ({"groups": [*GROUPS[:5], "site"]}, "no column for item 'income'"),
        ({"groups": [*GROUPS[:5], None]}, "missing for column 'income'"),
        ({"groups": pd.Series(GROUPS, X.columns)[::-1]}, "disagree"),
        ({"groups": [0, 1, 2, 0, 1, 2]}, "names 3 items"),
        ({"X": X.assign(north=1, south=0)}, "Every column of item 'site' of `X` is constant"),
        ({"X": sparse.csr_array(X.assign(income=np.nan))}, "row 0, column 5"),
        ({"covariates": Z.assign(copy=2 * X["smoked"])}, "'smoked'.*combination of `covariates`"),
        ({"covariates": Z.assign(one=1)}, "Column 'one' of `covariates` is constant"),
        ({"covariates": Z.assign(male=1 - Z["sex"])}, "'male' of `covariates` is a combination"),
        ({"covariates": Z[1:]}, "`covariates` has 39 rows"),
        ({"covariates": Z[::-1], "X": X}, "disagree"),
        ({"covariates": Y}, "`observed`.*combination of `covariates`"),
        ({"weights": WEIGHTS - 1}, "`weights` must be positive, but it is 0 in row"),
        ({"offset": np.append(OFFSET[1:], np.nan)}, "`offset` has a missing"),
        ({"offset": Y}, "less any `offset`, is constant"),
        ({"g": "hyper"}, "`g` is 'hyper'.*'zellner-siow'"),
    ],
)
def test_bad_arguments_leave_the_model_as_it_was(options, message):
    with pm.Model(coords={"term": TERMS}) as model:
        subset = dpp.LEnsemble("s", np.eye(4), dims="term")
        arguments = {"X": X, "observed": Y, "groups": GROUPS} | options
        with pytest.raises(ValueError, match=message):
            dpp.LinearRegression("y", subset=subset, **arguments)
    assert (list(model.named_vars), list(model.coords)) == (["s"], ["term"])
