PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-full-size test-slow test-notebooks lint bench acceptance

demo: .venv/ready
	$(BIN)/egojax demo

test: .venv/dev-ready
	$(BIN)/pytest -m "not full_size and not slow and not notebooks and not acceptance"

test-full-size: .venv/dev-ready
	$(BIN)/pytest -m full_size

test-slow: .venv/dev-ready
	$(BIN)/pytest -m "slow and not acceptance"

test-notebooks: .venv/dev-ready
	$(BIN)/pytest -m notebooks

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/torch-ready
	$(BIN)/python -m benchmarks $(ARGS)

acceptance: .venv/torch-ready
	$(BIN)/pytest -m acceptance -s $(ARGS)

.venv/ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"egojax needs Python 3.11 or later; run make with PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev-ready: .venv/ready
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/torch-ready: .venv/dev-ready
	$(BIN)/pip install --quiet torch==2.13.0 transformers onnxruntime onnxscript
	touch $@
