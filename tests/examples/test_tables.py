import argparse

import pandas as pd
import pytest

from examples.tables import add_table_options, read_table

TABLE = pd.DataFrame(
    {
        "007": [1.5, -2.25, 1234.5, 4e-7, 5, 1.125],
        "größe, €": [1.0, 2, 3, 4, 5, 7],
        "NA": [0.0, 1, 1, 0, 1, 0],
        "y": [0.125, 2, 3, 4, 5, 6],
    }
)
PLAIN = TABLE.to_csv(index=False, lineterminator="\n")
EUROPEAN = TABLE.to_csv(index=False, lineterminator="\n", sep=";", decimal=",")
TABS = TABLE.to_csv(index=False, lineterminator="\r\n", sep="\t")


@pytest.fixture
def read(tmp_path):
    def read(content, *flags):
        path, parser = tmp_path / "table.csv", argparse.ArgumentParser()
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        add_table_options(parser)
        return pd.concat(read_table(parser.parse_args([str(path), "y", *flags])), axis=1)

    return read


def column(*cells, separator=";", target="1"):
    rows = [("x", "y"), *((f'"{cell}"', target) for cell in [*cells, *"11111"])]
    return "\n".join(map(separator.join, rows))


SAVED = {
    "plain": [PLAIN],
    "byte-order mark": [PLAIN.encode("utf-8-sig")],
    "Unicode text": [TABS.encode("utf-16")],
    "Windows-1252": [EUROPEAN.encode("cp1252")],
    "old Macintosh": [PLAIN.replace("\n", "\r").encode("mac-roman"), "--encoding", "mac-roman"],
    "declared separator": ["sep=:\n" + EUROPEAN.replace(";", ":")],
    "named separator": [TABS, "--separator", r"\t"],
    "titles": ["y\nMeasured on Monday, by hand;;;\n;;;\n\n" + EUROPEAN],
    "title like a header": ["Target,y\n" + PLAIN, "--skip-rows", "1"],
    "empty rows and columns": ["," + PLAIN.replace("\n", ",,\n,") + ",,,,,\n\n"],
    "all quoted": [TABLE.to_csv(index=False, quoting=1, decimal=",")],
    "padded": [EUROPEAN.replace(";", " ; ")],
    "booleans": [TABLE.astype({"NA": bool}).to_csv(index=False)],
    "a line with a gap": [PLAIN + "1,N/A,0,2\n", "--drop-missing"],
    "accents apart from their letters": [PLAIN.replace("ö", "o\u0308")],
    "typeset minus": [PLAIN.replace("-", "−")],
    "row names": [TABLE.set_axis(list("abcdef")).to_csv(), "--drop", ""],
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_table(read, name):
    assert read(*SAVED[name]).to_dict("list") == TABLE.to_dict("list")


def test_text_stays_text_and_names_are_found_in_any_case(read):
    words = {
        "Region": ["NA", "EU", "y", "NA", "EU", "3"],
        "Grade": ["1", "2", "3+", "01", "2", "1"],
    }
    table = TABLE.rename(columns={"y": "Y"}).assign(**words, Note="none of it")
    found = read(table.to_csv(index=False), "--factors", "grade", "--drop", "NOTE")
    assert found.to_dict("list") == table.drop(columns="Note").to_dict("list")
    assert found.columns[-1] == "Y"


@pytest.mark.parametrize(
    ("content", "flags", "value"),
    [
        (column("1,234"), ["--decimal", ","], 1.234),
        (column("1,234"), ["--decimal", "."], 1234),
        (column("1,234", target="0,5"), [], 1.234),
        (column("1,234", "1,234.5"), [], 1234),
        (column("1.234", "1.234.567"), [], 1234),
        (column("1.234", separator=","), [], 1.234),
        (column("0,234"), [], 0.234),
        (column("1\u202f234,5"), [], 1234.5),
        (column("1'234.5"), [], 1234.5),
        (column("1,5E+03"), [], 1500),
    ],
)
def test_marks_that_the_file_settles(read, content, flags, value):
    assert read(content, *flags)["x"].iloc[0] == value


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (column("1,234"), [], "Line 2, column 'x': '1,234' is ambiguous.*--decimal"),
        (column("1,234", separator=","), [], "ambiguous"),
        (column("1.234"), [], "ambiguous"),
        (column("1,234", "2.5"), [], "ambiguous"),
        (column("1.234", target="0,5"), [], "ambiguous"),
        (column("1.5", "2.5", "3,5"), [], "Line 4, column 'x': '3,5' is not a number"),
        (column("1,5"), ["--decimal", "."], "not a number"),
        *((column(cell), [], "not a number") for cell in ["1 23", "1_0", "1e999", "1.2.24"]),
        *((column(cell), [], "Line 2, column 'x'.* is missing") for cell in ["", "NA"]),
        (column(*["5%"] * 6), [], "'5%' is not a number"),
        (column(*["no"] * 6, "No."), [], "Line 8, column 'x': 'No.' is spelt otherwise"),
        ("Title\n\n" + column("#DIV/0!"), [], "Line 4, column 'x'"),
        (PLAIN.replace("1234.5", "1,234.5"), [], "Line 4 has more cells"),
        (PLAIN + ",".join(map(str, TABLE.sum())), [], "Line 8 holds the totals"),
        (EUROPEAN.replace(";y", ";z"), [], "no column 'y'.*'NA', 'z'"),
        (PLAIN.replace("007", "nA"), ["--drop", "na"], "could be any of"),
        (PLAIN.replace("NA", "007"), [], "Two columns are named '007'"),
        (TABLE.to_csv(), [], "no name"),
        (TABLE[:4].to_csv(index=False), [], "five rows"),
        ("", [], "no header"),
        (b"PK\x03\x04\x14\x00\x06\x00", [], "Save it as CSV"),
        (PLAIN, ["--encoding", "ascii"], "--encoding ascii"),
        (PLAIN, ["--encoding", "unheard-of"], "--encoding unheard-of"),
        (PLAIN, ["--separator", "tab"], "one character"),
        (PLAIN, ["--drop", "z"], "no column 'z'"),
        (PLAIN, ["--drop", "y"], "must leave the target"),
    ],
)
def test_faults_are_named(read, content, flags, message):
    with pytest.raises(ValueError, match=message):
        read(content, *flags)
