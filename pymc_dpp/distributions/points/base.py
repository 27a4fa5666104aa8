"""What the distributions over points share."""

from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous, DistributionMeta, _support_point
from pymc.distributions.shape_utils import convert_dims, convert_shape, maybe_resize
from pymc.logprob.abstract import _logprob
from pymc.model import modelcontext
from pymc.util import UNSET

from pymc_dpp._checks.inputs import as_count, as_floats, is_symbolic
from pymc_dpp.distributions.options import observed_values, require_known
from pymc_dpp.distributions.points import transforms  # noqa: F401 (it registers them)
from pymc_dpp.distributions.points.slots import as_slots, is_slots
from pymc_dpp.ops.graphs import evaluate, is_fixed, present_length, present_shape
from pymc_dpp.ops.points import PYTENSOR, EnsembleRV, SlotsRV
from pymc_dpp.points.ensemble import Ensemble


def as_parameter(frozen: type[Ensemble], name: str, value: Any) -> Any:
    """A float64 tensor, checked now if its value is known now."""
    if isinstance(value, list | tuple) and any(map(is_symbolic, value)):
        value = pt.stack(
            [
                pt.as_tensor(entry, dtype=None if is_symbolic(entry) else "float64")
                for entry in value
            ]
        )
    if not is_symbolic(value):
        return pt.as_tensor(frozen.checked(name, value))
    if is_fixed(value):
        frozen.checked(name, evaluate(value))
    return value.astype("float64")


class _WithRandomVariable(DistributionMeta):
    """Gives each law the Op that PyMC expects to find in the body of its class."""

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        if "frozen" in body and "rv_type" not in body:
            # A pickle finds the Op's class by these two names.
            place = {"__module__": body["__module__"], "__qualname__": f"{name}.rv_type"}
            body["rv_type"] = type(f"{name}RV", (EnsembleRV,), place | {"frozen": body["frozen"]})
        law = super().__new__(cls, name, bases, body)
        law.rv_op = law._random_variable
        return law


class PointDistribution(Continuous, metaclass=_WithRandomVariable):
    """A law on n points.

    To add one, write two classes, in any file. A subclass of `Ensemble`, or of `Cloud` for several
    dimensions, has `names`, `log_density` and `_draw`. A subclass of this one names that as its
    `frozen`, and has a `dist` that calls `_dist`. The transform, the start and the checks follow.
    """

    frozen: ClassVar[type[Ensemble]]

    def __new__(cls, name: str, *args: Any, **kwargs: Any) -> Any:
        for key in ("transform", "default_transform"):
            if kwargs.get(key) not in (None, UNSET):
                raise ValueError(
                    f"{cls.__name__} takes no `{key}`: it has the one that keeps its order and "
                    "support, and another would change the law. Leave it out."
                )
        model, dims = modelcontext(None), convert_dims(kwargs.get("dims"))
        if dims and all(dim in model.dim_lengths for dim in dims):
            kwargs["_dims"] = tuple(model.dim_lengths[dim] for dim in dims)
        if (observed := kwargs.get("observed")) is not None:
            kwargs["_observed"] = as_floats(observed_values(observed), "observed")
            kwargs["observed"] = observed if is_symbolic(observed) else kwargs["_observed"]
        return super().__new__(cls, name, *args, **kwargs)

    @classmethod
    def _dist(
        cls,
        n: Any,
        values: list[Any],
        _dims: tuple[Any, ...] | None = None,
        _observed: Any = None,
        _point_shape: tuple[int, ...] = (),
        **options: Any,
    ) -> Any:
        frozen, (size, n) = cls.frozen, cls._size(n)
        require_known(cls, cls._argument_names(), options)
        tensors = [as_parameter(frozen, *pair) for pair in zip(frozen.names, values, strict=True)]
        present = [present_shape(tensor) for tensor in tensors]
        point_shape = _point_shape or frozen.shape_of_a_point(present)
        frozen.require_feasible(n, *point_shape)
        batch = frozen.broadcast([tuple(k or 1 for k in shape) for shape in present])
        shapes = {
            "dims": _dims,
            "observed": None if _observed is None else _observed.shape,
            "shape": convert_shape(options.get("shape")),
        }
        for source, shape in shapes.items():
            _require_ending(frozen, source, shape, (n, *point_shape))
        if is_symbolic(size):
            lengths = [len(shape) for shape in shapes.values() if shape is not None]
            if batch or options.get("size") or max(lengths, default=0) > 1 + len(point_shape):
                raise ValueError(
                    f"Points on slots take no batch: their shape is {(n, *point_shape)}, and each "
                    "parameter is the same for all slots. Make a variable for each set of points."
                )
        if _observed is not None:
            _require_support(frozen, _observed[:, None] if is_symbolic(size) else _observed)
        return super().dist([size, *tensors], point_shape=_point_shape, **options)

    @classmethod
    def _size(cls, n: Any) -> tuple[Any, int]:
        """The number of points or their slots, and the number of rows."""
        name = cls.frozen.count_name
        if cls.frozen.repulsion and is_slots(n):
            return (slots := as_slots(n, name)), present_shape(slots)[0] or 0
        if cls.frozen.repulsion and is_symbolic(n):
            raise ValueError(
                f"`{name}` must be a constant integer. For an unknown number of points, pass the "
                "slots `LEnsemble(name, np.eye(slots), size_prior=...)`."
            )
        return (count := as_count(n, name)), count

    @classmethod
    def _argument_names(cls) -> tuple[str, ...]:
        return (cls.frozen.count_name, *cls.frozen.names)

    @classmethod
    def _random_variable(
        cls,
        n: Any,
        *tensors: Any,
        size: Any = None,
        rng: Any = None,
        point_shape: tuple[int, ...] = (),
    ) -> Any:
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        point_shape = point_shape or cls.frozen.shape_of_a_point(list(map(present_shape, tensors)))
        if is_symbolic(n):
            op = SlotsRV(cls.frozen, present_shape(n)[0] or 0, point_shape)
            return op(n, *tensors, size=size, rng=rng, return_next_rng=True)[1]
        return cls.rv_type(n, point_shape)(*tensors, size=size, rng=rng, return_next_rng=True)[1]


