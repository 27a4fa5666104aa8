"""Fit a low-rank kernel to baskets, and suggest the item that completes one.

Give a CSV file with the columns `basket` and `item`. Without one, baskets are simulated: twelve
products in four aisles, where shoppers seldom take two from one aisle.
"""

import argparse
import csv

import numpy as np
import pandas as pd
import pymc as pm

import pymc_dpp as dpp

AISLES = [
    ["tea", "coffee", "cocoa"],
    ["rice", "pasta", "couscous"],
    ["jam", "honey", "marmalade"],
    ["apples", "pears", "plums"],
]


def simulated_baskets(count: int = 3000) -> list[list[str]]:
    rng, products = np.random.default_rng(0), np.ravel(AISLES)
    features = np.eye(4).repeat(3, axis=0) * rng.uniform(0.4, 1.2, (12, 1))
    process = dpp.LEnsemble.frozen(dpp.kernels.LowRank(features, 0.02))
    return [products[subset].tolist() for subset in process.sample(count, random_seed=rng)]


def read_baskets(path: str) -> list[list[str]]:
    table = pd.read_csv(
        path, sep=None, engine="python", dtype=str, keep_default_na=False, encoding="utf-8-sig"
    )
    table = table.rename(columns=lambda name: name.strip().lower())
    if table.empty or not {"basket", "item"} <= set(table):
        raise ValueError(f"It needs rows under `basket` and `item`; the header is {list(table)}.")
    table = table[["basket", "item"]].fillna("").map(str.strip)
    table = table[(table != "").any(axis=1)]
    if (table == "").any(axis=None):
        raise ValueError(f"Row {(table == '').any(axis=1).idxmax() + 1} lacks a basket or an item.")
    return table.groupby("basket", sort=False)["item"].unique().map(list).tolist()


def main(baskets: list[list[str]], rank: int = 6) -> tuple[float, float]:
    items = sorted({item for basket in baskets for item in basket})
    rows = np.random.default_rng(0).permutation(dpp.to_indicators(baskets, items))
    train, test = np.split(rows, [len(rows) * 4 // 5])

    with pm.Model(coords={"item": items, "feature": range(rank)}):
        features = pm.Normal("features", 0, 0.5, dims=("item", "feature"))
        own = pm.LogNormal("own", -4, 1, dims="item")
        dpp.LEnsemble("baskets", dpp.kernels.LowRank(features, own), observed=train)
        # Any rotation of the features fits as well, so one mode stands for all. Zero is a saddle.
        start = {"features": np.random.default_rng(0).normal(0, 0.1, (len(items), rank))}
        result = pm.find_MAP(
            initvals=start, jitter=False, progressbar=False, return_inferencedata=True
        )

    fitted = result.posterior.dataset.squeeze(("chain", "draw"))
    kernel = dpp.kernels.LowRank(fitted["features"], fitted["own"])
    process, popularity = dpp.LEnsemble.frozen(kernel), train.mean(axis=0)
    rng, hits = np.random.default_rng(1), []
    for row in test[test.sum(axis=1) >= 2][:500]:
        missing, *known = rng.permutation(np.flatnonzero(row))
        others = np.setdiff1d(range(len(items)), known)
        suggested = others[process.logp([[*known, item] for item in others]).argmax()]
        hits.append([suggested == missing, others[popularity[others].argmax()] == missing])
    print(f"With {[items[item] for item in known]} in the basket, suggest {items[suggested]!r}.")
    ours, baseline = np.mean(hits, axis=0)
    print(f"Of {len(hits)} held-out items, found {ours:.1%}; popularity finds {baseline:.1%}.")
    return ours, baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?")
    parser.add_argument("--rank", type=int, default=6)
    options = parser.parse_args()
    try:
        chosen = read_baskets(options.csv) if options.csv else simulated_baskets()
    except (OSError, ValueError, csv.Error) as error:
        parser.exit(1, f"{options.csv}: {error}\nIt must be UTF-8, with its header first.\n")
    main(chosen, options.rank)
