PYTHON ?= python3
BIN := .venv/bin
# Two processes take whole files or classes in order, so the long ones in tests/end_to_end start first.
SHARED := --numprocesses 2 --dist loadscope --no-loadscope-reorder --durations 15
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest $(SHARED)
QUICK := --ignore tests/end_to_end -m 'not slow'

.PHONY: install quickstart test test-quick test-transformers4 gpu-check lint docs schema

install: .venv/installed

# TextAttack comes last and alone, because it asks for flair, and flair for transformers 4.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	grep -v '^textattack==' constraints.txt | $(BIN)/pip install --quiet --requirement /dev/stdin
	$(BIN)/pip install --quiet --no-deps --constraint constraints.txt textattack --editable .
	touch $@

quickstart: install
	$(BIN)/orchestrator run examples/quickstart.yaml

test: install
	$(PYTEST)

test-quick: install
	$(PYTEST) $(QUICK)

# What a plain `pip install` gets, in an environment that borrows everything else from .venv.
# The pytest plug-in that .venv's huggingface-hub declares is not in the older one.
test-transformers4: install
	$(PYTHON) -m venv --without-pip .venv4
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
	  > "$$(echo .venv4/lib/*/site-packages)/borrowed.pth"
	.venv4/bin/python -m pip install --quiet --no-warn-conflicts transformers==4.57.6 huggingface-hub==0.36.2 \
	  tokenizers==0.22.2 datasets==5.0.1
	OMP_NUM_THREADS=1 .venv4/bin/python -m pytest -p no:huggingface_hub $(SHARED) $(QUICK)

# Needs only torch, transformers, peft and pydantic, so it does not install.
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check

# Fails on a broken link, or a page that mkdocs.yml does not list.
docs: install
	$(BIN)/mkdocs build --quiet

schema: install
	$(BIN)/orchestrator schema > orchestrator/grid/grid.schema.json

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
