"""Runs in the kernel before each page."""

import logging
import sys
import tomllib
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
from IPython import get_ipython

# PyMC would choose nutpie where it is installed, and the pages must run without it.
sys.modules["nutpie"] = None
logging.getLogger("pymc.dpp").setLevel(logging.WARNING)  # no notices of compilation or progress

get_ipython().run_line_magic("matplotlib", "inline")
plt.rcParams.update(
    {
        "figure.figsize": (8, 4.5),
        "figure.dpi": 110,
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)

# Warnings are errors, with the exceptions that the tests make.
warnings.simplefilter("error")
options = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["pytest"]["ini_options"]
for rule in options["filterwarnings"]:
    if rule.startswith("ignore:"):
        warnings.filterwarnings("ignore", rule.split(":")[1])
# Whether a Pareto k crosses its limit depends on the draws. Readers should see it if one does.
warnings.filterwarnings("always", "Estimated shape parameter of Pareto distribution")
