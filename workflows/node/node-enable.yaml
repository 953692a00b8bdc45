name: node-enable
description: Undo node-disable, and start what a reboot has left down meanwhile.
lock: node

params:
  services: {type: list, description: As node-inspect gave them.}
  on_boot: {type: list, default: []}

steps:
  - id: enable
    for_each: params.services
    action: service.enable
    with: {name: "{{ item.name }}", start_type: "{{ item.start_type }}"}

  - id: on_boot
    for_each: params.on_boot
    action: on_boot.add
    with: {workflow: "{{ item }}"}

  - id: now
    action: service.find
    with: {names: "{{ params.services | selectattr('running') | map(attribute='name') | list }}"}

  # On Windows it is the per-boot reset that prepares the network and starts the kubelet.
  - id: missed_boot
    when: steps.now.output | rejectattr('running') | list
    for_each: params.on_boot
    action: workflow.call
    with: {workflow: "{{ item }}"}

  - id: start
    for_each: steps.now.output | reverse | list
    action: service.start
    with: {name: "{{ item.name }}"}
    exit_code: ERR_KUBELET_START_FAIL
