#!/usr/bin/env bash
# Rolls a NodeRollout over each number of Node objects, under the chart's rights. See docs/performance.md.
#   benches/fleet.sh [NODES...]    default: 500 5000
set -euo pipefail
# shellcheck source=benches/with-cluster.sh
. "$(dirname "$0")/with-cluster.sh"

"$project/tests/testbed/cluster.sh" chart "$cache" cluster >/dev/null
"$project/tests/testbed/cluster.sh" node cluster n0
python3 "$project/benches/fleet.py" "$@"
