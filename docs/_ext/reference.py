"""Write the pages in `api/` from the package's `__all__`, so that a new name needs no entry."""

import inspect
import shutil
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from textwrap import indent
from types import ModuleType
from typing import Any

from sphinx.application import Sphinx
from sphinx.ext.napoleon import NumpyDocstring

import pymc_dpp
from pymc_dpp import sklearn
from pymc_dpp.steps.base import BlockStep

SECTIONS = {
    "distributions.mixture": "Mixtures",
    "stats.clusters": "Mixtures",
    "workflows": "Variable selection",
    "sklearn": "Variable selection",
    "distributions.subsets": "Laws on subsets",
    "finite": "Laws on subsets",
    "_checks": "Laws on subsets",
    "kernels": "Kernels",
    "distributions.selection": "Variable selection",
    "distributions": "Laws on points",
    "limits": "Limit laws",
    "points": "Laws on points",
    "estimators": "Estimators",
    "steps": "Steps",
    "stats": "Tables and checks",
    "plots": "Plots",
    "": "Other",
}
"""A name goes under the first of these with which its module's name starts."""

INTERNAL = {
    *("adopting", "factor", "entries", "spectrum", "structured", "unit"),
    *("core", "from_parts", "noise", "singular_values"),
    *("require_unchanged", "scaled_rows", "settle"),
    *("require_feasible", "shape_of_a_point", "of_shape", "has_gaps"),
    *("broadcast", "columns", "draw", "log_density", "member", "supports"),
    *("density", "gradient", "rough_inclusion", "takes", "factored_marginal", "variables_of"),
    *("add_stats", "helps", "stand_ins", "recipe", "axes", "public_name"),
    *("unbatched", "values_of"),
    "set_score_request",  # scikit-learn adds it
}
"""Documented members that only the package's other layers call."""


def public_names() -> dict[str, Any]:
    names = {}
    for name in pymc_dpp.__all__:
        value = getattr(pymc_dpp, name)
        if isinstance(value, ModuleType):
            names |= {f"{name}.{inner}": getattr(value, inner) for inner in value.__all__}
        else:
            names[name] = value
    return names | {f"sklearn.{name}": getattr(sklearn, name) for name in sklearn.__all__}


def arguments(function: Any, *first: str) -> str:
    """The signature without annotations or `self`, after the arguments `first`."""
    own = inspect.signature(function).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in own if p.name != "self"]
    added = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in first]
    return str(inspect.Signature(added + kept))


def members(name: str, kind: type) -> list[str]:
    """A directive for each member of a class that this package documents."""
    found = {}
    for base in reversed(kind.__mro__):
        for member, value in vars(base).items() if base.__module__.startswith("pymc_dpp") else ():
            if member.startswith("_") or member in INTERNAL or not value.__doc__:
                continue
            if isinstance(value, property | cached_property):
                found[member] = f".. autoproperty:: pymc_dpp::{name}.{member}"
            elif inspect.isroutine(value):
                found[member] = f".. automethod:: pymc_dpp::{name}.{member}"
    return [found[member] for member in sorted(found)]


def heading(title: str, rule: str) -> str:
    return f"{title}\n{rule * len(title)}"


def docstring(kind: type) -> str:
    return indent(str(NumpyDocstring(inspect.getdoc(kind))), "   ")


def page(name: str, value: Any) -> list[str]:
    parts = [heading(name, "="), ".. currentmodule:: pymc_dpp"]
    if inspect.isfunction(value):
        return [*parts, f".. autofunction:: pymc_dpp::{name}"]
    if not inspect.isclass(value):  # a SciPy distribution, whose class has the docstring
        return [*parts, f".. py:data:: {name}", docstring(type(value))]
    if issubclass(value, BlockStep):
        call = "(vars=None, *, moves=None, **kwargs)"
    elif hasattr(value, "dist"):
        call = arguments(value.dist, "name")
    else:
        call = arguments(value.__init__)
    parts += [f".. autoclass:: pymc_dpp::{name}{call}"]
    parts += members(name, value)
    if inspect.isclass(frozen := getattr(value, "frozen", None)):
        parts += [
            heading("Frozen process", "-"),
            f".. py:method:: {name}.frozen{arguments(frozen.__init__)}",
            "   The law in NumPy, for constant arguments. The result has the members below.",
            *members(f"{name}.frozen", frozen),
        ]
    return parts


def index(names: dict[str, Any]) -> list[str]:
    sections = defaultdict(list)
    for name, value in names.items():
        module = value.__module__.removeprefix("pymc_dpp.")
        sections[next(SECTIONS[key] for key in SECTIONS if module.startswith(key))].append(name)
    parts = [heading("API", "="), ".. module:: pymc_dpp", "After ``import pymc_dpp as dpp``:"]
    for title in filter(sections.__contains__, dict.fromkeys(SECTIONS.values())):
        parts += [
            heading(title, "-"),
            ".. autosummary::\n   :toctree:\n   :signatures: none",
            indent("\n".join(sections[title]), "   "),
        ]
    return parts


def write(app: Sphinx, config: Any) -> None:
    names, folder = public_names(), Path(app.srcdir, "api")
    pages = {f"pymc_dpp.{name}": page(name, value) for name, value in names.items()}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for stem, parts in (pages | {"index": index(names)}).items():
        (folder / f"{stem}.rst").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", write)
    return {"parallel_read_safe": True}
