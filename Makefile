PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all soak lint install

demo: install
	$(BIN)/dpl demo

test: install
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile

# The quick tests go first, so that most failures show early.
test-all: test
	$(BIN)/pytest -m slow

soak: install
	$(BIN)/python -m tests.soak $(SEED)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
