PYTHON ?= python3
BIN := .venv/bin
NEED := scripts/need bwrap bubblewrap git git
# Tests spend about half their time waiting, so each core takes two workers.
WORKERS ?= $(shell cores=$$(nproc); echo $$((cores < 4 ? 2 * cores : 8)))
PYTEST = $(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder
# Each worker imports every test file that it is given, which takes longer than most tests.
files_marked = $(shell grep -rlE --include='test_*.py' 'mark\.($(1))' tests | sort)

.PHONY: setup setup-real demo test test-real test-long lint schemas api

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
	scripts/install --editable .
	@$(BIN)/python scripts/precompile.py
	@touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	scripts/install --editable '.[dev]'
	@$(BIN)/python scripts/precompile.py pytest hypothesis
	@touch $@ .venv/runnable

test: setup
	@$(NEED)
	$(PYTEST)

setup-real: setup
	scripts/setup-real

test-real: setup-real
	$(PYTEST) -m '(real or slow) and not long' $(call files_marked,real|slow)

test-long: setup-real
	$(PYTEST) -m long $(call files_marked,long)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: setup
	for kind in trial task ledger protocol; do $(BIN)/pairtrial schema $$kind > docs/schemas/$$kind.json; done

api: .venv/installed
	$(BIN)/python scripts/api_page.py > docs/api.md
