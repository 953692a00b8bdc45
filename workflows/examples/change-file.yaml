# nodesaga run workflows/examples/change-file.yaml -p path=motd -p content=hello -p check=grep,-q,hello
name: change-file
description: Replace a file's content, run a check on it, and put the old content back if the check fails.

params:
  path: {type: string}
  content: {type: string}
  check: {type: list, description: A command; the file's path is added to it.}

exit_codes: {CHECK_FAILED: 100}

steps:
  - id: old
    action: file.read
    with: {path: "{{ params.path }}", if_present: true}
  - id: write
    action: file.write
    with: {path: "{{ params.path }}", content: "{{ params.content }}\n"}
    undo:
      - when: steps.old.output.exists
        action: file.write
        with: {path: "{{ params.path }}", content: "{{ steps.old.output.content }}"}
      - when: not steps.old.output.exists
        action: file.remove
        with: {path: "{{ params.path }}"}
  - id: check
    action: exec
    with: {command: "{{ params.check + [params.path] }}"}
    exit_code: CHECK_FAILED
