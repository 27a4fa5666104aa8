"""Every feature through every interface, at a usual size and at ten times that.

PyMC's own Bernoulli and Normal of the same shapes are the floor. Times are CPU milliseconds for
a second call, so they include PyTensor's graph rewrites but not numba's first compilation.
"""

import argparse
import gc
import logging
import time
from collections.abc import Callable
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
from common import sample
from scipy import stats

import pymc_dpp as dpp
from pymc_dpp.kernels import Lazy, LowRank, correlation

DRAWS = 200

type Law = tuple[Any, dict[str, Any], str]
"""A distribution, its arguments, and the one that the gradient is taken in."""


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape)


def rbf(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.exp(-((first - second.T) ** 2) * 8)


def dense(n: int) -> np.ndarray:
    return np.exp(-np.abs(normal(n, 1) - normal(n, 1).T))


def grid_edges(n: int) -> np.ndarray:
    side = round((n / 2) ** 0.5)
    return np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).edges)


def skewed(n: int) -> np.ndarray:
    return (dense(n) + (normal(n, n) - normal(n, n).T) / n) * 8 / n


# Each takes the scale: 1, or 10.
LAWS: dict[str, Callable[[int], Law]] = {
    "pm.Bernoulli": lambda s: (pm.Bernoulli, {"p": np.full(90 * s, 0.05)}, "p"),
    "DPP": lambda s: (dpp.DPP, {"K": dense(90 * s) / (90 * s)}, "K"),
    "LEnsemble": lambda s: (dpp.LEnsemble, {"L": dense(90 * s), "scale": 0.3 / s}, "scale"),
    "LEnsemble, skew": lambda s: (dpp.LEnsemble, {"L": skewed(30 * s), "scale": 1.0}, "scale"),
    "LEnsemble, LowRank": lambda s: (
        dpp.LEnsemble,
        {"L": LowRank(normal(900 * s, 30), 0.1), "expected_size": 7.0},
        "expected_size",
    ),
    "LEnsemble, Lazy": lambda s: (
        dpp.LEnsemble,
        {"L": Lazy(rbf, normal(150 * s, 1)), "scale": 0.1 / s},
        "scale",
    ),
    "KDPP": lambda s: (
        dpp.KDPP,
        {"L": dense(90 * s), "k": 9, "quality": np.ones(90 * s)},
        "quality",
    ),
    "ProjectionDPP": lambda s: (dpp.ProjectionDPP, {"features": normal(300 * s, 12)}, "features"),
    "ExtendedLEnsemble": lambda s: (
        dpp.ExtendedLEnsemble,
        {"L": np.log(dense(50 * s)), "basis": np.ones((50 * s, 1)), "k": 6},
        "L",
    ),
    "SpanningTree": lambda s: (
        dpp.SpanningTree,
        {"edges": (edges := grid_edges(100 * s)), "weights": np.ones(len(edges))},
        "weights",
    ),
    "pm.Normal": lambda s: (pm.Normal, {"mu": np.zeros(7 * s)}, "mu"),
    "HermiteEnsemble": lambda s: (dpp.HermiteEnsemble, {"n": 7 * s, "beta": 1.5}, "beta"),
    "LaguerreEnsemble": lambda s: (dpp.LaguerreEnsemble, {"n": 7 * s, "alpha": 2.0}, "alpha"),
    "JacobiEnsemble": lambda s: (dpp.JacobiEnsemble, {"n": 7 * s, "a": 2.0}, "a"),
    "BetaEnsemble": lambda s: (
        dpp.BetaEnsemble,
        {"n": 7 * s, "beta": 2, "potential": np.array([0, 0, -1.0, 0, 1])},
        "potential",
    ),
    "CircularEnsemble": lambda s: (dpp.CircularEnsemble, {"n": 7 * s, "beta": 3.0}, "beta"),
    "GinibreEnsemble": lambda s: (dpp.GinibreEnsemble, {"n": 7 * s}, ""),
    "MultivariateJacobi": lambda s: (
        dpp.MultivariateJacobiEnsemble,
        {"n": 3 * s, "a": np.array([0.2, 0.4]), "b": [0.0, 0.3]},
        "a",
    ),
    "GaussianKDPP": lambda s: (
        dpp.GaussianKDPP,
        {"k": 3 * s, "mu": [0, 0], "sigma": 2, "lengthscale": 0.5},
        "lengthscale",
    ),
}


def cost(work: Callable[[], Any], repeats: int = 1) -> float:
    work()
    gc.collect()  # or a full collection, which takes 0.2 s, lands on whichever call is unlucky
    started = time.process_time()
    for _ in range(repeats):
        work()
    return 1e3 * (time.process_time() - started) / repeats


