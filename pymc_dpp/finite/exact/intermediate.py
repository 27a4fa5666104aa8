"""Exact draws from blocks of the kernel (Dereziński, Calandriello and Valko 2019).

A Poisson sample of about k²/2 items is accepted in proportion to its own normaliser, with each
item's weight divided by its rate. A draw among those items then has the law on all of them.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice, repeat

import numpy as np
import scipy

from pymc_dpp._checks.errors import Unresolved
from pymc_dpp._checks.inputs import require_dense_fit
from pymc_dpp._checks.tolerances import ACCEPTANCE_SLACK, TINY
from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints, Subsets
from pymc_dpp._compiled.jit import allow_interrupt, compiled
from pymc_dpp._compiled.waiting import track
from pymc_dpp.finite.exact.sketch import Entries, Sketch, leverages_under, sketch_of

BLOCK_METHODS = ("thinning", "intermediate")
_MOST_TRIES = 5000
_INDEFINITE = "The kernel is not positive semi-definite on some items."
_FEWER = (
    "It suits draws of up to 200 items. For more, use a dense or `LowRank` kernel, and leave "
    "`method` at 'auto'."
)

type Pool = tuple[Ints, Floats]
"""Some items, and the lower triangular U with UᵀU = I + L on them."""


class BlockSampler:
    """For `size` free items, or any number. A fixed size is met by repeating at a good scale."""

    def __init__(self, entries: Entries, size: int | None) -> None:
        self.entries, self.size = entries, size

    def _sketch(self, scores: Floats, seed: int) -> Sketch:
        sketch = sketch_of(np.random.default_rng(seed), self.entries, scores, self.size)
        if self.size is not None and len(sketch.landmarks) < self.size and sketch.saturated:
            raise sketch.rank_error(
                f"`k` asks for {self.size} free items, but blocks of the kernel resolve a rank of "
                f"{len(sketch.landmarks)} only. Lower `k`, or add to the kernel's diagonal."
            )
        return sketch

    @cached_property
    def first_sketch(self) -> Sketch:
        return self._sketch(self.entries.weights, seed=0)

    @property
    def is_accurate(self) -> bool:
        return bool(self.first_sketch.scale * self.entries.weights.sum() <= 1e11)

    def _scale_of(self, sketch: Sketch) -> float:
        if not self.is_accurate:
            raise Unresolved(
                "The methods 'thinning' and 'intermediate' would lose their accuracy, since the "
                "kernel's trace exceeds 1e11 at the scale that they need. Use 'rejection', "
                "'gram_schmidt' or 'tree' on a dense or `LowRank` kernel."
            )
        return sketch.scale

    @cached_property
    def proposal(self) -> tuple[float, Floats, Floats]:
        """The scale, the sketch's eigenvalues, and each item's leverage under it."""
        sketch, last_excess = self.first_sketch, np.inf
        for seed in range(1, 5):
            values, leverages = leverages_under(self.entries, sketch)
            # Items that the sample missed show as leverage that the sketch does not account for.
            excess = leverages.sum() - (values / (1 + values)).sum()
            if excess < 1 + leverages.sum() / 8 or excess > 0.8 * last_excess or seed == 4:
                break
            sketch, last_excess = self._sketch(leverages, seed), excess
        return self._scale_of(sketch), values, leverages

    def _factor(self, items: Ints, weights: Floats) -> Floats:
        """That of a `Pool`, for these items at these weights."""
        roots, backwards = np.sqrt(weights[::-1]), items[::-1]
        block = self.entries.cross(backwards, backwards)
        block *= roots
        block *= roots[:, None]
        block.flat[:: len(block) + 1] += 1.0
        upper, failed = scipy.linalg.lapack.dpotrf(block.T, overwrite_a=True)
        if failed:
            raise ValueError(_INDEFINITE)
        return np.ascontiguousarray(upper[::-1, ::-1])

    @cached_property
    def _whole(self) -> Pool:
        items = np.flatnonzero(self.entries.weights)
        require_dense_fit(
            (len(items), len(items)), "the kernel for 'thinning'", "Leave `method` at 'auto'."
        )
        weights = self._scale_of(self.first_sketch) * self.entries.weights[items]
        return items, self._factor(items, weights)

    def draw(self, rng: np.random.Generator, n_draws: int, method: str) -> Subsets:
        if self.size == 0 or not self.entries.weights.any():
            return Subsets.from_list([NO_ITEMS] * n_draws)
        pools = repeat(self._whole) if method == "thinning" else self._pools(rng)
        draws = track(range(n_draws), "Drawing")
        return Subsets.from_list([self._draw_one(rng, pools, method) for _ in draws])

    def _draw_one(
        self, rng: np.random.Generator, pools: Iterator[Pool | None], method: str
    ) -> Ints:
        for items, factor in filter(None, islice(pools, _MOST_TRIES)):
            subset = items[_by_thinning(factor, rng.random(len(items)))]
            if self.size in (None, len(subset)):
                return subset
        raise RuntimeError(
            f"'{method}' accepted none of {_MOST_TRIES} proposals: the kernel is far from a low "
            "rank. Use a dense kernel, or an approximation such as `kernels.nystrom`, and leave "
            "`method` at 'auto'."
        )

    def _pools(self, rng: np.random.Generator) -> Iterator[Pool | None]:
        """Poisson samples, or None for each that is rejected.

        The log-determinant is concave, so its tangent at the sketch bounds the acceptance.
        """
        (scale, values, leverages), cumulative = self.proposal, self._cumulative
        total = float(cumulative[-1])
        multiple = 1 + 0.4 * total
        rate, log_bound = multiple * total * np.exp(1 / multiple), np.log1p(values).sum()
        log_bound -= (values / (1 + values)).sum()
        while True:
            visits = cumulative.searchsorted(rng.random(rng.poisson(rate)) * total, side="right")
            items, repeats = np.unique(visits, return_counts=True)
            shares = repeats / leverages[items]
            require_dense_fit((len(items), len(items)), "the intermediate sample", _FEWER)
            factor = self._factor(items, self.entries.weights[items] * shares * (scale / multiple))
            log_chance = 2 * np.log(factor.diagonal()).sum() - log_bound - len(visits) / multiple
            if log_chance > ACCEPTANCE_SLACK:
                raise ValueError(_INDEFINITE)
            yield (items, factor) if -rng.exponential() < log_chance else None

    @cached_property
    def _cumulative(self) -> Floats:
        return self.proposal[2].cumsum()


@compiled
def _quadratic_form(matrix: Floats, vector: Floats, lower: Floats) -> float:
    """vᵀ A⁻¹ v, from the lower triangle of a positive definite A. It overwrites v."""
    total = 0.0
    for row in range(len(vector)):
        for column in range(row + 1):
            entry = matrix[row, column]
            for earlier in range(column):
                entry -= lower[row, earlier] * lower[column, earlier]
            if column < row:
                lower[row, column] = entry / lower[column, column]
                vector[row] -= lower[row, column] * vector[column]
            else:
                lower[row, row] = np.sqrt(max(entry, TINY))
        vector[row] /= lower[row, row]
        total += vector[row] ** 2
    return total


@compiled
def _by_thinning(factor: Floats, uniforms: Floats) -> Ints:
    """Sequential thinning (Launay, Galerne and Desolneux 2018), in O(M k²).

    `factor` is the lower triangular U with UᵀU = I + L. An item's chance is highest when no earlier
    item was taken, and is then 1 - 1/U_mm². Only items that pass a coin of that chance get a closer
    look. `excess` is Σ u uᵀ - I over the rows u of U so far, on the items taken.
    """
    n_items, candidates = len(factor), 0
    for item in range(n_items):
        candidates += uniforms[item] < 1 - factor[item, item] ** -2
    taken, count = np.empty(candidates, np.int64), 0
    excess, lower = np.empty((candidates, candidates)), np.empty((candidates, candidates))
    row = np.empty(candidates)
    for item in range(n_items):
        if uniforms[item] < 1 - factor[item, item] ** -2:
            allow_interrupt()
            for slot in range(count):
                row[slot] = factor[item, taken[slot]]
            repulsion = _quadratic_form(excess, row[:count], lower)
            if uniforms[item] < 1 - (1 + repulsion) / factor[item, item] ** 2:
                for slot in range(count):
                    excess[count, slot] = 0.0
                taken[count], excess[count, count] = item, -1.0
                count += 1
        for slot in range(count):
            row[slot] = factor[item, taken[slot]]
            for other in range(slot + 1):
                excess[slot, other] += row[slot] * row[other]
    return taken[:count]
