PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# A file's tests share a service, so they stay together. In their own order, no long file is left to run alone at the end.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# Tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all soak lint install

demo: install
	$(BIN)/dpl demo

test: install
	$(PYTEST) -m "not slow"

test-all: install
	$(PYTEST) --durations 20

soak: install
	$(BIN)/python -m tests.soak $(SEED)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/pyvenv.cfg: .python-version
	@$(PYTHON) -V | grep -qF " $$(cat $<)." || { echo "Python $$(cat $<) is needed. Install it, or give its path: make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
