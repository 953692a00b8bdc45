"""Measures the controller and an idle agent on a real API server, and plays all other nodes. fleet.sh runs it."""

import argparse
import http.client
import json
import os
import re
import ssl
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARALLEL = 4
IDLE_SECONDS = 30
NODES = "/api/v1/nodes"
RUNS = "/apis/nodesaga.io/v1/noderuns"
ROLLOUTS = "/apis/nodesaga.io/v1/noderollouts"
SLOTS = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?labelSelector=nodesaga.io/lease%3Dslot"

Object = dict[str, Any]
connections = threading.local()


def connect(port: int | None = None) -> http.client.HTTPSConnection:
    context = ssl.create_default_context(cafile="cluster/pki/ca.crt")
    context.load_cert_chain("cluster/pki/admin.crt", "cluster/pki/admin.key")
    return http.client.HTTPSConnection("127.0.0.1", port or int(os.environ["API_PORT"]), context=context, timeout=3600)


def send(method: str, path: str, body: Object | None = None) -> str:
    if not hasattr(connections, "own"):
        connections.own = connect()
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    connections.own.request(method, path, body and json.dumps(body), {"content-type": kind})
    answer = connections.own.getresponse()
    text: str = answer.read().decode()
    if answer.status >= 300:
        raise SystemExit(f"{method} {path}: {text}")
    return text


def watch(path: str, hear: Callable[[str, Object], None]) -> None:
    """From now on, on a thread of its own."""
    version = json.loads(send("GET", f"{path}&limit=1"))["metadata"]["resourceVersion"]
    connection = connect()
    connection.request("GET", f"{path}&watch=1&timeoutSeconds=3600&resourceVersion={version}")

    def listen() -> None:
        for line in connection.getresponse():
            event = json.loads(line)
            hear(event["type"], event["object"])

    threading.Thread(target=listen, daemon=True).start()


def requests_of(flow: str) -> int:
    """As the API server has counted them. Its own and the administrator's are in other flows."""
    connections.own = connect()  # The server has closed one that was idle for long.
    counter = rf'^apiserver_flowcontrol_dispatched_requests_total{{flow_schema="{flow}".* (\S+)$'
    return sum(int(float(count)) for count in re.findall(counter, send("GET", "/metrics"), re.MULTILINE))


def megabytes(process: subprocess.Popen[bytes], field: str) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def running(*arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([os.environ["binary"], "-q", *arguments]) as process:
        try:
            yield process
        finally:
            process.terminate()


def add_node(number: int) -> None:
    """Of a real Node's size, most of which is its list of images."""
    images = [
        {"names": [f"registry.example/image-{n}@sha256:{n:064}", f"registry.example/image-{n}:1"]} for n in range(50)
    ]
    labels = {f"example.com/label-{n}": "value" for n in range(15)}
    info = {"bootID": "0", "kubeletVersion": "v1.33.4", "machineID": f"{number:032}"}
    status = {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": info, "images": images}
    send("POST", NODES, {"metadata": {"name": f"n{number}", "labels": labels}, "status": status})


def roll_out(count: int) -> None:
    name, played = f"of-{count}", set()
    freed: list[float] = []
    cordoned: dict[str, float] = {}
    ended = threading.Event()

    def play_node(_: str, run: Object) -> None:
        node = run["spec"]["node"]
        if not run["spec"]["suspend"] and node not in played:
            played.add(node)
            send("PATCH", f"{NODES}/{node}/status", {"status": {"nodeInfo": {"bootID": name}}})
            status = {"state": "succeeded", "exitCode": 0, "runId": "played", "rebooted": True}
            send("PATCH", f"{RUNS}/{run['metadata']['name']}/status", {"status": status})

    def answer(kind: str, run: Object) -> None:
        if kind == "ADDED" and run["spec"]["workflow"] == "ask-agent" and not ended.is_set():
            send("PATCH", f"{RUNS}/{run['metadata']['name']}/status", {"status": {"state": "succeeded", "exitCode": 0}})

    def note_cordon(_: str, node: Object) -> None:
        cordoned.setdefault(node["metadata"]["name"], time.perf_counter())

    watch(f"{RUNS}?labelSelector=!nodesaga.io/stage", answer)
    watch(f"{RUNS}?labelSelector=nodesaga.io/rollout%3D{name},nodesaga.io/stage%3Drunning", play_node)
    watch(SLOTS, lambda kind, _: freed.append(time.perf_counter()) if kind == "DELETED" else None)
    watch(f"{NODES}?fieldSelector=spec.unschedulable%3Dtrue", note_cordon)
    watch(
        f"{ROLLOUTS}?fieldSelector=metadata.name%3D{name}",
        lambda _, it: ended.set() if it.get("status", {}).get("ended") else None,
    )
    with running("controller", "--kubeconfig", "cluster/controller.kubeconfig") as controller:
        before, began = requests_of("service-accounts"), time.perf_counter()
        spec = {"workflow": "played", "nodeSelector": {}, "pace": {"parallel": PARALLEL}, "drain": {"settle": "0s"}}
        send(
            "POST",
            ROLLOUTS,
            {"apiVersion": "nodesaga.io/v1", "kind": "NodeRollout", "metadata": {"name": name}, "spec": spec},
        )
        if not ended.wait(3600) or len(played) != count:
            raise SystemExit(send("GET", f"{ROLLOUTS}/{name}"))
        took, peak = time.perf_counter() - began, megabytes(controller, "VmHWM")
        requests = requests_of("service-accounts") - before
    gaps = [(filled - free) * 1000 for free, filled in zip(freed, sorted(cordoned.values())[PARALLEL:], strict=False)]
    print(
        f"{count:,} nodes in {took:.0f} s: {requests / count:.1f} requests a node; the controller's peak is {peak:.0f} MB"
    )
    print(
        f"  from a freed slot to the next cordon: median {statistics.median(gaps):.0f} ms, 95% {statistics.quantiles(gaps, n=20)[-1]:.0f} ms",
        flush=True,
    )


def idle_agent() -> None:
    Path("box/config").mkdir(parents=True, exist_ok=True)
    Path("box/config/agent.yaml").write_text(
        "{node: n0, kubeconfig: ../../cluster/n0.kubeconfig, allow: {linux-node-reset: {}}}"
    )
    with running("--sandbox", "box", "agent") as agent:
        run = {"metadata": {"generateName": "reset-"}, "spec": {"node": "n0", "workflow": "linux-node-reset"}}
        name = json.loads(send("POST", RUNS, {"apiVersion": "nodesaga.io/v1", "kind": "NodeRun", **run}))["metadata"][
            "name"
        ]
        subprocess.run(
            ["kubectl", "wait", f"noderun/{name}", "--for", "condition=Succeeded"], check=True, capture_output=True
        )
        time.sleep(1)

        def wake_ups() -> int:
            status = Path(f"/proc/{agent.pid}/status").read_text()
            return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])

        requests, woken = requests_of("system-nodes"), wake_ups()
        time.sleep(IDLE_SECONDS)
        requests, woken = requests_of("system-nodes") - requests, wake_ups() - woken
        print(
            f"  an idle agent after a run: {megabytes(agent, 'VmRSS'):.1f} MB, of which {megabytes(agent, 'RssAnon'):.1f} are its own;"
            f" in {IDLE_SECONDS} s {requests} requests, {woken} wake-ups",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[500, 5000], metavar="NODES")
    present = 0
    for count in sorted(parser.parse_args().counts):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_node, range(present, count)))
        present = count
        roll_out(count)
        idle_agent()


if __name__ == "__main__":
    main()
