PYTHON ?= python3
VENV ?= .venv
OUT ?= runs/quickstart
LEROBOT_PYTHON ?= python3.12
LEROBOT_VENV ?= .venv-lerobot
SIMS ?= robosuite gymnasium_robotics gym_aloha
SIMS_DIR ?= .venv-sims
OLDEST_MUJOCO := mujoco==3.3.0
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: install dev gpu-check quickstart test test-fast test-cuda test-lerobot test-robotics test-sims benchmark lint opengl compiler

install: opengl

dev: $(VENV)/.dev opengl

quickstart: opengl
	$(BIN)/invar quickstart --out "$(OUT)"

test: $(VENV)/.dev opengl compiler
	$(PYTEST) $(ARGS)

test-fast: $(VENV)/.dev opengl compiler
	$(PYTEST) -m "not slow" $(ARGS)

test-cuda: $(VENV)/.dev opengl
	INVAR_REQUIRE_CUDA=1 $(BIN)/python -m pytest -m cuda $(ARGS)

test-lerobot: $(LEROBOT_VENV)/.installed
	$(LEROBOT_VENV)/bin/python .ci/install_gl.py
	$(LEROBOT_VENV)/bin/python -m pytest integrations/lerobot/tests $(ARGS)

test-robotics: $(VENV)/oldest-mujoco/.installed opengl
	PYTHONPATH=$(abspath $(VENV))/oldest-mujoco INVAR_REQUIRE_SIMULATOR=gymnasium_robotics \
		$(PYTEST) tests/simulators -k "fetch or maze or test_wrapper" $(ARGS)

test-sims: $(SIMS:%=$(SIMS_DIR)/%/.installed)
	for sim in $(SIMS); do \
		$(SIMS_DIR)/$$sim/bin/python .ci/install_gl.py && \
		INVAR_REQUIRE_SIMULATOR=$$sim $(SIMS_DIR)/$$sim/bin/python -m pytest tests/simulators $(ARGS) \
		|| exit 1; \
	done

# A compute node may have no network, so this installs nothing. Run `make dev` first, or activate
# an environment that has invar's dev extra.
gpu-check:
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py $(ARGS)

benchmark: $(VENV)/.dev opengl
	$(BIN)/python benchmarks/training.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

opengl: $(VENV)/.all
	@$(BIN)/python .ci/install_gl.py

compiler: $(VENV)/.dev
	@.ci/install_compiler $(BIN)/python

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "invar needs Python 3.11 or later. Run: make PYTHON=python3.11 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.all $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable '.[$*]'
	@# Its models are all that the tests use, and one of its dependencies needs a compiler.
	$(if $(filter dev,$*),$(BIN)/python -m pip install --no-deps robomimic==0.3.0)
	@# Its files hold the Panda and other arms. Its dependencies would downgrade MuJoCo and mink.
	$(if $(filter dev,$*),$(BIN)/python -m pip install --no-deps robosuite==1.5.2)
	@touch $@

$(LEROBOT_VENV)/.installed: pyproject.toml integrations/lerobot/pyproject.toml
	$(LEROBOT_PYTHON) -m venv $(LEROBOT_VENV)
	$(LEROBOT_VENV)/bin/python -m pip install --editable '.[tasks,eval]' \
		--editable integrations/lerobot 'lerobot[training]' pytest
	@touch $@

# It stands in front of the environment's own MuJoCo, which saves installing torch again.
$(VENV)/oldest-mujoco/.installed: $(VENV)/.dev
	$(BIN)/python -m pip install --upgrade --no-deps --target $(@D) $(OLDEST_MUJOCO) etils
	@touch $@

$(SIMS_DIR)/robosuite/.installed: PINS = $(OLDEST_MUJOCO)
# gymnasium-robotics 1.4.2 cannot make its Fetch environments on later versions.
$(SIMS_DIR)/gymnasium_robotics/.installed: PINS = 'mujoco<3.12'

# The simulator is installed first, as a user's is, and installing invar must change none of it.
$(SIMS_DIR)/%/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install $* $(PINS)
	$(@D)/bin/python -m pip freeze > $(@D)/before.txt
	$(@D)/bin/python -m pip install --editable '.[sim,train,eval]' hypothesis imageio pytest
	$(@D)/bin/python -m pip freeze > $(@D)/after.txt
	! grep -vxFf $(@D)/after.txt $(@D)/before.txt | grep -iE '^(mujoco|mink|numpy|gym|dm.control|robosuite)'
	@touch $@
