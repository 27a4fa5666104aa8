"""What all frozen ensembles share."""

from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from pymc_dpp._checks.inputs import as_count, as_floats, as_positive
from pymc_dpp._checks.tolerances import UNTIE
from pymc_dpp._compiled.arrays import Bools, Floats, row_blocks
from pymc_dpp._compiled.waiting import track
from pymc_dpp.points.bases import Basis
from pymc_dpp.points.determinants.gaussian_gram import log_gaussian_gram, log_mean_gram
from pymc_dpp.points.determinants.pairs import log_chords, log_gaps, log_squared_distances, separate
from pymc_dpp.points.determinants.vandermonde import (
    first_degrees,
    first_frequencies,
    log_vandermonde,
    log_waves,
)
from pymc_dpp.points.process import PointProcess


def _of_each(measure: Callable[[Any], float], core_ndim: int, x: Floats) -> Floats:
    batch = np.shape(x)[: np.ndim(x) - core_ndim]
    members = np.array(x, order="C").reshape(-1, *np.shape(x)[len(batch) :])
    return np.reshape([measure(member) for member in members], batch)


def _log_vandermonde(points: Floats) -> float:
    return log_vandermonde(points, first_degrees(*points.shape))[0]


def _log_waves(points: Floats) -> float:
    return log_waves(points, first_frequencies(*points.shape))[0]


NUMPY = SimpleNamespace(
    log=np.log,
    log1p=np.log1p,
    sqrt=np.sqrt,
    arange=np.arange,
    gammaln=lambda x: scipy.special.gammaln(x),  # SciPy loads its parts on first use
    log_gaps=lambda x: _of_each(log_gaps, 1, x),
    log_vandermonde=lambda x, n: _of_each(_log_vandermonde, 2, x),
    log_waves=lambda x, n: _of_each(_log_waves, 2, x),
    log_gaussian_gram=lambda x: _of_each(lambda one: log_gaussian_gram(one)[0], 2, x),
    log_mean_gram=lambda k, d, ratio: _of_each(lambda one: log_mean_gram(one, k, d)[0], 0, ratio),
    log_chords=lambda x: _of_each(lambda one: log_chords(one)[0], 1, x),
    log_squared_distances=lambda x: _of_each(lambda one: log_squared_distances(one)[0], 2, x),
    dimension=lambda x: x.shape[-1],
)
"""What a density is written with. The distributions pass the same functions in PyTensor."""


