"""A mixture in the plane with more components than clusters, with repulsive means and without.

Independent means let two components share a cluster. Repulsive ones do so less often.
"""

import argparse
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_dpp as dpp

COMPONENTS, SPREAD = 5, 3.0
CENTRES = np.array([[-3.0, -2.0], [3.0, -2.0], [0.0, 3.0]])


def independent_means():
    return pm.Normal("means", 0, SPREAD, shape=(COMPONENTS, 2))


def repulsive_means():
    return dpp.GaussianKDPP("means", COMPONENTS, mu=[0, 0], sigma=SPREAD, lengthscale=3)


def fit(make_means, data, draws):
    with pm.Model():
        weights = pm.Dirichlet("weights", np.ones(COMPONENTS))
        components = pm.Normal.dist(make_means(), pm.LogNormal("sigma", 0, 0.5))
        terms = pm.math.log(weights) + pm.logp(components, data[:, None]).sum(axis=-1)
        pm.Potential("data", pm.math.logsumexp(terms, axis=1))
        # Components swap labels, so only summaries that ignore the labels can converge.
        options = {"compute_convergence_checks": False, "quiet": True, "random_seed": 1}
        idata = pm.sample(draws, tune=draws, chains=4, cores=1, target_accept=0.9, **options)
    posterior = az.extract(idata, var_names=["means", "weights"]).transpose("sample", ...)
    return posterior["means"].values, posterior["weights"].values


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--output", type=Path, default=Path("repulsive_mixture.png"))
    options = parser.parse_args(arguments)
    data = np.random.default_rng(1).normal(CENTRES.repeat(40, axis=0), 0.8)
    priors, shares = {"Independent means": independent_means, "GaussianKDPP": repulsive_means}, {}
    figure, axes = plt.subplots(2, 2, figsize=(9, 7), height_ratios=[3, 1], layout="constrained")
    for (plane, bars), (name, make_means) in zip(axes.T, priors.items(), strict=True):
        means, weights = fit(make_means, data, options.draws)
        used = weights > 0.05
        chances = np.bincount(used.sum(axis=1), minlength=COMPONENTS + 1) / len(used)
        shares[name] = chances[len(CENTRES)]
        print(f"{name}: exactly three weights pass 5% in {shares[name]:.0%} of draws.")
        plane.plot(*means[~used].T, ".", color="C1", alpha=0.3, markersize=2, label="spare means")
        plane.plot(*means[used].T, ".", color="C0", alpha=0.3, markersize=2, label="means in use")
        plane.plot(*data.T, "k+", markersize=4, label="data")
        plane.set(title=name, xlim=(-9, 9), ylim=(-9, 9), aspect="equal")
        bars.bar(range(COMPONENTS + 1), chances)
        bars.set(xlabel="components with a weight above 5%", ylabel="posterior", ylim=(0, 1))
    axes[0, 0].legend(markerscale=3)
    figure.savefig(options.output, dpi=110)
    plt.close(figure)
    print(f"Saved {options.output}")
    return shares


if __name__ == "__main__":
    main()
