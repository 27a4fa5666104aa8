"""A mixture with an unknown number of components, whose means repel each other."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims

from pymc_dpp._checks.inputs import agreed_labels, as_count, as_floats, is_symbolic, item_labels
from pymc_dpp._compiled.arrays import Floats
from pymc_dpp.distributions.mixture_variables import CountClusters, CovariancesRV, MixtureRV
from pymc_dpp.distributions.options import is_minibatch, observed_values, storable
from pymc_dpp.distributions.points.ensembles import GaussianKDPP
from pymc_dpp.distributions.selection.data import axis_labels
from pymc_dpp.distributions.subsets.base import coords_of
from pymc_dpp.distributions.subsets.laws import LEnsemble
from pymc_dpp.mixtures.prior import CONCENTRATION, NU_RATE, NU_SHAPE, Prior, Units, units_of

FREE_PARTS = ("active", "masses", "standard_means", "covariances", "seed", "nu")
"""The endings of the free variables' names. Only Student-t components have the last."""
_FAMILIES = ("normal", "student_t")
_USUAL_SLOTS, _MOST_SLOTS, _MOST_COLUMNS = 20, 100, 30
_MOST_LENGTHSCALE = 100
_LEFT_OUT = 1e-3
"""The prior probability that the default `max_size` may cut off."""
_BY_HAND = "For a random one, build the model by hand, with `GaussianKDPP` on slots."


