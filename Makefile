# The front door. Each target installs what it lacks, and says so first.

PREFIX ?= /usr/local
SOAK_SECONDS ?= 1800
SOAK_SEED ?= $(shell date +%s)
FUZZ_SECONDS ?= 600
ARCHES ?= x86_64 aarch64
# The optimised install that the targets below run from.
STAGE := $(CURDIR)/target/stage
LINTERS := target/linters/bin

.PHONY: help demo test lint install bench bench-wide conformance dist dist-test gpu scale soak fuzz build-tools nextest stage

help:
	@echo 'make demo                 build, then run a ping-pong and an allreduce'
	@echo 'make test                 run every test'
	@echo 'make lint                 run rustfmt, clippy, shellcheck, ruff and mypy'
	@echo 'make install PREFIX=DIR   install into DIR'
	@echo 'make bench                compare with other MPIs'
	@echo 'make bench-wide           run all of IMB and OSU beside other MPIs (ARGS=imb)'
	@echo 'make conformance          run outside test suites and applications (ARGS=mpich/attr)'
	@echo 'make dist                 build tarballs, wheels and conda packages in dist/ (ARCHES=$(ARCHES))'
	@echo 'make dist-test            run those on glibc 2.28, on arm64 under QEMU, and in conda'
	@echo 'make gpu                  run tests, mpi4py with CuPy, and benchmarks on a real GPU (ARGS=bench)'
	@echo 'make scale                run 2,048 ranks in the Slurm lab, and model 131,072'
	@echo 'make soak                 run random traffic and kills (SOAK_SECONDS=$(SOAK_SECONDS) each)'
	@echo 'make fuzz                 fuzz the parsers (FUZZ_SECONDS=$(FUZZ_SECONDS) each)'

demo: stage
	"$(STAGE)/bin/ferrule-bench" demo

bench: stage
	scripts/bench "$(STAGE)" $(ARGS)

bench-wide: stage
	scripts/bench-wide "$(STAGE)" $(ARGS)

install: build-tools
	cargo xtask install --prefix "$(DESTDIR)$(PREFIX:~/%=$(HOME)/%)"

dist: build-tools
	for arch in $(ARCHES); do packaging/portable "$$arch" dist || exit; done

dist-test: dist nextest
	tests/dist/run dist

test: stage nextest
	@cargo xtask test

conformance: stage
	MPI_PREFIX="$(STAGE)" cargo conformance $(ARGS)
	$(if $(ARGS),,cd target && ../tests/programs/placement/compare peers)

gpu: stage
	tests/gpu "$(STAGE)" $(ARGS)

scale: stage
	tests/scale "$(STAGE)"

soak: stage nextest
	MPI_PREFIX="$(STAGE)" SOAK_SECONDS=$(SOAK_SECONDS) SOAK_SEED=$(SOAK_SEED) \
		cargo nextest run --package ferrule-tests --profile soak

fuzz: build-tools
	@cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz
	for target in $$(cargo fuzz list); do \
		cargo fuzz run --sanitizer none --codegen-units 16 "$$target" -- -dict=fuzz/dictionary \
			-timeout=10 -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

lint: build-tools
	@scripts/need shellcheck python3-venv
	cargo fmt --all --check
	rustfmt --edition 2024 --check fuzz/src/*.rs
	@test -x $(LINTERS)/mypy || { python3 -m venv $(dir $(LINTERS)) && $(LINTERS)/pip install --quiet ruff mypy wheel; }
	$(LINTERS)/ruff check --quiet --no-cache --line-length 100 packaging tests/conformance/inputs
	$(LINTERS)/mypy --disallow-untyped-defs --ignore-missing-imports --cache-dir target/mypy packaging/backend.py
	git grep -lE '^#!.*\b(ba)?sh$$' -- ':!*.rs' ':!*.md' | xargs shellcheck
	cargo clippy --quiet --workspace --all-features --all-targets -- -D warnings
	RUSTFLAGS='--cfg fuzzing' cargo clippy --quiet --manifest-path fuzz/Cargo.toml -- -D warnings

stage: build-tools
	cargo xtask install --prefix "$(STAGE)"

build-tools:
	@scripts/need g++ gfortran cmake pkg-config libclang-dev libhwloc-dev libudev-dev

nextest:
	@cargo nextest --version >/dev/null 2>&1 || cargo install --locked cargo-nextest
