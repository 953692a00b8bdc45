name: reconcile-object
description: "For `reconcile`: apply an object, delete it, or make it anew."
lock: cluster
lock_per_cluster: true
resume_within: 15m

params:
  cluster: {type: string}
  revision: {type: string, description: Of the cluster file.}
  operation: {type: string, description: "What this is, and why."}
  api: {type: map}
  file: {type: string}
  delete: {type: bool, default: false}
  apply: {type: bool, default: true}
  force: {type: string, default: never}

steps:
  - id: cluster
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.api.kubeconfig }}", context: "{{ params.api.context }}"}
    timeout: 1m

  - id: delete
    when: params.delete
    action: kubernetes.delete
    with: {file: "{{ params.file }}"}
    timeout: 2m

  - id: apply
    when: params.apply
    action: kubernetes.apply
    with: {file: "{{ params.file }}", force: "{{ params.force }}"}
    timeout: 1m
