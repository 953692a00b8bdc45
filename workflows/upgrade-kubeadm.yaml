name: upgrade-kubeadm
description: >-
  Upgrade one Linux node of a kubeadm cluster in place: kubeadm, then the kubelet, which is rolled
  back unless it turns healthy. It does not drain the node; cluster-upgrade calls it.
os: linux
lock: node

params:
  stage: {type: string, description: "prepare fetches and checks the binaries; apply uses them."}
  version: {type: version}
  node: {type: map}
  source:
    description: "apt, a URL or a folder. {version} and {arch} are filled in. Each binary has its NAME.sha256 beside it."
    type: string
    default: https://dl.k8s.io/release/{version}/bin/linux/{arch}
  sha256: {type: map, default: {}, description: "By binary, to trust instead of those files."}
  staging: {type: string, default: /var/lib/nodesaga/staged}
  etcd_upgrade: {type: bool, default: true}
  certificate_renewal: {type: bool, default: true}
  kubeadm_args: {type: list, default: [], description: "More for `upgrade apply` and `upgrade node`, such as --patches=DIR."}
  kubelet_files:
    description: What kubeadm rewrites, and a rollback restores.
    type: list
    default: [/var/lib/kubelet/config.yaml, /var/lib/kubelet/kubeadm-flags.env]
  kubelet_unit: {type: string, default: kubelet}
  healthz: {type: string, default: "http://127.0.0.1:10248/healthz"}
  healthz_timeout: {type: duration, default: 5m}
  healthz_stable_for: {type: duration, default: 5s}

exit_codes:
  ARTIFACT_UNUSABLE: 165
  KUBEADM_FAILED: 166

