name: reconcile-upgrade
description: "For `reconcile`: save a snapshot of etcd, and mark some machines as this cluster's."
lock: cluster
lock_per_cluster: true
resume_within: 15m

params:
  cluster: {type: string}
  revision: {type: string, description: Of the cluster file.}
  operation: {type: string, description: "What this is, and why."}
  machines: {type: list}
  stamp: {type: map, description: The folder to send.}
  etcd: {type: map, default: {}}
  snapshot_dir: {type: string, default: ""}

steps:
  - id: snapshot
    when: params.etcd
    action: etcd.snapshot
    with: {etcd: "{{ params.etcd }}", folder: "{{ params.snapshot_dir }}"}
    retry: {attempts: 3}

  - id: stamp
    for_each: params.machines
    pace: {parallel: 32, max_failures: 100%}
    action: file.send
    with:
      from: "{{ params.stamp.from }}"
      path: "{{ params.stamp.path }}"
      node: "{{ item.host or '.' }}"
      ssh: "{{ item.ssh }}"
      program: "{{ item.program }}"
    retry: {attempts: 3}
