name: rollout-preflight
description: Fail unless each of these nodes could be drained. It changes nothing.

params:
  nodes: {type: list, description: Their names.}
  force: {type: bool, default: false}
  delete_emptydir_data: {type: bool, default: false}
  disable_eviction: {type: bool, default: false}

steps:
  - id: budgets
    when: not params.disable_eviction
    action: kubernetes.check_budgets
    with: {nodes: "{{ params.nodes }}"}

  - id: pods
    for_each: params.nodes
    pace: {parallel: 16}
    action: kubernetes.plan_drain
    with:
      node: "{{ item }}"
      force: "{{ params.force }}"
      delete_emptydir_data: "{{ params.delete_emptydir_data }}"
