name: node-maintenance
description: >-
  Take one node down, have a workflow work on it, and bring it back. After a failure a node that is
  well is put back. One that is not keeps its cordon and its Leases, with the reason on it.
# No step here can bring this machine down, and a node may wait for its turn through many restarts of a long run.
max_interruptions: 50

params:
  task:
    type: map
    fields:
      name: {type: string, description: The Node's.}
      planned: {type: map, description: Its facts when the work was planned.}
      machine: {type: string, description: As a call names it.}
      workflow: {type: string, description: "It is given `stage`. Its output `rebooted` says whether a new boot is to come."}
      params: {type: map}
      node: {type: map, description: Its parameter of that name.}
      group: {type: string, default: ""}
  version: {type: string, default: "", description: What the kubelet has to report afterwards. Without one the work is a reboot.}
  gate:
    type: map
    default: {}
    fields:
      selector: {type: string, default: ""}
      max_unavailable: {type: int, default: 1}
      window: {type: string, default: ""}
      asks_etcd: {type: bool, default: true}
      etcd: {type: map, default: {}}
  route:
    type: map
    default: {}
    fields:
      via: {type: string, default: ssh}
      ssh: {type: list, default: [ssh]}
      program: {type: list, default: [nodesaga]}
      by_ip: {type: bool, default: false}
  drain:
    type: map
    default: {}
    fields:
      force: {type: bool, default: false}
      delete_emptydir_data: {type: bool, default: false}
      disable_eviction: {type: bool, default: false}
  hooks:
    type: map
    default: {}
    fields:
      before_drain: {type: string, default: ""}
      after_node: {type: string, default: ""}
  timeouts:
    type: map
    default: {}
    fields:
      lease: {type: duration, default: 30m}
      drain: {type: duration, default: 10m}
      node: {type: duration, default: 1h}
      ready: {type: duration, default: 10m}

exit_codes: {VETOED: 163}

steps:
  # The gate does not wait for the run's own window, which may take days.
  - id: window
    when: params.gate.window
    for_each: [open]
    pace: {window: "{{ params.gate.window }}"}
    action: set

  # Its undo comes last, and keeps the Leases unless the node has been put back.
  - id: lease
    action: kubernetes.lease
    with: &gate
      node: &name "{{ params.task.name }}"
      selector: "{{ params.gate.selector }}"
      max_unavailable: "{{ params.gate.max_unavailable }}"
      window: "{{ params.gate.window }}"
      etcd: "{{ params.gate.etcd if params.gate.asks_etcd else none }}"
      route: "{{ params.route }}"
    timeout: "{{ params.timeouts.lease }}"
    undo: {action: kubernetes.release, with: &node {node: *name}}

  # Another run may have done the work since it was planned.
  - id: node
    action: maintenance.assess
    with: {node: *name, planned: "{{ params.task.planned }}", version: &version "{{ params.version }}"}

  # What an earlier try had prepared may be used up.
  - id: prepare
    when: steps.node.output.left_down
    action: workflow.call
    with:
      <<: &on_the_machine
        node: "{{ params.task.machine }}"
        via: "{{ params.route.via }}"
        ssh: "{{ params.route.ssh }}"
        program: "{{ params.route.program }}"
        workflow: "{{ params.task.workflow }}"
      params: "{{ dict(params.task.params, stage='prepare', node=dict(params.task.node, boot_id='', left_down=true)) }}"
    timeout: &node_timeout "{{ params.timeouts.node }}"

  - id: before_drain
    when: steps.node.output.is_due and params.hooks.before_drain
    action: workflow.call
    with: {workflow: "{{ params.hooks.before_drain }}", params: *node}
    exit_code: VETOED

  - id: drain
    when: &is_due steps.node.output.is_due
    action: maintenance.take_out
    with: &way_down {gate: *gate, drain: "{{ params.drain }}"}
    timeout: "{{ params.timeouts.drain }}"
    undo: {when: &was_well not steps.node.output.left_down, action: maintenance.put_back, with: *node, checkpoint: true}

  # By its boot id the machine makes sure that it is the Node's. That of a node that was left down may be stale.
  - id: identity
    when: *is_due
    action: set
    with:
      now: "{{ {'boot_id': '', 'left_down': true} if steps.node.output.left_down else {'boot_id': steps.drain.output.boot_id} }}"

  - id: machine
    when: *is_due
    guard: {action: maintenance.check, with: *way_down}
    action: workflow.call
    with:
      <<: *on_the_machine
      params: "{{ dict(params.task.params, stage='apply', node=dict(params.task.node, **steps.identity.output.now)) }}"
    timeout: *node_timeout
    # A machine whose work fails takes it back itself, and has to be as it was. After work that has succeeded, it is enough
    # that the node is well.
    undo:
      when: *was_well
      action: maintenance.prove
      with:
        node: *name
        before: &before "{{ steps.drain.output }}"
        effects:
          kubelet_version: "{{ '' if steps.machine.state == 'succeeded' else steps.drain.output.kubelet_version }}"
          rebooted: "{{ (steps.machine.output or {}).rebooted | default(false) }}"
      timeout: &ready_timeout "{{ params.timeouts.ready }}"

  - id: back
    when: *is_due
    action: maintenance.prove
    with:
      node: *name
      before: *before
      effects:
        rebooted: "{{ steps.machine.output.rebooted | default(false) }}"
        recreated: "{{ steps.machine.output.recreated | default(false) }}"
        kubelet_version: *version
    timeout: *ready_timeout

  - id: after_node
    when: steps.node.output.is_due and params.hooks.after_node
    action: workflow.call
    with: {workflow: "{{ params.hooks.after_node }}", params: *node}
    irreversible: true
    exit_code: VETOED

  # With the node's Lease in hand, any run's cordon is this one's to lift.
  - id: put_back
    action: maintenance.put_back
    with: {node: *name, takes_over: "{{ steps.node.output.left_down }}"}
    irreversible: true

finally:
  - id: reason
    when: run.error and steps.node.state == 'succeeded'
    action: maintenance.leave_down
    with: {node: *name, reason: "run {{ run.id }}: {{ run.error }}"}
