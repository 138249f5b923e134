PYTHON ?= python3
BIN := .venv/bin
# The oldest and the newest that pyproject.toml allows. Some tests run on each.
OTHER_MLFLOWS := .venv/mlflows/3.1.0 .venv/mlflows/3.19.0

.PHONY: run test lint

run: .venv/installed
	$(BIN)/mlflow run . -P scorer=ms2ds

# With bytecode, since the tests start Python many times.
test: .venv/installed $(OTHER_MLFLOWS)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto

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
