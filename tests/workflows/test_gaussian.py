"""`select` under the Gaussian family, whose posterior can be enumerated."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import pymc_dpp as dpp
from pymc_dpp.workflows.model import build_model
from pymc_dpp.workflows.tables import read_problem
from tests.oracles import assert_mean_matches
from tests.workflows.people import people, select

TABLE = people()
FORMULA = "y ~ school * sex + income * year"


def exact(formula, data, always=None, weights=None, offset=None, heredity=True, g=None):
    problem = read_problem(formula, data, always, "gaussian", weights, offset, "raise")
    model = build_model(problem, "gaussian", None, None, g, heredity)
    return dpp.exact_posterior(model).inclusion


def test_it_matches_least_squares_on_raw_dummies_and_products():
    rng, g = np.random.default_rng(1), 30.0
    table = TABLE.assign(w=rng.uniform(0.5, 2, len(TABLE)), shift=rng.normal(size=len(TABLE)))
    table["y"] += table["shift"]
    school, sex = (pd.get_dummies(table[name]).to_numpy(float) for name in ("school", "sex"))
    year, income = (table[["year"]].to_numpy() - 2000), table[["income"]].to_numpy() / 1e4
    terms = {"school": school, "income": income, "year": year}
    terms |= {"school:sex": school * sex[:, :1], "income:year": income * year}
    always, roots = np.column_stack([sex, table["age"]]), np.sqrt(table[["w"]].to_numpy())
    y = (table["y"] - table["shift"]).to_numpy() * roots[:, 0]

    def regress(columns):
        solution, _, rank, _ = np.linalg.lstsq(columns * roots, y, 1e-10)
        return columns @ solution, np.sum((y - columns * roots @ solution) ** 2), rank

    (base, total, q), sizes = regress(always), np.array([1.0, 2, 3, 3, 2, 1])
    subsets = np.array(
        [s for s in product([0, 1], repeat=5) if s[3] <= s[0] and s[4] <= s[1] * s[2]]
    )
    law, means, free = [], [], len(table) - q
    for subset in subsets:
        chosen = [block for block, is_in in zip(terms.values(), subset, strict=True) if is_in]
        fitted, left, rank = regress(np.hstack([always, *chosen]))
        evidence = (1 + g) ** ((free - rank + q) / 2) * (1 + g * left / total) ** (-free / 2)
        law.append(evidence * sizes[subset.sum()] / [1, 5, 10, 10, 5, 1][subset.sum()])
        means.append(base + g / (1 + g) * (fitted - base) + table["shift"])
    law = np.array(law) / sum(law)

    options = {"weights": "w", "offset": "shift", "size_prior": sizes, "repulsion": 0, "g": g}
    fit = select(FORMULA, table, always="age + sex", draws=1000, **options)
    truth = pd.Series(law @ subsets, list(terms))
    np.testing.assert_allclose(dpp.exact_posterior(fit.model).inclusion[truth.index], truth, 1e-7)
    found = fit.terms().loc[truth.index]
    assert ((found["inclusion"] - truth).abs() <= 4.5 * found["mcse"] + 1e-9).all()
    predicted = fit.predict(table.iloc[:, ::-1])
    error = (predicted["eti89_ub_mean"] - predicted["eti89_lb_mean"]) / 3.2 / np.sqrt(1000)
    assert ((predicted["mean"] - law @ np.array(means)).abs() < 4.5 * error).all()
    inside = table["y"].between(predicted["eti89_lb_new"], predicted["eti89_ub_new"])
    assert 0.78 < inside.mean() < 0.98


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.booleans())
def test_units_centring_order_and_reference_levels_change_nothing(seed, heredity):
    table, rng = people(seed=seed), np.random.default_rng(seed)
    other = table.assign(
        age=table["age"] / 12 - 1900,
        income=(table["income"] * 1e6).astype(float) + 1e12,
        year=2010 - table["year"],
        y=1e-5 * table["y"] + 3,
        school=pd.Categorical(table["school"], rng.permutation([*table["school"].unique(), "?"])),
        sex=table["sex"] == "f",
    ).sample(frac=1, random_state=seed)
    first = exact(FORMULA, table, "age", heredity=heredity)
    second = exact(
        "y ~ year * income + sex * school", other.iloc[:, ::-1], ["age"], heredity=heredity
    )
    second = second.rename({"year:income": "income:year", "sex:school": "school:sex"})
    np.testing.assert_allclose(second[first.index], first, 1e-6)


def test_effects_are_in_the_datas_units_and_ignore_centring():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        product(range(2000, 2020), [10, 30], "ab"), columns=["year", "dose", "arm"]
    )
    slopes = {"year": 0.5, "dose": -0.1, "arm[T.b]": 2.0, "year:dose": 0.02}
    table["y"] = 0.5 * table["year"] - 0.1 * table["dose"] + 2 * (table["arm"] == "b")
    table["y"] += 0.02 * (table["year"] - 2009.5) * (table["dose"] - 20) + rng.normal(0, 1e-3, 80)
    effects = select("y ~ year * dose", table, always="arm").effects()
    for column in ("mean_over_models", "mean_if_included"):
        assert effects[column].to_dict() == pytest.approx(slopes, rel=1e-3)


def test_every_form_of_input_gives_one_posterior():
    X, y = TABLE[["age", "year", "income"]], TABLE["y"]
    expected = exact("y ~ year + income", TABLE, "age").to_numpy()
    for arguments in [
        (X, y, "age"),
        (X.astype({"age": "Int8", "year": "float32", "income": object}), list(y), ["age"]),
        (X.join(y), "y", "age"),
        (X.to_numpy(), y.to_frame().to_numpy(), [0]),
        (sparse.csc_matrix(X), y, 0),
        ("y ~ .", pl.DataFrame(X.join(y).to_dict("list")), "age"),
        ("y ~ . - sex - school", TABLE.to_dict("list"), "age"),
    ]:
        np.testing.assert_allclose(exact(*arguments), expected, 1e-8)
    coded = exact("y ~ sex + age + income", TABLE.assign(sex=TABLE["sex"] == "f"))
    np.testing.assert_allclose(exact("y ~ sex + age + income", TABLE), coded)
    text = pl.DataFrame(TABLE.to_dict("list")).cast({"school": pl.Categorical})
    np.testing.assert_allclose(exact("y ~ .", text), exact("y ~ .", TABLE.convert_dtypes()), 1e-8)


def test_arithmetic_on_integers_and_booleans_is_that_of_numbers():
    table = TABLE.assign(people=TABLE["age"] * 10**6, old=TABLE["age"] > 50)
    formula = "y ~ I(people**3) + I(old + (sex == 'f'))"
    X = read_problem(formula, table, None, "gaussian", None, None, "raise").matrices.X
    np.testing.assert_allclose(X[:, 0], TABLE["age"] ** 3 * 1e18)
    np.testing.assert_array_equal(X[:, 1], 1 * table["old"] + (table["sex"] == "f"))


def test_the_types_of_polars_keep_their_meaning():
    status = pl.Series(np.where(TABLE["y"] > 3, "case", "well")).cast(pl.Enum(["well", "case"]))
    dose = pl.Series(TABLE["age"].to_numpy() // 10).cast(pl.Decimal(5, 1))
    table = pl.DataFrame({"status": status, "dose": dose})
    problem = read_problem("status ~ dose", table, None, "bernoulli", None, None, "raise")
    assert problem.response.event == "case"
    np.testing.assert_array_equal(problem.matrices.X[:, 0], TABLE["age"] // 10)


def test_a_summary_is_never_taken_of_the_new_rows():
    for term in "I(age - age.mean())", "I(age / age.std())", "C(age > np.median(age))":
        with pytest.raises(ValueError, match=r"depend on the others.*`center\(\)`"):
            select(f"y ~ {term}", TABLE).predict(TABLE[:2])
    with pytest.raises(ValueError, match="depend on the others"):
        select("y ~ sex", TABLE, offset="log(income / income.sum())").predict(TABLE[:2])
    fit = select("y ~ center(age) + scale(income)", TABLE, offset="center(year)")
    np.testing.assert_allclose(fit.predict(TABLE[:1])["mean"], fit.predict(TABLE)["mean"][:1])


def test_levels_that_are_computed_from_integers_are_named_as_integers():
    problem = read_problem("y ~ C(age // 20 * 20)", TABLE, None, "gaussian", None, None, "raise")
    assert "C(age // 20 * 20)[T.40]" in problem.layout.design.columns


def test_names_are_text(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    names = {"age": code, "year": "1", "income": "C", "sex": "a:b `c", "school": "x.y"}
    table, expected = TABLE.rename(columns=names), exact("y ~ .", TABLE).rename(names)
    pd.testing.assert_series_equal(exact("y ~ .", table), expected)
    found = exact(f"y ~ I(`{code}`) + C(x.y) + I(C/2) + `1`", table)
    assert list(found.index) == [f"I(`{code}`)", "C(x.y)", "I(C/2)", "1"]
    np.testing.assert_allclose(found, exact("y ~ age + school + income + year", TABLE))
    assert not (tmp_path / "ran").exists()


def test_splines_and_contrasts_keep_their_coding_on_new_rows():
    formula = "log(y + 9) ~ bs(age, df=4) + cr(year, df=3) + C(school, Treatment('trade'))"
    fit = select(formula + " + poly(income, 2)", TABLE[TABLE["age"] < 75])
    assert "C(school, Treatment('trade'))[T.basic]" in fit.effects().index
    whole = pickle.loads(pickle.dumps(fit)).predict(TABLE, intervals=False)["mean"]
    few = fit.predict(pl.DataFrame(TABLE.iloc[[7, 3]].to_dict("list")))["mean"]
    np.testing.assert_allclose(few, whole.iloc[[7, 3]])
    assert fit.predict(TABLE.iloc[7])["mean"].item() == pytest.approx(few[0])
    for rows in TABLE.iloc[7].to_dict(), TABLE[7:8].to_dict("records"), TABLE[7:8].to_records():
        assert fit.predict(rows)["mean"].item() == pytest.approx(few[0])
    assert fit.predict(TABLE[:0]).empty


def test_arrays_and_sparse_matrices_are_predicted_by_position():
    X, y = TABLE[["age", "year", "income"]].set_axis([2, 0, 1], axis=1), TABLE["y"]
    named, plain = select(X, y), select(sparse.csr_array(X), y, always=[1], offset=y * 0)
    np.testing.assert_allclose(named.predict(X.to_numpy()), named.predict(X.sort_index(axis=1)))
    dense = plain.predict(X.to_numpy(), offset=y * 0 + 1)["mean"] - 1
    np.testing.assert_allclose(
        plain.predict(sparse.coo_array(X), offset=[0] * len(y))["mean"], dense
    )
    np.testing.assert_allclose(
        plain.predict(X.to_numpy(), offset=0, intervals=False)["mean"], dense
    )
    assert np.corrcoef(dense, named.predict(X)["mean"])[0, 1] > 0.9
    with pytest.raises(ValueError, match="pass the new rows' as `offset`"):
        plain.predict(X.to_numpy())


def test_a_very_large_matrix_is_not_copied_and_a_fixed_size_takes_its_steps_options(monkeypatch):
    monkeypatch.setattr("pymc_dpp.workflows.design._MOST_COPIED", 100)
    X = np.random.default_rng(0).normal(size=(60, 4))
    options = {"size_prior": [0, 1], "basis_exchange": {"moves": 7}}
    fit = select(X[:, :3].copy(), X[:, 1] + X[:, 3], **options)
    assert fit.discoveries() == [1]
    assert (fit.idata.sample_stats["subset_moves"] == 7).all()
    problem = read_problem(X, X[:, 1] ** 2, None, "gaussian", None, None, "raise")
    assert np.shares_memory(problem.matrices.X, X)


def test_missing_rows_and_rows_of_no_weight_are_left_out():
    table = TABLE.assign(unused=np.nan, w=TABLE.index != 110)
    table.loc[105, "school"], table.loc[[106, 107], "income"] = None, np.nan
    before = table.copy()
    with pytest.raises(ValueError, match=r"3 of 120 rows.*2 in 'income', 1 in 'school'"):
        select("y ~ school + income", table)
    fit = select("y ~ school + income", table, missing="drop", weights="w")
    assert fit.rows.equals(TABLE.index.drop([105, 106, 107, 110]))
    expected = exact("y ~ school + income", TABLE.loc[fit.rows])
    np.testing.assert_allclose(dpp.exact_posterior(fit.model).inclusion, expected)
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize(
    ("formula", "options", "remedy"),
    [
        ("y ~ I(income^2)", {}, r"Write `\*\*`"),
        ("y ~ age + age^2", {}, r"inside `I\(\)`"),
        ("y - age ~ sex", {}, r"inside `I\(\)`"),
        ("age + (year - age) ~ sex", {"family": "binomial"}, r"inside `I\(\)`"),
        ("y ~ sex", {"weights": "age**2"}, r"'I\(age\*\*2\)'"),
        ("y ~ sex", {"offset": "log(age) - log(year)"}, r"inside `I\(\)`"),
        ("y ~ factor(sex)", {}, "write `C`"),
        ("y ~ as.factor(sex)", {}, "write `C`"),
        ("y ~ ns(age, df=3)", {}, "write `cr`"),
        ("y ~ age + offset(log(income))", {}, "as `offset="),
        ("y ~ income + (1 | sex)", {}, "in `always`"),
        ("y ~ income", {"seed": 1}, "`random_seed`"),
        ("y ~ income", {"size_prior": 3}, r"poisson\(3\)"),
    ],
)
def test_habits_from_other_tools_are_refused_with_their_remedy(formula, options, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        dpp.select(formula, TABLE, **options)


def test_a_model_can_be_drawn_as_a_graph():
    model = select("y ~ school * income", TABLE, always="sex").model
    with model:
        pm.Deterministic("doubled", 2 * model["y_coefficients"])
    source = pm.model_to_graphviz(model).source
    assert "y_sigma -> y" in source
    assert f"y_column ({len(model.coords['y_column'])})" in source


def test_a_level_that_two_factors_share_is_refused_with_a_remedy_that_works():
    table = TABLE.assign(job=np.where(TABLE["school"] == "none", "none", TABLE["sex"]))
    with pytest.raises(ValueError, match=r"'school' and 'job' have a level in common.*row 10[01]"):
        exact("y ~ school + job", table)
    found = exact(
        "I(y + 9 * (job == 'f') + 9 * (school == 'trade')) ~ school + job",
        table,
        "I(job == 'none')",
    )
    assert (found > 0.999).all()


def test_the_model_is_an_ordinary_one():
    with pm.Model() as outer:
        fit = select("y ~ age + year", TABLE)
    assert not outer.named_vars
    trace = pm.sample(500, tune=50, model=fit.model, cores=1, random_seed=0, quiet=True)
    exactly = dpp.exact_posterior(pickle.loads(pickle.dumps(fit)).model).inclusion["year"]
    assert_mean_matches(trace.posterior["selected"].sel(term="year"), exactly)
    assert fit.discoveries(fdr=0.1) == ["age"]
    assert list(fit.credible_sets(coverage=0.9)["items"]) == [("age",)]


EXTRA = TABLE.assign(
    id=[f"p{row}" for row in TABLE.index],
    flat=3,
    born=2024 - TABLE["age"],
    day=pd.Timestamp("2020-01-01") + pd.to_timedelta(TABLE["age"], "D"),
    typed=["?", *TABLE["income"].astype(str)[1:]],
    huge=[np.inf, *TABLE["age"][1:]],
    marked=["?", *TABLE["age"][1:] // 2],
    date=lambda table: table["day"].dt.date,
    gone=np.nan,
    **{"a b": TABLE["year"]},
)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ id", {}, "'id' has 120 levels in 120 rows"),
        ("y ~ C(income)", {}, "column of ids"),
        ("y ~ typed", {}, r"Correct or blank '\?'"),
        ("y ~ marked", {}, r"'marked' holds numbers, but also '\?'"),
        ("typed ~ age", {}, r"Correct or blank '\?'"),
        ("y ~ date", {}, "'date' has the type date"),
        ("y ~ age + gone", {"missing": "drop"}, "120 in 'gone'. Too few rows"),
        ("y ~ `a b`:age", {}, r"Write '`a b` \* age'"),
        ("y ~ log1p(age)", {}, "write `np.log1p`"),
        ("y ~ day", {}, "'day' has the type datetime"),
        ("y ~ huge", {}, "row 100, column 'huge'"),
        ("y ~ age + flat", {}, "'flat'.* is constant"),
        ("y ~ born + sex", {"always": "age"}, "'born'.*combination"),
        ("y ~ sex", {"always": "age + born"}, "'born'.*adds nothing"),
        ("y ~ Income", {}, "no such column. The nearest is 'income'"),
        ("y ~ log(wage)", {}, "wage"),
        ("y ~ log(age - 50)", {}, r"'log\(age - 50\)' is undefined or infinite"),
        ("y ~ age + age:sex", {}, r"'age:sex' without 'sex'.*'age \* sex'"),
        ("y ~ age + sex", {"always": "age:sex"}, "`always` has 'age:sex' without"),
        ("y ~ age - 1", {}, "intercept"),
        ("y ~ age +", {}, "cannot be read"),
        ("y ~ age | sex", {}, "group effects"),
        ("age + sex", {}, "response ~ terms"),
        ("y ~ y + age", {}, "also among the predictors"),
        ("y ~ age", {"always": "age"}, "no term to select"),
        ("sex ~ age", {}, "family='bernoulli'"),
        ("flat ~ age", {}, "'flat' is constant"),
        ("school ~ age", {"family": "bernoulli"}, "two classes, but it has 4"),
        ("y ~ age", {"family": "poisson"}, "in row 100, but this family needs counts"),
        ("age ~ sex", {"family": "binomial"}, "successes"),
        ("y ~ age", {"family": "logistic"}, "`family` must be one of"),
        ("y ~ age", {"missing": "omit"}, "`missing` must be one of"),
        ("y ~ age", {"weights": "I(-age)"}, "must not be negative"),
        ("y ~ age", {"weights": [1, 2]}, "each of the 120 rows"),
        ("y ~ age", {"weights": TABLE["age"][::-1]}, "disagree"),
        ("y ~ age", {"offset": "sex"}, "column of numbers"),
        ("y ~ age", {"offset": "age + year"}, "one column or expression"),
    ],
)
def test_faults_are_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        select(formula, EXTRA, **options)


def test_numbers_with_a_word_may_be_meant_as_a_factor():
    coded = exact("y ~ marked + sex", EXTRA.astype({"marked": "category"}))
    np.testing.assert_allclose(exact("y ~ C(marked) + sex", EXTRA), coded)


def test_faults_in_new_rows_are_named():
    fit, new = select(FORMULA, TABLE), TABLE[:3]
    for table, message in [
        (
            new.assign(school="home"),
            "'school' is 'home' in row 100, a level that the fit never saw",
        ),
        (new.assign(sex="m"), "Row 100 .* never saw.*'school:sex'"),
        (new.drop(columns="year"), "lacks columns of the fit: 'year'"),
        (new.assign(year=[1, None, 2]), "row 101: 1 in 'year'"),
        (new.assign(year="late"), "'year' held numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict(table)
