"""β-ensembles beside DPPy and NUTS, in CPU time on one thread.

OPENBLAS_NUM_THREADS=1 python benchmarks/ensembles.py [draws] [sweeps] [prior] [posterior] [large]
"""

import sys
import tracemalloc
from functools import partial

import arviz as az
import numpy as np
import nutpie
import pymc as pm
from common import timed
from dppy import random_matrices
from dppy.beta_ensemble_polynomial_potential import BetaEnsemblePolynomialPotential

import pymc_dpp as dpp

QUARTIC = np.array([0, 0, 0, 0, 0.25])
TWO_WELLS = np.array([0, 0, -2, 0, 0.25])
QUIET = {"chains": 1, "quiet": True, "compute_convergence_checks": False}


def best(work, repeats=5):
    return min(timed(work)[1] for _ in range(repeats))


def repeat(work, count):
    return [work() for _ in range(count)]


def draws():
    print("Exact draws at β = 2: µs a draw")
    families = {
        "Hermite": (dpp.HermiteEnsemble, random_matrices.mu_ref_normal_sampler_tridiag, (0, 1)),
        "Laguerre": (dpp.LaguerreEnsemble, random_matrices.mu_ref_gamma_sampler_tridiag, (2, 1)),
        "Jacobi": (dpp.JacobiEnsemble, random_matrices.mu_ref_beta_sampler_tridiag, (2, 3)),
    }
    first = timed(dpp.HermiteEnsemble.frozen(3).sample)[1]
    print(f"  first call, which compiles or loads: {first:.1f} s")
    for n, count in ((10, 5000), (1000, 20)):
        for name, (family, banded, parameters) in families.items():
            ours = best(partial(family.frozen(n, 2, *parameters).sample, count)) / count
            one = partial(banded, *parameters, 2, n, np.random.RandomState(1))
            peer = best(partial(repeat, one, count)) / count
            print(f"  {name}, n = {n}: {ours * 1e6:.1f}, DPPy {peer * 1e6:.1f}: {peer / ours:.1f}×")
    for n, count in ((10, 2000), (100, 100), (1000, 2)):
        seconds = best(partial(dpp.BetaEnsemble.frozen(n, 2, n * TWO_WELLS).sample, count), 3)
        print(f"  Two wells, n = {n}: {seconds / count * 1e6:.1f}; DPPy has no exact draw")


def prepared(model, moves=None):
    """A step that has run once, and the time that took."""

    def prepare():
        step = dpp.TridiagonalGibbs(model=model, moves=moves)
        pm.sample(2, tune=100, step=step, model=model, **QUIET)
        return step

    return timed(prepare)


def sweeps():
    print("Ten sweeps and the eigenvalues, V = n x⁴/4, β = 2: ms a draw, all of pm.sample counted")
    peer = BetaEnsemblePolynomialPotential(2, np.poly1d(QUARTIC[::-1]))
    for n in (200, 500, 1000):
        with pm.Model() as model:
            dpp.BetaEnsemble("x", n, 2, n * QUARTIC)
            step, setup = prepared(model, moves=10)
            ours = best(partial(pm.sample, 500, tune=0, step=step, **QUIET), 2) / 500
        theirs = timed(partial(peer.sample_mcmc, n, 10, sample_exact_cond=True, random_state=1))[1]
        print(
            f"  n = {n}: {ours * 1e3:.2f}, DPPy {theirs * 1e3:.0f}: {theirs / ours:.0f}×"
            f" (compiling {setup:.1f} s)"
        )


