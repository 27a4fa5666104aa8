"""Exact answers for ensembles, written without the package."""

from functools import lru_cache
from itertools import combinations

import numpy as np
import pytensor
from numpy.polynomial.polynomial import polyval
from scipy import optimize

from tests.oracles import assert_mean_matches

PLAIN = pytensor.Mode("py", None)
"""For graphs that are evaluated too few times to be worth compiling."""
REWRITTEN = pytensor.Mode("py", "fast_run").excluding("fusion", "inplace", "BlasOpt")
"""The same, after the rewrites that a sampler's graph would have."""


def value_of(graph):
    return graph.eval(mode=PLAIN)


def assert_start_is_valid_and_its_gradient_right(model, step, atol):
    start = model.initial_point()
    function = model.logp_dlogp_function(ravel_inputs=True, initial_point=start, mode=REWRITTEN)
    function.set_extra_values({})
    flat = np.concatenate([start[value.name].ravel() for value in model.value_vars])
    logp, gradient = function(flat)
    assert np.isfinite(logp)
    expected = optimize.approx_fprime(flat, lambda x: function(x)[0], step)
    np.testing.assert_allclose(gradient, expected, atol=atol, rtol=1e-4)


@lru_cache(maxsize=2)
def chamber(n, low, high, order=48):
    """Nodes and weights for integrals over low < x₁ < ... < xₙ < high."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    # The cosine map smooths the powers of gaps at both ends.
    angles = np.pi / 2 * (1 + nodes)
    shares, weights = (1 - np.cos(angles)) / 2, weights * np.pi / 4 * np.sin(angles)
    points, volumes = np.array([[low]], dtype=float), np.ones(1)
    for _ in range(n):
        room = high - points[:, -1:]
        new = points[:, -1:] + room * shares
        points = np.column_stack([points.repeat(order, axis=0), new.ravel()])
        volumes = (volumes[:, None] * room * weights).ravel()
    return np.asfortranarray(points[:, 1:]), volumes


def log_gaps(x):
    pairs = combinations(range(x.shape[-1]), 2)
    return sum((np.log(x[..., j] - x[..., i]) for i, j in pairs), np.zeros(x.shape[:-1]))


def energy(x, potential):
    total = np.zeros(np.shape(x))
    for coefficient in potential[::-1]:  # in place, since a grid has millions of nodes
        total *= x
        total += coefficient
    return total @ np.ones(total.shape[-1])


def on_grid(n, low, high, log_density, order=48):
    """Nodes, and the probability of each, for a density known up to a constant."""
    x, volumes = chamber(n, low, high, order)
    with np.errstate(divide="ignore"):
        logp = log_density(x)
    weights = volumes * np.exp(logp - logp.max())
    return x, weights / weights.sum()


def features(x):
    """Each point, its square, and the product of the outer two."""
    return np.concatenate([x, x**2, x[..., :1] * x[..., -1:]], axis=-1)


def assert_independent_mean(values, expected):
    values = np.asarray(values)
    errors = values.std(axis=0) / np.sqrt(len(values))
    assert (abs(values.mean(axis=0) - expected) <= 4.5 * errors).all()


def assert_means_match(draws, expected, least_ess=300):
    """`draws` is (chain, draw, statistic)."""
    for column, mean in zip(np.moveaxis(draws, -1, 0), expected, strict=True):
        assert_mean_matches(column, mean, least_ess=least_ess)


def assert_chain_on_grid(draws, x, probabilities, least_ess=500):
    expected = [*probabilities @ x, *probabilities @ x**2, probabilities @ (x[:, 0] * x[:, -1])]
    assert_means_match(features(np.asarray(draws)), expected, least_ess)


def sum_at_beta_two(potential, n, low, high):
    """The mean and variance of Σx, from an orthonormal basis built by Arnoldi's method."""
    x = np.linspace(low, high, 12 * n + 2000)
    values = polyval(x, potential)
    basis = np.empty((n + 1, len(x)))
    vector = np.exp((values.min() - values) / 2)
    for k in range(n + 1):
        for _ in range(2):
            vector -= basis[:k].T @ (basis[:k] @ vector)
        basis[k] = vector / np.linalg.norm(vector)
        vector = x * basis[k]
    return (basis[:n] ** 2 @ x).sum(), (basis[n] @ (x * basis[n - 1])) ** 2


def gaussian_matrices(rng, beta, count, rows, columns):
    """Real, complex or quaternion entries, each real part standard normal."""
    a, b, c, d = rng.normal(size=(4, count, rows, columns))
    if beta == 4:
        return np.block([[a + 1j * b, c + 1j * d], [-c + 1j * d, a - 1j * b]])
    return a + 1j * b if beta == 2 else a


def adjoint(matrices):
    return matrices.conj().swapaxes(-1, -2)
