"""Coefficients along which a likelihood has a wall on one side, and stays level on the other.

That is so for a factor's level with no event. Half of the slab then fits, where a parabola near 0
allows only a sliver, so an item with several such levels would never be proposed. A second stand-in
is therefore measured far out, where the likelihood is flat. In it, a Gaussian factor takes the
place of each wall.
"""

from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Bools, Floats
from pymc_dpp.selection.stand_in import Expansion, Terms

# In widths of the slab, exp(SLOPE x - CURVATURE x² / 2) gives it the mean and the variance of one
# of its halves, and the factor exp(_LOG_HEIGHT) gives it the same mass.
_MEAN, _VARIANCE = np.sqrt(2 / np.pi), 1 - 2 / np.pi
SLOPE, CURVATURE = _MEAN / _VARIANCE, 1 / _VARIANCE - 1
_LOG_HEIGHT = -np.log(2) - (np.log(_VARIANCE) + _MEAN * SLOPE) / 2

_LEVEL, _WALL, _MOST_RECOVERED = 3.0, 10.0, 30.0
"""In nats: a fall that counts as none, the least that is a wall, and the most that other
coefficients are trusted to win back."""
_LOPSIDED = 10.0
"""A wall falls so many times further than the level side. A ridge among correlated columns, on
which the others also win a fall back, drops on both sides alike."""
_FURTHER = 4.0
"""A parabola whose peak lies halfway out looks like a wall too. One does no harm, but far out along
several, nothing fits. So if several whole items have walls, each is tried so many times further
out, where it must fall so many times less than at its wall."""
_MOST_SCREENED, _MOST_SINGLE = 600, 70
"""Columns, and those that are whole items. Flatter stand-ins can bring in one of those anyway."""


class Walls(NamedTuple):
    sides: Floats
    """For each coefficient, the sign of the side that is level, or 0."""
    log_heights: Floats
    """What its being in gains, beyond the parabola's account."""


def _moved(expansion: Expansion, change: Floats) -> Floats:
    """The coordinates after a change in β at fixed u."""
    at, basis, _, _, shifts = expansion.companions
    return np.concatenate([at - basis @ (shifts @ change), expansion.centre + change])


def _alone(changes: Floats, column: int) -> Floats:
    return changes * (np.arange(len(changes)) == column)


def level_sides(terms: Terms, expansion: Expansion, sigma: Floats, grouped: Bools) -> Floats:
    """As in `Walls`. A coefficient that moves also shifts other rows, which the rest could undo."""
    beta, diagonal = expansion.centre, expansion.diagonal
    at, basis, _, _, shifts = expansion.companions
    errors = np.append(np.ones(len(at)), (diagonal + sigma**-2.0) ** -0.5)

    def probe(change: Floats) -> tuple[float, Floats]:
        value, (gradient, _) = terms(_moved(expansion, change))
        own = gradient[: len(at)] @ basis
        return value, np.append(own, gradient[len(at) :] - own @ shifts) * errors

    (height, here), pulls = probe(np.zeros_like(beta)), expansion.slope + diagonal * beta
    # Once a coefficient is out where the likelihood is flat, its slope is only noise.
    is_out, found = np.abs(beta) > sigma / 20, np.zeros_like(beta)
    sides = np.sign(np.where(is_out, beta, pulls))
    outward, falls = _MEAN * sigma * sides, np.zeros_like(beta)
    order = np.lexsort((-np.abs(pulls) * errors[len(at) :], ~is_out))
    order = order[grouped[order] | (np.cumsum(~grouped[order]) <= _MOST_SINGLE)]
    for column in order[:_MOST_SCREENED]:
        value, there = probe(_alone(outward, column))
        recovered = np.delete(there**2 - here**2, len(at) + column).sum() / 2
        if value + min(recovered, _MOST_RECOVERED) > height - _LEVEL:
            falls[column] = height - probe(_alone(-outward - beta, column))[0]
            least = _WALL + _LOPSIDED * max(height - value, 0.0)
            found[column] = sides[column] * (falls[column] > least)
    singles = np.flatnonzero(found * ~grouped).tolist()
    for column in singles if len(singles) > 1 else ():
        further = probe(_alone(_FURTHER * outward, column))[0]
        found[column] *= height - further < falls[column] / _FURTHER
    return found


def far_out(expansion: Expansion, sigma: Floats, sides: Floats) -> Floats:
    """The centre of the second stand-in."""
    return _moved(expansion, sides * np.maximum(_MEAN * sigma - sides * expansion.centre, 0.0))


def walls_at(terms: Terms, expansion: Expansion, sides: Floats) -> Walls:
    """For the expansion at that centre."""
    beta, log_heights = expansion.centre, np.zeros(len(sides))
    parabolas = beta * (expansion.slope + expansion.diagonal * beta / 2)
    height = terms(_moved(expansion, np.zeros_like(beta)))[0]
    for column in np.flatnonzero(sides).tolist():
        gain = height - terms(_moved(expansion, _alone(-beta, column)))[0] - parabolas[column]
        log_heights[column] = _LOG_HEIGHT + (gain if np.isfinite(gain) else 0.0)
    return Walls(sides, log_heights)
