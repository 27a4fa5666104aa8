"""The Ops behind `SpatialDPP`."""

from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.random.op import RandomVariable

from pymc_dpp._checks.inputs import as_positive
from pymc_dpp._compiled.arrays import EPS, Floats, Numbers
from pymc_dpp._compiled.memo import Memo
from pymc_dpp.ops.graphs import is_fixed
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.pytensor_internals import rewrite_before_backends
from pymc_dpp.ops.random import HostRV
from pymc_dpp.ops.trend import Trend
from pymc_dpp.points.spatial.density import Interaction, require_scorable
from pymc_dpp.points.spatial.draws import draw_patterns
from pymc_dpp.points.spatial.likelihood import Likelihood, LogLinear
from pymc_dpp.points.spatial.process import REPULSION_SLACK, as_repulsion

_HUGE = 1e150


class SpatialRV(HostRV):
    """(repulsion, smoothness, the intensity or a trend's inputs) -> points, padded with NaN."""

    __props__ = (*RandomVariable.__props__, "interaction", "trend", "rows", "is_observed")
    _print_name = ("SpatialDPP", "\\operatorname{SpatialDPP}")

    def __init__(
        self,
        interaction: Interaction,
        trend: Trend | None,
        rows: int,
        is_observed: bool,
        inplace: bool = False,
        **_: Any,
    ) -> None:
        self.interaction, self.trend, self.rows = interaction, trend, rows
        self.window, self.has_trend, self.is_observed = interaction.window, bool(trend), is_observed
        self._likelihoods: dict[Any, Likelihood] = {}
        ndims = [0, 0, *(variable.ndim for variable in trend.inputs)] if trend else [0, 0, 0]
        cores = [",".join(f"axis{i}_{j}" for j in range(ndim)) for i, ndim in enumerate(ndims)]
        signature = f"({'),('.join(cores)})->(n,d)"
        # Map coordinates need double precision, whatever floatX is.
        super().__init__(name="SpatialDPP", signature=signature, dtype="float64", inplace=inplace)

    def make_node(self, rng: Any, size: Any, *parameters: Any) -> Apply:
        node = super().make_node(rng, size, *parameters)
        if not self.is_observed:
            return node
        # Data are not padded, so they have another number of rows than draws.
        shape = (*node.outputs[1].type.shape[:-2], None, self.window.dimension)
        return Apply(
            self, node.inputs, [node.outputs[0].type(), pt.tensor(dtype="float64", shape=shape)]
        )

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> list[Any]:
        return [pt.constant(n, dtype="int64") for n in (self.rows, self.window.dimension)]

    def intensity_at(self, points: Any, repulsion: Any, smoothness: Any, *inputs: Any) -> Any:
        if self.trend:
            return self.trend.at(points, inputs)
        return inputs[0] + pt.zeros(points.shape[0], "float64")

    def likelihood(self, is_random: tuple[bool, ...], is_data: bool, inputs: Any) -> Likelihood:
        """One for all the graphs of a model, so that they share its polynomials."""
        if (key := (is_random, is_data, *map(is_fixed, inputs))) not in self._likelihoods:
            model = None
            if is_random[0] and is_data:
                constant = LogLinear(np.zeros(1), np.ones((1, 1)))
                model = self.trend.as_log_linear(inputs) if self.trend else constant
            self._likelihoods[key] = Likelihood(self.interaction, is_random, is_data, model)
        return self._likelihoods[key]

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        shape, members = self.broadcast(size, values)
        result = np.full((*shape, self.rows, self.window.dimension), np.nan)
        for index in np.ndindex(shape):
            points = self._draw_one(rng, *(np.array(member[index]) for member in members))
            if len(points) > self.rows:
                raise ValueError(
                    f"A draw has {len(points):,} points, and there is room for {self.rows:,}. "
                    "Raise `max_points`, or give `intensity` a prior that expects fewer."
                )
            result[index][: len(points)] = points
        return result

    def _draw_one(
        self, rng: np.random.Generator, repulsion: Any, smoothness: Any, *inputs: Any
    ) -> Floats:
        trend = self.trend
        levels = trend.on_probes(inputs) if trend else inputs[0]
        as_positive(levels.max(), "intensity")
        nu = float(as_positive(smoothness, "smoothness"))
        kernel = self.interaction.kernel(levels, as_repulsion(repulsion), nu)
        function = partial(trend.evaluate, values=inputs) if trend else None
        return draw_patterns(rng, kernel, self.window, 1, function)[0]


