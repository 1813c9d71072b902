PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
LAUNCHER_TESTS := test-commands test-containers test-kubernetes test-slurm test-ssh
# These check no latency, so they may share the cores with each other.
UNTIMED_TESTS := $(wildcard tests/real/test_*page*.py) tests/real/test_chart_cache.py tests/real/test_install.py \
	tests/real/test_sanitized_loop.py

# The tests start hundreds of processes, and each would compile again what has been edited.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: docs demo test test-real lint bench pins $(LAUNCHER_TESTS)

demo: $(READY)
	$(BIN)/tokendyno demo

# Most tests wait on sockets, so more of them run at once than there are cores.
test: $(READY)
	$(BIN)/pytest -n 4 --dist worksteal --ignore tests/real --ignore tests/engines --ignore tests/launchers

# Chromium, LoadGen, Ray, studies, the wheel and the engines run apart, so as not to take the cores from tests that time sockets.
test-real: $(READY)
	TOKENDYNO_COMPILED_LOOP=0 $(BIN)/pytest -n 4 --dist worksteal tests/wire --ignore tests/wire/test_compiled_loop.py
	$(BIN)/python tests/engines/install.py
	$(BIN)/pytest -n 2 --dist loadfile $(UNTIMED_TESTS)
	$(BIN)/pytest tests/real $(addprefix --ignore ,$(UNTIMED_TESTS))
	tests/engines/isolated $(BIN)/pytest tests/engines
	$(MAKE) --jobs --output-sync $(LAUNCHER_TESTS)

# These mostly wait for daemons, so they run side by side, each in namespaces of its own.
$(LAUNCHER_TESTS): test-%: $(READY)
	tests/engines/isolated $(BIN)/pytest tests/launchers/test_*$**.py

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Rewrites the flags page, and the output in the guides.
docs: $(READY)
	$(BIN)/python docs/update.py

bench: $(READY)
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/apis.py
	$(BIN)/python benchmarks/limits.py
	$(BIN)/python benchmarks/coordinator.py
	$(BIN)/python benchmarks/long_points.py
	$(BIN)/python benchmarks/traffic.py
	$(BIN)/python benchmarks/agents.py
	$(BIN)/python benchmarks/images.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/tune.py
	$(BIN)/python benchmarks/gate.py
	$(BIN)/python benchmarks/loadgen.py
	$(BIN)/python benchmarks/engine_model.py
	$(BIN)/python benchmarks/planner.py
	$(BIN)/python benchmarks/open_loop.py
	$(BIN)/python benchmarks/history.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/reports.py
	tests/engines/isolated $(BIN)/python benchmarks/launchers.py

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements-dev.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# Installing compiles the read loop.
$(READY): pyproject.toml requirements-dev.txt hatch_build.py src/tokendyno/wire/_compiled_loop.c | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements-dev.txt \
		--reinstall-package tokendyno -e .
	$(BIN)/python -m compileall -q src
	touch $@
