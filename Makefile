PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs installs benchmark

demo: .venv/.installed
	$(BIN)/cotd demo

test: lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed-dev
	$(BIN)/mkdocs build --strict

installs:
	PYTHON=$(PYTHON) .ci/installs

benchmark: .venv/.installed .venv/aeon .venv/scikit-survival
	$(BIN)/pip install --quiet -e ".[benchmark]"
	AEON_PYTHON=.venv/aeon/bin/python SURVIVAL_PYTHON=.venv/scikit-survival/bin/python \
		$(BIN)/python benchmarks/run.py $(TABLES)

# These peers cap the versions of NumPy or scikit-learn, so each gets an environment of its own.
.venv/aeon .venv/scikit-survival:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet $(@F) || (rm -r $@ && false)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@
