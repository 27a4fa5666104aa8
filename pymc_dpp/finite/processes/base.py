"""The verbs that all frozen processes share, and the process that most of them return."""

import inspect
from typing import Any, ClassVar, overload

import numpy as np
import pandas as pd

from pymc_dpp._checks.arguments import KeepsItsArguments, replayed
from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.inputs import (
    agreed_labels,
    as_count,
    as_floats,
    item_labels,
)
from pymc_dpp._checks.labels import Positions, as_items, as_many, as_positions
from pymc_dpp._checks.tolerances import SINGULAR
from pymc_dpp._compiled.arrays import NO_ITEMS, Floats, Ints, Numbers, Subsets
from pymc_dpp.finite.density import Density
from pymc_dpp.finite.solvers.base import Solver
from pymc_dpp.finite.solvers.marginal import MarginalSolver, conditioned, dense, flipped, thinned
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.convert import as_kernel
from pymc_dpp.linalg.structured import DiagPlusLowRank


class FiniteProcess(KeepsItsArguments):
    """A law on the subsets of M items, which is factorised once, when first needed.

    Subsets are sorted arrays of item numbers. Arguments may also name items by label, or by a
    boolean mask. Verbs that return a new process keep the item numbers and `labels`.
    """

    axes: ClassVar[dict[str, str]]
    """Of each argument: "mm" for a kernel, "i" for a list of items, and otherwise a letter for each
    dimension, with m for the items. An argument named `k` is the size of every subset."""
    needs_definite_kernel: ClassVar[bool] = True
    solver: Solver
    labels: pd.Index | None

    @classmethod
    def stand_ins(cls, known: dict[str, Any], random: set[str]) -> dict[str, Any] | None:
        """Harmless values with which to check the other arguments, when a model is built.

        A random argument that gets none takes its default. None says that no check can be made.
        """
        parameters = inspect.signature(cls.__init__).parameters
        missing = any(parameters[name].default is inspect.Parameter.empty for name in random)
        return None if missing else {}

    def _copy(self, name: str, value: Any) -> Any:
        if isinstance(value, Positions) and name in ("include", "exclude", "items"):
            mask = np.zeros(self.n_items, dtype=bool)  # the public way to say "not labels"
            mask[value] = True
            return mask
        return super()._copy(name, value)

    @property
    def n_items(self) -> int:
        return self.solver.n_items

    @property
    def density(self) -> Density:
        return self.solver.density

    @property
    def methods(self) -> tuple[str, ...]:
        """The exact methods that apply."""
        return self.solver.methods

    @overload
    def sample(self, size: None = None, *, method: str = ..., random_seed: Any = None) -> Ints: ...
    @overload
    def sample(self, size: int, *, method: str = ..., random_seed: Any = None) -> list[Ints]: ...
    def sample(
        self, size: int | None = None, *, method: str = "auto", random_seed: Any = None
    ) -> Ints | list[Ints]:
        """Draw exactly: one subset, or a list of `size` subsets.

        Parameters
        ----------
        size : int, optional
        method : str
            One of `methods`. A draw of k items costs O(k³ log k) by "rejection", O(M k²) by
            "gram_schmidt" or "thinning", O(k r² (k + log M)) by "tree", O(k⁶) by "intermediate",
            which needs no factorisation, and up to O(M³) by "sequential", which serves any kernel.
            Spanning trees also have "wilson" and "aldous_broder", and forests' roots "wilson".
        random_seed : int or Generator, optional

        Examples
        --------
        >>> from pymc_dpp import DPP
        >>> DPP.frozen(np.diag([1, 0, 1])).sample(2, random_seed=0)
        [array([0, 2]), array([0, 2])]
        """
        if method != "auto" and method not in self.methods:
            valid = ("auto", *self.methods)
            raise ValueError(f"For this kernel `method` must be one of {valid}, not {method!r}.")
        rng = np.random.default_rng(random_seed)
        drawn = self.draw(rng, 1 if size is None else as_count(size, "size", 0), method)
        items = as_positions(drawn.items, self.labels)
        return items if size is None else Subsets(items, drawn.offsets).to_list()

    def draw(self, rng: np.random.Generator, n_draws: int, method: str = "auto") -> Subsets:
        return self.solver.draw(rng, n_draws, method)

    def start(self, rng: np.random.Generator) -> Ints:
        """A subset at which a chain may begin: a draw, short of a heavy tail of sizes."""
        return self.solver.start(rng)

    def logp(self, subset: Any) -> Any:
        """The log-probability of a subset, or an array of them for a list of subsets.

        Parameters
        ----------
        subset : item numbers, labels or a boolean mask, or a list of those

        Examples
        --------
        >>> from pymc_dpp import DPP
        >>> process = DPP.frozen([[0.5, 0.25], [0.25, 0.5]])
        >>> np.exp(process.logp([[], [0], [0, 1]]))
        array([0.1875, 0.3125, 0.1875])
        """
        many = (
            isinstance(subset, list | tuple | np.ndarray)
            and len(subset) > 0
            and isinstance(subset[0], list | tuple | set | np.ndarray | pd.Index | pd.Series)
        )
        subsets = as_many(subset if many else [subset], "subset", self.n_items, self.labels)
        logp = self.density.logp(subsets)
        return logp if many else float(logp[0])

    def gains(self, subset: Any) -> Floats:
        """For every item, the odds of the subset with it against without it.

        The largest among the other items marks the best one to add. The odds are 0 if the subset
        with the item is impossible, and infinite if only the one without it is. A law of fixed size
        gives the ratio of the two determinants, as if the size were free.

        Parameters
        ----------
        subset : item numbers, labels or a boolean mask

        Examples
        --------
        >>> from pymc_dpp import DPP
        >>> process = DPP.frozen([[0.5, 0.25], [0.25, 0.5]])
        >>> process.gains([0]).round(2)
        array([1.67, 0.6 ])
        """
        with np.errstate(over="ignore"):
            return np.exp(self.density.log_gains(self._items(subset, "subset")))

    def gradient(self, name: str, subsets: Subsets, weights: Floats) -> Any:
        """Of Σ weight · logp in an argument that is no kernel. Every subset must be possible."""
        return self.solver.gradient(name, subsets, weights)

    def inclusion_probabilities(self) -> Floats:
        """P(i ∈ S) for each item i."""
        return self.solver.inclusion_probabilities()

    def rough_inclusion(self) -> Floats:
        """A cheap stand-in for `inclusion_probabilities`, good enough to guide proposals."""
        return self.solver.rough_inclusion()

    def require_movable(self) -> None:
        self.density.require_movable(lambda: self.rough_inclusion().sum())

    def inclusion_probability(self, items: Any) -> float:
        """The probability that all of `items` are in the subset.

        Parameters
        ----------
        items : item numbers, labels or a boolean mask
        """
        items = self._items(items, "items")
        if self.solver.k is None and (kernel := self.factored_marginal()) is not None:
            return float(np.clip(np.linalg.det(kernel.block(items)).real, 0.0, 1.0))
        try:
            given = self._given(items, NO_ITEMS)
        except NoSuchLaw:
            return 0.0
        witness = given.draw(np.random.default_rng(0), 1)
        return float(min(np.exp(self.density.logp(witness) - given.density.logp(witness))[0], 1.0))

    def size_probabilities(self) -> Floats:
        """The probability of each size from 0 to M."""
        return self.solver.size_probabilities()

    def linear_statistic(self, values: Any) -> tuple[float, float]:
        """The mean and variance of the sum of `values` over the subset.

        Parameters
        ----------
        values : array or Series of shape (M,)

        Examples
        --------
        >>> from pymc_dpp import DPP
        >>> process = DPP.frozen([[0.5, 0.25], [0.25, 0.5]])
        >>> np.round(process.linear_statistic([1, 1]), 3)
        array([1.   , 0.375])
        """
        return self.solver.moments(self._per_item(values, "values"))

    def marginal_kernel(self) -> Numbers:
        """The matrix K with P(A ⊂ S) = det K_A."""
        return dense(self._marginal("marginal_kernel"))

    def likelihood_kernel(self) -> Numbers:
        """The matrix L with P(S) ∝ det L_S."""
        marginal = dense(self._marginal("likelihood_kernel"))
        outside = np.eye(self.n_items) - marginal
        if np.linalg.svd(outside, compute_uv=False)[-1] < SINGULAR:
            raise ValueError(
                "This law has no likelihood kernel, since its marginal kernel has an eigenvalue "
                "of 1. Use `marginal_kernel`."
            )
        return np.linalg.solve(outside, marginal)

    def greedy_mode(self, size: int | None = None) -> Ints:
        """A probable subset: add the best item until none helps, or until there are `size`.

        The true mode is NP-hard to find, and may be another subset.

        Parameters
        ----------
        size : int, optional
        """
        size = None if size is None else as_count(size, "size", 0)
        mode = self.solver.quick_mode(size)
        return as_positions(self._careful_mode(size) if mode is None else mode, self.labels)

    def _careful_mode(self, size: int | None) -> Ints:
        density = self.density.stable_form or self.density
        least, most = (density.smallest, density.largest) if size is None else (size, size)
        if not density.smallest <= least <= density.largest:
            raise ValueError(
                f"`size` is {size}, but subsets have from {density.smallest} items to "
                f"{density.largest}, which the kernel's numerical rank allows."
            )

        def inclusion(items: Ints) -> Floats:
            return self._given(np.sort(items), NO_ITEMS).inclusion_probabilities()

        mode = density.greedy_mode(least, most, inclusion)
        if len(mode) < least or not density.allows(mode):
            raise ValueError(f"The greedy search found no possible subset of `size` {least}.")
        return mode

    @replayed
    def condition(self, include: Any = (), exclude: Any = ()) -> "FiniteProcess":
        """The law given that the subset holds all of `include` and none of `exclude`.

        Parameters
        ----------
        include, exclude : item numbers, labels or a boolean mask

        Examples
        --------
        >>> from pymc_dpp import DPP
        >>> process = DPP.frozen([[0.5, 0.25], [0.25, 0.5]])
        >>> process.condition(include=[0]).inclusion_probabilities()
        array([1.   , 0.375])
        """
        include, exclude = self._items(include, "include"), self._items(exclude, "exclude")
        if len(both := np.intersect1d(include, exclude)):
            raise ValueError(f"Item {both[0]} is in both `include` and `exclude`.")
        return self._labelled(self._given(include, exclude))

    @replayed
    def complement(self) -> "FiniteProcess":
        """The law of the items that are left out."""
        if self.solver.marginal() is None:
            return self._labelled(self._complement_at_fixed_size())
        return self.symmetric_difference(np.ones(self.n_items, dtype=bool))

    @replayed
    def restrict(self, items: Any) -> "FiniteProcess":
        """The law of the members that are among `items`.

        Parameters
        ----------
        items : item numbers, labels or a boolean mask
        """
        keep = np.isin(np.arange(self.n_items), self._items(items, "items")).astype(float)
        return self._from_marginal(thinned(self._marginal("restrict"), keep, NO_ITEMS))

    @replayed
    def union(self, items: Any) -> "FiniteProcess":
        """The law of the subset together with `items`.

        Parameters
        ----------
        items : item numbers, labels or a boolean mask
        """
        keep, added = np.ones(self.n_items), self._items(items, "items")
        return self._from_marginal(thinned(self._marginal("union"), keep, added))

    @replayed
    def symmetric_difference(self, items: Any) -> "FiniteProcess":
        """The law after each of `items` has changed sides.

        Parameters
        ----------
        items : item numbers, labels or a boolean mask
        """
        kernel = self._marginal("symmetric_difference")
        return self._from_marginal(flipped(kernel, self._items(items, "items")))

    @replayed
    def thin(self, keep: Any) -> "FiniteProcess":
        """The law after each member is kept with chance `keep`.

        Parameters
        ----------
        keep : float, or array or Series of shape (M,)
        """
        chances = self._per_item(
            np.full(self.n_items, keep) if np.ndim(keep) == 0 else keep, "keep"
        )
        if not ((chances >= 0) & (chances <= 1)).all():
            raise ValueError("`keep` must hold probabilities, from 0 to 1.")
        return self._from_marginal(thinned(self._marginal("thin"), chances, NO_ITEMS))

    def _given(self, include: Ints, exclude: Ints) -> "FiniteProcess":
        return self._from_marginal(conditioned(self._marginal(""), include, exclude))

    def _complement_at_fixed_size(self) -> "FiniteProcess":
        raise NotImplementedError

    def factored_marginal(self) -> DiagPlusLowRank | None:
        """The marginal kernel as a diagonal plus a thin product, or None if the law has none."""
        return self.solver.marginal()

    def _marginal(self, verb: str) -> DiagPlusLowRank:
        if (kernel := self.factored_marginal()) is None:
            raise ValueError(
                f"`{verb}` has no answer for a k-DPP, which has no marginal kernel unless k is "
                "its rank, nor under a `size_prior` or `nonempty`. Use an LEnsemble with an "
                "`expected_size`, or work on draws."
            )
        return kernel

    def _from_marginal(self, kernel: Kernel) -> "FiniteProcess":
        return self._labelled(FrozenDPP(kernel))

    def _labelled(self, process: "FiniteProcess") -> "FiniteProcess":
        process.labels = self.labels
        return process

    def _items(self, items: Any, name: str) -> Ints:
        return as_items(items, name, self.n_items, self.labels)

    def _per_item(self, values: Any, name: str) -> Floats:
        array = as_floats(values, name, ndim=1)
        if len(array) != self.n_items:
            raise ValueError(f"`{name}` has {len(array)} entries for {self.n_items} items.")
        agreed_labels({"the items": self.labels, f"`{name}`": item_labels(values, 0, name)})
        return array


class FrozenDPP(FiniteProcess):
    """See `DPP`."""

    public_name = "DPP.frozen"
    axes: ClassVar = {"K": "mm"}

    def __init__(self, K: Any) -> None:
        self.kernel = as_kernel(K, "K")
        self.labels, self.solver = self.kernel.labels, MarginalSolver(self.kernel)
