import pickle

import numpy as np
import pymc as pm

import pymc_dpp as dpp


def test_a_restored_state_gives_the_same_draws_of_points():
    with pm.Model() as model:
        alone = dpp.BetaEnsemble("alone", 3, 2, [0, 0, 0, 0, 1], shape=(2, 3))
        tied, angles = dpp.HermiteEnsemble("tied", 3), dpp.CircularEnsemble("angles", 2)
        pm.Normal("y", tied, observed=[-1, 0, 2])
        waves = dpp.FourierEnsemble("waves", 3, 2)
        pm.Normal("mean", waves.mean(), 1e-3, observed=0.5)
        steps = [dpp.TridiagonalGibbs([alone, tied]), dpp.PointSlice([angles, tied, waves])]

    def run(step, point, count):
        for _ in range(count):
            point, _ = step.step(point)
        return point

    for step in steps:
        step.setup_chain(np.random.default_rng(1), 60, 100)
        point = run(step, model.initial_point(), 30)
        state = pickle.dumps(step.sampling_state)
        expected = run(step, point, 40)  # past the end of tuning
        for _ in range(2):
            step.sampling_state = pickle.loads(state)
            np.testing.assert_equal(run(step, point, 40), expected)
            step.setup_chain(np.random.default_rng(2), 0, 5)
