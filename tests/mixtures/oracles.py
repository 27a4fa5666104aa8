"""A mixture's prior and posterior, from SciPy's laws and the public `GaussianKDPP`."""

from itertools import combinations
from math import comb

import numpy as np
from scipy import special, stats

import pymc_dpp as dpp


def prior_draws(prior, k, count, rng, concentration):
    """Weights, means and excesses of k components, in standard units."""
    d = prior.dimension
    if prior.lengthscales[k]:
        law = dpp.GaussianKDPP.frozen(k, np.zeros(d), prior.sigmas[k], prior.lengthscales[k])
        means = law.sample(count, random_seed=rng)
    else:
        means = rng.normal(0, prior.sigmas[k], (count, k, d))

    def wishart(degrees, *shape):
        normals = rng.normal(size=(*shape, d, int(degrees)))
        return normals @ normals.mT

    root = np.linalg.cholesky(wishart(prior.scale_degrees, count, 1) / prior.scale_rate)
    excesses = root @ np.linalg.inv(wishart(prior.degrees, count, k)) @ root.mT
    return rng.dirichlet(np.full(k, concentration), count), means, excesses


def log_components(rows, means, covariances, nu):
    """By (draw, component, row). `nu` is a number for each draw, or None for Normals."""
    d, residuals = rows.shape[-1], rows - means[..., None, :]
    squares = (residuals @ np.linalg.inv(covariances) * residuals).sum(axis=-1)
    height = -np.linalg.slogdet(2 * np.pi * covariances)[1][..., None] / 2
    if nu is None:
        return height - squares / 2
    nu = nu[:, None, None]
    height = height + special.gammaln((nu + d) / 2) - special.gammaln(nu / 2)
    return height - d / 2 * np.log(nu / 2) - (nu + d) / 2 * np.log1p(squares / nu)


def sum_over_partitions(prior, rows, heavy, count, rng, concentration):
    """The evidence for k components of which j hold rows, by (batch, k, j), in 20 batches.

    The allocations that use only some components sum to a product over the rows. Inclusion and
    exclusion leaves those that use exactly j. The parameters are averaged over prior draws.
    """
    rows = (rows - prior.units.centre) / prior.units.scale
    table = np.zeros((count, len(prior.sizes), len(prior.sizes)))
    for k in np.flatnonzero(prior.sizes):
        weights, means, excesses = prior_draws(prior, k, count, rng, concentration)
        nu = stats.gamma.rvs(2, scale=10, size=count, random_state=rng) if heavy else None
        covariances = excesses + np.diag(prior.units.floor)
        terms = weights[..., None] * np.exp(log_components(rows, means, covariances, nu))
        for size in range(1, k + 1):
            subsets = combinations(range(k), size)
            within = sum(terms[:, subset].sum(axis=1).prod(axis=1) for subset in subsets)
            for j in range(size, k + 1):
                table[:, k, j] += (-1) ** (j - size) * comb(k - size, j - size) * within
    return table.reshape(20, -1, *table.shape[1:]).mean(axis=1) * prior.sizes[:, None]


def simulate(prior, n, heavy, count, rng, concentration):
    """Pairs of rows, in standard units, and the parts of the `Draws` that they came from."""
    m, d = prior.n_slots, prior.dimension
    for k, repeats in enumerate(rng.multinomial(count, prior.sizes)):
        draws = prior_draws(prior, k, repeats, rng, concentration) if repeats else ()
        for weights, means, excesses in zip(*draws, strict=True):
            nu = rng.gamma(2, 10) if heavy else np.inf
            labels = rng.choice(k, n, p=weights)
            roots = np.linalg.cholesky(excesses + np.diag(prior.units.floor))
            noise = np.matvec(roots[labels], rng.normal(size=(n, d)))
            rows = means[labels] + noise * (np.sqrt(nu / rng.chisquare(nu, (n, 1))) if heavy else 1)
            masses = weights * rng.gamma(k * concentration)
            slots = np.ones(k, np.int64), masses, means, np.linalg.cholesky(excesses)
            padded = [np.pad(part, [(0, m - k)] + [(0, 0)] * (part.ndim - 1)) for part in slots]
            yield rows, [part[None] for part in (*padded, np.array(nu), np.zeros(()))]
