name: node-wipe
description: >-
  Delete the Kubernetes state of a machine that has left its cluster: credentials, snapshots, pod
  folders and logs, and the pods' network. It deletes nothing through a mount.
lock: node

params:
  etcd_data: {type: bool, default: false, description: Also etcd's data; only once its member has been removed.}
  kubelet_folder: {type: string, default: "", description: Empty is the one that the kubelet's settings name.}
  linux_paths:
    description: Beside those that the settings of kubeadm, RKE2 and k3s lead to. A link among them is followed.
    type: list
    default:
      - /etc/kubernetes/pki
      - /etc/kubernetes
      - /var/lib/kubelet
      - /etc/cni/net.d
      - /var/lib/cni/networks
      - /var/lib/cni/results
      - /var/log/pods
      - /var/log/containers
      - /etc/rancher/node
      - /etc/rancher/rke2
      - /etc/rancher/k3s
      - /etc/rancher/agent
      - /var/lib/rancher/agent
  etcd_paths: {type: list, default: [/var/lib/etcd]}
  windows_paths:
    description: Beside those that the settings of RKE2 lead to.
    type: list
    default:
      - C:\var\lib\kubelet
      - C:\var\log\pods
      - C:\var\log\containers
      - C:\etc\kubernetes
      - C:\etc\cni\net.d
      - C:\run\kubeadm
      - C:\k\config
      - C:\k\bootstrap-config
      - C:\k\pki
      - C:\k\azure.json
      - C:\AzureData\CustomData.bin
      - C:\AzureData\CustomDataSetupScript.ps1
      - C:\CalicoWindows\calico-kube-config
      - C:\etc\rancher
      - C:\var\lib\rancher\agent

exit_codes: {NODE_WIPE_FAILED: 158}
exit_code: NODE_WIPE_FAILED

steps:
  - id: layout
    action: node.layout
    with: {if_present: true}

  - id: services
    action: service.find
    with: {names: "{{ ['rke2'] + (['etcd'] if params.etcd_data else []) }}"}

  - id: is_stopped
    action: assert
    with:
      that: not steps.layout.output.running and not steps.services.output | selectattr('running') | list
      message: Kubernetes still runs on {{ host.name }}; decommission the node first

  - id: remains
    when: &is_linux host.os == 'linux'
    action: node.remains

  # Both before anything goes, since the files that lead to them go too.
  - id: etcd_may_go
    when: *is_linux
    action: assert
    with:
      that: params.etcd_data or not steps.remains.output.etcd
      message: >-
        {{ steps.remains.output.etcd | join(', ') }} has etcd's data, with every Secret. Make sure that its member has
        been removed, and run `nodesaga run node-wipe -p etcd_data=true` on {{ host.name }}

  - id: kubeconfigs_may_go
    when: *is_linux
    action: assert
    with:
      that: not steps.remains.output.shared_kubeconfigs
      message: >-
        {{ steps.remains.output.shared_kubeconfigs | join(', ') }} has a credential of this cluster, and other clusters
        too. Take this cluster's user out of it, and then `nodesaga retry decommission`, or `nodesaga run node-wipe` on {{ host.name }}

  # Neither lazily nor by force: a volume that is busy has to fail the wipe.
  - id: unmount
    when: *is_linux
    action: shell
    with:
      env: {FOLDER: &kubelet_folder "{{ params.kubelet_folder or steps.layout.output.kubelet_folder }}"}
      script: |
        set -eu
        folder=$(readlink -e "${FOLDER:?}") || { echo "there is no $FOLDER; give the kubelet's own as kubelet_folder" >&2; exit 1; }
        cut -d' ' -f2 /proc/self/mounts | sed 's/\\/\\0/g' | LC_ALL=C sort -r | while read -r escaped; do
          mount=$(printf %b "$escaped")
          case $mount in "$folder"/* | /run/k3s/* | /run/containerd/*.grpc.v1.cri/* | /run/containerd/*.task/k8s.io/*)
            umount "$mount" || ! mountpoint -q "$mount" ;;
          esac
        done
    retry: {attempts: 3}

  # Its own part first, since a link here may lead to a disk with other things on it.
  - id: remove_etcd
    when: host.os == 'linux' and params.etcd_data
    for_each: &etcd_folders (params.etcd_paths + steps.remains.output.etcd) | unique | list
    action: file.remove
    with: {path: "{{ item }}/member", overwrite: true}

  - id: empty_etcd
    when: host.os == 'linux' and params.etcd_data
    for_each: *etcd_folders
    action: file.remove
    with: {path: "{{ item }}", keep_folder: true, overwrite: true}

  - id: linux
    when: *is_linux
    action: set
    with:
      found: "{{ steps.remains.output.paths + [params.kubelet_folder or steps.layout.output.kubelet_folder] }}"
      usual: "{{ params.linux_paths }}"

  - id: windows_layout
    when: &is_windows host.os == 'windows'
    action: windows.layout
    with: {reads_config: false, if_present: true}

  - id: windows
    when: *is_windows
    action: set
    with: {found: "{{ (steps.windows_layout.output or {}).credentials | default([]) }}", usual: "{{ params.windows_paths }}"}

  - id: paths
    action: set
    with: {of: "{{ steps.linux.output or steps.windows.output }}"}

  # Apart from the rest of that folder, since their volumes can be too large to overwrite.
  - id: remove_pods
    when: *is_linux
    action: file.remove
    with: {path: "{{ params.kubelet_folder or steps.layout.output.kubelet_folder }}/pods"}

  # The folders stay, since one may be a disk of its own.
  - id: remove
    for_each: (steps.paths.output.of.found + steps.paths.output.of.usual) | unique | list
    action: file.remove
    with:
      path: "{{ item }}"
      keep_folder: true
      follow_link: true
      # Not the pods' logs and images, which could take hours.
      overwrite: "{{ host.os == 'linux' and not item | regex_search('/(pods|containerd[^/]*)/*$') }}"

  - id: found_something
    action: assert
    with:
      that: steps.remove.output | selectattr('existed') | list
      message: "{{ host.name }} has none of the folders to wipe; name its own in linux_paths or windows_paths"

  - id: network
    when: *is_linux
    action: workflow.call
    with: {workflow: node-remove-network, params: {data_folder: "{{ steps.layout.output.data_folder }}"}}

  - id: runtime
    when: host.os == 'linux' and steps.layout.output.own_containerd
    action: workflow.call
    with:
      workflow: node-wipe-containerd
      params: "{{ {'socket': steps.layout.output.runtime_socket} if steps.layout.output.runtime_socket else {} }}"

  # So that a disk that can forget does. Many cannot.
  - id: discard
    when: *is_linux
    action: shell
    with:
      env: {FOLDER: *kubelet_folder}
      script: |
        sync
        for path in /etc /var/lib /var/log /var/lib/etcd /var/lib/containerd "$FOLDER"; do
          findmnt --noheadings --first-only --output TARGET --target "$path" || true
        done | sort -u | while read -r mount; do fstrim "$mount" || true; done
    continue_on_error: true
