name: rollout-preflight
description: >-
  The checks that cluster-upgrade and rolling-reboot make before they take any node down: that each
  can be drained, and that etcd can spare a member.

params:
  nodes: {type: list, description: As kubernetes.nodes gives them.}
  options: {type: map, description: The caller's parameters.}

steps:
  - id: budgets
    when: not params.options.disable_eviction
    action: kubernetes.check_budgets
    with: {nodes: "{{ params.nodes | map(attribute='name') | list }}"}

  - id: pods
    for_each: params.nodes | map(attribute='name') | list
    pace: {parallel: 16}
    action: kubernetes.plan_drain
    with:
      node: "{{ item }}"
      force: "{{ params.options.force }}"
      delete_emptydir_data: "{{ params.options.delete_emptydir_data }}"

  # RKE2 and k3s label the nodes that run etcd, and may have another datastore.
  - id: members
    action: set
    with:
      nodes: >-
        {{ params.nodes | selectattr('etcd') | list
           + params.nodes | selectattr('control_plane') | selectattr('distribution', 'eq', 'kubernetes') | list }}

  # Without endpoints etcd is asked on one of its own nodes, which has the certificates.
  - id: etcd
    when: &has_etcd params.options.etcd and steps.members.output.nodes
    action: set
    with:
      node: >-
        {{ '' if params.options.etcd_endpoints or steps.members.output.nodes | selectattr('is_this_machine') | list
           else steps.members.output.nodes[0].addresses[0] if params.options.by_ip else steps.members.output.nodes[0].name }}
      params: >-
        {{ dict(params.options | items | selectattr(0, 'in', ['etcd_endpoints', 'etcd_cacert', 'etcd_cert', 'etcd_key']) | selectattr(1) | list) }}

  - id: etcd_healthy
    when: *has_etcd
    action: workflow.call
    with:
      ssh: "{{ params.options.ssh }}"
      program: "{{ params.options.node_program }}"
      node: "{{ steps.etcd.output.node }}"
      workflow: etcd-health
      params: "{{ steps.etcd.output.params }}"
    timeout: 10m

outputs:
  # Where and how to call etcd-health; empty if no member is going down.
  etcd: "{{ steps.etcd.output or {} }}"
  etcd_version: "{{ steps.etcd_healthy.output.version if steps.etcd_healthy.output else '' }}"
