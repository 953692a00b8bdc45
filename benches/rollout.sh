#!/usr/bin/env bash
# Times a whole `nodesaga upgrade` over nodes that take uneven times, against a real API server on
# loopback. Beside it, in the same run and on the same times: an ideal sliding window, and the
# batches of Kubernetes' upgrade.sh. Both of those only sleep. See docs/upgrade.md.
#   benches/rollout.sh [NODES [PARALLEL]]
set -euo pipefail
project=$(dirname "$(dirname "$(realpath "$0")")")
cache=${NODESAGA_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/nodesaga-testbed}
nodes=${1:-48} parallel=${2:-6}

cargo build --quiet --locked --release --manifest-path "$project/Cargo.toml"
binary=$(realpath "${CARGO_TARGET_DIR:-$project/target}/release/nodesaga")
"$project/tests/testbed/cluster.sh" install "$cache"
work=$(mktemp -d)
trap '"$project/tests/testbed/cluster.sh" down "$work/cluster"; rm -rf "$work"' EXIT
cd "$work"
"$project/tests/testbed/cluster.sh" up "$cache" cluster
# shellcheck source=/dev/null
. cluster/env
# No kubelet sends heartbeats here, so it would mark the nodes as lost.
kill "$(<cluster/controller.pid)"
export PATH=$work/bin:$TESTBED_BIN:$PATH NODESAGA_STATE_DIR=$work/state NODESAGA_CONFIG_DIR=$work/config

# Most take 8 to 15 s, and one in five 25 to 40 s.
mkdir -p bin seconds config/workflows
RANDOM=1
for node in $(seq -f 'n%04g' "$nodes"); do
  echo $((RANDOM % 5 ? 8 + RANDOM % 8 : 25 + RANDOM % 16)) >"seconds/$node"
  echo "{apiVersion: v1, kind: Node, metadata: {name: $node},
    status: {conditions: [{type: Ready, status: 'True'}], nodeInfo: {kubeletVersion: v1.33.4}}}" | sed '1i ---\n# a node'
done >nodes.yaml
kubectl create --validate=false -f nodes.yaml >/dev/null

# Each machine is a state folder, behind a stand-in for ssh.
cat >bin/ssh <<END
#!/bin/sh
while [ "\$1" != -- ]; do shift; done
host=\$2
shift 3
exec "$binary" --state-dir "machines/\$host" "\$@"
END
chmod +x bin/ssh
cat >config/workflows/upgrade-bench.yaml <<'END'
name: upgrade-bench
params: {stage: {type: string}, version: {type: version}, node: {type: map}}
steps:
  - id: apply
    when: params.stage == 'apply'
    action: shell
    with:
      env: {NODE: "{{ params.node.name }}", STATUS: '{"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}}'}
      script: sleep "$(cat "seconds/$NODE")" && kubectl patch node "$NODE" --subresource status -p "$STATUS"
END

window() { cat seconds/* | xargs -n 1 -P "$parallel" sleep; }
batches() { cat seconds/* | xargs -n "$parallel" | while read -r batch; do xargs -n 1 -P 0 sleep <<<"$batch"; done; }
upgrade() { "$binary" -q upgrade 1.34.3 --provider bench --parallel "$parallel" >/dev/null; }

jobs=()
for way in window batches upgrade; do
  (start=$EPOCHREALTIME && "$way" && echo "$way $start $EPOCHREALTIME" >"$way.took") &
  jobs+=($!)
done
for job in "${jobs[@]}"; do wait "$job"; done
echo "$nodes nodes, $parallel at a time"
awk '{ took = $3 - $2; if (NR == 1) ideal = took; printf "%-8s %6.1f s  %.3f times the ideal\n", $1, took, took / ideal }' \
  window.took upgrade.took batches.took
