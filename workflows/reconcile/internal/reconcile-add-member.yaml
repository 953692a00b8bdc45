name: reconcile-add-member
description: "For `reconcile`: have a machine join etcd as a learner, and give it its vote once it has caught up."
lock: cluster
lock_per_cluster: true
resume_within: 15m

params:
  cluster: {type: string}
  revision: {type: string, description: Of the cluster file.}
  operation: {type: string, description: "What this is, and why."}
  etcd: {type: map}
  join: {type: map, default: {}, description: "Its name, peer_url, machine and data. Empty only promotes the member."}
  member: {type: string, default: "", description: "With join: one at that address which has lost its data, and goes first."}

steps:
  - id: stale
    when: params.join and params.member
    action: etcd.remove_member
    with: {etcd: &etcd "{{ params.etcd }}", member: "{{ params.member }}"}

  - id: learner
    when: params.join
    action: etcd.add_learner
    with: {etcd: *etcd, name: "{{ params.join.name }}", peer_urls: ["{{ params.join.peer_url }}"]}

  - id: machine
    when: params.join
    guard:
      action: assert
      with: {that: steps.learner.output.learner, message: "it is a voter by now, and keeps its data"}
    action: workflow.call
    with:
      workflow: reconcile-machine
      params: "{{ dict(params.join.machine, there=dict(params.join.machine.there, wipe=params.join.data)) }}"

  - id: promote
    action: etcd.promote
    with: {etcd: *etcd, member: "{{ steps.learner.output.id if params.join else params.member }}"}
    timeout: 5m
