"""Find which cables of a grid are in use, from the voltages at its nodes.

The network is run as a tree, so a node's voltage is its parent's plus a small random drop. Which
tree is unknown, and so is how strongly short cables are preferred. The data are simulated.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from matplotlib.collections import LineCollection

import pymc_dpp as dpp

SIDE, READINGS, PREFERENCE, DROP = 6, 3, 3.0, 1.0


def simulate(rng):
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(SIDE, SIDE))
    places = np.array(list(np.ndindex(SIDE, SIDE))) + rng.uniform(-0.3, 0.3, (SIDE**2, 2))
    edges = np.array(graph.edges)
    lengths = np.linalg.norm(places[edges[:, 0]] - places[edges[:, 1]], axis=1)
    truth = dpp.SpanningTree.frozen(edges, np.exp(-PREFERENCE * lengths)).sample(random_seed=rng)
    voltages = np.zeros((SIDE**2, READINGS))
    for parent, child in nx.bfs_edges(nx.Graph(edges[truth].tolist()), 0):
        voltages[child] = voltages[parent] + rng.normal(0, DROP, READINGS)
    return places, edges, lengths, truth, voltages


def fit(edges, lengths, voltages, draws):
    with pm.Model():
        preference, drop = pm.Normal("preference", 0, 3), pm.LogNormal("drop", 0, 1)
        tree = dpp.SpanningTree("tree", edges, pt.exp(-preference * lengths))
        # The differences along a tree's edges are independent, and determine the voltages.
        differences = voltages[edges[:, 0]] - voltages[edges[:, 1]]
        scores = pm.logp(pm.Normal.dist(0, drop), differences).sum(axis=1)
        pm.Potential("voltages", (tree * scores).sum())
        options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        return pm.sample(draws, tune=draws, random_seed=0, **options).posterior


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--output", type=Path, default=Path("tree.png"))
    options = parser.parse_args(arguments)
    places, edges, lengths, truth, voltages = simulate(np.random.default_rng(0))
    posterior = fit(edges, lengths, voltages, options.draws)
    for name, value in [("preference", PREFERENCE), ("drop", DROP)]:
        low, high = np.quantile(posterior[name], [0.03, 0.97])
        print(f"{name}: 94% between {low:.2f} and {high:.2f}; the truth is {value}")
    inclusion = posterior["tree"].mean(("chain", "draw")).values
    found = inclusion[truth].mean()
    print(f"On average a posterior tree holds {found:.0%} of the {len(truth)} cables in use.")

    figure, axes = plt.subplots(1, 2, figsize=(9, 4.3), layout="constrained")
    panels = {"The true tree": np.isin(range(len(edges)), truth), "Posterior inclusion": inclusion}
    for axis, (title, values) in zip(axes, panels.items(), strict=True):
        lines = LineCollection(places[edges], array=values * 1.0, cmap="Blues", linewidths=4)
        lines.set_clim(0, 1)
        axis.add_collection(lines)
        axis.scatter(*places.T, color="black", s=15, zorder=3)
        axis.set(title=title, aspect="equal", xticks=[], yticks=[])
    figure.colorbar(lines, ax=axes, label="probability that the cable is in use")
    figure.savefig(options.output, dpi=100)
    plt.close(figure)
    print(f"Saved {options.output}")
    return found, posterior["drop"].values


if __name__ == "__main__":
    main()
