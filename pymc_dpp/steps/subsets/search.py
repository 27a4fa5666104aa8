"""The search for a start that the model allows, and for modes and the crossings between them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from pymc.blocking import PointType

from pymc_dpp._compiled.arrays import Ints, Subsets
from pymc_dpp.finite.mcmc.chain import Chain
from pymc_dpp.finite.mcmc.local import LocalChain
from pymc_dpp.finite.mcmc.search.modes import (
    NEGLIGIBLE,
    Modes,
    Watch,
    beam_modes,
    crossings_for,
    distinct,
    find_modes,
)
from pymc_dpp.finite.mcmc.search.ties import tied_sets
from pymc_dpp.finite.mcmc.target import candidates
from pymc_dpp.finite.mcmc.tuning import Tuner
from pymc_dpp.selection.slab import WIDER, Trust
from pymc_dpp.steps.dependants.base import ImpossibleStart, draw_one
from pymc_dpp.steps.subsets.correction import Correction
from pymc_dpp.steps.subsets.split import Row, Split

_FAR_BETTER = 5.0
"""In nats. A chain is taken to another mode only if that is so much more probable."""
_MOST_LEAPS, _WINDOW_STARTS = 5, 4
_MOST_DRAWS = 20_000


@dataclass
class Tuning:
    """What has been learnt about one subset."""

    tuner: Tuner
    watch: Watch | None = None
    ties: list[Ints] = field(default_factory=list)
    searched: list[Ints] = field(default_factory=list)
    """The modes beside which a thorough search was made."""
    windows: int = 0

    @property
    def missed_odds(self) -> float:
        return self.watch.odds if self.watch else 0.0


@dataclass
class Search:
    split: Split
    correction: Correction | None
    chain_at: Callable[[PointType, Row, Trust], Chain]
    tuning: Tuning
    row: Row

    def run(
        self, rng: np.random.Generator, point: PointType, window: Subsets, thorough: bool
    ) -> PointType:
        """Returns the point from which to go on. Without tuning, that is the same one."""
        tuning, chain = self.tuning, self.chain_at(point, self.row, Trust())
        has_barriers = chain.target.evidence or chain.target.rest is not None
        if self.split.name is None or not isinstance(chain, LocalChain) or not has_barriers:
            return point
        draws = window.to_list()
        known = draws[:: -(-len(draws) // _WINDOW_STARTS)]
        known += tuning.watch.modes.subsets if tuning.watch else []
        if not (tuning.windows and tuning.tuner.remaining):  # as tuning starts, and as it ends
            known += beam_modes(chain, tuning.tuner.plan, thorough=not tuning.tuner.remaining)
        # A stand-in from one mode may bar every crossing, so its chain leaps at tuning's end too.
        may_leap = tuning.tuner.remaining or (self.correction is not None and tuning.windows)
        # It needs no help to a mode that it has visited, and its stand-in has seen more than that.
        visited = {np.sort(draw).tobytes() for draw in draws[len(draws) // 2 :] if self.correction}
        for leaps_left in range(_MOST_LEAPS if may_leap else 0, -1, -1):
            modes, points = self._modes(rng, point, known, thorough)
            best = modes.subsets[modes.scores.argmax()]
            if not leaps_left or modes.scores.max() < _FAR_BETTER or best.tobytes() in visited:
                break
            # Not always to the best: chains that start apart can show a failure to cross.
            choice = int(np.argmax(modes.scores / 2 + rng.gumbel(size=len(points))))
            point, modes = points[choice], modes.seen_from(choice)
            if self.correction is None:
                point = point | draw_one(self.split.dependants, rng, modes.subsets[0])
                break
            self.correction.recentre(point, on_window=False)  # from where it may see further
            known, thorough = modes.subsets, False
        modes = modes.above(-NEGLIGIBLE)
        crossings = crossings_for(modes, tuning.ties, window)
        tuning.tuner.plan = replace(tuning.tuner.plan, crossings=crossings)
        # Tuning wants each mode reached often: once in 50 draws, if it has any weight.
        tuning.watch = Watch(modes, enough=max(tuning.tuner.room // 50, 1))
        return point

    def _modes(
        self, rng: np.random.Generator, point: PointType, known: list[Ints], thorough: bool
    ) -> tuple[Modes, list[PointType]]:
        """Each with a point at which a chain could go on."""
        members = self.split.members(point, self.row)
        far = self._under_wider_slabs(rng, point, members) if thorough else []
        chain = self.chain_at(point, self.row, Trust())
        assert isinstance(chain, LocalChain)
        modes = find_modes(chain, rng, self.tuning.tuner.plan, members, known, thorough)
        if thorough:
            self.tuning.searched.append(modes.subsets[0])
            self.tuning.ties = tied_sets(chain.target, modes.subsets[0], chain.free)
        modes = modes.with_flips(chain.target, self.tuning.ties)
        if self.correction is None:
            return modes, [_with_members(self.split, point, {self.row: s}) for s in modes.subsets]

        # The target omits terms, so it may even have led uphill to a subset that is worse.
        subsets = distinct([members, *modes.subsets, *far])
        starts = [_with_members(self.split, point, {(): one}) for one in subsets]
        optima = map(partial(self.correction.optimum, rng), starts, subsets)
        points, weights = zip(*optima, strict=True)
        scores = chain.target.logp(Subsets.from_list(subsets)) + weights
        if scores[0] == -np.inf:  # there is nothing to compare with
            return Modes([members], np.zeros(1)), [point]
        top = next(i for i, one in enumerate(subsets) if np.array_equal(one, modes.subsets[0]))
        order = list(range(len(subsets)))
        distance = len(np.setxor1d(members, subsets[top]))
        if 0 < scores[top] - scores[0] < _FAR_BETTER * distance:  # it is on that mode's slope
            order = [top, *(index for index in order[1:] if index != top)]
        return Modes(subsets, scores).take(order), [points[index] for index in order]

    def _under_wider_slabs(
        self, rng: np.random.Generator, point: PointType, members: Ints
    ) -> list[Ints]:
        """The best mode at each, if the model lets them widen and a climb would not lead to it."""
        if self.correction is None or not self.correction.has_random_width:
            return []
        found = []
        for trust in WIDER:
            chain = self.chain_at(point, self.row, trust)
            assert isinstance(chain, LocalChain)
            modes = find_modes(chain, rng, self.tuning.tuner.plan, members, [], thorough=True)
            found += [modes.subsets[modes.scores.argmax()]] if modes.scores.max() > 0 else []
        return found


def rows_of(split: Split, point: PointType) -> list[Row]:
    return [()] if split.name is None else list(np.ndindex(point[split.name].shape[:-1]))


def _with_members(split: Split, point: PointType, subsets: dict[Row, Ints]) -> PointType:
    if split.name is None:
        return point
    indicators = point[split.name].copy()
    for row, members in subsets.items():
        indicators[row] = 0
        indicators[row][members] = 1
    size = {} if split.size_name is None else {split.size_name: np.asarray(indicators.sum())}
    return point | {split.name: indicators} | size


def valid_start(
    split: Split, correction: Correction | None, rng: np.random.Generator, point: PointType
) -> PointType:
    """Refuse `initvals` of probability zero, and replace such a default start."""
    if split.name is not None and not np.isin(point[split.name], (0, 1)).all():
        raise ImpossibleStart(f"The `initvals` of `{split.name}` must hold 0s and 1s.")
    starts = {row: split.members(point, row) for row in rows_of(split, point)}
    for row in starts:
        split.prior(point, row).require_movable()
    if correction is not None:
        correction.recentre(point, on_window=False)

    def allowed(point: PointType, subsets: dict[Row, Ints]) -> bool:
        return all(split.target(point, row).allows(subsets[row]) for row in subsets)

    def has_weight(point: PointType) -> bool:
        return correction is None or correction.log_terms(point, split.members(point)) > -np.inf

    if allowed(point, starts):
        for dependant in split.dependants:
            dependant.require_valid(point, starts[()])
        if has_weight(point):
            return point
    elif split.builder is None:
        raise ImpossibleStart("The fixed `subset` selects columns that are dependent.")
    elif not all(map(split.builder.start.was_offered, starts.values())):
        raise ImpossibleStart(
            f"The `initvals` of `{split.name}` have probability zero in this model. Check its "
            "size, `include` and `exclude`, any Potentials, and for dependent items."
        )
    streams = [candidates(split.target(point, row), rng, _MOST_DRAWS) for row in starts]
    for trial in zip(*streams, strict=True):
        found = _with_members(split, point, subsets := dict(zip(starts, trial, strict=True)))
        if allowed(point | {key: found[key] for key in filter(None, [split.name])}, subsets):
            found = found | draw_one(split.dependants, rng, trial[0])
            if has_weight(found):
                return found
    names = [split.name] if split.name else [rv.name for rv in split.variables]
    raise ImpossibleStart(
        f"No value of `{names[0]}` was found that the model allows. Check the data for missing "
        "values. If there is such a value, give it in `initvals`, or state the constraint with "
        "`include` and `exclude`."
    )
