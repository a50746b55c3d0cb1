PYTHON ?= python3
VENV := .venv
EXTRAS := torch,tfp,pyro,tables,anndata,dev,docs
READY := $(VENV)/.installed
ACTIVATE := . $(VENV)/bin/activate &&
PYTEST := $(ACTIVATE) pytest --numprocesses 2 --dist loadgroup

.PHONY: run test test-slow test-slurm test-wheel test-conda lint docs bench install install-tfp-cuda

run: $(READY)
	$(ACTIVATE) snakemake --cores all

test: $(READY)
	$(PYTEST) -m "not (slow or slurm or wheel or conda)"

test-slow: $(READY)
	$(PYTEST) -m slow

# Its tests mostly wait, so there are more workers than cores.
test-slurm: $(READY)
	$(ACTIVATE) tests/slurm/with-slurm pytest --numprocesses 4 --dist loadgroup tests/slurm

test-wheel test-conda: test-%: $(READY)
	$(ACTIVATE) pytest tests/install -m $*

lint: $(READY)
	$(ACTIVATE) ruff check .
	$(ACTIVATE) ruff format --check .
	$(ACTIVATE) mypy
	$(ACTIVATE) lint-imports
	$(ACTIVATE) snakefmt --check Snakefile workflow
	$(ACTIVATE) snakemake --lint

docs: $(READY)
	$(ACTIVATE) mkdocs build
	@echo "Open site/index.html"

bench: $(READY)
	$(ACTIVATE) python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(ACTIVATE) python -m benchmarks

install: $(READY)

# TensorFlow's CUDA libraries would overwrite PyTorch's, so they get an environment of their own.
install-tfp-cuda:
	$(MAKE) install VENV=.venv-tfp-cuda EXTRAS=tfp-cuda

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 14) else "make needs Python 3.11, 3.12 or 3.13: try make PYTHON=python3.11. README.md says what runs on others")'
	$(PYTHON) -m venv $(VENV)
	$(ACTIVATE) python -m pip install --constraint constraints.txt --editable '.[$(EXTRAS)]'
	$(ACTIVATE) python -m compileall -q src # as pip does for an install that is not editable
	touch $@
