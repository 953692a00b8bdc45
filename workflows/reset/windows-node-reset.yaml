name: windows-node-reset
description: >-
  Give an AKS-style Windows node fresh pods and a fresh HNS network. It does the work of
  windowsnodereset.ps1 and cleanupnetwork.ps1, and then proves that the kubelet is healthy.
os: windows
lock: node
exit_code: WINDOWS_CSE_ERROR_START_NODE_RESET_SCRIPT_TASK

params:
  config: {type: string, default: 'C:\k\kubeclusterconfig.json'}
  folder:
    description: Where provisioning has put the scripts, the kubeconfig and CNI's state.
    type: string
    default: 'C:\k'
  ctr:
    description: The first of these that is found removes the containers.
    type: list
    default: [ctr.exe, 'C:\Program Files\containerd\ctr.exe']
  all_networks:
    description: Remove the policy lists and endpoints of every network, and not only of the pods' network.
    type: bool
    default: false
  remediator_minutes:
    description: The remediator's interval if the configuration has none. The classic script's is 1.
    type: int
    default: 0
  stop_timeout:
    description: How long a service gets to stop before its processes are ended.
    type: duration
    default: 1m
  ipv6_timeout: {type: duration, default: 5m}
  port_pools_timeout: {type: duration, default: 1m}
  pod_cidr_attempts:
    description: How often to ask for the Node's pod CIDR, two seconds apart.
    type: int
    default: 30
  healthz:
    description: The default follows the kubelet's flags.
    type: string
    default: ""
  healthz_timeout: {type: duration, default: 10m}
  healthz_stable_for:
    description: How long healthz has to keep answering, so that a crash loop does not pass.
    type: duration
    default: 2s
  start_kubeproxy:
    description: Start kubeproxy once the kubelet is healthy, for a node whose start script does not.
    type: bool
    default: false
  kubeproxy_timeout: {type: duration, default: 10s}

