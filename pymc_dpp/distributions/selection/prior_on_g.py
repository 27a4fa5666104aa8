"""Zellner's g as a random variable."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.distributions.shape_utils import maybe_resize
from pymc.distributions.transforms import _default_transform, log
from pymc.logprob.abstract import _logprob
from pymc.model import modelcontext

from pymc_dpp._checks.inputs import as_positive, is_symbolic
from pymc_dpp.finite.mcmc.mixing import Mixing
from pymc_dpp.ops.graphs import is_fixed
from pymc_dpp.ops.random import HostRV

LAWS = ("hyper-g", "hyper-g/n", "zellner-siow")


def mixing_of(law: str, n: Any, freedom: float = 0.0) -> Mixing:
    """`n` may be a tensor."""
    if law == "zellner-siow":
        return Mixing(freedom, shape=-1.5, inverse=n / 2)
    return Mixing(freedom, tail=1.5, scale=n if law == "hyper-g/n" else 1.0)


class PriorOnGRV(HostRV):
    """(n) -> g."""

    __props__ = (*HostRV.__props__, "law")
    _print_name = ("PriorOnG", "\\operatorname{PriorOnG}")

    def __init__(self, law: str, inplace: bool = False, **_: Any) -> None:
        self.law = law
        super().__init__(name="PriorOnG", signature="()->()", dtype="float64", inplace=inplace)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...] | None, *values: Any) -> Any:
        _, shape, tail, scale, inverse = mixing_of(self.law, *values)
        size = values[0].shape if size is None else size
        if tail:
            return scale * rng.pareto(tail - 1, size)
        return inverse / rng.gamma(-shape - 1, 1, size)


def PriorOnG(name: str, law: str, n: Any) -> Any:
    r"""A prior on Zellner's g, which lets the data set the size of the effects.

    `LinearRegression(..., g=law)` makes one by itself. Call this to scale a `SpikeAndSlab`.

    ================  =======================================
    "hyper-g"         :math:`(1 + g)^{-3/2} / 2`
    "hyper-g/n"       :math:`(1 + g/n)^{-3/2} / 2n`
    "zellner-siow"    inverse gamma, of shape 1/2 and scale n/2
    ================  =======================================

    Parameters
    ----------
    name : str
    law : {"hyper-g", "hyper-g/n", "zellner-siow"}
    n : float
        The number of rows.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> with pm.Model() as model:
    ...     g = dpp.PriorOnG("g", "hyper-g/n", 200)
    ...     beta = dpp.SpikeAndSlab("beta", dpp.LEnsemble("s", np.eye(3)), 2 * (g / 200) ** 0.5)
    >>> [variable.name for variable in model.free_RVs]
    ['g', 's', 'beta']

    References
    ----------
    Clyde, M. *BAS: Bayesian model averaging using Bayesian adaptive sampling*. The R package's
    manual, for Zellner's g-prior and the priors on g.
    """
    require_law(law, "law")
    if not is_symbolic(n):
        n = pt.constant(as_positive(n, "n", ndim=0))
    if n.ndim or not is_fixed(n):
        raise ValueError("`n` must be a single number, and not random.")
    rng = pt.random.shared_rng(seed=None)
    _, variable = PriorOnGRV(law)(n.astype("float64"), rng=rng, return_next_rng=True)
    return modelcontext(None).register_rv(variable, name)


def require_law(law: Any, name: str) -> None:
    if not isinstance(law, str) or law not in LAWS:
        raise ValueError(
            f"`{name}` is {law!r}, but the priors on g are {', '.join(map(repr, LAWS))}."
        )


@_support_point.register(PriorOnGRV)
def _start(op: PriorOnGRV, rv: Any, rng: Any, size: Any, n: Any) -> Any:
    return maybe_resize(n, size)


@_logprob.register(PriorOnGRV)
def _logp(op: PriorOnGRV, values: Any, rng: Any, size: Any, n: Any, **kwargs: Any) -> Any:
    [g], (_, shape, tail, scale, inverse) = values, mixing_of(op.law, n)
    if tail:
        logp = pt.log((tail - 1) / scale) - tail * pt.log1p(g / scale)
    else:
        logp = pt.log(inverse / np.pi) / 2 + shape * pt.log(g) - inverse / g
    return pt.switch(g > 0, logp, -np.inf)


@_default_transform.register(PriorOnGRV)
def _transform(op: PriorOnGRV, rv: Any) -> Any:
    return log
