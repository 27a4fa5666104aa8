"""A user's base distribution, as a map from the unit cube."""

from typing import Any

import numpy as np
from scipy import special

from pymc_dpp.linalg.arrays import Floats

_DEEPEST = 230.0
"""The log-odds of 1e-100. Tails beyond it are left out."""


class BaseLaw:
    """Independent coordinates. Points are (m, d) here, and `shape` is the user's for one point."""

    def __init__(self, base: Any) -> None:
        listed = isinstance(base, list | tuple)
        self.parts = list(base) if listed else [base]
        self.shape = (len(self.parts),) if listed else ()
        if not self.parts or not all(map(_is_univariate, self.parts)):
            raise TypeError(
                "`base` must be one continuous SciPy distribution with valid scalar parameters, "
                "such as `scipy.stats.norm(0, 1)`, or a list with one for each coordinate."
            )

    def log_density(self, points: Floats) -> Floats:
        return np.sum([part.logpdf(x) for part, x in zip(self.parts, points.T, strict=True)], 0)

    def from_cube(self, cube: Floats, stretched: bool) -> tuple[Floats, Floats]:
        """Points, and their importance weights, from uniform ones.

        Stretching visits the tails so often that weight × function² stays bounded, even for
        polynomials under a Normal law.
        """
        with np.errstate(all="ignore"):
            logits, weights = special.logit(cube), np.ones(cube.shape)
            if stretched:
                weights = np.cosh(logits) / (cube * (1 - cube))
                logits = np.sinh(logits)
                weights *= special.expit(logits) * special.expit(-logits)
            weights[abs(logits) > _DEEPEST] = 0.0
            logits[weights == 0] = 0.0
            points = np.column_stack(list(map(_quantiles, self.parts, logits.T)))
            return points, weights.prod(axis=1)


def _is_univariate(part: Any) -> bool:
    if not all(hasattr(part, name) for name in ("dist", "logpdf", "ppf", "isf", "support")):
        return False
    return (
        hasattr(part.dist, "pdf") and np.ndim(middle := part.ppf(0.5)) == 0 and np.isfinite(middle)
    )


def _quantiles(part: Any, logits: Floats) -> Floats:
    tails, upper, x = special.expit(-abs(logits)), logits > 0, np.empty(len(logits))
    x[upper], x[~upper] = part.isf(tails[upper]), part.ppf(tails[~upper])
    if (lost := ~np.isfinite(x)).any():  # some laws compute 1 - tail, which rounds to 1
        x[lost] = part.ppf(special.expit(logits[lost].clip(-35, 35)))
    low, high = part.support()
    return x.clip(np.nextafter(low, high), np.nextafter(high, low))
