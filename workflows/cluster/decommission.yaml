name: decommission
description: >-
  Take a worker or a control-plane node out of its cluster for good, without breaking a disruption
  budget or etcd's quorum. A failure before its services are stopped puts the node back.
# On the node itself, an unfinished reset would start the kubelet again.
lock: node

params:
  node: {type: string, description: The Node's name.}
  kubeconfig: {type: string, default: ""}
  context: {type: string, default: ""}
  unreachable:
    description: The machine is dead. Do not log in to it, or wait for its pods and volumes.
    type: bool
    default: false
  max_unavailable:
    description: How many nodes may be down at once, over all runs on the cluster.
    type: int
    default: 1
  lease_timeout: {type: duration, default: 30m}

  load_balancer_pause: {type: duration, default: 30s}
  always_exclude:
    description: Exclude it from load balancers even with fewer than two control-plane nodes.
    type: bool
    default: false

  before_drain: {type: string, default: "", description: A workflow with the parameter node. Its failure is a veto.}
  after_drain: {type: string, default: "", description: The same.}

  drain_timeout: {type: duration, default: 10m}
  force: {type: bool, default: false, description: Also evict pods that no controller would start again.}
  delete_emptydir_data: {type: bool, default: false}
  ignore_daemonsets: {type: bool, default: true}
  disable_eviction: {type: bool, default: false, description: "Delete the pods, which overrides their budgets."}
  grace_period: {type: string, default: "", description: "A duration; empty is each pod's own."}
  skip_wait_for_delete_timeout: {type: duration, default: 0s}
  pod_selector: {type: string, default: ""}
  volume_timeout: {type: duration, default: 10m}

  node_steps: {type: bool, default: true, description: False leaves the machine alone.}
  via: {type: string, default: auto, description: "How the machine is reached: auto, local, ssh or agent."}
  address: {type: string, default: "", description: "The machine as ssh names it; empty is the Node's name."}
  ssh: {type: list, default: [ssh]}
  node_program: {type: list, default: [nodesaga], description: "Such as [sudo, -n, nodesaga]."}
  windows_node_program: {type: list, default: [], description: 'Such as [C:\k\nodesaga.exe]. Empty is node_program.'}
  services:
    description: Those of these that the machine has are disabled, and stopped in this order. Empty is those of every distribution.
    type: list
    default: []
  wipe: {type: bool, default: false}

  etcd_endpoints: {type: list, default: []}
  etcd_cacert: {type: string, default: ""}
  etcd_cert: {type: string, default: ""}
  etcd_key: {type: string, default: ""}
  etcd_member: {type: string, default: "", description: "Its name, id or peer URL, or none. Empty matches it to the Node."}
  etcd_removal: {type: string, default: auto, description: "direct; rke2 or k3s for that handshake; or auto."}
  handshake_pause: {type: duration, default: 2m, description: How long a request that is taken back may still be carried out.}
  etcd_timeout: {type: duration, default: 5m}
  snapshot: {type: bool, default: true}
  snapshot_dir: {type: string, default: ""}
  snapshot_on: {type: string, default: "", description: "Another machine, as ssh names it, to keep the snapshot."}

exit_codes:
  BAD_PARAMETER: 150
  VETOED: 163
  SNAPSHOT_ON_LEAVING_NODE: 153

steps:
  # Preflight. Nothing is changed before the Lease.
  - id: parameters
    action: assert
    with:
      that: params.via in ['auto', 'local', 'ssh', 'agent'] and params.etcd_removal in ['auto', 'direct', 'rke2', 'k3s']
      message: "`via` is auto, local, ssh or agent, and `etcd_removal` is auto, direct, rke2 or k3s"
    exit_code: BAD_PARAMETER

  - id: cluster
    action: kubernetes.connect
    with: &cluster {kubeconfig: "{{ params.kubeconfig }}", context: "{{ params.context }}", away_from: "{{ params.node }}"}

  - id: node
    action: kubernetes.node
    with: &node {node: "{{ params.node }}"}

  - id: control_plane
    action: kubernetes.nodes
    with: {selector: node-role.kubernetes.io/control-plane}

  - id: pods
    action: kubernetes.plan_drain
    with: &drain
      node: "{{ params.node }}"
      force: "{{ params.force }}"
      delete_emptydir_data: "{{ params.delete_emptydir_data }}"
      ignore_daemonsets: "{{ params.ignore_daemonsets }}"
      disable_eviction: "{{ params.disable_eviction }}"
      pod_selector: "{{ params.pod_selector }}"
      grace_period: "{{ params.grace_period or none }}"
      skip_wait_for_delete_timeout: "{{ params.skip_wait_for_delete_timeout }}"
      unreachable: "{{ params.unreachable }}"

  - id: etcd
    when: params.etcd_member != 'none'
    action: etcd.find
    with:
      node: "{{ params.node }}"
      member: "{{ params.etcd_member }}"
      etcd:
        endpoints: "{{ params.etcd_endpoints }}"
        cacert: "{{ params.etcd_cacert }}"
        cert: "{{ params.etcd_cert }}"
        key: "{{ params.etcd_key }}"

  - id: removals
    action: set
    with: {auto: "{{ steps.node.output.etcd_annotations }}", direct: "", rke2: etcd.rke2.cattle.io/, k3s: etcd.k3s.cattle.io/}

  - id: plan
    action: set
    with:
      member: "{{ steps.etcd.output.member.id if steps.etcd.output and steps.etcd.output.member else '' }}"
      # The start of the annotations through which its distribution is asked to remove the member.
      handshake: "{{ steps.removals.output[params.etcd_removal] }}"
      excludes: "{{ params.always_exclude or steps.control_plane.output | length >= 2 }}"
      logs_in: "{{ params.node_steps and not params.unreachable }}"
      is_local: "{{ params.via == 'local' or (params.via != 'ssh' and steps.node.output.is_this_machine and not params.address) }}"
      # etcd has been asked about a node that may have had a member.
      may_have_etcd_data: "{{ steps.node.output.role != 'worker' and (steps.etcd.output or {}).etcd | default(none) is not none }}"

  - id: quorum
    when: &is_member steps.plan.output.member
    action: etcd.check_removal
    with: &member {etcd: "{{ steps.etcd.output.etcd }}", member: "{{ steps.plan.output.member }}"}

  - id: snapshot_place
    when: steps.plan.output.member and params.snapshot and steps.node.output.is_this_machine
    action: assert
    with:
      that: params.snapshot_on or params.snapshot_dir
      message: >-
        the etcd snapshot would stay on the node that is leaving; give snapshot_on=HOST, or a
        --snapshot-dir that is mounted from elsewhere
    exit_code: SNAPSHOT_ON_LEAVING_NODE

  - id: inspect
    when: &logs_in steps.plan.output.logs_in
    action: workflow.call
    with:
      <<: &on_the_node
        node: "{{ '.' if steps.plan.output.is_local else params.address or params.node }}"
        via: "{{ 'agent' if params.via == 'agent' else 'ssh' }}"
        ssh: "{{ params.ssh }}"
        program: "{{ (params.windows_node_program if steps.node.output.os == 'windows' else []) or params.node_program }}"
      machine_of: "{{ params.node }}"
      workflow: node-inspect
      params:
        node: {name: "{{ params.node }}", machine_id: "{{ steps.node.output.machine_id }}", boot_id: "{{ steps.node.output.boot_id }}"}
        services: "{{ (params.services or steps.cluster.output.node_services) + (['etcd'] if steps.plan.output.member else []) }}"
    timeout: 5m

  # Its undo comes last, so the Lease is given up only if the node has been put back.
  - id: lease
    description: wait until the cluster can spare it, and take its Leases
    action: kubernetes.lease
    with: &for_good
      <<: *node
      max_unavailable: "{{ params.max_unavailable }}"
      for_good: true
      unreachable: "{{ params.unreachable }}"
      etcd: "{{ steps.etcd.output.etcd if steps.plan.output.member else none }}"
      member: "{{ steps.plan.output.member or none }}"
    timeout: "{{ params.lease_timeout }}"
    undo: {action: kubernetes.release, with: *node}

  # The run that had the Lease may have changed all of this.
  - id: cluster_now
    action: kubernetes.connect
    with: *cluster

  - id: node_now
    action: kubernetes.node
    with: *node

  - id: mark
    action: maintenance.mark
    with: {<<: *node, load_balancers: "{{ steps.node.output.role == 'worker' }}"}
    undo: &unmark {action: maintenance.unmark, with: *node}
    always_undo: true

  - id: before_drain
    description: run the hook before the drain
    when: params.before_drain
    action: workflow.call
    with: {workflow: "{{ params.before_drain }}", params: *node}
    exit_code: VETOED

  - id: exclude
    description: exclude it from external load balancers, and give them time
    when: steps.plan.output.excludes
    action: kubernetes.label
    with: {<<: *node, set: {node.kubernetes.io/exclude-from-external-load-balancers: "true"}}
    undo:
      action: kubernetes.label
      with:
        <<: *node
        if_present: true
        set:
          node.kubernetes.io/exclude-from-external-load-balancers: >-
            {{ steps.node_now.output.labels['node.kubernetes.io/exclude-from-external-load-balancers'] | default(none) }}

  - id: pause
    when: steps.plan.output.excludes or (steps.mark.output.was_load_balanced and not params.unreachable)
    action: sleep
    with: {for: "{{ params.load_balancer_pause }}"}

  - id: cordon
    description: cordon it
    action: kubernetes.cordon
    with: *node
    undo: {action: kubernetes.uncordon, with: *node}

  - id: drain
    description: evict its pods, as their disruption budgets allow
    action: kubernetes.drain
    with: *drain
    timeout: "{{ params.drain_timeout }}"

  - id: volumes
    description: wait for their volumes to detach
    when: not params.unreachable
    action: kubernetes.wait_for_volumes
    with: *node
    timeout: "{{ params.volume_timeout }}"

  - id: after_drain
    description: run the hook after the drain
    when: params.after_drain
    action: workflow.call
    with: {workflow: "{{ params.after_drain }}", params: *node}
    exit_code: VETOED

  - id: disable
    description: keep its services and per-boot workflows from starting again
    when: *logs_in
    # Another node that is down for a moment must not waste the drain. The pods are looked at after that wait.
    guard:
      - &gate {action: kubernetes.check_gate, with: {<<: *for_good, wait: "{{ params.lease_timeout }}"}}
      - &drained {action: kubernetes.check_drained, with: *drain}
    action: workflow.call
    with:
      <<: *on_the_node
      workflow: node-disable
      params: &as_found {services: "{{ steps.inspect.output.services }}", on_boot: "{{ steps.inspect.output.on_boot }}"}
    timeout: &node_timeout 30m
    undo:
      action: workflow.call
      with: {<<: *on_the_node, workflow: node-enable, params: *as_found}
      timeout: *node_timeout

  - id: snapshot
    description: save a snapshot of etcd
    when: steps.plan.output.member and params.snapshot and not params.snapshot_on
    action: etcd.snapshot
    with: {etcd: "{{ steps.etcd.output.etcd }}", folder: "{{ params.snapshot_dir }}", not_from: "{{ steps.plan.output.member }}"}
    retry: {attempts: 3}

  - id: snapshot_elsewhere
    description: save a snapshot of etcd on another machine
    when: steps.plan.output.member and params.snapshot and params.snapshot_on
    action: workflow.call
    with:
      <<: *on_the_node
      node: "{{ params.snapshot_on }}"
      workflow: etcd-snapshot
      params: {etcd_endpoints: "{{ steps.etcd.output.etcd.endpoints }}", snapshot_dir: "{{ params.snapshot_dir }}"}
    timeout: *node_timeout

  - id: heirs
    when: *is_member
    action: etcd.find
    with: {etcd: "{{ steps.etcd.output.etcd }}"}

  - id: move_leader
    description: if it leads etcd, hand that to the newest healthy node that stays
    when: *is_member
    action: etcd.move_leader
    with:
      etcd: "{{ steps.etcd.output.etcd }}"
      from: "{{ steps.plan.output.member }}"
      to: "{{ steps.heirs.output.members | map(attribute='id') | list }}"
    timeout: &etcd_timeout "{{ params.etcd_timeout }}"

  - id: remove_member
    description: remove its etcd member
    when: steps.plan.output.member and not steps.plan.output.handshake
    guard: [*gate, *drained]
    action: etcd.remove_member
    with: *member
    timeout: *etcd_timeout
    # A removal cannot be taken back. If it has happened this fails, and the node stays as it is.
    undo: &still_a_member
      action: etcd.health
      with: {etcd: "{{ steps.etcd.output.etcd }}", has_member: "{{ steps.plan.output.member }}"}
      retry: {attempts: 10}

  - id: ask_for_removal
    description: have its distribution remove its etcd member
    when: steps.plan.output.member and steps.plan.output.handshake
    guard: [*gate, *drained]
    action: kubernetes.annotate
    with: {<<: *node, set: "{{ {steps.plan.output.handshake ~ 'remove': 'true'} }}"}
    undo:
      - action: kubernetes.annotate
        with: {<<: *node, if_present: true, set: "{{ {steps.plan.output.handshake ~ 'remove': none} }}"}
      # The controller may have seen the request just before it was taken back, and then keeps at it for a minute.
      - {action: sleep, with: {for: "{{ params.handshake_pause }}"}}
      - *still_a_member

  - id: removed
    when: *is_member
    action: etcd.wait_for_removal
    with: *member
    timeout: *etcd_timeout

  - id: stop
    description: stop its services and what is left of its pods; from here on there is no way back
    when: *logs_in
    # A node whose member is gone is as good as down.
    guard: [{<<: *gate, when: not steps.plan.output.member}, *drained]
    action: workflow.call
    with: {<<: *on_the_node, workflow: node-stop, params: {services: "{{ steps.inspect.output.services }}"}}
    timeout: *node_timeout
    irreversible: true

  - id: delete_node
    description: delete the Node
    # With the kubelet stopped no pod can go any more, and none can be harmed.
    guard:
      - {<<: *gate, when: not steps.plan.output.logs_in and not steps.plan.output.member}
      - {<<: *drained, when: not steps.plan.output.logs_in}
    action: kubernetes.delete_node
    with: *node
    irreversible: true

  # Its Machine has a mark too.
  - {id: unmark, <<: *unmark}

  - id: release
    action: kubernetes.release
    with: *node

  - id: wipe
    description: delete the Kubernetes state on the machine
    when: params.wipe and steps.plan.output.logs_in
    action: workflow.call
    with:
      <<: *on_the_node
      workflow: node-wipe
      # etcd has said that it is no member, whether this run or an earlier one has removed it.
      params: {etcd_data: "{{ steps.plan.output.member != '' or steps.plan.output.may_have_etcd_data }}"}
    timeout: *node_timeout

outputs:
  node: "{{ params.node }}"
  etcd_member: "{{ steps.plan.output.member }}"
  snapshot: "{{ (steps.snapshot.output or steps.snapshot_elsewhere.output or {'path': ''}).path }}"
