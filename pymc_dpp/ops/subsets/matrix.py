"""A kernel in a graph: dense, or a diagonal plus a thin product that is never formed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_dpp._checks.tolerances import RANK_NOISE
from pymc_dpp.linalg.unlocked.validity import DEFINITE
from pymc_dpp.ops.subsets import primitives
from pymc_dpp.ops.subsets.primitives import is_empty

TRUE = pt.constant(np.array(True))


@dataclass(frozen=True, eq=False)
class Matrix:
    """diag(main) + left @ right.T, or `left` itself if there is no `right`."""

    left: Any
    right: Any = None
    main: Any = None
    twist: Callable[[Any], Any] | None = None
    """If it is known, what turns the columns of `left` into those of `right`."""

    @property
    def is_dense(self) -> bool:
        return self.right is None

    @property
    def is_diagonal(self) -> bool:
        return is_empty(self.left.T)

    @property
    def parts(self) -> tuple[Any, Any, Any]:
        """As the Ops take them."""
        main = pt.constant(np.zeros(0)) if self.main is None else self.main
        return main, self.left, pt.constant(np.zeros((0, 0))) if self.is_dense else self.right

    def dense(self) -> "Matrix":
        if self.is_dense:
            return self
        product = self.left @ self.right.T
        return Matrix(product if self.main is None else product + pt.diag(self.main))

    def reduced(self) -> "Matrix":
        """The smallest matrix with the same non-zero eigenvalues."""
        if self.is_dense or self.is_diagonal or self.main is not None:
            return self
        if self.twist is None:
            return Matrix(self.right.T @ self.left)
        return Matrix(self.twist(primitives.gram(self.left)).T)

    def trace(self) -> Any:
        own = pt.diagonal(self.left) if self.is_dense else self.left * self.right
        return own.sum() + (0.0 if self.main is None else self.main.sum())

    def weighted(self, weights: Any) -> "Matrix":
        """diag(weights) @ this @ diag(weights)."""
        column = weights[:, None]
        if self.is_dense:
            return Matrix(column * self.left * weights)
        main = None if self.main is None else self.main * weights**2
        return Matrix(column * self.left, column * self.right, main, self.twist)

    @property
    def T(self) -> "Matrix":
        return Matrix(self.left.T) if self.is_dense else Matrix(self.right, self.left, self.main)

    def times(self, thin: Any) -> Any:
        product = self.left @ (thin if self.is_dense else self.right.T @ thin)
        return product if self.main is None else product + self.main[:, None] * thin

    def projected(self, axes: Any, before: Any, after: Any) -> "Matrix":
        """(I - before @ axes.T) @ this @ (I - after @ axes.T).T."""
        if self.is_dense:
            image = self.times(axes)
            rest = self.T.times(axes) - after @ (image.T @ axes)
            return Matrix(self.left - pt.join(1, image, before) @ pt.join(1, after, rest).T)
        left, right = self.left - before @ (axes.T @ self.left), self.right
        right = right - after @ (axes.T @ right)
        if self.main is None:
            return Matrix(left, right)
        image = self.main[:, None] * axes
        rest = image - after @ (image.T @ axes)
        return Matrix(pt.join(1, left, -image, -before), pt.join(1, right, after, rest), self.main)

    def bordered(self, border: Any) -> "Matrix":
        """[[this, border], [-border.T, 0]], whose minors that hold the border are not negative."""
        corner = pt.zeros_like(border.T @ border)
        if self.is_dense:
            return Matrix(pt.join(0, pt.join(1, self.left, border), pt.join(1, -border.T, corner)))
        none, blank, own = (
            pt.zeros_like(border.T @ self.left),
            pt.zeros_like(border),
            identity(corner),
        )
        left = pt.join(0, pt.join(1, self.left, border, blank), pt.join(1, none, corner, own))
        right = pt.join(0, pt.join(1, self.right, blank, -border), pt.join(1, none, own, corner))
        return Matrix(left, right, None if self.main is None else pt.join(0, self.main, corner[0]))


def identity(like: Any) -> Any:
    return pt.eye(
        like.shape[0] if like.type.shape[0] is None else like.type.shape[0], dtype="float64"
    )


@dataclass(frozen=True, eq=False)
class KernelGraph:
    """An entry is uncertain by `noise` times the root of its two items' `sizes`."""

    matrix: Matrix
    sizes: Any
    noise: Any = 0.0
    verdict: Any = DEFINITE
    is_learnt: bool = False
    may_be_skew: bool = False

    @property
    def level(self) -> Any:
        """The noise in a decomposition of the whole."""
        return pt.maximum(self.noise, RANK_NOISE)

    def rank(self, allowed: Any, needed: Any) -> tuple[Any, Any]:
        """On the allowed items, counted up to `needed`; and whether the noise hides no more."""
        matrix = self.matrix
        if matrix.is_dense:
            return primitives.rank(matrix.left, self.sizes, allowed, self.level, needed)
        own = allowed & (~TRUE if matrix.main is None else matrix.main > RANK_NOISE * self.sizes)
        if matrix.is_diagonal:
            return own.sum(), TRUE
        scales = pt.where(allowed & ~own & (self.sizes > 0), self.sizes, np.inf)[:, None] ** -0.5
        core = (scales * matrix.left).T @ (scales * matrix.left)
        sizes = pt.diagonal(core)
        if self.may_be_skew:  # left.T @ kernel @ right, with columns of length 1 on the outside
            other = (scales * matrix.right).T @ (scales * matrix.right)
            first, last = (pt.where(x > 0, x, np.inf) ** -0.5 for x in (sizes, pt.diagonal(other)))
            core = first[:, None] * (core @ other) * last
            sizes = pt.full_like(sizes, abs(core).max())
        more = pt.maximum(needed - own.sum(), 0)
        found, is_clear = primitives.rank(core, sizes, sizes >= 0, self.level, more)
        return own.sum() + found, is_clear
