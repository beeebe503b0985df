# Needs only Python 3.11 or later. To choose the interpreter: make PYTHON=python3.12 demo
PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
# Benchmarks run the rows whose name contains ROWS: make bench ROWS="tall lasso"
FILTER := $(if $(ROWS),"$(ROWS)")

.PHONY: demo test docs bench bench-startup bench-memory bench-stress
# Installs share an environment, and timings need the machine to themselves.
.NOTPARALLEL:

demo: .venv/sklearn.stamp
	$(BIN)/python examples/demo.py

test: .venv/dev.stamp docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest

docs: .venv/dev.stamp
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site

bench: .venv/dev.stamp .venv-peers/stamp .venv-adelie/stamp .venv-dask/stamp
	$(BIN)/python -m benchmarks $(FILTER)

bench-startup: .venv/dev.stamp .venv-peers/stamp
	$(BIN)/python -m benchmarks.startup

bench-memory: .venv/dev.stamp
	$(BIN)/python -m benchmarks.memory $(FILTER)

bench-stress: .venv/dev.stamp
	$(BIN)/python -m benchmarks.stress $(FILTER)

# A stamp marks a finished install, which is repeated only when its requirements change.
.venv/sklearn.stamp .venv/dev.stamp: .venv/%.stamp: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable ".[$*]"
	touch $@

.venv-peers/stamp .venv-adelie/stamp .venv-dask/stamp: .venv-%/stamp: benchmarks/requirements-%.txt
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) --requirement $<
	touch $@
