"""Draws of stationary DPPs, against integrals of their kernels and Fredholm determinants."""

import tracemalloc
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pymc_dpp.points.spatial import arrivals, draws, prolates
from pymc_dpp.points.spatial.families import FAMILIES, StationaryKernel
from pymc_dpp.points.spatial.window import Window
from tests.points.spatial_oracles import correlation, gauss_rule, weighted_kernel


def kernel_of(family, d, repulsion, nu=1.0, intensity=1.0):
    return StationaryKernel(family, d, intensity, 1.0, nu).with_repulsion(repulsion)


def draw_patterns(rng, kernel, sides, count):
    return draws.draw_patterns(rng, kernel, Window(0 * sides, sides), count)


def gaps_and_weights(kernel, sides):
    """A rule for sums over ordered pairs, in |x - y| along each axis, with the squared kernel."""
    x, w = np.polynomial.legendre.leggauss({1: 600, 2: 150, 3: 40}[len(sides)])
    x, w = (x + 1) ** 2 / 4, w * (x + 1) / 2  # crowded towards 0, where the kernel may be narrow
    gaps = np.stack(np.meshgrid(*np.outer(sides, x), indexing="ij"), -1).reshape(-1, len(sides))
    weights = reduce(np.multiply.outer, [2 * w * (1 - x) * side**2 for side in sides]).ravel()
    t = np.linalg.norm(gaps, axis=1) / kernel.lengthscale
    return gaps, weights, correlation(kernel.family, t, kernel.smoothness, len(sides)) ** 2


def bumps(gaps, sides):
    """Of pairs at three ranges, and of those that a torus would make neighbours."""
    squares = np.square(gaps).sum(axis=1)
    wrapped = squares + sides[0] ** 2 - 2 * sides[0] * gaps[:, 0]
    return np.exp(-np.stack([10 * squares, 2 * squares, squares / 3, 4 * wrapped]))


def errors(patterns, kernel, sides):
    """In standard errors, for a kernel of intensity 1."""
    gaps, weights, squares = gaps_and_weights(kernel, sides)
    counts, mean = np.array([len(x) for x in patterns]), sides.prod()
    checks = {"mean": (counts, mean), "variance": ((counts - mean) ** 2, mean - weights @ squares)}
    sums = [
        bumps(abs(x[:, None] - x)[~np.eye(len(x), dtype=bool)], sides).sum(axis=1) for x in patterns
    ]
    expected = bumps(gaps, sides) @ (weights * (1 - squares))
    for i, name in enumerate(["close pairs", "near pairs", "far pairs", "wrapped pairs"]):
        checks[name] = np.array(sums)[:, i], expected[i]
    box = np.minimum(sides, 1.1)
    rule = gauss_rule([[(0, side) for side in box]], {1: 200, 2: 16, 3: 4}[len(sides)])
    law = 1.0, kernel.family, kernel.lengthscale, kernel.smoothness
    matrix = weighted_kernel(np.empty((0, len(sides))), rule, *law)
    void = np.linalg.det(np.eye(len(matrix)) - matrix)
    points, owners = np.concatenate(patterns), np.arange(len(patterns)).repeat(counts)
    for name, share in [("first corner", 0), ("middle", 0.5), ("last corner", 1)]:
        shifted = points - share * (sides - box)
        inside = np.bincount(owners, ((shifted > 0) & (shifted < box)).all(axis=1), len(patterns))
        checks[f"count in the {name}"] = inside, box.prod()
        checks[f"void in the {name}"] = inside == 0, void
    return {
        name: (values.mean() - exact) / values.std() * len(values) ** 0.5
        for name, (values, exact) in checks.items()
    }


CASES = [  # family, repulsion, smoothness, sides
    ("gaussian", 1.0, 1.0, [4, 3]),
    ("gaussian", 1.0, 1.0, [12]),
    ("gaussian", 0.8, 1.0, [2.5, 2, 2]),
    ("gaussian", 1.0, 1.0, [1, 0.8]),
    ("gaussian", 1.0, 1.0, [20, 0.2]),
    ("matern", 1.0, 0.3, [4, 3]),
    ("matern", 0.9, 2.5, [8]),
    ("cauchy", 1.0, 0.5, [8]),
    ("cauchy", 0.8, 2.0, [4, 3]),
    ("bessel", 1.0, 1.0, [4, 3]),
    ("bessel", 0.7, 1.0, [8]),
    ("bessel", 1.0, 1.0, [2, 1.5, 0.5]),
    ("bessel", 0.15, 1.0, [4, 3]),
]


@pytest.mark.parametrize(("family", "repulsion", "nu", "sides"), CASES)
def test_counts_pairs_and_voids(family, repulsion, nu, sides):
    kernel, sides = kernel_of(family, len(sides), repulsion, nu), np.array(sides, dtype=float)
    patterns = draw_patterns(np.random.default_rng(0), kernel, sides, 1500)
    found = errors(patterns, kernel, sides)
    assert max(map(abs, found.values())) < 4.2, found


