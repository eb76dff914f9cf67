# Installation: docs/agent.md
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
      automountServiceAccountToken: false
      # runtimeClassName: nvidia  # where that is not the default runtime
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: agent
          image: gpuledger-agent:latest # build deploy/Dockerfile, and name your copy here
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
        # Ships the spool. Remove it if you have another way.
        - name: ship
          image: amazon/aws-cli:latest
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
