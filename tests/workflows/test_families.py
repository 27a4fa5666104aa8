"""The other four families, against quadrature in the data's own units."""

import numpy as np
import pandas as pd
import pytest
from numba.core import event
from scipy import sparse, stats
from scipy.special import expit, logit, logsumexp

from pymc_dpp.kernels.columns import Flats, spans_of
from pymc_dpp.workflows.model import narrowed
from tests.oracles import assert_mean_matches
from tests.workflows.people import people, select

rng = np.random.default_rng(3)
TABLE = pd.DataFrame({"year": rng.normal(2010, 8, 60).round(), "w": rng.integers(1, 4, 60)})
TABLE["shift"] = rng.normal(0, 0.3, 60)
SIGNAL = TABLE["shift"] + 0.04 * (TABLE["year"] - 2010)
TABLE["ill"] = np.where(rng.random(60) < expit(2 * SIGNAL), "yes", "no")
TABLE["hits"] = rng.binomial(TABLE["w"], expit(SIGNAL))
TABLE["count"] = rng.negative_binomial(3, 3 / (3 + np.exp(1 + 0.6 * SIGNAL)))
ILL, HITS, COUNT, W = (
    column.to_numpy()
    for column in (TABLE["ill"] == "yes", TABLE["hits"], TABLE["count"], TABLE["w"])
)
ALPHAS = np.exp(1 + 2.5 * stats.norm.ppf((np.arange(40) + 0.5) / 40))[:, None, None, None]


def quadrature(log_likelihood, centre, frequencies, log_slab, slopes):
    """The inclusion of `year`, and its mean effect given inclusion. The prior odds are even."""
    year = TABLE["year"].to_numpy() - np.average(TABLE["year"], weights=frequencies)
    spread = np.sqrt(np.average(year**2, weights=frequencies))
    levels = np.linspace(-1, 1, 41)[:, None] * max(1.2, slopes.max() / 3)
    predictor = centre + levels[..., None] + np.append(0, slopes)[:, None] * year / spread
    logs = logsumexp(log_likelihood(predictor) + stats.norm.logpdf(levels, 0, 5), axis=0)
    odds = np.exp(logs[1:] - logs[0] + log_slab(slopes)) * (slopes[1] - slopes[0])
    return odds.sum() / (1 + odds.sum()), odds @ slopes / odds.sum() / spread


def assert_matches(fit, inclusion, effect):
    posterior = fit.idata.posterior
    is_in, slope = (posterior[name].values[..., 0] for name in ("selected", "y_coefficients"))
    if inclusion < 0.999:
        assert_mean_matches(is_in, inclusion)
    assert_mean_matches(slope, inclusion * effect)


def log_slab(unit):
    """Zellner-Siow: n / g is chi-squared. The width is bounded."""
    widths = unit * (stats.chi2.ppf((np.arange(2000) + 0.5) / 2000, 1) + 2.5**-2) ** -0.5
    return lambda slopes: np.log(stats.norm.pdf(slopes[:, None], 0, widths).mean(axis=1))


SHIFT = TABLE["shift"].to_numpy()
CASES = {
    "bernoulli": (
        "ill ~ year",
        lambda eta: stats.bernoulli.logpmf(ILL, expit(eta + SHIFT)).sum(axis=-1),
        logit(ILL.mean()) - SHIFT.mean(),
    ),
    "binomial": (
        "hits + I(w - hits) ~ year",
        lambda eta: stats.binom.logpmf(HITS, W, expit(eta + SHIFT)).sum(axis=-1),
        logit(HITS.sum() / W.sum()) - W @ SHIFT / W.sum(),
    ),
    "poisson": (
        "count ~ year",
        lambda eta: stats.poisson.logpmf(COUNT, np.exp(eta + SHIFT)) @ W,
        np.log(W @ COUNT / (W @ np.exp(SHIFT))),
    ),
    "negative_binomial": (
        "count ~ year",
        lambda eta: logsumexp(
            stats.nbinom.logpmf(COUNT, ALPHAS, 1 / (1 + np.exp(eta + SHIFT) / ALPHAS)).sum(-1), 0
        ),
        np.log(COUNT.sum() / np.exp(SHIFT).sum()),
    ),
}


@pytest.mark.parametrize("family", CASES)
def test_each_family_matches_quadrature(family):
    formula, log_likelihood, centre = CASES[family]
    weights = "w" if family == "poisson" else None
    fit = select(
        formula, TABLE, family=family, offset="shift", weights=weights, draws=1500, tune=200
    )
    is_logistic = family in ("bernoulli", "binomial")
    frequencies = W if family in ("binomial", "poisson") else np.ones(60)
    slopes = np.linspace(-1, 2, 60) * (1.5 if is_logistic else 0.5)
    assert_matches(
        fit, *quadrature(log_likelihood, centre, frequencies, log_slab(1 + is_logistic), slopes)
    )
    posterior, new = fit.idata.posterior, TABLE[:1]
    linear = posterior["y_intercept"] + posterior["y_coefficients"] * new["year"].item() + SHIFT[0]
    predicted = fit.predict(TABLE)
    assert predicted["mean"][0] == pytest.approx((expit if is_logistic else np.exp)(linear).mean())
    observed = {"bernoulli": ILL, "binomial": HITS / W}.get(family, COUNT)
    assert predicted["mean"] @ frequencies == pytest.approx(observed @ frequencies, rel=0.03)
    if family == "poisson":  # far beyond the largest mean that NumPy draws from
        assert fit.predict({"year": 6000}, offset=0)["eti89_ub_new"].item() > 1e19
    if family == "negative_binomial":
        assert TABLE["count"].between(*predicted.filter(like="_new").T.values).mean() > 0.85


