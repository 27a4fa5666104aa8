import numpy as np
from numpy.testing import assert_allclose
from scipy import signal

from pymc_dpp.linalg.autocorrelation import autocorrelation_times


def test_an_autoregression_in_any_units_has_its_known_time():
    """At a slope of 0.9 the standard error is about 2.3%."""
    noise, slopes = np.random.default_rng(0).normal(size=400_000), np.array([0, 0.5, 0.9])
    series = np.array([signal.lfilter([1], [1, -slope], noise) for slope in slopes])
    for unit in 1e-200, 1, 1e200:
        assert_allclose(autocorrelation_times(unit * series), (1 + slopes) / (1 - slopes), rtol=0.1)


def test_rows_that_never_change_get_1():
    assert autocorrelation_times(np.full((2, 30), 0.1)).tolist() == [1, 1]