def RepulsiveMixture(
    name: str,
    *,
    observed: Any,
    lengthscale: float | None = None,
    size_prior: Any = None,
    max_size: int | None = None,
    family: str = "normal",
    dims: Any = None,
) -> Any:
    r"""A mixture with full covariances, an unknown number of components, and means that keep apart.

    .. math:: y_i \sim \sum_{j=1}^k w_j N(\mu_j, \Sigma_j), \quad k \sim \pi,
        \quad \mu \sim \operatorname{GaussianKDPP}(k), \quad w \sim \operatorname{Dirichlet}(2)

    The prior is set on the standardised columns, so their units do not matter. The covariances
    are inverse Wishart about a common matrix, which is learnt. They have a floor, so that no
    component shrinks onto rounded or repeated values. `pm.sample()` picks `SplitMerge`, and
    `clusters` reads the result.

    The model gains `{name}_active`, `{name}_weights`, `{name}_means` and `{name}_covariances`, with
    a row for each slot and in the data's units, and `{name}_clusters`: the number of components
    that hold data. Behind them are `{name}_masses`, `{name}_standard_means` and `{name}_seed`, and
    the data `{name}_centre`, `{name}_scale` and `{name}_floor`.

    Parameters
    ----------
    name : str
    observed : array, Series, table or `pm.Data` of shape (n,) or (n, d)
        With at most 30 columns. Without rows, the posterior is the prior.
    lengthscale : float, optional
        The distance within which means repel, in standard deviations of the data. By default it
        is 8 / k on a line, and 8 / √k otherwise. 0 gives independent means of the same spread.
    size_prior : frozen SciPy distribution or array, default `poisson(2, loc=1)`
        On k. An array has the weights of 0, 1, 2, ... components. That of 0 is ignored.
    max_size : int, optional
        The number of slots, at most 100. By default 20, or as many as `size_prior` needs.
    family : {"normal", "student_t"}
        Student-t components share the degrees of freedom `{name}_nu`, which are Gamma(2, 0.1).
        Their `{name}_covariances` are scale matrices.
    dims : str or pair of str, optional
        The dimension of the rows, and that of the columns.

    Returns
    -------
    The observed variable.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_dpp as dpp
    >>> y = np.random.default_rng(0).normal(np.repeat([0, 5, 10], 50))
    >>> with pm.Model():
    ...     _ = dpp.RepulsiveMixture("y", observed=y)
    ...     idata = pm.sample(200, tune=200, cores=1, random_seed=0, quiet=True)
    >>> int(dpp.clusters(idata).number.idxmax())
    3

    References
    ----------
    Xu, Y., Müller, P. and Telesca, D. Bayesian inference for latent biologic structure with
    determinantal point processes. arXiv:1506.08253.
    """
    model = pm.modelcontext(None)
    if family not in _FAMILIES:
        raise ValueError(f"`family` must be one of {_FAMILIES}, not {family!r}.")
    data = as_data(observed)
    labels = [axis_labels(observed, axis) for axis in range(data.ndim)]
    rows = data if data.ndim == 2 else data[:, None]
    units = units_of(rows, labels[0], labels[1] if data.ndim == 2 else None)
    prior = Prior.build(units, _sizes(size_prior, max_size), _checked_lengthscale(lengthscale))
    parts = (*Units._fields, *FREE_PARTS, "weights", "means", "clusters")
    for taken in map(model.name_for, [name, *(f"{name}_{part}" for part in parts)]):
        if taken in model.root.named_vars:
            raise ValueError(f"`name` would add {taken!r}, which the model already has.")
    row, slot, column, again = _add_dims(model, name, observed, data, labels, dims, prior.n_slots)

    # As data, and not constants, so that the trace's compiled function serves other rows too.
    centre, scale, floor = (
        pm.Data(f"{name}_{part}", values, dims=column, shape=values.shape)
        for part, values in units._asdict().items()
    )
    active = LEnsemble(f"{name}_active", np.eye(prior.n_slots), size_prior=prior.sizes, dims=slot)
    masses = pm.Gamma(f"{name}_masses", CONCENTRATION, 1, shape=prior.n_slots, dims=slot)
    sigma, origin = pt.constant(prior.sigmas)[active.sum()], np.zeros(prior.dimension)
    options: dict[str, Any] = {"name": f"{name}_standard_means", "dims": (slot, column)}
    if prior.lengthscales.any():
        reach = pt.constant(prior.lengthscales)[active.sum()]
        standard = GaussianKDPP(k=active, mu=origin, sigma=sigma, lengthscale=reach, **options)
    else:
        standard = pm.Normal(sigma=sigma, shape=(prior.n_slots, prior.dimension), **options)
    covariances = model.register_rv(
        _draw(CovariancesRV(prior), scale, floor),
        f"{name}_covariances",
        dims=(slot, column, again),
    )
    seed = pm.Normal(f"{name}_seed")
    is_heavy = family == "student_t"
    nu = pm.Gamma(f"{name}_nu", NU_SHAPE, NU_RATE) if is_heavy else pt.constant(np.inf)
    weights, means = weights_and_means(active, masses, standard, centre, scale)
    weights = pm.Deterministic(f"{name}_weights", weights, dims=slot)
    means = pm.Deterministic(f"{name}_means", means, dims=(slot, column))

    op = MixtureRV(prior, is_heavy, f"(m),(m,d),(m,d,d),()->({'d' * (data.ndim - 1)})")
    given = observed if is_symbolic(observed) else pytensor.shared(data)
    y = _draw(op, weights, means, covariances, nu, size=(given.shape[0],))
    y = model.register_rv(y, name, observed=given, dims=(row, column)[: data.ndim])
    table = y if data.ndim == 2 else y[:, None]
    pm.Deterministic(
        f"{name}_clusters", CountClusters()(table, weights, means, covariances, nu, seed)
    )
    return y


def weights_and_means(active: Any, masses: Any, standard: Any, centre: Any, scale: Any) -> Any:
    in_use = masses * active
    return in_use / in_use.sum(), centre + scale * standard


def as_data(observed: Any) -> Floats:
    if observed is None or is_minibatch(observed):
        raise TypeError("`observed` must be the whole data. For the prior, pass an empty array.")
    data = as_floats(observed_values(observed), "observed")
    if data.ndim not in (1, 2) or not 0 < np.prod(data.shape[1:]) <= _MOST_COLUMNS:
        raise ValueError(
            f"`observed` must be a vector, or a table of 1 to {_MOST_COLUMNS} columns, but its "
            f"shape is {data.shape}. For more columns, cluster their first principal components."
        )
    return data


