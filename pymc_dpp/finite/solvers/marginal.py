"""A law given by its marginal kernel, and those made from it (Gautier 2020, appendix 1.D)."""

from functools import cached_property

import numpy as np
import scipy

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.inputs import require_dense_fit
from pymc_dpp._checks.tolerances import (
    CONTRACTION_SLACK,
    FEW_ROUNDINGS,
    MOST_EXCUSED,
    NEARLY_SURE,
    NEARLY_SURE_ITEM,
    NEGLIGIBLE,
    UNIT_NOISE,
    UNSEEN,
)
from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints, Numbers, submatrix
from pymc_dpp.finite.density import Density, with_border
from pymc_dpp.finite.solvers.base import Solver
from pymc_dpp.finite.solvers.general import general_methods
from pymc_dpp.finite.solvers.samplers import GeneralSampler, Sampler, SpectralSampler
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.dense import Dense
from pymc_dpp.kernels.general import General, repair
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.bordered import Bordered, ChainRule
from pymc_dpp.linalg.spectrum import Spectrum
from pymc_dpp.linalg.structured import DiagPlusLowRank, Full

_WITHOUT = "`inclusion_probabilities` and `inclusion_probability` need no such matrix."


class MarginalSolver(Solver):
    """Only the eigenvalues tell whether K is valid, so they are found at once."""

    def __init__(self, kernel: Kernel) -> None:
        if not (kernel.is_definite or isinstance(kernel, General)):
            kernel = General(kernel.to_dense(), kernel.precision, asymmetry=kernel.asymmetry)
        self.kernel, self.n_items = kernel, kernel.n_items
        if isinstance(kernel, General):
            kernel.require_marginal("K")
            return
        diagonal = np.exp(kernel.log_diagonal)
        if not isinstance(kernel, Dense):  # whose eigenvalues tell what rounding can explain
            diagonal = self._at_most_one(diagonal)
        # K = diag(coins) + the rest. Given the coins, the rest is a DPP of its own.
        coins = np.zeros(kernel.n_items) if kernel.nugget is None else diagonal * kernel.nugget
        self.include = np.flatnonzero(coins == 1)
        coins[self.include] = 0.0
        # What follows divides by 1 - coin, where rounding must not push K above the identity.
        if (close := (coins > 1 - NEARLY_SURE_ITEM) & (coins < diagonal)).any():
            coins[close] *= np.exp(kernel.log_diagonal[close]) / diagonal[close] - FEW_ROUNDINGS
        log_weights = kernel.log_diagonal - np.log1p(-coins)
        log_weights[self.include] = -np.inf
        spectrum = kernel.spectrum(log_weights, NO_ITEMS)
        if isinstance(kernel, Dense):
            spectrum = _without_rounding(kernel, spectrum)
        self._values = self._at_most_one(np.exp(spectrum.log_values))
        self._spectrum, self._coins = spectrum, coins

    @cached_property
    def sampler(self) -> Sampler:
        if isinstance(self.kernel, General):
            axes = Spectrum(np.zeros(self.n_items), np.eye(self.n_items))
            return GeneralSampler(axes, None, self.kernel.matrix, self.methods)
        coins = scipy.special.logit(self._coins) if self._coins.any() else None
        return SpectralSampler(self._spectrum, coins, scipy.special.logit(self._values))

    @property
    def methods(self) -> tuple[str, ...]:
        return super().methods if self.kernel.is_definite else general_methods(self.kernel)

    def _at_most_one(self, values: Floats) -> Floats:
        """Values within rounding of 1 become 1."""
        rounding = max(UNIT_NOISE, 16 * self.kernel.precision)
        if (values > 1 + max(rounding, UNSEEN)).any():
            raise NoSuchLaw(
                f"The eigenvalues of `K` must lie in [0, 1], but they reach {values.max():.10g} "
                "or more. For a likelihood kernel, use `LEnsemble`. Otherwise, " + repair("K")
            )
        return np.where(values > 1 - rounding, 1.0, values)

    @cached_property
    def density(self) -> Density:
        """P(S) = det(I - K) det L_S, where L = K (I - K)⁻¹ has K's structure.

        Eigenvalues near 1 would swamp L, so they go into a border, by Woodbury's identity.
        """
        if isinstance(self.kernel, General):
            return _general_density(self.kernel.matrix)
        values, coins, include = self._values, self._coins, self.include
        nugget = coins / (1 - coins)
        nugget[include] = 1.0
        smallest = len(include) + int((values == 1).sum())
        largest = min(len(coins), int(np.count_nonzero(nugget)) + len(values))
        log_normaliser = -np.log1p(-coins).sum()
        if smallest == largest and not coins.any():  # a projection
            odds, high = values, np.zeros(len(values), dtype=bool)
        else:
            high = values > (0.9 if (values > 1 - NEARLY_SURE).any() else 1.0)
            odds = np.where(high, 1.0, values / np.where(high, 1.0, 1 - values))
            log_normaliser -= np.log1p(-values[~high]).sum()
        features = self._spectrum.vectors * np.sqrt(odds)
        features /= np.sqrt(1 - coins)[:, None]
        # L gives the high ones odds of 1, and the border adds the rest: (2λ - 1) / (1 - λ).
        border = features[:, high] * np.sqrt(2 * values[high] - 1)
        kernel = LowRank.adopting(features, nugget)
        if 0 < len(coins) <= 4 * len(values):
            kernel.unit = kernel.unit.densified()
        minors = with_border(kernel, border, values[high] - 1)
        return Density(kernel.log_diagonal, minors, log_normaliser, include, smallest, largest)


