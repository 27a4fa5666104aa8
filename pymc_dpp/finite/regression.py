"""Linear regression under Zellner's g-prior: the evidence for a subset, and draws given it."""

from typing import NamedTuple

import numpy as np

from pymc_dpp.finite.moves.target import G_PRIOR, Term
from pymc_dpp.kernels.columns import standardise
from pymc_dpp.linalg.arrays import Floats, Ints, Subsets
from pymc_dpp.linalg.jit import compiled
from pymc_dpp.linalg.minors import UnitMatrix, cholesky, solve_lower, solve_upper, workspace

# A column is dependent when the others explain all but this share of its variance. Nearer to
# rounding level, its R² would have too few digits left.
_DEPENDENT = 1e-12


class Design:
    """Centred predictors, free of their units."""

    def __init__(self, X: Floats) -> None:
        if not np.isfinite(X).all():
            raise ValueError("`X` has a missing or infinite value.")
        self.n_rows, self.n_items = X.shape
        self.directions, self.means, self.lengths = standardise(np.asarray(X, dtype=np.float64))
        wide = self.n_items > min(2000, max(self.n_rows, 400))
        values = self.directions if wide else self.directions @ self.directions.T
        self.gram = UnitMatrix(values, wide, _DEPENDENT)

    def log_det(self, members: Ints) -> float:
        """Of the centred XᵀX on these columns, or -inf if they are dependent."""
        if len(members) >= self.n_rows or not self.lengths[members].all():
            return -np.inf
        unit = self.gram.log_minors(Subsets.single(members))[0]
        return float(unit + 2 * np.log(self.lengths[members]).sum())

    def draw_prior(self, rng: np.random.Generator) -> Floats:
        """Coefficients of all columns, at g σ² = 1."""
        members = np.arange(self.n_items)
        if self.log_det(members) == -np.inf:
            raise ValueError(
                "The g-prior does not exist on this subset, whose centred columns are dependent. "
                "A prior on `kernels.correlation(X)` never draws such subsets."
            )
        upper = np.linalg.cholesky(self.gram.block(members)).T
        return np.linalg.solve(upper, rng.standard_normal(self.n_items)) / self.lengths


class Parameters(NamedTuple):
    """One row per subset, in the data's units."""

    sigma: Floats
    intercept: Floats
    coefficients: Floats


class Regression:
    """A design and a response, with a flat intercept and p(σ²) ∝ 1/σ²."""

    def __init__(self, design: Design, y: Floats) -> None:
        if y.shape != (design.n_rows,):
            raise ValueError(f"`observed` has shape {y.shape}, but `X` has {design.n_rows} rows.")
        if not np.isfinite(y).all():
            raise ValueError("`observed` has a missing or infinite value.")
        [direction], [self.mean], [self.length] = standardise(y.astype(np.float64)[:, None])
        if not self.length:
            raise ValueError("`observed` is constant, so the posterior of sigma is improper.")
        self.design = design
        self.correlations = design.directions @ direction

    def evidence(self, g: float) -> Term:
        design = self.design
        log_weights = np.where(design.lengths > 0, -np.log1p(g) / 2, -np.inf)
        freedom = design.n_rows - 1
        return Term(G_PRIOR, design.gram, freedom, log_weights, self.correlations, 1 / g, freedom)

    def log_evidence(self, g: float, subsets: Subsets) -> Floats:
        """Against the empty model. The columns of each subset must be independent."""
        variates = np.ones(len(subsets.sizes)), np.zeros(len(subsets.items))
        gram, freedom = self.design.gram, self.design.n_rows - 1
        misfit, _ = _unit_draws(*gram[:2], self.correlations, g / (1 + g), *subsets, *variates)
        return -freedom * np.log(misfit) - subsets.sizes * np.log1p(g) / 2

    def parameters(
        self, g: float, subsets: Subsets, chi_squares: Floats, offsets: Floats, normals: Floats
    ) -> Parameters:
        """Turn standard variates into conditional draws.

        Each subset takes a χ² with n - 1 degrees of freedom, a normal offset for the intercept,
        and a normal for each member.
        """
        design, items = self.design, subsets.items
        sigma, unit = _unit_draws(
            *design.gram[:2], self.correlations, g / (1 + g), *subsets, chi_squares, normals
        )
        sigma *= self.length
        coefficients = np.zeros((len(sigma), design.n_items))
        coefficients[subsets.owners, items] = unit * self.length / design.lengths[items]
        centre = self.mean + sigma * offsets / np.sqrt(design.n_rows)
        return Parameters(sigma, centre - coefficients @ design.means, coefficients)

    def variates(
        self, g: float, members: Ints, sigma: float, intercept: float, coefficients: Floats
    ) -> tuple[float, float, Floats]:
        """The inverse of `parameters`, for one subset."""
        design, shrinkage = self.design, g / (1 + g)
        lower = np.linalg.cholesky(design.gram.block(members))
        fitted = np.linalg.solve(lower, self.correlations[members])
        unit = coefficients[members] * design.lengths[members] / self.length
        noise = sigma / self.length
        chi_square = (1 - shrinkage * min(float(fitted @ fitted), 1.0)) / noise**2
        offset = (intercept + coefficients @ design.means - self.mean) * design.n_rows**0.5 / sigma
        return chi_square, offset, (lower.T @ unit - shrinkage * fitted) / (noise * shrinkage**0.5)


@compiled
def _unit_draws(
    values: Floats,
    factored: bool,
    correlations: Floats,
    shrinkage: float,
    items: Ints,
    offsets: Ints,
    chi_squares: Floats,
    normals: Floats,
) -> tuple[Floats, Floats]:
    sigma, coefficients = np.empty(len(chi_squares)), np.empty(len(items))
    lower, _ = workspace(offsets)
    for draw in range(len(sigma)):
        start, stop = offsets[draw], offsets[draw + 1]
        members, solution = items[start:stop], coefficients[start:stop]
        cholesky(values, factored, members, lower)
        solve_lower(lower, correlations, members, solution)
        explained = 0.0
        for entry in solution:
            explained += entry**2
        sigma[draw] = np.sqrt((1 - shrinkage * min(explained, 1.0)) / chi_squares[draw])
        spread = sigma[draw] * np.sqrt(shrinkage)
        for slot in range(len(members)):
            solution[slot] = shrinkage * solution[slot] + spread * normals[start + slot]
        solve_upper(lower, solution)
    return sigma, coefficients
