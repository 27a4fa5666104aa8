"""The form that every law on subsets takes for scoring and for Markov chains."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pymc_dpp._checks.errors import Unresolved, singular_error
from pymc_dpp._compiled.arrays import Floats, Ints, Subsets, log_or_minus_inf
from pymc_dpp.finite.trees.graph import Graph
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.linalg.bordered import Bordered, ChainRule
from pymc_dpp.linalg.minors import MOST_SCORED, Definite, UnitMatrix
from pymc_dpp.linalg.picks import pick
from pymc_dpp.linalg.schur import definite_log_gains, flipped_minors

_MOST_MOVED = 7000

type Minors = Definite | Bordered | ChainRule | Graph


@dataclass(eq=False, frozen=True)
class Density:
    """log P(S) = Σ log_weights[S] + log minor(S) - log_normaliser.

    That holds if S contains `include` and its size is from `smallest` to `largest`.
    """

    log_weights: Floats
    minors: Minors
    log_normaliser: float | Callable[[], float]
    """A function, if it is too costly to compute unasked."""
    include: Ints
    smallest: int
    largest: int
    log_sizes: Floats = field(default_factory=lambda: np.empty(0))
    """If not empty, a further log-weight for each size."""
    stable_form: "Density | None" = None
    """If typical subsets are singular to rounding, the same law in a better conditioned form."""

    @property
    def _has_dense_minors(self) -> bool:
        return isinstance(self.minors, Definite) and not self.minors.is_identity

    def require_movable(self, typical_size: Callable[[], float]) -> None:
        """Refuse a chain on subsets that are too large, before anything is spent on one."""
        if (
            self._has_dense_minors
            and self.largest > _MOST_MOVED
            and (size := self.smallest if self.smallest > _MOST_MOVED else typical_size())
            > _MOST_MOVED
        ):
            raise MemoryError(
                f"Subsets of this law hold about {size:,.0f} items, but a chain holds up to "
                f"{_MOST_MOVED:,}. Lower `k`, `expected_size` or `scale`, or draw with `.frozen`."
            )

    def log_minors(self, subsets: Subsets) -> Floats:
        fits = subsets.sizes <= self.largest  # an oversized subset would cost its size cubed
        if (
            self._has_dense_minors
            and self.largest > MOST_SCORED
            and (subsets.sizes[fits] > MOST_SCORED).any()
        ):
            raise MemoryError(
                f"A subset's probability needs a dense minor, so it can hold {MOST_SCORED:,} "
                "items at most. Lower `k`, `expected_size` or `scale`. Draws have no such limit."
            )
        minors = np.full(len(fits), -np.inf)
        minors[fits] = self.minors.log_minors(subsets.take(fits))
        return minors

    def logp(
        self, subsets: Subsets, minors: Floats | None = None, normalised: bool = True
    ) -> Floats:
        minors = self.log_minors(subsets) if minors is None else minors
        sizes, owners = subsets.sizes, subsets.owners
        logp = minors + np.bincount(owners, self.log_weights[subsets.items], len(sizes))
        if len(self.log_sizes):
            logp += self.log_sizes[sizes.clip(max=self.largest)]
        if self.stable_form is not None and (lost := minors == -np.inf).any():
            logp[lost] = self.stable_form.logp(subsets.take(lost)) + self.normaliser()
        possible = sizes >= self.smallest
        if len(self.include):
            included = np.isin(subsets.items, self.include)
            possible &= np.bincount(owners, included, len(sizes)) == len(self.include)
        logp[~possible] = -np.inf
        return logp - self.normaliser() if normalised else logp

    def log_gains(self, subset: Ints) -> Floats:
        """For every item, the log-odds of the subset with it against without it.

        It is -inf wherever the subset with the item is impossible. A fixed size is ignored.
        """
        n_items, missing = len(self.log_weights), np.setdiff1d(self.include, subset)
        logs = np.full(n_items, -np.inf)
        if len(subset) > self.largest or len(missing) > 1:
            return logs
        if self.log_weights[subset].min(initial=0.0) == -np.inf:
            return logs
        minors, is_possible = self.minors, self.log_minors(Subsets.single(subset))[0] > -np.inf
        if not is_possible and self.stable_form is not None:
            return self.stable_form.log_gains(subset)
        if isinstance(minors, Definite):
            ratios = definite_log_gains(minors, subset, n_items)
        else:
            ratios = minors.log_gains(subset)
        sizes = np.full(n_items, len(subset) + 1)
        sizes[subset] -= 1
        with_it, without = self._log_size_weights(sizes), self._log_size_weights(sizes - 1)
        without[self.include] = -np.inf
        possible = np.minimum(np.minimum(ratios, with_it), self.log_weights) > -np.inf
        if len(missing):
            possible &= np.arange(n_items) == missing[0]
        logs[possible] = (
            (with_it + self.log_weights)[possible] - without[possible] + ratios[possible]
        )
        return logs

    def _log_size_weights(self, sizes: Ints) -> Floats:
        if self.smallest == self.largest:
            return np.zeros(len(sizes))
        logs = self.log_sizes[sizes.clip(max=self.largest)] if len(self.log_sizes) else 0.0
        return np.where((self.smallest <= sizes) & (sizes <= self.largest), logs, -np.inf)

    def greedy_mode(
        self, least: int, most: int, inclusion: Callable[[Ints], Floats] | None = None
    ) -> Ints:
        """Add the item that raises the probability most, to get from `least` to `most` items.

        There are fewer if none can be added. Minors that are not definite need `inclusion(items)`:
        the marginals given some items, to lead through sets that are impossible yet.
        """
        needed, members = np.zeros(most), self.include
        if len(self.log_sizes):
            here, there = self.log_sizes[:most], self.log_sizes[1 : most + 1]
            needed = here - np.where(here > -np.inf, there, 0.0)
        needed[:least] = -np.inf
        if isinstance(minors := self.minors, Definite):
            return np.sort(pick(minors, self.log_weights, members, needed)[0])
        while len(members) < most:
            if is_possible := minors.log_minors(Subsets.single(members))[0] > -np.inf:
                gains = minors.log_gains(members)
            else:
                gains = flipped_minors(minors.log_minors, members, len(self.log_weights))
            gains[members] = -np.inf
            gains += self.log_weights
            if gains.max() == -np.inf and not (is_possible and len(members) >= self.smallest):
                assert inclusion is not None
                gains, is_possible = log_or_minus_inf(inclusion(members)), False
                gains[members] = -np.inf
            # Any step towards a possible set is a gain.
            if is_possible and gains.max() <= needed[len(members)]:
                break
            members = np.append(members, gains.argmax())
        return np.sort(members)

    def normaliser(self) -> float:
        """Its log."""
        constant = self.log_normaliser
        return constant() if callable(constant) else constant

    def require_resolved(self, subsets: Subsets) -> None:
        """These subsets scored -inf. Raise if rounding may be all that rules one out."""
        minors = self.minors
        if not isinstance(minors, UnitMatrix) or minors.is_identity:
            return
        most = minors.values.shape[1] if self.smallest < self.largest else self.largest
        for subset in subsets.to_list():
            if (
                self.smallest <= len(subset) <= most
                and self.log_weights[subset].sum() > -np.inf
                and np.isin(self.include, subset).all()
                and singular_error(minors.block(subset)) is Unresolved
            ):
                raise Unresolved(
                    f"The kernel is singular to within rounding on the subset {subset.tolist()}, "
                    "so its probability is unknown. Add to the kernel's diagonal, or keep its "
                    "parameters where it is less smooth."
                )

    def allows(self, subset: Ints) -> bool:
        return bool(self.logp(Subsets.single(subset), normalised=False)[0] > -np.inf)


def with_border(kernel: Kernel, border: Floats, corner: Floats) -> UnitMatrix | Bordered:
    """The minors of [[L, border], [borderᵀ, diag(corner)]], scaled as the unit kernel's are."""
    if not len(corner):
        return kernel.unit
    border = border * np.exp(-np.nan_to_num(kernel.log_diagonal, neginf=0.0) / 2)[:, None]
    return Bordered(kernel.unit, border, border, np.diag(corner))
