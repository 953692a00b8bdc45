name: reconcile-wait
description: "For `reconcile`: wait for etcd's quorum, or for the control plane."
lock: cluster
lock_per_cluster: true
resume_within: 15m

params:
  cluster: {type: string}
  revision: {type: string, description: Of the cluster file.}
  operation: {type: string, description: "What this is, and why."}
  etcd: {type: map, default: {}}
  api: {type: map, default: {}}

steps:
  - id: etcd
    when: params.etcd
    action: etcd.health
    with: {etcd: "{{ params.etcd }}"}
    retry: &patience {attempts: 15, delay: 2s, factor: 1}

  - id: api
    when: params.api
    action: kubernetes.wait_for_api
    with: &api {kubeconfig: "{{ params.api.kubeconfig }}", context: "{{ params.api.context }}"}
    timeout: 1m

  - id: cluster
    when: params.api
    action: kubernetes.connect
    with: *api

  - id: controllers
    when: params.api
    action: kubernetes.get
    with: {kind: ServiceAccount, namespace: kube-system, name: default}
    retry: *patience
