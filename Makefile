PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 \
	--dist loadgroup --no-loadscope-reorder

# Most installed modules are never imported, so Python compiles the others on their first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow gpu-check lint install pins

demo: .venv/has-server
	$(BIN)/unlearnd demo

test: .venv/has-test
	$(PYTEST) --quick $(ARGS)

test-slow: .venv/has-dev
	$(PYTEST) -m slow $(ARGS)

gpu-check: .venv/has-test
	$(BIN)/python -m benchmarks.gpu_check

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For work outside make, where Python may be unable to save what it compiles.
install: .venv/has-dev
	-$(BIN)/python -m compileall -qq -j 0 .venv/lib

# torch goes first and alone, so that pip takes a CPU build where it is offered one.
.venv/torch: constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	touch $@

# Each of these extras includes the one before it.
.venv/has-server: .venv/torch pyproject.toml
	$(PIP) --editable '.[server]'
	touch $@

.venv/has-test: .venv/torch pyproject.toml
	$(PIP) --editable '.[test]'
	touch $@ .venv/has-server

.venv/has-dev: .venv/torch pyproject.toml
	$(PIP) --editable '.[dev]'
	touch $@ .venv/has-server .venv/has-test

pins: .venv/has-dev
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.new
	mv constraints.new constraints.txt
