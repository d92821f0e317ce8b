# Each target makes the virtual environment and installs what it needs, so any works in a fresh clone.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# optimum pins an older transformers, so onnxruntime's callers have an environment of their own.
CALLERS := $(VENV)/callers
INSTALL := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest -n 2

# The path reaches the demo through the environment, so that make and the shell leave it as typed.
override MODEL := $(value MODEL)
export MODEL

.PHONY: demo test test-slow test-models test-callers test-gpu test-card fuzz lint bench bench-callers bench-gpu
.NOTPARALLEL:

# make demo MODEL=path/to/model.onnx
demo: $(VENV)/.base
	$(BIN)/python examples/demo.py $(if $(MODEL),-- "$$MODEL")

test: $(VENV)/.test
	$(PYTEST) -rsfE -m "not slow and not models"

# The longest tests are neighbours, so one worker is dealt them all unless the other may take some.
test-slow: $(VENV)/.test $(VENV)/.browser
	$(PYTEST) --dist worksteal -m "slow and not models and not gpu"

test-models: $(VENV)/.test $(VENV)/.bench $(VENV)/.libraries
	$(PYTEST) -m "models and not gpu"

test-callers: $(CALLERS)/.installed
	$(CALLERS)/bin/python -m pytest -n 2 --dist loadgroup tests/callers

# Needs an OpenCL driver, oclgrind, chromium and a C++ compiler. CUDA runs on a mock driver.
test-gpu: $(VENV)/.test $(VENV)/.browser $(VENV)/.bench $(VENV)/.cuda $(VENV)/.opencl
	$(PYTEST) -m gpu --forbid-skips

# The same CUDA tests on an NVIDIA card, compute-sanitizer and the benchmarks. Where the packages
# are present, `python -m benchmarks.card` does that and installs nothing.
test-card: $(VENV)/.test $(VENV)/.bench $(VENV)/.cuda
	$(BIN)/python -m benchmarks.card $(ARGS)

# make fuzz ARGS="1000 2000 --asan"
fuzz: $(VENV)/.test
	PYTHONPATH=tests $(BIN)/python -m support.fuzz $(or $(ARGS),0 500)

lint: $(VENV)/.test $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ARGS="speed minilm:1x128 --quick"
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(or $(ARGS),speed)

# make bench-callers ARGS="forests boosted"
bench-callers: $(CALLERS)/.installed
	$(CALLERS)/bin/python -m benchmarks.$(or $(ARGS),libraries)

# On an NVIDIA card: make bench-gpu ARGS="masked_softmax psum"
bench-gpu: $(VENV)/.bench $(VENV)/.cuda
	$(BIN)/python -m benchmarks.gpu $(ARGS)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test $(VENV)/.dev $(VENV)/.browser $(VENV)/.libraries $(VENV)/.cuda $(VENV)/.opencl: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) --editable ".[$*]"
	touch $@

# torch comes first and pinned, or the extra would pull in the newest release.
$(VENV)/.bench: $(VENV)/.base
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable ".[bench]"
	$(BIN)/python -m pip uninstall --quiet --yes openvino-telemetry
	touch $@

$(CALLERS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(CALLERS)
	$(CALLERS)/bin/python -m pip install --quiet --no-compile torch==2.13.0
	$(CALLERS)/bin/python -m pip install --quiet --no-compile --editable ".[callers]"
	touch $@
