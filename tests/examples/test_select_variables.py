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
    assert [row[2] for row in results] == ["yes", "yes"]
    assert all(float(row[3]) < 3.5 for row in results)  # the fat's own spread is 13
    for name in ("picture.png", "picture_pairs.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def test_a_table_of_the_users(table, tmp_path, capsys):
    table.to_csv(tmp_path / "table.csv", index=False, sep=";", decimal=",")
    main([str(tmp_path / "table.csv"), "y", "--shuffle", "--output", str(tmp_path / "picture.png")])
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert rows.count(["007", "1"]) == 2


@pytest.mark.parametrize(
    ("extra", "message"),
    [({"id": "a"}, "Line 2, column 'id'"), ({"flat": 1}, "'flat' of `X` is constant")],
)
def test_faults_in_the_file_are_named(table, tmp_path, capsys, extra, message):
    table.assign(**extra).to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(SystemExit):
        main([str(tmp_path / "table.csv"), "y"])
    assert message in capsys.readouterr().err
