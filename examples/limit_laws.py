"""How soon Gibbs sweeps reach the limit laws, after §5.5 of Gautier's thesis (2020).

Above: the points of one chain against the equilibrium measure. Below: the largest point of many
chains against the Tracy–Widom law. Every chain starts with all its points near 0.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import pymc_dpp as dpp

POTENTIALS = {
    "x⁴/4": [0, 0, 0, 0, 1 / 4],
    "x⁶/6": [0, 0, 0, 0, 0, 0, 1 / 6],
    "x⁴/4 − 5x²/4": [0, 0, -5 / 4, 0, 1 / 4],
    "x⁴/20 − 4x³/15 + x²/5 + 8x/5": [0, 8 / 5, 1 / 5, -4 / 15, 1 / 20],
}
SWEEPS = (3, 5, 10, 20)


def chain(potential, n, rng):
    """The points after each number of sweeps. At β = 2 the limit needs the weight exp(-n V)."""
    ensemble = dpp.BetaEnsemble.frozen(n, 2, n * np.array(potential))
    states = [np.linspace(-0.1, 0.1, n)]
    for more in np.diff(SWEEPS, prepend=0):
        states.append(ensemble.sweep(states[-1], more, random_seed=rng))
    return np.array(states[1:])


def draw_bulk(axis, name, n, rng):
    limit, points = dpp.limits.equilibrium(POTENTIALS[name]), chain(POTENTIALS[name], n, rng)[-1]
    grid = np.linspace(points[0] - 0.2, points[-1] + 0.2, 400)
    axis.hist(points, bins=40, density=True, color="0.75")
    axis.plot(grid, limit.pdf(grid), color="black")
    axis.set(title=f"V = {name}\nn = {n}, {SWEEPS[-1]} sweeps", xlabel="x")
    distance = stats.kstest(points, limit.cdf).statistic
    print(f"{name}: the points are within {distance:.4f} of the limit's distribution function")
    return distance


def draw_edge(axis, name, n, chains, rng):
    largest = np.array([chain(POTENTIALS[name], n, rng)[:, -1] for _ in range(chains)])
    limit = dpp.limits.equilibrium(n * np.array(POTENTIALS[name]), n).largest_point()
    grid = limit.mean() + limit.std() * np.linspace(-5, 5, 121)
    for sweeps, values in zip(SWEEPS, largest.T, strict=True):
        heights = np.histogram(values, grid[::4])[0] / (chains * (grid[4] - grid[0]))
        axis.stairs(heights, grid[::4], label=f"{sweeps} sweeps")
    axis.plot(grid, limit.pdf(grid), color="black", label="Tracy–Widom")
    axis.set(title=f"V = {name}, n = {n}, {chains} chains", xlabel="largest point")
    axis.legend()
    distances = [stats.kstest(values, limit.cdf).statistic for values in largest.T]
    print(f"{name}: after {SWEEPS} sweeps the largest point is within {np.round(distances, 3)}")
    return distances[-1]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1000, help="a fifth as many for the edge")
    parser.add_argument("--chains", type=int, default=1000)
    parser.add_argument("--output", type=Path, default=Path("limit_laws.png"))
    options = parser.parse_args(arguments)
    rng = np.random.default_rng(1)
    figure, axes = plt.subplot_mosaic("abcd;eeff", figsize=(13, 7), layout="constrained")
    panels = list(axes.values())
    bulk = [draw_bulk(*pair, options.points, rng) for pair in zip(panels, POTENTIALS, strict=False)]
    edge = [
        draw_edge(*pair, options.points // 5, options.chains, rng)
        for pair in zip(panels[4:], POTENTIALS, strict=False)
    ]
    figure.savefig(options.output, dpi=100)
    plt.close(figure)
    print(f"Saved {options.output}")
    return bulk, edge


if __name__ == "__main__":
    main()
