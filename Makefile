PYTHON ?= python3
BIN := .venv/bin
DATA ?= $(firstword $(wildcard data ../shared/data) data)

.PHONY: demo test bench

demo: .venv/.base
	$(BIN)/widemargin demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

# For example: make bench DATA=path/to/data ARGS="fit --cases a9a,letter"
bench: .venv/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks --data $(DATA) $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
