# Each target sets up what it needs in .venv, with only Python and make on the machine.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt

.PHONY: demo test lint benchmark-tools

demo: .venv/examples.done
	$(BIN)/python examples/select_variables.py

test: .venv/test.done
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/lint.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark-tools: .venv/benchmarks.done

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

.venv/examples.done: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(INSTALL) --editable '.[examples]'
	touch $@

.venv/test.done: .venv/examples.done
	$(INSTALL) --editable '.[jax]' --group test
	touch $@

.venv/lint.done .venv/benchmarks.done: .venv/%.done: .venv/examples.done
	$(INSTALL) --group $*
	touch $@
