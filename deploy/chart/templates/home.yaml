apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "gpuledger.labels" . | nindent 4 }}
data:
  gpuledger.toml: {{ include "gpuledger.settings" . | toJson }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "gpuledger.labels" . | nindent 4 }}
data:
  {{- range $name, $value := .Values.secrets }}
  {{- if not (kindIs "string" $value) }}
  {{- fail (printf "secrets.%s is not text. Put it in quotes, or use --set-string." $name) }}
  {{- end }}
  {{ quote $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- if not .Values.volume.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "gpuledger.labels" . | nindent 4 }}
  annotations:
    # Closed months cannot be made again, so uninstalling must not delete them.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.volume.size }} }
{{- end }}
