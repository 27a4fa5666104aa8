"""A formula's terms, as products of variables.

formulaic does the algebra, on aliases. So it never sees a column's name, which therefore cannot be
run as code, hide a function such as `C`, or pass for the intercept.
"""

import ast
import difflib
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Any

import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token

OPERAND = "_operand"
"""In a variable's code, the function through which each side of a sum or a product passes."""
_FROM_R = {
    "factor": "write `C` in the place of `factor`",
    "as.factor": "write `C` in the place of `as.factor`",
    "ns": "write `cr` in the place of `ns`, with a `df` that is larger by 1",
    "offset": "take `offset` out of the formula, and pass its argument as `offset='...'`",
}


@dataclass(frozen=True)
class Variable:
    """A column, or Python code in which `_0`, `_1`, ... stand for its `columns`."""

    label: Hashable = field(compare=False)
    columns: tuple[Hashable, ...]
    code: str | None = None

    @property
    def spelt(self) -> str:
        """As a formula must write it."""
        text = str(self.label)
        return text if self.code or text.isidentifier() else f"`{text}`"


type Term = tuple[Variable, ...]


def column(name: Hashable) -> Variable:
    return Variable(name, (name,))


def label_of(term: Term) -> Hashable:
    return term[0].label if len(term) == 1 else ":".join(str(one.label) for one in term)


def columns_of(terms: Iterable[Term]) -> list[Hashable]:
    return list(dict.fromkeys(name for term in terms for one in term for name in one.columns))


class Parser:
    """Reads formulas against a table's columns."""

    def __init__(self, columns: pd.Index) -> None:
        self._columns = columns
        self._aliases: dict[Variable, str] = {}

    def formula(self, text: str, taken: Iterable[Hashable]) -> tuple[list[Term], list[Term]]:
        """The two sides. A dot stands for the columns that are neither `taken` nor on the left."""
        parsed = self._parse(text, "formula", taken)
        if not all(isinstance(getattr(parsed, s, None), SimpleFormula) for s in ("lhs", "rhs")):
            raise ValueError(f"`formula` must read 'response ~ terms', but it is {text!r}.")
        return self._terms(parsed.lhs), self._right_side(parsed.rhs, "formula")

    def terms(self, given: Any, name: str) -> list[Term]:
        """From a column's name, a formula's right side, or a list of either."""
        if given is None:
            return []
        if pd.api.types.is_list_like(given):
            return [term for one in given for term in self.terms(one, name)]
        if not isinstance(given, str) or given in self._columns:
            return [(column(self._find(given, name)),)]
        if not isinstance(parsed := self._parse(given, name, self._columns), SimpleFormula):
            raise ValueError(f"`{name}` must list terms, as in 'age + sex', but it is {given!r}.")
        return self._right_side(parsed, name)

    def single(self, text: str, name: str) -> Term:
        """One column or call. The algebra of terms would read 'a - b' or 'a**2' as 'a'."""
        if text in self._columns:
            return (column(text),)
        with _reading(text, name):
            variables = [self._variable(token, name) for token in tokenize(text)]
        if len(variables) != 1 or variables[0] is None:
            raise ValueError(
                f"`{name}` must be one column or expression, such as 'log(years)', but it is "
                f"{text!r}. Put arithmetic inside `I()`, as in {f'I({text})'!r}."
            )
        return (variables[0],)

    def _parse(self, text: str, name: str, taken: Iterable[Hashable]) -> Any:
        with _reading(text, name):
            tokens = list(tokenize(text))
            if any(token.token == "|" for token in tokens):
                raise ValueError(
                    f"`{name}` cannot have group effects, as {text!r} does. Put the factor in "
                    "`always`, or write the model in PyMC with `SpikeAndSlab`."
                )
            variables = [self._variable(token, name) for token in tokens]
            words = [self._word(*pair) for pair in zip(tokens, variables, strict=True)]
            left = variables[: len(list(takewhile(lambda word: "~" not in word, words)))]
            _require_no_arithmetic(tokens, text)
            taken = {*taken, *columns_of((one,) for one in left if one)}
            others = [c for c in self._columns if c not in taken] if "." in words else []
            free = [self._alias(column(other)) for other in others]
            return Formula(" ".join(words), _context={"__formulaic_variables_available__": free})

    def _word(self, token: Token, variable: Variable | None) -> str:
        if variable is not None:
            return self._alias(variable)
        return "%in%" if token.token == "in" else token.token

    def _alias(self, variable: Variable) -> str:
        return self._aliases.setdefault(variable, f"v{len(self._aliases)}")

    def _variable(self, token: Token, name: str) -> Variable | None:
        if token.kind is Token.Kind.NAME:
            return column(self._find(token.token, name))
        if token.kind is not Token.Kind.PYTHON:
            return None
        quoted: dict[str, Hashable] = {}

        def unquote(match: re.Match[str]) -> str:
            quoted[alias := f"_quoted_{len(quoted)}"] = self._find(match[1], name)
            return alias

        code = re.sub("`([^`]*)`", unquote, token.token).strip()
        for function in re.findall(r"([\w.]+)\(", code):
            if function in _FROM_R:
                raise ValueError(f"In {token.token!r}, {_FROM_R[function]}.")
        tree = ast.parse(code, mode="eval")
        if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
            raise ValueError(f"In {token.token!r}, `^` is not a power. Write `**`.")
        renamer = _Renamer(self._columns, quoted)
        code = ast.unparse(renamer.visit(tree))
        return Variable(token.token, tuple(renamer.found), code)

    def _find(self, wanted: Hashable, name: str) -> Hashable:
        if wanted in self._columns:
            return wanted
        spelt = {str(label): label for label in self._columns}
        if wanted in spelt:  # a formula can spell the column 7 only as text
            return spelt[str(wanted)]
        folded = {text.casefold(): text for text in spelt}
        close = difflib.get_close_matches(str(wanted).casefold(), folded, n=1)
        has_signs = not all(map(str.isidentifier, spelt))
        raise ValueError(
            f"`{name}` names {wanted!r}, but the table has no such column."
            + "".join(f" The nearest is {folded[text]!r}." for text in close)
            + " A name with spaces or signs goes between backticks." * has_signs
        )

    def _right_side(self, terms: SimpleFormula, name: str) -> list[Term]:
        if "1" not in map(str, terms):
            raise ValueError(f"Every model has an intercept. Take '- 1' or '0' out of `{name}`.")
        return self._terms(term for term in terms if str(term) != "1")

    def _terms(self, terms: Iterable[Any]) -> list[Term]:
        variables = {alias: variable for variable, alias in self._aliases.items()}
        try:
            return [tuple(variables[factor.expr] for factor in term.factors) for term in terms]
        except KeyError as number:
            raise ValueError(
                f"The number {number} is no variable. Put a column of that name between "
                "backticks, and arithmetic inside `I()`."
            ) from None


