"""The interaction as a sampler needs it: for one pattern, at thousands of parameters.

Most models move only a few numbers: the repulsion, the smoothness, and the coefficients of a
log-intensity that is linear in them. A polynomial in those is then a surrogate for the interaction,
around the Poisson process's estimate. Anywhere else it is computed afresh.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats
from pymc_dpp._compiled.memo import Memo
from pymc_dpp.points.spatial.density import Interaction
from pymc_dpp.points.spatial.interpolant import Interpolant, Sample
from pymc_dpp.points.spatial.scoring import Slopes

MOST_COEFFICIENTS = 8
_REPULSIONS = (0.0, 0.15, 0.35, 0.7, 1.0)
_LOG_SMOOTHNESSES = (-3.0, -1.5, 0.0, 1.5, 3.0, 6.0)
_REACH = 3.5
"""In standard errors, beyond the typical distance from the estimate."""
_TOLERANCE, _POINTS_AT_TOLERANCE = 0.025, 300
"""For more points it grows as the root of their number, as the density's own error does."""
_IN_SPAN = 1e-6
_WITNESSES = 512


def log_of(intensity: Floats) -> Floats:
    return np.log(np.maximum(intensity, 1e-300))


class LogLinear(NamedTuple):
    """The log-intensities offset + directions @ z, at the probes."""

    offset: Floats
    directions: Floats

    def standardised(self, interaction: Interaction, points: Floats) -> "LogLinear | None":
        """With z = 0 at the Poisson process's estimate, in units of its standard errors."""
        offset, directions, weights = *self, interaction.weights
        nearest = np.zeros(len(points), int)
        if interaction.probes:
            nearest = scipy.spatial.KDTree(interaction.probes.points).query(points)[1]
        # One more point, spread over the window, keeps the estimate finite.
        sums = directions[nearest].sum(axis=0) + weights @ directions / weights.sum()
        level = math.log((len(points) + 1) / weights.sum())
        start = np.linalg.lstsq(directions, level - offset)[0]
        logs = offset + directions @ start
        for _ in range(200):  # Newton's method
            masses = weights * np.exp(logs.clip(max=level + 100))
            information = (directions.T * masses) @ directions
            step = directions @ np.linalg.lstsq(information, sums - masses @ directions)[0]
            logs = logs + step / max(step.max(), 1)
            if abs(step).max() < 1e-9:
                values, vectors = np.linalg.eigh(information)
                return LogLinear(logs, directions @ vectors / np.sqrt(values))
        return None


