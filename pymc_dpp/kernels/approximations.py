"""Low-rank stand-ins for a kernel. A DPP on one has *another law*, and at most `rank` items."""

from typing import Any

import numpy as np
import scipy

from pymc_dpp._checks.inputs import (
    agreed_labels,
    as_count,
    as_floats,
    as_vector,
    item_labels,
    labels_of,
)
from pymc_dpp._checks.tolerances import SINGULAR
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.kernels.convert import as_kernel
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.linalg.picks import partial_cholesky


def nystrom(kernel: Any, rank: int, *, random_seed: Any = None) -> LowRank:
    """Interpolate a kernel from `rank` items, each drawn where the others explain it least.

    It reads `rank` rows, so it suits a `Lazy` kernel. The result lies below the kernel, so subsets
    get smaller.

    Parameters
    ----------
    kernel : kernel
        Real and symmetric.
    rank : int
        The most features. There are fewer if they already explain the kernel.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> nystrom([[1, 2], [2, 4]], rank=1).to_dense()
    array([[1., 2.],
           [2., 4.]])

    References
    ----------
    Chen, Y., Epperly, E. N., Tropp, J. A. and Webber, R. J. (2022). Randomly pivoted Cholesky:
    practical approximation of a kernel matrix with few entry evaluations. arXiv:2207.06503.
    """
    kernel, rank = as_kernel(kernel, "kernel"), as_count(rank, "rank")
    if not kernel.is_definite:
        raise ValueError("`kernel` must be real and symmetric.")
    rng, diagonal = np.random.default_rng(random_seed), np.exp(kernel.log_diagonal)
    ones, rank = np.sign(diagonal), min(rank, kernel.n_items)
    _, rows, _ = next(partial_cholesky(rng, ones, kernel.unit.row, diagonal, rank, SINGULAR))
    return _labelled(rows.T * np.sqrt(diagonal)[:, None], kernel.labels)


def random_fourier(points: Any, lengthscale: Any, rank: int, *, random_seed: Any = None) -> LowRank:
    """Random features for exp(-‖x - y‖² / 2 lengthscale²).

    Entries are unbiased, with errors of about 1/√rank.

    Parameters
    ----------
    points : array or DataFrame of shape (M, d) or (M,)
    lengthscale : float, or array of shape (d,)
    rank : int
        The number of features.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> random_fourier([[0], [1]], 1, rank=100_000, random_seed=0).to_dense().round(1)
    array([[1. , 0.6],
           [0.6, 1. ]])

    References
    ----------
    Rahimi, A. and Recht, B. (2007). Random features for large-scale kernel machines. Advances in
    Neural Information Processing Systems 20.
    """
    rows, scales = as_floats(points, "points"), as_floats(as_vector(lengthscale), "lengthscale")
    rows, rank = rows.reshape(len(rows), -1), as_count(rank, "rank")
    if scales.shape not in ((), rows.shape[1:]) or not (scales > 0).all():
        raise ValueError("`lengthscale` must be positive: one number, or one per column.")
    if np.ndim(points) == 2:
        columns = {"the columns of `points`": labels_of(points, 1)}
        agreed_labels(columns | {"`lengthscale`": labels_of(lengthscale, 0)})
    rng = np.random.default_rng(random_seed)
    # Features come in pairs a quarter-turn apart, which makes the diagonal exact.
    frequencies = rng.standard_normal((rows.shape[1], -(-rank // 2))).repeat(2, axis=1)[:, :rank]
    phases = rng.uniform(0, 2 * np.pi, -(-rank // 2)).repeat(2)[:rank] + np.arange(rank) * np.pi / 2
    features = ((rows - rows.mean(axis=0)) / scales) @ frequencies
    features += phases
    np.cos(features, out=features)
    features *= np.sqrt(2 / rank)
    return _labelled(features, item_labels(points, 0, "points"))


def random_projection(features: Any, rank: int, *, random_seed: Any = None) -> LowRank:
    """Project many features onto `rank` Gaussian directions (Gillenwater, Kulesza and Taskar 2012).

    Entries of F Fᵀ are unbiased. Volumes are kept for subsets much smaller than `rank`.
    Sparse features are never made dense.

    Parameters
    ----------
    features : array, DataFrame or sparse matrix of shape (M, r)
    rank : int
        The number of directions.
    random_seed : int or Generator, optional

    Examples
    --------
    >>> random_projection(np.eye(3), rank=100_000, random_seed=0).to_dense().diagonal().round(1)
    array([1., 1., 1.])

    References
    ----------
    Gautier, G. (2020). On sampling determinantal point processes. PhD thesis,
    section 3.1.
    """
    rank = as_count(rank, "rank")
    if scipy.sparse.issparse(features) and features.ndim == 2:
        rows = scipy.sparse.csr_array(features)
        as_floats(rows.data, "features.data")
    else:
        rows = as_floats(features, "features", ndim=2)
    directions = np.random.default_rng(random_seed).normal(0, rank**-0.5, (rows.shape[1], rank))
    return _labelled(rows @ directions, item_labels(features, 0, "features"))


def _labelled(features: Floats, labels: Any) -> LowRank:
    kernel = LowRank.adopting(np.ascontiguousarray(features))
    kernel.labels = labels
    return kernel
