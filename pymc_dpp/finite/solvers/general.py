"""Kernels that are complex or not symmetric, solved through their symmetric envelope.

The envelope is weighted, conditioned and split from its nugget as any symmetric kernel is. That
leaves the kernel Q Σ X Σ Qᴴ, with the envelope's eigenvectors Q and eigenvalues Σ², and a twist X.
"""

from functools import cached_property

import numpy as np
import scipy

from pymc_dpp._checks.errors import NoSuchLaw, Unresolved, rank_error
from pymc_dpp._checks.tolerances import SINGULAR
from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp.finite.solvers.ensemble import EnsembleSolver
from pymc_dpp.finite.solvers.samplers import GeneralSampler
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.general import General, balance
from pymc_dpp.linalg.bordered import Bordered


def general_methods(kernel: Kernel) -> tuple[str, ...]:
    if not isinstance(kernel, General):  # so it has a skew part, and L + Lᵀ is semi-definite
        return "rejection", "sequential"
    is_hermitian = kernel.is_hermitian and not kernel.asymmetry and np.iscomplexobj(kernel.matrix)
    return ("gram_schmidt", "sequential") if is_hermitian else ("sequential",)


class GeneralSolver(EnsembleSolver):
    @property
    def methods(self) -> tuple[str, ...]:
        return general_methods(self.kernel)

    def _check(self) -> None:
        if isinstance(self.kernel, General):
            self.kernel.require_likelihood("L")
        if self.kernel.nugget is not None and self.kernel.nugget.all():
            self._require_rank()  # every subset is possible
        else:
            _ = self.sampler.log_normaliser  # only it tells whether `include` and `k` are

    @cached_property
    def _singular_values(self) -> Floats:
        return self.kernel.singular_values(np.flatnonzero(self.item_weights(0.0) > -np.inf))

    @cached_property
    def rank(self) -> int:
        return len(self._singular_values) - len(self.include)

    def _rank_error(self, size: int) -> type[ValueError]:
        return rank_error(self._singular_values.min(initial=1.0), self.kernel.precision)

    def at_scale(self, log_scale: float) -> GeneralSampler:
        """The normaliser is det(I + Σ X Σ), and the marginal kernel is Q (I - (I + Σ X Σ)⁻¹) Qᴴ.

        Scaling that matrix by √(1 + Σ²) keeps its entries near 1, whatever the qualities. On the
        axes of the included items, Σ is infinite.
        """
        (spectrum, coins, logits), given = self._split(log_scale), len(self.include)
        odds = np.append(np.full(given, np.inf), logits)
        inside, outside = np.sqrt(scipy.special.expit([odds, -odds]))
        weighted = inside[:, None] * spectrum.twist * inside
        inverse, log_determinant = self._inverted(weighted + np.diag(outside**2))
        core = -outside[:, None] * inverse * outside
        np.fill_diagonal(core, np.einsum("ij,ji->i", weighted, inverse))  # so nothing cancels
        log_determinant += np.logaddexp(0.0, logits).sum()
        return GeneralSampler(spectrum, coins, core[given:, given:], self.methods, log_determinant)

    def _inverted(self, matrix: Numbers) -> tuple[Numbers, float]:
        """With its log-determinant. Balance finds a partner for an item with an empty diagonal."""
        matrix, scales = balance(matrix)
        sign, log_determinant = np.linalg.slogdet(matrix)
        inverse = np.linalg.inv(matrix) if sign else np.full_like(matrix, np.inf)
        if not (size := np.abs(inverse).max(initial=0.0)) < 1 / SINGULAR:
            is_singular = len(self.include) and not size < 1 / self.kernel.noise
            raise (NoSuchLaw if is_singular else Unresolved)(
                "`include` has probability zero, or `L` is too nearly singular at this scale. A "
                "complex or non-symmetric kernel needs I + L to have a condition number below "
                "1e12 on its range. Add to the diagonal of `L`."
            )
        return inverse / scales / scales[:, None], log_determinant + 2 * np.log(scales).sum()

    @property
    def minors(self) -> Bordered:
        none = np.empty((self.n_items, 0))
        return Bordered(self.kernel.core, none, none, np.empty((0, 0)))
