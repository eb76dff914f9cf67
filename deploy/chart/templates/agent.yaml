{{- if .Values.agent.spool }}
{{- $agent := .Values.agent }}
{{- $account := printf "%s-agent" .Release.Name -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  annotations: {{ toJson $agent.serviceAccountAnnotations }}
{{- range $platform := $agent.platforms }}
{{- $gke := eq $platform "gke" }}
{{- $name := $gke | ternary (printf "%s-gke" $account) $account }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels:
    app.kubernetes.io/name: {{ $name }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
      {{- with $agent.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      hostPID: true # NVML reports the host's PIDs
      serviceAccountName: {{ $account }}
      automountServiceAccountToken: false
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- if and (not $gke) $agent.runtimeClassName }}
      # Since GPU Operator 25.10 this is not the default runtime, and only it reads NVIDIA_*.
      runtimeClassName: {{ $agent.runtimeClassName }}
      {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  {{- if $gke }}
                  - { key: cloud.google.com/gke-accelerator, operator: Exists }
                  {{- if has "gpu-operator" $agent.platforms }}
                  - { key: nvidia.com/gpu.present, operator: NotIn, values: ["true"] }
                  {{- end }}
                  {{- else }}
                  - { key: nvidia.com/gpu.present, operator: In, values: ["true"] }
                  # The agent holds the driver open, so it must leave during a driver upgrade.
                  - key: nvidia.com/gpu.deploy.operator-validator
                    operator: NotIn
                    values: [paused-for-driver-upgrade]
                  {{- end }}
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: agent
          image: {{ $agent.image | default $.Values.image | quote }}
          args: [agent, --spool, /var/lib/gpuledger/spool, --host-root, /host]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- if $gke }}
            - { name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64 }
            {{- else }}
            # It sees every GPU, and requests none.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: utility }
            - { name: NVIDIA_MIG_MONITOR_DEVICES, value: all }
            {{- end }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if $gke }}
            # On GKE, a container that requests no GPU gets the devices in no other way.
            privileged: true
            {{- else }}
            capabilities:
              # To read other pods' /proc/PID/environ, and to monitor MIG slices.
              add: [SYS_PTRACE, SYS_ADMIN]
            {{- end }}
          resources:
            requests: { cpu: 10m, memory: 48Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: spool, mountPath: /var/lib/gpuledger/spool }
            - { name: proc, mountPath: /host/proc, readOnly: true }
            - { name: sys, mountPath: /host/sys, readOnly: true }
            - { name: cloud-init, mountPath: /host/run/cloud-init, readOnly: true }
            - { name: pod-logs, mountPath: /host/var/log/pods, readOnly: true }
            {{- if $gke }}
            - { name: driver, mountPath: /usr/local/nvidia, readOnly: true }
            {{- end }}
        - name: ship
          image: {{ quote $agent.shipperImage }}
          command: [sh, -c]
          args:
            - |
              ship() { aws s3 sync --only-show-errors /var/lib/gpuledger/spool "$DESTINATION"; }
              trap 'ship; exit' TERM
              while true; do ship; sleep 300 & wait $!; done
          env:
            - { name: DESTINATION, value: {{ quote $agent.spool }} }
          {{- with $agent.existingSecret }}
          envFrom:
            - secretRef: { name: {{ quote . }} }
          {{- end }}
          resources:
            requests: { cpu: 10m, memory: 64Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: spool, mountPath: /var/lib/gpuledger/spool, readOnly: true }
      volumes:
        - { name: spool, hostPath: { path: /var/lib/gpuledger/spool, type: DirectoryOrCreate } }
        - { name: proc, hostPath: { path: /proc } }
        - { name: sys, hostPath: { path: /sys } }
        - { name: cloud-init, hostPath: { path: /run/cloud-init, type: DirectoryOrCreate } }
        - { name: pod-logs, hostPath: { path: /var/log/pods } }
        {{- if $gke }}
        - { name: driver, hostPath: { path: /home/kubernetes/bin/nvidia, type: Directory } }
        {{- end }}
{{- end }}
{{- end }}
