"""What a kernel is, its checks and its builders."""

from pymc_dpp.kernels.builders import correlation, nearest_psd
from pymc_dpp.kernels.low_rank import LowRank
from pymc_dpp.kernels.spectral import Spectral

__all__ = ["LowRank", "Spectral", "correlation", "nearest_psd"]
