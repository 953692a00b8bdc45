name: gce-master
description: >-
  Make one master anew around its disk and its address, and wait until its API server is ready. Its
  draft is kept until then, so that any later run can finish it.

params:
  project: {type: string}
  master: {type: map, fields: {name: {type: string}, zone: {type: string}}}
  masters: {type: list}
  env: {type: map}
  metadata: {type: map}
  image: {type: string}
  redraft: {type: bool}
  masters_by: {type: string}
  kubeconfig: {type: string}
  context: {type: string}
  lease_timeout: {type: duration}
  ready_timeout: {type: duration}

steps:
  - id: draft
    action: gce.draft
    with:
      <<: &master {project: "{{ params.project }}", name: "{{ params.master.name }}", zone: "{{ params.master.zone }}"}
      env: "{{ params.env }}"
      metadata: "{{ params.metadata }}"
      image: "{{ params.image }}"
      masters: "{{ params.masters }}"
      redraft: "{{ params.redraft }}"
    retry: &again {attempts: 5, delay: 5s}

  - id: cluster
    when: &goes steps.draft.output.old_id
    action: kubernetes.connect
    with: &credentials {kubeconfig: "{{ params.kubeconfig }}", context: "{{ params.context }}"}

  # A master need not be a Node, and the gate knows only those.
  - id: node
    when: *goes
    action: kubernetes.get
    with: {kind: Node, name: &name "{{ params.master.name }}", if_present: true}

  # A later run may have to finish the master, so the Leases are not in this one's name.
  - id: lease
    when: steps.node.output
    action: kubernetes.lease
    with:
      <<: &holder {node: *name, holder: "the upgrade of {{ params.master.name }} on GCE"}
      selector: "kubernetes.io/hostname={{ params.master.name }}"
    timeout: "{{ params.lease_timeout }}"
    undo: {action: kubernetes.release, with: *holder}

  # With no draft it only looks.
  - id: all
    when: *goes
    for_each: params.masters
    action: gce.create
    with: {project: "{{ params.project }}", name: "{{ item.name }}", zone: "{{ item.zone }}", draft: ""}
    timeout: 2m

  # So the kubeconfig is this cluster's, and no other master is down.
  - id: all_ready
    when: *goes
    for_each: steps.all.output
    action: kubernetes.wait_for_api
    with:
      <<: *credentials
      address: "{{ item[params.masters_by ~ '_address'] if params.masters_by != 'kubeconfig' else '' }}"
    timeout: 2m

  - id: delete
    when: *goes
    action: gce.delete_instance
    with: {<<: *master, id: "{{ steps.draft.output.old_id }}"}
    retry: *again
    irreversible: true

  - id: create
    action: gce.create
    with: {<<: *master, draft: "{{ steps.draft.output.folder }}"}
    retry: *again

  - id: ready
    action: kubernetes.wait_for_api
    with:
      <<: *credentials
      address: "{{ steps.create.output[params.masters_by ~ '_address'] if params.masters_by != 'kubeconfig' else '' }}"
    timeout: "{{ params.ready_timeout }}"

  - id: cluster_again
    action: kubernetes.connect
    with: *credentials

  - id: release
    action: kubernetes.release
    with: *holder

  - id: forget_draft
    action: file.remove
    with: {path: "{{ steps.draft.output.home }}"}
