"""Least squares from as few rows as there are coefficients.

Under the projection DPP of the design, the exact fit through the drawn rows is on average the fit
to all rows, whatever the response. So fits can be averaged. Under uniform rows it is not.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import pymc_dpp as dpp


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20_000)
    parser.add_argument("--output", type=Path, default=Path("volume_sampling.png"))
    options = parser.parse_args(arguments)
    X, y = load_diabetes(return_X_y=True)
    X, rng = np.column_stack([np.ones(len(X)), X]), np.random.default_rng(1)
    full, [least], *_ = np.linalg.lstsq(X, y)
    subsets = {
        "Uniform rows": [rng.choice(len(X), X.shape[1], False) for _ in range(options.draws)],
        "ProjectionDPP": dpp.ProjectionDPP.frozen(X).sample(options.draws, random_seed=rng),
    }
    figure, panel = plt.subplots(figsize=(7, 4.5), layout="constrained")
    counts, results = np.arange(1, options.draws + 1), {}
    for name, rows in subsets.items():
        fits = np.array([np.linalg.lstsq(X[subset], y[subset])[0] for subset in rows])
        errors = fits.cumsum(axis=0) / counts[:, None] - full
        excess = (errors @ (X.T @ X) * errors).sum(axis=1) / least
        results[name] = excess[-1]
        print(f"{name}: the mean fit has {1 + excess[-1]:.5g} times the least squared error.")
        panel.loglog(counts, excess, label=name)
    panel.loglog(counts, X.shape[1] / counts, "k--", label="expected under the DPP, at most")
    panel.set(xlabel="fits averaged, of 11 rows each", ylabel="excess over the least squared error")
    panel.legend()
    figure.savefig(options.output, dpi=110)
    plt.close(figure)
    print(f"Saved {options.output}")
    return results


if __name__ == "__main__":
    main()
