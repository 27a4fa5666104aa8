"""The law of a subset given the rest of a model: a prior, evidence, and other terms."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.blocking import PointType

from pymc_dpp.finite.moves.chain import SubsetChain
from pymc_dpp.ops.native import NativeCallback, NativeFunction
from pymc_dpp.steps.chains import MakeChain
from pymc_dpp.steps.dependants import Dependants, accounted_by, variables_of
from pymc_dpp.steps.random_size import free_size, with_size_of
from pymc_dpp.steps.reader import Reader, as_list
from pymc_dpp.steps.terms import depends_on, parameters_of, terms_on

type Row = tuple[int, ...]
"""The index of one subset in a batch."""


class Conditional:
    def __init__(
        self, model: Any, subset: Any, dependants: Sequence[Dependants], make_chain: MakeChain
    ) -> None:
        value = model.rvs_to_values[subset]
        self.name, self.law, self.dependants = value.name, subset.owner.op.law, dependants
        own, size = variables_of(dependants), free_size(model, subset)
        self.variables = [subset, *own] if size is None else [subset, size, *own]
        terms = terms_on(model, self.variables, but=[subset, *accounted_by(dependants)])
        self.size_name = None if size is None else model.rvs_to_values[size].name
        if size is not None:
            terms = with_size_of(terms, model.rvs_to_values[size], value)
        own_values = [model.rvs_to_values[variable] for variable in own]
        self.outer_terms = [term for term in terms if depends_on(term, own_values)]
        """The terms that chains omit, since they read what is integrated out."""
        inner = [term for term in terms if term not in self.outer_terms]
        self.native = NativeFunction(pt.add(0.0, *inner), value) if inner else None
        self.is_exact = not self.outer_terms and all(dependant.exact for dependant in dependants)
        self._read_prior = Reader(parameters_of(model, subset), as_list)
        self._read_inputs = Reader(self.native.inputs if self.native else [], as_list)
        self.reads = self._read_prior.names + self._read_inputs.names
        """The value variables on which the chains depend."""
        self.reads += [name for dependant in dependants for name in dependant.names]
        self._make_chain = make_chain
        self._chains: dict[Row, SubsetChain] = {}

    def reset(self, tune: int) -> None:
        self._read_prior.reset()
        self._read_inputs.reset()
        for dependant in self.dependants:
            dependant.reset(tune)
        self._chains = {}

    def chain(self, point: PointType, row: Row = (), trust: float = 1.0) -> SubsetChain:
        """Its Gram matrices are kept for as long as the prior and the evidence stand still."""
        prior = self.law.process(self._read_prior(point), row)
        evidence = [dependant.evidence(point, trust) for dependant in self.dependants]
        callback = None
        if self.native is not None:
            callback = NativeCallback(self.native, point[self.name], row, self._read_inputs(point))
        last = self._chains.get(row)
        if last is not None and last.is_made_of(prior, evidence):
            last.rebind(callback)
        else:
            any_size = self.size_name is not None
            self._chains[row] = self._make_chain(prior, evidence, callback, any_size)
        return self._chains[row]
