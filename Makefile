PYTHON ?= python3
# Where torch comes from, if not PyPI: for example https://download.pytorch.org/whl/cpu
TORCH_INDEX ?=

# For `make gpu`: its time limit, where 0 is none, and the folder for its results.
MINUTES ?= 0
OUT ?= runs/gpu/out
export MINUTES OUT

BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# A node may have no network, so `make gpu` installs nothing. It takes PYTHON if given, else .venv's.
ANY_PYTHON := $(if $(and $(filter file,$(origin PYTHON)),$(wildcard $(INSTALLED))),$(BIN)/python,$(PYTHON))

.PHONY: help install docs demo reproduce reproduce-small results flagship recipes field leaderboard benchmark benchmark-tables benchmark-scorecard benchmark-text benchmark-finetune benchmark-costs benchmark-serving benchmark-reasons benchmark-commands benchmark-guard benchmark-rows benchmark-certificates benchmark-year benchmark-answers gpu gpu-small test test-slow lint format check-wheel check-light slurm slurm-stop

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-23s %s\n", $$1, $$2}' Makefile

install: $(INSTALLED) ## install abstain and its development tools into .venv

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "abstain needs Python 3.11 or later. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
ifneq ($(TORCH_INDEX),)
# Their dependencies come from PyPI in the next step. Older pips reject some in PyTorch's index.
	$(BIN)/python -m pip install -c constraints.txt --no-deps --index-url "$(TORCH_INDEX)" torch torchvision
endif
	$(BIN)/python -m pip install -c constraints.txt -e '.[dev]'
	touch $@

docs: $(INSTALLED) ## build the manual as a site, in site/; a broken link fails it
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build
	@echo "Open site/index.html in a browser."

demo: $(INSTALLED) ## train MCS on satimage, offline, and print its table
	WANDB_MODE=offline $(BIN)/abstain fit --config satimage

reproduce: $(INSTALLED) ## train and report both papers' experiments, in runs/reproduce
	$(BIN)/python -m reproduce runs/reproduce
	$(BIN)/python -m reproduce.theory runs/reproduce
	$(BIN)/python -m reproduce.pu runs/reproduce
	$(BIN)/python -m reproduce.capacity runs/reproduce

reproduce-small: $(INSTALLED) ## the same for two epochs, only to see that it works
	$(BIN)/python -m reproduce runs/reproduce-small --small
	$(BIN)/python -m reproduce.theory runs/reproduce-small --small

results: $(INSTALLED) ## write the docs from what `make reproduce` made, and from `make gpu`'s OUT
	@test -d runs/reproduce || test -d "$$OUT" || { echo "Run make reproduce or make gpu first." >&2; exit 2; }
	if test -d "$$OUT"; then $(BIN)/python -m reproduce.gpu_docs "$$OUT"; fi
ifneq ($(wildcard runs/reproduce),)
	$(BIN)/python -m reproduce.docs runs/reproduce/paper
	$(BIN)/python -m reproduce.theory runs/reproduce --docs
	$(BIN)/python -m reproduce.pu runs/reproduce --docs
	$(BIN)/python -m reproduce.capacity runs/reproduce --docs
endif

flagship: $(INSTALLED) ## train cifar_mcs for all 200 epochs, and write docs/results.md's table and figure
	$(BIN)/abstain fit --config cifar_mcs --run_dir runs/flagship
	$(BIN)/python -m reproduce.flagship runs/flagship

recipes: $(INSTALLED) ## train cifar_fast and cifar_best, and write docs/results.md's table
	$(BIN)/python -m reproduce.recipes runs/recipes

field: $(INSTALLED) ## write docs/results.md's tables of scores, shift, ensembles and deferral
	$(BIN)/python -m reproduce.field runs/recipes runs/field

leaderboard: $(INSTALLED) ## rank every method, and write docs/results.md's tables; METHOD=my_file.MyLoss adds yours
	$(BIN)/python -m reproduce.leaderboard runs/leaderboard --method "$$METHOD"

