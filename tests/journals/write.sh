#!/usr/bin/env bash
# Has a release write the journal that every later one has to resume: a sandbox with a run in each kind of state.
#   tests/journals/write.sh NODESAGA tests/journals/format-N
# Run it once, when a format is released. tests/integration/compatibility.rs says how each run has to end.
set -euo pipefail
binary=$(realpath "$1") kept=$(realpath -m "$2")
# The journal keeps these paths.
box=/tmp/nodesaga-journal
mkdir "$box"
trap 'rm -rf "$box"' EXIT
cd /
nodesaga() { SUDO_USER=root "$binary" -q --sandbox "$box" "$@"; }

# run NAME BOUNDARY STEPS: the runner is killed at that boundary, if it is not 0.
run() {
  echo "{name: $1, $3}" >"$box/config/workflows/$1.yaml"
  crash "$2" run "$1"
}
crash() {
  echo "{extends: linux, crash_at_boundary: $1, commands: [{contains: break, exit_code: 3}]}" >"$box/scenario.yaml"
  nodesaga "${@:2}" || true
}
do_() { echo "action: exec, with: {command: [$1]}"; }
ask='action: approve, timeout: 3650d'

mkdir -p "$box/config/workflows"
crash 0 install
run succeeded 0 "steps: [{id: a, action: set, with: {n: 1}}], outputs: {n: '{{ steps.a.output.n }}'}"
run failed 0 "exit_codes: {BROKE: 100}, steps: [{id: a, $(do_ break), retry: {attempts: 2, delay: 1ms}, exit_code: BROKE}]"
crash 0 retry failed --reason 'once more'
run halfway 6 "steps: [{id: a, $(do_ halfway-a)}, {id: b, $(do_ halfway-b)}, {id: c, when: 'false', $(do_ halfway-c)}]"
run undoing 8 "steps: [{id: a, $(do_ undoing-a), undo: {$(do_ undoing-undo)}}, {id: b, $(do_ break)}], finally: [{id: f, $(do_ undoing-f)}]"
run sleeping 6 "steps: [{id: a, action: sleep, with: {for: 1s}}, {id: b, $(do_ sleeping-b)}]"
run asking 0 "steps: [{id: a, $ask}, {id: b, $(do_ asking-b)}, {id: c, $(do_ asking-c)}]"
crash 0 skip asking b
run paused 4 "steps: [{id: a, $(do_ paused-a)}]"
crash 0 pause paused
run cancelled 0 "steps: [{id: a, $(do_ cancelled-a), undo: {$(do_ cancelled-undo)}}, {id: b, $ask}]"
crash 1 cancel cancelled
run listing 0 "steps: [{id: a, for_each: [x, y, z], pace: {canary: 1}, timeout: 1m, $(do_ "'listing-{{ item }}'")}]"
crash 2 approve listing
echo "{name: callee, steps: [{id: a, $(do_ callee-a)}, {id: b, $(do_ callee-b)}]}" >"$box/config/workflows/callee.yaml"
run calling 10 "steps: [{id: a, action: workflow.call, with: {workflow: callee}}]"
crash 16 run linux-node-reset -p healthz_stable_for=0s
run rebooting 0 "steps: [{id: a, action: host.reboot, timeout: 3650d}, {id: b, $(do_ rebooting-b)}]"

crash 0 sandbox show
# Leaves the last commits in the log, as a crash does.
run last-of-all 4 "steps: [{id: a, $(do_ last-of-all-a)}]"
crash 0 sandbox show
for id in $(nodesaga status | awk 'NR > 1 { print $1 }'); do nodesaga status "$id" -o json; done >"$box/status.json"
rm -r "$box"/{config/workflows,history.log,state/reserve}
tar -C "$box" --exclude doorbell --exclude '*-shm' --owner 0 --group 0 -czf "$kept.tar.gz" .
