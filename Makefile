# Every target sets up what it needs in .venv. Only Python 3.11+ and make must be installed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
# Or each of the many processes that tests start would compile all its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo studio test lint bench

demo: .venv/.product
	$(BIN)/python examples/demo.py

studio: .venv/.product
	$(BIN)/stepgraph dev --config examples/langgraph.json

# Uses the Postgres, PgBouncer, Redis, Chromium and Node.js that are installed, and names the rest.
test: .venv/.development $(if $(shell command -v npm),tests/server/js/node_modules)
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.development
	$(BIN)/python -m benchmarks $(ARGS)

tests/server/js/node_modules: tests/server/js/package-lock.json
	npm --prefix tests/server/js ci --no-audit --no-fund

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.product: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --editable '.[server]' --constraint requirements-dev.txt
	touch $@

.venv/.development: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --requirement requirements-dev.txt
	touch $@ .venv/.product
