PYTHON ?= python$(shell cat .python-version)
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

.venv/pyvenv.cfg: .python-version
	@$(PYTHON) -V | grep -qF " $$(cat $<)." || { echo "Python $$(cat $<) is needed. Install it, or give its path: make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