class _Surrogate:
    """For one pattern. The polynomial's variables are the mean repulsion, z and log ν.

    The repulsion itself follows the greatest intensity, which is not smooth in z.
    """

    def __init__(
        self, interaction: Interaction, points: Floats, model: LogLinear, moves: Any, fixed: Floats
    ) -> None:
        self._interaction, self._points, self._model = interaction, points, model
        self._moves, self._fixed = moves, fixed
        self._witnesses = slice(None, None, max(len(model.offset) // _WITNESSES, 1) | 1)
        self._projection = np.linalg.pinv(model.directions[self._witnesses])
        # One mesh serves all the samples, or their values would jump.
        self._layout = np.exp(model.offset + np.linalg.norm(model.directions, axis=1))
        count, growth = model.directions.shape[1], max(len(points) / _POINTS_AT_TOLERANCE, 1)
        knots: list[Any] = [
            k for k, moved in zip((_REPULSIONS, _LOG_SMOOTHNESSES), moves, strict=True) if moved
        ]
        self._interpolant = Interpolant(
            self._sample, knots, count, math.sqrt(count) + _REACH, _TOLERANCE * math.sqrt(growth)
        )

    def __call__(self, intensity: Floats, place: Floats) -> tuple[float, Slopes] | None:
        (offset, directions), witnesses = self._model, self._witnesses
        logs = log_of(intensity[witnesses]) - offset[witnesses]
        z = self._projection @ logs
        if not abs(directions[witnesses] @ z - logs).max() < _IN_SPAN:
            return None
        variables, tilt = self._variables(intensity, place, z)
        if (found := self._interpolant(place[self._moves].tolist(), z, variables)) is None:
            return None
        in_repulsion = found[1] * variables[0]
        in_intensity = in_repulsion * tilt
        in_intensity[witnesses] += found[2 : 2 + len(z)] @ self._projection
        return found[0], Slopes(in_intensity, in_repulsion, found[-1] * self._moves[1])

    def _variables(self, intensity: Floats, place: Floats, z: Floats) -> tuple[Floats, Floats]:
        """With the slopes of the mean repulsion's logarithm in the log-intensities."""
        window, top = self._interaction.window, intensity.argmax()
        masses = self._interaction.weights * intensity
        share = masses.sum() / (intensity[top] * window.volume)
        tilt = masses / (masses.sum() * window.dimension)
        tilt[top] -= 1 / window.dimension
        mean_repulsion = place[0] * share ** (1 / window.dimension)
        return np.concatenate([[mean_repulsion], z, place[1:][self._moves[1:]]]), tilt

    def _sample(self, moved: Floats, z: Floats) -> Sample:
        (offset, directions), place = self._model, self._fixed.copy()
        place[self._moves], intensity = moved, np.exp(offset + directions @ z)
        with_slopes = len(z) > 1  # they cost three values, and tell as much as 2 + len(z)
        value, slopes = self._interaction(
            self._points, intensity, place[0], math.exp(place[1]), with_slopes, self._layout
        )
        variables, tilt = self._variables(intensity, place, z)
        in_z = (slopes.intensity - slopes.lengthscale * tilt) @ directions
        gradient = [slopes.lengthscale / (variables[0] or 1), *in_z, slopes.smoothness]
        return variables, value, np.array(gradient[: len(variables)]) if with_slopes else None


class Likelihood:
    """The interaction, for parameters of which some are random.

    Parameters
    ----------
    is_random : for the intensity, the repulsion and the smoothness
    is_data : whether the points stay the same from call to call
    model : the log-intensities that a sampler can reach, if they are a known linear family
    """

    def __init__(
        self,
        interaction: Interaction,
        is_random: tuple[bool, ...],
        is_data: bool,
        model: LogLinear | None,
    ) -> None:
        self.interaction, self.is_random, self._model = interaction, is_random, model
        self._has_surrogate = is_data and (bool(model) if is_random[0] else any(is_random))
        self._surrogate = Memo[_Surrogate | None]()

    def __call__(
        self, points: Floats, intensity: Floats, repulsion: float, smoothness: float, slopes: bool
    ) -> tuple[float, Slopes]:
        if self._has_surrogate:
            place, moves = np.array([repulsion, math.log(smoothness)]), np.array(self.is_random[1:])
            key = [points, place[~moves], 0 if self.is_random[0] else intensity]
            surrogate = self._surrogate.get(
                key, lambda: self._build(points, intensity, moves, place)
            )
            if surrogate and (found := surrogate(intensity, place)):
                return found
        count, most = self.interaction.expected_count(intensity), 2 * len(points) + 200
        if not self.is_random[0] or count <= most:
            return self.interaction(points, intensity, repulsion, smoothness, slopes)
        # The pattern has lost a factor of e⁶⁰ or more, so only tuning's wild steps come here. The
        # interaction then grows in proportion to the count.
        value, own = self.interaction(
            points, intensity * most / count, repulsion, smoothness, slopes
        )
        shares, factor = self.interaction.weights * intensity / count, count / most
        in_intensity = own.intensity + shares * (value - own.intensity.sum())
        return factor * value, Slopes(factor * in_intensity, *factor * np.array(own[1:]))

    def _build(
        self, points: Floats, intensity: Floats, moves: Any, place: Floats
    ) -> _Surrogate | None:
        model: LogLinear | None = LogLinear(log_of(intensity), np.empty((len(intensity), 0)))
        if self._model:
            model = self._model.standardised(self.interaction, points)
        return model and _Surrogate(self.interaction, points.copy(), model, moves, place)
