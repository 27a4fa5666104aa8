"""A mixture written by hand on slots: its speed, its starts and its calibration."""

import argparse
import time
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_dpp as dpp
from benchmarks.common import compare, compile_once, sample

KEPT = 19


def on_slots(y: Any, slots: int = 12, lengthscale: float = 1.0, log_sd: float = -1.0) -> pm.Model:
    with pm.Model() as model:
        active = dpp.LEnsemble("active", np.eye(slots), size_prior=stats.poisson(2, loc=1))
        means = dpp.GaussianKDPP("means", active, mu=[0], sigma=1.5, lengthscale=lengthscale)
        weights = pm.Gamma("weights", 1, 1, shape=slots) * active
        sd = pm.LogNormal("sd", log_sd, 0.7, shape=slots)
        pm.NormalMixture("y", weights / weights.sum(), means[:, 0], sd, observed=pm.Data("data", y))
    return model


def on_a_grid(y: Any) -> pm.Model:
    """The same prior, with the means among 70 fixed places."""
    grid = np.linspace(-4.5, 4.5, 70)
    with pm.Model() as model:
        active = dpp.LEnsemble(
            "active",
            np.exp(-((grid[:, None] - grid) ** 2) / 2),
            quality=np.sqrt(stats.norm.pdf(grid, 0, 1.5)),
            size_prior=stats.poisson(2, loc=1).pmf(np.arange(13)),
        )
        weights = pm.Gamma("weights", 1, 1, shape=70) * active
        sd = pm.LogNormal("sd", -1, 0.7, shape=70)
        pm.NormalMixture("y", weights / weights.sum(), grid, sd, observed=y)
    return model


def numbers(idata: Any) -> np.ndarray:
    return idata.posterior["active"].values.sum(axis=-1)


def standardised(y: np.ndarray) -> np.ndarray:
    return (y - y.mean()) / y.std()


def speed(draws: int) -> None:
    """Effective draws of the number of components for each CPU second of a warm `pm.sample`."""
    table = pd.read_csv(Path(__file__).parents[1] / "examples/data/galaxies.csv")
    y, rates = standardised(table.iloc[:, 0].to_numpy(float)), []
    for name, model in ("slots", on_slots(y)), ("grid", on_a_grid(y)):
        compile_once(name, model)
        started = time.process_time()
        k = numbers(sample(model, draws, chains=8)[0])
        seconds, ess = time.process_time() - started, float(az.ess(k * 1.0, method="mean"))
        print(f"  ({name}: ESS {ess:.0f} in {seconds:.1f} s; mean number {k.mean():.2f})")
        rates.append(ess / seconds)
    compare("Galaxies, slots against 70 grid means", *rates, "ESS a second")


def starts(draws: int) -> None:
    """Two chains from 1 component and two from 15, under the defaults of `pm.sample`."""
    rng = np.random.default_rng(0)
    sizes, sds = [200, 100, 50, 30, 20], [1, 0.5, 1.5, 0.3, 0.7]
    designs = {
        "8 clusters, 6 sd apart": rng.normal(6 * np.arange(8).repeat(50)),
        "5 uneven clusters": rng.normal(
            np.repeat([0, 4, 10, 15, 19], sizes), np.repeat(sds, sizes)
        ),
    }
    initvals = [{"active": (np.arange(20) < k) * 1} for k in (1, 1, 15, 15)]
    for name, y in designs.items():
        model = on_slots(standardised(y), 20, lengthscale=0.3, log_sd=-2)
        started = time.process_time()
        idata, _ = sample(model, draws, chains=4, initvals=initvals)
        k, seconds = numbers(idata) * 1.0, time.process_time() - started
        ends = [f"{half.mean():.3f} ± {float(az.mcse(half)):.3f}" for half in (k[:2], k[2:])]
        print(f"{name}: mean number {ends[0]} from 1, {ends[1]} from 15 ({seconds:.0f} s)")
        dpp.diagnose(idata)


def ranks(model: pm.Model, step: Any, runs: int, thinning: int = 2) -> dict[str, np.ndarray]:
    """Simulation-based calibration of a model like `on_slots`. Ties are broken at random."""
    rng, found = np.random.default_rng(0), {}
    variables = [model[name] for name in ("active", "means", "weights", "sd", "y")]
    simulated = pm.draw(variables, runs, random_seed=rng, mode="FAST_COMPILE")

    def features(active: Any, means: Any, weights: Any, sd: Any, y: Any) -> dict[str, Any]:
        shares = weights * active / (weights * active).sum(axis=-1, keepdims=True)
        densities = stats.norm.pdf(y[:, None, None], means[..., 0], sd)
        return {
            "number": active.sum(axis=-1),
            "greatest mean": np.where(active, means[..., 0], -np.inf).max(axis=-1),
            "greatest weight": shares.max(axis=-1),
            "least sd": np.where(active, sd, np.inf).min(axis=-1),
            "log-likelihood": np.log((shares * densities).sum(axis=-1)).sum(axis=0),
        }

    for *truth, y in zip(*simulated, strict=True):
        pm.set_data({"data": y}, model=model)
        step.setup_chain(rng, 100, KEPT * thinning)
        # From the truth a stuck chain would pass for a right one, so it starts elsewhere.
        point = {"active": np.eye(len(truth[0]), dtype=int)[0], "means": 0 * truth[1]}
        point |= {"weights_log__": 0 * truth[2], "sd_log__": 0 * truth[3]}
        points = [point := step.step(point)[0] for _ in range(100 + KEPT * thinning)]
        kept = [[one[key] for one in points[100::thinning]] for key in point]
        draws = features(np.array(kept[0]), np.array(kept[1]), *np.exp(kept[2:]), y)
        for name, [true] in features(*(value[None] for value in truth), y).items():
            rank = (draws[name] < true).sum() + rng.random() * ((draws[name] == true).sum() + 1)
            found.setdefault(name, []).append(rank / (KEPT + 1))
    return {name: np.array(values) for name, values in found.items()}


def calibration(runs: int) -> None:
    with on_slots(np.zeros(30)) as model:
        step = dpp.BirthDeath(moves=500)
    for name, values in ranks(model, step, runs).items():
        print(f"{name}: Kolmogorov-Smirnov p = {stats.kstest(values, 'uniform').pvalue:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "starts", "calibration"])
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()
    for part in options.parts:
        run = {"speed": speed, "starts": starts, "calibration": calibration}[part]
        run(options.runs if run is calibration else options.draws)
