name: reconcile-machine
description: "For `reconcile`: send a component's files to one machine, and start it there."

params:
  name: {type: string}
  route: {type: map, description: "Its host, ssh and program."}
  parcels: {type: list, description: The folders to send.}
  there: {type: map, description: The parameters of node-component.}
  gate: {type: map, default: {}, description: "For a restart of what is healthy: `api`, `etcd`, `holder` and `max_unavailable`."}
  lease_timeout: {type: duration, default: 1m}

steps:
  - id: cluster
    when: &asks_the_gate params.gate
    action: kubernetes.connect
    with: {kubeconfig: "{{ params.gate.api.kubeconfig }}", context: "{{ params.gate.api.context }}"}
    timeout: 1m

  - id: lease
    when: *asks_the_gate
    action: kubernetes.lease
    with: &terms
      <<: &holder {node: "{{ params.name }}", holder: "{{ params.gate.holder }}"}
      max_unavailable: "{{ params.gate.max_unavailable }}"
      etcd: "{{ params.gate.etcd }}"
    timeout: "{{ params.lease_timeout }}"
    undo: {action: kubernetes.release, with: *holder}

  - id: send
    for_each: params.parcels
    action: file.send
    with:
      <<: &route {node: "{{ params.route.host or '.' }}", ssh: "{{ params.route.ssh }}", program: "{{ params.route.program }}"}
      from: "{{ item.from }}"
      path: "{{ item.path }}"
    retry: {attempts: 3}

  - id: start
    guard: {when: *asks_the_gate, action: kubernetes.check_gate, with: *terms}
    action: workflow.call
    with: {<<: *route, workflow: node-component, params: "{{ params.there }}", away_for: 2m}
    timeout: 10m

  - id: release
    when: *asks_the_gate
    action: kubernetes.release
    with: *holder
