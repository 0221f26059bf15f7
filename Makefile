PYTHON ?= python3
BIN := .venv/bin
# The version that the tests run on. Override it to get another build, such as TORCH="torch --index-url ...".
TORCH ?= torch==2.13.0
INSTALL ?= $(BIN)/pip install

.PHONY: install demo test test-oldest lint bench

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(INSTALL) --quiet --editable ".[serve,databases,cluster,molecules,dev]"
	touch $@

demo: install
	$(BIN)/medarbor demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests again, with each dependency at its floor. PyPI's build of PyTorch takes several gigabytes.
test-oldest: install
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip compile --quiet --python .venv-oldest --resolution lowest-direct \
		--extra serve --extra databases --extra cluster --extra molecules pyproject.toml --output-file .venv-oldest/floors.txt
	$(BIN)/uv pip install --quiet --python .venv-oldest --requirement .venv-oldest/floors.txt --editable ".[dev]"
	.venv-oldest/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks
