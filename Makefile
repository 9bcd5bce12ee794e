PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-full-size test-slow test-notebooks test-onnx lint bench acceptance

demo: .venv/ready
	$(BIN)/egojax demo

test: .venv/dev-ready
	$(BIN)/pytest -m "not full_size and not slow and not notebooks and not onnx and not acceptance"

test-full-size: .venv/dev-ready
	$(BIN)/pytest -m full_size

test-slow: .venv/dev-ready
	$(BIN)/pytest -m "slow and not acceptance"

test-notebooks: .venv/dev-ready
	$(BIN)/pytest -m notebooks

test-onnx: .venv/onnx/ready
	.venv/onnx/bin/python -m pytest tests/inference/test_onnx.py tests/weights/test_storage.py tests/formats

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

# The converter needs an older Orbax, so it gets a layer of its own over the other packages.
.venv/onnx/ready: .venv/dev-ready
	$(BIN)/python -m venv .venv/onnx
	echo $(CURDIR)/.venv/lib/python3*/site-packages > $$(echo .venv/onnx/lib/python3*/site-packages)/shared.pth
	.venv/onnx/bin/pip install --quiet --editable '.[onnx]'
	touch $@

.venv/torch-ready: .venv/dev-ready
	$(BIN)/pip install --quiet torch==2.13.0 transformers onnxruntime onnxscript
	touch $@
