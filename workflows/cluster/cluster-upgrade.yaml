name: cluster-upgrade
description: >-
  Upgrade a cluster: its control plane one node at a time, then its workers at a set pace. A node
  that is at the version is skipped.
lock: cluster
lock_per_cluster: true

params:
  version: {type: string, description: "Such as 1.34.3, or a publication such as stable or stable-1.34."}
  control_plane_only: {type: bool, default: false}
  nodes_only: {type: bool, default: false}
  prepare_only: {type: bool, default: false}
  hands_over: {type: bool, default: false, description: "For the controller. Stop before the first node, and give the plan."}
  allow_downgrade: {type: bool, default: false}
  allow_etcd_upgrade: {type: bool, default: false}
  allow_old_etcd: {type: bool, default: false, description: Take etcd to 3.6 from a version before 3.5.26.}
  publications: {type: string, default: "https://dl.k8s.io"}
  channels: {type: string, default: "", description: Of RKE2 or k3s. Empty is that project's own.}

  provider: {type: string, default: "", description: "NAME of the workflow upgrade-NAME. Empty is kubeadm, or rke2 or k3s where a node runs that."}
  windows_provider: {type: string, default: windows}
  provider_params: {type: map, default: {}}
  windows_provider_params: {type: map, default: {}, description: Instead of provider_params and source.}
  source: {type: string, default: "", description: "apt, dnf, a URL, or a folder on the nodes. Empty is the provider's own."}
  provider_runs_here: {type: bool, default: false, description: For a provider that works on machines from outside.}
  snapshot_dir: {type: string, default: ""}

  kubeconfig: {type: string, default: ""}
  context: {type: string, default: ""}
  selector: {type: string, default: "", description: Only the Nodes with these labels.}
  except: {type: list, default: [], description: The names of workers that stay as they are.}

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

exit_codes:
  BAD_PARAMETER: 150
  ETCD_UPGRADE_NOT_ALLOWED: 160
  VERSION_NOT_RESOLVED: 161
  VALIDATION_FAILED: 162
  ETCD_TOO_OLD: 167

x-ssh: &ssh {via: "{{ params.via }}", ssh: "{{ params.ssh }}", program: "{{ params.node_program }}"}
x-route: &route {<<: *ssh, by_ip: "{{ params.by_ip }}"}

steps:
  - id: cluster
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.kubeconfig }}", context: "{{ params.context }}"}

  # A publication is read once. The journal then has the version, however long the run takes.
  - id: version
    action: kubernetes.resolve_version
    with:
      version: "{{ params.version }}"
      server_version: "{{ steps.cluster.output.version }}"
      publications: "{{ params.publications }}"
      channels: "{{ params.channels }}"
    retry: {attempts: 3}
    exit_code: VERSION_NOT_RESOLVED

  - id: plan
    action: kubernetes.plan_upgrade
    with: &goal
      version: &version "{{ steps.version.output.is }}"
      selector: "{{ params.selector }}"
      except: "{{ params.except }}"
      control_plane_only: "{{ params.control_plane_only }}"
      nodes_only: "{{ params.nodes_only }}"
      allow_downgrade: "{{ params.allow_downgrade }}"
      labels: false

  - id: pace
    action: pace.resolve
    with:
      items: "{{ steps.plan.output.workers | length }}"
      parallel: "{{ params.parallel }}"
      max_failures: "{{ params.max_failures }}"
      canary: "{{ params.canary }}"
      soak: "{{ params.soak or none }}"
      window: "{{ params.window }}"
    exit_code: BAD_PARAMETER

  - id: providers
    action: set
    with:
      linux: "{{ dict(params.provider_params, source=params.source) if params.source else params.provider_params }}"
      windows: "{{ params.windows_provider_params }}"

  - id: preflight
    action: rollout.preflight
    with:
      nodes: &names "{{ (steps.plan.output.control_plane + steps.plan.output.workers) | map(attribute='name') | list }}"
      by: "{{ params.by }}"
      whole_control_plane: true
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

  - id: tasks
    description: work out which provider upgrades each node
    for_each: steps.plan.output.control_plane + steps.plan.output.workers
    pace: {parallel: 100}
    action: set
    with:
      name: "{{ item.name }}"
      planned: {boot_id: "{{ item.boot_id }}", kubelet_version: "{{ item.kubelet_version }}", cordoned_by: "{{ item.cordoned_by }}"}
      machine: >-
        {% if params.provider_runs_here or (item.is_this_machine and not params.hands_over) %}.{% elif params.by_ip and item.addresses
        %}{{ item.addresses[0] }}{% else %}{{ item.name }}{% endif %}
      program: "{{ params.windows_node_program if item.os == 'windows' else [] }}"
      workflow: "upgrade-{{ params.windows_provider if item.provider == 'windows' else params.provider or item.provider }}"
      params: >-
        {{ dict(steps.providers.output['windows' if item.os == 'windows' else 'linux'], version=steps.version.output.is) }}
      node:
        name: "{{ item.name }}"
        arch: "{{ item.arch }}"
        kubelet_version: "{{ item.kubelet_version }}"
        machine_id: "{{ item.machine_id }}"
        boot_id: "{{ item.boot_id if item.ready else '' }}"
        role: "{{ 'first' if item.name == steps.plan.output.first else item.role }}"
        etcd_version: "{{ steps.etcd.output.version if steps.etcd.output else '' }}"

  - id: prepare
    description: put the new binaries on every node, and check them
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

  - id: new_etcd
    action: set
    with:
      providers: "{{ steps.prepare.output.answers | selectattr('upgrades_etcd', 'defined') | selectattr('upgrades_etcd') | list }}"

  # A provider that does not say which etcd it brings is taken to bring the next.
  - id: etcd_3_6
    action: set
    with:
      comes: "{{ steps.new_etcd.output.providers | map(attribute='etcd_version', default='') | reject('startingwith', '3.5') | list }}"

  # Data that an earlier 3.5 has written can bring removed members back in 3.6. Once the upgrade has begun, kubeadm's phase
  # would upgrade a whole node, undrained.
  - id: etcd_recent
    when: steps.etcd.output and steps.etcd.output.version is startingwith('3.5.') and not params.allow_old_etcd
    action: assert
    with:
      that: not steps.etcd_3_6.output.comes or steps.etcd.output.version | version >= '3.5.26'
      message: >-
        {{ steps.version.output.is }} brings etcd 3.6, and the only safe way there is from 3.5.26 or later; a member runs
        {{ steps.etcd.output.version }}.
        {% if steps.plan.output.first %}{{ steps.cluster.output.distribution.way_to_etcd_3_5_26 }}{% else %}Part of the
        control plane has been upgraded, so it is too late to go there first{% endif %}.
        Nothing has been drained or restarted; --allow-old-etcd takes the risk
    exit_code: ETCD_TOO_OLD

  - id: etcd_consent
    when: &goes_with_etcd steps.etcd.output and not params.prepare_only
    action: assert
    with:
      that: params.allow_etcd_upgrade or not steps.new_etcd.output.providers
      message: >-
        {{ steps.version.output.is }} may bring another minor version of etcd than {{ steps.etcd.output.version }},
        which cannot be taken back. Nothing has been drained or restarted; give --yes to go on
    exit_code: ETCD_UPGRADE_NOT_ALLOWED

  - id: before
    action: kubernetes.versions

  - id: access
    action: set
    with:
      etcd_endpoints: "{{ params.etcd_endpoints }}"
      etcd_cacert: "{{ params.etcd_cacert }}"
      etcd_cert: "{{ params.etcd_cert }}"
      etcd_key: "{{ params.etcd_key }}"

  # Once the window is open, or it would be days old when it is needed.
  - id: snapshot
    description: save a snapshot of etcd
    when: *goes_with_etcd
    for_each: [etcd]
    pace: {window: "{{ steps.pace.output.window }}"}
    action: workflow.call
    with:
      <<: *ssh
      node: "{{ steps.etcd.output.machine }}"
      workflow: etcd-snapshot
      params: "{{ dict(steps.access.output if params.etcd_endpoints else {}, snapshot_dir=params.snapshot_dir) }}"
    timeout: "{{ params.node_timeout }}"

  - id: rollout
    description: upgrade the control plane one node at a time, and then the workers
    when: &goes_on not params.prepare_only and not params.hands_over
    action: workflow.call
    with:
      workflow: maintenance-rollout
      params:
        tasks: "{{ steps.tasks.output }}"
        version: *version
        pace: "{{ steps.pace.output }}"
        by: "{{ params.by }}"
        unfit: "{{ steps.preflight.output }}"
        unprepared: "{{ steps.prepare.output.unprepared }}"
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
    when: *goes_with_etcd
    action: rollout.check_etcd
    with: *etcd_check
    retry: {attempts: 30, delay: 4s}
    exit_code: VALIDATION_FAILED

  - id: after
    when: *goes_on
    action: kubernetes.versions

  - id: report
    when: *goes_on
    action: rollout.report
    with: {outcomes: "{{ steps.rollout.output.outcomes }}"}
    retry: {attempts: 30, delay: 2s}

  # The same question as at the start: now none may be left to do.
  - id: left
    when: *goes_on
    action: kubernetes.plan_upgrade
    with: *goal
    retry: {attempts: 30, delay: 2s}
    exit_code: VALIDATION_FAILED

  - id: all_there
    when: *goes_on
    action: assert
    with:
      that: not steps.left.output.control_plane + steps.left.output.workers
      message: >-
        not at {{ steps.version.output.is }}: {{ (steps.left.output.control_plane + steps.left.output.workers) | map(attribute='name') | join(', ') }};
        they may have joined meanwhile, so upgrade again
    exit_code: VALIDATION_FAILED

outputs:
  version: *version
  nodes: *names
  snapshot: "{{ steps.snapshot.output[0].path if steps.snapshot.output else '' }}"
  snapshot_on: >-
    {{ '' if not steps.snapshot.output else host.name if steps.etcd.output.machine == '.' else steps.etcd.output.machine }}
  handed_over: "{{ dict(plan=steps.plan.output, tasks=steps.tasks.output) if params.hands_over else none }}"
