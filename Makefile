PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
NEED := scripts/need bwrap bubblewrap git git

.PHONY: setup demo test test-real lint schemas

setup: .venv/installed
	@$(NEED) || true

# Without the developers' tools, which the first run should not wait for.
demo: .venv/runnable
	@$(NEED) || true
	@$(BIN)/pairtrial demo

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Pairtrial needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/runnable: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/runnable

test: setup
	@$(NEED)
	$(BIN)/pytest -n auto

test-real: setup
	scripts/setup-real
	$(BIN)/pytest -m real -n 3 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: setup
	for kind in trial task ledger protocol; do $(BIN)/pairtrial schema $$kind > docs/schemas/$$kind.json; done
