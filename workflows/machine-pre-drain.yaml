name: machine-pre-drain
description: >-
  The work of the pre-drain hook of Cluster API: take a control-plane node out of external load
  balancers, and give them time. It can be run again.

params:
  kubeconfig: {type: string, description: That of the workload cluster.}
  node: {type: string}
  load_balancer_pause: {type: duration, default: 30s}

steps:
  - id: cluster
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.kubeconfig }}"}

  - id: exclude
    action: kubernetes.label
    with: {node: "{{ params.node }}", if_present: true, set: {node.kubernetes.io/exclude-from-external-load-balancers: "true"}}

  - id: pause
    action: sleep
    with: {for: "{{ params.load_balancer_pause }}"}
