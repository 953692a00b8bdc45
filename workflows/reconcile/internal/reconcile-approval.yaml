name: reconcile-approval
description: "For `reconcile`: ask a person before more than one node is removed, or an empty cluster is begun."

params:
  cluster: {type: string}
  what: {type: list}

steps:
  - id: approval
    action: approve
    with: {message: "in {{ params.cluster }}: {{ params.what | join('; ') }}"}
