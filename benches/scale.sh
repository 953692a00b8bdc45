#!/usr/bin/env bash
# Runs the commands on each number of Node objects, under the chart's rights. See docs/performance.md.
#   benches/scale.sh preflight|upgrade|rolling-reboot|rollouts [NODES...]    default: 500 5000
set -euo pipefail
# shellcheck source=benches/with-cluster.sh
. "$(dirname "$0")/with-cluster.sh"

"$project/tests/testbed/cluster.sh" chart "$cache" cluster >/dev/null
python3 -B "$project/benches/scale.py" "$@"
