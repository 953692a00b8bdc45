name: rolling-reboot
description: >-
  Reboot a cluster's nodes, each drained first: the control plane one node at a time, then the
  workers at a set pace.
lock: cluster
lock_per_cluster: true

params:
  only_if_required: {type: bool, default: false, description: Only the nodes that have the file /var/run/reboot-required.}

  kubeconfig: {type: string, default: ""}
  context: {type: string, default: ""}
  selector: {type: string, default: "", description: Only the Nodes with these labels.}

  parallel: {type: string, default: "1", description: "How many workers are down at once: N or N%."}
  max_failures: {type: string, default: "0"}
  canary: {type: int, default: 0}
  soak: {type: string, default: "", description: A duration. Empty waits for an approval after the canaries.}
  by: {type: string, default: "", description: "A label, or zone: one group of workers at a time."}
  window: {type: string, default: "", description: "Such as sat,sun 22:00-06:00 Europe/Berlin."}
  before_drain: {type: string, default: "", description: A workflow with the parameter node. Its failure is a veto.}
  after_node: {type: string, default: "", description: The same; its failure keeps the node cordoned.}

  lease_timeout: {type: duration, default: 30m}
  drain_timeout: {type: duration, default: 10m}
  node_timeout: {type: duration, default: 1h, description: For the work on one machine.}
  ready_timeout: {type: duration, default: 10m}
  force: {type: bool, default: false, description: Also evict pods that no controller would start again.}
  delete_emptydir_data: {type: bool, default: false}
  disable_eviction: {type: bool, default: false, description: "Delete the pods, which overrides their budgets."}

  via: {type: string, default: ssh, description: "How the nodes are reached: ssh, or agent for NodeRuns."}
  by_ip: {type: bool, default: false, description: "Give ssh a node's internal address, and not its name."}
  ssh: {type: list, default: [ssh]}
  node_program: {type: list, default: [nodesaga], description: "Such as [sudo, -n, nodesaga]."}
  prepare_parallel: {type: int, default: 10}

  etcd: {type: bool, default: true, description: False if the control-plane nodes run no etcd.}
  etcd_endpoints: {type: list, default: [], description: Empty asks etcd on a control-plane node.}
  etcd_cacert: {type: string, default: ""}
  etcd_cert: {type: string, default: ""}
  etcd_key: {type: string, default: ""}

exit_codes: {BAD_PARAMETER: 150}

x-ssh: &ssh {via: "{{ params.via }}", ssh: "{{ params.ssh }}", program: "{{ params.node_program }}"}
x-route: &route {<<: *ssh, by_ip: "{{ params.by_ip }}"}

steps:
  - id: cluster
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.kubeconfig }}", context: "{{ params.context }}"}

  - id: nodes
    action: kubernetes.nodes
    with: {selector: "{{ params.selector }}"}

  - id: ready
    action: assert
    with:
      that: not steps.nodes.output | rejectattr('ready') | list
      message: >-
        not Ready: {{ steps.nodes.output | rejectattr('ready') | map(attribute='name') | join(', ') }};
        mend each, or leave it out with a selector
    exit_code: NODE_NOT_READY

  - id: tasks
    for_each: steps.nodes.output
    pace: {parallel: 100}
    action: set
    with:
      name: "{{ item.name }}"
      planned: {boot_id: "{{ item.boot_id }}", kubelet_version: "{{ item.kubelet_version }}", cordoned_by: "{{ item.cordoned_by }}"}
      machine: "{{ '.' if item.is_this_machine else item.addresses[0] if params.by_ip else item.name }}"
      workflow: node-reboot
      params: {}
      node: {name: "{{ item.name }}", machine_id: "{{ item.machine_id }}", boot_id: "{{ item.boot_id }}"}

  - id: prepare
    description: ask each node whether it needs a reboot, and would go on after one
    for_each: steps.tasks.output
    pace: {parallel: "{{ params.prepare_parallel }}"}
    action: workflow.call
    with: {<<: *ssh, node: "{{ item.machine }}", workflow: node-reboot, params: {stage: prepare, node: "{{ item.node }}"}}
    timeout: "{{ params.node_timeout }}"

  - id: answers
    action: set
    with:
      due: "{{ steps.prepare.output | selectattr('required') | list if params.only_if_required else steps.prepare.output }}"
      workers: "{{ steps.nodes.output | selectattr('role', 'eq', 'worker') | map(attribute='name') | list }}"

  - id: due
    action: set
    with:
      names: "{{ steps.answers.output.due | map(attribute='node') | list }}"

  - id: pace
    action: pace.resolve
    with:
      items: "{{ steps.due.output.names | select('in', steps.answers.output.workers) | list | length }}"
      parallel: "{{ params.parallel }}"
      max_failures: "{{ params.max_failures }}"
      canary: "{{ params.canary }}"
      soak: "{{ params.soak or none }}"
      window: "{{ params.window }}"
    exit_code: BAD_PARAMETER

  - id: preflight
    action: rollout.check_drains
    with:
      nodes: &names "{{ steps.due.output.names }}"
      drain: &drain
        force: "{{ params.force }}"
        delete_emptydir_data: "{{ params.delete_emptydir_data }}"
        disable_eviction: "{{ params.disable_eviction }}"

  - id: etcd
    when: params.etcd
    action: rollout.check_etcd
    with:
      nodes: *names
      etcd: &etcd
        endpoints: "{{ params.etcd_endpoints }}"
        cacert: "{{ params.etcd_cacert }}"
        cert: "{{ params.etcd_cert }}"
        key: "{{ params.etcd_key }}"
      route: *route

  - id: rollout
    description: reboot the control plane one node at a time, and then the workers
    action: workflow.call
    with:
      workflow: maintenance-rollout
      params:
        tasks: "{{ steps.tasks.output | selectattr('name', 'in', steps.due.output.names) | list }}"
        pace: "{{ steps.pace.output }}"
        by: "{{ params.by }}"
        gate: {selector: "{{ params.selector }}", window: "{{ params.window }}", asks_etcd: "{{ params.etcd }}", etcd: *etcd}
        route: *route
        drain: *drain
        hooks: {before_drain: "{{ params.before_drain }}", after_node: "{{ params.after_node }}"}
        timeouts:
          lease: "{{ params.lease_timeout }}"
          drain: "{{ params.drain_timeout }}"
          node: "{{ params.node_timeout }}"
          ready: "{{ params.ready_timeout }}"
    timeout: 3650d
    undo: []

outputs:
  nodes: *names
