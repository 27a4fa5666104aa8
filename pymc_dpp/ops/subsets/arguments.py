"""The arguments of one law as tensors without batch axes, whatever form they were given in."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.elemwise import DimShuffle

from pymc_dpp._checks.errors import NoSuchLaw
from pymc_dpp._checks.tolerances import ORTHONORMAL_SLACK, SINGLE_EPS, UNSEEN
from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.general import General
from pymc_dpp.kernels.low_rank import LowRank, Spectral
from pymc_dpp.linalg.unlocked.lapack import link_lapack
from pymc_dpp.linalg.unlocked.validity import DEFINITE, INVALID, inspect
from pymc_dpp.ops.builder import ProcessBuilder
from pymc_dpp.ops.graphs import is_fixed, lengths_of, present_shape
from pymc_dpp.ops.host import prepared
from pymc_dpp.ops.subsets import primitives
from pymc_dpp.ops.subsets.matrix import TRUE, KernelGraph, Matrix, identity
from pymc_dpp.ops.subsets.rows import listed, numbered

NO_FLOOR = np.zeros(1)


def has_real_kernel(builder: ProcessBuilder, tensors: Any) -> bool:
    if builder.kernel is not None:
        return not any(tensor.dtype.startswith("complex") for tensor in tensors)
    kernels = (value for value in builder.constants.values() if isinstance(value, General))
    return all(np.isrealobj(kernel.matrix) for kernel in kernels)


def is_finite_from_zero(x: Any) -> Any:
    return (x >= 0) & (x < np.inf)


def _squeezed(tensor: Any, ndim: int) -> Any:
    """Without the leading axes of length 1 that a random variable's `size` adds."""
    while tensor.ndim > ndim and tensor.broadcastable[0]:
        op, inner = tensor.owner and tensor.owner.op, tensor.owner and tensor.owner.inputs[0]
        if isinstance(op, DimShuffle) and op.is_left_expand_dims and inner.ndim >= ndim:
            tensor = inner
        else:
            tensor = pt.constant(tensor.data[0]) if isinstance(tensor, Constant) else tensor[0]
    return tensor


