PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --editable
DATA ?= data

# The tests start many processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test docs bench gpu-check

demo: .venv/.base
	$(BIN)/widemargin demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(MAKE) docs
	$(PYTEST)
	@# Again with every index checked, and with the narrow vectors of older processors.
	NUMBA_BOUNDSCHECK=1 NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=.venv/checked \
		$(PYTEST) tests/runtime tests/kernels tests/solvers tests/io tests/svm/test_svc.py

# A broken link, anchor or docstring stops the build.
docs: .venv/.docs
	$(BIN)/python docs/site/gather.py
	$(BIN)/zensical build --strict --clean --config-file build/zensical.toml

# A short suite that needs no data; or, for example: make bench DATA=path/to/data ARGS="fit --cases a9a,letter"
bench: .venv/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks --data $(DATA) $(ARGS)

# With whatever PyTorch $(PYTHON) has, and no network. Each part runs even if another has failed.
gpu-check: PYTHON = python3
gpu-check:
	@export PYTHONPATH=src:$$PYTHONPATH PYTHONUNBUFFERED=1; status=0; \
	$(PYTHON) -m pytest --tb=short -k cuda tests/cuda tests/fewshot/test_heads.py || status=1; \
	$(PYTHON) -m benchmarks --data $(DATA) $(ARGS) cuda || status=1; \
	exit $$status

# uv installs PyTorch and the rest several times as fast as pip.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.base: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) ".[$*]"
	touch $@