def test_separation_has_a_finite_and_right_effect():
    late = (TABLE["year"] > 2010).to_numpy()
    fit = select(TABLE[["year"]], late, family="bernoulli", draws=3000, tune=300)
    inclusion, effect = quadrature(
        lambda eta: -np.logaddexp(0, np.where(late, -eta, eta)).sum(axis=-1),
        logit(late.mean()),
        np.ones(60),
        log_slab(2),
        np.linspace(1, 30, 100),
    )
    assert fit.event is True
    assert fit.terms()["inclusion"].item() > 0.999 < inclusion
    assert_matches(fit, inclusion, effect)


def test_proportions_with_trials_are_successes_and_failures():
    options = {"family": "binomial", "offset": "shift"}
    shares = select("I((hits / w).round(3)) ~ year", TABLE, weights="w", **options)
    counts = select("cbind(hits, w - hits) ~ year", TABLE, **options)
    pd.testing.assert_frame_equal(shares.effects(), counts.effects())


def assert_agree(first, second):
    gap, error = first["inclusion"] - second["inclusion"], np.hypot(first["mcse"], second["mcse"])
    assert (gap.abs() <= 4.5 * error + 1e-3).all()


def test_units_and_reference_levels_change_nothing_and_a_second_table_compiles_nothing():
    """The level "none" has two rows, and both are 0."""
    table = people(300)
    table["y"] = (table["y"] > table["y"].median()) & (table["school"] != "none")
    other = table.assign(
        year=table["year"] - 2010,
        income=table["income"] / 1e4,
        school=table["school"].replace("basic", "village"),
        sex=table["sex"].replace("f", "w"),
    )
    formula, options = "y ~ school + income * year", {"always": "age + sex", "family": "bernoulli"}
    first = select(formula, table, draws=1000, tune=200, **options)
    with event.install_recorder("numba:compile") as recorder:
        second = select(formula, other, draws=1000, tune=200, random_seed=1, **options)
        select(formula, people(200, 1).eval("y = y > 3"), **options)
    assert not recorder.buffer
    assert_agree(first.terms(), second.terms())
    gap = first.predict(table)["mean"] - second.predict(other)["mean"]
    assert gap[2:].abs().max() < 0.03
    assert -8 < first.effects().loc["school[T.none]", "mean_if_included"] < 0
    ratios = [fit.effects(exp=True)["ratio_over_models"] for fit in (first, second)]
    assert ratios[0]["sex[T.m]"] * ratios[1]["sex[T.w]"] == pytest.approx(1, abs=0.05)
    assert ratios[0]["income"] ** 1e4 == pytest.approx(ratios[1]["income"], rel=0.05)


def test_a_rare_levels_prior_is_narrow_whichever_level_is_the_reference():
    levels, skewed = np.repeat([0, 1, 2], [2, 499, 499]), np.exp(np.linspace(-20, 3, 1000))
    dummies, covariances = np.eye(3)[levels], []
    for kept in [1, 2], [0, 2]:
        X, flats = (
            np.column_stack([dummies[:, kept], skewed]),
            Flats(1000, None, np.full(1000, 1e-3)),
        )
        spans = narrowed(spans_of(X, flats, np.array([0, 0, 1])), X, flats.weights)
        effects = X[[0, 2, -1]] @ spans.mixing[:, :2]
        covariances.append((effects[1:] - effects[0]) @ (effects[1:] - effects[0]).T)
        assert spans.mixing[2, 2] == pytest.approx(1 / skewed.std())
    np.testing.assert_allclose(*covariances)
    assert 9 < covariances[0][0, 0] < 11  # it would be 500


def test_a_sparse_matrix_gives_what_a_dense_one_does():
    rng = np.random.default_rng(0)
    X = rng.poisson(0.4, (200, 4)).astype(float)
    y = rng.random(200) < expit(X[:, 0] + 0.6 * X[:, 1] - 1)
    options = {"family": "bernoulli", "always": [0], "draws": 1000, "tune": 200}
    dense, thin = select(X, y, **options), select(sparse.csr_array(X), y, **options)
    assert_agree(dense.terms(), thin.terms())
    assert (dense.predict(X)["mean"] - thin.predict(X)["mean"]).abs().max() < 0.03
