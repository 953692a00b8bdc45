name: node-wipe
description: >-
  Delete the Kubernetes state of a machine that has left its cluster: credentials, pod folders and
  CNI state. It deletes nothing through a mount.
lock: node

params:
  etcd_data: {type: bool, default: false, description: Also etcd's data; only once its member has been removed.}
  kubelet_folder: {type: string, default: /var/lib/kubelet}
  linux_paths:
    type: list
    default:
      - /etc/kubernetes
      - /etc/cni/net.d
      - /var/lib/cni/networks
      - /var/lib/cni/results
      - /etc/rancher/node
      - /etc/rancher/rke2
      - /etc/rancher/k3s
      - /var/lib/rancher/rke2/agent
      - /var/lib/rancher/rke2/server/cred
      - /var/lib/rancher/rke2/server/tls
      - /var/lib/rancher/rke2/server/token
      - /var/lib/rancher/k3s/agent
      - /var/lib/rancher/k3s/server/cred
      - /var/lib/rancher/k3s/server/tls
      - /var/lib/rancher/k3s/server/token
  etcd_paths: {type: list, default: [/var/lib/etcd, /var/lib/rancher/rke2/server/db/etcd, /var/lib/rancher/k3s/server/db/etcd]}
  windows_paths: {type: list, default: ['C:\var\lib\kubelet', 'C:\etc\kubernetes', 'C:\k\config', 'C:\k\bootstrap-config', 'C:\k\pki']}

exit_codes: {NODE_WIPE_FAILED: 158}
exit_code: NODE_WIPE_FAILED

steps:
  - id: services
    action: service.find
    with: {names: [kubelet, rke2, rke2-server, rke2-agent, k3s, k3s-agent]}

  - id: is_stopped
    action: assert
    with:
      that: not steps.services.output | selectattr('running') | list
      message: Kubernetes still runs on {{ host.name }}; decommission the node first

  # Neither lazily nor by force: a volume that is busy has to fail the wipe.
  - id: unmount
    when: host.os == 'linux'
    action: shell
    with:
      env: {FOLDER: "{{ params.kubelet_folder }}"}
      script: |
        set -eu
        cut -d' ' -f2 /proc/self/mounts | sed 's/\\/\\0/g' | LC_ALL=C sort -r | while read -r escaped; do
          mount=$(printf %b "$escaped")
          case $mount in "${FOLDER:?}"/*) umount "$mount" || ! mountpoint -q "$mount" ;; esac
        done
    retry: {attempts: 3}

  # The folders stay, since one may be a disk of its own.
  - id: remove
    for_each: >-
      params.windows_paths if host.os == 'windows'
      else [params.kubelet_folder] + params.linux_paths + (params.etcd_paths if params.etcd_data else [])
    action: file.remove
    with: {path: "{{ item }}", keep_folder: true}
