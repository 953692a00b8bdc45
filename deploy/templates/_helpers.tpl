{{/* Gives the controller a role. The argument is a list: the context, the role's kind and name, and a namespace or "". */}}
{{- define "nodesaga.binding" }}
{{- $namespace := index . 3 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ index . 2 }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }} }
subjects:
  - {kind: ServiceAccount, name: nodesaga-controller, namespace: {{ quote (index . 0).Release.Namespace }} }
{{- end }}