class Arguments:
    """`lift` gives a graph of them its batch axes back."""

    def __init__(self, builder: ProcessBuilder, tensors: Any, value: Any) -> None:
        self.builder, self._batches = builder, {}  # type: ignore[var-annotated]
        self.tensors = {
            name: _squeezed(tensor, len(axes))
            for (name, axes), tensor in zip(builder.variables.items(), tensors, strict=True)
        }
        self.parts = list(self.tensors)[: builder.n_kernel_parts]
        lengths = [] if builder.n_items is None else [builder.n_items]
        for name, axes in builder.variables.items():
            if "m" in axes and not (name in self.parts and axes == "m"):  # which may spread
                lengths.append(lengths_of(self.tensors[name])[axes.index("m") - len(axes)])
        lengths.append(lengths_of(value)[-1])
        known = [length for length in lengths if isinstance(length, int)]
        if len(set(known)) > 1:
            raise ValueError(f"A subset has {known[-1]} indicators for {known[0]} items.")
        self.n_items = (known or lengths)[0]

    def core(self, tensor: Any, ndim: int) -> Any:
        if tensor.ndim == ndim:
            return tensor
        stand_in = pt.tensor(dtype=tensor.dtype, shape=tensor.type.shape[tensor.ndim - ndim :])
        self._batches[stand_in] = tensor
        return stand_in

    def lift(self, graphs: list[Any]) -> list[Any]:
        return list(vectorize_graph(graphs, self._batches)) if self._batches else graphs

    def fitted(self, tensor: Any, axes: str) -> Any:
        """With its axes of items checked, since compiled code does not check its indices."""
        axes = axes.rjust(tensor.ndim)
        shape = [self.n_items if axis == "m" else None for axis in axes]
        pairs = zip(shape, lengths_of(tensor), strict=True)
        is_known = all(one is None or (isinstance(own, int) and one == own) for one, own in pairs)
        return tensor if is_known else pt.specify_shape(tensor, shape)

    def get(self, name: str) -> Any:
        """A numeric argument in double precision, or None if it was left out."""
        if name not in self.tensors:
            value = self.builder.constants.get(name)
            return None if value is None else pt.constant(np.asarray(value, np.float64))
        tensor, axes = self.tensors[name], self.builder.variables[name]
        if name in self.parts and axes == "m" and present_shape(tensor)[-1] == 1:
            tensor = pt.specify_broadcastable(tensor, tensor.ndim - 1) + pt.zeros(self.n_items)
        return self.core(self.fitted(tensor, axes), len(axes)).astype("float64")

    def rounding(self, name: str) -> float:
        """That of an argument's entries, if it is more than double precision's."""
        value = self.tensors[name] if name in self.tensors else self.builder.constants.get(name)
        return SINGLE_EPS if str(getattr(value, "dtype", "")) == "float32" else 0.0

    def items(self, name: str) -> tuple[Any, Any, Any] | None:
        """A list of items as a mask and as padded members, and whether it names each item once."""
        if name not in self.tensors and not len(self.builder.constants.get(name, ())):
            return None
        given = self.tensors.get(name)
        given = pt.constant(np.array(self.builder.constants[name])) if given is None else given
        if given.dtype == "bool":
            mask, is_valid = self.fitted(given, "m"), TRUE
        else:
            mask = pt.eq(given[..., None], numbered(pt.zeros(self.n_items))).any(axis=-2)
            is_valid = pt.eq(mask.sum(axis=-1), given.shape[-1])
        members = listed(mask)[0]
        members = members[0] if mask.ndim == 1 else members[numbered(mask[..., 0])]
        return self.core(mask, 1), self.core(members, 1), self.core(is_valid, 0)

    def are_fixed(self, names: Any) -> bool:
        return all(is_fixed(self.tensors[name]) for name in names if name in self.tensors)

    @cached_property
    def kernel(self) -> KernelGraph:
        builder, is_learnt = self.builder, not self.are_fixed(self.parts)
        if builder.kernel is None:
            return _constant(next(x for x in builder.constants.values() if isinstance(x, Kernel)))
        name, kind = builder.kernel
        if kind is not None:
            if kind.part_axes is Spectral.part_axes:
                return self._spectral(is_learnt)
            if kind.part_axes is LowRank.part_axes:
                return self._low_rank(is_learnt, "skew_left" in self.parts)
            return _inspected(kind.entries(*map(self.get, self.parts)), 0.0, is_learnt)
        if is_learnt:
            return _inspected(self.get(name), 2 * self.rounding(name), is_learnt)
        matrix, sizes, noise, verdict = self._prepared(partial(_cleaned, builder), name, "mm,m,,")
        return KernelGraph(Matrix(matrix), sizes, noise, verdict, may_be_skew=True)

    def _prepared(self, function: Any, name: str, results: str) -> list[Any]:
        """Of each member of a fixed argument's batch. `results` lists the axes of each result."""
        tensor, own = self.tensors[name], self.builder.variables[name]
        axes = [own, *results.split(",")]
        first, *rest = (f"({','.join(letters)})" for letters in axes)
        found = prepared(partial(_of_each, function, f"{first}->{','.join(rest)}"), [tensor])
        flat = np.flatnonzero(tensor.broadcastable[: tensor.ndim - len(own)]).tolist()
        found = [pt.specify_broadcastable(one, *flat) for one in found]
        pairs = zip(found, axes[1:], strict=True)
        return [self.core(self.fitted(one, letters), len(letters)) for one, letters in pairs]

    def _low_rank(self, is_learnt: bool, is_skew: bool) -> KernelGraph:
        left = right = self.get("features")
        twist: Callable[[Any], Any] | None = pt.as_tensor
        if is_skew:
            first, second = self.get("skew_left"), self.get("skew_right")
            widths = [part.type.shape[1] for part in (left, first, first)]
            twist = None if None in widths else partial(_swapped, widths)  # JAX must know them
            left, right = pt.join(1, left, first, second), pt.join(1, left, second, -first)
        sizes, main, diagonal = pt.square(left).sum(axis=1), None, self.tensors["diagonal"]
        is_valid = sizes.sum() < np.inf
        if not isinstance(diagonal, Constant) or diagonal.data.any():
            fits = is_finite_from_zero(main := self.get("diagonal"))
            main, is_valid = pt.where(fits, main, 0.0), is_valid & fits.all()
            sizes += main
        verdict = pt.where(is_valid, DEFINITE, INVALID)
        matrix = Matrix(left, right, main, twist)
        return KernelGraph(matrix, sizes, 0.0, verdict, is_learnt, is_skew)

    def _spectral(self, is_learnt: bool) -> KernelGraph:
        values = self.get("eigenvalues")
        is_valid = (values >= -UNSEEN * values.max()).all() & (values.max() < np.inf)
        if self.are_fixed(["eigenvectors"]):
            vectors, fits = self._prepared(_orthonormal, "eigenvectors", "mr,")
        else:
            gram = (vectors := self.get("eigenvectors")).T @ vectors
            fits = abs(gram - identity(gram)).max() <= ORTHONORMAL_SLACK
        left = vectors * pt.where(is_finite_from_zero(values), values, 0.0)
        verdict, sizes = pt.where(is_valid & fits, DEFINITE, INVALID), (left * vectors).sum(axis=1)
        return KernelGraph(Matrix(left, vectors), sizes, 0.0, verdict, is_learnt)


