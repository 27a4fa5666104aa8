"""The `SpikeAndSlab`s on a subset, as its step sees them."""

from functools import partial
from itertools import product
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.blocking import PointType
from pymc.logprob.transforms import LogTransform

from pymc_dpp._compiled.arrays import Floats, Ints, Numbers, Subsets
from pymc_dpp.distributions.selection.slab import SlabRV
from pymc_dpp.finite.mcmc.evidence import Evidence
from pymc_dpp.ops.graphs import evaluate
from pymc_dpp.selection.coefficients import NODES, Coefficients
from pymc_dpp.selection.curvature import FIRST_STEP, maximise
from pymc_dpp.selection.separation import Walls, far_out, level_sides, walls_at
from pymc_dpp.selection.slab import WIDER, Slab, Trust, integrate, normal_law
from pymc_dpp.selection.stand_in import Expansion, Smoothing, StandIn, Terms, slices
from pymc_dpp.steps.dependants.base import Dependant, require_zeros_outside
from pymc_dpp.steps.dependants.companions import companions_of, widths_of
from pymc_dpp.steps.dependants.coordinates import Coordinates, Derivatives, as_it_is
from pymc_dpp.steps.dependants.widths import Widths
from pymc_dpp.steps.reader import Reader, as_list
from pymc_dpp.steps.terms import depends_on, parameters_of, terms_on

_GRID = 0.08
"""The stand-in reads the log of a noise scale to this precision, so that most draws reuse one."""
_MOST_KEPT = 2**20
"""Numbers in the stand-ins that are kept for that."""
_FARTHEST = 7.0
"""The log of the most that the stand-in's widths follow the model's, up or down."""


class _Fitted(NamedTuple):
    stand_ins: list[tuple[StandIn, Walls]]
    """The first has no walls. There is a second if the likelihood has some."""
    reference: Floats
    """The hyperparameters at which they are read."""
    smoothing: Smoothing


