"""The DPP of a user's own orthonormal functions (Gautier 2020, §1.2)."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import scipy

from pymc_dpp._checks.inputs import as_count, as_floats, as_positive
from pymc_dpp._checks.tolerances import BOUND_SLACK, ZERO_COEFFICIENT
from pymc_dpp._compiled.arrays import Floats, Ints, log_or_minus_inf, normalise_rows
from pymc_dpp.points.bases import Basis, Weight, by_log_odds, independent, orthonormal
from pymc_dpp.points.clouds.projection import Proposals, draw_projections, squared_lengths
from pymc_dpp.points.clouds.survey import survey
from pymc_dpp.points.process import PointProcess, values_at

MOST_FUNCTIONS = 500
MARGIN = 1.5
"""A rejection bound that is found by search, over the highest value seen."""
_MOST_TRIES = 1e5


class OwnFunctions(PointProcess):
    """A law of n user's functions, in one or two families, under independent coordinates."""

    def __init__(self, families: dict[str, Any], base: Any, most: int) -> None:
        self._families = {}
        for name, given in families.items():
            self._families[name] = listed = (
                tuple(given) if isinstance(given, list | tuple) else (given,)
            )
            if not listed or not all(map(callable, listed)):
                raise TypeError(
                    f"`{name}` must be a callable or a list of them. {self.public_name} is not a "
                    "PyMC variable, and takes no name."
                )
        parts = list(base) if isinstance(base, list | tuple) else [base]
        if not parts or not all(map(_is_univariate, parts)):
            raise TypeError(
                "`base` must be one continuous SciPy distribution with valid scalar parameters, "
                "such as `scipy.stats.norm(0, 1)`, or a list with one for each coordinate."
            )
        self.point_shape = (len(parts),) if isinstance(base, list | tuple) else ()
        self._weight = independent([_weight_of(part) for part in parts])
        middle = self._weight.from_cube(np.full((1, len(parts)), 0.4), False)[0]
        self.n, *others = (self._values(name, middle).shape[1] for name in families)
        if not 0 < self.n <= most:
            raise ValueError(f"There must be 1 to {most:,} `functions`, not {self.n:,}.")
        if others not in ([], [self.n]):
            raise ValueError(f"There are {self.n} `functions`, but {others[0]} `dual_functions`.")

    @classmethod
    def frozen(cls, *args: Any, **kwargs: Any) -> Self:
        """Takes the arguments of the class."""
        return cls(*args, **kwargs)

    def _values(self, name: str, points: Any) -> Floats:
        x = np.reshape(points, (len(points), *self.point_shape))
        parts = [values_at(function, x, name) for function in self._families[name]]
        if (most := max(part.ndim for part in parts)) > 2:
            raise ValueError(f"`{name}` must return a vector or a matrix, not {most} axes.")
        return parts[0] if len(parts) == 1 and most == 2 else np.column_stack(parts)


