"""Tell real, complex and quaternion matrices apart by their eigenvalues alone.

Their spectra are Hermite ensembles with β = 1, 2 and 4. The model knows neither β nor the scale.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_dpp as dpp

SIZE, MATRICES = 20, 25
KINDS = {"real": 1, "complex": 2, "quaternion": 4}


def spectra(kind, rng):
    """Of dense self-adjoint matrices with Gaussian entries."""
    a, b, c, d = rng.normal(size=(4, MATRICES, SIZE, SIZE))
    matrices = {
        "real": a,
        "complex": a + 1j * b,
        "quaternion": np.block([[a + 1j * b, c + 1j * d], [-c + 1j * d, a - 1j * b]]),
    }[kind]
    values = np.linalg.eigvalsh(matrices + matrices.conj().swapaxes(1, 2))
    return values[:, :: values.shape[1] // SIZE]  # a quaternion matrix has each one twice


def fit(observed, draws):
    """The posterior draws of β, for each kind. The kinds share no parameter."""
    with pm.Model(coords={"kind": list(KINDS)}):
        beta = pm.LogNormal("beta", 0.5, 1, dims="kind")
        spread = pm.LogNormal("spread", 2, 2, dims="kind")
        dpp.HermiteEnsemble("spectra", SIZE, beta, spread=spread, observed=observed)
        idata = pm.sample(draws, chains=2, cores=1, random_seed=1, quiet=True)
    return {kind: idata.posterior["beta"].sel(kind=kind).values.ravel() for kind in KINDS}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--output", type=Path, default=Path("beta.png"))
    options = parser.parse_args(arguments)
    rng = np.random.default_rng(1)
    posteriors = fit(np.stack([spectra(kind, rng) for kind in KINDS], axis=1), options.draws)
    figure, axis = plt.subplots(figsize=(8, 3.5), layout="constrained")
    for kind, truth in KINDS.items():
        beta = posteriors[kind]
        print(f"{kind}: β = {beta.mean():.2f} ± {beta.std():.2f}, in truth {truth}")
        axis.hist(beta, bins=40, density=True, alpha=0.7, label=kind)
        axis.axvline(truth, color="black", linestyle=":")
    axis.set(xlabel="β", ylabel="posterior density")
    axis.set_title(f"From the eigenvalues of {MATRICES} matrices of size {SIZE}")
    axis.legend()
    figure.savefig(options.output, dpi=110)
    plt.close(figure)
    print(f"Saved {options.output}")
    return posteriors


if __name__ == "__main__":
    main()
