extends: linux
services:
  kubelet: {start_type: disabled}
things: {rules: 1, cni-links: 1}
lost_at_reboot: [rules, cni-links]
expect:
  success: {things: {rules: 0, cni-links: 0}}
