name: upgrade-k3s
description: >-
  Upgrade one Linux node of k3s in place: swap the one binary and restart. An agent that does not
  turn healthy is rolled back. It does not drain the node; cluster-upgrade calls it.
os: linux
lock: node

params:
  stage: {type: string, description: "prepare fetches and checks the binary; apply uses it."}
  version: {type: version, description: Such as v1.34.3+k3s1.}
  node: {type: map}
  source:
    description: "A URL or a folder with the files of a release. {version} is filled in."
    type: string
    default: https://github.com/k3s-io/k3s/releases/download/{version}
  sha256: {type: string, default: "", description: To trust instead of the release's own list.}
  staging: {type: string, default: /var/lib/nodesaga/staged}
  snapshot_dir: {type: string, default: "", description: For a server on SQLite. Empty is `snapshots` in the state folder.}
  healthz: {type: string, default: "http://127.0.0.1:10248/healthz"}
  healthz_timeout: {type: duration, default: 10m}
  healthz_stable_for: {type: duration, default: 5s}

exit_codes: {ARTIFACT_UNUSABLE: 165}

steps:
  - id: whole_version
    action: assert
    with:
      that: "'+k3s' in params.version"
      message: "a release of k3s has a suffix, as in {{ params.version }}+k3s1"
    exit_code: ARTIFACT_UNUSABLE

  - id: inspect
    action: workflow.call
    with:
      workflow: node-inspect
      params: {node: "{{ params.node }}", services: ["{{ 'k3s-agent' if params.node.role == 'worker' else 'k3s' }}"]}

  - id: layout
    action: node.layout
    with: {service: "{{ steps.inspect.output.services[0].name }}"}

  - id: present
    action: program.find
    with: {names: [k3s, /usr/local/bin/k3s, /opt/bin/k3s]}

  - id: fetch
    when: params.stage == 'prepare'
    action: file.fetch
    with:
      url: "{{ params.source | replace('{version}', params.version) }}/k3s{{ {'amd64': '', 'arm': '-armhf'}[params.node.arch] | default('-' ~ params.node.arch) }}"
      sha256: "{{ params.sha256 or none }}"
      sha256_from: "{{ params.source | replace('{version}', params.version) }}/sha256sum-{{ params.node.arch }}.txt"
      path: &staged "{{ params.staging }}/{{ params.version }}/k3s"
      mode: "0755"
    retry: {attempts: 3, factor: 2}
    exit_code: ARTIFACT_UNUSABLE

  - id: version
    action: exec
    with: {command: [*staged, --version]}
    until: ("version " ~ params.version ~ " ") in output.stdout
    exit_code: ARTIFACT_UNUSABLE

  # The binary does not say which etcd it has. From this release on it is later than 3.5, and any other minor version may bring another.
  - id: etcd
    action: set
    with:
      version: "{{ '3.5' if params.version < '1.34.0-alpha' else '' }}"
      is_on_3_5: "{{ params.node.role != 'worker' and params.node.etcd_version | default('') is startingwith('3.5.') }}"
      may_change: "{{ params.node.role != 'worker' and params.node.kubelet_version | minor != params.version | minor }}"

  # An upgrade may migrate it, as it does etcd.
  - id: snapshot
    when: params.stage == 'apply' and steps.layout.output.sqlite
    action: sqlite.snapshot
    with:
      from: "{{ steps.layout.output.sqlite }}"
      token: "{{ steps.layout.output.data_folder }}/server/token"
      folder: "{{ params.snapshot_dir }}"
    retry: {attempts: 3}
    exit_code: ETCD_SNAPSHOT_FAILED

  - id: swap
    when: &applies params.stage == 'apply'
    action: workflow.call
    with:
      workflow: swap-binary
      params:
        service: "{{ steps.inspect.output.services[0].name }}"
        path: "{{ steps.present.output.path }}"
        new: *staged
        # A server may have migrated its datastore, which only a snapshot takes back.
        roll_back: "{{ params.node.role == 'worker' }}"
        healthz: "{{ params.healthz }}"
        healthz_timeout: "{{ params.healthz_timeout }}"
        healthz_stable_for: "{{ params.healthz_stable_for }}"

  - id: clean_up
    when: *applies
    action: file.remove
    with: {path: "{{ params.staging }}/{{ params.version }}"}

outputs:
  upgrades_etcd: >-
    {{ steps.etcd.output.may_change or (steps.etcd.output.is_on_3_5 and not steps.etcd.output.version) }}
  etcd_version: "{{ steps.etcd.output.version }}"
  snapshot: "{{ steps.snapshot.output.path if steps.snapshot.output else '' }}"
