# An agent that has been prepared. On the sandbox a program's path is its name.
os: linux
name: sandbox-node
programs: [k3s]
services:
  k3s-agent: {start_type: automatic, serves: ["http://127.0.0.1:10248/healthz"]}
files: {/k3s: old, /var/lib/nodesaga/staged/v1.34.3+k3s1/k3s: new}
commands:
  - {contains: --version, stdout: k3s version v1.34.3+k3s1 (0000000), only_reads: true}
params: {stage: apply, version: v1.34.3+k3s1, node: {role: worker, arch: amd64, kubelet_version: v1.33.4}}
expect:
  always: {running: [k3s-agent]}
  success: {files: {/k3s: new}}
  failure: {files: {/k3s: old}}
