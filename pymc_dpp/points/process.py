"""The verbs that all frozen DPPs on a continuous space share."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy

from pymc_dpp._checks.arguments import KeepsItsArguments, replayed
from pymc_dpp._checks.inputs import as_count, as_floats, require_dense_fit
from pymc_dpp._checks.tolerances import UNCOVERED_MASS
from pymc_dpp._compiled.arrays import Floats, Numbers, row_blocks
from pymc_dpp._compiled.waiting import track
from pymc_dpp.points.bases import Basis
from pymc_dpp.points.cubature import MOST_ADAPTIVE_AXES, Rule, adaptive_rule

MOST_INTEGRATED = 1000
"""The functions of a kernel whose products are found by quadrature."""
MOST_QUADRATURE_ERROR = 1e-3
_NO_INTENSITY, _FAINT_INTENSITY = 1e-200, 1e-40
"""In the unit cube. f is not called below the first, and should add nothing below the second."""

type PointFunction = Callable[[Floats], Floats]
"""m points -> m numbers."""


def values_at(function: Any, points: Any, name: str) -> Floats:
    """A user's vectorised function at some points: finite, and with a row for each."""
    values = np.asanyarray(function(points.copy()))
    if values.shape[:1] != points.shape[:1]:
        raise ValueError(
            f"`{name}` must return one value or row for each point, but for x of shape "
            f"{points.shape} it returned shape {values.shape}."
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        place = tuple(np.argwhere(~np.isfinite(values))[0])
        raise ValueError(f"`{name}` must be finite, but is {values[place]} at {points[place[0]]}.")
    if values.dtype.kind == "c":
        raise ValueError(f"`{name}` must be real. Take its real and imaginary parts in turn.")
    return as_floats(values, f"{name}(x)")


def _numbers_at(function: Any, name: str, points: Floats) -> Floats:
    values = values_at(function, points, name) if len(points) else np.empty(0)
    if values.size != len(points):
        raise ValueError(
            f"`{name}` must return one number for each point, but for x of shape {points.shape} "
            f"it returned shape {values.shape}."
        )
    return values.ravel()


def _checked_chances(chances: Any) -> Any:
    if not np.all((chances >= 0) & (chances <= 1)):
        raise ValueError("`keep` must hold probabilities, from 0 to 1.")
    return chances


def thinned(rng: np.random.Generator, draws: Any, chances: PointFunction) -> list[Floats]:
    """Keep each point independently. `chances` is called once, on the points of all the draws."""
    if not len(draws):
        return []
    points, ends = np.concatenate(draws), np.cumsum(list(map(len, draws)))
    kept = np.split(rng.random(len(points)) < chances(points), ends[:-1])
    return [draw[own] for draw, own in zip(draws, kept, strict=True)]


class PointProcess(KeepsItsArguments):
    """A subclass gives a `basis`, or else `_kernel`, `_intensity`, `_moments` and `_thinned`."""

    point_shape: tuple[int, ...]
    n: int
    """The number of functions in the basis."""
    is_sorted = False
    """Whether a draw ascends. If not, its density is that of a random order."""

    def kernel(self, x: Any, y: Any = None) -> Any:
        """The correlation kernel K(x, y), for each point of `x` with each point of `y`.

        Its diagonal is the intensity, and its determinants are the joint intensities. It is 0
        outside the support.

        Parameters
        ----------
        x, y : one point, or an array of them
            By default `y` is `x`.
        """
        rows, x = self._as_points(x, "x")
        columns, y = (rows, x) if y is None else self._as_points(y, "y")
        require_dense_fit((len(x), len(y)), "kernel(x, y)", "`intensity` gives its diagonal alone.")
        return self._kernel(x, y).reshape(rows + columns)[()]

    def intensity(self, points: Any) -> Any:
        """The mean number of points per unit of volume, at each of `points`."""
        batch, x = self._as_points(points, "points")
        return self._intensity(x).reshape(batch)[()]

    def linear_statistic(self, f: Any) -> tuple[float, float]:
        """The mean and variance of the sum of `f` over the points, from the kernel by quadrature.

        Parameters
        ----------
        f : callable
            It takes m points at once and returns m numbers. An indicator counts a region's points.
        """
        if not callable(f):
            raise TypeError(
                f"`f` must be a function of the points, but it is a {type(f).__name__}."
            )
        return self._moments(partial(_numbers_at, f, "f"))

    @replayed
    def thin(self, keep: Any) -> "PointProcess":
        """The DPP that is left when each point is kept, independently, with chance `keep`.

        Parameters
        ----------
        keep : float or callable
            One chance, or a function that takes m points at once and returns m chances.
        """
        if callable(keep):
            return self._thinned(lambda points: _checked_chances(_numbers_at(keep, "keep", points)))
        return self._thinned(float(_checked_chances(as_floats(keep, "keep", 0))))

    def sample(self, size: Any = None, *, random_seed: Any = None) -> Any:
        raise NotImplementedError

    def logp(self, points: Any) -> Any:
        """The log-density of one draw: its number of points, and their places in this order."""
        batch, x = self._as_points(points, "points")
        if len(batch) != 1:
            raise ValueError("`points` must be one draw, with a row for each point.")
        (left, right, log_scales), missed = self._factors(x), self._missed
        if not np.count_nonzero(~missed.any(axis=0)) <= len(x) <= len(missed):
            return -np.inf
        if len(np.unique(left, axis=0)) < len(x) or (self.is_sorted and (np.diff(x) <= 0).any()):
            return -np.inf
        # By Cauchy-Binet this sums over the choices of functions, sure ones included.
        matrix = np.block([[np.zeros(batch * 2), left], [right.T, missed]])
        orders = 0.0 if self.is_sorted else scipy.special.gammaln(len(x) + 1)
        return float(np.linalg.slogdet(matrix)[1] + 2 * log_scales.sum() - orders)

    @property
    def basis(self) -> Basis:
        raise ValueError("The kernel of this process is not made of finitely many functions.")

    @property
    def has_fixed_size(self) -> bool:
        return True

    @property
    def has_gaps(self) -> bool:
        """Whether the intensity is 0 on a part of the weight's mass."""
        return False

    @property
    def _missed(self) -> Numbers:
        """The identity, less the integrals of the products of the basis's factors."""
        return np.zeros((self.n, self.n))

    def _as_points(self, points: Any, name: str) -> tuple[tuple[int, ...], Floats]:
        """The shape of the batch, and a row for each point."""
        x = as_floats(points, name)
        if x.shape == (0,):
            x = x.reshape(0, *self.point_shape)
        batch = x.shape[: x.ndim - len(self.point_shape)]
        if x.shape[len(batch) :] != self.point_shape:
            raise ValueError(
                f"The shape of `{name}` must end in {self.point_shape}, not {x.shape}."
            )
        return batch, x.reshape(-1, *self.point_shape)

    @property
    def _dimension(self) -> int:
        return self.point_shape[0] if self.point_shape else 1

    def _factors(self, x: Floats) -> tuple[Numbers, Numbers, Floats]:
        """Those of the kernel per unit of volume. No function is called outside the support."""
        basis, x = self.basis, x.reshape(len(x), self._dimension)
        with np.errstate(all="ignore"):
            log_roots = basis.weight.log_density(x) / 2
        inside = log_roots > -np.inf
        # A point of the support stands in for those outside, and keeps the input from being empty.
        middle = basis.weight.from_cube(np.full((1, self._dimension), 0.4), False)[0]
        x = np.vstack([np.where(inside[:, None], x, middle), middle])
        left, right, log_scales = basis.factors(x)
        return left[:-1], right[:-1], log_scales[:-1] + log_roots

    def _kernel(self, x: Floats, y: Floats) -> Numbers:
        (left, _, first), (_, right, second) = self._factors(x), self._factors(y)
        with np.errstate(under="ignore"):
            return left @ right.T * np.exp(first[:, None] + second)

    def _intensity(self, x: Floats) -> Floats:
        result = np.empty(len(x))
        for rows in row_blocks(max(len(x), 1), self.n):
            left, right, log_scales = self._factors(x[rows])
            with np.errstate(under="ignore"):
                result[rows] = np.einsum("ij,ij->i", left, right).real * np.exp(2 * log_scales)
        return result

    def _thinned(self, keep: float | PointFunction) -> "PointProcess":
        return ThinnedProcess(self, keep)

    def _moments(self, f: PointFunction) -> tuple[float, float]:
        """∫ f K, and ∫ f² K - ∫∫ f(x) f(y) K(x, y) K(y, x), whose last term is a matrix's trace."""
        rule, shift = self._rule(f, "f"), None
        mean = squares = faint = products = 0.0
        for left, right, weights, intensity, values in self._on_rule(rule, f):
            masses = weights * intensity
            mean += masses @ values
            if shift is None:  # it would cancel, since a constant adds nothing to the variance
                shift = self.has_fixed_size * mean / (masses.sum() or 1.0)
            values = values - shift
            squares += masses @ values**2
            faint += (masses * values**2)[abs(intensity) < _FAINT_INTENSITY].sum()
            products += right.T * (weights * values) @ left
        if 0 < MOST_QUADRATURE_ERROR * (squares - faint) + 1e-30 * mean**2 < faint:
            raise _not_integrable("f")
        return float(mean), float(max(squares - np.sum(products * np.transpose(products)).real, 0))

    def _in_cube(self, cube: Floats, f: PointFunction) -> tuple[Numbers, Numbers, Floats, Floats]:
        """After the weight's change of variables: the kernel's factors, the intensity, and f."""
        points, logs = self.basis.weight.from_cube(cube, self._dimension <= MOST_ADAPTIVE_AXES)
        left, right, log_scales = self.basis.factors(points)
        with np.errstate(under="ignore", over="ignore", invalid="ignore"):
            left = left * np.exp(2 * log_scales + logs)[:, None]
            intensity, values = np.einsum("ij,ij->i", left, right).real, np.zeros(len(cube))
        seen = abs(intensity) > _NO_INTENSITY
        values[seen] = f(points[seen].reshape(-1, *self.point_shape))
        return left, right, intensity, values

    def _rule(self, f: PointFunction, name: str) -> Rule:
        """One that resolves f times all products of factors, of which it sees a random sum."""

        def columns(cube: Floats) -> Floats:
            left, right, intensity, values = self._in_cube(cube, f)
            first, second = np.random.default_rng(0).standard_normal((2, left.shape[1]))
            mixed = ((left @ first) * (right @ second)).real
            with np.errstate(under="ignore", over="ignore", invalid="ignore"):
                once = intensity * values
                return np.column_stack([intensity, mixed, once, once * values, mixed * values])

        self.basis  # noqa: B018 (a law that has none says why, before any limit does)
        if self.n > MOST_INTEGRATED:
            raise ValueError(
                f"Integrals of `{name}` under the kernel take at most {MOST_INTEGRATED:,} points, "
                f"and this law has {self.n:,}. Average over draws from `sample`."
            )
        rule = adaptive_rule(columns, self._dimension, min(2**24 // self.n, 2**20))
        if not rule.error < MOST_QUADRATURE_ERROR:
            raise _not_integrable(name)
        return rule

    def _on_rule(self, rule: Rule, f: PointFunction) -> Iterator[tuple[Any, ...]]:
        """Blocks of (left, right, weights, intensity, f). Each is spread over the whole cube."""
        count = 1 + len(rule.nodes) * self.n // 2**20
        order = np.random.default_rng(0).permutation(len(rule.nodes))
        for rows in track(np.array_split(order, count), "Integrating"):
            left, right, intensity, values = self._in_cube(rule.nodes[rows], f)
            yield left, right, rule.weights[rows], intensity, values


def _not_integrable(name: str) -> ValueError:
    return ValueError(
        f"Quadrature cannot integrate `{name}` and its square under this kernel to within "
        f"{MOST_QUADRATURE_ERROR:g}. The integrals may be infinite. If they are finite, average "
        "over draws from `sample`."
    )


class ThinnedProcess(PointProcess):
    """The kernel is √keep(x) K(x, y) √keep(y) (Gautier 2020, Proposition 1.2.1)."""

    keeps_arguments = False

    def __init__(self, whole: PointProcess, keep: float | PointFunction) -> None:
        self._whole, self._keep, self._unthinned = whole, keep, whole.basis
        self.n, self.point_shape, self.is_sorted = whole.n, whole.point_shape, whole.is_sorted

    def _chances(self, points: Floats) -> Floats:
        if callable(self._keep):
            return self._keep(points.reshape(-1, *self.point_shape))
        return np.full(len(points), self._keep)

    def sample(self, size: Any = None, *, random_seed: Any = None) -> Any:
        """Draw one set of points, or a list of `size` sets."""
        rng = np.random.default_rng(random_seed)
        count = 1 if size is None else as_count(size, "size", 0)
        draws = thinned(rng, self._whole.sample(count, random_seed=rng), self._chances)
        return draws[0] if size is None else draws

    @cached_property
    def basis(self) -> Basis:
        def factors(points: Floats) -> tuple[Numbers, Numbers, Floats]:
            left, right, log_scales = self._unthinned.factors(points)
            with np.errstate(divide="ignore"):
                return left, right, log_scales + np.log(self._chances(points)) / 2

        return Basis(factors, self._unthinned.weight)

    @property
    def has_fixed_size(self) -> bool:
        return False

    @cached_property
    def has_gaps(self) -> bool:
        if self._whole.has_gaps or not callable(self._keep):
            return self._whole.has_gaps or not self._keep
        return self._whole._moments(lambda x: 1.0 * (self._chances(x) == 0))[0] > UNCOVERED_MASS

    @cached_property
    def _missed(self) -> Numbers:
        whole, missed = self._whole, self._whole._missed
        if not callable(self._keep):
            return missed + (1 - self._keep) * (np.eye(len(missed)) - missed)

        def lost(points: Floats) -> Floats:
            return 1 - self._chances(points)

        for left, right, weights, _, values in whole._on_rule(whole._rule(lost, "keep"), lost):
            missed = missed + right.T * (weights * values) @ left
        return missed
