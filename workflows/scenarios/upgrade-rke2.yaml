# An agent that has been prepared. On the sandbox a program's path is its name.
os: linux
name: sandbox-node
programs: [rke2]
services:
  rke2-agent: {start_type: automatic, serves: ["http://127.0.0.1:10248/healthz"]}
files: {/rke2: old, /var/lib/nodesaga/staged/v1.34.3+rke2r1/rke2: new}
commands:
  - {contains: rpm --query, only_reads: true}
  - {contains: --version, stdout: rke2 version v1.34.3+rke2r1 (0000000), only_reads: true}
params: {stage: apply, version: v1.34.3+rke2r1, node: {role: worker, arch: amd64, kubelet_version: v1.33.4}}
expect:
  always: {running: [rke2-agent]}
  success: {files: {/rke2: new}}
  failure: {files: {/rke2: old}}