benchmark: $(INSTALLED) ## time abstain beside plain Lightning, and write docs/performance.md's tables
	$(BIN)/python -m benchmarks

benchmark-tables: $(INSTALLED) ## compare the table recipe with its peers, and write docs/results.md's tables
	$(BIN)/python -m benchmarks.tables runs/benchmark-tables

benchmark-scorecard: $(INSTALLED) ## compare the scorecard with logistic regression, and write docs/results.md's table
	$(BIN)/python -m benchmarks.scorecard runs/benchmark-scorecard

benchmark-text: $(INSTALLED) ## the same on BANKING77 and CLINC150, beside TF-IDF
	$(BIN)/python -m benchmarks.text runs/benchmark-text

benchmark-finetune: $(INSTALLED) ## a sentence model on BANKING77, fine-tuned and frozen
	$(BIN)/python -m benchmarks.finetune runs/benchmark-finetune

benchmark-costs: $(INSTALLED) ## the same under real costs, beside calibrated peers
	$(BIN)/python -m benchmarks.costs runs/benchmark-costs

benchmark-serving: $(INSTALLED) ## time predict beside a forest, and write docs/performance.md's table
	$(BIN)/python -m benchmarks.serving runs/benchmark-serving

benchmark-reasons: $(INSTALLED) ## time reasons beside plain decisions, and write docs/reasons.md's table
	$(BIN)/python -m benchmarks.reasons runs/benchmark-reasons

benchmark-commands: $(INSTALLED) ## time whole commands on a run from scores, and write docs/performance.md's table
	$(BIN)/python -m benchmarks.commands

benchmark-guard: $(INSTALLED) ## try the guard, monitor and update on real tables, and write docs/results.md's tables
	$(BIN)/python -m benchmarks.guard runs/benchmark-guard

benchmark-rows: $(INSTALLED) ## time fit and predict up to a million rows, and write docs/performance.md's table
	$(BIN)/python -m benchmarks.rows

benchmark-certificates: $(INSTALLED) ## simulate how often certificates break, and write docs/results.md's tables
	$(BIN)/python -m benchmarks.certificates
	$(BIN)/python -m benchmarks.promises
	$(BIN)/python -m benchmarks.few_labels

benchmark-year: $(INSTALLED) ## simulate a year of audits, monitoring and updates, and write docs/results.md's tables
	$(BIN)/python -m benchmarks.year --again

benchmark-answers: $(INSTALLED) ## compare chains of language models with simpler rules, and write their tables in docs/results.md
	$(BIN)/python -m benchmarks.answers runs/benchmark-answers

gpu: ## the GPU's tests, recipes, benchmarks and Table 1; MINUTES=9 OUT=folder; repeat it to go on
	$(ANY_PYTHON) -m reproduce.gpu runs/gpu --minutes "$$MINUTES" --out "$$OUT"

gpu-small: ## the same at a tiny size on any device, only to see that it works
	$(ANY_PYTHON) -m reproduce.gpu runs/gpu-small --minutes "$$MINUTES" --out runs/gpu-small/out --small

test: $(INSTALLED) ## run the quick tests
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED) ## run the others: Slurm, a browser, LaTeX, kills and whole recipes
	$(PYTEST) -m slow

lint: $(INSTALLED) ## check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED) ## format the code, and mend what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

check-wheel: $(INSTALLED) ## build the wheel, install it elsewhere, and fit, sweep and predict with it
	bash .ci/check-wheel

check-light: $(INSTALLED) ## install only requirements-serve.txt, and run the commands that need no torch
	bash .ci/check-light

slurm: ## start a Slurm of one node on loopback, to try --executor slurm; needs slurm-wlm
	@bash tests/slurm-cluster start .slurm

slurm-stop: ## stop it, with its jobs
	@bash tests/slurm-cluster stop .slurm
