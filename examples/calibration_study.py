"""Simulation-based calibration (Talts et al. 2018) of a whole model.

It has a random length-scale, a subset, a slab and Poisson counts. If the sampler is exact, the
rank of each true value among the posterior draws is uniform.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import stats

import pymc_dpp as dpp

POSITIONS = np.linspace(0, 1, 6)[:, None]
X = np.random.default_rng(0).normal(size=(20, 6)) / 2
KEPT, THINNING = 19, 4


def build() -> pm.Model:
    with pm.Model() as model:
        kernel = pm.gp.cov.Matern32(1, pm.LogNormal("lengthscale", -1, 1))(POSITIONS)
        beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", kernel, scale=2), sigma=0.8)
        pm.Poisson("y", pt.exp(X @ beta), observed=pm.Data("counts", np.zeros(20, dtype=int)))
    return model


def features(draws: xr.DataTree, counts: np.ndarray) -> dict[str, np.ndarray]:
    """The log-likelihood ties the parameters to the data, so it sees errors that they hide."""
    beta, subset = draws["beta"].values[0], draws["s"].values[0]
    return {
        "lengthscale": draws["lengthscale"].values[0],
        "size": subset.sum(axis=-1),
        "neighbours": (subset[:, 1:] * subset[:, :-1]).sum(axis=-1),
        "first coefficient": beta[:, 0],
        "log-likelihood": stats.poisson.logpmf(counts, np.exp(beta @ X.T)).sum(axis=-1),
    }


def ranks(runs: int, seed: int | np.random.SeedSequence = 0) -> dict[str, np.ndarray]:
    """Ties are broken at random, and each rank is spread over its share of (0, 1)."""
    rng, found = np.random.default_rng(seed), {}
    with build() as model:
        prior = pm.sample_prior_predictive(runs, random_seed=rng)
        simulated = prior.prior_predictive["y"].values[0]
        truths = features(prior.prior, simulated)
        steps = [dpp.AddDeleteSwap(), pm.NUTS([model["lengthscale"]])]
        for run, counts in enumerate(simulated):
            pm.set_data({"counts": counts})
            options = {"tune": 60, "chains": 1, "quiet": True, "compute_convergence_checks": False}
            posterior = pm.sample(KEPT * THINNING, step=steps, random_seed=rng, **options).posterior
            for name, draws in features(posterior, counts).items():
                draws, truth = draws[::THINNING], truths[name][run]
                rank = (draws < truth).sum() + rng.random() * ((draws == truth).sum() + 1)
                found.setdefault(name, []).append(rank / (KEPT + 1))
    return {name: np.array(values) for name, values in found.items()}


def report(found: dict[str, np.ndarray]) -> None:
    for name, values in found.items():
        print(f"{name}: Kolmogorov-Smirnov p = {stats.kstest(values, 'uniform').pvalue:.3f}")
