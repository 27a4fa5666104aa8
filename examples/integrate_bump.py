"""Variance against the number of nodes, for a smooth bump on [-1, 1]ᵈ (Gautier 2020, §4.5).

Both DPP estimators run beside plain Monte Carlo and scrambled Sobol points. All four integrate
against the same weight, ∏ (1 - x²)^(-1/2), and evaluate the bump equally often.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import qmc

import pymc_dpp as dpp


def bump(x):
    return np.exp(-1 / (0.95 - x**2).clip(1e-3)).prod(axis=-1)


def from_cube(cubes):
    """The cosine of a uniform angle follows the weight, whose mass is πᵈ."""
    return bump(np.cos(np.pi * cubes)).mean(axis=-1) * np.pi ** cubes.shape[-1]


def variances(n, dimension, repeats, rng):
    process = dpp.MultivariateJacobiEnsemble.frozen(n, [-0.5] * dimension, [-0.5] * dimension)
    options = {"repeats": repeats, "random_seed": rng, "progressbar": False}
    sobol = np.array([qmc.Sobol(dimension, seed=rng).random(n) for _ in range(repeats)])
    estimates = {
        "Monte Carlo": from_cube(rng.random((repeats, n, dimension))),
        "Bardenet–Hardy": dpp.integrate(bump, process, estimator="bh", **options).estimates,
        "Ermakov–Zolotukhin": dpp.integrate(bump, process, estimator="ez", **options).estimates,
        "Scrambled Sobol": from_cube(sobol),
    }
    return {name: values.var(ddof=1) for name, values in estimates.items()}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--doublings", type=int, default=5, help="of the first size, 16")
    parser.add_argument("--output", type=Path, default=Path("integrate_bump.png"))
    options = parser.parse_args(arguments)
    sizes, rng, results = 16 * 2 ** np.arange(options.doublings + 1), np.random.default_rng(1), {}
    figure, axes = plt.subplots(1, 3, figsize=(13, 5), layout="constrained")
    for dimension, panel in enumerate(axes, 1):
        rows = [variances(n, dimension, options.repeats, rng) for n in sizes]
        for name in rows[0]:
            curve = [row[name] for row in rows]
            slope = np.polyfit(np.log(sizes), np.log(curve), 1)[0]
            panel.loglog(sizes, curve, "o-", label=f"{name}, slope {slope:.2f}")
            print(f"d = {dimension}, {name}: slope {slope:.2f}, last variance {curve[-1]:.2g}")
        print(f"  At n = {sizes[-1]} the winner is {min(rows[-1], key=rows[-1].get)}.")
        panel.set(title=f"d = {dimension}", xlabel="nodes", ylabel="variance of one estimate")
        panel.set_xticks(sizes, sizes)
        panel.minorticks_off()
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2))
        results[dimension] = rows[-1]
    figure.savefig(options.output, dpi=110)
    plt.close(figure)
    print(f"Saved {options.output}")
    return results


if __name__ == "__main__":
    main()
