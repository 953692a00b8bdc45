name: rolling-reboot
description: >-
  Reboot a cluster's nodes, each drained first: the control plane one node at a time, then the
  workers at a set pace.
lock: cluster
lock_per_cluster: true

params:
  only_if_required: {type: bool, default: false, description: Only the nodes whose updates need it.}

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
  after_drain: {type: string, default: "", description: The same.}
  before_uncordon: {type: string, default: "", description: The same; its failure keeps the node cordoned.}
  after_node: {type: string, default: "", description: Another name for before_uncordon.}
  after_uncordon: {type: string, default: "", description: The same; the next node waits for it.}
  load_balancer_pause: {type: duration, default: 30s, description: Only where a Service is of the type LoadBalancer.}
  settle: {type: duration, default: 3s, description: How long a node has to stay well before the next is begun.}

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
  windows_node_program: {type: list, default: [], description: 'Such as [C:\k\nodesaga.exe]. Empty is node_program.'}
  prepare_parallel: {type: int, default: 10}

  etcd: {type: bool, default: true, description: False if the control-plane nodes run no etcd.}
  etcd_endpoints: {type: list, default: [], description: Empty asks etcd on a control-plane node.}
  etcd_cacert: {type: string, default: ""}
  etcd_cert: {type: string, default: ""}
  etcd_key: {type: string, default: ""}

exit_codes: {BAD_PARAMETER: 150}

x-route: &route {via: "{{ params.via }}", ssh: "{{ params.ssh }}", program: "{{ params.node_program }}", by_ip: "{{ params.by_ip }}"}

steps:
  - id: cluster
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.kubeconfig }}", context: "{{ params.context }}"}

  - id: nodes
    action: kubernetes.nodes
    with: {selector: "{{ params.selector }}", labels: false}

  - id: any
    action: assert
    with: {that: steps.nodes.output, message: "no Node has the labels `{{ params.selector }}`"}

  - id: tasks
    for_each: steps.nodes.output
    pace: {parallel: 100}
    action: set
    with:
      name: "{{ item.name }}"
      planned: {boot_id: "{{ item.boot_id }}", kubelet_version: "{{ item.kubelet_version }}", cordoned_by: "{{ item.cordoned_by }}"}
      machine: "{{ '.' if item.is_this_machine else item.addresses[0] if params.by_ip and item.addresses else item.name }}"
      program: "{{ params.windows_node_program if item.os == 'windows' else [] }}"
      workflow: node-reboot
      params: {}
      node: {name: "{{ item.name }}", machine_id: "{{ item.machine_id }}", boot_id: "{{ item.boot_id }}"}

  - id: workers
    action: set
    with:
      names: "{{ steps.nodes.output | selectattr('role', 'eq', 'worker') | map(attribute='name') | list }}"

  # A mistake in the pace is found before any node is asked.
  - id: check_pace
    action: pace.resolve
    with: &pace
      items: "{{ steps.workers.output.names | length }}"
      parallel: "{{ params.parallel }}"
      max_failures: "{{ params.max_failures }}"
      canary: "{{ params.canary }}"
      soak: "{{ params.soak or none }}"
      window: "{{ params.window }}"
    exit_code: BAD_PARAMETER

  - id: ask
    description: ask each node whether it needs a reboot, and would go on after one
    when: params.only_if_required
    <<: &prepare
      action: workflow.call
      with:
        workflow: maintenance-prepare
        params:
          tasks: "{{ steps.tasks.output }}"
          route: *route
          parallel: "{{ params.prepare_parallel }}"
          timeout: "{{ params.node_timeout }}"
      # A machine that does not answer may have left the cluster meanwhile.
      retry: {attempts: 2, on_exit_codes: [173, 175, 176]}
      timeout: 3650d

  - id: answers
    action: set
    with:
      content: "{{ steps.ask.output.answers | rejectattr('required', 'true') | list if steps.ask.output else [] }}"
      unclear: "{{ steps.ask.output.answers | selectattr('unknown', 'defined') | selectattr('unknown') | list if steps.ask.output else [] }}"

  - id: spared
    action: set
    with:
      names: "{{ steps.answers.output.content | reject('in', steps.answers.output.unclear) | map(attribute='node') | list }}"

  - id: due
    action: set
    with:
      names: "{{ steps.tasks.output | map(attribute='name') | reject('in', steps.spared.output.names) | list }}"

  - id: pace
    action: pace.resolve
    with:
      <<: *pace
      items: "{{ steps.workers.output.names | reject('in', steps.spared.output.names) | list | length }}"
    exit_code: BAD_PARAMETER

  - id: preflight
    action: rollout.preflight
    with:
      nodes: &names "{{ steps.due.output.names }}"
      by: "{{ params.by }}"
      drain: &drain
        force: "{{ params.force }}"
        delete_emptydir_data: "{{ params.delete_emptydir_data }}"
        disable_eviction: "{{ params.disable_eviction }}"

  - id: etcd
    when: params.etcd
    action: rollout.check_etcd
    with: &etcd_check
      nodes: *names
      etcd: &etcd
        endpoints: "{{ params.etcd_endpoints }}"
        cacert: "{{ params.etcd_cacert }}"
        cert: "{{ params.etcd_cert }}"
        key: "{{ params.etcd_key }}"
      route: *route
      may_skip: true

  # After the checks, unless they have needed the nodes' answers.
  - id: prepare
    description: ask each node whether it would go on after a reboot
    when: not params.only_if_required
    <<: *prepare

  - id: rollout
    description: reboot the control plane one node at a time, and then the workers
    action: workflow.call
    with:
      workflow: maintenance-rollout
      params:
        tasks: "{{ steps.tasks.output | rejectattr('name', 'in', steps.spared.output.names) | list }}"
        pace: "{{ steps.pace.output }}"
        by: "{{ params.by }}"
        unfit: "{{ steps.preflight.output }}"
        unprepared: "{{ (steps.ask.output or steps.prepare.output).unprepared }}"
        only_if_required: "{{ params.only_if_required }}"
        gate: {selector: "{{ params.selector }}", window: "{{ params.window }}", asks_etcd: "{{ params.etcd }}", etcd: *etcd}
        route: *route
        drain: *drain
        hooks:
          before_drain: "{{ params.before_drain }}"
          after_drain: "{{ params.after_drain }}"
          before_uncordon: "{{ params.before_uncordon or params.after_node }}"
          after_uncordon: "{{ params.after_uncordon }}"
        timeouts:
          lease: "{{ params.lease_timeout }}"
          drain: "{{ params.drain_timeout }}"
          node: "{{ params.node_timeout }}"
          ready: "{{ params.ready_timeout }}"
          load_balancers: "{{ params.load_balancer_pause }}"
          settle: "{{ params.settle }}"
    timeout: 3650d

  - id: etcd_healthy
    when: steps.etcd.output
    action: rollout.check_etcd
    with: *etcd_check
    retry: {attempts: 30, delay: 4s}

  - id: report
    action: rollout.report
    with: {outcomes: "{{ steps.rollout.output.outcomes }}"}
    retry: {attempts: 30, delay: 2s}

outputs:
  nodes: *names
