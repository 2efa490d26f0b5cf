PYTHON ?= python3
VENV ?= .venv
OUT ?= runs/quickstart
BIN := $(VENV)/bin

.PHONY: quickstart test test-cuda benchmark lint opengl

quickstart: opengl
	$(BIN)/invar quickstart --out "$(OUT)"

test: $(VENV)/.dev opengl
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

test-cuda: $(VENV)/.dev opengl
	INVAR_REQUIRE_CUDA=1 $(BIN)/python -m pytest -m cuda $(ARGS)

benchmark: $(VENV)/.dev opengl
	$(BIN)/python benchmarks/training.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

opengl: $(VENV)/.all
	@$(BIN)/python -m invar.sim.install_gl

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "invar needs Python 3.11 or later. Run: make PYTHON=python3.11 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.all $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable '.[$*]'
	@touch $@
