extends: linux
on_boot: [node-inspect]
params: {services: [{name: kubelet}], on_boot: [node-inspect]}
