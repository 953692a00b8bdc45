name: node-component-stop
description: Stop for good a component that `reconcile` has started on this machine, and delete its keys.
os: linux
lock: node

params:
  service: {type: string, default: kubelet}
  wipe: {type: string, default: "", description: A folder to empty last.}

steps:
  - id: disable
    action: service.disable
    with: &service {name: "{{ params.service }}", if_present: true}

  - id: stop
    action: service.stop
    with: *service

  - id: files
    action: file.remove
    with: {path: "/etc/kubernetes/nodesaga/{{ params.service }}"}

  - id: wipe
    when: params.wipe
    action: file.remove
    with: {path: "{{ params.wipe }}", keep_folder: true}
