PYTHON ?= python3
BIN := .venv/bin
# The oldest that pyproject.toml allows, and one that calls plugins in its own way. constraints.txt pins the newest.
OLD_MLFLOWS := .venv/mlflows/3.1.0 .venv/mlflows/3.1.4
# With bytecode, since the tests start Python many times.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto

.PHONY: run test test-slow lint

run: .venv/installed
	$(BIN)/mlflow run . -P scorer=ms2ds

test: .venv/installed
	$(PYTEST) -m "not slow"

test-slow: .venv/installed $(OLD_MLFLOWS)
	$(PYTEST) -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(PIP_OPTIONS) -c constraints.txt -e ".[ms2ds,dask,dev]"
	touch $@

.venv/mlflows/%: | .venv/installed
	$(BIN)/python -m pip install -q --no-deps --no-compile --target $@ mlflow==$* mlflow-skinny==$*
