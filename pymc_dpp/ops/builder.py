"""A frozen class with some of its arguments left to a graph."""

import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pymc_dpp._compiled.arrays import Ints, Numbers
from pymc_dpp._compiled.memo import Memo
from pymc_dpp.finite.processes.base import FiniteProcess
from pymc_dpp.finite.processes.ensembles import EnsembleProcess, solver_for
from pymc_dpp.finite.solvers.spectral import SMALL, LazySolver
from pymc_dpp.kernels.base import Kernel
from pymc_dpp.kernels.convert import as_kernel

type Selector = tuple[int | slice, ...]


class ProcessBuilder:
    """Builds the frozen process for the graph's values, and reuses it while they stay the same.

    Parameters
    ----------
    constants : the arguments that never change. A constant kernel is factorised once.
    variables : the axes of each other argument, in the order of the graph's inputs.
    kernel : if the kernel varies, its argument's name and its class (None for a plain matrix).
        Its parts come first among the variables.
    """

    def __init__(
        self,
        frozen: type[FiniteProcess],
        constants: dict[str, Any],
        variables: dict[str, str],
        kernel: tuple[str, type[Kernel] | None] | None,
    ) -> None:
        self.frozen, self.constants, self.variables = frozen, constants, variables
        self.kernel = kernel
        self.n_items: int | None = None
        self.name: str | None = None
        """That of its variable in a model."""
        self.labels: Any = None
        self.size: int | None = None
        """The size of every subset, if that is known when the model is built."""
        self.start = Start()
        self._kernels: dict[Any, Memo[Kernel]] = defaultdict(Memo)
        self._processes: dict[Any, Memo[FiniteProcess]] = defaultdict(Memo)

    def __repr__(self) -> str:
        return f"{self.frozen.__name__}({', '.join(self.variables)})"

    @property
    def n_kernel_parts(self) -> int:
        if self.kernel is None:
            return 0
        kind = self.kernel[1]
        return 1 if kind is None else len(kind.part_axes.keys() & self.variables.keys())

    @property
    def has_costly_normaliser(self) -> bool:
        return issubclass(self.frozen, EnsembleProcess) and any(
            isinstance(kernel, Kernel)
            and solver_for(kernel) is LazySolver
            and kernel.n_items > SMALL
            for kernel in self.constants.values()
        )

    @property
    def discrete(self) -> set[str]:
        """The variables that have no gradient: the size, and lists of items."""
        names = list(self.variables)[self.n_kernel_parts :]
        return {name for name in names if name == "k" or self.variables[name] == "i"}

    def batch_shape(self, values: Sequence[Numbers]) -> tuple[int, ...]:
        pairs = zip(values, self.variables.values(), strict=True)
        return np.broadcast_shapes(*(v.shape[: v.ndim - len(axes)] for v, axes in pairs))

    def groups(self, values: Sequence[Numbers], ndim: int) -> Iterator[tuple[Selector, Selector]]:
        """Each index among the arguments' batches, with the part of a result that it covers."""
        batch = self.batch_shape(values) if values else ()
        batch = (1,) * (ndim - len(batch)) + batch
        for index in np.ndindex(batch):
            yield (
                index,
                tuple(i if n > 1 else slice(None) for i, n in zip(index, batch, strict=True)),
            )

    def positions(self, values: Sequence[Numbers], index: Selector) -> list[Selector]:
        """Where each argument holds its value for a batch index, under broadcasting."""
        positions = []
        for value, axes in zip(values, self.variables.values(), strict=True):
            batch = value.shape[: value.ndim - len(axes)]
            own = index[len(index) - len(batch) :]
            positions.append(tuple(i if n > 1 else 0 for i, n in zip(own, batch, strict=True)))
        return positions

    def kernel_of(self, parts: Sequence[Numbers], keys: Sequence[Any] = ()) -> Kernel:
        """One is kept for each of the `keys`, which are the parts' places in their batches."""
        assert self.kernel is not None
        (name, kind), definite = self.kernel, self.frozen.needs_definite_kernel
        return self._kernels[tuple(keys) or ((),) * len(parts)].get(
            parts, lambda: kind.from_parts(*parts) if kind else as_kernel(parts[0], name, definite)
        )

    def process(self, values: Sequence[Numbers], index: Selector = ()) -> FiniteProcess:
        """Raises `NoSuchLaw` where the values define no law."""
        positions = self.positions(values, index)
        cores = [value[position] for value, position in zip(values, positions, strict=True)]
        keys = [np.trim_zeros(position, "f") if any(position) else () for position in positions]
        parts = self.n_kernel_parts

        def build() -> FiniteProcess:
            kernel = self.kernel_of(cores[:parts], keys[:parts]) if parts else None
            return self.frozen(**self.arguments(cores, kernel))

        return self._processes[tuple(keys)].get(cores, build)

    def arguments(self, values: Sequence[Any], kernel: Kernel | None = None) -> dict[str, Any]:
        """The law's own, from values or tensors for the variables. Their kernel may be given."""
        parts = self.n_kernel_parts
        arguments = self.constants | dict(list(zip(self.variables, values, strict=True))[parts:])
        if self.kernel is not None:
            name, kind = self.kernel
            arguments[name] = kernel or (kind.from_parts(*values[:parts]) if kind else values[0])
        return arguments


class Start:
    """Chains begin at a draw from the prior, so that they begin apart.

    `requirements` are what the subset's dependants need of it, such as full rank.
    """

    def __init__(self) -> None:
        self.requirements: list[Callable[[Ints], bool]] = []
        self._offered: deque[int] = deque(maxlen=2**16)

    def offer(self, process: FiniteProcess, rng: np.random.Generator) -> Ints:
        """A draw, thinned until it meets the requirements. Failing that, the step searches."""
        density = process.density
        subset = process.start(rng)
        for _ in range(500):
            if not density.allows(subset):
                subset = process.start(rng)
            elif all(meets(subset) for meets in self.requirements):
                break
            elif len(subset) > density.smallest:
                subset = np.union1d(subset[rng.random(len(subset)) < 0.5], density.include)
            else:
                subset = process.start(rng)
        self._offered.append(zlib.crc32(subset.tobytes()))
        return subset

    def was_offered(self, subset: Ints) -> bool:
        """PyMC does not tell a step whether its start is a default or the user's `initvals`."""
        return zlib.crc32(subset.tobytes()) in self._offered
