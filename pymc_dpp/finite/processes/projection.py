"""The frozen laws on a matrix's rows that see only the span of its columns."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.inputs import (
    as_count,
    as_floats,
    item_labels,
    precision_of,
    require_dense_fit,
)
from pymc_dpp._checks.labels import as_positions
from pymc_dpp._checks.rounding import rounding_of
from pymc_dpp._checks.tolerances import MOST_EXCUSED, NEGLIGIBLE, RANK_NOISE
from pymc_dpp._compiled.arrays import (
    NO_ITEMS,
    Floats,
    Ints,
    Numbers,
    normalise_rows,
    row_blocks,
)
from pymc_dpp.finite.processes.base import FiniteProcess
from pymc_dpp.finite.processes.ensembles import FrozenExtendedLEnsemble, FrozenKDPP
from pymc_dpp.finite.solvers.spectral import SpectralSolver
from pymc_dpp.finite.solvers.volume import VolumeSolver
from pymc_dpp.kernels.low_rank import LowRank

_MOST_SWEEPS = 20


class FrozenProjectionDPP(FrozenKDPP):
    """See `ProjectionDPP`."""

    public_name = "ProjectionDPP.frozen"
    axes: ClassVar = {"features": "mr"}

    def __init__(self, features: Any) -> None:
        kernel, lengths = _whitened(features)
        super().__init__(kernel, kernel.factor.shape[1], quality=lengths)

    def reweight(self, weights: Any) -> Any:
        raise ValueError("A ProjectionDPP does not depend on the weights of its features.")

    def gains(self, subset: Any) -> Floats:
        """For every item, the chance that a draw holds it, given that it holds the others."""
        return self._as_dpp.gains(subset)

    @cached_property
    def _as_dpp(self) -> FiniteProcess:
        return self.thin(1.0)

    def likelihood_kernel(self) -> Numbers:
        return FiniteProcess.likelihood_kernel(self)


class FrozenVolumeSampling(FiniteProcess):
    """See `VolumeSampling`."""

    public_name = "VolumeSampling.frozen"
    axes: ClassVar = {"features": "mr", "k": ""}
    solver: VolumeSolver

    def __init__(self, features: Any, k: Any) -> None:
        self.k, (kernel, lengths) = as_count(k, "k", 0), _whitened(features)
        if not (rank := kernel.factor.shape[1]) <= self.k <= kernel.n_items:
            raise NoSuchLaw(
                f"`k` is {self.k}, but must be from the rank of `features`, {rank}, to its "
                f"{kernel.n_items} rows. For fewer rows, use a `KDPP` on "
                "`kernels.LowRank(features)`."
            )
        bases = SpectralSolver(kernel, lengths, NO_ITEMS, k=rank)
        self.labels, self.solver = kernel.labels, VolumeSolver(bases, self.k)

    def inclusion_probability(self, items: Any) -> float:
        """The probability that all of `items` are in the subset."""
        return self.solver.inclusion_probability(self._items(items, "items"))

    def greedy_mode(self, size: int | None = None) -> Ints:
        """A nearly D-optimal design: a greedy basis, and then the row of most leverage in turn."""
        if size is not None and as_count(size, "size", 0) != self.k:
            raise ValueError(f"`size` is {size}, but every subset has {self.k} rows.")
        basis = FrozenKDPP.around(self.solver.bases).greedy_mode()
        return as_positions(self.solver.extend(basis), self.labels)

    @cached_property
    def _extended(self) -> FrozenExtendedLEnsemble:
        """The same law, with a dense kernel."""
        remedy = "`condition` and `complement` need it. To exclude rows, drop them from `features`."
        require_dense_fit((self.n_items, self.n_items), "the kernel", remedy)
        identity = LowRank(np.empty((self.n_items, 0)), 1.0)
        return FrozenExtendedLEnsemble(identity, self.solver.bases.spectrum.vectors, self.k)

    def _given(self, include: Ints, exclude: Ints) -> FiniteProcess:
        return self._extended._given(include, exclude)

    def _complement_at_fixed_size(self) -> FiniteProcess:
        return self._extended._complement_at_fixed_size()


def _whitened(features: Any) -> tuple[LowRank, Floats]:
    """A kernel and qualities with the same span, in as many columns as its dimension."""
    rows = as_floats(features, "features", ndim=2)
    if not len(rows):
        raise ValueError("`features` needs one row per item, but has no rows.")
    if (columns := _range_of_rounded_kernel(rows)) is not None:
        rows = rows @ columns
    # Only the span of the columns matters. Rescaling both ways reveals its dimension.
    normalise_rows(rows.T)
    lengths = np.ones(len(rows))
    for _ in range(_MOST_SWEEPS):
        lengths *= normalise_rows(rows)
        change = normalise_rows(rows.T)
        if change.max(initial=0.0) <= 1.5 * change[change > 0].min(initial=np.inf):
            break
    blocks = [np.linalg.qr(rows[block], mode="r") for block in row_blocks(*rows.shape)]
    _, singular, axes = np.linalg.svd(np.vstack(blocks), full_matrices=False)
    kept = singular > max(RANK_NOISE, 4 * precision_of(features)) * singular.max(initial=0.0)
    rows = rows @ (axes[kept].T / singular[kept])  # which frees the first copy
    kernel = LowRank.adopting(rows)
    kernel.labels = item_labels(features, 0, "features")
    return kernel, lengths


def _range_of_rounded_kernel(matrix: Floats) -> Floats | None:
    """A projection K may serve as its own features, but rounding gives it full rank."""
    if matrix.shape != matrix.T.shape or np.abs(matrix - matrix.T).max() > MOST_EXCUSED:
        return None
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    if values[0] > -NEGLIGIBLE and values[-1] < 1 + NEGLIGIBLE:
        return None
    chances = rounding_of(matrix).nearest_chances(matrix, values, vectors)
    if chances is None or (chances % 1).any() or not chances.any():
        return None
    return vectors[:, chances == 1]
