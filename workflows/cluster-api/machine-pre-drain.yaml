name: machine-pre-drain
description: >-
  The work of the pre-drain hook of Cluster API: wait for the gate, take a control-plane node out of
  external load balancers, and give them time. It can be run again.

params:
  kubeconfig: {type: string, description: That of the workload cluster.}
  node: {type: string}
  lease_timeout: {type: duration, default: 1m, description: "Then the Machine gets an Event with the reason, and the hook is tried again."}
  load_balancer_pause: {type: duration, default: 30s}

steps:
  - id: cluster
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.kubeconfig }}"}

  - id: found
    action: kubernetes.get
    with: {kind: Node, name: "{{ params.node }}", if_present: true}

  - id: lease
    when: steps.found.output
    action: kubernetes.lease
    with:
      node: "{{ params.node }}"
      selector: node-role.kubernetes.io/control-plane
      for_good: true
      # Any replica may go on with the work. The Leases go with the Node.
      holder: &holder "Cluster API for {{ params.node }}"
    timeout: "{{ params.lease_timeout }}"
    undo: {action: kubernetes.release, with: {node: "{{ params.node }}", holder: *holder}}

  - id: exclude
    action: kubernetes.label
    with: {node: "{{ params.node }}", if_present: true, set: {node.kubernetes.io/exclude-from-external-load-balancers: "true"}}

  - id: pause
    action: sleep
    with: {for: "{{ params.load_balancer_pause }}"}
