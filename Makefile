# Every target works from a fresh clone, and installs what it needs into .venv or .venv-site.
PYTHON ?= python3
# For a smaller download without CUDA: make TORCH="torch --index-url https://download.pytorch.org/whl/cpu" ...
TORCH ?= torch
PORT ?= 8000

BIN := .venv/bin
PEERS := FLWR_TELEMETRY_ENABLED=0 .venv-peers/bin/python
PIP := -m pip install --quiet --constraint constraints.txt

.PHONY: help book serve run test lint test-models test-colab test-peers bench constraints
help:
	@echo "make book | serve | run CHAPTER=NAME [ARGS=...] | test | test-models | test-colab | test-peers | bench"

define environment
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
endef

.venv-site/installed: pyproject.toml constraints.txt
	$(environment)
	.venv-site/bin/python $(PIP) --group site
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(environment)
	$(BIN)/python $(PIP) $(TORCH)
	$(BIN)/python $(PIP) --editable ".[all]"
	touch $@

.venv/test-installed: .venv/installed
	$(BIN)/python $(PIP) --group test
	touch $@

# Packages that we compare with, whose pins fight the project's. This environment sees .venv's packages behind its own.
# What is timed needs none of torchattacks' dependencies, and fpsample needs only NumPy.
.venv-peers/installed: .venv/test-installed
	$(environment)
	.venv-peers/bin/python -m pip install --quiet --no-deps torchattacks fpsample
	$(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> "$$(.venv-peers/bin/python -c 'import site; print(site.getsitepackages()[0])')/project.pth"
	.venv-peers/bin/python -m pip install --quiet --no-warn-conflicts flwr==1.42.0 lm-eval==0.4.13 trl==1.21.0 \
		taichi==1.7.4 warp-lang==1.20.1
	touch $@

book: .venv-site/installed
	.venv-site/bin/jupyter-book build . --all --warningiserror --keep-going --quiet
	@echo "Open $(CURDIR)/_build/html/index.html, or run: make serve"

serve: book
	.venv-site/bin/python -m http.server $(PORT) --bind 127.0.0.1 --directory _build/html

run: $(if $(CHAPTER),.venv/installed)
	$(if $(CHAPTER),,$(error Name a chapter, as in: make run CHAPTER=weightwatch))
	$(BIN)/iclr26 run $(CHAPTER) $(ARGS)

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest $(ARGS)

test-models: .venv/test-installed
	$(BIN)/pytest -m models $(ARGS)

test-colab: .venv/test-installed
	$(BIN)/pytest -m colab $(ARGS)

test-peers: .venv-peers/installed
	$(PEERS) -m pytest -m peers $(ARGS)

bench: .venv-peers/installed
	$(PEERS) -m benchmarks $(ARGS)

# Pin whatever .venv now holds. torch's local version label (+cpu) is dropped, so that either build will do.
constraints:
	(echo "# The development environment, written by: make constraints"; \
	 $(BIN)/python -m pip freeze --exclude-editable | sed -E 's/\+[a-z0-9]+$$//') > constraints.txt
