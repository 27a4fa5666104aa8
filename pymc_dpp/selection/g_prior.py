"""Linear regression under Zellner's g-prior: the evidence for a subset, and draws given it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_dpp._compiled.arrays import Floats, Ints, Subsets
from pymc_dpp._compiled.jit import compiled
from pymc_dpp._compiled.stream import Stream, choose, happens, new_stream, uniform, warm_up
from pymc_dpp.finite.mcmc.evidence import Evidence, Form
from pymc_dpp.finite.mcmc.mixing import LEAST_UNEXPLAINED, Mixing, log_joint, peak, spacing
from pymc_dpp.selection.coefficients import Coefficients, Piece
from pymc_dpp.selection.design import Design, Response

_CELLS, _WIDENING = 40, 1.3
"""Of the envelope of log g, on each side of its peak."""
_NEGLIGIBLE = 36.0
"""In nats below the peak."""


class Parameters(NamedTuple):
    """One row per subset, in the data's units."""

    flats: Floats
    """The intercept, and then the covariates' coefficients."""
    sigma: Floats
    coefficients: Floats
    g: Floats


class Regression:
    """A design and a response, with p(σ²) ∝ 1/σ². g is a number, or has a prior.

    With N degrees of freedom and k directions, the evidence against the empty model is
    (1 + g)^((N - k) / 2) (1 + g (1 - R²))^(-N / 2).
    """

    def __init__(self, design: Design, response: Response, g: float | Mixing) -> None:
        self._design, self.g = design, g
        self._correlations, self._length, self._centre = response
        self._shifts = design.root @ design.spans.loadings
        ranks, starts, freedom = design.spans.ranks, design.spans.starts, design.freedom
        if isinstance(g, Mixing):
            form, each, mixing = Form(), 0.0, g._replace(freedom=float(freedom))
        elif 0 < g < np.inf:
            form, each, mixing = Form(power=freedom / 2, floor=1 / g), -np.log1p(g) / 2, None
        else:
            raise ValueError(f"`g` must be positive, but it is {g:g}.")
        log_weights = np.where(ranks > 0, each * ranks, -np.inf)
        self.evidence = Evidence(
            design.gram, form, int(freedom), log_weights, self._correlations, starts, mixing=mixing
        )

    @cached_property
    def coefficients(self) -> Coefficients:
        assert not isinstance(self.g, Mixing)
        design, scales = self._design, np.full(len(self._correlations), self._length)
        piece = Piece(self.evidence, design.spans.mixing, scales, self._shifts)
        return Coefficients(
            pieces=(piece,),
            centre=self._centre,
            root=self._length * design.root,
            freedom=design.freedom,
            shrinkage=self.g / (1 + self.g),
            unit=self._length,
        )

    def draw(self, rng: np.random.Generator, subsets: Subsets) -> Parameters:
        """From the posterior given each subset."""
        design, count, mixing = self._design, len(subsets.sizes), self.evidence.mixing
        directions = self.evidence.columns(subsets)
        normals, owners = rng.standard_normal(len(directions.items)), directions.owners
        explained, solutions = self.evidence.regress(directions, normals)
        design.require_possible(explained, directions.sizes)
        if mixing is None:
            g = np.full(count, self.g, float)
        else:
            g = draw_g(new_stream(rng), np.array(mixing, float), directions.sizes, 1 - explained)
        shrinkage, chi_squares = g / (1 + g), rng.chisquare(design.freedom, count)
        sigma = self._length * np.sqrt((1 - shrinkage * explained.clip(max=1.0)) / chi_squares)
        means, errors = self._length * shrinkage, sigma * np.sqrt(shrinkage)
        unit = np.zeros((len(self._correlations), count))
        unit[directions.items, owners] = means[owners] * solutions + errors[owners] * normals
        spread = design.root @ rng.standard_normal((len(design.root), count))
        flats = self._centre + (sigma * spread - self._shifts @ unit).T
        coefficients = np.ascontiguousarray((design.spans.mixing @ unit).T)
        return Parameters(flats, sigma, coefficients, g)


@compiled
def draw_g(stream: Stream, law: Floats, sizes: Ints, unexplained: Floats) -> Floats:
    """By rejection. The density of log g has one peak, so a cell's inner end bounds it there."""
    warm_up(stream)
    g, cells = np.empty(len(sizes)), np.empty((4, 2 * _CELLS))
    ends, widths, heights, masses = cells[0], cells[1], cells[2], cells[3]
    for draw in range(len(sizes)):
        size, left, total = sizes[draw], max(unexplained[draw], LEAST_UNEXPLAINED), 0.0
        centre, count = peak(law, size, left), 0
        top = log_joint(law, size, left, centre)
        for side in (-1, 1):
            end, width, height, last = centre, side * spacing(size), 0.0, count + _CELLS
            while height > -_NEGLIGIBLE and count < last:
                ends[count], widths[count], heights[count] = end, width, height
                masses[count] = abs(width) * np.exp(height)
                total += masses[count]
                end, width, count = end + width, width * _WIDENING, count + 1
                height = log_joint(law, size, left, end) - top
        while True:
            cell = choose(stream, masses[:count], total)
            log_g = ends[cell] + widths[cell] * uniform(stream)
            if happens(stream, np.exp(log_joint(law, size, left, log_g) - top - heights[cell])):
                break
        g[draw] = np.exp(log_g)
    return g
