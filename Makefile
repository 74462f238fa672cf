# Each target installs what it needs; the scripts are in .ci/.
.DEFAULT_GOAL := help
.PHONY: help run test lint interop static fuzz dist check-aarch64 check-install

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 16

run: ## Serve the demo and print a curl line to try
	cargo run -- --demo --outputTransport streamableHttp

test: ## Run the tests that need only Rust
	cargo test

lint: ## Check formatting and lints in every language
	.ci/lint

interop: ## Test against real SDKs, servers, nginx and Chromium (ONLY=nginx-tls for one file)
	.ci/interop $(ONLY)

static: ## Build target/x86_64-unknown-linux-musl/release/tidegate
	.ci/static-build

fuzz: ## Fuzz the parsers
	tests/fuzz/run

dist: static ## Pack the binary, man page and completions into target/dist/
	.ci/dist

check-aarch64: ## Type-check for aarch64-unknown-linux-musl
	.ci/check-aarch64

check-install: ## Install from the packaged crate and from git, and serve the demo with each
	.ci/check-install

include benches/bench.mk
