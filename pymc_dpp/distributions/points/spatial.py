"""Point patterns in a window."""

import math
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy
from pymc.distributions.distribution import Continuous, _support_point
from pymc.distributions.shape_utils import convert_dims
from pymc.logprob.abstract import _logprob
from pymc.model import modelcontext
from pymc.pytensorf import collect_default_updates, find_rng_nodes
from pymc.util import UNSET
from pytensor.graph.basic import Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from pymc_dpp._checks.inputs import as_count, as_floats, as_positive, is_symbolic, labels_of
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.distributions.options import is_minibatch, observed_values
from pymc_dpp.distributions.points.slots import add_active
from pymc_dpp.ops.graphs import evaluate, is_fixed, present_length
from pymc_dpp.ops.spatial import SpatialRV, log_density
from pymc_dpp.ops.trend import UNCOMPILED, Trend
from pymc_dpp.points.spatial.density import MOST_POINTS, Interaction, require_scorable
from pymc_dpp.points.spatial.families import log_unit_integral
from pymc_dpp.points.spatial.process import FrozenSpatialDPP, as_repulsion, require_arguments
from pymc_dpp.points.spatial.quadrature import probes_of
from pymc_dpp.points.spatial.window import Window, as_window, named_axes

_SAME_POINT = 1e-5
"""In mean distances between points. A closer pair's density is lost in rounding."""
_PRIOR_DRAWS, _PRIOR_PROBES = 500, 128