class Ensemble(PointProcess):
    """A law on n points. Parameters that are arrays make a batch of laws."""

    names: ClassVar[tuple[str, ...]]
    """The parameters, in the order in which `log_density` takes them."""
    signed: ClassVar[tuple[str, ...]] = ()
    """Those that need not be above `floor`."""
    floor: ClassVar[float] = 0.0
    vectors: ClassVar[tuple[str, ...]] = ()
    """Those with an entry for each coordinate of a point."""
    series: ClassVar[tuple[str, ...]] = ()
    """Those that are vectors of some other length, such as coefficients."""
    repulsion: ClassVar[str | None] = None
    """The parameter that one point alone ignores. A law that names it can lie on slots.

    Its `log_density` must then take an n that is a tensor.
    """
    count_name: ClassVar[str] = "n"
    lower: ClassVar[float] = -np.inf
    upper: ClassVar[float] = np.inf
    is_sorted = True

    def __init__(self, n: int, *values: Any, point_shape: tuple[int, ...] = ()) -> None:
        self.n = as_count(n, self.count_name)
        self.values = [self.checked(*pair) for pair in zip(self.names, values, strict=True)]
        shapes = [value.shape for value in self.values]
        self.point_shape = point_shape or self.shape_of_a_point(shapes)
        self.batch_shape = self.broadcast(shapes)
        self.require_feasible(self.n, *self.point_shape)

    @classmethod
    def of_shape(cls, n: int, point_shape: tuple[int, ...], *values: Any) -> Self:
        """From what an Op holds. Most laws read the shape of a point from their parameters."""
        return cls(n, *values)

    @cached_property
    def basis(self) -> Basis:
        if self.batch_shape:
            raise ValueError(
                "A kernel belongs to one law, but these parameters make a batch. Freeze each "
                "member by itself."
            )
        if (beta := dict(zip(self.names, self.values, strict=True)).get("beta", 2)) != 2:
            raise ValueError(
                f"At beta={beta:g} the ensemble is not determinantal, so it has no kernel. Set "
                "beta=2, or work on draws from `sample`."
            )
        return self._basis()

    def _basis(self) -> Basis:
        raise ValueError(
            "This law is not determinantal, so it has no kernel. Work on draws from `sample`."
        )

    @classmethod
    def require_feasible(cls, n: int, dimension: int = 1) -> None:
        """Refuse a size at which neither draws nor the density could be computed."""

    @classmethod
    def alone(cls, values: Any, one: Any) -> list[Any]:
        """The parameters for a single point. A repulsion such as 1 / n need not be valid there."""
        return [one if n == cls.repulsion else v for n, v in zip(cls.names, values, strict=True)]

    @classmethod
    def checked(cls, name: str, value: Any) -> Floats:
        return as_positive(value, name, floor=-np.inf if name in cls.signed else cls.floor)

    @classmethod
    def shape_of_a_point(cls, shapes: list[tuple[Any, ...]]) -> tuple[int, ...]:
        """From the shapes of the parameters. Points that are single numbers are sorted."""
        return ()

    @classmethod
    def broadcast(cls, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
        """The shape of the batch, from those of the parameters."""
        cores = cls.vectors + cls.series
        shapes = [s[:-1] if n in cores else s for n, s in zip(cls.names, shapes, strict=True)]
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            listed = ", ".join(f"`{n}` {s}" for n, s in zip(cls.names, shapes, strict=True))
            raise ValueError(f"The batch shapes do not broadcast: {listed}.") from None

    @staticmethod
    def log_density(math: Any, x: Any, n: int, *values: Any) -> Any:
        """On the support, with the functions of `math`."""
        raise NotImplementedError

    @classmethod
    def supports(cls, x: Any) -> Bools:
        """Whether each set of points is in order and within bounds; in NumPy or PyTensor."""
        inside = (x[..., 0] > cls.lower) & (x[..., -1] < cls.upper)
        return inside & (x[..., 1:] > x[..., :-1]).all(axis=-1)

    def logp(self, points: Any) -> Any:
        """The log-density of one set of points, or of an array of them."""
        x, shape = as_floats(points, "points"), (self.n, *self.point_shape)
        if x.shape[-len(shape) :] != shape:
            raise ValueError(f"The shape of `points` must end in {shape}, but it is {x.shape}.")
        with np.errstate(all="ignore"):
            logp = self.log_density(self._math(), x, self.n, *self.values)
        return np.where(self.supports(x), logp, -np.inf)[()]

    def _math(self) -> Any:
        return NUMPY

    def sample(self, size: Any = None, *, random_seed: Any = None) -> Floats:
        """Draw one set of points, or an array of `size` sets.

        Parameters
        ----------
        size : int or tuple of int, optional
            By default, the shape of the batch of parameters.
        random_seed : int or Generator, optional
        """
        if size is None:
            size = self.batch_shape
        lengths = size if isinstance(size, tuple | list) else (size,)
        lengths = tuple(as_count(length, "size", 0) for length in lengths)
        return self.draw(np.random.default_rng(random_seed), lengths)

    def draw(
        self, rng: np.random.Generator | None, size: tuple[int, ...], dtype: Any = float
    ) -> Floats:
        """Without a generator, a typical set of points in place of each draw."""
        members = np.arange(np.prod(self.batch_shape, dtype=int)).reshape(self.batch_shape)
        try:
            members = np.broadcast_to(members, size).ravel()
        except ValueError:
            raise ValueError(
                f"`size` is {size}, which does not hold the batch of parameters {self.batch_shape}."
            ) from None
        result = np.empty((len(members), self.n, *self.point_shape), dtype)
        blocks = list(row_blocks(len(members), 4 * self.n * (1 + self.n // 32)))
        with np.errstate(under="ignore", over="ignore"):
            for rows in track(blocks, "Drawing"):
                result[rows] = self._draw(rng, members[rows])
        if not np.isfinite(result).all():
            raise OverflowError(
                "The points exceed the range of floating point. Give their scale in other units."
            )
        if not self.point_shape:
            separate(result, self.lower, self.upper)
        elif self.upper < np.inf:  # anything nearer would not survive a transform and its inverse
            margin = UNTIE * np.finfo(dtype).eps
            result = result.clip(self.lower + margin, self.upper - margin)
        return result.reshape(*size, *result.shape[1:])

    def _draw(self, rng: np.random.Generator | None, members: Any) -> Floats:
        """One row for each of these members of the flattened batch."""
        raise NotImplementedError

    def values_of(self, member: int) -> list[Floats]:
        """The parameters of one member of the flattened batch."""
        index, values = np.unravel_index(member, self.batch_shape), []
        for name, value in zip(self.names, self.values, strict=True):
            core = value.shape[-1:] if name in self.vectors + self.series else ()
            values.append(np.broadcast_to(value, self.batch_shape + core)[index])
        return values

    def unbatched(self) -> Any:
        """An array of single laws, with the shape of the batch."""
        laws = np.full(self.batch_shape, self, dtype=object)
        for member in range(laws.size if self.batch_shape else 0):
            laws.flat[member] = self.of_shape(self.n, self.point_shape, *self.values_of(member))
        return laws

    def columns(self, members: Any) -> list[Floats]:
        """The scalar parameters of some members, each as a column."""
        return [
            np.broadcast_to(value, self.batch_shape).ravel()[members, None]
            if value.size > 1
            else value.reshape(1, 1)
            for value in self.values
        ]


class Cloud(Ensemble):
    """A value has shape (n, d). Its rows are in no order, and the density is symmetric in them."""

    is_sorted = False

    @classmethod
    def shape_of_a_point(cls, shapes: list[tuple[Any, ...]]) -> tuple[int, ...]:
        endings = {name: shapes[cls.names.index(name)][-1:] for name in cls.vectors}
        for name, ending in endings.items():
            if not ending or not ending[0]:
                raise ValueError(
                    f"`{name}` must be a vector with an entry for each dimension, whose length is "
                    "known."
                )
        if len(set(endings.values())) > 1:
            listed = " and ".join(f"`{name}` has {ending[0]}" for name, ending in endings.items())
            raise ValueError(f"There must be one entry for each dimension, but {listed}.")
        return endings[cls.vectors[0]]

    @classmethod
    def supports(cls, x: Any) -> Bools:
        return ((x > cls.lower) & (x < cls.upper)).all(axis=(-2, -1))

    def _draw(self, rng: np.random.Generator | None, members: Any) -> Floats:
        """An exact draw is as typical a start as any."""
        rng = rng or np.random.default_rng(0)
        result = np.empty((len(members), self.n, *self.point_shape))
        for member, count in zip(*np.unique(members, return_counts=True), strict=True):
            result[members == member] = self._draw_member(rng, count, *self.values_of(member))
        return result

    def _draw_member(self, rng: np.random.Generator, count: int, *values: Any) -> Floats:
        """`count` draws at one value of each parameter."""
        raise NotImplementedError