class ContinuousDPP(OwnFunctions):
    r"""The DPP of the kernel :math:`K(x, y) = \sum_j \lambda_j \phi_j(x) \phi_j(y)` under `base`.

    It exists as `ContinuousDPP.frozen(...)` only, not as a PyMC variable. The functions are
    checked when it is made, and refused unless they are orthonormal.

    Parameters
    ----------
    functions : callable or list of callables
        Real φ, at most 500. One callable maps m points to an (m, n) array; each in a list maps
        them to m values. Points have shape (m,), or (m, d) if `base` is a list.
    base : frozen SciPy distribution, or a list of d of them
        A list makes independent coordinates.
    eigenvalues : float or array of shape (n,), default 1
        The chance λ that a draw uses each function. A draw has as many points as functions.
    bound : float, optional
        At least Σ φ² everywhere. Left out, a bound is found by search. A proposal that exceeds
        it is an error in both cases.
    tolerance : float, default 0.001
        The error in the log-density, and in the intensity as a share of itself, that the check
        must rule out.

    Examples
    --------
    >>> from scipy import stats
    >>> lines = ContinuousDPP.frozen([np.ones_like, lambda x: x], stats.norm())
    >>> lines.sample(3, random_seed=1).shape
    (3, 2)
    >>> print(lines.intensity(0.0).round(4))
    0.3989

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §1.2, §2.1.1 and §4.4.
    """

    public_name = "ContinuousDPP"

    def __init__(
        self,
        functions: Any,
        base: Any,
        eigenvalues: Any = 1,
        *,
        bound: Any = None,
        tolerance: float = 1e-3,
    ) -> None:
        super().__init__({"functions": functions}, base, MOST_FUNCTIONS)
        n, dimension, self._stretched = self.n, self._dimension, bound is None
        chances = as_floats(eigenvalues, "eigenvalues")
        if chances.shape not in ((), (n,)) or not ((chances >= 0) & (chances <= 1)).all():
            raise ValueError(f"`eigenvalues` must be one number or {n}, each from 0 to 1.")
        self.eigenvalues = np.full(n, chances)
        given = None if bound is None else float(as_positive(bound, "bound", 0))
        tolerance = float(as_positive(tolerance, "tolerance", 0))
        self.survey = survey(self._evaluate, dimension, self.eigenvalues, bool(given), tolerance)
        self._bound = given * (1 + BOUND_SLACK) if given else MARGIN * self.survey.peak
        self._require_bounded(self.survey.peak)
        if self._bound > _MOST_TRIES * n:
            raise ValueError(
                f"A proposal would take {self._bound / n:.2g} tries, and the limit is "
                f"{_MOST_TRIES:,.0f}. Give a tighter `bound`, or a `base` nearer to the intensity."
            )

    @property
    def has_fixed_size(self) -> bool:
        return bool(np.isin(self.eigenvalues, (0, 1)).all())

    def functions(self, points: Any) -> Floats:
        """(m, n): the functions at m points."""
        return self._values("functions", points)

    @property
    def has_gaps(self) -> bool:
        return self.survey.has_gaps

    @cached_property
    def basis(self) -> Basis:
        used, constant = self.eigenvalues > 0, self.survey.constant

        def functions(points: Floats) -> tuple[Floats, Floats]:
            rows = (self.functions(points) * np.sqrt(self.eigenvalues))[:, used]
            return rows, log_or_minus_inf(normalise_rows(rows))

        if (
            constant is None
            or not self.has_fixed_size
            or (abs(constant[~used]) > ZERO_COEFFICIENT).any()
        ):
            return orthonormal(functions, self._weight, None)
        return orthonormal(functions, self._weight, constant[used])

    @property
    def _missed(self) -> Floats:
        return np.diag(1 - self.eigenvalues[self.eigenvalues > 0])

    def sample(self, size: int | None = None, *, random_seed: Any = None) -> Any:
        """Draw one set of points, or `size` sets: an array, or a list if their sizes vary."""
        rng = np.random.default_rng(random_seed)
        count = 1 if size is None else as_count(size, "size", 0)
        chosen = rng.random((count, self.n)) < self.eigenvalues
        sizes, draws = chosen.sum(axis=1), [np.empty(0)] * count
        for n in np.unique(sizes):
            [own] = np.nonzero(sizes == n)
            columns = np.nonzero(chosen[own])[1].reshape(len(own), n)
            propose = partial(self._propose, rng, columns)
            found = draw_projections(rng, propose, len(own), n, self._dimension)
            for number, points in zip(own, found, strict=True):
                draws[number] = points.reshape(n, *self.point_shape)
        if size is None:
            return draws[0]
        if not self.has_fixed_size:
            return draws
        return np.reshape(draws, (count, int(self.eigenvalues.sum()), *self.point_shape))

    def _evaluate(self, cube: Floats, stretched: bool) -> tuple[Floats, Floats]:
        points, logs = self._weight.from_cube(cube, stretched)
        return self.functions(points), np.exp(logs)

    def _require_bounded(self, peak: float) -> None:
        if peak > self._bound:
            raise ValueError(
                f"`functions` exceed their rejection bound of {self._bound:.6g}, reaching "
                f"{peak:.6g}, so draws would be biased. Give a `bound` on the sum of their "
                "squares, or leave it out if that sum is unbounded."
            )

    def _propose(self, rng: np.random.Generator, columns: Ints, draws: Ints, m: int) -> Proposals:
        """From the intensity of all n functions, which lies above that of any choice of them."""

        def trial(cube: Floats) -> tuple[Floats, Floats]:
            points, logs = self._weight.from_cube(cube, self._stretched)
            values = self.functions(points)
            heights = squared_lengths(values * np.exp(logs / 2)[:, None])
            self._require_bounded(heights.max())
            return np.hstack([values, points]), heights / self._bound

        table = by_rejection(rng, trial, len(draws) * m, self._dimension, self._bound / self.n)
        whole, points = np.split(table.reshape(len(draws), m, -1), [self.n], axis=2)
        own = np.take_along_axis(whole, columns[draws, None], axis=2)
        return Proposals(points.copy(), own, squared_lengths(whole))


def by_rejection(
    rng: np.random.Generator,
    trial: Callable[[Floats], tuple[Floats, Floats]],
    wanted: int,
    dimension: int,
    tries: float,
) -> Floats:
    """`trial` maps uniform points to rows and their chances. A kept row takes about `tries`."""
    kept, most = [], 2**12
    while wanted:
        rows, chances = trial(rng.random((min(int(1.1 * wanted * tries) + 16, most), dimension)))
        kept.append(rows[rng.random(len(rows)) < chances][:wanted])
        wanted, most = wanted - len(kept[-1]), 2**20 // rows.shape[1]
    return np.concatenate(kept)


def _weight_of(part: Any) -> Weight:
    def place(logits: Floats) -> tuple[Floats, Floats]:
        return _quantiles(part, logits), scipy.special.log_expit([logits, -logits]).sum(axis=0)

    return by_log_odds(part.logpdf, place)


def _is_univariate(part: Any) -> bool:
    if not all(hasattr(part, name) for name in ("dist", "logpdf", "ppf", "isf", "support")):
        return False
    return (
        hasattr(part.dist, "pdf") and np.ndim(middle := part.ppf(0.5)) == 0 and np.isfinite(middle)
    )


def _quantiles(part: Any, logits: Floats) -> Floats:
    tails, upper, x = scipy.special.expit(-abs(logits)), logits > 0, np.empty(len(logits))
    x[upper], x[~upper] = part.isf(tails[upper]), part.ppf(tails[~upper])
    if (lost := ~np.isfinite(x)).any():  # some laws compute 1 - tail, which rounds to 1
        x[lost] = part.ppf(scipy.special.expit(logits[lost].clip(-35, 35)))
    low, high = part.support()
    return x.clip(np.nextafter(low, high), np.nextafter(high, low))
