"""Select predictors under a repulsive prior, beside an independent prior of the same size.

With no arguments, predicts the fat in meat from Tecator's 100 near-infrared channels.
Given a CSV file and a target column, does the same for that table.
The first four fifths of the rows are for training, and the rest are held out.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from tables import add_table_options, read_table

import pymc_dpp as dpp

TECATOR = Path(__file__).parent / "data" / "tecator_meats.csv"
PRIORS = {"repulsive": 1.0, "independent": 0.0}


@dataclass
class Fit:
    inclusion: pd.Series
    least_ess: float
    worst_r_hat: float
    error: float
    seconds: float


def fit(X: pd.DataFrame, y: pd.Series, repulsion: float, options: argparse.Namespace) -> Fit:
    n_train = len(X) * 4 // 5
    train, size = X.iloc[:n_train], options.expected_size or min(5, X.shape[1] / 2)
    started = time.perf_counter()
    with pm.Model(coords={"predictor": X.columns}):
        kernel = dpp.kernels.correlation(train, repulsion)
        selected = dpp.LEnsemble("selected", kernel, expected_size=size, dims="predictor")
        dpp.LinearRegression("y", train, selected, observed=y.iloc[:n_train])
        posterior = pm.sample(
            options.draws, chains=4, random_seed=options.seed, compute_convergence_checks=False
        ).posterior
    seconds = time.perf_counter() - started

    means = posterior.dataset.mean(("chain", "draw"))
    predicted = means["y_intercept"].item() + X.iloc[n_train:] @ means["y_coefficients"].values
    # Predictors that are nearly always in, or out, have no meaningful ESS.
    moving = (means["selected"] > 0.005) & (means["selected"] < 0.995)
    watched = [*np.moveaxis(posterior["selected"].values[..., moving.values], -1, 0)]
    watched.append(posterior["y_sigma"].values)
    return Fit(
        inclusion=means["selected"].to_series(),
        least_ess=min(float(az.ess(draws, method="mean")) for draws in watched),
        worst_r_hat=max(float(az.rhat(draws, method="split")) for draws in watched),
        error=float(np.sqrt(np.mean((predicted - y.iloc[n_train:]) ** 2))),
        seconds=seconds,
    )


def report(fits: dict[str, Fit]) -> None:
    for name, result in fits.items():
        count = max(round(result.inclusion.sum()), 1)
        print(f"\nThe {count} most probable predictors under the {name} prior:")
        for label, probability in result.inclusion.nlargest(count).items():
            print(f"  {probability:.2f}  {label}")
    print("\nprior        mean size  least ESS  worst R-hat  converged  held-out RMSE  seconds")
    for name, result in fits.items():
        converged = "yes" if result.least_ess >= 400 and result.worst_r_hat <= 1.01 else "NO"
        print(
            f"{name:<12} {result.inclusion.sum():9.1f} {result.least_ess:10.0f} "
            f"{result.worst_r_hat:12.3f} {converged:>10} {result.error:14.4g} {result.seconds:8.1f}"
        )
    print(
        f"\nThe {min(fits, key=lambda name: fits[name].error)} prior has the lower held-out error."
    )


def draw(fits: dict[str, Fit], target: str, path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    panels = figure.subplots(len(fits), sharex=True, sharey=True)
    for panel, (name, result), colour in zip(panels, fits.items(), ("C0", "C1"), strict=True):
        count = len(result.inclusion)
        panel.vlines(range(count), 0, result.inclusion, colour, lw=np.clip(400 / count, 1, 20))
        panel.set(ylim=(0, 1), ylabel="P(selected)")
        panel.set_title(f"{name} prior: held-out RMSE {result.error:.3g}", loc="left", size=10)
    ticks = range(0, count, -(-count // 25))
    labels = result.inclusion.index[ticks]
    panels[-1].set_xticks(ticks, labels, rotation=45, ha="right", parse_math=False)
    figure.suptitle(f"Predictors of {target}", parse_math=False)
    figure.savefig(path, dpi=110)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_table_options(parser)
    parser.add_argument("--expected-size", type=float, help="of the prior (default: up to 5)")
    parser.add_argument("--shuffle", action="store_true", help="hold out random rows")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("inclusion.png"))
    options = parser.parse_args(arguments)
    if options.csv is None:
        options.csv, options.target = TECATOR, "fat"
        options.drop += ["water", "protein"]
    elif options.target is None:
        parser.error("name the target column after the file")
    if options.output.resolve() == options.csv.resolve() or not options.output.parent.is_dir():
        parser.error("--output must be a new picture in a folder that exists")
    try:
        X, y = read_table(options)
        if options.shuffle:
            X = X.sample(frac=1, random_state=options.seed)
            y = y.loc[X.index]
        fits = {name: fit(X, y, repulsion, options) for name, repulsion in PRIORS.items()}
    except (OSError, ValueError) as error:
        parser.exit(1, f"{options.csv}: {error}\n")
    report(fits)
    draw(fits, options.target, options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
