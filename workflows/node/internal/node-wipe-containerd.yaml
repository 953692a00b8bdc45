name: node-wipe-containerd
description: >-
  Remove what containerd still has of pods that are gone, such as their environments. Its images
  stay, and so do the containers of other programs.
os: linux
lock: node

params:
  unit: {type: string, default: containerd}
  socket: {type: string, default: /run/containerd/containerd.sock}

steps:
  - id: service
    action: service.find
    with: {names: ["{{ params.unit }}"]}

  # Some of its units stop with containerd.
  - id: docker
    action: service.find
    with: {names: [docker]}

  # If a reboot had left it down, nothing has removed the pods' records yet.
  - id: start_at_first
    when: &is_there steps.service.output
    action: service.start
    with: {name: "{{ params.unit }}"}

  - id: remove_pods
    when: *is_there
    action: workflow.call
    with: {workflow: node-remove-pods, params: {socket: "{{ params.socket }}", clients: [ctr]}}

  # A lease that is deleted with --sync has it collect the pods' writable layers now.
  - id: folders
    when: *is_there
    action: shell
    with:
      env: {CONTAINERD_ADDRESS: "{{ params.socket }}", CONTAINERD_NAMESPACE: k8s.io}
      script: |
        set -eu
        PATH=$PATH:/usr/local/bin
        lease=$(ctr leases create)
        ctr leases delete --sync "$lease" >&2
        config=$(containerd config dump)
        for key in root state; do printf '%s\n' "$config" | sed -n "s/^$key = .\(.*\).\$/\1/p" | grep /; done

  - id: stop
    when: *is_there
    action: service.stop
    with: {name: "{{ params.unit }}", hold: true}

  - id: remove
    when: *is_there
    for_each: steps.folders.output.stdout | lines
    action: file.remove
    with: {path: "{{ item }}/io.containerd.grpc.v1.cri", keep_folder: true}

  - id: scrub
    when: steps.remove.output and steps.remove.output[0].existed
    action: containerd.scrub
    with: {path: "{{ steps.folders.output.stdout | lines | first }}/io.containerd.metadata.v1.bolt/meta.db"}

finally:
  - id: start
    when: steps.docker.state == 'succeeded'
    for_each: (steps.service.output + steps.docker.output) | selectattr('running') | list
    action: service.start
    with: {name: "{{ item.name }}"}
