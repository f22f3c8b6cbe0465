# Needs only Python 3.10+ and make. Everything is installed under .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv

.PHONY: demo test test-slow bench equivalence laws interrupts fuzz mutate scoreboard lint format lock clean

demo: $(VENV)/ready
	@$(BIN)/accumulator fold docs/examples/weather.sse

test: $(VENV)/ready
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "not slow" $(PYTEST_FLAGS)

test-slow: $(VENV)/ready
	$(BIN)/pytest -q -m slow $(PYTEST_FLAGS)

bench: $(VENV)/ready
	@$(BIN)/python -m bench $(ONLY)

equivalence: $(VENV)/ready
	$(BIN)/accumulator equivalence

laws: $(VENV)/ready
	LAW_EXAMPLES=2000 $(BIN)/pytest -q -n auto tests/laws

interrupts: $(VENV)/ready
	CTRL_CS=2000 $(BIN)/pytest -q tests/history/test_durability.py -k ctrl_c

fuzz mutate: $(VENV)/ready
	$(UV) pip install -q --python $(BIN)/python --group $@
	$(BIN)/python -m tests.long.$@ $(ONLY)

scoreboard: $(VENV)/ready
	$(BIN)/python -m scoreboard docs

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/ready
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q uv==0.14.0

$(VENV)/ready: pyproject.toml requirements-dev.txt | $(UV)
	$(UV) pip install -q --compile-bytecode --python $(BIN)/python -r requirements-dev.txt -e .
	@touch $@

lock: | $(UV)
	$(UV) pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.10 \
		--no-header --no-annotate -o requirements-dev.txt

clean:
	rm -rf .venv .venv-* build dist
