"""The one form in which anything that follows from a Gram matrix weighs subsets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints, Subsets
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner, routine
from pymc_dpp.finite.mcmc.mixing import Mixing, look_up, place_of, tables_for
from pymc_dpp.kernels.groups import expand
from pymc_dpp.linalg.minors import Definite, UnitMatrix, cholesky, solve_lower, solve_upper


class Form(NamedTuple):
    """det(G_S)^determinant · exp(linear · q) · (floor + 1 - q)^(-power), scaled to 1 at ∅.

    q = bᵀ G_S⁻¹ b is what the subset explains of the response b. A DPP's minor has
    `determinant` 1. The g-prior has `power` (n - 1) / 2 and `floor` 1 / g. A Normal slab under a
    Gaussian likelihood has `determinant` -1/2 and `linear` 1/2.
    """

    determinant: float = 0.0
    linear: float = 0.0
    power: float = 0.0
    floor: float = 1.0


DETERMINANT, LINEAR, POWER, MIXED, FLOOR, TOLERANCE, TABLE, LAW = range(8)
"""Places in a coded form. Tempering multiplies the first four. A `Mixing` starts at `LAW`."""
_LARGEST_BLOCK, _NO_NORMALS = 1024, np.empty(0)
_UNMIXED = (0.0,) * (len(Mixing._fields) + 1)


@dataclass(frozen=True, eq=False)
class Evidence:
    """A `Form`, times a weight for each member. It is 0 wherever G_S is singular."""

    gram: Definite
    form: Form
    largest: int
    """No more columns than this can have a regular G_S."""
    log_weights: Floats | float = 0.0
    response: Floats | None = None
    starts: Ints | None = None
    """If given, item i is the columns `starts[i]` to `starts[i + 1]` of the Gram matrix."""
    mixing: Mixing | None = None
    """If given, a further factor: the g-prior's evidence under this prior on g."""

    def __post_init__(self) -> None:
        if not isinstance(self.form, Form) or not np.isfinite(self.form).all():
            raise TypeError(f"`form` must be a `Form` of finite numbers, not {self.form!r}.")
        if (self.form.linear or self.form.power or self.mixing) and self.response is None:
            raise ValueError("`response` is needed, since `form` depends on what is explained.")
        if self.mixing is not None and not self.mixing.is_proper:
            raise ValueError(f"`mixing` must be a proper law, but {self.mixing!r} is none.")
        if self.starts is not None and (np.diff(self.starts) == 1).all():
            object.__setattr__(self, "starts", None)  # the moves have a faster path for these

    def spans(self, items: Ints) -> Subsets:
        """The columns of each item."""
        if self.starts is None:
            return Subsets(items, np.arange(len(items) + 1))
        return expand(self.starts, items)

    def columns_of(self, items: Ints) -> Ints:
        return items if self.starts is None else self.spans(items).items

    def columns(self, subsets: Subsets) -> Subsets:
        if self.starts is None:
            return subsets
        columns, ends = self.spans(subsets.items)
        return Subsets(columns, ends[subsets.offsets])

    def items_of(self, columns: Ints) -> Ints:
        return columns if self.starts is None else self.starts.searchsorted(columns, "right") - 1

    def logp(self, subsets: Subsets) -> Floats:
        result = np.full(len(subsets.sizes), -np.inf)
        fits = subsets.sizes <= self.largest
        result[fits] = self.gram.log_minors(self.columns(subsets.take(fits)))
        regular = result > -np.inf
        subsets, result[regular] = subsets.take(regular), self.form.determinant * result[regular]
        if self.response is not None:
            (forms, tables), columns = coded_together([self]), self.columns(subsets)
            fit = self.regress(columns)[0]
            _turn_into_log_fits(forms[0], tables, columns.sizes, fit)
            result[regular] += fit
        if np.ndim(self.log_weights):
            weights = np.asarray(self.log_weights)[subsets.items]
            result[regular] += np.bincount(subsets.owners, weights, len(subsets.sizes))
        else:
            result[regular] += self.log_weights * subsets.sizes
        return result

    def regress(self, columns: Subsets, normals: Floats = _NO_NORMALS) -> tuple[Floats, Floats]:
        """q for each subset of columns, and G_S⁻¹ b end to end.

        Any standard `normals`, one for each column, get the covariance G_S⁻¹ in place.
        """
        assert self.response is not None
        if isinstance(self.gram, UnitMatrix):
            (values, factored, _), response = self.gram.for_subsets(columns), self.response
        else:
            used, positions = np.unique(columns.items, return_inverse=True)
            if len(used) > _LARGEST_BLOCK and len(columns.sizes) > 1:
                singles = map(Subsets.single, columns.to_list())
                fits = map(self.regress, singles, np.split(normals, columns.offsets[1:-1]))
                explained, solutions = map(np.concatenate, zip(*fits, strict=True))
                return explained, solutions
            values, factored, response = self.gram.block(used), False, self.response[used]
            columns = Subsets(positions, columns.offsets)
        explained, solutions = np.empty(len(columns.offsets) - 1), np.empty(len(columns.items))
        lower = np.empty((columns.sizes.max(initial=0),) * 2)
        _regress(values, factored, response, *columns, lower, explained, solutions, normals)
        return explained, solutions


