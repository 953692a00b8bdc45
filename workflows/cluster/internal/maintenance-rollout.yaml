name: maintenance-rollout
description: >-
  Take many nodes through node-maintenance: the control plane one node at a time, then the workers at
  a set pace. Nodes whose work has been done are left out, so a retry goes on with the others.

params:
  tasks: {type: list, description: One for each node.}
  version: {type: string, default: ""}
  pace: {type: map, description: As pace.resolve gives it.}
  by: {type: string, default: ""}
  # node-maintenance declares the fields of these.
  gate: {type: map}
  route: {type: map, default: {}}
  drain: {type: map}
  hooks: {type: map}
  timeouts: {type: map}

steps:
  - id: plan
    action: rollout.plan
    with: {tasks: "{{ params.tasks }}", version: &version "{{ params.version }}", by: "{{ params.by }}"}

  - id: control_plane
    for_each: steps.plan.output.control_plane
    pace: {window: &window "{{ params.pace.window }}"}
    action: workflow.call
    with: &maintenance
      workflow: node-maintenance
      params:
        task: "{{ item }}"
        version: *version
        gate: "{{ dict(params.gate, max_unavailable=params.pace.parallel) }}"
        route: "{{ params.route }}"
        drain: "{{ params.drain }}"
        hooks: "{{ params.hooks }}"
        timeouts: "{{ params.timeouts }}"
    # A node whose window has closed has been put back, and waits for the next.
    retry: &next_window {attempts: 10, on_exit_codes: [198]}
    timeout: &a_window_and_more 30d

  - id: workers
    for_each: steps.plan.output.workers
    pace:
      parallel: "{{ params.pace.parallel }}"
      max_failures: "{{ params.pace.max_failures }}"
      canary: "{{ params.pace.canary }}"
      soak: "{{ params.pace.soak }}"
      by: item.group
      window: *window
    action: workflow.call
    with: *maintenance
    retry: *next_window
    timeout: *a_window_and_more
