{{- if eq .Values.scheduler "dagster" }}
{{- $args := ternary (list "dagster") (list "dagster" "--no-ui") .Values.dagster.ui }}
{{- $check := dict "command" (list "dagster-daemon" "liveness-check") }}
{{- $probe := dict "exec" $check "initialDelaySeconds" 300 "periodSeconds" 300 "timeoutSeconds" 120 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "gpuledger.labels" . | nindent 4 }}
spec:
  replicas: 1
  # Two daemons would each start every run.
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "gpuledger.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpuledger.labels" . | nindent 8 }}
      annotations:
        # A running pod sees no change to either, so a change must restart it.
        checksum/settings-and-secrets: {{ include (print .Template.BasePath "/home.yaml") . | sha256sum | quote }}
    spec:
      {{- include "gpuledger.pod" (dict "root" . "container" (dict "args" $args "livenessProbe" $probe)) | nindent 6 }}
{{- end }}
