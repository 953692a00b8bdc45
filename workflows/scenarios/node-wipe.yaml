extends: linux
services:
  kubelet: {start_type: disabled}
things: {mounts: 1}
lost_at_reboot: [mounts]
commands:
  - {contains: umount, removes: [mounts]}
expect:
  success: {things: {mounts: 0}, files: {/etc/cni/net.d/10-bridge.conflist: null}}
