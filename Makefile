# `make pong` and `make test` set up .venv themselves, with the newest Python that they find.
PYTHON ?= $(shell python3 tools/newest_python.py)
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal
# These run a second time on an accelerator, if the JAX in .venv has one.
ON_DEVICE := tests/ops tests/networks tests/agents tests/experience \
	tests/training/test_recipes.py tests/training/test_pixels.py

.PHONY: pong test test-slow lint h100

pong: .venv/.all
	$(BIN)/distjax train quick --env Pong $(ARGS)

test: .venv/.dev
	$(PYTEST) -m "not slow" $(ARGS)
	@if $(BIN)/python -c 'import jax; exit(jax.default_backend() == "cpu")'; then \
		DISTJAX_TEST_ON_DEVICE=1 $(BIN)/pytest -q $(ON_DEVICE) $(ARGS); \
	fi

test-slow: .venv/.dev
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# XLA's CUDA compiler needs no card, but 5 GB of libraries, so it has an environment of its own.
h100: .venv-h100/.cuda
	JAX_PLATFORMS=cpu .venv-h100/bin/python -m benchmarks.h100 $(ARGS)

.venv-h100/.cuda: pyproject.toml constraints.txt
	"$(PYTHON)" -m venv .venv-h100
	.venv-h100/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e . 'jax[cuda12]' gymnax six
	touch $@

.venv/.all .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$*]'
	touch $@

$(BIN)/pip:
	@test -n "$(PYTHON)"
	"$(PYTHON)" -m venv .venv
