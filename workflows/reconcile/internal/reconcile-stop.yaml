name: reconcile-stop
description: "For `reconcile`: stop a control-plane service on some workers."
lock: cluster
lock_per_cluster: true
resume_within: 15m

params:
  cluster: {type: string}
  revision: {type: string, description: Of the cluster file.}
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
      node: "{{ item.host or '.' }}"
      ssh: "{{ item.ssh }}"
      program: "{{ item.program }}"
      away_for: 2m
    timeout: 10m
