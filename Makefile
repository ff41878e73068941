PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Under PYTHONDONTWRITEBYTECODE, every Ray worker would otherwise compile the source again.
COMPILE := $(BIN)/python -m compileall -q bte pipelines schemas storage

.PHONY: demo test soak check benchmark

demo: $(VENV)/.installed
	$(BIN)/bte run demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

soak: $(VENV)/.installed-dev
	$(BIN)/pytest -m soak

check: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.12 check --error-on-warnings

benchmark: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.collect
	$(BIN)/python -m benchmarks.overcooked
	$(BIN)/python -m benchmarks.python_games
	$(BIN)/python -m benchmarks.preset demo
	$(BIN)/python -m benchmarks.preset coord_ring
	$(BIN)/python -m benchmarks.preset boxnet
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.parallel
	$(BIN)/python -m benchmarks.scale_out
	$(BIN)/python -m benchmarks.release
	$(BIN)/python -m benchmarks.device
	$(BIN)/python -m benchmarks.importing
	$(BIN)/python -m benchmarks.exchange
	$(BIN)/python -m benchmarks.learning
	$(BIN)/python -m benchmarks.known_answers
	$(BIN)/python -m benchmarks.calibration
	$(BIN)/python -m benchmarks.planted
	$(BIN)/python -m benchmarks.maps demo
	$(BIN)/python -m benchmarks.maps coord_ring
	$(BIN)/python -m benchmarks.maps lbf_7x7

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	$(COMPILE)
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt tests/requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]' -r tests/requirements.txt
	$(COMPILE)
	touch $@ $(VENV)/.installed
