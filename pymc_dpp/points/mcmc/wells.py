"""A move that hands one point to another well, while all the others make room.

A lone jump lands too near to others, and is never accepted at large β. But each way of sharing the
points among the wells has its own mode, and the points deviate from any of these in much the same
way. So carry the deviations from one mode to another.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.polynomial import polynomial

from pymc_dpp._checks.tolerances import MODE_GRADIENT
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.points.determinants.pairs import log_gaps, repulsion, stiffness
from pymc_dpp.points.line.potential import Potential


class Mode(NamedTuple):
    points: Floats
    widths: Floats
    """The standard deviation of each point, given the others."""


class Wells:
    """In the potential's own variable t. A mode depends on its counts alone, never on the chain."""

    def __init__(self, potential: Potential, beta: float, typical: Floats) -> None:
        self._potential, self._beta, self._typical = potential, beta, typical
        self._ridges = potential.ridges()
        self.borders = np.array([_emptiest_place(typical, *ridge) for ridge in self._ridges])
        self._modes: dict[bytes, Mode] = {}

    def counts(self, t: Floats) -> Any:
        return np.bincount(self.borders.searchsorted(t, "right"), minlength=len(self.borders) + 1)

    def hop(self, t: Floats, rng: np.random.Generator) -> tuple[Floats, float] | None:
        """A proposal and the log of its Jacobian, or None if it would not lead back.

        Proposal. Choose an ordered pair of wells uniformly, and move one from the first count to
        the second. With modes m and m' and widths w and w' before and after, t' = m' + (t - m) w' /
        w. It is rejected unless t' is in order and has the new counts.

        Acceptance. The reversed pair is as likely, and gives the inverse map. So the ratio of the
        targets, times the Jacobian Π w' / w, makes the move reversible. The chain applies it.
        """
        counts = self.counts(t)
        source, target = rng.permutation(len(counts))[:2]
        if not counts[source]:
            return None
        old = self._mode(counts)
        counts[source] -= 1
        counts[target] += 1
        new = self._mode(counts)
        stretch = new.widths / old.widths
        proposal = new.points + (t - old.points) * stretch
        if (proposal[1:] <= proposal[:-1]).any() or (self.counts(proposal) != counts).any():
            return None
        return proposal, float(np.log(stretch).sum())

    def _mode(self, counts: Any) -> Mode:
        if (key := counts.tobytes()) not in self._modes:
            guess = np.concatenate([self._guess(*pair) for pair in enumerate(counts)])
            self._modes[key] = self._relax(guess)
        return self._modes[key]

    def _guess(self, well: int, count: int) -> Floats:
        """The typical points of a well, stretched to another number."""
        known = self._typical[np.searchsorted(self.borders, self._typical) == well]
        if len(known) < 2:
            known = self._bottom(well)
        return np.interp(np.linspace(0, len(known) - 1, count), np.arange(len(known)), known)

    def _bottom(self, well: int) -> Floats:
        """A short interval at the lowest part of a well."""
        pad = np.ptp(self._ridges)
        ends = np.concatenate([[self._ridges[0, 0] - pad], self._ridges.ravel()])
        low, high = np.append(ends, ends[-1] + pad)[2 * well : 2 * well + 2]
        margin = 0.02 * (high - low)
        grid = np.linspace(low + margin, high - margin, 200)
        return grid[self._potential(grid).argmin()] + np.array([-margin, margin])

    def _widths(self, t: Floats) -> Floats:
        curvature = abs(polynomial.polyval(t, self._potential.curvature))
        return (self._beta * stiffness(t, t)[1] + curvature + 1e-300) ** -0.5

    def _relax(self, guess: Floats) -> Mode:
        """Newton's method, without forming the Hessian. Stopping short only costs acceptance."""
        potential, beta = self._potential, self._beta
        counts, units = self.counts(guess), self._widths(guess)

        def energy(steps: Floats) -> tuple[float, Floats]:
            t = guess + units * steps
            if (t[1:] <= t[:-1]).any() or (self.counts(t) != counts).any():
                return np.inf, steps
            force = polynomial.polyval(t, potential.slope) - beta * repulsion(t)
            return potential(t).sum() - beta * log_gaps(t), units * force

        def hessian_times(steps: Floats, direction: Floats) -> Floats:
            t, move = guess + units * steps, units * direction
            own = polynomial.polyval(t, potential.curvature) * move
            return units * (own + beta * stiffness(t, move)[0])

        radius = np.sqrt(len(guess) * (1 + beta))
        options = {"gtol": MODE_GRADIENT, "maxiter": 50, "initial_trust_radius": radius}
        options["max_trust_radius"] = 1e3 * radius
        found = scipy.optimize.minimize(
            energy, 0 * guess, jac=True, hessp=hessian_times, method="trust-ncg", options=options
        )
        points = guess + units * found.x
        return Mode(points, self._widths(points))


def _emptiest_place(points: Floats, low: float, high: float) -> float:
    marks = np.concatenate([[low], points[(low < points) & (points < high)], [high]])
    widest = np.diff(marks).argmax()
    return marks[widest : widest + 2].mean()
