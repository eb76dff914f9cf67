{{- define "gpuledger.settings" -}}
{{ .Values.settings }}
{{- with .Values.agent.spool }}
[sources.node_agents]
type = "spool"
path = {{ quote . }}
{{- end }}
{{- end }}

{{- define "gpuledger.labels" -}}
app.kubernetes.io/name: gpuledger
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* The spec of a pod that has the home. It takes `root`, and `container` for its command. */}}
{{- define "gpuledger.pod" -}}
{{- $values := .root.Values }}
{{- $name := .root.Release.Name -}}
serviceAccountName: {{ quote $name }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
# Kubernetes would add GPULEDGER_* variables for any Service of that name.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
containers:
  - name: gpuledger
    image: {{ quote $values.image }}
    {{- toYaml .container | nindent 4 }}
    env:
      - { name: GPULEDGER_HOME, value: /var/lib/gpuledger }
      - { name: DAGSTER_HOME, value: /var/lib/gpuledger/dagster }
    envFrom:
      - secretRef: { name: {{ quote $name }} }
      {{- with $values.existingSecret }}
      - secretRef: { name: {{ quote . }} }
      {{- end }}
    resources: {{ toJson (.resources | default $values.resources) }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL] }
    volumeMounts:
      - { name: home, mountPath: /var/lib/gpuledger }
      - { name: settings, mountPath: /var/lib/gpuledger/gpuledger.toml, subPath: gpuledger.toml }
      - { name: tmp, mountPath: /tmp }
volumes:
  - name: home
    persistentVolumeClaim: { claimName: {{ $values.volume.existingClaim | default $name | quote }} }
  - { name: settings, configMap: { name: {{ quote $name }} } }
  - { name: tmp, emptyDir: {} }
{{- end }}
