"""The Op that counts the components of a mixture that hold data."""

from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply

from pymc_dpp._compiled.arrays import Floats, Numbers
from pymc_dpp.mixtures.rows import count_clusters
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.numba_internals import at_address
from pymc_dpp.ops.pytensor_internals import register_numba

_DIGITS = 2.0**56


class CountClusters(HostOp):
    """(rows, weights, means, covariances, nu, seed) -> how many components get a row.

    The digits of `seed`, a Normal number, start the stream that allocates the rows.
    """

    __props__ = ()
    gufunc_signature = "(n,d),(m),(m,d),(m,d,d),(),()->()"

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(x).astype("float64") for x in inputs], [pt.lscalar()])

    def compute(self, *inputs: Numbers) -> list[Any]:
        *arrays, nu, seed = inputs
        rows, weights, means, covariances = (np.array(array, order="C") for array in arrays)
        digits = int(abs(seed) * _DIGITS)
        return [count_clusters(rows, weights, means, covariances, float(nu), digits)]


@register_numba(CountClusters)
def _numba_form(op: CountClusters, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    """It runs for every draw of the trace, and a call to the host would cost more than it does."""
    arrays = [numba.types.Array(numba.float64, x.ndim, "C") for x in node.inputs[:4]]
    call, symbol = at_address(count_clusters, (*arrays, numba.float64, numba.int64))
    in_order = np.ascontiguousarray

    @numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def count(
        rows: Floats, weights: Floats, means: Floats, covariances: Floats, nu: Any, seed: Any
    ) -> Numbers:
        parts = in_order(rows), in_order(weights), in_order(means), in_order(covariances)
        return np.array(call((*parts, nu.item(), int(abs(seed.item()) * _DIGITS))))

    return count, symbol
