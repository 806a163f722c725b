PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-oldest lint test-cuda gpu docs

demo: .venv/installed
	$(BIN)/python examples/demo.py

# The second pass runs the CUDA tests on a stand-in for a GPU, but for one that is too long for it.
test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal
	$(BIN)/pytest -q -n 2 --dist worksteal -p tests.fake_cuda.plugin -m cuda -k "not bf16_follows"

# With each dependency at the lower bound that pyproject.toml declares, and the newest transformers
# that accepts them. That version cannot build a ModernBERT without local layers, which two tests do.
LOWER_BOUNDS = $(shell sed -n '/^dependencies/,/^.project.scripts/p' pyproject.toml | grep -oE '[a-z0-9._-]+>=[0-9.]+')
test-oldest:
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/pip install -q -e . $(subst >=,==,$(LOWER_BOUNDS)) transformers==5.12.1 \
		$(shell grep -E '^(build|hypothesis|pytest|scikit|scipy|sentence|seqeval)' requirements-dev.txt)
	.venv/oldest/bin/pytest -q -n 2 --dist worksteal $(TESTS) \
		-k "not modernbert-changes16 and not settings5-modernbert"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Uses the Python that is active, since a GPU machine has its own build of torch.
test-cuda:
	$(PYTHON) -m pytest -q -m cuda

gpu:
	$(PYTHON) -m uer check-device

docs: .venv/installed
	$(BIN)/python docs/flags.py > docs/flags.md

.venv/installed: requirements.txt pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@
