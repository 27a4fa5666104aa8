"""The extended L-ensemble (Tremblay, Barthelmé, Usevich and Amblard 2023)."""

from functools import cached_property

import numpy as np

from pymc_dpp._checks.errors import NoSuchLaw, rank_error
from pymc_dpp._checks.tolerances import RANK_NOISE, SINGULAR, UNSEEN, ZERO_ROW
from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, normalise_rows
from pymc_dpp.finite.density import Density, with_border
from pymc_dpp.finite.solvers.base import Solver
from pymc_dpp.finite.solvers.samplers import SpectralSampler
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.general import General
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.spectrum import Spectrum


class ExtendedSolver(Solver):
    """Only the eigenvalues tell whether L is valid, so they are found at once."""

    def __init__(self, kernel: Kernel, basis: Floats, precision: float, k: int | None) -> None:
        self.n_items, self.k = kernel.n_items, k
        self.n_sure = n_sure = basis.shape[1]
        sure = _orthonormal(basis, precision)
        values, vectors = _projected_eigenpairs(kernel, sure)
        logits = np.append(np.full(n_sure, np.inf), np.log(values))
        self.spectrum = spectrum = Spectrum(logits, np.hstack([sure, vectors]))
        if k is not None and not n_sure <= k <= spectrum.rank:
            share = values[0] / np.exp(kernel.log_diagonal).sum() if len(values) else 1.0
            possible = n_sure <= k <= kernel.n_items
            raise (rank_error(share, kernel.precision) if possible else NoSuchLaw)(
                f"`k` is {k}, but must lie between the {n_sure} columns of `basis` and the "
                f"numerical rank of `L` and `basis` together, {spectrum.rank}."
            )

    @cached_property
    def sampler(self) -> SpectralSampler:
        return SpectralSampler(self.spectrum, None, self.spectrum.log_values, size=self.k)

    @cached_property
    def density(self) -> Density:
        n_sure, k = self.n_sure, self.k
        sure, vectors = np.hsplit(self.spectrum.vectors, [n_sure])
        values = np.exp(self.spectrum.log_values[n_sure:])
        # Adding a multiple of the basis's projector changes no minor. This one suits typical sets.
        typical = (int(self.sampler.mean_size) if k is None else k) - n_sure
        level = values[-max(typical, 1)] if len(values) else 1.0
        core = LowRank(np.hstack([sure * np.sqrt(level), vectors * np.sqrt(values)]))
        minors = with_border(core, sure * np.sqrt(level), np.zeros(n_sure))
        log_normaliser = np.log1p(values).sum() if k is None else self.sampler.log_normaliser
        log_normaliser += n_sure * np.log(level)
        sizes = (n_sure, self.spectrum.rank) if k is None else (k, k)
        return Density(core.log_diagonal, minors, log_normaliser, NO_ITEMS, *sizes)


def _orthonormal(basis: Floats, precision: float) -> Floats:
    scaled = basis.copy()
    normalise_rows(scaled.T)
    _, singular, axes = np.linalg.svd(scaled, full_matrices=False)
    rank = int((singular > max(SINGULAR, 4 * precision) * singular.max(initial=0.0)).sum())
    if rank < basis.shape[1]:
        share = singular[rank - 1] / singular[0] if rank else 1.0
        error = NoSuchLaw if len(basis) < basis.shape[1] else rank_error(share, precision)
        raise error(
            f"`basis` has {basis.shape[1]} columns, but rank {rank}. Drop those that are "
            "combinations of others."
        )
    once = scaled @ (axes.T / singular)  # row by row, so that zero rows stay zero
    return np.linalg.solve(np.linalg.cholesky(once.T @ once), once.T).T


def _projected_eigenpairs(kernel: Kernel, sure: Floats) -> tuple[Floats, Floats]:
    """The positive eigenpairs of L outside the span of `sure`, in ascending order."""
    if kernel.asymmetry or (isinstance(kernel, General) and np.iscomplexobj(kernel.matrix)):
        raise NoSuchLaw(f"`L` must be real and symmetric here{kernel.asymmetry}.")
    given = None
    if kernel.is_definite and kernel.nugget is None and kernel.unit.factored:
        features = kernel.structured().left
        size = float(np.square(features).sum())
        vectors, singular, _ = np.linalg.svd(features - sure @ (sure.T @ features), False)
        values, vectors = singular[::-1] ** 2, vectors[:, ::-1]
    else:
        given = kernel.to_dense()
        size = float(np.linalg.norm(given))
        matrix = given - sure @ (sure.T @ given)
        values, vectors = np.linalg.eigh(matrix - (matrix @ sure) @ sure.T)
    smallest = values.min(initial=0.0)
    if smallest < -max(UNSEEN, 16 * kernel.precision) * size and not (
        given is not None and kernel.rounding.explains(given, values, vectors)
    ):
        raise NoSuchLaw(
            "`L` must be positive semi-definite outside the span of `basis`, or some "
            f"probabilities are negative. Its smallest eigenvalue there is {smallest:.6g}. "
            "Distances need a minus sign."
        )
    kept = values > max(max(RANK_NOISE, 2 * kernel.precision) * size, -2 * smallest)
    vectors = vectors[:, kept]
    vectors[vectors**2 @ values[kept] < ZERO_ROW * size] = 0.0  # rows that were zero
    return values[kept], vectors - sure @ (sure.T @ vectors)
