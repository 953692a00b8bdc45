name: reconcile-stop
description: "For `reconcile`: stop a control-plane service on some workers."
lock: cluster

params:
  cluster: {type: string}
  operation: {type: string, description: "What this is, and why."}
  service: {type: string}
  machines: {type: list}

steps:
  - id: machines
    for_each: params.machines
    pace: {parallel: 32, max_failures: 100%}
    action: workflow.call
    with:
      workflow: node-component-stop
      params: {service: "{{ params.service }}"}
      node: "{{ item.host }}"
      ssh: "{{ item.ssh }}"
      program: "{{ item.program }}"
      away_for: 2m
    timeout: 10m
