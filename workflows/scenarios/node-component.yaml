extends: linux
files: {/etc/kubernetes/nodesaga/kubelet/unit: new, /etc/kubernetes/nodesaga/kubelet/cni: new}
commands:
  - {contains: daemon-reload, only_reads: true}
params: {service: kubelet, health: "http://127.0.0.1:10248/healthz", cni_name: new.conf, flag: /run/may-begin}
expect:
  always: {running: [kubelet]}
  success: {files: {/etc/systemd/system/kubelet.service: new, /etc/cni/net.d/new.conf: new}}
