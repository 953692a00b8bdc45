#!/usr/bin/env bash
# Lints and builds the code for Windows, with the exports of windows-setup.sh in the environment.
# It has a target folder of its own, since cargo would otherwise keep every other build waiting.
#   windows-build.sh [test]    `test` also runs the unit tests, under Wine
set -euo pipefail
cd "$(dirname "$0")/../.."
options=(--locked --target x86_64-pc-windows-gnu --target-dir "${CARGO_TARGET_DIR:-target}/windows")

cargo clippy "${options[@]}" --all-targets -- -D warnings
cargo build "${options[@]}" --bins --examples
if [[ ${1:-} == test ]]; then cargo test "${options[@]}" --lib; else cargo test "${options[@]}" --lib --no-run; fi