class LogInteraction(HostOp):
    """(points, intensity, repulsion, smoothness) -> the interaction, and then its slopes."""

    __props__ = ("likelihood", "with_slopes")

    def __init__(self, likelihood: Likelihood, with_slopes: bool) -> None:
        self.likelihood, self.with_slopes, self._inside = likelihood, with_slopes, Memo[Any]()

    def make_node(self, points: Any, *parameters: Any) -> Apply:
        slopes = [parameter.type() for parameter in parameters] * self.with_slopes
        return Apply(self, [points, *parameters], [pt.dscalar(), *slopes])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [(), *shapes[1:]][: len(node.outputs)]

    def compute(self, *inputs: Numbers) -> list[Any]:
        points, intensity, repulsion, smoothness = inputs
        interaction = self.likelihood.interaction
        value, slopes = -np.inf, (np.zeros_like(intensity), 0.0, 0.0)
        is_law = intensity.min() >= 0 and 0 < intensity.max() < _HUGE and 0 < smoothness < _HUGE
        if is_law and 0 <= repulsion <= 1 + REPULSION_SLACK:
            is_random = self.likelihood.is_random[0]
            require_scorable(
                max(len(points), 0 if is_random else interaction.expected_count(intensity))
            )
            if self._inside.get([points], lambda: interaction.window.contains(points, EPS).all()):
                arguments = intensity, min(float(repulsion), 1.0), float(smoothness)
                value, slopes = self.likelihood(points, *arguments, self.with_slopes)
        return [value, *slopes][: 4 if self.with_slopes else 1]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        gradients = [grad_not_implemented(self, index, x) for index, x in enumerate(inputs)]
        if all(isinstance(second.type, DisconnectedType) for second in cotangents[1:]):
            _, *slopes = LogInteraction(self.likelihood, True)(*inputs)
            pairs = zip(slopes, inputs[1:], strict=True)
            gradients[1:] = [cotangents[0] * slope / pt.switch(x > 0, x, 1) for slope, x in pairs]
        return gradients


@node_rewriter([LogInteraction])
def value_from_the_gradient(fgraph: Any, node: Apply) -> list[Any] | None:
    """A graph that asks for both needs one factorisation."""
    twin = LogInteraction(node.op.likelihood, True)
    for other, _ in fgraph.clients[node.inputs[0]]:
        if other is not node and other.op == twin and other.inputs == node.inputs:
            return other.outputs[: len(node.outputs)]
    return None


rewrite_before_backends(value_from_the_gradient, "fast_run", position=49.2)


def log_density(op: SpatialRV, points: Any, *parameters: Any) -> Any:
    """Of the unordered set. `points` is an array or a tensor, with no padding."""
    repulsion, smoothness, *inputs = parameters
    levels = op.trend.at(op.trend.probes.points, inputs) if op.trend else inputs[0][None]
    own = pt.log(op.intensity_at(points, *parameters)).sum()
    points, arguments = pt.as_tensor(points), (levels, repulsion, smoothness)
    is_random = tuple(not is_fixed(argument) for argument in arguments)
    likelihood = op.likelihood(is_random, is_fixed(points), inputs)
    interaction = LogInteraction(likelihood, False)(points, *arguments)
    logp = pt.switch(
        interaction > -np.inf, own - (op.interaction.weights * levels).sum() + interaction, -np.inf
    )
    return check_parameters(
        logp,
        levels >= 0,
        levels.max() > 0,
        (repulsion >= 0) & (repulsion <= 1 + REPULSION_SLACK),
        smoothness > 0,
        msg="intensity > 0, 0 <= repulsion <= 1, smoothness > 0",
    )
