"""Times a rolling reboot of a real cluster, by a plain script and by nodesaga. reboot.sh runs it."""

import json
import os
import subprocess
import threading
import time
from datetime import datetime
from typing import Any

NODES = ["cp1", "cp2", "cp3", "w1"]
LOOK_SECONDS = 0.5
LIMIT_SECONDS = 1200
NODESAGA = [os.environ["binary"], "--state-dir", "state", "--config-dir", "config"]
BOOTS = (
    "jsonpath={range .items[*]}{.metadata.name} {.status.nodeInfo.bootID} "
    '{.status.conditions[?(@.type=="Ready")].status}{"\\n"}{end}'
)

# For each node, when each of its boots was first seen Ready.
ready: dict[str, dict[str, float]] = {node: {} for node in NODES}


def output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=LIMIT_SECONDS).stdout


def insist(*command: str) -> None:
    """The load balancer sends requests to a server that has gone for a few seconds more."""
    deadline = time.time() + LIMIT_SECONDS
    while subprocess.run(command, capture_output=True, check=False, timeout=LIMIT_SECONDS).returncode:
        if time.time() > deadline:
            raise SystemExit(f"{command} keeps failing")
        time.sleep(1)


def follow_nodes() -> None:
    while True:
        look = ["kubectl", "get", "nodes", "--request-timeout", "2s", "-o", BOOTS]
        for line in subprocess.run(look, capture_output=True, text=True, check=False).stdout.splitlines():
            node, boot, status = line.split(" ")
            if status == "True":
                ready[node].setdefault(boot, time.time())
        time.sleep(LOOK_SECONDS)


def script() -> None:
    for node in NODES:
        boots, began = len(ready[node]), time.time()
        insist("kubectl", "drain", node, "--ignore-daemonsets", "--delete-emptydir-data")
        subprocess.run(["ssh", "-n", node, "systemctl", "reboot"], capture_output=True, check=False)
        # `kubectl wait` alone would take the status from before the reboot.
        deadline = time.time() + LIMIT_SECONDS
        while len(ready[node]) == boots and time.time() < deadline:
            time.sleep(LOOK_SECONDS)
        insist("kubectl", "wait", f"node/{node}", "--for", "condition=Ready")
        insist("kubectl", "uncordon", node)
        serves = ["ssh", "-n", node, "curl -fskm 2 https://localhost:6443/readyz"]
        is_left_down = node != "w1" and subprocess.run(serves, capture_output=True, check=False).returncode
        print(f"  {node}: {time.time() - began:.1f} s{'; its API server is still down' if is_left_down else ''}")


def rolling_reboot() -> None:
    output(*NODESAGA, "run", "rolling-reboot", "-p", "delete_emptydir_data=true")


def moment(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def explain(run: dict[str, Any]) -> None:
    node, status = run["params"]["task"]["name"], json.loads(output(*NODESAGA, "status", run["id"], "-o", "json"))
    took = {step["id"]: (step["duration_ms"] or 0) / 1000 for step in status["steps"]}
    records = json.loads(output("ssh", "-n", node, "nodesaga", "trace", "node-reboot", "-o", "json"))
    asked = next(moment(record["time"]) for record in records if record.get("for") == "reboot")
    up = max(moment(record["time"]) for record in records if record["step"] == "up")
    whole = moment(status["ended"]) - moment(status["started"])
    print(f"  {node}: {whole:.1f} s, of which the drain has {took['drain']:.1f}")
    for what, back in {"the Node is": max(ready[node].values()), "its static pods are": up}.items():
        print(f"    {back - asked:.1f} s until {what} Ready, and {whole - took['drain'] - back + asked:.1f} s beyond")


def main() -> None:
    threading.Thread(target=follow_nodes, daemon=True).start()
    times: list[float] = []
    for way in [script, rolling_reboot]:
        insist("kubectl", "wait", "-A", "--for", "condition=Ready", "pod", "--all")
        time.sleep(30)
        began = time.time()
        way()
        times.append(time.time() - began)
        print(f"{way.__name__:15} {times[-1]:5.0f} s  {times[-1] / times[0]:.2f} times the script", flush=True)
    for run in reversed(json.loads(output(*NODESAGA, "status", "--workflow", "node-maintenance", "-o", "json"))):
        explain(run)


if __name__ == "__main__":
    main()