class SpatialDPP(Continuous):
    r"""Points that keep apart: a stationary DPP, seen through a window.

    .. math::

        K(x, y) = \sqrt{\rho(x) \rho(y)} \, R(\|x - y\| / \alpha)

    The log-density is that of the unordered set. At a repulsion of 0 it is Poisson's,
    Σ log ρ(xᵢ) − ∫ρ. Every parameter may be random. A value has a row for each point, and is
    padded with rows of NaN. `SpatialDPP.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    window : (low, high) for each of one to three axes, or a shapely polygon, or a GeoSeries
        Polygons may have holes and several parts.
    intensity : float, tensor or callable
        ρ, the mean number of points in a unit of length, area or volume. A function takes an
        (m, d) array of points and returns m intensities, and may read the model's variables.
    repulsion : float or tensor
        From 0 to 1: α over the largest α that exists at the window's greatest intensity.
    lengthscale : float or tensor
        α, in place of `repulsion`.
    family : {"gaussian", "matern", "cauchy", "bessel"}
        R(t) is exp(−t²); 2¹⁻ᵛ tᵛ Kᵥ(t) / Γ(ν); (1 + t²)^(−ν − d/2); or, in the plane, J₁(2t) / t.
        Bessel's family repels most.
    smoothness : float or tensor, default 1
        ν, for "matern" and "cauchy".
    max_points : int, optional
        The rows of a draw. By default there is room for the data, and for the prior's draws.
    observed : array, table or GeoSeries, optional
        At most 100,000 points. Of a table with other columns, those named x, y and z are read.

    Examples
    --------
    >>> pines = SpatialDPP.frozen([(0, 96), (0, 100)], intensity=0.0074, repulsion=0.9)
    >>> print(round(pines.lengthscale, 2), pines.pair_correlation([2, 10]).round(3))
    5.9 [0.205 0.997]
    >>> pines.sample(random_seed=1).shape[1]
    2

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    Proposition 1.1.9.
    """

    rv_type = SpatialRV
    frozen = FrozenSpatialDPP

    def __new__(cls, name: str, window: Any, *args: Any, **kwargs: Any) -> Any:
        for key in ("transform", "default_transform", "total_size"):
            if kwargs.get(key) not in (None, UNSET):
                raise ValueError(f"SpatialDPP takes no `{key}`, which would change its law.")
        window, observed, dims = as_window(window), kwargs.get("observed"), kwargs.get("dims")
        if observed is not None:
            if dims is not None:
                raise ValueError(
                    "An observed pattern takes no `dims`, since its predictive draws have other "
                    "numbers of points. Leave it out."
                )
            kwargs["_observed"] = points = _as_observed(window, observed)
            kwargs["observed"] = observed if is_symbolic(observed) else points
        elif dims is not None and kwargs.get("max_points") is None:
            rows = modelcontext(None).dim_lengths.get(convert_dims(dims)[0])
            kwargs["max_points"] = None if rows is None else present_length(rows)
        pattern = super().__new__(cls, name, window, *args, **kwargs)
        if observed is None:
            add_active(name, pattern)
        return pattern

    @classmethod
    def dist(
        cls,
        window: Any,
        intensity: Any,
        repulsion: Any = None,
        *,
        lengthscale: Any = None,
        family: str = "gaussian",
        smoothness: Any = None,
        max_points: int | None = None,
        shape: Any = None,
        rng: Any = None,
        return_next_rng: bool = False,
        _observed: Floats | None = None,
    ) -> Any:
        require_arguments(family, repulsion, lengthscale, smoothness)
        window, given = as_window(window), smoothness
        smoothness = _as_scalar(1.0 if given is None else given, "smoothness", as_positive)
        trend = probes = None
        if callable(intensity):
            probes = probes_of(window, 0 if _observed is None else len(_observed))
            trend = Trend(intensity, probes)
            inputs, levels = trend.inputs, trend.at(probes.points, trend.inputs)
        else:
            inputs = [levels := _as_scalar(intensity, "intensity", as_positive)]
        if repulsion is None:
            lengthscale = _as_scalar(lengthscale, "lengthscale", _as_length)
            log_unit = log_unit_integral(family, window.dimension, smoothness, pt.gammaln)
            repulsion = lengthscale * pt.exp((pt.log(levels.max()) + log_unit) / window.dimension)
            if is_fixed(repulsion):  # for its error, which names the bound
                nu = None if given is None else evaluate(smoothness)
                level, alpha = evaluate(levels).max(), evaluate(lengthscale)
                cls.frozen(window, level, lengthscale=alpha, family=family, smoothness=nu)
        repulsion = _as_scalar(repulsion, "repulsion", lambda value, *_: as_repulsion(value))
        if max_points is None and shape is not None and _observed is None:
            max_points = present_length(shape[0])
        if max_points is None:
            some = trend.at(probes.points[:_PRIOR_PROBES], inputs) if trend and probes else levels
            max_points = _room_for(window.volume * some.mean(), _observed)
        op = SpatialRV(
            Interaction(window, family, probes),
            trend,
            as_count(max_points, "max_points"),
            _observed is not None,
        )
        if _observed is None and shape is not None:
            lengths = tuple(map(present_length, shape))
            if lengths != (op.rows, window.dimension):
                raise ValueError(
                    f"A pattern's shape is `max_points` by the window's axes, {op.rows} by "
                    f"{window.dimension}, not {lengths}. Give each pattern a variable of its own."
                )
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        outputs = op(repulsion, smoothness, *inputs, rng=rng, return_next_rng=True)
        return outputs if return_next_rng else outputs[1]


def _as_length(value: Any, name: str, ndim: int) -> Any:
    return 0.0 if as_floats(value, name, ndim) == 0 else as_positive(value, name, ndim)


def _as_scalar(value: Any, name: str, check: Any) -> Any:
    if np.ndim(value):
        remedy = " For covariates, pass a function of the points." * (name == "intensity")
        raise ValueError(
            f"`{name}` must be a single number, but it has {np.ndim(value)} axes. Give each "
            f"pattern a variable of its own.{remedy}"
        )
    if not is_symbolic(value):
        return pt.as_tensor(check(value, name, 0), dtype="float64")
    if is_fixed(value):
        check(evaluate(value), name, 0)
    return value.astype("float64")


