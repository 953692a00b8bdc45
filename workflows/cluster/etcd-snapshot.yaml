name: etcd-snapshot
description: Save a verified snapshot of etcd, which only its owner can read.

params:
  etcd_endpoints: {type: list, default: ["https://127.0.0.1:2379"]}
  etcd_cacert: {type: string, default: ""}
  etcd_cert: {type: string, default: ""}
  etcd_key: {type: string, default: ""}
  snapshot_dir: {type: string, default: "", description: Empty is `snapshots` in the state folder.}
  keep: {type: string, default: "", description: "How many stay; 0 is all. Empty is 3 in the state folder, and all elsewhere."}

steps:
  - id: healthy
    action: etcd.health
    with:
      etcd: &etcd
        endpoints: "{{ params.etcd_endpoints }}"
        cacert: "{{ params.etcd_cacert }}"
        cert: "{{ params.etcd_cert }}"
        key: "{{ params.etcd_key }}"

  - id: snapshot
    action: etcd.snapshot
    with: {etcd: *etcd, folder: "{{ params.snapshot_dir }}", keep: "{{ params.keep or none }}"}
    retry: {attempts: 3}

outputs:
  path: "{{ steps.snapshot.output.path }}"
  bytes: "{{ steps.snapshot.output.bytes }}"
