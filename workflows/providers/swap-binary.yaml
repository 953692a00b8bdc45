name: swap-binary
description: >-
  Replace the binary of a Linux service atomically, and prove that the kubelet is healthy with it. If
  it is not, put the old one back.
os: linux
lock: node

params:
  service: {type: string}
  path: {type: string}
  new: {type: string, description: The file that takes its place.}
  roll_back: {type: bool, default: true}
  also_restore: {type: list, default: [], description: More files that a rollback takes back from FILE.before-nodesaga.}
  healthz: {type: string, default: "http://127.0.0.1:10248/healthz"}
  healthz_timeout: {type: duration, default: 5m}
  healthz_stable_for: {type: duration, default: 5s}

exit_code: ERR_KUBELET_START_FAIL

steps:
  # If one is there, an earlier rollback has failed, and the binary in place is the broken one.
  - id: back_up
    action: file.copy
    with: {from: "{{ params.path }}", path: &backup "{{ params.path }}.before-nodesaga", keep_existing: true}
    undo: {when: params.roll_back, action: file.remove, with: {path: *backup}}

  - id: stop
    action: service.stop
    with: &stop {name: "{{ params.service }}", hold: true}
    undo:
      - {action: service.start, with: &start {name: "{{ params.service }}"}, timeout: &start_timeout 15m}
      - action: http.wait
        with: &healthz {url: "{{ params.healthz }}", stable_for: "{{ params.healthz_stable_for }}"}
        timeout: &healthz_timeout "{{ params.healthz_timeout }}"

  - id: swap
    action: file.copy
    with: {from: "{{ params.new }}", path: "{{ params.path }}"}
    undo:
      - {when: params.roll_back, action: service.stop, with: *stop}
      - {when: params.roll_back, action: file.copy, with: {from: *backup, path: "{{ params.path }}"}}
      - when: params.roll_back
        for_each: params.also_restore
        action: file.copy
        with: {from: "{{ item }}.before-nodesaga", path: "{{ item }}", if_present: true}

  - id: start
    action: service.start
    with: *start
    timeout: *start_timeout

  - id: healthy
    action: http.wait
    with: *healthz
    timeout: *healthz_timeout

  - id: drop_backup
    action: file.remove
    with: {path: *backup}
    irreversible: true
