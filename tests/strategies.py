"""Hypothesis strategies for small laws of every class, each as a `Case`.

Kernels are made of small whole numbers and then scaled. So the package sees rounded entries, while
the oracle knows each rank and each impossible subset exactly.
"""

from fractions import Fraction

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import pymc_dpp as dpp
from pymc_dpp.kernels import Lazy, LowRank, Spectral
from tests.cases import Case
from tests.graphs import basis_law, tree_law
from tests.oracles import all_indicators, all_subsets, exact_det, extended_law, rational

fractions = np.vectorize(Fraction, otypes=[object])  # unlike `rational`, it leaves fractions exact
generators = st.integers(0, 2**32).map(np.random.default_rng)
scales = st.integers(-8, 8).map(lambda power: 10.0**power) | st.just(1.0)
item_counts = st.sampled_from([4, 5, 6, 3, 2, 1])


@st.composite
def whole_numbers(draw, n_items, width=None):
    """Rows that often repeat, vanish or depend on each other."""
    rng = draw(generators)
    width = draw(st.integers(1, 7)) if width is None else width
    rows = rng.integers(-2, 3, (n_items, width)).astype(float)
    rows *= rng.random(rows.shape) < draw(st.sampled_from([1, 0.5]))
    return rows[rng.integers(n_items, size=n_items)] if draw(st.integers(0, 3)) == 3 else rows


@st.composite
def graded(draw, n_items):
    return 10 ** (draw(generators).uniform(-1, 1, n_items) * draw(st.sampled_from([0, 1, 6])))


def event(n_items, include, exclude):
    rows = all_indicators(n_items)
    return rows[:, include].all(axis=1) & ~rows[:, exclude].any(axis=1)


@st.composite
def conditions(draw, n_items):
    roles = np.array(draw(st.lists(st.sampled_from("...+-"), min_size=n_items, max_size=n_items)))
    return {"include": np.flatnonzero(roles == "+"), "exclude": np.flatnonzero(roles == "-")}


def symmetric_forms(features, diagonal):
    """F Fᵀ + diag(diagonal) as each type of kernel."""
    dense = features @ features.T + np.diag(diagonal)
    values, vectors = np.linalg.eigh(dense)
    kept = values > 1e-12 * values[-1]
    vectors[dense.diagonal() == 0] = 0.0
    return {
        "dense": dense,
        "low rank": LowRank(features, diagonal),
        "spectral": Spectral(values[kept], vectors[:, kept]),
        "lazy": Lazy(lambda a, b: dense[a.astype(int), b.T.astype(int)], range(len(dense))),
    }


@st.composite
def symmetric_kernels(draw, n_items, scale):
    """A whole matrix, and its forms at the scale."""
    features = draw(whole_numbers(n_items))
    diagonal = draw(generators).integers(0, 3, n_items) * draw(st.booleans())
    whole = features @ features.T + np.diag(diagonal)
    return whole, symmetric_forms(features * np.sqrt(scale), diagonal * scale)


@st.composite
def general_kernels(draw, n_items, scale):
    first, width = draw(whole_numbers(n_items)), None
    if is_complex := draw(st.booleans()):
        width = first.shape[1]
    second = draw(whole_numbers(n_items, width))
    if is_complex:
        whole = (first + 1j * second) @ (first + 1j * second).conj().T
    else:
        twist = np.triu(draw(whole_numbers(second.shape[1], second.shape[1])), 1)
        whole = first @ first.T * draw(st.booleans()) + second @ (twist - twist.T) @ second.T
    return whole, {"dense": whole * scale}


@st.composite
def ensembles(draw, kernels):
    """An `LEnsemble` or a `KDPP`, once for each form of its kernel."""
    n_items, scale = draw(item_counts), draw(scales)
    whole, forms = draw(kernels(n_items, scale))
    options = {"quality": draw(graded(n_items)), **draw(conditions(n_items))}
    rows = all_indicators(n_items)
    minors = [exact_minor(whole[np.ix_(subset, subset)]) for subset in all_subsets(n_items)]
    weights = minors * np.prod((scale * options["quality"] ** 2) ** rows, axis=1)
    weights *= event(n_items, options["include"], options["exclude"])
    assume(weights.any())
    if draw(st.booleans()):
        options["k"] = draw(st.sampled_from(sorted(set(rows[weights > 0].sum(axis=1)))[::-1]))
        weights *= rows.sum(axis=1) == options["k"]
    distribution = dpp.KDPP if "k" in options else dpp.LEnsemble
    law = weights / weights.sum()
    return [Case(distribution, {"L": L, **options}, law) for L in forms.values()]


def exact_minor(real, imaginary=None):
    """The absolute determinant. A complex matrix acts as a real one of twice the size."""
    if np.iscomplexobj(real):
        real, imaginary = real.real, real.imag
    if imaginary is None:
        return float(abs(exact_det(fractions(real))))
    return exact_minor(np.block([[real, -imaginary], [imaginary, real]])) ** 0.5


