name: node-disable
description: Keep a node's services from starting at its next boot. What runs now goes on running.
lock: node

params:
  services: {type: list, description: As node-inspect gives them.}
  on_boot: {type: list, default: []}

exit_codes: {NODE_DISABLE_FAILED: 156}
exit_code: NODE_DISABLE_FAILED

steps:
  # First, since a per-boot reset would start the services whatever their start type.
  - id: on_boot
    for_each: params.on_boot
    action: on_boot.remove
    with: {workflow: "{{ item }}"}

  - id: disable
    for_each: params.services
    action: service.disable
    with: {name: "{{ item.name }}"}
