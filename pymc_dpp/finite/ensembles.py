"""Frozen laws with P(S) proportional to det L_S."""

from typing import Any

import numpy as np

from pymc_dpp.finite.process import FiniteProcess
from pymc_dpp.finite.weighted import WeightedKernel
from pymc_dpp.kernels.inputs import as_floats, item_labels, precision_of
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.arrays import EPS, log_or_minus_inf, normalise_rows, row_blocks


class FrozenLEnsemble(FiniteProcess):
    """See `LEnsemble`. `scale` holds the scale, also when `expected_size` set it."""

    def __init__(
        self,
        L: Any,
        *,
        scale: Any = None,
        expected_size: Any = None,
        quality: Any = None,
        include: Any = (),
        exclude: Any = (),
    ) -> None:
        if scale is not None and expected_size is not None:
            raise ValueError("Give `scale` or `expected_size`, not both: each sets the other.")
        self.weighted = weighted = WeightedKernel(L, quality, include, exclude)
        self.labels, given = weighted.labels, len(weighted.include)
        if expected_size is None:
            scale = 1.0 if scale is None else float(as_floats(scale, "scale", ndim=0))
            if scale < 0:
                raise ValueError(f"`scale` must not be negative, but it is {scale:g}.")
            self.log_scale = float(log_or_minus_inf(scale))
        else:
            size = float(as_floats(expected_size, "expected_size", ndim=0))
            if not given < size < given + weighted.rank:
                raise ValueError(
                    f"`expected_size` is {size:g}, but must lie strictly between the {given} "
                    f"included items and the numerical rank of `L`, {given + weighted.rank}."
                )
            self.log_scale = weighted.solve_scale(size - given)
        self.free_law = law = weighted.at_scale(self.log_scale)
        if weighted.kernel.nugget is None and weighted.spectrum.log_dropped + self.log_scale > -7:
            raise ValueError(
                "`L` has directions too small beside its largest to resolve in double precision, "
                "yet large enough to matter at this scale. Bring the columns of its features, or "
                "its eigenvalues, to closer sizes."
            )
        self.density = weighted.density(self.log_scale, law.log_normaliser, None)

    @property
    def scale(self) -> float:
        return float(np.exp(self.log_scale))


class FrozenKDPP(FiniteProcess):
    """See `KDPP`."""

    def __init__(
        self, L: Any, k: Any, *, quality: Any = None, include: Any = (), exclude: Any = ()
    ) -> None:
        self.weighted = weighted = WeightedKernel(L, quality, include, exclude)
        self.labels, given = weighted.labels, len(weighted.include)
        size = float(as_floats(k, "k", ndim=0))
        if size % 1 or size < 0:
            raise ValueError(f"`k` must be a whole number of items, but it is {size:g}.")
        self.k = int(size)
        if self.k < given:
            raise ValueError(f"`k` is {self.k}, but `include` names {given} items.")
        if self.k > given + weighted.rank:
            raise ValueError(
                f"`k` is {self.k}, but the numerical rank of `L` on the allowed items is "
                f"{given + weighted.rank}. Lower `k`, or add to the diagonal of `L`."
            )
        self.free_law = law = weighted.at_size(self.k - given)
        self.density = weighted.density(0.0, law.log_normaliser, self.k - given)


class FrozenProjectionDPP(FrozenKDPP):
    """See `ProjectionDPP`."""

    def __init__(self, features: Any) -> None:
        rows = as_floats(features, "features", ndim=2)
        if not len(rows):
            raise ValueError("`features` needs one row per item, but has no rows.")
        # Only the span of the columns matters. Rescaling both ways reveals its dimension.
        normalise_rows(rows.T)
        lengths = normalise_rows(rows)
        normalise_rows(rows.T)
        blocks = [np.linalg.qr(rows[block], mode="r") for block in row_blocks(*rows.shape)]
        _, singular, axes = np.linalg.svd(np.vstack(blocks), full_matrices=False)
        noise = max(256 * EPS, 4 * precision_of(features))
        kept = singular > noise * singular.max(initial=0.0)
        rows = rows @ (axes[kept].T / singular[kept])
        kernel = LowRank(rows)
        del rows
        kernel.labels = item_labels(features, 0, "features")
        super().__init__(kernel, kept.sum(), quality=lengths)
