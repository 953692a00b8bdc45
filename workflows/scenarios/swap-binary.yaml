extends: linux
files: {/usr/bin/kubelet: old, /staged/kubelet: new}
params: {service: kubelet, path: /usr/bin/kubelet, new: /staged/kubelet}
expect:
  always: {running: [kubelet]}
  success: {files: {/usr/bin/kubelet: new}}
  failure: {files: {/usr/bin/kubelet: old}}
