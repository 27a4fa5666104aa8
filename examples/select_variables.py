"""Select predictors under the default repulsive prior, beside an independent one.

With no arguments, predicts the fat in meat from Tecator's 100 near-infrared channels.
Given a CSV file and a target column, does the same for that table. Text columns are factors, and a
target with two values gets a logistic regression.
The first four fifths of the rows are for training, and the rest are held out.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from tables import add_table_options, read_table

import pymc_dpp as dpp

TECATOR = Path(__file__).parent / "data" / "tecator_meats.csv"
PRIORS = {"repulsive": None, "independent": 0.0}


@dataclass
class Result:
    fit: dpp.Fit
    error: float
    seconds: float


def held_out(X: pd.DataFrame, n_train: int) -> pd.DataFrame:
    """The last rows, less any with a level that the first lack."""
    train, test = X.iloc[:n_train], X.iloc[n_train:]
    for name in X.select_dtypes(exclude="number"):
        test = test[test[name].isin(train[name])]
    return test


def run(
    X: pd.DataFrame, y: pd.Series, repulsion: float | None, options: argparse.Namespace
) -> Result:
    n_train, n_terms, size = len(X) * 4 // 5, X.shape[1], options.expected_size
    if size is not None and not 0 < size < n_terms:
        raise ValueError(f"--expected-size must lie between 0 and {n_terms}.")
    started = time.perf_counter()
    fit = dpp.select(
        X.iloc[:n_train],
        y.iloc[:n_train],
        family="bernoulli" if y.nunique() == 2 or y.dtype != float else "gaussian",
        size_prior=size and stats.betabinom(n_terms, 1, n_terms / size - 1),
        repulsion=repulsion,
        random_seed=options.seed,
        **({} if options.draws is None else {"draws": options.draws}),
    )
    seconds, test = time.perf_counter() - started, held_out(X, n_train)
    truth = y[test.index] if fit.event is None else y[test.index] == fit.event
    misses = fit.predict(test, intervals=False)["mean"] - truth
    return Result(fit, float(np.sqrt((misses**2).mean())), seconds)


def report(X: pd.DataFrame, results: dict[str, Result]) -> None:
    for name, column in X.select_dtypes(exclude="number").items():
        print(f"{name!r} is a factor, with the levels {sorted(column.unique())}.")
    rows = []
    for name, result in results.items():
        fit, terms = result.fit, result.fit.terms()
        size, is_binary = terms["inclusion"].sum(), fit.event is not None
        top, effects = terms.head(max(round(size), 1)), fit.effects(exp=is_binary)
        print(f"\nThe most probable predictors under the {name} prior:")
        print(top[["inclusion", "mcse", "bayes_factor"]].to_string(float_format="{:.3g}".format))
        print(f"\nTheir odds ratios for {fit.event!r}:" if is_binary else "\nTheir effects:")
        effects = effects[effects.get("term", effects.index).isin(top.index)]
        print(effects.filter(like="_if_included").to_string(float_format="{:.4g}".format))
        converged = "NO" if dpp.diagnose(fit.idata) else "yes"
        rows.append(
            f"{name:<12} {size:9.1f} {converged:>10} {result.error:14.4g} {result.seconds:8.1f}"
        )
    print("\nprior        mean size  converged  held-out RMSE  seconds", *rows, sep="\n")
    best = min(results, key=lambda name: results[name].error)
    print(f"\nThe {best} prior has the lower error on the held-out rows.")


def draw(results: dict[str, Result], output: Path) -> list[Path]:
    both = xr.Dataset()
    for name, result in results.items():
        subsets = result.fit.idata.posterior["selected"].reset_coords(drop=True)
        both[f"{name} prior: held-out RMSE {result.error:.3g}"] = subsets
    pairs = output.with_stem(f"{output.stem}_pairs")
    dpp.plot_inclusion(both, backend="matplotlib").savefig(output)
    dpp.plot_co_inclusion(both, backend="matplotlib", col_wrap=2).savefig(pairs)
    return [output, pairs]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_table_options(parser)
    parser.add_argument("--expected-size", type=float, help="of the prior (default: up to 5)")
    parser.add_argument("--shuffle", action="store_true", help="hold out random rows")
    parser.add_argument("--draws", type=int, help="for each of four chains")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("inclusion.png"))
    options = parser.parse_args(arguments)
    if options.csv is None:
        options.csv, options.target, options.draws = TECATOR, "fat", options.draws or 500
        options.drop += ["water", "protein"]
    elif options.target is None:
        parser.error("name the target column after the file")
    if options.output.resolve() == options.csv.resolve() or not options.output.parent.is_dir():
        parser.error("--output must be a new picture in a folder that exists")
    try:
        X, y = read_table(options)
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        if options.shuffle:
            X = X.sample(frac=1, random_state=options.seed)
            y = y.loc[X.index]
        results = {name: run(X, y, repulsion, options) for name, repulsion in PRIORS.items()}
    except (OSError, ValueError) as error:
        parser.exit(1, f"{options.csv}: {error}\n")
    report(X, results)
    print("Saved {} and {}".format(*draw(results, options.output)))


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # a label may lie outside its encoding
    main()
