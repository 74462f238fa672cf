# Each target installs what it needs; the scripts are in .ci/.
.DEFAULT_GOAL := help
.PHONY: help run test lint interop static fuzz dist check-real check-minimal check-deploy check-install check-edge check-systemd check-confinement check-reproducible

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 20

run: ## Serve the demo and print a curl line to try
	cargo run -- --demo --outputTransport streamableHttp

test: ## Run the tests that need only Rust
	cargo test

lint: ## Check formatting and lints in every language
	.ci/lint

interop: ## Test against real SDKs, servers, nginx and Chromium (ONLY=nginx-tls for one file)
	.ci/interop $(ONLY)

check-real: ## Use ten real servers directly, through the gateway and in its sandbox
	REAL_SERVERS=all .ci/interop direct-use whole-lists tool-rules sandbox

static: ## Build target/x86_64-unknown-linux-musl/release/tidegate
	.ci/static-build

fuzz: ## Fuzz the parsers
	tests/fuzz/run

dist: ## Make the tarballs, npm packages, wheels and image for x86_64, aarch64 and armv7 in target/dist/
	.ci/dist

check-minimal: ## Run the demo with a build that has no TLS, OAuth, TOML or YAML
	.ci/check-minimal

check-deploy: ## Check docs/deploy and the release workflow, each with its own tool
	.ci/check-deploy

check-install: dist ## Install each kind of package outside the checkout, and serve with it (ONLY=npm for one)
	.ci/check-install $(ONLY)

check-edge: ## Boot ARM machines with 64 MiB, and run the gateway there (ONLY=armv7 for one)
	.ci/check-edge $(ONLY)

check-systemd: ## Run the units of the manual under systemd, in an emulated machine
	.ci/check-systemd

check-confinement: ## Check the limits on children in a real cgroup v2, and the sandbox on Linux 6.1, in an emulator
	.ci/check-confinement

check-reproducible: ## Build the last commit a second time, and compare the bytes
	.ci/check-reproducible

include benches/bench.mk
