extends: linux
services:
  kubelet: {start_type: disabled, runs_at_first: true}
lost_at_reboot: [pods, cni-links]
commands:
  - {contains: rmp --all, removes: [pods]}
params: {services: [{name: kubelet}]}
expect:
  success: {stopped: [kubelet], things: {pods: 0}}
