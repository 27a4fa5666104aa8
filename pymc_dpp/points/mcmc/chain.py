"""The chain on an ensemble, alone or with the other terms of a model."""

import math

import numpy as np
from numpy.polynomial import polynomial

from pymc_dpp._compiled.arrays import EPS, NO_ITEMS, Floats
from pymc_dpp._compiled.callback import Callback, log_rest
from pymc_dpp._compiled.stream import new_stream
from pymc_dpp.points.determinants.pairs import separate
from pymc_dpp.points.mcmc.metropolis import (
    Approximation,
    jump,
    log_prior,
    run_rounds,
    single_site_walk,
    start_stream,
)
from pymc_dpp.points.mcmc.priors import Prior
from pymc_dpp.points.mcmc.tuning import IDLE_DRAWS, MOST_POINTS_TOGETHER, Tuner, central_differences

_HOPS = 2


class Chain:
    """Moves `points` in place. `callback` computes the other terms from that same array."""

    def __init__(
        self,
        prior: Prior,
        points: Floats,
        rng: np.random.Generator,
        callback: Callback | None = None,
        matrix: Floats | None = None,
    ) -> None:
        self.prior, self.points, self.rng, self._callback = prior, points, rng, callback
        self.table = callback.table if callback else NO_ITEMS
        self.rest = self._checked(log_rest(self.table))
        self._stream = start_stream(new_stream(rng))
        self.matrix = matrix
        """That of the present points, for as long as only sweeps have moved them."""

    def advance_alone(self, sweeps: int) -> None:
        """With no other terms, so that every update of the matrix is accepted.

        Each move keeps the ensemble's law, and so does a fixed sequence of them. Only the jumps for
        points outside `reach` are chosen by the state. They shorten a distant start, and their bias
        is at most the law's own chance of such a point, which `Potential.reach` makes negligible.
        """
        prior, points = self.prior, self.points
        if prior.has_matrix or prior.is_exact:
            points[:] = self._refreshed(0, 2 * prior.n - 1, sweeps)
        else:
            self._jump(4 * prior.n * sweeps)
        if prior.has_ridges:  # deep wells bind the matrix so tightly that short waves stand still
            self.matrix = None
            for _ in range(sweeps):
                single_site_walk(
                    prior.density, points, self.table, 0.0, prior.strides, 0.0, self._stream
                )
            self._change_wells()
        elif not prior.is_exact and prior.has_strays(points):
            self._jump(4 * prior.n)

    def advance(self, tuner: Tuner, number: int, most: int) -> tuple[Floats, float]:
        """Up to `most` draws from the one of this number on, under the model's other terms.

        Also returns the share of the matrix updates that those terms accepted. Such updates and
        hops take Python's time, so where they fail they come seldom, between long compiled walks.
        """
        prior, is_due, verdicts = self.prior, number % IDLE_DRAWS == 0, []
        sweeps_help = tuner.block > 2 and (prior.has_matrix or prior.is_exact)
        hops_help = tuner.hops_help and prior.wells is not None
        for _ in range(tuner.moves if sweeps_help else is_due):
            if (verdict := self._refresh_block(tuner.block)) is not None:
                tuner.record_block(verdict)
                verdicts.append(verdict)
        if hops_help or is_due:
            tuner.record_hop(self._hop())
        count = 1 if sweeps_help or hops_help else min(most, tuner.room(number))
        path = np.empty((count, tuner.moves, prior.n))
        self._run(tuner, number, path)
        if (centre := tuner.record(path)) is not None and prior.n <= MOST_POINTS_TOGETHER:
            tuner.approximation = self._approximation(centre, tuner.plan.scales)
        return path[:, -1], sum(verdicts) / max(len(verdicts), 1)

    def _run(self, tuner: Tuner, number: int, path: Floats) -> None:
        rest = run_rounds(
            self.prior.density,
            self.points,
            self.table,
            self.rest,
            tuner.plan,
            tuner.approximation,
            self.prior.reach,
            self._jumps,
            tuner.is_tuning,
            number,
            path,
            self._stream,
        )
        self.rest = self._checked(rest)

    def _approximation(self, centre: Floats, scales: Floats) -> Approximation:
        """By central differences over about one standard deviation, in whose units it is worked."""
        density, saved = self.prior.density, self.points.copy()
        gaps = np.diff(centre, prepend=density.lower, append=density.upper)
        steps = np.minimum(scales / 2, np.minimum(gaps[:-1], gaps[1:]) / 3)

        def rest_at(offsets: Floats) -> float:
            np.add(centre, offsets, out=self.points)
            return self._checked(log_rest(self.table))

        slope, curvature = central_differences(rest_at, steps)
        self.points[:] = saved
        with np.errstate(all="ignore"):
            total = curvature + self._prior_curvature(centre, steps)
            slope, curvature = slope / steps, curvature / steps / steps[:, None]
        if not (np.isfinite(total).all() and np.isfinite(curvature).all()):
            return Approximation.none()
        values, vectors = np.linalg.eigh(total)
        axes = (vectors / np.sqrt(abs(values).clip(EPS))).T * steps
        return Approximation(centre, slope, curvature, np.ascontiguousarray(axes))

    def _prior_curvature(self, x: Floats, steps: Floats) -> Floats:
        """In units of `steps`. Ridges count as wells, and no direction is left flat."""
        beta, coefficients, centre, scale, near_zero, near_one, *_ = self.prior.density
        ratios = steps[:, None] / (x[:, None] - x + np.diag(np.full(len(x), np.inf)))
        own = abs(polynomial.polyval((x - centre) / scale, polynomial.polyder(coefficients, 2)))
        own = own * (steps / scale) ** 2 + (4 * steps / np.ptp(self.prior.reach)) ** 2
        for power, room in ((near_zero, x), (near_one, 1 - x)):
            own += abs(power) * (steps / room) ** 2 if power else 0.0
        return np.diag(own + beta * (ratios**2).sum(axis=1)) + beta * ratios * ratios.T

    def _refresh_block(self, block: float) -> bool | None:
        """Update a run of the matrix's entries, under other terms r. None if there is no matrix.

        Proposal. Draw Dirichlet(β/2) weights, and build the Jacobi matrix of the measure with those
        weights on the points. Under the ensemble the two are independent, so this is a draw of the
        matrix given its eigenvalues (Gautier 2020, Theorem 5.1.4). Choose a run whatever the
        points, and update it by `sweep`. For a classical ensemble, draw the run's independent
        variables afresh (§5.4). Propose the new eigenvalues.

        Acceptance. The update is reversible for the matrix's law, so the proposal is reversible for
        the ensemble's. That density cancels, and the ratio r(x') / r(x) makes the move reversible
        for the target.
        """
        prior, length, size = self.prior, int(block), 2 * self.prior.n - 1
        if not (prior.has_matrix or prior.is_exact):
            return None
        start, stop = 0, size
        if length < size and prior.has_matrix:
            end = 1 + int(self.rng.random() * (size + length - 1))
            start, stop = max(end - length, 0), min(end, size)
        proposal, self.matrix = self._refreshed(start, stop, 2), None
        return self._offer(proposal, 0.0)[0]

    def _refreshed(self, start: int, stop: int, sweeps: int) -> Floats:
        prior, size = self.prior, 2 * self.prior.n - 1
        if prior.is_exact and stop - start == size:
            self.matrix = np.empty(size)
        elif self.matrix is None:
            self.matrix = prior.matrix_of(self.points, self.rng)
        points = prior.refresh(self.matrix, start, stop, sweeps, self.rng)
        separate(points[None], prior.density.lower, prior.density.upper)
        return points

    @property
    def _jumps(self) -> int:
        """Other terms can make wells of their own, so even a convex potential gets some."""
        prior = self.prior
        return 4 * prior.n if prior.has_ridges or not prior.has_matrix else 1 + prior.n // 4

    def _change_wells(self) -> None:
        self._jump(self._jumps)
        self._hop()

    def _hop(self) -> float:
        """Returns the sum of the hops' chances of acceptance."""
        wells, density, total = self.prior.wells, self.prior.density, 0.0
        if wells is None:
            return total
        for _ in range(_HOPS):
            if hop := wells.hop((self.points - density.centre) / density.scale, self.rng):
                proposal, log_jacobian = density.centre + density.scale * hop[0], hop[1]
                log_ratio = log_prior(density, proposal) - log_prior(density, self.points)
                total += self._offer(proposal, log_ratio + log_jacobian)[1]
        return total

    def _jump(self, count: int) -> None:
        density, reach = self.prior.density, self.prior.reach
        rest = jump(density, self.points, self.table, self.rest, reach, count, self._stream)
        self.rest, self.matrix = self._checked(rest), None

    def _offer(self, proposal: Floats, log_ratio: float) -> tuple[bool, float]:
        """Accept by the other terms' ratio times this one. Returns the verdict, and its chance."""
        old, self.points[:] = self.points.copy(), proposal
        rest = self._checked(log_rest(self.table))
        log_ratio += rest - self.rest
        if accepted := log_ratio >= -self.rng.standard_exponential():
            self.rest = rest
        else:
            self.points[:] = old
        return accepted, math.exp(min(log_ratio, 0.0))

    def _checked(self, rest: float) -> float:
        if self._callback:
            self._callback.raise_failure()
        return rest
