#!/usr/bin/env bash
# Lints and builds all code for Windows, with the exports of windows-setup.sh in the environment.
# It has a target folder of its own, since cargo would otherwise keep every other build waiting.
#   windows-build.sh [test]    `test` also runs the unit tests, under Wine
set -euo pipefail
cd "$(dirname "$0")/../.."
options=(--locked --target x86_64-pc-windows-gnu --target-dir "${CARGO_TARGET_DIR:-target}/windows")

# As the compiler, clippy needs no pass of its own over the dependencies, which takes minutes.
export RUSTC_WORKSPACE_WRAPPER=clippy-driver CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS+=' -D warnings'
cargo build "${options[@]}" --all-targets
[[ ${1:-} != test ]] || cargo test "${options[@]}" --lib
