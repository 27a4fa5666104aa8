"""A law on points that is written outside the package, in this one file."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_dpp as dpp
from pymc_dpp.distributions.points.base import PointDistribution
from pymc_dpp.points.ensemble import Ensemble


class FrozenSortedExponentials(Ensemble):
    names = ("rate",)
    lower = 0.0

    @staticmethod
    def log_density(math, x, n, rate):
        return np.log(np.arange(1, n + 1)).sum() + n * math.log(rate) - rate * x.sum(axis=-1)

    def _draw(self, rng, members):
        [rate] = self.columns(members)
        size = len(members), self.n
        gaps = np.ones(size) if rng is None else rng.standard_exponential(size)
        return (gaps / np.arange(self.n, 0, -1)).cumsum(axis=-1) / rate


class SortedExponentials(PointDistribution):
    frozen = FrozenSortedExponentials

    @classmethod
    def dist(cls, n, rate, **kwargs):
        return cls._dist(n, [rate], **kwargs)


def test_sampling_gives_the_known_posterior():
    with pm.Model():
        x = SortedExponentials("x", 3, rate=2.0)
        pm.Potential("tilt", -3 * x.sum())  # which raises the rate to 5
        trace = pm.sample(
            1500, tune=50, chains=1, step=dpp.PointSlice([x]), random_seed=0, quiet=True
        )
    points = trace.posterior["x"].to_numpy()[0, ::3]
    assert stats.kstest(points.ravel(), stats.expon(scale=1 / 5).cdf).pvalue > 1e-3
    assert stats.kstest(points[:, 0], stats.expon(scale=1 / 15).cdf).pvalue > 1e-3


def test_its_variable_is_like_any_other():
    x = SortedExponentials.dist(3, rate=2.0)
    assert isinstance(x.owner.op, SortedExponentials)
    assert not isinstance(x.owner.op, dpp.HermiteEnsemble)
    points = pm.draw(x, 300, random_seed=0, mode="FAST_COMPILE")
    assert stats.kstest(points.ravel(), stats.expon(scale=1 / 2).cdf).pvalue > 1e-3


def test_the_op_of_a_law_is_pickled_by_name():
    op = SortedExponentials.dist(3, rate=2.0).owner.op
    assert pickle.loads(pickle.dumps(op)) == op


def test_bounds_that_no_transform_keeps_are_refused():
    class FrozenShifted(FrozenSortedExponentials):
        lower, upper = -1.0, 1.0

    class Shifted(SortedExponentials):
        frozen = FrozenShifted

    with pm.Model(), pytest.raises(NotImplementedError, match="between -1 and 1"):
        Shifted("x", 3, rate=2.0)
