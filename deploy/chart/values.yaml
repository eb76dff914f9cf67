# See docs/deployment.md.

# Build deploy/server.Dockerfile, and name your copy here.
image: gpuledger:latest
imagePullSecrets: []

# The text of gpuledger.toml. Write each secret as ${NAME}, or in a key such as token_env.
settings: |
  [sources.cluster]
  type = "kubernetes"

# The server's environment: a Secret of your own, and values for one that the chart makes.
existingSecret: ""
secrets: {}

# dagster: one pod runs every job, on the [schedule] of the settings. cron: three CronJobs.
scheduler: dagster

dagster:
  # Serves the asset graph on the pod's own loopback, for kubectl port-forward.
  ui: false

# In UTC. An empty schedule leaves that job out.
cron:
  daily: "0 6 * * *"
  monthly: "0 7 5 * *" # only if the settings have deliveries
  poll: "*/5 * * * *"
  # The sources of the settings that keep no history.
  pollSources: [cluster]

volume:
  size: 50Gi
  # It needs working file locks: choose a block disk.
  storageClass: ""
  existingClaim: ""

serviceAccount:
  # For a cloud role, such as eks.amazonaws.com/role-arn.
  annotations: {}
  # Lets the kubernetes source read this cluster.
  clusterRole: true

resources:
  requests: { cpu: 500m, memory: 2Gi }
  limits: { memory: 6Gi }
nodeSelector: {}
tolerations: []

agent:
  # The agent runs once this names where its readings go: s3://bucket/prefix.
  spool: ""
  # Default: the server's image. deploy/Dockerfile makes a much smaller one.
  image: ""
  shipperImage: amazon/aws-cli:latest
  # The shipper's credentials: a Secret with AWS_* variables, or a role on its service account.
  existingSecret: ""
  serviceAccountAnnotations: {}
  # A DaemonSet for each. No node runs both, and one that matches no node starts nothing.
  platforms: [gpu-operator, gke]
  # For gpu-operator only.
  runtimeClassName: nvidia
  podAnnotations: {}