def against_nuts(label, model, with_pymc=True):
    """1,000 tuning steps and 2,000 draws, both timed. The median over three seeds."""
    step, setup = prepared(model)
    compiled, nuts_setup = timed(partial(nutpie.compile_pymc_model, model))
    samplers = [
        partial(through_pymc, model, step),
        partial(through_nutpie, compiled),
    ]
    if with_pymc:
        nuts = pm.NUTS(model=model)
        pm.sample(2, tune=0, step=nuts, model=model, **QUIET)
        samplers.append(partial(through_pymc, model, nuts))
    ours, *peers = map(rate, samplers)
    ratios = [
        f"{name} {peer[0]:.0f}: {ours[0] / peer[0]:.1f}× (tails {ours[1] / peer[1]:.1f}×)"
        for name, peer in zip(("nutpie", "pm.NUTS"), peers, strict=False)
    ]
    print(
        f"  {label}: {ours[0]:.0f}, {', '.join(ratios)} "
        f"(compiling {setup:.1f} s, nutpie {nuts_setup:.1f} s)",
        flush=True,
    )


def through_pymc(model, step, seed):
    return pm.sample(2000, tune=1000, step=step, model=model, random_seed=seed, **QUIET)


def through_nutpie(compiled, seed):
    return nutpie.sample(compiled, draws=2000, tune=1000, chains=1, seed=seed, progress_bar=False)


def rate(sampler):
    return np.median([least_ess_per_second(partial(sampler, seed)) for seed in (1, 2, 3)], 0)


def least_ess_per_second(sample):
    """In the bulk, and in the tails."""
    idata, seconds = timed(sample)
    sizes = [az.ess(idata, var_names=["x"], method=method)["x"] for method in ("bulk", "tail")]
    return [float(size.min()) / seconds for size in sizes]


def prior():
    print("Least bulk ESS a second, V = n x⁴/4, β = 2")
    with pm.Model() as model:
        dpp.BetaEnsemble("x", 100, 2, 100 * QUARTIC)
    against_nuts("n = 100", model)
    with pm.Model() as by_hand:
        ordered = pm.distributions.transforms.ordered
        x = pm.Flat("x", shape=100, transform=ordered, initval=np.linspace(-1.5, 1.5, 100))
        i, j = np.triu_indices(100, 1)
        pm.Potential("density", 2 * pm.math.log(x[j] - x[i]).sum() - 25 * (x**4).sum())
    compiled = nutpie.compile_pymc_model(by_hand)
    speed = rate(partial(through_nutpie, compiled))[0]
    print(f"  nutpie on that density written by hand: {speed:.0f}")


def posterior():
    print("Least bulk ESS a second, V = n (x⁴/4 - 2x²), β = 2, with a sharp likelihood")
    for n in (6, 30):
        rng = np.random.default_rng(1)
        truth = dpp.BetaEnsemble.frozen(n, 2, n * TWO_WELLS).sample(random_seed=rng)
        designs = {
            "each point seen": np.eye(n),
            "n/2 random sums seen": rng.normal(size=(n // 2, n)),
            "200 random sums seen": rng.normal(size=(200, n)),
        }
        for label, design in designs.items():
            with pm.Model() as model:
                x = dpp.BetaEnsemble("x", n, 2, n * TWO_WELLS)
                pm.Normal("y", design @ x, 0.01, observed=rng.normal(design @ truth, 0.01))
            against_nuts(f"n = {n}, {label}", model, with_pymc=n < 10)


def large():
    print("n = 20,000: seconds, and the peak of memory allocated")
    n = 20_000
    with pm.Model() as model:
        dpp.BetaEnsemble("x", n, 2, n * QUARTIC)
    step = dpp.TridiagonalGibbs(model=model, moves=10)
    dpp.CircularEnsemble.frozen(3).sample()  # compile
    work = {
        "Hermite draw": dpp.HermiteEnsemble.frozen(n).sample,
        "circular draw": dpp.CircularEnsemble.frozen(n).sample,
        "pm.sample, the start and 3 draws of ten sweeps": partial(
            pm.sample, 3, tune=0, step=step, model=model, **QUIET
        ),
    }
    for label, call in work.items():
        tracemalloc.start()
        seconds, peak = timed(call)[1], tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"  {label}: {seconds:.1f} s, {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (draws, sweeps, prior, posterior, large)}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"There is no part {min(unknown)!r}. The parts are {', '.join(parts)}.")
    for name in sys.argv[1:] or parts:
        parts[name]()
