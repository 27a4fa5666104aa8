"""Draws of stationary DPPs in the unit square, beside spatstat's `simulate`, in CPU time."""

import argparse
import subprocess
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import timed

import pymc_dpp as dpp

SQUARE = [(0, 1), (0, 1)]
MODELS = [  # family, smoothness, repulsion
    ("gaussian", None, 0.9),
    ("gaussian", None, 0.5),
    ("matern", 2.0, 0.9),
    ("cauchy", 1.0, 0.9),
    ("bessel", None, 0.9),
    ("bessel", None, 0.5),
]


def seconds_each(work: Callable[[], object]) -> float:
    started, calls = time.process_time(), 0
    while (spent := time.process_time() - started) < 0.4:
        work()
        calls += 1
    return spent / calls


def speed(rscript: str, n: int, family: str, smoothness: float | None, repulsion: float) -> None:
    rng = np.random.default_rng(0)

    def frozen(intensity: float, repulsion: float):
        return dpp.SpatialDPP.frozen(
            SQUARE, intensity, repulsion, family=family, smoothness=smoothness
        )

    process = frozen(n, repulsion)
    process.sample()
    again = seconds_each(lambda: process.sample(random_seed=rng))

    def predictive():
        """No two draws have the same parameters, which spread as a posterior's would."""
        law = frozen(rng.normal(n, n**0.5), repulsion * rng.uniform(0.95, 1.05))
        return law.sample(random_seed=rng)

    afresh = timed(lambda: [predictive() for _ in range(100)])[1] / 100
    arguments = [family, n, process.lengthscale, smoothness or 0, 3 if n < 200 else 1]
    command = [rscript, Path(__file__).with_suffix(".R"), *map(str, arguments)]
    theirs = float(subprocess.check_output(command, text=True).split()[0])
    print(
        f"{family}, repulsion {repulsion}, {n} points: spatstat {theirs:.2f} s; a draw "
        f"{again * 1e3:.2f} ms ({theirs / again:,.0f}×); with a new process "
        f"{afresh * 1e3:.2f} ms ({theirs / afresh:,.0f}×)",
        flush=True,
    )


def growth(n: int, family: str, smoothness: float | None, repulsion: float) -> None:
    process = dpp.SpatialDPP.frozen(SQUARE, n, repulsion, family=family, smoothness=smoothness)
    tracemalloc.start()
    seconds = timed(lambda: process.sample(random_seed=0))[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{family}, repulsion {repulsion}, {n:,} points: {seconds:.2f} s, {peak / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript", help="of an R that has spatstat")
    rscript = parser.parse_args().rscript
    for model in MODELS:
        for n in (100, 400):
            speed(rscript, n, *model)
    for model in MODELS:
        growth(5000 if model == ("bessel", None, 0.9) else 10_000, *model)
    for n in (100_000, 1_000_000):
        growth(n, *MODELS[0])
