# shellcheck shell=bash
# Sourced by a benchmark: leaves it in a temporary folder, with $binary and a real API server on loopback.
project=$(dirname "$(dirname "$(realpath "$0")")")
cache=${NODESAGA_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/nodesaga-testbed}

[[ ${NODESAGA_BINARY:-} ]] || cargo build --quiet --locked --release --manifest-path "$project/Cargo.toml"
binary=$(realpath "${NODESAGA_BINARY:-${CARGO_TARGET_DIR:-$project/target}/release/nodesaga}")
"$project/tests/testbed/cluster.sh" install "$cache"
work=$(mktemp -d)
trap '"$project/tests/testbed/cluster.sh" down "$work/cluster"; rm -rf "$work"' EXIT
cd "$work" || exit
# No kubelet sends heartbeats here, so the controller manager would mark the nodes as lost.
WITHOUT='controller scheduler' "$project/tests/testbed/cluster.sh" up "$cache" cluster
# shellcheck source=/dev/null
. cluster/env
export PATH=$work/bin:$TESTBED_BIN:$PATH NODESAGA_STATE_DIR=$work/state NODESAGA_CONFIG_DIR=$work/config binary

# Calls these functions at once, and prints the time of each as a ratio to the first.
side_by_side() {
  local jobs=() way job
  for way; do
    (start=$EPOCHREALTIME && "$way" && echo "$way $start $EPOCHREALTIME" >"$way.took") &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
  awk -v first="$1" '{ took = $3 - $2; if (NR == 1) base = took; printf "%-9s %6.1f s  %.2f times %s\n", $1, took, took / base, first }' "${@/%/.took}"
}
