---
# Source: gpuledger/templates/agent.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger-agent
  annotations: {}
---
# Source: gpuledger/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuledger-agent
  labels:
    app.kubernetes.io/name: gpuledger-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuledger-agent
    spec:
      hostPID: true # NVML reports the host's PIDs
      serviceAccountName: gpuledger-agent
      automountServiceAccountToken: false
      # Since GPU Operator 25.10 this is not the default runtime, and only it reads NVIDIA_*.
      runtimeClassName: nvidia
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: nvidia.com/gpu.present, operator: In, values: ["true"] }
                  # The agent holds the driver open, so it must leave during a driver upgrade.
                  - key: nvidia.com/gpu.deploy.operator-validator
                    operator: NotIn
                    values: [paused-for-driver-upgrade]
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: agent
          image: "gpuledger-agent:latest"
          args: [agent, --spool, /var/lib/gpuledger/spool, --host-root, /host]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # It sees every GPU, and requests none.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: utility }
            - { name: NVIDIA_MIG_MONITOR_DEVICES, value: all }
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              # To read other pods' /proc/PID/environ, and to monitor MIG slices.
              add: [SYS_PTRACE, SYS_ADMIN]
          resources:
            requests: { cpu: 10m, memory: 48Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: spool, mountPath: /var/lib/gpuledger/spool }
            - { name: proc, mountPath: /host/proc, readOnly: true }
            - { name: sys, mountPath: /host/sys, readOnly: true }
            - { name: cloud-init, mountPath: /host/run/cloud-init, readOnly: true }
            - { name: pod-logs, mountPath: /host/var/log/pods, readOnly: true }
        - name: ship
          image: "amazon/aws-cli:latest"
          command: [sh, -c]
          args:
            - |
              ship() { aws s3 sync --only-show-errors /var/lib/gpuledger/spool "$DESTINATION"; }
              trap 'ship; exit' TERM
              while true; do ship; sleep 300 & wait $!; done
          env:
            - { name: DESTINATION, value: "s3://my-bucket/gpuledger-spool" }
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
---
# Source: gpuledger/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuledger-agent-gke
  labels:
    app.kubernetes.io/name: gpuledger-agent-gke
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger-agent-gke
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuledger-agent-gke
    spec:
      hostPID: true # NVML reports the host's PIDs
      serviceAccountName: gpuledger-agent
      automountServiceAccountToken: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: cloud.google.com/gke-accelerator, operator: Exists }
                  - { key: nvidia.com/gpu.present, operator: NotIn, values: ["true"] }
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: agent
          image: "gpuledger-agent:latest"
          args: [agent, --spool, /var/lib/gpuledger/spool, --host-root, /host]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - { name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64 }
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            # On GKE, a container that requests no GPU gets the devices in no other way.
            privileged: true
          resources:
            requests: { cpu: 10m, memory: 48Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: spool, mountPath: /var/lib/gpuledger/spool }
            - { name: proc, mountPath: /host/proc, readOnly: true }
            - { name: sys, mountPath: /host/sys, readOnly: true }
            - { name: cloud-init, mountPath: /host/run/cloud-init, readOnly: true }
            - { name: pod-logs, mountPath: /host/var/log/pods, readOnly: true }
            - { name: driver, mountPath: /usr/local/nvidia, readOnly: true }
        - name: ship
          image: "amazon/aws-cli:latest"
          command: [sh, -c]
          args:
            - |
              ship() { aws s3 sync --only-show-errors /var/lib/gpuledger/spool "$DESTINATION"; }
              trap 'ship; exit' TERM
              while true; do ship; sleep 300 & wait $!; done
          env:
            - { name: DESTINATION, value: "s3://my-bucket/gpuledger-spool" }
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
        - { name: driver, hostPath: { path: /home/kubernetes/bin/nvidia, type: Directory } }
