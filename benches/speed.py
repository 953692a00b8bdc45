#!/usr/bin/env python3
"""Runs nodesaga beside the floor, bash and any peers, as whole processes, and prints ratios. See docs/performance.md."""

import argparse
import http.server
import json
import os
import random
import shlex
import shutil
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

BENCHES = Path(__file__).resolve().parent
ROUNDS = 7
LIMIT_SECONDS = 600

Step = dict[str, object]
Measure = Callable[[], float]
# Prepares a folder for `KIND COUNT [LAST]`, as floor.c takes them, and returns the command that runs that chain.
Contender = Callable[[Path, list[str]], list[str]]

SET: Step = {"action": "set"}


def execute(*words: str, sync: bool = False) -> Step:
    return {"action": "exec", "with": {"command": words, "sync": sync}}


def start(command: Sequence[str], folder: Path) -> subprocess.Popen[bytes]:
    with open(folder / "output", "wb") as output:
        return subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)


def timed(command: Sequence[str], folder: Path) -> float:
    began = time.perf_counter()
    process = start(command, folder)
    # A wait with a timeout would poll, and blur short times.
    watchdog = threading.Timer(LIMIT_SECONDS, process.kill)
    watchdog.start()
    code = process.wait()
    took = time.perf_counter() - began
    watchdog.cancel()
    if code:
        raise SystemExit(f"{shlex.join(command)} exited with {code}:\n{(folder / 'output').read_text()[-2000:]}")
    return took


def compare(title: str, measures: Mapping[str, Measure], rounds: int = ROUNDS) -> None:
    """They take turns, so that a slow spell of the disk hits all alike. Each ratio is to the first, within a round."""
    times = [[measure() for measure in measures.values()] for _ in range(rounds)]
    print(title)
    for place, name in enumerate(measures):
        ratios = [row[place] / row[0] for row in times]
        median = statistics.median(row[place] for row in times)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"  {name:10} {median * 1000:9.1f} ms  {statistics.median(ratios):7.2f}  ({spread})", flush=True)


