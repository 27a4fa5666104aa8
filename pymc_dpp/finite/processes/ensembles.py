"""Frozen laws with P(S) proportional to det L_S, and their limit, the extended L-ensemble."""

from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy

from pymc_dpp._checks.arguments import KeepsItsArguments, replayed
from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.inputs import (
    agreed_labels,
    as_count,
    as_floats,
    describe,
    is_symbolic,
    item_labels,
    labels_of,
    precision_of,
)
from pymc_dpp._checks.labels import as_items, as_positions
from pymc_dpp._checks.tolerances import RESOLVED_LOADING, SURE, UNIT_NOISE, UNUSED_LOADING
from pymc_dpp._compiled.arrays import Floats, Ints, Numbers, Subsets, own_columns
from pymc_dpp.finite.exact.spectral import draw_by_tree
from pymc_dpp.finite.processes.base import FiniteProcess, FrozenDPP
from pymc_dpp.finite.sizes import is_scipy_law, log_size_weights
from pymc_dpp.finite.solvers.ensemble import EnsembleSolver
from pymc_dpp.finite.solvers.extended import ExtendedSolver
from pymc_dpp.finite.solvers.general import GeneralSolver
from pymc_dpp.finite.solvers.polynomials import selection_table
from pymc_dpp.finite.solvers.size_prior import NonEmptySolver, SizePriorSolver
from pymc_dpp.finite.solvers.spectral import LazySolver, NuggetSolver, SpectralSolver
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.convert import as_kernel
from pymc_dpp.kernels.general import General
from pymc_dpp.kernels.low_rank import LowRank, Spectral
from pymc_dpp.linalg.minors import OnDemand
from pymc_dpp.linalg.spectrum import Spectrum


def solver_for(kernel: Kernel) -> type[EnsembleSolver]:
    """By what the kernel offers, so that a new kernel gets the solver that suits it."""
    if not kernel.is_definite:
        return GeneralSolver
    if isinstance(kernel.unit, OnDemand):
        return LazySolver
    return SpectralSolver if kernel.nugget is None else NuggetSolver


def as_flag(value: Any, name: str) -> bool:
    if is_symbolic(value) or np.ndim(value) or value not in (False, True):
        raise ValueError(f"`{name}` must be True or False, but it is {value!r}.")
    return bool(value)


def as_quality(
    quality: Any, n_items: int, labels: pd.Index | None, kernel: str
) -> tuple[Floats, pd.Index | None]:
    """Its values, and the labels on which it agrees with the argument named `kernel`."""
    values = as_floats(quality, "quality", ndim=1)
    if len(values) != n_items:
        raise ValueError(
            f"`quality` has {len(values)} entries, but `{kernel}` has {n_items} items."
        )
    if (values < 0).any():
        raise NoSuchLaw(f"`quality` must not be negative, but it holds {values.min():g}.")
    own = item_labels(quality, 0, "quality")
    return values, agreed_labels({f"`{kernel}`": labels, "`quality`": own})


class Reweighted(KeepsItsArguments):
    """Draws under other weights of a low-rank kernel's features. Nothing is O(M).

    `loadings` are the weighted features in the basis of the eigenvectors.
    """

    keeps_arguments = False

    def __init__(
        self, spectrum: Spectrum, loadings: Floats, k: int | None, labels: pd.Index | None
    ) -> None:
        self.labels = labels
        axes, singular, _ = np.linalg.svd(loadings, full_matrices=False)
        kept = singular > RESOLVED_LOADING * singular.max(initial=0.0)
        self._spectrum, self._axes, logits = spectrum, axes[:, kept], 2 * np.log(singular[kept])
        if k is None:
            if (singular[~kept] > UNUSED_LOADING).any():
                raise ValueError("`weights` span more orders of magnitude than can be resolved.")
            self._chances = scipy.special.expit(logits).reshape(-1, 1)
        elif k > len(logits):
            raise ValueError(f"`weights` leave a numerical rank of {len(logits)}, but k is {k}.")
        else:
            self._chances = selection_table(logits, k)[0]

    def sample(self, size: int | None = None, *, random_seed: Any = None) -> Ints | list[Ints]:
        """One subset, or a list of `size` subsets."""
        count = 1 if size is None else as_count(size, "size", 0)
        rng = np.random.default_rng(random_seed)
        draws = draw_by_tree(rng, count, self._spectrum, self._chances, self._axes)
        draws = [as_positions(draw, self.labels) for draw in draws]
        return draws[0] if size is None else draws


