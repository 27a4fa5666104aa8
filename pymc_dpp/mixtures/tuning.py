"""How a mixture's chain spends its tuning, and how many sweeps it then makes a draw."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp.linalg.autocorrelation import autocorrelation_times
from pymc_dpp.mixtures.chain import Chain, Draws, Sweep
from pymc_dpp.mixtures.prior import CONCENTRATION, Prior, Units
from pymc_dpp.mixtures.rows import as_columns, weigh_rows

_STAGES, _STAGE_OF_SEARCH = 16, 5
_POWERS = (0.1, 0.2, 0.4, 0.7)
"""On the likelihood, in the first stages. They remove a start's components that fit only noise."""
_WORK_IN_TUNING, _LEAST_WORK, _MOST_WORK = 3e5, 1e6, 4.5e6
"""For a draw, in the nanoseconds of `Chain.cost`."""
_WORK_OF_A_CALL = 5e7
_MOST_IN_TUNING, _MOST_SWEEPS, _MOST_DRAWS = 8, 64, 256
_LEAST_DRAWS = 60
"""From which tuning judges how the chain mixes."""
_REPEATED = 0.3
"""The most Gibbs updates that a rare number of components adds to the average sweep."""
_MOST_ROWS, _SWEEPS_ON_A_LINE, _SWEEPS_TO_SETTLE, _LOOKS = 1000, 200, 10, 8


