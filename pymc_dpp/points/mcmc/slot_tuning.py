"""The proposals for rows on slots. They are learnt from the chain, never from the clock."""

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.linalg.autocorrelation import autocorrelation_times
from pymc_dpp.points.mcmc.slots import MATCHED, SHRUNK, Kernels, Layout, Log, Proposals

_WINDOW_ENDS = (0.03, 0.08, 0.16, 0.3, 0.55, 1.0)
_LEAST_WINDOW = 20
_KEPT, _KERNELS, _NEIGHBOURS, _BROAD_SHARE = 256, 32, 12, 0.15
_LEAST_WORK, _MOST_WORK = 1e6, 2e7
"""For a draw, in about nanoseconds."""
_FIRST_SWEEPS, _SURE_SWEEPS = 8, 3
_THRIFT = 2.5
"""Tuning makes so many times fewer moves a draw."""
_MOVES_TO_SEARCH = 16_000
"""The fewest in all of tuning, however short: births find a missing point only by chance."""
_AIM = 2.0
"""Draws for each effective one."""
_SHARES = np.array([0.25, 0.3, 0.44, 0.01])
"""Of jumps, splits or merges, walks and swaps."""
_WALKS = np.array([1.0, 0.15, 0.15])
"""Of one row, two and all, for each row in use."""