class EnsembleProcess(FiniteProcess):
    axes: ClassVar = {"L": "mm", "quality": "m", "include": "i", "exclude": "i"}
    solver: EnsembleSolver | SizePriorSolver | NonEmptySolver

    def _set_up(
        self, L: Any, quality: Any, include: Any, exclude: Any, size_prior: Any = None, **size: Any
    ) -> None:
        kernel = as_kernel(L, "L")
        n_items = kernel.n_items
        quality = np.ones(n_items) if quality is None else quality
        quality, self.labels = as_quality(quality, n_items, kernel.labels, "L")
        include = as_items(include, "include", n_items, self.labels)
        quality[as_items(exclude, "exclude", n_items, self.labels)] = 0.0
        if len(
            barred := include[(quality[include] == 0) | (kernel.log_diagonal[include] == -np.inf)]
        ):
            raise NoSuchLaw(
                f"`include` has probability zero: item {describe(self.labels, barred[0])} is in "
                "`exclude`, or has a zero in `quality` or on the diagonal of `L`."
            )
        if size_prior is None:
            self.solver = solver_for(kernel)(kernel, quality, include, **size)
        else:
            log_prior = log_size_weights(size_prior, n_items)
            self.solver = SizePriorSolver(solver_for(kernel), kernel, quality, include, log_prior)

    def _at_one_scale(self, verb: str) -> EnsembleSolver:
        if isinstance(self.solver, SizePriorSolver):
            other = "a KDPP for each size, or " * (verb != "scale")
            raise ValueError(
                f"`{verb}` has no answer under a `size_prior`, which mixes k-DPPs. Use {other}an "
                "LEnsemble with an `expected_size`."
            )
        if isinstance(self.solver, NonEmptySolver):
            raise ValueError(f"`{verb}` has no answer under `nonempty`. Leave that out.")
        return self.solver

    def _conditions(self, include: Ints, exclude: Ints) -> dict[str, Any]:
        include = as_positions(np.union1d(self.solver.include, include), self.labels)
        exclude = as_positions(exclude, self.labels)
        return {"quality": self.solver.quality, "include": include, "exclude": exclude}

    def likelihood_kernel(self) -> Numbers:
        if len(self.solver.include):
            raise ValueError("A law with `include` has no likelihood kernel: ∅ is impossible.")
        weights = self.solver.quality * np.exp(
            self._at_one_scale("likelihood_kernel").log_scale / 2
        )
        return weights[:, None] * self.solver.kernel.to_dense() * weights

    @cached_property
    def _loadings(self) -> tuple[Spectrum, Floats]:
        solver, kernel = self._at_one_scale("reweight"), self.solver.kernel
        if (
            not isinstance(kernel, LowRank)
            or isinstance(kernel, Spectral)
            or solver_for(kernel) is not SpectralSolver
            or len(solver.include)
        ):
            raise ValueError(
                "`reweight` needs a `LowRank` kernel, with no `diagonal`, `skew` or `include`."
            )
        lengths = np.exp((solver.log_weights + solver.log_scale) / 2)
        return solver.spectrum, (solver.spectrum.vectors.T * lengths) @ kernel.factor

    @replayed
    def reweight(self, weights: Any) -> Reweighted:
        """A sampler for the kernel whose feature j is multiplied by `weights[j]`, at this scale.

        All such samplers share one tree, so none makes a pass over the items.

        Parameters
        ----------
        weights : array or Series of shape (r,)

        Examples
        --------
        >>> from pymc_dpp import KDPP
        >>> KDPP.frozen(LowRank(np.eye(3)), k=2).reweight([1, 0, 1]).sample(random_seed=0)
        array([0, 2])
        """
        (spectrum, loadings), values = self._loadings, as_floats(weights, "weights", ndim=1)
        if len(values) != loadings.shape[1]:
            raise ValueError(
                f"`weights` has {len(values)} entries for {loadings.shape[1]} features."
            )
        kernel = self.solver.kernel
        assert isinstance(kernel, LowRank)
        agreed_labels({"the features": kernel.feature_labels, "`weights`": labels_of(weights, 0)})
        return Reweighted(spectrum, loadings * values, self.solver.k, self.labels)


