PYTHON ?= python3
BIN := .venv/bin
# Two processes take whole files or classes in order, so the long ones in tests/end_to_end start first.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadscope --no-loadscope-reorder --durations 15

.PHONY: install quickstart test test-quick lint schema

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[demo,dev]'
	touch $@

quickstart: install
	$(BIN)/orchestrator run examples/quickstart.yaml

test: install
	$(PYTEST)

test-quick: install
	$(PYTEST) --ignore tests/end_to_end -m 'not slow'

schema: install
	$(BIN)/orchestrator schema > orchestrator/grid/grid.schema.json

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
