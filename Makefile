PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
# Without cached bytecode, each process that a test or a benchmark starts compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: models test lint generate benchmarks

# Install onnxforge into .venv, and build a folder of models with it.
models: .venv/.core
	$(BIN)/onnxforge build 'basic/*' 'weights/*' 'invalid/*' -o models

test: .venv/.dev
	$(BIN)/pytest -q -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m scripts.generate --check

generate: .venv/.dev
	$(BIN)/python -m scripts.generate

benchmarks: .venv/.dev .venv-transformers4/.ready .venv-mobius/.ready
	$(BIN)/pip install -q --no-deps opencv-python-headless scikit-image
	ONNXFORGE_MOBIUS_PYTHON=$(CURDIR)/.venv-mobius/bin/python \
	ONNXFORGE_OPTIMUM_PYTHON=$(CURDIR)/.venv-transformers4/bin/python $(BIN)/python -m benchmarks --write

.venv/.core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[runtime]'
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# timm asks for torchvision, which does not load beside this torch. tests/parity stands in for it.
NO_DEPS_4 := timm==1.0.32

# The environments that hold torch, one for each file .ci/transformers*.txt.
.venv-transformers%/.ready: .ci/transformers%.txt pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q torch==2.13.0
	$(@D)/bin/pip install -q -r $< -e '.[runtime]'
	$(if $(NO_DEPS_$*),$(@D)/bin/pip install -q --no-deps $(NO_DEPS_$*))
	touch $@

# A peer in the benchmarks. It finds torch and transformers in the other environment.
SITE_PACKAGES := -c 'import site; print(site.getsitepackages()[0])'
.venv-mobius/.ready: .venv-transformers5/.ready
	$(PYTHON) -m venv $(@D)
	$(<D)/bin/python $(SITE_PACKAGES) > "$$($(@D)/bin/python $(SITE_PACKAGES))/torch.pth"
	$(@D)/bin/pip install -q mobius-onnx==0.1.0
	touch $@
