"""A chain on a mixture's slots: many draws in one compiled call."""

from typing import NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.jit import allow_interrupt, compiled, routine
from pymc_dpp._compiled.reference import by_reference
from pymc_dpp._compiled.stream import Stream, below, happens, new_stream, normal, warm_up
from pymc_dpp.mixtures import guide
from pymc_dpp.mixtures.birth_death import birth_or_death
from pymc_dpp.mixtures.collapsed import draw_hidden, reallocate
from pymc_dpp.mixtures.gibbs import draw_allocations, draw_scale, move_nu, update_components
from pymc_dpp.mixtures.matrices import copy, gamma, inverse_wishart
from pymc_dpp.mixtures.prior import CONCENTRATION, SIGMA, Prior
from pymc_dpp.mixtures.rows import as_columns
from pymc_dpp.mixtures.small_clusters import Transfer, gather_or_dissolve
from pymc_dpp.mixtures.split_merge import split_or_merge
from pymc_dpp.mixtures.state import (
    LOG_LIKELIHOOD,
    LOG_MEANS,
    NU,
    POWER,
    ROOT,
    State,
    log_excesses,
    log_means,
    prepare,
    swap,
    weigh,
)


class Draws(NamedTuple):
    """In standard units, with the draws first and then the slots."""

    active: Ints
    masses: Floats
    means: Floats
    roots: Floats
    """The Cholesky factors of the covariances' excesses over the floor."""
    nu: Floats
    """Infinite for Normal components."""
    log_likelihood: Floats


class Sweep(NamedTuple):
    """What comes with each update of the allocations and the components."""

    births: int
    """Proposals of a birth or a death."""
    splits: int
    """Proposals of a split or a merge."""
    guided: float
    """The chance that one of those has a guide."""
    collapsed: float
    """The chance that the rows are also allocated with the covariances integrated out."""
    gatherings: int = 0
    """Proposals to gather or dissolve a small cluster, each time that they are."""
    power: float = 1.0
    """The power on the likelihood when the number changes. Only 1 keeps the posterior."""


class Chain:
    """It holds the data and room to work in. No run bears on the draws of the next."""

    def __init__(self, law: Prior, rows: Floats) -> None:
        n, d = len(rows), law.dimension
        if rows.shape[1:] != (d,) and (rows.ndim, d) != (1, 1):
            raise ValueError(f"`observed` now has the shape {rows.shape}. Build the model again.")
        self.law, self.rows = law, (rows.reshape(n, d) - law.units.centre) / law.units.scale
        self.log_density = np.nan
        """Of the last draw's components and the rows, but for the masses' prior."""
        columns = as_columns(self.rows)
        width, cells = columns.shape[1], law.n_slots + 4  # two for a split, and two for its guide
        halves = (law.degrees + np.arange(n + 1) + 1) / 2
        heights = scipy.special.gammaln(halves) - scipy.special.gammaln(halves - d / 2)
        self._state = State(
            n=n,
            columns=columns,
            present=(np.arange(width) < n).astype(float),
            by_size=law.by_size,
            floor=law.units.floor,
            degrees=law.degrees,
            scale_degrees=law.scale_degrees,
            scale_rate=law.scale_rate,
            heights=heights + np.log(CONCENTRATION + np.arange(n + 1)),
            order=np.arange(cells),
            masses=np.ones(cells),
            means=np.zeros((cells, d)),
            matrices=np.zeros((cells, 5, d, d)),
            log_roots=np.zeros(cells),
            scale_root=np.zeros((d, d)),
            current=np.zeros(4),
            shares=np.zeros((cells, width)),
            log_totals=np.zeros(width),
            allocations=np.zeros(n, np.int64),
            row_weights=np.ones(n),
            hidden=np.zeros((n, d)),
            sums=np.zeros((cells, d)),
            work=np.zeros((8, d, d)),
            vectors=np.zeros((cells, d)),
            numbers=np.zeros((4, cells)),
            gram=np.zeros((cells, cells)),
            sample=np.zeros((d + 1, guide.MOST_ROWS)),
        )
        most = 2 * d  # rows of a small cluster. Larger ones come from splits.
        self._transfer = Transfer(
            np.zeros(most, np.int64),
            np.zeros(n, np.int64),
            np.ones(n),
            np.zeros((cells, d)),
            np.zeros((most + 1, width)),
        )
        # On a line, cheap moves at random do best. Beyond the plane they seldom fit.
        collapsed = min(1.0, 10 * d * (d - 1) / max(n, 1))
        births, splits, guided = {1: (2, 4, 0.01), 2: (2, 3, 0.2)}.get(d, (2, 2, 0.5))
        self.sweep = Sweep(births, splits, guided, collapsed, gatherings=4)

    def cost(self, k: int) -> float:
        """Of a sweep with k components, in nanoseconds on a recent processor."""
        n, d = self.rows.shape
        passes = self.sweep.collapsed * (k + 3 + self.sweep.gatherings / 2)
        row = 15 + 2 * k + d * d * (1 + 0.1 * k) + passes * (30 + d * d)
        return n * row + (k + 6) * (500 + 15 * d**3) + 3 * k**4

    def run(
        self,
        rng: np.random.Generator,
        start: Draws,
        count: int,
        sweeps: int,
        sweep: Sweep,
        repeats: Ints | int = 1,
    ) -> Draws:
        """`count` draws, `sweeps` apart, after the last one of `start`.

        A sweep makes its Gibbs update `repeats[k]` times. That update keeps k, so any counts keep
        the posterior.
        """
        state, slots = self._state, np.flatnonzero(start.active[-1])
        k = len(slots)
        state.order[:] = np.arange(len(state.order))
        state.masses[:k], state.means[:k] = start.masses[-1, slots], start.means[-1, slots]
        state.matrices[:k, ROOT], state.row_weights[:] = start.roots[-1, slots], 1.0
        state.current[NU], state.current[POWER] = start.nu[-1], sweep.power
        draws = Draws._make(np.empty((count, *part.shape[1:]), part.dtype) for part in start)
        updates, slots = np.full(len(self.law.sizes), repeats), np.arange(self.law.n_slots)
        self.log_density = _run(
            state, new_stream(rng), k, sweeps, sweep, updates, self._transfer, slots, draws
        )
        if self.log_density == -np.inf:
            raise ValueError(
                "The mixture's start is impossible. In `initvals`, its `_active` must have a "
                "number of 1s that `size_prior` allows, the `_standard_means` of those slots "
                "must differ, and their `_covariances` must exceed `_floor` times `_scale` squared."
            )
        return draws


