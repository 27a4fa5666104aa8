def test_beta_is_recovered(run):
    for truth, beta in zip([1, 2, 4], run("infer_beta.py").values(), strict=True):
        assert abs(beta.mean() - truth) < 3.5 * beta.std() < 0.35 * truth


def test_sweeps_reach_the_limit_laws(run):
    bulk, edge = run("limit_laws.py", "--points", "400", "--chains", "300")
    assert max(bulk) < 4 / 400
    assert max(edge) < 0.15