def _require_ending(
    frozen: type[Ensemble], source: str, shape: Any, ending: tuple[int, ...]
) -> None:
    if shape is None:
        return
    lengths = tuple(present_length(length) for length in tuple(shape)[-len(ending) :])
    if len(lengths) < len(ending) or any(
        length not in (None, wanted) for length, wanted in zip(lengths, ending, strict=True)
    ):
        raise ValueError(
            f"The lengths of `{source}` must end in {ending}, as `{frozen.count_name}` is "
            f"{ending[0]}, but they end in {lengths}."
        )


def _require_support(frozen: type[Ensemble], observed: Any) -> None:
    if (possible := np.asarray(frozen.supports(observed))).all():
        return
    row = tuple(np.argwhere(~possible)[0].tolist())
    if not frozen.supports(observed[row][:, None]).all():
        rule = f"lie strictly between {frozen.lower:g} and {frozen.upper:g}."
        rule += " Take angles modulo 2π, and then sort them." * (frozen.upper == 2 * np.pi)
    elif np.diff(np.sort(observed[row])).all():
        rule = "ascend. Sort each row with `np.sort`."
    else:
        rule = "differ. If rounding has merged them, add uniform noise of its width, and sort."
    raise ValueError(
        f"Row {', '.join(map(str, row)) or 0} of `observed` is impossible: points must {rule}"
    )


@_logprob.register(EnsembleRV)
def points_logp(
    op: EnsembleRV, values: Any, rng: Any, size: Any, *tensors: Any, math: Any = PYTENSOR, **_: Any
) -> Any:
    frozen, ending = op.frozen, (op.n, *op.point_shape)
    x = pt.as_tensor(values[0]).astype("float64")
    _require_ending(frozen, "value", [k or pt.lscalar() for k in x.type.shape], ending)
    x = pt.specify_shape(x, (None,) * (x.ndim - len(ending)) + ending)
    possible = frozen.supports(x)
    if frozen.lower > -np.inf:  # a mixture goes outside, where a NaN would spoil its gradient
        inside = np.random.default_rng(0).random(ending)
        x = pt.switch(pt.shape_padright(possible, len(ending)), x, inside)
    logp = pt.switch(possible, frozen.log_density(math, x, op.n, *tensors), -np.inf)
    bounded = {n: t for n, t in zip(frozen.names, tensors, strict=True) if n not in frozen.signed}
    if bounded:
        message = ", ".join(f"{name} > {frozen.floor:g}" for name in bounded)
        logp = check_parameters(logp, *(t > frozen.floor for t in bounded.values()), msg=message)
    return maybe_resize(logp, size)


@_support_point.register(EnsembleRV)
def _typical_points(op: EnsembleRV, rv: Any, rng: Any, size: Any, *tensors: Any) -> Any:
    starts = type(op)(op.n, op.point_shape, starts=True, dtype=op.dtype)
    return starts(*tensors, size=size, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]
