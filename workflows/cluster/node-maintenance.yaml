name: node-maintenance
description: >-
  Take one node down, have a workflow work on it, and bring it back. After a failure a node that is
  well is put back. One that is not keeps its cordon and its Leases, with the reason on it. A node that
  cannot take the work is skipped.
# No step here can bring this machine down, and a node may wait for its turn through many restarts of a long run.
max_interruptions: 50

params:
  task:
    type: map
    fields:
      name: {type: string, description: The Node's.}
      planned: {type: map, description: Its facts when the work was planned.}
      machine: {type: string, description: As a call names it.}
      program: {type: list, default: [], description: "How nodesaga is started there, if not as `route` says."}
      workflow: {type: string, description: "It is given `stage`. Its output `rebooted` says whether a new boot is to come."}
      params: {type: map}
      node: {type: map, description: Its parameter of that name.}
      group: {type: string, default: ""}
      is_unprepared: {type: bool, default: false}
  version: {type: string, default: "", description: What the kubelet has to report afterwards. Without one the work is a reboot.}
  only_if_required: {type: bool, default: false, description: "The work is done only if its stage `prepare` still gives `required`."}
  is_essential: {type: bool, default: false, description: Fail rather than skip the node.}
  gate:
    type: map
    default: {}
    fields:
      selector: {type: string, default: ""}
      max_unavailable: {type: int, default: 1}
      down_before: {type: list, default: []}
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
      after_drain: {type: string, default: ""}
      before_uncordon: {type: string, default: ""}
      after_uncordon: {type: string, default: ""}
  timeouts:
    type: map
    default: {}
    fields:
      lease: {type: duration, default: 30m}
      drain: {type: duration, default: 10m}
      node: {type: duration, default: 1h}
      ready: {type: duration, default: 10m}
      load_balancers: {type: duration, default: 30s}
      settle: {type: duration, default: 3s}

exit_codes: {VETOED: 163}

steps:
  # The gate does not wait for the run's own window, which may take days.
  - id: window
    when: params.gate.window
    for_each: [open]
    pace: {window: "{{ params.gate.window }}"}
    action: set

  - id: look
    action: maintenance.assess
    with: &assess
      node: &name "{{ params.task.name }}"
      planned: "{{ params.task.planned }}"
      version: &version "{{ params.version }}"
      drain: &drain "{{ params.drain }}"

  # Its undo comes last, and keeps the Leases unless the node has been put back.
  - id: lease
    when: &is_wanted steps.look.output.goes
    action: kubernetes.lease
    with: &gate
      node: *name
      selector: "{{ params.gate.selector }}"
      max_unavailable: "{{ params.gate.max_unavailable }}"
      down_before: "{{ params.gate.down_before }}"
      window: "{{ params.gate.window }}"
      etcd: "{{ params.gate.etcd if params.gate.asks_etcd else none }}"
      route: "{{ params.route }}"
    timeout: "{{ params.timeouts.lease }}"
    undo: {action: kubernetes.release, with: &node {node: *name}}

  # The wait may have been long, and another run may have done the work.
  - id: node
    when: *is_wanted
    action: maintenance.assess
    with: *assess

  # By its boot id the machine makes sure that it is the Node's. That of a node that was left down may be stale.
  - id: found
    action: set
    with:
      node: "{{ steps.node.output or steps.look.output }}"
      stale: "{{ {'boot_id': '', 'left_down': true} if (steps.node.output or steps.look.output).left_down else {} }}"
      is_to_be_asked: "{{ params.task.is_unprepared or params.only_if_required }}"

  # What an earlier try had prepared may be used up.
  - id: prepare
    when: steps.found.output.node.goes and (steps.found.output.stale or steps.found.output.is_to_be_asked)
    action: workflow.call
    with:
      <<: &on_the_machine
        node: "{{ params.task.machine }}"
        machine_of: *name
        via: "{{ params.route.via }}"
        ssh: "{{ params.route.ssh }}"
        program: "{{ params.task.program or params.route.program }}"
        workflow: "{{ params.task.workflow }}"
      params: "{{ dict(params.task.params, stage='prepare', node=dict(params.task.node, boot_id='', **steps.found.output.stale)) }}"
    timeout: &node_timeout "{{ params.timeouts.node }}"
    continue_on_error: true
    undo: []

  - id: answer
    action: set
    with:
      required: "{{ not params.only_if_required or steps.found.output.stale or (steps.prepare.output or {}).required | default(false) }}"
      unknown: "{{ (steps.prepare.output or {}).unknown | default('') if params.only_if_required else '' }}"

  - id: turn
    action: set
    with:
      skipped: "{{ steps.found.output.node.obstacle or steps.prepare.error or steps.answer.output.unknown }}"
      is_due: "{{ steps.found.output.node.goes and steps.answer.output.required }}"

  - id: essential
    when: params.is_essential
    action: assert
    with:
      that: not steps.turn.output.skipped
      message: "no other node can go on without {{ params.task.name }}: {{ steps.turn.output.skipped }}"
    exit_code: NODES_SKIPPED

  - id: mark
    when: steps.turn.output.is_due and not steps.turn.output.skipped
    action: maintenance.mark
    with: *node
    undo: {action: maintenance.unmark, with: *node}

  - id: before_drain
    when: steps.mark.output and params.hooks.before_drain
    action: workflow.call
    with: {workflow: "{{ params.hooks.before_drain }}", params: *node}
    exit_code: VETOED
    always_undo: true

  - id: load_balancers
    when: steps.mark.output and steps.mark.output.was_load_balanced
    action: sleep
    with: {for: "{{ params.timeouts.load_balancers }}"}

  - id: drain
    when: &goes steps.mark.output
    action: maintenance.take_out
    with: &way_down {gate: *gate, drain: *drain}
    timeout: "{{ params.timeouts.drain }}"
    undo:
      # A smoke test that could not even start has not passed.
      when: &may_return not steps.node.output.left_down and steps.before_uncordon.state != 'failed'
      action: maintenance.put_back
      with: *node

  - id: after_drain
    when: steps.mark.output and params.hooks.after_drain
    action: workflow.call
    with: {workflow: "{{ params.hooks.after_drain }}", params: *node}
    exit_code: VETOED
    always_undo: true

  - id: identity
    when: *goes
    action: set
    with:
      now: "{{ steps.found.output.stale or {'boot_id': steps.drain.output.boot_id} }}"

  - id: machine
    when: *goes
    guard: {action: maintenance.check, with: *way_down}
    action: workflow.call
    with:
      <<: *on_the_machine
      params: "{{ dict(params.task.params, stage='apply', node=dict(params.task.node, **steps.identity.output.now)) }}"
    timeout: *node_timeout
    # A machine whose work fails takes it back itself, and has to be as it was. After work that has succeeded, it is enough
    # that the node is well.
    undo:
      when: *may_return
      action: maintenance.prove
      with:
        node: *name
        if_present: true
        before: &before "{{ steps.drain.output }}"
        effects:
          kubelet_version: "{{ '' if steps.machine.state == 'succeeded' else steps.drain.output.kubelet_version }}"
          rebooted: &rebooted "{{ (steps.machine.output or {}).rebooted | default(false) }}"
      timeout: &ready_timeout "{{ params.timeouts.ready }}"

  - id: back
    when: *goes
    action: maintenance.prove
    with:
      node: *name
      before: *before
      effects:
        rebooted: *rebooted
        recreated: "{{ steps.machine.output.recreated | default(false) }}"
        kubelet_version: *version
    timeout: *ready_timeout

  - id: before_uncordon
    when: steps.mark.output and params.hooks.before_uncordon
    action: workflow.call
    with: {workflow: "{{ params.hooks.before_uncordon }}", params: *node}
    irreversible: true
    exit_code: VETOED

  # With the node's Lease in hand, any run's cordon is this one's to lift.
  - id: put_back
    when: *goes
    action: maintenance.put_back
    with: {node: *name, takes_over: "{{ steps.node.output.left_down }}"}
    irreversible: true

  - id: after_uncordon
    when: steps.mark.output and params.hooks.after_uncordon
    action: workflow.call
    with: {workflow: "{{ params.hooks.after_uncordon }}", params: *node}
    exit_code: VETOED
    undo: []

  - id: settle
    when: *goes
    action: maintenance.settle
    with: {node: *name, for: "{{ params.timeouts.settle }}", before: *before, rebooted: *rebooted, pods_within: *ready_timeout}

  - id: release
    when: *is_wanted
    action: kubernetes.release
    with: *node

finally:
  - id: reason
    when: run.error and steps.lease.state == 'succeeded'
    action: maintenance.leave_down
    with: {node: *name, reason: "{{ run.error }}"}

outputs:
  node: *name
  done: "{{ steps.machine.state == 'succeeded' }}"
  skipped: "{{ steps.turn.output.skipped }}"