class SlotTuner:
    """Everything here is fixed once `tune` draws have been recorded.

    `from_prior` holds rows drawn from their prior, and `cost` is that of a move.
    """

    def __init__(
        self,
        layout: Layout,
        from_prior: Floats,
        size: int,
        cost: float,
        tune: int,
        moves: int | None,
    ) -> None:
        self.layout, self.cost, self._sets_moves = layout, cost, moves is None
        self.remaining, self._slowest = tune, 0.0
        self._ends = {tune - int(share * tune) for share in _WINDOW_ENDS}
        low, middle, high = np.quantile(from_prior, [0.2, 0.5, 0.8], axis=0)
        scales, n_others = np.where(high > low, (high - low) / 2, 1.0), len(layout.others)
        self._middle, self._scales = middle, scales
        # One broad kernel covers a window badly, above all a polygon.
        self._anywhere = from_prior[: _KEPT if layout.box.size else 0]
        self._splits = np.ones((layout.variables.max() + 2, 3))
        self._splits[:, [SHRUNK, MATCHED]] = layout.logged.any()
        self.proposals = Proposals(
            shares=_SHARES,
            births=_kernels(middle, scales, [self._anywhere]),
            gaps=_kernels(0 * middle, scales / 2, []),
            splits=_shares(self._splits),
            axes=np.eye(n_others),
            walks=np.empty(0),
            strides=np.append(scales.repeat(3) / 3, np.full(n_others, 0.3)),
        )
        self._share_out(size)
        self._search = _MOVES_TO_SEARCH / tune if tune else 0.0
        self.moves = moves or self._affordable(max(_FIRST_SWEEPS * self._sweep, self._search))
        self._begin_window()

    def _begin_window(self) -> None:
        self._series: list[Floats] = []
        self._rows: list[Floats] = []
        shape = _KEPT + 1, len(self.layout.logged)
        self.log = Log(
            np.zeros(2, np.int64), np.zeros(shape), np.zeros(shape), np.zeros(self._splits.size)
        )

    def _share_out(self, size: float) -> None:
        """A sweep walks each number once, and tries as many changes of the subset."""
        per_column = _WALKS * max(size, 1.0)
        walks = np.append(
            np.tile(per_column, len(self.layout.logged)), [2.0] * len(self.layout.others)
        )
        self._sweep = 2 * walks.sum()
        self.proposals = self.proposals._replace(walks=_shares(walks))

    def _affordable(self, moves: float) -> int:
        most = max(_MOST_WORK / self.cost, _SURE_SWEEPS * self._sweep)
        return int(min(max(moves, _LEAST_WORK / self.cost, self._sweep), most))

    def record(self, rng: np.random.Generator, state: Ints, values: Floats, logp: float) -> None:
        if not self.remaining:
            return
        self.remaining -= 1
        rows = values[self.layout.cells[state > 0]]
        means = rows.mean(axis=0) if len(rows) else self._middle
        self._series.append(np.concatenate([[len(rows), logp], means, values[self.layout.others]]))
        self._rows.append(rows)
        if self.remaining in self._ends and len(self._series) >= _LEAST_WINDOW:
            series = np.array(self._series[len(self._series) // 5 :])
            if self.remaining:  # strides need a window to follow
                self._share_out(series[:, 0].mean())
                self._learn_jumps(rng)
                self._learn_axes(series[:, 2 + len(means) :])
            if self._sets_moves:
                time = autocorrelation_times(series.T).max(initial=1.0)
                # A window spent in one mode looks fast, so the estimate may fall only slowly.
                self._slowest = max(self.moves * time, 0.7 * self._slowest)
                self.moves = self._affordable(self._slowest / _AIM)
                if self.remaining:
                    search = min(self._search, self._affordable(np.inf))
                    self.moves = int(np.ceil(max(self.moves / _THRIFT, search)))
            self._begin_window()

    def _learn_jumps(self, rng: np.random.Generator) -> None:
        """From those that were accepted, and from the rows in use, which must be able to leave."""
        log, rows, pairs = self.log, [], []
        # In a pattern, two rows may be one point if they are near in space, whatever their marks.
        axes, unit = self.layout.box.shape[1], self._scales / 2
        unit[:axes] /= max(len(self._rows[-1]), 1) ** (1 / max(axes, 1))
        for drawn in self._rows:
            rows += list(drawn)
            if len(drawn) > 1:
                gaps = (drawn[:, None] - drawn)[~np.eye(len(drawn), dtype=bool)]
                distances = np.square(gaps / self._scales)[:, : axes or None].sum(axis=1)
                pairs += list(gaps[distances.argsort()[:2]])
        born, gaps = log.born[: min(log.counts[0], _KEPT)], log.gaps[: min(log.counts[1], _KEPT)]
        samples = [rng.permutation(np.array(one)) for one in (born, rows, [*gaps, *-gaps], pairs)]
        splits = _shares(self._splits) + 2 * log.splits / max(log.splits.sum(), _NEIGHBOURS)
        self.proposals = self.proposals._replace(
            births=_kernels(self._middle, self._scales, [*samples[:2], self._anywhere]),
            gaps=_kernels(0 * self._middle, unit, samples[2:]),
            splits=_shares(splits),
        )

    def _learn_axes(self, draws: Floats) -> None:
        """The principal axes of the other variables' correlations."""
        if draws.size and (spreads := draws.std(axis=0)).all():
            scaled = (draws - draws.mean(axis=0)) / spreads
            values, axes = np.linalg.eigh(scaled.T @ scaled / len(draws))
            axes = (axes * np.sqrt(values.clip(1e-8))).T * spreads
            self.proposals.strides[-len(axes) :] = 1.0
            self.proposals = self.proposals._replace(axes=np.ascontiguousarray(axes))


def _kernels(middle: Floats, unit: Floats, samples: list[Floats]) -> Kernels:
    """A broad one, and one on some rows of each sample that is as wide as the rows near it."""
    centres, widths = [middle[None]], [np.ones((1, len(unit)))]
    for rows in samples:
        if len(rows) > 2 * _NEIGHBOURS:
            offsets = (rows[:_KEPT] - rows[:_KERNELS, None]) / unit
            nearest = np.square(offsets).sum(axis=2).argsort(axis=1)[:, :_NEIGHBOURS, None]
            spreads = np.sqrt(np.square(np.take_along_axis(offsets, nearest, 1)).mean(axis=1))
            centres.append(rows[:_KERNELS])
            widths.append(spreads.clip(1e-200 ** (1 / max(len(unit), 50)), 1.0))  # no overflow
    relative = np.concatenate(widths)
    weights = np.full(len(relative), (1 - _BROAD_SHARE) / max(len(relative) - 1, 1))
    weights = _shares(np.append(_BROAD_SHARE, weights[1:]))
    return Kernels(
        np.concatenate(centres).T.copy(),
        (1 / (relative * unit)).T.copy(),
        weights,
        weights / relative.prod(axis=1),
        -float(np.log(unit).sum()),
        np.empty(len(weights)),
    )


def _shares(weights: Floats) -> Floats:
    return weights.ravel() / weights.sum()
