"""Measures `upgrade` and `rolling-reboot` on a real API server, and plays the nodes' agents. scale.sh runs it."""

import argparse
import base64
import json
import os
import shutil
import subprocess
import time
import urllib.parse
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fleet import NODES, RUNS, Object, add_node, connect, requests_of, send, watch

PODS_PER_NODE = 30
PODS_PER_TRANSACTION = 120
PODS_PER_BUDGET = 300
PARALLEL = 10
NAMESPACE = "/namespaces/default"
KUBECONFIG = "cluster/controller.kubeconfig"
COMMON = ["-p", "via=agent", "-p", "etcd=false", "-p", "settle=0s", "-p", f"parallel={PARALLEL}"]
JOBS = {"upgrade": ["upgrade", "1.34.3", "--provider", "played"], "rolling-reboot": ["run", "rolling-reboot"]}


def start(job: str, state: Path) -> subprocess.Popen[bytes]:
    command = [os.environ["binary"], "--state-dir", str(state), *JOBS[job], *COMMON]
    environment = {**os.environ, "KUBECONFIG": KUBECONFIG}
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def peak_megabytes(process: subprocess.Popen[bytes]) -> float:
    """Waits for it to end."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * 1024 / 1e6


def pod_like_a_real_one() -> Object:
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "u", "controller": True}
    container = {"name": "app", "image": "registry.example/app:1", "resources": {"requests": {"cpu": "100m"}}}
    pod = {
        "metadata": {"name": "model", "labels": {"app": "app"}, "ownerReferences": [owner]},
        "spec": {"automountServiceAccountToken": False, "containers": [container]},
    }
    send("POST", f"/api/v1{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})
    made: Object = json.loads(send("POST", f"/api/v1{NAMESPACE}/pods", pod))
    del made["metadata"]["resourceVersion"]
    made["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return made


def add_pods(model: Object, numbers: range) -> None:
    """Straight into etcd, since the API server would take ten minutes over them."""
    port = urllib.parse.urlsplit(os.environ["ETCDCTL_ENDPOINTS"].split(",")[0]).port
    etcd = connect(port)

    def put(number: int) -> Object:
        labels = {"app": f"app-{number // PODS_PER_BUDGET}"}
        metadata = {**model["metadata"], "name": f"p{number}", "uid": str(uuid.uuid4()), "labels": labels}
        pod = {**model, "metadata": metadata, "spec": {**model["spec"], "nodeName": f"n{number // PODS_PER_NODE}"}}
        entry = {"key": f"/registry/pods/default/p{number}", "value": json.dumps(pod, separators=(",", ":"))}
        return {"requestPut": {name: base64.b64encode(text.encode()).decode() for name, text in entry.items()}}

    for first in range(0, len(numbers), PODS_PER_TRANSACTION):
        puts = [put(number) for number in numbers[first : first + PODS_PER_TRANSACTION]]
        etcd.request("POST", "/v3/kv/txn", json.dumps({"success": puts}))
        answer = etcd.getresponse()
        text = answer.read()
        if answer.status != 200:
            raise SystemExit(text.decode())
    for number in (number for number in numbers if number % PODS_PER_BUDGET == 0):
        name = f"app-{number // PODS_PER_BUDGET}"
        budget = {"metadata": {"name": name}, "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": name}}}}
        send("POST", f"/apis/policy/v1{NAMESPACE}/poddisruptionbudgets", budget)


def preflight(count: int) -> float:
    """From the start until the first machine is asked to prepare."""
    began = time.perf_counter()
    process = start("upgrade", Path(f"preflight-{count}"))
    lines = []
    for line in process.stderr or []:
        lines.append(line.decode())
        if line.startswith(b"maintenance-prepare/prepare["):
            break
    else:
        raise SystemExit("".join(lines[-20:]))
    took = time.perf_counter() - began
    process.kill()
    peak = peak_megabytes(process)
    began = time.perf_counter()
    subprocess.run(["kubectl", "get", "nodes,pods,pdb", "-A", "-o", "json"], stdout=subprocess.DEVNULL, check=True)
    ratio = took / (time.perf_counter() - began)
    print(f"preflight, {count:,} nodes: {took:.1f} s, {ratio:.2f} times kubectl; peak {peak:.0f} MB", flush=True)
    return took


def play_agent(kind: str, run: Object) -> None:
    if kind != "ADDED":
        return
    node, params = run["spec"]["node"], run["spec"]["params"]
    reboots = params["stage"] == "apply" and "version" not in params
    if params["stage"] == "apply":
        info = {"bootID": run["metadata"]["uid"]} if reboots else {"kubeletVersion": params["version"]}
        send("PATCH", f"{NODES}/{node}/status", {"status": {"nodeInfo": info}})
    outputs = {"node": node, "required": False, "rebooted": reboots}
    status = {"state": "succeeded", "exitCode": 0, "exitName": "SUCCESS", "runId": "played", "outputs": outputs}
    send("PATCH", f"{RUNS}/{run['metadata']['name']}/status", {"status": status})


def roll_out(job: str, count: int) -> None:
    state, before, began = Path(f"{job}-{count}"), requests_of("service-accounts"), time.perf_counter()
    process = start(job, state)
    said = process.stderr.read().decode() if process.stderr else ""
    peak = peak_megabytes(process)
    if process.returncode or said.count("/put_back: succeeded") != count:
        raise SystemExit(said[-4000:])
    took, requests = time.perf_counter() - began, requests_of("service-accounts") - before
    stored = (state / "journal.db").stat().st_size
    each = (
        f"{took / count * 1000:.0f} ms, {requests / count:.1f} requests and {stored / count / 1000:.1f} kB of journal"
    )
    print(f"{job}, {count:,} nodes: {each} for each; peak {peak:.0f} MB", flush=True)
    shutil.rmtree(state)


def set_version_back(number: int) -> None:
    send("PATCH", f"{NODES}/n{number}/status", {"status": {"nodeInfo": {"kubeletVersion": "v1.33.4"}}})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["preflight", "rollouts", *JOBS])
    parser.add_argument("counts", nargs="*", type=int, default=[500, 5000], metavar="NODES")
    options = parser.parse_args()
    present, times, model = 0, [], pod_like_a_real_one()
    if options.part != "preflight":
        watch(f"{RUNS}?labelSelector=nodesaga.io/caller", play_agent)
    for count in sorted(options.counts):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_node, range(present, count)))
            list(pool.map(set_version_back, range(present)))
        if options.part == "preflight":
            add_pods(model, range(present * PODS_PER_NODE, count * PODS_PER_NODE))
            times.append(preflight(count))
            print(f"  {times[-1] / times[0]:.1f} times the first", flush=True)
        for job in (job for job in JOBS if options.part in [job, "rollouts"]):
            roll_out(job, count)
        present = count


if __name__ == "__main__":
    main()
