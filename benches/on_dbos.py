"""What floor.c does, with its arguments, as a workflow of DBOS on SQLite."""

import os
import subprocess
import sys

from dbos import DBOS, SetWorkflowID

DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})


@DBOS.step()
def step(program: str | None) -> None:
    if program:
        subprocess.run([program], check=True)


@DBOS.workflow()
def chain(kind: str, count: str, *last: str) -> None:
    for _ in range(int(count)):
        step("/bin/true" if kind == "exec" else None)
    for program in last:
        step(program)


is_resumed = os.path.exists("dbos.db")
DBOS.launch()
if is_resumed:
    DBOS.retrieve_workflow("only").get_result()
else:
    with SetWorkflowID("only"):
        chain(*sys.argv[1:])
# Its orderly shutdown would count against it.
os._exit(0)
