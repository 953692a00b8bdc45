name: machine-pre-terminate
description: >-
  The work of the pre-terminate hook of Cluster API: wait for the gate, hand etcd's leadership on, remove the machine's
  member, and confirm that. It can be run again.

params:
  kubeconfig: {type: string, description: That of the workload cluster.}
  node: {type: string, default: "", description: Empty if the machine never had one.}
  machine: {type: map, description: "Its name and addresses, by which a member is found without a Node."}
  heirs: {type: list, default: [], description: "The Nodes that may lead, best first."}
  etcd_endpoints: {type: list, default: []}
  etcd_cacert: {type: string, default: ""}
  etcd_cert: {type: string, default: "", description: Without one only RKE2 and k3s can remove a member.}
  etcd_key: {type: string, default: ""}
  lease_timeout: {type: duration, default: 1m, description: "Then the Machine gets an Event with the reason, and the hook is tried again."}
  etcd_timeout: {type: duration, default: 5m}

steps:
  - id: cluster
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.kubeconfig }}"}

  - id: found
    when: params.node
    action: kubernetes.get
    with: &the_node {kind: Node, name: "{{ params.node }}", if_present: true}

  - id: node
    when: steps.found.output
    action: kubernetes.node
    with: {node: "{{ params.node }}"}

  - id: plan
    action: set
    with:
      # The start of the annotations through which its distribution is asked to remove the member.
      handshake: "{{ steps.node.output.etcd_annotations if steps.node.output else '' }}"

  # A distribution that manages etcd also removes the member of a Node that is deleted.
  - id: has_the_means
    action: assert
    with:
      that: params.etcd_cert or steps.plan.output.handshake or steps.cluster.output.distribution.etcd_annotations
      message: there are no certificates for etcd; put ca.crt, tls.crt and tls.key into the Secret CLUSTER-nodesaga-etcd
    exit_code: ETCD_UNREACHABLE

  - id: etcd
    when: params.etcd_cert
    action: etcd.find
    with:
      node: "{{ params.node if steps.node.output else none }}"
      machine: "{{ dict(params.machine, name=params.node or params.machine.name) }}"
      etcd:
        endpoints: "{{ params.etcd_endpoints }}"
        cacert: "{{ params.etcd_cacert }}"
        cert: "{{ params.etcd_cert }}"
        key: "{{ params.etcd_key }}"

  - id: member
    action: set
    with:
      id: "{{ steps.etcd.output.member.id if steps.etcd.output and steps.etcd.output.member else none }}"

  # Without certificates the gate has the Nodes of etcd stand for its members.
  - id: lease
    when: steps.node.output and (steps.member.output.id is not none or not params.etcd_cert)
    action: kubernetes.lease
    with: &for_good
      node: "{{ params.node }}"
      etcd: "{{ steps.etcd.output.etcd if steps.member.output.id is not none else none }}"
      member: "{{ steps.member.output.id }}"
      selector: node-role.kubernetes.io/control-plane
      for_good: true
      # Any replica may go on with the work. The Leases go with the Node.
      holder: &holder "Cluster API for {{ params.node }}"
    timeout: "{{ params.lease_timeout }}"
    undo: {action: kubernetes.release, with: {node: "{{ params.node }}", holder: *holder}}

  # For a Machine without a Node, which the gate knows nothing of.
  - id: quorum
    when: &is_member steps.member.output.id is not none
    action: etcd.check_removal
    with: &member {etcd: "{{ steps.etcd.output.etcd }}", member: "{{ steps.member.output.id }}"}

  - id: heirs
    when: *is_member
    for_each: params.heirs
    action: set
    with: {ids: "{{ steps.etcd.output.members | selectattr('node', 'eq', item) | map(attribute='id') | list }}"}

  - id: move_leader
    when: steps.heirs.output
    action: etcd.move_leader
    with:
      etcd: "{{ steps.etcd.output.etcd }}"
      from: "{{ steps.etcd.output.member.id }}"
      to: "{{ steps.heirs.output | map(attribute='ids') | select | map('first') | list }}"
    timeout: &etcd_timeout "{{ params.etcd_timeout }}"

  - id: remove_member
    when: steps.member.output.id is not none and not steps.plan.output.handshake
    guard: &gate {when: steps.node.output, action: kubernetes.check_gate, with: *for_good}
    action: etcd.remove_member
    with: *member
    timeout: *etcd_timeout
    # From here on the Leases stay until the Node goes.
    irreversible: true

  - id: ask_for_removal
    when: steps.plan.output.handshake
    guard: {<<: *gate, when: steps.lease.output}
    action: kubernetes.annotate
    with: {node: "{{ params.node }}", if_present: true, set: "{{ {steps.plan.output.handshake ~ 'remove': 'true'} }}"}
    irreversible: true

  - id: removed
    when: *is_member
    action: etcd.wait_for_removal
    with: *member
    timeout: *etcd_timeout

  - id: confirmed
    when: steps.plan.output.handshake and not params.etcd_cert
    action: kubernetes.get
    with: *the_node
    until: not output or output.metadata.annotations[steps.plan.output.handshake ~ 'removed-node-name'] | default('')
    retry: {attempts: 150, delay: 2s}
    exit_code: ETCD_CHANGE_FAILED
