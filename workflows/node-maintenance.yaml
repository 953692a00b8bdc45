name: node-maintenance
description: >-
  Take one node down and bring it back: the Lease, cordon, drain, a workflow on the machine, the wait
  until it is Ready, uncordon. After a failure a node that is well is put back. One that is not keeps
  its cordon and its Lease, with the reason on it.

params:
  node: {type: map, description: As it was when the work was planned.}
  address: {type: string, description: The machine as a call names it; empty is this one.}
  workflow: {type: string, description: It is given stage=apply. Its output `rebooted` says whether a new boot is to come.}
  workflow_params: {type: map}
  kubelet_version: {type: string, default: "", description: What the node has to report afterwards.}
  max_unavailable: {type: int, default: 1}
  etcd: {type: map, default: {}, description: As rollout-etcd gives it.}
  options: {type: map, description: The caller's parameters.}

exit_codes: {VETOED: 163}

steps:
  # Its undo comes last, and keeps the Lease unless the node has been put back.
  - id: lease
    action: kubernetes.lease
    with: {node: &name "{{ params.node.name }}", max_unavailable: "{{ params.max_unavailable }}", selector: "{{ params.options.selector }}"}
    timeout: "{{ params.options.lease_timeout }}"
    undo: {action: kubernetes.release, with: &node {node: *name}}

  - id: node
    action: kubernetes.node
    with: *node

  # Another run may have done the work since it was planned. A run's cordon says that it has not been finished.
  - id: work
    action: set
    with:
      left_down: "{{ steps.node.output.cordoned_by != '' }}"
      is_due: >-
        {{ steps.node.output.cordoned_by != '' or (
             steps.node.output.boot_id == params.node.boot_id if not params.kubelet_version
             else params.kubelet_version not in [steps.node.output.kubelet_version, (steps.node.output.kubelet_version | split('+'))[0]]
                  or (params.node.control_plane and not params.node.cordoned_by and params.node.kubelet_version == steps.node.output.kubelet_version)) }}

  # The wait for the Lease, or an interruption, may have outlasted it.
  - id: window
    when: steps.work.output.is_due and params.options.window
    for_each: [open]
    pace: {window: "{{ params.options.window }}"}
    action: set

  # The member of a node that was left down need not be well, but all the others have to be.
  - id: etcd_healthy
    when: steps.work.output.is_due and params.etcd and (params.node.control_plane or params.node.etcd)
    action: workflow.call
    with:
      <<: &route
        via: "{{ params.options.via | default('ssh') }}"
        ssh: "{{ params.options.ssh }}"
        program: "{{ params.options.node_program }}"
      node: "{{ (params.etcd.spare if steps.work.output.left_down and params.etcd.name == params.node.name else params.etcd.node) or '.' }}"
      workflow: etcd-health
      params: >-
        {{ dict(params.etcd.params, attempts=60,
                **({'except': [params.node.name] + params.node.addresses} if steps.work.output.left_down else {})) }}
    timeout: &node_timeout "{{ params.options.node_timeout }}"

  # A retry of a node that was left broken: what had been prepared may be used up.
  - id: prepare
    when: steps.work.output.left_down
    action: workflow.call
    with:
      <<: &on_the_machine {<<: *route, node: "{{ params.address or '.' }}", workflow: "{{ params.workflow }}"}
      params: "{{ dict(params.workflow_params, stage='prepare', node=dict(params.workflow_params.node, boot_id='', left_down=true)) }}"
    timeout: *node_timeout

  - id: before_drain
    when: steps.work.output.is_due and params.options.before_drain
    action: workflow.call
    with: {workflow: "{{ params.options.before_drain }}", params: *node}
    exit_code: VETOED

  - id: cordon
    when: &is_due steps.work.output.is_due
    action: kubernetes.cordon
    with: *node
    undo: {when: not steps.work.output.left_down, action: kubernetes.uncordon, with: *node, checkpoint: true}

  - id: drain
    when: *is_due
    action: kubernetes.drain
    with: &drain
      node: *name
      force: "{{ params.options.force }}"
      delete_emptydir_data: "{{ params.options.delete_emptydir_data }}"
      disable_eviction: "{{ params.options.disable_eviction }}"
    timeout: "{{ params.options.drain_timeout }}"

  # Now and not earlier, or a reboot during the drain would pass for the one that is asked for.
  - id: before
    when: *is_due
    action: kubernetes.node
    with: *node

  - id: pods_before
    when: steps.work.output.is_due and (params.node.control_plane or params.node.etcd)
    action: kubernetes.control_plane_pods
    with: *node

  - id: machine
    when: *is_due
    guard: [{action: kubernetes.check_drained, with: *drain}, {action: kubernetes.check_gate, with: *node}]
    action: workflow.call
    with:
      <<: *on_the_machine
      params: >-
        {{ dict(params.workflow_params, stage='apply',
                node=dict(params.workflow_params.node, boot_id='' if steps.work.output.left_down else steps.before.output.boot_id)) }}
    timeout: *node_timeout
    # The machine takes its own work back. This is the proof that the node is as it was, and well.
    undo:
      when: not steps.work.output.left_down
      action: kubernetes.wait_for_node
      with:
        node: *name
        heartbeat: true
        kubelet_version: "{{ steps.before.output.kubelet_version }}"
        control_plane: &pods "{{ steps.pods_before.output or [] }}"
      timeout: &ready_timeout "{{ params.options.ready_timeout }}"

  - id: back
    when: *is_due
    action: kubernetes.wait_for_node
    with:
      node: *name
      boot_id_other_than: "{{ steps.before.output.boot_id if steps.machine.output.rebooted | default(false) else none }}"
      kubelet_version: "{{ params.kubelet_version or none }}"
      may_be_replaced: "{{ steps.machine.output.recreated | default(false) }}"
      control_plane: *pods
      # Unless the status is sure to change, its Ready may be from before.
      heartbeat: >-
        {{ not steps.machine.output.rebooted | default(false)
           and (not params.kubelet_version or params.kubelet_version in steps.before.output.kubelet_version) }}
    timeout: *ready_timeout

  - id: after_node
    when: steps.work.output.is_due and params.options.after_node
    action: workflow.call
    with: {workflow: "{{ params.options.after_node }}", params: *node}
    irreversible: true
    exit_code: VETOED

  # With the node's Lease in hand, any run's cordon is this one's to lift.
  - id: uncordon
    action: kubernetes.uncordon
    with: {node: *name, force: "{{ steps.work.output.left_down }}"}
    irreversible: true

  - id: release
    action: kubernetes.release
    with: *node

finally:
  - id: reason
    when: >-
      run.error and steps.uncordon.state != 'succeeded'
      and (steps.cordon.state in ['succeeded', 'undo_failed'] or (steps.work.state == 'succeeded' and steps.work.output.left_down))
    action: kubernetes.annotate
    with: {node: *name, if_present: true, set: {nodesaga.io/reason: "run {{ run.id }}: {{ run.error }}"}}
