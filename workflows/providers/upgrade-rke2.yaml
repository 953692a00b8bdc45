name: upgrade-rke2
description: >-
  Upgrade one Linux node of RKE2 in place: swap the one binary and restart. An agent that does not
  turn healthy is rolled back. It does not drain the node; cluster-upgrade calls it.
os: linux
lock: node

params:
  stage: {type: string, description: "prepare fetches and checks the binary; apply uses it."}
  version: {type: version, description: Such as v1.34.3+rke2r1.}
  node: {type: map}
  source:
    description: "A URL or a folder with the files of a release. {version} is filled in."
    type: string
    default: https://github.com/rancher/rke2/releases/download/{version}
  sha256: {type: string, default: "", description: To trust instead of the release's own list.}
  images:
    description: >-
      The release's archive of images with the runtime image in it, which is put on the node before the drain. Empty
      leaves it to RKE2 to pull that image while the node is down.
    type: string
    default: rke2-images-core.linux-{arch}.tar.zst
  images_sha256: {type: string, default: ""}
  staging: {type: string, default: /var/lib/nodesaga/staged}
  healthz: {type: string, default: "http://127.0.0.1:10248/healthz"}
  healthz_timeout: {type: duration, default: 10m}
  healthz_stable_for: {type: duration, default: 5s}

exit_codes: {ARTIFACT_UNUSABLE: 165}

steps:
  - id: whole_version
    action: assert
    with:
      that: "'+rke2' in params.version"
      message: "a release of RKE2 has a suffix, as in {{ params.version }}+rke2r1"
    exit_code: ARTIFACT_UNUSABLE

  - id: inspect
    action: workflow.call
    with:
      workflow: node-inspect
      params: {node: "{{ params.node }}", services: ["{{ 'rke2-agent' if params.node.role == 'worker' else 'rke2-server' }}"]}

  - id: layout
    action: node.layout
    with: {service: "{{ steps.inspect.output.services[0].name }}"}

  - id: present
    action: program.find
    with: {names: [rke2, /usr/local/bin/rke2, /opt/rke2/bin/rke2]}

  - id: not_a_package_s
    action: shell
    with:
      env: {FILE: "{{ steps.present.output.path }}"}
      sync: false
      script: |
        package=$(rpm --query --queryformat '%{NAME}' --file "$(readlink -f "$FILE")" 2>/dev/null) || exit 0
        named="($package|rke2-?[*])"
        ! grep -qsE "^(exclude(pkgs)? *=.*|solvable_name: *)?$named" /etc/dnf/dnf.conf /etc/yum.conf /etc/dnf/plugins/versionlock.list /etc/zypp/locks || exit 0
        # The repository of a minor version has the package. That of `common` has only SELinux's policy.
        open=$(cat /etc/yum.repos.d/*.repo /etc/zypp/repos.d/*.repo 2>/dev/null | awk -v named="$named" '
          /^\[/ { name = $1; open[name] = name ~ /rke2/ && name !~ /common/ }
          /^enabled *= *0/ || ($0 ~ "^exclude(pkgs)? *=.*" named) { open[name] = 0 }
          END { for (name in open) if (open[name]) print name }')
        [ -z "$open" ] || { echo "$FILE belongs to the package $package, whose next update would take the node back; disable $open" >&2; exit 1; }
    exit_code: ARTIFACT_UNUSABLE

  - id: fetch
    when: params.stage == 'prepare'
    action: file.fetch
    with:
      url: "{{ params.source | replace('{version}', params.version) }}/rke2.linux-{{ params.node.arch }}"
      sha256: "{{ params.sha256 or none }}"
      sha256_from: &checksums "{{ params.source | replace('{version}', params.version) }}/sha256sum-{{ params.node.arch }}.txt"
      path: &staged "{{ params.staging }}/{{ params.version }}/rke2"
      mode: "0755"
    retry: {attempts: 3, factor: 2}
    exit_code: ARTIFACT_UNUSABLE

  # The kubelet and containerd are in that image. RKE2 looks for it here, and never in containerd's own store.
  - id: fetch_images
    when: params.stage == 'prepare' and params.images
    action: file.fetch
    with:
      url: "{{ params.source | replace('{version}', params.version) }}/{{ params.images | replace('{arch}', params.node.arch) }}"
      sha256: "{{ params.images_sha256 or none }}"
      sha256_from: *checksums
      path: &images "{{ steps.layout.output.data_folder }}/agent/images/nodesaga-{{ params.images | replace('{arch}', params.node.arch) }}"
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
      version: "{{ '3.5' if params.version < '1.33.11-alpha' else '' }}"
      is_on_3_5: "{{ params.node.role != 'worker' and params.node.etcd_version | default('') is startingwith('3.5.') }}"
      may_change: "{{ params.node.role != 'worker' and params.node.kubelet_version | minor != params.version | minor }}"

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

  # It has been unpacked. RKE2 would import it again at every start, and would stop pulling its images ahead.
  - id: drop_images
    when: params.stage == 'apply' and params.images
    action: file.remove
    with: {path: *images}

  - id: clean_up
    when: *applies
    action: file.remove
    with: {path: "{{ params.staging }}/{{ params.version }}"}

outputs:
  upgrades_etcd: >-
    {{ steps.etcd.output.may_change or (steps.etcd.output.is_on_3_5 and not steps.etcd.output.version) }}
  etcd_version: "{{ steps.etcd.output.version }}"
