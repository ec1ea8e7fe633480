PYTHON ?= python3
BIN := .venv/bin
HELPERS := $(addprefix benchmarks/,documentation_images.py harness.py images.py rbm_reference.py synthetic.py tables.py)
SLOWEST := $(sort $(wildcard benchmarks/interfaces_*.py)) benchmarks/torch_shrinking.py
BENCHMARKS ?= $(filter-out $(HELPERS) $(SLOWEST),$(sort $(wildcard benchmarks/*.py))) $(SLOWEST)

.PHONY: demo test lint docs bench

demo: .venv/base
	$(BIN)/secateur demo

test: .venv/dev
	$(BIN)/pytest -n 2

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/python docs/generate_api.py

# The two OpenBLAS settings, if set, would slow NumPy for Secateur and its peers alike.
bench: export OPTBINNING_PYTHON = $(CURDIR)/.venv/optbinning/bin/python
bench: .venv/bench .venv/optbinning
	@for script in $(BENCHMARKS); do \
		printf '\n## %s\n' $$script; \
		env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python $$script $(ARGUMENTS) \
			|| failed="$$failed $$script"; \
	done; \
	[ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dask,onnx,torch]' --group dev
	touch $@

# learnergy's scikit-image has no wheel for Python 3.15, and its RBM does not import it.
.venv/bench: .venv/dev
	$(BIN)/pip install --quiet --group bench
	$(BIN)/pip install --quiet --no-deps 'learnergy>=2.0.2'
	touch $@

.venv/optbinning: | $(BIN)/python
	.ci/make-python314-environment $@ optbinning
