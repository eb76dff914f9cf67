apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "gpuledger.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- if .Values.serviceAccount.clusterRole }}
{{- $role := printf "%s-%s" .Release.Namespace .Release.Name | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "gpuledger.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [nodes, events, namespaces], verbs: [list] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  - { apiGroups: [batch], resources: [jobs], verbs: [list] }
  - { apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list] }
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- include "gpuledger.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }} }
subjects:
  - kind: ServiceAccount
    name: {{ quote .Release.Name }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
