"""`greedy` against a search by determinants, and `gains` against enumerated laws."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import pymc_dpp as dpp
from pymc_dpp.kernels import Lazy, LowRank, Spectral
from tests.cases import CASES, FEATURES, FULL, GRAM, QUALITY, SKEW, nearness
from tests.graphs import EDGES, WEIGHTS
from tests.oracles import all_indicators, all_subsets

RNG = np.random.default_rng(0)
ROWS, OTHER = RNG.normal(size=(2, 40, 9))
SCORES, PLACES = RNG.uniform(0.5, 2, 40), RNG.uniform(0, 9, 40)
LARGE = RNG.normal(size=(3000, 48)).astype("float32")


def by_determinants(matrix, k, quality, include=(), exclude=()):
    weighted, items, minors = quality[:, None] * matrix * quality, [], [1.0]
    for turn in range(k):
        others = [item for item in range(len(matrix)) if item not in [*items, *exclude]]
        trials = {i: np.linalg.det(weighted[np.ix_([*items, i], [*items, i])]).real for i in others}
        items.append(include[turn] if turn < len(include) else max(trials, key=trials.get))
        minors.append(trials[items[-1]])
    return items, np.divide(minors[1:], minors[:-1])


def assert_is_greedy(kernel, k, quality, **conditions):
    matrix = kernel.toarray() if sparse.issparse(kernel) else np.asarray(kernel)
    items, gains = by_determinants(matrix, k, quality, **conditions)
    picks = dpp.greedy(kernel, k, quality=quality, **conditions)
    assert_array_equal(picks.indices, items)
    assert_allclose(picks.gains, gains, rtol=1e-6)


KERNELS = {
    "low rank": lambda: LowRank(ROWS),
    "past the rank": lambda: LowRank(ROWS[:, :3], SCORES / 100),
    "some diagonal": lambda: LowRank(ROWS[:, :3], SCORES > 1.5),
    "diagonal": lambda: LowRank(ROWS[:, :0], PLACES),
    "spectral": lambda: Spectral(np.arange(1, 10), np.linalg.qr(ROWS)[0]),
    "lazy": lambda: Lazy(nearness, PLACES),
    "skew": lambda: LowRank(ROWS[:, :4], 0.1, skew=(ROWS[:, 4:6], OTHER[:, :2])),
    "dense": lambda: ROWS @ ROWS.T,
    "list": lambda: (ROWS @ ROWS.T).tolist(),
    "sparse": lambda: sparse.csr_array(ROWS @ ROWS.T),
    "not symmetric": lambda: ROWS @ ROWS.T + ROWS @ OTHER.T - OTHER @ ROWS.T,
    "complex": lambda: (ROWS + 1j * OTHER) @ (ROWS + 1j * OTHER).conj().T,
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("conditions", [{}, {"include": [7, 3], "exclude": [0, 12, 30]}])
def test_each_pick_raises_the_determinant_most(name, conditions):
    assert_is_greedy(KERNELS[name](), 9, SCORES, **conditions)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 25), st.integers(1, 7), st.sampled_from([0, 1e-4, 1]), st.integers(0, 2**30))
def test_any_features(n_items, width, diagonal, seed):
    rng = np.random.default_rng(seed)
    kernel = LowRank(rng.normal(size=(n_items, width)), diagonal)
    most = n_items if diagonal else min(n_items, width)
    assert_is_greedy(kernel, int(rng.integers(most + 1)), rng.lognormal(size=n_items))


def test_lazy_updates_miss_nothing_among_many_items():
    """Against elimination on the whole matrix, far past the rank and the first room for picks."""
    rows = LARGE[:1500].astype(float)
    quality = np.linspace(1, 1.3, 1500)
    whole = dpp.greedy(rows @ rows.T + 0.01 * np.eye(1500), 200, quality=quality)
    for features in (LARGE[:1500], rows):
        picks = dpp.greedy(LowRank(features, 0.01), 200, quality=quality)
        assert_array_equal(picks.indices, whole.indices)
        assert_allclose(picks.gains, whole.gains, rtol=1e-8)
    scale = 1.001 / whole.gains[179]
    mode = dpp.LEnsemble.frozen(LowRank(rows, 0.01), quality=quality, scale=scale).greedy_mode()
    count = (scale * whole.gains > 1).sum()
    assert count < 200
    assert_array_equal(mode, np.sort(whole.indices[:count]))


def test_a_tie_goes_to_the_earlier_item_and_copies_are_never_picked():
    picks = dpp.greedy(LowRank(np.tile(ROWS, (5, 1))), 9)
    assert_array_equal(picks.indices, dpp.greedy(LowRank(ROWS), 9).indices)


@pytest.mark.parametrize(
    "features",
    [
        np.asfortranarray(LARGE),
        pd.DataFrame(LARGE),
        pl.DataFrame(LARGE),
        LARGE.tolist(),
        LARGE.astype(float) * 1e-200,
        LARGE.astype(float) * 1e200,
    ],
)
def test_containers_and_units_change_nothing(features):
    assert_array_equal(*(dpp.greedy(LowRank(rows), 20).indices for rows in (features, LARGE)))


def test_labels_and_covariance_functions():
    table = pd.DataFrame(FEATURES, list("abcdef"))
    for kernel in (LowRank(table), table @ table.T):
        picks = dpp.greedy(kernel, 3, include=["f", "b"], exclude=["d"])
        assert_array_equal(picks.indices, dpp.greedy(GRAM, 3, include=[5, 1], exclude=[3]).indices)
        with pytest.raises(ValueError, match="disagree"):
            dpp.greedy(kernel, 2, quality=pd.Series(QUALITY, list("bacdef")))
    matrix = pm.gp.cov.Matern32(1, 1.0)(PLACES[:, None])
    assert_array_equal(*(dpp.greedy(one, 5).indices for one in (matrix, matrix.eval())))


def test_large_features_are_not_copied():
    features, quality = np.tile(LARGE, (4, 8)), np.linspace(1, 2, 12_000)
    dpp.greedy(LowRank(features, 1e-3), 60, quality=quality)  # compiling takes memory too
    tracemalloc.start()
    dpp.greedy(LowRank(features, 1e-3), 60, quality=quality)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.1 * features.nbytes
    assert features.flags.writeable


def test_an_edit_of_borrowed_features_is_refused_until_a_process_has_copied_them():
    features = LARGE.copy()
    borrowing, settled = LowRank(features), LowRank(features)
    process = dpp.KDPP.frozen(settled, 5)
    features *= 2
    for use in (dpp.greedy, dpp.KDPP.frozen):
        with pytest.raises(ValueError, match="`features` has changed"):
            use(borrowing, 5)
    picks = dpp.greedy(LowRank(LARGE), 5)
    assert_allclose(dpp.greedy(settled, 5), picks)
    assert_array_equal(process.greedy_mode(), np.sort(picks.indices))


@pytest.mark.parametrize(
    ("kernel", "k", "options", "message"),
    [
        (LowRank(FEATURES), 4, {}, "after 3 picks.*diagonal=1e-6"),
        (GRAM, 4, {}, "after 3 picks"),
        (LowRank(LARGE[:, :3] @ LARGE[:3]), 4, {}, "after 3 picks"),
        (LARGE[:50, :3] @ LARGE[:50, :3].T, 4, {}, "after 3 picks"),
        (SKEW, 2, {}, "diagonal of `kernel` is 0"),
        (FULL, 6, {"exclude": [1]}, "only 5 items"),
        (FULL, 1, {"include": [1, 2]}, "names 2 items"),
        (FULL, 2, {"include": [1], "exclude": [1]}, "holds item 1"),
        (LowRank(FEATURES), 2, {"include": [4, 0]}, "holds item 0"),
        (FULL, 2.5, {}, "`k` must be"),
        (FULL, 2, {"quality": -QUALITY}, "`quality` must not be negative"),
        (FULL, 2, {"quality": [1, 2]}, "`kernel` has 6 items"),
        (FEATURES, 2, {}, "`kernels.LowRank`"),
        (np.array([[1.0, 2], [2, 1]]), 2, {}, r"minor on \[0, 1\] is negative"),
        (np.diag([1, np.nan]), 1, {}, "missing or infinite value in row 1"),
    ],
)
def test_refusals(kernel, k, options, message):
    with pytest.raises(ValueError, match=message):
        dpp.greedy(kernel, k, **options)


def test_the_remedy_for_a_low_rank_works_in_single_precision():
    picks = dpp.greedy(LowRank(LARGE[:, :3] @ LARGE[:3], diagonal=1e-6), 10)
    assert (picks.gains[3:] > 1e-6).all()
    assert (picks.gains[3:] < 1e-4).all()


@pytest.mark.parametrize("unit", [1e-9, 1e5])
def test_the_remedy_for_a_low_rank_follows_the_units(unit):
    with pytest.raises(ValueError, match="after 3 picks") as error:
        dpp.greedy(LowRank(unit * FEATURES), 4)
    kernel = eval(
        str(error.value).split("`")[-2], {"kernels": dpp.kernels, "features": unit * FEATURES}
    )
    assert_allclose(dpp.greedy(kernel, 4).gains[:3] / unit**2, dpp.greedy(GRAM, 3).gains, rtol=1e-4)


def test_a_missing_value_among_large_features_is_found():
    features = LARGE.copy()
    features[2000, 7] = np.inf
    with pytest.raises(ValueError, match="row 2000, column 7"):
        LowRank(features)


def odds(weights, subset):
    """With each item against without it."""
    code, bits = (1 << subset).sum(), 1 << np.arange(len(weights).bit_length() - 1)
    with_it, without = weights[code | bits], weights[code & ~bits]
    with np.errstate(divide="ignore"):
        return with_it / np.where(with_it > 0, without, 1.0)


def has_free_size(law):
    return len(set(all_indicators(len(law).bit_length() - 1)[law > 0].sum(axis=1))) > 1


@pytest.mark.parametrize("name", [name for name in CASES if has_free_size(CASES[name].law)])
def test_gains_are_the_odds_of_each_item(name):
    process, law = CASES[name].frozen(), CASES[name].law
    for subset in all_subsets(process.n_items):
        assert_allclose(process.gains(subset), odds(law, subset), rtol=1e-6)


@pytest.mark.parametrize(
    ("process", "free"),
    [
        (lambda: dpp.KDPP.frozen(GRAM, 3), "L singular"),
        (lambda: CASES["k conditioned"].frozen(), "L conditioned"),
        (lambda: dpp.KDPP.frozen(np.eye(6) + SKEW, 6), "general L"),
        (
            lambda: dpp.ExtendedLEnsemble.frozen(**CASES["extended"].arguments | {"k": 3}),
            "extended",
        ),
    ],
)
def test_gains_at_a_fixed_size_are_those_at_a_free_size(process, free):
    process = process()
    for subset in all_subsets(6):
        if len(subset) <= process.k:
            assert_allclose(process.gains(subset), odds(CASES[free].law, subset), rtol=1e-6)


def test_gains_of_projections_designs_and_trees():
    basis = CASES["projection"].frozen()
    pairs = [basis.inclusion_probability([1, item]) for item in (0, 2, 3, 4, 5)]
    assert_allclose(np.delete(basis.gains([1]), 1) * basis.inclusion_probability([1]), pairs)
    volumes = np.array([np.linalg.det(FEATURES[s].T @ FEATURES[s]) for s in all_subsets(6)])
    for subset in all_subsets(6):
        if len(subset) <= 4:
            assert_allclose(
                CASES["volume"].frozen().gains(subset), odds(abs(volumes).round(9), subset)
            )
    trees = dpp.SpanningTree.frozen(EDGES, WEIGHTS)
    tree = trees.sample(random_seed=0)
    others = np.setdiff1d(range(len(WEIGHTS)), tree[1:])
    completed = np.exp(trees.logp([[*tree[1:], edge] for edge in others]) - trees.logp(tree))
    assert_allclose(trees.gains(tree[1:])[others], completed * WEIGHTS[tree[0]])


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_distances_are_taken_for_a_slip(wrap):
    distances = wrap(np.abs(np.subtract.outer([0.0, 1, 5], [0, 1, 5])))
    with pytest.raises(ValueError, match="If it holds distances") as error:
        dpp.greedy(distances, 2)
    kernel = eval(str(error.value).split("`")[-2], {"np": np, "distances": distances})
    assert_allclose(kernel, kernel.T)
    assert dpp.greedy(kernel, 2).indices.tolist() == [0, 2]
