"""A gradient with respect to a kernel's matrix, which need not be formed."""

from typing import Any, NamedTuple

from pymc_dpp.linalg.arrays import Floats
from pymc_dpp.linalg.structured import Structured


class KernelGradient(NamedTuple):
    """`observed` + `expected`: the subsets' part, dense or sparse, and the normaliser's."""

    observed: Any
    expected: Structured

    def times(self, thin: Floats) -> Floats:
        return self.observed @ thin + self.expected.times(thin).real

    def diagonal(self) -> Floats:
        return self.observed.diagonal() + self.expected.diagonal().real

    def to_dense(self) -> Floats:
        return self.observed + self.expected.block().real
