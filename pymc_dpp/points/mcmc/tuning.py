"""How much a chain on points moves in one draw. It is learnt from the chain, never the clock."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.points.mcmc.metropolis import ACCEPTED, LEAPFROGS, Approximation, Plan

MOST_POINTS_TOGETHER = 200
"""Moves of all points at once take dense matrices."""
IDLE_DRAWS = 50
"""The draws between two tries of a move that is hardly ever accepted."""
_WINDOW_ENDS = (0.08, 0.16, 0.25, 0.35, 0.5, 0.7, 0.9)
_LEAST_WINDOW = 20
_MOST_MOVES = 32
_CORRELATION_AIM = 0.2
_GOOD_ACCEPTANCE, _GOOD_CORRELATION, _LOCAL_PERIOD = 0.85, 0.5, 8
"""Where Hamiltonian moves pass the first two, one draw in the third has random walks too.

A lower acceptance hints at tails heavier than the approximation's, in which trajectories stick.
"""
_HOPELESS_HOPS = 1e-4
"""The expected number of accepted hops in a whole window."""


def lag_correlation(draws: Floats) -> float:
    """The largest among the outer points and a wave from each octave. Drift counts too."""
    octaves = 2 ** np.arange(draws.shape[1].bit_length()) - 1
    values = np.hstack([draws[:, [0, -1]], scipy.fft.dct(draws)[:, octaves]])
    spans = np.ptp(values, axis=0)
    values = (values - values[0])[:, spans > 0] / spans[spans > 0]
    if not values.size:
        return 0.999
    strides = (np.diff(values, axis=0) ** 2).mean(axis=0)
    return float((1 - strides / (2 * values.var(axis=0))).max().clip(0.001, 0.999))


def central_differences(f: Callable[[Floats], float], steps: Floats) -> tuple[Floats, Floats]:
    """The gradient of f at 0, and minus its Hessian, with each variable in units of its step."""
    moves, middle = np.diag(steps), f(0 * steps)
    with np.errstate(all="ignore"):
        ahead, behind = (np.array([f(sign * move) for move in moves]) for sign in (1, -1))
        bends = 2 * middle - ahead - behind
        curvature = np.diag(bends)
        for i, j in combinations(range(len(steps)), 2):
            bend = 2 * middle - f(both := moves[i] + moves[j]) - f(-both)
            curvature[i, j] = curvature[j, i] = (bend - bends[i] - bends[j]) / 2
        return (ahead - behind) / 2, curvature


class Tuner:
    """Everything here is fixed once `tune` draws have been recorded."""

    def __init__(self, points: Floats, width: float, tune: int, moves: int | None) -> None:
        self.moves, self.hops_help = moves or 3, True
        self.block = 2.0 * len(points) - 1
        """How many entries of the matrix to refresh at once."""
        scales = np.gradient(points) / 2 if len(points) > 1 else np.array([width / 8])
        self.plan = Plan(scales, np.empty((0, len(points))), 1, np.zeros(3))
        self.plan.tally[LEAPFROGS] = 4
        self.approximation = Approximation.none()
        self._remaining, self._sets_moves = tune, moves is None
        self._ends = {tune - int(share * tune) for share in _WINDOW_ENDS}
        self._history: list[Floats] = []
        self._visited: list[Floats] = []
        self._blocks, self._hops = 0, 0.0

    @property
    def is_tuning(self) -> bool:
        return self._remaining > 0

    def room(self, number: int) -> int:
        """How many draws, from the one of this number on, need no new decision."""
        count = IDLE_DRAWS - number % IDLE_DRAWS
        to_ends = [self._remaining - end for end in (*self._ends, 0) if end < self._remaining]
        return min([count, *to_ends])

    def record_block(self, accepted: bool) -> None:
        if self.is_tuning:
            self._blocks += 1
            block = self.block * np.exp((accepted - 0.3) / np.sqrt(self._blocks))
            self.block = min(max(block, 1.0), 4.0 * len(self.plan.scales))

    def record_hop(self, chance: float) -> None:
        self._hops += chance

    def record(self, path: Floats) -> Floats | None:
        """Take in (draws, rounds, n) points. A window's end returns the mean of its second half."""
        if not self.is_tuning:
            return None
        self._remaining -= len(path)
        n = path.shape[-1]
        self._history.append(np.array(path if n <= MOST_POINTS_TOGETHER else path[:, -1:]))
        if self._remaining not in self._ends or sum(map(len, self._history)) < _LEAST_WINDOW:
            return None
        rounds, tally = np.concatenate(self._history), self.plan.tally
        history = rounds[:, -1]
        correlation = lag_correlation(history)
        acceptance = tally[ACCEPTED] / (len(history) * self.moves)
        # The first of many windows has the start's drift, and no Hamiltonian move yet.
        is_early = self._remaining == max(self._ends) and n <= MOST_POINTS_TOGETHER
        is_good = acceptance > _GOOD_ACCEPTANCE and correlation < _GOOD_CORRELATION
        self.plan = self.plan._replace(period=_LOCAL_PERIOD if is_good else 1)
        if (
            self._sets_moves
            and is_good
            and lag_correlation(rounds.reshape(-1, n)) < _CORRELATION_AIM
        ):
            self.moves = 1  # its correlation may be negative, which a second round would square
        elif self._sets_moves and not is_early:
            factor = np.log(_CORRELATION_AIM) / np.log(correlation)
            self.moves = min(int(np.ceil(self.moves * np.clip(factor, 0.5, 3))), _MOST_MOVES)
        if 1 < n <= MOST_POINTS_TOGETHER:
            self._visited.append(rounds.reshape(-1, n))
        if sum(map(len, self._visited)) > 2 * n:
            self._learn_directions()
        self.hops_help = self._hops > _HOPELESS_HOPS
        self._history, self._blocks, self._hops, tally[:LEAPFROGS] = [], 0, 0.0, 0
        return history[len(history) // 2 :].mean(axis=0)

    def _learn_directions(self) -> None:
        """The principal axes of the window, which a sharp likelihood turns off the coordinates."""
        visited, self._visited, scales = np.concatenate(self._visited), [], self.plan.scales
        visited = visited[len(visited) // 4 :]
        deviations = (visited - visited.mean(axis=0)) / scales
        _, lengths, axes = np.linalg.svd(deviations, full_matrices=False)
        lengths = (2 * lengths / np.sqrt(len(visited))).clip(0.1)
        directions = np.ascontiguousarray(lengths[:, None] * axes * scales)
        self.plan = self.plan._replace(directions=directions)
