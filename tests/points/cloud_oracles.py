"""Exact answers for laws in several dimensions, from SciPy's polynomials and Gauss rules."""

from fractions import Fraction
from itertools import product

import numpy as np
from scipy import special

from tests.points.oracles import assert_independent_mean


def tensor_rule(rules):
    """Nodes (m, d) and weights, from a rule for each coordinate."""
    nodes, weights = (np.array(list(product(*part))) for part in zip(*rules, strict=True))
    return nodes, weights.prod(axis=1)


def jacobi_rule(a, b, order):
    return tensor_rule([special.roots_jacobi(order, *pair) for pair in zip(a, b, strict=True)])


def jacobi_functions(n, a, b, x):
    """(m, n): the orthonormal polynomials."""
    indices = product(range(int(n ** (1 / len(a))) + 1), repeat=len(a))
    degrees = np.array(sorted(indices, key=lambda k: (max(k), k))[:n])
    values = np.ones((len(x), n))
    for k, alpha, beta, column in zip(degrees.T, a, b, x.T, strict=True):
        nodes, weights = special.roots_jacobi(k.max() + 1, alpha, beta)
        norms = np.sqrt(weights @ special.eval_jacobi(k, alpha, beta, nodes[:, None]) ** 2)
        values *= special.eval_jacobi(k, alpha, beta, column[:, None]) / norms
    return values


def statistics(x):
    """Functions of one point, along the last axis: each coordinate, its powers, and a product."""
    return np.concatenate([x, x**2, x**3, x[..., :1] * x[..., -1:] ** 2], axis=-1)


def dpp_moments(factor, values):
    """The mean and variance of Σ value, for the kernel factor @ factor.T on weighted nodes."""
    density = (factor**2).sum(axis=1)
    pairs = [((factor.T * column @ factor) ** 2).sum() for column in values.T]
    return density @ values, density @ values**2 - pairs


def jacobi_moments(n, a, b, order):
    """Of the sums of `statistics`."""
    x, weights = jacobi_rule(a, b, order)
    return dpp_moments(jacobi_functions(n, a, b, x) * np.sqrt(weights)[:, None], statistics(x))


def structure_factors(x, waves):
    return abs(np.exp(2j * np.pi * x @ waves.T).sum(axis=-2)) ** 2


def exact_structure_factors(law, waves):
    """The number of frequencies that a shift by each wave takes out of the set."""
    held = set(map(tuple, law.frequencies))
    return [len(set(map(tuple, law.frequencies + wave)) - held) for wave in waves]


def assert_sums_match(sums, mean, variance):
    assert_independent_mean(sums, mean)
    assert_independent_mean((sums - mean) ** 2, variance)


def gaussian_moments(k, dimension, lengthscale, order):
    """Of the sums of `statistics` under a standard Normal law: a finite k-DPP on Gauss nodes."""
    x, weights = tensor_rule([special.roots_hermitenorm(order)] * dimension)
    kernel = np.exp(-((x[:, None] - x) ** 2).sum(axis=-1) / 2 / lengthscale**2)
    spectrum, vectors = np.linalg.eigh(kernel * np.sqrt(np.outer(weights, weights)))
    spectrum, vectors = spectrum[-120:].clip(0) / spectrum[-k], vectors[:, -120:]

    # For each i and j, the symmetric polynomials of the spectrum less those two, or one if i = j.
    size = len(spectrum)
    without = np.zeros((k + 1, size, size))
    without[0] = 1
    for left_out, value in zip(np.eye(size, dtype=bool), spectrum, strict=True):
        without[1:] += value * ~(left_out[:, None] | left_out) * without[:-1]
    whole = np.poly(-spectrum)[k]
    singles = spectrum * without[k - 1].diagonal() / whole
    pairs = (k > 1) * (1 - np.eye(size)) * np.outer(spectrum, spectrum) * without[k - 2] / whole
    values = statistics(x)
    mean, squares = singles @ (vectors.T**2 @ values), singles @ (vectors.T**2 @ values**2)
    for number, column in enumerate(values.T):
        matrix = vectors.T * column @ vectors
        squares[number] += (pairs * (np.outer(*[matrix.diagonal()] * 2) - matrix**2)).sum()
    return mean, squares - mean**2


def log_of(fraction):
    fraction = Fraction(fraction)
    shift = fraction.numerator.bit_length() - fraction.denominator.bit_length()
    return np.log(float(fraction / Fraction(2) ** shift)) + shift * np.log(2)
