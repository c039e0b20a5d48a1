# The front door. Each target installs what it lacks, and says so first.

PREFIX ?= /usr/local
# The optimised install that the targets below run from.
STAGE := $(CURDIR)/target/stage

.PHONY: help demo test lint install bench build-tools stage

help:
	@echo 'make demo                 build, then run a ping-pong and an allreduce'
	@echo 'make test                 run every test'
	@echo 'make lint                 run rustfmt, clippy and shellcheck'
	@echo 'make install PREFIX=DIR   install into DIR'
	@echo 'make bench                compare with other MPIs'

demo: stage
	"$(STAGE)/bin/ferrule-bench" demo

bench: stage
	"$(STAGE)/bin/ferrule-bench" compare $(ARGS)

install: build-tools
	cargo xtask install --prefix "$(DESTDIR)$(PREFIX:~/%=$(HOME)/%)"

test: build-tools
	@scripts/need g++ gfortran
	@cargo nextest --version >/dev/null 2>&1 || cargo install --locked cargo-nextest
	@cargo xtask test

lint: build-tools
	@scripts/need shellcheck
	cargo fmt --all --check
	git grep -lE '^#!.*\b(ba)?sh$$' -- ':!*.rs' ':!*.md' | xargs shellcheck
	cargo clippy --quiet --workspace --all-targets -- -D warnings

stage: build-tools
	cargo xtask install --prefix "$(STAGE)"

build-tools:
	@scripts/need gcc libc6-dev cmake pkg-config libclang-dev libhwloc-dev libudev-dev
