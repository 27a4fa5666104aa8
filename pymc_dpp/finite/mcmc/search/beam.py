"""Forward selection by beam search, which finds a set whose first members each help only a little.

Among thousands of items a random pool seldom holds the very item that completes such a set. The
beam keeps the subsets of each size that explain most, and tries every item on each of them.
"""

from collections.abc import Iterator

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints, Numbers, Subsets, row_blocks
from pymc_dpp._compiled.jit import allow_interrupt, compiled
from pymc_dpp.finite.mcmc.evidence import Evidence
from pymc_dpp.finite.mcmc.local import LocalChain

_MOST_COLUMNS = 5000
"""Their Gram matrix takes 100 MB. Of more, those that explain most by themselves are searched."""
_ENTRY, _PASS, _CANDIDATE = 20.0, 0.08, 2000.0
"""Nanoseconds, roughly: to form an entry, to update one, and to keep a subset in the beam."""
_USUAL_DEPTH, _PAST_THE_BEST, _BEST_OF_A_SIZE, _NARROWEST = 8, 3, 16, 16
_ABOVE_CHANCE = 2.0
"""A column joins only if it explains so many times more than the average one would."""
_WINDOW = 5.0
"""In nats. The sizes go on while one of the last few comes so near to the best subset."""
_LEAST_DISTANCE = 1e-4
"""Squared, of a column from the span of a subset. Single precision resolves no less."""


def least_work(chain: LocalChain) -> float:
    """That with which it takes in as many columns as it can."""
    return _ENTRY * min(int(chain.widths.sum()), _MOST_COLUMNS) ** 2


def best_of_each_size(chain: LocalChain, term: Evidence, work: float) -> Iterator[Ints]:
    """Subsets that explain much of the term's response, found in about `work` nanoseconds."""
    target, forced = chain.target, term.columns_of(chain.target.density.include)
    assert term.response is not None
    free = term.columns_of(np.flatnonzero(chain.free))
    room = min(_MOST_COLUMNS, int(np.sqrt(work / _ENTRY))) - len(forced)
    if room < 1 or work < _NARROWEST * _USUAL_DEPTH * _CANDIDATE:
        return
    strongest = np.argsort(-np.abs(term.response[free]), kind="stable")[:room]
    columns = np.append(forced, free[strongest])
    items = term.items_of(columns)
    gram = np.empty((len(columns),) * 2, np.float32)
    for rows in row_blocks(*gram.shape):
        gram[rows] = term.gram.cross(columns[rows], columns)
    response = term.response[columns].astype(np.float32)
    beam, best, last_good = np.arange(len(forced))[None], -np.inf, np.inf
    for size in range(len(forced) + 1, min(term.largest, len(columns)) + 1):
        each = _CANDIDATE + _PASS * len(columns) * (size + 4)
        width = int(work / max(size - len(forced), _USUAL_DEPTH) / each) + 1
        beam, explained = _extended(gram, response, beam, width)
        leaders = items[beam[np.argsort(-explained, kind="stable")[:_BEST_OF_A_SIZE]]]
        found = [np.union1d(one, target.density.include) for one in leaders]
        found = [target.requirements.with_parents(one) for one in found]
        yield from found
        if (top := target.logp(Subsets.from_list(found)).max(initial=-np.inf)) > best - _WINDOW:
            best, last_good = max(top, best), size
        if not found or size >= last_good + _PAST_THE_BEST or len(found[0]) > target.largest:
            return


def _extended(gram: Numbers, response: Numbers, beam: Ints, width: int) -> tuple[Ints, Floats]:
    """The best distinct subsets with one more column, and what they explain. Siblings adjoin."""
    keys = np.random.default_rng(0).integers(2**63, size=len(gram), dtype=np.uint64)
    sums, room = keys[beam].sum(axis=1), 3 * width + 2 * len(gram)
    pairs, explained = np.empty((room, 2), np.int64), np.empty(room)
    done, count, least = 0, 0, 0.0
    while done < len(beam):
        done, count = _scan(gram, response, beam, done, least, pairs, explained, count)
        kept = np.unique(sums[pairs[:count, 0]] + keys[pairs[:count, 1]], return_index=True)[1]
        if len(kept) > width:
            kept = kept[np.argpartition(-explained[kept], width)[:width]]
            least = explained[kept].min()
        kept, count = np.sort(kept), len(kept)
        pairs[:count], explained[:count] = pairs[kept], explained[kept]
    return np.column_stack([beam[pairs[:count, 0]], pairs[:count, 1]]), explained[:count]


@compiled
def _scan(
    gram: Numbers,
    response: Numbers,
    beam: Ints,
    first: int,
    least: float,
    pairs: Ints,
    explained: Floats,
    count: int,
) -> tuple[int, int]:
    """From row `first` on, list each row and column that explain more than `least` together.

    Returns the next row and the length of the list, once that may overflow. A row keeps the steps
    of Cholesky's method that it shares with the row before.
    """
    size, n_columns, near = beam.shape[1], len(gram), np.float32(_LEAST_DISTANCE)
    axes, totals = np.empty((size, n_columns), np.float32), np.zeros(size + 1)
    distances = np.ones((size + 1, n_columns), np.float32)
    alignments = np.empty((size + 1, n_columns), np.float32)
    for column in range(n_columns):
        alignments[0, column] = response[column]
    for row in range(first, len(beam)):
        allow_interrupt()
        if count + n_columns > len(pairs):
            return row, count
        shared = 0
        while row > first and shared < size and beam[row, shared] == beam[row - 1, shared]:
            shared += 1
        for step in range(shared, size):
            pivot, axis = beam[row, step], axes[step]
            source, scale = gram[pivot], np.float32(max(distances[step, pivot], near) ** -0.5)
            for column in range(n_columns):
                axis[column] = source[column]
            for earlier in range(step):
                other, share = axes[earlier], axes[earlier, pivot]
                for column in range(n_columns):
                    axis[column] -= share * other[column]
            along = scale * alignments[step, pivot]
            totals[step + 1] = totals[step] + along * along
            distance, alignment = distances[step + 1], alignments[step + 1]
            old_distance, old_alignment = distances[step], alignments[step]
            for column in range(n_columns):
                axis[column] = entry = scale * axis[column]
                distance[column] = old_distance[column] - entry * entry
                alignment[column] = old_alignment[column] - along * entry
            distance[pivot] = 0.0
        distance, alignment = distances[size], alignments[size]
        wanted, hits = np.float32(least - totals[size]), np.int32(0)
        squares, lengths = np.float32(0), near
        for column in range(n_columns):  # most rows have none, and this loop runs on lanes
            square, length = alignment[column] * alignment[column], distance[column]
            hits = np.int32(hits + ((square > wanted * length) & (length > near)))
            squares, lengths = squares + square, lengths + length
        wanted = max(wanted, np.float32(_ABOVE_CHANCE * squares / lengths))
        for column in range(n_columns if hits else 0):
            square = alignment[column] * alignment[column]
            if square > wanted * distance[column] and distance[column] > near:
                pairs[count, 0], pairs[count, 1] = row, column
                explained[count] = totals[size] + square / distance[column]
                count += 1
    return len(beam), count
