import dask
import numpy as np
from distributed import LocalCluster

from examples.on_a_cluster import main

SMALL = ["--folds", "2", "--chains", "2", "--draws", "20", "--runs", "3"]


def test_the_result_does_not_depend_on_the_workers(monkeypatch):
    monkeypatch.setattr("examples.on_a_cluster.RUNS_PER_TASK", 2)
    # The workers compile as cheaply as the other tests do.
    monkeypatch.setitem(dask.config.get("distributed.worker"), "preload", ["tests.conftest"])
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, processes=True, **options) as cluster:
        alone = main([cluster.scheduler_address, *SMALL])
    shared = main(["--workers", "2", *SMALL])
    for group in ("cross_validation", "posterior", "observed_data", "calibration"):
        assert alone[group].equals(shared[group])
    validated = shared["cross_validation"]
    assert np.bincount(validated["fold"]).tolist() == [108, 107]
    assert (validated["mean"] - validated["fat"]).std() < validated["fat"].std() / 3
    lengthscales = shared.posterior["lengthscale"]
    assert lengthscales.shape == shared.sample_stats["diverging"].shape == (2, 20)
    assert list(lengthscales["chain"]) == [0, 1]
    assert len(np.unique(lengthscales.mean("draw"))) == 2
    assert len(np.unique(shared.calibration["size"])) == 3
