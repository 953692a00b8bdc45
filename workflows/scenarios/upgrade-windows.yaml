# A node that has been prepared, and resets itself at every boot.
extends: windows
on_boot: [windows-node-reset]
services:
  kubelet: {makes: [containers, container-tasks, azure-vnet.exe]}
lost_at_reboot: [azure-vnet.exe, container-tasks]
files:
  C:\k\kubelet.exe: old
  C:\k\staged\v1.34.3\kubelet.exe: new
commands:
  - {contains: --version, stdout: Kubernetes v1.34.3, only_reads: true}
  - {contains: tasks delete, needs: containerd, removes: [container-tasks]}
params: {stage: apply, version: v1.34.3, node: {arch: amd64}, binaries: [kubelet.exe]}
expect:
  always: {running: [kubelet]}
  success: {files: {'C:\k\kubelet.exe': new}}
  failure: {files: {'C:\k\kubelet.exe': old}}