class Slabs(Dependant, ops=[SlabRV]):
    """The evidence is that of a Gaussian stand-in for all terms on the slabs and their companions.

    The stand-in may follow other steps' variables, but nothing that moves with the subset. So it
    reads the subset as full, and the hyperparameters at their mean in tuning.
    """

    exact = False
    state: _Fitted | None

    def __init__(self, model: Any, subset: Any, variables: list[Any]) -> None:
        super().__init__(model, subset, variables)
        for slab in filter(model.rvs_to_transforms.get, variables):
            raise NotImplementedError(f"`{slab.name}` cannot have a transform.")
        companions, exclusive, scales, hypers = companions_of(model, variables, subset)
        slabs = [as_it_is(model, slab) for slab in variables]
        self.variables = [*variables, *exclusive, *hypers]
        self.coordinates = [*companions, *slabs, *(as_it_is(model, rv) for rv in hypers)]
        self._hypers = [model.rvs_to_values[rv].name for rv in hypers]
        self._keys = [slab.value.name for slab in slabs]
        self._subset = model.rvs_to_values[subset].name if subset in model.free_RVs else None
        self._all = Coordinates([*companions, *slabs, *scales])
        self._n_companions, self._n_scales = len(companions), len(scales)
        transforms = {v.name: model.rvs_to_transforms[rv] for rv, v in model.rvs_to_values.items()}
        names = [scale.value.name for scale in scales]
        self._logged = [name for name in names if isinstance(transforms[name], LogTransform)]
        moved = [model.values_to_rvs[part.value] for part in self._all.parts]
        terms = terms_on(model, moved, but=variables)
        likelihood = [term for term in terms if depends_on(term, [slab.value for slab in slabs])]
        parts = pt.add(0.0, *likelihood), pt.add(0.0, *(t for t in terms if t not in likelihood))
        self._derivatives = Derivatives(parts, self._all, needed=bool(companions))
        parameters = [parameters_of(model, slab) for slab in variables]
        self._read_sigmas = Reader([sigma for _, sigma, _ in parameters], as_list)
        self._items = [evaluate(groups) for *_, groups in parameters]
        widths = widths_of(model, variables)
        self.widths = Widths(model, widths, self._keys, self._read_sigmas) if widths else None
        self._moves_widths = not set(self._hypers).isdisjoint(self._read_sigmas.names)
        self.accounted = [] if self._moves_widths else variables
        whole = {
            part.value.name for part in self.coordinates if part.argument.ndim == part.value.ndim
        }
        read = [*self._derivatives.names, *names]
        read = [name for name in dict.fromkeys(read) if name not in {self._subset, *whole}]
        self.names = [n for n in self._read_sigmas.names if n not in self._hypers] + read
        self.reset()

    @classmethod
    def taken_along(cls, model: Any, subset: Any, variables: list[Any]) -> list[Any]:
        companions = companions_of(model, variables, subset)
        return companions.exclusive + companions.hypers

    @property
    def has_walls(self) -> bool:
        return self.state is not None and len(self.state.stand_ins) > 1

    def reset(self) -> None:
        self._read_sigmas.reset()
        self._expansions: dict[Any, tuple[Expansion, list[Slab], dict[Trust, Coefficients]]] = {}
        self._last: Coefficients | None = None
        self._layouts: list[Slab] = []

    def _slabs(self, point: PointType) -> list[Slab]:
        sigmas = []
        for key, sigma in zip(self._keys, self._read_sigmas(point), strict=True):
            if not (sigma > 0).all():
                raise ValueError(f"`sigma` of `{key}` must be positive.")
            sigmas.append(sigma + np.zeros(len(point[key])))
        self._layouts = self._layouts or list(map(Slab.of, sigmas, self._items))
        return [one._replace(sigma=own) for one, own in zip(self._layouts, sigmas, strict=True)]

    def _with_curves(self, point: PointType, reference: Floats) -> list[Slab]:
        slabs = self._slabs(point)
        if not self._moves_widths:
            return slabs
        curves = [np.empty((len(slab.sigma), len(reference), len(NODES))) for slab in slabs]
        for (index, axis), (node, step) in product(
            enumerate(np.eye(len(reference))), enumerate(NODES)
        ):
            sigmas = self._read_sigmas(self._at(point, reference + step * axis))
            for curve, slab, sigma in zip(curves, slabs, sigmas, strict=True):
                curve[:, index, node] = sigma / slab.sigma
        logs = (np.nan_to_num(np.log(curve)).clip(-_FARTHEST, _FARTHEST) for curve in curves)
        return [slab._replace(curves=own) for slab, own in zip(slabs, logs, strict=True)]

    def _at(self, point: PointType, hypers: Floats) -> PointType:
        pairs = zip(self._hypers, hypers, strict=True)
        return point | {name: np.array(value, point[name].dtype) for name, value in pairs}

    def _split(self, point: PointType) -> tuple[int, int]:
        """Where the coefficients start and stop in the flat coordinates."""
        start = sum(int(np.prod(shape)) for shape in self._all.shapes(point)[: self._n_companions])
        return start, start + sum(len(point[key]) for key in self._keys)

    def _terms(self, point: PointType) -> Terms:
        stop = self._split(point)[1]
        scales = self._all.read(point)[stop:] if self._n_scales else np.empty(0)
        if self._subset is not None:
            point = point | {self._subset: np.ones_like(point[self._subset])}

        def terms(flat: Floats) -> tuple[float, Floats]:
            value, gradients = self._derivatives(point, np.concatenate([flat, scales]))
            return value, gradients[:, :stop]

        return terms

    def adapt(self, point: PointType, draws: Floats) -> None:
        (start, stop), centre = self._split(point), draws.mean(axis=0)
        last, basis, shrinkage = None, _first_steps(centre[:start]), 1.0
        if self.state is not None:
            last, shrinkage = self.state.stand_ins[0][0], self.state.smoothing.shrinkage
            basis = last.basis
        point = self._at(point, centre[stop:])
        terms, slabs = self._terms(point), self._slabs(point)
        with np.errstate(all="ignore"):
            smoothing = Smoothing.of(terms, draws[:, :stop], basis, shrinkage)
            stand_ins = _stand_ins(smoothing(terms), centre[:stop], basis, slabs, last)
            if stand_ins[1:] and smoothing.shrinkage < 1:  # it would misjudge the walls' heights
                smoothing = smoothing._replace(shrinkage=1.0)
                stand_ins = _stand_ins(terms, centre[:stop], basis, slabs, last)
        self.state = _Fitted(stand_ins, centre[stop:], smoothing)
        self._expansions.clear()

    def evidence(self, point: PointType, trust: Trust) -> tuple[Evidence, ...]:
        assert self.state is not None
        stand_ins, reference, smoothing = self.state
        (stand_in, walls), trust = stand_ins[-trust.far_out], trust._replace(far_out=False)
        point = point | {name: np.round(point[name] / _GRID) * _GRID for name in self._logged}
        key = stand_in, *(point[name].tobytes() for name in self.names)
        if key not in self._expansions:
            if len(self._expansions) * stand_in.size > _MOST_KEPT:
                self._expansions.clear()
            point = self._at(point, reference)
            with np.errstate(all="ignore"):
                expansion = stand_in.expand(smoothing(self._terms(point)))
                self._expansions[key] = expansion, self._with_curves(point, reference), {}
        expansion, slabs, levels = self._expansions[key]
        if trust not in levels:
            levels[trust] = integrate(expansion, slabs, walls, reference, trust)
        self._last = levels[trust]
        return tuple(piece.evidence for piece in self._last.pieces)

    def coefficients(self) -> Coefficients:
        assert self._last is not None
        return self._last

    def draw(self, rng: np.random.Generator, subsets: Subsets) -> dict[str, Numbers]:
        """From the slab, or close to 0, where a column's unit cannot make a term overflow."""
        factor, draws = rng.choice([1.0, FIRST_STEP**2]), {}
        for key, piece in zip(self._keys, self.coefficients().pieces, strict=True):
            assert piece.widths is not None
            inside = piece.evidence.columns(subsets).to_indicators(len(piece.scales))
            values = factor * piece.widths * rng.standard_normal(inside.shape) * inside
            draws[key] = values @ piece.mixing.T
        return draws

    def require_valid(self, point: PointType, members: Ints) -> None:
        for key, slab in zip(self._keys, self._slabs(point), strict=True):
            require_zeros_outside(point, key, slab.columns_of(members))

    def optimum(self, point: PointType, members: Ints) -> tuple[PointType, float]:
        """Also at the widths that suit the coefficients: a factor of many levels needs its own."""
        # At the given scales, where the search reads the target, though the optimum has others.
        standing_in = self._standing_in(point, members, Trust())
        found = [self._laplace(point, members, Trust())]
        if self.widths is not None and found[0][1] > -np.inf:
            starts = [found[0][0]]
            trust = max(Trust(), *WIDER, key=partial(self._standing_in, point, members))
            if trust in WIDER:
                starts.append(self._laplace(point, members, trust)[0])
            for start in starts:
                if suited := self.widths.suited_to(start, members, self._slabs(start)):
                    trial, log_evidence = self._laplace(suited[0], members, Trust())
                    found.append((trial, log_evidence + suited[1]))
        point, best = max(found, key=itemgetter(1))
        return point, best - standing_in

    def _standing_in(self, point: PointType, members: Ints, trust: Trust) -> float:
        return sum(piece.logp(Subsets.single(members))[0] for piece in self.evidence(point, trust))

    def _laplace(self, point: PointType, members: Ints, trust: Trust) -> tuple[PointType, float]:
        """Newton's optimum and Laplace's log-evidence, over the likelihood's scales too."""
        (start, stop), slabs, flat = self._split(point), self._slabs(point), self._all.read(point)
        self.evidence(point, trust)  # for `coefficients`
        sigmas = [slab.sigma for slab in slabs]
        if trust.least_width:  # otherwise the point's own, which the stand-in's need not be
            sigmas = [piece.mixing @ piece.widths for piece in self.coefficients().pieces]
        places = zip(slabs, slices(sigmas), strict=True)
        inside = np.concatenate([own.start + slab.columns_of(members) for slab, own in places])
        active = np.concatenate([np.arange(start), start + inside, np.arange(stop, len(flat))])
        own, widths = slice(start, start + len(inside)), np.concatenate(sigmas)[inside]
        precisions = np.zeros(len(active))
        precisions[own] = widths**-2.0
        given, subset = point, Subsets.single(members)
        if self._subset is not None:
            given = point | {self._subset: subset.to_indicators(len(point[self._subset]))[0]}

        def spread(values: Floats) -> Floats:
            result = np.zeros(len(flat))
            result[active] = values
            return result

        def log_density(values: Floats) -> tuple[float, Floats]:
            value, gradients = self._derivatives(given, spread(values))
            pull = precisions * values
            return value - float(pull @ values) / 2, gradients[:, active].sum(axis=0) - pull

        basis = _first_steps(flat[active])
        mean, basis[: own.stop, : own.stop] = normal_law(self.coefficients(), members)
        guesses = flat[active], np.append(mean, flat[stop:])
        with np.errstate(all="ignore"):
            best = maximise(log_density, max(guesses, key=lambda x: log_density(x)[0]), basis)
        values = self._all.values(spread(best.at)[None], point)
        log_evidence = best.log_integral - np.log(np.sqrt(2 * np.pi) * widths).sum()
        return point | {name: rows[0, ...] for name, rows in values.items()}, log_evidence


def _stand_ins(
    terms: Terms, centre: Floats, basis: Floats, slabs: list[Slab], last: StandIn | None
) -> list[tuple[StandIn, Walls]]:
    """As in `_Fitted`."""
    sigmas = [slab.sigma for slab in slabs]
    near, sigma = StandIn(terms, centre, basis, sigmas, last), np.concatenate(sigmas)
    stand_ins = [(near, Walls(*np.zeros((2, len(sigma)))))]
    # The first centre is only a start, from which any strong effect looks level.
    if last:
        here, grouped = near.expand(terms), np.concatenate([slab.grouped for slab in slabs])
        if (sides := level_sides(terms, here, sigma, grouped)).any():
            far = StandIn(terms, far_out(here, sigma, sides), near.basis, sigmas, near)
            stand_ins.append((far, walls_at(terms, far.expand(terms), sides)))
    return stand_ins


def _first_steps(values: Floats) -> Floats:
    return np.diag(FIRST_STEP * np.abs(values).clip(min=1.0))