steps:
  - id: inspect
    action: workflow.call
    with: {workflow: node-inspect, params: {node: "{{ params.node }}", services: ["{{ params.kubelet_unit }}"]}}

  - id: present
    for_each: [kubeadm, kubelet, kubectl]
    action: program.find
    with: {names: ["{{ item }}"], if_present: "{{ item == 'kubectl' }}"}

  - id: staged
    action: set
    with:
      folder: "{{ params.staging }}/{{ params.version }}"
      binaries: "{{ steps.present.output | selectattr('name') | list }}"
      source: "{{ params.source | replace('{version}', params.version) | replace('{arch}', params.node.arch) }}"

  - id: fetch
    when: params.stage == 'prepare' and params.source != 'apt'
    for_each: steps.staged.output.binaries
    action: file.fetch
    with:
      url: "{{ steps.staged.output.source }}/{{ item.name }}"
      sha256: "{{ params.sha256[item.name] | default(none) }}"
      sha256_from: "{{ steps.staged.output.source }}/{{ item.name }}.sha256"
      path: "{{ steps.staged.output.folder }}/{{ item.name }}"
      mode: "0755"
    retry: &retry {attempts: 3, factor: 2}
    exit_code: ARTIFACT_UNUSABLE

  # The binaries are taken out of their packages, so that they are swapped and rolled back like any others.
  - id: download_packages
    when: params.stage == 'prepare' and params.source == 'apt'
    action: shell
    with:
      env: &apt_env
        VERSION: "{{ params.version | trim('v') }}"
        FOLDER: "{{ steps.staged.output.folder }}"
        BINARIES: "{{ steps.staged.output.binaries | map(attribute='name') | join(' ') }}"
        NEW_MINOR: 's#stable:/v[0-9]+[.][0-9]+#stable:/{{ (params.version | split("."))[:2] | join(".") }}#'
        DEBIAN_FRONTEND: noninteractive
      sync: true
      script: |
        set -eu
        # Kubernetes has a repository for each minor version. Only a copy of the sources names the new one
        # for now, or any `apt upgrade` could take the kubelet there, undrained.
        mkdir -p "$FOLDER" && cd "$FOLDER" && rm -rf ./*.deb sources && mkdir -p sources lists/partial
        for list in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
          [ ! -f "$list" ] || sed -E "$NEW_MINOR" "$list" >"sources/${list##*/}"
        done
        printf 'Dir::%s "%s";\n' Etc::SourceList /dev/null Etc::SourceParts "$FOLDER/sources" State::Lists "$FOLDER/lists" \
          Cache::pkgcache '' Cache::srcpkgcache '' >apt.conf
        export APT_CONFIG="$FOLDER/apt.conf"
        apt-get -q update
        for name in $BINARIES; do
          apt-get -q -o APT::Sandbox::User=root download "$name=$VERSION-*"
          dpkg-deb --fsys-tarfile "$name"_*.deb | tar -xO --wildcards "*usr/bin/$name" >"$name"
          chmod 755 "$name"
        done
        apt-get -qy -o DPkg::Lock::Timeout=300 install --download-only --allow-change-held-packages --allow-downgrades ./*.deb
    timeout: 30m
    retry: *retry
    exit_code: ARTIFACT_UNUSABLE

  - id: kubeadm_version
    action: exec
    with: {command: [&kubeadm "{{ steps.staged.output.folder }}/kubeadm", version, --output, short]}
    until: output.stdout == params.version
    exit_code: ARTIFACT_UNUSABLE

  - id: kubelet_version
    action: exec
    with: {command: ["{{ steps.staged.output.folder }}/kubelet", --version]}
    until: output.stdout == 'Kubernetes ' ~ params.version
    exit_code: ARTIFACT_UNUSABLE

  - id: images
    when: params.stage == 'prepare' and params.node.role != 'worker' and params.etcd_upgrade
    action: exec
    with: {command: [*kubeadm, config, images, list, --kubernetes-version, "{{ params.version }}"]}
    exit_code: KUBEADM_FAILED

  - id: kubeadm_plan
    when: params.stage == 'prepare' and params.node.role == 'first' and not params.node.left_down | default(false)
    action: exec
    with:
      command: >-
        {{ [steps.staged.output.folder ~ '/kubeadm', 'upgrade', 'plan', params.version]
           + params.kubeadm_args | select('startingwith', '--ignore-preflight-errors=') | list
           + params.kubeadm_args | select('startingwith', '--config=') | list }}
    exit_code: KUBEADM_FAILED

  - id: back_up
    when: &applies params.stage == 'apply'
    for_each: params.kubelet_files
    action: file.copy
    with: {from: "{{ item }}", path: &backup "{{ item }}.before-nodesaga", if_present: true, keep_existing: true}
    undo:
      - {action: file.copy, with: {from: *backup, path: "{{ item }}", if_present: true}}
      - {action: file.remove, with: {path: *backup}}

  # It can be run again after a crash. If it fails, it puts the static pods back by itself.
  - id: kubeadm
    when: *applies
    action: exec
    with:
      command: >-
        {{ [steps.staged.output.folder ~ '/kubeadm', 'upgrade']
           + (['apply', params.version, '--yes'] if params.node.role == 'first' else ['node'])
           + ([] if params.etcd_upgrade else ['--etcd-upgrade=false'])
           + ([] if params.certificate_renewal else ['--certificate-renewal=false'])
           + params.kubeadm_args }}
      killable: false
      sync: true
    timeout: 30m
    exit_code: KUBEADM_FAILED

  - id: kubelet
    when: *applies
    action: workflow.call
    with:
      workflow: swap-binary
      params:
        service: "{{ params.kubelet_unit }}"
        path: "{{ steps.present.output[1].path }}"
        new: "{{ steps.staged.output.folder }}/kubelet"
        also_restore: "{{ params.kubelet_files }}"
        healthz: "{{ params.healthz }}"
        healthz_timeout: "{{ params.healthz_timeout }}"
        healthz_stable_for: "{{ params.healthz_stable_for }}"

  # The new kubelet runs, so its configuration stays.
  - id: upgraded
    when: *applies
    action: set
    irreversible: true

  - id: drop_backups
    when: *applies
    for_each: params.kubelet_files
    action: file.remove
    with: {path: *backup}

  - id: install_tools
    when: params.stage == 'apply' and params.source != 'apt'
    for_each: steps.staged.output.binaries | rejectattr('name', 'eq', 'kubelet') | list
    action: file.copy
    with: {from: "{{ steps.staged.output.folder }}/{{ item.name }}", path: "{{ item.path }}"}

  # So that dpkg agrees with what runs. A package that was held is held again.
  - id: install_packages
    when: params.stage == 'apply' and params.source == 'apt'
    action: shell
    with:
      env: *apt_env
      killable: false
      sync: true
      script: |
        set -eu
        cd "$FOLDER"
        [ -e held ] || { apt-mark showhold $BINARIES >held.new && mv held.new held; }
        dpkg --configure --pending
        APT_CONFIG="$FOLDER/apt.conf" apt-get -qy -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold \
          install --allow-change-held-packages --allow-downgrades ./*.deb
        xargs -r apt-mark hold <held
        grep -ls 'stable:/v[0-9]' /etc/apt/sources.list /etc/apt/sources.list.d/* | xargs -r -d '\n' sed -i -E "$NEW_MINOR"
        systemctl daemon-reload
    timeout: 30m
    retry: *retry

  - id: clean_up
    when: *applies
    action: file.remove
    with: {path: "{{ steps.staged.output.folder }}"}

outputs:
  upgrades_etcd: >-
    {{ steps.images.output is not none and params.node.etcd_version != ''
       and '/etcd:' ~ (params.node.etcd_version | split('.'))[:2] | join('.') ~ '.' not in steps.images.output.stdout }}
