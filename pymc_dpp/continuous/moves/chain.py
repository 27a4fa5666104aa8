"""One draw of the chain on an ensemble, alone or with the other terms of a model."""

import numpy as np

from pymc_dpp.continuous.moves.gas import log_prior, log_rest
from pymc_dpp.continuous.moves.metropolis import jump, nudge, slide
from pymc_dpp.continuous.moves.priors import Prior
from pymc_dpp.continuous.moves.tuning import Tuner
from pymc_dpp.finite.moves.target import FAILED
from pymc_dpp.linalg.arrays import NO_ITEMS, Floats, Ints
from pymc_dpp.linalg.gaps import separate
from pymc_dpp.linalg.stream import new_stream

_HOPS = 2


class TermFailed(Exception):
    """One of the other terms raised an error at the present points."""


class Chain:
    """Moves `points` in place. `callback` computes the other terms from that same array."""

    def __init__(
        self, prior: Prior, points: Floats, rng: np.random.Generator, callback: Ints = NO_ITEMS
    ) -> None:
        self.prior, self.points, self.rng, self.callback = prior, points, rng, callback
        self.rest = self._checked(log_rest(callback))

    def advance_alone(self, sweeps: int) -> None:
        prior, points = self.prior, self.points
        if prior.has_matrix or prior.is_exact:
            points[:] = self._refreshed(0, 2 * prior.n - 1, sweeps)
        else:
            self._jump(4 * prior.n * sweeps)
        if prior.has_ridges:  # deep wells bind the matrix so tightly that short waves stand still
            for _ in range(sweeps):
                nudge(prior.gas, points, self.callback, 0.0, prior.strides, 0.0, self._stream())
        if not prior.is_exact:
            self._change_wells()

    def advance(self, tuner: Tuner) -> float:
        """Under other terms. Returns the share of the matrix updates that they accepted."""
        gas, points, callback, verdicts = self.prior.gas, self.points, self.callback, []
        for move in range(tuner.moves):
            # Where even one entry is too much to change, a try a draw is enough to notice.
            verdict = self._refresh_block(tuner.block) if tuner.block > 2 or not move else None
            for method, steps in ((nudge, tuner.scales), (slide, tuner.directions)):
                rest = method(gas, points, callback, self.rest, steps, tuner.rate, self._stream())
                self.rest = self._checked(rest)
            tuner.record_round(points, verdict)
            verdicts += [] if verdict is None else [verdict]
        self._change_wells()
        return sum(verdicts) / max(len(verdicts), 1)

    def _refresh_block(self, block: float) -> bool | None:
        prior, length, size = self.prior, int(block), 2 * self.prior.n - 1
        if length >= size or not prior.has_matrix:
            start, stop = 0, size
        else:
            end = 1 + int(self.rng.random() * (size + length - 1))
            start, stop = max(end - length, 0), min(end, size)
        if not (prior.has_matrix or prior.is_exact):
            return None
        return self._offer(self._refreshed(start, stop, 2), 0.0)

    def _refreshed(self, start: int, stop: int, sweeps: int) -> Floats:
        points = self.prior.refresh(self.points, start, stop, sweeps, self.rng)
        separate(points[None], self.prior.gas.lower, self.prior.gas.upper)
        return points

    def _change_wells(self) -> None:
        prior, gas = self.prior, self.prior.gas
        # With one well a few jumps still fetch points from a distant start.
        self._jump(4 * prior.n if prior.has_ridges or not prior.has_matrix else 1 + prior.n // 4)
        if prior.wells is None:
            return
        for _ in range(_HOPS):
            if hop := prior.wells.hop((self.points - gas.centre) / gas.scale, self.rng):
                proposal = gas.centre + gas.scale * hop[0]
                self._offer(
                    proposal, log_prior(gas, proposal) - log_prior(gas, self.points) + hop[1]
                )

    def _jump(self, count: int) -> None:
        gas, reach, stream = self.prior.gas, self.prior.reach, self._stream()
        rest = jump(gas, self.points, self.callback, self.rest, reach, count, stream)
        self.rest = self._checked(rest)

    def _offer(self, proposal: Floats, log_ratio: float) -> bool:
        """Accept by the other terms' ratio times this one."""
        old, self.points[:] = self.points.copy(), proposal
        rest = self._checked(log_rest(self.callback))
        if log_ratio + rest - self.rest >= -self.rng.standard_exponential():
            self.rest = rest
            return True
        self.points[:] = old
        return False

    def _stream(self) -> np.ndarray:
        return new_stream(self.rng)

    def _checked(self, rest: float) -> float:
        if len(self.callback) and self.callback[FAILED]:
            raise TermFailed
        return rest
