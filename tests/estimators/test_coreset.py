import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import optimize, sparse, stats

import pymc_dpp as dpp
from pymc_dpp.estimators.coresets import draw_in_order
from tests.oracles import assert_counts_match, marginal_law
from tests.points.oracles import assert_independent_mean

TABLE = np.random.default_rng(1).normal(size=(2000, 3)).astype("float32").astype(float)


@pytest.mark.parametrize("sensitivity", [None, 1.4 ** np.arange(12)])
@pytest.mark.parametrize(
    "kernel", [None, dpp.kernels.random_fourier(TABLE[:12], 2, 8, random_seed=1)]
)
def test_each_row_has_a_mean_weight_of_one(kernel, sensitivity):
    """So every weighted sum is unbiased."""
    rng, totals = np.random.default_rng(1), np.zeros((1500, 12))
    for row in totals:
        indices, weights = dpp.coreset(
            TABLE[:12], 4, kernel=kernel, sensitivity=sensitivity, random_seed=rng
        )
        row[indices] = weights
    assert_independent_mean(totals, 1)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.data(),
    arrays(float, array_shapes(max_dims=2, max_side=20), elements=st.floats(-1e150, 1e150)),
)
def test_any_table_gives_k_rows_whose_weights_count_them_all(data, table):
    k, before = data.draw(st.integers(1, len(table))), table.copy()
    indices, weights = dpp.coreset(table, k, random_seed=1)
    assert len(indices) == k
    assert (np.diff(indices) > 0).all()
    assert weights.sum() == len(table)
    np.testing.assert_array_equal(table, before)


@pytest.mark.parametrize(
    "table",
    [
        TABLE.tolist(),
        TABLE.astype("float32"),
        np.asfortranarray(TABLE),
        pd.DataFrame(TABLE).assign(constant=0.1),
        TABLE * [1e-150, -3, 1e150] + [0, 1000, 0],
    ],
)
def test_containers_and_units_change_nothing(table):
    np.testing.assert_array_equal(*(dpp.coreset(X, 50, random_seed=1) for X in (table, TABLE)))


def test_a_sparse_table_beside_a_kernel():
    tables, kernel = (sparse.csr_array(TABLE[:9]), TABLE[:9]), np.eye(9)
    np.testing.assert_array_equal(
        *(dpp.coreset(X, 3, kernel=kernel, random_seed=1) for X in tables)
    )


@pytest.mark.parametrize("chances", [[0.3, 0.9, 0.1, 0.5, 0.7, 0.2, 0.3], [0.5] * 6, [0.75] * 4])
def test_draws_in_order_follow_the_dpp_with_those_chances(chances):
    rng, law = (
        np.random.default_rng(1),
        marginal_law(dpp.kernels.from_inclusion(chances).to_dense()),
    )
    assert_counts_match([draw_in_order(rng, np.array(chances), 3) for _ in range(10_000)], law)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data(), arrays(float, st.integers(1, 20), elements=st.floats(1e-9, 1e9)))
def test_chances_are_in_proportion_to_any_sensitivity(data, sensitivity):
    k, table = data.draw(st.integers(1, len(sensitivity))), TABLE[: len(sensitivity)]
    indices, weights = dpp.coreset(table, k, sensitivity=sensitivity, random_seed=1)
    assert len(set(indices)) == k
    logs = optimize.brentq(
        lambda x: (np.exp(x) * sensitivity).clip(0, 1).sum() - k + 1e-13, -40, 40
    )
    np.testing.assert_allclose(1 / weights, (np.exp(logs) * sensitivity[indices]).clip(0, 1), 1e-6)


def test_sensitivity_and_repulsion_both_cut_the_variance():
    table = np.exp(1.5 * TABLE[:, :1]) * np.sign(TABLE[:, 1:2])
    costs, sensitivity = (table[:, 0] - 10) ** 2, 100 + table[:, 0] ** 2
    coresets = (dpp.coreset(table, 40, sensitivity=sensitivity, random_seed=s) for s in range(30))
    errors = [weights @ costs[indices] - costs.sum() for indices, weights in coresets]
    independent = (costs**2 @ (sensitivity.sum() / sensitivity) - costs.sum() ** 2) / 40
    assert np.mean(np.square(errors)) < independent / 4


@pytest.mark.parametrize(
    ("sensitivity", "message"),
    [
        ([1, 0, 2], "`sensitivity` must be positive"),
        ([1, 2], "2 entries, but `X` has 3 rows"),
        (pd.Series([1, 2, 3], [2, 1, 0]), "disagree"),
    ],
)
def test_bad_sensitivities(sensitivity, message):
    with pytest.raises(ValueError, match=message):
        dpp.coreset(pd.DataFrame(TABLE[:3]), 2, sensitivity=sensitivity)


def test_a_few_distant_rows_are_never_missed():
    table = np.vstack([TABLE, 100 + TABLE[:3]])
    indices, weights = dpp.coreset(table, 10, random_seed=1)
    assert weights[indices >= len(TABLE)].sum() == 3


def test_a_weighted_likelihood_is_unbiased_and_beats_a_uniform_subset():
    x, y = TABLE[:, 0], TABLE[:, 0] + TABLE[:, 1]
    with pm.Model() as model:
        rows, weights = pm.Data("rows", np.arange(50)), pm.Data("weights", np.ones(50))
        mean = pm.Flat("slope") * pm.math.constant(x)[rows]
        pm.Potential("y", weights @ pm.logp(pm.Normal.dist(mean), pm.math.constant(y)[rows]))
    logp, estimates = model.compile_logp(mode="FAST_COMPILE"), []
    for seed in range(100):
        chosen = dpp.coreset(np.column_stack([x, y]), 50, random_seed=seed)
        pm.set_data({"rows": chosen.indices, "weights": chosen.weights}, model=model)
        estimates.append(logp({"slope": 0.5}))
    terms = stats.norm.logpdf(y, 0.5 * x)
    assert_independent_mean(estimates, terms.sum())
    assert np.std(estimates) < len(terms) * terms.std() / np.sqrt(50) / 2


def test_memory_is_a_few_copies_of_the_table():
    table = np.random.default_rng(1).normal(size=(200_000, 5))
    dpp.coreset(table[:2000], 200, random_seed=1)  # compile outside the count
    tracemalloc.start()
    dpp.coreset(table, 200, random_seed=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * table.nbytes


@pytest.mark.parametrize(
    ("table", "k", "kernel", "message"),
    [
        (TABLE, 0, None, "`k` must be"),
        (TABLE, 2001, None, "only 2000 rows"),
        (np.ones((2, 2, 2)), 1, None, "`X` must be a table"),
        (pd.DataFrame({"a": [1, np.nan]}), 1, None, "column 'a'"),
        (pd.DataFrame({"a": ["x", "y"]}), 1, None, "column 'a'"),
        (TABLE, 2, np.eye(3), "`kernel` has 3 items"),
        (TABLE[:3], 2, np.diag([1, 0, 1]), "gives row 1 no chance"),
        (TABLE[:3], 2, np.ones((3, 3)), "rank of `kernel`"),
    ],
)
def test_bad_arguments(table, k, kernel, message):
    with pytest.raises(ValueError, match=message):
        dpp.coreset(table, k, kernel=kernel)
