name: reconcile-start
description: "For `reconcile`: start or restart one component on some machines, and wait until it is healthy."
lock: cluster
lock_per_cluster: true
resume_within: 15m

params:
  cluster: {type: string}
  revision: {type: string, description: Of the cluster file.}
  operation: {type: string, description: "What this is, and why."}
  machines: {type: list, description: The parameters of reconcile-machine for each.}
  etcd: {type: map, default: {}, description: "If given, all its members have to be healthy afterwards."}
  member: {type: string, default: "", description: The etcd member that is restarted.}
  servers: {type: list, default: [], description: API servers that have to be ready afterwards.}
  api: {type: map, default: {}}
  taints: {type: list, default: [], description: To put on Nodes first.}
  ready: {type: list, default: [], description: Nodes that have to be Ready afterwards.}
  health_timeout: {type: duration, default: 3m}

steps:
  - id: cluster
    when: params.taints or params.ready
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.api.kubeconfig }}", context: "{{ params.api.context }}"}

  - id: boot_taints
    for_each: params.taints
    action: kubernetes.taint
    with: {node: "{{ item.node }}", key: "{{ item.taint.key }}", value: "{{ item.taint.value }}", effect: "{{ item.taint.effect }}", if_present: true}

  - id: hand_over
    when: params.member
    action: etcd.move_leader
    with: {etcd: "{{ params.etcd }}", from: "{{ params.member }}"}
    timeout: 1m

  # One machine that fails holds no other up.
  - id: machines
    for_each: params.machines
    pace: {parallel: 32, max_failures: 100%}
    guard:
      when: params.member
      action: etcd.check_removal
      with: {etcd: "{{ params.etcd }}", member: "{{ params.member }}"}
    action: workflow.call
    with: {workflow: reconcile-machine, params: "{{ item }}"}

  - id: etcd
    when: params.etcd
    action: etcd.health
    with: {etcd: "{{ params.etcd }}", all: true}
    retry: {attempts: 30, delay: 1s, factor: 1}

  - id: servers
    for_each: params.servers
    pace: {parallel: 32}
    action: kubernetes.wait_for_api
    with: {kubeconfig: "{{ item.kubeconfig }}", context: "{{ item.context }}"}
    timeout: "{{ params.health_timeout }}"

  - id: nodes
    for_each: params.ready
    pace: {parallel: 32}
    action: kubernetes.wait_for_node
    with: {node: "{{ item }}", heartbeat: true}
    timeout: "{{ params.health_timeout }}"
