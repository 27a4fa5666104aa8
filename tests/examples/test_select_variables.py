import numpy as np
import pandas as pd
import pytest

from examples.select_variables import main


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 4)), columns=["007", "$x^$", "NA", "größe"])
    return table.assign(y=3 * table["007"] + 0.1 * rng.normal(size=60))


def test_tecator(tmp_path, capsys):
    main(["--output", str(tmp_path / "picture.png")])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    results = [row for row in rows if row[:1] in (["repulsive"], ["independent"])]
    assert [row[4] for row in results] == ["yes", "yes"]
    assert all(float(row[5]) < 3.5 for row in results)  # the fat's own spread is 13
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("saved", "flags"),
    [
        ({"encoding": "utf-8-sig"}, []),
        ({"sep": ";", "decimal": ","}, ["--decimal", ","]),
    ],
)
def test_a_table_of_the_users(table, tmp_path, capsys, saved, flags):
    table.to_csv(tmp_path / "table.csv", index=False, **saved)
    main([str(tmp_path / "table.csv"), "y", "--output", str(tmp_path / "picture.png"), *flags])
    assert capsys.readouterr().out.count("1.00  007") == 2


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda t: t.to_csv(sep=";", decimal=",", index=False), "--decimal"),
        (lambda t: t.to_csv(), "no name"),
        (lambda t: t.assign(id="a").to_csv(index=False), "Line 2, column 'id'"),
        (lambda t: t.assign(NA=t["NA"].shift(-1)).to_csv(index=False), "Line 61, column 'NA'"),
        (lambda t: t[["007", "007", "y"]].to_csv(index=False), "Two columns"),
        (lambda t: t.assign(flat=1).to_csv(index=False), "'flat' of `X` is constant"),
        (lambda t: "Title\n" + t.to_csv(index=False), "--skip-rows"),
    ],
)
def test_faults_in_the_file_are_named(table, tmp_path, capsys, save, message):
    (tmp_path / "table.csv").write_text(save(table), encoding="utf-8")
    with pytest.raises(SystemExit):
        main([str(tmp_path / "table.csv"), "y"])
    assert message in capsys.readouterr().err
