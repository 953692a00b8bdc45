name: kubeadm-packages
description: The part of upgrade-kubeadm for a node whose Kubernetes came from apt or dnf.
os: linux
lock: node

params:
  stage: {type: string, description: "prepare downloads the packages, and takes the binaries out of them; apply installs them."}
  manager: {type: string, description: apt or dnf.}
  version: {type: version}
  names: {type: list}
  folder: {type: string}

exit_codes: {ARTIFACT_UNUSABLE: 165}

steps:
  # Kubernetes has a repository for each minor version. Only a copy of the sources names the new one for now, or any
  # upgrade of the system could take the kubelet there, undrained. CRI-O's repositories look alike, and are left alone.
  - id: download_debs
    when: params.stage == 'prepare' and params.manager == 'apt'
    action: shell
    with:
      env: &env
        VERSION: "{{ params.version | trim('v') }}"
        FOLDER: "{{ params.folder }}"
        NAMES: "{{ params.names | join(' ') }}"
        NEW_MINOR: >-
          s#(/(core(:|%3[Aa])?|[^/ ]*(kubernetes|k8s)[^/ ]*)/stable(:|%3[Aa])?/)v[0-9]+[.][0-9]+#\1v{{ (params.version | trim('v') | split('.'))[:2] | join('.') }}#g
        DEBIAN_FRONTEND: noninteractive
      script: |
        set -eu
        mkdir -p "$FOLDER" && cd "$FOLDER" && rm -rf ./*.deb sources && mkdir -p sources lists/partial
        for list in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
          [ ! -f "$list" ] || sed -E "$NEW_MINOR" "$list" >"sources/${list##*/}"
        done
        printf 'Dir::%s "%s";\n' Etc::SourceList /dev/null Etc::SourceParts "$FOLDER/sources" State::Lists "$FOLDER/lists" \
          Cache::pkgcache '' Cache::srcpkgcache '' >apt.conf
        export APT_CONFIG="$FOLDER/apt.conf"
        apt-get -q -o APT::Sandbox::User=root update
        for name in $NAMES; do
          apt-get -q -o APT::Sandbox::User=root download "$name=$VERSION-*"
          dpkg-deb --fsys-tarfile "$name"_*.deb | tar -xO --wildcards "*usr/bin/$name" >"$name"
          chmod 755 "$name"
        done
        apt-get -qy -o DPkg::Lock::Timeout=300 install --download-only --allow-change-held-packages --allow-downgrades ./*.deb
    timeout: &timeout 30m
    retry: &retry {attempts: 3, factor: 2}
    exit_code: ARTIFACT_UNUSABLE

  # The copy also lacks the line that excludes these packages, which is how dnf holds them.
  - id: download_rpms
    when: params.stage == 'prepare' and params.manager == 'dnf'
    action: shell
    with:
      env: *env
      script: |
        set -eu
        mkdir -p "$FOLDER" && cd "$FOLDER" && rm -rf ./*.rpm sources cache && mkdir sources
        for list in /etc/yum.repos.d/*.repo; do
          sed -E -e "$NEW_MINOR" -e '/^exclude(pkgs)? *=.*kube/d' "$list" >"sources/${list##*/}"
        done
        for name in $NAMES; do
          verb=install
          ! rpm --quiet --query "$name-$VERSION" || verb=reinstall
          dnf -qy --setopt=reposdir="$FOLDER/sources" --setopt=cachedir="$FOLDER/cache" --setopt=system_cachedir="$FOLDER/cache" \
            --setopt=keepcache=1 --setopt=excludepkgs= $verb --downloadonly "$name-$VERSION"
          find cache -name '*.rpm' -exec cp {} . ';'
          # dnf 5 checks signatures only when it installs.
          if grep -lE 'stable.*/v[0-9]|kube' sources/* | xargs -r -d '\n' grep -qE '^gpgcheck *= *(1|[Tt]rue|yes)'; then
            for package in ./*.rpm; do
              rpmkeys --checksig "$package" | grep -q 'signatures OK' || { echo "$package has no signature by a key that rpm trusts" >&2; exit 1; }
            done
          fi
          rpm2archive - <"$(echo "$name-$VERSION"-*.rpm)" | tar -xzO "./usr/bin/$name" >"$name"
          chmod 755 "$name"
        done
        rm -r cache
    timeout: *timeout
    retry: *retry
    exit_code: ARTIFACT_UNUSABLE

  # A package that was held is held again.
  - id: install_debs
    when: params.stage == 'apply' and params.manager == 'apt'
    action: shell
    with:
      env: *env
      killable: false
      script: |
        set -eu
        cd "$FOLDER"
        [ -e held ] || { apt-mark showhold $NAMES >held.new && sync held.new && mv held.new held && sync .; }
        dpkg --configure --pending || true
        APT_CONFIG="$FOLDER/apt.conf" apt-get -qy -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold \
          install --reinstall --allow-change-held-packages --allow-downgrades ./*.deb
        xargs -r apt-mark hold <held
    timeout: *timeout
    retry: *retry

  # With what they depend on, which dnf has downloaded. Unlike dnf, this also finishes an upgrade that was cut short.
  - id: install_rpms
    when: params.stage == 'apply' and params.manager == 'dnf'
    action: shell
    with:
      env: *env
      killable: false
      script: rpm --upgrade --replacepkgs --oldpackage "$FOLDER"/*.rpm
    timeout: *timeout
    retry: *retry

  - id: sources
    when: params.stage == 'apply'
    action: shell
    with:
      env: *env
      script: |
        set -eu
        for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources /etc/yum.repos.d/*.repo; do
          [ -f "$list" ] && list=$(readlink -f "$list") && [ "$(sed -E "$NEW_MINOR" "$list")" != "$(cat "$list")" ] || continue
          cp -a "$list" "$list.nodesaga~" && sed -E "$NEW_MINOR" "$list" >"$list.nodesaga~" && sync "$list.nodesaga~"
          mv "$list.nodesaga~" "$list"
        done
        systemctl daemon-reload
