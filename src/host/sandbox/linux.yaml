# What this sandbox models. Edit it to see how a workflow meets another node.
os: linux
name: sandbox-node
programs: [crictl, ctr, ip]

services:
  containerd:
    start_type: manual
  kubelet:
    start_type: automatic
    needs: [containerd]
    serves: ["http://127.0.0.1:10248/healthz"]
    healthy: true
    # Each start adds one of each, so more than one means that something stale is left.
    makes: [pods, cni-links]
    appends_to: [/var/lib/cni/networks/pods/addresses, /var/lib/cni/results/pods]

lost_at_reboot: [cni-links]

files:
  /etc/cni/net.d/10-bridge.conflist: '{"cniVersion": "1.0.0", "name": "pods"}'
  /var/lib/kubelet/pods/web/volumes/data/index.html: a volume's data

# The first rule whose text is in a command answers it. Any other command succeeds and does nothing.
commands:
  - {contains: rmp --all, needs: containerd, removes: [pods]}
  - {contains: containers delete, needs: containerd, removes: [pods]}
  - {contains: kill -KILL, removes: [pods]}
  - {contains: still run in pods, only_reads: true}
  - {contains: cni-podman, only_reads: true}
  - {contains: restore --noflush, removes: [rules]}
  - {contains: ip link delete, removes: [cni-links]}
  - {contains: crictl, needs: containerd}
  - {contains: ctr, needs: containerd}
