"""Read predictors and a target from a CSV file, as a spreadsheet saves it.

The header is the first row that names the target, in any case, which also settles the separator.
The numbers settle the decimal mark. Where they do not, as with 1,234 alone, reading stops and asks.
A column that mostly holds words stays text.
"""

import argparse
import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

SEPARATORS = ",;\t|"
OTHER_MARK = {".": ",", ",": "."}
SPACES = " \u00a0\u202f'’"
AMOUNT = re.compile(r"[-$€£\s]*\d[\d.,\s]*[%$€£]?")
"""Meant as a number, so an error if it is none, and not a factor's level."""
NO_NUMBER = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "."]


def add_table_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("csv", nargs="?", type=Path)
    parser.add_argument("target", nargs="?")
    parser.add_argument("--drop", nargs="+", default=[], help="columns that are not predictors")
    parser.add_argument("--factors", nargs="+", default=[], help="columns to keep as text")
    parser.add_argument("--drop-missing", action="store_true", help="leave out lines with gaps")
    parser.add_argument("--separator", help="if not a comma, semicolon, tab or bar")
    parser.add_argument("--decimal", choices=list(OTHER_MARK), help="if the numbers leave it open")
    parser.add_argument("--skip-rows", type=int, default=0, help="lines that are not the header")
    parser.add_argument("--encoding", help="if not Unicode or Windows-1252")


def read_table(options: argparse.Namespace) -> tuple[pd.DataFrame, pd.Series]:
    """The predictors and the target, indexed by line. Raises `OSError` or `ValueError`."""
    text = read_text(options.csv, options.encoding)
    separator, rows = find_table(text, options.target, options.separator, options.skip_rows)
    cells = named_cells(rows, options.drop)
    if not matches(options.target, cells) or cells.shape[1] < 2:
        raise ValueError("--drop must leave the target and at least one predictor.")
    target = find_column(options.target, cells)
    factors = [find_column(name, cells) for name in options.factors]
    table = typed(cells, factors, options.decimal, separator)
    numbers = table.select_dtypes(float)
    last, above = numbers.iloc[-1], numbers.iloc[:-1]
    if np.allclose(last, above.sum(), rtol=1e-3, atol=0) and (last != above).any(axis=1).all():
        raise ValueError(f"Line {last.name} holds the totals of the lines above. Delete it.")
    if not options.drop_missing:
        refuse(cells, table.isna(), "is missing. Fill it in, or see --drop-missing and --drop.")
    table = table.dropna()
    return table.drop(columns=target), table[target]


def matches(name: str, header: Iterable[str]) -> list[str]:
    """The name as typed, or else its forms in other cases."""
    name = unicodedata.normalize("NFC", name)
    alike = [other for other in header if other.casefold() == name.strip().casefold()]
    return [name] if name in alike else alike


def find_column(name: str, table: pd.DataFrame) -> str:
    found = matches(name, table)
    if len(found) > 1:
        raise ValueError(f"{name!r} could be any of {found}. Type it as the file does.")
    if not found:
        raise ValueError(f"There is no column {name!r} among {list(table)[:8]}.")
    return found[0]


def read_text(path: Path, encoding: str | None) -> str:
    data = path.read_bytes()
    try:
        text = (
            data.decode(encoding)
            if encoding
            else UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
        )
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"--encoding {encoding} does not read it: {error}") from None
    if "\0" in text:
        raise ValueError("This is not a text file. Save it as CSV, or name its --encoding.")
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


