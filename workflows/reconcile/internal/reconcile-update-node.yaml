name: reconcile-update-node
description: "For `reconcile`: set labels, taints and annotations of Nodes."
lock: cluster
lock_per_cluster: true
resume_within: 15m

params:
  cluster: {type: string}
  revision: {type: string, description: Of the cluster file.}
  operation: {type: string, description: "What this is, and why."}
  api: {type: map}
  nodes: {type: list}
  taints: {type: list}

steps:
  - id: cluster
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.api.kubeconfig }}", context: "{{ params.api.context }}"}
    timeout: 1m

  - id: labels
    for_each: params.nodes
    when: item.labels
    pace: &all {parallel: 16, max_failures: 100%}
    action: kubernetes.label
    with: {node: "{{ item.name }}", set: "{{ item.labels }}", if_present: true}
    timeout: 1m

  - id: taints
    for_each: params.taints
    pace: *all
    action: kubernetes.taint
    with:
      node: "{{ item.node }}"
      key: "{{ item.taint.key }}"
      value: "{{ item.taint.value }}"
      effect: "{{ item.taint.effect }}"
      remove: "{{ item.remove }}"
      if_present: true
    timeout: 1m

  # Last, since one of them says which roles are still to be taken away.
  - id: annotations
    for_each: params.nodes
    when: item.annotations
    pace: *all
    action: kubernetes.annotate
    with: {node: "{{ item.name }}", set: "{{ item.annotations }}", if_present: true}
    timeout: 1m
