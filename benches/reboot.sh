#!/usr/bin/env bash
# Reboots the four guests of a real cluster with a plain script, and then with `rolling-reboot`. It needs root, and the guests
# that `tests/testbed/run kubeadm` builds. See docs/performance.md.
#   NODESAGA_BINARY=STATIC-BINARY benches/reboot.sh
set -euo pipefail
project=$(dirname "$(dirname "$(realpath "$0")")")
scripts=$project/tests/testbed/guests
binary=$(realpath "${NODESAGA_BINARY:?name a static binary}")
export binary NODESAGA_TESTBED=${NODESAGA_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/nodesaga-testbed}

work=$(mktemp -d)
trap '"$scripts/guests.sh" down "$work" --unplug; rm -rf "$work"' EXIT
"$scripts/kubeadm.sh" up "$work"
for node in cp1 cp2 cp3 w1; do
  "$scripts/guests.sh" copy "$work" "$node" "$binary" /usr/local/bin/nodesaga
  "$scripts/guests.sh" ssh "$work" "$node" 'nodesaga -q install && sync' </dev/null >/dev/null
done
cd "$work"
"$scripts/guests.sh" exec "$work" python3 -B "$project/benches/reboot.py"
