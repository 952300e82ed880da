PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadgroup
WITH_TL3 := PYTHONPATH=$(abspath $(VENV))/transformer-lens-3
# Modules are compiled as they are first used. Without that cache, every start takes thrice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-quick test-hooked lint docs

run: $(VENV)/.package
	$(BIN)/python run_all.py --model gpt2 --quick

test: $(VENV)/.tools
	$(PYTEST)

# Without real models, whole runs and the other tests that tests/conftest.py marks as slow.
test-quick: $(VENV)/.tools
	$(PYTEST) -m "not slow"

# On TransformerLens 3.9: the tests of its HookedTransformer, and of its bridges against transformers.
test-hooked: $(VENV)/.tools $(VENV)/.transformer-lens-3
	$(WITH_TL3) $(BIN)/python -c "from transformer_lens import HookedTransformer"
	$(WITH_TL3) OMP_NUM_THREADS=1 $(BIN)/python -m pytest tests/model \
		-k "hooked or test_wrappers or two_way or ready_made_bridge"

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site: open site/index.html.
docs: $(VENV)/.tools
	$(BIN)/mkdocs build --strict

$(VENV)/.package: pyproject.toml constraints.txt
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'weber_mi needs Python 3.11 or newer: make PYTHON=python3.11')"
	$(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV). The first time takes a few minutes."
	$(INSTALL) --editable .
	touch $@

# The tests read the makers' tokenizers out of these wheels, which are not installed.
$(VENV)/.tools: $(VENV)/.package
	$(INSTALL) --editable ".[test,lint,docs]"
	$(BIN)/python -m pip download --quiet --no-deps --dest $(VENV)/tokenizer-wheels \
		llama-models==0.3.0 mistral-common==1.13.1 qwen-agent==0.0.34
	touch $@

$(VENV)/.transformer-lens-3: $(VENV)/.package
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/transformer-lens-3 \
		transformer-lens==3.9.0 better-abc==0.0.3
	touch $@