def check_replacement(model: Any, name: str, value: Any) -> None:
    """Before `pm.set_data`."""
    for pattern in model.observed_RVs:
        if isinstance(op := pattern.owner.op, SpatialRV) and np.ndim(value) == 2:
            sources = ancestors([model.rvs_to_values[pattern]])
            if any(source is model[name] for source in sources):
                _require_axes_in_order(op.window, labels_of(value, 1), name)


def _require_axes_in_order(window: Window, columns: Any, name: str) -> None:
    if (order := named_axes(columns, window.dimension)) != sorted(order):
        raise ValueError(
            f"`{name}` has the columns {list(columns)}, but `pm.Data` is read by position. Give it "
            "the columns in the window's order, with x first."
        )


def _as_observed(window: Window, observed: Any) -> Floats:
    if is_minibatch(observed):
        raise ValueError("A pattern is one observation, so `observed` cannot be a `pm.Minibatch`.")
    if is_symbolic(observed) and (labels := getattr(observed.tag, "labels", []))[1:]:
        _require_axes_in_order(window, labels[1], "observed")
    points = window.points(observed_values(observed), "observed")
    require_scorable(len(points))
    spacing = (window.volume / max(len(points), 1)) ** (1 / window.dimension)
    distances, neighbours = scipy.spatial.KDTree(points).query(points, 2)
    if len(repeated := np.flatnonzero(distances[:, 1] < _SAME_POINT * spacing)):
        first, second = sorted(neighbours[repeated[0]])
        raise ValueError(
            f"`observed` has {len(repeated)} points that coincide with another, such as rows "
            f"{first} and {second}, and a DPP never repeats a point. If they are one point listed "
            "twice, drop one. If rounding has merged them, add uniform noise of its width, "
            "drawn so that they stay in the window."
        )
    return points


def _room_for(expected_count: Any, observed: Floats | None) -> int:
    """Rows for predictive draws, and for the prior's unless they would dwarf those."""
    if is_fixed(expected_count):
        mean = float(evaluate(expected_count))
    else:
        mean = 1.5 * _greatest_draw(expected_count)
    if observed is not None:
        mean = min(
            max(mean, len(observed) + 6 * math.sqrt(len(observed)) + 15), 5 * len(observed) + 1000
        )
    return math.ceil(min(mean + 7 * math.sqrt(mean) + 10, 2 * MOST_POINTS))


def _greatest_draw(variable: Any) -> float:
    """Among draws from its prior, made with generators of their own."""
    own = {rng: pt.random.shared_rng(seed=i) for i, rng in enumerate(find_rng_nodes([variable]))}
    variable = graph_replace(variable, own)
    updates = collect_default_updates([variable])
    try:
        draw = pytensor.function([], variable, UNCOMPILED, updates)
        with np.errstate(all="ignore"):
            return float(np.fmax.reduce([draw() for _ in range(_PRIOR_DRAWS)], initial=0.0))
    except NotImplementedError:  # a flat prior
        return 0.0


@_logprob.register(SpatialRV)
def _logp(op: SpatialRV, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    value = pt.as_tensor(values[0])
    if isinstance(value, Constant):
        if value.ndim > 2:
            return pt.stack([_logp(op, [one], rng, size, *parameters) for one in value.data])
        points = op.window.coordinates(value.data, "value")
        if not op.window.contains(points, np.finfo(float).eps).all():
            return pt.as_tensor(-np.inf, dtype="float64")
        return log_density(op, points, *parameters)
    if value.ndim != 2:
        raise ValueError(f"A pattern has a row for each point, but `value` has {value.ndim} axes.")
    return log_density(op, value.astype("float64")[~pt.isnan(value).all(axis=1)], *parameters)


@_support_point.register(SpatialRV)
def _empty_pattern(op: SpatialRV, rv: Any, *_: Any) -> Any:
    return pt.full((op.rows, op.window.dimension), np.nan, "float64")
