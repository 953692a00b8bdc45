apiVersion: v2
name: nodesaga
description: NodeRuns and NodeRollouts, their controller, and the rights of the nodes' agents
version: 0.1.0
appVersion: 0.1.0
# An agent selects its NodeRuns by a field.
kubeVersion: ">=1.31.0-0"
