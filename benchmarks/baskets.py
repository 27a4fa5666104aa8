"""Log-probability and gradient of a rank-20 basket model, beside plain PyTensor."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from common import compare, timed

import pymc_dpp as dpp

RANK = 20


def plain_logp(features: pt.TensorVariable, rows: np.ndarray) -> pt.TensorVariable:
    """Distinct baskets in one batch per size, so nothing is padded, and the dual normaliser."""
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    sizes, kernel = distinct.sum(axis=1), features @ features.T

    def log_det(matrices: pt.TensorVariable) -> pt.TensorVariable:
        return 2 * pt.log(pt.diagonal(pt.linalg.cholesky(matrices), axis1=-2, axis2=-1)).sum(-1)

    total = -len(rows) * log_det(pt.eye(RANK) + features.T @ features)
    for size in np.unique(sizes):
        items = np.nonzero(distinct[sizes == size])[1].reshape(-1, size)
        total += counts[sizes == size] @ log_det(kernel[items[:, :, None], items[:, None, :]])
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with baby_apparel.csv")
    table = pd.read_csv(parser.parse_args().data / "baby_apparel.csv")
    rows = dpp.to_indicators(table.groupby("basket")["item"].unique(), range(1, 101))
    possible = rows.sum(axis=1) <= RANK
    print(f"  ({(~possible).sum()} of {len(rows)} baskets exceed the rank, and are left out)")
    features, rows = pt.matrix(shape=(100, RANK)), rows[possible]
    points = np.random.default_rng(0).normal(0, 0.1, (50, 100, RANK))
    ours = pm.logp(dpp.LEnsemble.dist(dpp.kernels.LowRank(features)), rows).sum()
    results, times = [], []
    for name, logp in [("ours", ours), ("PyTensor", plain_logp(features, rows))]:
        function = pytensor.function([features], [logp, pytensor.grad(logp, features)])
        result, seconds = timed(lambda function=function: function(points[0]))
        print(f"  (first call, {name}: {seconds:.1f} s)")
        results.append(result)
        times.append(min(timed(lambda f=function: [*map(f, points)])[1] for _ in range(3)) * 20)
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    compare("log-probability and gradient", *times, "ms", lower_wins=True)


if __name__ == "__main__":
    main()
