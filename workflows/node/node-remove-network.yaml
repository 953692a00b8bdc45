name: node-remove-network
description: >-
  Remove what kube-proxy and the CNI plugins have set up on a Linux machine whose pods are gone. What
  Podman and nerdctl have set up with CNI stays.
os: linux
lock: node

params:
  chains:
    description: A pattern for how the names of their iptables chains begin.
    type: string
    default: KUBE-|CNI-|cali-|CILIUM_|OLD_CILIUM_|FLANNEL-
  data_folder: {type: string, default: "", description: "That of k3s, which has an iptables of its own there."}
  links:
    type: list
    default: [cni0, cbr0, kube-bridge, kube-ipvs0, nodelocaldns, flannel.1, flannel-v6.1, flannel-wg, flannel-wg-v6,
              vxlan.calico, vxlan-v6.calico, cilium_host, cilium_vxlan, cilium_wg0]
  namespace_prefix: {type: string, default: cni-, description: Of the names in /run/netns.}

steps:
  - id: others
    action: shell
    with:
      sync: false
      script: |
        # Podman's own network needs no file.
        [ ! -d /var/lib/cni/networks/podman ] || echo podman
        for file in $(grep -rls -e cni-podman -e nerdctl /etc/cni/net.d); do
          name=$(grep -o '"name" *: *"[^"]*"' "$file" | head -n 1 | cut -d '"' -f 4)
          [ "$name" = podman ] || [ ! -d "/var/lib/cni/networks/$name" ] || echo "$name"
        done

  # Rule by rule, since writing a table back whole would lose what another program has changed meanwhile.
  - id: rules
    action: shell
    with:
      env: {CHAINS: "{{ params.chains }}", DATA: "{{ params.data_folder }}", OTHERS: &others "{{ steps.others.output.stdout }}"}
      script: |
        set -eu
        PATH=$PATH:/usr/sbin:/sbin${DATA:+:$DATA/data/current/bin/aux}
        has() { command -v "$1" >/dev/null; }
        # kube-proxy brings its own iptables, and may have taken either backend.
        for tool in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy iptables ip6tables; do
          has $tool-save && saved=$($tool-save 2>/dev/null) || continue
          # The rule that leads to a chain of CNI has its network in a comment. Chains that all networks share have none.
          changes=$(printf '%s\n' "$saved" | awk -v pattern="^(${CHAINS:?})" -v others="$(echo $OTHERS | tr ' ' '|')" '
            function ours(chain) { return chain ~ pattern && !(chain in spared) && !(others != "" && chain ~ /^CNI-(HOSTPORT|FORWARD|ADMIN|ISOLATION)/) }
            /^\*/ { table = $0; count = 0; split("", spared) }
            /^(:|-A )/ { lines[++count] = $0 }
            others != "" && $0 ~ "name: .?\"(" others ").?\"" { spared[$NF] }
            /^COMMIT/ {
              rules = flush = drop = ""
              for (line = 1; line <= count; line++) {
                $0 = lines[line]
                if (/^:/ && ours(substr($1, 2))) { flush = flush "-F " substr($1, 2) "\n"; drop = drop "-X " substr($1, 2) "\n" }
                if (/^-A / && !ours($2) && (($(NF-1) ~ /^-[jg]$/ && ours($NF)) || (pattern ~ /cali-/ && /--comment "?cali:/))) rules = rules "-D" substr($0, 3) "\n"
              }
              if (rules flush != "") print table "\n" rules flush drop "COMMIT"
            }')
          [ -z "$changes" ] || printf '%s\n' "$changes" | $tool-restore --noflush
        done
        drop() { ! has nft || ! nft list table "$@" >/dev/null 2>&1 || nft delete table "$@"; }
        [ -n "$OTHERS" ] || { drop ip cni_hostport; drop ip6 cni_hostport; drop inet cni_plugins_masquerade; }
        case $CHAINS in *KUBE-*) ;; *) exit 0 ;; esac
        drop ip kube-proxy
        drop ip6 kube-proxy
        [ ! -e /sys/class/net/kube-ipvs0 ] || ! has ipvsadm || ipvsadm --clear
    retry: {attempts: 3}

  - id: links
    action: shell
    with:
      env: {LINKS: "{{ params.links | join(' ') }}", PREFIX: "{{ params.namespace_prefix }}", OTHERS: *others}
      script: |
        set -eu
        for namespace in /run/netns/"${PREFIX:?would match every namespace}"*; do
          # No pod has a process left, so one that is in use is another's.
          [ ! -e "$namespace" ] || [ -n "${OTHERS:+$(ip netns pids "${namespace##*/}")}" ] || ip netns delete "${namespace##*/}"
        done
        set -f
        for link in $LINKS; do [ ! -e "/sys/class/net/$link" ] || ip link delete dev "$link"; done
    retry: {attempts: 3}

outputs:
  other_networks: "{{ steps.others.output.stdout | split }}"
