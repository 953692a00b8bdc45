name: machine-pre-terminate
description: >-
  The work of the pre-terminate hook of Cluster API: hand etcd's leadership on, remove the machine's
  member, and confirm that. It can be run again, so it undoes nothing.

params:
  kubeconfig: {type: string, description: That of the workload cluster.}
  node: {type: string, default: "", description: Empty if the machine never had one.}
  machine: {type: map, description: "Its name and addresses, by which a member is found without a Node."}
  heirs: {type: list, default: [], description: "The Nodes that may lead, best first."}
  etcd_endpoints: {type: list, default: []}
  etcd_cacert: {type: string, default: ""}
  etcd_cert: {type: string, default: "", description: Without one only RKE2 and k3s can remove a member.}
  etcd_key: {type: string, default: ""}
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
      # They remove a member when they are asked to, and when its Node is deleted.
      removes_members: >-
        {{ steps.node.output.distribution != 'kubernetes' if steps.node.output
           else '+rke2' in steps.cluster.output.version or '+k3s' in steps.cluster.output.version }}
      handshake: >-
        {{ 'etcd.' ~ steps.node.output.distribution ~ '.cattle.io/'
           if steps.node.output and steps.node.output.etcd and steps.node.output.distribution != 'kubernetes' else '' }}

  - id: has_the_means
    action: assert
    with:
      that: params.etcd_cert or steps.plan.output.removes_members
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

  - id: quorum
    when: &is_member steps.etcd.output and steps.etcd.output.member
    action: etcd.check_removal
    with: &member {etcd: "{{ steps.etcd.output.etcd }}", member: "{{ steps.etcd.output.member.id }}"}

  # With no way to ask etcd, its Nodes stand for its members.
  - id: peers
    when: &asks_blindly steps.plan.output.handshake and not params.etcd_cert
    action: kubernetes.nodes
    with: {selector: node-role.kubernetes.io/etcd}

  - id: quorum_of_nodes
    when: *asks_blindly
    action: assert
    with:
      that: >-
        steps.peers.output | rejectattr('name', 'eq', params.node) | selectattr('ready') | list | length
        > (steps.peers.output | length - 1) // 2
      message: too few of the other etcd nodes are Ready
    exit_code: ETCD_QUORUM_AT_RISK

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
    when: steps.etcd.output and steps.etcd.output.member and not steps.plan.output.handshake
    action: etcd.remove_member
    with: *member
    timeout: *etcd_timeout

  - id: ask_for_removal
    when: steps.plan.output.handshake
    action: kubernetes.annotate
    with: {node: "{{ params.node }}", if_present: true, set: "{{ {steps.plan.output.handshake ~ 'remove': 'true'} }}"}

  - id: removed
    when: *is_member
    action: etcd.wait_for_removal
    with: *member
    timeout: *etcd_timeout

  - id: confirmed
    when: *asks_blindly
    action: kubernetes.get
    with: *the_node
    until: not output or output.metadata.annotations[steps.plan.output.handshake ~ 'removed-node-name'] | default('')
    retry: {attempts: 150, delay: 2s}
    exit_code: ETCD_CHANGE_FAILED