def split_rows(text: str, separator: str, skip_rows: int) -> dict[int, list[str]]:
    """The rows that hold anything, by the line on which each ends."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return {line: row for line, row in rows if line > skip_rows and any(row)}


def find_table(
    text: str, target: str, separator: str | None, skip_rows: int
) -> tuple[str, dict[int, list[str]]]:
    """The separator, and the rows from the header on."""
    if separator is not None and len(separator := separator.replace(r"\t", "\t")) != 1:
        raise ValueError(r"--separator must be one character, or \t for a tab.")
    declared = re.match(r'"?sep=(.)', text)
    widest: list[str] = []
    for candidate in separator or (declared[1] if declared else SEPARATORS):
        rows = split_rows(text, candidate, skip_rows)
        for start, row in rows.items():
            if matches(target, row) and sum(map(bool, row)) > 1:
                return candidate, {line: row for line, row in rows.items() if line >= start}
        widest = max([widest, *rows.values()], key=lambda row: sum(map(is_name, row)))
    if not widest:
        raise ValueError("The file has no header. Its first row must name the columns.")
    raise ValueError(
        f"There is no column {target!r}. The header seems to read {widest[:8]}. "
        "Check the name, or see --separator and --encoding."
    )


def is_name(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not re.fullmatch(r"[-+.,;\d\s]+[eE].*", cell)


def named_cells(rows: dict[int, list[str]], drop: list[str]) -> pd.DataFrame:
    """Cells stay text here, so that a fault can be named and labels stay as written."""
    (first, header), *body = rows.items()
    if len(body) < 5:
        raise ValueError("The table needs a header and at least five rows.")
    for line, row in body:
        if any(row[len(header) :]):
            raise ValueError(
                f"Line {line} has more cells than the header on line {first}. Name every column, "
                "put quotes around cells that hold the separator, or see --skip-rows."
            )
    cells = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object).fillna("")
    cells = cells.loc[:, (cells != "").any()]
    table = cells.iloc[1:].set_axis(list(cells.iloc[0]), axis=1)
    table = table.drop(columns=[find_column(name, table) for name in drop])
    if "" in table:
        raise ValueError("A column has no name. Name it, or leave it out with --drop ''.")
    if table.columns.has_duplicates:
        raise ValueError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    return table


def readings(table: pd.DataFrame, decimal: str) -> pd.DataFrame:
    """Each cell's value under one decimal mark, or NaN where it has none."""
    group = OTHER_MARK[decimal] + SPACES
    whole = rf"\d+|[1-9]\d{{0,2}}(?P<group>[{group}])\d{{3}}(?:(?P=group)\d{{3}})*"
    number = re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?")
    plain = str.maketrans(decimal, ".", group)

    def read(cell: str) -> float:
        cell = cell.lower().replace("−", "-")
        if number.fullmatch(cell):
            return float(cell.translate(plain))
        return {"true": 1.0, "false": 0.0}.get(cell, np.nan)

    return table.map(read).replace([np.inf, -np.inf], np.nan)


def typed(
    cells: pd.DataFrame, factors: list[str], decimal: str | None, separator: str
) -> pd.DataFrame:
    """Numbers and text, with NaN in the gaps. Among words, only an empty cell is a gap."""
    values = {mark: readings(cells, mark) for mark in OTHER_MARK}
    filled = ~cells.map(str.lower).isin(NO_NUMBER)
    amounts = cells.map(lambda cell: bool(AMOUNT.fullmatch(cell)))
    counts = (values["."].notna() | values[","].notna() | amounts).sum()
    numeric = cells.columns[2 * counts >= filled.sum()].drop(factors, errors="ignore")
    values = {mark: values[mark][numeric] for mark in decimal or OTHER_MARK}
    numbers = as_numbers(cells[numeric].where(filled, ""), values, separator)
    words = cells.drop(columns=[*numeric, *factors])
    folded = words.map(lambda cell: unicodedata.normalize("NFKC", cell).casefold().rstrip("."))
    refuse(
        words,
        pd.DataFrame({n: folded[n].duplicated() & ~words[n].duplicated() for n in words}),
        "is spelt otherwise in an earlier line. Spell both alike, or if they are different "
        "levels, name the column in --factors.",
    )
    return pd.concat([numbers, cells.drop(columns=numeric).where(cells != "")], axis=1)[list(cells)]


def as_numbers(
    table: pd.DataFrame, values: dict[str, pd.DataFrame], separator: str
) -> pd.DataFrame:
    """`values` holds the readings under each mark that may be the decimal one."""
    # The mark that reads the most cells. A tie goes to the point.
    mark = max(values, key=lambda mark: values[mark].count().sum())
    numbers, other = values[mark], OTHER_MARK[mark]
    refuse(
        table,
        numbers.isna() & (table != ""),
        f"is not a number with {mark!r} as the decimal mark. Correct it, delete the line, or see "
        "--factors and --drop.",
    )
    if other in values:
        settled = values[other].isna() & numbers.notna()
        doubtful = values[other].notna() & (values[other] != numbers)
        grouped = table.map(lambda cell: other in cell)
        # Any cell can show which mark is decimal. Only its own column shows that one is grouped.
        mark_is_known = separator == "," or settled.any(axis=None)
        proven = (~grouped & mark_is_known) | (grouped & (grouped & settled).any())
        refuse(
            table,
            doubtful & ~proven,
            "is ambiguous: its mark may set off decimals or thousands. Name the file's decimal "
            "mark with --decimal . or --decimal ,",
        )
    return numbers


def refuse(table: pd.DataFrame, faulty: pd.DataFrame, reason: str) -> None:
    if faulty.any(axis=None):
        line = faulty.any(axis=1).idxmax()
        column = faulty.loc[line].idxmax()
        raise ValueError(f"Line {line}, column {column!r}: {table.at[line, column]!r} {reason}")
