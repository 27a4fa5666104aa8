"""Kernels too large to form: a first exact draw beside DPPy, memory, and approximations."""

import contextlib
import io
import resource
import warnings

import numpy as np
from common import compare, timed
from dppy.finite_dpps import FiniteDPP
from scipy.spatial.distance import cdist

import pymc_dpp as dpp


def rbf(first: np.ndarray, second: np.ndarray | None = None, height: float = 1.0) -> np.ndarray:
    first, second = np.atleast_2d(first, first if second is None else second)
    squares = cdist(first, second, "sqeuclidean")
    return height * np.exp(-squares / 2)


def a_million() -> None:
    points = np.random.default_rng(0).normal(size=(1_000_000, 2))
    process = lambda: dpp.KDPP.frozen(dpp.kernels.Lazy(rbf, points), 50)  # noqa: E731
    seconds = timed(lambda: process().sample(random_seed=0))[1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"50 of 1,000,000 points: {seconds:.1f} s, and {peak:.2f} GB for the whole process")


def first_draw(height: float) -> None:
    points = np.random.default_rng(0).normal(size=(100_000, 2))

    def function(first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
        return rbf(first, second, height)

    def ours(seed: int) -> np.ndarray:
        return dpp.LEnsemble.frozen(dpp.kernels.Lazy(function, points)).sample(random_seed=seed)

    def theirs(mode: str, seed: int) -> list[int]:
        peer = FiniteDPP("likelihood", L_eval_X_data=(function, points))
        return peer.sample_exact(mode, random_state=np.random.RandomState(seed), verbose=False)

    runs = [timed(lambda seed=seed: ours(seed)) for seed in range(3)]
    times = {}
    for mode in ("vfx", "alpha"):
        try:
            with (
                contextlib.redirect_stdout(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
            ):
                times[mode] = np.median(
                    [timed(lambda m=mode, s=s: theirs(m, s))[1] for s in range(3)]
                )
        except ValueError as error:
            print(f"  (DPPy's {mode} failed: {str(error)[:70]})")
    size, mode = np.mean([len(subset) for subset, _ in runs]), min(times, key=times.get)
    ours_time = np.median([seconds for _, seconds in runs])
    compare(f"first draw of about {size:.0f}, {mode}", ours_time, times[mode], "s", lower_wins=True)


def approximations(k: int = 10) -> None:
    """Total variation is the mean of (1 - q/p)₊ over exact draws."""
    points = np.random.default_rng(0).normal(size=(1000, 2))
    exact = dpp.KDPP.frozen(L := rbf(points), k)
    draws, (values, vectors) = exact.sample(2000, random_seed=0), np.linalg.eigh(L)
    features = vectors * np.sqrt(values.clip(min=0))
    builders = {
        "nystrom": lambda rank: dpp.kernels.nystrom(L, rank, random_seed=0),
        "random_fourier": lambda rank: dpp.kernels.random_fourier(points, 1, rank, random_seed=0),
        "random_projection": lambda r: dpp.kernels.random_projection(features, r, random_seed=0),
    }
    for name, build in builders.items():
        ratios = [
            np.exp(dpp.KDPP.frozen(build(rank), k).logp(draws) - exact.logp(draws))
            for rank in (20, 50, 200)
        ]
        distances = ", ".join(f"{(1 - ratio).clip(min=0).mean():.3f}" for ratio in ratios)
        print(f"{name}: total variation at ranks 20, 50 and 200: {distances}")


if __name__ == "__main__":
    dpp.LEnsemble.frozen(np.eye(2) + 1).sample(method="intermediate")
    a_million()
    approximations()
    for height in (1e-4, 1e-3, 1e-2):
        first_draw(height)
