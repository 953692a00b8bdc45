name: upgrade-windows
description: >-
  Upgrade one Windows node in place: swap the kubelet and kube-proxy, then run the Windows reset. If
  that fails, the old ones are put back. It does not drain the node; cluster-upgrade calls it.
os: windows
lock: node

params:
  stage: {type: string, description: "prepare fetches and checks the binaries; apply uses them."}
  version: {type: version}
  node: {type: map}
  source:
    description: "A URL or a folder. {version} and {arch} are filled in. Each binary has its NAME.sha256 beside it."
    type: string
    default: https://dl.k8s.io/release/{version}/bin/windows/{arch}
  sha256: {type: map, default: {}, description: "By binary, to trust instead of those files."}
  folder: {type: string, default: 'C:\k'}
  binaries: {type: list, default: [kubelet.exe, kube-proxy.exe], description: Leave out kube-proxy if it runs as a pod.}
  services: {type: list, default: [kubeproxy, kubelet], description: In the order in which they stop.}

exit_codes: {ARTIFACT_UNUSABLE: 165}

steps:
  - id: inspect
    action: workflow.call
    with: {workflow: node-inspect, params: {node: "{{ params.node }}", services: "{{ params.services }}"}}

  # Without it the reset could not start the kubelet again.
  - id: config
    action: kubeclusterconfig.read
    with: {path: '{{ params.folder }}\kubeclusterconfig.json'}

  - id: staged
    action: set
    with:
      folder: '{{ params.folder }}\staged\{{ params.version }}'
      source: "{{ params.source | replace('{version}', params.version) | replace('{arch}', params.node.arch) }}"

  - id: fetch
    when: params.stage == 'prepare'
    for_each: params.binaries
    action: file.fetch
    with:
      url: "{{ steps.staged.output.source }}/{{ item }}"
      sha256: "{{ params.sha256[item] | default(none) }}"
      sha256_from: "{{ steps.staged.output.source }}/{{ item }}.sha256"
      path: &new '{{ steps.staged.output.folder }}\{{ item }}'
    retry: {attempts: 3, factor: 2}
    exit_code: ARTIFACT_UNUSABLE

  - id: version
    for_each: params.binaries
    action: exec
    with: {command: [*new, --version]}
    until: output.stdout == 'Kubernetes ' ~ params.version
    exit_code: ARTIFACT_UNUSABLE

  # If one is there, an earlier rollback has failed, and the binary in place is the broken one.
  - id: back_up
    when: &applies params.stage == 'apply'
    for_each: params.binaries
    action: file.copy
    with:
      from: &path '{{ params.folder }}\{{ item }}'
      path: &backup '{{ params.folder }}\{{ item }}.before-nodesaga'
      keep_existing: true
    undo: {action: file.remove, with: {path: *backup}}

  # An undo that belongs to a list runs for each item, so those that are to run once have steps of their own.
  - id: going_down
    when: *applies
    action: set
    undo: {action: workflow.call, with: &reset {workflow: windows-node-reset}, checkpoint: true}

  # The remediator would restart kubeproxy, and with it the kubelet. The reset registers it again.
  - id: unregister_remediator
    when: *applies
    action: task.unregister
    with: &remediator {name: hns-remediator-task}
    after_reboot: redo

  # No hold: after a reboot the per-boot reset starts them, and this is then done again.
  - id: stop
    when: *applies
    for_each: steps.inspect.output.services
    action: service.stop
    with: &stop {name: "{{ item.name }}", kill_after: 1m}

  - id: swapping
    when: *applies
    action: set
    undo:
      - {action: task.unregister, with: *remediator, after_reboot: redo}
      - {for_each: steps.inspect.output.services, action: service.stop, with: *stop}
      # A file whose process has only just ended can still be locked.
      - {for_each: params.binaries, action: file.copy, with: {from: *backup, path: *path}, retry: &locked {attempts: 10}}

  - id: swap
    when: *applies
    for_each: params.binaries
    action: file.copy
    with: {from: *new, path: *path}
    retry: *locked

  - id: reset
    when: *applies
    action: workflow.call
    with: *reset
    checkpoint: true

  - id: clean_up
    when: *applies
    for_each: params.binaries
    action: file.remove
    with: {path: *backup}
    irreversible: true

  - id: drop_staged
    when: *applies
    action: file.remove
    with: {path: "{{ steps.staged.output.folder }}"}
