# nodesaga run workflows/examples/backup.yaml -p folder=docs
name: backup
description: Archive a folder, prove that the archive can be read, and only then give it its name.
os: linux

params:
  folder: {type: string, description: What to archive.}
  archive: {type: string, default: backup.tar.gz}

steps:
  - id: pack
    action: exec
    with:
      command: [tar, -czf, "{{ params.archive }}.partial", -C, "{{ params.folder }}", .]
    timeout: 1h
  - id: verify
    action: exec
    with: {command: [gzip, --test, --, "{{ params.archive }}.partial"]}
  - id: publish
    action: file.copy
    with: {from: "{{ params.archive }}.partial", path: "{{ params.archive }}"}

finally:
  - id: tidy
    action: file.remove
    with: {path: "{{ params.archive }}.partial"}
