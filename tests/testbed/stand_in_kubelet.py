#!/usr/bin/python3 -I
"""Stands in for the kubelet and for kube-proxy on a test machine, by the name that it is given. It runs no pod."""

import http.client
import http.server
import json
import ssl
import sys
import threading
import time
from pathlib import Path
from typing import Any

FLAGS = dict(word[2:].split("=", 1) for word in sys.argv[1:] if "=" in word)
NAME = FLAGS["hostname-override"]
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
Object = dict[str, Any]


class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()


def send(method: str, path: str, body: Object | None = None) -> Object:
    """With the credentials, and through the proxy, that its kubeconfig names."""
    config = json.loads(Path(FLAGS["kubeconfig"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    context = ssl.create_default_context(cafile=cluster["certificate-authority"])
    context.load_cert_chain(user["client-certificate"], user["client-key"])
    connection = http.client.HTTPSConnection(cluster["server"].removeprefix("https://"), context=context, timeout=10)
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    connection.request(method, path, json.dumps(body) if body else None, {"content-type": kind})
    answer: Object = json.load(connection.getresponse())
    return answer


def register() -> bool:
    taints = filter(None, FLAGS.get("register-with-taints", "").split(","))
    parts = [dict(zip(("key", "value", "effect"), one.replace("=", ":").split(":"), strict=True)) for one in taints]
    answer = send("POST", "/api/v1/nodes", {"metadata": {"name": NAME}, "spec": {"taints": parts}})
    return bool(answer["kind"] == "Node" or answer["reason"] == "AlreadyExists")


def report() -> None:
    now = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"{now}Z"}
    room = {"cpu": "2", "memory": "4Gi", "pods": "110"}
    address = {"type": "InternalIP", "address": FLAGS["node-ip"]}
    status = {"conditions": [ready], "addresses": [address], "capacity": room, "allocatable": room}
    send("PATCH", f"/api/v1/nodes/{NAME}/status", {"status": status})
    lease = {"metadata": {"name": NAME}, "spec": {"renewTime": f"{now}.000000Z"}}
    if send("PATCH", f"{LEASES}/{NAME}", lease)["kind"] != "Lease":
        send("POST", LEASES, lease)
    for pod in send("GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{NAME}").get("items", []):
        if "deletionTimestamp" in (meta := pod["metadata"]):
            only_it = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
            send("DELETE", f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}", only_it)


def be_kubelet() -> None:
    """Like the real one, it registers only once."""
    is_registered = False
    while True:
        try:
            if is_registered := is_registered or register():
                report()
        except (OSError, ValueError, KeyError, http.client.HTTPException) as error:
            print(repr(error), flush=True)
        time.sleep(4 if is_registered else 1)


is_kubelet = sys.argv[0].endswith("kubelet")
if is_kubelet:
    threading.Thread(target=be_kubelet, daemon=True).start()
http.server.HTTPServer(("127.0.0.1", 10248 if is_kubelet else 10256), Health).serve_forever()