@compiled
def _run(
    whole: State,
    stream: Stream,
    k: int,
    sweeps: int,
    sweep: Sweep,
    repeats: Ints,
    transfer: Transfer,
    slots: Ints,
    draws: Draws,
) -> float:
    state = by_reference(whole)
    warm_up(stream)
    if not _begin(state, k):
        return -np.inf
    for draw in range(len(draws.nu)):
        for _ in range(sweeps):
            allow_interrupt()
            k = _sweep(state, stream, k, sweep, repeats, transfer)
        _record(state, stream, k, slots, draws, draw)
    return whole.current[LOG_LIKELIHOOD] + whole.current[LOG_MEANS] + log_excesses(state, k, k, 0)


@routine
def _begin(state: State, k: int) -> bool:
    """Derive the rest of the state from the components. False if the prior rules them out."""
    for c in range(k):
        if not (state.masses[c] > 0 and prepare(state, c)):
            return False
    state.current[LOG_MEANS] = log_means(state, k, k, 0, -np.inf)
    if not state.current[LOG_MEANS] > -np.inf:
        return False
    weigh(state, k)
    copy(state.matrices[0, ROOT], state.scale_root)
    return True


@routine
def _sweep(
    state: State, stream: Stream, k: int, sweep: Sweep, repeats: Ints, transfer: Transfer
) -> int:
    for _ in range(sweep.splits):
        k = split_or_merge(state, stream, k, happens(stream, sweep.guided))
    draw_scale(state, stream, k)  # splits and merges integrate it out
    for _ in range(sweep.births):
        k = birth_or_death(state, stream, k)
    done = 0
    while done < repeats[k]:  # only the first pass can change k
        draw_allocations(state, stream, k)
        if not done and happens(stream, sweep.collapsed):
            draw_hidden(state, stream, k)
            for _ in range(sweep.gatherings):
                k = gather_or_dissolve(state, stream, k, transfer)
            reallocate(state, stream, k)
        update_components(state, stream, k)
        done += 1
    if state.current[NU] < np.inf:
        move_nu(state, stream, k)
    return k


@routine
def _record(state: State, stream: Stream, k: int, slots: Ints, draws: Draws, draw: int) -> None:
    """Put the components in slots at random, and draw the spare slots from their prior."""
    draws.nu[draw], draws.log_likelihood[draw] = state.current[NU], state.current[LOG_LIKELIHOOD]
    for place in range(len(slots)):
        swap(slots, place, place + below(stream, len(slots) - place))
        slot, c = slots[place], state.order[place]
        draws.active[draw, slot] = place < k
        mean, root = draws.means[draw, slot], draws.roots[draw, slot]
        if place < k:
            draws.masses[draw, slot] = state.masses[c]
            copy(state.matrices[c, ROOT], root)
        else:
            draws.masses[draw, slot] = gamma(stream, CONCENTRATION)
            inverse_wishart(stream, state.degrees, state.scale_root, state.work, root)
        for axis in range(len(mean)):
            mean[axis] = (
                state.means[c, axis] if place < k else state.by_size[SIGMA, k] * normal(stream)
            )
