PYTHON ?= python3
BIN := .venv/bin
DATA := $(or $(EMBEDSTORE_DATA),../shared/data)
BENCHMARKS := encoders job pca judges_trial default_judge fast_judge shipped_judges cholesky reading shards scoring captioners store store_growth search duplicates batches pca_eigen pca_tokens judges_scale judges_linear judges_stores audit references curating review serving
# One thread each, or the two workers fight over the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

.PHONY: demo test quick lint real-stores benchmark benchmark-gpu faults shipped-judge reference

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[embed,dask,remote,skip-gram,dev]"
	touch $@

demo: .venv/installed
	$(BIN)/embedstore demo

test: .venv/installed
	$(PYTEST) --doctest-modules tests embedstore judges

quick: .venv/installed
	$(PYTEST) -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

real-stores: .venv/installed
	$(BIN)/embedstore embed $(DATA)/coco/pairs-7000.csv --images $(DATA)/coco/images -o stores/coco.zarr \
		-f static-disjoint -f contextual-disjoint -f bert-mean -f style
	$(BIN)/embedstore embed $(DATA)/turing/captions.csv -o stores/turing.zarr -f bert -f bert-mean -f style

benchmark: real-stores
	$(BIN)/python -m pip install --quiet --editable ".[benchmark]"
	for name in $(BENCHMARKS); do $(BIN)/python -m tests.benchmarks.$$name || exit; done
	$(BIN)/python -m tests.benchmarks.host ngrams
	$(BIN)/python -m tests.benchmarks.host photos stores/photos
	$(BIN)/python -m tests.benchmarks.store_import stores/import

benchmark-gpu: .venv/installed
	$(BIN)/python -m tests.benchmarks.gpu $(ARGS)

faults: .venv/installed
	EMBEDSTORE_KILLS=100 EMBEDSTORE_FAULTS=200 $(BIN)/pytest -q tests/job/test_faults.py tests/store/test_damage.py tests/store/test_repairing.py

shipped-judge: .venv/installed
	$(BIN)/python -m tools.shipped.rebuild $(DATA) stores/shipped

reference: .venv/installed
	$(BIN)/python -m tests.reference
