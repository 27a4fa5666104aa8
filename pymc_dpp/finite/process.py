"""The verbs that all frozen processes share."""

from numbers import Integral
from typing import Any, overload

import numpy as np
import pandas as pd

from pymc_dpp.finite.density import Density
from pymc_dpp.finite.exact.spectral import METHODS
from pymc_dpp.finite.items import as_items
from pymc_dpp.finite.mixture import FreeLaw
from pymc_dpp.linalg.arrays import Floats, Ints, Subsets


class FiniteProcess:
    """A law on the subsets of M items, which keeps its factorisation.

    Subsets are sorted arrays of item numbers. `labels` holds the items' labels, if any.
    """

    density: Density
    free_law: FreeLaw
    labels: pd.Index | None

    @property
    def n_items(self) -> int:
        return len(self.density.log_weights)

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
        method : {"auto", "rejection", "gram_schmidt"}
            A draw of k items costs O(k³) by rejection and O(M k²) by Gram-Schmidt.
        random_seed : int or Generator, optional
        """
        if method != "auto" and method not in METHODS:
            raise ValueError(f"`method` must be one of {('auto', *METHODS)}, not {method!r}.")
        rng = np.random.default_rng(random_seed)
        if size is None:
            return self.draw(rng, 1, method).items
        if not isinstance(size, Integral) or size < 0:
            raise ValueError(f"`size` is the number of subsets to draw, and cannot be {size!r}.")
        return self.draw(rng, int(size), method).to_list()

    def draw(self, rng: np.random.Generator, n_draws: int, method: str = "auto") -> Subsets:
        free, include = self.free_law.draw(rng, n_draws, method), self.density.include
        if not len(include):
            return free
        draws = np.arange(n_draws + 1)
        keys = np.append(
            free.owners * self.n_items + free.items, draws[:-1, None] * self.n_items + include
        )
        return Subsets(np.sort(keys) % self.n_items, free.offsets + draws * len(include))

    def logp(self, subset: Any) -> Any:
        """The log-probability of a subset, or an array of them for a list of subsets.

        A subset is given by item numbers, by labels, or by a boolean mask.
        """
        many = (
            isinstance(subset, list | tuple | np.ndarray)
            and len(subset) > 0
            and isinstance(subset[0], list | tuple | set | np.ndarray)
        )
        listed = [
            as_items(one, "subset", self.n_items, self.labels)
            for one in (subset if many else [subset])
        ]
        logp = self.density.logp(Subsets.from_list(listed))
        return logp if many else float(logp[0])

    def inclusion_probabilities(self) -> Floats:
        """P(i ∈ S) for each item i."""
        probabilities = self.free_law.inclusion_probabilities().clip(0.0, 1.0)
        probabilities[self.density.include] = 1.0
        return probabilities

    def size_probabilities(self) -> Floats:
        """P(|S| = k) for k from 0 to M."""
        density, given = self.density, len(self.density.include)
        free = self.free_law.size_probabilities()[: density.largest - given + 1]
        probabilities = np.zeros(self.n_items + 1)
        probabilities[given : given + len(free)] = free
        probabilities[: density.smallest] = 0.0
        return probabilities
