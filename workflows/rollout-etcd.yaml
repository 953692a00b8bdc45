name: rollout-etcd
description: If any of these nodes has an etcd member, find where etcd can be asked, and fail unless it is healthy.

params:
  nodes: {type: list, description: As kubernetes.nodes gives them.}
  access: {type: map, description: The parameters of etcd-health.}
  via: {type: string, default: ssh}
  by_ip: {type: bool}
  ssh: {type: list}
  node_program: {type: list}

steps:
  # RKE2 and k3s label the nodes that run etcd, and may have another datastore.
  - id: members
    action: set
    with:
      nodes: >-
        {{ params.nodes | selectattr('etcd') | list
           + params.nodes | selectattr('control_plane') | selectattr('distribution', 'eq', 'kubernetes') | list }}

  # Without endpoints etcd is asked on one of its own nodes, which has the certificates.
  - id: etcd
    when: &has_etcd steps.members.output.nodes
    action: set
    with:
      node: >-
        {{ '' if params.access.etcd_endpoints or steps.members.output.nodes | selectattr('is_this_machine') | list
           else steps.members.output.nodes[0].addresses[0] if params.by_ip else steps.members.output.nodes[0].name }}
      params: "{{ params.access if params.access.etcd_endpoints else {} }}"

  - id: etcd_healthy
    when: *has_etcd
    action: workflow.call
    with:
      via: "{{ params.via }}"
      ssh: "{{ params.ssh }}"
      program: "{{ params.node_program }}"
      node: "{{ steps.etcd.output.node }}"
      workflow: etcd-health
      params: "{{ steps.etcd.output.params }}"
    timeout: 10m

outputs:
  # Where and how to call etcd-health; empty if no member is going down.
  call: "{{ steps.etcd.output or {} }}"
  version: "{{ steps.etcd_healthy.output.version if steps.etcd_healthy.output else '' }}"
