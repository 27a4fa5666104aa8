"""Variables that are integrated out while their subset moves."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.blocking import PointType

from pymc_dpp.finite.moves.target import Term
from pymc_dpp.linalg.arrays import Floats, Ints, Numbers, Subsets


class Dependants(ABC):
    """They give the evidence for each subset, and are drawn afresh given the subset."""

    variables: list[Any]
    """The free variables."""
    accounted: list[Any]
    """The variables whose terms of the log-density the evidence covers."""
    key: str
    """The value variable of the coefficients."""
    names: list[str]
    """The value variables that the evidence reads."""
    exact: bool = True
    """False if the evidence rests on a stand-in for terms that it does not account for."""

    @abstractmethod
    def reset(self, tune: int) -> None:
        """Begin a chain."""

    @abstractmethod
    def evidence(self, point: PointType, trust: float = 1.0) -> Term:
        """Read the point, to which the other methods then refer. `trust` tempers a stand-in."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, subsets: Subsets) -> dict[str, Numbers]:
        """Values by name, with one row per subset."""

    @abstractmethod
    def to_normals(self, members: Ints, point: PointType) -> Floats:
        """Coordinates in which `draw` is close to a standard normal."""

    @abstractmethod
    def from_normals(self, members: Ints, normals: Floats) -> tuple[dict[str, Numbers], float]:
        """The values, and the log of what the accounted terms hold beyond a standard normal."""

    def learn(self, point: PointType) -> None:  # noqa: B027
        """Take note of a draw."""


def variables_of(dependants: Sequence[Dependants]) -> list[Any]:
    return [variable for dependant in dependants for variable in dependant.variables]


def accounted_by(dependants: Sequence[Dependants]) -> list[Any]:
    return [variable for dependant in dependants for variable in dependant.accounted]


def draw_one(
    dependants: Sequence[Dependants], rng: np.random.Generator, members: Ints
) -> dict[str, Numbers]:
    subsets = Subsets.single(members)
    return {
        key: rows[0, ...]
        for dependant in dependants
        for key, rows in dependant.draw(rng, subsets).items()
    }
