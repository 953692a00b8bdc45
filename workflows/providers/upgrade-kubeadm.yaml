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
    description: >-
      apt, dnf, a URL or a folder; empty is as the node was installed. {version} and {arch} are filled in. Each binary has
      its NAME.sha256 beside it.
    type: string
    default: ""
  releases: {type: string, default: "https://dl.k8s.io/release/{version}/bin/linux/{arch}", description: The source of what no package owns.}
  sha256: {type: map, default: {}, description: "By binary, to trust instead of those files."}
  staging: {type: string, default: /var/lib/nodesaga/staged}
  etcd_upgrade: {type: bool, default: true}
  certificate_renewal: {type: bool, default: true}
  kubeadm_args: {type: list, default: [], description: "More for `upgrade apply` and `upgrade node`, such as --patches=DIR."}
  kubeadm_retry_delay: {type: duration, default: 20s, description: Between its three tries.}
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

  - id: owners
    for_each: steps.present.output | selectattr('name') | list
    action: shell
    with:
      env: {NAME: "{{ item.name }}", FILE: "{{ item.path }}"}
      script: |
        set -u
        real=$(readlink -f "$FILE") manager= package= held=false
        if package=$(dpkg-query --search "$real" 2>/dev/null); then
          manager=apt package=${package%%:*}
          [ -z "$(apt-mark showhold "$package")" ] || held=true
        elif package=$(rpm --query --queryformat '%{NAME} ' --file "$real" 2>/dev/null); then
          manager=$(command -v dnf >/dev/null && echo dnf || echo other) package=${package%% *}
          ! grep -qsE "^exclude(pkgs)? *=.*($package|kube\*)" /etc/yum.repos.d/*.repo /etc/dnf/dnf.conf /etc/yum.conf || held=true
        fi
        # Kubernetes' own packages are named after their programs.
        [ -z "$manager" ] || [ "$package" = "$NAME" ] || manager=other
        echo "{\"name\": \"$NAME\", \"manager\": \"$manager\", \"held\": $held}"

  - id: installed
    action: set
    with:
      owned: "{{ steps.owners.output | selectattr('json', 'defined') | map(attribute='json') | selectattr('manager') | list }}"

  # Kubernetes' own packages, as opposed to others that own such a binary.
  - id: own
    action: set
    with:
      packages: "{{ steps.installed.output.owned | rejectattr('manager', 'eq', 'other') | list }}"
      kubectl: "{{ steps.installed.output.owned | selectattr('name', 'eq', 'kubectl') | map(attribute='manager') | join }}"

  - id: managers
    action: set
    with:
      first: "{{ steps.own.output.packages | map(attribute='manager') | first | default('') }}"
      of_the_kubelet: "{{ steps.own.output.packages | selectattr('name', 'eq', 'kubelet') | map(attribute='manager') | list }}"
      keeps: "{{ [] if params.source else steps.own.output.packages | map(attribute='name') | list }}"

  # A kubectl from other packages than the kubelet's, such as a cloud's tools, is not the node's.
  - id: foreign
    action: set
    with:
      names: "{{ ['kubectl'] if steps.own.output.kubectl not in [''] + steps.managers.output.of_the_kubelet else [] }}"

  - id: programs
    action: set
    with:
      all: "{{ steps.present.output | selectattr('name') | rejectattr('name', 'in', steps.foreign.output.names) | list }}"
      packaged: "{{ ['kubeadm', 'kubelet', 'kubectl'] if params.source in ['apt', 'dnf'] else steps.managers.output.keeps }}"
      unheld: "{{ steps.installed.output.owned | rejectattr('held') | map(attribute='name') | list }}"

  - id: plan
    action: set
    with:
      manager: "{{ params.source if params.source in ['apt', 'dnf'] else '' if params.source else steps.managers.output.first }}"
      packages: "{{ steps.programs.output.all | map(attribute='name') | select('in', steps.programs.output.packaged) | list }}"

  - id: staged
    action: set
    with:
      folder: "{{ params.staging }}/{{ params.version }}"
      binaries: "{{ steps.programs.output.all | rejectattr('name', 'in', steps.plan.output.packages) | list }}"
      at_risk: "{{ steps.programs.output.unheld | reject('in', steps.plan.output.packages + steps.foreign.output.names) | list }}"
      source: "{{ (params.source or params.releases) | replace('{version}', params.version) | replace('{arch}', params.node.arch) }}"

  - id: not_a_package_s
    action: assert
    with:
      that: not steps.staged.output.at_risk
      message: >-
        a package owns {{ steps.staged.output.at_risk | join(', ') }} on {{ host.name }}, and its next upgrade would take the node back.
        {% if params.source %}Leave --source out to upgrade by the packages, or hold them{% else %}Only Kubernetes' own
        packages can be upgraded, with apt or dnf; hold this one, or write a provider{% endif %}
    exit_code: ARTIFACT_UNUSABLE

  - id: fetch
    when: params.stage == 'prepare'
    for_each: steps.staged.output.binaries
    action: file.fetch
    with:
      url: "{{ steps.staged.output.source }}/{{ item.name }}"
      sha256: "{{ params.sha256[item.name] | default(none) }}"
      sha256_from: "{{ steps.staged.output.source }}/{{ item.name }}.sha256"
      path: "{{ steps.staged.output.folder }}/{{ item.name }}"
      mode: "0755"
    retry: {attempts: 3, factor: 2}
    exit_code: ARTIFACT_UNUSABLE

  # The binaries are taken out of their packages, so that they are swapped and rolled back like any others.
  - id: download_packages
    when: params.stage == 'prepare' and steps.plan.output.packages
    action: workflow.call
    with: &packages
      workflow: kubeadm-packages
      params:
        stage: "{{ params.stage }}"
        manager: "{{ steps.plan.output.manager }}"
        version: "{{ params.version }}"
        names: "{{ steps.plan.output.packages }}"
        folder: "{{ steps.staged.output.folder }}"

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

  # The cluster's own configuration may pin etcd's image, or have no etcd of its own.
  - id: configuration
    when: &has_etcd params.node.role != 'worker' and params.etcd_upgrade
    action: kubernetes.get
    with: {kind: ConfigMap, namespace: kube-system, name: kubeadm-config, kubeconfig: /etc/kubernetes/admin.conf}
    retry: {attempts: 30, delay: 2s}
    exit_code: KUBEADM_FAILED

  - id: new_configuration
    when: *has_etcd
    action: file.write
    with:
      path: &configuration "{{ steps.staged.output.folder }}/cluster.yaml"
      content: |
        {{ steps.configuration.output.data.ClusterConfiguration | lines | reject('startingwith', 'kubernetesVersion:') | join('\n') }}
        kubernetesVersion: {{ params.version }}

  - id: images
    when: *has_etcd
    action: exec
    with: {command: [*kubeadm, config, images, list, --config, *configuration]}
    exit_code: KUBEADM_FAILED

  - id: etcd
    action: set
    with:
      image: >-
        {% for image in (steps.images.output.stdout if steps.images.output else '') | lines if '/etcd:' in image %}{{ image }}{% endfor %}

  # An etcd whose version is not known has the empty prefix, which any version has.
  - id: versions
    action: set
    with:
      new: "{{ (steps.etcd.output.image | split('/etcd:'))[1] | default('') | trim('v') }}"
      prefix: "{% for number in (params.node.etcd_version | default('') | split('.'))[:2] if number != '' %}{{ number }}.{% endfor %}"

  - id: words
    action: set
    with:
      start: [*kubeadm, upgrade]
      verb: "{{ ['apply', params.version, '--yes'] if params.node.role == 'first' else ['node'] }}"
      etcd: "{{ [] if params.etcd_upgrade else ['--etcd-upgrade=false'] }}"
      certificates: "{{ [] if params.certificate_renewal else ['--certificate-renewal=false'] }}"
      ignored: "{{ params.kubeadm_args | select('startingwith', '--ignore-preflight-errors=') | list }}"
      config: "{{ params.kubeadm_args | select('startingwith', '--config=') | list }}"

  - id: command
    action: set
    with:
      plan: "{{ steps.words.output.start + ['plan', params.version] + steps.words.output.ignored + steps.words.output.config }}"
      upgrade: "{{ steps.words.output.start + steps.words.output.verb + steps.words.output.etcd + steps.words.output.certificates }}"

  - id: kubeadm_plan
    when: params.stage == 'prepare' and params.node.role == 'first' and not params.node.left_down | default(false)
    action: exec
    with: {command: "{{ steps.command.output.plan }}"}
    retry: {attempts: 2, delay: 5s}
    exit_code: KUBEADM_FAILED

  - id: back_up
    when: &applies params.stage == 'apply'
    for_each: params.kubelet_files
    action: file.copy
    with: {from: "{{ item }}", path: &backup "{{ item }}.before-nodesaga", if_present: true, keep_existing: true}
    undo:
      - {action: file.copy, with: {from: *backup, path: "{{ item }}", if_present: true}}
      - {action: file.remove, with: {path: *backup}}

  # That backup may be an earlier run's, from before someone has mended these.
  - id: save_kubelet_files
    when: *applies
    for_each: params.kubelet_files
    action: file.copy
    with: {from: "{{ item }}", path: &as_found "{{ steps.staged.output.folder }}/as-found{{ item }}", if_present: true}
    undo: {action: file.remove, with: {path: *as_found}}

  - id: back_up_control_plane
    when: &applies_to_a_control_plane params.stage == 'apply' and params.node.role != 'worker'
    action: kubeadm.back_up
    # kubeadm takes back only what its last try has done.
    undo:
      - {action: kubeadm.repair, with: {etcd_image: &etcd_image "{{ steps.etcd.output.image }}", roll_back: true}}

  - id: flags
    when: &moves_the_socket params.stage == 'apply' and params.version | minor >= 34
    action: file.read
    with: {path: &flags /var/lib/kubelet/kubeadm-flags.env, if_present: true}

  - id: flag_words
    when: *moves_the_socket
    action: set
    with: {all: "{{ steps.flags.output.content | replace('\"', ' ') | split }}"}

  - id: socket
    when: *moves_the_socket
    action: set
    with:
      flag: "{{ steps.flag_words.output.all | select('startingwith', '--container-runtime-endpoint=') | first | default('') }}"

  # 1.34 moves the runtime's socket here. kubeadm would first take it off the Node and out of the kubelet's flags, and
  # after a cut in between it could never run again.
  - id: instance
    when: &has_the_flag steps.socket.output and steps.socket.output.flag
    action: file.write
    with:
      path: /var/lib/kubelet/instance-config.yaml
      content: |
        containerRuntimeEndpoint: {{ (steps.socket.output.flag | split('=', 1))[1] | tojson }}

  # These three are for after a power cut, which can leave empty whatever kubeadm has just written.
  - id: restore_kubelet_files
    when: *applies
    for_each: params.kubelet_files
    action: file.copy
    with: {from: *as_found, path: "{{ item }}", if_present: true}
    after_reboot: redo

  - id: repair
    when: *applies_to_a_control_plane
    action: kubeadm.repair
    with: {etcd_image: *etcd_image}
    exit_code: KUBEADM_FAILED

  # If it stays down, kubeadm has the better words for why.
  - id: up
    when: *applies_to_a_control_plane
    action: node.wait
    timeout: &healthz_timeout "{{ params.healthz_timeout }}"
    continue_on_error: true

  # It passes over what it has done. Its checks also fail while another node or a load balancer is still on its way up.
  - id: kubeadm
    when: *applies
    action: exec
    with:
      command: "{{ steps.command.output.upgrade + params.kubeadm_args }}"
      killable: false
    timeout: 30m
    retry: {attempts: 3, delay: "{{ params.kubeadm_retry_delay }}"}
    exit_code: KUBEADM_FAILED

  # From here on kubeadm's files are on the disk, and are not to be restored after a reboot.
  - id: kubeadm_done
    when: *applies
    action: set
    checkpoint: true

  - id: config
    when: *has_the_flag
    action: file.read
    with: {path: /var/lib/kubelet/config.yaml}

  - id: flags_now
    when: *has_the_flag
    action: file.read
    with: {path: *flags}

  - id: drop_flag
    when: "steps.config.output and (steps.socket.output.flag | split('=', 1))[1] in steps.config.output.content"
    action: file.write
    with: {path: *flags, content: "{{ steps.flags_now.output.content | replace(steps.socket.output.flag ~ ' ', '') | replace(steps.socket.output.flag, '') }}"}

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
        healthz_timeout: *healthz_timeout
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

  - id: drop_control_plane_backup
    when: *applies_to_a_control_plane
    action: file.remove
    with: {path: "{{ steps.back_up_control_plane.output.folder }}"}

  - id: install_tools
    when: *applies
    for_each: steps.staged.output.binaries | rejectattr('name', 'eq', 'kubelet') | list
    action: file.copy
    with: {from: "{{ steps.staged.output.folder }}/{{ item.name }}", path: "{{ item.path }}"}

  # So that the package manager agrees with what runs.
  - id: install_packages
    when: params.stage == 'apply' and steps.plan.output.packages
    action: workflow.call
    with: *packages

  # A new kubelet may start the static pods again. Whether the node is back is for the caller to judge.
  - id: settled
    when: *applies_to_a_control_plane
    action: node.wait
    with: {stable_for: "{{ params.healthz_stable_for }}"}
    timeout: *healthz_timeout
    continue_on_error: true

  - id: clean_up
    when: *applies
    action: file.remove
    with: {path: "{{ steps.staged.output.folder }}"}

outputs:
  etcd_version: "{{ steps.versions.output.new }}"
  upgrades_etcd: "{{ steps.etcd.output.image != '' and not steps.versions.output.new is startingwith(steps.versions.output.prefix) }}"