steps:
  - id: config
    description: read kubeclusterconfig.json
    action: kubeclusterconfig.read
    with: {path: "{{ params.config }}"}

  # First, so that the network is not removed when it could not be made again.
  - id: node
    description: on kubenet, read the Node's pod CIDR
    when: &is_kubenet steps.config.output.plugin == 'kubenet'
    action: kubernetes.get
    with: {kind: Node, name: "{{ host.name | lower }}", kubeconfig: '{{ params.folder }}\config'}
    until: output.spec.podCIDR | default('')
    retry: {attempts: "{{ params.pod_cidr_attempts }}", delay: 2s}

  # The remediator restarts kubeproxy whenever the id of the hns process changes.
  - id: unregister_remediator
    description: unregister hns-remediator-task
    action: task.unregister
    with: {name: hns-remediator-task}
    retry: &brief_retry {attempts: 5, delay: 200ms, factor: 2}

  - id: remove_hns_pid
    description: remove the remediator's hns.pid
    action: file.remove
    with: {path: '{{ params.folder }}\hns.pid'}
    retry: {attempts: 20, delay: 500ms}
    continue_on_error: true

  - id: stop_kubeproxy
    description: stop kubeproxy
    action: service.stop
    with: {name: kubeproxy, kill_after: "{{ params.stop_timeout }}"}

  - id: stop_kubelet
    description: stop the kubelet
    action: service.stop
    with: {name: kubelet, kill_after: "{{ params.stop_timeout }}"}

  - id: stop_csi_proxy
    description: stop csi-proxy, if it is enabled
    when: steps.config.output.csi_proxy
    action: service.stop
    with: {name: csi-proxy, if_present: true, kill_after: "{{ params.stop_timeout }}"}

  # The kubelet's service depends on this one, and so starts it again.
  - id: stop_hosts_config_agent
    description: stop hosts-config-agent, if it is there
    action: service.stop
    with: {name: hosts-config-agent, if_present: true, kill_after: "{{ params.stop_timeout }}"}

  # A call, so that a reboot repeats the comparison and not only its old verdict.
  - id: hns_ipv6
    description: on dual stack, restart hns if it has the wrong IPv6 address
    when: steps.config.output.dual_stack
    action: workflow.call
    with: {workflow: windows-hns-ipv6, params: {timeout: "{{ params.ipv6_timeout }}"}}
    after_reboot: redo

  - id: networks
    description: look for the pods' HNS network
    action: hns.networks
    retry: {attempts: 30, delay: 1s}
    after_reboot: redo # to wait for HNS again

  - id: old
    description: and if it is there,
    action: set
    with:
      network: "{{ steps.config.output.network in steps.networks.output.names }}"
      # For finally, should the reset start over and then fail to read the configuration.
      remediator_minutes: "{{ steps.config.output.remediator_minutes }}"

  # From here to port_pools most failures count only at cleanup_complete: one stuck container is no
  # reason to leave the rest stale. At boot nothing has started containerd yet, and "cannot connect"
  # must not pass for "no containers".
  - id: start_containerd
    description: make sure that containerd runs
    # A pass before a reboot may have removed the network and left containers.
    when: steps.old.output.network or steps.remove_network.output
    action: service.start
    with: {name: containerd, if_present: true}
    continue_on_error: true

  - id: ctr
    description: find ctr
    when: steps.start_containerd.state == 'succeeded' and steps.start_containerd.output.present
    action: program.find
    with: {names: "{{ params.ctr }}"}
    continue_on_error: true

  - id: containers
    description: list the containers
    when: steps.ctr.output
    action: exec
    with: &list_containers {command: ["{{ steps.ctr.output.path }}", --namespace, k8s.io, containers, list, --quiet]}
    timeout: 1m
    retry: {attempts: 30, delay: 1s}
    after_reboot: redo # to wait for containerd again
    continue_on_error: true

  # ctr exits 1 for what is already gone, too, so containers_gone is the judge of these two.
  - id: kill_containers
    description: kill each one and wait for it
    when: &has_list steps.containers.state == 'succeeded'
    for_each: &listed steps.containers.output.stdout | split
    pace: {parallel: 8}
    action: exec
    with:
      command: ["{{ steps.ctr.output.path }}", --namespace, k8s.io, tasks, delete, --force, "{{ item }}"]
      ok_exit_codes: [0, 1]
    timeout: 2m
    continue_on_error: true

  - id: remove_containers
    description: remove each one
    when: *has_list
    for_each: *listed
    pace: {parallel: 8}
    action: exec
    with:
      command: ["{{ steps.ctr.output.path }}", --namespace, k8s.io, containers, delete, "{{ item }}"]
      ok_exit_codes: [0, 1]
    timeout: 2m
    continue_on_error: true

  - id: containers_gone
    description: verify that none is left
    when: *has_list
    action: exec
    with: *list_containers
    until: not output.stdout
    timeout: 1m
    retry: *brief_retry
    continue_on_error: true

  - id: remove_policy_lists
    description: remove its policy lists, which have to go before the network
    when: steps.old.output.network
    action: hns.remove_policy_lists
    with: &scope {network: "{{ steps.config.output.network }}", all_networks: "{{ params.all_networks }}"}
    retry: *brief_retry
    continue_on_error: true

  - id: remove_endpoints
    description: remove its endpoints
    when: steps.old.output.network
    action: hns.remove_endpoints
    with: *scope
    retry: *brief_retry
    continue_on_error: true

  - id: remove_network
    description: remove the network
    when: steps.old.output.network
    action: hns.remove_network
    with: {name: "{{ steps.config.output.network }}"}
    retry: *brief_retry

  - id: port_pools
    description: wait until HNS has released its ports
    when: steps.old.output.network
    action: hns.wait_for_port_pools
    timeout: "{{ params.port_pools_timeout }}"
    continue_on_error: true

  - id: kill_cni
    description: on Azure CNI, end the plugin's processes
    when: &is_azure steps.config.output.plugin == 'azure'
    for_each: [azure-vnet.exe, azure-vnet-ipam.exe]
    action: process.kill
    with: {name: "{{ item }}"}

  - id: remove_cni_state
    description: and remove its state files
    when: *is_azure
    for_each:
      - '{{ params.folder }}\azure-vnet.json'
      - '{{ params.folder }}\azure-vnet.json.lock'
      - '{{ params.folder }}\azure-vnet-ipam.json'
      - '{{ params.folder }}\azure-vnet-ipam.json.lock'
      - '{{ params.folder }}\azure-vnet-ipamv6.json'
      - '{{ params.folder }}\azure-vnet-ipamv6.json.lock'
      - '{{ params.folder }}\azurecns\azure-endpoints.json'
      # containerd runs the plugin with this as its working folder.
      - C:\Windows\System32\azure-vnet.json
      - C:\Windows\System32\azure-vnet.json.lock
      - C:\Windows\System32\azure-vnet-ipam.json
      - C:\Windows\System32\azure-vnet-ipam.json.lock
      - C:\Windows\System32\azure-vnet-ipamv6.json
      - C:\Windows\System32\azure-vnet-ipamv6.json.lock
    pace: {parallel: 13}
    action: file.remove
    with: {path: "{{ item }}"}
    retry: *brief_retry

  - id: create_network
    description: on kubenet, create the l2bridge network
    when: *is_kubenet
    action: hns.create_network
    with:
      name: "{{ steps.config.output.network }}"
      type: L2Bridge
      prefix: "{{ steps.node.output.spec.podCIDR }}"
      gateway: "{{ steps.config.output.gateway }}"
    retry: *brief_retry

  - id: network_ready
    description: and wait until it is ready
    when: *is_kubenet
    action: hns.wait_for_network
    with: {name: "{{ steps.config.output.network }}"}

  - id: start_csi_proxy
    description: start csi-proxy, if it is enabled
    when: steps.config.output.csi_proxy
    action: service.start
    with: {name: csi-proxy, if_present: true}
    retry: *brief_retry

  # Its start script starts kubeproxy; doing that here too would race with it. From here on the
  # kubelet makes network state again, so a reboot spoils the reset.
  - id: start_kubelet
    description: start the kubelet
    action: service.start
    with: {name: kubelet}
    retry: *brief_retry
    after_reboot: start_over

  - id: cleanup_complete
    description: fail if any of the cleanup did
    for_each: [start_containerd, ctr, containers, containers_gone, remove_policy_lists, remove_endpoints, port_pools]
    when: steps[item].state == 'failed'
    action: assert
    with: {that: false, message: "{{ steps[item].error }}"}

  - id: kubelet_healthy
    description: wait until its healthz answers
    when: params.healthz or steps.config.output.healthz
    action: http.wait
    with:
      url: "{{ params.healthz or steps.config.output.healthz }}"
      request_timeout: 2s
      stable_for: "{{ params.healthz_stable_for }}"
    timeout: "{{ params.healthz_timeout }}"

  - id: kubelet_stays_up
    description: or, if healthz is turned off, until its service stays up
    when: not (params.healthz or steps.config.output.healthz)
    action: service.wait
    with: {name: kubelet, stable_for: 10s}
    timeout: "{{ params.healthz_timeout }}"

  - id: late_kubeproxy
    description: start kubeproxy, if asked to
    when: params.start_kubeproxy
    action: service.start
    with: {name: kubeproxy}

  - id: kubeproxy_runs
    description: note whether kubeproxy has been started
    action: service.wait
    with: {name: kubeproxy}
    timeout: "{{ params.kubeproxy_timeout }}"
    continue_on_error: true

# Without the configuration nothing has been changed, and the kubelet could not start either.
finally:
  - id: ensure_kubelet
    description: start the kubelet, if it is not running
    when: steps.config.output
    action: service.start
    with: {name: kubelet}
    retry: {attempts: 2}

  # A kubelet starts kubeproxy only when it starts itself.
  - id: ensure_kubeproxy
    description: start kubeproxy, if it has been stopped and the kubelet has not
    when: steps.stop_kubeproxy.state != 'pending' and steps.stop_kubelet.state != 'succeeded'
    action: service.start
    with: {name: kubeproxy}

  - id: known
    action: set
    with: {config: "{{ steps.config.output or steps.old.output }}"}

  - id: register_remediator
    description: register hns-remediator-task, if it has an interval
    when: steps.known.output.config and (steps.known.output.config.remediator_minutes or params.remediator_minutes)
    action: task.register
    with:
      name: hns-remediator-task
      command: [powershell.exe, -File, '{{ params.folder }}\hnsremediator.ps1']
      every: "{{ steps.known.output.config.remediator_minutes or params.remediator_minutes }}m"
    retry: *brief_retry
