extends: windows
services:
  kubelet: {makes: [containers, container-tasks, azure-vnet.exe]}
commands:
  - {contains: tasks delete, needs: containerd, removes: [container-tasks]}
lost_at_reboot: [azure-vnet.exe, container-tasks]
expect:
  success: {running: [kubelet, kubeproxy, csi-proxy], things: {containers: 1}}
