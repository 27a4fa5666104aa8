"""What is not stored for very many predictors, shown on few, must make no difference."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_dpp as dpp
from pymc_dpp._compiled.arrays import Subsets
from pymc_dpp.finite.mcmc.evidence import Evidence, Form
from pymc_dpp.linalg.minors import OnDemand, UnitMatrix
from pymc_dpp.selection.design import Design
from tests.oracles import sample

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 30))).add_prefix("x")
Y = 2 * X["x3"] + RNG.normal(size=40)


def regression():
    with pm.Model(coords={"term": X.columns}) as model:
        subset = dpp.LEnsemble("s", np.eye(30) / 20, dims="term")
        dpp.track_inclusion(subset)
        dpp.LinearRegression("y", X, subset, observed=Y)
    return model


def batch_alone():
    with pm.Model() as model:
        dpp.KDPP("s", np.eye(30), 2, shape=(2, 30))
    return model


@pytest.mark.parametrize("build", [regression, batch_alone])
def test_a_sparse_trace_reads_and_saves_as_a_dense_one(build, monkeypatch, tmp_path):
    options = {"tune": 20, "model": build(), "discard_tuned_samples": False}
    dense = sample(30, **options)
    monkeypatch.setattr("pymc_dpp.steps.traces._MOST_DENSE", 500)
    sparse = sample(30, **options)
    assert not sparse.posterior["s"].variable._in_memory
    sparse.to_netcdf(tmp_path / "trace.nc")
    last = dense.posterior["s"].dims[-1]
    for part in {"draw": 3}, {"chain": 1, "draw": [5, 2], last: slice(9, 1, -2)}, {last: 3}:
        xr.testing.assert_identical(sparse.posterior["s"][part], dense.posterior["s"][part])
    with xr.open_datatree(tmp_path / "trace.nc") as saved:
        for other in pickle.loads(pickle.dumps(sparse)), saved, sparse:
            for group in "posterior", "warmup_posterior":
                assert list(other[group]) == list(dense[group])
                assert other[group].attrs.keys() == dense[group].attrs.keys()
                for name, variable in dense[group].items():
                    xr.testing.assert_identical(other[group][name], variable)
                    assert other[group][name].dtype == variable.dtype
    with pytest.warns(FutureWarning, match="return_inferencedata"):
        plain = sample(30, tune=20, model=options["model"], return_inferencedata=False)
    np.testing.assert_array_equal(plain.get_values("s", chains=1), dense.posterior["s"][1])
    np.testing.assert_array_equal(plain.point(4, chain=0)["s"], dense.posterior["s"][0, 4])


def test_directions_that_are_not_stored_are_the_same(monkeypatch):
    table = RNG.normal(size=(20, 2001)) * 10 ** RNG.uniform(-3, 3, 2001) + 2000
    others = RNG.normal(size=(20, 2)), RNG.uniform(1, 3, 20)
    stored = Design(table, None, *others)
    monkeypatch.setattr("pymc_dpp.selection.design._MOST_STORED", 0)
    unstored, some, y = Design(table, None, *others), np.arange(5, 2000, 200), table[:, 0]
    assert not isinstance(unstored.spans.directions, np.ndarray)
    for read in (
        lambda design: design.gram.cross(some, np.arange(2001)),
        lambda design: design.response(y).correlations,
        lambda design: design.log_det(some),
        lambda design: design.spans.loadings,
    ):
        np.testing.assert_allclose(read(unstored), read(stored), atol=1e-8)


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame.copy])
def test_a_large_table_is_borrowed_and_an_edit_is_refused(convert, monkeypatch):
    def model_of(table):
        with pm.Model() as model:
            dpp.LinearRegression("y", table, dpp.LEnsemble("s", np.eye(30) / 20), observed=Y)
        return model

    copied = sample(20, tune=20, model=model_of(table := convert(X))).posterior
    monkeypatch.setattr("pymc_dpp.distributions.selection.data._MOST_COPIED", 0)
    model = model_of(table)
    xr.testing.assert_allclose(sample(20, tune=20, model=model).posterior.dataset, copied.dataset)
    getattr(table, "iloc", table)[3, 4] = 7.0
    with pytest.raises(ValueError, match="`X` has changed"):
        sample(20, tune=20, model=model)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_missing_value_in_a_large_table_is_named_at_once(value, monkeypatch):
    monkeypatch.setattr("pymc_dpp.distributions.selection.data._MOST_COPIED", 0)
    table = pd.DataFrame(np.array(X), 100 + np.arange(len(X))).add_prefix("x")
    table.iloc[3, 4] = value
    with pm.Model():
        subset, weights = dpp.LEnsemble("s", np.eye(30)), pm.HalfNormal("w", shape=len(X))
        with pytest.raises(ValueError, match="row 103, column 'x4'"):
            dpp.LinearRegression("y", table, subset, observed=np.array(Y), weights=weights)


def test_regressions_on_more_columns_than_one_block_holds(monkeypatch):
    gram = UnitMatrix(np.corrcoef(X.T), False)
    stored = Evidence(gram, Form(linear=1.0), 30, response=RNG.normal(size=30))
    unstored = replace(stored, gram=OnDemand(gram.cross, 30))
    monkeypatch.setattr("pymc_dpp.finite.mcmc.evidence._LARGEST_BLOCK", 3)
    subsets = Subsets.from_list([np.array(one, int) for one in ([4, 1], [], [9, 2, 4])])
    for evidence in stored, unstored:
        normals = np.arange(5.0)
        explained, solutions = evidence.regress(subsets, normals)
        block, response = gram.block(subsets.items[2:]), stored.response[subsets.items[2:]]
        np.testing.assert_allclose(block @ solutions[2:], response)
        np.testing.assert_allclose(explained[1:], [0, solutions[2:] @ response])
        np.testing.assert_allclose(np.linalg.cholesky(block).T @ normals[2:], [2, 3, 4])
