name: reconcile-stalled
description: "For `reconcile`: record that an operation has made no progress, so that `status` and the metrics show it."

params:
  cluster: {type: string}
  message: {type: string}

steps:
  - id: progress
    action: assert
    with: {that: "false", message: "{{ params.message }}"}
    exit_code: NO_PROGRESS
