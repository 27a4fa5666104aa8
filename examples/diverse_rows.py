"""Pick ten of scikit-learn's 1,797 handwritten digits that differ from each other.

The kernel sees pixels only. The labels then tell how many different digits each pick holds.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import pymc_dpp as dpp


def main(picks: int = 500) -> tuple[float, float]:
    pixels, digits = load_digits(return_X_y=True)
    kernel = dpp.kernels.Lazy(lambda a, b: np.exp(-cdist(a, b, "sqeuclidean") / 10_000), pixels)
    process, rng = dpp.KDPP.frozen(kernel, k=10), np.random.default_rng(0)
    diverse = np.mean([len(set(digits[rows])) for rows in process.sample(picks, random_seed=rng)])
    uniform = np.mean([len(set(rng.choice(digits, 10, replace=False))) for _ in range(picks)])
    print(f"Different digits among ten rows: {diverse:.2f} by a k-DPP, {uniform:.2f} uniformly.")
    print(f"The greedy mode holds the digits {sorted(digits[process.greedy_mode()].tolist())}.")
    return diverse, uniform


if __name__ == "__main__":
    main()