def reflection(vector):
    """An orthogonal matrix of fractions."""
    vector, identity = rational(vector), rational(np.eye(len(vector)))
    return identity - 2 * np.outer(vector, vector) / (vector @ vector or 1)


@st.composite
def marginals(draw):
    """A `DPP`, once for each form of its kernel. Its eigenvalues are often 0, 1 or near them."""
    n_items = draw(item_counts)
    identity, scale = rational(np.eye(n_items)), Fraction(min(draw(scales), 1))
    chances = st.sampled_from([0.5, 0, 1, 0.25, 0.875, 2**-20, 1 - 2**-20])
    values = rational(draw(st.lists(chances, min_size=n_items, max_size=n_items))) * scale
    first, second, third = map(reflection, draw(whole_numbers(n_items, 3)).T)
    basis, imaginary = first @ second, None
    real = (basis * values) @ basis.T
    kind = draw(st.sampled_from(["symmetric", "diagonal", "complex", "non-symmetric"]))
    if kind == "complex":  # the basis is turned by the unitary (3 + 4i third) / 5
        real, imaginary = (
            (9 * real + 16 * third @ real @ third) / 25,
            (third @ real - real @ third) * Fraction(12, 25),
        )
        forms = {"dense": real.astype(float) + 1j * imaginary.astype(float)}
    elif kind == "non-symmetric":
        real = (identity + third @ (2 * real / scale - identity)) / 2 * scale
        forms = {"dense": real.astype(float)}
    else:
        coins = rational(draw(generators).choice([0, 0.5, 1], n_items) * (kind == "diagonal"))
        features = (basis * np.sqrt(values.astype(float))).astype(float)
        shares = 1 - coins**2
        real = shares[:, None] * real * shares + np.diag(1 - shares**2) * scale
        forms = symmetric_forms(
            shares.astype(float)[:, None] * features, ((1 - shares**2) * scale).astype(float)
        )
    outsides = [identity * (1 - row).astype(object) for row in all_indicators(n_items)]
    law = np.array([exact_minor(real - outside, imaginary) for outside in outsides])
    return [Case(dpp.DPP, {"K": K}, law) for K in forms.values()]


@st.composite
def projections(draw):
    n_items = draw(item_counts)
    features = draw(whole_numbers(n_items, draw(st.integers(1, n_items))))
    width, lengths = features.shape[1], draw(graded(n_items))
    assume(np.linalg.matrix_rank(features) == width)
    columns = np.hstack([features, features @ draw(whole_numbers(width, draw(st.integers(0, 2))))])
    columns *= draw(scales) * lengths[:, None] * draw(graded(columns.shape[1]))
    return [Case(dpp.ProjectionDPP, {"features": columns}, basis_law(features, lengths**2))]


@st.composite
def extended_ensembles(draw):
    n_items, scale = draw(item_counts), draw(scales)
    whole, forms = draw(symmetric_kernels(n_items, scale))
    basis = draw(whole_numbers(n_items, draw(st.integers(1, min(n_items, 3)))))
    assume(np.linalg.matrix_rank(basis) == basis.shape[1])
    # Terms in the span of the basis change no probability, but make the kernel indefinite.
    cross = basis @ draw(whole_numbers(n_items, basis.shape[1])).T
    forms["indefinite"] = (whole + cross + cross.T) * scale
    sizes = all_indicators(n_items).sum(axis=1)
    weights = extended_law(whole, basis) * scale**sizes
    k = draw(st.none() | st.sampled_from(sorted(set(sizes[weights > 0]))[::-1]))
    weights *= k is None or sizes == k
    options = {"basis": basis * draw(graded(basis.shape[1])), "k": k}
    law = weights / weights.sum()
    return [Case(dpp.ExtendedLEnsemble, {"L": L, **options}, law) for L in forms.values()]


@st.composite
def spanning_trees(draw):
    """A random tree and some more edges, which may be loops or parallel."""
    rng, n_nodes = draw(generators), draw(st.integers(2, 5))
    tree = [(rng.integers(node), node) for node in range(1, n_nodes)]
    extra = rng.integers(n_nodes, size=(draw(st.integers(0, 8 - n_nodes)), 2))
    edges = rng.permutation(np.vstack([tree, extra]))
    weights = draw(graded(len(edges))) * draw(scales)
    return [Case(dpp.SpanningTree, {"edges": edges, "weights": weights}, tree_law(weights, edges))]


FAMILIES = {
    "symmetric ensemble": ensembles(symmetric_kernels),
    "general ensemble": ensembles(general_kernels),
    "marginal": marginals(),
    "projection": projections(),
    "extended": extended_ensembles(),
    "tree": spanning_trees(),
}
"""Each gives a list of cases that are forms of one law."""
