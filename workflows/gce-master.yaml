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
    retry: &again {attempts: 5, delay: 5s}

  - id: delete
    when: steps.draft.output.old_id
    action: gce.delete_instance
    with: {<<: *master, id: "{{ steps.draft.output.old_id }}"}
    retry: *again
    irreversible: true

  - id: create
    action: gce.create
    with: {<<: *master, draft: "{{ steps.draft.output.folder }}"}
    retry: *again

  # Of several, a load balancer would let another answer.
  - id: ready
    action: kubernetes.wait_for_api
    with:
      kubeconfig: "{{ params.options.kubeconfig }}"
      context: "{{ params.options.context }}"
      address: "{{ steps.create.output[params.options.replicas_by ~ '_address'] if params.masters | length > 1 else '' }}"
    timeout: "{{ params.options.ready_timeout }}"

  - id: forget_draft
    action: file.remove
    with: {path: "{{ steps.draft.output.home }}"}
