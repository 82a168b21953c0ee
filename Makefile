PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
DATA ?= data

.PHONY: demo test bench

demo: .venv/.base
	$(BIN)/widemargin demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST)
	@# Again with every index checked, and with the narrow vectors of older processors.
	NUMBA_BOUNDSCHECK=1 NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=.venv/checked \
		$(PYTEST) tests/runtime tests/kernels tests/solvers tests/io tests/svm/test_svc.py

# A short suite that needs no data; or, for example: make bench DATA=path/to/data ARGS="fit --cases a9a,letter"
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
