"""Exact answers by enumeration, written without the package, and tests of counts against them.

A law on M items is a vector of 2^M probabilities: item i is bit i of the index.
"""

from fractions import Fraction

import arviz as az
import numpy as np
import pymc as pm
from numpy.testing import assert_allclose
from scipy import stats


def all_indicators(n_items):
    return (np.arange(2**n_items)[:, None] >> np.arange(n_items)) & 1


def all_subsets(n_items):
    return [np.flatnonzero(row) for row in all_indicators(n_items)]


def rational(array):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(array, dtype=float))


def exact_det(matrix):
    rows, det = [list(row) for row in matrix], Fraction(1)
    while rows:
        lead = next((i for i, row in enumerate(rows) if row[0]), None)
        if lead is None:
            return Fraction(0)
        pivot = rows.pop(lead)
        det *= pivot[0] * (-1) ** lead
        rows = [
            [x - row[0] * p / pivot[0] for x, p in zip(row, pivot, strict=True)][1:] for row in rows
        ]
    return det


def ensemble_law(L, *, k=None, scale=1, quality=None, include=(), exclude=()):
    """In rational arithmetic, so it holds at any scale. Singular L must be singular exactly."""
    L = rational(L)
    quality = rational(np.ones(len(L)) if quality is None else quality)
    L = Fraction(scale) * quality[:, None] * L * quality
    weights = [
        exact_det(L[np.ix_(subset, subset)])
        if k in (None, len(subset))
        and set(include) <= set(subset)
        and not set(exclude) & set(subset)
        else Fraction(0)
        for subset in all_subsets(len(L))
    ]
    total = sum(weights)
    return np.array([float(weight / total) for weight in weights])


def extended_law(L, basis, k=None):
    n_items, width = basis.shape
    matrix = rational(np.block([[L, basis], [basis.T, np.zeros((width, width))]]))
    weights = []
    for subset in all_subsets(n_items):
        rows = np.append(subset, n_items + np.arange(width))
        weights.append(exact_det(matrix[np.ix_(rows, rows)]) * (k in (None, len(subset))))
    return np.array([float(weight / sum(weights)) for weight in weights])


def descents_law(n, base):
    digits = np.array(list(np.ndindex((base,) * (n + 1))))
    return np.bincount(codes(digits[:, :-1] > digits[:, 1:]), minlength=2**n) / len(digits)


def marginal_law(K):
    law = np.array([abs(np.linalg.det(K - np.diag(1 - row))) for row in all_indicators(len(K))])
    return np.where(law < 1e-14, 0.0, law)


def g_prior_log_evidence(X, y, g):
    X, y, n = X - X.mean(axis=0), y - y.mean(), len(y)
    X = X / np.linalg.norm(X, axis=0)
    result = []
    for subset in all_subsets(X.shape[1]):
        fit, _, rank, _ = np.linalg.lstsq(X[:, subset], y, rcond=1e-9)
        unexplained = np.sum((y - X[:, subset] @ fit) ** 2) / (y @ y)
        value = (n - 1 - len(subset)) * np.log1p(g) - (n - 1) * np.log1p(g * unexplained)
        result.append(value / 2 if rank == len(subset) else -np.inf)
    return np.array(result)


def tilt(law, log_weights):
    weights = law * np.exp(log_weights - np.max(log_weights[law > 0]))
    return weights / weights.sum()


def inclusion(law):
    return law @ all_indicators(len(law).bit_length() - 1)


def codes(indicators):
    indicators = np.asarray(indicators)
    return indicators @ (1 << np.arange(indicators.shape[-1]))


def assert_describes(process, law):
    n_items = process.n_items
    logp = process.logp(all_subsets(n_items))
    assert_allclose(np.exp(logp), law, rtol=1e-7, atol=1e-13)
    assert (logp[law == 0] == -np.inf).all()
    assert_allclose(process.inclusion_probabilities(), inclusion(law), atol=1e-9)
    sizes = np.bincount(all_indicators(n_items).sum(axis=1), law)
    assert_allclose(process.size_probabilities(), sizes, atol=1e-9)


def assert_count_is_likely(count, expected, clumping=1.0):
    """Within Poisson's tails of 1e-6, for events that come in clumps of this mean size."""
    low, high = stats.poisson.interval(1 - 2e-6, expected / clumping + 1e-12)
    assert low * clumping <= count <= (high + 1) * clumping - 1, f"{count} for {expected:.1f}"


def assert_counts_match(outcomes, law):
    """Pearson's test on independent draws, at a level of 1e-4, with rare outcomes pooled."""
    if isinstance(outcomes, list):
        ends = np.cumsum([0, *map(len, outcomes)])
        outcomes = np.diff(np.append(0, (1 << np.concatenate(outcomes)).cumsum())[ends])
    counts = np.bincount(outcomes.ravel(), minlength=len(law))
    assert not counts[law == 0].any(), "an impossible outcome was drawn"
    expected = law * counts.sum()
    rare = expected < 10
    assert_count_is_likely(counts[rare].sum(), expected[rare].sum())
    indicators = all_indicators(len(law).bit_length() - 1) if len(law).bit_count() == 1 else None
    for column in () if indicators is None else indicators.T:
        assert_count_is_likely(counts @ column, expected @ column)
    statistic = np.sum((counts - expected)[~rare] ** 2 / expected[~rare])
    assert stats.chi2.sf(statistic, (~rare).sum()) > 1e-4


def assert_mean_matches(draws, expected, *, least_ess=200, spread=None):
    """A chain's mean, within 4.5 Monte Carlo standard errors. `draws` is (chain, draw)."""
    draws = np.asarray(draws, dtype=float)
    ess = float(az.ess(draws, method="mean"))
    assert ess >= least_ess, f"the chain mixes too slowly to be tested: ESS {ess:.0f}"
    assert abs(draws.mean() - expected) <= 4.5 * (spread or draws.std()) / np.sqrt(ess)


def assert_chain_matches(indicators, law, *, least_ess=200):
    """The frequency of each common subset, of the rare ones together, and of each item."""
    indicators = np.asarray(indicators)
    visited = codes(indicators)
    assert (law[visited] > 0).all(), "an impossible subset was visited"
    rare = law * visited.size < 100
    events = [(visited == code, law[code]) for code in np.flatnonzero(~rare)]
    events.append((rare[visited], law[rare].sum()))
    events += zip(np.moveaxis(indicators, -1, 0), inclusion(law), strict=True)
    for happened, probability in events:
        if min(probability, 1 - probability) * visited.size >= 100:
            spread = np.sqrt(probability * (1 - probability))
            assert_mean_matches(happened, probability, least_ess=least_ess, spread=spread)
        else:
            happened = happened if probability < 0.5 else ~happened.astype(bool)
            ess = float(az.ess(happened.astype(float), method="mean")) if happened.any() else np.inf
            clumping = float(np.clip(visited.size / ess, 2.0, 20.0))
            expected = min(probability, 1 - probability) * visited.size
            assert_count_is_likely(happened.sum(), max(expected, 0.0), clumping)


def sample(draws=4000, **options):
    defaults = {"tune": 300, "chains": 2, "cores": 1, "random_seed": 1}
    return pm.sample(draws, quiet=True, compute_convergence_checks=False, **defaults | options)
