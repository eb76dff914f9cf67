{{- if eq .Values.scheduler "cron" }}
{{- /* A step that fails must fail the job, and must not stop the later steps. */}}
{{- $scripts := dict "daily" (list "gpuledger collect" "gpuledger check --build && gpuledger report" "gpuledger alerts") }}
{{- if regexMatch "(?m)^[^#]*deliveries" .Values.settings }}
{{- $_ := set $scripts "monthly" (list "gpuledger check --build && gpuledger report --deliver") }}
{{- end }}
{{- $polls := list }}
{{- range .Values.cron.pollSources }}
{{- $polls = append $polls (printf "gpuledger collect %s" .) }}
{{- end }}
{{- $_ := set $scripts "poll" $polls }}
{{- range $job, $steps := $scripts }}
{{- if and $steps (get $.Values.cron $job) }}
{{- $script := printf "failed=0\n%s || failed=1\nexit $failed" (join " || failed=1\n" $steps) }}
{{- $pod := dict "root" $ "container" (dict "command" (list "sh" "-c" $script)) }}
{{- if eq $job "poll" }}
{{- /* It must fit on the node beside a build. */}}
{{- $_ := set $pod "resources" (dict "requests" (dict "cpu" "100m" "memory" "256Mi") "limits" ($.Values.resources.limits | default dict)) }}
{{- end }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ printf "%s-%s" $.Release.Name $job | quote }}
  labels: {{- include "gpuledger.labels" $ | nindent 4 }}
spec:
  schedule: {{ get $.Values.cron $job | quote }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: {{ eq $job "monthly" | ternary 6 0 }}
      activeDeadlineSeconds: {{ eq $job "poll" | ternary 900 21600 }}
      template:
        metadata:
          labels: {{- include "gpuledger.labels" $ | nindent 12 }}
        spec:
          restartPolicy: Never
          # The volume attaches to one node, so jobs that overlap must share that node.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {{- include "gpuledger.labels" $ | nindent 22 }}
          {{- include "gpuledger.pod" $pod | nindent 10 }}
{{- end }}
{{- end }}
{{- end }}
