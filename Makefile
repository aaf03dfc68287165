# Each target sets up .venv by itself.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
READY := .venv/.ready
BUILD_INPUTS = pyproject.toml constraints.txt CMakeLists.txt $(shell find csrc src/opweld/include/opweld -type f)
CXX_FILES = $(shell find csrc src tests examples benchmarks -type f \( -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh' \))

.PHONY: demo test lint format bench clean

demo: $(INSTALLED)
	$(BIN)/opweld demo $(SCAN) $(ARGS)

# Two workers with two threads each share the cores, so idle threads must sleep rather than spin.
# Calls are tested once more with the shortcut past torch's dispatcher closed.
test: lint
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile $(ARGS)
	OMP_WAIT_POLICY=passive OPWELD_SHORTCUT=0 $(BIN)/pytest -n 2 --dist loadfile tests/dispatch -k "not (stand_in_or_is_named or inductor or fork_and_spawn)" $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@echo clang-format; $(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@echo clang-format; $(BIN)/clang-format -i $(CXX_FILES)

bench: $(READY)
	$(BIN)/opweld bench $(ARGS)

clean:
	rm -rf .venv build dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The demo does without the tools of development.
$(INSTALLED): EXTRAS := clouds,cpu,plot
$(READY): EXTRAS := dev
$(INSTALLED) $(READY): $(BUILD_INPUTS) | $(BIN)/python
	@echo "Installing into .venv and compiling the runtime; this takes a few minutes."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $(INSTALLED) $@
