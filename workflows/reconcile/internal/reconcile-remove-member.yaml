name: reconcile-remove-member
description: "For `reconcile`: save a snapshot, remove an etcd member, and wipe its data if it is on a worker."
lock: cluster
lock_per_cluster: true
resume_within: 15m

params:
  cluster: {type: string}
  revision: {type: string, description: Of the cluster file.}
  operation: {type: string, description: "What this is, and why."}
  etcd: {type: map}
  member: {type: string}
  heirs: {type: list, description: Who is to lead in its place.}
  machines: {type: list, description: "Its machine, if that is to be wiped."}
  data: {type: string}
  snapshot_dir: {type: string, default: ""}

steps:
  - id: snapshot
    action: etcd.snapshot
    with: {etcd: &etcd "{{ params.etcd }}", folder: "{{ params.snapshot_dir }}", not_from: &member "{{ params.member }}"}
    retry: {attempts: 3}

  - id: hand_over
    action: etcd.move_leader
    with: {etcd: *etcd, from: *member, to: "{{ params.heirs }}"}

  - id: remove
    action: etcd.remove_member
    with: {etcd: *etcd, member: *member}
    irreversible: true

  - id: wipe
    for_each: params.machines
    action: workflow.call
    with:
      workflow: node-component-stop
      params: {service: etcd, wipe: "{{ params.data }}"}
      node: "{{ item.host or '.' }}"
      ssh: "{{ item.ssh }}"
      program: "{{ item.program }}"
      away_for: 2m
    timeout: 10m

  - id: healthy
    action: etcd.health
    with: {etcd: *etcd}
    retry: {attempts: 10, delay: 2s, factor: 1}
