"""What is compiled and when, what is kept on disk, and what the user is told of it."""

import gc
import importlib
import logging
import multiprocessing
import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_dpp._compiled import waiting
from pymc_dpp._compiled.callback import log_rest
from pymc_dpp.ops.host import HostOp
from pymc_dpp.ops.native.function import NativeCallback, NativeFunction

BRANCHES = """
@on_demand
def rare(values, position) -> float:
    if position >= len(values):
        raise IndexError("past the end")
    return values[position]

@compiled
def pick(values, position):
    return rare(values, position) if position else -1.0
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import some source afresh, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(source):
        header = "from pymc_dpp._compiled.jit import compiled, on_demand\n"
        (tmp_path / "reader.py").write_text(header + source)
        sys.modules.pop("reader", None)
        return importlib.import_module("reader")

    yield load
    del sys.modules["reader"]


def test_the_disk_cache_follows_an_imported_tolerance(load, monkeypatch):
    source = "from pymc_dpp._checks.tolerances import RIDGE\n@compiled\ndef ridge(): return RIDGE"
    for value, hits in [(0.25, 0), (0.5, 0), (0.25, 1)]:
        monkeypatch.setattr("pymc_dpp._checks.tolerances.RIDGE", value)
        ridge = load(source).ridge
        assert ridge() == value
        assert ridge.stats.cache_hits.total() == hits


def test_a_branch_is_compiled_when_first_reached_and_then_kept(load):
    for hits in (0, 1):
        module, values = load(BRANCHES), np.array([1.0, 2.0])
        assert module.pick(values, 0) == -1
        assert not module.rare.signatures
        assert module.pick(values, 1) == 2
        assert module.pick.stats.cache_hits.total() == module.rare.stats.cache_hits.total() == hits
        with pytest.raises(IndexError, match="past the end"):
            module.pick(values, 2)
    assert module.pick(np.array([1, 3]), 1) == 3


def test_ctrl_c_while_a_branch_compiles_comes_through(load):
    def interrupted(signature):
        raise KeyboardInterrupt

    module, thresholds = load(BRANCHES), gc.get_threshold()
    module.rare.compile = interrupted
    with pytest.raises(KeyboardInterrupt):
        module.pick(np.ones(2), 1)
    del module.rare.compile
    assert module.pick(np.ones(2), 1) == 1
    assert gc.get_threshold() == thresholds


def test_the_wait_is_explained_once_and_only_if_there_is_one(load, monkeypatch, caplog):
    def told(*arguments):
        return module.pick(*arguments) and caplog.text.count("Compiling")

    def within_quiet_sampling(trace, draw):
        assert not told(np.ones(2, np.int8), 1)

    load(BRANCHES).pick(np.ones(2), 1)
    monkeypatch.setattr(waiting, "PATIENCE", -1)
    monkeypatch.setattr(waiting, "_told", bytearray(1))
    caplog.set_level(logging.INFO, "pymc.dpp")
    module = load(BRANCHES)
    assert not told(np.ones(2), 1)  # from the disk
    with pm.Model():
        pm.Bernoulli("x", 0.5)
        options = {"compute_convergence_checks": False, "callback": within_quiet_sampling}
        pm.sample(1, tune=0, chains=1, quiet=True, **options)
    assert told(np.ones(2, np.int16), 1) == told(np.ones(2, np.int32), 1) == 1


class Sum(HostOp):
    itypes, otypes = (pt.dvector,), (pt.dscalar,)

    def compute(self, values):
        return [values.sum()]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_terms_from_the_disk_can_call_back_to_python(tmp_path, monkeypatch):
    def process(from_disk):
        x = pt.dvector()
        native = NativeFunction(Sum()(x), [x])
        assert (native.code.entry.cres.metadata is None) == from_disk
        gc.collect()
        callback = NativeCallback(native, np.zeros(3), (), [], [])
        callback.indicators[:] = 2
        assert log_rest(callback.table) == 6

    monkeypatch.setattr("pytensor.link.numba.cache.NUMBA_CACHE_PATH", tmp_path)
    for from_disk in (False, True):
        child = multiprocessing.get_context("fork").Process(target=process, args=[from_disk])
        child.start()
        child.join()
        assert child.exitcode == 0
