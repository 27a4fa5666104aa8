"""Hit-and-run against exchanges, on weighted spanning trees (after Gautier 2020, section 3.4.1).

Both chains estimate the probability that a tree holds three given edges, which is known exactly.
Every draw is a single move. The exchange chain here adds an edge and drops one from the cycle,
so it wastes far fewer moves than the blind swaps of the thesis.
"""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pymc as pm

import pymc_dpp as dpp

GRAPHS = {"K₁₀": nx.complete_graph(10), "BA(20, 2)": nx.barabasi_albert_graph(20, 2, seed=0)}
STEPS = [dpp.ZonotopeHitAndRun, dpp.BasisExchange]


def holds_edges(graph, weights, edges, step, chains, moves):
    """Whether each chain's tree holds all of `edges`, after each move."""
    with pm.Model():
        dpp.SpanningTree("tree", graph, weights)
        options = {"tune": 0, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        idata = pm.sample(moves, step=step(moves=1), chains=chains, random_seed=0, **options)
    return idata.posterior["tree"].values[..., edges].all(axis=-1)


def seconds_per_move(graph, weights, step, moves=20_000):
    """Timed with many moves a draw, or recording the draws would hide the difference."""
    with pm.Model() as model:
        dpp.SpanningTree("tree", graph, weights)
        method = step(moves=moves)
    point, _ = method.step(model.initial_point(0))
    started = time.perf_counter()
    for _ in range(20):
        point, _ = method.step(point)
    return (time.perf_counter() - started) / (20 * moves)


def running_rhat(means, lengths):
    """Gelman and Rubin's statistic, for chains of 0s and 1s with these running means."""
    within = (means * (1 - means)).mean(axis=0) * lengths / (lengths - 1)
    return np.sqrt(1 - 1 / lengths + means.var(axis=0, ddof=1) / within)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=50)
    parser.add_argument("--moves", type=int, default=5000)
    parser.add_argument("--output", type=Path, default=Path("tree_chains.png"))
    options = parser.parse_args(arguments)
    rng, results = np.random.default_rng(0), {}
    lengths = np.unique(np.geomspace(50, options.moves, 60).round().astype(int))
    figure, axes = plt.subplots(2, 3, figsize=(12, 6.5), layout="constrained")
    for (name, graph), row in zip(GRAPHS.items(), axes, strict=True):
        weights = rng.random(len(graph.edges))
        process = dpp.SpanningTree.frozen(graph, weights)
        edges = rng.choice(process.sample(random_seed=rng), 3, replace=False)
        truth = process.inclusion_probability(edges)
        for step in STEPS:
            held = holds_edges(graph, weights, edges, step, options.chains, options.moves)
            means = held.cumsum(axis=1)[:, lengths - 1] / lengths
            low, median, high = np.quantile(abs(means / truth - 1), [0.1, 0.5, 0.9], axis=0)
            seconds, rhat = seconds_per_move(graph, weights, step), running_rhat(means, lengths)
            for axis, scale in zip(row, (1, seconds), strict=False):
                axis.loglog(lengths * scale, median, label=step.__name__)
                axis.fill_between(lengths * scale, low, high, alpha=0.2)
            row[2].semilogx(lengths, rhat)
            results[name, step.__name__] = median[-1], rhat[-1]
            print(
                f"{name}, {step.__name__}: median relative error {median[-1]:.3f}, "
                f"R-hat {rhat[-1]:.4f}, {1e6 * seconds:.2f} µs a move"
            )
        row[0].set(title=f"{name}: probability {truth:.3f}", xlabel="moves")
        row[0].set_ylabel("relative error: median, 10% and 90%")
        row[1].set(title=name, xlabel="seconds spent on moves", ylabel="relative error")
        row[2].set(title=name, xlabel="moves", ylabel="R-hat")
    axes[0, 0].legend()
    figure.savefig(options.output, dpi=100)
    plt.close(figure)
    print(f"Saved {options.output}")
    return results


if __name__ == "__main__":
    main()
