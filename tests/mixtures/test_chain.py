"""The compiled chain, without PyMC. Each kind of move is tested alone."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats
from sklearn.datasets import load_wine

from benchmarks.mixture_designs import Design
from pymc_dpp.mixtures.chain import Chain, Draws, Sweep
from pymc_dpp.mixtures.prior import CONCENTRATION, SPREAD, Prior, Units, units_of
from pymc_dpp.mixtures.rows import count_clusters
from pymc_dpp.mixtures.tuning import Tuner
from tests.mixtures.oracles import log_components, prior_draws, simulate, sum_over_partitions
from tests.oracles import assert_mean_matches

MOVES = {
    "births": Sweep(2, 0, 0.0, 0.0),
    "splits": Sweep(0, 3, 0.0, 0.0),
    "guided splits": Sweep(0, 3, 1.0, 0.0),
    "collapsed rows": Sweep(1, 1, 0.0, 1.0),
    "small clusters": Sweep(0, 0, 0.0, 1.0, 3),
}


def law(d, sizes, floor=1e-6, lengthscale=None):
    units = Units(np.zeros(d), np.ones(d), np.full(d, floor))
    return Prior.build(units, np.array(sizes) / np.sum(sizes), lengthscale)


def default_law(rows):
    sizes = stats.poisson(2, loc=1).pmf(np.arange(21))
    return Prior.build(units_of(rows, None, None), sizes / sizes.sum(), None)


def start(prior, k, rng, nu=np.inf):
    m, d = prior.n_slots, prior.dimension
    active, roots = (np.arange(m) < k).astype(np.int64), np.tile(0.7 * np.eye(d), (m, 1, 1))
    parts = active, np.ones(m), rng.normal(0, 2, (m, d)), roots, np.array(nu), np.zeros(())
    return Draws(*(part[None] for part in parts))


def occupied(prior, rows, draws):
    rows = (rows - prior.units.centre) / prior.units.scale
    covariances = draws.roots @ draws.roots.mT + np.diag(prior.units.floor)
    parts = zip(draws.masses * draws.active, draws.means, covariances, draws.nu, strict=True)
    return np.array([count_clusters(rows, *draw, seed) for seed, draw in enumerate(parts)])


@pytest.mark.parametrize("move", ["births", "splits"])
@pytest.mark.parametrize(("d", "lengthscale"), [(1, None), (2, 0.0), (3, None)])
def test_with_no_rows_it_returns_the_prior(move, d, lengthscale):
    prior, rng = law(d, [0, 1, 3, 2, 1], lengthscale=lengthscale), np.random.default_rng(d)
    draws = Chain(prior, np.empty((0, d))).run(rng, start(prior, 4, rng), 5000, 6, MOVES[move])
    sizes = draws.active.sum(axis=1)
    for k in range(1, 5):
        assert_mean_matches([sizes == k], prior.sizes[k])
    assert_mean_matches([draws.active[:, 0]], prior.sizes @ np.arange(5) / 4)

    def features(weights, means, excesses):
        gap = np.linalg.norm(means[:, 0] - means[:, 1], axis=1)
        logs = np.linalg.slogdet(excesses)[1]
        return weights[:, 0] ** 2, gap, logs[:, 0], logs[:, 0] * logs[:, 1]

    used = (draws.active == 1) & (sizes == 2)[:, None]
    masses, means, roots = (part[used].reshape(-1, 2, *part.shape[2:]) for part in draws[1:4])
    ours = features(masses / masses.sum(axis=1, keepdims=True), means, roots @ roots.mT)
    exact = features(*prior_draws(prior, 2, 20_000, rng, CONCENTRATION))
    for own, true in zip(ours, exact, strict=True):
        assert_mean_matches([own], true.mean())
    assert_mean_matches([(means**2).mean(axis=(1, 2))], SPREAD**2)


@pytest.mark.parametrize(
    ("rows", "floor", "heavy"),
    [
        ([[-1.6], [-1.2], [-1.2], [-0.3], [0.2], [1.3], [1.6], [1.9]], 0.1, False),
        ([[-1.0, -1.0], [-1.0, 0.0], [0.5, 1.0], [2.0, 1.0]], 0.3, True),
    ],
)
def test_few_rows_match_a_sum_over_all_partitions(rows, floor, heavy):
    rows, rng = np.array(rows), np.random.default_rng(0)
    prior = law(rows.shape[1], [0, 1, 2, 3], floor, lengthscale=1.5)
    evidence = sum_over_partitions(prior, rows, heavy, 40_000, rng, CONCENTRATION)
    exact = evidence.mean(axis=0) / evidence.mean(axis=0).sum()
    batches = (evidence - exact * evidence.sum(axis=(1, 2), keepdims=True)) / evidence.mean(0).sum()
    unevenly = MOVES["small clusters"]._replace(splits=1), np.array([1, 3, 1, 4])
    for sweep, repeats in [*((sweep, 1) for sweep in MOVES.values()), unevenly]:
        first = start(prior, 1, rng, 10.0 if heavy else np.inf)
        draws = Chain(prior, rows).run(rng, first, 6000, 6, sweep, repeats)
        for axis, numbers in (1, draws.active.sum(axis=1)), (0, occupied(prior, rows, draws)):
            ours = (numbers.reshape(20, -1, 1) == np.arange(4)).mean(axis=1)
            errors = np.hypot(ours.std(axis=0), batches.sum(axis=axis + 1).std(axis=0)) / 19**0.5
            assert errors.max() < 0.02
            assert (np.abs(ours.mean(axis=0) - exact.sum(axis=axis)) <= 4.5 * errors).all()


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(("d", "heavy"), [(1, False), (3, True)])
def test_sweeps_keep_the_joint_law_of_parameters_and_rows(move, d, heavy):
    """Given rows drawn from it, a draw of the prior is one of the posterior, and must stay so.

    A pair of draws, before and after, then has changes with a mean of 0, whatever the mixing.
    """
    assert largest_drift(MOVES[move], d, heavy) < 4


def test_that_check_rejects_a_slightly_wrong_sampler():
    """One whose ratio for another component is too large by a half."""
    assert largest_drift(MOVES["splits"], 1, False, error=1.5) > 4


@pytest.mark.parametrize("move", ["births", "splits"])
def test_with_more_rows_it_also_rejects_a_wrong_power_on_the_likelihood(move):
    sweep = Sweep(4 * MOVES[move].births, 4 * MOVES[move].splits, 0.0, 0.0)
    assert largest_drift(sweep, 1, False, n=60, runs=3000) < 4
    assert largest_drift(sweep._replace(power=0.3), 1, False, n=60, runs=3000) > 4


@cache
def simulated(d, heavy, n, runs):
    """Tables of rows, the draws of the prior that made them, and which tables look lumpy."""
    prior, rng = law(d, [0, 1, 1, 1], floor=0.15), np.random.default_rng(1)
    tables, firsts = zip(*simulate(prior, n, heavy, runs, rng, CONCENTRATION), strict=True)
    is_lumpy = stats.shapiro(np.array(tables)[..., 0], axis=1).pvalue < 0.05
    return np.array(tables), [Draws(*first) for first in firsts], is_lumpy


def largest_drift(sweep, d, heavy, error=1.0, n=12, runs=900):
    """In standard errors."""
    tables, firsts, is_lumpy = simulated(d, heavy, n, runs)
    used, rng = law(d, [0, 1, error, error**2], floor=0.15), np.random.default_rng(2)
    pairs = zip(tables, firsts, strict=True)
    lasts = [Chain(used, rows).run(rng, first, 1, 12, sweep) for rows, first in pairs]
    changes = summaries(used, tables, lasts) - summaries(used, tables, firsts)
    assert changes[0].std() > 0.15  # the number of components does move
    # A number that heeds the rows too little is right on average, but not for each table.
    changes = np.vstack([changes, is_lumpy * changes[0], ~is_lumpy * changes[0]])
    return np.max(np.abs(changes.mean(axis=1)) / stats.sem(changes, axis=1).clip(1e-12))


def summaries(prior, tables, draws):
    """By (summary, table)."""
    active, masses, means, roots, nu, _ = map(np.concatenate, zip(*draws, strict=True))
    used, covariances = active == 1, roots @ roots.mT + np.diag(prior.units.floor)
    total = masses.sum(axis=1, where=used)
    weights = masses * used / total[:, None]
    logs = log_components(tables[:, None], means, covariances, nu if nu[0] < np.inf else None)
    fit = special.logsumexp(logs, axis=1, b=weights[..., None]).sum(axis=1)
    diagonals = np.where(used[..., None], roots.diagonal(axis1=2, axis2=3), 1)
    width, square = (x.mean(axis=2).mean(axis=1, where=used) for x in (np.log(diagonals), means**2))
    least = weights.min(axis=1, where=used, initial=1)
    return np.array([used.sum(axis=1), fit, width, square, least, total, 1 / nu])


@pytest.mark.parametrize(
    "design", [Design(8, 1, 400, 6), Design(5, 1, 400, 5, True), Design(8, 2, 400, 6)], ids=str
)
def test_chains_from_1_and_from_15_components_agree_without_tuning(design):
    rows, rng = design.simulate(0)[0], np.random.default_rng(0)
    prior = default_law(rows)
    chain, shares = Chain(prior, rows), []
    for k in (1, 15):
        draws = chain.run(rng, start(prior, k, rng), 1000, 4, chain.sweep)
        shares.append((occupied(prior, rows, draws)[200:] == design.k).mean())
    assert min(shares) > 0.8
    assert abs(shares[0] - shares[1]) < 0.08


def test_a_rare_extra_component_among_many_rows_does_not_last_long():
    """With one Gibbs update a sweep, the visits that make the error last over 60 sweeps."""
    rows, rng = Design(3, 1, 2000, 4).simulate(0)[0], np.random.default_rng(0)
    prior, tuner, sizes = default_law(rows), Tuner(400, 2), []
    chain, draws = Chain(prior, rows), start(prior, 1, rng)
    while tuner.done < 15_000:
        draws = tuner.run(rng, chain, draws)
        sizes.extend(draws.active.sum(axis=1))
    extra = np.array(sizes[400:]) > 3
    lengths = np.diff(np.flatnonzero(np.diff(np.r_[0, extra, 0])))[::2]
    assert tuner.repeats[3] == 1
    assert 0.008 < extra.mean() < 0.025
    assert 2 * (lengths**2).sum() / lengths.sum() < 20


def test_tuning_finds_a_line_of_clusters_among_columns_of_noise():
    """Splits alone stay at 3 or 4 components, in a mode with next to no mass."""
    rows, rng = Design(6, 5, 600, 6, in_line=True).simulate(1)[0], np.random.default_rng(0)
    prior, tuner = default_law(rows), Tuner(200, None)
    chain, draws = Chain(prior, rows), start(prior, 1, rng)
    while tuner.done <= 200:
        draws = tuner.run(rng, chain, draws)
    assert (occupied(prior, rows, draws) == 6).mean() > 0.8


@pytest.mark.parametrize("nu", [np.inf, 10.0])
def test_every_chain_finds_the_small_cluster_among_the_wines(nu):
    """Six of the wines form a cluster in 13 columns, although no two or three of them do."""
    rows = load_wine().data
    prior = default_law(rows)
    for seed in range(2):
        rng, tuner = np.random.default_rng(seed), Tuner(600, 1)
        chain, draws = Chain(prior, rows), start(prior, 1 + seed, rng, nu)
        while tuner.done < 600:
            draws = tuner.run(rng, chain, draws)
        used = draws.active[-1] == 1
        means, roots = draws.means[-1:, used], draws.roots[-1:, used]
        labels = log_components(chain.rows, means, roots @ roots.mT, None)[0].argmax(axis=0)
        assert len(set(labels[[69, 73, 95]])) == 1
        assert (labels == labels[69]).sum() < 20
