"""The two ways in which arguments of the right form can fail to give a probability."""

from typing import Any

import numpy as np

from pymc_dpp._checks.tolerances import ALWAYS_CLEAR, GAP_MARGIN, RANK_NOISE, SAME_ITEM
from pymc_dpp._compiled.arrays import EPS, Floats


class NoSuchLaw(ValueError):
    """These values define no law, as with a negative scale. Only this makes a logp -inf."""


class Unresolved(np.linalg.LinAlgError):
    """A law may exist, but double precision cannot tell what it is.

    NUTS records a `LinAlgError` as a divergence, so a wild step in tuning does not end the run.
    """


def is_clear(last_pivot: Any, noise: Any) -> Any:
    """Whether a wide gap parts it from the noise. Pivots that fade away may hide more rank."""
    return (last_pivot > GAP_MARGIN * noise**0.5) | (last_pivot > ALWAYS_CLEAR)


def rank_error(smallest_share: float, precision: float = EPS) -> type[ValueError]:
    """The error for asking more of a matrix than its numerical rank.

    `smallest_share` is its least eigenvalue above rounding, over its largest.
    """
    return NoSuchLaw if is_clear(smallest_share, RANK_NOISE * precision / EPS) else Unresolved


def singular_error(block: Floats) -> type[ValueError]:
    """The same for a matrix with a unit diagonal that is singular to rounding."""
    if np.abs(np.triu(block, 1)).max(initial=0.0) > 1 - SAME_ITEM:
        return NoSuchLaw
    shares = np.linalg.eigvalsh(block)
    shares /= shares[-1]
    return rank_error(shares[shares > RANK_NOISE][0])