def time_law(make: Callable[[int], Law], scale: int) -> dict[str, float]:
    distribution, arguments, moving = make(scale)
    row = dict.fromkeys(["frozen", ".sample", ".logp"], np.nan)
    if hasattr(distribution, "frozen"):
        frozen = distribution.frozen(**arguments)
        drawn = frozen.sample(DRAWS, random_seed=0)
        row["frozen"] = cost(lambda: distribution.frozen(**make(scale)[1]).sample(random_seed=0))
        row[".sample"] = cost(lambda: frozen.sample(DRAWS, random_seed=0))
        row[".logp"] = cost(lambda: frozen.logp(drawn))
    variable = distribution.dist(**arguments)
    row["pm.draw"] = cost(lambda: pm.draw(variable, DRAWS, random_seed=0))
    with pm.Model() as prior:
        distribution("x", **arguments)
    row["prior"] = cost(lambda: pm.sample_prior_predictive(DRAWS, model=prior, random_seed=0))
    row["pm.sample"] = cost(lambda: sample(prior, DRAWS, tune=DRAWS, nuts_sampler="pymc"))
    if moving:
        observed = pm.draw(variable, 20 * scale, random_seed=1)
        with pm.Model() as learning:
            factor = pm.LogNormal("factor", 0, 0.01)
            distribution("x", **arguments | {moving: factor * arguments[moving]}, observed=observed)
        # The factor differs at each call, so that no factorisation is reused.
        points = ({"factor_log__": np.array(-1e-6 * step)} for step in range(10**6))
        logp, gradient = learning.compile_logp(), learning.compile_dlogp()
        row["logp"] = cost(lambda: logp(next(points)), 5)
        row["dlogp"] = cost(lambda: gradient(next(points)), 5)
    return row


def selection(kind: str, n_rows: int, n_items: int) -> pm.Model:
    X = normal(n_rows, n_items) + normal(n_rows, 1)
    y = X[:, :4].sum(axis=1) + normal(n_rows)
    with pm.Model() as model:
        subset = dpp.LEnsemble("s", correlation(X), expected_size=4)
        if kind == "LinearRegression":
            dpp.LinearRegression("y", X, subset, observed=y)
        else:
            pm.Bernoulli("y", logit_p=X @ dpp.SpikeAndSlab("beta", subset, 2), observed=y > 0)
    return model


def time_selection(kind: str, n_rows: int, n_items: int, draws: int) -> dict[str, float]:
    row = {"model": cost(lambda: selection(kind, n_rows, n_items))}
    model, traces = selection(kind, n_rows, n_items), []
    row["pm.sample"] = cost(lambda: traces.append(sample(model, draws, tune=DRAWS)[0]))
    trace, quiet = traces[0], {"model": model, "progressbar": False}
    row["predictive"] = cost(lambda: pm.sample_posterior_predictive(trace, **quiet))
    quiet["extend_inferencedata"] = False
    row["log_lik"] = cost(lambda: pm.compute_log_likelihood(trace, **quiet))
    row["diagnose"] = cost(lambda: dpp.diagnose(trace, show_diagnostics=False))
    for table in (dpp.summary, dpp.top_subsets, dpp.co_inclusion):
        row[table.__name__] = cost(lambda table=table: table(trace))
    plots = [getattr(dpp, f"plot_{name}") for name in PLOTS]
    row["5 plots"] = cost(lambda: [draw(plot(trace, backend="matplotlib")) for plot in plots])
    return row


PLOTS = ("inclusion", "size", "co_inclusion", "top_subsets", "subset_trace")
SHAPES = {
    "usual": (150, 70, DRAWS),
    "rows ×10": (1500, 70, DRAWS),
    "items ×10": (150, 700, DRAWS),
    "draws ×10": (150, 70, 10 * DRAWS),
}


def time_the_rest(scale: int) -> dict[str, float]:
    square = dpp.MultivariateJacobiEnsemble.frozen(20 * scale, [0, 0], [0, 0])
    waves = [lambda x, j=j: 2**0.5 * np.cos(np.pi * j * x) for j in range(1, 1 + 3 * scale)]
    custom = dpp.ContinuousDPP.frozen(waves, stats.uniform())
    table, kernel = normal(20_000 * scale, 6), dense(90 * scale)
    small = selection("LinearRegression", 150, 12 if scale == 1 else 15)  # 8 times the subsets
    points = az.from_dict({"posterior": {"x": square.sample((1, 50), random_seed=0)}})
    jobs = {
        "ContinuousDPP": lambda: custom.sample(DRAWS, random_seed=0),
        "integrate": lambda: dpp.integrate(np.cos, square, random_seed=0, progressbar=False),
        "coreset": lambda: dpp.coreset(table, 100, random_seed=0),
        "exact_posterior": lambda: dpp.exact_posterior(small),
        "plot_kernel": lambda: draw(dpp.plot_kernel(kernel, backend="matplotlib")),
        "plot_spectrum": lambda: draw(dpp.plot_spectrum(kernel, backend="matplotlib")),
        "plot_points": lambda: draw(dpp.plot_points(points, backend="matplotlib")),
    }
    return {name: cost(job) for name, job in jobs.items()}


def draw(collection: Any) -> None:
    collection.get_viz("figure").canvas.draw()
    plt.close("all")


def show(rows: dict[Any, dict[str, float]]) -> None:
    def rounded(value: float) -> str:
        return f"{float(f'{value:.2g}'):,g}"

    if rows:
        table = pd.DataFrame(rows).T
        print(table.to_string(float_format=rounded, na_rep=""), "\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the rows to time")
    only = parser.parse_args().only
    logging.getLogger("pymc").setLevel(logging.ERROR)

    def wanted(names: Any) -> list[str]:
        return [name for name in names if not only or any(part in name for part in only)]

    show({(name, f"×{s}"): time_law(LAWS[name], s) for name in wanted(LAWS) for s in (1, 10)})
    kinds = wanted(["LinearRegression", "SpikeAndSlab"])
    show({(k, name): time_selection(k, *shape) for k in kinds for name, shape in SHAPES.items()})
    show({f"×{s}": time_the_rest(s) for _ in wanted(["the rest"]) for s in (1, 10)})


if __name__ == "__main__":
    main()
