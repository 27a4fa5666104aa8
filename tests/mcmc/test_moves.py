"""Each move's whole transition matrix, and the updates behind it, against direct formulas."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special

import pymc_dpp as dpp
from pymc_dpp._compiled import lanes
from pymc_dpp._compiled.arrays import NO_ITEMS, Subsets
from pymc_dpp._compiled.jit import compiled
from pymc_dpp.finite.mcmc.bases.tree_exchange import TreeExchange, _rooted, _run
from pymc_dpp.finite.mcmc.evidence import Evidence, Form, coded_together, log_fit
from pymc_dpp.finite.mcmc.heredity import Requirements
from pymc_dpp.finite.mcmc.local import LocalChain
from pymc_dpp.finite.mcmc.mixing import Mixing
from pymc_dpp.finite.mcmc.moves import factors, jump, resample, run, weights
from pymc_dpp.finite.mcmc.plan import Crossings, Plan
from pymc_dpp.finite.mcmc.target import Target
from pymc_dpp.linalg.minors import UnitMatrix
from pymc_dpp.ops.native.logistic import _logistic
from tests.mcmc.paths import assert_reversible, interpreted, outcomes, transition_matrix
from tests.oracles import (
    all_subsets,
    assert_chain_matches,
    assert_mean_matches,
    ensemble_law,
    inclusion,
    tilt,
)

RNG = np.random.default_rng(0)
ROOT = RNG.normal(size=(4, 4))
L = ROOT @ ROOT.T / 3
SKEW = L + np.triu(ROOT) - np.triu(ROOT).T
SIDES = Subsets.from_list([np.array(side, int) for side in ([1], [2, 3], [], [1, 2], [1], [3])])
PLAN = Plan(1, np.array([0.1, 0.2, 0.3, 0.4]), 2.0, Crossings(SIDES, np.array([0.3, 0.2, 0.1])))


def evidence(form, rng=RNG, starts=None, n_items=4, n_rows=9, mixing=None):
    rows = rng.normal(size=((n_items if starts is None else starts[-1]) + 1, n_rows)) + 0.5
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    gram, log_weights = UnitMatrix(rows[1:], True), rng.normal(size=n_items)
    return Evidence(gram, form, n_items, log_weights, rows[1:] @ rows[0], starts, mixing)


def by_quadrature(law, n_columns, unexplained):
    """The mean of the g-prior's evidence over a `Mixing`, by Simpson's rule on a fine grid."""
    t = np.linspace(-45, 100, 60_001)
    prior = (law.shape + 1) * t - law.tail * np.logaddexp(0, t - np.log(law.scale))
    prior -= law.inverse * np.exp(-t)
    fit = (law.freedom - n_columns) * np.logaddexp(0, t)
    fit -= law.freedom * np.logaddexp(0, t + np.log(unexplained))
    top, mass = (prior + fit / 2).max(), integrate.simpson(np.exp(prior))
    return top + np.log(integrate.simpson(np.exp(prior + fit / 2 - top)) / mass)


def by_formula(piece, subset):
    starts = np.arange(len(piece.response) + 1) if piece.starts is None else piece.starts
    columns = [column for item in subset for column in range(starts[item], starts[item + 1])]
    gram, b = piece.gram.values[columns] @ piece.gram.values[columns].T, piece.response[columns]
    determinant, linear, power, floor = piece.form
    q = b @ np.linalg.solve(gram, b)
    fit = linear * q - power * np.log((floor + 1 - q) / (floor + 1))
    if piece.mixing is not None:
        fit += by_quadrature(piece.mixing, len(columns), 1 - q)
    return determinant * np.linalg.slogdet(gram)[1] + fit + piece.log_weights[subset].sum()


G_PRIOR, SLAB = evidence(Form(power=4, floor=0.1)), evidence(Form(-0.5, 2.0))
RIDGE = evidence(Form(-0.185, 0, 1.48, 0.05))
GROUPED = evidence(Form(-0.5, 1.0, 2.5, 0.2), starts=np.array([0, 2, 3, 6, 7]))
MIXED = evidence(Form(), mixing=Mixing(9, tail=1.5))
GROUPED_AND_MIXED = evidence(
    Form(), starts=np.array([0, 1, 4, 4, 6]), mixing=Mixing(9, -1.5, inverse=5)
)
TARGETS = {
    "prior": (L, {}, []),
    "g-prior": (L, {}, [G_PRIOR]),
    "half-integer power": (L, {}, [evidence(Form(power=5.5, floor=0.1))]),
    "prior on g": (L, {}, [MIXED]),
    "slab and ridge, one item forced": (L, {"include": [0]}, [SLAB, RIDGE]),
    "fixed size": (L, {"k": 2}, [G_PRIOR]),
    "items of several columns": (L, {"exclude": [0]}, [GROUPED, SLAB]),
    "non-symmetric prior": (SKEW, {"include": [0]}, [G_PRIOR, GROUPED]),
    "two priors on g, two groupings": (L, {"k": 2}, [GROUPED_AND_MIXED, MIXED, GROUPED]),
    "heredity": (L, {"requires": [(3, 2), (2, 1), (3, 0)]}, [GROUPED_AND_MIXED]),
    "heredity, one forced": (L, {"requires": [(3, 0), (3, 1), (2, 1)], "include": [0]}, [SLAB]),
}


@cache
def chain_and_law(name):
    kernel, options, pieces = TARGETS[name]
    pairs = np.array(options.get("requires", []), int)
    options = {key: value for key, value in options.items() if key != "requires"}
    prior = (dpp.KDPP if "k" in options else dpp.LEnsemble).frozen(kernel, **options)
    logs = [
        sum(by_formula(piece, subset) for piece in pieces)
        if all(parent in subset for child, parent in pairs if child in subset)
        else -np.inf
        for subset in all_subsets(4)
    ]
    law = tilt(ensemble_law(kernel, **options), np.array(logs))
    return LocalChain(replace(Target.of(prior, *pieces), requirements=Requirements.of(pairs))), law


def matrix_of(move, chain, law, plan=PLAN, **pool_options):
    pool = chain.pool(None, NO_ITEMS, plan)._replace(**pool_options)
    restart = interpreted(run.restart)

    def apply(tape, members):
        state = factors.allocate(pool)
        restart(pool, state, chain.positions(pool, members))
        move(tape, pool, state)
        return pool.items[state.members[: state.counts[factors.SIZE]]]

    return transition_matrix(apply, law)


def resample_any_slot():
    move, any_slot = interpreted(resample.resample), interpreted(resample.any_slot)
    return lambda tape, pool, state: move(tape, pool, state, any_slot(tape, pool, state.counts[0]))


@pytest.mark.parametrize("name", TARGETS)
def test_the_target_is_its_formula(name):
    chain, law = chain_and_law(name)
    logp = chain.target.logp(Subsets.from_list(all_subsets(4)))
    assert_allclose(special.softmax(logp), law, rtol=1e-9)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("move", ["resample", "cross"])
def test_a_move_is_reversible(move, name):
    chain, law = chain_and_law(name)
    move = resample_any_slot() if move == "resample" else interpreted(jump.cross)
    assert_reversible(matrix_of(move, chain, law), law)


@pytest.mark.parametrize("name", list(TARGETS)[4:])
def test_a_jump_is_reversible(name):
    chain, law = chain_and_law(name)
    assert_reversible(matrix_of(interpreted(jump.jump), chain, law), law)


@pytest.mark.parametrize("name", ["heredity", "heredity, one forced"])
def test_the_move_of_a_family_is_reversible(name):
    chain, law = chain_and_law(name)
    matrix = matrix_of(interpreted(jump.move_family), chain, law)
    assert_reversible(matrix, law)
    assert matrix[0b0001, 0b1111 if name == "heredity" else 0b1011] > 0


@pytest.mark.parametrize("name", TARGETS)
def test_the_chances_that_a_move_tallies_are_unbiased(name):
    chain, law = chain_and_law(name)
    pool = chain.pool(None, NO_ITEMS, replace(PLAN, smoothing=np.ones(4)))
    restart, move = interpreted(run.restart), resample_any_slot()

    def tallied(tape, members):
        restart(pool, state := factors.allocate(pool), chain.positions(pool, members))
        move(tape, pool, state)
        return tuple(state.tally[factors.CHANCES, : len(pool.items)])

    mean = sum(
        law[code] * chance * np.array(tally)
        for code in np.flatnonzero(law)
        for tally, chance in outcomes(partial(tallied, members=all_subsets(4)[code])).items()
    )
    assert_allclose(mean[pool.n_forced :], inclusion(law)[pool.items[pool.n_forced :]], rtol=1e-8)


def test_a_hastings_ratio_that_is_3_percent_off_is_caught():
    def wrong(accept):
        return lambda *arguments: accept(*arguments[:-1], 1.03 * arguments[-1])

    chain, law = chain_and_law("fixed size")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_reversible(matrix_of(interpreted(jump.jump, _accept=wrong), chain, law), law)


@pytest.mark.parametrize(("moves", "crosses"), [(3, False), (1, True)])
def test_a_run_of_sweeps_and_crossings_is_reversible(moves, crosses):
    chain, law = chain_and_law("fixed size")
    one_run, plan = interpreted(run.one_run), PLAN if crosses else Plan(1, PLAN.proposal, 2.0)
    matrix = matrix_of(lambda *state: one_run(*state, moves), chain, law, plan, jump_share=0.0)
    assert_reversible(matrix, law)


def test_an_exchange_of_edges_is_reversible():
    edges, lengths = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)], np.array([1, 2, 0.5, 3, 0.7])
    prior, move = dpp.SpanningTree.frozen(edges, lengths), interpreted(_run)
    law = np.array([lengths[subset].prod() * (len(subset) == 3) for subset in all_subsets(5)])
    law[[0b10011, 0b11100]] = 0  # the two triangles
    assert TreeExchange(Target.of(prior)).target.allows(np.array([0, 1, 2]))

    def apply(tape, members):
        marks, draws = np.isin(np.arange(5), members).astype(int), np.empty((1, 3), int)
        move(tape, _rooted(prior.graph.arcs, prior.graph.ends, marks), lengths, 1, [], marks, draws)
        return draws[0]

    move.__globals__["log_rest"] = lambda table: 0.0
    assert_reversible(transition_matrix(apply, law), law / law.sum())


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("exponent", [1.0, 0.4])
def test_the_compiled_chain_has_the_tempered_law(name, exponent):
    chain, law = chain_and_law(name)
    start = all_subsets(4)[law.argmax()]
    plan = replace(PLAN, moves=8, smoothing=np.array([0, 0.5, 1, 1]) * chain.free)
    result = chain.run(np.random.default_rng(1), start, plan, 40_000, exponent)
    tempered = law**exponent / sum(law**exponent)
    assert_chain_matches(result.subsets.to_indicators(4)[None], tempered)
    for item in np.flatnonzero(chain.free):
        assert_mean_matches(result.inclusion[None, :, item], inclusion(tempered)[item])
    codes = result.subsets.to_indicators(4) @ (1 << np.arange(4))
    assert np.ptp(chain.target.logp(result.subsets) - np.log(law[codes])) < 1e-8


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, 2**30), st.integers(5, 40), st.floats(-1, 1), st.floats(0, 50), st.integers(1, 4)
)
def test_updates_agree_with_slogdet(seed, n_items, determinant, power, widest):
    rng = np.random.default_rng(seed)
    starts = np.append(0, rng.integers(1, widest + 1, n_items).cumsum())
    piece = evidence(
        Form(determinant, rng.random(), power, 0.01), rng, starts, n_items, 50 * widest
    )
    chain = LocalChain(Target.of(dpp.LEnsemble.frozen(np.eye(n_items)), piece))
    pool = chain.pool(None, NO_ITEMS, Plan(1, np.ones(n_items), 1.0))
    state, exchange = factors.allocate(pool), interpreted(jump._exchange)
    interpreted(factors.refactor)(pool, state, NO_ITEMS)
    members, total = NO_ITEMS, 0.0
    for _ in range(12):
        flipped = rng.permutation(n_items)[:3]
        total += exchange(
            pool, state, np.intersect1d(members, flipped), np.setdiff1d(flipped, members)
        )
        members = np.setxor1d(members, flipped)
        assert total == pytest.approx(by_formula(piece, members), abs=1e-9)
    state.along[:], state.weights[:] = 0.0, state.open_odds
    interpreted(weights.apply_terms)(pool, state, False)
    others = np.setdiff1d(np.arange(n_items), members)
    expected = np.array([by_formula(piece, np.append(members, item)) for item in others])
    assert_allclose(
        np.log(state.weights[others]) - expected,
        np.log(state.weights[others[0]]) - expected[0],
        atol=1e-8,
    )


@pytest.mark.parametrize("n", [4, 30, 2000, 10**7])
def test_the_tables_of_a_prior_on_g_agree_with_quadrature(n):
    rng = np.random.default_rng(n)
    for law in Mixing(n, tail=1.5), Mixing(n, tail=1.5, scale=n), Mixing(n, -1.5, inverse=n / 2):
        forms, tables = coded_together([evidence(Form(), mixing=law)])
        for k in sorted({0, 1, 2, min(n, 25), min(n - 1, 700), min(n, 2500)}):
            near_null = 1 - min(k / n * rng.uniform(0.7, 1.5), 0.9)
            for left in 1.0, near_null, rng.random(), 10 ** rng.uniform(-13, -1):
                found = fit_of(forms[0], tables, k, left)
                assert found == pytest.approx(by_quadrature(law, k, left), abs=1e-6)


@compiled
def fit_of(form, tables, n_columns, unexplained):
    return log_fit(form, tables, n_columns, unexplained)


def test_odds_beyond_the_range_of_a_double():
    """A factor of hundreds of levels pays such odds, and its fit may repay them."""
    gram, response = UnitMatrix(np.eye(4), False), np.full(4, 40.0)
    piece = Evidence(gram, Form(linear=0.5), 4, np.array([-801.0, -800, -799, -802]), response)
    chain = LocalChain(Target.of(dpp.LEnsemble.frozen(np.eye(4)), piece))
    draws = chain.run(np.random.default_rng(0), NO_ITEMS, replace(PLAN, moves=8), 20_000).subsets
    assert_chain_matches(
        draws.to_indicators(4)[None], ensemble_law(np.diag(np.exp([-1, 0, 1, -2])))
    )


def test_an_unknown_form_is_an_error():
    with pytest.raises(TypeError, match="`form`"):
        Evidence(SLAB.gram, "gaussian", 4)
    with pytest.raises(ValueError, match="`response`"):
        Evidence(SLAB.gram, Form(linear=1.0), 4)
    with pytest.raises(ValueError, match="`mixing`"):
        replace(SLAB, mixing=Mixing(9, tail=1.0))


@compiled
def exp_and_log(values, results):
    for start in range(0, values.shape[1], lanes.WIDTH):
        lanes.store(results[0], start, lanes.exp(lanes.load(values[0], start)))
        lanes.store(results[1], start, lanes.log(lanes.load(values[1], start)))


def test_exp_and_log_on_lanes():
    arguments = np.append(RNG.uniform(-699, 699, 4096) * 10 ** RNG.uniform(-9, 0, 4096), [0.0] * 16)
    values, results = np.array([arguments, np.exp(arguments)]), np.empty((2, len(arguments)))
    values[0, -3:] = -np.inf, np.nan, -800
    exp_and_log(values, results)
    assert_allclose(results[0], np.append(values[1, :-3], [0, 0, 0]), rtol=2e-13)
    assert_allclose(results[1], np.log(values[1]), rtol=1e-14)


def test_the_logistic_functions_on_lanes():
    values = np.append(
        RNG.normal(size=99) * 10 ** RNG.uniform(-3, 2.3, 99), [0, np.inf, -np.inf, np.nan]
    )
    assert_allclose(_logistic(values, False), special.expit(values), rtol=2e-13)
    assert_allclose(_logistic(values, True), -special.log_expit(-values), rtol=2e-13)
