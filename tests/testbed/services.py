#!/usr/bin/python3 -IS
"""The service manager of a test machine, and its `systemctl`. Services are plain processes, and none is restarted."""

import os
import sys
import time
from collections.abc import Callable

UNITS = "/etc/systemd/system"
REQUESTS = "/run/services"


def read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def pid_of(unit: str) -> int:
    pid = read(f"/run/{unit}.pid")
    return int(pid) if pid and ") Z " not in (read(f"/proc/{pid}/stat") or ") Z ") else 0


def launch(unit: str, logs: str) -> None:
    import shlex
    import subprocess

    lines = read(f"{UNITS}/{unit}").replace("\\\n", "").splitlines()
    keys = dict(line.split("=", 1) for line in lines if "=" in line)
    words = shlex.split(keys["ExecStart"].replace("%%", "%").replace("$$", "$"))
    # Its exit code is lost to a parent that leaves reaping to the kernel.
    if not subprocess.run(
        f"{keys.get('ExecStartPre', ':')} && echo", shell=True, capture_output=True, check=False
    ).stdout:
        words = ["false"]
    variables = shlex.split(f"PATH=/usr/bin:/bin {keys['Environment']} {read(keys['EnvironmentFile'])}")
    with open(f"{logs}/{unit}.log", "a") as log:
        env = dict(variable.split("=", 1) for variable in variables)
        process = subprocess.Popen(words, env=env, stdout=log, stderr=log, start_new_session=True)
    with open(f"/run/{unit}.new", "w") as file:
        file.write(str(process.pid))
    os.rename(f"/run/{unit}.new", f"/run/{unit}.pid")


def serve(logs: str) -> None:
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in os.fdopen(os.open(REQUESTS, os.O_RDWR)):
        launch(line.strip(), logs)


def wait_until(is_so: Callable[[], bool], seconds: int) -> bool:
    end = time.monotonic() + seconds
    while not is_so() and time.monotonic() < end:
        time.sleep(0.02)
    return is_so()


def stop(unit: str, signals: list[int]) -> None:
    for number in signals:
        if pid := pid_of(unit):
            os.kill(pid, number)
            # Its other threads can outlast the first, and keep its ports.
            wait_until(lambda: not os.path.exists(f"/proc/{pid}"), 90)


def start(unit: str) -> None:
    before = read(f"/run/{unit}.pid")
    if not pid_of(unit):
        with open(REQUESTS, "w") as requests:
            requests.write(f"{unit}\n")
        if not wait_until(lambda: read(f"/run/{unit}.pid") != before, 20):
            sys.exit(f"{unit} has not started")


def show(unit: str) -> None:
    pid = pid_of(unit)
    print(f"LoadState={'loaded' if os.path.exists(f'{UNITS}/{unit}') else 'not-found'}")
    print(f"ActiveState={'active' if pid else 'inactive'}\nMainPID={pid}")
    print(f"UnitFileState={'enabled' if read(f'{UNITS}/{unit}.state') == 'enable' else 'disabled'}")


def main() -> None:
    verb, *rest = (word for word in sys.argv[1:] if word != "--no-ask-password")
    unit = rest[-1] if rest else ""
    if verb == "serve":
        serve(unit)
    if verb in ("stop", "restart", "kill"):
        stop(unit, [9] if verb == "kill" else [15, 9])
    if verb in ("start", "restart"):
        start(unit)
    if verb == "show":
        show(unit)
    if verb in ("enable", "disable"):
        with open(f"{UNITS}/{unit}.state", "w") as file:
            file.write(verb)


main()