def _draw(op: Any, *parameters: Any, size: Any = None) -> Any:
    return op(*parameters, size=size, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]


def _checked_lengthscale(lengthscale: Any) -> float | None:
    if lengthscale is None:
        return None
    if is_symbolic(lengthscale):
        raise TypeError(f"`lengthscale` must be a number. {_BY_HAND}")
    value = float(as_floats(lengthscale, "lengthscale", ndim=0))
    if not (value == 0 or 1 / _MOST_LENGTHSCALE**3 <= value <= _MOST_LENGTHSCALE):
        raise ValueError(
            f"`lengthscale` is {value:g}. It is in standard deviations of the data, and must be 0, "
            f"or from {1 / _MOST_LENGTHSCALE**3:g} to {_MOST_LENGTHSCALE}."
        )
    return value


def _sizes(size_prior: Any, max_size: Any) -> Floats:
    """The probability of each number of components, from 0 to the number of slots."""
    if is_symbolic(size_prior):
        raise TypeError(f"`size_prior` must be a SciPy distribution or an array. {_BY_HAND}")
    n_slots = _MOST_SLOTS if max_size is None else as_count(max_size, "max_size")
    if n_slots > _MOST_SLOTS:
        raise ValueError(f"`max_size` can be {_MOST_SLOTS} at most, but it is {n_slots}.")
    if size_prior is None:
        size_prior = np.append(0, np.append(1, 2 / np.arange(1, n_slots)).cumprod())
    sizes = LEnsemble.frozen(np.eye(n_slots), size_prior=size_prior).size_probabilities()
    sizes = np.append(0, np.asarray(sizes)[1:])
    if not len(allowed := np.flatnonzero(sizes)) or len(allowed) != 1 + np.ptp(allowed):
        raise ValueError(
            f"`size_prior` must give weight to a run of numbers from 1 to {n_slots}, with no gap: "
            "the sampler adds or removes one component at a time."
        )
    if max_size is None:
        needed = np.searchsorted(sizes.cumsum(), (1 - _LEFT_OUT) * sizes.sum())
        sizes = sizes[: max(int(needed), _USUAL_SLOTS) + 1]
    return sizes / sizes.sum()


def _add_dims(
    model: Any, name: str, observed: Any, data: Floats, labels: list[Any], dims: Any, n_slots: int
) -> tuple[str, str, str, str]:
    """Those of the rows, the slots, the columns and the columns again."""
    stem, given = model.name_for(name), list(convert_dims(dims) or ())
    if len(given) > data.ndim or not all(dim in model.dim_lengths for dim in given):
        raise ValueError(
            f"`dims` must name dimensions of the model, for the rows and the columns, not {given}."
        )
    for axis, dim in enumerate(given):
        if len(coords := coords_of(dim, model)) != data.shape[axis]:
            raise ValueError(
                f"`dims` has {len(coords)} entries in {dim!r}, for {data.shape[axis]}."
            )
        labels[axis] = agreed_labels({"`observed`": labels[axis], "`dims`": coords})
    if data.ndim == 1:
        own = getattr(observed, "name", None)
        columns = pd.Index([name if own in (None, "") else own])
    else:
        item_labels(observed, 1, "observed")
        columns = pd.RangeIndex(data.shape[1]) if labels[1] is None else labels[1]
    row = given[0] if given else f"{stem}_row"
    if not given and labels[0] is not None and not is_symbolic(observed):
        # Numbers held as categories or objects would become text, which aligns with no table.
        index = labels[0]
        if index.dtype.kind == "O":
            index = pd.Index(index.tolist(), tupleize_cols=False)
        model.add_coord(row, storable(index))
    column = given[1] if len(given) > 1 else f"{stem}_column"
    model.add_coord(f"{stem}_slot", range(n_slots))
    for dim in {column, f"{stem}_column_again"} - set(given):
        model.add_coord(dim, storable(columns))
    return row, f"{stem}_slot", column, f"{stem}_column_again"
