import runpy
from pathlib import Path

import pytest


@pytest.fixture
def run(tmp_path):
    def run_example(name, *arguments):
        picture = tmp_path / "picture.png"
        main = runpy.run_path(Path(__file__).parents[2] / "examples" / name)["main"]
        result = main([*arguments, "--output", str(picture)])
        assert picture.stat().st_size > 10_000
        return result

    return run_example