def _without_rounding(kernel: Dense, spectrum: Spectrum) -> Spectrum:
    """An eigenvalue outside [0, 1] shows that the entries were rounded."""
    values = np.exp(spectrum.log_values)
    excess = values.max(initial=0.0) - 1
    if abs(excess) > MOST_EXCUSED or not (kernel.whole.had_noise or excess > NEGLIGIBLE):
        return spectrum
    chances = kernel.rounding.nearest_chances(kernel.to_dense(), values, spectrum.vectors)
    if chances is None:
        return spectrum
    return Spectrum(np.log(chances[chances > 0]), spectrum.vectors.compress(chances > 0, axis=1))


def _general_density(matrix: Numbers) -> Density:
    n_items = len(matrix)
    sizes = 0, n_items
    if np.allclose(matrix @ matrix, matrix, rtol=0, atol=UNIT_NOISE):
        sizes = (round(matrix.trace().real),) * 2
    if n_items > 16 and np.linalg.norm(2 * matrix - np.eye(n_items), 2) > 1 + CONTRACTION_SLACK:
        return Density(np.zeros(n_items), ChainRule(matrix), 0.0, NO_ITEMS, *sizes)
    left, singular, right = np.linalg.svd(np.eye(n_items) - matrix)
    left, right, small = left.conj(), right.conj().T, singular < 0.05
    core = (right[:, ~small] / singular[~small]) @ left[:, ~small].T - np.eye(n_items)
    minors = Bordered(Full.of(core), right[:, small], left[:, small], -np.diag(singular[small]))
    return Density(np.zeros(n_items), minors, -np.log(singular[~small]).sum(), NO_ITEMS, *sizes)


def dense(kernel: DiagPlusLowRank) -> Numbers:
    require_dense_fit((len(kernel.main),) * 2, "the marginal kernel", _WITHOUT)
    return kernel.block()


def thinned(kernel: DiagPlusLowRank, keep: Floats, added: Ints) -> Kernel:
    """Keep each item with its own chance, then add some for sure. A low rank stays low."""
    keep = keep.copy()
    keep[added] = 0.0
    result = kernel.scaled(np.sqrt(keep))
    result.main[added] = 1.0
    if kernel.left is kernel.right:
        return LowRank(result.left, result.main)
    return General(dense(result), trusted=True)


def flipped(kernel: DiagPlusLowRank, items: Ints) -> Kernel:
    """Members among `items` leave, and the others join."""
    matrix = dense(kernel)
    matrix[items] *= -1
    matrix[items, items] += 1
    if kernel.left is kernel.right and len(items) in (0, len(matrix)):
        return _symmetric(matrix, np.ones(len(matrix)))
    return General(matrix, trusted=True)


def conditioned(kernel: DiagPlusLowRank, include: Ints, exclude: Ints) -> Kernel:
    matrix, known = dense(kernel), np.append(include, exclude)
    is_symmetric = kernel.left is kernel.right
    # A product of factors holds even its smallest entries to full precision.
    sizes = matrix.diagonal().copy() if is_symmetric else np.ones(len(matrix))
    sizes[exclude] = 1.0
    scales = np.where(sizes[known] > 0, sizes[known], np.inf)[:, None] ** -0.5
    event = scales * (submatrix(matrix, known) - np.diag(np.isin(known, exclude))) * scales.T
    if len(known) and np.linalg.svd(event, compute_uv=False)[-1] < UNIT_NOISE:
        raise NoSuchLaw("`include` and `exclude` have probability zero, to within rounding.")
    matrix -= (matrix[:, known] * scales.T) @ np.linalg.solve(event, scales * matrix[known])
    matrix[known] = matrix[:, known] = 0.0
    matrix[include, include] = 1.0
    if is_symmetric:
        return _symmetric(matrix, np.maximum(sizes, matrix.diagonal()))
    return General(matrix, trusted=True)


def _symmetric(matrix: Numbers, sizes: Floats) -> Kernel:
    """The matrix is valid but for rounding, which must not look like a small true entry.

    Each diagonal entry is the difference of numbers no larger than its entry of `sizes`.
    """
    sure = matrix.diagonal() > 1 - UNIT_NOISE
    open_ = ~sure & (matrix.diagonal() > UNIT_NOISE * sizes)
    scales = np.sqrt(sizes[open_])[:, None]
    values, vectors = np.linalg.eigh(matrix[np.ix_(open_, open_)] / scales / scales.T)
    kept = values > UNIT_NOISE
    features = np.zeros((len(matrix), kept.sum()))
    features[open_] = scales * vectors[:, kept] * np.sqrt(values[kept])
    values, axes = np.linalg.eigh(features.T @ features)
    over = values > 1
    features -= (features @ axes[:, over]) * (1 - values[over] ** -0.5) @ axes[:, over].T
    return LowRank(features, sure)
