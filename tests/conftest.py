import gc
import logging

import matplotlib.pyplot as plt
import pytest
from numba.core import event
from numba.core.compiler import Flags
from numba.core.registry import cpu_target

from pymc_dpp._compiled.parts import PartsOnly
from pymc_dpp.steps.subsets import methods

plt.switch_backend("agg")
logging.getLogger("pymc.dpp").setLevel(logging.WARNING)  # or whichever test compiles would hear
# Most of the suite's time goes to compiling graphs. With this each is optimised once, not at every
# level of its nesting, and the collector seldom stops the compiler.
event.register("numba:compile", PartsOnly())
gc.set_threshold(20_000, 10, 100)
# Numba compares its flags at each call that it types, by way of a property for each of them.
DEFAULT_FLAGS = Flags().values()
Flags.values = lambda flags: DEFAULT_FLAGS | flags._values


@pytest.fixture(autouse=True)
def _forget_finished_modules():
    """llvmlite searches all that it has ever compiled for each new one, in quadratic time."""
    engine = cpu_target.target_context.codegen()._engine._ee
    engine.finalize_object()
    engine._modules.clear()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def by_moves(monkeypatch):
    """Tuned moves also for a subset on which nothing depends, in the place of exact draws."""
    monkeypatch.setattr(methods, "fastest", methods.by_moves)