@dataclass
class Tuner:
    """It never reads the clock, so a seed gives the same draws on any machine."""

    tune: int
    sweeps: int | None
    """Between draws, once it is settled."""
    done: int = 0
    has_searched: bool = False
    trial_sweeps: int = 0
    repeats: Ints | int = 1
    """Of the Gibbs update in a sweep, by the number of components."""
    series: Floats = field(default_factory=lambda: np.empty((2, 0)))
    """The number of components and the log-likelihood, in the second half of tuning."""

    def run(self, rng: np.random.Generator, chain: Chain, start: Draws) -> Draws:
        """Some draws, all from one stage."""
        cost, sweep = chain.cost(int(start.active[-1].sum())), chain.sweep
        if not self.series.size:
            self.trial_sweeps = int(np.clip(_WORK_IN_TUNING // cost, 1, _MOST_IN_TUNING))
        if self.done >= self.tune and self.sweeps is None:
            # Beyond the plane, extra components come too seldom for tuning to time them. They
            # are slowest where the rows are few for their columns.
            work = max(_LEAST_WORK, sweep.collapsed * _MOST_WORK)
            least = min(work // cost, _MOST_SWEEPS // 4) if chain.law.dimension > 2 else 1
            self.sweeps = max(
                int(min(max(self._needed(), least), _MOST_WORK // cost, _MOST_SWEEPS)), 1
            )
        sweeps, stage = self.sweeps or self.trial_sweeps, _STAGES * self.done // max(self.tune, 1)
        if self.done <= self.tune:
            self.repeats = self._repeats(chain, int(_MOST_WORK // (sweeps * cost)))
        count = int(
            np.clip(_WORK_OF_A_CALL // (sweeps * cost), 1, min(_MOST_DRAWS, 16 + self.done))
        )
        if self.done < self.tune:
            count = min(count, 1 + self.tune // _STAGES, self.tune - self.done)
            sweep = _exploring(chain, stage) if 2 * stage < _STAGES else sweep
            if stage >= _STAGE_OF_SEARCH and not self.has_searched:
                start, self.has_searched = _best_start(rng, chain, start), True
        draws = chain.run(rng, start, count, sweeps, sweep, self.repeats)
        if self.tune <= 2 * self.done < 2 * self.tune:
            self.series = np.hstack([self.series, [draws.active.sum(axis=1), draws.log_likelihood]])
        self.done += count
        return draws

    def _repeats(self, chain: Chain, affordable: int) -> Ints | int:
        """Many for a rare number, where they cost little in all.

        An extra component that has taken rows from two neighbours can neither merge nor die until
        Gibbs updates have handed them back. A few such long visits would make most of the error.
        """
        sizes = self.series[0].astype(int)
        if len(sizes) < _LEAST_DRAWS:
            return 1
        visits = np.bincount(sizes, minlength=len(chain.law.sizes)).clip(1)
        most = min(math.isqrt(len(chain.rows)) // 2, affordable)
        return np.minimum(_REPEATED * len(sizes) / visits, most).astype(np.int64).clip(1)

    def _needed(self) -> int:
        """Sweeps for about one effective draw in two."""
        if self.series.shape[1] < _LEAST_DRAWS:
            return self.trial_sweeps
        # A number that seldom changes needs fewer effective draws for the same error.
        times = autocorrelation_times(self.series) * (self.series.var(axis=1) / 0.1).clip(max=1.0)
        return math.ceil(self.trial_sweeps * times.max(initial=1.0) / 2)


def _exploring(chain: Chain, stage: int) -> Sweep:
    """More of the costly moves, which find clusters."""
    return chain.sweep._replace(
        guided=min(0.2 + chain.sweep.guided, 0.9),
        gatherings=chain.sweep.gatherings + 2 * chain.law.dimension,
        power=_POWERS[stage] if stage < len(_POWERS) else 1.0,
    )


def _best_start(rng: np.random.Generator, chain: Chain, start: Draws) -> Draws:
    """The last draw, or a better one from the clusters along a column or the principal axis.

    When clusters lie in a line among many columns of noise, the first splits gain less than a
    covariance costs, and all chains agree on too few. A mixture on that line alone finds them.
    """
    law, (n, d) = chain.law, chain.rows.shape
    if d == 1 or n <= d:
        return start
    rows = chain.rows[rng.permutation(n)[:_MOST_ROWS]]
    on_a_line = Prior.build(Units(np.zeros(1), np.ones(1), np.ones(1)), law.sizes, None)
    (variances, axes), rivals = np.linalg.eigh(np.cov(rows.T)), []
    for direction in [*np.eye(d), axes[:, -1] / np.sqrt(variances[-1].clip(1.0, d))]:
        units = on_a_line.units._replace(floor=np.array([direction**2 @ law.units.floor]))
        rival = _along(rng, law, replace(on_a_line, units=units), rows, direction, start)
        if rival.active.sum() > 1:
            rivals.append(rival)
    if not rivals:
        return start
    return max((_judged(rng, chain, one) for one in [start, *rivals]), key=lambda pair: pair[0])[1]


def _along(
    rng: np.random.Generator, law: Prior, line: Prior, rows: Floats, direction: Floats, start: Draws
) -> Draws:
    """Components for the clusters of the rows' projections, with covariances shrunk together."""
    places = (rows @ direction)[:, None]
    chain, last = Chain(line, places), Draws._make(part[-1:] for part in start)
    means = rng.standard_normal((1, law.n_slots, 1))
    first = last._replace(means=means, roots=np.ones_like(means)[..., None])
    found = chain.run(rng, first, 1, _SWEEPS_ON_A_LINE, chain.sweep._replace(guided=0.3))
    used, variances = found.active[0] == 1, found.roots[0] ** 2 + line.units.floor
    parts = found.masses[0] * used, found.means[0], variances, found.nu[0]
    shares = weigh_rows(as_columns(places), *parts)[0][:, : len(rows)]
    counts = shares.sum(axis=1) + 1e-3  # so that an empty component has a mean of its own
    centres = (shares @ rows + 1e-3 * found.means[0, used] * direction) / counts[:, None]
    residuals = rows - centres[:, None]
    scatters = (shares[..., None] * residuals).mT @ residuals
    pooled = scatters.sum(axis=0) / len(rows) + np.diag(law.units.floor)
    pooled += 1e-9 * np.diag(pooled.diagonal())
    covariances = (scatters + law.degrees * pooled) / (counts + law.degrees)[:, None, None]
    result = found._replace(means=last.means.copy(), roots=last.roots.copy())
    result.means[0, used], result.roots[0, used] = centres, np.linalg.cholesky(covariances)
    return result


def _judged(rng: np.random.Generator, chain: Chain, draws: Draws) -> tuple[float, Draws]:
    """The log of a mode's mass: its mean log-density, plus its entropy given the allocations."""
    draws, total = chain.run(rng, draws, 1, _SWEEPS_TO_SETTLE, chain.sweep), 0.0
    (n, d), special = chain.rows.shape, scipy.special
    for _ in range(_LOOKS):
        draws = chain.run(rng, draws, 1, 1, chain.sweep)
        masses, roots = draws.masses[draws.active == 1], draws.roots[draws.active == 1]
        k, weights = len(masses), masses / masses.sum()
        total += chain.log_density + math.lgamma(k * CONCENTRATION) - k * math.lgamma(CONCENTRATION)
        total += (CONCENTRATION - 0.5) * np.log(weights).sum()
        total += (k - 1) / 2 * np.log(2 * np.pi * np.e / (n + k * CONCENTRATION))
        covariances = roots @ roots.mT + np.diag(chain.law.units.floor)
        of_means = 2 * np.pi * np.e * covariances / (n * weights + 0.5)[:, None, None]
        total += np.linalg.slogdet(of_means)[1].sum() / 2
        halves = (chain.law.degrees + n * weights) / 2
        digammas = special.digamma(halves[:, None] - np.arange(d) / 2).sum(axis=1)
        total += (special.multigammaln(halves, d) + halves * (d - digammas)).sum()
        total += (d + 1) * np.log(roots.diagonal(axis1=1, axis2=2)).sum()
    return total / _LOOKS, draws
