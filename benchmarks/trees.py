"""Spanning trees and the zonotope chain, beside DPPy 0.3.3 and beside the exchange chain."""

import argparse
import resource

import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from common import compare, compile_once, least_ess, sample, timed
from dppy.exotic_dpps import UST
from dppy.finite_dpps import FiniteDPP

import pymc_dpp as dpp

GRAPHS = {"K10": nx.complete_graph(10), "BA(20, 2)": nx.barabasi_albert_graph(20, 2, seed=0)}
DENSE = np.random.default_rng(0).normal(size=(200, 20))
CASES = [*GRAPHS, "dense"]


def features_and_model(case: str) -> tuple[np.ndarray, pm.Model]:
    with pm.Model() as model:
        if case not in GRAPHS:
            dpp.ProjectionDPP("s", DENSE)
            return DENSE, model
        weights = np.random.default_rng(0).random(len(GRAPHS[case].edges))
        dpp.SpanningTree("s", GRAPHS[case], weights)
    incidence = nx.incidence_matrix(GRAPHS[case], oriented=True).toarray()[:-1].T
    return incidence * np.sqrt(weights)[:, None], model


def rates(model: pm.Model, kind: type, draws: int) -> tuple[float, float]:
    """The least ESS per second, and per 1,000 moves. The step's construction is not timed."""
    step = kind(model=model)
    compile_once(kind.__name__, model, step=step)
    result, seconds = sample(model, draws, tune=draws // 5, step=step)
    ess = least_ess(result.posterior["s"])
    return ess / seconds, 1000 * ess / int(result.sample_stats["subset_moves"].sum())


def peer_rate(features: np.ndarray, seconds: float) -> float:
    peer = FiniteDPP("correlation", projection=True, A_zono=features.T)
    pilot = timed(lambda: peer.sample_mcmc("zonotope", nb_iter=100, random_state=0))[1]
    moves = int(100 * seconds / pilot)
    took = timed(lambda: peer.sample_mcmc("zonotope", nb_iter=moves, random_state=0))[1]
    chain = peer.list_of_samples[-1]
    print(f"  (DPPy: {len(chain):,} moves in {took:.0f} s)")
    return least_ess(dpp.to_indicators(chain, len(features))[None]) / took


def zonotope(options: argparse.Namespace) -> None:
    for case in options.cases:
        features, model = features_and_model(case)
        ours = rates(model, dpp.ZonotopeHitAndRun, options.draws)[0]
        # The law is the same after whitening, which may help DPPy. It keeps its better rate.
        forms = features, np.linalg.qr(features)[0]
        theirs = max(peer_rate(form, options.seconds) for form in forms)
        compare(case, ours, theirs, "least ESS per second")


def exchange(options: argparse.Namespace) -> None:
    """Alone, and under logistic likelihoods whose cost and weight of evidence are set apart."""
    for case in options.cases:
        for n_rows, evidence in [(0, 0), (100, 1), (5000, 1), (100, 30)]:
            features, model = features_and_model(case)
            rng, (n_items, rank) = np.random.default_rng(1), features.shape
            if n_rows:
                X = rng.normal(size=(n_rows, n_items)) * 2 * np.sqrt(evidence / (n_rows * rank))
                truth = dpp.ProjectionDPP.frozen(features).sample(random_seed=rng)
                y = rng.logistic(size=n_rows) < X[:, truth].sum(axis=1)
                with model:
                    pm.Bernoulli("y", logit_p=X @ pt.cast(model["s"], "float64"), observed=y)
            draws = options.draws // (5 if n_rows else 1)
            ours, other = (
                rates(model, k, draws) for k in (dpp.ZonotopeHitAndRun, dpp.BasisExchange)
            )
            name = f"{case}, {n_rows} rows, evidence {evidence}"
            compare(name, ours[0], other[0], "least ESS per second")
            compare(name, ours[1], other[1], "least ESS per 1,000 moves")


def wilson(options: argparse.Namespace) -> None:
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(50, 50))
    ours, peer, rng = dpp.SpanningTree.frozen(graph), UST(graph), np.random.default_rng(0)
    ours.sample()
    state = np.random.RandomState(0)
    mine = timed(lambda: [ours.sample(method="wilson", random_seed=rng) for _ in range(2000)])[1]
    theirs = timed(lambda: [peer.sample("Wilson", random_state=state) for _ in range(30)])[1]
    compare("50 × 50 grid", mine / 2, theirs / 0.03, "ms a tree", lower_wins=True)

    nodes = np.arange(10**6).reshape(1000, 1000)
    pairs = [(nodes[:, :-1], nodes[:, 1:]), (nodes[:-1], nodes[1:])]
    edges = np.vstack([np.stack(pair, axis=-1).reshape(-1, 2) for pair in pairs])
    large, built = timed(lambda: dpp.SpanningTree.frozen(edges))
    tree, first = timed(lambda: large.sample(random_seed=0))
    later = timed(lambda: large.sample(5, random_seed=1))[1] / 5
    print(f"1,000 × 1,000 grid: first tree {built + first:.2f} s, later ones {later:.2f} s")
    ours.inclusion_probabilities(), ours.logp([0])  # compile
    print(f"  first logp {timed(lambda: large.logp(tree))[1]:.1f} s")
    print(f"  inclusion probabilities {timed(large.inclusion_probabilities)[1]:.1f} s")
    print(f"  peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (wilson, zonotope, exchange)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--draws", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=20, help="for each of DPPy's chains")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
