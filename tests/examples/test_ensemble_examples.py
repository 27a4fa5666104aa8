import numpy as np


def test_repulsive_means_do_not_merge(run):
    independent, repulsive = (
        (np.diff(idata.posterior["means"]).min(axis=-1) < idata.posterior["sigma"].values).mean()
        for idata in run("galaxies.py", "--draws", "300").values()
    )
    assert repulsive < 0.03 < independent


def test_beta_is_recovered(run):
    for truth, beta in zip([1, 2, 4], run("infer_beta.py", "--draws", "300").values(), strict=True):
        assert abs(beta.mean() - truth) < 3.5 * beta.std() < 0.35 * truth


def test_sweeps_reach_the_limit_laws(run):
    bulk, edge = run("limit_laws.py", "--points", "400", "--chains", "300")
    assert max(bulk) < 4 / 400
    assert max(edge) < 0.15