class FrozenLEnsemble(EnsembleProcess):
    """See `LEnsemble`. `scale` holds the scale, also when `expected_size` set it."""

    public_name = "LEnsemble.frozen"
    axes: ClassVar = EnsembleProcess.axes | {
        "scale": "",
        "expected_size": "",
        "size_prior": "s",
        "nonempty": "",
    }

    def __init__(
        self,
        L: Any,
        *,
        scale: Any = None,
        expected_size: Any = None,
        size_prior: Any = None,
        quality: Any = None,
        include: Any = (),
        exclude: Any = (),
        nonempty: Any = False,
    ) -> None:
        nonempty = as_flag(nonempty, "nonempty")
        if nonempty and (expected_size is not None or size_prior is not None):
            raise ValueError(
                "`nonempty` goes with `scale` only. Give that, or replace `nonempty` by a "
                "`size_prior` that has no weight at 0."
            )
        if scale is not None and expected_size is not None:
            raise ValueError("Give `scale` or `expected_size`, not both: each sets the other.")
        if size_prior is not None and (scale is not None or expected_size is not None):
            raise ValueError(
                "`size_prior` sets the size, so leave out `scale` and `expected_size`."
            )
        if expected_size is not None:
            expected_size = float(as_floats(expected_size, "expected_size", ndim=0))
        if (scale := 1.0 if scale is None else float(as_floats(scale, "scale", ndim=0))) < 0:
            raise NoSuchLaw(f"`scale` must not be negative, but it is {scale:g}.")
        self._set_up(
            L, quality, include, exclude, size_prior, scale=scale, expected_size=expected_size
        )
        self._n_weights = 0 if size_prior is None or is_scipy_law(size_prior) else len(size_prior)
        if nonempty and not len(self.solver.include):
            self.solver = NonEmptySolver(self._at_one_scale("nonempty"))

    @classmethod
    def stand_ins(cls, known: dict[str, Any], random: set[str]) -> dict[str, Any] | None:
        rivals = {"scale", "expected_size", "size_prior"} & (known.keys() | random)
        if len(rivals) > 1 or (known.get("nonempty") and rivals - {"scale"}):
            # Together they are an error at any value.
            return dict.fromkeys(rivals, 1.0)
        return super().stand_ins(known, random)

    @property
    def scale(self) -> float:
        solver = self.solver
        plain = solver.base if isinstance(solver, NonEmptySolver) else self._at_one_scale("scale")
        return float(np.exp(plain.log_scale))

    def gradient(self, name: str, subsets: Subsets, weights: Floats) -> Any:
        gradient = super().gradient(name, subsets, weights)
        if name == "size_prior":  # the weights may end before the number of items, or after it
            return np.pad(gradient, (0, self._n_weights))[: self._n_weights]
        return gradient

    def _given(self, include: Ints, exclude: Ints) -> FiniteProcess:
        solver = self.solver
        given = partial(FrozenLEnsemble, solver.kernel, **self._conditions(include, exclude))
        if not isinstance(solver, SizePriorSolver):
            return given(scale=self.scale, nonempty=isinstance(solver, NonEmptySolver))
        # By Bayes' rule, each size gains the share of its minors that meet the conditions.
        meeting = given(size_prior=solver.log_sizes > -np.inf).solver
        assert isinstance(meeting, SizePriorSolver)
        sizes = np.flatnonzero(meeting.log_sizes > -np.inf)
        logs = solver.log_sizes[sizes] + meeting.log_totals[sizes] - solver.log_totals[sizes]
        return given(size_prior=np.bincount(sizes, np.exp(logs - logs.max())))

    def _complement_at_fixed_size(self) -> FiniteProcess:
        """The complement of each k-DPP is one on the same inverse kernel."""
        solver = self.solver
        if not isinstance(solver, SizePriorSolver):
            raise ValueError("Under `nonempty`, take the complements of draws.")
        one = FrozenKDPP.around(solver.at_size(self.density.smallest))._complement_at_fixed_size()
        if not isinstance(one, FrozenKDPP):
            raise ValueError(
                "Under a `size_prior`, `complement` needs an invertible kernel with no `exclude`. "
                "Take the complements of draws."
            )
        return FrozenLEnsemble(one.solver.kernel, size_prior=self.size_probabilities()[::-1])


