PYTHON ?= python3
VENV ?= .venv
OUT ?= runs/quickstart
LEROBOT_PYTHON ?= python3.12
LEROBOT_VENV ?= .venv-lerobot
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: install quickstart test test-fast test-cuda test-lerobot benchmark lint opengl

install: opengl

quickstart: opengl
	$(BIN)/invar quickstart --out "$(OUT)"

test: $(VENV)/.dev opengl
	$(PYTEST) $(ARGS)

test-fast: $(VENV)/.dev opengl
	$(PYTEST) -m "not slow" $(ARGS)

test-cuda: $(VENV)/.dev opengl
	INVAR_REQUIRE_CUDA=1 $(BIN)/python -m pytest -m cuda $(ARGS)

test-lerobot: $(LEROBOT_VENV)/.installed
	$(LEROBOT_VENV)/bin/python .ci/install_gl.py
	$(LEROBOT_VENV)/bin/python -m pytest integrations/lerobot/tests $(ARGS)

benchmark: $(VENV)/.dev opengl
	$(BIN)/python benchmarks/training.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

opengl: $(VENV)/.all
	@$(BIN)/python .ci/install_gl.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "invar needs Python 3.11 or later. Run: make PYTHON=python3.11 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.all $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable '.[$*]'
	@# Its models are all that the tests use, and one of its dependencies needs a compiler.
	$(if $(filter dev,$*),$(BIN)/python -m pip install --no-deps robomimic==0.3.0)
	@touch $@

$(LEROBOT_VENV)/.installed: pyproject.toml integrations/lerobot/pyproject.toml
	$(LEROBOT_PYTHON) -m venv $(LEROBOT_VENV)
	$(LEROBOT_VENV)/bin/python -m pip install --editable '.[tasks,eval]' \
		--editable integrations/lerobot 'lerobot[training]' pytest
	@touch $@
