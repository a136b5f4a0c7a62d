PYTHON ?= python3
BIN := .venv/bin

.PHONY: install quickstart test lint schema

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[demo,dev]'
	touch $@

quickstart: install
	$(BIN)/orchestrator run examples/quickstart.yaml

test: install
	$(BIN)/pytest

schema: install
	$(BIN)/orchestrator schema > orchestrator/grid/grid.schema.json

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
