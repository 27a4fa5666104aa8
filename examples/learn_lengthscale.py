"""Learn how far apart chosen items keep, from subsets alone.

The items are the 150 irises of scikit-learn's data, placed by their measurements. The subsets
are simulated with a known length-scale, so that the answer can be checked.
"""

import numpy as np
import pymc as pm
from sklearn.datasets import load_iris

import pymc_dpp as dpp

TRUE_LENGTHSCALE, TRUE_SIZE = 1.2, 8


def main(draws: int = 500) -> np.ndarray:
    flowers = load_iris().data
    truth = pm.gp.cov.Matern32(4, TRUE_LENGTHSCALE)(flowers).eval()
    subsets = dpp.LEnsemble.frozen(truth, expected_size=TRUE_SIZE).sample(1000, random_seed=0)

    with pm.Model():
        kernel = pm.gp.cov.Matern32(4, pm.LogNormal("lengthscale", 0, 1))(flowers)
        size = pm.Uniform("size", 1, 30)
        observed = dpp.to_indicators(subsets, len(flowers))
        dpp.LEnsemble("chosen", kernel, expected_size=size, observed=observed)
        posterior = pm.sample(draws, tune=draws, random_seed=0).posterior

    for name, value in [("lengthscale", TRUE_LENGTHSCALE), ("size", TRUE_SIZE)]:
        low, high = np.quantile(posterior[name], [0.03, 0.97])
        print(f"{name}: 94% between {low:.2f} and {high:.2f}; the truth is {value}")
    return posterior["lengthscale"].values


if __name__ == "__main__":
    main()
