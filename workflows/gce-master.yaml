name: gce-master
description: >-
  Make one master anew around its disk and its address, and wait until its API server is ready. Its
  draft is kept until then, so that any later run can finish it.

params:
  master: {type: map, description: Its name and zone.}
  masters: {type: list}
  env: {type: map}
  options: {type: map, description: The parameters of gce-upgrade.}

steps:
  - id: draft
    action: gce.draft
    with:
      <<: &master {project: "{{ params.options.project }}", name: "{{ params.master.name }}", zone: "{{ params.master.zone }}"}
      env: "{{ params.env }}"
      metadata: "{{ params.options.master_metadata }}"
      image: "{{ params.options.master_image }}"
      masters: "{{ params.masters }}"
      redraft: "{{ params.options.redraft }}"
    retry: &again {attempts: 5, delay: 5s}

  # With no draft it only looks.
  - id: all
    when: &goes steps.draft.output.old_id
    for_each: params.masters
    action: gce.create
    with: {project: "{{ params.options.project }}", name: "{{ item.name }}", zone: "{{ item.zone }}", draft: ""}
    timeout: 2m

  # So the kubeconfig is this cluster's, and no other master is down.
  - id: all_ready
    when: *goes
    for_each: steps.all.output
    action: kubernetes.wait_for_api
    with:
      <<: &credentials {kubeconfig: "{{ params.options.kubeconfig }}", context: "{{ params.options.context }}"}
      address: "{{ item[params.options.masters_by ~ '_address'] if params.options.masters_by != 'kubeconfig' else '' }}"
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
      address: "{{ steps.create.output[params.options.masters_by ~ '_address'] if params.options.masters_by != 'kubeconfig' else '' }}"
    timeout: "{{ params.options.ready_timeout }}"

  - id: forget_draft
    action: file.remove
    with: {path: "{{ steps.draft.output.home }}"}
