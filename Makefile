# `make demo`, `make test`, `make docs` and `make benchmarks` each install what they need in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test check docs benchmarks

demo: $(VENV)/.plot
	$(BIN)/python examples/demo.py build/demo

test: $(VENV)/.test
	$(MAKE) check

check:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -W --keep-going -q docs build/docs

benchmarks: $(VENV)/.test
	$(BIN)/pip install -q tensordev reservoirpy $(if $(DATA),aeon)
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plot $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	touch $@

# PyTorch comes first and pinned, so that an index with a CPU build can supply it. iisignature
# builds against the NumPy that is already there.
$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e '.[test]' setuptools wheel
	$(BIN)/pip install -q --no-build-isolation iisignature || echo "no iisignature: its tests will be skipped"
	touch $@
