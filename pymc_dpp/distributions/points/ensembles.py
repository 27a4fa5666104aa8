"""The laws on n points that keep each other at a distance, as PyMC variables."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.abstract import _logprob
from pymc.logprob.transform_value import TransformedValue
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from pymc_dpp._checks.inputs import as_count, is_symbolic
from pymc_dpp.distributions.points.base import PointDistribution, as_parameter, points_logp
from pymc_dpp.ops.graphs import evaluate, is_fixed, present_shape
from pymc_dpp.ops.points import PYTENSOR, EnsembleRV, LogNormaliser
from pymc_dpp.points.clouds.fourier import FrozenFourier
from pymc_dpp.points.clouds.gaussian import FrozenGaussianKDPP
from pymc_dpp.points.clouds.ginibre import FrozenGinibre
from pymc_dpp.points.clouds.multivariate_jacobi import FrozenMultivariateJacobi
from pymc_dpp.points.line.circular import FrozenCircular
from pymc_dpp.points.line.classical import (
    FrozenHermite,
    FrozenJacobi,
    FrozenLaguerre,
    hermite_sigma,
    require_one_scale,
)
from pymc_dpp.points.polynomial.ensemble import FrozenBetaEnsemble
from pymc_dpp.points.polynomial.normaliser import EXACT_BETAS, require_feasible

_WORK_FOR_A_CONSTANT = 5e8
"""The most that sampling waits for a normaliser on which no draw depends; a few seconds."""
_HARDEST_COMMON_BETA = 2**0.5


class HermiteEnsemble(PointDistribution):
    r"""Sorted points on the line, with a Gaussian weight.

    .. math:: p(x) \propto \prod_{i<j} (x_j - x_i)^\beta \prod_i e^{-(x_i - \mu)^2 / 2 \sigma^2}

    Draws are exact, in O(n²) time. `HermiteEnsemble.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    n : int, or a subset of slots
        With a subset there is a row for each slot, in no order, as for `GaussianKDPP`.
    beta : float or tensor, default 2
        The strength of the repulsion, > 0.
    mu : float or tensor, default 0
    sigma : float or tensor, default 1
    spread : float or tensor, optional
        In place of `sigma`: the standard deviation of a point taken at random, whatever n and β.

    Examples
    --------
    >>> points = HermiteEnsemble.frozen(5, mu=20, spread=3).sample(20_000, random_seed=1)
    >>> print(points.shape, points.mean().round(1), points.std().round(1))
    (20000, 5) 20.0 3.0

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    Theorem 5.1.1, after Dumitriu and Edelman (2002).
    """

    frozen = FrozenHermite

    @classmethod
    def dist(
        cls,
        n: Any,
        beta: Any = 2,
        mu: Any = 0,
        sigma: Any = None,
        *,
        spread: Any = None,
        **kwargs: Any,
    ) -> Any:
        require_one_scale(sigma, spread)
        if spread is not None:
            beta = as_parameter(cls.frozen, "beta", beta)
            spread = as_parameter(cls.frozen, "spread", spread)
            size = cls._size(n)[0]
            count = pt.maximum(size.sum(), 1).astype("float64") if is_symbolic(size) else size
            sigma = hermite_sigma(PYTENSOR, count, beta, spread)
        return cls._dist(n, [beta, mu, 1 if sigma is None else sigma], **kwargs)

    @classmethod
    def _argument_names(cls) -> tuple[str, ...]:
        return (*super()._argument_names(), "spread")


class LaguerreEnsemble(PointDistribution):
    r"""Sorted positive points, with a Gamma weight.

    .. math:: p(x) \propto \prod_{i<j} (x_j - x_i)^\beta \prod_i x_i^{\alpha - 1} e^{-x_i / \theta}

    Draws are exact, in O(n²) time. `LaguerreEnsemble.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    n : int, or a subset of slots
        With a subset there is a row for each slot, in no order, as for `GaussianKDPP`.
    beta : float or tensor, default 2
    alpha, theta : float or tensor, default 1
        The shape and the scale, > 0.

    Examples
    --------
    >>> print(LaguerreEnsemble.frozen(2).logp([1, 2]).round(6))
    -3.0

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    Theorem 5.1.2, after Dumitriu and Edelman (2002).
    """

    frozen = FrozenLaguerre

    @classmethod
    def dist(cls, n: Any, beta: Any = 2, alpha: Any = 1, theta: Any = 1, **kwargs: Any) -> Any:
        return cls._dist(n, [beta, alpha, theta], **kwargs)


class JacobiEnsemble(PointDistribution):
    r"""Sorted points in (0, 1), with a Beta weight.

    .. math:: p(x) \propto \prod_{i<j} (x_j - x_i)^\beta \prod_i x_i^{a - 1} (1 - x_i)^{b - 1}

    Draws are exact, in O(n²) time. `JacobiEnsemble.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    n : int, or a subset of slots
        With a subset there is a row for each slot, in no order, as for `GaussianKDPP`.
    beta : float or tensor, default 2
    a, b : float or tensor, default 1
        Both > 0. Larger values keep the points from 0 and from 1.

    Examples
    --------
    >>> print(np.exp(JacobiEnsemble.frozen(2).logp([0.25, 0.75])).round(6))
    3.0

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    Theorem 5.1.3.

    Killip, R. and Nenciu, I. (2004). Matrix models for circular ensembles. *International
    Mathematics Research Notices* 2004(50).
    """

    frozen = FrozenJacobi

    @classmethod
    def dist(cls, n: Any, beta: Any = 2, a: Any = 1, b: Any = 1, **kwargs: Any) -> Any:
        return cls._dist(n, [beta, a, b], **kwargs)


class CircularEnsemble(PointDistribution):
    r"""Sorted angles in [0, 2π).

    .. math:: p(\theta) \propto \prod_{i<j} |e^{i \theta_j} - e^{i \theta_i}|^\beta

    Draws are exact, in O(n²) time. `CircularEnsemble.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    n : int, or a subset of slots
        With a subset there is a row for each slot, in no order, as for `GaussianKDPP`.
    beta : float or tensor, default 2

    Examples
    --------
    >>> np.diff(CircularEnsemble.frozen(4, beta=1e6).sample(random_seed=1)).round(1)
    array([1.6, 1.6, 1.6])

    References
    ----------
    Killip, R. and Nenciu, I. (2004). Matrix models for circular ensembles. *International
    Mathematics Research Notices* 2004(50).

    Bourgade, P., Nikeghbali, A. and Rouault, A. Circular Jacobi ensembles and deformed Verblunsky
    coefficients. arXiv:0804.4512.
    """

    frozen = FrozenCircular

    @classmethod
    def dist(cls, n: Any, beta: Any = 2, **kwargs: Any) -> Any:
        return cls._dist(n, [beta], **kwargs)


class GinibreEnsemble(PointDistribution):
    r"""Points in the plane, in no order, as an array of shape (n, 2).

    .. math:: p(z) \propto \prod_{i<j} |z_j - z_i|^2 \prod_i e^{-|z_i|^2}

    They fill the disc of radius √n. Draws are exact, in O(n³) time. `GinibreEnsemble.frozen(n)`
    is the same law in NumPy.

    Parameters
    ----------
    n : int

    Examples
    --------
    >>> GinibreEnsemble.frozen(30).sample(4, random_seed=1).shape
    (4, 30, 2)

    References
    ----------
    Khoruzhenko, B. A. and Sommers, H.-J. Non-Hermitian ensembles. arXiv:0911.5645. A review of the
    ensembles of Ginibre (1965).
    """

    frozen = FrozenGinibre

    @classmethod
    def dist(cls, n: int, **kwargs: Any) -> Any:
        return cls._dist(n, [], **kwargs)


class MultivariateJacobiEnsemble(PointDistribution):
    r"""Points in the cube (-1, 1)ᵈ, in no order, as an array of shape (n, d).

    .. math::

        p(x) = \frac{1}{n!} \det[\phi_j(x_i)]^2
        \prod_{i,c} (1 - x_{ic})^{a_c} (1 + x_{ic})^{b_c}

    The φ are the first n products of orthonormal Jacobi polynomials, ordered by their largest
    degree and then lexicographically (Bardenet and Hardy 2020). Draws are exact, in O(n³) time,
    or O(n²) if d is 1. `MultivariateJacobiEnsemble.frozen(...)` is the same law in NumPy, and
    gives nodes to `integrate`.

    Parameters
    ----------
    n : int
        At most 10,000, unless d is 1.
    a, b : array or tensor of shape (d,)
        Both > -1. Larger values keep the points from 1 and from -1.

    Examples
    --------
    >>> square = MultivariateJacobiEnsemble.frozen(5, a=[0, 0], b=[0, 0])
    >>> square.sample(3, random_seed=1).shape
    (3, 5, 2)
    >>> square.degrees.tolist()
    [[0, 0], [0, 1], [1, 0], [1, 1], [0, 2]]

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    §4.2 and §4.4.1.
    """

    frozen = FrozenMultivariateJacobi

    @classmethod
    def dist(cls, n: int, a: Any, b: Any, **kwargs: Any) -> Any:
        return cls._dist(n, [a, b], **kwargs)


class FourierEnsemble(PointDistribution):
    r"""Points in the cube [0, 1]ᵈ, in no order, marginally uniform, as an array of shape (n, d).

    .. math:: p(x) = \frac{1}{n!} \left| \det\left[e^{2 \pi i \, k_j \cdot x_l}\right] \right|^2

    The k are n low frequencies with whole entries. If n = mᵈ they fill a cube of side m, and
    otherwise they are those nearest to the centre of the smallest cube that holds n. Points repel
    across opposite faces too. Draws are exact, in O(n³) time, or O(n²) if d is 1.
    `FourierEnsemble.frozen(n, d)` is the same law in NumPy, and gives `integrate` nodes of equal
    weight.

    Parameters
    ----------
    n : int
        At most 10,000, unless d is 1.
    d : int

    Examples
    --------
    >>> square = FourierEnsemble.frozen(5, 2)
    >>> square.sample(3, random_seed=1).shape
    (3, 5, 2)
    >>> square.frequencies.tolist()
    [[0, 0], [0, 1], [0, -1], [1, 0], [-1, 0]]
    >>> print(square.intensity([0.3, 0.9]).round(6))
    5.0

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    Proposition 1.2.2 and §4.3.1.
    """

    frozen = FrozenFourier

    @classmethod
    def dist(cls, n: int, d: int, **kwargs: Any) -> Any:
        return cls._dist(n, [], _point_shape=(as_count(d, "d"),), **kwargs)

    @classmethod
    def _argument_names(cls) -> tuple[str, ...]:
        return ("n", "d")


class GaussianKDPP(PointDistribution):
    r"""Normal points that keep apart, in no order, as an array of shape (k, d).

    .. math::

        p(x) \propto \det\left[e^{-\|x_i - x_j\|^2 / 2 \ell^2}\right]
        \prod_i \operatorname{Normal}(x_i; \mu, \sigma^2 I)

    The normaliser is exact, so any parameter may be random. Draws are exact too.
    `GaussianKDPP.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    k : int, or a subset of slots
        At most 1,000. With a subset there is a row for each slot, and `pm.sample()` moves the
        number of points. The rows in use follow this law. Spare rows are independent draws of one
        point, and must affect nothing. Parameters may depend on the subset's sum.
    mu : array or tensor of shape (d,)
    sigma : float or tensor
    lengthscale : float or tensor
        The distance ℓ within which points repel. Near 0 they are independent.

    Examples
    --------
    >>> means = GaussianKDPP.frozen(2, mu=[0, 0], sigma=1, lengthscale=1)
    >>> print(means.logp([[0, 0], [1, 1]]).round(4), means.logp([[1, 1], [1, 1]]))
    -4.598 -inf

    References
    ----------
    Affandi, R. H. et al. (2013). Approximate inference in continuous determinantal point processes.
    """

    frozen = FrozenGaussianKDPP

    @classmethod
    def dist(cls, k: Any, mu: Any, sigma: Any, lengthscale: Any, **kwargs: Any) -> Any:
        return cls._dist(k, [mu, sigma, lengthscale], **kwargs)


class BetaEnsembleRV(EnsembleRV):
    frozen = FrozenBetaEnsemble
    is_in_a_model = False
    """As a variable of its own, and so never a component of a mixture."""


class BetaEnsemble(PointDistribution):
    r"""Sorted points on the line, in a polynomial potential V.

    .. math:: p(x) \propto \prod_{i<j} (x_j - x_i)^\beta \prod_i e^{-V(x_i)}

    The normaliser is exact if V is quadratic or β is 1, 2 or 4. Elsewhere a simulation finds its
    log within 0.02, and `potential` cannot be random. At β = 2, forward draws of up to 5,000 points
    are exact, in O(n³) time. Others come from a chain, which a pilot run thins until they are
    independent. `BetaEnsemble.frozen(...)` is the same law in NumPy.

    Parameters
    ----------
    n : int
    beta : float or tensor
    potential : array, tensor or numpy.polynomial.Polynomial
        The coefficients of V from degree 0 up, with no hidden factor of n or β. The degree is
        even and the leading coefficient positive.

    Examples
    --------
    >>> two_wells = BetaEnsemble.frozen(10, beta=2, potential=[0, 0, -20, 0, 2.5])
    >>> print((two_wells.sample(200, random_seed=1) > 0).mean().round(1))
    0.5

    References
    ----------
    Gautier, G. (2020). *On sampling determinantal point processes*. PhD thesis, Centrale Lille,
    Theorem 5.1.4 and §5.5.
    """

    frozen, rv_type = FrozenBetaEnsemble, BetaEnsembleRV

    def __new__(cls, name: str, *args: Any, **kwargs: Any) -> Any:
        variable = super().__new__(cls, name, *args, **kwargs)
        if isinstance(variable.owner.op, BetaEnsembleRV):  # `total_size` wraps it
            variable.owner.op.is_in_a_model = True
        return variable

    @classmethod
    def dist(cls, n: int, beta: Any, potential: Any, **kwargs: Any) -> Any:
        beta = as_parameter(cls.frozen, "beta", beta)
        potential = _with_known_length(as_parameter(cls.frozen, "potential", potential))
        _require_known_normaliser(beta, potential)
        return cls._dist(n, [beta, potential], **kwargs)


def _with_known_length(potential: Any) -> Any:
    shape = present_shape(potential)
    if not shape or shape[-1] is None:
        raise ValueError("`potential` must be a vector of coefficients whose length is known.")
    if not is_fixed(potential) and (shape[-1] < 3 or shape[-1] % 2 == 0):
        raise ValueError(
            f"`potential` must have an even degree of 2 or more, but it has {shape[-1]} "
            f"coefficients, for degrees 0 to {shape[-1] - 1}."
        )
    return pt.specify_shape(potential, (*[None] * (len(shape) - 1), shape[-1]))


def _require_known_normaliser(beta: Any, potential: Any) -> None:
    if is_fixed(potential) or potential.type.shape[-1] == 3:
        return
    can_change = any(isinstance(source, SharedVariable) for source in ancestors([beta]))
    if can_change or not is_fixed(beta) or not np.isin(evaluate(beta), EXACT_BETAS).all():
        raise NotImplementedError(
            "A random `potential` above degree 2 needs a `beta` that is the constant 1, 2 or 4. "
            "Elsewhere each of its values would take a simulation to normalise. Fix `potential`, "
            "or set beta=2. For a random location or scale, shift and multiply the points."
        )


@_logprob.register(BetaEnsembleRV)
def _polynomial_logp(op: Any, values: Any, rng: Any, size: Any, *tensors: Any, **_: Any) -> Any:
    beta, potential = tensors[0], _with_known_length(tensors[1])
    _require_known_normaliser(beta, potential)  # again, since `pm.do` can make them random
    if potential.type.shape[-1] == 3:
        logp = points_logp(op, values, rng, size, beta, potential)
        return check_parameters(logp, potential[..., 2] > 0, msg="leading coefficient > 0")
    most_work, fixed = np.inf, is_fixed(beta) and is_fixed(potential)
    if fixed and op.is_in_a_model and not is_fixed(value := values[0]):
        # Only samplers work with transformed values, and no draw depends on this constant.
        if value.owner and isinstance(value.owner.op, TransformedValue):
            most_work = _WORK_FOR_A_CONSTANT
    elif not is_fixed(potential) or evaluate(potential)[..., 3:].any():
        for one in np.unique(evaluate(beta)) if is_fixed(beta) else [_HARDEST_COMMON_BETA]:
            require_feasible(op.n, one)
    normaliser = LogNormaliser(op.n, not is_fixed(beta), most_work)
    math = SimpleNamespace(
        **vars(PYTENSOR), log_normaliser=lambda n, *parameters: normaliser(*parameters)[0]
    )
    return points_logp(op, values, rng, size, beta, potential, math=math)
