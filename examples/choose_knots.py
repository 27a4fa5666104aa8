"""Choose eight knots for a curve through one Tecator spectrum, with a k-DPP that spreads them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

import pymc_dpp as dpp


def main(draws: int = 1000, output: Path = Path("knots.png")) -> float:
    spectrum = pd.read_csv(Path(__file__).parent / "data" / "tecator_meats.csv").iloc[0, :100]
    wavelengths, absorbance = np.linspace(850, 1050, 100), spectrum.to_numpy()
    knots, seen = np.linspace(850, 1050, 41), np.arange(100) % 2 == 0
    bumps = np.exp(-(((wavelengths[:, None] - knots) / 25) ** 2) / 2)
    bumps -= bumps[seen].mean(axis=0)

    with pm.Model(coords={"knot": knots}):
        nearness = pm.gp.cov.Matern52(1, ls=20)(knots[:, None])
        chosen = dpp.KDPP("chosen", nearness, k=8, dims="knot")
        heights = dpp.SpikeAndSlab("heights", chosen, sigma=pm.HalfNormal("size", 0.5))
        curve = pm.Deterministic("curve", pm.Normal("level", 3, 1) + bumps @ heights)
        pm.Normal("absorbance", curve[seen], pm.HalfNormal("noise", 0.1), observed=absorbance[seen])
        result = pm.sample(draws, tune=draws, random_seed=0, compute_convergence_checks=False)

    means = result.posterior.dataset.mean(("chain", "draw"))
    error = float(np.sqrt(np.mean((means["curve"].values - absorbance)[~seen] ** 2)))
    print(f"Error at the held-out channels: {error:.4f}; the spread is {absorbance.std():.2f}")
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    above.plot(wavelengths, absorbance, "k.", wavelengths, means["curve"], "C0")
    above.set(ylabel="absorbance")
    below.bar(knots, means["chosen"], width=4)
    below.set(xlabel="wavelength (nm)", ylabel="P(knot)")
    figure.savefig(output, dpi=110)
    return error


if __name__ == "__main__":
    main()
