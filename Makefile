# Every target sets up what it needs in .venv. Only Python 3.11+ and make must be installed.
PYTHON ?= python3
NEWEST_PYTHON ?= $(PYTHON)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
# Or each of the many processes that tests start would compile all its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo studio test test-oldest test-newest lint bench

demo: .venv/.product
	$(BIN)/python examples/demo.py

studio: .venv/.product
	$(BIN)/stepgraph dev --config examples/langgraph.json

# Uses the Postgres, PgBouncer, Redis, Chromium and Node.js that are installed, and names the rest.
test: .venv/.development $(if $(shell command -v npm),tests/server/js/node_modules)
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

# A short test with the oldest version of each dependency that pyproject.toml allows.
test-oldest: | $(BIN)/uv
	$(call short_test,.venv/oldest,$(BIN)/python,lowest-direct)

# The same with the latest releases, on another Python: make test-newest NEWEST_PYTHON=python3.15
test-newest: | $(BIN)/uv
	$(call short_test,.venv/newest,$(NEWEST_PYTHON),highest)

# Takes the environment's folder, its Python, and how to choose versions. It installs no LangGraph,
# whose own requirements would raise the versions under test.
define short_test
$(BIN)/uv venv --quiet --clear --python $(2) $(1)
$(BIN)/uv pip install --quiet --python $(1) --resolution $(3) --editable '.[all]'
$(BIN)/uv pip install --quiet --python $(1) $(shell grep '^pytest' requirements-dev.txt)
$(1)/bin/pytest --quiet -p no:cacheprovider @tests/short_test.txt
endef

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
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
