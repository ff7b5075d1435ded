PYTHON ?= python$(shell cat .python-version)
LABEL_PYTHON ?= python3.12
VENV ?= .venv
LABEL_ENV ?= .venv-label
LABEL_APP ?= label-app
PORT ?= 8000
BIN := $(VENV)/bin
NAMES := $(notdir $(wildcard bundles/*))
RUN := $(BIN)/python -W ignore::UserWarning -m monai.bundle run --config_file
comma := ,
space := $(subst ,, )
MODELS ?= $(subst $(space),$(comma),$(NAMES))

.PHONY: install demo test lint bench race cross-validate other-scanners damage reproduce paper-tables bundles test-install test-label label

install: $(VENV)/installed

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $$(grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(RUN) bundles/dense3d/configs/train.yaml
	$(RUN) bundles/dense3d/configs/evaluate.yaml --output_dir output/demo
	@echo "Masks, volumes.csv and metrics.csv are in output/demo. Open output/demo/report.html."

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python -m tests.benchmarks $(ARGS)

race: install
	$(BIN)/python -m tests.benchmarks.race $(ARGS)

cross-validate: install
	$(BIN)/python -m tests.benchmarks.cross_validation $(ARGS)

other-scanners: install
	$(BIN)/python -m tests.benchmarks.other_scanners $(ARGS)

damage: install
	$(BIN)/python -m tests.benchmarks.damaged_scans $(ARGS)

reproduce: install
	@test -n "$(DATA)" || { echo 'Name the iSeg folder: make reproduce DATA=folder [ARGS="--key value"]'; exit 2; }
	$(BIN)/python -m neurobundles.experiments.reproduce --dataset_dir "$(DATA)" $(ARGS)

paper-tables: install
	@test -n "$(DATA)" || { echo 'Name the labelled cases: make paper-tables DATA=folder [ARGS="--key value"]'; exit 2; }
	$(BIN)/python -m neurobundles.experiments.paper_tables --dataset_dir "$(DATA)" $(ARGS)

bundles: install
	rm -rf dist/bundles
	for name in $(NAMES); do $(BIN)/neurobundles export $$name dist/bundles --zip || exit; done

test-install: install
	$(BIN)/pytest tests/install

# MONAI Label needs Python 3.12 and NumPy 1.26, so it gets its own environment, without this project.
# Its own requirements go first: pip finds no solution for them and the bundles' libraries in one step.
$(LABEL_ENV)/installed: requirements-label.txt
	$(LABEL_PYTHON) -m venv $(LABEL_ENV)
	$(LABEL_ENV)/bin/pip install --quiet $$(grep '^[a-z].*[=<]' requirements-label.txt)
	$(LABEL_ENV)/bin/pip install --quiet --requirement requirements-label.txt
	touch $@

test-label: install $(LABEL_ENV)/installed
	LABEL_ENV="$(abspath $(LABEL_ENV))" $(BIN)/pytest tests/label

# A bundle that is in the app already stays as it is: the server may have trained it.
# The MALLOC variables make glibc keep freed memory, as our commands do.
label: install $(LABEL_ENV)/installed
	@test -d "$(STUDIES)" || { echo 'Name the folder of scans: make label STUDIES=folder'; exit 2; }
	test -f "$(LABEL_APP)/monaibundle/main.py" || PATH="$(abspath $(LABEL_ENV))/bin:$$PATH" \
		monailabel apps --download --name monaibundle --output "$(LABEL_APP)"
	for name in $(NAMES); do test -d "$(LABEL_APP)/monaibundle/model/$$name" || \
		$(BIN)/neurobundles export $$name "$(LABEL_APP)/monaibundle/model" || exit; done
	PATH="$(abspath $(LABEL_ENV))/bin:$$PATH" MLFLOW_DISABLE_TELEMETRY=true \
		MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=2147483647 monailabel start_server \
		--app "$(LABEL_APP)/monaibundle" --studies "$(STUDIES)" --host 127.0.0.1 --port $(PORT) \
		--conf models $(MODELS) --conf zoo_source local --conf sam2 false
