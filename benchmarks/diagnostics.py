"""`summary` beside `az.summary`, and how often `diagnose` is wrong over many seeded runs."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from common import compare, diabetes64, sample, tecator, timed
from selection import model_of

import pymc_dpp as dpp


def against_arviz(folder: Path) -> None:
    table = pd.read_csv(folder / "riboflavin.csv")
    X = table.drop(columns="y")
    trace, _ = sample(
        model_of(X, table["y"], dpp.kernels.correlation(X), expected_size=5), chains=4
    )
    _, ours = timed(lambda: dpp.summary(trace))
    for names in (["s"], ["s", "y_coefficients"]):
        with np.errstate(all="ignore"):
            _, peer = timed(lambda names=names: az.summary(trace, var_names=names))
        compare(f"summary on riboflavin, az.summary of {names}", ours, peer, "s", lower_wins=True)


def sparse_signal(n_items: int, k: int | None) -> pm.Model:
    """Three predictors are always in. The rest are rare, or under a KDPP always out."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, n_items))
    with pm.Model() as model:
        L = dpp.kernels.correlation(X)
        subset = dpp.LEnsemble("s", L, expected_size=3) if k is None else dpp.KDPP("s", L, k)
        dpp.LinearRegression("y", X, subset, observed=X[:, :3] @ [3, 3, 3] + rng.normal(size=100))
    return model


def two_wells(depth: float) -> pm.Model:
    """All members in one half of the items, or all in the other."""
    with pm.Model() as model:
        subset = dpp.KDPP("s", np.eye(24), 12)
        pm.Potential("wells", depth * (subset[:12].sum() - 6) ** 2)
    return model


def alarms(name: str, model: pm.Model, truth: Any, runs: int, **options: Any) -> None:
    """A run is off if an inclusion probability misses `truth` by more than 0.1."""
    raised, wrong, unseen, kinds = 0, 0, 0, Counter[str]()
    with model:
        step = options.pop("step")(moves=options.pop("moves", None))
    for seed in range(runs):
        trace, _ = sample(model, **{"chains": 4, "random_seed": seed, "step": step} | options)
        alarm, details = dpp.diagnose(trace, show_diagnostics=False, return_diagnostics=True)
        off = np.abs(dpp.summary(trace)["inclusion"].sort_index() - truth).max() > 0.1
        raised, wrong, unseen = raised + alarm, wrong + off, unseen + (off and not alarm)
        kinds.update(list(details["subsets"]["s"]) or ["ArviZ's"] * alarm)
    print(f"{name}: {raised} alarms, {dict(kinds)}; {wrong} off, {unseen} unseen", flush=True)


def long_run(model: pm.Model) -> Any:
    return (
        sample(model, 5000, chains=4, random_seed=10**6)[0].posterior["s"].mean(axis=(0, 1)).values
    )


def error_rates(runs: int) -> None:
    varying, fixed = {"step": dpp.AddDeleteSwap}, {"step": dpp.BasisExchange}
    tables = {"Tecator": tecator(), "diabetes64": diabetes64()}
    models = {name: model_of(X, y, X.corr(), expected_size=5) for name, (X, y) in tables.items()}
    models["300 predictors, 3 sure"] = sparse_signal(300, None)
    truths = {name: long_run(model) for name, model in models.items()}
    for name, model in models.items():
        alarms(f"{name}, defaults", model, truths[name], runs, **varying)
    alarms("One sure subset", sparse_signal(30, 3), np.arange(30) < 3, runs, **fixed)
    for name, moves in [("Tecator", 1), ("Tecator", 30), ("Tecator", 200), ("diabetes64", 1)]:
        alarms(f"{name}, moves={moves}", models[name], truths[name], runs, moves=moves, **varying)
    for depth, chains in [(1.0, 4), (1.0, 2), (20.0, 4)]:
        name = f"Two wells of depth {36 * depth:g}, {chains} chains"
        alarms(name, two_wells(depth), 0.5, runs, chains=chains, moves=20, **fixed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with riboflavin.csv")
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    if options.data:
        against_arviz(options.data)
    error_rates(options.runs)


if __name__ == "__main__":
    main()