def test_the_checks_reject_a_weaker_kernel_and_a_torus():
    kernel, sides, rng = kernel_of("gaussian", 2, 1.0), np.full(2, 7.0), np.random.default_rng(0)
    weaker = draw_patterns(rng, kernel.with_repulsion(0.95), sides, 1500)
    assert errors(weaker, kernel, sides)["close pairs"] > 4.2
    torus = arrivals.Arrivals(kernel, sides)
    torus._periods[:2] = sides
    assert errors([torus.draw(rng) for _ in range(500)], kernel, sides)["wrapped pairs"] < -4.2


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_table_sums_the_gaussians_convolution_powers(d):
    table, powers = arrivals.resolvents("gaussian", d, 1.0), np.arange(1.0, 10_000)[:, None]
    terms = powers ** (-d / 2) * np.exp(-np.pi * table.distances[:-4:20] ** 2 / powers)
    exact = arrivals._MARKS[:141:20, None] ** (powers.T - 1) @ terms
    assert_allclose(table.values[:141:20, :-4:20], exact, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "d", "repulsion"),
    [("gaussian", 1, 1.0), ("gaussian", 2, 1.0), ("cauchy", 2, 1.0), ("bessel", 2, 0.3)],
)
def test_points_out_of_reach_change_almost_no_decision(family, d, repulsion):
    kernel, sides = kernel_of(family, d, repulsion, 0.5), np.full(d, 10_000 ** (1 / d))
    usual, wider = arrivals.Arrivals(kernel, sides), arrivals.Arrivals(kernel, sides)
    wider._reach *= 1.25
    wider._tail = np.interp(wider._reach, wider._table.distances, wider._table.tails)
    first, second = (set(one.draw(np.random.default_rng(0))[:, 0]) for one in (usual, wider))
    assert len(first ^ second) <= 5


@pytest.mark.parametrize("sides", [[600.0], [14.0, 9.0], [30.0, 1e-4], [3.0, 4.0, 2.0]])
def test_bessel_eigenfunctions_give_the_kernel_and_stay_below_their_bound(sides):
    kernel, sides = kernel_of("bessel", len(sides), 1.0), np.array(sides)
    functions = prolates.Eigenfunctions(tuple(np.pi * kernel.bandwidth * sides))
    rng, basis = np.random.default_rng(0), np.eye(sum(map(len, functions.values)))
    points, rows, bounds = functions._evaluate(rng, functions.vectors, basis, 300)
    points *= sides / 2
    t = np.linalg.norm(points[:, None] - points, axis=2) / kernel.lengthscale
    summed = rows * np.concatenate(functions.values) @ rows.T / np.prod(sides / 2)
    assert_allclose(summed, correlation("bessel", t, d=len(sides)), atol=5e-4)
    assert (np.square(rows).sum(axis=1) <= bounds).all()


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.sampled_from(FAMILIES),
    st.lists(st.sampled_from([0.02, 1.0, 3.0]), min_size=1, max_size=3),
    st.sampled_from([0.0, 1e-200, 1e-7, 0.01, 0.6, 1.0]),
    st.sampled_from([0.001, 0.5, 300.0]),
    st.integers(-20, 20),
)
def test_units_change_nothing(family, sides, repulsion, nu, doublings):
    sides, unit, d = np.array(sides), 2.0**doublings, len(sides)
    plain, scaled = (
        draw_patterns(
            np.random.default_rng(0), kernel_of(family, d, repulsion, nu, size**-d), size * sides, 2
        )
        for size in (1.0, unit)
    )
    for x, y in zip(plain, scaled, strict=True):
        assert x.shape[1] == d
        assert ((x >= 0) & (x <= sides)).all()
        assert_allclose(y / unit, x, atol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("repulsion", [0.0, 1e-6])
def test_no_repulsion_gives_poisson_counts(family, repulsion):
    kernel, rng = kernel_of(family, 2, repulsion), np.random.default_rng(0)
    counts = [len(x) for x in draw_patterns(rng, kernel, np.array([10.0, 5.0]), 1000)]
    assert abs(np.mean(counts) - 50) < 4 * np.sqrt(50 / 1000)
    assert abs(np.var(counts) / 50 - 1) < 4 * np.sqrt(2 / 1000)


@pytest.mark.parametrize(("family", "repulsion"), [("gaussian", 1.0), ("bessel", 0.5)])
def test_many_points_take_little_memory(family, repulsion):
    kernel, sides = kernel_of(family, 2, repulsion), np.array([200.0, 100.0])
    [first] = draw_patterns(np.random.default_rng(0), kernel, sides, 1)
    tracemalloc.start()
    [second] = draw_patterns(np.random.default_rng(0), kernel, sides, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(first, second)
    assert abs(len(first) - 20_000) < 4 * np.sqrt(20_000)
    assert peak < 200 * len(first)


@pytest.mark.parametrize(
    ("family", "sides", "message"),
    [
        ("gaussian", [2000, 2000], "limit is 1,000,000. Lower `intensity`"),
        ("bessel", [150, 150], "`repulsion` of 0.5 at most"),
        ("matern", [1e9, 1e-6], "`window` is so thin"),
    ],
)
def test_limits(family, sides, message):
    with pytest.raises(MemoryError, match=message):
        draw_patterns(np.random.default_rng(0), kernel_of(family, 2, 1.0), np.array(sides), 1)
