"""The exact law of a compiled move, from every path through its own source.

The move runs as plain Python, with NumPy for the vector lanes. Each random decision branches.
"""

from collections import defaultdict
from types import FunctionType

import numpy as np
from numba.core.dispatcher import Dispatcher

from pymc_dpp._compiled.lanes import WIDTH


class Tape:
    """Replays some decisions, takes the first branch of any further one, and notes the others."""

    def __init__(self, decisions):
        self.decisions, self.taken, self.chance, self.others = decisions, [], 1.0, []

    def branch(self, chances):
        possible = np.flatnonzero(chances > 0).tolist()
        if len(self.taken) < len(self.decisions):
            outcome = self.decisions[len(self.taken)]
        else:
            outcome = possible[0]
            self.others += [[*self.taken, other] for other in possible[1:]]
        self.taken.append(outcome)
        self.chance *= chances[outcome]
        return outcome


def happens(tape, chance):
    chance = 0.0 if np.isnan(chance) else min(chance, 1.0)
    return bool(tape.branch(np.array([1 - chance, chance])))


def store(array, start, lanes):
    array.reshape(-1)[start : start + WIDTH] = lanes


PRIMITIVES = {
    "happens": happens,
    "below": lambda tape, bound: tape.branch(np.full(bound, 1 / bound)),
    "choose": lambda tape, weights, total: tape.branch(weights / total),
    "load": lambda array, start: array.reshape(-1)[start : start + WIDTH].copy(),
    "store": store,
    "spread": lambda number: np.full(WIDTH, number),
    "where_above": lambda values, bound, then, otherwise: np.where(values > bound, then, otherwise),
    "total": np.sum,
    "largest": np.max,
    "exp": np.exp,
    "log": np.log,
    "root": np.sqrt,
    "by_reference": lambda whole: whole,
    "warm_up": lambda tape: None,
    "allow_interrupt": lambda: None,
}


def interpreted(function, scopes=None, **replaced):
    """A compiled function and all that it calls, as Python. `replaced` wraps some of those."""
    scopes, source = {} if scopes is None else scopes, function.py_func
    if source.__module__ not in scopes:
        scope = scopes[source.__module__] = dict(source.__globals__)
        for name, value in source.__globals__.items():
            if name in PRIMITIVES:
                scope[name] = PRIMITIVES[name]
            elif isinstance(value, Dispatcher):
                scope[name] = interpreted(value, scopes, **replaced)
            if name in replaced:
                scope[name] = replaced[name](scope[name])
    return FunctionType(source.__code__, scopes[source.__module__])


def outcomes(run):
    """The probability of each result of `run(tape)`."""
    law, waiting = defaultdict(float), [[]]
    while waiting:
        tape = Tape(waiting.pop())
        with np.errstate(all="ignore"):
            result = run(tape)
        law[result] += tape.chance
        waiting += tape.others
    return law


def transition_matrix(move, law):
    """`move(tape, members)` gives the next members. Rows of impossible subsets stay empty."""
    matrix, items = np.zeros((len(law), len(law))), np.arange(len(law).bit_length() - 1)
    for code in np.flatnonzero(law):
        members = items[(code >> items) & 1 == 1]
        row = outcomes(lambda tape, members=members: int((1 << move(tape, members)).sum()))
        matrix[code, list(row)] = list(row.values())
    return matrix


def assert_reversible(matrix, law):
    np.testing.assert_allclose(matrix.sum(axis=1)[law > 0], 1, atol=1e-12)
    flows = law[:, None] * matrix
    np.testing.assert_allclose(flows, flows.T, rtol=1e-9, atol=1e-15)
    assert np.trace(flows) < 0.999, "the move does not move"
