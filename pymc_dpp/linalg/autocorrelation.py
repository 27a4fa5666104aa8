"""How slowly a chain mixes, for the tuners. ArviZ takes too long on hundreds of series."""

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats


def autocorrelation_times(series: Floats) -> Floats:
    """Of each row, in draws for each effective one. A row that never changes gets 1.

    It is Geyer's initial monotone sequence estimate, over lags up to a quarter of the length.
    """
    times, moves, n = np.ones(len(series)), np.ptp(series, axis=1) > 0, series.shape[1]
    centred = series[moves] - series[moves].mean(axis=1, keepdims=True)
    centred /= np.abs(centred).max(axis=1, keepdims=True)  # or the squares could overflow
    length = scipy.fft.next_fast_len(n + n // 2, real=True)
    covariances = scipy.fft.irfft(np.abs(scipy.fft.rfft(centred, length)) ** 2, length)
    lags = covariances[:, : max(n // 8, 1) * 2]
    sums = np.minimum.accumulate((lags[:, ::2] + lags[:, 1::2]).clip(min=0.0), axis=1).sum(axis=1)
    times[moves] = 2 * sums / covariances[:, 0] - 1
    return times
