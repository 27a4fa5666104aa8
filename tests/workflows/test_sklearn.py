import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from pymc_dpp.sklearn import DPPClassifier, DPPRegressor
from tests.workflows.people import people

SHORT = {"draws": 20, "tune": 20, "chains": 1, "random_state": 0}


@pytest.mark.filterwarnings("ignore:No features were selected")  # one check fits pure noise
@parametrize_with_checks([DPPRegressor(**SHORT), DPPClassifier(**SHORT)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_it_predicts_and_selects_in_a_pipeline():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    X.insert(0, "rare", np.arange(len(X)) == 0)  # constant in one fold
    ours = DPPRegressor(**SHORT | {"draws": 90})
    plain = cross_val_score(LinearRegression(), X, y, cv=3).mean()
    for pipeline in make_pipeline(StandardScaler(), ours), make_pipeline(ours, LinearRegression()):
        assert cross_val_score(pipeline, X, y, cv=3).mean() == pytest.approx(plain, abs=0.02)
    ours.set_params(threshold=0.9).set_output(transform="pandas").fit(X[1:], y[1:])
    assert {"bmi", "bp", "s5"} <= set(ours.transform(X)) <= {"sex", "bmi", "bp", "s3", "s5"}
    assert ours.feature_importances_[0] == 0
    thin = DPPRegressor(**SHORT).fit(sparse.csr_array(X[1:].astype(float)), y[1:])
    assert thin.get_support()[[0, 1, 3]].tolist() == [False, False, True]


def test_a_column_of_text_is_one_feature():
    table = people(300)[2:]
    X, y = table[["sex", "school", "year", "age"]], np.where(table["y"] > 3, "high", "low")
    classifier = DPPClassifier(**SHORT | {"draws": 90}).fit(X, y)
    assert classifier.get_feature_names_out().tolist() == ["school", "age"]
    assert classifier.transform(X).shape == (298, 2)
    assert classifier.score(X, y) > 0.62
    with pytest.warns(UserWarning, match="never saw 'none' in 'school'"):
        unseen = classifier.predict_proba(X.assign(school="none"))
    usual = X.assign(school=X["school"].mode().item())
    np.testing.assert_array_equal(unseen, classifier.predict_proba(usual))


def test_numbers_that_are_stored_as_objects_have_no_unseen_levels():
    X, y = people()[["age", "income"]], people()["y"]
    plain, boxed = (
        DPPRegressor(**SHORT).fit(table[:100], y[:100]).predict(table[100:])
        for table in (X, X.astype(object))
    )
    np.testing.assert_allclose(boxed, plain)


def test_the_extra_is_named_if_it_is_missing():
    code = "import sys; sys.modules['sklearn'] = None; import pymc_dpp.sklearn"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pymc-dpp[sklearn]" in result.stderr.splitlines()[-1]