def _swapped(widths: list[int], columns: Any) -> Any:
    """From [F B C] to [F C -B]."""
    features, first, second = pt.split(columns, widths, n_splits=3, axis=1)
    return pt.join(1, features, second, -first)


def _inspected(matrix: Any, least_noise: float, is_learnt: bool) -> KernelGraph:
    sizes, noise, verdict, _ = primitives.inspect(matrix, NO_FLOOR)
    noise = pt.maximum(noise, least_noise) if least_noise else noise
    return KernelGraph(Matrix(matrix), sizes, noise, verdict, is_learnt, may_be_skew=True)


def _constant(kernel: Kernel) -> KernelGraph:
    """It was checked and cleaned of rounding when the model was built."""
    if isinstance(kernel, General):
        return _inspected(pt.constant(kernel.matrix), 0.0, is_learnt=False)
    is_skew, sizes = not kernel.is_definite, np.exp(kernel.log_diagonal)
    if kernel.unit.factored:
        thin = kernel.structured()
        left, main = pt.constant(thin.left), pt.constant(thin.main) if thin.main.any() else None
        matrix = Matrix(left, pt.constant(thin.right) if is_skew else left, main)
    elif 2 * (factor := kernel.factor).shape[1] <= kernel.n_items:
        matrix = Matrix(left := pt.constant(factor * np.sqrt(sizes)[:, None]), left)
    else:
        matrix = Matrix(pt.constant(kernel.to_dense()))
    return KernelGraph(matrix, pt.constant(sizes), may_be_skew=is_skew)


def _of_each(function: Any, signature: str, batch: Numbers) -> Any:
    return np.vectorize(function, signature=signature)(batch)


def _cleaned(builder: ProcessBuilder, value: Numbers) -> tuple[Floats, Floats, float, int]:
    try:
        kernel = builder.kernel_of([value])
    except NoSuchLaw:
        return np.full(value.shape, np.nan), np.ones(len(value)), 0.0, INVALID
    matrix = np.array(kernel.to_dense(), order="C")
    if isinstance(kernel, General):
        link_lapack()
        return matrix, *inspect(matrix, NO_FLOOR)[:3]
    return matrix, np.exp(kernel.log_diagonal), 0.0, DEFINITE


def _orthonormal(vectors: Numbers) -> tuple[Floats, bool]:
    try:
        return Spectral(np.ones(vectors.shape[1]), vectors).structured().left, True
    except NoSuchLaw:
        return np.zeros(vectors.shape), False
