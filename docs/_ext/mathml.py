"""Formulas as MathML, which browsers draw without fetching a script or a font."""

import re
from typing import Any

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx


def visit(translator: Any, node: nodes.Element) -> None:
    tex = re.sub(r"\\dots\b", r"\\ldots", node.astext())  # docutils knows only the second
    formula = tex2mathml(tex, as_block=isinstance(node, nodes.math_block))
    # Browsers leave no room after the name of a function, such as det.
    translator.body.append(formula.replace("<mo>&ApplyFunction;", '<mo rspace="0.17em">&af;'))
    raise nodes.SkipNode


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", (visit, None), (visit, None))
    return {"parallel_read_safe": True}
