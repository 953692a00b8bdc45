#!/usr/bin/env bash
# Drains 20 pods under a budget that frees one at a time, with nodesaga and with kubectl, each on a node of its own.
#   benches/drain.sh [SECONDS]    how long a pod's replacement takes to turn ready; default 1
set -euo pipefail
pods=20 delay=${1:-1}
# shellcheck source=benches/with-cluster.sh
. "$(dirname "$0")/with-cluster.sh"

allow_one() {
  kubectl -n "$1" patch pdb one --subresource status --type merge \
    -p '{"status": {"observedGeneration": 1, "disruptionsAllowed": 1, "disruptedPods": null}}' >/dev/null
}

# Plays the controllers: some time after each eviction, the budget allows another.
replace_pods() {
  for ((left = pods - 1; left > 0; left--)); do
    until (($(kubectl -n "$1" get pods -o name | wc -l) <= left)); do
      kubectl -n "$1" wait pdb one --for 'jsonpath={.status.disruptionsAllowed}=0' --timeout 1m >/dev/null
    done
    sleep "$delay"
    allow_one "$1"
  done
}

for node in ours theirs; do
  kubectl create namespace $node >/dev/null
  kubectl -n $node create serviceaccount default >/dev/null
  kubectl -n $node create pdb one --selector app=web --max-unavailable 1 >/dev/null
  kubectl create -f - >/dev/null <<<"{\"apiVersion\": \"v1\", \"kind\": \"Node\", \"metadata\": {\"name\": \"$node\"}}"
  for pod in $(seq $pods); do
    kubectl -n $node run "web-$pod" --image none --labels app=web \
      --overrides "{\"spec\": {\"nodeName\": \"$node\", \"terminationGracePeriodSeconds\": 0}}" >/dev/null
    kubectl -n $node patch pod "web-$pod" --subresource status \
      -p '{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}' >/dev/null
  done
  allow_one $node
done
cat >drain.yaml <<'END'
name: drain
steps:
  - {id: cordon, action: kubernetes.cordon, with: {node: ours}}
  - {id: drain, action: kubernetes.drain, with: {node: ours, force: true}}
END

nodesaga() { replace_pods ours & "$binary" -q run drain.yaml >/dev/null; }
by_kubectl() { replace_pods theirs & kubectl drain theirs --force >/dev/null 2>&1; }
echo "$pods pods, each replaced in $delay s"
side_by_side nodesaga by_kubectl
[[ -z $(kubectl get pods --all-namespaces -o name) ]]