class Bench:
    def __init__(self, binary: Path, work: Path, peers: Mapping[str, list[str]]) -> None:
        self.work = work
        self.binary = binary
        self.nodesaga = [str(binary), "--state-dir", "state", "--config-dir", "config"]
        subprocess.run(["cc", "-O2", "-o", work / "floor", BENCHES / "floor.c", "-lsqlite3"], check=True)
        self.contenders: dict[str, Contender] = {
            "floor": partial(self.peer, [str(work / "floor")]),
            "nodesaga": self.chain,
        }
        self.contenders |= {name: partial(self.peer, command) for name, command in peers.items()}

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work))

    def run_of(self, folder: Path, steps: Sequence[Step]) -> list[str]:
        named = [{"id": f"s{place}", **step} for place, step in enumerate(steps)]
        (folder / "w.json").write_text(json.dumps({"name": "w", "max_interruptions": 99, "steps": named}))
        return [*self.nodesaga, "run", "w.json"]

    def time_steps(self, steps: Sequence[Step]) -> float:
        folder = self.folder()
        return timed(self.run_of(folder, steps), folder)

    def chain(self, folder: Path, words: list[str]) -> list[str]:
        kind, count, *last = words
        step = SET if kind == "set" else execute("/bin/true", sync=kind == "flushed")
        return self.run_of(folder, [step] * int(count) + [execute(program) for program in last])

    @staticmethod
    def peer(command: list[str], _: Path, words: list[str]) -> list[str]:
        return command + words

    def chains(self) -> None:
        def measure(contender: Contender, kind: str) -> float:
            folder = self.folder()
            return timed(contender(folder, [kind, "2000"]), folder)

        for kind in ["exec", "flushed", "set"]:
            measures: dict[str, Measure] = {name: partial(measure, one, kind) for name, one in self.contenders.items()}
            if kind == "exec":
                loop = ["bash", "-c", "for ((i = 0; i < 2000; i++)); do /bin/true; done"]
                measures["bash"] = partial(timed, loop, self.work)
            if kind == "flushed":
                measures = {name: measures[name] for name in ["floor", "nodesaga"]}
                measures["unflushed"] = partial(measure, self.contenders["floor"], "exec")
            compare(f"2,000 sequential {kind} steps", measures, 5)

    def resume(self) -> None:
        def until_last_step(command: list[str], folder: Path) -> float:
            began = time.perf_counter()
            process = start(command, folder)
            signal.alarm(LIMIT_SECONDS)
            with open(folder / "begun") as begun:
                took, step = time.perf_counter() - began, int(begun.readline())
            signal.alarm(0)
            process.kill()
            process.wait()
            os.kill(step, signal.SIGKILL)
            time.sleep(0.2)
            return took

        last = self.work / "last"
        last.write_text("#!/bin/sh\necho $$ >begun\nexec sleep 100\n")
        last.chmod(0o755)
        for count in [100, 10_000]:
            measures: dict[str, Measure] = {}
            for name, contender in self.contenders.items():
                folder = self.folder()
                os.mkfifo(folder / "begun")
                command = contender(folder, ["exec", str(count), str(last)])
                until_last_step(command, folder)
                measures[name] = partial(
                    until_last_step, [*self.nodesaga, "resume"] if name == "nodesaga" else command, folder
                )
            compare(f"From the start after a kill to the next step, with {count:,} ended steps", measures)

    def count_calls(self, calls: str, command: list[str], folder: Path) -> int:
        timed(["strace", "-fqqy", "-e", "signal=none", "-e", f"trace={calls}", "-o", "calls", *command], folder)
        # An eventfd is how one thread wakes another.
        lines = (folder / "calls").read_text().splitlines()
        return sum("resumed>" not in line and "eventfd" not in line for line in lines)

    def fsyncs(self) -> None:
        print("Syncs for each of 2,000 steps")
        for name, step in {"set": SET, "exec": execute("/bin/true")}.items():
            for shape, keys in {"in a chain": step, "side by side": {**step, "needs": []}}.items():
                folder = self.folder()
                syncs = self.count_calls("fsync,fdatasync", self.run_of(folder, [keys] * 2000), folder)
                print(f"  {name + ' ' + shape:18} {syncs / 2000:.3f}", flush=True)

    def growth(self) -> None:
        shapes: dict[str, Callable[[int], list[Step]]] = {
            "a chain": lambda count: [SET] * count,
            "a for_each": lambda count: [{**SET, "for_each": f"range({count})"}],
        }
        for name, steps in shapes.items():
            compare(
                f"Steps in {name}",
                {f"{count:,}": partial(self.time_steps, steps(count)) for count in [2000, 20_000]},
                3,
            )

    def history(self) -> None:
        folders = {count: self.folder() for count in [10, 1000]}
        for count, folder in folders.items():
            run = self.run_of(folder, [SET] * 5)
            for _ in range(count):
                timed(run, folder)
        for command in ["status", "resume"]:
            measures = {
                f"{count:,} runs": partial(timed, [*self.nodesaga, command], folder)
                for count, folder in folders.items()
            }
            compare(f"`{command}` with nothing under way", measures, 51)
        changes = "write,pwrite64,fsync,fdatasync,ftruncate,unlink,rename"
        print(f"  {self.count_calls(changes, [*self.nodesaga, 'resume'], folders[1000])} calls of {changes}")

    def memory(self) -> None:
        folder = self.folder()
        commands = {
            f"{os} reset": [str(self.binary), "--sandbox", os, "run", f"{os}-node-reset"] for os in ["linux", "windows"]
        }
        commands["a step that prints 1 GB"] = self.run_of(folder, [execute("head", "-c", "1G", "/dev/urandom")])
        print("Peak resident memory")
        for name, command in commands.items():
            print(f"  {name:24} {self.peak(command, folder):.1f} MB", flush=True)

    @staticmethod
    def peak(command: list[str], folder: Path) -> float:
        timed(["time", "--format=%M", "--output=peak", *command], folder)
        return int((folder / "peak").read_text()) * 1024 / 1e6

    def outputs(self) -> None:
        """Each prints 1 MiB of JSON, and reads what the one before it has printed."""
        pod = {"metadata": {"name": "app-1", "labels": {"app": "app"}}, "status": {"phase": "Running", "restarts": 0}}
        print("Peak resident memory with steps that each print 1 MiB")
        for shape, item in {"objects": pod, "zeros": 0}.items():
            items = [item] * ((2**20 - 2) // (len(json.dumps(item, separators=(",", ":"))) + 1))
            for count in [20, 1000] if shape == "objects" else [20]:
                folder = self.folder()
                (folder / "printed").write_text(json.dumps(items, separators=(",", ":")))
                step = execute("cat", "printed")
                readers = [{**step, "when": f"steps.s{place}.output.json | length"} for place in range(count - 1)]
                run = self.run_of(folder, [step, *readers, {**SET, "with": {"first": "{{ steps.s0.output.json[0] }}"}}])
                peaks = [self.peak(command, folder) for command in [run, [*self.nodesaga, "status", "last"]]]
                print(f"  {count:5,} steps, {shape:8} {peaks[0]:.0f} MB; their `status` {peaks[1]:.0f} MB", flush=True)
                shutil.rmtree(folder)
        folder = self.folder()
        items = [pod] * ((2**20 - 100) // (len(json.dumps(pod, separators=(",", ":"))) + 1))
        (folder / "printed").write_text(json.dumps({"id": 1, "items": items}, separators=(",", ":")))
        undos = [{**SET, "with": {"id": f"{{{{ steps.s{place}.output.json.id }}}}"}} for place in range(1000)]
        run = self.run_of(folder, [*({**execute("cat", "printed"), "undo": undo} for undo in undos), execute("false")])
        peak = self.peak(["sh", "-c", '"$@"; [ $? = 1 ]', "-", *run], folder)
        print(f"  1,000 steps that are all undone, each by a field of its output: {peak:.0f} MB", flush=True)
        shutil.rmtree(folder)

    def readiness(self) -> None:
        folder = self.folder()
        ready = folder / "ready"

        class Healthz(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response_only(200 if ready.exists() else 503)
                self.end_headers()

        server = http.server.HTTPServer(("127.0.0.1", 0), Healthz)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        systemctl = folder / "systemctl"
        systemctl.write_text(f"#!/bin/sh\n[ -e {ready} ] && echo ActiveState=active || echo ActiveState=inactive\n")
        systemctl.chmod(0o755)
        waits: dict[str, Step] = {
            "healthz": {"action": "http.wait", "with": {"url": f"http://127.0.0.1:{server.server_port}/"}},
            "a service": {"action": "service.wait", "with": {"name": "stand-in"}},
        }
        print("From turning ready until the process has exited")
        for name, wait in waits.items():
            delays = []
            for _ in range(20):
                ready.unlink(missing_ok=True)
                process = start(["env", f"PATH={folder}", *self.run_of(folder, [{**wait, "timeout": "5s"}])], folder)
                time.sleep(random.uniform(0.1, 0.3))
                began = time.perf_counter()
                ready.touch()
                if process.wait():
                    raise SystemExit((folder / "output").read_text())
                delays.append((time.perf_counter() - began) * 1000)
            print(f"  {name:10} median {statistics.median(delays):.0f} ms, longest {max(delays):.0f} ms", flush=True)

    def windows_reset(self) -> None:
        delays = {
            "stop kubeproxy": 1.0,
            "stop kubelet": 2.0,
            "stop hns": 2.0,
            "hns delete network": 1.0,
            "start kubelet": 1.0,
        }
        pools_seconds, healthy_seconds = 2, 3
        looks_in_a_second = 20
        scenario = {
            "extends": "windows",
            "commands": [{"contains": line, "takes": f"{seconds}s"} for line, seconds in delays.items()],
            "hns": {"port_pool_looks": pools_seconds * looks_in_a_second},
            "services": {"kubelet": {"failed_probes": healthy_seconds * looks_in_a_second}},
        }
        folder = self.folder()
        (folder / "scenario.yaml").write_text(json.dumps(scenario))
        took = timed([str(self.binary), "--sandbox", ".", "run", "windows-node-reset"], folder)
        history = (folder / "history.log").read_text()
        work = sum(seconds for line, seconds in delays.items() if line in history)
        print("A Windows reset on the sandbox, until the kubelet is healthy")
        print(f"  the modelled delays alone {work + pools_seconds + healthy_seconds:5.1f} s")
        print(f"  nodesaga                  {took:5.1f} s, of which 2 s watch that the kubelet stays healthy")
        # It sleeps 10 s after deleting the network, or after each count of the port pools up to one that is 0.
        for name, sleeps in {"the script": 1, "when it counts pools": 2 + pools_seconds // 10}.items():
            print(f"  {name:25} {work + 10 * sleeps + healthy_seconds:5.1f} s, by adding up its sleeps", flush=True)

    def drain(self) -> None:
        subprocess.run([BENCHES / "drain.sh"], check=True, env={**os.environ, "NODESAGA_BINARY": str(self.binary)})


PARTS = ["chains", "resume", "fsyncs", "growth", "history", "memory", "outputs", "readiness", "windows_reset", "drain"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument(
        "--binary", type=Path, default=os.environ.get("NODESAGA_BINARY"), help="default: a release build"
    )
    parser.add_argument(
        "--peer", action="append", default=[], metavar="NAME=COMMAND", help="takes the arguments of floor.c"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if not options.binary:
        subprocess.run(["cargo", "build", "--quiet", "--locked", "--release"], cwd=BENCHES, check=True)
    binary = options.binary or BENCHES.parent / os.environ.get("CARGO_TARGET_DIR", "target") / "release/nodesaga"
    peers = {name: shlex.split(command) for name, _, command in (peer.partition("=") for peer in options.peer)}
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(binary.resolve(), Path(work), peers)
        for part in options.parts or PARTS:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
