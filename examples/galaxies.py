"""A mixture for 82 galaxy velocities, with repulsive means and with independent ones.

Both priors give a mean taken at random the same centre and spread. Independent means are sorted
too, so that the repulsion is all that differs.
"""

import argparse
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_dpp as dpp

COMPONENTS, CENTRE, SPREAD = 6, 21.0, 8.0


def independent_means():
    start = np.linspace(CENTRE - SPREAD, CENTRE + SPREAD, COMPONENTS)
    ordered = pm.distributions.transforms.ordered
    return pm.Normal("means", CENTRE, SPREAD, shape=COMPONENTS, transform=ordered, initval=start)


def repulsive_means():
    return dpp.HermiteEnsemble("means", COMPONENTS, beta=2, mu=CENTRE, spread=SPREAD)


def fit(make_means, velocities, draws):
    with pm.Model():
        weights = pm.Dirichlet("weights", np.ones(COMPONENTS))
        sigma = pm.LogNormal("sigma", 0, 0.5)
        pm.NormalMixture("velocity", weights, make_means(), sigma, observed=velocities)
        idata = pm.sample(
            draws, tune=draws, chains=4, cores=1, target_accept=0.95, random_seed=1, quiet=True
        )
    return idata


def report(name, idata):
    closest = np.diff(idata.posterior["means"]).min(axis=-1)
    merged = (closest < idata.posterior["sigma"].values).mean()
    print(
        f"{name}: the closest two means are {np.median(closest):.2f} apart, and within one sigma "
        f"in {merged:.0%} of draws. Largest R-hat {float(az.rhat(idata)['means'].max()):.2f}."
    )


def draw(column, name, idata, velocities):
    posterior = az.extract(idata, var_names=["means", "weights", "sigma"])
    means, weights, sigma = (posterior[key].values for key in ("means", "weights", "sigma"))
    grid = np.linspace(5, 38, 200)
    density = (weights * stats.norm.pdf(grid[:, None, None], means, sigma)).sum(axis=1)
    column[0].hist(velocities, bins=40, density=True, color="0.8")
    column[0].fill_between(grid, *np.quantile(density, [0.05, 0.95], axis=1), alpha=0.3)
    column[0].plot(grid, density.mean(axis=1))
    column[0].set(title=name, ylabel="density of galaxies")
    for mean in means:
        column[1].hist(mean, bins=grid, density=True, alpha=0.6)
    column[1].set(xlabel="velocity (1,000 km/s)", ylabel="posterior of each mean")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--output", type=Path, default=Path("galaxies.png"))
    options = parser.parse_args(arguments)
    velocities = pd.read_csv(Path(__file__).parent / "data/galaxies.csv")["velocity"].values / 1000
    priors = {"Independent means": independent_means, "HermiteEnsemble": repulsive_means}
    figure, axes = plt.subplots(
        2, 2, figsize=(11, 6), sharex=True, sharey="row", layout="constrained"
    )
    fits = {name: fit(make_means, velocities, options.draws) for name, make_means in priors.items()}
    for column, (name, idata) in zip(axes.T, fits.items(), strict=True):
        report(name, idata)
        draw(column, name, idata, velocities)
    figure.savefig(options.output, dpi=110)
    plt.close(figure)
    print(f"Saved {options.output}")
    return fits


if __name__ == "__main__":
    main()
