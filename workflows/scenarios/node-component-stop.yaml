extends: linux
files: {/etc/kubernetes/nodesaga/kubelet/unit: old}
params: {service: kubelet, wipe: /var/lib/cni}
expect:
  success: {stopped: [kubelet]}
