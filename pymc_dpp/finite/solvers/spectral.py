"""Real symmetric kernels, solved through their spectrum: whole, with a nugget, or on demand."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pymc_dpp._checks.errors import NoSuchLaw, Unresolved, rank_error
from pymc_dpp._checks.tolerances import CLEARLY_INDEPENDENT, RANK_NOISE
from pymc_dpp._compiled.arrays import EPS, Floats, Ints, Subsets, own_columns
from pymc_dpp.finite.density import Density
from pymc_dpp.finite.exact.intermediate import BLOCK_METHODS
from pymc_dpp.finite.exact.sketch import MOST_PIVOTS, calibrated_scale, entries_of, sketch_of
from pymc_dpp.finite.solvers.base import FACTORED_METHODS
from pymc_dpp.finite.solvers.ensemble import EnsembleSolver
from pymc_dpp.finite.solvers.polynomials import Eigenvalues, selection_table
from pymc_dpp.finite.solvers.samplers import Sampler, SpectralSampler
from pymc_dpp.kernels.convert import as_kernel
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.minors import Definite, OnDemand
from pymc_dpp.linalg.schur import dependence_level
from pymc_dpp.linalg.spectrum import Spectrum, weighted_spectrum

_STEEP = np.log(1e11)
_MOST_DROPPED, _MOST_LOST = np.log(1e-3), np.log(0.1)
_MOST_TRIED = 500
MOST_MADE_DENSE = 5000
"""Beyond this, only a normaliser or a marginal forms the whole matrix."""
SMALL = 2000
"""Up to this many items, the whole matrix takes a second or two."""
_LANDMARK_GAIN, _SIZE_ERROR = 1e-3, 0.004
_WIDEST_LOG_RANGE = np.log(1e300)
_LITTLE_WORK = 1e8


class SpectralSolver(EnsembleSolver):
    methods = (*FACTORED_METHODS, *BLOCK_METHODS)

    def _check(self) -> None:
        if not self._has_witness():
            self._require_rank()
        if self.k is None and self.expected_size is None:
            log_trace = self.log_weights.max() + np.log(self.n_items) + self.log_scale
            if log_trace + np.log(dependence_level(EPS)) > _MOST_DROPPED:
                _ = self.sampler  # which refuses a spectrum that has dropped too much

    def _has_witness(self) -> bool:
        """Whether a subset, taken evenly from the items, shows that the rank is high enough."""
        size, free = self._least_rank, self.free_items
        if size > min(len(free), _MOST_TRIED):
            return False
        picks = free[np.arange(size) * len(free) // max(size, 1)]
        if size and self.log_weights.max() - self.log_weights[picks].min() > _WIDEST_LOG_RANGE:
            return False
        return self._are_independent(np.append(self.include, picks))

    def _are_independent(self, items: Ints) -> bool:
        """By a margin that no rounding could explain."""
        if not len(items) or self.kernel.unit.is_identity:
            return True
        least = max(CLEARLY_INDEPENDENT, 100 * dependence_level(self.kernel.precision))
        return bool(np.linalg.eigvalsh(self.kernel.unit.block(items))[0] > least)

    @property
    def whole_spectrum(self) -> Spectrum:
        return self.spectrum

    @cached_property
    def eigenvalues(self) -> Eigenvalues:
        spectrum = self.whole_spectrum
        parts = spectrum.log_values, spectrum.vectors, spectrum.log_included
        return Eigenvalues(self.n_items, self.free_items, *parts)

    @property
    def has_cheap_eigenvalues(self) -> bool:
        return True

    def require_all_sizes(self) -> None:
        if isinstance(self.minors, OnDemand) and self.n_items > MOST_MADE_DENSE:
            raise ValueError(
                f"`size_prior` needs the eigenvalues of `L`, which a `Lazy` kernel of more than "
                f"{MOST_MADE_DENSE:,} items does not give. Pass `kernels.nystrom(L, rank)`, or "
                "give `expected_size`."
            )

    @property
    def work_per_size(self) -> float:
        return len(self.eigenvalues.log_values)

    def log_polynomials(self, count: int) -> Floats:
        return self.eigenvalues.log_polynomials(count)

    @cached_property
    def rank(self) -> int:
        return self.spectrum.rank

    def _rank_error(self, size: int) -> type[ValueError]:
        return self._factor_error(
            np.append(self.include, self.free_items), size + len(self.include)
        )

    def has_hidden_rank(self) -> bool:
        """Whether the true rank may exceed the numerical one."""
        return self.rank < len(self.free_items) and self._rank_error(self.rank + 1) is Unresolved

    def _factor_error(self, items: Ints, size: int) -> type[ValueError]:
        """The error if these rows of the factor do not reach a rank of `size`."""
        kernel = self.kernel
        if not len(items) or (kernel.unit.factored and size > kernel.factor.shape[1]):
            return NoSuchLaw
        logs = weighted_spectrum(kernel.factor[items], np.zeros(len(items))).log_values
        if len(logs) >= size:  # the weights, or the entries' precision, hid some directions
            return Unresolved
        return rank_error(np.exp(-np.ptp(logs)), kernel.precision)

    def _mean_size_at(self, log_scale: float) -> float:
        if self.has_cheap_eigenvalues:
            return self.eigenvalues.mean_size(log_scale)
        return super()._mean_size_at(log_scale)

    def at_scale(self, log_scale: float) -> Sampler:
        if self.spectrum.log_dropped + log_scale > _MOST_DROPPED:
            raise Unresolved(
                "`L` has directions too small beside its largest to resolve in double "
                "precision, yet large enough to matter at this scale. Bring the columns of "
                "its features, or its eigenvalues, to closer sizes."
            )
        if self._log_lost + log_scale > _MOST_LOST and self.has_hidden_rank():
            raise Unresolved(
                "The eigenvalues of `L` fade into its rounding errors, which matter at this scale. "
                "Lower `scale` or `expected_size`, or add to the diagonal of `L`."
            )
        return SpectralSampler(*self._split(log_scale))

    @property
    def _log_lost(self) -> float:
        """Of the largest eigenvalue that a dense matrix may have lost."""
        if self.kernel.unit.factored or not self.rank:
            return -np.inf
        log_noise = self.spectrum.log_values.max() + np.log(max(RANK_NOISE, self.kernel.precision))
        return float(min(log_noise, self.spectrum.log_values.min()))

    @cached_property
    def largest_log_scale(self) -> float:
        """Above it, `at_scale` refuses."""
        lost = self._log_lost if self._log_lost > -np.inf and self.has_hidden_rank() else -np.inf
        return float(min(_MOST_DROPPED - self.spectrum.log_dropped, _MOST_LOST - lost))

    def _at_size(self, size: int) -> Sampler:
        return SpectralSampler(*self._split(0.0), size=size)

    def start(self, rng: np.random.Generator) -> Ints:
        """A chain needs few draws, and "gram_schmidt" has the least to compile and set up."""
        size = self.sampler.mean_size if self.k is None else self.k
        is_small = self.n_items * size**2 < _LITTLE_WORK
        return self.draw(rng, 1, "gram_schmidt" if is_small else "auto").items

    @property
    def minors(self) -> Definite:
        return self.kernel.unit

    def _with_stable_form(self, density: Density) -> Density:
        """Add a better conditioned form, if typical subsets are nearly singular.

        Their minors would drown in rounding. But an eigenvector whose odds of being chosen
        exceed 1e8 is all but sure, so capping them there changes the law by about 1e-8.
        """
        if self.kernel.nugget is not None:  # which keeps minors away from rounding
            return density
        logits = self.spectrum.log_values + self.log_scale
        size = None if self.k is None else self.k - len(self.include)
        count = int((logits > -3).sum()) if size is None else size
        if not count or logits.max() - (edge := np.sort(logits)[-count]) < _STEEP:
            return density
        even = np.where(self.kernel.log_diagonal > -np.inf, 0.0, -np.inf)
        unit = np.sort(weighted_spectrum(self.kernel.factor, even).log_values)
        if unit[-1] - unit[-min(count + len(self.include), len(unit))] < _STEEP:
            return density  # only the weights are steep, and they stay out of the minors
        if size is None:
            logits = logits.clip(max=np.log(1e8) + max(edge, 0.0))
            log_normaliser = np.logaddexp(0.0, logits).sum()
        else:
            logits = (logits - edge).clip(max=np.log(1e8))
            log_normaliser = selection_table(logits, size)[1][-1]
        features = self.spectrum.vectors * np.exp(logits / 2)
        kernel = LowRank(np.hstack([features, own_columns(self.kernel.n_items, self.include)]))
        stable_form = replace(
            density,
            log_weights=kernel.log_diagonal,
            minors=kernel.unit,
            log_normaliser=log_normaliser,
        )
        return replace(density, stable_form=stable_form)

    @cached_property
    def given_any_size(self) -> Density:
        """P(S | its size), for a k-DPP whose k is a variable."""
        if self._least_rank == self.rank and self.has_hidden_rank():
            raise Unresolved(
                f"The free `k` has reached {self.k}, beyond which the eigenvalues of `L` are lost "
                "in rounding. Add to the diagonal of `L`, or give `k` a prior that stays lower."
            )
        log_sizes = np.pad(-self.log_polynomials(self.rank), (len(self.include), 1))
        weights, given = self.item_weights(0.0), len(self.include)
        return Density(weights, self.minors, 0.0, self.include, given, given + self.rank, log_sizes)

    def quick_mode(self, size: int | None) -> Ints | None:
        """Picks that are clearly independent need no rank, and no `stable_form`."""
        density = self._density(len(self.free_items), np.nan)
        least, most = (density.smallest, density.largest) if size is None else (size, size)
        if not density.smallest <= least <= most <= density.largest:
            return None
        if least < most and density.log_weights.max() > _STEEP:
            return None  # an item that rounding rules out might yet be a gain
        picks = density.greedy_mode(least, most)
        return picks if len(picks) >= least and self._are_independent(picks) else None


class NuggetSolver(SpectralSolver):
    """For a low-rank part plus a diagonal, the nugget. Draws and normalisers never form it."""

    largest_log_scale = np.inf

    @property
    def _nugget(self) -> Floats:
        assert self.kernel.nugget is not None
        return self.kernel.nugget

    def _check(self) -> None:
        if not self._nugget.all() and self._has_witness():
            return
        self._require_rank()

    @property
    def whole_spectrum(self) -> Spectrum:
        kernel = as_kernel(self.kernel.to_dense(), "L")
        if kernel.nugget is None:
            return kernel.spectrum(self.log_weights, self.include)
        free = self.free_items  # a diagonal matrix
        return Spectrum(self.log_weights[free], own_columns(self.n_items, free))

    @property
    def has_cheap_eigenvalues(self) -> bool:
        return self._even_nugget is not None or self.kernel.unit.is_identity

    def require_all_sizes(self) -> None:
        if not self.has_cheap_eigenvalues and self.n_items > MOST_MADE_DENSE:
            raise ValueError(
                f"On more than {MOST_MADE_DENSE:,} items, `size_prior` needs a low-rank kernel "
                "whose `diagonal`, times the square of `quality`, is the same for all. Scale the "
                "rows of the features in place of `quality`, or replace `size_prior` by a random "
                "`scale`."
            )

    @cached_property
    def eigenvalues(self) -> Eigenvalues:
        free = self.free_items
        if self._even_nugget is not None:
            log_nugget, part = self._even_nugget, self.spectrum
            own = np.logaddexp(part.log_values, log_nugget), part.vectors, part.log_included
            return Eigenvalues(self.n_items, free, *own, log_nugget, len(free) - part.rank)
        if self.kernel.unit.is_identity:
            return Eigenvalues(self.n_items, free, self.log_weights[free], None)
        return super().eigenvalues

    @cached_property
    def rank(self) -> int:
        free, bare = self.log_weights > -np.inf, self._nugget == 0
        rank, forced = int((free & ~bare).sum()), self.include[bare[self.include]]
        if (free & bare).any() or len(forced):
            even = np.where(free & bare, 0.0, -np.inf)
            rank += weighted_spectrum(self.kernel.factor, even, forced).rank
        return rank

    def _rank_error(self, size: int) -> type[ValueError]:
        items = np.append(self.include, self.free_items)
        bare = self._nugget[items] == 0
        return self._factor_error(items[bare], size + len(self.include) - int((~bare).sum()))

    def at_scale(self, log_scale: float) -> Sampler:
        return SpectralSampler(*self._split(log_scale), self._even_nugget is not None)

    def _at_size(self, size: int) -> Sampler:
        return EnsembleSolver._at_size(self, size)


class LazySolver(SpectralSolver):
    """For entries that are computed on demand. Draws and steps do without the whole matrix.

    `spectrum`, `rank` and `sampler` form it, and so does the normaliser of `density`.
    """

    def _check(self) -> None:
        self._require_rank(len(self.free_items))
        if self.expected_size is not None:
            _ = self.log_scale  # blocks may be unable to meet it
        elif not self._has_witness():
            blocks = self.blocks  # which refuse an impossible `include`
            if self.k is not None:
                _ = blocks.first_sketch  # and a size above the rank

    def solve_scale(self, mean_size: float, slack: float = 0.0) -> float:
        if self.n_items > SMALL and mean_size < MOST_PIVOTS:
            rng = np.random.default_rng(0)
            entries = entries_of(self.log_weights, self.minors, self.include)
            sketch = sketch_of(rng, entries, entries.weights, mean_size, _LANDMARK_GAIN)
            if sketch.saturated and len(sketch.landmarks) < mean_size + 0.3:
                raise sketch.rank_error(
                    f"`expected_size` must lie below the rank that blocks of `L` resolve, "
                    f"{len(sketch.landmarks) + len(self.include)}. Lower it."
                )
            scale, error = calibrated_scale(rng, entries, sketch, mean_size)
            if error <= _SIZE_ERROR * mean_size + slack:
                return float(np.log(scale) - entries.log_level)
        if self.n_items > MOST_MADE_DENSE:
            raise ValueError(
                f"An `expected_size` this large cannot be met to within 0.5% from blocks of a "
                f"`Lazy` kernel of more than {MOST_MADE_DENSE:,} items. Lower it, give `scale`, or "
                "pass `L.to_dense()` (up to 20,000 items) or `kernels.nystrom(L, rank)`."
            )
        return super().solve_scale(mean_size, slack)

    @cached_property
    def density(self) -> Density:
        return self._density(len(self.free_items), self._log_normaliser)

    def _log_normaliser(self) -> float:
        return self.sampler.log_normaliser

    @property
    def _can_use_blocks(self) -> bool:
        """A kernel too steep for blocks is made dense, if that is affordable."""
        return self.n_items > MOST_MADE_DENSE or self.blocks.is_accurate

    def draw(self, rng: np.random.Generator, n_draws: int, method: str = "auto") -> Subsets:
        if method == "auto" and self._can_use_blocks:
            # The spectrum takes about M³ operations once, and a draw without it about k⁶.
            size = max(self.blocks.proposal[2].sum(), 8.0)
            if self.n_items > MOST_MADE_DENSE or n_draws * size**6 / 10 < self.n_items**3:
                method = "intermediate"
        return super().draw(rng, n_draws, method)

    def start(self, rng: np.random.Generator) -> Ints:
        return self.draw(rng, 1).items

    def rough_inclusion(self) -> Floats:
        if self._can_use_blocks:
            return self._with_included(self.blocks.proposal[2])
        return super().rough_inclusion()