def coded_together(pieces: list[Evidence], exponent: float = 1.0) -> tuple[Floats, Floats]:
    """A row for each piece, to the power `exponent`, and the tables to which the rows point."""
    laws = tuple(dict.fromkeys(piece.mixing for piece in pieces if piece.mixing))
    forms = np.empty((len(pieces), LAW + len(_UNMIXED)))
    for row, piece in enumerate(pieces):
        law = _UNMIXED if piece.mixing is None else piece.mixing.coded
        table = 0 if piece.mixing is None else laws.index(piece.mixing)
        exponents = [exponent * power for power in (*piece.form[:3], piece.mixing is not None)]
        forms[row] = *exponents, piece.form.floor, piece.gram.tolerance, table, *law
    return forms, tables_for(laws)


@routine
def log_fit(form: Floats, tables: Floats, n_columns: int, unexplained: float) -> float:
    """The log of the factors of a coded form that depend on q, from 1 - q."""
    result = form[LINEAR] * (1 - unexplained)
    if form[MIXED] != 0:
        law, table = form[LAW:], tables[int(form[TABLE])]
        result += form[MIXED] * look_up(law, table, n_columns, place_of(law, unexplained))
    if form[POWER] != 0:
        left = form[FLOOR] + max(unexplained, 0.0)
        result -= form[POWER] * np.log(left / (form[FLOOR] + 1))
    return result


@inner
def explained_by(lower: Floats, response: Floats, columns: Ints, fitted: Floats) -> float:
    """q, from the Cholesky factor of G_S. It leaves `lower⁻¹ b` in `fitted`."""
    solve_lower(lower, response, columns, fitted)
    explained = 0.0
    for axis in range(len(columns)):
        explained += fitted[axis] ** 2
    return explained


@compiled
def _regress(
    values: Floats,
    factored: bool,
    response: Floats,
    items: Ints,
    offsets: Ints,
    lower: Floats,
    explained: Floats,
    solutions: Floats,
    normals: Floats,
) -> None:
    for subset in range(len(explained)):
        allow_interrupt()
        start, stop = offsets[subset], offsets[subset + 1]
        cholesky(values, factored, items[start:stop], lower)
        explained[subset] = explained_by(lower, response, items[start:stop], solutions[start:stop])
        solve_upper(lower, solutions[start:stop])
        solve_upper(lower, normals[start:stop])


@compiled
def _turn_into_log_fits(form: Floats, tables: Floats, sizes: Ints, explained: Floats) -> None:
    for subset in range(len(sizes)):
        explained[subset] = log_fit(form, tables, sizes[subset], 1 - explained[subset])
