#!/usr/bin/env bash
# Times the decision of `reconcile` for 500 and for 5,000 nodes, in one process. See docs/performance.md.
set -euo pipefail
cd "$(dirname "$0")/.."
exec cargo test --locked --lib "$@" deciding_for_5000_nodes -- --ignored --nocapture
