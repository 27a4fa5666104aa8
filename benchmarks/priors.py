"""When does a repulsive prior help? Simulated regressions, beside an independent prior.

Every prior sees the same data sets, so differences between priors are paired.
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from common import sample

import pymc_dpp as dpp

N_ROWS, N_ITEMS, R_SQUARED = 50, 32, 0.7
ITEMS = np.arange(N_ITEMS)
SPREAD = ITEMS[4::8]


class Design(NamedTuple):
    correlation: np.ndarray
    true_items: np.ndarray


def blocks(within: float) -> np.ndarray:
    """Eight blocks of four predictors."""
    return np.kron(np.eye(8), within + (1 - within) * np.eye(4))


SMOOTH = 0.999 * np.exp(-((ITEMS[:, None] - ITEMS) ** 2) / (2 * 4**2)) + 0.001 * np.eye(N_ITEMS)
DESIGNS = {
    "unrelated": Design(np.eye(N_ITEMS), SPREAD),
    "near-copies": Design(blocks(0.95), SPREAD),
    "cluster": Design(blocks(0.8), ITEMS[:4]),
    "spectrum": Design(SMOOTH, SPREAD),
}


def simulate(design: Design, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and the true coefficients, which are equal. The noise has variance 1."""
    beta = np.isin(ITEMS, design.true_items).astype(float)
    beta *= np.sqrt(R_SQUARED / (1 - R_SQUARED) / (beta @ design.correlation @ beta))
    X = rng.multivariate_normal(np.zeros(N_ITEMS), design.correlation, N_ROWS, method="cholesky")
    return X, X @ beta + rng.normal(size=N_ROWS), beta


def score(design: Design, seed: int, repulsion: float, expected_size: float) -> dict[str, float]:
    X, y, beta = simulate(design, np.random.default_rng(seed))
    with pm.Model() as model:
        kernel = dpp.kernels.correlation(X, repulsion)
        selected = dpp.LEnsemble("selected", kernel, expected_size=expected_size)
        dpp.LinearRegression("y", X, selected, observed=y)
    step = dpp.AddDeleteSwap(model=model, moves=1000)
    posterior = sample(model, 500, tune=100, chains=1, random_seed=seed, step=step)[0].posterior
    draws = posterior["selected"].values[0]
    mean = posterior.mean(("chain", "draw"))
    miss = mean["y_coefficients"].values - beta
    alike = np.triu(design.correlation > 0.75, 1)
    return {
        "size": draws.sum(axis=1).mean(),
        "redundancy": ((draws @ alike) * draws).sum(axis=1).mean(),
        "recovery": draws[:, design.true_items].sum(axis=1).mean(),
        # The mean over all new rows, which is known exactly, less the noise.
        "error": miss @ design.correlation @ miss + float(mean["y_intercept"]) ** 2,
    }


def with_errors(scores: pd.DataFrame) -> str:
    digits = {name: 3 if name == "error" else 2 for name in scores}
    return " | ".join(
        f"{scores[name].mean():.{d}f} ± {scores[name].sem():.{d}f}" for name, d in digits.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--sizes", nargs="+", type=float, default=[2, 4, 12], help="expected")
    parser.add_argument("--repeats", type=int, default=50, help="data sets of each design")
    options = parser.parse_args()
    print("| Design | Expected size | Prior | Size | Redundancy | Recovery | Error |")
    for name in options.designs:
        for size in options.sizes:
            independent, repulsive = (
                pd.DataFrame(
                    score(DESIGNS[name], seed, repulsion, size) for seed in range(options.repeats)
                )
                for repulsion in (0.0, 1.0)
            )
            rows = {"independent": independent, "repulsive": repulsive}
            for prior, scores in (rows | {"difference": repulsive - independent}).items():
                print(f"| {name} | {size:g} | {prior} | {with_errors(scores)} |", flush=True)


if __name__ == "__main__":
    main()