class FrozenKDPP(EnsembleProcess):
    """See `KDPP`."""

    public_name = "KDPP.frozen"
    axes: ClassVar = EnsembleProcess.axes | {"k": ""}
    solver: EnsembleSolver

    def __init__(
        self, L: Any, k: Any, *, quality: Any = None, include: Any = (), exclude: Any = ()
    ) -> None:
        self.k = as_count(k, "k", 0)
        self._set_up(L, quality, include, exclude, k=self.k)

    @classmethod
    def stand_ins(cls, known: dict[str, Any], random: set[str]) -> dict[str, Any] | None:
        others = super().stand_ins(known, random - {"k"})
        if others is None or "k" not in random:
            return others
        return others | {"k": len(known.get("include", ()))}

    @classmethod
    def around(cls, solver: EnsembleSolver) -> Self:
        assert solver.k is not None
        process = cls.__new__(cls)
        process.solver, process.k, process.labels = solver, solver.k, None
        return process

    def _given(self, include: Ints, exclude: Ints) -> FiniteProcess:
        return FrozenKDPP(self.solver.kernel, self.k, **self._conditions(include, exclude))

    def _complement_at_fixed_size(self) -> FiniteProcess:
        """The minors of an inverse are the complementary minors. A null space borders it."""
        solver, size = self.solver, self.n_items - self.k
        if not isinstance(solver, SpectralSolver):
            if solver.rank < self.n_items:
                raise ValueError(
                    "`complement` needs this kernel to be invertible, with no conditions."
                )
            return FrozenKDPP(General(np.linalg.inv(self.likelihood_kernel()), trusted=True), size)
        spectrum = solver.whole_spectrum
        logs = spectrum.log_values.min(initial=0.0) - spectrum.log_values
        spanned = np.hstack([spectrum.vectors, own_columns(self.n_items, solver.include)])
        inverse = LowRank(spectrum.vectors * np.exp(logs / 2))
        if spanned.shape[1] == self.n_items:
            return FrozenKDPP(inverse, size)
        return FrozenExtendedLEnsemble(inverse, _null_space_of(spanned), size)


class FrozenExtendedLEnsemble(FiniteProcess):
    """See `ExtendedLEnsemble`. It is the limit of an L-ensemble whose basis directions are sure."""

    public_name = "ExtendedLEnsemble.frozen"
    axes: ClassVar = {"L": "mm", "basis": "mp", "k": ""}
    needs_definite_kernel = False
    solver: ExtendedSolver

    def __init__(self, L: Any, basis: Any, k: Any = None) -> None:
        self.kernel = kernel = as_kernel(L, "L", definite=False)
        columns = as_floats(basis, "basis")
        columns = columns[:, None] if columns.ndim == 1 else columns
        if columns.ndim != 2 or len(columns) != kernel.n_items:
            raise ValueError(
                f"`basis` needs a row for each of {kernel.n_items} items, but its shape is "
                f"{columns.shape}."
            )
        self.labels = agreed_labels(
            {"`L`": kernel.labels, "`basis`": item_labels(basis, 0, "basis")}
        )
        self.k = None if k is None else as_count(k, "k", 0)
        self.solver = ExtendedSolver(kernel, columns, precision_of(basis), self.k)

    @classmethod
    def stand_ins(cls, known: dict[str, Any], random: set[str]) -> None:
        """No kernel is harmless for every basis and size."""

    def _given(self, include: Ints, exclude: Ints) -> FiniteProcess:
        if self.k is None:
            return super()._given(include, exclude)
        # Conditioning on items and on the size commute.
        tilted = FrozenDPP(LowRank(self.solver.sampler.kernel.left)).condition(include, exclude)
        marginal = tilted.marginal_kernel()
        values, vectors = np.linalg.eigh(marginal)
        vectors[marginal.diagonal() == 0] = 0.0  # rounding must not revive an impossible item
        sure, open_ = values > 1 - SURE, (values > UNIT_NOISE) & (values <= 1 - SURE)
        features = vectors[:, open_] * np.sqrt(values[open_] / (1 - values[open_]))
        return FrozenExtendedLEnsemble(LowRank(features), vectors[:, sure], self.k)

    def _complement_at_fixed_size(self) -> FiniteProcess:
        assert self.k is not None
        spectrum, n_sure = self.solver.spectrum, self.solver.n_sure
        inverse = LowRank(spectrum.vectors[:, n_sure:] * np.exp(-spectrum.log_values[n_sure:] / 2))
        null_space = _null_space_of(spectrum.vectors)
        return FrozenExtendedLEnsemble(inverse, null_space, self.n_items - self.k)


def _null_space_of(vectors: Floats) -> Floats:
    """The orthogonal complement, with exact zeros for the items that `vectors` span."""
    basis = scipy.linalg.null_space(vectors.T)
    basis[np.linalg.norm(basis, axis=1) < UNIT_NOISE] = 0.0
    return basis
