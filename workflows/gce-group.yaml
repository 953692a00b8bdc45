name: gce-group
description: Give a managed group its new template, and make its nodes anew at a set pace.

params:
  group: {type: map, description: As gce.survey gives it.}
  nodes: {type: list}
  version: {type: string}
  pace: {type: map}
  options: {type: map, description: The parameters of gce-upgrade.}

steps:
  - id: template
    action: gce.set_template
    with: &group
      project: "{{ params.options.project }}"
      zone: "{{ params.options.zone }}"
      group: "{{ params.group.name }}"
      template: "{{ params.group.new_template }}"
    retry: {attempts: 3, delay: 2s}

  - id: nodes
    for_each: params.nodes
    pace:
      parallel: "{{ params.pace.parallel }}"
      max_failures: "{{ params.pace.max_failures }}"
      canary: "{{ params.pace.canary }}"
      soak: "{{ params.pace.soak }}"
      window: "{{ params.pace.window }}"
    action: workflow.call
    with:
      workflow: node-maintenance
      params:
        node: "{{ item }}"
        address: ""
        workflow: gce-node
        workflow_params: {node: {name: "{{ item.name }}"}, group: *group}
        kubelet_version: "{{ params.version }}"
        max_unavailable: "{{ params.pace.parallel }}"
        options: "{{ dict(params.options, ssh=['ssh'], node_program=['nodesaga']) }}"
