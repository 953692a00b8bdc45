extends: linux
params: {stage: apply, node: {name: sandbox-node}}
expect:
  always: {running: [kubelet]}
