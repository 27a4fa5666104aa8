"""Draws of a stationary DPP in a window: which method suits a kernel, and the limits of each."""

from collections.abc import Callable

import numpy as np

from pymc_dpp._compiled.arrays import EPS, Floats
from pymc_dpp._compiled.waiting import track
from pymc_dpp.points.process import PointFunction, thinned
from pymc_dpp.points.spatial.arrivals import Arrivals
from pymc_dpp.points.spatial.families import StationaryKernel
from pymc_dpp.points.spatial.prolates import draw_bessel, n_functions
from pymc_dpp.points.spatial.window import Window

MOST_POINTS = 1_000_000
_MOST_SIMULATED = 20_000_000
_FEW_FUNCTIONS, _MOST_FUNCTIONS = 100, 5000
"""In each of the Bessel family's eigenproblems."""
_MOST_FAR_SHARE, _MOST_EXCESS_VARIANCE = 0.03, 0.003
"""Past either, the Bessel family is not local enough for arrivals."""


def draw_patterns(
    rng: np.random.Generator,
    kernel: StationaryKernel,
    window: Window,
    count: int,
    intensity: PointFunction | None = None,
) -> list[Floats]:
    """Stationary draws in the box around the window, thinned to it and to any lower `intensity`."""

    def chances(points: Floats) -> Floats:
        shares = (inside := window.contains(points)).astype(float)
        if intensity and inside.any():
            shares[inside] = intensity(points[inside]) / kernel.intensity
        return shares

    draw = _sampler(kernel, window.sides)
    patterns = [window.low + draw(rng) for _ in track(range(count), "Drawing patterns")]
    return thinned(rng, patterns, chances) if intensity or window.polygon else patterns


def _sampler(kernel: StationaryKernel, sides: Floats) -> Callable[[np.random.Generator], Floats]:
    mean = kernel.intensity * sides.prod()
    if mean > MOST_POINTS + 1:
        raise MemoryError(
            f"A draw starts from {mean:,.0f} points, which is the greatest intensity times the "
            f"size of the box around the window, and the limit is {MOST_POINTS:,}. Lower "
            "`intensity`, which counts points per unit of size, or shrink `window`."
        )
    if kernel.peak < EPS:
        return lambda rng: rng.random((rng.poisson(mean), len(sides))) * sides
    arrivals = Arrivals(kernel, sides)
    if kernel.family == "bessel":
        size = n_functions(np.pi * kernel.bandwidth * sides) / 2 ** len(sides)
        if (
            size <= _FEW_FUNCTIONS
            or arrivals.far_share > _MOST_FAR_SHARE
            or arrivals.excess_variance > _MOST_EXCESS_VARIANCE
        ):
            if size > _MOST_FUNCTIONS:
                raise MemoryError(
                    f"At this repulsion, a draw of about {mean:,.0f} points from the 'bessel' "
                    f"family needs dense matrices of {size:,.0f} rows, and the limit is "
                    f"{_MOST_FUNCTIONS:,}. Use another `family`, a smaller `window`, or a "
                    "`repulsion` of 0.5 at most."
                )
            return lambda rng: draw_bessel(rng, kernel, sides)
    if arrivals.n_simulated > _MOST_SIMULATED:
        raise MemoryError(
            f"`window` is so thin that a draw would simulate {arrivals.n_simulated:,.0f} points "
            f"around it, and the limit is {_MOST_SIMULATED:,}. Leave out its thin axis, and give "
            "`intensity` per unit of what is left, with `lengthscale` in place of `repulsion`."
        )
    return arrivals.draw
