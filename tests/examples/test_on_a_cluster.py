import numpy as np
from distributed import LocalCluster

from examples.on_a_cluster import main

SMALL = ["--chains", "2", "--draws", "30", "--runs", "11"]


def test_the_result_does_not_depend_on_the_workers():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, processes=True, **options) as cluster:
        alone = main([cluster.scheduler_address, *SMALL])
    shared = main(["--workers", "2", *SMALL])
    for group in ("posterior", "observed_data", "calibration"):
        assert alone[group].equals(shared[group])
    lengthscales = shared.posterior["lengthscale"]
    assert lengthscales.shape == shared.sample_stats["diverging"].shape == (2, 30)
    assert list(lengthscales["chain"]) == [0, 1]
    assert len(np.unique(lengthscales.mean("draw"))) == 2
    assert len(np.unique(shared.calibration["size"])) == 11
