# A node that has rebooted since node-disable.
extends: linux
services:
  kubelet: {start_type: disabled}
params: {services: [{name: kubelet, running: true, start_type: automatic}], on_boot: [node-inspect]}
expect:
  success: {running: [kubelet]}