@contextmanager
def _reading(text: str, name: str) -> Iterator[None]:
    try:
        yield
    except (FormulaicError, SyntaxError) as error:
        reason = re.sub(r"`v\d+`", "a name", str(error).splitlines()[0])
        raise ValueError(
            f"`{name}` cannot be read: {text!r}. {reason.rstrip('.')}. A column's name goes "
            "between backticks if it holds spaces or signs."
        ) from None


def _require_no_arithmetic(tokens: list[Token], text: str) -> None:
    """The algebra of terms would drop it in silence, as from 'after - before ~ dose**2'."""
    signs = [token.token for token in tokens if token.kind is Token.Kind.OPERATOR]
    left = list(takewhile(lambda sign: "~" not in sign, signs))
    is_in_response = len(left) < len(signs) and set(left) - {"+"}
    has_power = any(
        base.kind in (Token.Kind.NAME, Token.Kind.PYTHON) and sign.token in ("**", "^")
        for base, sign in pairwise(tokens)
    )
    if is_in_response or has_power:
        raise ValueError(
            f"In {text!r}, the signs combine terms, and compute nothing. Put arithmetic inside "
            "`I()`, as in 'I(after - before) ~ dose + I(dose**2)'."
        )


class _Renamer(ast.NodeTransformer):
    """Gives each column in some code its number. What is called is never a column."""

    def __init__(self, columns: pd.Index, quoted: dict[str, Hashable]) -> None:
        self._columns, self._quoted = columns, quoted
        self.found: dict[Hashable, int] = {}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(function := node.func, ast.Name) or function.id in self._quoted:
            return self.generic_visit(node)
        arguments, keywords = map(self.visit, node.args), map(self.visit, node.keywords)
        return ast.Call(function, list(arguments), list(keywords))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Pow):
            node.left = ast.Call(ast.Name(OPERAND), [node.left], [])
            node.right = ast.Call(ast.Name(OPERAND), [node.right], [])
        return node

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        name = self._quoted.get(text := ast.unparse(node), text)
        if name not in self._columns:
            return self.generic_visit(node)
        return ast.Name(f"_{self.found.setdefault(name, len(self.found))}")

    visit_Attribute = visit_Name  # as in log(Sepal.Length)
