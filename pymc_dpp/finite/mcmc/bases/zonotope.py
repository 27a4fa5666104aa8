"""Hit-and-run on the zonotope of a projection's features, as a chain on its bases.

Proposal. Draw a tiling of the zonotope, a uniform point in the basis's tile, and a direction. Then
draw a point on that line, from a density that is proportional in each tile to the tile's volume.
The new basis is that point's tile.

Acceptance. The ratio of the model's other terms.

Why it keeps the target. That density gives a basis its squared volume, which is the prior. (A
uniform one gives it its volume.) The tiling, the point and the direction are auxiliary variables,
and the draw along the line is a Gibbs step, so the proposal is reversible for the prior.
"""

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints
from pymc_dpp._compiled.callback import has_failed, log_rest
from pymc_dpp._compiled.jit import allow_interrupt, compiled, inner
from pymc_dpp._compiled.lanes import WIDTH
from pymc_dpp._compiled.stream import Stream, uniform, warm_up
from pymc_dpp.finite.mcmc.bases.chord import Chord, choose_tile, make_chord, zeros
from pymc_dpp.finite.mcmc.bases.tableau import factorise
from pymc_dpp.finite.mcmc.chain import BasisChain
from pymc_dpp.finite.mcmc.plan import Plan
from pymc_dpp.finite.mcmc.target import Target
from pymc_dpp.finite.processes.trees import FrozenSpanningTree
from pymc_dpp.linalg.minors import UnitMatrix


@inner
def _draw_line(stream: Stream, chord: Chord, basis: Ints) -> None:
    """Any laws of costs and directions are valid. This direction is isotropic after whitening."""
    for column in range(len(chord.lengths)):
        chord.costs[column] = uniform(stream) - 0.5
        chord.heading[column] = (uniform(stream) - 0.5) * chord.lengths[column]
    for slot in range(len(basis)):
        chord.origin[slot] = uniform(stream) * chord.lengths[basis[slot]]


@inner
def _remark(marks: Ints, pool: Ints, old: Ints, new: Ints) -> bool:
    """Move the indicators from one basis to another, and say whether they differ."""
    differs = False
    for column in new:
        differs |= marks[pool[column]] == 0
    for column in old:
        marks[pool[column]] = 0
    for column in new:
        marks[pool[column]] = 1
    return differs


@compiled
def _run(
    stream: Stream,
    chord: Chord,
    pool: Ints,
    basis: Ints,
    moves: int,
    table: Ints,
    marks: Ints,
    draws: Ints,
) -> Floats:
    """Each new basis is factorised from the features, so no error outlives its move."""
    warm_up(stream)
    rank, width = chord.units.shape
    tableau, spare = zeros(rank + 1, width), zeros(rank + 1, width)
    if not factorise(chord.units, basis, tableau, chord.heading, chord.speeds):
        raise ValueError("`features` are too nearly dependent for pivots. Use BasisExchange.")
    acceptance, rest = np.zeros(len(draws)), log_rest(table)
    for draw in range(len(draws)):
        for _ in range(moves):
            allow_interrupt()
            _draw_line(stream, chord, basis)
            if not choose_tile(stream, chord, tableau, basis) > 0:
                continue
            if not _remark(marks, pool, basis, chord.chosen):
                continue
            proposed = log_rest(table)
            if has_failed(table):
                return acceptance
            if uniform(stream) < np.exp(proposed - rest) and factorise(
                chord.units, chord.chosen, spare, chord.heading, chord.speeds
            ):
                tableau, spare, rest = spare, tableau, proposed
                for slot in range(rank):
                    basis[slot] = chord.chosen[slot]
                acceptance[draw] += 1
            else:
                _remark(marks, pool, chord.chosen, basis)
        for slot in range(rank):
            draws[draw, slot] = pool[basis[slot]]
    return acceptance / moves


class Zonotope(BasisChain):
    """For a `FrozenProjectionDPP` or a `FrozenSpanningTree`. A pivot costs O(M r).

    Unless `squared`, the chain weighs a basis by the root of its probability under the prior.
    """

    def __init__(self, target: Target, squared: bool = True) -> None:
        super().__init__(target)
        prior, density = target.prior, target.density
        if isinstance(prior, FrozenSpanningTree):
            rows = prior.graph.incidence()  # every pivot on these is exact
        else:
            assert isinstance(density.minors, UnitMatrix)
            rows = density.minors.values
        self.pool = np.flatnonzero(density.log_weights > -np.inf)
        units = zeros(density.largest, (len(self.pool) // WIDTH + 1) * WIDTH)
        units[:, : len(self.pool)] = rows[self.pool].T
        logs = density.log_weights[self.pool] / 2
        centre = (logs.max() + logs.min()) / 2 if len(logs) else 0.0
        self.chord = make_chord(units, logs - centre, float(squared))

    def own_cost(self, plan: Plan) -> float:
        rank, width = self.chord.units.shape
        return 200 + (rank + np.sqrt(rank * width)) * (80 + rank * width / 4)

    def _move(
        self, stream: Stream, members: Ints, moves: int, table: Ints, marks: Ints, draws: Ints
    ) -> Floats:
        basis = self.pool.searchsorted(members)
        return _run(stream, self.chord, self.pool, basis, moves, table, marks, draws)
